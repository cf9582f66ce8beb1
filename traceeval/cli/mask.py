"""`traceeval mask` and `traceeval publish-policy`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from traceeval.cli.app import ConfigOption, ContractArgument, ContractsOption, SourceOption, app
from traceeval.common.workspace import HERE
from traceeval.errors import TraceevalError


@app.command()
def mask(
    policy: Annotated[str | None, typer.Option(help="A policy's version or path. Default: built in.")] = None,
    contracts: ContractsOption = HERE.contracts,
) -> None:
    """Mask standard input: one JSON string per line in, the same masked out."""
    from traceeval.masking import MaskingError, load_masker

    masker = load_masker(policy, contracts)
    for number, line in enumerate(sys.stdin.buffer, 1):
        if line.isspace():
            print(flush=True)
            continue
        try:
            value = json.loads(line)
        except (ValueError, RecursionError):
            raise TraceevalError(
                f"Line {number} is not JSON. Give one JSON string per line, in double quotes and UTF-8."
            ) from None
        try:
            masked = json.dumps(masker.scope().mask_value(value), ensure_ascii=False)
        except MaskingError as error:
            raise TraceevalError(f"Line {number}: {error}") from None
        # A lone surrogate goes out as the JSON escape that it came in as.
        sys.stdout.buffer.write(masked.encode(errors="backslashreplace") + b"\n")
        sys.stdout.buffer.flush()


@app.command()
def publish_policy(
    draft: Annotated[Path, typer.Argument(help="A masking policy as YAML.")],
    contracts: ContractsOption = HERE.contracts,
) -> None:
    """Save a masking policy as its next locked version."""
    from traceeval import masking

    print(masking.publish_policy(draft, contracts))


@app.command()
def masked_values(
    contract: ContractArgument,
    source: SourceOption = None,
    top: Annotated[int, typer.Option(help="How many values to list.")] = 50,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """List the values that a contract's records hide most often. This prints personal data."""
    from tabulate import tabulate

    from traceeval import exports
    from traceeval.api.source import connect
    from traceeval.display.hiding import plain
    from traceeval.display.units import format_cell

    found = exports.masked_values(contract, connect(source, config=config), top=top, contracts=contracts)
    if found.empty:
        print("Nothing was masked in the records' text.", file=sys.stderr)
        return
    cells = [[format_cell(plain(cell)) for cell in row] for row in found.itertuples(index=False)]
    print(tabulate(cells, list(found), disable_numparse=True, colalign=("left", "left", "right", "right")))
    print("Keep this list private. Put the harmless values in a policy's `keep_values`.", file=sys.stderr)

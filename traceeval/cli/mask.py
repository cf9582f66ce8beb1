"""`traceeval mask` and `traceeval publish-policy`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from traceeval.cli.app import ContractsOption, app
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

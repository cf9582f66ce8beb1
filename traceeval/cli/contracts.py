"""Commands that make and check contracts."""

import sys
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from traceeval.cli.app import (
    ColumnsOption,
    ConfigOption,
    ContractArgument,
    ContractsOption,
    Format,
    FormatOption,
    PricingOption,
    Since,
    SourceOption,
    Until,
    WhereOption,
    app,
    open_snapshot,
    parse_rules,
    show,
)
from traceeval.cli.compare import JunitOption, MarkdownOption, finish_gate, refuse_gate_options
from traceeval.common.window import Moment
from traceeval.common.workspace import HERE

if TYPE_CHECKING:
    from traceeval.api.snapshot import Snapshot
    from traceeval.contracts.model import Contract

Names = list[str] | None
AfterContract = Annotated[
    str | None, typer.Option(help="A time, or such as 7d. Default: the end of the contract's window.")
]


@app.command()
def derive(
    name: Annotated[str, typer.Argument(help="The contract's name, without a version.")],
    source: SourceOption = None,
    scenario: Annotated[
        Names, typer.Option(help="May be repeated, or `each`. Each gets its own thresholds.")
    ] = None,
    latency: Annotated[
        str | None, typer.Option(help="p99, auto, 8000, 8s or top200. With no --cost, p99.")
    ] = None,
    cost: Annotated[str | None, typer.Option(help="p90, 0.02 or top200.")] = None,
    combine: Annotated[str, typer.Option(help="`and` for slow and costly, `or` for slow or costly.")] = "and",
    environment: Annotated[
        Names, typer.Option(help="Default: production, or else the busiest. Or `any`.")
    ] = None,
    outcome: Annotated[Names, typer.Option(help="Default: all.")] = None,
    cost_state: Annotated[Names, typer.Option(help="Default: billed and estimated.")] = None,
    keep_missing_input: Annotated[
        bool, typer.Option("--keep-missing-input", help="Also select traces with no input.")
    ] = False,
    description: Annotated[str | None, typer.Option(help="What the dataset is for.")] = None,
    where: WhereOption = None,
    since: Since = None,
    until: Until = None,
    columns: ColumnsOption = None,
    pricing: PricingOption = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Write the next version of a contract, with thresholds from the traces. Prints its path."""
    from traceeval.analyses.metrics import KNOWN_PARTS
    from traceeval.contracts.deriving import EXCLUDE

    contract = open_snapshot(source, since, until, pricing, config, contracts, columns).derive(
        name,
        scenario=scenario,
        latency=latency,
        cost=cost,
        combine=combine,
        environment=environment,
        outcomes=outcome,
        exclude=EXCLUDE if keep_missing_input else None,
        cost_states=cost_state or KNOWN_PARTS,
        where=parse_rules(where),
        description=description,
    )
    _publish(contract, contracts)


@app.command()
def save(
    contract: ContractArgument,
    columns: ColumnsOption = None,
    source: SourceOption = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Publish a contract written by hand, as the next version of its name. Prints its path."""
    from traceeval.api.source import connect
    from traceeval.contracts.model import load_contract
    from traceeval.contracts.rolling import load_with_columns

    if columns:
        _publish(load_with_columns(contract, connect(source, config=config), columns), contracts)
    else:
        _publish(load_contract(contract), contracts)


@app.command()
def roll(
    contract: ContractArgument,
    source: SourceOption = None,
    since: AfterContract = None,
    until: Until = None,
    columns: ColumnsOption = None,
    contracts: Annotated[
        Path | None, typer.Option(help="Where to save. Default: its own contracts folder.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Write the next version: the same rules on another window, with that window's evidence."""
    from traceeval.common.versions import read_lock
    from traceeval.contracts.model import load_contract
    from traceeval.contracts.rolling import roll

    loaded = load_contract(contract)
    folder = contracts or (contract.parent if read_lock(contract.parent) else HERE.contracts)
    _publish(
        roll(_snapshot(loaded, source, since or loaded.window.until, until, columns, config), loaded), folder
    )


@app.command()
def check(folder: Annotated[Path, typer.Argument(help="The contracts folder.")] = HERE.contracts) -> None:
    """Check that contracts are valid and that no published version was edited."""
    from traceeval.workspace.checking import check

    result = check(folder)
    show(result)
    raise typer.Exit(0 if result.ok else 1)


@app.command()
def drift(
    contract: ContractArgument,
    source: SourceOption = None,
    since: AfterContract = None,
    until: Until = None,
    tolerance: Annotated[
        str, typer.Option(help="How far a threshold's share may change: a ratio, or such as 25%.")
    ] = "1.25",
    fail_on: Annotated[
        Literal["higher"] | None, typer.Option(help="Exit 1 only on a regression, and 2 on too few traces.")
    ] = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
    columns: ColumnsOption = None,
    form: FormatOption = Format.table,
    config: ConfigOption = None,
) -> None:
    """Check that a derived contract's thresholds still fit new traffic."""
    from traceeval.analyses.gate import Verdicts
    from traceeval.contracts.drift import drift
    from traceeval.contracts.model import load_contract

    refuse_gate_options(fail_on, junit=junit, markdown=markdown)
    loaded = load_contract(contract)
    start = since or (None if until else loaded.window.until)
    result = drift(
        _snapshot(loaded, source, start, until, columns, config), loaded, tolerance, fail_on=fail_on
    )
    if isinstance(result, Verdicts):
        finish_gate(result, form, junit, markdown)
    show(result, form)
    raise typer.Exit(result.exit_code)


@app.command()
def schema() -> None:
    """Print the JSON Schema of contracts, for editors."""
    from traceeval.contracts.model import json_schema

    print(json_schema(), end="")


def _snapshot(
    contract: "Contract",
    source: str | None,
    since: Moment | None,
    until: str | None,
    columns: list[Path] | None,
    config: Path | None,
) -> "Snapshot":
    """Another window under the contract's own price table."""
    from traceeval.api.source import connect
    from traceeval.snapshots.joined import with_columns

    prices = contract.prices(HERE.contracts) or "none"
    snapshot = connect(source, config=config).snapshot(since, until, pricing=prices)
    return reduce(with_columns, columns or [], snapshot)


def _publish(contract: "Contract", folder: Path) -> None:
    from traceeval.contracts.model import save

    saved = save(contract, folder)
    print(saved.path)
    print(saved, file=sys.stderr)

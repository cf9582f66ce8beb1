"""Commands that make and check contracts."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from traceeval.cli.app import (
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
from traceeval.common.workspace import HERE

Names = list[str] | None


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
        Names, typer.Option(help="Default: production, if there are several. Or `any`.")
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
    pricing: PricingOption = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Write the next version of a contract, with thresholds from the traces. Prints its path."""
    from traceeval.analyses.metrics import KNOWN_PARTS
    from traceeval.contracts.deriving import EXCLUDE
    from traceeval.contracts.model import save

    contract = open_snapshot(source, since, until, pricing, config, contracts).derive(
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
    saved = save(contract, contracts)
    print(saved.path)
    print(f"{saved}\nIt selects {contract.evidence['selected']:,} traces.", file=sys.stderr)


@app.command()
def save(contract: ContractArgument, contracts: ContractsOption = HERE.contracts) -> None:
    """Publish a contract written by hand, as the next version of its name. Prints its path."""
    from traceeval.contracts.model import load_contract, save

    saved = save(load_contract(contract), contracts)
    print(saved.path)
    print(saved, file=sys.stderr)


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
    since: Annotated[str | None, typer.Option(help="Default: the end of the contract's window.")] = None,
    until: Until = None,
    tolerance: Annotated[
        float, typer.Option(help="The ratio by which a threshold's share may change.")
    ] = 1.25,
    form: FormatOption = Format.table,
    config: ConfigOption = None,
) -> None:
    """Check that a derived contract's thresholds still fit new traffic."""
    from traceeval.api.source import connect
    from traceeval.contracts.drift import drift_in_source

    result = drift_in_source(contract, connect(source, config=config), since, until, tolerance)
    show(result, form)
    raise typer.Exit(0 if result.ok else 1)


@app.command()
def schema() -> None:
    """Print the JSON Schema of contracts, for editors."""
    from traceeval.contracts.model import json_schema

    print(json_schema(), end="")

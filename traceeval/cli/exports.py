"""Commands that make, check and explain exports."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from traceeval.cli.app import (
    ConfigOption,
    ContractArgument,
    ContractsOption,
    Format,
    FormatOption,
    SourceOption,
    WhereOption,
    app,
    parse_rules,
    show,
)
from traceeval.common.workspace import HERE

if TYPE_CHECKING:
    from traceeval.exports import Export

ExportArgument = Annotated[Path, typer.Argument(help="An export's folder.", metavar="DIR")]
SideArgument = Annotated[Path, typer.Argument(help="An export's folder or a contract's YAML file.")]
AcceptOption = Annotated[
    bool,
    typer.Option(
        "--accept-difference",
        help="Go on if it differs from the contract's evidence or manifest, and record that.",
    ),
]


def _report(made: "Export") -> None:
    print(made.path)
    print(made.funnel.to_text(), made.to_text(), sep="\n\n", file=sys.stderr)


@app.command()
def export(
    contract: Annotated[Path, typer.Argument(help="A contract's YAML file, or an export to rebuild.")],
    source: SourceOption = None,
    out: Annotated[Path | None, typer.Option(help="Default: exports/<selection_id>.")] = None,
    formats: Annotated[
        list[str] | None,
        typer.Option("--format", help="Also write csv, inspect or promptfoo. May be repeated."),
    ] = None,
    accept_difference: AcceptOption = False,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Write a contract's registry, masked records and manifest. Prints the folder."""
    from traceeval import exports
    from traceeval.api.source import connect

    traces = connect(source, config=config)
    _report(
        exports.export(
            contract,
            traces,
            out,
            formats=formats or (),
            contracts=contracts,
            accept_difference=accept_difference,
        )
    )


@app.command()
def verify(
    folder: ExportArgument,
    source: Annotated[str | None, typer.Option(help="Also rebuild it from these traces and compare.")] = None,
    form: FormatOption = Format.table,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Check that an export is whole and, with a source, that it still selects the same set."""
    from traceeval import exports
    from traceeval.api.source import connect

    result = exports.verify(
        folder, None if source is None else connect(source, config=config), contracts=contracts
    )
    show(result, form)
    raise typer.Exit(0 if result.ok else 1)


@app.command()
def refill(
    folder: ExportArgument,
    out: Annotated[Path, typer.Option(help="A new folder.")],
    source: SourceOption = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Export the same trace ids again, with the content that the source has now. Prints the folder."""
    from traceeval import exports
    from traceeval.api.source import connect

    _report(exports.refill(folder, connect(source, config=config), out, contracts=contracts))


@app.command()
def diff(
    a: SideArgument,
    b: SideArgument,
    source: SourceOption = None,
    form: FormatOption = Format.table,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Show how two exports or contracts differ, by rule, stratum and trace."""
    from traceeval import exports
    from traceeval.api.source import connect

    traces = connect(source, config=config) if source or config else None
    show(exports.diff(a, b, traces, contracts=contracts), form)


@app.command()
def explain(
    contract: ContractArgument,
    trace_id: str,
    source: SourceOption = None,
    form: FormatOption = Format.table,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Show, rule by rule, why a trace is in or out of a contract's selection."""
    from traceeval import exports
    from traceeval.api.source import connect

    show(exports.explain(contract, trace_id, connect(source, config=config), contracts=contracts), form)


@app.command()
def forget(
    trace_id: Annotated[
        list[str] | None,
        typer.Argument(help="Default: those in contracts/forgotten.txt.", show_default=False),
    ] = None,
    where: WhereOption = None,
    source: SourceOption = None,
    export: Annotated[
        list[Path] | None,
        typer.Option(metavar="DIR", help="An export outside the workspace. May be repeated."),
    ] = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Erase traces' content and labels from the workspace, and keep them out of every later export."""
    from traceeval.exports.recipe import named_source
    from traceeval.workspace.forgetting import forget

    traces = named_source(source, config)
    result = forget(
        trace_id or (), traces, where=parse_rules(where), exports=export or (), contracts=contracts
    )
    show(result)
    raise typer.Exit(0 if result.ok else 1)


@app.command()
def retire(
    contract: ContractArgument,
    export: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: exports/<selection_id>.")
    ] = None,
) -> None:
    """Have `reproduce` check a contract's kept export, as its window has left the source."""
    from traceeval.workspace.retiring import retire

    print(f"Retired {contract.stem}. Commit {retire(contract, export).parent}, and give CI the export.")


@app.command()
def reproduce(
    contract: Annotated[
        list[Path] | None, typer.Argument(help="Default: every contract in the folder.", show_default=False)
    ] = None,
    source: SourceOption = None,
    record: Annotated[
        bool, typer.Option("--record", help="Record the manifest of a contract that has none.")
    ] = False,
    accept_difference: AcceptOption = False,
    junit: Annotated[Path | None, typer.Option(help="Also write the results as JUnit XML.")] = None,
    out: Annotated[Path, typer.Option(help="Where to keep the executed notebooks.")] = Path("runs"),
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Rerun the export notebook for each contract, and compare with its recorded manifest."""
    from traceeval import workspace

    result = workspace.reproduce(
        contract or (),
        source,
        record=record,
        accept_difference=accept_difference,
        junit=junit,
        out=out,
        folder=contracts,
        config=config,
    )
    show(result)
    raise typer.Exit(result.exit_code)

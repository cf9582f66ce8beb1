"""`compare`, and the options that make a command a gate for CI."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer

from traceeval.cli.app import (
    ByOption,
    ChartOption,
    ColumnsOption,
    ConfigOption,
    ContractsOption,
    Format,
    FormatOption,
    PricingOption,
    Since,
    SourceArgument,
    Until,
    WhereOption,
    app,
    open_snapshot,
    parse_rules,
    show,
)
from traceeval.common.workspace import HERE
from traceeval.errors import TraceevalError

if TYPE_CHECKING:
    from traceeval.analyses.gate import Verdicts

JunitOption = Annotated[Path | None, typer.Option(help="With --fail-on: write a JUnit report here.")]
MarkdownOption = Annotated[
    Path | None, typer.Option(help="With --fail-on: write a summary for a pull request here.")
]


@app.command()
def compare(
    source: SourceArgument = None,
    on: Annotated[
        str | None, typer.Option(help="The column whose two values are compared, such as prompt_version.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="Its value before the change. Default: the earlier.")
    ] = None,
    candidate: Annotated[
        str | None, typer.Option(help="The value that is compared with the baseline.")
    ] = None,
    at: Annotated[
        str | None,
        typer.Option(help="In place of --on: compare before this time, such as 7d, with after it."),
    ] = None,
    by: ByOption = None,
    metric: Annotated[list[str] | None, typer.Option(help="In place of latency and cost.")] = None,
    level: Annotated[list[str] | None, typer.Option(help="In place of p50, p95 and p99.")] = None,
    fail_on: Annotated[
        Literal["higher", "lower"] | None,
        typer.Option(help="Exit 1 only on such a change, and 2 on too few traces."),
    ] = None,
    tolerance: Annotated[
        str | None, typer.Option(help="With --fail-on: the change that is allowed, such as 10%.")
    ] = None,
    junit: JunitOption = None,
    markdown: MarkdownOption = None,
    since: Since = None,
    until: Until = None,
    where: WhereOption = None,
    columns: ColumnsOption = None,
    form: FormatOption = Format.table,
    chart: ChartOption = None,
    pricing: PricingOption = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """The change between two releases, routes or windows within each scenario, with 95% intervals."""
    from traceeval.analyses.comparison import LEVELS
    from traceeval.analyses.gate import parse_tolerance
    from traceeval.analyses.tails import METRICS

    if at and (on or baseline or candidate):
        raise TraceevalError("--at compares two windows. Leave out --on, --baseline and --candidate.")
    refuse_gate_options(fail_on, tolerance=tolerance, junit=junit, markdown=markdown)
    parse_tolerance(tolerance or 0)  # a typing error should not wait for the roll-up
    snapshot = open_snapshot(source, since, at or until, pricing, config, contracts, columns)
    result = snapshot.compare(
        open_snapshot(source, at, until, pricing, config, contracts, columns) if at else on,
        baseline,
        candidate,
        by=by or "scenario",
        metrics=metric or METRICS,
        levels=level or LEVELS,
        where=parse_rules(where),
    )
    if fail_on:
        if chart:
            from traceeval.charts import save_chart

            save_chart(result.chart(), chart)
        finish_gate(result.gate(fail_on, tolerance or 0), form, junit, markdown)
    show(result, form, chart)


def refuse_gate_options(fail_on: str | None, **options: object) -> None:
    if not fail_on and (given := [name for name, value in options.items() if value is not None]):
        raise TraceevalError(f"--{given[0]} belongs to a gate. Add --fail-on higher.")


def finish_gate(gate: "Verdicts", form: Format, junit: Path | None, markdown: Path | None) -> NoReturn:
    for path, text in ((junit, gate.to_junit), (markdown, gate.to_summary)):
        if path:
            # In place, as a CI runner makes the summary's file itself.
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text(), encoding="utf-8")
    # A reader that closes the pipe early, such as `head`, must not turn a failure into exit 0.
    with suppress(BrokenPipeError):
        show(gate, form)
    raise typer.Exit(gate.exit_code)

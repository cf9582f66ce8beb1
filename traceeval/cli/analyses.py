"""Commands that say where money and time go, and what changed."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from traceeval.cli.app import (
    ByOption,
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

ChartOption = Annotated[Path | None, typer.Option(help="Also save the chart as .png, .svg or .html.")]


@app.command()
def costs(
    source: SourceArgument = None,
    by: ByOption = None,
    split: Annotated[
        Literal["model", "state"] | None, typer.Option(help="Split each group's spend by its calls.")
    ] = None,
    since: Since = None,
    until: Until = None,
    where: WhereOption = None,
    form: FormatOption = Format.table,
    chart: ChartOption = None,
    pricing: PricingOption = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Spend per group, the share of the costliest 1% and of retries, and how much is not known."""
    snapshot = open_snapshot(source, since, until, pricing, config, contracts)
    result = snapshot.costs(by or "scenario", where=parse_rules(where))
    show({"model": result.by_model, "state": result.by_state}[split]() if split else result, form)
    _save(result, chart)


@app.command()
def breakdown(
    source: SourceArgument = None,
    by: ByOption = None,
    tail: Annotated[str, typer.Option(help="The quantile at which the tail starts.")] = "p95",
    since: Since = None,
    until: Until = None,
    where: WhereOption = None,
    form: FormatOption = Format.table,
    chart: ChartOption = None,
    pricing: PricingOption = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Model, retry, retrieval, tool and queue time of tail traces beside typical ones."""
    snapshot = open_snapshot(source, since, until, pricing, config, contracts)
    result = snapshot.breakdown(by or "scenario", tail, where=parse_rules(where))
    show(result, form)
    _save(result, chart)


@app.command()
def compare(
    source: SourceArgument = None,
    on: Annotated[
        str | None, typer.Option(help="The column whose two values are compared. Default: app_version.")
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(help="Needed if the column has more than two values.")
    ] = None,
    candidate: Annotated[
        str | None, typer.Option(help="The value that is compared with the baseline.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(help="In place of --on: compare before this time with after it.")
    ] = None,
    by: ByOption = None,
    metric: Annotated[list[str] | None, typer.Option(help="In place of latency and cost.")] = None,
    level: Annotated[list[str] | None, typer.Option(help="In place of p50, p95 and p99.")] = None,
    since: Since = None,
    until: Until = None,
    where: WhereOption = None,
    form: FormatOption = Format.table,
    chart: ChartOption = None,
    pricing: PricingOption = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """The change between two releases, routes or windows within each scenario, with 95% intervals."""
    from traceeval.analyses.comparison import LEVELS
    from traceeval.analyses.tails import METRICS

    if at and (on or baseline or candidate):
        raise TraceevalError("--at compares two windows. Leave out --on, --baseline and --candidate.")
    snapshot = open_snapshot(source, since, at or until, pricing, config, contracts)
    result = snapshot.compare(
        open_snapshot(source, at, until, pricing, config, contracts) if at else on or "app_version",
        baseline,
        candidate,
        by=by or "scenario",
        metrics=metric or METRICS,
        levels=level or LEVELS,
        where=parse_rules(where),
    )
    show(result, form)
    _save(result, chart)


def _save(result: Any, path: Path | None) -> None:
    if path:
        from traceeval.charts import save_chart

        save_chart(result.chart(), path)

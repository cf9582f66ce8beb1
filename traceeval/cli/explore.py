"""Commands that look at a window of traces."""

import sys
from pathlib import Path
from typing import Annotated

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


@app.command()
def roots(
    source: SourceArgument = None,
    since: Since = None,
    until: Until = None,
    where: WhereOption = None,
    form: FormatOption = Format.table,
    pricing: PricingOption = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """One row per trace. The table shows the main columns; jsonl and csv have all."""
    from traceeval.analyses.listing import write_roots
    from traceeval.analyses.population import Population

    snapshot = open_snapshot(source, since, until, pricing, config, contracts)
    write_roots(
        Population.of(snapshot, parse_rules(where), all_traces=True), sys.stdout, sys.stderr, form.value
    )


@app.command()
def tails(
    source: SourceArgument = None,
    by: ByOption = None,
    metric: Annotated[list[str] | None, typer.Option(help="In place of latency and cost.")] = None,
    level: Annotated[list[str] | None, typer.Option(help="In place of p50, p90, p95 and p99.")] = None,
    since: Since = None,
    until: Until = None,
    where: WhereOption = None,
    form: FormatOption = Format.table,
    chart: Annotated[Path | None, typer.Option(help="Also save the chart as .png, .svg or .html.")] = None,
    pricing: PricingOption = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Latency tails and cost distribution of completed traces that are not synthetic."""
    from traceeval.analyses.tails import LEVELS, METRICS

    snapshot = open_snapshot(source, since, until, pricing, config, contracts)
    result = snapshot.tails(
        by or "scenario", metrics=metric or METRICS, levels=level or LEVELS, where=parse_rules(where)
    )
    show(result, form)
    if chart:
        from traceeval.charts import save_chart

        save_chart(result.chart(), chart)

"""Commands that look at a window of traces."""

import re
import sys
from typing import Annotated, Literal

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


@app.command()
def roots(
    source: SourceArgument = None,
    since: Since = None,
    until: Until = None,
    where: WhereOption = None,
    columns: ColumnsOption = None,
    form: FormatOption = Format.table,
    pricing: PricingOption = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """One row per trace. The table shows the main columns; jsonl and csv have all."""
    from traceeval.analyses.listing import write_roots
    from traceeval.analyses.population import Population

    snapshot = open_snapshot(source, since, until, pricing, config, contracts, columns)
    write_roots(
        Population.of(snapshot, parse_rules(where), all_traces=True), sys.stdout, sys.stderr, form.value
    )


@app.command()
def tails(
    source: SourceArgument = None,
    of: Annotated[Literal["traces", "spans", "calls"], typer.Option(help="What is measured.")] = "traces",
    by: ByOption = None,
    metric: Annotated[list[str] | None, typer.Option(help="In place of latency and cost.")] = None,
    level: Annotated[list[str] | None, typer.Option(help="In place of p50, p90, p95 and p99.")] = None,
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
    """Latency tails and cost distribution of traces, or of their steps, tools and model calls."""
    from traceeval.analyses.tails import LEVELS
    from traceeval.api.snapshot import USUAL

    snapshot = open_snapshot(source, since, until, pricing, config, contracts, columns)
    result = snapshot.tails(
        by or USUAL, of=of, metrics=metric, levels=level or LEVELS, where=parse_rules(where)
    )
    show(result, form, chart)


@app.command()
def trend(
    source: SourceArgument = None,
    by: ByOption = None,
    metric: Annotated[list[str] | None, typer.Option(help="In place of latency and cost.")] = None,
    level: Annotated[list[str] | None, typer.Option(help="In place of p50 and p95.")] = None,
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
    """Tails for each UTC day."""
    from traceeval.analyses.tails import METRICS
    from traceeval.analyses.trend import DAILY_LEVELS

    snapshot = open_snapshot(source, since, until, pricing, config, contracts, columns)
    result = snapshot.trend(
        by or "scenario", metrics=metric or METRICS, levels=level or DAILY_LEVELS, where=parse_rules(where)
    )
    show(result, form, chart)


@app.command()
def trace(
    source: SourceArgument = None,
    trace_id: Annotated[str | None, typer.Argument(help="Default: the slowest that passes --where.")] = None,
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
    """One trace's spans, with masked content. With a source in the settings, the id alone will do."""
    if source and not trace_id and re.fullmatch("[0-9a-fA-F]{32}", source):
        source, trace_id = None, source
    snapshot = open_snapshot(source, since, until, pricing, config, contracts, columns)
    show(snapshot.trace(trace_id, where=parse_rules(where)), form, chart)

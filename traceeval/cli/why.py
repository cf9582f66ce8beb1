"""The `why` command."""

from typing import Annotated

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


@app.command()
def why(
    source: SourceArgument = None,
    tail: Annotated[
        str | None, typer.Option(help="Where the tail begins. Default: p95, or all traces for a change.")
    ] = None,
    metric: Annotated[str, typer.Option(help="A numeric column, such as cost_usd.")] = "latency_ms",
    at: Annotated[str | None, typer.Option(help="Explain the change from before this time to after.")] = None,
    on: Annotated[str | None, typer.Option(help="Explain the change between two values of a column.")] = None,
    baseline: Annotated[str | None, typer.Option(help="With --on, the value before the change.")] = None,
    candidate: Annotated[str | None, typer.Option(help="With --on, the value after it.")] = None,
    by: ByOption = None,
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
    """The steps and segments that set a tail apart, or that account for a change."""
    if at and (on or baseline or candidate):
        raise TraceevalError("--at compares two windows. Leave out --on, --baseline and --candidate.")
    snapshot = open_snapshot(source, since, at or until, pricing, config, contracts, columns)
    groups, rules = by or "scenario", parse_rules(where)
    if at or on or baseline or candidate:
        other = open_snapshot(source, at, until, pricing, config, contracts, columns) if at else on
        change = snapshot.compare(other, baseline, candidate, by=groups, metrics=metric, where=rules)
        show(change.why(tail), form, chart)
    else:
        show(snapshot.why(groups, tail or "p95", metric=metric, where=rules), form, chart)

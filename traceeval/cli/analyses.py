"""Commands that say where money and time go, and what changed."""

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
from traceeval.errors import TraceevalError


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
    columns: ColumnsOption = None,
    form: FormatOption = Format.table,
    chart: ChartOption = None,
    pricing: PricingOption = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Spend per group, the share of the costliest 1% and of retries, and how much is not known."""
    snapshot = open_snapshot(source, since, until, pricing, config, contracts, columns)
    result = snapshot.costs(by or "scenario", where=parse_rules(where))
    show({"model": result.by_model, "state": result.by_state}[split]() if split else result, form, chart)


@app.command()
def what_if(
    source: SourceArgument = None,
    model: Annotated[
        list[str] | None, typer.Option(help="OLD=NEW, such as gpt-4o=gpt-4o-mini. May be repeated.")
    ] = None,
    rates: Annotated[str | None, typer.Option(help="Another price table: its version or its path.")] = None,
    cached_share: Annotated[str | None, typer.Option(help="Of each call's input, such as 60%.")] = None,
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
    """Spend on another model, price table or cached share, from the same tokens, beside today's."""
    from traceeval.pricing import exploring_prices

    pairs = [[part.strip() for part in pair.partition("=")] for pair in model or []]
    if not (model or rates or cached_share) or not all(map(all, pairs)):
        raise TraceevalError("Say what is to differ: --model OLD=NEW, --rates or --cached-share.")
    other = exploring_prices(rates, contracts) or rates if rates else None
    today = open_snapshot(source, since, until, pricing, config, contracts, columns).costs(
        by or "scenario", where=parse_rules(where)
    )
    show(today.what_if({old: new for old, _, new in pairs}, other, cached_share), form, chart)


@app.command()
def breakdown(
    source: SourceArgument = None,
    by: ByOption = None,
    tail: Annotated[str, typer.Option(help="The quantile at which the tail starts.")] = "p95",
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
    """Model, retry, retrieval, tool and queue time of tail traces beside typical ones."""
    snapshot = open_snapshot(source, since, until, pricing, config, contracts, columns)
    result = snapshot.breakdown(by or "scenario", tail, where=parse_rules(where))
    show(result, form, chart)

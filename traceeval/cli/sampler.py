"""`traceeval sampler`: from thresholds to a collector config, and what a config would keep."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from traceeval.cli.app import (
    ConfigOption,
    ContractsOption,
    Format,
    FormatOption,
    PricingOption,
    Since,
    SourceOption,
    Until,
    app,
    open_snapshot,
    show,
)
from traceeval.common.workspace import HERE

sampler = typer.Typer(
    help="Decide which traces production keeps.", no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(sampler, name="sampler")


class Export(StrEnum):
    clickhouse = "clickhouse"
    otlp = "otlp"
    file = "file"


Budget = Annotated[str | None, typer.Option(help="Bytes a day for all that is stored, such as 20GB.")]


@sampler.command()
def derive(
    name: Annotated[str, typer.Argument(help="The contract's name, without a version.")],
    source: SourceOption = None,
    since: Since = None,
    until: Until = None,
    latency: Annotated[
        str, typer.Option(help="Keep each scenario's traces from this quantile; or none.")
    ] = "p99",
    cost: Annotated[str, typer.Option(help="The same for cost.")] = "p99",
    control: Annotated[str, typer.Option(help="The percentage of other traces to keep.")] = "1",
    budget: Budget = None,
    by_route_class: Annotated[
        bool, typer.Option("--by-route-class", help="Thresholds per route class too.")
    ] = False,
    summaries: Annotated[
        str | None,
        typer.Option(
            help="What is also stored without content: spans, roots or control. Default: spans if cheap."
        ),
    ] = None,
    pricing: PricingOption = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Write the next version of a sampler contract from a window's tails."""
    from traceeval.sampler import derive

    snapshot = open_snapshot(source, since, until, pricing, config, contracts)
    contract = derive(
        snapshot,
        name,
        latency=latency,
        cost=cost,
        control=control,
        budget=budget,
        by_route_class=by_route_class,
        summaries=summaries,
    )
    path = contract.save(contracts)
    print(contract.table().to_text(), file=sys.stderr)
    print(path)


@sampler.command()
def build(
    contract: Annotated[str, typer.Argument(help="A sampler contract: its version or its path.")],
    out: Annotated[Path | None, typer.Option(help="Where to write the config. Default: stdout.")] = None,
    export: Annotated[
        Export, typer.Option(case_sensitive=False, help="Where the collector sends traces.")
    ] = Export.clickhouse,
    collectors: Annotated[int, typer.Option(min=1, help="How many collectors share the traffic.")] = 1,
    route_to: Annotated[
        list[str] | None,
        typer.Option(
            help="Write the tier in front instead. Repeat for each sampler's host:port, or give dns:NAME."
        ),
    ] = None,
    contracts: ContractsOption = HERE.contracts,
) -> None:
    """Write a complete OpenTelemetry Collector Contrib config."""
    from traceeval.sampler import build, build_router, find_sampler

    found = find_sampler(contract, contracts)
    built = build_router(route_to) if route_to else build(found, export=export.value, collectors=collectors)
    if out:
        print(built.save(out))
    else:
        sys.stdout.write(built.text)
    for note in built.notes:
        print(note, file=sys.stderr)


@sampler.command()
def replay(
    collector_config: Annotated[
        str, typer.Argument(metavar="CONFIG", help="A collector config or a sampler contract.")
    ],
    source: SourceOption = None,
    since: Since = None,
    until: Until = None,
    traces: Annotated[bool, typer.Option("--traces", help="Print a row per trace.")] = False,
    budget: Budget = None,
    processor: Annotated[
        str | None, typer.Option(help="Which tail_sampling processor, if it has several.")
    ] = None,
    form: FormatOption = Format.table,
    pricing: PricingOption = None,
    contracts: ContractsOption = HERE.contracts,
    config: ConfigOption = None,
) -> None:
    """Show what a config would keep of stored traces. Exits 1 if mandatory classes exceed the budget."""
    from traceeval.sampler.replaying import load_config, replay

    load_config(collector_config, processor, contracts)  # a bad config should not wait for the snapshot
    snapshot = open_snapshot(source, since, until, pricing, config, contracts)
    result = replay(collector_config, snapshot, budget=budget, processor=processor, contracts=contracts)
    if traces:
        result.write_traces(sys.stdout, sys.stderr, form.value)
    else:
        show(result, form)
    if result.incidents:
        raise typer.Exit(1)

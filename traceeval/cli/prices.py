"""`traceeval prices`."""

from pathlib import Path
from typing import Annotated

import typer

from traceeval.cli.app import ContractsOption, app
from traceeval.common.workspace import HERE

prices = typer.Typer(help="Price tables for estimating costs.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(prices, name="prices")


@prices.command()
def pin(
    version: Annotated[str, typer.Argument(help="The table's name, as in a contract's pricing_version.")],
    add: Annotated[
        Path | None, typer.Option(help="A YAML file of your own rates and exchange rates.")
    ] = None,
    start_from: Annotated[
        str | None, typer.Option("--from", help="Start from this earlier table, not the installed package.")
    ] = None,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="With --from: keep your own entries, renew the catalogue.")
    ] = False,
    contracts: ContractsOption = HERE.contracts,
) -> None:
    """Freeze the rates of the installed genai-prices package, or lock a table written by hand."""
    from traceeval.pricing import pinning

    print(pinning.pin(version, contracts, start_from=start_from, add=add, refresh=refresh))

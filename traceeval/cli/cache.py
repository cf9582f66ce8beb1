"""Commands for the cache."""

from typing import Annotated

import typer

from traceeval.cli.app import ConfigOption, Format, FormatOption, app, show
from traceeval.errors import TraceevalError

cache = typer.Typer(rich_markup_mode=None)
app.add_typer(cache, name="cache")


@cache.callback(invoke_without_command=True)
def inspect(context: typer.Context, form: FormatOption = Format.table) -> None:
    """Show what the local cache holds, or prune it."""
    if context.invoked_subcommand is None:
        from traceeval.workspace.cache import inspect

        show(inspect(), form)


@cache.command()
def prune(
    older_than: Annotated[
        str, typer.Option(help="Remove what was not used for this long; 0s for all.")
    ] = "14d",
    source: Annotated[
        str | None, typer.Option(help="Also drop old snapshots in this server's scratch database.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Remove what has not been used lately. It is rebuilt when needed."""
    from traceeval.common.window import parse_duration
    from traceeval.workspace.cache import prune

    try:
        age = parse_duration(older_than)
    except ValueError as error:
        raise TraceevalError(f"--older-than: {error}.") from None
    show(prune(age))
    if source:
        from traceeval.api.source import connect
        from traceeval.snapshots.stores import prune_scratch

        with connect(source, config=config).open() as layout:
            print(f"Dropped {prune_scratch(layout, age):,} scratch tables.")

"""The command that writes a review."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from traceeval.cli.app import ConfigOption, ContractArgument, SourceOption, app


@app.command()
def review(
    contract: ContractArgument,
    source: SourceOption = None,
    export: Annotated[
        Path | None,
        typer.Option(help="The export to describe. Default: exports/<selection_id>, else a trial one."),
    ] = None,
    scores: Annotated[
        list[Path] | None,
        typer.Option(help="Labels or eval results on the export, as for `scores`. May be repeated."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The folder. Default: reviews/<selection_id>.")] = None,
    config: ConfigOption = None,
) -> None:
    """Write an eval review, as Markdown with charts and as one offline page. Prints their paths."""
    from traceeval import reviews

    written = reviews.review(contract, source, export=export, scores=scores or (), out=out, config=config)
    print(written.markdown, written.html, sep="\n")
    for note in written.notes:
        print(note, file=sys.stderr)
    raise typer.Exit(1 if written.failures else 0)

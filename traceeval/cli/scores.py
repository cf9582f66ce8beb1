"""The `scores` command."""

from pathlib import Path
from typing import Annotated

import typer

from traceeval.cli.app import Format, FormatOption, app, show


@app.command()
def scores(
    folder: Annotated[Path, typer.Argument(help="An export's folder.", metavar="EXPORT")],
    files: Annotated[
        list[Path],
        typer.Argument(
            help="Labels as CSV, an Inspect AI log or promptfoo's results. More are compared with the first.",
            metavar="FILE...",
        ),
    ],
    column: Annotated[list[str] | None, typer.Option(help="Read only this score. May be repeated.")] = None,
    chart: Annotated[Path | None, typer.Option(help="Also save a chart, as .png, .svg or .html.")] = None,
    form: FormatOption = Format.table,
) -> None:
    """Labels or eval results on an export, weighted to all its candidates, with 95% intervals."""
    from traceeval import charts
    from traceeval.exports import Export

    result = Export(folder).scores(*files, columns=column or ())
    show(result, form)
    if chart:
        charts.save_chart(result.chart(), chart)

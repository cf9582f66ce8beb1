"""The Typer application and the options that commands share.

Commands import the package inside their bodies, so that `--help` loads no engine or chart library.
"""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from traceeval.display import Result

app = typer.Typer(
    name="traceeval",
    help="Latency tails, costs, versioned thresholds and reproducible eval exports from LLM traces.",
    epilog="Exit codes: 0 fine, 1 a check failed, 2 could not run.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Format(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"


_SOURCE_HELP = (
    "Trace files, a clickhouse:// URL or a chdb:// URL. Default: TRACEEVAL_SOURCE, then traceeval.yml."
)

SourceArgument = Annotated[str | None, typer.Argument(help=_SOURCE_HELP, show_default=False)]
SourceOption = Annotated[str | None, typer.Option("--source", help=_SOURCE_HELP)]
Since = Annotated[
    str | None, typer.Option(help="Start of the window, included. UTC unless it has an offset.")
]
Until = Annotated[str | None, typer.Option(help="End of the window, left out. UTC unless it has an offset.")]
FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print rows.")]
ContractsOption = Annotated[Path, typer.Option("--contracts", help="The folder of versioned contracts.")]
PricingOption = Annotated[str | None, typer.Option(help="A pinned price table: its version or its path.")]
ConfigOption = Annotated[Path | None, typer.Option(help="The team's settings. Default: ./traceeval.yml.")]


def show(result: "Result", form: Format = Format.table) -> None:
    """Rows go to stdout. With a machine format, the notes go to stderr."""
    from traceeval.display import mask_texts

    result.write(sys.stdout, form.value)
    if form is not Format.table:
        for note in mask_texts(result.notes):
            print(note, file=sys.stderr)

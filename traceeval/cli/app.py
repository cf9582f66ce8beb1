"""The Typer application and the options that commands share.

Commands import the package inside their bodies, so that `--help` loads no engine or chart library.
"""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from traceeval.common.workspace import HERE
from traceeval.errors import TraceevalError

if TYPE_CHECKING:
    from traceeval.api.snapshot import Snapshot
    from traceeval.display.results import Result

app = typer.Typer(
    name="traceeval",
    help="Latency tails, costs, versioned thresholds and reproducible eval exports from LLM traces.",
    epilog="Exit codes: 0 fine, 1 a check failed, 2 could not run.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"traceeval {version('traceeval')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


class Format(StrEnum):
    table = "table"
    jsonl = "jsonl"
    csv = "csv"


_SOURCE_HELP = (
    "Trace files, a clickhouse:// URL or a chdb:// URL. Default: TRACEEVAL_SOURCE, then traceeval.yml."
)

ContractArgument = Annotated[Path, typer.Argument(help="A contract's YAML file.")]
SourceArgument = Annotated[str | None, typer.Argument(help=_SOURCE_HELP, show_default=False)]
SourceOption = Annotated[str | None, typer.Option("--source", help=_SOURCE_HELP)]
Since = Annotated[
    str | None,
    typer.Option(help="The window's start: a time (UTC by default), or 7d or 12h before the newest trace."),
]
Until = Annotated[str | None, typer.Option(help="End of the window, left out. Written like --since.")]
FormatOption = Annotated[Format, typer.Option("--format", case_sensitive=False, help="How to print rows.")]
ContractsOption = Annotated[Path, typer.Option("--contracts", help="The folder of versioned contracts.")]
PricingOption = Annotated[str | None, typer.Option(help="A price table: its version, its path or `none`.")]
WhereOption = Annotated[
    list[str] | None, typer.Option(help="A contract rule as RULE=VALUE. May be repeated.")
]
ByOption = Annotated[
    list[str] | None,
    typer.Option(help="A column, `day`, `hour` or bands such as input_tokens=2000,8000. May be repeated."),
]
ChartOption = Annotated[Path | None, typer.Option(help="Also save the chart as .png, .svg or .html.")]
ColumnsOption = Annotated[
    list[Path] | None, typer.Option(help="A file of your own columns, such as scores. May be repeated.")
]
ConfigOption = Annotated[Path | None, typer.Option(help="The team's settings. Default: ./traceeval.yml.")]


def show(result: "Result", form: Format = Format.table, chart: Path | None = None) -> None:
    """Rows go to stdout. With a machine format, the notes go to stderr."""
    if chart:  # first, as a reader such as `head` may close the pipe
        from traceeval.charts import save_chart

        save_chart(result.chart(), chart)  # type: ignore[attr-defined]
    result.write(sys.stdout, form.value)
    if form is not Format.table:
        for note in result.safe_notes():
            print(note, file=sys.stderr)


def open_snapshot(
    source: str | None,
    since: str | None,
    until: str | None,
    pricing: str | None = None,
    config: Path | None = None,
    contracts: Path = HERE.contracts,
    columns: list[Path] | None = None,
) -> "Snapshot":
    from traceeval.api.source import connect

    snapshot = connect(source, config=config).snapshot(since, until, pricing=pricing, contracts=contracts)
    for path in columns or []:
        snapshot = snapshot.with_columns(path)
    return snapshot


def parse_rules(pairs: list[str] | None) -> dict[str, Any] | None:
    """`--where` options as a contract's rules. Repeating a key lists several values."""
    rules: dict[str, Any] = {}
    for pair in pairs or []:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise TraceevalError(f"--where {pair} needs the form RULE=VALUE, such as latency_ms_gte=8000.")
        rules.setdefault(key, []).append(value)
    return {key: values if len(values) > 1 else values[0] for key, values in rules.items()} or None

"""The one way results show themselves: as text, HTML, Markdown, JSON Lines or CSV.

Everything shown has its trace text masked. `to_pandas()` gives the values as they are, for further work.
"""

import csv
import html
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from decimal import Decimal
from typing import Any, TextIO

import pandas as pd

from traceeval.common.documents import exact_json
from traceeval.display.hiding import Hider, Label, plain
from traceeval.display.hiding import mask_texts as mask_texts
from traceeval.display.hiding import masked as masked
from traceeval.display.units import CONTROL, in_units, is_number, without_unit
from traceeval.display.units import UNKNOWN as UNKNOWN
from traceeval.display.units import format_cell as format_cell

MAX_SHOWN_ROWS = 100
_ALL_IN_PYTHON = ".to_pandas() has them all."
_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
# Columns that are in the unit of their row's `metric`.
_OF_METRIC = re.compile(r"(mean|min|max|p[\d.]+|baseline|candidate|change|threshold)(_low|_high)?")
# Seven columns or more stand closer, to fit a laptop's window.
_STYLE = """<style>
div.traceeval table :is(td, th) { font-size: 12px; padding: 0.35em 0.7em }
div.traceeval table:has(th:nth-child(7)) :is(td, th) { padding-inline: 0.32em }
div.traceeval table:has(th:nth-child(12)) :is(td, th) { font-size: 11px; padding-inline: 0.2em }
div.traceeval table ~ p:not(:has(strong)) { font-size: 13px; margin: 0 0 0.4em }
</style>"""
_CAVEATS = ("n_partial", "n_unknown", "calls_unknown")
_FIGURE = r"(?:[-+−]?\$?\d[\d,]*(?:\.\d+)?(?:%|×| ?(?:ms|s|min|h|[kMGT]?B))?|open|–)"
_FIGURES = re.compile(rf"{_FIGURE}(?: (?:to|/) {_FIGURE})?")


class Result:
    """A titled table with notes that say how to read it."""

    labels: Sequence[Label] = ()
    """Values that the title or notes mention, such as a filter's, with their columns."""

    def __init__(self, title: str, rows: pd.DataFrame, notes: Iterable[str] = ()) -> None:
        self.title = title
        self.rows = rows
        self.notes = list(notes)

    def to_pandas(self) -> pd.DataFrame:
        return self.rows.copy()

    def readable(self) -> pd.DataFrame:
        """The table for people to read. Subclasses may drop or merge columns."""
        return self.rows

    def to_text(self, max_rows: int | None = None) -> str:
        from tabulate import tabulate

        columns, cells, numeric, notes = self._cells(max_rows)
        align = ["right" if right else "left" for right in numeric]
        table = tabulate(cells, columns, disable_numparse=True, colalign=align) if cells else ""
        return "\n".join(part for part in (self._safe_title(), table, *notes) if part)

    def to_markdown(self, max_rows: int | None = None) -> str:
        columns, cells, numeric, notes = self._cells(max_rows)
        header = [[markdown_text(name) for name in columns], ["--:" if right else ":--" for right in numeric]]
        body = [[markdown_text(cell) for cell in row] for row in cells]
        table = "\n".join(f"| {' | '.join(row)} |" for row in header + body) if cells else ""
        return "\n\n".join(part for part in (table, *map(markdown_text, notes)) if part)

    def to_html(self, max_rows: int | None = None) -> str:
        columns, cells, numeric, notes = self._cells(max_rows)

        def line(tag: str, row: Sequence[str]) -> str:
            spans = (
                f'<{tag} style="{_cell_style(cell, right, tag)}">{_cell_html(cell, tag)}</{tag}>'
                for cell, right in zip(row, numeric, strict=True)
            )
            return f"<tr>{''.join(spans)}</tr>"

        body = "".join(line("td", row) for row in cells)
        table = f"<table><thead>{line('th', columns)}</thead><tbody>{body}</tbody></table>" if cells else ""
        return table + "".join(f"<p>{html_text(note)}</p>" for note in notes)

    def write(self, stream: TextIO, form: str = "table") -> None:
        if form == "table":
            text = self.to_text(MAX_SHOWN_ROWS)
            print(text.replace(_ALL_IN_PYTHON, "--format csv gives them all."), file=stream)
        else:
            write_rows([self.rows], stream, form)

    def __repr__(self) -> str:
        return self.to_text(MAX_SHOWN_ROWS)

    def _repr_html_(self) -> str:
        title = f"<p><strong>{html.escape(self._safe_title())}</strong></p>"
        return in_notebook(title + self.to_html(MAX_SHOWN_ROWS))

    def _safe_title(self) -> str:
        return self._safe([self.title])[0]

    def safe_notes(self) -> list[str]:
        return self._safe(self.notes)

    def _safe(self, texts: Sequence[str]) -> list[str]:
        hider = Hider()
        hider.frame(self.rows.iloc[:MAX_SHOWN_ROWS])
        return [format_cell(text) for text in hider.texts(texts, self.labels)]

    def _cells(self, max_rows: int | None) -> tuple[list[str], list[list[str]], list[bool], list[str]]:
        table = self.readable()
        # The main figures come first. A count of what is not known follows, if there is any.
        caveats = [name for name in _CAVEATS if name in table]
        table = table[[*table.columns.drop(caveats), *(name for name in caveats if table[name].any())]]
        shown = masked(table.iloc[:max_rows])
        names = [str(name) for name in shown.columns]
        rows = list(_values(shown))
        cells = [_readable_row(dict(zip(names, row, strict=True))) for row in rows]
        numeric = [
            any(is_number(row[at]) for row in rows) or all(_FIGURES.fullmatch(row[at]) for row in cells)
            for at in range(len(names))
        ]
        notes = self.safe_notes()
        if len(shown) < len(table):
            notes.insert(0, f"The first {len(shown):,} of {len(table):,} rows; {_ALL_IN_PYTHON}")
        headers = [name if without_unit(name) in names else without_unit(name) for name in names]
        return headers, cells, numeric, notes


def _readable_row(row: dict[str, Any]) -> list[str]:
    metric = str(row.get("metric"))
    return [
        without_unit(format_cell(value))
        if name == "metric"
        else in_units(
            value,
            metric if _OF_METRIC.fullmatch(name) else name.removesuffix("_gte"),
            exact=name.startswith("threshold") or name.endswith("_gte"),
        )
        for name, value in row.items()
    ]


def _cell_style(text: str, is_figure: bool, tag: str) -> str:
    """A long name wraps, so that the figures beside it stay in view."""
    wrapping = ";white-space:nowrap" if is_figure and tag == "td" and " to " not in text else ""
    is_long = len(text) > (32 if text.isalnum() else 20)  # a trace id stays whole
    wrapping += ";overflow-wrap:anywhere;min-width:9em" if is_long and not is_figure else ""
    return f"text-align:{'right' if is_figure else 'left'}{wrapping}"


def _cell_html(text: str, tag: str) -> str:
    """A header may break after an underscore, and an interval only after its "to"."""
    escaped = html.escape(text)
    if tag == "th":
        return escaped.replace("_", "_<wbr>")
    is_interval = " to " in text and _FIGURES.fullmatch(text)
    return re.sub(r"(?<!to) ", "&nbsp;", escaped) if is_interval else escaped


def in_notebook(markup: str) -> str:
    # The classes keep MathJax from reading the text between two dollar amounts as a formula.
    return f'<div class="mathjax_ignore tex2jax_ignore traceeval">{_STYLE}{markup}</div>'


def html_text(text: str) -> str:
    """Escaped, with what stands in backticks as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text))


def keys_of(rows: pd.DataFrame, by: Sequence[str]) -> list[tuple[Any, ...]]:
    """Each row's group, with None for a missing value."""
    columns = [rows[name].astype(object).where(rows[name].notna(), None).tolist() for name in by]
    return list(zip(*columns, strict=True)) if columns else [()] * len(rows)


def write_rows(batches: Iterable[pd.DataFrame], stream: TextIO, form: str) -> None:
    """Stream rows as `jsonl` or `csv`, with exact amounts, and NULL as null or an empty cell."""
    writer = csv.writer(stream, lineterminator="\n")
    hider = Hider()
    for number, batch in enumerate(batches):
        columns = [str(name) for name in batch.columns]
        if form == "csv" and number == 0:
            writer.writerow(columns)
        for row in _values(hider.frame(batch)):
            if form == "csv":
                writer.writerow(csv_cell(value) for value in row)
            else:
                stream.write(exact_json(dict(zip(columns, map(_exact, row), strict=True))) + "\n")


def csv_cell(value: Any) -> str:
    """A cell that no spreadsheet runs as a formula."""
    if isinstance(value, str):
        return f"'{value}" if _FORMULA_START.match(value) else value
    text = "" if value is None else exact_json(_exact(value))
    return text.strip('"') if isinstance(value, date) else text


def markdown_text(text: str) -> str:
    """Text that Markdown shows as written: no markup, links, mentions or maths."""
    escaped = re.sub(
        r"([\\`*\[\]|~$#!@]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.)", r"\\\1", CONTROL.sub(" ", text)
    )
    return html.escape(escaped, quote=False)


def _exact(value: Any) -> Any:
    """A float is written without an exponent."""
    return Decimal(str(value)) if isinstance(value, float) else value


def _values(rows: pd.DataFrame) -> Iterator[list[Any]]:
    return ([plain(value) for value in row] for row in rows.itertuples(index=False, name=None))

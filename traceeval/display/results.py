"""The one way results show themselves: as text, HTML, Markdown, JSON Lines or CSV.

Everything shown has its trace text masked. `to_pandas()` gives the values as they are, for further work.
"""

import csv
import html
import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any, TextIO

import pandas as pd

from traceeval.common.documents import exact_json, plain_decimal
from traceeval.display.hiding import Hider, Label, plain
from traceeval.display.hiding import mask_texts as mask_texts
from traceeval.display.hiding import masked as masked

MAX_SHOWN_ROWS = 100
UNKNOWN = "–"
_ALL_IN_PYTHON = ".to_pandas() has them all."
_FORMULA_START = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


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
        align = ["right" if is_number else "left" for is_number in numeric]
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
            sides = ("right" if right else "left" for right in numeric)
            spans = (
                f'<{tag} style="text-align:{s}">{html.escape(c)}</{tag}>'
                for c, s in zip(row, sides, strict=True)
            )
            return f"<tr>{''.join(spans)}</tr>"

        body = "".join(line("td", row) for row in cells)
        table = f"<table><thead>{line('th', columns)}</thead><tbody>{body}</tbody></table>" if cells else ""
        return table + "".join(f"<p>{html.escape(note)}</p>" for note in notes)

    def write(self, stream: TextIO, form: str = "table") -> None:
        if form == "table":
            text = self.to_text(MAX_SHOWN_ROWS)
            print(text.replace(_ALL_IN_PYTHON, "--format csv gives them all."), file=stream)
        else:
            write_rows([self.rows], stream, form)

    def __repr__(self) -> str:
        return self.to_text(MAX_SHOWN_ROWS)

    def _repr_html_(self) -> str:
        # The classes keep MathJax from reading the text between two dollar amounts as a formula.
        title = f"<p><strong>{html.escape(self._safe_title())}</strong></p>"
        return f'<div class="mathjax_ignore tex2jax_ignore">{title}{self.to_html(MAX_SHOWN_ROWS)}</div>'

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
        shown = masked(table.iloc[:max_rows])
        rows = list(_values(shown))
        numeric = [any(_is_number(row[index]) for row in rows) for index in range(shown.shape[1])]
        notes = self.safe_notes()
        if len(shown) < len(table):
            notes.insert(0, f"The first {len(shown):,} of {len(table):,} rows; {_ALL_IN_PYTHON}")
        return (
            [str(name) for name in shown.columns],
            [[format_cell(v) for v in row] for row in rows],
            numeric,
            notes,
        )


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
        r"([\\`*\[\]|~$#!@]|(?<!\w)_|_(?!\w)|:(?=//)|(?<=www)\.)", r"\\\1", _CONTROL.sub(" ", text)
    )
    return html.escape(escaped, quote=False)


def format_cell(value: Any) -> str:
    """A value for reading: thousands grouped, four significant digits for fractions."""
    if value is None:
        return UNKNOWN
    if isinstance(value, bool):
        return "yes" if value else "no"
    if _is_number(value):
        if abs(value) >= 1000 or value == int(value):
            return f"{value:,.0f}"
        return plain_decimal(Decimal(f"{value:.4g}" if abs(value) < 10 else f"{value:.2f}"))
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if isinstance(value, list):
        return ", ".join(map(format_cell, value))
    return _CONTROL.sub(" ", str(value))


def _exact(value: Any) -> Any:
    """A float is written without an exponent."""
    return Decimal(str(value)) if isinstance(value, float) else value


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _values(rows: pd.DataFrame) -> Iterator[list[Any]]:
    return ([plain(value) for value in row] for row in rows.itertuples(index=False, name=None))

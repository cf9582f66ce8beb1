"""What rows can be grouped by: columns, days, hours, bands of a number and ibis expressions."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import ibis
import ibis.expr.types as ir
from ibis import Deferred

from traceeval.analyses.metrics import ALIASES, no_such_column
from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.engine import moved
from traceeval.common.documents import plain_decimal
from traceeval.errors import TraceevalError
from traceeval.schema.columns import DETAILS

Expression: TypeAlias = Deferred | ir.Value | Callable[[ir.Table], ir.Value]
_One: TypeAlias = str | Expression | Mapping[str, Sequence[float] | Expression]
By: TypeAlias = _One | Sequence[_One] | None
# Columns that results and charts make themselves. A team's column of such a name is shown as `by_<name>`.
_FIGURES = re.compile(
    r"n|traces|calls|metric|mean|max|p[\d.]+(_low|_high)?|quantile|(\w+_)?share|part|slow|costly|both|verdict"
    r"|(baseline|candidate|change|relative|spend|billed|estimated|typical|extra)(_(low|high|usd|ms|mean))?"
    r"|(n|calls|tail|slow|costly)_(partial|unknown|typical|tail|baseline|candidate|from|ms|mean|kept|repriced)\w*"
    r"|(mean|top|retry|what_if)_usd|kind|column|value|step|evidence|p_value"
    r"|weight|squares|edge|least|scale|environments|g|i|j"
)


@dataclass(frozen=True)
class Key:
    value: Callable[[ir.Table], ir.Value]
    column: str | None = None
    """The one column that it reads. An expression may read any."""
    order: Sequence[str] = ()
    """Its values, where they do not sort by their spelling."""


def parse_by(by: By, origin: ir.Table) -> dict[str, Key]:
    """The keys by name. `origin` is the public table on which an expression may be written."""
    keys = {}
    for one in by if isinstance(by, list | tuple) else [] if by is None else [by]:
        if isinstance(one, str) and "=" in one:  # bands, as the command line takes them
            name, _, edges = one.partition("=")
            one = {name.strip(): edges.split(",")}
        if isinstance(one, str):
            keys[one] = Key(partial(grouping, name=one), one)
        elif isinstance(one, Mapping):
            for name, given in one.items():
                is_edges = isinstance(given, list | tuple | range | int | float)
                keys[name] = _bands(name, given) if is_edges else Key(partial(_plain, given, origin))
        else:
            keys[expression_text(one)] = Key(partial(_plain, one, origin))
    return keys


def unclashing(keys: Mapping[str, Key], own: Collection[str] = ()) -> dict[str, Key]:
    """Under names that no result has a column of. `own` are known to be free."""
    return {
        f"by_{name}" if _FIGURES.fullmatch(name) and name not in own else name: key
        for name, key in keys.items()
    }


def grouping(rows: ir.Table, name: str) -> ir.Value:
    """A column to group by. `day` and `hour` are in UTC, and a list such as `models` groups as a whole."""
    if name == "day":
        return ch.to_text(ch.utc_day(rows.started_at))
    if name == "hour" and name not in rows.columns:
        return ch.bytes_at(ch.to_text(rows.started_at), 1, len("2026-06-01 14")) + ":00"
    if name not in rows.columns or name in DETAILS:
        raise TraceevalError(f"The grouping {no_such_column(name, ['day', 'hour', *rows.columns])}")
    if rows[name].type().is_array():
        return rows[name].join(" + ")
    return rows[name]


def bound(expression: Any, origin: ir.Table, rows: ir.Table) -> ir.Value:
    """A user's ibis expression as a value of `rows`."""
    if isinstance(expression, ir.Value):
        if (value := moved(expression, origin, rows)) is None:
            raise TraceevalError("The expression is on another table. Write it with `_`, as in _.outcome.")
        return value
    if not (isinstance(expression, Deferred) or callable(expression)):
        raise TraceevalError(
            f"{expression!r} is no column, dict of rules or ibis expression such as _.outcome == 'success'."
        )
    try:
        (value,) = rows.bind(expression)
    except AttributeError as error:
        name = str(error).split("'")[-2] if "'Table' object" in str(error) else None
        raise TraceevalError(no_such_column(name, rows.columns) if name else str(error)) from None
    return value


def expression_text(expression: Any) -> str:
    """An expression as it was written, or the name that it was given."""
    if isinstance(expression, ir.Value):
        return expression.get_name()
    if not isinstance(expression, Deferred):
        return getattr(expression, "__name__", "expression").strip("<>")
    text = repr(expression)
    if named := re.search(r"\.name\('(.*)'\)$", text):
        return named[1]
    return re.sub(r"\b_\.", "", text[1:-1] if _is_bracketed(text) else text)


def _is_bracketed(text: str) -> bool:
    """Whether one pair of brackets holds all of it."""
    return text.startswith("(") and all(
        text.count("(", 0, end) > text.count(")", 0, end) for end in range(1, len(text))
    )


def _plain(expression: Any, origin: ir.Table, rows: ir.Table) -> ir.Value:
    """The engine gives a test as 0 or 1, and a time as a number, unless it is told."""
    value = bound(expression, origin, rows)
    if value.type().is_boolean():
        return ch.cast(value, "boolean")
    return ch.to_text(value) if value.type().is_temporal() else value


def _bands(name: str, given: Any) -> Key:
    """Each band includes its lower edge."""
    try:
        edges = sorted({float(edge) for edge in ([given] if isinstance(given, int | float) else given)})
    except (TypeError, ValueError):
        edges = []
    if not edges or not all(map(math.isfinite, edges)):
        raise TraceevalError(f"The bands of `{name}` need numbers as their edges, such as 2000 and 8000.")
    texts = [plain_decimal(Decimal(str(edge))) for edge in edges]
    labels = [f"under {texts[0]}", *(f"{a} to {b}" for a, b in pairwise(texts)), f"{texts[-1]} and up"]

    def band(rows: ir.Table) -> ir.Value:
        value = grouping(rows, ALIASES.get(name, name))
        if not value.type().is_numeric():
            raise TraceevalError(f"`{name}` is not a number, so it has no bands.")
        limits = [ch.money(Decimal(text)) for text in texts] if value.type().is_decimal() else edges
        below = ((value < limit, label) for limit, label in zip(limits, labels, strict=False))
        return ibis.cases(*below, (value.notnull(), labels[-1]))

    return Key(band, ALIASES.get(name, name), labels)

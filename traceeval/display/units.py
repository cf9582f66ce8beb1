"""Values as people read them. Machine formats and `to_pandas()` keep milliseconds and exact dollars."""

import re
from datetime import datetime
from decimal import Decimal
from typing import Any

from traceeval.common.documents import plain_decimal

UNKNOWN = "–"
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# From how many milliseconds a unit is used, and how many it has.
_TIMES = ((7_200_000, 3_600_000, "h"), (120_000, 60_000, "min"), (999.5, 1000, "s"), (0, 1, "ms"))


def in_units(value: Any, metric: str, exact: bool = False) -> str:
    """A value of the column `metric`, to three digits. A threshold must be `exact`.

    Examples:
        >>> in_units(8234, "latency_ms"), in_units(8234, "latency_ms", True), in_units(0.01234, "cost_usd")
        ('8.23 s', '8.234 s', '$0.0123')
    """
    if is_number(value) and "percent" in metric.split("_"):
        return f"{value:,.1f}%" if abs(value) >= 0.1 or not value else f"{format_cell(value)}%"
    if not is_number(value) or not metric.endswith(("_ms", "_usd")):
        return format_cell(value)
    if not (size := abs(Decimal(str(value)))).is_finite():
        return UNKNOWN
    sign = "-" if value < 0 else ""
    if metric.endswith("_usd"):
        digits = plain_decimal(size if exact else round(size, 2) if size >= 1 else _rounded(size))
        whole, _, cents = digits.partition(".")
        return f"{sign}${int(whole):,}.{cents:0<2}"
    # Minutes have no exact decimals.
    per_unit, unit = next(rest for least, *rest in _TIMES[2 if exact else 0 :] if size >= least)
    size /= Decimal(str(per_unit))
    return f"{sign}{plain_decimal(size if exact else _rounded(size))} {unit}"


def without_unit(column: str) -> str:
    """The name of a column whose values show their unit."""
    if column.endswith(("_ms_gte", "_usd_gte")):
        return f"{without_unit(column.removesuffix('_gte'))} ≥"
    return re.sub(r"^end_to_end_|_(ms|usd)$", "", column) if column.endswith(("_ms", "_usd")) else column


def format_cell(value: Any) -> str:
    """A value for reading: thousands grouped, four significant digits for fractions."""
    if value is None:
        return UNKNOWN
    if isinstance(value, bool):
        return "yes" if value else "no"
    if is_number(value):
        if abs(value) >= 1000 or value == int(value):
            return f"{value:,.0f}"
        return plain_decimal(Decimal(f"{value:.4g}" if abs(value) < 10 else f"{value:.2f}"))
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}"
    if isinstance(value, list):
        return ", ".join(map(format_cell, value))
    return CONTROL.sub(" ", str(value))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float | Decimal) and not isinstance(value, bool)


def _rounded(size: Decimal) -> Decimal:
    return round(size, 0) if size >= 100 else Decimal(f"{size:.3g}")

"""What can be measured on the roots."""

import difflib
from collections.abc import Collection, Iterable, Sequence

import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.errors import TraceevalError
from traceeval.schema.columns import COST, DETAILS, LATENCY

ALIASES = {"latency_ms": LATENCY}
KNOWN_PARTS = ("billed", "estimated")

Columns = str | Sequence[str] | None


def as_list(names: Columns) -> list[str]:
    return list(dict.fromkeys([names] if isinstance(names, str) else names or []))


def no_such_column(name: str, known: Iterable[str]) -> str:
    known = [column for column in known if column not in DETAILS]
    close = difflib.get_close_matches(name.lower(), known, n=1)
    return f"`{name}` is not a column, " + (
        f"did you mean `{close[0]}`?" if close else f"use one of {', '.join(known)}"
    )


def cost_usd(rows: ir.Table, cost_states: Collection[str] = KNOWN_PARTS) -> ir.DecimalValue:
    """The sum of the known parts in these states, which is a lower bound; NULL when none is known."""
    if set(cost_states) - {*KNOWN_PARTS, "cached", "local"} or not set(cost_states) & set(KNOWN_PARTS):
        raise TraceevalError(
            "`cost_states` must list billed, estimated or both. An unknown cost is never counted."
        )
    parts = [state for state in KNOWN_PARTS if state in cost_states]
    return rows[f"{parts[0]}_cost_usd"] if len(parts) == 1 else rows.cost_usd


def is_partial(rows: ir.Table, cost_states: Collection[str] = KNOWN_PARTS) -> ir.BooleanValue:
    """Whether `cost_usd` is known to be less than the whole cost."""
    left_out = [rows[f"{state}_cost_usd"] > 0 for state in KNOWN_PARTS if state not in cost_states]
    incomplete = ch.any_of([rows.cost_state == "unknown", *(part.fill_null(False) for part in left_out)])
    return cost_usd(rows, cost_states).notnull() & incomplete


def metric(rows: ir.Table, name: str, cost_states: Collection[str] = KNOWN_PARTS) -> ir.NumericValue:
    if name == COST:
        return cost_usd(rows, cost_states)
    return number_column(rows, ALIASES.get(name, name))


def number_column(rows: ir.Table, name: str) -> ir.NumericValue:
    numeric = [
        column for column, dtype in rows.schema().items() if dtype.is_numeric() and not dtype.is_boolean()
    ]
    if name not in numeric or name in ("trace_key", "trace_start_ns"):
        raise TraceevalError(f"The metric {no_such_column(name, numeric)}")
    return rows[name]

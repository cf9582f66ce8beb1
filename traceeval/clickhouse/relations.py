"""Two patterns that many steps share: looking a row up by key, and keeping the first row of each key."""

from collections.abc import Callable, Sequence

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse.steps import Steps

Order = Callable[[ir.Table], Sequence[ir.Value]]


def looked_up(rows: ir.Table, others: ir.Table, key: str) -> ir.Table:
    """The rows, each with the columns of the one row of `others` that has its key, or with NULL."""
    added = [others[name] for name in others.columns if name != key]
    return rows.any_left_join(others, key).select(rows, *added)


def first_of_each(steps: Steps, rows: ir.Table, key: str, order: Order) -> tuple[ir.Table, ir.Table]:
    """One row for each key, and the keys that had several."""
    repeated = steps.run(repeated_keys, rows, key)
    if not steps.count(repeated):
        return rows, repeated
    return steps.run(_firsts, rows, steps.run(_ranked_repeats, rows, repeated, key, order), key), repeated


def repeated_keys(rows: ir.Table, key: str) -> ir.Table:
    counts = rows.group_by(key).aggregate(rows=rows.count())
    return counts.filter(counts.rows > 1).select(key)


def _ranked_repeats(rows: ir.Table, repeated: ir.Table, key: str, order: Order) -> ir.Table:
    """They are few, so only they are sorted."""
    repeats = rows.filter(rows[key].isin(repeated[key]))
    return repeats.mutate(place=ibis.row_number().over(group_by=key, order_by=order(repeats)))


def _firsts(rows: ir.Table, repeats: ir.Table, key: str) -> ir.Table:
    alone = rows.filter(~rows[key].isin(repeats[key]))
    return alone.union(repeats.filter(repeats.place == 0).drop("place"))

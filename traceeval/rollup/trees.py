"""Walks along a trace's parent links.

Each span holds a link `up` to an ancestor, or 0. One round is a join that follows every link and so doubles
its length. A chain of n spans takes log n rounds, and most traces take two or three.
"""

from collections.abc import Hashable

import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.relations import looked_up
from traceeval.clickhouse.steps import Step, Steps


def with_ancestry(steps: Steps, spans: ir.Table) -> ir.Table:
    """Adds `depth`, and `caller_key` of the nearest call-like ancestor. A parent cycle is cut."""
    walked = _walk(steps, steps.run(_at_parents, spans), _next_ancestors)
    if not steps.count(walked, _is_linked):
        return walked
    return _walk(steps, steps.run(_without_cycles, steps.run(_at_parents, spans), walked), _next_ancestors)


def nearest_above(steps: Steps, calls: ir.Table, column: str) -> ir.Table:
    """Adds `<column>_above`: the value of the nearest call-like ancestor in which it is not 0."""
    return _walk(steps, steps.run(_at_callers, calls, (column,), "above"), _next_above, column)


def sums_below(steps: Steps, calls: ir.Table, columns: tuple[str, ...]) -> ir.Table:
    """Adds `<column>_below` for each: its sum over the call-like descendants."""
    return _walk(steps, steps.run(_at_callers, calls, columns, "below"), _next_below, columns)


def _walk(steps: Steps, rows: ir.Table, next_round: Step, *more: Hashable) -> ir.Table:
    """Until no link is left, or all that are left lead into a cycle."""
    linked, length = steps.count(rows, _is_linked), 1
    while linked:
        rows = steps.run(next_round, rows, *more)
        before, linked, length = linked, steps.count(rows, _is_linked), 2 * length
        if linked == before and length >= linked:
            break
    return rows


def _is_linked(rows: ir.Table) -> ir.BooleanValue:
    return rows.up != 0


def _with_ancestor(rows: ir.Table, **columns: ir.Value) -> ir.Table:
    """Each row with these values of the span that it links to, and that one's link as `next_up`."""
    ancestors = rows.select(up=rows.span_key, next_up=rows.up, **columns)
    return looked_up(rows, ancestors.filter(ancestors.up.isin(rows.filter(_is_linked(rows)).up)), "up")


def _at_parents(spans: ir.Table) -> ir.Table:
    zero = ch.unsigned(0)
    return spans.mutate(up=spans.parent_key, depth=zero, caller_key=zero, in_cycle=False)


def _without_cycles(spans: ir.Table, walked: ir.Table) -> ir.Table:
    """After enough rounds, the links that are left end on exactly the spans of cycles."""
    in_cycle = spans.span_key.isin(walked.filter(_is_linked(walked)).up)
    return spans.mutate(up=in_cycle.ifelse(0, spans.up), in_cycle=in_cycle)


def _next_ancestors(spans: ir.Table) -> ir.Table:
    rows = _with_ancestor(
        spans, climbed=spans.depth + 1, found=spans.call_like.ifelse(spans.span_key, spans.caller_key)
    )
    return rows.mutate(
        up=rows.next_up.fill_null(0),
        depth=rows.depth + rows.climbed.fill_null(0),
        caller_key=(rows.caller_key != 0).ifelse(rows.caller_key, rows.found.fill_null(0)),
    ).select(spans.columns)


def _at_callers(calls: ir.Table, columns: tuple[str, ...], side: str) -> ir.Table:
    return calls.mutate(up=calls.caller_key, **{f"{name}_{side}": calls[name] * 0 for name in columns})


def _next_above(calls: ir.Table, column: str) -> ir.Table:
    above = f"{column}_above"
    rows = _with_ancestor(calls, found=(calls[column] != 0).ifelse(calls[column], calls[above]))
    nearest = (rows[above] != 0).ifelse(rows[above], rows.found.fill_null(0))
    return rows.mutate(up=rows.next_up.fill_null(0), **{above: nearest}).select(calls.columns)


def _next_below(calls: ir.Table, columns: tuple[str, ...]) -> ir.Table:
    linked = calls.filter(_is_linked(calls))
    raised = linked.group_by(span_key=linked.up).aggregate(
        **{f"{name}_raised": (linked[name] + linked[f"{name}_below"]).sum() for name in columns}
    )
    rows = looked_up(_with_ancestor(calls), raised, "span_key")
    sums = {f"{name}_below": rows[f"{name}_below"] + rows[f"{name}_raised"].fill_null(0) for name in columns}
    return rows.mutate(up=rows.next_up.fill_null(0), **sums).select(calls.columns)

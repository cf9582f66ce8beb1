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
    """Adds `depth`, and `wrapper_key` of the nearest call-like ancestor. A parent cycle is cut.

    `is_aside` says that a tool, a retrieval or a guardrail lies on the way up to that ancestor.
    """
    walked = _walk(steps, steps.run(_at_parents, spans), _next_ancestors)
    if not steps.count(walked, _is_linked):
        return walked
    return _walk(steps, steps.run(_without_cycles, steps.run(_at_parents, spans), walked), _next_ancestors)


def along_wrappers(
    steps: Steps, calls: ir.Table, above: tuple[str, ...] = (), below: tuple[str, ...] = ()
) -> ir.Table:
    """What call-like spans learn from one another.

    `<column>_above` is the value of the nearest ancestor in which it is not 0, and `<column>_below` the sum
    over all descendants.
    """
    return _walk(steps, steps.run(_at_wrappers, calls, above, below), _next_wrappers, above, below)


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
    """The root's children need no round, and they are most spans."""
    under_root = (spans.parent_key == spans.root_key).fill_null(False)
    return spans.mutate(
        up=under_root.ifelse(0, spans.parent_key),
        depth=under_root.ifelse(ch.unsigned(1), 0),
        wrapper_key=(under_root & spans.root_is_call_like).fill_null(False).ifelse(spans.parent_key, 0),
        is_aside=False,
        in_cycle=False,
    )


def _without_cycles(spans: ir.Table, walked: ir.Table) -> ir.Table:
    """After enough rounds, the links that are left end on exactly the spans of cycles."""
    in_cycle = spans.span_key.isin(walked.filter(_is_linked(walked)).up)
    return spans.mutate(up=in_cycle.ifelse(0, spans.up), in_cycle=in_cycle)


def _next_ancestors(spans: ir.Table) -> ir.Table:
    leads_aside = ch.is_in(spans.kind, ["tool", "retrieval"]) | (spans.role == "guardrail") | spans.is_aside
    rows = _with_ancestor(
        spans,
        climbed=spans.depth + 1,
        found=spans.call_like.ifelse(spans.span_key, spans.wrapper_key),
        found_aside=leads_aside & ~spans.call_like,
    )
    return rows.mutate(
        up=rows.next_up.fill_null(0),
        depth=rows.depth + rows.climbed.fill_null(0),
        wrapper_key=_nonzero(rows.wrapper_key, rows.found),
        is_aside=rows.is_aside | ((rows.wrapper_key == 0) & rows.found_aside.fill_null(False)),
    ).select(spans.columns)


def _at_wrappers(calls: ir.Table, above: tuple[str, ...], below: tuple[str, ...]) -> ir.Table:
    found = {f"{name}_above": calls[name] * 0 for name in above}
    return calls.mutate(up=calls.wrapper_key, **found, **{f"{name}_below": calls[name] * 0 for name in below})


def _next_wrappers(calls: ir.Table, above: tuple[str, ...], below: tuple[str, ...]) -> ir.Table:
    rows = _with_ancestor(
        calls, **{f"{name}_found": _nonzero(calls[name], calls[f"{name}_above"]) for name in above}
    )
    if below:
        linked = calls.filter(_is_linked(calls))
        raised = linked.group_by(span_key=linked.up).aggregate(
            **{f"{name}_raised": (linked[name] + linked[f"{name}_below"]).sum() for name in below}
        )
        rows = looked_up(rows, raised, "span_key")
    return rows.mutate(
        up=rows.next_up.fill_null(0),
        **{f"{name}_above": _nonzero(rows[f"{name}_above"], rows[f"{name}_found"]) for name in above},
        **{f"{name}_below": rows[f"{name}_below"] + rows[f"{name}_raised"].fill_null(0) for name in below},
    ).select(calls.columns)


def _nonzero(first: ir.IntegerValue, second: ir.IntegerValue) -> ir.IntegerValue:
    return (first != 0).ifelse(first, second.fill_null(0))

"""One call that several spans tell, and two calls that only look like one."""

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.relations import looked_up
from traceeval.clickhouse.steps import Steps
from traceeval.rollup.usage import TOTALS
from traceeval.schema.values import MODEL_KINDS, is_possible, undated

_COMPARED = ("call_key", "span_id", "scope_key", "kind", "model", "start_ns", "end_ns", "failed", "place")


def distinct_responses(spans: ir.Table, repeated: ir.Table) -> ir.Table:
    """Spans keep a shared response id only if they overlap in time or agree in their counts."""
    rows = spans.filter(spans.response_key.isin(repeated.response_key))
    # A span with no counts agrees with the one before it.
    rows = _in_bursts(rows, "response_key", may_begin="with_tokens")
    alike = ibis.window(group_by=["response_key", *TOTALS])
    rows = rows.mutate(first_alike=(rows.with_tokens > 0).ifelse(rows.burst.min().over(alike), rows.burst))
    call = rows.first_alike.min().over(group_by=["response_key", "burst"])
    found = looked_up(spans, rows.select("span_key", call=call), "span_key")
    key = found.call.isnull().ifelse(
        found.response_key, ch.hash64(found.response_key, ch.not_null(found.call))
    )
    return found.mutate(response_key=key).select(spans.columns)


def _in_bursts(rows: ir.Table, key: str, may_begin: str | None = None) -> ir.Table:
    """Adds `end_ns`, and `burst`, a number that the rows of a key share while their times overlap."""
    length = is_possible(rows.duration_ns).ifelse(ibis.greatest(rows.duration_ns, 1), 1)
    rows = rows.mutate(end_ns=rows.start_ns + length)
    order = {"group_by": key, "order_by": ["start_ns", "span_id", "span_key"]}
    rows = rows.mutate(end_before=rows.end_ns.lag().over(**order).fill_null(0))
    rows = rows.mutate(begins=rows.start_ns >= rows.end_before.max().over(ibis.cumulative_window(**order)))
    begins = rows.begins & (rows[may_begin] > 0) if may_begin else rows.begins
    return rows.mutate(burst=begins.ifelse(1, 0).sum().over(ibis.cumulative_window(**order)))


def told_once(steps: Steps, sides: ir.Table) -> ir.Table:
    """Of two instrumentors' spans for one call, the outer only fills in what the inner lacks."""
    if not steps.count(calls := steps.run(_of_two_instrumentors, sides)):
        return sides
    pairs = steps.run(possible_pairs, steps.run(_placed, calls))
    while steps.count(pairs):
        chosen = steps.run(_best_for_both, pairs)
        sides, pairs = steps.run(_paired, sides, chosen), steps.run(_still_free, pairs, chosen)
    return sides


def _of_two_instrumentors(sides: ir.Table) -> ir.Table:
    calls = sides.filter(
        ~sides.is_account & ~sides.fills_in & sides.has_leaf,
        ch.is_in(sides.kind, MODEL_KINDS) & is_possible(sides.duration_ns),
    )
    scopes = calls.group_by("trace_key").aggregate(several=calls.scope_key.min() != calls.scope_key.max())
    return calls.filter(calls.trace_key.isin(scopes.filter(scopes.several).trace_key))


def _placed(calls: ir.Table) -> ir.Table:
    """Only the calls of one burst need be compared. `place` is among those of the same instrumentor."""
    rows = _in_bursts(calls, "trace_key")
    rows = rows.mutate(
        place=ibis.row_number().over(
            group_by=["trace_key", "burst", "scope_key"], order_by=["start_ns", "span_id"]
        )
    )
    rows = rows.mutate(place=ch.to_integer(rows.place), model=undated(rows.model))
    return rows.select("trace_key", "burst", *_COMPARED, *TOTALS)


def possible_pairs(calls: ir.Table) -> ir.Table:
    """One lies within the other's time, with the same model and no count that differs."""
    outer = calls.select("trace_key", "burst", **{f"outer_{name}": name for name in (*_COMPARED, *TOTALS)})
    rows = calls.inner_join(outer, ["trace_key", "burst"])
    same_times = (rows.start_ns == rows.outer_start_ns) & (rows.end_ns == rows.outer_end_ns)
    # Some instrumentors name no model on a call that failed.
    is_unnamed = rows.failed & rows.outer_failed & ((rows.model == "") | (rows.outer_model == ""))
    rows = rows.filter(
        (rows.scope_key != rows.outer_scope_key) & (rows.kind == rows.outer_kind),
        (rows.start_ns >= rows.outer_start_ns) & (rows.end_ns <= rows.outer_end_ns),
        ~same_times | (rows.outer_span_id < rows.span_id),
        ((rows.model == rows.outer_model) & ch.filled(rows.model)) | is_unnamed,
        *((rows[name] == rows[f"outer_{name}"]).fill_null(True) for name in TOTALS),
    )
    return rows.select(
        "call_key",
        "outer_call_key",
        "span_id",
        "outer_span_id",
        is_unsure=rows.input_tokens.isnull() | rows.outer_input_tokens.isnull(),
        ends_differently=rows.failed != rows.outer_failed,
        distance=(rows.place - rows.outer_place).abs(),
        gap=(rows.outer_end_ns - rows.outer_start_ns) - (rows.end_ns - rows.start_ns),
    )


def _best_for_both(pairs: ir.Table) -> ir.Table:
    """Calls that run side by side are paired one to one. Of three spans, each is paired with the next."""
    order = ["is_unsure", "ends_differently", "distance", "gap", "span_id", "outer_span_id"]
    ranks = {
        key: ibis.row_number().over(group_by=key, order_by=order) for key in ("call_key", "outer_call_key")
    }
    rows = pairs.mutate(for_inner=ranks["call_key"], for_outer=ranks["outer_call_key"])
    return rows.filter(rows.for_inner == 0, rows.for_outer == 0).select("call_key", "outer_call_key")


def _still_free(pairs: ir.Table, chosen: ir.Table) -> ir.Table:
    return pairs.filter(
        ~pairs.call_key.isin(chosen.call_key), ~pairs.outer_call_key.isin(chosen.outer_call_key)
    )


def _paired(sides: ir.Table, chosen: ir.Table) -> ir.Table:
    rows = looked_up(sides, chosen.select(inner_key="call_key", call_key="outer_call_key"), "call_key")
    is_outer = rows.inner_key.notnull() & ~rows.fills_in
    key = is_outer.ifelse(ch.not_null(rows.inner_key), rows.call_key)
    return rows.mutate(call_key=key, fills_in=rows.fills_in | is_outer).select(sides.columns)

"""From deliveries to distinct spans, and to the root of each trace."""

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.relations import first_of_each, looked_up
from traceeval.clickhouse.steps import Steps
from traceeval.rollup.usage import USAGE_FIELDS
from traceeval.schema.columns import KEPT_SPANS
from traceeval.schema.spans import COPY_ORDER
from traceeval.schema.values import MODEL_KINDS, is_possible, lowered, text_of
from traceeval.sources.batches import STARTS
from traceeval.sources.fields import FLAGS, label_columns
from traceeval.tail_policy.weights import MARK

_CARRIED = (
    "trace_key",
    "span_key",
    "parent_key",
    "root_key",
    "root_is_call_like",
    "span_id",
    "name",
    "service",
    "kind",
    "role",
    "start_ns",
    "duration_ns",
    "failed",
    "has_input",
    "call_like",
)


def identified(deliveries: ir.Table) -> ir.Table:
    """Numbers stand for ids from here on, as they join several times faster. No parent is 0."""
    rows = deliveries.filter(ch.filled(deliveries.trace_id))
    trace_key = ch.hash64(rows.trace_id)
    # Spans without an id must not pass for copies of one another.
    nameless = ch.hash64(trace_key, rows.start_ns, rows.duration_ns, rows["name"])
    return rows.mutate(
        trace_key=trace_key,
        span_key=ch.filled(rows.span_id).ifelse(ch.hash64(trace_key, rows.span_id), nameless),
        parent_key=ch.filled(rows.parent_id).ifelse(ch.hash64(trace_key, rows.parent_id), 0),
        call_like=_is_call_like(rows),
    )


def _is_call_like(rows: ir.Table) -> ir.BooleanValue:
    """A model call, a model's rerank, or any span with something to say about usage or cost."""
    says = [
        ch.filled(rows[name]) for name in ("cost", "input_tokens", "output_tokens") if name in rows.columns
    ]
    if "billing_key" in rows.columns:
        says.append(rows.billing_key != 0)
    # A root's trace total may come with a state, which does not make the root a call.
    has_state = ch.filled(text_of(rows, "cost_state")) & ~ch.filled(text_of(rows, "trace_cost"))
    is_rerank = (rows.role == "rerank") & ch.filled(text_of(rows, "model") + text_of(rows, "provider"))
    return ch.any_of([ch.is_in(rows.kind, MODEL_KINDS), is_rerank, has_state, *says])


def distinct_spans(steps: Steps, deliveries: ir.Table) -> ir.Table:
    """A span delivered twice counts once."""
    return first_of_each(steps, deliveries, "span_key", _best_copy_first)[0]


def _best_copy_first(copies: ir.Table) -> list[ir.Value]:
    """A span before its summary. The rest only makes the choice the same in any order of storage."""
    telling = [ch.filled(text_of(copies, "summary")), ~copies.call_like, ~copies.has_input]
    names = dict.fromkeys(["start_ns", "duration_ns", "failed", *COPY_ORDER, *sorted(copies.columns)])
    return [*telling, *(copies[name] for name in names if name in copies.columns)]


def root_spans(steps: Steps, spans: ir.Table) -> tuple[ir.Table, ir.Table]:
    """Each trace's root, if it has one, and the traces with several spans that have no parent."""
    earliest, several = first_of_each(steps, steps.run(_parentless, spans), "trace_key", _earliest_first)
    rootless = steps.run(_of_other_traces, spans, earliest)
    return steps.run(_with_only_orphans, earliest, rootless) if steps.count(rootless) else earliest, several


def _parentless(spans: ir.Table) -> ir.Table:
    return spans.filter(spans.parent_key == 0)


def _earliest_first(spans: ir.Table) -> list[ir.Value]:
    return [spans.start_ns, spans.span_id, spans.span_key]


def _of_other_traces(spans: ir.Table, roots: ir.Table) -> ir.Table:
    return spans.filter(~spans.trace_key.isin(roots.trace_key))


def _with_only_orphans(roots: ir.Table, rootless: ir.Table) -> ir.Table:
    """Where every span has a parent, the only one whose parent is missing may be the root."""
    orphans = rootless.filter(~rootless.parent_key.isin(rootless.span_key))
    only = orphans.filter(orphans.count().over(group_by="trace_key") == 1)
    return roots.union(only.filter(only.is_entry_point))


def trace_bounds(deliveries: ir.Table, roots: ir.Table, margin_ns: int) -> ir.Table:
    """Each trace's start, the times in which its spans count, and what any delivery may say of it."""
    rows = deliveries
    said = {
        name: rows[name].any() if stronger else rows[name].all()
        for name, stronger in FLAGS.items()
        if name in rows.columns
    }
    said |= {name: rows[name].max() for name in rows.columns if name.startswith(MARK)}
    if "environment" in rows.columns:
        said["any_environment"] = rows.environment.max()
    if "summary" in rows.columns:
        said["has_summary"] = ch.filled(rows.summary).any()
    traces = rows.group_by("trace_key").aggregate(
        trace_id=rows.trace_id.arbitrary(),
        deliveries=rows.count(),
        first_ns=rows.start_ns.min(),
        last_ns=rows.start_ns.max(),
        impossible_duration=(~is_possible(rows.duration_ns)).any(),
        **said,
    )
    end = roots.start_ns + is_possible(roots.duration_ns).ifelse(roots.duration_ns, 0)
    of_root = roots.select(
        "trace_key", root_key="span_key", root_is_call_like="call_like", root_start="start_ns", root_end=end
    )
    traces = looked_up(traces, of_root, "trace_key")
    return traces.mutate(
        trace_start_ns=traces.root_start.fill_null(traces.first_ns),
        reach_since=(traces.root_start - margin_ns).fill_null(traces.first_ns),
        reach_until=(traces.root_end + margin_ns).fill_null(traces.last_ns),
    )


def has_spans_out_of_reach(traces: ir.Table) -> ir.BooleanValue:
    beyond = (traces.first_ns < traces.reach_since) | (traces.last_ns > traces.reach_until)
    return STARTS.holds(traces.trace_start_ns) & beyond


def spans_in_reach(spans: ir.Table, traces: ir.Table, inside: bool = True) -> ir.Table:
    """The spans that count, or else the others, of the traces that start in this batch."""
    own = traces.filter(STARTS.holds(traces.trace_start_ns))
    own = own.select(
        "trace_key", "trace_start_ns", "reach_since", "reach_until", "root_key", "root_is_call_like"
    )
    rows = looked_up(spans, own, "trace_key")
    in_reach = rows.start_ns.between(rows.reach_since, rows.reach_until)
    rows = rows.filter(in_reach if inside else ~in_reach)
    is_tool = rows.kind == "tool"
    says_failed = ch.is_in(lowered(text_of(rows, "tool_failed")), ["true", "1", "error"])
    tool = text_of(rows, "tool")
    return rows.select(
        *_CARRIED,
        *(name for name in USAGE_FIELDS if name in rows.columns),
        *label_columns(rows),
        parent_span_id=rows.parent_id,
        trace_start_ns=ch.not_null(rows.trace_start_ns),
        tool=ibis.cases((~is_tool, ""), (ch.filled(tool), tool), else_=rows["name"]),
        tool_failed=is_tool & (rows.failed | says_failed),
    )


def as_kept(spans: ir.Table) -> ir.Table:
    return spans.select(list(KEPT_SPANS))

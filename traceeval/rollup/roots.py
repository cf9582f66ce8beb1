"""From spans to one row per trace, as one query with one GROUP BY and no join."""

from decimal import Decimal
from typing import Any

import ibis.expr.datatypes as dt
import ibis.expr.types as ir

from traceeval.clickhouse import TIMESTAMP, arrays, cast, const, fn, when
from traceeval.clickhouse.arrays import Array, each, size, where
from traceeval.clickhouse.items import Items, Taken, item
from traceeval.clickhouse.layers import project_deep
from traceeval.common.window import DAY_NS, MILLISECOND_NS
from traceeval.rollup.calls import Fields, count_calls, has_role, or_null
from traceeval.rollup.collecting import Collected, Weighing
from traceeval.rollup.forest import Forest
from traceeval.rollup.usage import (
    BILLED,
    CACHED,
    CODE_FAULTS,
    COVERED,
    ESTIMATED,
    STATE_NAMES,
    UNKNOWN,
    Prices,
    declared_state,
)
from traceeval.sampler.summaries import unknown_without_children
from traceeval.schema.columns import CALL, fault_bit, snapshot_columns
from traceeval.schema.mapping import OUTCOMES, Mapping, builtin
from traceeval.schema.spans import (
    SpanReader,
    filled,
    first_filled,
    is_absent,
    lookup,
    lowered,
    parse_amount,
    parse_count,
    valid_duration,
)

PART_LATENCIES = {"retrieval": "retrieval_latency_ms", "tool": "tool_latency_ms", "queue": "queue_wait_ms"}
# A root total and its calls may differ by float noise, or by rounding to a hundredth of a cent.
TOTAL_TOLERANCE = Decimal("0.0001")


def roll_up(
    reader: SpanReader, margin_ns: int, prices: Prices | None, weighing: Weighing | None, days: Array | None
) -> ir.Table:
    """The snapshot columns of every trace that has a span in the reader's table.

    With `days`, each day is rolled up from its own scan and keeps the traces that start on it.
    """
    collected = Collected(reader, prices, weighing, days)
    trace = _Trace(collected, margin_ns, prices)
    columns = trace.columns(reader.mapping)
    if not is_absent(trace.root.summary):
        columns |= unknown_without_children(columns, trace.root.summary)
    if weighing:
        # A weight that the trace declares is from an earlier sampler, as ours writes none.
        ours, declared = weighing.weight(collected.rows, trace.start), columns["sample_weight"]
        columns["sample_weight"] = fn("coalesce", ours * declared, ours, declared)
    types = snapshot_columns(list(reader.mapping.labels))
    columns = {name: cast(columns[name], dtype) for name, dtype in types.items()}
    if days is None:
        return project_deep(collected.rows, **columns)
    roots = project_deep(collected.rows, **columns, into_day=trace.start - collected.rows.day)
    return roots.filter(roots.into_day >= 0, roots.into_day < DAY_NS).select(*types)


class _Trace:
    """The rules for one trace."""

    def __init__(self, collected: Collected, margin_ns: int, prices: Prices | None) -> None:
        self.row = collected.rows
        self.deliveries = deliveries = collected.deliveries
        self.delivery = delivery = collected.span(deliveries, deliveries.position)
        self._find_root(collected)
        root = self.root
        self.start = when(self.has_root, root.start, -deliveries.max(-delivery.start))
        earliest = when(self.has_root, root.start - margin_ns, -(2**63))
        latest = when(
            self.has_root,
            root.start + when(valid_duration(root.duration), root.duration, 0) + margin_ns,
            2**63 - 1,
        )
        self.reached = deliveries.take(
            (delivery.start >= earliest) & (delivery.start <= latest), order_by=delivery.word
        )
        firsts = self.reached.those(
            self.reached.source_position, self.reached.is_first(self.reached.of(delivery.key))
        )
        self.spans = spans = Taken(deliveries, firsts)
        self.span = span = collected.span(spans, spans.source_position)
        self.tree = Forest(spans, arrays.positions(spans.array(span.parent), spans.array(span.key)))

        # Call-like spans come first, so that positions among them are positions among all spans.
        last = spans.count(~span.not_call)
        call_spans = Taken(deliveries, arrays.head(firsts, last))
        call_span = collected.call(call_spans, call_spans.source_position)
        call_span.depth = item(arrays.head(spans.array(self.tree.depth), last))
        call_span.is_top = call_span.parent == 0
        callers = arrays.head(spans.array(self.tree.without_cycles().nearest(~span.not_call)), last)
        self.calls, self.call = count_calls(call_spans, call_span, Forest(call_spans, callers), prices)

    def _find_root(self, collected: Collected) -> None:
        candidates = fn("arraySort", self.row.roots)
        parentless = where(
            lambda _, has: ~has, arrays.field(candidates, "key"), arrays.field(candidates, "has_parent")
        )
        self.parentless = fn("arrayUniq", parentless, type=dt.int64)
        searched = when(size(parentless) > 0, 0, self.deliveries.size)
        keys, parents = (
            arrays.head(self.deliveries.array(ids), searched)
            for ids in (self.delivery.key, self.delivery.parent)
        )
        orphans = where(lambda _, at: at == 0, keys, arrays.positions(parents, fn("arrayDistinct", keys)))
        only_orphan = when(fn("arrayUniq", orphans, type=dt.int64) == 1, arrays.element(orphans, 1), 0)
        self.root = collected.root(
            arrays.first(lambda span: ~span.has_parent | (span.key == only_orphan), candidates)
        )
        self.has_root = self.root.key != 0

    def columns(self, mapping: Mapping) -> dict[str, ir.Value]:
        root = self.root
        completed = self.has_root & valid_duration(root.duration)
        named = (
            "service",
            "app_version",
            "request_id",
            "scenario",
            "route_class",
            "error_type",
            "quality_signal",
        )
        money = self._money()
        return {
            "trace_id": self.row.trace_id,
            "started_at": fn("fromUnixTimestamp64Nano", self.start, "UTC", type=TIMESTAMP),
            "root_name": _label(root.name),
            "root_span_id": _label(root.span_id),
            "environment": _label(first_filled([root.environment, self.row.any_environment])),
            **{name: _label(getattr(root, name)) for name in named},
            **{name: _label(getattr(root, f"label_{name}")) for name in mapping.labels},
            "secondary_scenarios": _names(_listed(root.secondary_scenarios)),
            "completed": completed,
            "outcome": when(completed, self._outcome(mapping.outcomes), None),
            "end_to_end_latency_ms": when(completed, _whole_ms(root.duration), None),
            "span_count": self.spans.size,
            **self._part_latencies(),
            **self._usage(),
            **money,
            # Any span can raise a flag, and a word that is neither yes nor no keeps the trace out.
            "eval_eligible": self._flag(
                "eval_eligible", lambda flag: ~self.deliveries.any((flag == 1) | (flag == 3))
            ),
            "synthetic_traffic": self._flag("synthetic_traffic", lambda flag: self.deliveries.any(flag > 1)),
            "deleted_user_data": self._flag("deleted_user_data", lambda flag: self.deliveries.any(flag > 1)),
            "root_input_available": root.has_input
            | self.spans.any(self.span.has_input & ~self.span.not_call),
            "sample_weight": _declared_weight(root),
            "calls": self._stored_calls(),
            "faults": self._faults(money["total_cost_usd"]),
        }

    def _flag(self, name: str, verdict: Any) -> ir.Value:
        flag = getattr(self.delivery, name)
        return const(None) if is_absent(flag) else when(self.deliveries.any(flag > 0), verdict(flag), None)

    def _outcome(self, spellings: dict[str, str]) -> ir.StringValue:
        root = self.root
        known = {name: name for name in OUTCOMES}
        workflow = known | builtin()["workflow_outcomes"] | spellings
        ended_badly = fn("match", lowered(root.finish_reason), r'(^|")error("|$)', type=dt.boolean)
        return fn("toValidUTF8", when(
            filled(root.outcome), lookup(lowered(root.outcome), known | spellings, root.outcome),
            filled(root.workflow_outcome),
            lookup(lowered(root.workflow_outcome), workflow, root.workflow_outcome),
            root.failed | ended_badly, "terminal_error",
            "success",
        ))  # fmt: skip

    def _part_latencies(self) -> dict[str, ir.Value]:
        def covered_ms(items: Items, fields: Fields, chosen: Any) -> ir.Value:
            chosen = items.once(chosen)
            starts, ends = (
                items.those(fields.start, chosen),
                items.those(fields.start + fields.duration, chosen),
            )
            return when(size(starts) > 0, _whole_ms(arrays.covered(starts, ends)), None)

        calls, call, span = self.calls, self.call, self.span
        parts = {
            column: covered_ms(self.spans, span, has_role(span.role, role) & valid_duration(span.duration))
            for role, column in PART_LATENCIES.items()
        }
        return parts | {
            "queue_wait_ms": _declared(self.root.queue_wait_ms, parts["queue_wait_ms"]),
            "model_latency_ms": covered_ms(calls, call, call.timed),
            "retry_latency_ms": covered_ms(calls, call, call.timed & call.retry),
            "max_model_call_ms": when(
                calls.any(call.timed), _whole_ms(calls.max(when(call.timed, call.duration, 0))), None
            ),
        }

    def _sum(self, value: Any, chosen: Any = None) -> ir.Value:
        """The sum over the chosen calls that know the value; NULL if none does."""
        if is_absent(value):
            return const(None)
        values = self.calls.those(value, value >= 0 if chosen is None else (value >= 0) & chosen)
        return when(size(values) > 0, fn("arraySum", values, type=value.type()), None)

    def _usage(self) -> dict[str, ir.Value]:
        calls, call = self.calls, self.call
        made = calls.count(call.is_call)
        seen_retries = calls.sum(fn("greatest", call.retries, fn("toInt64", call.retry)))
        # A failed tool span around another is one failure, told twice.
        tools, callers = (
            self.spans.those(ids, self.span.tool_failed) for ids in (self.span.key, self.span.parent)
        )
        fallback = self.delivery.fallback
        fell_back = self.deliveries.any(fallback > 1) | calls.any(call.fallback)
        return {
            "models": _names(calls.array(call.model)),
            "pricing_versions": _names(calls.array(call.pricing_version)),
            # With only a total on the root, the calls were sampled away, not absent.
            "model_calls": when((made == 0) & filled(self.root.trace_cost), None, made),
            "input_tokens": self._sum(call.input),
            "cached_input_tokens": self._sum(call.cache_read),
            "output_tokens": self._sum(call.output),
            "reasoning_tokens": self._sum(call.reasoning),
            "retry_count": _declared(self.root.retry_count, when(made > 0, seen_retries, None)),
            "used_fallback": when((made > 0) | self.deliveries.any(fallback > 0), fell_back, None),
            "failed_tool_calls": arrays.count(
                lambda at: at == 0, arrays.positions(tools, fn("arrayDistinct", callers))
            ),
        }

    def _money(self) -> dict[str, ir.Value]:
        call = self.call
        lowest = fn("arrayMin", self.calls.array(call.state), type=dt.int64)
        state = when((lowest == 0) | (lowest == COVERED), UNKNOWN, lowest)
        billed, estimated = self._sum(call.cost, call.billed), self._sum(call.cost, ~call.billed)
        total = self._sum(call.cost)
        if not is_absent(self.root.trace_cost):
            root_total, declared = parse_amount(self.root.trace_cost), declared_state(self.root.cost_state)
            replaces = fn("ifNull", (root_total > 0) | ((root_total == 0) & (declared > 0)), False)
            state = when(replaces & (declared > 0), declared, replaces, BILLED, state)
            billed = when(~replaces, billed, state >= BILLED, root_total, None)
            estimated = when(~replaces, estimated, state == ESTIMATED, root_total, None)
            total = when(replaces, root_total, total)
        return {
            "cost_state": _state_name(state),
            "billed_cost_usd": billed,
            "estimated_cost_usd": estimated,
            "total_cost_usd": when(state == UNKNOWN, None, total),
            "retry_cost_usd": self._sum(call.cost, call.retry),
        }

    def _stored_calls(self) -> Array:
        call = self.call
        values = {
            "span_id": call.span_id,
            "cost_span_id": when(call.cost_span_id == call.span_id, "", call.cost_span_id),
            "model": fn("toValidUTF8", call.model),
            "state": _state_name(call.state),
            "cost_usd": or_null(call.cost),
            "billed": call.billed,
            "input_tokens": or_null(call.input),
            "cached_input_tokens": or_null(call.cache_read),
            "output_tokens": or_null(call.output),
            "reasoning_tokens": or_null(call.reasoning),
            "duration_ms": when(call.timed, _whole_ms(call.duration), None),
            "failed": call.failed,
            "retry": call.retry,
        }
        return self.calls.array(fn("tuple", *(values[name] for name in CALL)))

    def _faults(self, total: ir.Value) -> ir.IntegerValue:
        calls, call, root = self.calls, self.call, self.root
        seen = {
            "no_root": ~self.has_root,
            "several_roots": self.parentless > 1,
            "sampled_away": filled(root.summary),
            "repeated_spans": (self.reached.size > self.spans.size)
            & ~self.deliveries.any(self.delivery.summary),
            "spans_out_of_reach": self.deliveries.size > self.reached.size,
            "impossible_duration": self.deliveries.any(~valid_duration(self.delivery.duration)),
            "parent_cycle": size(self.tree.cycles) > 0,
            "no_billing_id": calls.any(call.is_call & ~call.has_id & (call.state < CACHED)),
            **{
                name: calls.any((call.state == UNKNOWN) & (call.fault == code))
                for code, name in CODE_FAULTS.items()
            },
        }
        if not is_absent(root.trace_cost):
            root_total, gap = parse_amount(root.trace_cost), self._sum(call.cost) - total
            tolerance = const(TOTAL_TOLERANCE)
            seen["root_total_disagrees"] = (gap > tolerance) | (
                (-gap > tolerance) & ~calls.any(call.state == UNKNOWN)
            )
            seen["unexplained_zero"] |= (root_total == 0) & ~filled(root.cost_state)
            seen["invalid_cost"] |= filled(root.trace_cost) & root_total.isnull()
        bits = [when(test, fault_bit(name), 0) for name, test in seen.items()]
        return fn("arraySum", fn("array", *bits))


def _label(text: ir.StringValue) -> ir.StringValue:
    return const(None) if is_absent(text) else fn("nullIf", fn("toValidUTF8", text), "")


def _declared(text: ir.StringValue, otherwise: ir.Value) -> ir.Value:
    """The root's own count, if it gives one."""
    return otherwise if is_absent(text) else fn("coalesce", or_null(parse_count(text)), otherwise)


def _listed(text: ir.StringValue) -> Array:
    """A JSON array, or names with commas between."""
    if is_absent(text):
        return const([""])
    in_json = fn("JSONExtract", text, "Array(String)", type="array<string>")
    names = when(fn("startsWith", text, "[", type=dt.boolean), in_json, fn("splitByChar", ",", text))
    return each(lambda name: fn("trimBoth", name), names)


def _names(texts: Array) -> Array:
    return fn(
        "arraySort", fn("arrayDistinct", each(lambda text: fn("toValidUTF8", text), where(filled, texts)))
    )


def _whole_ms(nanoseconds: ir.IntegerValue) -> ir.IntegerValue:
    return fn("intDiv", nanoseconds, MILLISECOND_NS)


def _state_name(state: ir.IntegerValue) -> ir.StringValue:
    return arrays.element(const(STATE_NAMES), state)


def _declared_weight(root: Fields) -> ir.FloatingValue:
    """How many traces this one stands for, by its `SampleRate` or its OpenTelemetry rejection threshold."""
    rate = fn("toFloat64OrNull", root.sample_rate, type=dt.float64)
    digits = fn("extract", root.trace_state, r"(?:^|,)\s*ot=(?:[^,]*;)?th:([0-9a-f]{1,14})(?:[;,\s]|$)")
    raw = fn("reverse", fn("unhex", fn("rightPad", digits, 14, "0")))
    kept = 2**56 - fn("toInt64", fn("reinterpretAsUInt64", raw), type=dt.int64)
    return when(fn("ifNull", (rate >= 1) & (rate < 1e18), False), rate, filled(digits), 2**56 / kept, None)

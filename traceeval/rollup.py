"""From spans to one row per trace, as one query with one GROUP BY and no join."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import ibis.expr.datatypes as dt
import ibis.expr.types as ir

from traceeval import arrays, calls
from traceeval.arrays import Array, Forest, each, field, size, where
from traceeval.calls import BILLED, CACHED, COVERED, ESTIMATED, STATE_NAMES, UNKNOWN, Prices, hashed, or_null
from traceeval.clickhouse import TIMESTAMP, agg, any_of, cast, collect, const, fn, is_in, struct, when
from traceeval.columns import CALL, fault_bit, snapshot_columns
from traceeval.layers import project
from traceeval.mapping import OUTCOMES, builtin
from traceeval.sampler.summaries import unknown_without_children
from traceeval.spans import (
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

MS = 10**6
PART_LATENCIES = {"retrieval": "retrieval_latency_ms", "tool": "tool_latency_ms", "queue": "queue_wait_ms"}
FLAGS = ("eval_eligible", "synthetic_traffic", "deleted_user_data", "fallback")
ROOT_FIELDS = (
    "app_version",
    "request_id",
    "scenario",
    "secondary_scenarios",
    "route_class",
    "outcome",
    "workflow_outcome",
    "error_type",
    "finish_reason",
    "quality_signal",
    "retry_count",
    "trace_cost",
    "queue_wait_ms",
    "sample_rate",
)
# A root total and its calls may differ by float noise, or by rounding to a hundredth of a cent.
TOTAL_TOLERANCE = Decimal("0.0001")


@dataclass(frozen=True)
class Weighing:
    """How a sampler weighs a stored trace: values per span, their aggregates, and a weight from those."""

    per_span: Mapping[str, ir.Value]
    per_trace: Callable[[ir.Table], Mapping[str, ir.Value]]
    weight: Callable[
        [ir.Table, ir.IntegerValue], ir.FloatingValue
    ]  # from the aggregates and the trace's start


class _Bundle:
    """Span fields that are collected together. One that no span has is left out and put back afterwards."""

    def __init__(self, **fields: ir.Value) -> None:
        self.fields = fields
        self.value = struct(**{name: value for name, value in fields.items() if not is_absent(value)})

    def restore(self, collected: Array) -> Array:
        return each(self.restore_one, collected)

    def restore_one(self, row: ir.StructValue) -> ir.StructValue:
        return struct(
            **{name: value if is_absent(value) else row[name] for name, value in self.fields.items()}
        )


def roll_up(
    reader: SpanReader, margin_ns: int, prices: Prices | None, weighing: Weighing | None = None
) -> ir.Table:
    """The snapshot columns of every trace that has a span in the reader's table."""
    traces, root_bundle, call_bundle = _collect(reader, prices, weighing)
    trace = _Trace(traces, root_bundle, call_bundle, margin_ns, prices)
    columns = trace.columns(reader)
    if not is_absent(reader.text("summary")):
        columns |= unknown_without_children(columns, trace.root.summary)
    if weighing:
        by_sampler = weighing.weight(
            traces, fn("toUnixTimestamp64Nano", columns["started_at"], type=dt.int64)
        )
        # A weight that the trace declares is from an earlier sampler, as ours writes none.
        declared = columns["sample_weight"]
        columns["sample_weight"] = fn("coalesce", by_sampler * declared, by_sampler, declared)
    types = snapshot_columns(list(reader.mapping.labels))
    return project(traces, **{name: cast(columns[name], dtype) for name, dtype in types.items()})


def _collect(
    reader: SpanReader, prices: Prices | None, weighing: Weighing | None
) -> tuple[ir.Table, _Bundle, _Bundle]:
    """One row per trace, with arrays of the few things that the rules need from its spans."""
    spans, mapping = reader.spans, reader.mapping
    # Spans without an id must not pass for copies of one another.
    key = when(
        filled(spans.span_id),
        hashed(spans.span_id),
        fn("cityHash64", spans.start_ns, spans.duration_ns, spans["name"]),
    )
    parent = hashed(spans.parent_id)
    failed = spans.status == "error"
    environment = reader.first(mapping.fields["environment"], resource=True)
    summary = reader.text("summary")  # early in each bundle, so that a span sorts before its summary
    root = _Bundle(
        parent=parent,
        start=spans.start_ns,
        span_id=spans.span_id,
        duration=spans.duration_ns,
        failed=failed,
        key=key,
        summary=summary,
        name=spans["name"],
        service=spans.service,
        environment=environment,
        has_input=reader.has_input,
        cost_state=reader.text("cost_state"),
        trace_state=spans.trace_state,
        **{name: reader.first(mapping.fields[name], resource=True) for name in ROOT_FIELDS},
        **{f"label_{name}": reader.first(specs, resource=True) for name, specs in mapping.labels.items()},
    )
    call = _Bundle(
        key=key,
        summary=summary,
        parent=parent,
        start=spans.start_ns,
        duration=spans.duration_ns,
        span_id=spans.span_id,
        failed=failed,
        has_input=reader.has_input,
        **calls.call_facts(reader, prices),
    )
    scenario = reader.first(spec for spec in mapping.fields["scenario"] if not spec.startswith("$"))
    tool_failed = is_in(lowered(reader.text("tool_failed")), ["true", "1", "error"])
    # A root's trace total may come with a state, which does not make the root a call.
    own_usage = any_of(
        filled(reader.text(name)) for name in ("billing_id", "cost", "input_tokens", "output_tokens")
    )
    only_total = filled(reader.text("trace_cost")) & ~own_usage & ~reader.has_role("model", "embedding")
    flags = {name: reader.flag(name) for name in FLAGS}
    rows = project(
        spans,
        trace_id=spans.trace_id,
        key=key,
        parent=parent,
        start=spans.start_ns,
        end=spans.start_ns + when(valid_duration(spans.duration_ns), spans.duration_ns, 0),
        impossible=~valid_duration(spans.duration_ns),
        environment=environment,
        summary=filled(summary),
        root=root.value,
        may_be_root=any_of(
            [
                parent == 0,
                is_in(spans.kind, ["server", "consumer"]),
                filled(scenario),
                is_in(spans["name"], mapping.root_names),
            ]
        ),
        call=call.value,
        is_call=reader.is_call_like & ~only_total,
        tool_failed=reader.has_role("tool") & (failed | tool_failed),
        **{
            f"is_{role}": reader.has_role(role) & valid_duration(spans.duration_ns) for role in PART_LATENCIES
        },
        **flags,
        **(weighing.per_span if weighing else {}),
    )
    traces = rows.group_by("trace_id").aggregate(
        roots=collect(rows.root, rows.may_be_root),
        calls=collect(rows.call, rows.is_call),
        **{f"{name}s": collect(rows[name], ~rows.is_call) for name in ("key", "parent", "start")},
        failed_tools=collect(struct(key=rows.key, parent=rows.parent, start=rows.start), rows.tool_failed),
        **{
            f"{role}_{end}s": collect(rows[end], rows[f"is_{role}"])
            for role in PART_LATENCIES
            for end in ("start", "end")
        },
        any_summary=agg("max", rows.summary),
        any_impossible=agg("max", rows.impossible),
        any_environment=agg("max", rows.environment),
        # For eligibility "no" outranks "yes"; for the other flags any claim outranks "no".
        ineligible=agg("max", (rows.eval_eligible == 1) | (rows.eval_eligible == 3)),
        **{f"any_{name}": agg("max", rows[name]) for name in FLAGS},
        **(weighing.per_trace(rows) if weighing else {}),
    )
    return traces, root, call


class _Trace:
    """The rules for one trace, over its collected arrays."""

    def __init__(
        self, row: ir.Table, root: _Bundle, call: _Bundle, margin_ns: int, prices: Prices | None
    ) -> None:
        self.row = row
        # Sorting makes the choice between differing copies of a span independent of storage order.
        call_spans = fn("arraySort", row.calls)
        others = fn("arraySort", arrays.zipped(key=row["keys"], parent=row.parents, start=row.starts))
        delivered = arrays.zipped(
            **{
                name: arrays.join(field(call_spans, name), field(others, name))
                for name in ("key", "parent", "start")
            }
        )
        self._find_root(delivered, root)
        root_end = self.root.start + when(valid_duration(self.root.duration), self.root.duration, 0)
        self.reach = (
            when(self.has_root, self.root.start - margin_ns, fn("toInt64", -(2**63))),
            when(self.has_root, root_end + margin_ns, fn("toInt64", 2**63 - 1)),
        )
        self.start = when(
            self.has_root, self.root.start, fn("arrayMin", field(delivered, "start"), type=dt.int64)
        )
        self.delivered = size(delivered)
        self.within_reach = self._reached(delivered)
        # Call-like spans come first, so that positions among them are positions among all spans.
        self.spans = arrays.distinct_by(self.within_reach, field(self.within_reach, "key"))
        call_spans = self._reached(call_spans)
        self.call_spans = call.restore(arrays.distinct_by(call_spans, field(call_spans, "key")))

        tree = Forest.of(arrays.positions(field(self.spans, "parent"), field(self.spans, "key")))
        depths, self.cycles = tree.depths_and_cycles()
        among_calls = Forest.of(tree.cut_above(self.cycles).nearest_among_first(size(self.call_spans)))
        self.calls = calls.count_calls(
            self.call_spans, among_calls, arrays.head(depths, size(self.call_spans)), prices
        )

    def _find_root(self, delivered: Array, bundle: _Bundle) -> None:
        candidates = fn("arraySort", self.row.roots)  # parentless first, then by start
        parentless = where(lambda span: span.parent == 0, candidates)
        self.parentless = fn("arrayUniq", field(parentless, "key"), type=dt.int64)
        searched = arrays.head(delivered, when(self.parentless > 0, 0, size(delivered)))
        found = arrays.positions(field(searched, "parent"), fn("arrayDistinct", field(searched, "key")))
        orphans = fn("arrayDistinct", where(lambda _, at: at == 0, field(searched, "key"), found))
        only_orphan = when(size(orphans) == 1, arrays.element(orphans, 1), 0)
        self.root = bundle.restore_one(
            arrays.first(lambda span: (span.parent == 0) | (span.key == only_orphan), candidates)
        )
        self.has_root = self.root.key > 0

    def _reached(self, spans: Array, starts: Array | None = None) -> Array:
        earliest, latest = self.reach
        starts = field(spans, "start") if starts is None else starts
        return where(lambda _, start: (start >= earliest) & (start <= latest), spans, starts)

    def columns(self, reader: SpanReader) -> dict[str, ir.Value]:
        root, row = self.root, self.row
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
        secondary = when(
            fn("startsWith", root.secondary_scenarios, "[", type=dt.boolean),
            fn("JSONExtract", root.secondary_scenarios, "Array(String)", type="array<string>"),
            fn("splitByChar", ",", root.secondary_scenarios),
        )
        money = self._money()
        return {
            "trace_id": row.trace_id,
            "started_at": fn("fromUnixTimestamp64Nano", self.start, "UTC", type=TIMESTAMP),
            "root_name": _label(root["name"]),
            "root_span_id": _label(root.span_id),
            "environment": _label(first_filled([root.environment, row.any_environment])),
            **{name: _label(root[name]) for name in named},
            **{name: _label(root[f"label_{name}"]) for name in reader.mapping.labels},
            "secondary_scenarios": _names(each(lambda name: fn("trimBoth", name), secondary)),
            "completed": completed,
            "outcome": when(completed, self._outcome(reader.mapping.outcomes), None),
            "end_to_end_latency_ms": when(completed, _whole_ms(root.duration), None),
            "span_count": size(self.spans),
            **self._part_latencies(),
            **self._usage(),
            **money,
            "eval_eligible": when(row.any_eval_eligible > 0, ~row.ineligible, None),
            **{name: when(row[f"any_{name}"] > 0, row[f"any_{name}"] > 1, None) for name in FLAGS[1:3]},
            "root_input_available": root.has_input
            | arrays.exists(lambda span: span.has_input, self.call_spans),
            "sample_weight": _declared_weight(root),
            "calls": each(_stored_call, self.calls),
            "faults": self._faults(money["total_cost_usd"]),
        }

    def _outcome(self, spellings: dict[str, str]) -> ir.StringValue:
        root = self.root
        known = {name: name for name in OUTCOMES}
        ended_badly = fn("match", lowered(root.finish_reason), r'(^|")error("|$)', type=dt.boolean)
        return fn("toValidUTF8", when(
            filled(root.outcome), lookup(lowered(root.outcome), known | spellings, root.outcome),
            filled(root.workflow_outcome),
            lookup(lowered(root.workflow_outcome), known | builtin()["workflow_outcomes"] | spellings, root.workflow_outcome),
            root.failed | ended_badly, "terminal_error",
            "success",
        ))  # fmt: skip

    def _part_latencies(self) -> dict[str, ir.Value]:
        def covered_ms(starts: Array, ends: Array) -> ir.Value:
            return when(size(starts) > 0, _whole_ms(arrays.covered(starts, ends)), None)

        def of_calls(marked: Callable[[Any], Any]) -> ir.Value:
            chosen = where(
                marked,
                arrays.zipped(**{n: field(self.calls, n) for n in ("start", "duration", "timed", "retry")}),
            )
            return covered_ms(field(chosen, "start"), each(lambda call: call.start + call.duration, chosen))

        parts = {}
        for role, column in PART_LATENCIES.items():
            starts = self.row[f"{role}_starts"]
            parts[column] = covered_ms(
                self._reached(starts, starts), self._reached(self.row[f"{role}_ends"], starts)
            )
        longest = arrays.largest(lambda call: when(call.timed, call.duration, -1), self.calls)
        return parts | {
            "queue_wait_ms": fn(
                "coalesce", or_null(parse_count(self.root.queue_wait_ms)), parts["queue_wait_ms"]
            ),
            "model_latency_ms": of_calls(lambda call: call.timed),
            "retry_latency_ms": of_calls(lambda call: call.timed & call.retry),
            "max_model_call_ms": when(
                arrays.exists(lambda call: call.timed, self.calls), _whole_ms(longest), None
            ),
        }

    def _sum(self, name: str, chosen: Callable[[Any], Any] = lambda _: const(True)) -> ir.Value:
        """The sum over the chosen calls that know the value; NULL if none does."""
        values = where(lambda value, call: (value >= 0) & chosen(call), field(self.calls, name), self.calls)
        return when(size(values) > 0, fn("arraySum", values, type=values.type().value_type), None)

    def _usage(self) -> dict[str, ir.Value]:
        made = arrays.count(lambda call: call.is_call, self.calls)
        seen_retries = arrays.total(
            lambda call: fn("greatest", call.retries, fn("toInt64", call.retry)), self.calls
        )
        tools = self._reached(self.row.failed_tools)
        # A failed tool span around another is one failure, told twice.
        wraps = arrays.positions(field(tools, "key"), fn("arrayDistinct", field(tools, "parent")))
        failed_tools = where(lambda _, at: at == 0, field(tools, "key"), wraps)
        fell_back = (self.row.any_fallback > 1) | arrays.exists(lambda call: call.fallback, self.calls)
        return {
            "models": _names(field(self.calls, "model")),
            "pricing_versions": _names(field(self.calls, "pricing_version")),
            # With only a total on the root, the calls were sampled away, not absent.
            "model_calls": when((made == 0) & filled(self.root.trace_cost), None, made),
            "input_tokens": self._sum("input"),
            "cached_input_tokens": self._sum("cache_read"),
            "output_tokens": self._sum("output"),
            "reasoning_tokens": self._sum("reasoning"),
            "retry_count": fn(
                "coalesce", or_null(parse_count(self.root.retry_count)), when(made > 0, seen_retries, None)
            ),
            "used_fallback": when((made > 0) | (self.row.any_fallback > 0), fell_back, None),
            "failed_tool_calls": fn("arrayUniq", failed_tools, type=dt.int64),
        }

    def _money(self) -> dict[str, ir.Value]:
        states = field(self.calls, "state")
        lowest = fn("arrayMin", states, type=dt.int64)
        state = when((lowest == 0) | (lowest == COVERED), UNKNOWN, lowest)
        billed = self._sum("cost", lambda call: call.billed)
        estimated = self._sum("cost", lambda call: ~call.billed)

        total = parse_amount(self.root.trace_cost)
        declared = calls.declared_state(self.root.cost_state)
        replaces = fn("ifNull", (total > 0) | ((total == 0) & (declared > 0)), False)
        state = when(replaces & (declared > 0), declared, replaces, BILLED, state)
        return {
            "cost_state": _state_name(state),
            "billed_cost_usd": when(~replaces, billed, state >= BILLED, total, None),
            "estimated_cost_usd": when(~replaces, estimated, state == ESTIMATED, total, None),
            "total_cost_usd": when(state == UNKNOWN, None, replaces, total, self._sum("cost")),
            "retry_cost_usd": self._sum("cost", lambda call: call.retry),
        }

    def _faults(self, total: ir.Value) -> ir.IntegerValue:
        def any_call(test: Callable[[Any], Any]) -> ir.BooleanValue:
            return arrays.exists(test, self.calls)

        gap = self._sum("cost") - total
        root_total = parse_amount(self.root.trace_cost)
        seen = {
            "no_root": ~self.has_root,
            "sampled_away": filled(self.root.summary),
            "several_roots": self.parentless > 1,
            "repeated_spans": (size(self.within_reach) > size(self.spans)) & ~self.row.any_summary,
            "spans_out_of_reach": self.delivered > size(self.within_reach),
            "impossible_duration": self.row.any_impossible,
            "parent_cycle": size(self.cycles) > 0,
            "no_billing_id": any_call(lambda call: call.is_call & ~call.has_id & (call.state < CACHED)),
            "root_total_disagrees": (gap > const(TOTAL_TOLERANCE))
            | ((-gap > const(TOTAL_TOLERANCE)) & ~any_call(lambda call: call.state == UNKNOWN)),
            "unexplained_zero": (root_total == 0) & ~filled(self.root.cost_state),
            "invalid_cost": filled(self.root.trace_cost) & root_total.isnull(),
        }
        bits = [when(fn("ifNull", test, False), fault_bit(name), 0) for name, test in seen.items()]
        spoiled = each(lambda call: fn("toUInt16", when(call.state == UNKNOWN, call.fault, 0)), self.calls)
        return fn(
            "arraySum",
            fn("arrayDistinct", arrays.join(fn("array", *bits, type=spoiled.type()), spoiled)),
            type=dt.int64,
        )


def _label(text: ir.StringValue) -> ir.StringValue:
    return fn("nullIf", fn("toValidUTF8", text), "")


def _names(texts: Array) -> Array:
    return fn(
        "arraySort", fn("arrayDistinct", each(lambda text: fn("toValidUTF8", text), where(filled, texts)))
    )


def _whole_ms(nanoseconds: ir.IntegerValue) -> ir.IntegerValue:
    return fn("intDiv", nanoseconds, MS)


def _state_name(state: ir.IntegerValue) -> ir.StringValue:
    return arrays.element(const(STATE_NAMES), state)


def _stored_call(call: ir.StructValue) -> ir.StructValue:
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
    return struct(**{name: values[name] for name in CALL})


def _declared_weight(root: ir.StructValue) -> ir.FloatingValue:
    """How many traces this one stands for, by its `SampleRate` or its OpenTelemetry rejection threshold."""
    rate = fn("toFloat64OrNull", root.sample_rate, type=dt.float64)
    digits = fn("extract", root.trace_state, r"(?:^|,)\s*ot=(?:[^,]*;)?th:([0-9a-f]{1,14})(?:[;,\s]|$)")
    raw = fn("reverse", fn("unhex", fn("rightPad", digits, 14, "0")))
    kept = 2**56 - fn("toInt64", fn("reinterpretAsUInt64", raw), type=dt.int64)
    return when(fn("ifNull", (rate >= 1) & (rate < 1e18), False), rate, filled(digits), 2**56 / kept, None)

"""The roll-up's one GROUP BY: from spans to a row per trace, with lists of the little that the rules need."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import ibis.expr.operations as ops
import ibis.expr.types as ir

from traceeval.clickhouse import agg, any_of, arrays, collect, const, fn, is_in, struct, when
from traceeval.clickhouse.items import Items, Packing, item
from traceeval.clickhouse.layers import project
from traceeval.rollup import usage
from traceeval.rollup.calls import Fields
from traceeval.rollup.usage import Prices, hashed, id_number
from traceeval.schema.spans import SpanReader, filled, is_absent, lowered

FLAGS = ("eval_eligible", "synthetic_traffic", "deleted_user_data", "fallback")
ROOT_FIELDS = (
    *(
        "app_version",
        "request_id",
        "scenario",
        "secondary_scenarios",
        "route_class",
        "environment",
        "outcome",
    ),
    *("workflow_outcome", "error_type", "finish_reason", "quality_signal", "retry_count", "trace_cost"),
    *("queue_wait_ms", "sample_rate"),
)
DIGEST_BITS = 40


@dataclass(frozen=True)
class Weighing:
    """How a sampler weighs a stored trace: values per span, their aggregates, and a weight from those."""

    per_span: Mapping[str, ir.Value]
    per_trace: Callable[[ir.Table], Mapping[str, ir.Value]]
    weight: Callable[
        [ir.Table, ir.IntegerValue], ir.FloatingValue
    ]  # from the aggregates and the trace's start


class Collected:
    """`rows` has a row per trace. A field that no span has is not collected, and reads as a constant."""

    def __init__(
        self, reader: SpanReader, prices: Prices | None, weighing: Weighing | None, days: Any
    ) -> None:
        spans, mapping = reader.spans, reader.mapping
        # Spans without an id must not pass for copies of one another.
        key = when(
            filled(spans.span_id),
            hashed(spans.span_id),
            hashed(spans.start_ns, spans.duration_ns, spans["name"]),
        )
        parent = id_number(spans.parent_id)
        failed = spans.status == "error"
        is_call = _is_call(reader)
        self._root = _root_fields(reader, key, parent, failed)
        self._call, self._texts = _call_fields(reader, prices)
        call_numbers = self._call.packed()
        model = self._texts["model"]
        digest = hashed(parent, spans.start_ns, spans.duration_ns, fn("arraySum", call_numbers), model)
        says_failed = is_in(lowered(reader.text("tool_failed")), ["true", "1", "error"])
        self._span = Packing(
            {"key": key, "parent": parent, "start": spans.start_ns, "duration": spans.duration_ns},
            # From the low bits up. In the order of this word, calls come first, a span before its summary,
            # and the choice between differing copies does not depend on the order of storage.
            {
                "role": (reader.role, 3),
                "failed": (failed, 1),
                "tool_failed": (reader.has_role("tool") & (failed | says_failed), 1),
                "has_input": (reader.has_input, 1),
                **{name: (reader.flag(name), 2) for name in FLAGS},
                "digest": (fn("bitAnd", digest, 2**DIGEST_BITS - 1), DIGEST_BITS),
                "summary": (filled(self._root["summary"]), 1),
                "not_call": (~is_call, 1),
            },
        )
        scenario = reader.first(spec for spec in mapping.fields["scenario"] if not spec.startswith("$"))
        entry_point = is_in(spans.kind, ["server", "consumer"]) | is_in(spans["name"], mapping.root_names)
        texts = {name: text for name, text in self._texts.items() if not is_absent(text)}
        rows = project(
            spans,
            trace_id=spans.trace_id,
            **({} if days is None else {"day": _each_day(days, spans.start_ns)}),
            span=self._span.packed(),
            root=struct(**{name: value for name, value in self._root.items() if not is_absent(value)}),
            may_be_root=any_of([parent == 0, entry_point, filled(scenario)]),
            call=call_numbers,
            is_call=is_call,
            environment=self._root["environment"],
            **texts,
            **(weighing.per_span if weighing else {}),
        )
        # All the lists of one trace are filled in the same order.
        aggregates = {
            "spans": agg("groupArrayArray", rows.span),
            "roots": collect(rows.root, rows.may_be_root),
            "calls": agg("groupArrayArray", rows.call, where=rows.is_call),
            **{f"{name}s": collect(rows[name], rows.is_call) for name in texts},
            "any_environment": agg("max", rows.environment),
            **(weighing.per_trace(rows) if weighing else {}),
        }
        keys = {name: rows[name].op() for name in ("trace_id", "day") if name in rows.columns}
        metrics = {name: value.op() for name, value in aggregates.items()}
        self.rows = ops.Aggregate(rows.op(), keys, metrics).to_expr()
        count = fn("intDiv", arrays.size(self.rows.spans), self._span.width())
        self.deliveries = Items(fn("range", fn("toUInt32", count), type=arrays.POSITIONS))

    def span(self, items: Items, delivery: Any) -> Fields:
        """What every span has, for the deliveries at these positions."""
        return Fields(**self._span.unpacked(self.rows.spans, items, delivery))

    def call(self, items: Items, delivery: Any) -> Fields:
        """What call-like spans have, for the call-like deliveries at these positions."""
        is_call = self.deliveries.array(~self.span(self.deliveries, self.deliveries.position).not_call)
        position = self.deliveries.at(item(fn("arrayCumSum", is_call, type=arrays.POSITIONS)), delivery)
        texts = {
            name: text if is_absent(text) else items.at(item(self.rows[f"{name}s"]), position)
            for name, text in self._texts.items()
        }
        return Fields(
            **vars(self.span(items, delivery)) | self._call.unpacked(self.rows.calls, items, position) | texts
        )

    def root(self, chosen: ir.StructValue) -> Fields:
        """The fields of one element of `rows.roots`."""
        return Fields(
            **{name: value if is_absent(value) else chosen[name] for name, value in self._root.items()}
        )


def _each_day(days: arrays.Array, start_ns: ir.IntegerValue) -> ir.IntegerValue:
    """A row for each day whose scan holds the span."""
    scanning = arrays.where(lambda day: (start_ns >= day.since_ns) & (start_ns < day.until_ns), days)
    return fn("arrayJoin", arrays.field(scanning, "start_ns"), type="int64")


def _is_call(reader: SpanReader) -> ir.BooleanValue:
    total = reader.text("trace_cost")
    if is_absent(total) or is_absent(reader.text("cost_state")):
        return reader.is_call_like
    # A root's trace total may come with a state, which does not make the root a call.
    own = [filled(reader.text(name)) for name in ("billing_id", "cost", "input_tokens", "output_tokens")]
    return reader.is_call_like & any_of([~filled(total), *own, reader.has_role("model", "embedding")])


def _root_fields(reader: SpanReader, key: Any, parent: Any, failed: Any) -> dict[str, ir.Value]:
    spans, mapping = reader.spans, reader.mapping
    return {
        # In the order of these, the parentless span that starts first comes first, and before its summary.
        "has_parent": parent != 0,
        "start": spans.start_ns,
        "span_id": spans.span_id,
        "summary": reader.text("summary"),
        "duration": spans.duration_ns,
        "failed": failed,
        "key": key,
        "name": spans["name"],
        "service": spans.service,
        "has_input": reader.has_input,
        "cost_state": reader.text("cost_state"),
        "trace_state": spans.trace_state,
        **{name: reader.first(mapping.fields[name], resource=True) for name in ROOT_FIELDS},
        **{f"label_{name}": reader.first(specs, resource=True) for name, specs in mapping.labels.items()},
    }


def _call_fields(reader: SpanReader, prices: Prices | None) -> tuple[Packing, dict[str, ir.Value]]:
    state = usage.declared_state(reader.text("cost_state"))
    if not is_absent(cache_hit := reader.flag("cache_hit")):
        state = when((state == 0) & (cache_hit == 2), usage.CACHED, state)
    attempt = reader.count("attempt")
    numbers = {
        "billing": id_number(reader.text("billing_id")),
        "response": id_number(reader.text("response_id")),
        **usage.tokens(reader),
        "amount": usage.amount(reader, state, prices),
        "retries": reader.count("retry_count"),
    }
    texts = {
        "span_id": reader.spans.span_id,
        "model": reader.text("model"),
        "provider": reader.text("provider") if prices else const(""),
        "pricing_version": reader.text("pricing_version"),
    }
    return Packing(
        numbers, {"state": (state, 3), "repeat": (const(False) if is_absent(attempt) else attempt > 1, 1)}
    ), texts

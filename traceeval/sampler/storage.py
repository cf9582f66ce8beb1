"""All that a collector config stores, and its size as uncompressed OTLP protobuf, without resources."""

from collections.abc import Iterable, Mapping
from typing import Any

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.embedded import local
from traceeval.common.documents import Document, validate
from traceeval.schema.scenarios import without_ids
from traceeval.schema.spans import PERCENT_KEY, SUMMARY_KEY
from traceeval.tail_policy.config import DRAWING, Duration, block, names
from traceeval.tail_policy.drawing import is_drawn
from traceeval.tail_policy.policies import Probabilistic

STRIP, ONLY_ROOTS, SUMMARY, WEIGHT = (
    "transform/traceeval_strip",
    "filter/traceeval_roots",
    "transform/traceeval_summary",
    "transform/traceeval_weight",
)
BUDGET_KEY = "traceeval.budget_bytes_per_day"
MAX_SERIES = 20_000

# What ids, times and framing add to a span and to each attribute.
_SPAN_BYTES, _ATTRIBUTE_BYTES = 64, 8
# A series has a counter and a histogram, each with times and the built-in labels; a bucket, two numbers.
_SERIES_BYTES, _BUCKET_BYTES = 430, 16
_MARK_BYTES, _WEIGHT_BYTES = (len(key) + 5 + _ATTRIBUTE_BYTES for key in (SUMMARY_KEY, PERCENT_KEY))


class Storage(Document):
    drops_content: bool = False
    summaries: str | None = None
    control_percentage: float = 100
    """The share of the traces that get summaries."""
    weighs: bool = False
    dimensions: tuple[str, ...] = ()
    buckets: int = 0
    metrics_interval: Duration = 0
    """In nanoseconds; 0 without span metrics."""
    budget: int | None = None

    @staticmethod
    def of(config: Mapping[str, Any], origin: str) -> "Storage":
        """Summaries are known by the names that `build` gives; span metrics in any config."""
        pipelines = block(config, "service", "pipelines")
        running = {name for each in pipelines.values() for name in names(each, "processors")}
        found: dict[str, Any] = {
            "drops_content": STRIP in names(pipelines.get("traces/intake"), "processors"),
            "weighs": WEIGHT in running,
        }
        if SUMMARY in running:
            found["summaries"] = "roots" if ONLY_ROOTS in running else "spans"
        for policy in _listed(block(config, "processors", DRAWING), "policies"):
            found["control_percentage"] = block(policy, "probabilistic").get("sampling_percentage")
        for label in _listed(block(config, "service", "telemetry", "resource"), "attributes"):
            if label.get("name") == BUDGET_KEY:
                found["budget"] = label.get("value")
        for name in (name for each in pipelines.values() for name in names(each, "exporters")):
            if name.split("/")[0] in ("span_metrics", "spanmetrics"):
                metrics = block(config, "connectors", name)
                found["dimensions"] = [each.get("name", "") for each in _listed(metrics, "dimensions")]
                found["buckets"] = len(names(block(metrics, "histogram", "explicit"), "buckets")) or 16
                found["metrics_interval"] = metrics.get("metrics_flush_interval", "60s")
        return validate(Storage, found, origin)

    def of_span(self, spans: ir.Table, kept_keys: Iterable[str]) -> dict[str, ir.Value]:
        """Its `bytes` as it is and `stripped`, and the metrics' `series` with the size of its `labels`."""
        kept_keys = sorted(kept_keys)
        name = ch.byte_length(spans["name"])
        labels = _only(spans.attributes, self.dimensions)
        series = ch.hash64(spans.service, spans.span_kind, spans.status, _sorted_text(labels))
        return {
            "bytes": spans.text_bytes + ch.size(spans.attributes) * _ATTRIBUTE_BYTES + _SPAN_BYTES,
            "stripped": name + _bytes_of(_only(spans.attributes, kept_keys)) + _SPAN_BYTES,
            "series": ch.hash64(
                series, without_ids(spans["name"]), _sorted_text(_only(spans.resource, kept_keys))
            ),
            "labels": name + ch.byte_length(spans.service) + _bytes_of(labels),
        }

    def kept_bytes(self, traces: ir.Table) -> ir.IntegerValue:
        """What each trace takes if it is kept."""
        return traces.bytes + traces.spans * (_WEIGHT_BYTES if self.weighs else 0)

    def summary_bytes(self, traces: ir.Table) -> ir.IntegerValue:
        if self.summaries != "spans":
            return traces.root_bytes + _MARK_BYTES if self.summaries else ibis.literal(0)
        size = traces.stripped_bytes + traces.spans * (_MARK_BYTES + (_WEIGHT_BYTES if self.weighs else 0))
        if self.control_percentage == 100:
            return size
        drawn = is_drawn(traces.trace_id, Probabilistic(sampling_percentage=self.control_percentage))
        return drawn.ifelse(size, 0)

    def flush_bytes(self, traces: ir.Table) -> int:
        """Span metrics are cumulative, so each flush has every series that was ever seen."""
        totals = traces.aggregate(
            series=ch.distinct_elements(traces.series), labels=traces.label_bytes.mean()
        )
        (found,) = local().rows(totals.select("labels", series=ch.size(totals.series)))
        each = _SERIES_BYTES + 2 * found["labels"] + _BUCKET_BYTES * self.buckets
        return round(min(found["series"], MAX_SERIES) * each)


def _listed(settings: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    items = settings.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def _only(attributes: ir.MapValue, keys: Iterable[str]) -> ir.MapValue:
    return ch.map_filter(lambda key, value: ch.is_in(key, keys) & ch.filled(key), attributes)


def _sorted_text(attributes: ir.MapValue) -> ir.StringValue:
    return ch.joined(ch.map_values(attributes).sort(), "\0")


def _bytes_of(attributes: ir.MapValue) -> ir.IntegerValue:
    sizes = ch.array_map(
        lambda key, value: ch.byte_length(key) + ch.byte_length(value) + _ATTRIBUTE_BYTES,
        ch.map_keys(attributes),
        ch.map_values(attributes),
    )
    return ch.array_sum(sizes)

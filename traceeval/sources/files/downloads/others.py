"""Formats that are not read, known by their keys so that a refusal can name them."""

import re
from collections.abc import Iterable
from typing import NamedTuple


class Format(NamedTuple):
    name: str
    remedy: str
    signs: tuple[str, ...]
    """Each is some keys, parted by spaces, that together occur in no other format."""


_TO_FILE = "an OpenTelemetry Collector with the `file` exporter"
_RECEIVER = f"For OTLP, send the spans to {_TO_FILE} and the `{{}}` receiver"
_EXPORT = f"For OTLP, point an OTLP exporter at {_TO_FILE}"
_INSTRUMENT = f"For OTLP, instrument the app with OpenTelemetry and send its spans to {_TO_FILE}"

FORMATS = (
    Format(
        "the console output of OpenTelemetry's JavaScript SDK",
        _EXPORT,
        ("traceId id duration parentSpanContext", "traceId id duration links"),
    ),
    Format("the stdout output of OpenTelemetry's Go SDK", _EXPORT, ("SpanContext TraceID StartTime",)),
    Format(
        "the output of the collector's debug exporter", "For OTLP, use its `file` exporter", ("ID Kind time",)
    ),
    Format(
        "Zipkin's JSON",
        _RECEIVER.format("zipkin"),
        ("traceId id localEndpoint", "traceId id binaryAnnotations", "traceId id timestamp duration"),
    ),
    Format(
        "a list of LangSmith runs",
        f"For OTLP, set LANGSMITH_OTEL_ENABLED=true and point OTEL_EXPORTER_OTLP_ENDPOINT at {_TO_FILE}",
        ("run_type dotted_order", "run_type parent_run_id", "run_type child_runs"),
    ),
    Format(
        "Datadog's JSON",
        _RECEIVER.format("datadog"),
        ("span_id resource service start duration", "span_id resource_name", "span_id start_ns meta"),
    ),
    Format(
        "AWS X-Ray's JSON",
        _RECEIVER.format("awsxray"),
        ("Segments Document", "TraceSummaries", "trace_id subsegments", "trace_id start_time in_progress"),
    ),
    Format("a Chrome trace", _INSTRUMENT, ("traceEvents", "ph ts pid")),
    Format("the OpenAI Agents SDK's own tracing", _INSTRUMENT, ("span_data trace_id",)),
    Format("Braintrust's JSON", _INSTRUMENT, ("root_span_id span_attributes",)),
    Format(
        "Opik's JSON",
        "Connect to Opik's ClickHouse, or for OTLP point an OTLP exporter at " + _TO_FILE,
        ("project_id start_time last_updated_by",),
    ),
    Format(
        "Phoenix's REST or CSV output, or a part of its dataframe",
        "Save `get_spans_dataframe()` with `to_parquet`, with all of its columns",
        ("context span_kind status_code", "context.span_id"),
    ),
    Format(
        "`otel_traces` as text",
        "Export them with SELECT * FROM otel_traces FORMAT Parquet",
        ("TraceId SpanId SpanAttributes",),
    ),
)
# A key of JSON, or of the text that a console exporter prints.
_KEY = re.compile(rb'(?<![\w.])([\w.]++)"? *+:')


def named(text: bytes) -> str | None:
    """The problem and its remedy, if the text is in one of the formats."""
    return named_by_keys(key.decode() for key in set(_KEY.findall(text)))


def named_by_keys(keys: Iterable[str]) -> str | None:
    present = set(keys)
    for known in FORMATS:
        if any(present.issuperset(sign.split()) for sign in known.signs):
            return f"this is {known.name}, which cannot be a source. {known.remedy}"
    return None

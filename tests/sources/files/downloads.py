"""Spans of tests/otlp.py as other tools save them. The shapes are those of the tools' real output."""

import base64
import json
from datetime import UTC, datetime

import pandas as pd
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceState


def sdk_span(span):
    def context(span_id):
        state = TraceState.from_header([span.trace_state])
        return SpanContext(int(span.trace_id, 16), int(span_id, 16), False, trace_state=state)

    return ReadableSpan(
        span.name,
        context(span.span_id),
        context(span.parent_id) if span.parent_id else None,
        Resource(span.resource),
        span.attributes,
        [Event(name, attributes, span.start_ns) for name, attributes in span.events],
        kind=SpanKind[span.kind.upper()],
        status=Status(StatusCode[span.status.upper()]),
        start_time=span.start_ns,
        end_time=span.end_ns,
    )


def mlflow_traces(spans, version, **info):
    """`version` is "2", "3", or "3.5", whose ids and status were spelled in another way."""
    traces = {}
    for span in spans:
        traces.setdefault(span.trace_id, []).append(_mlflow_span(span, version))
    id_name = "request_id" if version == "2" else "trace_id"
    return [{"info": {id_name: f"tr-{id_}"} | info, "data": {"spans": own}} for id_, own in traces.items()]


def _mlflow_span(span, version):
    attributes = {"mlflow.traceRequestId": f"tr-{span.trace_id}"} | span.attributes
    time = "timestamp" if version == "2" else "time_unix_nano"
    common = {
        "name": span.name,
        "attributes": {key: json.dumps(value, ensure_ascii=False) for key, value in attributes.items()},
        "events": [{"name": name, time: span.start_ns, "attributes": own} for name, own in span.events],
    }
    if version == "2":
        return common | {
            "context": {"span_id": f"0x{span.span_id}", "trace_id": f"0x{span.trace_id}"},
            "parent_id": f"0x{span.parent_id}" if span.parent_id else None,
            "start_time": span.start_ns,
            "end_time": span.end_ns,
            "status_code": span.status.upper(),
            "status_message": "",
        }
    ids = {"trace_id": span.trace_id, "span_id": span.span_id, "parent_span_id": span.parent_id}
    if version == "3":
        ids = {name: base64.b64encode(bytes.fromhex(value)).decode() for name, value in ids.items()}
    else:
        ids["trace_id"] = f"tr-{span.trace_id}"
    status = {"code": ("STATUS_CODE_" if version == "3" else "") + span.status.upper(), "message": ""}
    times = {"start_time_unix_nano": span.start_ns, "end_time_unix_nano": span.end_ns}
    return common | ids | times | {"status": status, "kind": f"SPAN_KIND_{span.kind.upper()}"}


def phoenix_frame(spans):
    rows = [
        {
            "name": span.name,
            "span_kind": span.attributes.get("openinference.span.kind", "UNKNOWN"),
            "parent_id": span.parent_id or None,
            "start_time": pd.Timestamp(span.start_ns, tz="UTC"),
            "end_time": pd.Timestamp(span.end_ns, tz="UTC"),
            "status_code": span.status.upper(),
            "status_message": "",
            "events": [
                {"name": name, "timestamp": iso(span.start_ns), "attributes": own}
                for name, own in span.events
            ],
            "context.span_id": span.span_id,
            "context.trace_id": span.trace_id,
        }
        | _phoenix_columns(span.attributes)
        for span in spans
    ]
    return pd.DataFrame(rows).set_index("context.span_id", drop=False)


def _phoenix_columns(attributes):
    """OpenInference's keys have a column each, and the others are nested under their first word."""
    columns = {}
    for key, value in attributes.items():
        own = key.startswith(("llm.", "input.", "output.", "openinference.", "retrieval."))
        *steps, last = [f"attributes.{key}"] if own else f"attributes {key}".split(".")
        node = columns
        for step in steps:
            node = node.setdefault(step.replace(" ", "."), {})
        node[last.replace(" ", ".")] = value
    return columns


def iso(nanoseconds):
    return datetime.fromtimestamp(nanoseconds / 1e9, UTC).isoformat()

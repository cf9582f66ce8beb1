"""Spans, the ways that tools write them, and what the reader makes of a file."""

import base64
import json
import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from traceeval.sources.files import TraceFiles, find_files

KEEP = frozenset({"app.scenario", "tokens", "cost", "replicas"})
BLANKS = frozenset({"", "__REDACTED__"})
START = 1_780_272_000_123_456_789
SECRET = "my card is 4111 1111 1111 1111"


def trace_id(number):
    return f"{number:030x}ab"


def any_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, bytes):
        return {"bytesValue": base64.b64encode(value).decode()}
    if value is None:
        return {}
    field = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}[type(value)]
    return {field: str(value) if field == "intValue" else value}


def pairs(values):
    return [{"key": key, "value": any_value(value)} for key, value in values.items()]


def span(trace=1, number=1, values=None, **fields):
    return {
        "traceId": trace_id(trace),
        "spanId": f"{number:014x}cd",
        "name": "chat",
        "kind": 3,
        "startTimeUnixNano": str(START + number),
        "endTimeUnixNano": str(START + number + 1001),
        "attributes": pairs({"tokens": 7, "prompt": SECRET} if values is None else values),
    } | fields


def request(*spans, resource=None):
    return {
        "resourceSpans": [
            {
                "resource": {"attributes": pairs(resource or {"service.name": "shop"})},
                "scopeSpans": [{"scope": {"name": "sdk"}, "spans": list(spans)}],
            }
        ]
    }


def lines(*documents):
    return "".join(json.dumps(document) + "\n" for document in documents).encode()


def with_base64_ids(data):
    def convert(found):
        return found[1] + base64.b64encode(bytes.fromhex(found[2].decode()))

    return re.sub(rb'(Id": ")([0-9a-f]+)', convert, data)


def protobuf(document):
    return ParseDict(
        json.loads(with_base64_ids(lines(document)), parse_constant=str), TracesData()
    ).SerializeToString()


def framed(*messages):
    return b"".join(len(message).to_bytes(4) + message for message in messages)


def save(data, name="traces.json"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def stage(location, keep=KEEP):
    return TraceFiles(find_files(str(location)).paths).stage(keep, BLANKS)


def staged_table(location):
    return pa.concat_tables(pq.read_table(part) for part in stage(location).parquet)


def rows(table):
    """Rows in a fixed order, with maps as dicts and times as nanoseconds."""
    for name, kind in {"Timestamp": pa.int64(), "Events.Timestamp": pa.list_(pa.int64())}.items():
        table = table.set_column(table.column_names.index(name), name, table[name].cast(kind))
    ordered = table.sort_by([("TraceId", "ascending"), ("SpanId", "ascending")])
    return ordered.to_pylist(maps_as_pydicts="strict")


def full_rows(location):
    ids = set(staged_table(location)["TraceId"].to_pylist())
    return rows(pa.concat_tables(TraceFiles(find_files(str(location)).paths).read_traces(ids, KEEP, BLANKS)))


def read(data):
    return full_rows(save(data))

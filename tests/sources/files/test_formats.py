import gzip
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import MetricsData

from tests.sources.files import samples
from tests.sources.files.samples import (
    START,
    framed,
    lines,
    pairs,
    protobuf,
    read,
    request,
    save,
    span,
    stage,
)
from traceeval.sources.files import chunks, decoding, otlp, reading
from traceeval.sources.files.chunks import BOM, zstd

ROOT = span(1, 1, {"app.scenario": "қолдау", "cost": 0.5}, kind=2, traceState="ot=th:8")
CHILD = span(
    1,
    2,
    {"tokens": 2**62 + 1, "prompt": 'say {"trace_id": 1}\n', "tags": ["a", True, {"b": b"\xff"}]},
    parentSpanId=ROOT["spanId"],
    status={"code": 2, "message": "no"},
    events=[{"timeUnixNano": str(START + 5), "name": "retry", "attributes": pairs({"why": "429"})}],
)
REQUESTS = [request(ROOT, resource={"service.name": "shop", "replicas": 3}), request(CHILD, span(2))]
PLAIN = lines(*REQUESTS)
MERGED = {"resourceSpans": [group for some in REQUESTS for group in some["resourceSpans"]]}
MESSAGES = [protobuf(some) for some in REQUESTS]


def pretty(document):
    return json.dumps(document, indent=2, ensure_ascii=False).encode()


def snake_case(data):
    return re.sub(rb'"\w+":', lambda key: re.sub(rb"[A-Z]", rb"_\g<0>", key[0]).lower(), data)


SPELLINGS = {
    "pretty": pretty(MERGED),
    "array": pretty(REQUESTS),
    "pretty, one after another": b"\n".join(map(pretty, REQUESTS)),
    "joined without a newline": PLAIN.replace(b"\n", b""),
    "BOM, CRLF and blank lines": BOM + b"\r\n" + PLAIN.replace(b"\n", b"\r\n \r\n"),
    "a BOM on each line": b"".join(BOM + lines(some) for some in REQUESTS),
    "a newline first": b"\n" + pretty(MERGED),
    "empty requests": b'{}\n[]\n{"resourceSpans":[]}\n{"resourceSpans":null}\n' + PLAIN,
    "gzip in two members": gzip.compress(PLAIN[:99]) + gzip.compress(PLAIN[99:]),
    "zstd in two frames": zstd.compress(PLAIN[:99]) + zstd.compress(PLAIN[99:]),
    "protobuf": framed(*MESSAGES, b""),
    "one bare protobuf request": protobuf(MERGED),
    "protobuf, zstd per message": framed(*map(zstd.compress, MESSAGES)),
    "protobuf in a zstd stream": zstd.compress(framed(*MESSAGES)),
    "JSON, zstd per message": framed(*(zstd.compress(line) for line in PLAIN.splitlines())),
    "snake case": snake_case(PLAIN),
    "one key in snake case": PLAIN.replace(b"parentSpanId", b"parent_span_id"),
    "Tempo": PLAIN.replace(b"resourceSpans", b"batches")
    .replace(b"scopeSpans", b"instrumentationLibrarySpans")
    .replace(b'"scope"', b'"instrumentationLibrary"'),
    "Tempo's API 2": pretty({"trace": MERGED, "metrics": {"inspectedBytes": "1"}}),
    "Jaeger's API 3": lines(*({"result": some} for some in REQUESTS)),
    "base64 ids": samples.with_base64_ids(PLAIN),
    "upper-case ids": re.sub(rb'(?<=Id": ")\w+', lambda found: found[0].upper(), PLAIN),
    "numbers unquoted": re.sub(rb'((?:Nano|intValue)": )"(\d+)"', rb"\1\2", PLAIN),
    "times with an exponent": re.sub(rb'(Nano": )"(\d)(\d+)"', rb"\1\2.\3e18", PLAIN),
    "enum names": PLAIN.replace(b'"kind": 3', b'"kind": "SPAN_KIND_CLIENT"')
    .replace(b'"kind": 2', b'"kind": "Server"')
    .replace(b'"code": 2', b'"code": "STATUS_CODE_ERROR"'),
    **{
        f"no parent as {parent}": PLAIN.replace(b'"kind": 2', f'"parentSpanId": {parent}, "kind": 2'.encode())
        for parent in ('""', "null", '"0000000000000000"', '"AAAAAAAAAAA="')
    },
}


@pytest.fixture(params=["whole", "in the smallest steps"])
def step_sizes(request, monkeypatch):
    if request.param != "whole":
        monkeypatch.setattr(chunks, "CHUNK_BYTES", 64)
        monkeypatch.setattr(decoding, "PIECE_BYTES", 50)
        monkeypatch.setattr(reading, "FLATTEN_BYTES", 1)
        monkeypatch.setattr(reading, "TABLE_BYTES", 1)


def test_a_span_fills_every_column():
    root, child, _ = read(PLAIN)
    assert child == {
        "Timestamp": START + 2,
        "TraceId": "000000000000000000000000000001ab",
        "SpanId": "00000000000002cd",
        "ParentSpanId": "00000000000001cd",
        "TraceState": "",
        "SpanName": "chat",
        "SpanKind": "Client",
        "ServiceName": "shop",
        "ResourceAttributes": {"service.name": "shop"},
        "ScopeName": "sdk",
        "SpanAttributes": {
            "tokens": "4611686018427387905",
            "prompt": 'say {"trace_id": 1}\n',
            "tags": '["a",true,{"b":"/w=="}]',
        },
        "Duration": 1001,
        "StatusCode": "Error",
        "StatusMessage": "no",
        "Events.Timestamp": [START + 5],
        "Events.Name": ["retry"],
        "Events.Attributes": [{"why": "429"}],
        "AttributeTypes": {"tokens": "int"},
        "SpanBytes": len("chat" + "no" + "retry" + "why429") + (6 + 19) + (6 + 20) + (4 + 23),
    }
    assert (root["ParentSpanId"], root["SpanKind"], root["StatusCode"]) == ("", "Server", "Unset")
    assert root["TraceState"] == "ot=th:8"
    assert root["AttributeTypes"] == {"cost": "double", "replicas": "int"}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_rows(spelling, step_sizes):
    assert read(SPELLINGS[spelling]) == read(PLAIN)
    assert stage(save(SPELLINGS[spelling])).notes == []


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1.0, "1"),
        (-0.0, "-0"),
        (0.1 + 0.2, "0.30000000000000004"),
        (1.5e-5, "0.000015"),
        (1e-6, "0.000001"),
        (9.9e-7, "9.9e-7"),
        (1e-10, "1e-10"),
        (1.5e20, "150000000000000000000"),
        (1e21, "1e+21"),
        (float("nan"), "NaN"),
        (float("-inf"), "-Infinity"),
        (False, "false"),
        (0, "0"),
        (None, ""),
        (b"hi", "aGk="),
        ([], "[]"),
        ([1.0, None, "<é>\u2028", b""], '[1,null,"<é>\\u2028",""]'),
        ({"b": 1, "a": {}}, '{"a":{},"b":1}'),
    ],
)
def test_values_are_spelled_as_the_collector_spells_them(value, text):
    document = request(span(values={"x": value}))
    assert read(lines(document))[0]["SpanAttributes"] == {"x": text}
    assert read(protobuf(document))[0]["SpanAttributes"] == {"x": text}


@given(st.floats(allow_nan=False))
def test_a_double_reads_back_the_same(number):
    assert float(otlp.as_text(otlp.AnyValue(double_value=number))[1]) == number


scalars = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text()
nested = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6
)


@settings(max_examples=30)
@given(st.lists(st.dictionaries(st.text(max_size=5), nested, max_size=3), min_size=1, max_size=4))
def test_any_attributes_survive_in_json_and_protobuf(attributes):
    document = request(*(span(1, number, values) for number, values in enumerate(attributes)))
    found = read(lines(document))
    assert found == read(framed(protobuf(document))) == read(pretty([document]))
    for row, values in zip(found, attributes, strict=True):
        texts = row["SpanAttributes"].items()
        assert {key: t if isinstance(values[key], str) else json.loads(t) for key, t in texts} == values


def test_the_first_of_a_repeated_key_stands():
    repeated = span(attributes=pairs({"tokens": "1", "a": 2}) + pairs({"tokens": 3}))
    first, second = read(lines(request(repeated, span(2))))
    assert (first["SpanAttributes"], first["AttributeTypes"]) == ({"tokens": "1", "a": "2"}, {})
    assert second["SpanAttributes"]["tokens"] == "7"


def test_a_missing_or_early_end_gives_a_negative_duration():
    spans = span(1, endTimeUnixNano=None), span(2, endTimeUnixNano=START)
    assert [row["Duration"] for row in read(lines(request(*spans)))] == [-START - 1, -1]


def test_half_a_surrogate_pair_becomes_the_replacement_character():
    values = {"cut": "😀\ud83d", "literal": "\\ud83d", "quoted": '{"value": NaN}'}
    assert read(lines(request(span(values=values))))[0]["SpanAttributes"] == values | {"cut": "😀\ufffd"}


def test_logs_metrics_and_unknown_fields_are_counted():
    logs = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{"traceId": ROOT["traceId"]}]}]}]}
    metrics = {"resource_metrics": [{"scope_metrics": []}]}
    path = save(lines(logs, request(span(futureField={"a": 1})), metrics, logs))
    assert len(samples.staged_table(path)) == 1
    assert stage(path).notes == [
        "Fields left out because their format does not define them: 1.",
        "Log records left out because they are not GenAI events: 2.",
        "OTLP metric messages left out: 1.",
    ]


def test_protobuf_logs_and_metrics_are_counted():
    record = {"time_unix_nano": START, "body": {"string_value": "hello"}, "trace_id": b"1" * 16}
    logs = LogsData(resource_logs=[{"scope_logs": [{"log_records": [record]}]}])
    metric = {"name": "sixteen.letters.", "sum": {"data_points": [{"as_int": 1}]}}
    metrics = MetricsData(resource_metrics=[{"scope_metrics": [{"metrics": [metric]}]}])
    path = save(framed(logs.SerializeToString(), *MESSAGES, metrics.SerializeToString()))
    assert len(samples.staged_table(path)) == 3
    assert stage(path).notes == [
        "Log records left out because they are not GenAI events: 1.",
        "OTLP metric messages left out: 1.",
    ]


def tags(values):
    types = {str: "string", bool: "bool", int: "int64", float: "float64"}
    return [{"key": key, "type": types[type(value)], "value": value} for key, value in values.items()]


def test_jaeger(step_sizes):
    def link(kind, trace, parent):
        return {"refType": kind, "traceID": trace, "spanID": parent}

    common = {
        "traceID": "ABC",
        "operationName": "chat",
        "startTime": 1_000_001,
        "duration": 5,
        "processID": "p1",
    }
    fields = {"span.kind": "client", "error": True, "otel.status_description": "no", "otel.scope.name": "sdk"}
    spans = [
        common | {"spanID": "1", "references": [link("CHILD_OF", "def", "9")], "tags": None},
        common
        | {
            "spanID": "2",
            "references": [link("FOLLOWS_FROM", "abc", "3"), link("CHILD_OF", "0abc", "1")],
            "tags": tags(fields | {"tokens": 7, "cost": 1.5e-5, "streamed": False}),
            "logs": [{"timestamp": 1_000_002, "fields": tags({"event": "retry", "why": "429"})}],
        },
        common | {"spanID": "3", "references": [link("FOLLOWS_FROM", "abc", "2")]},
    ]
    processes = {"p1": {"serviceName": "shop", "tags": tags({"host": "a"})}}
    trace = {"traceID": "ABC", "spans": spans, "processes": processes}
    root, child, follower = found = read(pretty({"data": [trace], "total": 0, "errors": None}))
    assert found == read(lines(trace))
    assert (root["TraceId"], root["ParentSpanId"], root["StatusCode"]) == ("abc".zfill(32), "", "Unset")
    assert follower["ParentSpanId"] == child["SpanId"] == "2".zfill(16)
    expected = {
        "Timestamp": 1_000_001_000,
        "Duration": 5000,
        "ParentSpanId": root["SpanId"],
        "SpanKind": "Client",
        "StatusCode": "Error",
        "StatusMessage": "no",
        "ScopeName": "sdk",
        "ServiceName": "shop",
        "ResourceAttributes": {"service.name": "shop", "host": "a"},
        "SpanAttributes": {"tokens": "7", "cost": "0.000015", "streamed": "false"},
        "AttributeTypes": {"tokens": "int", "cost": "double"},
        "Events.Timestamp": [1_000_002_000],
        "Events.Name": ["retry"],
        "Events.Attributes": [{"why": "429"}],
    }
    assert {name: child[name] for name in expected} == expected


def spans_in(value):
    if isinstance(value, dict):
        return value["spans"] if "spans" in value else spans_in(list(value.values()))
    return [found for item in value for found in spans_in(item)] if isinstance(value, list) else []


def test_real_files_keep_every_span_name_and_time(shared):
    for path in (shared / "data" / "traces").iterdir():
        text = path.read_text(encoding="utf-8")
        spans = spans_in(
            [json.loads(part) for part in (text.splitlines() if path.suffix == ".jsonl" else [text])]
        )
        expected = [
            (s["name"], int(s["startTimeUnixNano"]))
            if "name" in s
            else (s["operationName"], s["startTime"] * 1000)
            for s in spans
        ]
        assert sorted((row["SpanName"], row["Timestamp"]) for row in samples.full_rows(path)) == sorted(
            expected
        )
        assert stage(path).notes == []

import gzip
import json
import tracemalloc
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sources.files.samples import SECRET, framed, lines, protobuf, read, request, save, span, stage
from traceeval.errors import TraceevalError
from traceeval.sources.files import chunks, decoding, otlp
from traceeval.sources.files.chunks import zstd

GOOD = lines(request(span()))
MESSAGE = protobuf(request(span()))


def refusal(data):
    with pytest.raises(TraceevalError) as caught:
        stage(save(data))
    assert "traces.json" in str(caught.value)
    assert "4111" not in str(caught.value)
    assert not any(pq.read_metadata(path).num_rows for path in Path(".traceeval").rglob("*.parquet*"))
    return str(caught.value)


def nest(levels):
    value = '{"kvlistValue":{"values":[{"key":"k","value":' * levels + '{"intValue":1}' + "}]}}" * levels
    return GOOD.replace(b'{"intValue": "7"}', value.encode())


BAD_SPANS = {
    "traceId is missing": span(traceId=None),
    "traceId is missing or all zeros": span(traceId="0" * 32),
    "spanId is missing": span(spanId=""),
    "traceId is neither": span(traceId="100927429609276267646756448943279827607"),
    "spanId is neither": span(spanId=SECRET),
    "parentSpanId is neither": span(parentSpanId="ab" * 16),
    "no start time": span(startTimeUnixNano="0"),
    "startTimeUnixNano": span(startTimeUnixNano="2026-06-01T00:00:00Z"),
    "endTimeUnixNano": span(endTimeUnixNano=str(2**63)),
    "starts after the year 2190": span(startTimeUnixNano=str(8 * 10**18)),
    "kind is none of": span(kind=SECRET),
    "status code is none of": span(status={"code": 7}),
    "intValue": span(attributes=[{"key": "tokens", "value": {"intValue": SECRET}}]),
    "attributes": span(attributes={SECRET: "a"}),
}


@pytest.mark.parametrize("problem", BAD_SPANS)
def test_a_bad_span_is_refused_with_its_line(problem):
    message = refusal(GOOD * 400 + b"\n" + lines(request(span(), BAD_SPANS[problem])) + GOOD)
    assert "line 402:" in message
    assert problem in message


def test_a_bad_span_in_a_pretty_file_is_refused_with_its_own_line():
    text = json.dumps([request(span()), request(span(), span(traceId="nonsense"), span())], indent=1)
    opening = text[: text.index("nonsense")].count("\n")
    assert f"line {opening}:" in refusal(text.encode())


@settings(max_examples=60)
@given(st.integers(2, len(GOOD) - 2), st.sampled_from([0, 1, 300]), st.sampled_from([0, 1, 3]))
def test_a_line_cut_anywhere_is_refused_with_its_number(length, before, after):
    message = refusal(GOOD * before + GOOD[:length] + (b"\n" + GOOD * after if after else b""))
    assert f"line {before + 1}:" in message


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (GOOD + b"collector started\n" + GOOD, "line 2: the JSON is malformed"),
        (GOOD * 2 + b'{"level": "info"}\n' + GOOD, "line 3: this is not trace data"),
        (b'{"level": "info"}\n' + GOOD * 900, "line 1: this is not trace data"),
        (GOOD + GOOD.replace(b"chat", b"caf\xe9"), "line 2: the text is not UTF-8"),
        (GOOD.decode().encode("utf-16"), "Save it as UTF-8"),
        (b'{\n "resourceSpans": [\n  {\n', "line 3: the JSON is cut short"),
        (b'{"resourceSpans":[\n{"resource":{}},\n{"resource":{}},\n', "line 3: the JSON is cut short"),
        (lines({"resourceSpans": [{"spans": [span()]}]}), "unknown field `spans`"),
        (lines({"resourceSpans": [{"librarySpans": [{"spans": [span()]}]}]}), "format does not define"),
        (lines(request(span()) | {"batches": request(span(2))["resourceSpans"]}), "given twice"),
        (lines({"trace": request(span()), "status": "PARTIAL"}), "incomplete"),
        (lines([{"traceId": "ab", "id": "cd", "timestamp": 1}]), "not trace data"),
        (b'{"name": "package"}', "No spans in"),
        (b"", "No spans in"),
        (b'{"resourceLogs": [{"scopeLogs": [{"logRecords": [{}]}]}]}', "are not GenAI events: 1"),
        (b"trace_id,latency\n1,2\n", "not trace data"),
        (gzip.compress(GOOD * 9)[:-12], "cut short"),
        (zstd.compress(GOOD * 9)[:-12], "cut short"),
        (framed(MESSAGE, MESSAGE)[:-1], "message 2: the file is cut short"),
        (framed(MESSAGE, MESSAGE) + b"\0\0", "message 3: the file is cut short"),
        (framed(MESSAGE, MESSAGE[:-3]), "message 2: this is not OTLP protobuf"),
        (framed(MESSAGE, zstd.compress(MESSAGE)[:-3]), "message 2: the compressed message is damaged"),
        (framed(MESSAGE, protobuf(request(span(startTimeUnixNano=0)))), "message 2: a span has no start"),
        (nest(otlp.MAX_NESTING + 1), "nested more than 64"),
        (nest(100_000), "nested more than 64"),
        (b"[" * 100_000, "nested more than 64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(data, words):
    assert words in refusal(data)


def test_nesting_up_to_the_limit_is_read():
    expected = '{"k":' * otlp.MAX_NESTING + "1" + "}" * otlp.MAX_NESTING
    for spelling in (b"resourceSpans", b"batches"):
        data = nest(otlp.MAX_NESTING).replace(b"resourceSpans", spelling)
        assert read(data)[0]["SpanAttributes"]["tokens"] == expected


def test_the_size_limit_is_on_a_message_and_not_on_the_file(monkeypatch):
    monkeypatch.setattr(chunks, "MAX_MESSAGE_BYTES", 2**20)
    large = request(span(values={"prompt": "a" * 2**21}))
    assert "line 2: one line, JSON document or message is over the limit" in refusal(GOOD + lines(large))
    for message in (protobuf(large), zstd.compress(protobuf(large))):
        assert "message 2: one line, JSON document or message is over" in refusal(framed(MESSAGE, message))
    assert len(read(GOOD * 5000)) == 5000


def test_the_limit_on_one_span(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIECE_BYTES", 2**21)
    large = request(span(), span(values={"prompt": "a" * 2**21}))
    assert "line 2: one span" in refusal(GOOD + lines(large))
    assert "message 1: one span, protobuf message" in refusal(framed(protobuf(large)))
    assert len(read(lines(request(*[span(values={"prompt": "a" * 2**19})] * 8)))) == 8


def test_a_span_over_the_limit_is_refused_without_being_copied(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_PIECE_BYTES", 2**24)
    size = 18 * 2**20
    large = json.dumps(request(span(), span(2, values={"prompt": "a" * size})), indent=1)
    path = save(GOOD + large.encode())
    tracemalloc.start()
    with pytest.raises(TraceevalError) as caught:
        stage(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    opening = large[: large.index(span(2)["traceId"])].count("\n")
    assert f"line {1 + opening}: one span" in str(caught.value)
    assert peak < 1.5 * size


def test_a_long_agent_run_with_a_large_prompt_is_ordinary():
    spans = [span(1, number) for number in range(1, 5000)] + [span(1, 5000, {"prompt": "é" * 5_000_000})]
    found = read(lines(request(*spans)))
    assert (len(found), found[-1]["SpanAttributes"]["prompt"]) == (5000, "é" * 5_000_000)


@settings(max_examples=150)
@given(st.sampled_from([GOOD * 2, framed(MESSAGE, MESSAGE), gzip.compress(GOOD, mtime=0)]), st.data())
def test_a_changed_byte_never_loses_a_span_silently_or_crashes(original, data):
    expected = len(read(original))
    changed = bytearray(original)
    changed[data.draw(st.integers(0, len(changed) - 1))] = data.draw(st.integers(0, 255))
    try:
        assert len(read(changed)) == expected or stage("traces.json").notes
    except TraceevalError as error:
        assert "traces.json" in str(error)


def test_a_real_file_with_decimal_ids_is_refused_by_name(shared):
    with pytest.raises(TraceevalError, match=r"decimal-ids.json, line \d+"):
        stage(shared / "data/other/decimal-ids.json")

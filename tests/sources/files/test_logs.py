"""Prompts that were sent as log records, in the files beside their spans."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData

import traceeval as te
from tests import otlp
from tests.otlp import DAY, NOON, span
from tests.sources.files import samples
from tests.sources.files.downloads import iso
from tests.sources.files.samples import any_value, lines, pairs, save, stage, with_base64_ids
from tests.sources.samples import call, contents, export, only_root, refusal, roots
from traceeval.sources.files import chunks, decoding, logs, staging

ROOT = span("t", 1, None, {"app.scenario": "support_rag"}, ms=2000)
CHAT = span("t", 2, 1, call(5))
ANSWER = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": "On Monday."}}
TALK = [
    ("gen_ai.system.message", {"content": "Be brief."}),
    ("gen_ai.user.message", {"content": "When does it ship?"}),
    ("gen_ai.choice", ANSWER),
]


def record(name, body, of=CHAT, at=0, **fields):
    """As the OpenAI instrumentor sends it, with only an observed time."""
    return {
        "observedTimeUnixNano": str(of.start_ns + at),
        "eventName": name,
        "body": any_value(body),
        "attributes": pairs({"gen_ai.system": "openai"}),
        "traceId": of.trace_id,
        "spanId": of.span_id,
    } | fields


def request(*records):
    return {"resourceLogs": [{"resource": {}, "scopeLogs": [{"scope": {}, "logRecords": list(records)}]}]}


def talk():
    return request(*(record(name, body) for name, body in TALK))


def named_by_attribute():
    named = (record("", json.dumps(body), attributes=pairs({"event.name": name})) for name, body in TALK)
    return lines(request(*named))


def snake_case():
    return re.sub(rb'"\w+":', lambda key: re.sub(rb"[A-Z]", rb"_\g<0>", key[0]).lower(), lines(talk()))


def console():
    ids = {"trace_id": f"0x{CHAT.trace_id}", "span_id": f"0x{CHAT.span_id}"}
    rest = {"severity_number": None, "timestamp": None, "observed_timestamp": iso(NOON)} | ids
    return "\n".join(
        json.dumps({"body": body, "event_name": name} | rest, indent=4) for name, body in TALK
    ).encode()


FORMS = {
    "json": lambda: lines(talk()),
    "named-by-attribute": named_by_attribute,
    "snake-case-base64": lambda: with_base64_ids(snake_case().replace(b'_id"', b'Id"')),
    "protobuf": lambda: ParseDict(json.loads(with_base64_ids(lines(talk()))), LogsData()).SerializeToString(),
    "console": console,
}


def said(messages):
    return [(message["role"], message["content"]) for message in messages]


@pytest.mark.parametrize("form", FORMS)
def test_an_export_has_the_prompt_and_the_answer_and_the_cache_has_neither(form):
    otlp.write("in/traces.jsonl", [ROOT, CHAT])
    save(FORMS[form](), "in/logs")
    root = only_root("in")
    assert (root["root_input_available"], root["span_count"]) == (True, 2)
    (exported,) = export("in", "out")[1].values()
    assert said(exported["input_messages"]) == [("system", "Be brief."), ("user", "When does it ship?")]
    assert said(exported["output_messages"]) == [("assistant", "On Monday.")]
    for path in Path(".traceeval").rglob("*.*"):
        held = str(pd.read_parquet(path).to_dict()) if path.suffix == ".parquet" else ""
        assert not re.search("brief|ship|Monday", held + (path.read_text() if path.suffix == ".json" else ""))


def test_messages_in_the_attributes_of_one_event_in_the_spans_own_request():
    messages = [{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}]
    attributes = pairs({"gen_ai.input.messages": messages, "gen_ai.usage.input_tokens": 99})
    details = record("gen_ai.client.inference.operation.details", None, attributes=attributes)
    path = save(lines(request(details) | otlp.request([ROOT, CHAT])))
    assert only_root(path)["input_tokens"] == 5
    assert said(export(path, "out")[1][ROOT.trace_id]["input_messages"]) == [("user", "Hi")]


def test_records_sent_with_capture_off_are_no_input():
    path = save(lines(otlp.request([ROOT, CHAT]), request(record("gen_ai.user.message", None))))
    assert only_root(path)["root_input_available"] is False


def test_other_records_and_those_with_no_span_are_counted():
    lost = [record(*TALK[1], **ids) for ids in ({"spanId": ""}, {"spanId": "f" * 16}, {"traceId": "f" * 32})]
    save(lines(request(*lost, record("", "started", traceId="odd"))), "in/logs.json")
    assert "No spans in" in refusal("in")
    otlp.write("in/traces.jsonl", [ROOT, CHAT])
    for _ in ("read", "kept"):
        assert stage("in").notes == [f"{logs.WITHOUT_SPAN}: 3.", f"{logs.NOT_GENAI}: 1."]
    assert only_root("in")["root_input_available"] is False


def test_a_bad_record_is_refused_with_its_line():
    path = save(lines(otlp.request([CHAT]), talk(), request(record(*TALK[1], spanId="odd"))))
    assert "traces.json, line 3: a span's spanId is neither" in refusal(path)


def test_a_repeated_delivery_counts_once_and_a_repeated_message_twice():
    yes = record("gen_ai.user.message", {"content": "yes"})
    batch = request(yes, record("gen_ai.assistant.message", {"content": "Sure?"}), yes)
    (spans,) = contents(save(lines(batch, otlp.request([CHAT, CHAT]), batch))).values()
    assert [values["content"] for _, values in spans[0].events] == ["yes", "Sure?", "yes"]


def test_a_samplers_copy_with_no_content_gains_no_input():
    copy = span("t", 2, None, call(5) | {"traceeval.summary": "spans"})
    (row,) = samples.rows(samples.staged_table(save(lines(otlp.request([copy]), talk()))))
    assert row["Events.Name"] == []


def test_logs_that_come_or_go_later_change_their_own_spans_part_only(monkeypatch):
    monkeypatch.setattr(staging, "LARGE_FILE_BYTES", 0)
    other = span("other", 2, None, call(5), origin=NOON + 5 * DAY)
    otlp.write("in/a.jsonl", [ROOT, CHAT])
    otlp.write("in/b.jsonl", [other])

    def state():
        return [roots("in")[each.trace_id]["root_input_available"] for each in (ROOT, other)], stage(
            "in"
        ).parquet

    assert state()[0] == [False, False]
    save(lines(talk()), "in/logs.jsonl")
    inputs, before = state()
    assert inputs == [True, False]
    save(lines(talk(), request(record(*TALK[1], of=other))), "in/logs.jsonl")
    inputs, after = state()
    assert (inputs, after[0]) == ([True, True], before[0])
    after[0].write_bytes(b"damaged")
    assert len(samples.staged_table("in")) == 3
    Path("in/logs.jsonl").unlink()
    assert state()[0] == [False, False]


@settings(max_examples=10)
@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), max_size=12), st.randoms(), st.booleans())
def test_each_span_gets_its_own_records_in_order_wherever_they_lie(messages, random, apart):
    spans = [span(n % 2 + 1, n // 2 + 1, events=[("own", {})] * (n % 3)) for n in range(7)]
    records = [
        record("gen_ai.user.message", {"content": f"m{at}"} if filled else None, spans[n], at)
        for at, (n, filled) in enumerate(messages)
    ]
    documents = [otlp.request([each]) for each in spans[:6]] + [request(each) for each in records]
    random.shuffle(documents)
    for number in range(3):
        save(lines(*documents[number::3]), f"in/{number}.jsonl")
    with pytest.MonkeyPatch.context() as patch:
        if apart:
            for module, name in (
                (staging, "LARGE_FILE_BYTES"),
                (staging, "ROW_GROUP_ROWS"),
                (chunks, "CHUNK_BYTES"),
                (decoding, "PIECE_BYTES"),
            ):
                patch.setattr(module, name, 2 if name == "ROW_GROUP_ROWS" else 64)
        staged = {(row["TraceId"], row["SpanId"]): row for row in samples.rows(samples.staged_table("in"))}
        read = {(trace, each.span_id): each for trace, own in contents("in").items() for each in own}
        with te.connect("in").open() as layout:
            lost = sum(n == 6 for n, _ in messages)
            assert (f"{logs.WITHOUT_SPAN}: {lost}." in layout.notes) == bool(lost)
    assert len(staged) == len(read) == 6
    for number, each in enumerate(spans[:6]):
        own = [f"m{at}" if filled else None for at, (n, filled) in enumerate(messages) if n == number]
        expected = [None] * len(each.events) + own
        key = each.trace_id, each.span_id
        assert [values.get("content") for _, values in read[key].events] == expected
        assert sorted("content" in values for values in staged[key]["Events.Attributes"]) == sorted(
            map(bool, expected)
        )

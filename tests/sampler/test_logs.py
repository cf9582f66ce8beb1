"""An application's logs through the built config, on the real collector."""

import json

import pytest

import traceeval as te
from tests.sampler.cases import contract, rows
from tests.sampler.collector import Collector, log_request, record, request, span, trace_id, write_requests
from tests.sampler.test_built_config import PRIVATE
from tests.sources.samples import call
from traceeval.content.fetching import traces_with_content
from traceeval.sampler import build

USER, DETAILS = "gen_ai.user.message", "gen_ai.client.inference.operation.details"
MESSAGES = [{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}]
TOOL_CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"a": 1}'}}
# Each is a record's name, body and attributes.
RECORDS = {
    "text": (USER, {"content": 'It\'s "x" <b> \\ $1 ${env:PLANTED}\nқосымша'}, {"gen_ai.system": "openai"}),
    "json as text": (USER, {"content": '{"b": 1,  "a": 2}'}, None),
    "parts": (USER, {"content": [{"type": "text", "text": "Hi"}]}, None),
    "plain body": (USER, "Hi", None),
    "named by attribute": ("", {"content": "Hi"}, {"event.name": USER}),
    "capture off": (USER, {}, None),
    "empty": (USER, {"content": ""}, None),
    "no body": (USER, None, None),
    "elided": (USER, {"content": "<elided>"}, None),
    "details": (DETAILS, None, {"gen_ai.input.messages": MESSAGES, "gen_ai.usage.input_tokens": 5}),
    "details as text": (DETAILS, None, {"gen_ai.input.messages": json.dumps(MESSAGES)}),
    "no details": (DETAILS, None, {"gen_ai.input.messages": "[]"}),
    "answer": ("gen_ai.choice", {"index": 0, "message": {"tool_calls": [TOOL_CALL]}}, None),
}


def through(config, spans, records, folder):
    with Collector(config, folder) as real:
        real.send([log_request(records)] * 2, "logs")  # as after a retry
        real.send([request(spans)])
    return real


def read(source):
    week = te.connect(source).snapshot()
    roots = {row["trace_id"]: row for row in rows(week.roots)}
    content = traces_with_content(week, list(roots))
    return roots, {
        trace.trace_id: {each.span_id: [event for event in each.events if event[1]] for each in trace.spans}
        for trace in content
    }


def test_a_kept_trace_reads_as_it_did_from_the_logs(tmp_path):
    calls = {name: span(name, 2, call(1)) for name in RECORDS}
    spans = [*calls.values(), *(span(name, error=True) for name in RECORDS)]
    records = [record(calls[name], *parts) for name, parts in RECORDS.items()]
    real = through(build(contract(), export="file").text, spans, records, tmp_path)
    roots, events = read(real.store)
    sent_roots, sent_events = read(write_requests("sent.jsonl", [request(spans), log_request(records)]))
    assert events == sent_events
    for name in RECORDS:
        assert roots[trace_id(name)] == sent_roots[trace_id(name)], name
    without = {name for name in RECORDS if not roots[trace_id(name)]["root_input_available"]}
    assert without == {"capture off", "empty", "no body", "elided", "no details", "answer"}


@pytest.mark.parametrize("content", ["mask", "drop"])
def test_logged_content_is_masked_or_dropped_as_in_spans(tmp_path, content):
    secrets = "\n".join(PRIVATE) + "".join(f" <b>{secret}</b>" for secret in PRIVATE)
    spans = [span("kept", error=True), span("dropped")]
    nested = [{"parts": [{"content": f"kept details {secrets}"}]}]
    records = [
        record(spans[0], USER, {"content": [{"text": f"kept prompt {secrets}"}]}, {"api_key": "hunter2"}),
        record(spans[0], DETAILS, None, {"gen_ai.input.messages": nested}),
        record(spans[1], USER, {"content": "dropped prompt"}),
        record(None, USER, {"content": f"prompt of no trace {secrets}"}),
        record(spans[1], "gen_ai.evaluation.result", None, {"gen_ai.evaluation.name": "a score"}),
        record(spans[1], "", f"a plain line {secrets}"),
        record(None, "", {"said": f"a structured line {secrets}"}),
        record(None, "", 42),
        record(None, "no.body"),
    ]
    real = through(build(contract(content=content), export="file").text, spans, records, tmp_path)
    written = {path.stem: path.read_text() for path in real.store.iterdir()}
    everything = "".join(written.values())
    assert not [text for text in [*PRIVATE, "hunter2", "dropped prompt"] if text in everything]
    for text, file in {"kept prompt": "traces", "kept details": "traces", "of no trace": "logs"}.items():
        assert [name for name in written if text in written[name]] == ([file] if content == "mask" else [])
    for text in ("a score", "a plain line", "a structured line", '"intValue":"42"', "no.body"):
        assert text in written["logs"]

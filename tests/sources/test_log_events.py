"""Log records in the shapes that OpenTelemetry's and OpenLLMetry's instrumentors send."""

import json

import pytest

from traceeval.content.messages import messages_in
from traceeval.content.reading import ContentReader
from traceeval.schema.mapping import Mapping
from traceeval.schema.spans import Span
from traceeval.sources.log_events import INPUT_KEYS, span_event

CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": "{}"}}


def said(side, *records):
    """The messages that the dialects read from a span with these log records."""
    events = [span_event(f"gen_ai.{name}", json.dumps(body) if body else "", {}) for name, body in records]
    text = ContentReader(Mapping()).text(Span("1", "", "chat", "ok", "", 0, 1, events=events), side)
    return text and [(message.role, message.content) for message in messages_in(text, "assistant")]


def test_the_name_is_the_records_own_or_else_its_attribute():
    named = {"event.name": "gen_ai.user.message", "gen_ai.system": "openai"}
    event = ("gen_ai.user.message", {"gen_ai.system": "openai", "content": "Hi"})
    assert span_event("", '{"content":"Hi"}', named) == span_event("", "Hi", named) == event
    assert span_event("browser.click", "Hi", named) is None
    assert span_event("", "gen_ai.user.message", {}) is None


@pytest.mark.parametrize(("name", "key"), INPUT_KEYS.items())
def test_the_dialects_find_an_input_in_each_event_that_carries_one(name, key):
    for event in (span_event(name, json.dumps({key: "Hi"}), {}), span_event(name, "", {key: "Hi"})):
        span = Span("1", "", "chat", "ok", "", 0, 1, events=[event])
        assert "Hi" in ContentReader(Mapping()).text(span, "input")


def test_a_conversation_keeps_its_roles_and_tool_calls():
    assert said(
        "input",
        ("developer.message", {"content": "Be brief"}),
        ("user.message", {"content": "Hi"}),
        ("assistant.message", {"content": "Looking", "tool_calls": [CALL]}),
        ("tool.message", {"content": "42", "id": "c1"}),
        ("user.message", {"content": {"role": "model", "parts": [{"text": "It is 42"}]}}),
    ) == [
        ("system", "Be brief"),
        ("user", "Hi"),
        ("assistant", "Looking\n[calls find] {}"),
        ("tool", "42"),
        ("assistant", "It is 42"),
    ]


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        ({"message": {"role": "assistant", "content": "Yes"}}, "Yes"),
        ({"message": {"content": [{"text": "Yes"}]}}, "Yes"),
        ({"content": {"role": "model", "parts": [{"text": "Yes"}]}}, "Yes"),
        ({"message": {"role": "assistant", "tool_calls": [CALL]}}, "[calls find] {}"),
        ({"message": {"content": None}, "tool_calls": [CALL]}, "[calls find] {}"),
    ],
)
def test_answers(body, answer):
    assert said("output", ("choice", body | {"index": 0})) == [("assistant", answer)]


def test_events_sent_with_capture_off_hold_no_input_or_answer():
    for body in (None, {"content": "<elided>"}, {"content": None}):
        assert said("input", ("user.message", body)) is None
    for body in ({"message": {"role": "assistant"}}, {"message": {}}, {"content": "<elided>"}):
        assert said("output", ("choice", body | {"finish_reason": "stop"})) is None

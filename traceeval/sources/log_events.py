"""GenAI log records as span events, which is where the dialects look for prompts and answers."""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from traceeval.schema.spans import LOG_KEY, Span

PREFIX = "gen_ai."
NAME_KEY = "event.name"
"""The attribute that names an event whose record has no name of its own."""
INPUT_KEYS = {
    "gen_ai.user.message": "content",
    "gen_ai.client.inference.operation.details": "gen_ai.input.messages",
    "gen_ai.content.prompt": "gen_ai.prompt",
}
"""The events that carry an input, and the body member or attribute that holds it.

The name alone proves nothing: with content capture off, the events are still sent, without that key.
"""
ELIDED = "<elided>"
"""What Google's instrumentor writes as the content while capture is off."""
SPAN_NAME, INPUT_SPAN_NAME = LOG_KEY, f"{LOG_KEY}.input"
"""Our collector config stores a record as a child of its span, with the second name if it has an input."""
BODY_KEY, ATTRIBUTES_KEY = f"{LOG_KEY}.body", f"{LOG_KEY}.attributes"
# OpenAI's instrumentor names an event after any role, also those that the conventions have no event for.
_STANDARD_NAMES = {
    "gen_ai.developer.message": "gen_ai.system.message",
    "gen_ai.function.message": "gen_ai.tool.message",
}


def span_event(name: str, body: str, attributes: Mapping[str, str]) -> tuple[str, dict[str, str]] | None:
    """The record's attributes and its body's members as one event; None unless it is a GenAI event.

    `body` and the attributes' values are text as the collector stores them, so a map is JSON.
    """
    name = name or attributes.get(NAME_KEY, "")
    if not name.startswith(PREFIX):
        return None
    try:
        members = msgspec.json.decode(body, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        members = {"content": body}
    members = _choice(members) if name == "gen_ai.choice" else _message(members)
    texts = {
        key: value if isinstance(value, str) else msgspec.json.encode(value, order="sorted").decode()
        for key, value in members.items()
        if value not in (None, "", ELIDED)
    }
    own = {key: value for key, value in attributes.items() if key != NAME_KEY}
    return _STANDARD_NAMES.get(name, name), own | texts


def carried_events(spans: Iterable[Span]) -> dict[str, list[tuple[str, dict[str, str]]]]:
    """The records that are stored as spans, by the id of the span that they belong to."""
    carriers = {span.span_id: span for span in spans if LOG_KEY in span.attributes}
    events: dict[str, list[tuple[str, dict[str, str]]]] = {}
    for span in sorted(
        carriers.values(), key=lambda span: (span.start_ns, span.attributes.get(BODY_KEY, ""))
    ):
        said = span.attributes
        try:
            attributes = msgspec.json.decode(said.get(ATTRIBUTES_KEY, ""), type=dict[str, str])
        except msgspec.DecodeError:  # a store may have cut it short
            attributes = {}
        if event := span_event(said[LOG_KEY], said.get(BODY_KEY, ""), attributes):
            events.setdefault(span.parent_id, []).append(event)
    return events


def _message(members: dict[str, Any]) -> dict[str, Any]:
    """With all that was said in `content`, as text or as a list of parts."""
    content, calls = members.get("content"), members.get("tool_calls")
    if isinstance(content, dict) and "parts" in content:  # Google's message, whole
        return members | {"role": content.get("role"), "content": content["parts"]}
    if calls and isinstance(calls, list) and not isinstance(content, list):  # Bedrock's list has the calls
        said = [{"type": "text", "text": content}] if content else []
        return members | {"content": said + calls, "tool_calls": None}
    return members


def _choice(members: dict[str, Any]) -> dict[str, Any]:
    """With the whole answer in `message`, and none if that would be only a role."""
    message = members.get("message") or members.get("content")
    if isinstance(message, dict):
        calls = {"tool_calls": members["tool_calls"]} if members.get("tool_calls") else {}
        said = {key: value for key, value in (message | calls).items() if value}
        message = {"role": "assistant"} | said if said.keys() - {"role"} else None
    return members | {"message": message, "content": None, "tool_calls": None}

"""A span's content fields as text, from the keys of any dialect."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from traceeval.content.messages import as_text, messages_in, parsed
from traceeval.content.stand_ins import REDACTIONS
from traceeval.schema.mapping import BLANKS, Key, Mapping, builtin
from traceeval.schema.spans import Span

_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
# Levels of a flattened list's keys that only repeat what an entry is.
_WRAPPERS = {"message", "message_content", "tool_call", "document"}
# These write even a plain text as JSON, in quotes.
_ALWAYS_JSON = ("mlflow.", "traceloop.", "ai.toolCall.")
_TOOL_DEFINITIONS = [
    "gen_ai.tool.definitions",
    "llm.tools.N.tool.json_schema",
    "llm.request.functions.N.name",
    "ai.prompt.tools",
    "mlflow.chat.tools",
    "model_request_parameters#function_tools",
    "llm.invocation_parameters#tools",
]

Keys = tuple[tuple[Key, tuple[str, ...]], ...]


@cache
def _keys(specs: tuple[str, ...]) -> Keys:
    return tuple((key, tuple(key.probes())) for key in Mapping({"field": list(specs)}).keys("field"))


class FieldReader:
    def __init__(self, mapping: Mapping) -> None:
        fields = {"tool_definitions": _TOOL_DEFINITIONS} | mapping.fields
        self.keys = {name: _keys(tuple(specs)) for name, specs in fields.items()}
        self.probes = {
            name: {probe for _, probes in keys for probe in probes} for name, keys in self.keys.items()
        }
        self.transcripts = set(builtin()["transcripts"])

    def text(self, span: Span, name: str) -> str | None:
        """A field's first value that is not blank. For `input`, the roll-up's `has_input` judges alike."""
        return next((text for _, text in self.spellings(span, name)), None)

    def spellings(self, span: Span, name: str) -> Iterator[tuple[Key, str]]:
        """Each key of a field that has a value, as an instrumentation may write a field in several ways."""
        wholes = []
        for key, probes in self.keys_on(span, name):
            values = ((probe, _value(span, key, probe)) for probe in probes)
            probe, value = next((each for each in values if each[1] not in BLANKS), ("", ""))
            if not value:
                continue
            if probe != key.name:
                yield key, json.dumps(numbered(span, key), ensure_ascii=False)
            elif name == "input" and _MESSAGE_EVENT.fullmatch(key.event or ""):
                yield key, json.dumps(_event_messages(span), ensure_ascii=False)
            elif key.path is None:
                yield key, _until_last_question(value) if probe in self.transcripts else value
            elif part := at_path(value, key.path):
                yield key, part
            elif name == "input":
                wholes.append((key, value))
        yield from wholes

    def keys_on(self, span: Span, name: str) -> Keys:
        """Most spans have none of a field's keys, which one set operation shows."""
        return self.keys[name] if span.events or not self.probes[name].isdisjoint(span.attributes) else ()

    def is_redacted(self, span: Span, *names: str) -> bool:
        return any(
            _value(span, key, probe) in REDACTIONS
            for name in names
            for key, probes in self.keys_on(span, name)
            for probe in probes
        )


def at_path(text: str, path: str) -> str | None:
    """The member of a JSON text at a dotted path, as text."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return None if path else text
    for step in path.split(".") if path else ():
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return as_text(value)


def unquoted(key: Key, text: str) -> str:
    return (key.name.startswith(_ALWAYS_JSON) and text.startswith('"') and at_path(text, "")) or text


def error_of(span: Span) -> str | None:
    raised = (attributes.get("exception.message") for name, attributes in span.events if name == "exception")
    return span.status_message or next(filter(None, raised), None) or span.attributes.get("error.message")


def _value(span: Span, key: Key, name: str) -> str:
    if key.event is None:
        return span.attributes.get(name, "")
    values = (attributes.get(name) for event, attributes in span.events if key.event in ("*", event))
    return next(filter(None, values), "")


def _until_last_question(transcript: str) -> str:
    entries = parsed(transcript)
    for end in range(len(entries) if isinstance(entries, list) else 0, 0, -1):
        if any(message.role == "user" for message in messages_in(json.dumps(entries[end - 1]), "assistant")):
            return json.dumps(entries[:end], ensure_ascii=False)
    return transcript


def _event_messages(span: Span) -> list[dict[str, Any]]:
    return [
        {"role": match[1], **dict(sorted(attributes.items()))}
        for name, attributes in span.events
        if (match := _MESSAGE_EVENT.fullmatch(name))
    ]


def numbered(span: Span, key: Key) -> list[Any]:
    """The list that was flattened into keys such as `prefix.0.role`."""
    prefix = key.name.partition(".N.")[0] + "."
    maps = [span.attributes] if key.event is None else [attributes for _, attributes in span.events]
    tree: dict[str, Any] = {}
    for name, value in sorted(
        item for attributes in maps for item in attributes.items() if item[0].startswith(prefix)
    ):
        *steps, leaf = name[len(prefix) :].split(".", 20)
        node = tree
        for step in steps:
            if step not in _WRAPPERS:
                if not isinstance(node.get(step), dict):
                    node[step] = {}
                node = node[step]
        node[leaf] = value
    return _lists({index: entry for index, entry in tree.items() if _is_index(index)})


def _is_index(name: str) -> bool:
    return name.isdecimal() and len(name) < 10


def _lists(node: Any) -> Any:
    if not isinstance(node, dict):
        return node
    if all(map(_is_index, node)):
        return [_lists(node[index]) for index in sorted(node, key=int)]
    return {name: _lists(node[name]) for name in sorted(node, key=lambda name: name != "role")}

"""One trace's input, output, tool calls and retrieved documents, unmasked, from spans of any dialect."""

import json
import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from traceeval.content.messages import as_text, first_of, messages_in, parsed
from traceeval.schema.mapping import BLANKS, Key, Mapping, builtin
from traceeval.schema.spans import MAX_DURATION_NS, Span

REDACTIONS = frozenset(blank for blank in BLANKS if "REDACTED" in blank)
# Kinds that can cost money, but are not the model call that answers the user.
_SIDE_KINDS = ("embedding", "tool", "retrieval")
_MESSAGE_EVENT = re.compile(r"gen_ai\.(system|user|assistant|tool)\.message")
# Levels of a flattened list's keys that only repeat what an entry is.
_WRAPPERS = {"message", "message_content", "tool_call", "document"}
_DOCUMENT_TEXT = ("content", "page_content", "pageContent", "text", "document")
_DOCUMENT_LISTS = ("documents", "docs", "results", "matches", "nodes", "outputs", "output")


@dataclass
class Content:
    input: str | None = None
    input_from: str | None = None
    """`root` or `first_model_call`."""
    instructions: str | None = None
    output: str | None = None
    output_from: str | None = None
    """`root` or `last_model_call`."""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    retrieved_context: list[dict[str, Any]] = field(default_factory=list)
    error_message: str | None = None
    redacted: set[str] = field(default_factory=set)
    """Which of `input` and `output` the instrumentation replaced with a marker."""


Keys = tuple[tuple[Key, tuple[str, ...]], ...]


@cache
def _keys(specs: tuple[str, ...]) -> Keys:
    return tuple((key, tuple(key.probes())) for key in Mapping({"field": list(specs)}).keys("field"))


class ContentReader:
    def __init__(self, mapping: Mapping) -> None:
        self.keys = {name: _keys(tuple(specs)) for name, specs in mapping.fields.items()}
        self.probes = {
            name: {probe for _, probes in keys for probe in probes} for name, keys in self.keys.items()
        }
        self.transcripts = set(builtin()["transcripts"])

    def read(self, distinct: Iterable[Span], root: Span | None) -> Content:
        # In time order, and outer spans first.
        spans = sorted(distinct, key=lambda span: (span.start_ns, -span.duration_ns, span.span_id, span.name))
        parents = {span.span_id: span for span in spans if span.span_id}
        calls = [span for span in spans if span.call_like]
        answering = [span for span in calls if span.kind not in _SIDE_KINDS]
        roots = [root] if root else []
        content = Content()

        asked = [*roots, *answering, *(span for span in calls if span.kind in _SIDE_KINDS)]
        for span in asked:
            if (text := self.text(span, "input")) is not None:
                content.input, content.input_from = text, "root" if span is root else "first_model_call"
                content.instructions = self.text(span, "instructions")
                break
        else:
            self._note_redaction(content, "input", asked)

        if root and (text := self.text(root, "output")) is not None:
            content.output, content.output_from = text, "root"
        else:
            last = _last_call(answering, parents)
            content.output = next((text for span in last if (text := self.text(span, "output"))), None)
            content.output_from = content.output and "last_model_call"
            if content.output is None:
                self._note_redaction(content, "output", [*roots, *last])

        content.tool_calls = self._tool_calls(spans) or self._requested_tools(answering)
        content.retrieved_context = self._documents(spans)
        if root and (root.status == "error" or self.text(root, "error_type")):
            failed = [root, *(span for span in reversed(spans) if span.status == "error")]
            content.error_message = next(filter(None, map(_error, failed)), None)
        return content

    def text(self, span: Span, name: str) -> str | None:
        """A field's first value that is not blank. For `input`, the roll-up's `has_input` judges alike."""
        whole = None
        for key, probes in self._keys_on(span, name):
            for probe in probes:
                value = span.attributes.get(probe) if key.event is None else _in_events(span, key, probe)
                if not value or value in BLANKS:
                    continue
                if probe != key.name:
                    return as_text(_numbered(span, key))
                if name == "input" and _MESSAGE_EVENT.fullmatch(key.event or ""):
                    return as_text(_event_messages(span))
                if key.path is None:
                    return _until_last_question(value) if probe in self.transcripts else value
                if part := at_path(value, key.path):
                    return part
                whole = whole or value
        return whole if name == "input" else None

    def _keys_on(self, span: Span, name: str) -> Keys:
        """Most spans have none of a field's keys, which one set operation shows."""
        return self.keys[name] if span.events or not self.probes[name].isdisjoint(span.attributes) else ()

    def _is_redacted(self, span: Span, *names: str) -> bool:
        return any(
            (span.attributes.get(probe) if key.event is None else _in_events(span, key, probe)) in REDACTIONS
            for name in names
            for key, probes in self.keys[name]
            for probe in probes
        )

    def _note_redaction(self, content: Content, name: str, spans: list[Span]) -> None:
        if any(self._is_redacted(span, name) for span in spans):
            content.redacted.add(name)

    def _tool_text(self, span: Span, own: str, general: str) -> str | None:
        text = self.text(span, own) or self.text(span, general)
        return text or ("[REDACTED]" if self._is_redacted(span, own, general) else None)

    def _tool_calls(self, spans: list[Span]) -> list[dict[str, Any]]:
        calls: list[dict[str, Any]] = []
        by_span: dict[str, dict[str, Any]] = {}
        tools = [span for span in spans if span.kind == "tool"]
        tool_ids = {span.span_id for span in tools}
        # A clock of whole milliseconds can give an inner span its parent's times.
        tools.sort(key=lambda span: (span.start_ns, -span.duration_ns, span.parent_id in tool_ids))
        for span in tools:
            flag = (self.text(span, "tool_failed") or "").strip().lower()
            failed = span.status == "error" or flag in ("true", "1", "error")
            call = {
                "span_id": span.span_id,
                "tool": self.text(span, "tool_name") or self.text(span, "tool_label") or span.name,
                "call_id": self.text(span, "tool_call_id"),
                "arguments": self._tool_text(span, "tool_arguments", "input"),
                "result": self._tool_text(span, "tool_result", "output"),
                "error": _error(span) if failed else None,
                "failed": failed,
                "duration_ms": span.duration_ns // 10**6
                if 0 <= span.duration_ns <= MAX_DURATION_NS
                else None,
            }
            outer = by_span.get(span.parent_id)
            if outer and _same_call(outer, call):
                # Two instrumentations told one call; the inner one only fills in what the outer lacks.
                outer |= {name: value for name, value in call.items() if outer[name] is None}
                outer["failed"] |= failed
                by_span[span.span_id] = outer
                del by_span[span.parent_id]
            else:
                calls.append(call)
                by_span |= {span.span_id: call} if span.span_id else {}
        return calls

    def _requested_tools(self, calls: list[Span]) -> list[dict[str, Any]]:
        """Where tools have no spans: what the model asked for, with the results that later prompts hold."""
        requested: dict[Any, dict[str, Any]] = {}
        for span in calls:
            for text in self._answers(span):
                if "tool" not in text and "function" not in text:
                    continue
                for message in messages_in(text, "assistant"):
                    for call in message.calls:
                        unknown = dict.fromkeys(("result", "error", "failed", "duration_ms"))
                        identity = call["call_id"] or (call["tool"], call["arguments"])
                        requested.setdefault(identity, {"span_id": span.span_id, **call, **unknown})
        for span in calls if requested else ():
            for message in messages_in(self.text(span, "input"), "user"):
                for call_id, result in message.results:
                    if call_id in requested:
                        requested[call_id]["result"] = result
        return list(requested.values())

    def _answers(self, span: Span) -> Iterator[str]:
        """Every spelling of a span's output, as some keep the text and the tool calls apart."""
        for key, (probe, *_) in self._keys_on(span, "output"):
            if value := span.attributes.get(probe) if key.event is None else _in_events(span, key, probe):
                yield value if probe == key.name else json.dumps(_numbered(span, key))

    def _documents(self, spans: list[Span]) -> list[dict[str, Any]]:
        found: dict[Any, dict[str, Any]] = {}
        for span in spans:
            for entry in self._document_entries(span):
                document = _document(entry)
                # A retriever, its vector store and a reranker all tell the same document.
                is_marker = document["content"] in REDACTIONS
                if is_marker or (document["content"] or "") not in BLANKS:
                    identity = (document["content"], is_marker and document["id"])
                    found.setdefault(identity, {"span_id": span.span_id, **document})
        return list(found.values())

    def _document_entries(self, span: Span) -> list[Any]:
        for key, probes in self._keys_on(span, "documents"):
            if key.event is not None:
                prefix = key.name.rpartition(".")[0] + "."
                maps = [
                    attributes
                    for name, attributes in span.events
                    if key.event in ("*", name) and key.name in attributes
                ]
                if maps:
                    return [
                        {name.removeprefix(prefix): attributes[name] for name in attributes}
                        | {"content": attributes[key.name]}
                        for attributes in maps
                    ]
            elif probes[0] in span.attributes or probes[-1] in span.attributes:
                if probes[0] != key.name:
                    return _numbered(span, key)
                return _entries(at_path(span.attributes[key.name], key.path or ""))
        return _entries(self.text(span, "output")) if span.kind == "retrieval" else []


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


def _end(span: Span) -> int:
    return span.start_ns + (span.duration_ns if 0 <= span.duration_ns <= MAX_DURATION_NS else 0)


def _last_call(calls: list[Span], parents: dict[str, Span]) -> list[Span]:
    """The spans of the last model call, from the inside out. An earlier call's output is not the answer."""

    def ancestors(span: Span, seen: set[str]) -> Iterator[Span]:
        while span.parent_id in parents and span.parent_id not in seen:
            seen.add(span.parent_id)
            span = parents[span.parent_id]
            yield span

    wrappers: set[str] = set()
    for call in calls:
        list(ancestors(call, wrappers))
    innermost = [call for call in calls if call.span_id not in wrappers] or calls
    if not innermost:
        return []
    last = max(innermost, key=lambda call: (_end(call), call.start_ns))
    call_ids = {call.span_id for call in calls}
    return [last, *(span for span in ancestors(last, set()) if span.span_id in call_ids)]


def _same_call(outer: dict[str, Any], inner: dict[str, Any]) -> bool:
    if outer["call_id"] and inner["call_id"]:
        return outer["call_id"] == inner["call_id"]
    arguments = [parsed(call["arguments"]) for call in (outer, inner) if call["arguments"]]
    return outer["tool"] == inner["tool"] and arguments[:1] == arguments[-1:]


def _error(span: Span) -> str | None:
    raised = (attributes.get("exception.message") for name, attributes in span.events if name == "exception")
    return span.status_message or next(filter(None, raised), None) or span.attributes.get("error.message")


def _in_events(span: Span, key: Key, name: str) -> str | None:
    for event, attributes in span.events:
        if attributes.get(name) and key.event in ("*", event):
            return attributes[name]
    return None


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


def _numbered(span: Span, key: Key) -> list[Any]:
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


def _entries(text: str | None) -> list[Any]:
    value = parsed(text)
    if isinstance(value, dict):
        value = first_of(value, _DOCUMENT_LISTS) or value
    return value if isinstance(value, list) else [value]


def _document(entry: Any) -> dict[str, Any]:
    members = parsed(entry) if isinstance(entry, str) else entry
    if not isinstance(members, dict):
        return {"id": None, "content": as_text(entry), "metadata": None, "score": None}
    inner = first_of(members, ("kwargs", "node"))
    members = {name.removeprefix("document."): value for name, value in members.items()}
    members |= inner if isinstance(inner, dict) else {}
    try:
        score = float(members.get("score", "nan"))
    except (TypeError, ValueError, OverflowError):
        score = math.nan
    return {
        "id": as_text(members.get("id")),
        "content": as_text(first_of(members, _DOCUMENT_TEXT) or entry),
        "metadata": as_text(members.get("metadata")),
        "score": score if math.isfinite(score) else None,
    }

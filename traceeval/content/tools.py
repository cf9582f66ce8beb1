"""The tools that a trace called, and those that a model call was offered."""

import re
from collections.abc import Iterator
from typing import Any

from traceeval.content.fields import FieldReader, error_of, unquoted
from traceeval.content.messages import SCHEMAS, as_text, first_of, messages_in, offered_tool, parsed
from traceeval.schema.spans import MAX_DURATION_NS, Span

# Members that hold a definition, or a list of them.
_HOLDERS = (
    "tools", "functions", "function_declarations", "functionDeclarations", "function", "toolSpec", "tool",
    "json_schema", "config", "toolConfig",
)  # fmt: skip


def tool_calls(reader: FieldReader, spans: list[Span]) -> list[dict[str, Any]]:
    models = [span for span in spans if span.call_like and span.kind not in ("embedding", "retrieval")]
    return _from_spans(reader, spans) or _requested_tools(reader, models)


def tool_definitions(reader: FieldReader, spans: list[Span]) -> list[dict[str, Any]]:
    """Those of the first span that has any, under a key of their own or in its request."""
    for span in spans:
        for name in ("tool_definitions", "input"):
            for _, text in reader.spellings(span, name):
                value = parsed(text)
                if name == "input" and not (isinstance(value, dict) and "model" in value):
                    value = list(map(offered_tool, value)) if isinstance(value, list) else None
                if found := list(_definitions(value)):
                    return found
    return []


def _definitions(value: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    value = parsed(value) if isinstance(value, str) else value
    if isinstance(value, dict) and isinstance(value.get("name"), str) and "model" not in value:
        yield {
            "name": value["name"],
            "description": as_text(value.get("description")),
            "parameters": as_text(first_of(value, SCHEMAS)),
        }
    elif isinstance(value, dict | list) and depth < 8:
        for inner in value if isinstance(value, list) else map(value.get, _HOLDERS):
            yield from _definitions(inner, depth + 1)


def _arguments(text: str | None) -> str | None:
    """CrewAI records the objects around a call. The arguments are in the text that the model wrote."""
    value = parsed(text) if text and '"tool_string"' in text[:20] else None
    written = isinstance(value, dict) and re.search(
        r"Action Input:\s*(\{.*\})", str(value.get("tool_string"))
    )
    return written[1] if written else text


def _tool_text(reader: FieldReader, span: Span, own: str, general: str) -> str | None:
    for name in (own, general):
        for key, text in reader.spellings(span, name):
            return unquoted(key, text)
    return "[REDACTED]" if reader.is_redacted(span, own, general) else None


def _from_spans(reader: FieldReader, spans: list[Span]) -> list[dict[str, Any]]:
    calls: list[dict[str, Any]] = []
    by_span: dict[str, dict[str, Any]] = {}
    tools = [span for span in spans if span.kind == "tool"]
    tool_ids = {span.span_id for span in tools}
    # A clock of whole milliseconds can give an inner span its parent's times.
    tools.sort(key=lambda span: (span.start_ns, -span.duration_ns, span.parent_id in tool_ids))
    for span in tools:
        flag = (reader.text(span, "tool_failed") or "").strip().lower()
        failed = span.status == "error" or flag in ("true", "1", "error")
        call = {
            "span_id": span.span_id,
            "tool": reader.text(span, "tool_name") or reader.text(span, "tool_label") or span.name,
            "call_id": reader.text(span, "tool_call_id"),
            "arguments": _arguments(_tool_text(reader, span, "tool_arguments", "input")),
            "result": _tool_text(reader, span, "tool_result", "output"),
            "error": error_of(span) if failed else None,
            "failed": failed,
            "duration_ms": span.duration_ns // 10**6 if 0 <= span.duration_ns <= MAX_DURATION_NS else None,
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


def _requested_tools(reader: FieldReader, calls: list[Span]) -> list[dict[str, Any]]:
    """Where tools have no spans: what the model asked for, with the results that later prompts hold."""
    requested: dict[Any, dict[str, Any]] = {}
    for span in calls:
        for _, text in reader.spellings(span, "output"):
            if "tool" not in text and "function" not in text:
                continue
            for message in messages_in(text, "assistant"):
                for call in message.calls:
                    unknown = dict.fromkeys(("result", "error", "failed", "duration_ms"))
                    identity = call["call_id"] or (call["tool"], call["arguments"])
                    requested.setdefault(identity, {"span_id": span.span_id, **call, **unknown})
    for span in calls if requested else ():
        for message in messages_in(reader.text(span, "input"), "user"):
            for call_id, _, result in message.results:
                if call_id in requested:
                    requested[call_id]["result"] = result
    return list(requested.values())


def _same_call(outer: dict[str, Any], inner: dict[str, Any]) -> bool:
    if outer["call_id"] and inner["call_id"]:
        return outer["call_id"] == inner["call_id"]
    arguments = [parsed(call["arguments"]) for call in (outer, inner) if call["arguments"]]
    return outer["tool"] == inner["tool"] and arguments[:1] == arguments[-1:]

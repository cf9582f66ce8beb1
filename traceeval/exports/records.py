"""A record: one sampled trace's masked content, and whether that is all there."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

import ibis
import pyarrow as pa

from traceeval.common.documents import exact_json, plain_decimal
from traceeval.content.messages import Message, messages_in, plain_text
from traceeval.content.reading import REDACTIONS, Content, at_path
from traceeval.contracts.scenarios import ScenarioSpec
from traceeval.masking import Masker
from traceeval.schema.columns import MONEY
from traceeval.schema.mapping import BLANKS

COMPLETE, INCOMPLETE = "complete", "missing_or_redacted"
# A record has the first reason that applies.
REASONS = {
    "deleted_user_data": "The user's data is now marked deleted, so the content is withheld.",
    "not_eval_eligible": "The trace is now marked not eligible, so the content is withheld.",
    "expired": "The source no longer holds the trace's content, or part of it.",
    "masking_failed": "The content could not be masked, and is withheld.",
    "redacted_at_source": "The instrumentation left a marker or empty messages in place of content.",
    "missing_input": "No input was recorded on the root or on a model call.",
    "missing_output": "The request was answered, but no output was recorded.",
    "truncated_at_source": "The messages were cut short before they were stored.",
    "dropped_by_policy": "The masking policy drops the input or the output.",
    "missing_required_field": "A field that the scenario requires has no value.",
    "attachment_withheld": "An inline attachment cannot be inspected, and is withheld.",
}
_UNANSWERED = ("terminal_error", "cancelled", "policy_blocked")
_DROPPED = "<DROPPED>"
_PLACEHOLDER = re.compile(r"<[A-Z][A-Z_]*_[0-9]+>")

_MESSAGES = "array<struct<role: string, content: string>>"
CONTENT = {
    "input": "string",
    "input_from": "string",
    "input_messages": _MESSAGES,
    "instructions": "string",
    "output": "string",
    "output_from": "string",
    "output_messages": _MESSAGES,
    "tool_calls": "array<struct<span_id: string, tool: string, call_id: string, arguments: string, "
    "result: string, error: string, failed: boolean, duration_ms: int64>>",
    "retrieved_context": "array<struct<span_id: string, id: string, content: string, metadata: string, "
    "score: float64>>",
    "error_message": "string",
}
CALL = {
    "span_id": "!string",
    "cost_span_id": "string",
    "model": "string",
    "state": "!string",
    "cost_usd": MONEY,
    "billed": "!boolean",
    "input_tokens": "int64",
    "cached_input_tokens": "int64",
    "output_tokens": "int64",
    "reasoning_tokens": "int64",
    "duration_ms": "int64",
    "failed": "!boolean",
    "retry": "!boolean",
}
_OWN = {
    "trace_id": "!string",
    "payload_state": "!string",
    "payload_reason": "string",
    "payload_policy_version": "!string",
    **CONTENT,
    "expected_result": "string",
    "calls": f"array<!struct<{', '.join(f'{name}: {dtype}' for name, dtype in CALL.items())}>>",
}
_TEXTS = ("input", "instructions", "output", "error_message")
_LIST_TEXTS = {
    "tool_calls": ("tool", "call_id", "arguments", "result", "error"),
    "retrieved_context": ("id", "content", "metadata"),
}


def record_schema(registry: pa.Schema) -> pa.Schema:
    """The record's own fields, then the registry's."""
    own = ibis.schema(_OWN).to_pyarrow()
    return pa.schema([*own, *(each for each in registry if each.name not in ("sampled", *own.names))])


def clashing_labels(labels: list[str]) -> list[str]:
    return sorted(set(labels) & _OWN.keys())


@dataclass
class Masked:
    """A trace's content after masking, which may be written down."""

    fields: dict[str, Any]
    redacted: list[str]
    counts: dict[str, int]


def mask_content(content: Content, spec: ScenarioSpec, masker: Masker, labels: list[Any]) -> Masked | None:
    """None if masking fails. `labels` is what `masked_labels` gives for the trace."""
    fields: dict[str, Any] = {name: getattr(content, name, None) for name in CONTENT}
    fields["tool_calls"] = [call for call in content.tool_calls if spec.keeps_tool(call["tool"])]
    fields["retrieved_context"] = content.retrieved_context if spec.keep_retrieved_context else []
    texts = _present(fields, _TEXTS) | {
        name: [_present(item, members) for item in fields[name]] for name, members in _LIST_TEXTS.items()
    }
    try:
        scope = masker.scope()
        _, safe = scope.mask_value([labels, texts])
        return Masked(_merged(fields, texts, safe), sorted(content.redacted), scope.counts)
    except Exception:  # Whatever the cause: its traceback would stop the export and could quote the content.
        return None


def _present(members: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: members[name] for name in names if members[name] is not None}


def _merged(whole: dict[str, Any], texts: dict[str, Any], safe: dict[str, Any]) -> dict[str, Any]:
    """`whole` with its texts masked. They are matched by place, as a team's pattern may have hit a key."""
    merged = dict(whole)
    for name, value in zip(texts, safe.values(), strict=True):
        if name in _LIST_TEXTS:
            items = () if value == _DROPPED else zip(whole[name], texts[name], value, strict=True)
            value = [_merged(*item) for item in items]
        merged[name] = value
    return merged


def masked_labels(row: dict[str, Any], unmasked: dict[str, Any]) -> list[Any]:
    """What masking a trace's content must know of its labels.

    Their placeholders must not come to mean other values, and a value that only a label's name gives away
    must be found in the content too.
    """
    marked = {name: text for name, text in row.items() if text and "<" in text}
    taken = [found for text in marked.values() for found in _PLACEHOLDER.findall(text)]
    return [*taken, *({name: unmasked[name]} for name in marked if unmasked.get(name))]


def withheld(reason: str) -> dict[str, Any]:
    empty: dict[str, Any] = {
        name: [] if dtype.startswith("array") else None for name, dtype in CONTENT.items()
    }
    return empty | {"payload_reason": reason}


def payload(masked: Masked, row: dict[str, Any], spec: ScenarioSpec) -> dict[str, Any]:
    """A record's content and `payload_reason`. Messages are read from text that is already masked."""
    fields = masked.fields
    asked, answered = messages_in(fields["input"], "user"), messages_in(fields["output"], "assistant")
    reason = _reason(fields, set(masked.redacted), (asked, answered), row, spec)
    if asked and fields["instructions"] and asked[0].role != "system":
        asked.insert(0, Message("system", [plain_text(fields["instructions"])]))
    return fields | {
        "input_messages": [{"role": message.role, "content": message.content} for message in asked],
        "output_messages": [{"role": message.role, "content": message.content} for message in answered],
        "payload_reason": reason or ("attachment_withheld" if masked.counts.get("ATTACHMENT") else None),
    }


def _reason(
    fields: dict[str, Any],
    redacted: set[str],
    messages: tuple[list[Message], list[Message]],
    row: dict[str, Any],
    spec: ScenarioSpec,
) -> str | None:
    needed = ["input"] if row["outcome"] in _UNANSWERED else ["input", "output"]
    said = [[message.content for message in each] for each in messages[: len(needed)]]
    pieces = [
        item[member] for name, members in _LIST_TEXTS.items() for item in fields[name] for member in members
    ]
    if (
        redacted.intersection(needed)
        or not REDACTIONS.isdisjoint([*pieces, *(text for texts in said for text in texts)])
        or (said[0] and not any(said[0]))
    ):
        return "redacted_at_source"
    if fields["input"] is None:
        return "missing_input"
    if "output" in needed and (fields["output"] is None or (said[1] and not any(said[1]))):
        return "missing_output"
    if any(not told and _is_cut(fields[name]) for name, told in zip(needed, said, strict=False)):
        return "truncated_at_source"
    if any(fields[name] == _DROPPED for name in needed):
        return "dropped_by_policy"
    if not all(_has_value(row | fields, name) for name in spec.required_fields):
        return "missing_required_field"
    return None


def _is_cut(text: str) -> bool:
    """Messages as JSON that ends too early, as an attribute length limit leaves it."""
    if not text.startswith(("[{", '{"')) or '"role"' not in text:
        return False
    try:
        json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated") or len(text) - error.pos < 6
    except (ValueError, RecursionError):
        pass
    return False


def _has_value(record: dict[str, Any], required: str) -> bool:
    name, _, path = required.partition(".")
    value = at_path(record[name] or "", path) if path else record[name]
    return value not in (None, [], _DROPPED) and not (isinstance(value, str) and value in BLANKS)


def json_line(value: Any) -> bytes:
    """One line of JSON Lines, with exact amounts. `records_sha256` covers this form, so it never changes."""
    text = exact_json(value, _scalar, ",", ":")
    # JSON allows these raw, but many readers take them for line ends.
    for character in "\x85\u2028\u2029":
        text = text.replace(character, f"\\u{ord(character):04x}")
    return f"{text}\n".encode()


def _scalar(value: Decimal | datetime) -> str:
    if isinstance(value, datetime):
        return f'"{value:%Y-%m-%dT%H:%M:%S.%fZ}"'
    # Always with a point, so that a reader that infers types never takes money for an integer.
    text = plain_decimal(value)
    return text if "." in text else f"{text}.0"

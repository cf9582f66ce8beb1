"""A record's fields, and the reasons for which it can be incomplete."""

from datetime import datetime
from decimal import Decimal
from typing import Any

import ibis
import pyarrow as pa

from traceeval.common.documents import exact_json, plain_decimal
from traceeval.schema.columns import LABELS, MONEY, ROOTS

COMPLETE, INCOMPLETE = "complete", "missing_or_redacted"
# A record has the first reason that applies.
REASONS = {
    "deleted_user_data": "The user's data is marked deleted or was forgotten, so the content is withheld.",
    "not_eval_eligible": "The trace is now marked not eligible, so the content is withheld.",
    "synthetic_traffic": "The trace is now marked synthetic, so the content is withheld.",
    "expired": "The source no longer holds the trace's content, or part of it.",
    "masking_failed": "The content could not be masked, and is withheld.",
    "missing_span": "The trace has no span of the name that the scenario's spec gives.",
    "redacted_at_source": "The instrumentation left a marker or empty messages in place of content.",
    "missing_input": "No input was recorded on the root, a workflow or a model call.",
    "missing_output": "The request was answered, but no output was recorded.",
    "truncated_at_source": "The messages were cut short, or attributes dropped, before they were stored.",
    "different_conversations": "The input and the output may be from different conversations.",
    "dropped_by_policy": "The masking policy drops the input or the output.",
    "missing_required_field": "A field that the scenario requires has no value.",
    "attachment_withheld": "An inline attachment cannot be inspected, and is withheld.",
}

_MESSAGES = (
    "array<struct<role: string, content: string, "
    "tool_calls: array<struct<id: string, name: string, arguments: string>>, "
    "tool_call_id: string, name: string>>"
)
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
    "tool_definitions": "array<struct<name: string, description: string, parameters: string>>",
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


def record_schema(registry: pa.Schema) -> pa.Schema:
    """The record's own fields, then the registry's."""
    own = ibis.schema(_OWN).to_pyarrow()
    return pa.schema([*own, *(each for each in registry if each.name not in ("sampled", *own.names))])


def clashing_labels(labels: list[str]) -> list[str]:
    return sorted(set(labels) & _OWN.keys())


def label_names(record: dict[str, Any]) -> list[str]:
    """The user, the session, the prompt's version, and the team's own labels and joined columns."""
    ours = {*_OWN, *ROOTS, "cost_usd", "stratum", "weight"} - set(LABELS)
    return [name for name in record if name not in ours]


def withheld(reason: str) -> dict[str, Any]:
    empty: dict[str, Any] = {
        name: [] if dtype.startswith("array") else None for name, dtype in CONTENT.items()
    }
    return empty | {"payload_reason": reason}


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

"""A row of Phoenix's span dataframe."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
import pyarrow.parquet as pq

from traceeval.schema.mapping import CONTENT_FIELDS, builtin_keys
from traceeval.sources.files import otlp
from traceeval.sources.files.downloads import plain

ID_COLUMNS = {"context.trace_id", "context.span_id"}
DEFAULT_LIMIT = 1000
PREFIX = "attributes."
# Phoenix parses these attributes, which were JSON text.
JSON_KEYS = ("document.metadata", "llm.prompt_template.variables", "tool.parameters")
# It also restates GenAI attributes in OpenInference's keys, which the dialects would then read first.
RESTATED = {
    "gen_ai.input.messages": "llm.input_messages.",
    "gen_ai.output.messages": "llm.output_messages.",
    "gen_ai.usage.total_tokens": "llm.token_count.total",
}


class Event(msgspec.Struct):
    name: str
    timestamp: datetime
    attributes: dict[str, Any] | None = None


class Row(msgspec.Struct, rename={"trace_id": "context.trace_id", "span_id": "context.span_id"}):
    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    start_time: datetime | None
    end_time: datetime | None
    status_code: str
    status_message: str | None = None
    span_kind: str | None = None
    events: list[Event] | None = None
    __index_level_0__: Any = None  # pandas' copy of the span's id


def is_row(names: Collection[str]) -> bool:
    return all(name in names for name in ID_COLUMNS)


def limit_note(path: Path) -> str | None:
    if path.suffix.lower() != ".parquet":
        return None
    with path.open("rb") as file:
        if pq.read_metadata(file).num_rows != DEFAULT_LIMIT:
            return None
    return (
        f"{path} has {DEFAULT_LIMIT:,} spans, where `get_spans_dataframe` stops by default, so its traces "
        "may lack some. Download them with a larger `limit`."
    )


def to_otlp(members: dict[str, Any], skipped: Counter[str]) -> otlp.Request:
    own = {name: value for name, value in members.items() if not name.startswith(PREFIX)}
    row = plain.checked(own, Row, skipped)
    columns = {name.removeprefix(PREFIX): value for name, value in members.items() if name not in own}
    attributes = _as_sent(dict(_flattened(columns)))
    if row.span_kind not in (None, "UNKNOWN"):
        attributes.setdefault("openinference.span.kind", row.span_kind)
    span = otlp.Span(
        trace_id=row.trace_id,
        span_id=row.span_id,
        parent_span_id=row.parent_id or "",
        name=row.name,
        start_time_unix_nano=plain.nanoseconds(row.start_time),
        end_time_unix_nano=plain.nanoseconds(row.end_time),
        attributes=plain.pairs(attributes),
        status=otlp.Status(row.status_code, row.status_message or ""),
        events=tuple(
            otlp.Event(plain.nanoseconds(event.timestamp), event.name, plain.pairs(_filled(event.attributes)))
            for event in row.events or ()
        ),
    )
    return plain.request(span)


def _flattened(members: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Phoenix nests attributes at their dots, and makes lists of numbered ones."""
    for name, value in members.items():
        key = prefix + name
        if isinstance(value, dict) and (key == "metadata" or key.endswith(JSON_KEYS)):
            yield key, json.dumps(_filled(value), ensure_ascii=False, default=float)
        elif key in _whole_keys() and value is not None:
            yield key, _filled(value)
        elif isinstance(value, dict):
            yield from _flattened(value, key + ".")
        elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
            yield from _flattened({str(at): item for at, item in enumerate(value)}, key + ".")
        elif value is not None:
            yield key, value


@cache
def _whole_keys() -> frozenset[str]:
    """Keys of content with no keys under them, so that an object or a list there was sent as one."""
    fields = builtin_keys()
    keys = {key for specs in fields.values() for key in specs}
    content = (key for name in CONTENT_FIELDS for key in fields[name])
    return frozenset(key for key in content if not any(other.startswith(key + ".") for other in keys))


def _filled(value: Any) -> Any:
    """In Parquet an object has the members of every row's, and those that were not its own are null."""
    if isinstance(value, dict):
        return {name: _filled(member) for name, member in value.items() if member is not None}
    return list(map(_filled, value)) if isinstance(value, list) else value


def _as_sent(attributes: dict[str, Any]) -> dict[str, Any]:
    """Without what Phoenix added to a GenAI span, above all an `output.value` that is no answer."""
    response = {name: attributes.get(f"gen_ai.response.{name}") for name in ("id", "model")}
    model = attributes.get("gen_ai.request.model")
    added = {
        "output.value": json.dumps(_filled(response), ensure_ascii=False, default=float),
        "llm.model_name": model,
        "embedding.model_name": model,
    }
    restated = tuple(prefix for key, prefix in RESTATED.items() if key in attributes)
    roles = [attributes.get(f"llm.input_messages.{at}.message.role") for at in (0, 1)]
    if "gen_ai.system_instructions" in attributes and roles == ["system", None]:
        restated += ("llm.input_messages.",)
    return {
        key: value
        for key, value in attributes.items()
        if value != added.get(key) and not key.startswith(restated)
    }

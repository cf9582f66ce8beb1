"""The documents that a trace retrieved."""

import math
from typing import Any

from traceeval.content.fields import FieldReader, at_path, numbered
from traceeval.content.messages import as_text, first_of, parsed
from traceeval.content.stand_ins import REDACTIONS
from traceeval.schema.mapping import BLANKS
from traceeval.schema.spans import Span

_DOCUMENT_TEXT = ("content", "page_content", "pageContent", "text", "document")
_DOCUMENT_LISTS = ("documents", "docs", "results", "matches", "nodes", "outputs", "output")


def documents(reader: FieldReader, spans: list[Span]) -> list[dict[str, Any]]:
    found: dict[Any, dict[str, Any]] = {}
    for span in spans:
        for entry in _document_entries(reader, span):
            document = _document(entry)
            # A retriever, its vector store and a reranker all tell the same document.
            is_marker = document["content"] in REDACTIONS
            if is_marker or (document["content"] or "") not in BLANKS:
                identity = (document["content"], is_marker and document["id"])
                found.setdefault(identity, {"span_id": span.span_id, **document})
    return list(found.values())


def _document_entries(reader: FieldReader, span: Span) -> list[Any]:
    for key, probes in reader.keys_on(span, "documents"):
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
                return numbered(span, key)
            return _entries(at_path(span.attributes[key.name], key.path or ""))
    return _entries(reader.text(span, "output")) if span.kind == "retrieval" else []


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

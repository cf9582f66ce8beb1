"""A trace's content as a record holds it: shaped by its spec, masked, and judged complete or not."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from traceeval.content import stand_ins
from traceeval.content.fields import at_path
from traceeval.content.reading import Content
from traceeval.contracts.scenarios import ScenarioSpec
from traceeval.exports.labels import PLACEHOLDER
from traceeval.exports.records import CONTENT
from traceeval.masking import KnownValue, Masker
from traceeval.schema.mapping import BLANKS

_UNANSWERED = ("terminal_error", "cancelled", "policy_blocked")
_DROPPED = "<DROPPED>"
_NOT_TRACE_TEXT = ("input_from", "output_from", "role", "span_id")

Keys = tuple[str, ...]


@dataclass
class Payload:
    fields: dict[str, Any]
    """The content and `payload_reason`. Only these may be written down."""
    counts: Counter[str] = field(default_factory=Counter)
    replaced: Counter[tuple[str, str]] = field(default_factory=Counter)
    ids: dict[str, tuple[str, str]] = field(default_factory=dict)


def label_values(row: dict[str, Any], unmasked: dict[str, Any]) -> list[KnownValue]:
    """The labels that are hidden whole. In the content they get the same placeholders."""
    hidden = (
        (match, value)
        for name, value in unmasked.items()
        if isinstance(value, str) and isinstance(text := row.get(name), str) and text != value
        if (match := PLACEHOLDER.fullmatch(text.partition(" (")[0]))
    )
    return [KnownValue(match[1], value, match[0]) for match, value in hidden]


def texts_of(content: Content) -> Iterator[tuple[Keys, str]]:
    """Each piece of trace text, after the keys that lead to it."""
    return _texts({name: getattr(content, name) for name in CONTENT}, ())


def masked_payload(
    content: Content, row: dict[str, Any], spec: ScenarioSpec, masker: Masker, known: list[KnownValue]
) -> Payload:
    """`row` is the trace's masked row of the registry."""
    content = _kept(content, spec, masker)
    texts = list(texts_of(content))
    # The question is also a message, and a tool's result is too. Each text is masked, or dropped, once.
    dropped = {
        text for keys, text in texts if any(map(masker.drops, (*keys, *content.members.get(keys[0], ()))))
    }
    # Under the key `name`, a tool would be taken for a person.
    named = {text: "tool" if keys[-1] == "name" else keys[-1] for keys, text in texts if text not in dropped}
    # The labels' placeholders must not come to mean other values.
    taken = [
        found[0] for text in row.values() if isinstance(text, str) for found in PLACEHOLDER.finditer(text)
    ]
    scope = masker.scope(dict.fromkeys(known))
    _, masked = scope.mask_value([taken, [{key: text} for text, key in named.items()]])
    # By place, as a team's pattern may have hit a key.
    safe = {text: value for text, entry in zip(named, masked, strict=True) for value in entry.values()}
    fields = _mapped(
        {name: getattr(content, name) for name in CONTENT}, lambda text: safe.get(text, _DROPPED)
    )
    if dropped:
        scope.counts["DROPPED"] += len(dropped)
    has_files = scope.counts["ATTACHMENT"] or any(map(stand_ins.has_media, named))
    reason = _reason(content, row | fields, spec, masker) or ("attachment_withheld" if has_files else None)
    return Payload(fields | {"payload_reason": reason}, scope.counts, scope.replaced, scope.ids())


def _kept(content: Content, spec: ScenarioSpec, masker: Masker) -> Content:
    """What the spec or the policy leaves out goes from the conversation too."""

    def keeps(tool: str | None) -> bool:
        return spec.keeps_tool(tool) and not masker.drops("tool_calls")

    def messages(side: str) -> Iterator[dict[str, Any]]:
        is_dropped = any(map(masker.drops, (side, f"{side}_messages", *content.members.get(side, ()))))
        for message in [] if is_dropped else getattr(content, f"{side}_messages"):
            calls = [call for call in message["tool_calls"] or () if keeps(call["name"])]
            if message["role"] == "tool":
                is_kept = keeps(message["name"])
            elif message["role"] == "system":
                is_kept = not masker.drops("instructions")
            else:
                is_kept = bool(message["content"] or calls or not message["tool_calls"])
            if is_kept:
                yield message | {"tool_calls": calls or None}

    has_documents = spec.keep_retrieved_context and not masker.drops("retrieved_context")
    return replace(
        content,
        input_messages=list(messages("input")),
        # A system prompt is part of the input, and often quotes the question.
        instructions=None if masker.drops("input") else content.instructions,
        output_messages=list(messages("output")),
        tool_calls=[call for call in content.tool_calls if keeps(call["tool"])],
        tool_definitions=[tool for tool in content.tool_definitions if spec.keeps_tool(tool["name"])],
        retrieved_context=content.retrieved_context if has_documents else [],
    )


def _texts(value: Any, keys: Keys) -> Iterator[tuple[Keys, str]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from () if key in _NOT_TRACE_TEXT else _texts(inner, (*keys, key))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, keys)
    elif isinstance(value, str) and value:
        yield keys, value


def _mapped(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {
            key: inner if key in _NOT_TRACE_TEXT else _mapped(inner, change) for key, inner in value.items()
        }
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    return change(value) if isinstance(value, str) and value else value


def _reason(content: Content, record: dict[str, Any], spec: ScenarioSpec, masker: Masker) -> str | None:
    needed = {"input"} if record["outcome"] in _UNANSWERED else {"input", "output"}
    if needed & content.redacted or any(stand_ins.is_stand_in(text) for _, text in texts_of(content)):
        return "redacted_at_source"
    if content.input is None:
        return "missing_input"
    if "output" in needed and content.output is None:
        return "missing_output"
    if content.truncated:
        return "truncated_at_source"
    if content.is_mixed:
        return "different_conversations"
    if any(record[name] == _DROPPED for name in needed):
        return "dropped_by_policy"
    for required in spec.required_fields:
        name, *path = required.split(".")
        value = at_path(content.recorded.get(name, ""), ".".join(path)) if path else record[name]
        is_blank = value in (None, [], _DROPPED) or (isinstance(value, str) and value in BLANKS)
        if is_blank or any(map(masker.drops, path)):
            return "missing_required_field"
    return None

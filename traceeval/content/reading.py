"""One trace as one exchange, unmasked: the question, the answer, and what the model had before it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from traceeval.content import sides, stand_ins
from traceeval.content.documents import documents
from traceeval.content.exchange import Exchange, Trace
from traceeval.content.fields import FieldReader, error_of
from traceeval.content.messages import Message, as_turns, plain_text
from traceeval.content.sides import Side
from traceeval.content.tools import tool_calls, tool_definitions
from traceeval.schema.spans import Span


@dataclass
class Content:
    """The first fields are those of a record, which docs/records.md describes."""

    input: str | None = None
    input_from: str | None = None
    input_messages: list[dict[str, Any]] = field(default_factory=list)
    instructions: str | None = None
    output: str | None = None
    output_from: str | None = None
    output_messages: list[dict[str, Any]] = field(default_factory=list)
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    tool_definitions: list[dict[str, Any]] = field(default_factory=list)
    retrieved_context: list[dict[str, Any]] = field(default_factory=list)
    error_message: str | None = None
    recorded: dict[str, str] = field(default_factory=dict)
    """The `input` and `output` as their spans hold them."""
    members: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The path to each of the two in what was recorded."""
    redacted: set[str] = field(default_factory=set)
    """Which of the two were withheld by the instrumentation. The conversation counts as input."""
    truncated: set[str] = field(default_factory=set)
    """Which of the two were cut short."""
    is_mixed: bool = False
    """The two may be from different conversations."""


class ContentReader(FieldReader):
    def read(self, distinct: Iterable[Span], root: Span | None) -> Content:
        return self._content(Trace(self, _in_order(distinct), root), "root")

    def read_span(self, distinct: Iterable[Span], name: str) -> Content | None:
        """The first span of this name that did not fail, else the first, as if it were the whole trace."""
        spans = _in_order(distinct)
        named = [span for span in spans if span.name == name]
        if not named:
            return None
        top = min(named, key=lambda span: span.status == "error")
        return self._content(Trace(self, Trace(self, spans, None).under(top), top), "named_span")

    def _content(self, trace: Trace, top_name: str) -> Content:
        found = trace.exchange()
        around = [*(found.call.spans if found.call else []), *reversed(found.holders)]
        messages, instructions = self._conversation(found, around)
        content = Content(
            input_messages=as_turns(messages),
            instructions=instructions,
            output_messages=as_turns(_answer_messages(found)),
            tool_calls=tool_calls(self, trace.spans),
            tool_definitions=tool_definitions(self, around),
            retrieved_context=documents(self, trace.spans),
            error_message=self._error(trace),
            is_mixed=found.is_mixed,
        )
        for name, side in (("input", found.asked), ("output", found.told)):
            if side:
                # JSON can spell half of a surrogate pair, which no file can hold.
                setattr(content, name, side.text.encode(errors="replace").decode())
                setattr(content, f"{name}_from", _origin(side, name, trace, found, top_name))
                content.recorded[name], content.members[name] = side.recorded, side.members
            elif any(self.is_redacted(span, name) for span in (trace.spans if name == "input" else around)):
                content.redacted.add(name)
        for name, side in (("input", found.asked), ("input", found.prompt), ("output", found.told)):
            if side and (stand_ins.lost_attributes(side.span) or stand_ins.is_cut(side.recorded)):
                content.truncated.add(name)
        if found.call and stand_ins.lost_attributes(found.call.span):
            content.truncated.add("input")
        if content.input == "":
            content.redacted.add("input")
        return content

    def _conversation(self, found: Exchange, around: list[Span]) -> tuple[list[Message], str | None]:
        """The messages that led to the answer, and the system prompt."""
        messages = found.prompt.messages if found.prompt else []
        if not any(message.content for message in messages):
            messages = self._transcript(found) or (found.asked.messages if found.asked else [])
        if system := "\n\n".join(message.text for message in messages if message.role == "system").strip():
            return messages, system
        apart = next(filter(None, (self.text(span, "instructions") for span in around)), None)
        if not apart:
            return messages, None
        return messages and [Message("system", [plain_text(apart)]), *messages], plain_text(apart)

    def _transcript(self, found: Exchange) -> list[Message]:
        """Where no call has the conversation, a workflow's output may hold it before the answer."""
        for side in filter(None, (sides.answer(self, span) for span in found.holders)):
            if any(message.role == "user" for message in side.messages):
                return side.messages[: len(side.messages) - len(sides.final_messages(side.messages))]
        return []

    def _error(self, trace: Trace) -> str | None:
        top = trace.top
        if not top or not (top.status == "error" or self.text(top, "error_type")):
            return None
        failed = [top, *(span for span in reversed(trace.spans) if span.status == "error")]
        return next(filter(None, map(error_of, failed)), None)


def _in_order(spans: Iterable[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: (span.start_ns, -span.duration_ns, span.span_id, span.name))


def _answer_messages(found: Exchange) -> list[Message]:
    """The call's own go first where it said the same, as only they have its tool calls."""
    if not found.told:
        return []
    by_call = found.call.told if found.call else None
    side = by_call if by_call and by_call.messages and by_call.text == found.told.text else found.told
    return sides.final_messages(side.messages)


def _origin(side: Side, name: str, trace: Trace, found: Exchange, top_name: str) -> str:
    if side.span is trace.top:
        return top_name
    if side.span.kind == "workflow":
        return "workflow"
    is_later = found.call and found.call.asked is side and found.call is not trace.calls[0]
    return "last_model_call" if name == "output" or is_later else "first_model_call"

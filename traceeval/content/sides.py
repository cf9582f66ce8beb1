"""What one span was asked and what it answered, as text and without a framework's wrapping."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from traceeval.content.fields import FieldReader, unquoted
from traceeval.content.messages import Message, as_text, messages_in, parsed
from traceeval.schema.mapping import Key
from traceeval.schema.spans import Span

# The members of a framework's state that hold the question and the answer, the likeliest first.
_QUESTIONS = (
    "question", "input", "user_input", "user_message", "user_msg", "message", "query", "query_str", "prompt",
    "prompts", "task", "text",
)  # fmt: skip
ANSWERS = (
    "final_answer", "final_output", "answer", "response", "reply", "generation", "raw", "output", "result",
    "choices", "generations", "text", "content",
)  # fmt: skip
# Members beside a question that are no part of what the user asked.
_STATE = re.compile(r"(?i).*(?:history|context|docs|documents|steps|scratchpad|config|metadata|id)")
_MAX_WRAPPERS = 6


@dataclass
class Side:
    span: Span
    recorded: str
    text: str
    messages: list[Message] = field(default_factory=list)
    members: tuple[str, ...] = ()
    """The path to the text in the recorded JSON."""

    @property
    def whole(self) -> str:
        """All its words, with those of every message."""
        return "\n".join(each.content for each in self.messages) or "\n".join(strings_in(self.text))


def question(reader: FieldReader, span: Span) -> Side | None:
    spellings = reader.spellings(span, "input")
    if not (first := next(spellings, None)):
        return None
    side = _side(span, *first, "user")
    if ".N." in first[0].name:
        # A flattened list may be only the start: OpenInference gives a chain its first message alone.
        others = (_side(span, *each, "user") for each in spellings)
        side = max([side, *others], key=lambda each: len(each.messages))
    if side.messages:
        asked = [each for each in side.messages if each.role == "user"] or side.messages
        side.text = asked[-1].content
    elif task := _crew_task(reader, side):
        side.text = task
    return side


def answer(reader: FieldReader, span: Span) -> Side | None:
    """None also for messages that hold no answer, as those of a failed call."""
    if not (first := next(reader.spellings(span, "output"), None)):
        return None
    side = _side(span, *first, "assistant")
    if not side.text:
        last = final_messages(side.messages)
        side.text = next((each.text for each in reversed(last) if each.text), "")
        side.text = side.text or "\n".join(each.content for each in last).strip()
    return side if side.text else None


def final_messages(messages: list[Message]) -> list[Message]:
    """The answer that a transcript ends with. A tool may have had the last word."""
    last = max((at for at, each in enumerate(messages) if each.role != "assistant"), default=-1)
    return messages[last + 1 :] or [each for each in messages[-1:] if each.role == "tool"]


def strings_in(text: str) -> Iterator[str]:
    """A text itself, or the strings of its JSON."""
    pending = [parsed(text)]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict | list):
            pending += reversed(value.values() if isinstance(value, dict) else value)


def _side(span: Span, key: Key, recorded: str, role: str) -> Side:
    text = unquoted(key, recorded)
    value = parsed(text)
    if isinstance(value, dict) and value.keys() >= {"raw", "agent"}:  # a CrewAI task's output
        return Side(span, recorded, as_text(value["raw"]) or "", messages_in(recorded, role), ("raw",))
    members: list[str] = []
    side = Side(span, recorded, text)
    for _ in range(_MAX_WRAPPERS):
        if messages := messages_in(as_text(value) if members else side.text, role):
            return Side(span, recorded, "", messages, tuple(members))
        if isinstance(value, str):
            return Side(span, recorded, value, [], tuple(members))
        if not (name := _argument(value) or _member(value, role, span.kind == "workflow" or bool(members))):
            break
        members.append(name)
        value = value[name]
        while isinstance(value, list) and len(value) == 1:
            value = value[0]
        if name in ("args", "kwargs", "inputs", "outputs"):
            side = Side(span, recorded, as_text(value) or "", [], tuple(members))
    return side


def _argument(value: Any) -> str | None:
    """Decorators record a function's `args` and `kwargs`, or its `inputs` or `outputs` beside them."""
    if not isinstance(value, dict) or "kwargs" not in value:
        return None
    filled = [name for name in ("inputs", "outputs", "args", "kwargs") if value.get(name)]
    return None if filled == ["args", "kwargs"] else next(iter(filled), None)


def _member(value: Any, role: str, is_state: bool) -> str | None:
    """An application's own JSON, and a request of several parts, stay whole."""
    if not isinstance(value, dict):
        return None
    if not is_state:  # but for a completion's request and response
        is_completion = value.keys() == {"prompts"} or value.keys() & {"usage", "llm_output"}
        return next(
            (name for name in ("prompts", "choices", "generations") if is_completion and name in value), None
        )
    names = _QUESTIONS if role == "user" else ANSWERS
    found = next(
        (name for name in names if value.get(name) and isinstance(value[name], str | dict | list)), None
    )
    rest = [name for name, inner in value.items() if inner and isinstance(inner, str | dict | list)]
    if role == "user" and not all(name == found or _STATE.fullmatch(name) for name in rest):
        return None
    return found


def _crew_task(reader: FieldReader, side: Side) -> str | None:
    """CrewAI records the agent's objects as its input, and the task with its output."""
    given = parsed(side.recorded)
    if not isinstance(given, dict) or not given.keys() >= {"agent", "context", "tools"}:
        return None
    done = parsed(reader.text(side.span, "output"))
    return as_text(done.get("description")) if isinstance(done, dict) else None

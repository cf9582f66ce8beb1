"""Which spans of a trace hold the user's question, the answer, and the conversation that led to it."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from traceeval.content import sides
from traceeval.content.fields import FieldReader
from traceeval.content.messages import parsed
from traceeval.content.sides import Side, strings_in
from traceeval.schema.mapping import builtin
from traceeval.schema.spans import MAX_DURATION_NS, Span

# These can cost money, and can call a model themselves, but do not answer the user.
_SIDE_KINDS = ("embedding", "tool", "retrieval")
# The share of their words that an answer and its edited form have in common, at least.
_ALIKE = 0.5
_MAX_DEPTH = 200
_MAX_TITLE_WORDS, _MIN_ANSWER_WORDS = 12, 3
_VERDICTS = {"verdict", "score", "grade", "rating", "quality", "feedback", "passed", "safe", "flagged"}


@dataclass
class Call:
    """One model call, as its own span and then the wrappers around it tell it."""

    reader: FieldReader
    spans: list[Span]

    @cached_property
    def asked(self) -> Side | None:
        return next(filter(None, (sides.question(self.reader, span) for span in self.spans)), None)

    @cached_property
    def told(self) -> Side | None:
        return next(filter(None, (sides.answer(self.reader, span) for span in self.spans)), None)

    @property
    def span(self) -> Span:
        return self.spans[0]

    @property
    def tool_arguments(self) -> list[str]:
        messages = self.told.messages if self.told else []
        return [call["arguments"] or "" for message in messages for call in message.calls]

    def gave(self, text: str) -> bool:
        """Whether the text is this call's structured output."""
        return self.told is not None and parsed(text) in map(parsed, [self.told.text, *self.tool_arguments])

    def quotes(self, question: Side) -> bool:
        longest = max(strings_in(question.text), key=len, default="")
        return self.asked is not None and _spaced(longest) in _spaced(self.asked.whole)


@dataclass
class Exchange:
    asked: Side | None
    told: Side | None
    call: Call | None
    """The call that answered, or was to."""
    prompt: Side | None
    """That call's conversation."""
    holders: list[Span]
    """The top span and the workflows around the call, from the outside in."""
    is_mixed: bool = False
    """Nothing ties the question to the answer."""


class Trace:
    """The spans under `top`, in time order and outer spans first."""

    def __init__(self, reader: FieldReader, spans: list[Span], top: Span | None) -> None:
        self.reader, self.spans, self.top = reader, spans, top
        self._by_id = {span.span_id: span for span in spans if span.span_id}
        self.calls = self._calls()

    def ancestors(self, span: Span) -> list[Span]:
        """From the inside out. Parents may form a cycle."""
        found: dict[str, Span] = {}
        parent = span.parent_id
        while (
            parent in self._by_id
            and parent != span.span_id
            and parent not in found
            and len(found) < _MAX_DEPTH
        ):
            found[parent] = self._by_id[parent]
            parent = found[parent].parent_id
        return list(found.values())

    def under(self, outer: Span) -> list[Span]:
        """The span and its descendants."""
        children: dict[str, list[Span]] = {}
        for span in self.spans:
            children.setdefault(span.parent_id, []).append(span)
        found = [outer]
        for span in found:
            found += children.pop(span.span_id, []) if span.span_id else []
        inside = set(map(id, found))
        return [span for span in self.spans if id(span) in inside]

    def exchange(self) -> Exchange:
        told = self._told([self.top] if self.top else [])
        giver = self._giver(told)
        anchor = giver.span if giver else self._last_step()
        holders = self._holders(anchor)
        asked = next(filter(None, (sides.question(self.reader, span) for span in holders)), None)
        if not told:
            told = self._told(holders)
            giver = self._giver(told)
        call = giver or next((each for each in self.calls if each.span is anchor), None)
        has_failed = any(span.status == "error" for span in holders)
        if call and not giver:
            is_step = (asked or has_failed) and self._was_a_step(call)
            call = None if is_step else self._commented_on(call, asked) or call
        if told and call:
            told = _as_said(told, call)
        elif call and not (call.tool_arguments and has_failed):
            told = call.told

        prompt = self._prompt(call) if call else None
        found = Exchange(asked or prompt, told, call, prompt, holders)
        if not found.asked:
            found.asked = self._any_question()
            found.is_mixed = bool(found.asked and told)
        elif call and prompt and not self._belongs(call, asked, told, giver) and self._has_several_talks():
            found.is_mixed = told is not None and found.asked.span is not told.span
            found.call = found.prompt = None
        return found

    def _belongs(self, call: Call, asked: Side | None, told: Side | None, giver: Call | None) -> bool:
        """Whether the call is tied to the sides that other spans gave."""
        if asked is None:
            return bool(giver) or told is None or told is call.told
        # A span's answer is to its own question, and the top span's to the user's.
        is_theirs = told is not None and (told.span is asked.span or told.span is self.top)
        return bool(giver and is_theirs) or call.quotes(asked)

    def _calls(self) -> list[Call]:
        """Those that may have answered, in the order in which they ended."""
        models = [span for span in self.spans if span.call_like and span.kind not in _SIDE_KINDS]
        above = {id(span): self.ancestors(span) for span in models}
        models = [span for span in models if not any(map(self._is_aside, [span, *above[id(span)]]))] or models
        wrappers = {id(outer) for span in models for outer in above[id(span)]}
        innermost = [span for span in models if id(span) not in wrappers] or models
        return [
            Call(self.reader, [span, *(outer for outer in above[id(span)] if outer.call_like)])
            for span in sorted(innermost, key=_ending)
        ]

    def _is_aside(self, span: Span) -> bool:
        kinds = {text.strip('"').lower() for _, text in self.reader.spellings(span, "kind")}
        is_guardrail = not kinds.isdisjoint(builtin()["roles"]["guardrail"])
        return span is not self.top and (span.kind in _SIDE_KINDS or is_guardrail)

    def _last_step(self) -> Span | None:
        """The last call of the last whole run. What comes after a run, such as a title, is not its answer."""
        last = self.calls[-1] if self.calls else None
        if last and last.span.status == "error":
            # Of two attempts at once, the one that failed may end later.
            twins = [each for each in self.calls if each.span.status != "error" and _is_twin(each, last)]
            return (twins or [last])[-1].span
        flows = [span for span in self.spans if span.kind == "workflow" and self._has_content(span)]
        flows = [span for span in flows if not any(map(self._is_aside, [span, *self.ancestors(span)]))]
        runs = [span for span in flows if span is not self.top and (not last or _is_whole_run(span))]
        if not runs:
            return last.span if last else None
        inside = set(map(id, self.under(max(runs, key=end_of))))
        calls = [call.span for call in self.calls if id(call.span) in inside]
        return calls[-1] if calls else max((span for span in flows if id(span) in inside), key=_beginning)

    def _has_content(self, span: Span) -> bool:
        return any(self.reader.text(span, name) for name in ("input", "output"))

    def _holders(self, anchor: Span | None) -> list[Span]:
        around = reversed([anchor, *self.ancestors(anchor)]) if anchor else []
        flows = [span for span in around if span.kind == "workflow" and span is not self.top]
        return [self.top, *flows] if self.top else flows

    def _told(self, spans: list[Span]) -> Side | None:
        return next(filter(None, (sides.answer(self.reader, span) for span in spans)), None)

    def _giver(self, told: Side | None) -> Call | None:
        """The last of the calls whose answer is most like this one."""
        if told is None:
            return None
        texts = [_words(text) for text in {told.text, *strings_in(told.text)}]
        scores = [_likeness(call, told, texts) for call in self.calls]
        best = max(reversed(range(len(scores))), key=scores.__getitem__, default=None)
        return self.calls[best] if best is not None and scores[best][0] >= _ALIKE else None

    def _was_a_step(self, call: Call) -> bool:
        """A search or a failure followed it, as after a rewriter, so the user never saw its answer."""
        if call.span.status == "error" or call.told is None or call.tool_arguments:
            return False
        later = (
            span for span in self.spans if span.start_ns >= max(end_of(call.span), call.span.start_ns + 1)
        )
        return any(
            span.kind == "retrieval" or (span.kind == "workflow" and span.status == "error") for span in later
        )

    def _commented_on(self, last: Call, asked: Side | None) -> Call | None:
        """An earlier call that answered the question, if the last only gave that a verdict or a title."""
        if not last.asked or not last.told:
            return None
        prompt = _spaced(last.asked.whole)
        for call in reversed(self.calls):
            said = _spaced(call.told.text) if call.told and not call.tool_arguments else ""
            is_quoted = call is not last and _is_remark(last.told.text, said) and said in prompt
            if is_quoted and (not asked or call.quotes(asked)) and not self._was_a_step(call):
                return call if call.asked and _opening(call.asked) != _opening(last.asked) else None
        return None

    def _prompt(self, call: Call) -> Side | None:
        """Some agents record the prompt only on the first call of their loop."""
        before = self.calls[: next(at for at, each in enumerate(self.calls) if each is call)]
        while not call.asked and before and (before[-1].tool_arguments or before[-1].span.status == "error"):
            call = before.pop()
        return call.asked

    def _any_question(self) -> Side | None:
        spans = [span for span in self.spans if span.call_like or span.kind == "workflow"]
        spans.sort(key=lambda span: span.kind in _SIDE_KINDS)
        return next(filter(None, (sides.question(self.reader, span) for span in spans)), None)

    def _has_several_talks(self) -> bool:
        return len({_opening(call.asked) for call in self.calls if call.asked}) > 1


def end_of(span: Span) -> int:
    return span.start_ns + (span.duration_ns if 0 <= span.duration_ns <= MAX_DURATION_NS else 0)


def _ending(span: Span) -> tuple[int, int]:
    return end_of(span), span.start_ns


def _beginning(span: Span) -> tuple[int, int]:
    return span.start_ns, -span.duration_ns


def _is_twin(one: Call, other: Call) -> bool:
    overlap = end_of(one.span) > other.span.start_ns
    return bool(overlap and one.asked and other.asked and one.asked.whole == other.asked.whole)


def _is_whole_run(span: Span) -> bool:
    values = span.attributes | {"$name": span.name}
    return any(
        all(
            bool(re.search(pattern.removeprefix("!"), values.get(key, "").lower())) != pattern.startswith("!")
            for key, pattern in rule.items()
        )
        for rule in builtin()["whole_runs"]
    )


def _is_remark(text: str, answer: str) -> bool:
    """Whether a text may be a judge's verdict on an answer, or its title."""
    value = parsed(text)
    if isinstance(value, dict) and _VERDICTS & value.keys() and not value.keys() & set(sides.ANSWERS):
        return len(answer.split()) > _MIN_ANSWER_WORDS and isinstance(parsed(answer), str)
    return len(text.split()) <= _MAX_TITLE_WORDS and len(answer) > 2 * len(text)


def _opening(prompt: Side) -> str:
    """What the calls of one conversation share."""
    return prompt.messages[0].content if prompt.messages else prompt.text


def _spaced(text: str) -> str:
    return " ".join(text.split())


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def _likeness(call: Call, told: Side, texts: list[set[str]]) -> tuple[float, int]:
    """The share of words in common. An answer in a workflow's state goes before a one-word verdict there."""
    if call.told is None:
        return 0, 0
    own = _words(call.told.text)
    if call.told.text == told.text or call.gave(told.recorded):
        return 2, 0
    return max(len(own & words) / max(1, len(own | words)) for words in texts), len(own)


def _as_said(told: Side, call: Call) -> Side:
    """A model's structured output stays whole, and a workflow's state gives up the model's words."""
    if told.members and call.gave(told.recorded):
        return Side(told.span, told.recorded, told.recorded)
    state = parsed(told.text)
    if told.span.kind == "workflow" and isinstance(state, dict) and call.told:
        for name, value in state.items():
            if isinstance(value, str) and value.strip() == call.told.text.strip():
                return replace(told, text=value, members=(*told.members, name))
    return told

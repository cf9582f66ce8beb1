"""A seeded week of OTLP traces, the same bytes on any machine.

Only `random()` and `getrandbits()` are drawn on, as Python keeps those stable. Times, tokens and money are
whole numbers, so the last digit of a platform's `pow` does not show.
"""

import json
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from pathlib import Path
from random import Random
from typing import Any, TextIO, TypeVar

from traceeval.common.disk import replacing
from traceeval.demo import texts
from traceeval.demo.scenarios import (
    DAYS,
    HOURS,
    RELEASES,
    SCENARIOS,
    Agent,
    Call,
    Model,
    Queue,
    Retrieval,
    Step,
    Tail,
    Tool,
)

START = datetime(2026, 6, 1, tzinfo=UTC)
PRICING_VERSION = "provider-rates-2026-06-01"

_START_MS = int(START.timestamp()) * 1000
HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
_RELEASE_MS = 3 * DAY_MS + 6 * HOUR_MS
_TRACES_PER_LINE = 20
_INTERNAL, _SERVER, _CLIENT = 1, 2, 3
_VALUE_KEYS = {str: "stringValue", bool: "boolValue", float: "doubleValue"}
_OUTPUT_KEYS = ("output.value", "gen_ai.output.messages")
_CONTENT_KEYS = ("input.value", "gen_ai.input.messages", "gen_ai.tool.call.", "retrieval.", *_OUTPUT_KEYS)

Json = dict[str, Any]
Item = TypeVar("Item")
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode


def generate_traces(seed: int = 7, traces: int = 12_000) -> Iterator[list[Json]]:
    """Each trace as the `resourceSpans` of one OTLP JSON request, in order of start."""
    random = Random(seed)
    for start_ms in start_times(random, traces):
        yield [Request(random, start_ms).run()]


def write_week(folder: Path, *, seed: int = 7, traces: int = 12_000) -> list[Path]:
    """Write one JSON-lines file per UTC day. As in a collector, a span lands in the day it ends."""
    return write_days(folder, generate_traces(seed, traces), first_day=0)


def write_days(folder: Path, traces: Iterable[list[Json]], first_day: int) -> list[Path]:
    """A week's files, from that many days after `START`."""
    paths = [folder / f"{START + timedelta(days=first_day + day):%Y-%m-%d}.jsonl" for day in range(len(DAYS))]
    batches: list[list[Json]] = [[] for _ in paths]
    with ExitStack() as stack:
        partials = [stack.enter_context(replacing(path)) for path in paths]
        files = [stack.enter_context(path.open("w", encoding="utf-8", newline="\n")) for path in partials]
        for (trace,) in traces:
            for day, part in _split_by_day(trace, first_day):
                batches[day].append(part)
                if len(batches[day]) == _TRACES_PER_LINE:
                    _flush(batches[day], files[day])
        for batch, file in zip(batches, files, strict=True):
            _flush(batch, file)
    return paths


def _flush(batch: list[Json], file: TextIO) -> None:
    if batch:
        file.write(_to_json({"resourceSpans": batch}) + "\n")
        batch.clear()


def _split_by_day(trace: Json, first_day: int) -> Iterator[tuple[int, Json]]:
    (scope,) = trace["scopeSpans"]
    days: dict[int, list[Json]] = {}
    for span in scope["spans"]:
        day = (int(span["endTimeUnixNano"]) // 10**6 - _START_MS) // DAY_MS - first_day
        days.setdefault(min(day, len(DAYS) - 1), []).append(span)
    for day, spans in days.items():
        yield day, {**trace, "scopeSpans": [{**scope, "spans": spans}]}


def start_times(random: Random, traces: int) -> list[int]:
    """Milliseconds into the week, following the daily rhythm."""
    bounds = list(accumulate(day * hour for day in DAYS for hour in HOURS))
    starts = [
        bisect_right(bounds, random.random() * bounds[-1]) * HOUR_MS + int(random.random() * HOUR_MS)
        for _ in range(traces)
    ]
    # Chance alone would seldom put a trace across midnight.
    for day in range(1, min(len(DAYS), traces)):
        starts[day] = day * DAY_MS - 150
    return sorted(starts)


def attributes(values: Json) -> list[Json]:
    return [
        {
            "key": key,
            "value": {"intValue": str(value)} if type(value) is int else {_VALUE_KEYS[type(value)]: value},
        }
        for key, value in values.items()
        if value is not None
    ]


def _messages(role: str, text: str) -> str:
    return f'[{{"role":"{role}","parts":[{{"type":"text","content":{_to_json(text)}}}]}}]'


class Request:
    """Plays one request. `now` is its clock in milliseconds; an `outcome` ends it."""

    def __init__(self, random: Random, start_ms: int) -> None:
        self.random = random
        self.release = int(start_ms >= _RELEASE_MS)
        shares = list(accumulate(scenario.shares[self.release] for scenario in SCENARIOS))
        self.scenario = SCENARIOS[bisect_right(shares, random.random() * shares[-1])]
        self.trace_id = self.new_id(128)
        self.start = self.now = start_ms
        self.gives_up_at = start_ms + self.draw(self.scenario.patience_ms)
        exchange = self.pick(self.scenario.exchanges)
        self.details = {**texts.PEOPLE[exchange.language], "order": f"A-{10_000 + random.getrandbits(16)}"}
        self.question = exchange.question.format_map(self.details)
        self.answer = exchange.answer.format_map(self.details)
        self.spans: list[Json] = []
        self.outcome: str | None = None
        self.error_type: str | None = None
        self.retries = self.input_tokens = self.output_tokens = self.nanodollars = 0
        self.cost_states: set[str] = set()

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, items: Sequence[Item]) -> Item:
        return items[int(self.random.random() * len(items))]

    def new_id(self, bits: int = 64) -> str:
        return f"{self.random.getrandbits(bits):0{bits // 4}x}"

    def draw(self, tail: Tail) -> int:
        share = self.random.random() * 0.9998 + 0.0001
        return max(1, round(tail.median * (share / (1 - share)) ** tail.spread))

    def wait(self, ms: int) -> int:
        """Let time pass, or as much of it as the user bears. Returns when the wait began."""
        began = self.now
        self.now += round(ms * self.scenario.slowdown[self.release])
        if self.now > self.gives_up_at:
            self.now, self.outcome = max(began, self.gives_up_at), "cancelled"
        return began

    def fail(self, error_type: str) -> None:
        self.outcome, self.error_type = "terminal_error", error_type

    def add(
        self,
        name: str,
        parent: str,
        began: int,
        values: Json,
        *,
        kind: int = _INTERNAL,
        span_id: str = "",
        error: str | None = None,
    ) -> None:
        """Record a span that ends now."""
        self.spans.append(
            {
                "traceId": self.trace_id,
                "spanId": span_id or self.new_id(),
                "parentSpanId": parent,
                "name": name,
                "kind": kind,
                "startTimeUnixNano": f"{_START_MS + began}000000",
                "endTimeUnixNano": f"{_START_MS + self.now}000000",
                "attributes": attributes(values),
                "status": {"message": error, "code": 2} if error else {},
            }
        )

    def run(self) -> Json:
        root = self.new_id()
        self.wait(self.draw(Tail(6, 0.3)))
        for step in self.scenario.steps:
            if not self.outcome:
                self.play(step, root)
        self.now += self.draw(Tail(12, 0.3))
        self.add_root(root)
        self.damage()
        resource = {
            "service.name": self.scenario.service,
            "service.version": RELEASES[self.release],
            "deployment.environment.name": "staging" if self.chance(0.04) else "production",
        }
        return {
            "resource": {"attributes": attributes(resource)},
            "scopeSpans": [{"scope": {"name": "shop.assistant"}, "spans": self.spans}],
        }

    def play(self, step: Step, parent: str) -> None:
        match step:
            case Queue():
                self.add("queue.wait", parent, self.wait(self.draw(step.ms)), {"app.span.kind": "queue"})
            case Retrieval():
                self.retrieve(step, parent)
            case Tool():
                if not self.use_tool(step, parent) and not self.outcome:
                    self.fail("tool_failed")
            case Call():
                self.call(step, parent, self.answer)
            case Agent():
                self.run_agent(step, parent)

    def retrieve(self, step: Retrieval, parent: str) -> None:
        values = {"gen_ai.operation.name": "retrieval"}
        names = list(texts.DOCUMENTS)
        for index in range(2):
            name = self.pick(names)
            names.remove(name)
            values[f"retrieval.documents.{index}.document.id"] = name
            content = texts.DOCUMENTS[name].format_map(self.details)
            values[f"retrieval.documents.{index}.document.content"] = content
        self.add("retrieval knowledge_base", parent, self.wait(self.draw(step.ms)), values, kind=_CLIENT)

    def use_tool(self, tool: Tool, parent: str) -> bool:
        began = self.wait(self.draw(tool.ms))
        failed = self.chance(tool.failure_rate)
        result = (texts.TOOL_ERROR if failed else texts.TOOL_RESULT).format_map(self.details)
        values = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool.name,
            "gen_ai.tool.call.arguments": texts.TOOL_ARGUMENTS.format_map(self.details),
            "gen_ai.tool.call.result": result,
            "llm.tool_call.failed": failed or None,
            "llm.tool_failure.kind": "permission_denied" if failed else None,
        }
        # Some tools report their failure under HTTP 200, so the status stays unset.
        error = result if failed and self.chance(0.6) else None
        self.add(f"execute_tool {tool.name}", parent, began, values, error=error)
        return not failed

    def run_agent(self, agent: Agent, parent: str) -> None:
        span_id, began = self.new_id(), self.now
        input_before, output_before = self.input_tokens, self.output_tokens
        for turn in range(self.draw(agent.turns)):
            tool = self.pick(agent.tools)
            if turn == 8:
                self.fail("step_limit")
            if not self.outcome:
                self.call(agent.plan, span_id, f"Next I will call {tool.name}.", history=700 * turn)
            if not self.outcome and not self.use_tool(tool, span_id) and self.chance(0.3):
                self.outcome = self.outcome or "partial"
            if self.outcome:
                break
        values = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.usage.input_tokens": self.input_tokens - input_before or None,
            "gen_ai.usage.output_tokens": self.output_tokens - output_before or None,
        }
        self.add("invoke_agent order_desk", parent, began, values, span_id=span_id)

    def call(self, call: Call, parent: str, answer: str, history: int = 0) -> None:
        """Up to three attempts, the last on the fallback. Failures come in runs."""
        tokens = self.draw(call.input_tokens) + history
        for attempt in (1, 2, 3):
            fallback = call.fallback if attempt == 3 else None
            error = None
            if self.chance(0.025 if attempt == 1 else 0.35):
                error = "timeout" if self.chance(0.65) else "rate_limited"
            marks = {"llm.attempt": attempt if attempt > 1 else None, "llm.fallback": bool(fallback) or None}
            self.retries += attempt > 1
            self.attempt(call, fallback or call.model, parent, tokens, answer, error, marks)
            if self.outcome or not error:
                return
            if attempt == 3:
                self.fail(error)
            else:
                self.wait(250 * attempt)
                if self.outcome:
                    return

    def attempt(
        self, call: Call, model: Model, parent: str, tokens: int, answer: str, error: str | None, marks: Json
    ) -> None:
        """The application's account of one model call, and inside it the SDK's span."""
        span_id = self.new_id()
        account = {"billing.call_id": f"call_{self.new_id()}", **marks}
        if not error and self.chance(0.02):
            account |= {"cost.accounting_state": "cached", "gen_ai.request.model": model.name}
            self.cost_states.add("cached")
            self.add("llm.call", parent, self.wait(self.draw(Tail(8, 0.3))), account, span_id=span_id)
            return

        output = 0 if error else self.draw(call.output_tokens)
        cached = tokens // 2 // 128 * 128 if tokens > 2048 and not error and self.chance(0.3) else 0
        if error == "timeout":
            began = self.wait(call.timeout_ms)
        elif error:
            began, tokens = self.wait(self.draw(Tail(80, 0.3))), 0
        else:
            first_token = min(call.timeout_ms, self.draw(model.first_token_ms) + tokens // 40)
            began = self.wait(first_token + output * self.draw(Tail(model.ms_per_token * 100, 0.1)) // 100)

        sdk: Json = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": model.provider,
            "gen_ai.request.model": model.name,
            "gen_ai.input.messages": _messages("user", self.question),
            "error.type": error,
        }
        answered = not error and not self.outcome
        if answered:
            sdk["gen_ai.response.id"] = f"resp_{self.new_id()}"
            sdk["gen_ai.output.messages"] = _messages("assistant", answer)

        # A cancelled or broken stream never delivers its usage.
        state = "unknown"
        if not self.outcome and not self.chance(0.01):
            state = "local" if not any(model.rates) else "estimated" if self.chance(0.03) else "billed"
            account |= {"usage.input_tokens": tokens, "usage.output_tokens": output}
            self.input_tokens += tokens
            self.output_tokens += output
            if answered:
                sdk["gen_ai.usage.input_tokens"] = tokens
                sdk["gen_ai.usage.cache_read.input_tokens"] = cached or None
                sdk["gen_ai.usage.output_tokens"] = output
                reasons = self.scenario.route_class == "reasoning"
                sdk["gen_ai.usage.reasoning.output_tokens"] = output * 3 // 4 if reasons else None
        if state in ("billed", "estimated"):
            cost = (tokens - cached) * model.rates[0] + cached * model.rates[1] + output * model.rates[2]
            self.nanodollars += cost
            account |= {
                "cost.amount": cost / 10**9,
                "cost.currency": "USD",
                "cost.pricing_version": PRICING_VERSION,
            }
        self.cost_states.add(state)
        account |= {"cost.accounting_state": state, "error.type": error}
        self.add(f"chat {model.name}", span_id, began, sdk, kind=_CLIENT, error=error)
        self.add("llm.call", parent, began, account, span_id=span_id, error=error)

    def add_root(self, span_id: str) -> None:
        if not self.outcome and self.chance(0.008):
            self.fail("invalid_output")
        outcome = self.outcome or ("policy_blocked" if self.chance(0.006) else "success")
        rated = outcome == "success" and self.chance(0.12)
        values = {
            "app.scenario": self.scenario.name,
            "app.request_id": f"req_{self.new_id(48)}",
            "app.outcome": outcome,
            "app.eval.eligible": not self.chance(0.015),
            "app.synthetic": self.chance(0.02),
            "app.user_data.deleted": self.chance(0.01),
            "app.quality_signal": ("thumbs_down" if self.chance(0.25) else "thumbs_up") if rated else None,
            "error.type": self.error_type,
            "llm.route_class": self.scenario.route_class,
            "llm.retry_count": self.retries,
            "llm.observed_cost_usd": self.nanodollars / 10**9 if self.cost_states == {"billed"} else None,
            "input.value": self.question,
            "output.value": None if outcome == "cancelled" else texts.FINAL_WORDS.get(outcome, self.answer),
        }
        name = f"POST /v1/{self.scenario.name}"
        self.add(name, "", self.start, values, kind=_SERVER, span_id=span_id, error=self.error_type)

    def damage(self) -> None:
        """What pipelines do to traces. Long ones lose their payloads more often."""
        if self.chance(0.1 if self.now - self.start >= 8000 else 0.01):
            lost = _CONTENT_KEYS if self.chance(0.4) else _OUTPUT_KEYS
            for span in self.spans:
                span["attributes"] = [item for item in span["attributes"] if not item["key"].startswith(lost)]
        if len(self.spans) > 1 and self.chance(0.003):
            self.spans.pop()  # the root
        if self.chance(0.005):
            self.spans.append(self.pick(self.spans))

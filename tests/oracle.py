"""The counting rules of docs/counting.md in plain Python, for one trace at a time.

It reads one key for each field; tests/rollup/test_dialects.py covers the others.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal, InvalidOperation
from itertools import pairwise

from tests.otlp import DAY, HOUR, MS

STATES = ("unknown", "estimated", "billed", "cached", "local")
FREE = ("cached", "local")
MODELS, NOT_MODELS = ("chat", "embeddings"), ("execute_tool", "retrieval", "queue")
BROKEN = "broken"
TOKENS = {
    "input_tokens": "gen_ai.usage.input_tokens",
    "cached_input_tokens": "gen_ai.usage.cache_read.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
}
WORKFLOW_OUTCOMES = {
    "completed": "success",
    "failed": "terminal_error",
    "abandoned": "cancelled",
    "guardrail_blocked": "policy_blocked",
}
ROOT_LABELS = {
    "app_version": "app.version",
    "request_id": "app.request_id",
    "route_class": "llm.route_class",
    "error_type": "error.type",
    "quality_signal": "app.quality_signal",
}
OPERATION, MODEL, BILLING_ID = "gen_ai.operation.name", "gen_ai.request.model", "billing.call_id"


@dataclass
class Prices:
    """Dollars per million tokens as (input, cached input, output), and dollars per unit of a currency."""

    models: dict = field(default_factory=dict)
    currencies: dict = field(default_factory=dict)

    def estimate(self, model, tokens):
        if model not in self.models or tokens["input_tokens"] is None:
            return None
        cached = tokens["cached_input_tokens"] or 0
        counts = (tokens["input_tokens"] - cached, cached, tokens["output_tokens"] or 0)
        return rounded(sum(rate * n for rate, n in zip(self.models[model], counts, strict=True)) / 10**6)


@dataclass
class Call:
    spans: list  # the account first
    timer: object  # the span that times it, if one does
    model: str | None
    tokens: dict
    state: str  # or "covered"
    cost: Decimal | None
    billed: bool
    is_call: bool  # false for a paid tool, and for a wrapper that only holds its calls' tokens or cost


def roots(spans, prices=None, margin_ns=HOUR):
    traces = defaultdict(list)
    for span in spans:
        traces[span.trace_id].append(span)
    return {key: roll_up(trace, prices or Prices(), margin_ns) for key, trace in traces.items()}


def roll_up(delivered, prices, margin_ns):
    spans = list({span.span_id: span for span in delivered}.values())
    root = find_root(spans)
    if root:
        end = root.end_ns if possible(root) else root.start_ns
        spans = [span for span in spans if root.start_ns - margin_ns <= span.start_ns <= end + margin_ns]
    said = root.attributes if root else {}
    completed = bool(root) and possible(root)
    start_ns = root.start_ns if root else min(span.start_ns for span in spans)
    tree = Tree(spans)
    calls = count_calls(tree, prices)
    made = [call for call in calls if call.is_call]
    timed = [call.timer for call in calls if call.timer]
    eligible = claims(delivered, "app.eval.eligible")
    return {
        "trace_id": spans[0].trace_id,
        "started_at": datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=start_ns // 1000),
        "root_name": root and root.name,
        "service": root and root.resource["service.name"],
        "environment": spans[0].resource.get("deployment.environment.name"),
        **{column: said.get(key) for column, key in ROOT_LABELS.items()},
        "scenario": said.get("app.scenario") or said.get("llm.operation"),
        "secondary_scenarios": sorted(set(said.get("app.secondary_scenarios", []))),
        "models": sorted({call.model for call in calls if call.model}),
        "completed": completed,
        "outcome": outcome(root) if completed else None,
        "retry_count": said.get("llm.retry_count", retries(calls) if made else None),
        "used_fallback": used_fallback(delivered, calls),
        "failed_tool_calls": failed_tool_calls(spans),
        "end_to_end_latency_ms": root.duration_ns // MS if completed else None,
        "model_latency_ms": covered_ms(timed),
        "retrieval_latency_ms": covered_ms(doing(spans, "retrieval")),
        "tool_latency_ms": covered_ms(doing(spans, "execute_tool")),
        "queue_wait_ms": said.get("app.queue_wait_ms", covered_ms(doing(spans, "queue"))),
        "max_model_call_ms": max((span.duration_ns // MS for span in timed), default=None),
        "span_count": len(spans),
        "model_calls": None if not made and "llm.observed_cost_usd" in said else len(made),
        **{column: known_sum(call.tokens.get(column) for call in calls) for column in TOKENS},
        **money(calls, said),
        "eval_eligible": all(eligible) if eligible else None,
        "synthetic_traffic": max(claims(delivered, "app.synthetic"), default=None),
        "deleted_user_data": max(claims(delivered, "app.user_data.deleted"), default=None),
        "root_input_available": any(
            span.attributes.get("input.value") for span in spans if span is root or call_like(span)
        ),
        "sample_weight": said.get("SampleRate"),
    }


def find_root(spans):
    if parentless := [span for span in spans if not span.parent_id]:
        return min(parentless, key=in_time)
    ids = {span.span_id for span in spans}
    orphans = [span for span in spans if span.parent_id not in ids]
    if len(orphans) == 1:
        (orphan,) = orphans
        if orphan.kind in ("server", "consumer") or orphan.attributes.keys() & {
            "app.scenario",
            "llm.operation",
        }:
            return orphan
    return None


def outcome(root):
    said = root.attributes
    if "app.outcome" in said:
        return said["app.outcome"]
    if workflow := said.get("llm.workflow.outcome"):
        return WORKFLOW_OUTCOMES.get(workflow, workflow)
    failed = root.status == "error" or "error" in said.get("gen_ai.response.finish_reasons", [])
    return "terminal_error" if failed else "success"


class Tree:
    """Each span's ancestors, nearest first. The spans of a cycle lose their parents."""

    def __init__(self, spans):
        self.spans = spans
        by_id = {span.span_id: span for span in spans}

        def climb(span, stop=()):
            above = {}
            while span.span_id not in stop and span.parent_id in by_id and span.parent_id not in above:
                span = by_id[span.parent_id]
                above[span.span_id] = span
            return above

        cycles = {span.span_id for span in spans if span.span_id in climb(span)}
        self._above = {span.span_id: climb(span, cycles) for span in spans}

    def above(self, span):
        return list(self._above[span.span_id].values())

    def below(self, span):
        return [other for other in self.spans if span.span_id in self._above[other.span_id]]

    def innermost(self, spans, has):
        """Rule 2: the spans that have something which none of their descendants has."""
        return [span for span in spans if has(span) and not any(map(has, self.below(span)))]

    def outermost_first(self, spans):
        return sorted(spans, key=lambda span: (len(self.above(span)), span.span_id))

    def billing_id(self, span):
        return first(BILLING_ID, [span, *self.above(span)])


def count_calls(tree, prices):
    spans = list(filter(call_like, tree.spans))
    amounts = {span.span_id: amount(span, prices) for span in spans}

    def paid(span):
        return amounts.get(span.span_id) not in (None, BROKEN)

    def paid_below(span):
        return any(map(paid, tree.below(span)))

    # Rule 2. An account counts whatever is below it.
    accounts = [span for span in spans if BILLING_ID in span.attributes]
    counters = [span for span in accounts if tokens(span)] + tree.innermost(spans, tokens)
    payers = [
        span
        for span in spans
        if (paid(span) or declared(span) in FREE) and (span in accounts or not paid_below(span))
    ]
    leaves = tree.innermost(spans, call_like)
    covers = [span for span in counters + payers if not tree.billing_id(span) and not paid_below(span)]

    # Rule 1, and one call for one response id.
    account_of = {response(span): tree.billing_id(span) for span in spans if tree.billing_id(span)}
    groups = defaultdict(list)
    for span in sorted(tree.outermost_first(spans), key=lambda span: span not in accounts):
        if tree.billing_id(span) or span in counters + payers + leaves:
            groups[tree.billing_id(span) or account_of.get(response(span)) or response(span)].append(span)

    calls = []
    for group in groups.values():
        head = group[0]
        copies = [span for span in group if span in accounts]
        inner = [span for span in group if span not in accounts]
        used = {
            column: filled_in(copies, inner, counters, lambda span, column=column: tokens(span).get(column))
            for column in TOKENS
        }
        if (used["cached_input_tokens"] or 0) > (used["input_tokens"] or 0) and used[
            "input_tokens"
        ] is not None:
            used["input_tokens"] += used["cached_input_tokens"]

        # The first copy with an amount decides. What is said after it describes some other amount.
        claim = next((span for span in copies if "cost.amount" in span.attributes), None)
        heard = group[: group.index(claim) + 1] if claim else group
        state = next(filter(None, map(declared, heard)), None)
        if claim:
            cost = amounts[claim.span_id]
        else:
            cost = filled_in([], inner, payers, lambda span: amounts[span.span_id] if paid(span) else None)
            spoiled = [span for span in inner if amounts[span.span_id] == BROKEN]
            # A zero is explained when the call is said to be free.
            if cost is None and any(
                state not in FREE or parse(span.attributes["cost.amount"]) != 0 for span in spoiled
            ):
                cost = BROKEN

        main = head if copies else next((span for span in group if kind(span) in MODELS), head)
        model = first(MODEL, group)
        whole = used["output_tokens"] is not None or kind(main) != "chat"
        charged = charge(state, cost, bool(claim), prices.estimate(model, used) if whole else None)
        covered = any(span in covers for span in tree.above(head)) or (not copies and paid_below(head))
        if covered and cost in (None, BROKEN) and charged[0] not in FREE:
            charged = ("covered", None, False)
        is_call = bool(copies) or (
            any(span in leaves for span in group)
            and (used["input_tokens"] is not None or kind(main) not in NOT_MODELS)
        )
        # A whole request is not a model's time.
        times = kind(main) in MODELS or (main.parent_id and (copies or not kind(main)))
        timer = main if is_call and times and possible(main) else None
        calls.append(Call([main, *group], timer, model, used, *charged, is_call))
    return sorted(calls, key=lambda call: in_time(call.spans[0]))


def filled_in(copies, inner, counted, read):
    """What the first copy says; else the sum over the other counted spans, once for each response."""
    for span in copies:
        if read(span) is not None:
            return read(span)
    once = {response(span): span for span in reversed(inner) if span in counted}
    return known_sum(map(read, once.values()))


def response(span):
    """A cached answer repeats the response id of the call that made it."""
    said = span.attributes.get("gen_ai.response.id")
    return ("response", said) if said and declared(span) != "cached" else span.span_id


def charge(state, amount, has_id, estimate):
    """A call's state, its amount, and whether that is a billed one."""
    if state == "unknown" or amount == BROKEN:
        return "unknown", None, False
    if state in FREE:
        return state, amount or Decimal(0), has_id or not amount
    if amount is not None:
        state = state or ("billed" if has_id else "estimated")
        return state, amount, state == "billed"
    return ("unknown", None, False) if estimate is None else ("estimated", estimate, False)


def money(calls, said):
    total, state = parse(said.get("llm.observed_cost_usd")), said.get("cost.accounting_state")
    if total not in (None, BROKEN) and (total > 0 or state):
        state = state or "billed"
        billed = total if state in ("billed", "cached", "local") else None
        estimated = total if state == "estimated" else None
    else:
        state = min(
            (call.state for call in calls if call.state in STATES), key=STATES.index, default="unknown"
        )
        billed = known_sum(call.cost for call in calls if call.billed)
        estimated = known_sum(call.cost for call in calls if not call.billed)
    return {
        "billed_cost_usd": billed,
        "estimated_cost_usd": estimated,
        "total_cost_usd": None if state == "unknown" else known_sum([billed, estimated]),
        "cost_state": state,
    }


def after_failures(calls):
    """Each call that starts after the one before it has failed, with that one."""
    return [
        (failed, call)
        for failed, call in pairwise(call for call in calls if call.is_call)
        if failed.timer and call.timer and failed.timer.status == "error"
        if failed.timer.end_ns <= call.timer.start_ns
    ]


def retries(calls):
    followers = [call for _, call in after_failures(calls)]
    return sum(
        first("llm.retry_count", call.spans)
        or call in followers
        or any(span.attributes.get("llm.attempt", 1) > 1 for span in call.spans)
        for call in calls
    )


def used_fallback(delivered, calls):
    said = claims(delivered, "llm.fallback")
    switched = any(a.model and b.model and a.model != b.model for a, b in after_failures(calls))
    return (any(said) or switched) if said or any(call.is_call for call in calls) else None


def failed_tool_calls(spans):
    """A failed tool span directly around another is the same failure."""
    failed = [
        span for span in spans if span.attributes.get(OPERATION) == "execute_tool" and span.status == "error"
    ]
    return len({span.span_id for span in failed} - {span.parent_id for span in failed})


def covered_ms(spans):
    total = reached = 0
    for span in sorted(spans, key=in_time):
        total += max(0, span.end_ns - max(span.start_ns, reached))
        reached = max(reached, span.end_ns)
    return total // MS if spans else None


def kind(span):
    return span.attributes.get(OPERATION, "chat" if MODEL in span.attributes else None)


def call_like(span):
    said = span.attributes
    usage = said.keys() & {BILLING_ID, "cost.amount", TOKENS["input_tokens"], TOKENS["output_tokens"]}
    return bool(kind(span) in MODELS or usage or (declared(span) and "llm.observed_cost_usd" not in said))


def tokens(span):
    counts = {column: span.attributes[key] for column, key in TOKENS.items() if key in span.attributes}
    return counts if counts.get("input_tokens") or counts.get("output_tokens") else {}


def declared(span):
    return span.attributes.get("cost.accounting_state")


def amount(span, prices):
    """In dollars. None if there is none, and BROKEN if it cannot be used."""
    value = parse(span.attributes.get("cost.amount"))
    rate = ({"USD": 1} | prices.currencies).get(span.attributes.get("cost.currency", "USD"))
    if value in (None, BROKEN):
        return value
    if (value == 0 and not declared(span)) or (value and not rate):
        return BROKEN
    return None if declared(span) == "unknown" else rounded(value * (rate or 0))


def parse(value):
    if value is None:
        return None
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return BROKEN
    return rounded(number) if number.is_finite() and number >= 0 else BROKEN


def rounded(number):
    return number.quantize(Decimal("1e-12"), ROUND_HALF_UP)


def known_sum(values):
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def first(key, spans):
    return next((span.attributes[key] for span in spans if key in span.attributes), None)


def claims(spans, key):
    return [span.attributes[key] for span in spans if key in span.attributes]


def doing(spans, operation):
    return [span for span in spans if span.attributes.get(OPERATION) == operation and possible(span)]


def possible(span):
    return 0 <= span.duration_ns <= 30 * DAY


def in_time(span):
    return span.start_ns, span.span_id

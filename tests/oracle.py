"""The counting rules of docs/counting.md in plain Python, for one trace at a time.

It reads one key for each field; tests/rollup/test_dialects.py covers the others.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal, InvalidOperation
from fractions import Fraction
from itertools import pairwise, takewhile

from tests.otlp import DAY, HOUR, MS

STATES = ("unknown", "estimated", "billed", "cached", "local")
FREE = ("cached", "local")
MODELS, NOT_MODELS = ("chat", "embeddings"), ("execute_tool", "retrieval", "rerank", "queue")
SIDE_WORK = ("embeddings", "retrieval", "rerank")
COMPARED = ("input_tokens", "output_tokens")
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
LABELS = {"user_id": "user.id", "session_id": "session.id", "prompt_version": "llm.prompt_template.version"}
FIRST_TOKEN = "ai.response.msToFirstChunk"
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
    may_answer: bool
    first_token_ns: int | None
    is_rest: bool


@dataclass
class Told:
    """What the spans of one call say."""

    spans: list
    main: object
    has_id: bool
    has_leaf: bool
    tokens: dict
    claim: object
    state: str | None
    cost: Decimal | str | None
    broken: list
    covered: bool

    def fill_in(self, other):
        self.spans = self.spans + other.spans
        self.tokens = {name: other.tokens[name] if own is None else own for name, own in self.tokens.items()}
        self.covered |= other.covered
        if self.cost is None and not self.broken:
            self.state, self.cost, self.broken = self.state or other.state, other.cost, other.broken


def roots(spans, prices=None, margin_ns=HOUR):
    traces = defaultdict(list)
    for span in spans:
        traces[span.trace_id].append(span)
    return {key: roll_up(trace, prices or Prices(), margin_ns) for key, trace in traces.items()}


def roll_up(delivered, prices, margin_ns):
    spans = list(
        {span.span_id: replace(span, attributes=dict(span.attributes)) for span in delivered}.values()
    )
    root, strays = find_root(spans), []
    if root:
        end = root.end_ns if possible(root) else root.start_ns
        strays = [span for span in spans if not root.start_ns - margin_ns <= span.start_ns <= end + margin_ns]
        spans = [span for span in spans if span not in strays]
    said = root.attributes if root else {}
    completed = bool(root) and possible(root)
    start_ns = root.start_ns if root else min(span.start_ns for span in spans)
    tree = Tree(spans, root)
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
        "scenario": said.get("app.scenario") or said.get("llm.operation") or (root and root.name),
        "secondary_scenarios": sorted(set(said.get("app.secondary_scenarios", []))),
        "models": sorted({call.model for call in calls if call.model and not call.is_rest}),
        "completed": completed,
        "outcome": outcome(root) if completed else None,
        "retry_count": said.get("llm.retry_count", retries(calls) if made else None),
        "used_fallback": used_fallback(delivered, calls),
        "failed_tool_calls": failed_tool_calls(spans),
        "end_to_end_latency_ms": root.duration_ns // MS if completed else None,
        "model_latency_ms": covered_ms(timed),
        "retrieval_latency_ms": covered_ms(doing(spans, "retrieval") + doing(spans, "rerank")),
        "tool_latency_ms": covered_ms(doing(spans, "execute_tool")),
        "queue_wait_ms": said.get("app.queue_wait_ms", covered_ms(doing(spans, "queue"))),
        "max_model_call_ms": max((span.duration_ns // MS for span in timed), default=None),
        "span_count": len(spans),
        "model_calls": None if not made and "llm.observed_cost_usd" in said else len(made),
        **{column: known_sum(call.tokens.get(column) for call in calls) for column in TOKENS},
        **money(calls, said, any(is_stray_call(span, spans) for span in strays)),
        "eval_eligible": all(eligible) if eligible else None,
        "synthetic_traffic": max(claims(delivered, "app.synthetic"), default=None),
        "deleted_user_data": max(claims(delivered, "app.user_data.deleted"), default=None),
        "root_input_available": any(
            span.attributes.get("input.value")
            for span in spans
            if span is root or call_like(span) or kind(span) == "invoke_agent"
        ),
        "sample_weight": said.get("SampleRate"),
        **{column: label(tree, root, key) for column, key in LABELS.items()},
        "time_to_first_token_ms": time_to_first_token(calls, start_ns) if completed else None,
    }


def label(tree, root, key):
    having = [span for span in tree.spans if key in span.attributes]
    ranked = ((span is not root, tree.depth(span), span.start_ns, span.attributes[key]) for span in having)
    return min(ranked, default=[None])[-1]


def time_to_first_token(calls, start_ns):
    """To the first token of the last call to end."""
    answers = [call for call in calls if call.may_answer]
    last = max(
        answers,
        key=lambda call: (
            call.spans[0].start_ns + (call.timer.duration_ns if call.timer else 0),
            call.first_token_ns or 0,
        ),
        default=None,
    )
    if last and last.first_token_ns and last.first_token_ns >= start_ns:
        return (last.first_token_ns - start_ns) // MS
    return None


def is_stray_call(span, in_reach):
    ids = (BILLING_ID, "gen_ai.response.id")
    counted = list(filter(call_like, in_reach))
    return call_like(span) and not any(span.attributes.get(key) in claims(counted, key) for key in ids)


def find_root(spans):
    if parentless := [span for span in spans if not span.parent_id]:
        return min(parentless, key=in_time)
    ids = {span.span_id for span in spans}
    orphans = [span for span in spans if span.parent_id not in ids]
    if len(orphans) == 1:
        (orphan,) = orphans
        has_scenario = orphan.attributes.keys() & {"app.scenario", "llm.operation"}
        if orphan.kind in ("server", "consumer") or has_scenario or kind(orphan) == "invoke_agent":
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
    """Each span's ancestors, and each call-like span's wrapper. The spans of a cycle lose their parents."""

    def __init__(self, spans, root=None):
        self.spans = spans
        by_id = {span.span_id: span for span in spans}

        def climb(span, stop=()):
            above = {}
            while span.span_id not in stop and span.parent_id in by_id and span.parent_id not in above:
                span = by_id[span.parent_id]
                above[span.span_id] = span
            return above

        cycles = {span.span_id for span in spans if span.span_id in climb(span)}
        self.ancestors = {span.span_id: list(climb(span, cycles).values()) for span in spans}
        self.call_like = list(filter(call_like, spans))
        self.wrappers, self.aside = {}, set()
        for span in self.call_like:
            between = list(
                takewhile(
                    lambda other: other is not root and not call_like(other), self.ancestors[span.span_id]
                )
            )
            self.wrappers[span.span_id] = next(filter(call_like, self.ancestors[span.span_id]), None)
            if any(kind(other) in ("execute_tool", "retrieval", "rerank", "guardrail") for other in between):
                self.aside.add(span.span_id)

    def depth(self, span):
        return len(self.ancestors[span.span_id])

    def above(self, span):
        wrapper = self.wrappers[span.span_id]
        return [wrapper, *self.above(wrapper)] if wrapper else []

    def below(self, span):
        return [other for other in self.call_like if span in self.above(other)]

    def children(self, span):
        return [other for other in self.call_like if self.wrappers[other.span_id] is span]

    def innermost(self, spans, has):
        """Rule 2: the spans that have something which none of their descendants has."""
        return [span for span in spans if has(span) and not any(map(has, self.below(span)))]

    def outermost_first(self, spans):
        return sorted(spans, key=lambda span: (self.depth(span), span.span_id))

    def billing_id(self, span):
        return first(BILLING_ID, [span, *self.above(span)])


def set_other_work_apart(tree):
    def is_side_work(span, wrapper):
        return kind(span) in SIDE_WORK and (
            kind(wrapper) not in SIDE_WORK or (kind(span) == "embeddings") != (kind(wrapper) == "embeddings")
        )

    def is_aside(span, wrapper):
        return (
            is_side_work(span, wrapper)
            or span.span_id in tree.aside
            or kind(span) in ("execute_tool", "guardrail")
        )

    def is_apart(span, wrapper):
        siblings = tree.children(wrapper)
        if kind(wrapper, True) != "chat":
            generates = kind(wrapper) != "embeddings" and count(wrapper, "output_tokens")
            has_calls = any(tokens(other) and not is_side_work(other, wrapper) for other in siblings)
            return generates and is_side_work(span, wrapper) and not has_calls
        summed = known_sum(count(other, "input_tokens") for other in siblings if not is_aside(other, wrapper))
        models = {each.attributes.get(MODEL) for each in (span, wrapper)}
        used = [
            count(span, "input_tokens"),
            summed,
            count(span, "output_tokens"),
            count(wrapper, "output_tokens"),
        ]
        is_other_model = tokens(span) and len(models - {None}) == 2 and None not in used
        differs = count(wrapper, "input_tokens") not in (None, 0, *used[:2]) and used[2] != used[3]
        return is_aside(span, wrapper) or (is_other_model and differs)

    linked = [(span, tree.wrappers[span.span_id]) for span in tree.call_like if tree.wrappers[span.span_id]]
    for span in [
        span for span, wrapper in linked if is_apart(span, wrapper) and not tree.billing_id(wrapper)
    ]:
        tree.wrappers[span.span_id] = None
        tree.aside.add(span.span_id)


def fill_in_from_wrappers(tree):
    """A call takes what only the span around it says."""
    for span in sorted(tree.call_like, key=lambda span: len(tree.above(span))):
        wrapper, said = tree.wrappers[span.span_id], span.attributes
        is_repeated = wrapper and kind(span, True) in MODELS and kind(span, True) == kind(wrapper, True)
        if not is_repeated or span.span_id in tree.aside:
            continue
        if MODEL in wrapper.attributes:
            said.setdefault(MODEL, wrapper.attributes[MODEL])
        at = first_token_ns(wrapper)
        if first_token_ns(span) is None and at and span.start_ns <= at <= span.end_ns:
            said[FIRST_TOKEN] = Fraction(at - span.start_ns, MS)
        own, outer = ([count(each, name) for name in COMPARED] for each in (span, wrapper))
        unseen = count(span, "cached_input_tokens") is None and count(wrapper, "cached_input_tokens")
        if None not in own + outer and own[1] == outer[1] and outer[0] - own[0] in (0, unseen):
            said[TOKENS["input_tokens"]] = outer[0]
            for key in wrapper.attributes.keys() & TOKENS.values():
                said.setdefault(key, wrapper.attributes[key])


def put_calls_under_their_agents(tree):
    offers = []
    for agent in tree.call_like:
        if (
            kind(agent) == "invoke_agent"
            and tokens(agent)
            and BILLING_ID not in agent.attributes
            and not tree.children(agent)
        ):
            said = agent.attributes.get("gen_ai.response.id", object())
            calls = [
                span
                for span in tree.children(tree.wrappers[agent.span_id])
                if kind(span, True) == "chat"
                if (agent.start_ns <= span.start_ns and span.end_ns <= agent.end_ns)
                or span.attributes.get("gen_ai.response.id") == said
            ]
            shares = [span.attributes.get("gen_ai.response.id") == said for span in calls]
            sums = [(known_sum(count(span, name) for span in calls), count(agent, name)) for name in COMPARED]
            if any(shares) or all(summed is not None and summed == own for summed, own in sums):
                offers += [
                    ((not same, -agent.start_ns, agent.span_id), span, agent)
                    for span, same in zip(calls, shares, strict=True)
                ]
    for _, span, agent in sorted(offers, key=lambda offer: offer[0], reverse=True):
        tree.wrappers[span.span_id] = agent


def responses_of(spans, rests):
    """By span id. A shared response id holds for spans that overlap in time or agree in their counts."""
    groups, found = defaultdict(list), {}
    for span in sorted(spans, key=in_time):
        groups[span.span_id if span in rests else response(span)].append(span)
    for said, group in groups.items():
        bursts, burst, reached = [], 0, 0
        for span in group:
            burst += span.start_ns >= reached and bool(tokens(span))
            reached = max(reached, span.start_ns + (max(span.duration_ns, 1) if possible(span) else 1))
            bursts.append(burst)
        counts = [[count(span, name) for name in COMPARED] if tokens(span) else object() for span in group]
        alike = [bursts[counts.index(own)] for own in counts]
        for span, own in zip(group, bursts, strict=True):
            found[span.span_id] = (
                said,
                min(first for first, other in zip(alike, bursts, strict=True) if other == own),
            )
    return found


def count_calls(tree, prices):
    set_other_work_apart(tree)
    fill_in_from_wrappers(tree)
    put_calls_under_their_agents(tree)
    spans = tree.call_like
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

    # The outermost parent whose cost is more than its descendants' counts with the difference.
    def rest(span):
        below = tree.below(span)
        if not (paid(span) and paid_below(span)) or any(map(tree.billing_id, [span, *below])):
            return None
        more = amounts[span.span_id] - sum(
            amounts[other.span_id] for other in below if other in payers and paid(other)
        )
        return more if more > Decimal("0.000001") else None

    rests = [span for span in spans if rest(span) and not any(map(rest, tree.above(span)))]
    amounts |= {span.span_id: rest(span) for span in rests}
    payers, covers = payers + rests, covers + rests

    # Rule 1, and one call for one response.
    members = [span for span in spans if tree.billing_id(span) or span in counters + payers + leaves]
    responses = responses_of(members, rests)
    account_of = {responses[span.span_id]: tree.billing_id(span) for span in members if tree.billing_id(span)}
    groups = defaultdict(list)
    for span in sorted(tree.outermost_first(members), key=lambda span: span not in accounts):
        said = responses[span.span_id]
        groups[tree.billing_id(span) or account_of.get(said) or said].append(span)

    def filled_in(copies, inner, counted, read, zeros_last=False):
        """What the first copy says; else the sum over the other counted spans, once for each response."""
        for span in copies:
            if read(span) is not None:
                return read(span)
        once = {
            responses[span.span_id]: read(span)
            for span in sorted(inner, key=lambda span: zeros_last and not read(span))[::-1]
            if span in counted and read(span) is not None
        }
        return known_sum(once.values())

    def told(group):
        head = group[0]
        copies = [span for span in group if span in accounts]
        inner = [span for span in group if span not in accounts]
        used = {
            column: filled_in(
                copies,
                inner,
                counters,
                lambda span, column=column: tokens(span).get(column),
                column not in COMPARED,
            )
            for column in TOKENS
        }
        # The first copy with an amount decides. What is said after it describes some other amount.
        claim = next((span for span in copies if "cost.amount" in span.attributes), None)
        state = next(filter(None, map(declared, group[: group.index(claim) + 1] if claim else group)), None)
        broken = [span for span in inner if amounts[span.span_id] == BROKEN]
        cost = filled_in([], inner, payers, lambda span: amounts[span.span_id] if paid(span) else None)
        main = head if copies else next((span for span in group if kind(span, True) in MODELS), head)
        covered = any(span in covers for span in tree.above(head)) or (not copies and paid_below(head))
        has_leaf = any(span in leaves for span in group)
        return Told(
            group,
            main,
            bool(copies),
            has_leaf,
            used,
            claim,
            state,
            amounts[claim.span_id] if claim else cost,
            broken,
            covered,
        )

    calls = [
        as_call(each, tree, prices, rests) for each in told_once([told(group) for group in groups.values()])
    ]
    return sorted(calls, key=lambda call: in_time(call.spans[0]))


def told_once(calls):
    """Of two instrumentors' spans for one call, the outer only fills in what the inner lacks."""
    pool = [
        call
        for call in calls
        if not call.has_id and call.has_leaf and kind(call.main, True) in MODELS and possible(call.main)
    ]
    places, seen, reached = {}, Counter(), 0
    for span in sorted((call.main for call in pool), key=in_time):
        seen = Counter() if span.start_ns >= reached else seen
        places[span.span_id] = seen[span.scope]
        seen[span.scope] += 1
        reached = max(reached, span.start_ns + max(span.duration_ns, 1))

    def fits(inner, outer):
        times = [
            (call.main.start_ns, call.main.start_ns + max(call.main.duration_ns, 1))
            for call in (inner, outer)
        ]
        within = times[1][0] <= times[0][0] and times[0][1] <= times[1][1]
        models = {first(MODEL, call.spans) for call in (inner, outer)}
        both_failed = inner.main.status == outer.main.status == "error"
        return (
            inner.main.scope != outer.main.scope
            and kind(inner.main, True) == kind(outer.main, True)
            and within
            and (times[0] != times[1] or outer.main.span_id < inner.main.span_id)
            and (both_failed if None in models else len(models) == 1)
            and all(len({inner.tokens[name], outer.tokens[name]} - {None}) < 2 for name in COMPARED)
        )

    def order(pair):
        spans = [call.main for call in pair]
        is_unsure = any(call.tokens["input_tokens"] is None for call in pair)
        ends_differently = (spans[0].status == "error") != (spans[1].status == "error")
        return (
            is_unsure,
            ends_differently,
            abs(places[spans[0].span_id] - places[spans[1].span_id]),
            max(spans[1].duration_ns, 1) - max(spans[0].duration_ns, 1),
            spans[0].span_id,
            spans[1].span_id,
        )

    pairs = []
    for inner, outer in sorted(((a, b) for a in pool for b in pool if fits(a, b)), key=order):
        if not any(inner is taken or outer is other for taken, other in pairs):
            pairs.append((inner, outer))
    outers = [outer for _, outer in pairs]
    for inner, outer in pairs:
        if not any(inner is other for other in outers):
            inner.fill_in(outer)
    return [call for call in calls if not any(call is outer for outer in outers)]


def as_call(told, tree, prices, rests):
    main, used, cost, state = told.main, dict(told.tokens), told.cost, told.state
    if used["input_tokens"] is not None and (used["cached_input_tokens"] or 0) > used["input_tokens"]:
        used["input_tokens"] += used["cached_input_tokens"]
    # A zero is explained when the call is said to be free.
    is_unexplained = any(
        state not in FREE or parse(span.attributes["cost.amount"]) != 0 for span in told.broken
    )
    cost = BROKEN if cost is None and not told.claim and is_unexplained else cost
    model = first(MODEL, told.spans)
    whole = used["output_tokens"] is not None or kind(main, True) != "chat"
    charged = charge(state, cost, bool(told.claim), prices.estimate(model, used) if whole else None)
    if told.covered and cost in (None, BROKEN) and charged[0] not in FREE:
        charged = ("covered", None, False)
    is_call = told.has_id or (
        told.has_leaf and (used["input_tokens"] is not None or kind(main) not in NOT_MODELS)
    )
    # A whole request is not a model's time.
    times = kind(main, True) in MODELS or (
        main.parent_id and (told.has_id or kind(main, True) in (None, "guardrail"))
    )
    timer = main if is_call and times and possible(main) else None
    may_answer = (
        is_call and kind(main, True) == "chat" and main.span_id not in tree.aside and main.status != "error"
    )
    first_token = next(filter(None, map(first_token_ns, told.spans)), None)
    return Call(
        [main, *told.spans], timer, model, used, *charged, is_call, may_answer, first_token, main in rests
    )


def first_token_ns(span):
    waited = span.attributes.get(FIRST_TOKEN)
    return (
        span.start_ns + waited * MS if waited is not None and waited * MS <= span.duration_ns + MS else None
    )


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


def money(calls, said, has_strays):
    total, state = parse(said.get("llm.observed_cost_usd")), said.get("cost.accounting_state")
    if total not in (None, BROKEN) and (total > 0 or state):
        state = state or "billed"
        billed = total if state in ("billed", "cached", "local") else None
        estimated = total if state == "estimated" else None
    else:
        state = min(
            (call.state for call in calls if call.state in STATES), key=STATES.index, default="unknown"
        )
        state = "unknown" if has_strays else state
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


def kind(span, by_model=False):
    """With `by_model`, a guardrail that names a model is a chat."""
    stated = span.attributes.get(OPERATION)
    return (
        "chat"
        if MODEL in span.attributes and (not stated or (by_model and stated == "guardrail"))
        else stated
    )


def count(span, column):
    return span.attributes.get(TOKENS[column])


def call_like(span):
    said = span.attributes
    usage = said.keys() & {BILLING_ID, "cost.amount", TOKENS["input_tokens"], TOKENS["output_tokens"]}
    is_model = kind(span, True) in MODELS or (kind(span) == "rerank" and MODEL in said)
    return bool(is_model or usage or (declared(span) and "llm.observed_cost_usd" not in said))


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

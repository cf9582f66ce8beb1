"""Seeded random traces, with everything in them that instrumentation gets wrong."""

import random
from dataclasses import replace
from decimal import Decimal

from tests import oracle
from tests.otlp import DAY, HOUR, MIDNIGHT, MS, Span, hex_id

PRICES = oracle.Prices(
    {
        "large": (Decimal(3), Decimal("0.3"), Decimal(15)),
        "small": (Decimal("0.15"), Decimal("0.075"), Decimal("0.6")),
    },
    {"EUR": Decimal("1.08")},
)
PRICE_TABLE = """
models:
  - {model: large, input_mtok: 3, cache_read_mtok: 0.3, output_mtok: 15}
  - {model: small, input_mtok: 0.15, cache_read_mtok: 0.075, output_mtok: 0.6}
exchange_rates:
  - {currency: EUR, usd_per_unit: 1.08}
"""
AMOUNTS = [0.01, 0.25, "0.003", 0.019999999999999997, 0.1 + 0.2, 1e-7, 2, "0.0000000000005", 1.4e-12]
BROKEN_AMOUNTS = [0, 0.0, -0.01, float("nan"), float("inf"), "n/a"]


def traces(seed, count):
    """The spans of `count` traces, in a random order and with some delivered twice."""
    rng = random.Random(seed)
    spans = [span for number in range(count) for span in trace(rng, hex_id(f"{seed} {number}"))]
    spans += rng.sample(spans, len(spans) // 20)
    rng.shuffle(spans)
    return spans


def trace(rng, trace_id):
    size = rng.choice([1, 2, 2, 3, 3, 3, 4, 4, 5, 6, 8, 12]) if rng.random() < 0.99 else 40
    ids = [f"{rng.getrandbits(64) or 1:016x}" for _ in range(size)]
    # Each trace has habits of its own, so that some are tidy and some have every fault at once.
    habits = habits_of(rng)
    start = MIDNIGHT + rng.choice([12 * HOUR, DAY - 500 * MS, DAY, DAY + 10 * MS]) + rng.randrange(2) * 1234
    duration = rng.choice([0, 999_999, 1509 * MS, 8000 * MS + 999_999, 8000 * MS])
    if rng.random() < 0.05:
        duration = rng.choice([-5 * MS, 40 * DAY, 3 * HOUR, 2 * DAY])
    resource = {"service.name": rng.choice(["api", "worker"])}
    resource |= rng.choice([{}, {"deployment.environment.name": "production"}])
    root = Span(trace_id, ids[0], "", "request", start, duration, root_attributes(rng), resource=resource)
    root.kind, root.status = (
        rng.choice(["server", "internal", "consumer"]),
        rng.choice(["unset", "ok", "error"]),
    )
    if rng.random() < 0.15:
        root.attributes |= attributes(rng, habits)
    spans = [root]
    for span_id in ids[1:]:
        parent = spans[-1] if rng.random() < 0.3 + habits["chains"] else rng.choice(spans)
        spans.append(
            Span(
                *(trace_id, span_id, parent.span_id, "step", start + rng.randrange(-1, 8) * 250 * MS),
                rng.choice([0, 250 * MS, 600 * MS + 600_000, 2000 * MS]) if rng.random() < 0.97 else -1,
                attributes(rng, habits),
                status="error" if rng.random() < habits["errors"] else "unset",
                resource=resource,
            )
        )
    if rng.random() < 0.25:
        spans += [told_again(rng, span, spans) for span in spans[1:] if rng.random() < 0.6]
    if rng.random() < 0.1:
        spans.append(agent_beside(rng, spans))
    if rng.random() < 0.15:
        spans += work_inside(rng, rng.choice(spans), habits)
    if rng.random() < 0.05:
        spans.append(late_flag(rng, spans))
    spans = damaged(rng, spans) if rng.random() < 0.3 else spans
    # The rules do not say which of two accounts a third span with their response id belongs to.
    if len(set(oracle.claims(spans, oracle.BILLING_ID))) > 1:
        tree, owners = oracle.Tree(spans), {}
        for span in tree.call_like:
            if (owner := tree.billing_id(span)) and owners.setdefault(oracle.response(span), owner) != owner:
                del span.attributes["gen_ai.response.id"]
    return spans


def told_again(rng, span, spans):
    """By another instrumentor, in any branch, with some of its attributes."""
    said = {
        key: value
        for key, value in span.attributes.items()
        if key != oracle.BILLING_ID and rng.random() < 0.85
    }
    return replace(
        span,
        span_id=f"{rng.getrandbits(64):016x}",
        parent_id=rng.choice(spans).span_id,
        start_ns=span.start_ns + rng.choice([0, MS]),
        duration_ns=span.duration_ns - rng.choice([0, 2 * MS]),
        attributes=said,
        scope=rng.choice(["openai", "openai", "httpx"]),
    )


def work_inside(rng, call, habits):
    """A chain under a call: an embedding, a rerank, a guardrail's or tool's model, or the call once more."""
    call.attributes |= {oracle.OPERATION: "chat"}
    operations = [
        ["embeddings"],
        ["rerank"],
        ["guardrail", "chat"],
        ["execute_tool", "chat"],
        ["chat", "chat"],
    ]
    chain = [call]
    for operation in rng.choice(operations):
        said = rng.choice([attributes(rng, habits), told_again(rng, call, chain).attributes])
        said[oracle.OPERATION] = operation
        span_id = f"{rng.getrandbits(64):016x}"
        chain.append(
            replace(call, span_id=span_id, parent_id=chain[-1].span_id, name="step", attributes=said)
        )
    return chain[1:]


def late_flag(rng, spans):
    """As when a user's data is deleted long after the request."""
    said = rng.choice(
        [{"app.user_data.deleted": True}, {"app.synthetic": True}, {"app.eval.eligible": False}]
    )
    start = spans[0].start_ns + rng.choice([2 * HOUR, 14 * HOUR, 20 * DAY])
    parent, span_id = rng.choice(spans), f"{rng.getrandbits(64):016x}"
    return Span(parent.trace_id, span_id, parent.span_id, "flag", start, MS, said, resource=parent.resource)


def agent_beside(rng, spans):
    """With the totals of the root's chat calls, or the last one's response id."""
    root = spans[0]
    calls = [span for span in spans if span.parent_id == root.span_id and oracle.kind(span) == "chat"]
    said = {
        oracle.TOKENS[name]: sum(oracle.count(span, name) or 0 for span in calls) + rng.choice([0, 0, 0, 1])
        for name in oracle.COMPARED
    }
    said |= {oracle.OPERATION: "invoke_agent"} | some(rng, {"gen_ai.response.id": (0.3, ["x"])})
    span_id = f"{rng.getrandbits(64):016x}"
    return Span(
        root.trace_id,
        span_id,
        root.span_id,
        "step",
        root.start_ns - 250 * MS,
        5000 * MS,
        said,
        resource=root.resource,
    )


def habits_of(rng):
    names = ("chains", "errors", "billing", "responses", "amounts", "states", "broken", "attempts")
    return {name: rng.choice([0, 0, 0.3, 0.7]) for name in names}


def damaged(rng, spans):
    root, victim = spans[0], rng.choice(spans)
    match rng.choice(["caller", "lost", "orphan", "second root", "cycle", "late", "early"]):
        case "caller":
            root.parent_id = "f" * 16
        case "lost" if len(spans) > 1:
            return spans[1:]
        case "orphan":
            victim.parent_id = "e" * 16
        case "second root":
            victim.parent_id = ""
        case "cycle":
            victim.parent_id = rng.choice(spans).span_id
            # In a cycle no copy is the outermost.
            for span in spans:
                span.attributes.pop("gen_ai.response.id", None)
                if oracle.BILLING_ID in span.attributes:
                    span.attributes[oracle.BILLING_ID] = span.span_id
        case "late" if victim is not root:
            end = root.end_ns if oracle.possible(root) else root.start_ns
            victim.start_ns = end + rng.choice([HOUR - 1, HOUR, HOUR + 1, 5 * HOUR])
        case "early" if victim is not root:
            victim.start_ns = root.start_ns - rng.choice([HOUR - 1, HOUR, HOUR + 1, 5 * HOUR])
    return spans


def root_attributes(rng):
    choices = {
        "app.scenario": (0.6, ["support", "search"]),
        "llm.operation": (0.2, ["answer"]),
        "app.secondary_scenarios": (0.1, [["b", "a"], ["a"]]),
        "app.outcome": (0.2, ["success", "cancelled", "partial", "timed_out"]),
        "llm.workflow.outcome": (0.2, [*oracle.WORKFLOW_OUTCOMES, "stalled"]),
        "gen_ai.response.finish_reasons": (0.1, [["stop"], ["error"]]),
        "llm.observed_cost_usd": (0.1, AMOUNTS + BROKEN_AMOUNTS),
        "llm.retry_count": (0.1, [0, 3]),
        "app.queue_wait_ms": (0.1, [0, 40]),
        "user.id": (0.2, ["z"]),
        "SampleRate": (0.05, [1, 20]),
        "input.value": (0.5, ["Where is my order?", ""]),
        **dict.fromkeys(oracle.ROOT_LABELS.values(), (0.2, ["one", "two"])),
    }
    found = some(rng, choices)
    if "llm.observed_cost_usd" in found:
        found |= some(rng, {"cost.accounting_state": (0.5, oracle.STATES)})
    return found | flags(rng)


def attributes(rng, habits):
    operation = rng.choice(
        ["chat"] * 6
        + ["embeddings", "invoke_agent", "execute_tool", "retrieval", "rerank", "guardrail", "queue", None]
    )
    found = ({oracle.OPERATION: operation} if operation else {}) | flags(rng)
    found |= some(rng, dict.fromkeys(oracle.LABELS.values(), (0.15, ["a", "b", "c"])))
    if operation not in ("chat", "embeddings", "invoke_agent") and rng.random() < 0.7:
        return found
    found |= some(
        rng,
        {
            oracle.MODEL: (0.85, ["large", "large", "small", "unlisted"]),
            oracle.BILLING_ID: (habits["billing"], ["a", "b", "c", "d"]),
            "gen_ai.response.id": (habits["responses"], ["x", "y", "z"]),
            "cost.amount": (habits["amounts"] + 0.1, AMOUNTS + BROKEN_AMOUNTS * (habits["broken"] > 0.5)),
            "cost.accounting_state": (habits["states"] / 2, oracle.STATES),
            "llm.attempt": (habits["attempts"] / 2, [1, 2, 3]),
            oracle.FIRST_TOKEN: (0.4, [0, 100, 300]),
            "input.value": (0.1, ["Say hello"]),
        },
    )
    if "cost.amount" in found:
        found |= some(rng, {"cost.currency": (0.15, ["USD", "EUR", "KZT"])})
    if rng.random() < 0.7:
        counts = rng.choice(
            [
                (100, 80, 20, 5),
                (100, 0, 20, 0),
                (20, 0, 20, 0),
                (7001, 3, 333, 1),
                (100, 80, 20, 5),
                (0, 0, 0, 0),
            ]
        )
        keys = list(oracle.TOKENS.values())
        found |= {keys[at]: counts[at] for at in rng.choice([(0, 2), (0, 2), (0, 1, 2, 3), (0,), (2,)])}
    return found


def flags(rng):
    keys = ("app.eval.eligible", "app.synthetic", "app.user_data.deleted", "llm.fallback")
    return some(rng, dict.fromkeys(keys, (0.02, [True, False])))


def some(rng, choices):
    return {key: rng.choice(values) for key, (chance, values) in choices.items() if rng.random() < chance}

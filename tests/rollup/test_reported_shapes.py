"""Variants of the shapes in public bug reports, all in one window and with no configuration.

Amounts are by the makers' price lists.
"""

import json
from decimal import Decimal

import pytest

import traceeval as te
from tests import otlp
from tests.otlp import DAY, HOUR, MS, hex_id, span
from tests.rollup.rolling import by_id, cache_in, part

KIND, OPERATION = "openinference.span.kind", "gen_ai.operation.name"
SONNET = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
BEDROCK = {"scope": "opentelemetry.instrumentation.bedrock"}


def call(used=1000, made=100, model="gpt-4o", operation="chat", **more):
    """With the defaults it costs $0.0035. Other keys are under `gen_ai`, and `__` stands for a dot."""
    said = {"usage__input_tokens": used, "usage__output_tokens": made, "request__model": model}
    said |= {"operation__name": operation} | more
    return {f"gen_ai.{key.replace('__', '.')}": value for key, value in said.items() if value is not None}


def agent(used=None, made=None, **more):
    return call(used, made, operation="invoke_agent", **more)


def embedding(used=50_000, model="text-embedding-3-small", **more):
    return call(used, None, model, "embeddings", **more)


def costs(dollars, calls=None, **columns):
    counted = {} if calls is None else {"model_calls": calls}
    return {"total_cost_usd": dollars and Decimal(dollars)} | counted | columns


def beside(*spans):
    """Children of the root, each as its attributes, or with its options."""
    return [(n, 1, *(each if isinstance(each, tuple) else (each, {}))) for n, each in enumerate(spans, 2)]


def nested(*spans):
    """Each inside the one before."""
    return [(n, n - 1, *rest) for n, _, *rest in beside(*spans)]


def during(since, until, scope="", **more):
    return {"at": since, "ms": until - since, "scope": scope} | more


def orphan(attributes, **options):
    return [(1, 99, attributes, options), (2, 1, call(), {})]


ONE_CALL, TWO_CALLS = costs("0.0035", 1, input_tokens=1000), costs("0.007", 2, input_tokens=2000)
NO_USAGE, CACHE_READ = call(None, None), {"usage__cache_read__input_tokens": 800}
# Spans under a root 1 as (id, parent, attributes, options), and the columns that they must give.
CASES = {
    "a parent's cost above two levels": (
        nested(agent(usage__cost=3), agent(usage__cost=2), call(usage__cost=0.5)),
        costs("3", 1),
    ),
    "a parent's cost below its calls'": (
        [*nested(agent(usage__cost=0.5), call(usage__cost=0.4)), (4, 2, call(usage__cost=0.3), {})],
        costs("0.7", 2),
    ),
    "a parent's cost covers a call with no rate": (
        [*nested(agent(usage__cost=2), call(usage__cost=0.4)), (4, 2, call(model="ours"), {})],
        costs("2", 2),
    ),
    "a parent's cost, and a call outside it": (
        [*nested(agent(usage__cost=2), call(usage__cost=0.4)), (4, 1, call(), {})],
        costs("2.0035", 2),
    ),
    "a bill goes before a parent's estimate": (
        nested(call(usage__cost=0.05), call() | {"billing.call_id": "a", "cost.amount": 0.04}),
        costs("0.04", 1, cost_state="billed"),
    ),
    **{
        f"thinking only in the total, {name}": (
            beside(call(model="models/gemini-2.5-flash", usage__total_tokens=5100, **more)),
            costs(dollars, output_tokens=4100, reasoning_tokens=4000, input_tokens=1000),
        )
        for name, more, dollars in [
            ("plain", {}, "0.01055"),
            ("and said to be 0", {"usage__reasoning__output_tokens": 0}, "0.01055"),
            ("with a cache", CACHE_READ, "0.010334"),
        ]
    },
    "Bedrock's cache writes beside the input": (
        beside((call(6000, 0, SONNET, usage__cache_creation_input_tokens=4000, system="AWS"), BEDROCK)),
        {"input_tokens": 10_000},
    ),
    "a client's span that knows nothing of the cache": (
        nested(call(**CACHE_READ), call(200)),
        costs("0.0025", 1, input_tokens=1000, cached_input_tokens=800),
    ),
    "only the outermost of three has the details": (
        nested(call(**CACHE_READ), call(model="unknown"), call(model=None)),
        costs("0.0025", 1, models=["gpt-4o"]),
    ),
    "only the wrapper has the tier": (
        nested(call(10_000, 1000, "gpt-5", request__service_tier="flex"), call(10_000, 1000, "gpt-5")),
        costs("0.01125", 1),
    ),
    "only the wrapper has the first token": (
        nested(call(response__time_to_first_chunk=0.25), (NO_USAGE, during(10, 900))),
        ONE_CALL | {"time_to_first_token_ms": 250},
    ),
    "a wrapper's details are not those of each of its calls": (
        [*nested(call(2000, 200, **CACHE_READ), call()), (4, 2, call(), {})],
        {"model_calls": 2, "input_tokens": 2000, "cached_input_tokens": None},
    ),
    "an agent's model need not be its call's": (nested(agent(), call(model=None)), costs(None, 1)),
    **{
        f"paid work with no rate, {name}": (beside(call(), said), costs(None, cost_usd=Decimal("0.0035")))
        for name, said in {
            "OpenInference's rerank": {KIND: "RERANKER", "reranker.model_name": "rerank-v3.5"},
            "a rerank that names only its seller": {"llm.request.type": "rerank", "gen_ai.system": "Cohere"},
            "Vercel's rerank": {"ai.operationId": "ai.rerank.doRerank", "ai.model.id": "rerank-v3.5"},
            "an image": call(None, None, "dall-e-3", "image_generation"),
            "speech": call(None, None, "tts-1", "audio"),
        }.items()
    },
    "a rerank with its own cost": (
        beside(call(), call(None, None, "rerank-v3.5", "rerank", usage__cost=0.002)),
        costs("0.0055", 1),
    ),
    "a rerank in the application's own code": (beside(call(), {KIND: "RERANKER"}), ONE_CALL),
    **{
        f"a whole run, {name}": (orphan(said, **options), ONE_CALL | {"end_to_end_latency_ms": 1000})
        for name, (said, options) in {
            "an agent": (agent(), {}),
            "a workflow": ({OPERATION: "invoke_workflow"}, {}),
            "OpenLLMetry": ({"traceloop.span.kind": "workflow"}, {}),
            "OpenInference": ({KIND: "AGENT"}, {}),
            "LangGraph": ({KIND: "CHAIN"}, {"name": "LangGraph"}),
            "CrewAI": ({KIND: "CHAIN"}, {"name": "Crew.kickoff"}),
            "Google ADK": ({}, {"name": "invocation", "scope": "gcp.vertex.agent"}),
            "Pydantic AI": ({}, {"name": "agent run", "scope": "pydantic-ai"}),
            "Vercel": ({"ai.operationId": "ai.generateObject"}, {}),
            "Langfuse, under a given trace id": ({"langfuse.internal.as_root": True}, {}),
        }.items()
    },
    **{
        f"one step of a run, {name}": (orphan(said), ONE_CALL | {"completed": False})
        for name, said in {
            "a task": {"traceloop.span.kind": "task"},
            "a tool": {OPERATION: "execute_tool"},
            "a cycle": {OPERATION: "execute_event_loop_cycle"},
            "a graph's node": {KIND: "AGENT", "metadata": json.dumps({"langgraph_step": 1})},
            "Vercel's call": {"ai.operationId": "ai.streamText.doStream"},
            "Langfuse": {"langfuse.observation.type": "span", "langfuse.internal.is_app_root": False},
        }.items()
    },
    "two runs with no parent": ([*orphan(agent()), (3, 99, agent(), {})], {"completed": False}),
    "an embedding with only a total": (
        beside(
            {
                KIND: "EMBEDDING",
                "embedding.model_name": "text-embedding-3-large",
                "llm.token_count.total": 1000,
            }
        ),
        costs("0.00013", 1),
    ),
    **{
        f"{model} through OpenAI's client": (
            beside(call(model=model, system="openai")),
            {"cost_state": "estimated"},
        )
        for model in (
            "grok-3",
            "mistral-large-latest",
            "google/gemini-2.5-pro",
            "claude-haiku-4-5",
            "sonar-pro",
        )
    },
    "a model above its long-context tier": (
        beside(call(300_000, 1000, "gemini-2.5-pro"), call(10_000, 1000, "gemini-2.5-pro")),
        costs("0.7875", 2),
    ),
    "told twice, the inner with no usage": (
        beside((call(), during(0, 900, "a")), (NO_USAGE, during(5, 890, "b"))),
        ONE_CALL,
    ),
    "told twice, with the seller and the release": (
        beside(
            (call(model="openai/gpt-4o"), during(0, 900, "a")),
            (call(model="gpt-4o-2024-08-06"), during(5, 890, "b")),
        ),
        ONE_CALL,
    ),
    **{
        f"told three times, in the order {order}": (
            beside(*((call(), during(int(n), 900 - int(n), n)) for n in order)),
            ONE_CALL,
        )
        for order in ("123", "132", "213", "231", "312", "321")
    },
    "two equal calls side by side, each told twice": (
        beside(*((call(), during(at, 900 - at, "ab"[at // 2])) for at in range(4))),
        TWO_CALLS,
    ),
    "two equal calls of one instrumentor": (
        beside((call(), during(0, 900, "a")), (call(), during(5, 890, "a"))),
        TWO_CALLS,
    ),
    "two instrumentors' calls with other counts": (
        beside((call(), during(0, 900, "a")), (call(made=200), during(5, 890, "b"))),
        costs("0.008", 2),
    ),
    "two instrumentors' calls that only overlap": (
        beside((call(), during(0, 500, "a")), (call(), during(400, 900, "b"))),
        TWO_CALLS,
    ),
    "an embedding inside a call": (nested(call(), embedding()), costs("0.0045", 2)),
    "an embedding beside a call, inside its wrapper": (
        [*nested(call(), embedding()), (4, 2, call(), {})],
        costs("0.0045", 2),
    ),
    "a guardrail's model inside a call": (nested(call(), {KIND: "GUARDRAIL"}, call()), TWO_CALLS),
    "another model directly inside a call": (
        nested(call(), call(2000, 10, "gpt-4o-mini")),
        costs("0.003806", 2),
    ),
    "a rerank inside a call": (
        nested(call(), call(None, None, "rerank-v3.5", "rerank", usage__cost=0.002)),
        costs("0.0055", 1),
    ),
    "one response id on three calls": (
        beside(*((call(1000 * n, 0, response__id="r"), during(100 * n, 100 * n + 50)) for n in (1, 2, 3))),
        costs("0.015", 3),
    ),
    "one response id, and equal counts": (
        beside(*((call(response__id="r"), during(at, at + 50)) for at in (0, 500))),
        ONE_CALL,
    ),
    "one response id, and a zero for what the framework does not know": (
        beside(
            call(response__id="r", usage__cache_read__input_tokens=0), call(response__id="r", **CACHE_READ)
        ),
        costs("0.0025", 1),
    ),
    "an agent's total beside its calls, with no response id": (
        beside(agent(2000, 200), (call(), during(10, 400)), (call(), during(500, 900))),
        TWO_CALLS,
    ),
    "an agent's total beside a call that outlasts it": (
        beside(
            agent(2000, 200, response__id="r"),
            (call(), during(10, 400)),
            (call(response__id="r"), during(500, 1002)),
        ),
        TWO_CALLS,
    ),
    "an agent's cost beside its calls": (
        beside(agent(2000, 200, usage__cost=0.02), (call(), during(10, 400)), (call(), during(500, 900))),
        costs("0.02", 2),
    ),
    "an agent with no calls of its own, beside another call": (
        beside(agent(2000, 200), (call(), during(10, 400))),
        costs("0.0105", 2),
    ),
    "a call out of reach": (
        beside(call(), (call(), {"at": 30 * HOUR / MS})),
        costs(None, 1, stray_estimated_usd=Decimal("0.0035")),
    ),
    "a deletion 20 days later": (
        beside(call(), ({"app.user_data.deleted": True}, {"at": 20 * DAY / MS})),
        ONE_CALL | {"deleted_user_data": True},
    ),
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    spans = [
        span(name, id, parent, attributes, **options)
        for name, (tree, _) in CASES.items()
        for id, parent, attributes, options in (tree if tree[0][0] == 1 else [(1, None, {}, {}), *tree])
    ]
    with cache_in(folder):
        return by_id(te.connect(otlp.write(folder / "spans.jsonl", spans)).snapshot())


@pytest.mark.parametrize("name", CASES)
def test_a_shape(rows, name):
    expected = CASES[name][1]
    assert part(rows[hex_id(name)], expected) == expected

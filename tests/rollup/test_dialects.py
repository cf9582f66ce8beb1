"""One model call as each instrumentation writes it.

Every call used 1,000 input tokens, 300 of them cached, and 200 output tokens, 50 of them reasoning.
Cached tokens beside the input are the smaller part, so the counts alone do not give them away.
"""

import json
from decimal import Decimal
from itertools import product

import pytest

from tests.otlp import hex_id, span
from tests.rollup.rolling import part, roll

MODEL = "claude-x"
CALL = {
    "models": [MODEL],
    "model_calls": 1,
    "model_latency_ms": 400,
    "input_tokens": 1000,
    "output_tokens": 200,
}
CACHED, REASONING = {"cached_input_tokens": 300}, {"reasoning_tokens": 50}
PAID = {"total_cost_usd": Decimal("0.03"), "cost_state": "estimated"}
INPUT = {"root_input_available": True}
NOT_SAID = {
    **dict.fromkeys([*CACHED, *REASONING, "total_cost_usd"]),
    "cost_state": "unknown",
    "root_input_available": False,
}


def under(prefix, **values):
    """Keys with one prefix; `__` stands for a dot."""
    return {f"{prefix}.{key.replace('__', '.')}": value for key, value in values.items()}


def usage(**values):
    return {"gen_ai.operation.name": "chat", "gen_ai.request.model": MODEL} | under("gen_ai.usage", **values)


def openinference(**counts):
    return {"openinference.span.kind": "LLM", "llm.model_name": MODEL} | under("llm.token_count", **counts)


def vercel(provider="openai.responses", **counts):
    named = under("ai", operationId="ai.streamText.doStream", model__id=MODEL, model__provider=provider)
    return named | under("ai.usage", **counts)


def langfuse(**counts):
    return under(
        "langfuse.observation", type="generation", model__name=MODEL, usage_details=json.dumps(counts)
    )


def provider_metadata(**providers):
    return {"ai.response.providerMetadata": json.dumps(providers)}


def case(attributes, expected, **fields):
    return attributes, NOT_SAID | CALL | expected, fields


INSIDE = {"input_tokens": 1000, "output_tokens": 200}
BESIDE = {"input_tokens": 600, "output_tokens": 200}  # with 100 written to the cache
STANDARD_CACHE = {"cache_read__input_tokens": 300, "cache_creation__input_tokens": 100}
STRANDS_CACHE = {"cache_read_input_tokens": 300, "cache_write_input_tokens": 100}
OPENINFERENCE_CACHE = {"prompt_details__cache_read": 300, "prompt_details__cache_write": 100}
GEMINI_USAGE = {"cached_content_token_count": 300, "thoughts_token_count": 50, "total_token_count": 1200}
GENKIT_USAGE = {"inputTokens": 1000, "outputTokens": 150, "totalTokens": 1200}
GENKIT_USAGE |= {"cachedContentTokens": 300, "thoughtsTokens": 50}
ANTHROPIC = {"gen_ai.provider.name": "anthropic"}
CLAUDE_AGENT = "openinference.instrumentation.claude_agent_sdk"

CALLS = {
    "first article": case(
        {"billing.call_id": "c", "cost.amount": 0.03, "cost.currency": "USD", "input.value": "Hi"}
        | under("usage", **INSIDE),
        PAID | INPUT | {"cost_state": "billed", "models": []},
    ),
    "second article": case(under("llm.usage", **INSIDE), {"models": []}),
    "OpenTelemetry": case(
        usage(**INSIDE, **STANDARD_CACHE, reasoning__output_tokens=50)
        | {"gen_ai.input.messages": '[{"role": "user"}]'},
        CACHED | REASONING | INPUT,
    ),
    "OpenTelemetry, the answering model wins": case(
        usage(**INSIDE) | {"gen_ai.request.model": "latest", "gen_ai.response.model": MODEL}, {}
    ),
    "OpenTelemetry, old": case(
        usage(prompt_tokens=1000, completion_tokens=200),
        INPUT,
        events=[("gen_ai.content.prompt", {"gen_ai.prompt": "Hi"})],
    ),
    "OpenTelemetry, counts as text and doubles": case(usage(input_tokens="1000", output_tokens=200.0), {}),
    "OpenTelemetry, a total that shows details beside": case(
        usage(
            **BESIDE | {"output_tokens": 150},
            **STANDARD_CACHE,
            reasoning__output_tokens=50,
            total_tokens=1200,
        ),
        CACHED | REASONING,
    ),
    "OpenInference": case(
        openinference(
            prompt=1000, completion=200, total=1200, completion_details__reasoning=50, **OPENINFERENCE_CACHE
        )
        | under("llm", cost__prompt=0.01, cost__completion=0.02, input_messages__0__message__content="Hi"),
        CACHED | REASONING | PAID | INPUT,
    ),
    "OpenInference, redacted": case(
        openinference(prompt=1000, completion=200) | {"input.value": "__REDACTED__"}, {}
    ),
    "OpenInference, old Claude Agent SDK": case(
        openinference(prompt=600, completion=200, total=800, **OPENINFERENCE_CACHE)
        | {"llm.cost.total": 0.03},
        CACHED | PAID,
        scope=CLAUDE_AGENT,
    ),
    "OpenInference, Claude Agent SDK": case(
        openinference(prompt=1000, completion=200, total=1200, **OPENINFERENCE_CACHE)
        | {"llm.provider": "anthropic"},
        CACHED,
        scope=CLAUDE_AGENT,
    ),
    "OpenLLMetry": case(
        under("gen_ai.usage", prompt_tokens=1000, completion_tokens=200, cache_read_input_tokens=300)
        | under("llm", request__type="chat", usage__total_tokens=1200, usage__reasoning_tokens=50)
        | under("gen_ai", request__model=MODEL, system="Anthropic", prompt__0__content="Hi"),
        CACHED | REASONING | INPUT,
    ),
    "Vercel": case(
        vercel("anthropic.messages", inputTokens=1000, outputTokens=200, cachedInputTokens=300)
        | under("ai.usage", inputTokenDetails__cacheReadTokens=300, outputTokenDetails__reasoningTokens=50)
        | {"ai.prompt.messages": '[{"role": "user"}]'},
        CACHED | REASONING | INPUT,
    ),
    "Vercel, old names": case(vercel(promptTokens=1000, completionTokens=200), {}),
    "Vercel 5, OpenAI": case(
        vercel(inputTokens=1000, outputTokens=200, cachedInputTokens=300, reasoningTokens=50),
        CACHED | REASONING,
    ),
    "Vercel 5, Anthropic": case(
        vercel(
            "anthropic.messages", inputTokens=700, outputTokens=200, totalTokens=900, cachedInputTokens=300
        ),
        CACHED,
    ),
    "Vercel, embedding": case(
        vercel(tokens=1000) | {"ai.operationId": "ai.embed.doEmbed"}, {"output_tokens": None}
    ),
    "OpenLIT, OpenAI": case(
        usage(
            **INSIDE, prompt_tokens_details__cached_tokens=300, completion_tokens_details__reasoning_tokens=50
        )
        | {"gen_ai.usage.cost": 0.03, "gen_ai.provider.name": "openai"},
        CACHED | REASONING | PAID,
        scope="openlit.instrumentation.openai",
    ),
    "OpenLIT, Anthropic": case(
        usage(**BESIDE, **STANDARD_CACHE) | ANTHROPIC, CACHED, scope="openlit.instrumentation.anthropic"
    ),
    "OpenLIT, Bedrock": case(
        usage(**BESIDE, **STANDARD_CACHE) | {"gen_ai.provider.name": "aws.bedrock"},
        CACHED,
        scope="openlit.instrumentation.bedrock",
    ),
    "OpenLIT, Anthropic through LangChain": case(
        usage(**INSIDE, **STANDARD_CACHE) | ANTHROPIC,
        CACHED,
        scope="openlit.instrumentation.langchain",
        resource={"service.name": "app", "telemetry.sdk.name": "openlit"},
    ),
    "Langfuse, LangChain": case(
        langfuse(input=700, input_cache_read=300, output=150, output_reasoning=50, total=1200)
        | under("langfuse.observation", cost_details='{"input": 0.01, "output": 0.02}', input='"Hi"'),
        CACHED | REASONING | PAID | INPUT,
    ),
    "Langfuse, LangChain on a priority tier": case(
        langfuse(
            input=1000, input_priority=700, input_priority_cache_read=300, output=200, output_priority=200
        ),
        CACHED,
    ),
    "Langfuse, OpenAI": case(
        langfuse(
            prompt_tokens=1000,
            completion_tokens=200,
            total_tokens=1200,
            prompt_tokens_details={"cached_tokens": 300},
            completion_tokens_details={"reasoning_tokens": 50},
        )
        | {"langfuse.observation.cost_details": '{"input": 0.01, "output": 0.02, "total": 0.03}'},
        CACHED | REASONING | PAID,
    ),
    "Langfuse, OpenAI responses": case(
        langfuse(
            **INSIDE,
            input_tokens_details={"cached_tokens": 300},
            output_tokens_details={"reasoning_tokens": 50},
        ),
        CACHED | REASONING,
    ),
    "Langfuse, Anthropic": case(
        langfuse(input=600, output=200, cache_read_input_tokens=300, cache_creation_input_tokens=100), CACHED
    ),
    "Langfuse, Vertex": case(langfuse(input=700, output=200, cached_modality_1=300, total=1200), CACHED),
    "Pydantic AI": case(
        usage(**INSIDE, **STANDARD_CACHE, details__thoughts_tokens=50) | ANTHROPIC | {"operation.cost": 0.03},
        CACHED | REASONING | PAID,
    ),
    "Pydantic AI, old": case(usage(**INSIDE, details__cache_read_tokens=300), CACHED),
    "Google ADK": case(
        under("gen_ai.usage", **INSIDE, cache_read__input_tokens=300, reasoning__output_tokens=50)
        | {"gen_ai.request.model": MODEL, "gcp.vertex.agent.llm_request": '{"contents": []}'},
        CACHED | REASONING | INPUT,
        name="call_llm",
    ),
    "Google ADK, content off": case(usage(**INSIDE) | {"gcp.vertex.agent.llm_request": "{}"}, {}),
    "Strands": case(
        usage(**INSIDE, **STANDARD_CACHE, **STRANDS_CACHE, prompt_tokens=1000, total_tokens=1200),
        CACHED | INPUT,
        scope="strands.telemetry.tracer",
        events=[("gen_ai.user.message", {"content": '[{"text": "Hi"}]'})],
    ),
    "Strands, old": case(
        usage(**BESIDE, **STRANDS_CACHE, total_tokens=800), CACHED, scope="strands.telemetry.tracer"
    ),
    "LiteLLM": case(
        usage(**INSIDE, **STANDARD_CACHE) | under("litellm", cost__total=0.03, cache_hit=False), CACHED | PAID
    ),
    "LiteLLM, old": case(
        usage(**INSIDE)
        | under("gen_ai", operation__name="acompletion", cost__total_cost=0.03, cost__input_cost=0.01),
        PAID,
    ),
    "LiteLLM, from its cache": case(
        usage(**INSIDE) | under("litellm", cost__total=0.0, cache_hit=True),
        {"total_cost_usd": 0, "cost_state": "cached"},
    ),
    "OpenLLMetry, Bedrock": case(
        usage(**BESIDE, **STANDARD_CACHE, total_tokens=800),
        CACHED,
        scope="opentelemetry.instrumentation.bedrock",
    ),
    "OpenLLMetry, a model called unknown": case(
        usage(**INSIDE)
        | under("gen_ai", request__model="unknown", response__model="unknown")
        | {"traceloop.association.properties.ls_model_name": MODEL},
        {},
    ),
    "OpenInference, the model only in LangChain's metadata": case(
        openinference(prompt=1000, completion=200)
        | {"llm.model_name": "", "metadata": json.dumps({"ls_model_name": MODEL})},
        {},
    ),
    "Microsoft Agent Framework, no model": case(
        usage(**INSIDE) | {"gen_ai.request.model": "unknown"}, {"models": []}
    ),
    "Claude Code": case(
        {"model": MODEL, "cache_read_tokens": 300, "cache_creation_tokens": 100} | BESIDE,
        CACHED,
        name="claude_code.llm_request",
    ),
    "Claude Code's names in another application": case(
        usage(**INSIDE) | {"input_tokens": 7, "cache_read_tokens": 300, "attempt": 3, "model": "sedan"}, {}
    ),
    "Vercel, Anthropic's own counts": case(
        vercel("anthropic.messages", inputTokens=600, outputTokens=200, cachedInputTokens=300)
        | provider_metadata(
            anthropic={"usage": BESIDE | {"cache_read_input_tokens": 300, "cache_creation_input_tokens": 100}}
        ),
        CACHED,
    ),
    "Vercel 4, Anthropic": case(
        vercel("anthropic.messages", promptTokens=600, completionTokens=200)
        | provider_metadata(anthropic={"cacheReadInputTokens": 300, "cacheCreationInputTokens": 100}),
        CACHED,
    ),
    "Vercel 4, OpenAI": case(
        vercel(promptTokens=1000, completionTokens=200)
        | provider_metadata(openai={"cachedPromptTokens": 300, "reasoningTokens": 50}),
        CACHED | REASONING,
    ),
    "Vercel 4, Bedrock": case(
        vercel("amazon-bedrock", promptTokens=600, completionTokens=200)
        | provider_metadata(bedrock={"usage": {"cacheReadInputTokens": 300, "cacheWriteInputTokens": 100}}),
        CACHED,
    ),
    "Google ADK, details only in the response": case(
        usage(input_tokens=1000, output_tokens=150)
        | {"gcp.vertex.agent.llm_response": json.dumps({"usage_metadata": GEMINI_USAGE})},
        CACHED | REASONING,
    ),
    "Genkit": case(
        {"genkit:metadata:subtype": "model", "genkit:name": MODEL}
        | {"genkit:output": json.dumps({"usage": GENKIT_USAGE})},
        CACHED | REASONING,
    ),
    "any-agent": case(usage(**INSIDE, input_cost=0.01, output_cost=0.02), PAID),
    "MLflow": case(
        under(
            "mlflow",
            spanType='"CHAT_MODEL"',
            llm__model=json.dumps(MODEL),
            chat__tokenUsage=json.dumps(INSIDE | {"total_tokens": 1200, "cache_read_input_tokens": 300}),
            llm__cost='{"input_cost": 0.01, "output_cost": 0.02, "total_cost": 0.03}',
            spanInputs='{"messages": []}',
        ),
        CACHED | PAID | INPUT,
    ),
}

# What Langfuse's OpenTelemetry endpoint takes: input, output, cache read, cache write and reasoning.
SPELLINGS = (
    ["prompt_tokens", "input_tokens", "prompt"],
    ["completion_tokens", "output_tokens", "completion"],
    [
        "cache_read.input_tokens",
        "cache_read_input_tokens",
        "cache_read_tokens",
        "details.cache_read_tokens",
        "details.cache_read_input_tokens",
        "prompt_details.cache_read",
        "input_cached_tokens",
    ],
    [
        "cache_creation.input_tokens",
        "cache_write.input_tokens",
        "cache_creation_input_tokens",
        "cache_write_tokens",
        "details.cache_write_tokens",
        "details.cache_creation_input_tokens",
        "prompt_details.cache_write",
        "input_cache_creation",
    ],
    ["reasoning.output_tokens", "completion_details.reasoning"],
)
# The input is 600, so only a cache write that is read can explain the total.
for prefix, at in product(("gen_ai.usage", "llm.token_count"), range(8)):
    keys = [names[at % len(names)] for names in (*SPELLINGS, ["total_tokens", "total"])]
    counts = dict(zip(keys, (600, 200, 300, 100, 50, 1200), strict=True))
    CALLS[f"{prefix}, spelling {at}"] = case(usage() | under(prefix, **counts), CACHED | REASONING)

# How each marks a tool and a retrieval.
KINDS = {
    "OpenTelemetry": ("gen_ai.operation.name", "execute_tool", "retrieval"),
    "OpenInference": ("openinference.span.kind", "TOOL", "RETRIEVER"),
    "OpenLLMetry": ("traceloop.span.kind", "tool", None),
    "OpenLLMetry, vector store": ("db.system", None, "Chroma"),
    "Vercel": ("ai.operationId", "ai.toolCall", "ai.rerank.doRerank"),
    "Langfuse": ("langfuse.observation.type", "tool", "retriever"),
    "MLflow": ("mlflow.spanType", '"TOOL"', '"RETRIEVER"'),
    "LangSmith": ("langsmith.span.kind", "tool", "retriever"),
    "Genkit": ("genkit:metadata:subtype", "tool", "retriever"),
    "second article": ("llm.tool.name", "customer_lookup", None),
}
FAILED_TOOLS = {
    "second article": {"llm.tool.name": "customer_lookup", "llm.tool_call.failed": True},
    "Strands": {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.status": "error"},
}


def call(trace, number, name, **changes):
    attributes, _, fields = CALLS[name]
    if "billing.call_id" in attributes:
        attributes = attributes | {"billing.call_id": f"call {number}"}
    return span(trace, number, 1, attributes, **{"ms": 400} | fields | changes)


def all_spans():
    for name in CALLS:
        yield from (span(name, 1), call(name, 2, name))
        yield from (span(f"retry {name}", 1), call(f"retry {name}", 2, name, status="error"))
        yield call(f"retry {name}", 3, name, at=500)
    yield span("mixed", 1)
    yield from (call("mixed", number, name, at=500 * number) for number, name in enumerate(CALLS, 2))
    for name, (key, tool, retrieval) in KINDS.items():
        yield span(f"kinds {name}", 1)
        for number, value, status in ((2, tool, "error"), (3, tool, "ok"), (4, retrieval, "error")):
            yield span(f"kinds {name}", number, 1, {key: value or ""}, ms=100 * number, status=status)
    for name, attributes in FAILED_TOOLS.items():
        yield from (span(f"failed {name}", 1), span(f"failed {name}", 2, 1, attributes))
    other = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "other"}
    yield from (span("fallback", 1), span("fallback", 2, 1, other, ms=100, status="error"))
    yield call("fallback", 3, "MLflow", at=100)
    yield from (span("nested", 1), call("nested", 2, "Langfuse, LangChain"))
    yield span("nested", 3, 2, CALLS["OpenTelemetry"][0], ms=400)


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    return roll(all_spans(), folder=tmp_path_factory.mktemp("dialects"))


@pytest.mark.parametrize("name", CALLS)
def test_a_call(rows, name):
    expected = CALLS[name][1]
    assert part(rows[hex_id(name)], expected) == expected
    retried = {"model_calls": 2, "retry_count": 1, "used_fallback": False, "outcome": "success"}
    assert part(rows[hex_id(f"retry {name}")], retried) == retried


@pytest.mark.parametrize("name", KINDS)
def test_tools_and_retrievals(rows, name):
    _, tool, retrieval = KINDS[name]
    expected = {
        "tool_latency_ms": tool and 300,
        "retrieval_latency_ms": retrieval and 400,
        "failed_tool_calls": 1 if tool else 0,
        "model_calls": 0,
    }
    assert part(rows[hex_id(f"kinds {name}")], expected) == expected


@pytest.mark.parametrize("name", FAILED_TOOLS)
def test_a_tool_that_says_it_failed(rows, name):
    assert rows[hex_id(f"failed {name}")]["failed_tool_calls"] == 1


def test_all_dialects_in_one_trace(rows):
    summed = ("model_calls", "input_tokens", "cached_input_tokens", "output_tokens", "reasoning_tokens")
    expected = {name: sum(each[name] or 0 for _, each, _ in CALLS.values()) for name in summed}
    assert part(rows[hex_id("mixed")], expected) == expected


def test_one_dialect_wraps_another(rows):
    expected = CALL | CACHED | REASONING | PAID
    assert part(rows[hex_id("nested")], expected) == expected


def test_a_fallback_across_dialects(rows):
    expected = {"retry_count": 1, "used_fallback": True, "models": [MODEL, "other"]}
    assert part(rows[hex_id("fallback")], expected) == expected

"""What dialects say beside the counts: terms that change a price, labels, first tokens, and agents' turns."""

import json
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import traceeval as te
from tests import otlp
from tests.otlp import hex_id, span
from tests.rollup.rolling import by_id, cache_in, part, roll, snapshot

CALL = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-5"}
CALL |= {"gen_ai.usage.input_tokens": 10_000, "gen_ai.usage.output_tokens": 1000}
CLAUDE = CALL | {"gen_ai.request.model": "claude-sonnet-4-5"}
WRITES = CLAUDE | {"gen_ai.usage.cache_creation.input_tokens": 4000}
AUDIO = CALL | {"gen_ai.request.model": "gpt-audio-mini"}
IMAGE = CALL | {"gen_ai.request.model": "gemini-2.5-flash-image"}
CLAUDE_CODE = {"model": "claude-sonnet-4-5", "input_tokens": 10_000, "output_tokens": 1000}
VERCEL, PARAMETERS = "ai.response.providerMetadata", "llm.invocation_parameters"
USAGE, LANGSMITH = "langfuse.observation.usage_details", "langsmith.metadata.usage_metadata"


def costs(dollars):
    return {"total_cost_usd": dollars and Decimal(dollars)}


def anthropic(**usage):
    return {VERCEL: {"anthropic": {"usage": usage}}}


# By the makers' price lists.
STANDARD, FLEX, PRIORITY = costs("0.0225"), costs("0.01125"), costs("0.045")
SONNET, HOUR, SEARCHES, SPOKEN = costs("0.045"), costs("0.057"), costs("0.065"), costs("0.0642")
DRAWN, CACHED = costs("0.033"), costs("0.0135")
USER, SESSION, VERSION = {"user_id": "x"}, {"session_id": "x"}, {"prompt_version": "x"}
FIRST_TOKEN, NO_FIRST_TOKEN = {"time_to_first_token_ms": 350}, {"time_to_first_token_ms": None}
SAID = [
    (CALL | {PARAMETERS: {"service_tier": "flex"}}, FLEX),
    (CALL | {PARAMETERS: {"service_tier": "priority"}, "openai.response.service_tier": "default"}, STANDARD),
    (CALL | {PARAMETERS: {"service_tier": "auto", "speed": 1.5}, "speed": "fast"}, STANDARD),
    (CALL | {PARAMETERS: {"service_tier": "unheard-of"}}, costs(None)),
    (CALL | {"gen_ai.request.service_tier": "priority"}, PRIORITY),
    (CALL | {VERCEL: {"openai": {"serviceTier": "flex"}}}, FLEX),
    (CALL | {"langfuse.observation.model.parameters": {"service_tier": "priority"}}, PRIORITY),
    (CALL | {USAGE: {"input": 10_000, "input_priority": 10_000}}, PRIORITY),
    (CALL | {"pydantic_ai.batch.id": "b"}, FLEX),
    (CLAUDE | {"anthropic.response.service_tier": "batch"}, costs("0.0225")),
    (CLAUDE | anthropic(service_tier="standard", speed="standard"), SONNET),
    (CLAUDE | {PARAMETERS: {"speed": "fast"}}, costs(None)),
    (CLAUDE_CODE | {"speed": "normal"}, SONNET, "claude_code.llm_request"),
    (CLAUDE_CODE | {"speed": "fast"}, costs(None), "claude_code.llm_request"),
    (WRITES | anthropic(cache_creation={"ephemeral_1h_input_tokens": 4000}), HOUR),
    (WRITES | {"gen_ai.usage.details.ephemeral_1h_input_tokens": 4000}, HOUR),
    (CLAUDE | {USAGE: {"input_cache_creation": 0, "input_ephemeral_1h_input_tokens": 4000}}, HOUR),
    (CLAUDE | {USAGE: {"input_cache_creation_1h": 4000}}, HOUR),
    (CLAUDE | {LANGSMITH: {"input_token_details": {"ephemeral_1h_input_tokens": 4000}}}, HOUR),
    (CLAUDE | anthropic(server_tool_use={"web_search_requests": 2}), SEARCHES),
    (CLAUDE | {"gen_ai.usage.details.web_search_requests": 2}, SEARCHES),
    (AUDIO | {"gen_ai.usage.audio.input_tokens": 5000, "gen_ai.usage.audio.output_tokens": 500}, SPOKEN),
    (AUDIO | {USAGE: {"input_audio": 5000, "output_audio": 500}}, SPOKEN),
    (
        AUDIO | {LANGSMITH: {"input_token_details": {"audio": 5000}, "output_token_details": {"audio": 500}}},
        SPOKEN,
    ),
    (AUDIO | {"gen_ai.usage.input_audio_tokens": 5000, "gen_ai.usage.output_audio_tokens": 500}, SPOKEN),
    (
        AUDIO | {"gen_ai.usage.prompt_details.audio": 5000, "gen_ai.usage.completion_details.audio": 500},
        SPOKEN,
    ),
    (IMAGE | {"gen_ai.usage.image.output_tokens": 1000}, DRAWN),
    (IMAGE | {"gen_ai.usage.details.image_candidates_tokens": 1000}, DRAWN),
    (IMAGE | {USAGE: {"output_image": 1000}}, DRAWN),
    (CALL | {"gen_ai.usage.image.output_tokens": 1000}, costs(None)),
    (CALL | {"gen_ai.usage.input_token_details": "{'cache_read': 8000, 'audio': 0}"}, CACHED),
    (CALL | {"gen_ai.usage.input_tokens.cached": 8000}, CACHED),
    (CALL | {"langfuse.prompt.version": "x", "metadata": {"session_id": "x"}}, SESSION | VERSION),
    (CALL | {"metadata": {"user_id": "x", "prompt_version": "x"}}, USER | VERSION),
    (CALL | {"user_id": "x", "session_id": "x", "prompt_version": "x"}, USER | SESSION | VERSION),
    (CALL | {"gen_ai.user": "x", "traceloop.prompt.version": "x"}, USER | VERSION),
    (CALL | {"langfuse.trace.metadata.langfuse_user_id": '"x"'}, USER),
    (CALL | {"langfuse.observation.metadata.langfuse_session_id": "x"}, SESSION),
    (CALL | {"langsmith.metadata.session_id": "x", "langsmith.trace.session_id": "a project"}, SESSION),
    (CALL | {"ai.telemetry.metadata.langfusePrompt": {"version": 3}}, {"prompt_version": "3"}),
    (CALL | {"thread.id": 12, "thread_id": 12, "turn.id": 1}, {"session_id": None}),
    (CLAUDE_CODE | {"ttft_ms": 250}, FIRST_TOKEN, "claude_code.llm_request"),
    (CALL | {"ai.stream.msToFirstChunk": 250.2}, FIRST_TOKEN),
    (CALL | {"gen_ai.server.time_to_first_token": 250}, FIRST_TOKEN, "chat", "strands.telemetry.tracer"),
    (CALL | {"gen_ai.server.time_to_first_token": 0.25, "gen_ai.request.stream": True}, FIRST_TOKEN),
    (CALL | {"gen_ai.server.time_to_first_token": 0.4, "gen_ai.request.stream": False}, NO_FIRST_TOKEN),
]


def as_json(attributes):
    return {key: json.dumps(value) if isinstance(value, dict) else value for key, value in attributes.items()}


def claude_code():
    yield span(
        "claude", 1, 99, {"span.type": "interaction", "user_prompt": "Hi"}, name="claude_code.interaction"
    )
    yield span("claude", 2, 1, CLAUDE_CODE | {"attempt": 2}, name="claude_code.llm_request", ms=100)
    for number, success in ((3, True), (5, False)):
        times = {"at": number * 100, "ms": 50}
        yield span("claude", number, 1, {"tool_name": "Edit"}, name="claude_code.tool", **times)
        yield span(
            "claude", number + 1, number, {"success": success}, name="claude_code.tool.execution", **times
        )


def codex():
    turn = {"input_tokens": 20_000, "cached_input_tokens": 0, "output_tokens": 2000, "total_tokens": 22_000}
    turn = {f"codex.turn.token_usage.{name}": count for name, count in turn.items()}
    yield span("codex", 1, 99, turn | {"model": "gpt-5", "thread.id": "019e-48a1", "turn.id": "t"})
    counts = {key: value for key, value in CALL.items() if "usage" in key}
    counts |= {"codex.usage.total_tokens": 11_000, "codex.usage.reasoning_output_tokens": 400}
    yield span("codex", 2, 1, {"tool_name": "shell", "from": "output_item_done"}, at=100, ms=70)
    yield span("codex", 3, 1, counts, name="completed", at=200, ms=1)
    yield span("codex", 4, 1, {"tool_name": "shell", "call_id": "c", "aborted": False}, at=300, ms=50)
    yield span("codex", 5, 1, counts, name="completed", at=900, ms=1)


def all_spans():
    for number, (attributes, _, *names) in enumerate(SAID):
        fields = dict(zip(("name", "scope"), names, strict=False))
        yield span(f"said {number}", 1)
        yield span(f"said {number}", 2, 1, as_json(attributes), at=100, ms=400, **fields)
    yield from (*claude_code(), *codex())
    # OpenLLMetry copies a call's metadata to the spans inside it.
    yield from (span("copied", 1), span("copied", 2, 1, CALL))
    yield span("copied", 3, 1, {"traceloop.association.properties.ls_model_name": "gpt-5", "model": "sedan"})


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("details")
    with cache_in(folder):
        return by_id(te.connect(otlp.write(folder / "spans.jsonl", all_spans())).snapshot())


@pytest.mark.parametrize("number", range(len(SAID)))
def test_what_a_call_says(rows, number):
    attributes, expected, *_ = SAID[number]
    assert part(rows[hex_id(f"said {number}")], expected) == expected, attributes


def test_a_turn_of_claude_code(rows):
    expected = SONNET | {"completed": True, "model_calls": 1, "retry_count": 1, "root_input_available": True}
    expected |= {"tool_latency_ms": 100, "failed_tool_calls": 1}
    assert part(rows[hex_id("claude")], expected) == expected


def test_a_turn_of_codex(rows):
    expected = {"completed": True, "model_calls": 2, "input_tokens": 20_000, "reasoning_tokens": 800}
    expected |= {"session_id": "019e-48a1", "tool_latency_ms": 50, "model_latency_ms": None}
    expected |= {"models": ["gpt-5"]} | costs("0.045")
    assert part(rows[hex_id("codex")], expected) == expected


def test_a_models_name_in_metadata_makes_no_call(rows):
    assert rows[hex_id("copied")]["model_calls"] == 1


def test_a_teams_key_with_conditions():
    config = "labels: {tier: [plan if kind=Paid* if active, fallback]}"
    said = {"plan": "gold", "fallback": "none"}
    both, one = {"kind": "paid-yearly", "active": True}, {"kind": "paid"}
    spans = [span("both", 1, None, said | both), span("one", 1, None, said | one)]
    spans.append(span("neither", 1, None, said | both | {"kind": "unpaid"}))
    roots = snapshot(spans, config).roots.to_pandas()
    assert dict(zip(roots.trace_id, roots.tier, strict=True)) == {
        hex_id("both"): "gold",
        hex_id("one"): "none",
        hex_id("neither"): "none",
    }


def test_the_cache_has_only_the_members_that_are_read():
    secret = "a private question"
    documents = {
        "metadata": {"user_id": "u1", "tenant": {"id": "t1", "note": secret}, "question": secret},
        PARAMETERS: {"service_tier": "flex", "instructions": secret},
        VERCEL: {"anthropic": {"usage": {"speed": "standard"}, "thinking": secret}, "openai": secret},
        "gcp.vertex.agent.llm_response": {"content": secret},
        "genkit:output": f'{{"usage": "{secret}',
    }
    roll([span("t", 1, None, as_json(CALL | documents))], config="labels: {tenant: metadata#tenant.id}")
    cached = "".join(str(pq.read_table(path).to_pylist()) for path in Path(".traceeval").rglob("*.parquet"))
    assert all(value in cached for value in ("u1", "t1", "flex")) and secret not in cached


def test_the_shared_traces_have_a_cost_wherever_they_count_tokens(shared):
    calls = te.connect(shared / "data/traces").snapshot().calls.to_pyarrow().to_pylist()
    counted = [call for call in calls if call["input_tokens"]]
    assert len(counted) == 55 and [call["model"] for call in counted if not call["cost_usd"]] == []

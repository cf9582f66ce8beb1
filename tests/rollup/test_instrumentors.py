"""Spans from real frameworks and instrumentors, alone and two at once, whose clients call a model stub."""

import os
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest

import traceeval as te
from tests.rollup import stub
from tests.rollup.rolling import by_id, cache_in, export_all, part

PYTHON = Path(__file__).parents[2] / ".tools/instrumentors/bin/python"
OPENAI = ("chat", "flex", "stream", "responses")
TASKS = {
    "clients": (*OPENAI, "claude", "fallback"),
    "openai_client": OPENAI,
    "langchain": ("tool", "flex", "claude"),
    "pydantic": ("tool", "flex", "claude"),
    "microsoft": ("tool",),
    "openai_agents": ("tool",),
}
# An application of instrumented.py, and then its instrumentors.
SETUPS = [
    "clients+openinference",
    "clients+openllmetry",
    "clients+openinference+openllmetry",
    "openai_client+langfuse_openai",
    "langchain+openinference_langchain",
    "langchain+openinference_langchain+openinference",
    "langchain+openllmetry_langchain",
    "langchain+langsmith",
    "langchain+langsmith+openllmetry",
    "langchain+langfuse",
    "langchain+langfuse+openinference",
    "pydantic",
    "pydantic+openinference",
    "pydantic+langfuse_openai",
    "microsoft",
    "microsoft+openllmetry",
    "openai_agents+openinference_agents",
    "openai_agents+openinference_agents+openinference",
    "openai_agents+opentelemetry_agents",
]
# By the makers' price lists, in dollars for a million tokens.
GPT_USD = (700 * Decimal("0.25") + 300 * Decimal("0.025") + 200 * 2) / 10**6
CLAUDE_USD = (600 + 300 * Decimal("0.1") + 60 * Decimal("1.25") + 40 * 2 + 200 * 5) / 10**6
UNCACHED = {"cached_input_tokens": None, "reasoning_tokens": None}
# What an instrumentor does not write. Without a cached count or a tier, the standard rate applies.
NOT_RECORDED = {
    ("clients+openllmetry", "stream"): {"reasoning_tokens": None},
    ("langchain+openllmetry_langchain", "tool"): {"reasoning_tokens": None},
    ("langchain+openllmetry_langchain", "flex"): UNCACHED | {"total_cost_usd": Decimal("0.00065")},
    ("openai_agents+opentelemetry_agents", "tool"): UNCACHED | {"total_cost_usd": Decimal("0.0013")},
}
CASES = [(setup, task) for setup in SETUPS for task in TASKS[setup.split("+")[0]]]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    if not PYTHON.exists():
        (pytest.fail if os.environ.get("TRACEEVAL_REQUIRE_PEERS") else pytest.skip)("run .ci/install-peers")
    home = tmp_path_factory.mktemp("instrumentors")
    (home / "traces").mkdir()
    with stub.serving() as url:
        command = [PYTHON, Path(__file__).with_name("instrumented.py"), url, home / "traces", *SETUPS]
        # With no environment, no proxy, key or exporter of the host's is picked up.
        subprocess.run(command, env={}, cwd=home, check=True, timeout=600)
    return home


def by_case(rows):
    return {(row["app_version"], row["scenario"]): row for row in rows}


@pytest.fixture(scope="module")
def roots(home):
    with cache_in(home):
        return by_case(by_id(te.connect(home / "traces").snapshot()).values())


@pytest.fixture(scope="module")
def records(home):
    return by_case(export_all(home / "traces", home))


@pytest.mark.parametrize(("setup", "task"), CASES)
def test_a_real_trace_is_counted_and_priced(roots, setup, task):
    row, answers, fell_back = roots[setup, task], 1 + (task == "tool"), task == "fallback"
    by_claude = task in ("claude", "fallback")
    costs = {"claude": CLAUDE_USD, "flex": GPT_USD / 2, "fallback": None}
    expected = {
        "outcome": "success",
        "model_calls": answers + fell_back,
        "retry_count": int(fell_back),
        "used_fallback": fell_back,
        "input_tokens": 1000 * answers,
        "cached_input_tokens": 300 * answers,
        "output_tokens": 200 * answers,
        "reasoning_tokens": None if by_claude else 50 * answers,
        "total_cost_usd": costs.get(task, GPT_USD * answers),
    } | NOT_RECORDED.get((setup, task), {})
    assert part(row, expected) == expected
    assert any((stub.CLAUDE if by_claude else stub.GPT).startswith(model) for model in row["models"])
    assert (row["time_to_first_token_ms"] is not None) == (task == "stream")
    assert (row["tool_latency_ms"] is not None) == (task == "tool")
    assert (row["user_id"] is not None) == setup.startswith("langchain")
    assert (row["session_id"] is not None) == setup.startswith(("langchain", "pydantic"))


@pytest.mark.parametrize(("setup", "task"), CASES)
def test_a_real_trace_is_exported(records, setup, task):
    record = records[setup, task]
    assert record["payload_state"] == "complete"
    assert "Where is my order?" in record["input"] and stub.ANSWER in record["output"]

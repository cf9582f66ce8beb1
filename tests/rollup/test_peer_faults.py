"""Faults that users of Langfuse, SigNoz, MLflow, Phoenix, Opik and the collector reported."""

import hashlib
import json
from decimal import Decimal

import pytest

import traceeval as te
from tests import otlp
from tests.otlp import hex_id, span
from tests.rollup.rolling import contract, export_all, part, roll, snapshot

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "listed"}
PRICES = "models: [{model: listed, input_mtok: 1, cache_read_mtok: 0.1, output_mtok: 2}]"
CACHE_SPELLINGS = [
    "gen_ai.usage.cache_read.input_tokens",
    "gen_ai.usage.cache_read_input_tokens",
    "gen_ai.usage.prompt_tokens_details.cached_tokens",
    "gen_ai.usage.details.cache_read_tokens",
    "gen_ai.usage.details.cache_read_input_tokens",
    "llm.token_count.prompt_details.cache_read",
    "ai.usage.cachedInputTokens",
    "ai.usage.inputTokenDetails.cacheReadTokens",
]


def tokens(used, made=0, cached=None, key=CACHE_SPELLINGS[0]):
    counts = {"gen_ai.usage.input_tokens": used, "gen_ai.usage.output_tokens": made}
    return CHAT | counts | ({} if cached is None else {key: cached})


REPEATED = tokens(14_426, 771) | {"gen_ai.usage.cost": 0.09526}
ANSWERED = tokens(100, 20) | {"gen_ai.response.id": "r"}
# Spans as (id, parent, attributes, options), and the columns that they must give.
CASES = {
    "an agent repeats its child's usage": (
        [(1, None, REPEATED | {"gen_ai.operation.name": "invoke_agent"}, {}), (2, 1, REPEATED, {})],
        {"total_cost_usd": Decimal("0.09526"), "input_tokens": 14_426, "output_tokens": 771},
    ),
    "a span is inserted twice": (
        [(1, None, CHAT | {"cost.amount": 0.01}, {})] * 2,
        {"span_count": 1, "total_cost_usd": Decimal("0.01")},
    ),
    "cached tokens are inside the input": (
        [(1, None, tokens(17_903, cached=17_817), {})],
        {"input_tokens": 17_903, "cached_input_tokens": 17_817, "total_cost_usd": Decimal("0.0018677")},
    ),
    **{
        f"the cache is spelt {key}": (
            [(1, None, tokens(100, cached=80, key=key), {})],
            {"input_tokens": 100, "cached_input_tokens": 80, "total_cost_usd": Decimal("0.000028")},
        )
        for key in CACHE_SPELLINGS
    },
    "the cache is spelt every way at once": (
        [(1, None, tokens(100) | dict.fromkeys(CACHE_SPELLINGS, 80), {})],
        {"input_tokens": 100, "cached_input_tokens": 80},
    ),
    "cached tokens have their own rate": (
        [(1, None, tokens(10_500, cached=10_000), {})],
        {"total_cost_usd": Decimal("0.0015")},
    ),
    "an answer from the application's cache": (
        [(1, None, {}, {}), (2, 1, ANSWERED, {}), (3, 1, ANSWERED | {"cost.accounting_state": "cached"}, {})],
        {"model_calls": 2, "total_cost_usd": Decimal("0.00014")},
    ),
    "tokens with no cost, of a listed model": (
        [(1, None, tokens(100, 20), {})],
        {"cost_state": "estimated", "total_cost_usd": Decimal("0.00014")},
    ),
    "tokens with no cost, of an unlisted model": (
        [(1, None, tokens(100, 20) | {"gen_ai.request.model": "unlisted"}, {})],
        {"cost_state": "unknown", "total_cost_usd": None, "estimated_cost_usd": None},
    ),
    "a root with no child": ([(1, None, {}, {"ms": 1000})], {"end_to_end_latency_ms": 1000}),
    "milliseconds stay milliseconds": ([(1, None, {}, {"ms": 1509})], {"end_to_end_latency_ms": 1509}),
    "a server span whose parent is in the browser": (
        [(1, 9, {}, {"kind": "server"})],
        {"completed": True, "end_to_end_latency_ms": 1000},
    ),
    "any other span whose parent is absent": (
        [(1, 9, {}, {})],
        {"completed": False, "end_to_end_latency_ms": None, "span_count": 1},
    ),
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    spans = [span(name, *tree, **options) for name, (trees, _) in CASES.items() for *tree, options in trees]
    return roll(spans, prices=PRICES, folder=tmp_path_factory.mktemp("peers"))


@pytest.mark.parametrize("name", CASES)
def test_roots(rows, name):
    expected = CASES[name][1]
    assert part(rows[hex_id(name)], expected) == expected


def test_the_cached_answer_is_marked():
    name = "an answer from the application's cache"
    spans = [span(name, *tree, **options) for *tree, options in CASES[name][0]]
    calls = snapshot(spans, prices=PRICES).calls
    assert calls.order_by("started_at", "span_id").state.to_list() == ["estimated", "cached"]


LONG_OUTPUT = json.dumps({"steps": ["look it up"] * 900})
TEXTS = {"input.value": "Which colour?", "output.value": "blue"}


def exported_spans(answer="blue"):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}
    return [
        span("long", 1, None, TEXTS | {"output.value": LONG_OUTPUT}, ms=1509),
        span(
            "items",
            1,
            None,
            TEXTS | {"app.scenario": "a", "app.secondary_scenarios": ["b"], "output.value": answer},
        ),
        span("items", 2, 1, CHAT | {"billing.call_id": "x", "cost.amount": 1.46}),
        *(span("items", number, 1, tool) for number in (3, 4)),
        span("one second", 1, None, TEXTS, at=100, ms=850),
        span("one second", 2, 1, tool, at=100, ms=1),
        span("one second", 3, 1, tool, at=900, ms=1),
        span("orphan", 1, 9, TEXTS),
    ]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("exported")


@pytest.fixture(scope="module")
def records(home):
    found = export_all(otlp.write(home / "spans.jsonl", exported_spans()), home)
    assert len(found) == 3
    return {record["trace_id"]: record for record in found}


def test_a_trace_costs_the_same_however_many_items_it_has(records):
    assert len(records[hex_id("items")]["tool_calls"]) == 2
    assert float(records[hex_id("items")]["total_cost_usd"]) == 1.46


def test_a_long_output_is_whole(records):
    assert len(LONG_OUTPUT) > 12_000
    assert json.loads(records[hex_id("long")]["output"]) == json.loads(LONG_OUTPUT)


def test_spans_within_one_second_are_all_fetched(records):
    assert len(records[hex_id("one second")]["tool_calls"]) == 2


@pytest.mark.usefixtures("records")
def test_an_export_has_the_selection_fields_its_schema_and_a_count_of_what_it_left(home):
    lines = (home / "export/data/records.jsonl").read_text().splitlines()
    assert sorted(json.loads(line)["end_to_end_latency_ms"] for line in lines) == [850, 1000, 1509]
    manifest = json.loads((home / "export/manifest.json").read_text())
    assert manifest["schema_version"] == "trace-eval-v2"
    assert [step["removed"] for step in manifest["funnel"] if "completed" in step["rule"]] == [1]


@pytest.mark.usefixtures("records")
def test_an_old_export_keeps_its_contents_when_an_answer_is_edited(home, workspace):
    old, source = home / "export", otlp.write("edited.jsonl", exported_spans("green"))
    with pytest.raises(te.TraceevalError):
        te.export(contract(workspace), source, old)
    new = te.export(contract(workspace), source, "new").path
    assert ["green" in (each / "data/records.jsonl").read_text() for each in (old, new)] == [False, True]
    assert (
        json.loads((old / "run.json").read_text())["files"]
        != json.loads((new / "run.json").read_text())["files"]
    )


def test_a_small_sample_is_not_the_first_rows(workspace):
    spans = [span(number, 1, None, TEXTS, at=number) for number in range(1, 11)]
    sampling = {"method": "stratified_hash", "seed": 7, "total": 2}
    found = export_all(otlp.write("spans.jsonl", spans), workspace, sampling=sampling)
    by_hash = sorted(
        (each.trace_id for each in spans), key=lambda id: hashlib.sha256(f"7:{id}".encode()).digest()
    )
    assert {record["trace_id"] for record in found} == set(by_hash[:2]) != {hex_id(1), hex_id(2)}

"""What traceeval.yml changes about reading spans."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

import traceeval as te
from tests.otlp import HOUR, NOON, hex_id, span
from tests.rollup.rolling import part, roll, snapshot
from traceeval.errors import TraceevalError
from traceeval.schema.settings import load_settings

CONFIG = """
span_margin: 3h
attributes:
  scenario: [team.task, $name]
  outcome: team.result
  billing_id: gateway#request.id
  cost: gateway.in + gateway.out
  input_tokens: "@usage/tokens"
  input: team.turns.N.text
  kind: team.step
ignore: [gen_ai.usage.cost, app.synthetic]
outcomes: {Done: success, 504: terminal_error, failed: partial}
kinds: {retrieval: Search, tool: [chain]}
root_names: consume
labels: {tenant: [team.tenant, team.org], library: $scope}
"""
CHAT = {"gen_ai.operation.name": "chat"}
GATEWAY = {"gateway": '{"request": {"id": "a"}}', "gateway.in": 0.01, "gateway.out": 0.02}
# Spans as (id, parent, attributes, options), and the columns that they must give.
CASES = {
    "the team's key comes first": (
        [(1, None, {"team.task": "ours", "app.scenario": "x"}, {})],
        {"scenario": "ours"},
    ),
    "the root's name": ([(1, None, {}, {"name": "answer"})], {"scenario": "answer"}),
    "a name as the scenario makes no orphan a root": (
        [(1, 9, {}, {})],
        {"completed": False, "scenario": None},
    ),
    "a listed orphan is a root": ([(1, 9, {}, {"name": "consume"})], {"completed": True}),
    "built-in keys still apply": ([(1, None, {"app.outcome": "cancelled"}, {})], {"outcome": "cancelled"}),
    "a spelling in any case": ([(1, None, {"team.result": " DONE"}, {})], {"outcome": "success"}),
    "a number as a spelling": ([(1, None, {"team.result": 504}, {})], {"outcome": "terminal_error"}),
    "a built-in spelling is overridden": (
        [(1, None, {"llm.workflow.outcome": "failed"}, {})],
        {"outcome": "partial"},
    ),
    "an unlisted spelling is kept": ([(1, None, {"team.result": "Odd"}, {})], {"outcome": "Odd"}),
    "a JSON path and a sum": (
        [(1, None, {}, {}), (2, 1, GATEWAY, {}), (3, 1, GATEWAY, {})],
        {"model_calls": 1, "billed_cost_usd": Decimal("0.03")},
    ),
    "an event's attribute": (
        [(1, None, CHAT, {"events": [("other", {"tokens": 1}), ("usage", {"tokens": 7})]})],
        {"input_tokens": 7},
    ),
    "a numbered list": ([(1, None, {"team.turns.0.text": "Hi"}, {})], {"root_input_available": True}),
    "ignored keys": (
        [(1, None, CHAT | {"gen_ai.usage.cost": 5, "app.synthetic": True}, {})],
        {"total_cost_usd": None, "synthetic_traffic": None},
    ),
    "kinds, new and moved": (
        [
            (1, None, {}, {}),
            (2, 1, {"team.step": "search"}, {"ms": 200}),
            (3, 1, {"openinference.span.kind": "CHAIN"}, {"ms": 300}),
        ],
        {"retrieval_latency_ms": 200, "tool_latency_ms": 300},
    ),
    "labels": (
        [
            (1, None, {}, {"resource": {"team.org": "acme"}, "scope": "ours"}),
            (2, 1, {"team.tenant": "child"}, {}),
        ],
        {"tenant": "acme", "library": "ours"},
    ),
    "no labels": ([(1, None, {}, {})], {"tenant": None, "library": None}),
    "a wider margin": (
        [(1, None, {}, {}), *((hours, 1, {}, {"origin": NOON + hours * HOUR}) for hours in (2, 3, 4))],
        {"span_count": 3},
    ),
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    spans = [span(name, *tree, **options) for name, (trees, _) in CASES.items() for *tree, options in trees]
    return roll(spans, config=CONFIG, folder=tmp_path_factory.mktemp("settings"))


@pytest.mark.parametrize("name", CASES)
def test_a_teams_own_names(rows, name):
    expected = CASES[name][1]
    assert part(rows[hex_id(name)], expected) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("attributes: {senario: x}", "did you mean `scenario`"),
        ("attributes: {scenario: 'a, b'}", "as a list"),
        ("attributes: {scenario: $title}", r"\$name"),
        ("labels: {outcome: x}", "already a column"),
        ("labels: {prompt: input.value}", "holds content"),
        ("outcomes: {done: fine}", "outcomes.done"),
        ("kinds: {database: x}", "kinds.database"),
        ("span_margin: 90", "30m"),
    ],
)
def test_a_mistake_is_named(text, words):
    Path("traceeval.yml").write_text(text)
    with pytest.raises(TraceevalError, match=f"(?s)traceeval.yml.*{words}"):
        load_settings()


def test_a_label_may_have_the_name_of_a_keyword_or_of_a_steps_column():
    names = ["table", "draw", "made", "replaces", "deliveries", "first_ns", "key0", "spans"]
    config = json.dumps({"labels": dict.fromkeys(names, "tenant")})
    call = {"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 1, "gen_ai.usage.output_tokens": 1}
    spans = [span(n, 1, None, call | {"tenant": f"t{n % 2}"}) for n in range(1, 5)]
    snapshot(spans, config)  # so that the next is priced from what was kept
    week = snapshot(spans, config, "models: [{model: m, input_mtok: 1, output_mtok: 1}]")
    for name in names:
        assert week.tails(name, metrics="cost_usd").to_pandas()[name].tolist() == ["t0", "t1"]
        assert week.costs(name).by_model().to_pandas().calls.tolist() == [2, 2]
    names.remove("key0")  # an export hides what is named like a key
    sampling = {"seed": 0, "strata": names, "per_stratum": 1}
    contract = week.derive("all", latency=1, where=dict.fromkeys(names, "t1"), sampling=sampling)
    made = te.export(contract.changed(pricing_version=None), week.source)
    assert made.registry()[names].to_dict("list") == {name: ["t1", "t1"] for name in names}
    assert made.records()[names].to_dict("list") == {name: ["t1"] for name in names}


@pytest.mark.parametrize(("more", "tool_ms"), [("", None), ("attributes: {kind: $name}", 1000)])
def test_names_can_be_ignored(more, tool_ms):
    (row,) = roll(
        [span(1, 1), span(1, 2, 1, name="execute_tool")], config=f"ignore: [$name]\n{more}"
    ).values()
    assert (row["scenario"], row["tool_latency_ms"]) == (None, tool_ms)


@pytest.mark.parametrize("name", ["cost_usd", "day"])
def test_a_label_with_the_name_of_a_public_column_is_refused(name):
    with pytest.raises(te.TraceevalError, match=f"`labels.{name}` is already a column"):
        snapshot([span(1, 1)], f"labels: {{{name}: tenant}}")

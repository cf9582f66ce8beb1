"""What a contract selects, against the rules worked out in plain Python."""

import itertools
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import traceeval as te
from tests import otlp
from tests.contracts.traffic import contract, snapshot, trace
from traceeval.contracts.selection import Selection, snapshot_for

COSTS = [
    {},
    {"billed": "0.02"},
    {"billed": "0.019999999999"},
    {"estimated": "0.02"},
    {"billed": "0.01", "estimated": "0.01"},
    {"billed": "0.02", "unknown": True},
    {"billed": "0.01", "unknown": True},
]
ROOTS = [
    {},
    {"app.synthetic": True},
    {"app.synthetic": False, "app.outcome": "cancelled", "deployment.environment.name": None},
    {"app.eval.eligible": False},
    {"app.user_data.deleted": True},
    {"input.value": None},
]


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    cases = itertools.product([7999.9, 8000, 8001], ["a", "it's", None], COSTS, ROOTS)
    traces = [trace(n, ms, name, **cost, root=root) for n, (ms, name, cost, root) in enumerate(cases, 1)]
    found = snapshot([*traces, [otlp.span("no root", 2, 1)]], tmp_path_factory.mktemp("rules"))
    return found, found.engine.rows(found.roots)


def holds(key, wanted, row, states):
    if key == "any_of":
        return any(all(holds(*rule, row, states) for rule in branch.items()) for branch in wanted)
    name, _, operator = key.rpartition("_")
    value = row["end_to_end_latency_ms" if name == "latency_ms" else name]
    if key == "total_cost_usd_gte":
        parts = [row[f"{state}_cost_usd"] for state in states if row[f"{state}_cost_usd"] is not None]
        value = sum(parts) if parts else None
    if value is None:
        return False
    return value in wanted if operator == "in" else value >= wanted if operator == "gte" else value < wanted


def expected(rows, where, states, exclude):
    return {
        row["trace_id"]
        for row in rows
        if all(holds(*rule, row, states) for rule in where.items())
        and row["eval_eligible"] is not False
        and not row["deleted_user_data"]
        and not ("synthetic_traffic" in exclude and row["synthetic_traffic"])
        and not ("missing_root_input" in exclude and row["root_input_available"] is False)
    }


def some(*values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=2, unique=True)


def numbers(text):
    return st.sampled_from([Decimal(number) for number in text.split()])


MS = numbers("0 7999 7999.5 8000 8000.001 8001")
USD = numbers("0 0.01 0.019999999999 0.0199999999991 0.02 0.0200000000001")
THRESHOLDS = {"latency_ms_gte": MS, "total_cost_usd_gte": USD}
RULES = THRESHOLDS | {
    "latency_ms_lt": MS,
    "total_cost_usd_lt": USD,
    "scenario_in": some("a", "it's", "absent"),
    "environment_in": some("production", "staging"),
    "outcome_in": some("success", "cancelled"),
    "completed_in": some(True, False),
    "synthetic_traffic_in": some(True, False),
    "cost_state_in": some("billed", "estimated", "unknown"),
}
FEW_RULES = st.lists(st.sampled_from(list(RULES)), max_size=2).flatmap(
    lambda keys: st.fixed_dictionaries({key: RULES[key] for key in keys})
)
BRANCH = FEW_RULES.filter(bool) | st.fixed_dictionaries(
    {"scenario_in": some("a", "it's")}, optional=THRESHOLDS
)


@given(
    FEW_RULES,
    st.lists(BRANCH, max_size=4),
    some("billed", "estimated"),
    st.lists(st.sampled_from(["synthetic_traffic", "missing_root_input"]), unique=True),
)
@settings(max_examples=120)
def test_rules_select_what_plain_python_does(week, rules, branches, states, exclude):
    found, rows = week
    where = rules | ({"any_of": branches} if branches else {})
    selection = Selection(contract(where=where, cost_states=states, exclude=exclude), found)
    selected = {row["trace_id"] for row in found.engine.rows(selection.rows.select("trace_id"))}
    assert selected == expected(rows, where, states, exclude)


def test_the_articles_contract_runs_unchanged(article):
    chosen = {"ms": 8000, "scenario": "support_rag", "billed": "0.02"}
    traces = {
        "at both bounds": {},
        "partly known": {"unknown": True},
        "failed": {"root": {"app.outcome": "terminal_error"}},
        "fast": {"ms": 7999.9},
        "cheap": {"billed": "0.019999"},
        "only estimated": {"billed": None, "estimated": "5"},
        "unknown cost": {"billed": None, "unknown": True},
        "cancelled": {"root": {"app.outcome": "cancelled"}},
        "staging": {"root": {"deployment.environment.name": "staging"}},
        "no input": {"root": {"input.value": None}},
        "at the window's end": {"day": 7},
    }
    source = snapshot(trace(name, **chosen | change) for name, change in traces.items()).source
    loaded = te.load_contract(article)
    registry = Selection(loaded, snapshot_for(loaded, source, [article.parent])).registry
    assert registry["trace_id"].to_pylist() == sorted(map(otlp.hex_id, list(traces)[:3]))


def test_an_id_matches_in_either_case(week):
    wanted = otlp.hex_id(13)
    selection = Selection(contract(where={"trace_id_in": [wanted.upper()]}), week[0])
    assert selection.registry["trace_id"].to_pylist() == [wanted]


def test_only_a_misspelled_outcome_is_pointed_out(week):
    selection = Selection(contract(where={"outcome_in": ["success", "partial", "sucess"]}), week[0])
    (note,) = (note for note in selection.funnel.notes if "outcome" in note)
    assert "sucess; did you mean `success`?" in note
    assert "partial" not in note

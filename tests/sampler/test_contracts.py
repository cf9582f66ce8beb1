from decimal import Decimal
from pathlib import Path

import pytest

import traceeval as te
from tests.sampler.cases import AWKWARD, MEASURED, contract, kept
from tests.sampler.collector import request, span, trace_id, write_requests
from traceeval.common.documents import content_sha256, to_yaml
from traceeval.sampler import build, derive, find_sampler, replay
from traceeval.tail_policy import rules
from traceeval.tail_policy.contract import check_sampler

COST = "llm.observed_cost_usd"


def week(spans, resource=None):
    return te.connect(write_requests("t.jsonl", [request(spans, resource)])).snapshot()


def test_versions_are_saved_once_and_never_change():
    thresholds = [{"scenario": AWKWARD, "cost_usd_gte": "0.00005"}, {"scenario": None, "latency_ms_gte": 5}]
    first = contract(thresholds=thresholds, budget_bytes_per_day="2 GiB")
    path = first.save()
    assert first.save() == path == Path("contracts/sampler/live-v1.yml")
    assert find_sampler("live-v1") == find_sampler(path) == first
    assert contract().save().name == "live-v2.yml"
    path.write_text(path.read_text().replace("0.00005", "0.5"))
    with pytest.raises(te.TraceevalError, match="edited after"):
        build("live-v1")


def test_a_saved_contract_keeps_its_meaning():
    """Stored traces are weighted by these rules. If this fails, old stores would get other weights."""
    assert content_sha256(rules.policies(contract()))[:16] == "d3c305c203e10221"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"measured": MEASURED | {"traces_with_cost_total": 0}}, "would never fire"),
        ({"thresholds": [{"scenario": "a"}]}, "latency_ms_gte"),
        ({"thresholds": [{"scenario": "a", "latency_ms_gte": 1}] * 2}, "keep one"),
        ({"control_percentage": 0}, "control_percentage"),
        ({"budget": "1GB"}, "not a known key"),
    ],
)
def test_a_bad_contract_names_its_field(changes, said):
    Path("c.yml").write_text(to_yaml(contract().model_dump() | changes))
    with pytest.raises(te.TraceevalError, match=said):
        check_sampler(Path("c.yml"))


def test_derive_gives_each_group_its_own_thresholds_and_no_rule_that_cannot_fire():
    spans = []
    for n in range(1, 101):
        spans += [
            span(("fast", n), 1, {"app.scenario": AWKWARD, "llm.route_class": "fast", COST: n / 1000}, ms=n),
            span(("rest", n), 1, {"app.scenario": AWKWARD, COST: n / 100}, ms=n * 10),
            span(("none", n), 1, ms=n * 100, name=""),
            span(("none", n), 2, {"billing.call_id": "c", "cost.amount": n}, ms=1),
        ]
    snapshot = week(spans)
    live = derive(snapshot, "live", cost="p90", by_route_class=True, control=0.01, budget="1GB")
    assert [tuple(t.model_dump().values()) for t in live.thresholds] == [
        (AWKWARD, "fast", 99, Decimal("0.09")),
        (AWKWARD, None, 990, Decimal("0.9")),
        (None, None, 9900, None),
    ]
    assert "no cost rule for traces without a scenario" in repr(live)
    assert "no rule for failed tools" in repr(live)
    assert (live.measured.traces, live.measured.longest_arrival_ms, live.measured.peak_traces_per_second) == (
        300,
        9999,
        5,
    )
    expected = {trace_id((route, n)): "costly" for route in ("fast", "rest") for n in range(90, 101)}
    assert kept(replay(live.save(), snapshot)) == expected | {
        trace_id(("none", n)): "slow" for n in (99, 100)
    }


def test_derive_follows_the_teams_mapping_and_remote_parents():
    Path("traceeval.yml").write_text(
        "attributes: {scenario: team.task, outcome: team.end}\noutcomes: {boom: terminal_error}"
    )
    spans = [
        span(n, 1, {"team.end": "boom" if n == 1 else "success"}, parent=9, kind=2, ms=n)
        for n in range(1, 101)
    ]
    snapshot = week(spans, {"team.task": "chat"})
    live = derive(snapshot, "live", control=0.01)
    assert live.attributes.scenario == ("resource:team.task",) and live.attributes.remote_parents
    assert kept(replay(live, snapshot)) == {
        trace_id(1): "workflow-error",
        trace_id(99): "slow",
        trace_id(100): "slow",
    }
    assert "There is no cost rule" in build(live).notes[0]


def test_the_budget_lowers_only_the_control_group():
    snapshot = week([span(n, error=n < 100) for n in range(1100)])
    size = 64 + len("request")
    summaries = 1100 * (size + len("traceeval.summaryspans") + 8)
    budget = summaries + (100 + 200) * size
    live = derive(snapshot, "live", latency=None, control=50, budget=budget, summaries="spans")
    measured = live.measured
    assert (measured.mandatory_bytes_per_day, measured.other_bytes_per_day) == (100 * size, summaries)
    assert live.control_percentage == 10
    with pytest.raises(te.TraceevalError, match="500MB"):
        derive(snapshot, "live", budget="plenty")

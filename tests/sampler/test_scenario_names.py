"""Scenarios that rest on the root's name, and those that hold personal data."""

from pathlib import Path

import pytest

import traceeval as te
from tests.sampler import collector
from tests.sampler.cases import contract, decisions, kept, rows
from tests.sampler.collector import request, span, trace_id, write_requests
from tests.schema.test_scenarios import WITH_IDS, WITHOUT
from traceeval.sampler import build, derive, publish, replay


def test_personal_values_reach_neither_the_contract_nor_the_config():
    groups = [("olivia", "fast"), ("reply to ann@example.com", "fast"), ("olivia", "+7 701 123 45 67")]
    spans = [
        span((group, n), 1, {"app.scenario": group[0], "llm.route_class": group[1]}, ms=n)
        for group in groups
        for n in range(1, 21)
    ]
    week = te.connect(write_requests("t.jsonl", [request(spans)])).snapshot()
    live = derive(week, "live", by_route_class=True)
    assert [(each.scenario, each.route_class) for each in live.thresholds] == groups[:1]
    assert "hold personal data" in repr(live)
    written = "".join(Path(file).read_text() for file in publish(live).to_pandas().file)
    assert "olivia" in written and "ann@" not in written and "123 45" not in written


def test_the_collector_replaces_ids_as_the_roll_up_does(tmp_path):
    scenarios = WITH_IDS | {name: name for name in WITHOUT if name}
    limits = {scenario: 100 + 10 * n for n, scenario in enumerate(dict.fromkeys(scenarios.values()))}
    live = contract(
        thresholds=[{"scenario": scenario, "latency_ms_gte": ms} for scenario, ms in limits.items()],
        attributes={"scenario": ["app.scenario", "traceeval.name"]},
        control_percentage="0.0001",
    )
    spans = [
        span((name, under), name=name, ms=limits[scenario] - under)
        for name, scenario in scenarios.items()
        for under in (0, 1)
    ]
    spans += [span("stated", 1, {"app.scenario": "other"}, name="GET /users/1", ms=9000)]
    spans += [span("child"), span("child", 2, name="GET /users/1", ms=9000)]
    config = build(live, export="file").text
    with collector.Collector(config, tmp_path) as real:
        real.send([request(spans)])
        series = str(real.histograms(len(spans)))
    assert (
        real.policies()
        == decisions(config, [request(spans)])
        == {trace_id((n, 0)): "slow" for n in scenarios}
    )
    traces, summaries = ((real.store / name).read_text() for name in ("traces.jsonl", "summaries.jsonl"))
    assert "example.co" not in traces + summaries + series
    assert "/users/42" in traces and "/users/42" not in series and "q=why" not in summaries


@pytest.mark.parametrize("remote", [False, True])
def test_an_app_with_no_scenario_needs_no_configuration(tmp_path, remote):
    entry = {"parent": 9, "kind": 2} if remote else {}
    spans = [span("once", name="summarise the merger", **entry)]
    for n in range(1, 101):
        user = f"user{n}@example.com" if n % 2 else n
        spans += [
            span(("user", n), name=f"GET /users/{user}?tab={n}", ms=n, **entry),
            span(("run", n), name=f"poll run_{trace_id(n)[:10]}", ms=10 * n, **entry),
            span(("run", n), 2, name="GET /users/1", ms=5 * n),
        ]
    week = te.connect(write_requests("t.jsonl", [request(spans)])).snapshot()
    live = derive(week, "live", control=20)
    assert {t.scenario: t.latency_ms_gte for t in live.thresholds} == {
        "GET /users/{id}": 99,
        "poll {id}": 990,
    }
    real = collector.run(build(live, export="file").text, [request(spans)], tmp_path)
    policies, replayed = real.policies(), replay(live, week)
    assert policies == kept(replayed) and not any("no stored span has" in note for note in replayed.notes)
    slow = {trace_id((kind, n)) for kind in ("user", "run") for n in (99, 100)}
    assert {trace for trace, policy in policies.items() if policy == "slow"} == slow
    before = {row["trace_id"]: row["scenario"] for row in rows(week.roots)}
    after = rows(te.connect(real.store).snapshot().roots)
    assert {row["trace_id"]: (row["scenario"], row["sample_weight"]) for row in after} == {
        trace: (before[trace], 1 if trace in slow else 5) for trace in policies
    }

import json
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from ibis import _

from tests import otlp
from tests.analyses.roots import START, root, snapshot_of, traffic
from traceeval.cli import analyses, load_commands
from traceeval.clickhouse.engine import Engine
from traceeval.errors import TraceevalError

LATENCY = "end_to_end_latency_ms"


def quantile(values, level):
    return np.quantile(values.dropna(), level, method="inverted_cdf")


@pytest.fixture
def roots():
    return list(traffic(["a", "", None, "支持"], each=151))


def by_hand(roots, by):
    rows = pd.DataFrame(roots).astype({"billed_cost_usd": float}).fillna({"scenario": "null"})
    return rows.groupby(by)


@pytest.mark.parametrize("by", [["scenario"], ["scenario", "app_version"]])
def test_breakdown_and_overlap_use_each_groups_own_quantiles(roots, by):
    week = snapshot_of(roots)
    parts = week.breakdown(by, "p90").rows.fillna({"scenario": "null"}).set_index([*by, "part"])
    overlap = week.overlap(by, "p90", "p75").rows.fillna({"scenario": "null"}).set_index(by)
    for key, own in by_hand(roots, by):
        slow = own[LATENCY] >= quantile(own[LATENCY], 0.9)
        typical = own[own[LATENCY] <= quantile(own[LATENCY], 0.5)]
        tool = parts.loc[(*key, "tool")]
        assert (tool.typical_ms, tool.tail_ms) == pytest.approx(
            (typical.tool_latency_ms.mean(), own[slow].tool_latency_ms.mean())
        )
        assert tool.n_tail == own[slow].tool_latency_ms.count()
        assert parts.loc[(*key, "retry")].tail_ms == 0
        assert np.isnan(parts.loc[(*key, "queue")].tail_ms)

        cost = own.billed_cost_usd
        costly, row = cost >= quantile(cost, 0.75), overlap.loc[key if len(key) > 1 else key[0]]
        assert (row.slow, row.costly, row.both) == (slow.sum(), costly.sum(), (slow & costly).sum())
        assert (row.n_unknown, row.slow_unknown_cost) == (cost.isna().sum(), cost[slow].isna().sum())
        assert row.slow_costly_share == pytest.approx(row.both / cost[slow].count())


def test_a_weight_counts_as_that_many_traces(roots):
    weighted = snapshot_of([each | {"sample_weight": 1.0 + n % 5} for n, each in enumerate(roots)])
    repeated = snapshot_of([each for n, each in enumerate(roots) for _ in range(1 + n % 5)])
    for question, columns in {
        "breakdown": ["typical_ms", "tail_ms"],
        "overlap": ["slow_from_ms", "slow_costly_share", "costly_slow_share"],
        "trend": ["p50", "p95", "mean"],
        "compare": ["baseline", "candidate"],
    }.items():
        found = getattr(weighted, question)()
        pd.testing.assert_frame_equal(found.rows[columns], getattr(repeated, question)().rows[columns])
        assert "weighted estimates" in repr(found)
    assert "weights are not used" in repr(weighted.costs(weighted=False))


@pytest.mark.parametrize(
    "by", [None, "day", "used_fallback", "retry_count", "models", "outcome", "cost_state"]
)
def test_any_column_groups(roots, by):
    week = snapshot_of(
        [
            each | {"models": ["x", "y"][: n % 3], "used_fallback": [True, False, None][n % 3]}
            for n, each in enumerate(roots)
        ]
    )
    costs = week.costs(by)
    assert costs.rows.n.sum() + costs.rows.n_unknown.sum() == week.overlap(by).rows.n.sum() == len(roots)
    assert costs.by_model().rows.spend_usd.sum() == costs.rows.spend_usd.sum()


def test_filters_and_the_default_traces():
    week = snapshot_of(
        [root(1), root(2, scenario="b"), root(3, synthetic_traffic=True), root(4, completed=False)]
    )
    assert week.overlap(None).rows.n[0] == 2
    assert week.overlap(None, all_traces=True).rows.n[0] == 4
    for where in ({"scenario_in": "b"}, _.scenario == "b", week.roots.scenario == "b"):
        assert week.breakdown(None, where=where).rows.tail_ms[0] == 2
    with pytest.raises(TraceevalError, match="another table"):
        week.compare(snapshot_of([root()]), where=week.roots.scenario == "b")


def test_queries_need_no_setting_and_fetch_only_aggregates(roots, monkeypatch):
    week, sent = snapshot_of(roots * 10), []
    arrow = Engine.arrow

    def watched(self, query, parameters=None):
        found = arrow(self, query, parameters)
        sent.append((self.to_sql(query).upper(), len(found)))
        return found

    monkeypatch.setattr(Engine, "arrow", watched)
    for result in (
        week.tails(),
        week.costs(),
        week.breakdown(),
        week.overlap(),
        week.trend(),
        week.compare(),
    ):
        result.chart()
    week.costs().by_model()
    assert len(sent) > 8
    for query, fetched in sent:
        assert "SETTINGS" not in query and fetched <= len(roots)


def release(version, counts, seed, slowdown=1.0):
    random = np.random.default_rng(seed)
    typical = {"quick": 200, "slow": 9000 * slowdown}
    return [
        root(ms, scenario=name, app_version=version)
        for name, count in counts.items()
        for ms in random.lognormal(np.log(typical[name]), 0.5, count)
    ]


def test_a_shift_in_the_mix_is_not_a_regression():
    old = release("2.9", {"quick": 1800, "slow": 600}, 1)
    week = snapshot_of(old + release("2.10", {"quick": 600, "slow": 1800}, 2))
    compared = week.compare(metrics=LATENCY)
    assert "2.9 to 2.10" in compared.title
    assert set(compared.rows.verdict) == {"no clear change"}
    assert list(compared.mix.rows.candidate_share) == [0.25, 0.75]
    assert "50.0% of the traffic moved" in repr(compared)
    assert week.compare(by=None, metrics=LATENCY).rows.verdict[0] == "higher"


def test_a_real_change_is_found_in_its_scenario_whichever_snapshot_asks():
    counts = {"quick": 1000, "slow": 1000}
    before = snapshot_of(release("1", counts, 1))
    after = snapshot_of(release("1", counts, 2, slowdown=1.5), START + timedelta(days=7))
    for compared in (before.compare(after, levels="p50"), after.compare(before, levels="p50")):
        quick, cost, slow, _ = compared.rows.itertuples()
        assert (quick.verdict, slow.verdict, cost.verdict) == ("no clear change", "higher", "not known")
        assert slow.relative_low < 0.5 < slow.relative_high


def test_the_interval_of_a_change_covers_it():
    random, runs = np.random.default_rng(3), 200
    week = snapshot_of(
        root(ms * factor * 1e4, scenario=str(run), app_version=str(factor))
        for run in range(runs)
        for factor, n in ((1, 80), (2, 150))
        for ms in 1 + random.pareto(1.2, n)
    )
    for _level, rows in week.compare(metrics=LATENCY, levels=["p50", "p95"]).rows.groupby("quantile"):
        assert ((rows.relative_low <= 1) & (rows.relative_high >= 1)).mean() >= 0.95


def test_sides_that_are_thin_missing_or_unclear():
    week = snapshot_of(
        root(1, None, name, route_class=route) for name, route in ("ax", "ay", "bx", "cy", "cz")
    )
    found = week.compare("route_class", "x", "y", metrics=LATENCY, levels="p50").rows
    assert list(found.verdict) == ["too few traces", "only in baseline", "only in candidate"]
    for sides in ((), ("x",), ("x", "x"), ("x", "w")):
        with pytest.raises(TraceevalError, match="These traces have x, y, z"):
            week.compare("route_class", *sides)
    assert "y to x" in week.compare("route_class", "y", where=_.route_class != "z").title


def test_commands_print_rows_and_save_charts(workspace, capsys):
    spans = [
        otlp.span(
            n + 1,
            1,
            None,
            {"app.scenario": "a", "llm.observed_cost_usd": "0.5"},
            ms=100 + n,
            origin=otlp.NOON + n % 2 * otlp.DAY,
        )
        for n in range(20)
    ]
    otlp.write("spans.jsonl", spans)
    commands = ["costs --split model --chart c.svg", "breakdown --tail p90", "compare --at 2026-06-02"]
    load_commands()
    for line in commands:
        analyses.app([*line.split(), "spans.jsonl", "--format=jsonl"], standalone_mode=False)
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert (rows[0]["spend_usd"], rows[1]["tail_ms"], rows[7]["change"]) == (10, 118, 1)
    assert "Spend" in (workspace / "c.svg").read_text()


def test_commands_for_steps_days_one_trace_and_a_what_if(capsys):
    said = {
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.usage.input_tokens": 10**6,
        "gen_ai.usage.output_tokens": 0,
    }
    otlp.write("spans.jsonl", [otlp.span(1, 1, name="ask"), otlp.span(1, 2, 1, said, ms=400)])
    load_commands()

    def rows(command, *more):
        analyses.app([command, "spans.jsonl", *more, "--since=1d", "--format=jsonl"], standalone_mode=False)
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    call = rows("tails", "--of=calls", "--by=input_tokens=2000,8000")[0]
    assert (call["input_tokens"], call["p99"]) == ("8000 and up", 400)
    assert rows("trend")[0]["day"] == "2026-06-01"
    assert [row["duration_ms"] for row in rows("trace", otlp.hex_id(1))] == [1000, 400]
    (moved,) = rows("what-if", "--model=gpt-4o=gpt-4o-mini")
    assert (moved["spend_usd"], moved["what_if_usd"]) == (2.5, 0.15)

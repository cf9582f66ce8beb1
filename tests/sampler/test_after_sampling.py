"""Right numbers from a store that a sampler has thinned."""

from decimal import Decimal
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import traceeval as te
from tests.sampler import collector
from tests.sampler.cases import contract, kept, rows
from tests.sampler.collector import request, span, trace_id, write_requests
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import distributions, parse_level
from traceeval.clickhouse.embedded import local
from traceeval.content.fetching import traces_with_content
from traceeval.demo.week import generate_traces, write_week
from traceeval.doctor.sampling import looks_sampled
from traceeval.sampler import build, derive, replay
from traceeval.schema.columns import FAULTS

LATENCY = "end_to_end_latency_ms"


def by_id(snapshot):
    return {row["trace_id"]: row for row in rows(snapshot.rows)}


def in_force(*versions):
    lines = [f"  - {{version: {version}, effective_from: {since}}}\n" for version, since in versions]
    Path("traceeval.yml").write_text("samplers:\n" + "".join(lines))


def figures(snapshot, **options):
    return snapshot.tails(**options).to_pandas().drop(columns="mean")


def test_the_demo_week_through_the_real_collector(tmp_path):
    traces = [trace for (trace,) in generate_traces(traces=2500)]
    requests = [{"resourceSpans": traces[at : at + 250]} for at in range(0, len(traces), 250)]
    before = te.connect(write_requests("all.jsonl", requests)).snapshot()
    live = derive(before, "live", latency="p95", cost="p95", control=10, summaries="spans")
    version = live.save().stem
    # The week arrives in a second, so the buffer must hold all of it.
    rushed = live.measured.model_copy(update={"peak_traces_per_second": Decimal(100)})
    real = collector.run(
        build(live.model_copy(update={"measured": rushed}), export="file").text, requests, tmp_path
    )
    policies, truth = real.policies(), by_id(before)
    assert policies == kept(replay(version, before))
    assert looks_sampled(before) is None

    # With the summaries, every figure is what it was, with or without the sampler in traceeval.yml.
    in_force((version, "2026-06-01"))
    source = te.connect(real.store)
    after = source.snapshot()
    marks = dict.fromkeys([*FAULTS, "sampled_away"])
    for trace, row in by_id(after).items():
        true = truth.pop(trace)
        assert row.pop("root_input_available") == (true.pop("root_input_available") and trace in policies)
        assert row | marks == true | marks
    assert not truth and looks_sampled(after) is None
    assert figures(after).equals(figures(before))
    assert derive(after, "live", latency="p95", cost="p95").thresholds == live.thresholds
    slow = [week.derive("slow", scenario="support_rag", latency="p90") for week in (before, after)]
    true, found = (c.evidence["thresholds"][0] for c in slow)
    assert true["interval"][0] <= found["value"] <= true["interval"][1]
    content = {trace.trace_id: trace.spans for trace in traces_with_content(after, list(by_id(after)))}
    assert content.keys() == policies.keys()
    assert all(
        len(spans) == len(real_spans)
        for spans, real_spans in zip(content.values(), map(real.exported().get, content), strict=True)
    )

    # Without them, the weights are the collector's own decisions.
    weighted = te.connect(real.store / "traces.jsonl").snapshot()
    weights = {trace: row["sample_weight"] for trace, row in by_id(weighted).items()}
    assert weights == {trace: 10 if policy == "control-group" else 1 for trace, policy in policies.items()}
    assert any("estimates" in note for note in weighted.tails().notes) and looks_sampled(weighted) is None
    Path("traceeval.yml").unlink()
    assert "10% control group" in looks_sampled(te.connect(real.store / "traces.jsonl").snapshot())


def test_summaries_of_roots_alone_leave_the_rest_unknown(tmp_path):
    root = {"app.scenario": "support.reply", "llm.observed_cost_usd": 0.001, "input.value": "Hello"}
    call = {"gen_ai.operation.name": "chat"}
    spans = [
        span("dropped", 1, root, ms=700),
        span("dropped", 2, call),
        span("slow", 1, root, ms=9000),
        span("slow", 2, call),
    ]
    real = collector.run(build(contract(summaries="roots"), export="file").text, [request(spans)], tmp_path)
    assert [len(summaries) for summaries in real.exported("summaries.jsonl").values()] == [1, 1]
    found = by_id(te.connect(real.store).snapshot())
    names = (LATENCY, "total_cost_usd", "outcome", "root_input_available", "span_count", "model_calls")
    assert [found[trace_id("dropped")][name] for name in names] == [
        700,
        Decimal("0.001"),
        "success",
        False,
        None,
        None,
    ]
    assert [found[trace_id("slow")][name] for name in names] == [
        9000,
        Decimal("0.001"),
        "success",
        True,
        2,
        1,
    ]


def test_each_trace_is_weighted_by_the_version_in_force_when_it_began():
    contract(control_percentage=50).save()
    contract(control_percentage=100, thresholds=[]).save()
    in_force(
        ("live-v2", "2026-06-01T02:00:00Z"),
        ("live-v1", "2026-06-01T01:00:00Z"),
        ("none", "2026-06-01T03:00:00Z"),
    )
    reply, hour = {"app.scenario": "support.reply"}, 3_600_000
    cases = {  # "long" hashes below 1%, and "repaired" above 50%
        "before": (span("before", 1, reply, at=hour - 1), None),
        "slow": (span("slow", 1, reply, at=hour, ms=2000), 1),
        "long": (span("long", 1, reply | {"SampleRate": 4}, at=hour, ms=1999), 8),
        "repaired": (span("repaired", 1, reply, at=hour), None),
        "second": (span("second", 1, reply, at=2 * hour), 1),
        "off": (span("off", 1, reply, at=3 * hour, error=True), None),
    }
    source = write_requests("t.jsonl", [request([span for span, _ in cases.values()])])
    found = by_id(te.connect(source).snapshot())
    assert {name: found[trace_id(name)]["sample_weight"] for name in cases} == {
        n: w for n, (_, w) in cases.items()
    }
    in_force(("live-v9", "2026-06-01"))
    with pytest.raises(te.TraceevalError, match="live-v9"):
        te.connect(source).snapshot()


def test_a_latency_wall_gives_away_a_sampler_with_another_hash():
    random = np.random.default_rng(0)
    tail = random.lognormal(7, 0.6, 20_000)
    shapes = {
        "sampled": tail[(tail >= 4000) | (random.random(len(tail)) < 0.01)],
        "whole": tail[:2000],
        "two modes": np.concatenate([tail[:500], random.normal(6000, 300, 1000)]),
        "timeouts": np.minimum(tail[:2000], 1500),
    }
    spans = [
        span((name, n), ms=float(ms), at=day * 86_400_000)
        for day, (name, latencies) in enumerate(shapes.items())
        for n, ms in enumerate(latencies)
    ]
    source = te.connect(write_requests("t.jsonl", [request(spans)]))
    source.snapshot()
    found = [looks_sampled(source.snapshot(f"2026-06-0{day}", f"2026-06-0{day + 1}")) for day in range(1, 5)]
    assert "at about 4,0" in found[0] and "samplers" in found[0]
    assert found[1:] == [None] * 3


def drawn(trace_ids, salt, percentage):
    """The collector's control group, computed apart from the package."""
    hashes = np.full(len(trace_ids), 0xCBF29CE484222325, np.uint64)
    for byte in [*salt.encode(), *trace_ids.T]:
        hashes = (hashes ^ byte) * np.uint64(0x100000001B3)
    return hashes <= np.uint64(2**64 * percentage // 100)


def test_weighted_intervals_hold_the_unsampled_truth_about_as_often_as_claimed(tmp_path):
    """The mandatory rules of a derived sampler on the demo week, with 200 draws of a 1% control group."""
    write_week(tmp_path / "week", traces=30_000)
    week = te.connect(tmp_path / "week").snapshot()
    live = derive(week, "live")
    policies = kept(replay(live, week))
    everyone = Population.of(week)
    measures = {name: everyone.metric(name).cast("float64") for name in (LATENCY, "cost_usd")}
    traces = week.engine.arrow(everyone.rows.select("trace_id", "scenario", **measures)).to_pandas()
    # One run lost its root and so is a scenario by itself, which has no thresholds and no tail.
    ruled = traces.scenario.isin([threshold.scenario for threshold in live.thresholds])
    assert (~ruled).sum() == 1
    traces = traces[ruled].reset_index(drop=True)
    mandatory = np.array(
        [policies.get(trace, "control-group") != "control-group" for trace in traces.trace_id]
    )
    ids = np.frombuffer(bytes.fromhex("".join(traces.pop("trace_id"))), np.uint8).reshape(-1, 16)
    traces["weight"] = np.where(mandatory, 1.0, 100.0)
    stores = pd.concat(
        traces[mandatory | drawn(ids, f"{seed} salt", 1)].assign(seed=seed) for seed in range(200)
    )
    stores.to_parquet(tmp_path / "stores.parquet", index=False)

    stored = local().parquet([tmp_path / "stores.parquet"])
    levels = [parse_level(level) for level in ("p50", "p95", "p99")]
    by, values = ({name: stored[name] for name in names} for names in (("scenario", "seed"), measures))
    truth = traces.groupby("scenario").agg(
        **{
            f"{name} {level}": (name, partial(np.nanquantile, q=float(level), method="inverted_cdf"))
            for name in measures
            for level in levels
        }
    )
    found = pd.DataFrame(
        {
            "scenario": group.keys["scenario"],
            "metric": name,
            "level": float(level),
            "holds": (q.low or 0)
            <= truth.loc[group.keys["scenario"], f"{name} {level}"]
            <= (q.high or np.inf),
            "closed": None not in (q.low, q.high),
        }
        for group in distributions(stored, by, values, levels, weight=stored.weight.fill_null(1))
        for name, distribution in group.metrics.items()
        for level, q in distribution.quantiles.items()
    )
    overall = found.groupby("level")[["holds", "closed"]].mean()
    print(overall)
    assert found.groupby(["scenario", "metric", "level"]).holds.mean().min() >= 0.9
    assert overall.holds.min() >= 0.94 and overall.holds.iloc[:2].max() <= 0.99
    assert found[found.scenario == "support_rag"].closed.mean() >= 0.95  # an open end holds anything
    plain = stores.groupby("scenario")[LATENCY].quantile(0.99)
    assert (plain > 1.5 * truth[f"{LATENCY} 99/100"]).all()

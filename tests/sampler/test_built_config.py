"""The config that `sampler build` writes, on the real collector."""

import json
import math
import subprocess
from collections import Counter
from decimal import Decimal
from random import Random

import pytest

from tests.sampler import collector
from tests.sampler.cases import AWKWARD, contract, decisions, kept, replayed, rows
from tests.sampler.collector import pairs, request, span, trace_id
from traceeval.api.source import connect
from traceeval.common.documents import parse_yaml
from traceeval.errors import TraceevalError
from traceeval.sampler import build, build_router

CHECK = {"llm.operation": "contract.check"}
TOOL = {"gen_ai.operation.name": "execute_tool"}
COST = "llm.observed_cost_usd"


def test_the_articles_six_cases_end_under_the_expected_policy(tmp_path):
    spans = [
        *(span("ordinary", 1, CHECK | {COST: 0.01}, ms=3000), span("ordinary", 2, TOOL)),
        span("costly but fast", 1, CHECK | {COST: 0.1374}, ms=300),
        span("slow but normal", 1, CHECK | {COST: 0.01}, ms=8427),
        *(span("root error", 1, CHECK, error=True), span("root error", 2)),
        span("failed tool", 1, CHECK | {"llm.workflow.outcome": "completed"}),
        span("failed tool", 2, {"http.response.status_code": 200, "llm.tool_call.failed": True}),
        *(
            span("repaired", 1, CHECK),
            span("repaired", 2, error=True),
            span("repaired", 3, {"llm.attempt": 2}),
        ),
    ]
    expected = {
        trace_id("costly but fast"): "costly",
        trace_id("slow but normal"): "slow",
        trace_id("root error"): "workflow-error",
        trace_id("failed tool"): "failed-tool",
    }
    config = build(contract(), export="file").text
    assert collector.run(config, [request(spans)], tmp_path).policies() == expected
    assert decisions(config, [request(spans)]) == expected
    strict = build(contract(errors={"any_span": True})).text
    assert decisions(strict, [request(spans)]) == expected | {trace_id("repaired"): "span-error"}


LIMITS = {
    "contract.check": (8000, 0.05),
    "support.reply": (2000, 0.02),
    AWKWARD: (500, 0.00005),
    "7": (900, 3),
    None: (700, 1),
}


def varied(number, random):
    """A trace whose values crowd around its scenario's thresholds, and the policy that should keep it."""
    scenario = random.choice([*LIMITS, "new"])
    latency, cost = LIMITS.get(scenario, (8000, 0.05))
    route = random.choice([None, "fast", "reasoning"])
    if (scenario, route) == ("support.reply", "reasoning"):
        latency, cost = 20_000, 0.5
    ms = random.choice([latency - 1e-6, latency, latency + 0.9, *[latency / 2] * 12])
    total = random.choice(
        [cost, str(cost), math.nextafter(cost, 0), cost - 1e-9, "n/a", None, *[cost / 2] * 12]
    )
    outcome = random.choice(["partial", "Terminal_Error", "cancelled", *["success", None] * 10])
    root_error, tool_error, flag = (
        random.random() < 0.05,
        random.random() < 0.03,
        random.choice([True, "true", *[False, None] * 30]),
    )
    key = random.choice(["app.scenario", "llm.operation"])
    values = {
        key: 7 if scenario == "7" else scenario,
        "llm.route_class": route,
        COST: total,
        "app.outcome": outcome,
    }
    spans = [
        span(number, 1, values, at=number * 20_000, ms=ms, error=root_error),
        span(number, 2, TOOL | {"llm.tool_call.failed": flag}, at=number * 20_000, error=tool_error),
        span(number, 3, {COST: 99.0}, at=number * 20_000, ms=30_000, error=random.random() < 0.2),
    ][: random.randint(1, 3)]
    reasons = {
        "workflow-error": outcome in ("partial", "Terminal_Error") or (not outcome and root_error),
        "failed-tool": len(spans) > 1 and (tool_error or flag),
        "costly": scenario != "new" and total not in ("n/a", None) and round(float(total), 12) >= cost,
        "slow": scenario != "new" and ms >= latency,
    }
    return spans, next((name for name, holds in reasons.items() if holds), None)


def test_ten_thousand_traces_are_decided_as_replay_predicted(tmp_path):
    thresholds = [
        {"scenario": scenario, "latency_ms_gte": latency, "cost_usd_gte": Decimal(str(cost))}
        for scenario, (latency, cost) in LIMITS.items()
    ] + [
        {
            "scenario": "support.reply",
            "route_class": "reasoning",
            "latency_ms_gte": 20_000,
            "cost_usd_gte": "0.5",
        }
    ]
    config = build(
        contract(thresholds=thresholds, control_percentage="7.5", budget_bytes_per_day="1 GB"), export="file"
    ).text
    random = Random(0)
    traces = {trace_id(number): varied(number, random) for number in range(10_000)}
    spans = [span for spans, _ in traces.values() for span in spans]
    random.shuffle(spans)
    requests = [request(spans[at : at + 1000]) for at in range(0, len(spans), 1000)]

    with collector.Collector(config, tmp_path) as real:
        real.send(requests)
        points = real.histograms(len(spans))
    result = replayed(config, requests)

    assert real.policies() == kept(result)
    mandatory = {trace: policy for trace, policy in real.policies().items() if policy != "control-group"}
    assert mandatory == {trace: reason for trace, (_, reason) in traces.items() if reason}
    assert min(Counter(real.policies().values()).values()) > 300
    for trace, exported in real.exported().items():
        assert sorted(s["spanId"] for s in exported) == [s["spanId"] for s in traces[trace][0]]
    assert len(real.exported("summaries.jsonl")) == 10_000
    assert all(point["bucketCounts"][-1] == "0" and 8000 in point["explicitBounds"] for point in points)


def test_the_weight_on_each_trace_is_that_of_the_policy_that_kept_it(tmp_path):
    thresholds = [
        {"scenario": scenario, "latency_ms_gte": latency, "cost_usd_gte": Decimal(str(cost))}
        for scenario, (latency, cost) in LIMITS.items()
    ]
    live = contract(thresholds=thresholds, control_percentage="12.5", summaries="control")
    random = Random(1)
    spans = [span for number in range(2000) for span in varied(number, random)[0]]
    real = collector.run(build(live, export="file").text, [request(spans)], tmp_path)
    weights = {row["trace_id"]: row["sample_weight"] for row in rows(connect(real.store).snapshot().roots)}
    assert weights == {trace: 8 if name == "control-group" else 1 for trace, name in real.policies().items()}
    assert set(weights.values()) == {1, 8}


def test_a_spent_budget_stops_only_the_control_group(tmp_path):
    measured = contract().measured.model_dump() | {"mandatory_bytes_per_day": 5000}
    built = build(
        contract(measured=measured, budget_bytes_per_day=1000, control_percentage=100), export="file"
    )
    requests = [request([span(number, error=number % 2 == 0) for number in range(200)])]
    real = collector.run(built.text, requests, tmp_path).policies()
    result = replayed(built.text, requests)
    assert real == kept(result) == {trace_id(number): "workflow-error" for number in range(0, 200, 2)}
    assert built.notes[0].startswith("Incident") and "2026-06-01" in result.incidents[0]


PRIVATE = [
    "aliya@example.kz",
    "4111111111111111",
    "4111 1111 1111 1111",
    "+7 701 123 45 67",
    "900101300123",
    "sk-" + "a1" * 12,
]


@pytest.mark.parametrize("content", ["mask", "drop"])
def test_content_is_masked_before_the_sampler_and_absent_from_summaries(tmp_path, content):
    text = json.dumps(
        {
            "text": "question\n" + "\n".join(PRIVATE) + ", " + ", ".join(PRIVATE),
            "score": 0.4123456789012345,
        }
    )
    values = {"input.value": text, "list": [PRIVATE[0]], "http.request.header.authorization": "hunter2"}
    values |= {
        "billing.call_id": "123456789012",
        "llm.usage.input_tokens": 18640,
        "app.scenario": "support.reply",
    }
    extras = {
        "events": [{"name": "question", "attributes": pairs({"content": text})}],
        "links": [{"traceId": trace_id(0), "spanId": "1" * 16, "attributes": pairs({"why": "question"})}],
        "status": {"code": 2, "message": text},
    }
    config = build(contract(content=content), export="file").text
    real = collector.run(config, [request([span(1, 1, values, **extras)], {"owner": PRIVATE[0]})], tmp_path)
    sampled, summaries = ((real.store / name).read_text() for name in ("traces.jsonl", "summaries.jsonl"))
    for written in (sampled, summaries):
        assert not [secret for secret in [*PRIVATE, "hunter2"] if secret in written]
        assert '"123456789012"' in written and '"intValue":"18640"' in written
    assert "question" not in summaries
    assert ("question" in sampled) == (content == "mask")
    if content == "mask":
        (stored,) = real.exported()[trace_id(1)]
        assert json.loads(stored["attributes"][0]["value"]["stringValue"])["score"] == 0.4123456789012345


@pytest.mark.parametrize("export", ["clickhouse", "otlp"])
def test_the_other_exporters_pass_the_collectors_validation(tmp_path, export):
    """`validate` starts nothing and connects to nothing."""
    collector.require_collector()
    attributes = {"scenario": ["$name"], "route_class": "resource:tier", "remote_parents": True}
    path = build(contract(summaries="roots", attributes=attributes), export=export).save(tmp_path / "c.yml")
    endpoints = {
        f"{part}_ENDPOINT": "http://127.0.0.1:1" for part in ("TRACES", "SUMMARIES", "METRICS", "CLICKHOUSE")
    }
    done = subprocess.run(
        [collector.BINARY, "validate", f"--config={path}"], env=endpoints, capture_output=True
    )
    assert done.returncode == 0, done.stderr


def sampler_of(built):
    return parse_yaml(built.text, "built")["processors"]["tail_sampling"]


def test_sizes_follow_the_measurements():
    one, four = (build(contract(budget_bytes_per_day=86_400_000), collectors=n) for n in (1, 4))
    sampler = sampler_of(one)
    assert sampler["decision_wait"] == "223s"  # 90 s, 80 s after the root, a quarter more, and 10 s
    assert sampler["num_traces"] == 200 * 224 * 3 == 4 * sampler_of(four)["num_traces"]
    assert sampler["decision_cache"]["sampled_cache_size"] == 10 * sampler["num_traces"]
    assert [p["name"] for p in sampler["policies"]] == [
        "workflow-error",
        "failed-tool",
        "costly",
        "slow",
        "control-group",
    ]
    assert (
        sampler_of(four)["policies"][-1]["and"]["and_sub_policy"][1]["bytes_limiting"]["bytes_per_second"]
        == 250
    )
    assert "--route-to" in four.notes[0] and one.notes == ()
    endless = build(contract(measured=contract().measured.model_dump() | {"longest_arrival_ms": 10**7}))
    assert sampler_of(endless)["decision_wait"] == "600s" and "outlast" in endless.notes[0]


def test_the_tier_in_front_routes_by_trace_id():
    def exporter(*samplers):
        return parse_yaml(build_router(samplers).text, "built")["exporters"]["load_balancing"]

    assert exporter("a:4317", "b:4317")["routing_key"] == "traceID"
    assert exporter("a:4317", "b:4317")["resolver"] == {"static": {"hostnames": ["a:4317", "b:4317"]}}
    routed = parse_yaml(build_router(["a:4317"]).text, "built")
    pipelines = routed["service"]["pipelines"]
    keys = {
        name: routed["exporters"][each["exporters"][0]]["routing_key"] for name, each in pipelines.items()
    }
    assert keys == {"traces": "traceID", "logs": "traceID", "metrics": "service"}
    assert exporter("dns:samplers")["resolver"] == {"dns": {"hostname": "samplers", "port": "4317"}}
    with pytest.raises(TraceevalError, match="host:port"):
        exporter("${env:X}")

"""Replay against the real collector, on hand-written configs. Each test has the collector as its oracle."""

import subprocess
from random import Random

import pytest

from tests.sampler import collector
from tests.sampler.cases import FRACTIONAL_COST, OTTL_COST, by_hand, decisions, every, ottl, policy
from tests.sampler.collector import around, pairs, request, span, trace_id, write_requests
from traceeval.api.source import connect
from traceeval.sampler import replay

VALUES = [
    *(None, None, True, False, "true", "", "a", "a\nb", "ab", "Ә", "5", "0.05", "x5"),
    *(0, 1, 5, -3, 400, 5.0, 0.0, 0.05, 0.049999999999999996, 0.05000000000000001, -2.5, ["a"]),
]
STATES = ["", "", "vendor=gold", "a=1, vendor=silver", "xvendor=gold", "vendor=golden"]


def varied(number, random):
    spans = []
    for at in range(1, random.randint(1, 3) + 1):
        events = [
            {"name": random.choice(["exception", "log"]), "attributes": pairs({"e": random.choice("ab")})}
        ]
        spans.append(
            span(
                number,
                at,
                {"v": random.choice(VALUES), "w": random.choice(VALUES)},
                at=number * 1000 + random.choice([0, 0, 250]),
                ms=random.choice([1, 499.9, 500, 500.9, 501, 750, 751]),
                kind=random.randint(1, 5),
                status={"code": random.choice([0, 0, 1, 2])},
                traceState=random.choice(STATES),
                events=events[: random.randint(0, 1)],
            )
        )
    # Replay assumes that spans arrive as they end, which matters to a latency policy with an upper bound.
    spans.sort(key=lambda span: int(span["endTimeUnixNano"]))
    return request(spans, {"r": random.choice(VALUES)})


CONDITIONS = [
    *(
        f'attributes["v"] {op} {to}'
        for op in ("==", "!=", ">=", "<")
        for to in ("5", "0.05", '"a"', "true", "nil")
    ),
    'attributes["v"] == attributes["w"]',
    'attributes["v"] <= attributes["w"]',
    'attributes["v"] != attributes["w"]',
    'resource.attributes["r"] > -1',
    'attributes["missing"] != "a" and not IsRootSpan()',
    'IsMatch(span.attributes["v"], "^a.b|5$")',
    'not IsMatch(attributes["v"], "^$")',
    'Double(attributes["v"]) >= 0.05',
    'not (Double(attributes["v"]) >= 0.05)',
    'Double(attributes["v"]) > 1 or attributes["w"] == 1',
    'not (attributes["w"] == 1 and Int(attributes["v"]) == 5)',
    'Int(attributes["v"]) == 0',
    'String(attributes["v"]) == "5"',
    'attributes["v"] / 2 == 2',
    'attributes["v"] * 2 + attributes["w"] != 0',
    'attributes["w"] / attributes["v"] > 1',
    'end_time - start_time > Duration("500ms") and kind == SPAN_KIND_SERVER',
    "end_time_unix_nano - start_time_unix_nano >= 500 * 1000000 and status.code != STATUS_CODE_OK",
    'kind.string == "Client" and parent_span_id.string == "0000000000000000" and name == "request"',
    'attributes["w"] == "a" and attributes["v"] > 1',
]
POLICIES = [
    *(ottl("o", condition) for condition in CONDITIONS),
    ottl(
        "o",
        *(
            f'attributes["w"] == "{w}" and attributes["v"] >= {v}'
            for w, v in [("a", 5), ("a", 1), ("5", 400)]
        ),
    ),
    ottl("o", 'name == "exception" and attributes["e"] == "a" and span.name == "step"', context="spanevent"),
    policy("status_code", status_codes=["OK", "ERROR"]),
    policy("latency", threshold_ms=500),
    policy("latency", threshold_ms=500, upper_threshold_ms=750),
    policy("span_count", min_spans=2),
    policy("span_count", min_spans=1, max_spans=2),
    policy("trace_state", key="vendor", values=["gold", "silver"]),
    policy("probabilistic", sampling_percentage=33.3, hash_salt="тұз"),
    policy("not", not_sub_policy=policy("probabilistic", sampling_percentage=64.55)),
    *(
        policy(kind, key=key, invert_match=invert, **settings)
        for key, invert in [("v", False), ("v", True), ("r", False)]
        for kind, settings in [
            ("boolean_attribute", {"value": True}),
            ("boolean_attribute", {"value": False}),
            ("numeric_attribute", {"min_value": 5}),
            ("numeric_attribute", {"min_value": -3, "max_value": 1}),
            ("string_attribute", {"values": ["a", "5", "true", ""]}),
            ("string_attribute", {"values": ["b$", "^$"], "enabled_regex_matching": True}),
        ]
    ),
]


def test_every_kind_of_policy_decides_as_the_collector_does(tmp_path):
    """Each policy gets a group of traces to itself, marked by a resource attribute."""
    random, requests, policies = Random(0), [], []
    for group, tested in enumerate(POLICIES):
        policies.append(
            every(f"p{group}", policy("string_attribute", key="group", values=[f"g{group}"]), tested)
        )
        for number in range(group * 150, group * 150 + 150):
            requests.append(varied(number, random))
            requests[-1]["resourceSpans"][0]["resource"]["attributes"] += pairs({"group": f"g{group}"})
    config = around({"policies": policies})
    batches = [{"resourceSpans": [r["resourceSpans"][0] for r in requests[n::50]]} for n in range(50)]
    real = collector.run(config, batches, tmp_path).policies()
    predicted = decisions(config, batches)
    differing = {real.get(trace) or predicted[trace] for trace in real.keys() ^ predicted.keys()}
    assert [POLICIES[int(name[1:])] for name in differing] == []
    assert 0.2 < len(real) / len(requests) < 0.6


@pytest.mark.parametrize("first_match", [False, True])
def test_policies_combine_and_take_credit_as_in_the_collector(tmp_path, first_match):
    errors = policy("status_code", "errors", status_codes=["ERROR"])
    shares = [policy("latency", threshold_ms=750), every("both", errors, policy("span_count", min_spans=3))]
    policies = [
        policy("probabilistic", "few", sampling_percentage=10),
        every("more", policy("probabilistic", sampling_percentage=30), policy("span_count", min_spans=2)),
        policy("composite", max_total_spans_per_second=10**6, composite_sub_policy=shares),
        errors,
        policy(
            "drop",
            "veto",
            drop_sub_policy=[policy("span_count", min_spans=3), ottl("o", 'attributes["v"] == nil')],
        ),
    ]
    random = Random(1)
    requests = [{"resourceSpans": [varied(number, random)["resourceSpans"][0] for number in range(1000)]}]
    config = around({"policies": policies, "sample_on_first_match": first_match})
    real = collector.run(config, requests, tmp_path).policies()
    assert decisions(config, requests) == real
    assert set(real.values()) == {"few", "more", "composite", "errors"}


def test_the_articles_config_passes_validation_then_crashes_at_its_first_decision(tmp_path):
    sampler = by_hand(FRACTIONAL_COST) | {"decision_wait": "1s"}
    with collector.Collector(around(sampler), tmp_path) as real:
        settings = {"OTLP_HTTP_LISTEN": "127.0.0.1:0", "TRACES_FOLDER": str(tmp_path)}
        subprocess.run([collector.BINARY, "validate", f"--config={real.config}"], env=settings, check=True)
        real.send([request([span("failed", error=True)])])
        assert real.process.wait(30) == 2
    assert "nil pointer dereference" in real.log.read_text()
    assert real.exported() == {}


def test_the_articles_other_rules(tmp_path):
    check = {"llm.operation": "contract.check"}
    spans = [
        *(span(f"{ms} ms", 1, check, ms=ms) for ms in (8000, 8000.9, 8001)),
        span("5 dollars", 1, {"llm.observed_cost_usd": 5.0}),
        *(span("repaired"), span("repaired", 2, error=True)),
    ]
    whole_cost = policy("numeric_attribute", "costly", key="llm.observed_cost_usd", min_value=1)
    config = around(by_hand(whole_cost))
    real = collector.run(config, [request(spans)], tmp_path).policies()
    assert (
        real
        == {trace_id("8001 ms"): "slow", trace_id("repaired"): "errors"}
        == decisions(config, [request(spans)])
    )


def test_a_root_that_comes_after_the_wait_loses_its_trace(tmp_path):
    early, root = span("lengthy", 2, ms=10), span("lengthy", 1, {"llm.observed_cost_usd": 1.0}, ms=5000)
    caches = {"sampled_cache_size": 100, "non_sampled_cache_size": 100}
    config = around(by_hand(OTTL_COST) | {"decision_wait": "1s", "decision_cache": caches})
    with collector.Collector(config, tmp_path) as real:
        real.send([request([early, span("witness", error=True)])])
        real.wait_for_export()
        real.send([request([root])])
    assert real.policies() == {trace_id("witness"): "errors"}
    source = write_requests("late.jsonl", [request([early, root])])
    (row,) = replay(real.config, connect(source).snapshot()).traces.to_pyarrow().to_pylist()
    assert (row["kept"], row["lost_to_late_spans"]) == (True, True)

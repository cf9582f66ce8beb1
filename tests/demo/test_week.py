import hashlib
import json
import os
import subprocess
import sys
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from statistics import median

import pytest
from genai_prices import Usage, calc_price
from hypothesis import given, settings
from hypothesis import strategies as st

from traceeval.demo import week
from traceeval.demo.texts import PLANTED
from traceeval.demo.week import generate_traces, write_week

DAY_NS = 86_400 * 10**9


def flatten(attributes):
    pairs = ((item["key"], *next(iter(item["value"].items()))) for item in attributes)
    return {key: int(value) if kind == "intValue" else value for key, kind, value in pairs}


def spans_of(resource_spans):
    return [
        {
            **span,
            **flatten(part["resource"]["attributes"]),
            **flatten(span["attributes"]),
            "attributes": None,
            "start": int(span["startTimeUnixNano"]),
            "end": int(span["endTimeUnixNano"]),
        }
        for part in resource_spans
        for scope in part["scopeSpans"]
        for span in scope["spans"]
    ]


def billed(spans):
    calls = {span["billing.call_id"]: span for span in spans if span.get("cost.accounting_state") == "billed"}
    return sum(Decimal(repr(call["cost.amount"])) for call in calls.values())


@pytest.fixture(scope="module")
def traces():
    return [spans_of(trace) for trace in generate_traces()]


@pytest.fixture(scope="module")
def roots(traces):
    found = ((next((span for span in spans if not span["parentSpanId"]), None), spans) for spans in traces)
    return [
        {**root, "ms": (root["end"] - root["start"]) // 10**6, "usd": billed(spans)}
        for root, spans in found
        if root
    ]


@pytest.fixture(scope="module")
def support(roots):
    return [
        root
        for root in roots
        if root["app.scenario"] == "support_rag"
        and root["deployment.environment.name"] == "production"
        and root["app.outcome"] in ("success", "terminal_error")
        and root["app.eval.eligible"]
        and not (root["app.synthetic"] or root["app.user_data.deleted"])
    ]


def digest(paths):
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


def test_the_bytes_never_change(tmp_path):
    # The manifests under contracts/ were made from this generator.
    assert (
        digest(write_week(tmp_path, traces=1000))
        == "e4a48a3de085455629272db5c4bc1d9377c0a075f7261ef76ce838dd6b472e0f"
    )


def test_time_zone_and_hash_seed_change_nothing(tmp_path):
    code = "import pathlib, traceeval.demo.week as w; w.write_week(pathlib.Path('there'), seed=0, traces=200)"
    env = {**os.environ, "TZ": "Asia/Almaty", "PYTHONHASHSEED": "1", "LC_ALL": "C"}
    subprocess.run([sys.executable, "-c", code], env=env, check=True)
    there = digest(sorted((tmp_path / "there").iterdir()))
    assert there == digest(write_week(tmp_path / "here", seed=0, traces=200))
    assert there != digest(write_week(tmp_path / "other", seed=1, traces=200))


def test_files_hold_every_span_in_the_day_it_ends(tmp_path):
    paths = write_week(tmp_path, traces=300)
    assert [path.name for path in paths] == [f"2026-06-0{day}.jsonl" for day in range(1, 8)]
    written = Counter()
    for path in paths:
        for line in path.read_text(encoding="utf-8").splitlines():
            for span in spans_of(json.loads(line)["resourceSpans"]):
                assert f"{datetime.fromtimestamp(span['end'] // 10**9, UTC):%F}" == path.stem
                written[span["spanId"]] += 1
    assert written == Counter(s["spanId"] for trace in generate_traces(traces=300) for s in spans_of(trace))


def test_an_interrupted_week_leaves_nothing(tmp_path, monkeypatch):
    def interrupted(seed, traces):
        yield from generate_traces(seed, 100)
        raise KeyboardInterrupt

    monkeypatch.setattr(week, "generate_traces", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_week(tmp_path / "traces")
    assert list((tmp_path / "traces").iterdir()) == []


@settings(max_examples=15)
@given(seed=st.integers(0, 2**40), count=st.integers(0, 200))
def test_any_seed_gives_consistent_traces(seed, count):
    generated = [spans_of(trace) for trace in generate_traces(seed, count)]
    assert len({spans[0]["traceId"] for spans in generated}) == count
    for spans in generated:
        by_id = {span["spanId"]: span for span in spans}
        for span in spans:
            parent = by_id.get(span["parentSpanId"], span)
            assert parent["start"] <= span["start"] <= span["end"] <= parent["end"]
            if "llm.observed_cost_usd" in span:
                assert Decimal(repr(span["llm.observed_cost_usd"])) == billed(spans)
            if "llm.retry_count" in span:
                assert span["llm.retry_count"] == sum("llm.attempt" in other for other in by_id.values())


def test_the_articles_contract_selects_a_reviewable_set(support):
    selected = [root for root in support if root["ms"] >= 8000 and root["usd"] >= Decimal("0.02")]
    assert 48 <= len(selected) <= 200
    assert {root["app.outcome"] for root in selected} == {"success", "terminal_error"}
    payloads = {("input.value" in root, "output.value" in root) for root in selected}
    assert payloads == {(True, True), (True, False), (False, False)}


def test_slow_and_costly_overlap_only_partly(support):
    p99 = sorted(root["ms"] for root in support)[len(support) * 99 // 100]
    p90 = sorted(root["usd"] for root in support)[len(support) * 90 // 100]
    slow = [root for root in support if root["ms"] >= p99]
    assert 20 <= sum(root["usd"] >= p90 for root in slow) <= 0.8 * len(slow)


def test_the_release_slows_one_scenario_and_shifts_the_mix(roots):
    def latencies(scenario, release):
        return [r["ms"] for r in roots if (r["app.scenario"], r["service.version"]) == (scenario, release)]

    def change(scenario):
        return median(latencies(scenario, "2.4.0")) / median(latencies(scenario, "2.3.0"))

    assert change("document_extract") > 1.25
    assert change("support_rag") == pytest.approx(1, abs=0.05)
    assert len(latencies("agent_action", "2.4.0")) > 1.4 * len(latencies("agent_action", "2.3.0"))


def test_every_awkward_case_occurs(traces, roots):
    spans = [span for trace in traces for span in trace]
    outcomes = {root["app.outcome"] for root in roots}
    assert outcomes == {"success", "terminal_error", "cancelled", "policy_blocked", "partial"}
    states = {span.get("cost.accounting_state") for span in spans}
    assert states == {None, "billed", "estimated", "cached", "local", "unknown"}
    assert {span.get("llm.attempt") for span in spans} == {None, 2, 3}
    assert any(span.get("llm.fallback") for span in spans)
    assert 0 < len(traces) - len(roots) < 100
    assert 0 < len(spans) - len({span["spanId"] for span in spans}) < 100
    assert sum(root["start"] // DAY_NS != root["end"] // DAY_NS for root in roots) >= 6
    succeeded = {root["traceId"] for root in roots if root["app.outcome"] == "success"}
    assert any(span.get("llm.tool_call.failed") and span["traceId"] in succeeded for span in spans)


def test_every_planted_value_occurs(traces):
    text = "\n".join({value for trace in traces for span in trace for value in map(str, span.values())})
    assert [value for value in PLANTED if value not in text] == []


def test_billed_amounts_follow_the_providers_list_prices(traces):
    checked = set()
    for trace in traces[:1000]:
        by_id = {span["spanId"]: span for span in trace}
        for sdk in trace:
            account = by_id.get(sdk["parentSpanId"], {})
            if "gen_ai.response.id" in sdk and "cost.amount" in account:
                usage = Usage(
                    input_tokens=sdk["gen_ai.usage.input_tokens"],
                    cache_read_tokens=sdk.get("gen_ai.usage.cache_read.input_tokens", 0),
                    output_tokens=sdk["gen_ai.usage.output_tokens"],
                )
                price = calc_price(usage, sdk["gen_ai.request.model"], genai_request_timestamp=week.START)
                assert Decimal(repr(account["cost.amount"])) == price.total_price
                checked.add(sdk["gen_ai.request.model"])
    assert len(checked) == 5

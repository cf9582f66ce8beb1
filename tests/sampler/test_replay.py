"""Replay's reports and sources. Its decisions are compared with the real collector's elsewhere."""

import json
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import ibis
import pytest
from hypothesis import given
from hypothesis import strategies as st

import traceeval as te
from tests.layouts import OTEL_MAP_DDL
from tests.sampler.cases import (
    FRACTIONAL_COST,
    OTTL_COST,
    by_hand,
    contract,
    every,
    kept,
    ottl,
    policy,
    replayed,
    rows,
)
from tests.sampler.collector import JUNE_FIRST_NS, request, span, trace_id, write_requests
from traceeval.clickhouse.embedded import local
from traceeval.common.documents import to_yaml
from traceeval.content.fetching import traces_with_content
from traceeval.sampler import build, replay
from traceeval.tail_policy.drawing import hash_limit, trace_hash

DAY = 86_400_000
COST = "llm.observed_cost_usd"


@pytest.mark.parametrize(
    ("percentage", "limit"),
    [
        (1, 0x028F5C28F5C28F5F),
        (64.55, 0xA53F7CED91686FFF),
        (50, 2**63 - 1),
        (0, 0),
        (-50, 0),
        (150, 2**64 - 1),
    ],
)
def test_the_hash_limit_is_rounded_as_go_rounds_it(percentage, limit):
    assert hash_limit(percentage) == limit


@given(st.binary(min_size=16, max_size=16), st.text(max_size=4, alphabet="aт\0"))
def test_the_hash_is_fnv_1a(raw, salt):
    expected = 0xCBF29CE484222325
    for byte in (salt or "default-hash-seed").encode() + raw:
        expected = (expected ^ byte) * 0x100000001B3 % 2**64
    hashed = trace_hash(ibis.literal(raw.hex()), salt).name("hash").as_table()
    assert local().rows(hashed) == [{"hash": expected}]


def test_the_report_counts_by_day_and_class_and_says_what_is_lost():
    spans = [
        # Its failed child is past midnight, comes 60 s after the first span, and is delivered twice.
        span("late", 1, at=DAY - 1000, ms=70_000),
        span("late", 2, at=DAY - 1000, ms=10),
        *[span("late", 3, at=DAY + 59_000, error=True)] * 2,
        span("failed", 1, {"input.value": "x" * 1000}, error=True),
        span("failed under 200", 1, {"app.outcome": "terminal_error"}, at=DAY),
        span("ordinary", 1, {COST: 0.01}, at=DAY),
    ]
    result = replayed(by_hand(OTTL_COST), [request(spans)], budget=1000)
    assert result.to_pandas().drop(columns="bytes").to_numpy().tolist() == [
        ["2026-06-01", "errors", True, 2, 4],
        ["2026-06-02", "(dropped)", False, 2, 2],
    ]
    assert result.days.to_pandas().kept_bytes.tolist() == [
        4 * 64 + len("requeststepsteprequestinput.value") + 8 + 1000,
        0,
    ]
    assert result.survival.to_pandas().iloc[:, 1:].fillna(-1).to_numpy().tolist() == [
        [2, 1, 50, 0],
        [0, 0, -1, 0],
        [1, 1, 100, 1],
        [1, 0, 0, 0],
    ]
    assert [row["trace_id"] for row in rows(result.traces) if row["lost_to_late_spans"]] == [trace_id("late")]
    notes = "\n".join(result.notes)
    assert "Incident: on 2026-06-01" in notes and len(result.incidents) == 1
    assert "`tools` reads `llm.tool_call.failed`, which no stored span has" in notes
    assert "`costly` matches no stored trace" in notes
    assert "Of those shown as kept, 1, with 3 spans, would be lost" in notes
    for chart in (result.chart(), result.bytes_chart()):
        assert chart.to_dict(validate=True)["title"]["subtitle"]


def test_limits_are_played_and_called_estimates():
    spans = [span(n, at=n * 100, ms=1, error=True) for n in range(100)]  # ten a second
    errors = policy("status_code", status_codes=["ERROR"])
    limits = {
        "bucket": (every("capped", errors, policy("rate_limiting", spans_per_second=2)), 4 + 9 * 2),
        "window": (
            policy(
                "composite",
                "capped",
                max_total_spans_per_second=6,
                composite_sub_policy=[errors, policy("always_sample")],
            ),
            10 * 3,
        ),
    }
    for limited, expected in limits.values():
        result = replayed({"policies": [limited], "num_traces": 50}, [request(spans)])
        assert len(kept(result)) == expected
        assert re.search(
            f"Estimate: `capped` is rate-limited.* {100 - expected} traces", "\n".join(result.notes)
        )
        assert any("100 traces wait at once" in note for note in result.notes)


def test_a_veto_names_its_policy_and_text_stays_text():
    name = "<b>it's</b> \\ ?"
    veto = policy("drop", name, drop_sub_policy=[ottl("o", 'attributes["k\'"] == "\') OR 1 --"')])
    spans = [span(1, 1, {"k'": "') OR 1 --"}), span(2, 1, {"k'": "other"})]
    result = replayed({"policies": [policy("always_sample", name + "2"), veto]}, [request(spans)])
    found = {row["trace_id"]: (row["kept"], row["policy"], row["dropped_by"]) for row in rows(result.traces)}
    assert found == {trace_id(1): (False, None, name), trace_id(2): (True, name + "2", None)}
    assert "<b>" not in result._repr_html_()


def stored(name, number=1, attributes=None, ms=100, error=False):
    return {
        "Timestamp": datetime.fromtimestamp(JUNE_FIRST_NS // 10**9 + 3600, UTC).isoformat(),
        "TraceId": trace_id(name),
        "SpanId": f"{number:016x}",
        "ParentSpanId": f"{1:016x}" if number > 1 else "",
        "SpanName": "step",
        "SpanAttributes": attributes or {},
        "Duration": ms * 10**6,
        "StatusCode": "Error" if error else "Unset",
    }


def test_a_map_table_spread_over_shards_is_replayed_on_the_server(server):
    roots = [
        stored("slow", 1, {"llm.operation": "contract.check", "input.value": "a prompt"}),
        stored("costly", 1, {COST: "0.05", "tokens": "1.5"}),
        stored("tokens", 1, {COST: "0.049999999999999996", "tokens": "5"}),
        stored("tool"),
        stored("ordinary"),
    ]
    children = [stored("slow", 2, ms=8001), stored("tool", 2, {"llm.tool_call.failed": "true"})]
    for number, spans in enumerate((roots, children)):
        server.run(OTEL_MAP_DDL.format(table=server.table(f"shard{number}")))
        server.insert(f"shard{number}", spans)
    server.run(
        f"CREATE TABLE {server.table('otel_traces')} AS {server.table('shard0')} "
        f"ENGINE = Merge({server.name}, '^shard')"
    )
    config = by_hand(OTTL_COST)
    config["policies"].append(policy("numeric_attribute", "tokens", key="tokens", min_value=1))
    Path("c.yml").write_text(to_yaml(config))
    result = replay("c.yml", te.connect(server.url()).snapshot())
    assert kept(result) == {
        trace_id(n): p
        for n, p in [("slow", "slow"), ("costly", "costly"), ("tokens", "tokens"), ("tool", "tools")]
    }
    notes = "\n".join(result.notes)
    assert (
        "`llm.observed_cost_usd` a number; `llm.operation` a string; `llm.tool_call.failed` a boolean"
        in notes
    )
    assert "In 1 traces `tokens` is not an integer" in notes
    sizes = {row["trace_id"]: row["bytes"] for row in rows(result.traces)}
    assert sizes[trace_id("tool")] == 2 * (64 + len("step")) + len("llm.tool_call.failedtrue") + 8


def test_a_summaries_table_is_read_with_its_traces(server):
    mark = {"traceeval.summary": "spans"}
    for table in ("otel_traces", "otel_traces_summaries"):
        server.run(OTEL_MAP_DDL.format(table=server.table(table)))
    server.insert("otel_traces", [stored("kept", 1, {"input.value": "Hello"}, ms=9000)])
    server.insert("otel_traces_summaries", [stored("kept", 1, mark, ms=9000)])
    source = te.connect(server.url())
    assert len(rows(source.snapshot().roots)) == 1
    server.insert("otel_traces_summaries", [stored("dropped", 1, mark)])
    week = source.snapshot()
    found = {
        row["end_to_end_latency_ms"]: (row["root_input_available"], row["span_count"])
        for row in rows(week.roots)
    }
    assert found == {9000: (True, 1), 100: (False, 1)}
    content = traces_with_content(week, [trace_id("kept"), trace_id("dropped")])
    assert {trace.trace_id: [s.attributes for s in trace.spans] for trace in content} == {
        trace_id("kept"): [{"input.value": "Hello"}]
    }
    assert any("already sampled" in note for note in replay(contract(), week).notes)


def cli(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "traceeval", "sampler", *arguments], capture_output=True, text=True
    )


def test_the_commands():
    spans = [span(n, 1, {"app.scenario": "chat", COST: 0.001 * n}, ms=100 + n, at=n) for n in range(1, 101)]
    source = write_requests("t.jsonl", [request(spans)])
    derived = cli("derive", "live", "--source", source, "--budget", "100B")
    assert (
        derived.stdout == "contracts/sampler/live-v1.yml\n" and "lowers the control group" in derived.stderr
    )
    built = cli("build", "live-v1")
    assert built.stdout == build("live-v1").text and "Incident" in built.stderr
    Path("c.yml").write_text(built.stdout)
    done = cli("replay", "c.yml", "--source", source, "--traces", "--format", "jsonl")
    decided = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(row["kept"], row["policy"]) for row in decided] == [(False, None)] * 98 + [(True, "costly")] * 2
    assert done.returncode == 1 and "Incident" in done.stderr
    Path("c.yml").write_text(to_yaml(by_hand(FRACTIONAL_COST)))
    refused = cli("replay", "c.yml", "--source", source)
    assert (refused.returncode, refused.stdout) == (2, "") and "fractional" in refused.stderr

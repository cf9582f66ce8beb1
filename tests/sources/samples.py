"""Traces that every layout can hold, and ways to look at what a source makes of them."""

import json
from pathlib import Path

import pytest

import traceeval as te
from tests.otlp import DAY, HOUR, NOON, span
from traceeval.content.fetching import traces_with_content

RESOURCE = {"service.name": "shop", "deployment.environment.name": "production", "service.version": "1.4"}
CONTRACT = """
selection_id: slow-v1
source_window: {started_at_gte: "2026-06-01T00:00:00Z", started_at_lt: "2026-06-08T00:00:00Z"}
unit: root_trace
where: {scenario_in: [support_rag], completed: true, latency_ms_gte: 1000}
schema_version: trace-eval-v2
"""


def call(tokens, **more):
    usage = {"gen_ai.usage.input_tokens": tokens, "gen_ai.usage.output_tokens": 10}
    return (
        {"gen_ai.request.model": "gpt-4o"} | usage | {key.replace("__", "."): to for key, to in more.items()}
    )


def root(name, **more):
    content = {"input.value": f'Where is order "{name}"?\nПривет', "output.value": f"Order {name} is at a/b."}
    return {"app.scenario": "support_rag"} | content | more


def week():
    billed = call(100, billing__call_id="a", cost__amount=0.019999999999999997)
    cached = call(900, gen_ai__usage__cost=0.004) | {"gen_ai.usage.cache_read.input_tokens": 800}
    asked = {"service_tier": "priority", "user": "u1", "instructions": "Be brief."}
    detailed = call(5, llm__invocation_parameters=json.dumps(asked), session__id="s1")
    detailed |= {"gen_ai.prompt.version": "7", "gen_ai.response.time_to_first_chunk": 0.25}
    late = NOON + 12 * HOUR - 10**9
    spans = [
        span(
            "plain", 1, None, root("plain", **{"app.secondary_scenarios": ["b", "a"]}), ms=8000, kind="server"
        ),
        span("plain", 2, 1, billed, at=10, ms=500),
        span("plain", 2, 1, billed, at=10, ms=500),
        span("plain", 3, 2, call(100), at=20, ms=400),
        span("plain", 4, 1, {"openinference.span.kind": "RETRIEVER"}, at=600, ms=300),
        span("midnight", 5, None, root("midnight", **{"app.synthetic": False}), origin=late, ms=9000),
        span("midnight", 6, 5, cached, origin=late, at=5000),
        span(
            "failed", 7, None, root("failed", **{"error.type": "Timeout"}), origin=NOON + DAY, status="error"
        ),
        span("failed", 8, 7, call(5), origin=NOON + DAY, status="error"),
        span("orphan", 13, 11, detailed),
        span(
            "free",
            9,
            None,
            root("free", **{"app.scenario": "chat", "app.eval.eligible": False}),
            origin=NOON + 2 * DAY,
        ),
        span("free", 10, 9, call(7, cost__accounting_state="cached"), origin=NOON + 2 * DAY),
        span("orphan", 11, 99, root("orphan"), ms=1500),
        span("backwards", 12, None, root("backwards"), ms=-5),
    ]
    for each in spans:
        each.resource = RESOURCE
    return spans


def roots(source, *window):
    snapshot = te.connect(source).snapshot(*window)
    rows = snapshot.engine.rows(snapshot.roots)
    assert len({row["trace_id"] for row in rows}) == len(rows)
    return {row["trace_id"]: row for row in rows}


def only_root(source):
    (row,) = roots(source).values()
    return row


def contents(source):
    """The spans of each trace."""
    snapshot = te.connect(source).snapshot()
    found = traces_with_content(snapshot, snapshot.roots.trace_id.to_list())
    return {trace.trace_id: trace.spans for trace in found}


def export(source, out):
    """The manifest, and the records by trace id."""
    Path("slow-v1.yml").write_text(CONTRACT)
    te.export("slow-v1.yml", te.connect(source), out=out)
    records = map(json.loads, Path(out, "data/records.jsonl").read_text().splitlines())
    return json.loads(Path(out, "manifest.json").read_text()), {
        record["trace_id"]: record for record in records
    }


def refusal(source):
    with pytest.raises(te.TraceevalError) as raised:
        roots(source)
    return str(raised.value)

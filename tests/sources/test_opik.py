"""What Opik's own SDK writes, as against OpenTelemetry spans, which test_every_layout.py covers."""

import json
from decimal import Decimal

import pytest

import traceeval as te
from tests import layouts
from tests.layouts import OPIK_PROJECT, opik_row
from tests.otlp import hex_id, span
from tests.sources.samples import export, only_root, roots

LATER = {"last_updated_at": "2026-06-11T00:00:00Z"}
both = pytest.mark.parametrize("moved", [False, True])


def trace(name, **changes):
    said = {"input": '{"question": "Where is it?"}', "output": '{"answer": "Here."}'}
    metadata = json.dumps({"app": {"scenario": "support_rag"}})
    return opik_row(span(name, 0, name="ask", ms=3000), id=hex_id(name), metadata=metadata, **said) | changes


@both
def test_a_trace_is_the_root_of_its_spans_with_the_providers_own_counts(server, moved):
    layouts.create_opik(server, moved)
    own = {
        "input_tokens": 10,
        "output_tokens": 5,
        "cache_read_input_tokens": 100,
        "cache_creation_input_tokens": 20,
    }
    usage = {f"original_usage.{name}": count for name, count in own.items()}
    usage |= {"prompt_tokens": 110, "completion_tokens": 25, "total_tokens": 135}
    call = opik_row(span(1, 1, at=100), type="llm", model="claude", usage=usage, total_estimated_cost="0.25")
    server.insert("traces", [trace(1)])
    server.insert("spans", [call | {"parent_span_id": "x" * 36}, call | LATER | {"parent_span_id": "*" * 36}])
    score = {"project_id": OPIK_PROJECT, "entity_id": hex_id(1), "entity_type": "trace", "name": "good"}
    server.insert("feedback_scores", [score | {"value": 0.1}, score | LATER | {"value": 0.5}])
    row = only_root(server.url())
    names = (
        "scenario",
        "end_to_end_latency_ms",
        "span_count",
        "input_tokens",
        "cached_input_tokens",
        "output_tokens",
    )
    assert [row[name] for name in names] == ["support_rag", 3000, 2, 130, 100, 5]
    assert (row["total_cost_usd"], row["cost_state"], row["quality_signal"]) == (
        Decimal("0.25"),
        "estimated",
        "good=0.5",
    )
    assert "Where is it?" in export(server.url(), "out")[1][hex_id(1)]["input"]


@both
def test_unfinished_failed_and_unpriced_traces_and_opiks_own_runs(server, moved):
    layouts.create_opik(server, moved)
    failure = json.dumps({"exception_type": "Timeout", "message": "Too slow."})
    running = trace(1, end_time="1970-01-01T00:00:00Z" if moved else None)
    server.insert("traces", [running, trace(2, error_info=failure), trace(3, source="experiment")])
    server.insert("spans", [opik_row(span(2, 1), type="llm", usage={"prompt_tokens": 1})])
    found = roots(server.url())
    assert not found[hex_id(1)]["completed"]
    assert [found[hex_id(2)][name] for name in ("outcome", "error_type", "cost_state")] == [
        "terminal_error",
        "Timeout",
        "unknown",
    ]
    assert te.connect(server.url()).snapshot().tails().to_pandas().n[0] == 1
    assert export(server.url(), "out")[1].keys() == {hex_id(2)}

"""Labels, first tokens and terms of sale in the stores' own columns."""

import json
from decimal import Decimal
from pathlib import Path

import pytest

from tests import layouts
from tests.otlp import MS, NOON, span
from tests.rollup.rolling import part
from tests.sources.samples import call, only_root

ROOT, CALL = span("t", 1), span("t", 2, 1, call(10_000, gen_ai__request__model="gpt-5"), at=100, ms=400)
FIRST_TOKEN = layouts.time_text(NOON + 350 * MS)
EXPECTED = {"user_id": "u1", "session_id": "s1", "prompt_version": "7", "time_to_first_token_ms": 350}
EXPECTED["total_cost_usd"] = Decimal("0.0063")  # half of gpt-5's standard price
PEOPLE = {"user_id": "u1", "session_id": "s1"}


@pytest.mark.parametrize("version", [3, 4])
def test_in_langfuses_tables(server, version):
    own = {"completion_start_time": FIRST_TOKEN, "prompt_version": 7}
    own["model_parameters"] = json.dumps({"service_tier": "flex", "instructions": "Be brief."})
    layouts.create_langfuse(server)
    rows = [layouts.langfuse_row(ROOT, version, **PEOPLE), layouts.langfuse_row(CALL, version, **own)]
    server.insert("observations" if version == 3 else "events_full", rows)
    if version == 3:
        server.insert("traces", [layouts.langfuse_trace(ROOT, **PEOPLE)])
    assert part(only_root(server.url()), EXPECTED) == EXPECTED


def test_in_a_langfuse_download():
    generation = {
        "id": "g",
        "traceId": "t",
        "type": "GENERATION",
        "startTime": layouts.time_text(CALL.start_ns),
        "endTime": layouts.time_text(CALL.end_ns),
        "completionStartTime": FIRST_TOKEN,
        "model": "gpt-5",
        "modelParameters": {"service_tier": "flex"},
        "promptVersion": 7,
        "usageDetails": {"input": 10_000, "output": 10},
    }
    trace = {"id": "t", "timestamp": layouts.time_text(NOON), "userId": "u1", "sessionId": "s1"}
    top = {"id": "r", "traceId": "t", "type": "SPAN", "startTime": layouts.time_text(NOON)}
    top["endTime"] = layouts.time_text(ROOT.end_ns)
    observations = [top, generation | {"parentObservationId": "r"}]
    Path("trace.json").write_text(json.dumps(trace | {"observations": observations}))
    assert part(only_root("trace.json"), EXPECTED) == EXPECTED


def test_in_opiks_tables(server):
    said = {"service_tier": "flex", "opik_prompts": [{"version": {"template": "Be brief.", "commit": "7"}}]}
    layouts.create_opik(server)
    server.insert(
        "spans", [layouts.opik_row(ROOT), layouts.opik_row(CALL, ttft=250, metadata=json.dumps(said))]
    )
    trace = layouts.opik_row(ROOT, id=ROOT.trace_id, thread_id="s1", metadata='{"user_id": "u1"}')
    server.insert("traces", [trace])
    assert part(only_root(server.url()), EXPECTED) == EXPECTED

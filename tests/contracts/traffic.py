"""Traces with chosen latencies and costs, and the contract that the design starts from."""

from pathlib import Path

import pytest

import traceeval as te
from tests import otlp
from traceeval.common import documents

ARTICLE = """\
selection_id: eval-support-rag-slow-errors-v3
source_window:
  started_at_gte: "2026-06-01T00:00:00Z"
  started_at_lt: "2026-06-08T00:00:00Z"
unit: root_trace
where:
  scenario_in:
    - support_rag
  completed: true
  environment: production
  latency_ms_gte: 8000
  total_cost_usd_gte: 0.02
  outcome_in:
    - success
    - terminal_error
exclude:
  - synthetic_traffic
  - deleted_user_data
  - missing_root_input
pricing_version: provider-rates-2026-06-01
schema_version: trace-eval-v2
"""
WEEK = ("2026-06-01", "2026-06-08")


def parse(text):
    return documents.validate(te.Contract, documents.parse_yaml(text, "c.yml"), "c.yml")


def contract(**fields):
    window = dict(zip(("started_at_gte", "started_at_lt"), WEEK, strict=True))
    return documents.validate(
        te.Contract, {"selection_id": "c-v1", "source_window": window} | fields, "c.yml"
    )


def trace(name, ms, scenario="chat", billed=None, estimated=None, unknown=False, day=0, root=None):
    """A root with one model call for each kind of cost."""
    attributes = {"app.scenario": scenario, "deployment.environment.name": "production", "input.value": "Hi"}
    attributes = {key: value for key, value in (attributes | (root or {})).items() if value is not None}
    calls = [
        {"cost.amount": amount, "cost.accounting_state": state}
        for state, amount in (("billed", billed), ("estimated", estimated))
        if amount is not None
    ] + [{"cost.accounting_state": "unknown"}] * unknown
    origin = otlp.MIDNIGHT + day * otlp.DAY
    return [otlp.span(name, 1, None, attributes, ms=ms, origin=origin)] + [
        otlp.span(name, n, 1, {"billing.call_id": f"call{n}", **call}, ms=1, origin=origin)
        for n, call in enumerate(calls, 2)
    ]


def snapshot(traces, folder=Path(), name="spans.jsonl"):
    path = otlp.write(folder / name, [span for spans in traces for span in spans])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEEVAL_CACHE", str(folder.absolute() / ".traceeval"))
        return te.connect(path.absolute()).snapshot(*WEEK)

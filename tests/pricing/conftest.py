from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import traceeval as te
from tests import otlp
from traceeval.clickhouse.engine import local
from traceeval.common.window import nanoseconds
from traceeval.pricing import find_prices
from traceeval.pricing.pinning import pin

TOKENS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens", "reasoning_tokens")
CALL = pa.schema(
    [("provider", pa.string()), ("model", pa.string()), ("at", pa.timestamp("ns", "UTC"))]
    + [(name, pa.int64()) for name in (*TOKENS, "n")]
)
KEYS = {
    "provider": "gen_ai.provider.name",
    "model": "gen_ai.request.model",
    "input_tokens": "gen_ai.usage.input_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
}
DEFAULTS = {"provider": "", "at": datetime(2026, 6, 3, 12, tzinfo=UTC), "input_tokens": 10**6}


@pytest.fixture(scope="session")
def pinned(tmp_path_factory):
    contracts = tmp_path_factory.mktemp("contracts")
    pin("listed", contracts)
    return find_prices("listed", contracts)


@pytest.fixture(scope="session")
def estimates(tmp_path_factory):
    """Prices calls inside ClickHouse. By default a call has a million input tokens."""
    path = tmp_path_factory.mktemp("calls") / "calls.parquet"

    def run(table, calls):
        calls = [{**DEFAULTS, **call, "n": n} for n, call in enumerate(calls)]
        pq.write_table(pa.Table.from_pylist(calls, CALL), path)
        rows = local().parquet([path])
        pairs = {(call["provider"], call["model"]) for call in calls}
        cost = table.estimate(pairs, **{name: rows[name] for name in CALL.names if name != "n"})
        return local().arrow(rows.select("n", cost=cost).order_by("n"))["cost"].to_pylist()

    return run


@pytest.fixture(scope="session")
def snapshot_costs():
    """Each call's cost as a snapshot gives it, with every call in a trace of its own."""

    def run(table, calls):
        spans = []
        for number, call in enumerate({**DEFAULTS, **call} for call in calls):
            attributes = {key: call[name] for name, key in KEYS.items() if call.get(name) is not None}
            start = nanoseconds(call["at"])
            spans.append(otlp.span(number + 1, 1, None, attributes, origin=start))
        roots = te.connect(otlp.write(Path("calls.jsonl"), spans)).snapshot(pricing=table).roots
        return roots.order_by("trace_id").total_cost_usd.to_pyarrow().to_pylist()

    return run


@pytest.fixture
def written():
    """A table from YAML text."""

    def write(text):
        Path("rates.yml").write_text(text, encoding="utf-8")
        return find_prices("rates.yml", Path("contracts"))

    return write

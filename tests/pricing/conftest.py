from datetime import UTC, datetime
from pathlib import Path

import ibis
import pyarrow as pa
import pytest

import traceeval as te
from tests import otlp
from traceeval.clickhouse.embedded import local
from traceeval.clickhouse.steps import Steps
from traceeval.common.window import nanoseconds
from traceeval.pricing import find_prices
from traceeval.pricing.pinning import pin
from traceeval.rollup.prices import priced
from traceeval.schema.columns import KEPT_CALLS

KEYS = {
    "provider": "gen_ai.provider.name",
    "model": "gen_ai.request.model",
    "input_tokens": "gen_ai.usage.input_tokens",
    "cache_read_tokens": "gen_ai.usage.cache_read.input_tokens",
    "cache_write_tokens": "gen_ai.usage.cache_creation.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
    "cache_write_1h_tokens": "gen_ai.usage.cache_creation.ephemeral_1h_input_tokens",
    "input_audio_tokens": "gen_ai.usage.audio.input_tokens",
    "cache_audio_read_tokens": "gen_ai.usage.audio.cache_read.input_tokens",
    "output_audio_tokens": "gen_ai.usage.audio.output_tokens",
    "input_image_tokens": "gen_ai.usage.image.input_tokens",
    "output_image_tokens": "gen_ai.usage.image.output_tokens",
    "web_searches": "gen_ai.usage.server_tool_use.web_search_requests",
    "service_tier": "openai.response.service_tier",
    "processing": "llm.processing",
    "speed": "llm.speed",
    "operation": "gen_ai.operation.name",
}
DEFAULTS = {"provider": "", "at": datetime(2026, 6, 3, 12, tzinfo=UTC), "input_tokens": 10**6}


@pytest.fixture(scope="session")
def pinned(tmp_path_factory):
    contracts = tmp_path_factory.mktemp("contracts")
    pin("listed", contracts)
    return find_prices("listed", contracts)


@pytest.fixture(scope="session")
def estimates():
    """The pricing step alone, which also takes counts that no span can give."""

    def run(table, calls):
        rows = []
        for number, call in enumerate({**DEFAULTS, **call} for call in calls):
            own = {
                "span_key": number,
                "start_ns": nanoseconds(call["at"]),
                "state": "unknown",
                "needs_price": True,
                "price_terms": "",
            }
            rows.append(call | own | {"cached_input_tokens": call.get("cache_read_tokens")})
        schema = ibis.schema({name: dtype.lstrip("!") for name, dtype in KEPT_CALLS.items()})
        steps = Steps(local())
        with steps.batch():
            given = ibis.memtable(pa.Table.from_pylist(rows, schema.to_pyarrow()))
            stored = local().view(given, "calls")
            return priced(steps, stored, table).order_by("span_key").cost_usd.to_list()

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

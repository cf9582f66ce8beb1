"""Snapshots made straight from rows, for tests that are not about the roll-up."""

import itertools
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import ibis
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from traceeval.api.snapshot import Snapshot
from traceeval.clickhouse.embedded import local
from traceeval.common.window import Window, nanoseconds
from traceeval.schema.columns import KEPT_CALLS, KEPT_SPANS, kept_roots
from traceeval.schema.settings import Settings
from traceeval.snapshots.facts import facts_of

START = datetime(2026, 6, 1, tzinfo=UTC)
_numbers = itertools.count()


def root(ms=100, usd=None, scenario="a", **columns):
    cost = None if usd is None else Decimal(str(usd))
    return {
        **{"started_at": START, "completed": True, "outcome": "success"},
        **{"scenario": scenario, "end_to_end_latency_ms": int(ms), "billed_cost_usd": cost},
        **{"total_cost_usd": cost, "cost_state": "unknown" if cost is None else "billed"},
        **columns,
    }


def snapshot_of(roots, since=START):
    schema = kept_roots([])
    absent = {name: False for name, dtype in schema.items() if dtype == "!boolean"}
    roots = [absent | {"trace_id": f"{n:032x}", "trace_key": n} | each for n, each in enumerate(roots)]
    for each in roots:
        parts = [each.get(f"{part}_cost_usd") for part in ("billed", "estimated")]
        each["cost_usd"] = None if parts == [None, None] else sum(filter(None, parts), Decimal(0))
        each["trace_start_ns"] = nanoseconds(each["started_at"])
    path = Path(f"roots-{next(_numbers)}.parquet").absolute()
    pq.write_table(pa.Table.from_pylist(roots, ibis.schema(schema).to_pyarrow()), path)
    rows, spans, calls = (
        local().parquet([path], schema),
        local().parquet([], KEPT_SPANS),
        local().parquet([], KEPT_CALLS),
    )
    source, window = SimpleNamespace(settings=Settings()), Window(since, since + timedelta(days=7))
    return Snapshot(source, window, None, rows, spans, calls, facts_of(rows), [], [])


def traffic(scenarios, each=60, seed=0, days=7, **columns):
    """Heavy-tailed traces of two releases."""
    random = np.random.default_rng(seed)
    for scenario in scenarios:
        typical = random.lognormal(7, 1)
        for n in range(each):
            ms = int(typical * random.lognormal(0, 0.9)) + 1
            yield (
                root(
                    ms,
                    None if n % 20 == 19 else f"{ms * random.lognormal(-12, 0.7):.9f}",
                    scenario,
                    started_at=START + timedelta(days=n % days),
                    app_version=f"2.{9 + n % 2}",
                    model_latency_ms=ms * 2 // 3,
                    tool_latency_ms=ms // 4 if n % 3 else None,
                    retry_count=0,
                )
                | columns
            )

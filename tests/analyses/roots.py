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
from traceeval.clickhouse.engine import local
from traceeval.common.window import Window
from traceeval.schema.columns import snapshot_columns
from traceeval.schema.settings import Settings
from traceeval.snapshots.refresh import Facts, Refreshed

START = datetime(2026, 6, 1, tzinfo=UTC)
_numbers = itertools.count()


def root(ms=100, usd=None, scenario="a", **columns):
    cost = None if usd is None else Decimal(str(usd))
    return {
        **{"started_at": START, "completed": True, "outcome": "success", "faults": 0, "calls": []},
        **{"scenario": scenario, "end_to_end_latency_ms": int(ms), "billed_cost_usd": cost},
        **{"total_cost_usd": cost, "cost_state": "unknown" if cost is None else "billed"},
        **columns,
    }


def snapshot_of(roots, since=START):
    schema = snapshot_columns([])
    roots = [{"trace_id": f"{n:032x}"} | each for n, each in enumerate(roots)]
    path = Path(f"roots-{next(_numbers)}.parquet").absolute()
    pq.write_table(pa.Table.from_pylist(roots, ibis.schema(schema).to_pyarrow()), path)
    facts = Facts(
        weighted=any(each.get("sample_weight") for each in roots),
        environments=len({each.get("environment") for each in roots}),
        partial_costs=True,
        largest_cost_usd=float(max((each["billed_cost_usd"] or 0 for each in roots), default=0)),
    )
    source, window = SimpleNamespace(settings=Settings()), Window(since, since + timedelta(days=7))
    return Snapshot(source, window, local().parquet([path], schema), Refreshed([], [], [], facts), None)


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

"""People's own ibis on a snapshot's three tables."""

import os
import signal
import threading
from decimal import Decimal

import ibis
import numpy as np
import pandas as pd
import pytest

from tests.otlp import hex_id, span
from tests.rollup.rolling import cache_in, snapshot
from traceeval.clickhouse.embedded import local

TRACES = 3000  # with their children, more values than ClickHouse's own `quantile` keeps
MS = np.random.default_rng(0).integers(1, 10**6, TRACES)
DURATIONS = {"roots": "end_to_end_latency_ms", "spans": "duration_ms", "calls": "duration_ms"}


@pytest.fixture(scope="module")
def week(tmp_path_factory):
    spans = []
    for n, ms in enumerate(map(int, MS), 1):
        spans.append(span(n, 1, None, {"app.scenario": "ab"[n % 2]}, ms=ms))
        call = {"gen_ai.request.model": "m", "gen_ai.usage.input_tokens": 1, "gen_ai.usage.cost": 0.1}
        spans += [span(n, 2 + k, 1, call, ms=ms) for k in range(3)]
    folder = tmp_path_factory.mktemp("own")
    with cache_in(folder):
        return snapshot(spans, folder=folder)


@pytest.mark.parametrize("name", DURATIONS)
def test_quantiles_are_exact_alone_as_a_list_and_over_a_window(week, name):
    table = getattr(week, name)
    column, levels = table[DURATIONS[name]], [0.07, 0.5, 0.99]
    expected = np.sort(MS)[[209, 1499, 2969]].tolist()
    assert list(column.quantile(levels).execute()) == expected
    assert [column.quantile(level).execute() for level in levels] == expected
    assert table.select(p=column.quantile(0.99).over(ibis.window())).distinct().p.to_list() == expected[-1:]


@pytest.mark.parametrize(("name", "rows"), [("roots", 1), ("spans", 4), ("calls", 3)])
def test_a_table_joins_to_a_data_frame_and_unmatched_rows_are_null(week, name, rows):
    scores = ibis.memtable(pd.DataFrame({"trace_id": [hex_id(1), hex_id(2), "other"], "score": [1, 0, 9]}))
    joined = getattr(week, name).left_join(scores, "trace_id")
    counts = joined.group_by("score").aggregate(n=joined.count()).to_pyarrow().to_pylist()
    assert {row["score"]: row["n"] for row in counts} == {1: rows, 0: rows, None: (TRACES - 2) * rows}


def test_the_tables_agree_with_each_other_to_the_last_place(week):
    assert week.calls.cost_usd.sum().execute() == week.roots.cost_usd.sum().execute() == Decimal(900)
    assert week.spans.count().execute() == week.roots.span_count.sum().execute()
    of_spans = week.calls.inner_join(week.spans, ["trace_id", "span_id"])
    assert of_spans.kind.value_counts().to_pandas().to_numpy().tolist() == [["model", 3 * TRACES]]
    assert week.tails(None, levels=0.99).to_pandas().p99[0] == np.sort(MS)[2969]


def test_ctrl_c_stops_a_query_that_would_never_end():
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        local().rows("SELECT sum(cityHash64(number)) FROM system.numbers")
    assert local().rows("SELECT 1 AS one") == [{"one": 1}]

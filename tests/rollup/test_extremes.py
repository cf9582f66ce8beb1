"""Large and malformed traces, and what must not change the roots."""

import os
import random
import subprocess
import sys
from decimal import Decimal

import pytest

from tests import otlp
from tests.otlp import hex_id, span
from tests.rollup import trees
from tests.rollup.rolling import by_id, part, roll
from traceeval.api.source import connect

CALL = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 10, "cost.amount": 0.001}
RUN = range(2, 5001)
CASES = {
    "wide": (
        [(1, None, {}), *((n, 1, CALL) for n in RUN)],
        {"span_count": 5000, "model_calls": 4999, "input_tokens": 49_990, "total_cost_usd": Decimal("4.999")},
    ),
    "one chain of wrappers": (
        [(1, None, {}), *((n, n - 1, CALL) for n in RUN)],
        {"span_count": 5000, "model_calls": 1, "input_tokens": 10, "total_cost_usd": Decimal("0.001")},
    ),
    "one chain inside an account": (
        [
            (1, None, {"billing.call_id": "a", "cost.amount": 2}),
            *((n, n - 1, {}) for n in RUN),
            (5001, 5000, CALL),
        ],
        {"model_calls": 1, "input_tokens": 10, "total_cost_usd": 2, "cost_state": "billed"},
    ),
    "one long cycle": (
        [(1, 5000, {}), *((n, n - 1, {}) for n in RUN), (5001, 7, CALL)],
        {"span_count": 5001, "completed": False, "model_calls": 1, "input_tokens": 10},
    ),
    "its own parent": ([(1, None, {}), (2, 2, CALL)], {"completed": True, "input_tokens": 10}),
    "a 10 MB prompt": (
        [(1, None, {}), (2, 1, CALL | {"input.value": "secret words " * 800_000})],
        {"root_input_available": True, "input_tokens": 10},
    ),
}


def test_large_and_malformed_traces(workspace):
    rows = roll([span(name, *each) for name, (spans, _) in CASES.items() for each in spans])
    expected = {name: columns for name, (_, columns) in CASES.items()}
    assert {name: part(rows[hex_id(name)], columns) for name, columns in expected.items()} == expected
    kept = [path for path in (workspace / ".traceeval").rglob("*") if path.is_file()]
    assert kept
    assert not any(b"secret words" in path.read_bytes() for path in kept)


@pytest.fixture
def arrangements():
    """The same spans in one file, and shuffled, repeated and split into several."""
    spans = trees.traces(7, 300)
    otlp.write("whole/spans.jsonl", spans)
    rng = random.Random(0)
    spans = rng.sample(spans * 2, 2 * len(spans))
    for number in range(5):
        otlp.write(f"split/{number}.jsonl", spans[number::5], per_line=7)
    return "whole", "split"


def test_order_repeats_and_files_change_no_root(arrangements):
    whole, split = (by_id(connect(folder).snapshot()) for folder in arrangements)
    for row in [*whole.values(), *split.values()]:
        del row["repeated_spans"]
    assert split == whole


def test_the_hosts_time_zone_changes_no_root(arrangements):
    script = (
        "import sys, traceeval as te; _, source = sys.argv\n"
        "day = te.connect(source).snapshot('2026-06-02', '2026-06-03T00:00')\n"
        "print(day.engine.rows(day.roots.order_by('trace_id')))\n"
    )
    # 14 hours east and 9:30 west.
    east, west = (
        subprocess.run(
            [sys.executable, "-c", script, source],
            env=os.environ | {"TZ": zone},
            stdout=subprocess.PIPE,
            check=True,
        ).stdout
        for source, zone in zip(arrangements, ["Pacific/Kiritimati", "Pacific/Marquesas"], strict=True)
    )
    assert east.count(b"'trace_id'") > 100
    assert east == west

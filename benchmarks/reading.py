"""Staging OTLP JSON lines, beside bare `json.loads` on the same files.

Run: python benchmarks/reading.py
"""

import json
import os
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

import pyarrow.parquet as pq

from traceeval.sources.files import TraceFiles, find_files

KEEP = frozenset({"app.scenario", "gen_ai.request.model", "gen_ai.usage.input_tokens", "llm.cost_usd"})
BLANKS = frozenset({"", "__REDACTED__"})
SPANS_PER_TRACE = 8
WORDS = ["refund", "order", "please", "the", "invoice", "late", "why", "account", "reset", "help"]
# Traces, traces per line, files, and words in a prompt.
SHAPES = {
    "a trace per line": (10_000, 1, 1, 60),
    "64 traces per line": (10_000, 64, 1, 60),
    "5,000 small files": (5_000, 1, 5_000, 60),
    "50 KB prompts": (500, 1, 1, 8_000),
}


def attributes(values: dict[str, str | int | float]) -> list[dict]:
    fields = {str: "stringValue", int: "intValue", float: "doubleValue"}
    return [
        {"key": key, "value": {fields[type(value)]: str(value) if isinstance(value, int) else value}}
        for key, value in values.items()
    ]


def trace(number: int, rng: random.Random, prompts: list[str]) -> list[dict]:
    trace_id, root_id = rng.randbytes(16).hex(), rng.randbytes(8).hex()
    start = 1_780_272_000 * 10**9 + number * 10**9
    spans = []
    for position in range(SPANS_PER_TRACE):
        values: dict[str, str | int | float] = {"app.scenario": "support", "app.step": f"step {position}"}
        if position % 2 == 0:
            values |= {
                "gen_ai.request.model": "gpt-4o",
                "gen_ai.usage.input_tokens": rng.randrange(5_000),
                "gen_ai.usage.output_tokens": rng.randrange(500),
                "llm.cost_usd": rng.randrange(50_000) / 1e6,
                "input.value": rng.choice(prompts),
            }
        spans.append(
            {
                "traceId": trace_id,
                "spanId": rng.randbytes(8).hex() if position else root_id,
                "parentSpanId": root_id if position else "",
                "name": f"step {position}",
                "kind": 3,
                "startTimeUnixNano": str(start + position),
                "endTimeUnixNano": str(start + rng.randrange(10**10)),
                "attributes": attributes(values),
                "status": {},
            }
        )
    return spans


def write(folder: Path, traces: int, per_line: int, files: int, words: int) -> None:
    rng = random.Random(0)
    prompts = [" ".join(rng.choices(WORDS, k=words)) for _ in range(20)]
    resource = {"attributes": attributes({"service.name": "assistant", "deployment.environment": "prod"})}
    per_file = traces // files
    folder.mkdir()
    for first in range(0, traces, per_file):
        with (folder / f"{first}.jsonl").open("w") as file:
            for at in range(first, first + per_file, per_line):
                numbers = range(at, min(at + per_line, first + per_file))
                spans = [span for number in numbers for span in trace(number, rng, prompts)]
                request = {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}
                print(json.dumps(request, separators=(",", ":")), file=file)


def bare_loads(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb") as file:
            for line in file:
                json.loads(line)


def first_stage(folder: Path) -> list[Path]:
    with mock.patch.dict(os.environ, TRACEEVAL_CACHE=tempfile.mkdtemp(dir=folder.parent)):
        return TraceFiles(find_files(str(folder)).paths).stage(KEEP, BLANKS).parquet


def best_seconds(step: Callable[[Path], object], folder: Path) -> tuple[float, float]:
    """The least wall time and the least CPU time of three runs."""
    runs = []
    for _ in range(3):
        wall, cpu = time.perf_counter(), time.process_time()
        step(folder)
        runs.append((time.perf_counter() - wall, time.process_time() - cpu))
    return min(wall for wall, _ in runs), min(cpu for _, cpu in runs)


def run() -> list[dict]:
    """A row per shape: `step`, and the seconds of `ours` and the `peer`, on the clock and of CPU."""
    rows = []
    for name, shape in SHAPES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "traces"
            write(folder, *shape)
            staged = sum(pq.read_metadata(part).num_rows for part in first_stage(folder))
            assert staged == shape[0] * SPANS_PER_TRACE
            ours, ours_cpu = best_seconds(first_stage, folder)
            peer, peer_cpu = best_seconds(bare_loads, folder)
        step = f"reading OTLP JSON lines, {name}"
        rows.append({"step": step, "ours": ours, "peer": peer, "ours_cpu": ours_cpu, "peer_cpu": peer_cpu})
    return rows


if __name__ == "__main__":
    for row in run():
        print(
            f"{row['step']}: {row['ours']:.2f} s, json.loads {row['peer']:.2f} s; "
            f"relative rate {row['peer'] / row['ours']:.2f}, by CPU {row['peer_cpu'] / row['ours_cpu']:.2f}"
        )

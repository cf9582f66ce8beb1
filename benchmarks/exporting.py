"""The peak memory of an export of 2,000 traces with 2 GB of span text, from a file and from a table.

`python -m benchmarks.exporting 200` runs it on fewer traces.
"""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import clickhouse_connect

import traceeval as te
from benchmarks.data import WORDS
from tests import otlp
from tests.layouts import OTEL_MAP_DDL, otel_row

TRACES, CALLS, STEP_BYTES = 2000, 40, 1200
MAX_PEAK_GB = 1
CONTRACT = """selection_id: bench-v1
source_window: {started_at_gte: 2026-06-01, started_at_lt: 2026-06-08}
"""


def agent_run(trace: int) -> Iterator[otlp.Span]:
    """1 MB of text, as each call of an agent's loop repeats the conversation so far."""
    choices = random.Random(trace).choices
    origin = otlp.MIDNIGHT + trace * 7 * otlp.DAY // (TRACES + 1)
    yield otlp.span(
        trace, 1, None, {"user.id": f"u_{trace % 300}"}, name="POST /agent", origin=origin, ms=9000
    )
    messages = [{"role": "user", "content": f"Where is order {trace}?"}]
    for call in range(CALLS):
        said = {"role": "assistant", "content": f"Step {call} is done."}
        attributes = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.usage.input_tokens": 300 * call + 10,
            "gen_ai.usage.output_tokens": 8,
            "gen_ai.input.messages": json.dumps(messages),
            "gen_ai.output.messages": json.dumps([said]),
        }
        yield otlp.span(trace, call + 2, 1, attributes, name="chat", origin=origin, at=200 * call, ms=150)
        messages += [said, {"role": "tool", "content": " ".join(choices(WORDS, k=200))[:STEP_BYTES]}]


def build(folder: Path, traces: int) -> float:
    """Gives the GB of span text."""
    size = 0
    with (
        (folder / "spans.jsonl").open("w") as file,
        closing(clickhouse_connect.get_client(interface="chdb", path=str(folder / "db"))) as client,
    ):
        client.command(OTEL_MAP_DDL.format(table="otel_traces"))
        for first in range(1, traces + 1, 50):
            runs = [list(agent_run(trace)) for trace in range(first, min(first + 50, traces + 1))]
            file.writelines(f"{json.dumps(otlp.request(spans))}\n" for spans in runs)
            spans = [span for spans in runs for span in spans]
            size += sum(len(str(value)) for span in spans for value in span.attributes.values())
            rows = "\n".join(json.dumps(otel_row(span)) for span in spans)
            client.raw_insert("otel_traces", insert_block=rows.encode(), fmt="JSONEachRow")
        client.command("OPTIMIZE TABLE otel_traces FINAL")
    return size / 1e9


def measure(folder: Path, source: str, traces: int) -> list[float]:
    """From an empty cache, so the roll-up counts too."""
    os.chdir(tempfile.mkdtemp(dir=folder))
    os.environ["TRACEEVAL_CACHE"] = str(Path("cache").resolve())
    Path("bench.yml").write_text(CONTRACT)
    made = te.export("bench.yml", source, "out", formats="csv,inspect,promptfoo")
    assert (made.manifest["record_count"], made.manifest["payload_reasons"]) == (traces, {})
    written = Path("out/data/records.jsonl").stat().st_size
    return [
        time.process_time(),
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        written / 1e6,
    ]


def run(traces: int = TRACES) -> None:
    def apart(*arguments: object) -> str:
        """A process inherits the peak memory of the one that starts it."""
        command = [sys.executable, "-m", "benchmarks.exporting", str(traces), *map(str, arguments)]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    with tempfile.TemporaryDirectory() as folder:
        print(f"\nexport: {traces:,} traces, {float(apart(folder)):.2f} GB of span text", flush=True)
        peaks = []
        for name, source in (("file", f"{folder}/spans.jsonl"), ("table", f"chdb://{folder}/db")):
            seconds, peak, written = json.loads(apart(folder, source))
            print(f"{name}: {seconds:.0f} CPU s, peak {peak:.2f} GB, {written:.0f} MB of records", flush=True)
            peaks.append(peak)
    if max(peaks) >= MAX_PEAK_GB:
        sys.exit(f"An export should peak under {MAX_PEAK_GB} GB.")


if __name__ == "__main__":
    match sys.argv[1:]:
        case [traces, folder, source]:
            print(json.dumps(measure(Path(folder), source, int(traces))))
        case [traces, folder]:
            print(build(Path(folder), int(traces)))
        case arguments:
            run(*map(int, arguments))

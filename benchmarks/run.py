"""`make bench`: every step beside its peer, in one run. `make bench ARGS="10m"` chooses shapes by name."""

import json
import subprocess
import sys
import tempfile

from tabulate import tabulate

from benchmarks import exporting, reading, servers
from benchmarks.data import Shape

SHAPES = {
    shape.name: shape
    for shape in (
        Shape("10k", 10_000),
        Shape("1m", 1_000_000),
        Shape("10m", 10_000_000),
        Shape("stock", 1_000_000, billed=False),
        Shape("year", 7_300, days=365),
        Shape("agents", 7_000, steps=71),
        Shape("scenarios", 300_000, scenarios=500),
        Shape("prompts", 7_000, prompt_words=6_500),
        Shape("dialects", 300_000, mixed_dialects=True),
        Shape("langfuse", 300_000, layout="langfuse"),
    )
}
DEFAULT = [*(name for name in SHAPES if name != "10m"), "files", "servers", "export"]


def measure(shape: Shape) -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        # Apart, as a process inherits the peak memory of the one that starts it.
        for job in ("build", "measure"):
            command = [sys.executable, "-m", "benchmarks.steps", job, folder, json.dumps(vars(shape))]
            lines = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    return [json.loads(line) for line in lines]


def show(title: str, rows: list[dict]) -> None:
    table = [
        [
            row["step"],
            row["ours"],
            row.get("peer_name", "json.loads"),
            row["peer"],
            row["ours"] / row["peer"],
            row.get("peak_gb"),
        ]
        for row in rows
    ]
    headers = ["step", "seconds", "peer", "its seconds", "ours / peer", "peak GB so far"]
    print(f"\n{title}\n{tabulate(table, headers, tablefmt='github', floatfmt='.3f')}", flush=True)


if __name__ == "__main__":
    for name in sys.argv[1:] or DEFAULT:
        if name == "files":
            show("files", reading.run())
        elif name == "export":
            exporting.run()
        elif name == "servers":
            show("servers", servers.run())
        else:
            shape = SHAPES[name]
            show(f"{name}: {shape.traces:,} traces, {shape.spans:,} spans", measure(shape))

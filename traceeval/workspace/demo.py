"""The whole job on generated traces, through the notebooks."""

import filecmp
import json
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from traceeval.common.workspace import HERE
from traceeval.demo.week import write_week
from traceeval.errors import TraceevalError
from traceeval.workspace.folder import init, record_manifest
from traceeval.workspace.running import python_module, run_notebook

NAME = "eval-support-rag-slow"
WEEK = {"since": "2026-06-01", "until": "2026-06-08"}
PRODUCTION = {"environment": "production"}
THRESHOLDS = {"name": NAME, "scenario": "support_rag", "latency": "p95", "cost": "p75"}


def demo(folder: Path, say: Callable[[str], None]) -> dict[str, Path]:
    """Returns where each result is."""
    say(f"Writing a week of traces to {folder / 'traces'}")
    _write_traces(folder / "traces")
    init(folder)

    def run(notebook: str, **parameters: object) -> None:
        say(f"Running the {notebook} notebook")
        run_notebook(
            notebook, folder / "runs" / f"{notebook}.ipynb", {"source": "traces", **parameters}, folder
        )

    def derive_and_export() -> tuple[Path, Path]:
        run("derive", **WEEK, **THRESHOLDS, charts="charts")
        contract = HERE.contracts / f"{NAME}-v1.yml"
        out = HERE.exports / contract.stem
        run("export", contract=contract, out=out, charts="charts")
        say("Writing the review")
        # In the workspace, so that it finds the snapshot and shows paths that hold there.
        command = [*python_module("traceeval"), "review", str(contract), "--source=traces", f"--export={out}"]
        if (done := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode:
            raise TraceevalError(done.stderr.strip().removeprefix("traceeval: "))
        return folder / contract, folder / out

    with ThreadPoolExecutor(1) as pool:
        main_job = pool.submit(derive_and_export)
        run("health", **WEEK)
        for name in ("explore", "compare"):
            run(name, **WEEK, where=PRODUCTION, charts="charts")
        contract, export = main_job.result()
    record_manifest(contract.parent, export)
    count = json.loads((export / "manifest.json").read_bytes())["trace_count"]
    return {
        "Charts": folder / "charts",
        "Contract": contract,
        "Review": folder / "reviews" / contract.stem / "review.html",
        f"Verified export, {count:,} traces": export,
        "Executed notebooks": folder / "runs",
    }


def _write_traces(target: Path) -> None:
    """Never over other traces, or among them."""
    if not target.is_dir() or not (present := [path.name for path in target.glob("[!.]*")]):
        write_week(target)
        return
    with tempfile.TemporaryDirectory(prefix="traceeval-") as scratch:
        names = [path.name for path in write_week(Path(scratch))]
        same, _, _ = filecmp.cmpfiles(target, scratch, present, shallow=False)
    if len(same) < len(present):
        raise TraceevalError(f"{target} holds traces that are not the demo's. Give the demo another folder.")
    if len(same) < len(names):
        write_week(target)

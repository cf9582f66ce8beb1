"""The whole job on generated traces, through the notebooks."""

import filecmp
import json
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

from traceeval import reviews
from traceeval.api.source import connect
from traceeval.common.workspace import HERE
from traceeval.demo.incident import write_incident_week
from traceeval.demo.week import write_week
from traceeval.errors import CheckFailed, TraceevalError
from traceeval.workspace.folder import init, record_manifest
from traceeval.workspace.running import Run, run_notebooks

NAME = "eval-support-rag-slow"
WEEK = {"since": "2026-06-01", "until": "2026-06-08"}
INCIDENT = {"source": "incident/traces", "since": "2026-06-08", "until": "2026-06-15"}
PRODUCTION = {"environment": "production"}
THRESHOLDS = {"name": NAME, "scenario": "support_rag", "latency": "p95", "cost": "p75"}


def demo(folder: Path, say: Callable[[str], None]) -> dict[str, Path]:
    """Returns where each result is."""
    say(f"Writing a week of traces to {folder / 'traces'}")
    _write_traces(folder / "traces", write_week)
    _write_traces(folder / INCIDENT["source"], write_incident_week)
    init(folder)

    root = folder.absolute()

    def run(notebooks: Mapping[str, Mapping[str, object]]) -> None:
        say(f"Running the notebooks {', '.join(notebooks)}")
        given = {name: {"source": "traces", **parameters} for name, parameters in notebooks.items()}
        run_notebooks([Run(name, root / "runs" / f"{name}.ipynb", given[name]) for name in given], root)

    contract = HERE.contracts / f"{NAME}-v1.yml"
    export = HERE.exports / contract.stem
    drawn = {**WEEK, "where": PRODUCTION, "charts": "charts"}
    # In the workspace, so that the notebooks find this snapshot and the review shows paths that hold there.
    with chdir(root), ThreadPoolExecutor(1) as pool:
        # This kernel begins with the second week, while the first is being read.
        beside = pool.submit(
            run, {"investigate": drawn | INCIDENT, "health": WEEK, "explore": drawn, "compare": drawn}
        )
        connect("traces").snapshot(WEEK["since"], WEEK["until"])
        run(
            {
                "derive": {**WEEK, **THRESHOLDS, "charts": "charts"},
                "export": {"contract": contract, "out": export, "charts": "charts"},
            }
        )
        say("Writing the review")
        if failures := reviews.review(contract, "traces", export=export).failures:
            raise CheckFailed(" ".join(failures))
        beside.result()
    contract, export = folder / contract, folder / export
    record_manifest(contract.parent, export)
    count = json.loads((export / "manifest.json").read_bytes())["trace_count"]
    return {
        "Charts": folder / "charts",
        "Contract": contract,
        "Review": folder / "reviews" / contract.stem / "review.html",
        f"Verified export, {count:,} traces": export,
        "Executed notebooks": folder / "runs",
    }


def _write_traces(target: Path, write: Callable[[Path], list[Path]]) -> None:
    """Never over other traces, or among them."""
    if not target.is_dir() or not (present := [path.name for path in target.glob("[!.]*")]):
        write(target)
        return
    with tempfile.TemporaryDirectory(prefix="traceeval-") as scratch:
        names = [path.name for path in write(Path(scratch))]
        same, _, _ = filecmp.cmpfiles(target, scratch, present, shallow=False)
    if len(same) < len(present):
        raise TraceevalError(f"{target} holds traces that are not the demo's. Give the demo another folder.")
    if len(same) < len(names):
        write(target)

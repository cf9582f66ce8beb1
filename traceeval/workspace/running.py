"""Running the notebooks with papermill."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from traceeval.common.disk import write_text
from traceeval.errors import CheckFailed, TraceevalError
from traceeval.workspace.folder import NOTEBOOKS


class Run(NamedTuple):
    name: str
    """Of a packaged notebook."""
    executed: Path
    """Where it is kept with its outputs, also when a cell fails."""
    parameters: Mapping[str, Any]


def python_module(name: str) -> list[str]:
    """The command for `python -m NAME`, on this interpreter.

    Where JupyterLab is installed, jsonschema spends seconds of each start on a grammar for its optional `iri`
    format, which neither notebooks nor charts check.
    """
    run = f"runpy.run_module({name!r}, run_name='__main__', alter_sys=True)"
    quickly = "sys.modules['rfc3987_syntax'] = None; gc.set_threshold(100_000)"
    return [sys.executable, "-P", "-c", f"import gc, runpy, sys; {quickly}; {run}"]


def run_notebook(
    name: str, executed: Path, parameters: Mapping[str, Any], cwd: Path = Path(), password: str | None = None
) -> None:
    run_notebooks([Run(name, executed, parameters)], cwd, password)


def run_notebooks(runs: Sequence[Run], cwd: Path = Path(), password: str | None = None) -> None:
    """Run them in `cwd`, until one fails. They share a kernel, as loading the libraries takes longest.

    The password goes by the kernel's environment, as an executed notebook keeps its parameters.
    """
    with tempfile.TemporaryDirectory(prefix="traceeval-") as scratch:
        results = [Path(scratch, f"{number}.ipynb") for number in range(len(runs))]
        jobs = [
            (NOTEBOOKS / f"{run.name}.ipynb", result, run.parameters)
            for run, result in zip(runs, results, strict=True)
        ]
        given = write_text(Path(scratch, "jobs.json"), json.dumps(jobs, default=str))
        secret = {} if password is None else {"CLICKHOUSE_PASSWORD": password}
        # JUPYTER_PATH is searched first, so no kernelspec of the user's can pick another interpreter.
        start = [*python_module("ipykernel"), "-f", "{connection_file}"]
        kernel = {"argv": start, "display_name": "Python 3", "language": "python"}
        write_text(Path(scratch, "kernels/python3/kernel.json"), json.dumps(kernel))
        process = subprocess.run(
            [*python_module("traceeval.workspace.runner"), given],
            cwd=cwd,
            env=os.environ | {"JUPYTER_PATH": scratch} | secret,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        texts = [result.read_text(encoding="utf-8") for result in results if result.exists()]
    for run, text in zip(runs, texts, strict=False):
        write_text(run.executed, text)
        outputs = (output for cell in json.loads(text)["cells"] for output in cell.get("outputs", []))
        if error := next((output for output in outputs if output["output_type"] == "error"), None):
            kind = CheckFailed if error["ename"] == CheckFailed.__name__ else TraceevalError
            raise kind(f"{error['evalue']}\nSee {run.executed}.")
    if process.returncode:
        last_words = process.stderr.strip().rpartition("\n")[2]
        name = runs[min(len(texts), len(runs) - 1)].name
        raise TraceevalError(f"The kernel of the {name} notebook stopped: {last_words}")

"""Running one of the notebooks with papermill."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from traceeval.common.disk import write_text
from traceeval.errors import CheckFailed, TraceevalError
from traceeval.workspace.folder import NOTEBOOKS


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
    """Run the packaged notebook `name` in `cwd`, and keep it as `executed`, also when a cell fails.

    The password goes by the kernel's environment, as an executed notebook keeps its parameters.
    """
    with tempfile.TemporaryDirectory(prefix="traceeval-") as scratch:
        given, result = Path(scratch, "parameters.yml"), Path(scratch, "executed.ipynb")
        secret = {} if password is None else {"CLICKHOUSE_PASSWORD": password}
        write_text(given, json.dumps(parameters, ensure_ascii=False, default=str))
        # JUPYTER_PATH is searched first, so no kernelspec of the user's can pick another interpreter.
        start = [*python_module("ipykernel"), "-f", "{connection_file}"]
        kernel = {"argv": start, "display_name": "Python 3", "language": "python"}
        write_text(Path(scratch, "kernels/python3/kernel.json"), json.dumps(kernel))
        options = ["-f", str(given), "--no-progress-bar", "--no-request-save-on-cell-execute"]
        process = subprocess.run(
            [*python_module("papermill"), NOTEBOOKS / f"{name}.ipynb", result, *options],
            cwd=cwd,
            env=os.environ | {"JUPYTER_PATH": scratch} | secret,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        text = result.read_text(encoding="utf-8") if result.exists() else None
    if text:
        write_text(executed, text)
    if process.returncode:
        cells = json.loads(text)["cells"] if text else []
        errors = [
            each for cell in cells for each in cell.get("outputs", []) if each["output_type"] == "error"
        ]
        if not errors:
            last_words = process.stderr.strip().rpartition("\n")[2]
            raise TraceevalError(f"The kernel of the {name} notebook stopped: {last_words}")
        kind, message = errors[0]["ename"], errors[0]["evalue"]
        raise (CheckFailed if kind == CheckFailed.__name__ else TraceevalError)(f"{message}\nSee {executed}.")

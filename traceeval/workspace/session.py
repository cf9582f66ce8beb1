"""What the notebooks call besides the analyses, so that they hold no logic of their own."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from traceeval import charts
from traceeval.api.source import Source, connect
from traceeval.common.workspace import HERE, Workspace
from traceeval.demo.week import write_week
from traceeval.errors import CheckFailed, TraceevalError
from traceeval.sources.locations import password_in
from traceeval.workspace.folder import NOTEBOOKS

CHECKOUT_DEMO = Path("demo/traces")


def open_source(source: str | None = None, config: str | None = None) -> Source:
    """`connect` for a notebook. From here on, relative paths start at the workspace."""
    if source and password_in(str(source)):
        raise TraceevalError(
            "A notebook keeps its parameters. Take the password out of `source`, and set CLICKHOUSE_PASSWORD."
        )
    _leave_notebooks_folder()
    is_named = source or config or os.environ.get("TRACEEVAL_SOURCE") or HERE.settings.exists()
    if not is_named and Path.cwd() == NOTEBOOKS.parent:
        if not CHECKOUT_DEMO.exists():
            write_week(CHECKOUT_DEMO)
        print(f"No source is set, so these are the generated traces in {CHECKOUT_DEMO}.")
        return connect(CHECKOUT_DEMO)
    return connect(source and str(source), config=config)


def _leave_notebooks_folder() -> None:
    """JupyterLab starts a kernel beside its notebook. Paths given to papermill stay its caller's."""
    cells = getattr(sys.modules["__main__"], "In", [])
    if any(cell.startswith("# Parameters\n") for cell in cells):
        return
    here = Path.cwd()
    if (workspace := Workspace.around(here)) and here.is_relative_to(workspace.root / "notebooks"):
        os.chdir(workspace.root)


def chart_saver(folder: str | Path | None) -> Callable[[str, "charts.Chart"], "charts.Chart"]:
    """A function that passes a chart on to be shown, and also saves it as NAME.png if there is a folder."""

    def show(name: str, chart: "charts.Chart") -> "charts.Chart":
        if folder:
            charts.save_chart(chart, Path(folder, f"{name}.png"))
        return chart

    return show


def if_possible(step: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """For a step that nothing after it needs: where the traces do not allow it, say why and go on."""
    try:
        return step(*arguments, **options)
    except TraceevalError as error:
        print(f"Left out: {error}")
        return None


def newest_contract(folder: str | Path = HERE.contracts) -> Path:
    paths = list(Path(folder).glob("*.yml"))
    if not paths:
        raise TraceevalError(f"There is no contract in {folder}. Run the derive notebook, or set `contract`.")
    return max(paths, key=lambda path: (path.stat().st_mtime, path))


def require_verified(verification: Any) -> Any:
    """Stops the notebook unless the verification passed."""
    if not verification.ok:
        raise CheckFailed(f"The export does not verify. {' '.join(verification.failures)}")
    return verification

"""What the notebooks call besides the analyses, so that they hold no logic of their own."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from traceeval import charts
from traceeval.analyses.metrics import as_list
from traceeval.analyses.population import Filter
from traceeval.api.source import Source, connect
from traceeval.common import versions
from traceeval.common.wording import listed
from traceeval.common.workspace import HERE, Workspace
from traceeval.contracts.picker import SCENARIO_RULES
from traceeval.contracts.saved_last import saved_last
from traceeval.demo.week import write_week
from traceeval.display.kernel import is_attended, say
from traceeval.errors import CheckFailed, TraceevalError
from traceeval.sources.locations import password_in
from traceeval.workspace.folder import NOTEBOOKS

CHECKOUT_DEMO = Path("demo/traces")
# In the cell that papermill adds.
_RELATIVE_PATH = re.compile(r'(?m)^(source|contracts?|out|charts|config|pricing) = "(?![/~]|\w+://)')


def open_source(source: str | None = None, config: str | None = None) -> Source:
    """`connect` for a notebook. From here on, relative paths start at the workspace."""
    if source and password_in(str(source)):
        raise TraceevalError(
            "A notebook keeps its parameters. Take the password out of `source`, and set CLICKHOUSE_PASSWORD."
        )
    source, workspace = source and str(source), _workspace()
    if _has_paths_of_caller(source):
        config = config or (str(workspace.settings) if workspace.settings.exists() else None)
    else:
        # JupyterLab starts a kernel beside its notebook, and IPython remembers where.
        beside = Path(getattr(sys.modules["__main__"], "_dh", [Path.cwd()])[0], source or "")
        os.chdir(workspace.root)
        if source and not _is_there(Path(source)) and _is_there(beside):
            source = str(beside)
    is_named = source or config or os.environ.get("TRACEEVAL_SOURCE") or HERE.settings.exists()
    if not is_named and Path.cwd() == NOTEBOOKS.parent:
        if not CHECKOUT_DEMO.exists():
            write_week(CHECKOUT_DEMO)
        say(f"No source is set, so these are the generated traces in {CHECKOUT_DEMO}.")
        return connect(CHECKOUT_DEMO)
    return connect(source, config=config)


def _workspace() -> Workspace:
    """The one that the working folder is in. A folder that is merely called `contracts` does not make one."""
    around = Workspace.around(Path.cwd())
    is_ours = around and (around.settings.exists() or (around.contracts / versions.LOCK_NAME).exists())
    return Workspace(Path(os.path.relpath(around.root))) if around and is_ours else HERE


def _has_paths_of_caller(source: str | None) -> bool:
    """Whether papermill was given paths that start where it was called, and this is no rerun."""
    cells = getattr(sys.modules["__main__"], "In", [])
    given = any(cell.startswith("# Parameters\n") and _RELATIVE_PATH.search(cell) for cell in cells)
    is_found = not source or "://" in source or _is_there(Path(source))
    return given and is_found and not is_attended()


def _is_there(source: Path) -> bool:
    """For a glob, whether its folder is."""
    return Path(re.split(r"[*?\[]", str(source))[0]).exists()


def contracts_folder(folder: str | Path | None = None) -> Path:
    """The given one, or else the workspace's."""
    return Path(folder) if folder else _workspace().contracts


def chart_saver(folder: str | Path | None) -> Callable[[str, "charts.Chart"], "charts.Chart"]:
    """A function that passes a chart on to be shown, and also saves it as NAME.png if there is a folder."""

    def show(name: str, chart: "charts.Chart") -> "charts.Chart":
        if folder:
            wanted = path = Path(folder, f"{name}.png")
            while path.exists() and not charts.is_saved_chart(path):
                path = path.with_stem(f"{path.stem}-new")
            charts.save_chart(chart, path)
            if path != wanted:
                say(f"{wanted} is not a chart that traceeval saved, so this one is {path}.")
        return chart

    return show


def if_possible(step: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """For a step that nothing after it needs: where the traces do not allow it, say why and go on."""
    try:
        return step(*arguments, **options)
    except TraceevalError as error:
        say(f"Left out: {error}")
        return None


def in_scenario(where: Filter, scenario: str | list[str] | None) -> Filter:
    """The filter, for that scenario alone."""
    if not scenario:
        return where
    if where is None or isinstance(where, Mapping):
        others = {key: value for key, value in (where or {}).items() if key not in SCENARIO_RULES}
        return others | {"scenario_in": as_list(scenario)}
    return lambda rows: rows.bind(where)[0] & rows.scenario.isin(as_list(scenario))


def newest_contract(folder: str | Path = HERE.contracts) -> Path:
    """The contract that was saved last on this machine, or else the only one."""
    paths = sorted(Path(folder).glob("[!.]*.yml"))
    if not paths:
        raise TraceevalError(f"There is no contract in {folder}. Run the derive notebook, or set `contract`.")
    if last := saved_last(Path(folder)):
        say(f"This is {last}, the contract that you saved last. The parameter `contract` names another.")
    elif paths[1:]:
        raise TraceevalError(f"Run the derive notebook, or set `contract` to one of: {listed(paths)}.")
    return last or paths[0]


def require_verified(verification: Any) -> Any:
    """Stops the notebook unless the verification passed."""
    if not verification.ok:
        raise CheckFailed(f"The export does not verify. {' '.join(verification.failures)}")
    return verification

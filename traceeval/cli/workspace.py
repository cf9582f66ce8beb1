"""Commands that make a workspace and run its notebooks."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from traceeval.cli.app import app


def _say(line: str) -> None:
    sys.stderr.write(f"{line}\n")


def _lab_command(folder: Path) -> str:
    return shlex.join([sys.executable, "-m", "jupyterlab", str(folder)])


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="Files that it already has are kept.")] = Path(),
    source: Annotated[
        str | None, typer.Option(help="Trace files or a clickhouse:// URL. Its password is not stored.")
    ] = None,
) -> None:
    """Make a workspace with the notebooks, ready for JupyterLab. With --source, check that it can be read."""
    from traceeval.sources.locations import password_in
    from traceeval.workspace.folder import IGNORED, init

    files = init(folder, source)
    for path, is_new in files.items():
        print(f"{'wrote' if is_new else 'kept '} {path}")
    if any(path.name == ".gitignore" and not is_new for path, is_new in files.items()):
        _say(f"Your .gitignore should list: {' '.join(IGNORED)}")
    if source is None:
        first = f"Set `source` in {folder / 'traceeval.yml'}, then run"
    elif password_in(source):
        first = "The source can be read. Its password is in no file: set CLICKHOUSE_PASSWORD, then run"
    else:
        first = "The source can be read. Now run"
    _say(f"{first}: {_lab_command(folder)}")


@app.command()
def demo(folder: Annotated[Path, typer.Argument(help="The workspace to make.")] = Path("demo")) -> None:
    """Run the whole job on generated traces, through the notebooks."""
    from traceeval.workspace.demo import demo

    places = demo(folder, _say) | {"Explore it": _lab_command(folder)}
    width = max(map(len, places)) + 1
    for label, place in places.items():
        print(f"{label + ':':{width}} {place}")

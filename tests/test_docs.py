"""Runs the examples of the README and of each docs page, in order, in a copy of a finished demo workspace.

`sh` and `python` blocks are run. A `yaml` block whose first line is `# some/path.yml` is written there.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from traceeval.cli import app, load_commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python|yaml)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def program(page):
    """The page's examples as one Python program, so that later blocks see the names of earlier ones."""
    steps = []
    for language, text in BLOCK.findall(page.read_text()):
        if language == "python":
            steps.append(text)
        elif language == "sh":
            steps.append(f"_subprocess.run(['bash', '-euo', 'pipefail', '-c', {text!r}], check=True)")
        elif named := re.match(r"# (\S+\.ya?ml)\n", text):
            steps.append(f"_Path({named[1]!r}).parent.mkdir(parents=True, exist_ok=True)")
            steps.append(f"_Path({named[1]!r}).write_text({text!r})")
    return steps and "\n".join(
        ["import subprocess as _subprocess", "from pathlib import Path as _Path", *steps]
    )


def run(command, folder):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TRACEEVAL_")}
    done = subprocess.run(
        command, cwd=folder, env=environment | {"PATH": PATH}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-3000:]


@pytest.fixture(scope="module")
def finished_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "demo"
    run([sys.executable, "-m", "traceeval", "demo", str(folder)], folder.parent)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=lambda page: page.name)
def test_the_examples_run(page, finished_demo, tmp_path):
    shutil.copytree(finished_demo, tmp_path / "demo", ignore=shutil.ignore_patterns(".traceeval"))
    run([sys.executable, "-c", program(page)], tmp_path / "demo")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page_and_the_docs_name_every_command():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    load_commands()
    names = [
        command.name or command.callback.__name__.replace("_", "-") for command in app.registered_commands
    ]
    names += [group.name for group in app.registered_groups]
    everything = "".join(page.read_text() for page in PAGES)
    assert [name for name in names if f"traceeval {name}" not in everything] == []

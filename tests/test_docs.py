"""Runs the examples of the README and of each docs page, in order, in a copy of a finished demo workspace.

`sh` and `python` blocks are run. A `yaml` block whose first line is `# some/path.yml` is written there.
"""

import doctest
import inspect
import re
import shutil
import sys
from pathlib import Path

import pytest

import traceeval as te
from scripts import build_docs
from scripts.build_docs import run
from traceeval.charts import save_chart
from traceeval.cli import app, load_commands
from traceeval.masking import default_masker

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python|yaml)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
STALE = "Run `python -m scripts.build_docs`."


def program(page_text):
    """The page's examples as one Python program, so that later blocks see the names of earlier ones."""
    steps = []
    for language, text in BLOCK.findall(page_text):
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


@pytest.fixture(scope="module")
def finished_demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs") / "demo"
    run([sys.executable, "-m", "traceeval", "demo", str(folder)], folder.parent)
    return folder


def programs():
    """Today's pages, and then those of release 0.1.0 whose examples are no longer on any."""
    found = {
        program(page.read_text()) or "": page.name for page in PAGES if page not in build_docs.WITH_OUTPUT
    }
    for section in (ROOT / "tests/released/examples-0.1.0.md").read_text().split("\n## ")[1:]:
        found.setdefault(program(section), f"0.1.0 {section.split()[0]}")
    return [pytest.param(text, id=name) for text, name in found.items() if text]


@pytest.fixture
def demo(finished_demo, tmp_path):
    return shutil.copytree(finished_demo, tmp_path / "demo", ignore=shutil.ignore_patterns(".traceeval"))


@pytest.mark.parametrize("text", programs())
def test_the_examples_run(text, demo):
    run([sys.executable, "-c", text], demo)


@pytest.mark.parametrize("page", build_docs.WITH_OUTPUT, ids=lambda page: page.name)
def test_the_output_shown_is_what_the_examples_print(page, demo):
    assert page.read_text() == build_docs.with_output(page.read_text(), demo), STALE


def test_the_reference_is_that_of_the_docstrings():
    assert build_docs.REFERENCE.read_text() == build_docs.reference(), STALE


def public_names():
    modules = (te, te.sampler)
    found = [getattr(module, name) for module in modules for name in module.__all__]
    found += [
        each for kind in (te.Source, te.Snapshot) for name, each in vars(kind).items() if name[0] != "_"
    ]
    found += [te.Contract.changed, te.Contract.save, save_chart, default_masker]
    # A contract's own docstring is the description in its JSON Schema, and its fields have theirs.
    return [each for each in found if each not in (te.sampler, te.Contract, te.sampler.SamplerContract)]


def test_every_public_name_describes_its_arguments_and_has_an_example_that_runs(demo, monkeypatch):
    monkeypatch.chdir(demo)
    names = {"te": te, "week": te.connect("traces").snapshot("2026-06-01", "2026-06-08")}
    runner = doctest.DocTestRunner()
    for each in sorted(public_names(), key=lambda each: each is te.forget):  # it empties the week's cache
        text = inspect.getdoc(each)
        if inspect.isfunction(each):
            described = text + (te.Snapshot.__doc__ if "as in `Snapshot`" in text else "")
            arguments = list(inspect.signature(each).parameters)[each in vars(te.Snapshot).values() :]
            assert [name for name in arguments if name != "self" and f" {name}: " not in described] == [], (
                each
            )
        examples = doctest.DocTestParser().get_doctest(
            text, names | {each.__name__: each}, str(each), None, 0
        )
        assert examples.examples, each
        assert not runner.run(examples).failed, each


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def leads(path, _, heading):
        target = page.parent / path if path else page
        return target.exists() and (not heading or heading in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)]+)", BLOCK.sub("", page.read_text()))
    assert [link for link in links if not leads(*link.partition("#"))] == []


def test_the_readme_lists_every_page_and_the_docs_name_every_command():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    load_commands()
    names = [
        command.name or command.callback.__name__.replace("_", "-") for command in app.registered_commands
    ]
    names += [group.name for group in app.registered_groups]
    everything = "".join(page.read_text() for page in PAGES if page != build_docs.REFERENCE)
    assert [name for name in names if f"traceeval {name}" not in everything] == []

"""Writes docs/reference.md, and the output shown in the README and the tutorial.

Run it as `python -m scripts.build_docs`. tests/test_docs.py fails while any of them is out of date.
"""

import inspect
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import typer

import traceeval as te
from traceeval.charts import save_chart
from traceeval.cli import app, load_commands
from traceeval.display.results import Result
from traceeval.masking import default_masker

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "docs/reference.md"
WITH_OUTPUT = [ROOT / "README.md", ROOT / "docs/tutorial.md"]
SHARED_BY = 4  # commands, from which an option is described only once
# Methods that only the package calls.
_INTERNAL = {
    "readable", "meaning", "prices", "priced_by", "model_post_init", "words", "as_shown",
    "rules_sha256", "drafted_on", "pinned_columns", "pin_columns", "joined_to",
}  # fmt: skip
_EXAMPLE = re.compile(r"^(```(sh|python)\n((?s:.*?))^```\n)(\n```text\n(?s:.*?)^```\n)?", re.MULTILINE)


def reference() -> str:
    head = "# Reference\n\nEvery command and Python name, as `scripts/build_docs.py` finds them."
    return "\n\n".join(filter(None, [head, *commands(), *python_names()])) + "\n"


def commands() -> Iterator[str]:
    load_commands()
    root = typer.main.get_command(app)
    found = dict(_leaves("traceeval", root))
    taken = {name: dict(_parameters(command)) for name, command in found.items()}
    uses = Counter(pair for own in taken.values() for pair in own.items())
    shared = sorted(pair for pair, count in uses.items() if count >= SHARED_BY)
    yield f"## Commands\n\n{root.epilog} Many share these:"
    yield _listed(shared)
    for name, command in found.items():
        yield f"### `{name}`"
        yield _plain(inspect.cleandoc(command.help))
        yield _listed(pair for pair in taken[name].items() if pair not in shared)
        if others := [f"`{pair[0].split()[0]}`" for pair in taken[name].items() if pair in shared]:
            yield f"Shared: {', '.join(others)}."


def _leaves(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    if getattr(command, "invoke_without_command", True) and " " in name:
        yield name, command
    for word, each in sorted(getattr(command, "commands", {}).items()):
        yield from _leaves(f"{name} {word}", each)


def _parameters(command: Any) -> Iterator[tuple[str, str]]:
    """As `--help` shows them."""
    for parameter in command.params:
        if record := parameter.get_help_record(typer.Context(command)):
            yield record[0], " ".join(record[1].split())


def _listed(parameters: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- `{name}`: {_plain(meaning)}".rstrip(": ") for name, meaning in parameters)


def python_names() -> Iterator[str]:
    yield (
        "## Python\n\nThe examples run in the demo's workspace, after `import traceeval as te` and\n"
        '`week = te.connect("traces").snapshot("2026-06-01", "2026-06-08")`. A result shows itself masked;\n'
        "`.to_pandas()` gives its values as they are, and most have a `.chart()`."
    )
    named = {f"te.{name}": getattr(te, name) for name in te.__all__ if name != "sampler"}
    named |= {f"te.sampler.{name}": getattr(te.sampler, name) for name in te.sampler.__all__}
    named |= {"traceeval.charts.save_chart": save_chart, "traceeval.masking.default_masker": default_masker}
    for name, each in named.items():
        if not inspect.isclass(each):
            yield from _described(name, each)
    classes = [each for each in named.values() if inspect.isclass(each)]
    # What the questions return has methods of its own, such as `chart`.
    for kind in classes:
        for method in filter(inspect.isfunction, _members(kind).values()):
            returned = method.__annotations__.get("return")
            if inspect.isclass(returned) and issubclass(returned, Result) and returned not in classes:
                classes.append(returned)
    for kind in classes:
        yield f"### {kind.__name__}"
        yield from _docstring(kind)
        for name, member in _members(kind).items():
            yield from _described(f"{kind.__name__}.{name}", member, "####")


def _members(kind: type) -> dict[str, Any]:
    """Those that are public and documented."""
    return {
        name: member
        for name, member in vars(kind).items()
        if name[0] != "_"
        and name not in _INTERNAL
        and (inspect.isfunction(member) or inspect.isdatadescriptor(member))
        and member.__doc__
    }


def _described(name: str, each: Any, level: str = "###") -> Iterator[str]:
    yield f"{level} `{name}`"
    if callable(each):
        signature = inspect.signature(each)
        given = list(signature.parameters.values())[level == "####" :]
        bare = [parameter.replace(annotation=parameter.empty) for parameter in given]
        call = f"{name.rpartition('.')[2]}{inspect.Signature(bare)}"
        yield f"`{re.sub(r'PosixPath[(](.*?)[)]', lambda path: path[1], call)}`"
    yield from _docstring(each)


def _docstring(each: Any) -> Iterator[str]:
    for part in re.split(r"\n\n(?=\S)", inspect.getdoc(each) or ""):
        heading, _, rest = part.partition("\n")
        if heading == "Examples:":
            yield f"```pycon\n{textwrap.dedent(rest)}\n```"
        elif heading in ("Args:", "Attributes:"):
            yield re.sub(r"(?m)^(\w+):", r"- `\1`:", _plain(re.sub(r"\n +", " ", textwrap.dedent(rest))))
        else:
            yield _plain(part)


def _plain(text: str) -> str:
    """Outside code spans, so that `<selection_id>` is not taken for HTML."""
    return re.sub(r"(`[^`]*`)|([<*$])", lambda found: found[1] or f"\\{found[2]}", text)


def with_output(page: str, workspace: Path) -> str:
    """Runs each `sh` and `python` block. A `text` block right after one becomes what it printed."""

    def ran(example: re.Match[str]) -> str:
        shell = ["bash", "-euo", "pipefail"] if example[2] == "sh" else [sys.executable]
        printed = run([*shell, "-c", example[3]], workspace)
        lines = "".join(f"{_wrapped(line.rstrip())}\n" for line in printed.splitlines())
        return example[1] + (f"\n```text\n{lines}```\n" if example[4] else "")

    return _EXAMPLE.sub(ran, page)


def _wrapped(line: str) -> str:
    """Sentences, but not a table's rows."""
    return line if "  " in line else textwrap.fill(line, 120, break_on_hyphens=False)


def run(command: list[str], folder: Path) -> str:
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TRACEEVAL_")}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout[-2000:] + done.stderr[-3000:])
    return done.stdout


def main() -> None:
    REFERENCE.write_text(reference(), encoding="utf-8")
    with tempfile.TemporaryDirectory() as scratch:
        run([sys.executable, "-m", "traceeval", "demo", "demo"], Path(scratch))
        for page in WITH_OUTPUT:
            workspace = shutil.copytree(Path(scratch, "demo"), Path(scratch, page.stem))
            page.write_text(with_output(page.read_text("utf-8"), workspace), encoding="utf-8")


if __name__ == "__main__":
    main()

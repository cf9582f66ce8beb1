import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

import traceeval as te
from tests import otlp
from tests.contracts.traffic import contract, snapshot, trace
from traceeval.demo.texts import PLANTED
from traceeval.errors import CheckFailed
from traceeval.workspace import init, open_source, require_verified
from traceeval.workspace.folder import NOTEBOOKS


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_has_parameters_and_no_logic_or_outputs(path):
    notebook = nbformat.read(path, 4)
    nbformat.validate(notebook)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [n for n, cell in enumerate(cells) if "parameters" in cell.metadata.get("tags", [])] == [0]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    statements = {type(node) for cell in cells for node in ast.parse(cell.source).body}
    assert statements <= {ast.Import, ast.ImportFrom, ast.Assign, ast.Expr}


def test_init_keeps_the_users_files(cli):
    assert cli("init", "team")[0] == 0
    written = [path for path in Path("team").rglob("*") if path.is_file()]
    assert {"traceeval.yml", ".gitignore", "contract.schema.json", "export.ipynb"} <= {
        p.name for p in written
    }
    assert te.check("team/contracts").ok
    for path in written[1:]:
        path.write_text("mine")
    written[0].unlink()
    assert cli("init", "team")[1].count("wrote") == 1
    assert {path.read_text() for path in written[1:]} == {"mine"}


def test_the_commented_settings_are_valid():
    init()
    snapshot([trace("t", 5)], name="traces/t.jsonl")
    lines = Path("traceeval.yml").read_text().splitlines()
    settings = [
        line[2:] for line in lines if line[2:].lstrip().split(":")[0].isidentifier() and line[:2] == "# "
    ]
    Path("traceeval.yml").write_text("\n".join(settings))
    assert list(te.connect("traces").settings.labels) == ["tenant"]


@pytest.mark.parametrize(("cells", "folder"), [([], "."), (["# Parameters\nout = 'x'"], "notebooks")])
def test_a_kernel_moves_to_the_workspace_unless_papermill_gave_it_paths(
    workspace, monkeypatch, cells, folder
):
    init()
    path = otlp.write(workspace / "t.jsonl", trace("t", 5))
    monkeypatch.setattr(sys.modules["__main__"], "In", cells, raising=False)
    os.chdir("notebooks")
    open_source(str(path))
    assert Path.cwd() == workspace / folder


def test_a_password_is_refused_as_a_parameter():
    with pytest.raises(te.TraceevalError, match="CLICKHOUSE_PASSWORD"):
        open_source("clickhouse://analyst:secret@unused.invalid/otel")


def test_a_failed_verification_stops_the_export_notebook():
    source = snapshot([trace("t", 5)]).source
    export = te.export(contract(), source)
    snapshot([trace("t", 5), trace("late", 5)])
    last_check = nbformat.read(NOTEBOOKS / "export.ipynb", 4).cells[-3].source
    names = {"te": te, "export": export, "traces": source, "contracts": "contracts"}
    with pytest.raises(CheckFailed, match="trace ids"):
        exec(last_check, names | {"require_verified": require_verified})


def test_papermill_copes_with_two_bare_traces():
    otlp.write("bare.jsonl", [otlp.span(1, 1, ms=20), otlp.span(2, 1, ms=3000)])
    for name, *options in (
        ("explore", "-p", "by", "root_name"),
        ("derive",),
        ("export", "-p", "out", "dataset"),
    ):
        command = [sys.executable, "-m", "papermill", NOTEBOOKS / f"{name}.ipynb", "out.ipynb"]
        done = subprocess.run(
            [*command, "-p", "source", "bare.jsonl", *options], capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
    assert json.loads(Path("dataset/manifest.json").read_text())["trace_count"] == 2


def test_the_demo_does_the_whole_job_and_leaks_nothing(cli):
    code, out, err = cli("demo")
    assert code == 0, err
    charts, contract, review, export, runs = (Path(line.split()[-1]) for line in out.splitlines()[:5])
    assert len(list(charts.glob("*.png"))) == 9
    assert len(list(runs.glob("*.ipynb"))) == 5
    assert review.is_file()
    assert te.verify(export).ok
    assert te.check(contract.parent).ok
    recorded = contract.parent / "manifests" / f"{contract.stem}.json"
    assert recorded.read_bytes() == (export / "manifest.json").read_bytes()
    for path in Path("demo").rglob("*.*"):
        if path.parent.name != "traces" and path.is_file():
            content = path.read_bytes()
            assert not [value for value in PLANTED if value.encode() in content], path


def test_the_demo_leaves_other_traces_alone(cli):
    mine = otlp.write("team/traces/2026-06-01.jsonl", trace("t", 5))
    before = mine.read_bytes()
    code, _, err = cli("demo", "team")
    assert (code, "another folder" in err, mine.read_bytes()) == (2, True, before)

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import ibis
import nbformat
import pytest

import traceeval as te
from tests import layouts, otlp
from tests.contracts.traffic import contract, snapshot, trace
from traceeval.demo.texts import PLANTED
from traceeval.errors import CheckFailed
from traceeval.schema.settings import load_settings
from traceeval.workspace import chart_saver, contracts_folder, init, open_source, require_verified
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


@pytest.mark.parametrize(
    ("given", "source", "folder"),
    [
        (None, None, "."),
        (None, "beside.jsonl", "."),
        ('name = "x"', None, "."),
        ('source = "traces"\nout = "x"', "traces", "."),  # an executed notebook, run again
        ('out = "x"', None, "runs/deep"),
        ('source = "beside.jsonl"', "beside.jsonl", "runs/deep"),
    ],
)
def test_a_kernel_finds_the_workspace_and_stays_only_for_papermills_paths(
    workspace, monkeypatch, given, source, folder
):
    init()
    Path("traceeval.yml").write_text("source: traces\nlabels: {tenant: app.tenant}")
    for path in ("traces/t.jsonl", "runs/deep/beside.jsonl"):
        otlp.write(path, trace("t", 5))
    os.chdir("runs/deep")
    monkeypatch.setattr(sys.modules["__main__"], "_dh", [Path.cwd()], raising=False)
    monkeypatch.setattr(
        sys.modules["__main__"], "In", [f"# Parameters\n{given}"] * bool(given), raising=False
    )
    for _ in range(2):
        assert list(open_source(source).settings.labels) == ["tenant"]
        assert Path.cwd() == workspace / folder
        assert contracts_folder().resolve() == workspace / "contracts"


def run_cells(name, **parameters):
    """A notebook in this process, with each cell's last value shown. Gives its variables."""
    names = {}
    cells = [cell for cell in nbformat.read(f"notebooks/{name}.ipynb", 4).cells if cell.cell_type == "code"]
    for cell in cells:
        for statement in ast.parse(cell.source).body:
            mode = "single" if isinstance(statement, ast.Expr) else "exec"
            exec(compile(ast.unparse(statement), name, mode), names)
        names |= parameters if cell is cells[0] else {}
    return names


def test_init_leaves_a_workspace_whose_notebooks_all_run_on_a_stock_app(cli, shared):
    assert cli("init", "team", "--source", os.path.relpath(shared / "cases/helpdesk.otlp.jsonl"))[0] == 0
    os.chdir("team")
    for name in sorted((path.stem for path in NOTEBOOKS.glob("*.ipynb")), key="export".__eq__):
        names = run_cells(name)
    assert names["export"].manifest["record_count"] > 0


def test_init_tries_the_source_first_and_keeps_the_teams_settings(cli):
    code, _, err = cli("init", "team", "--source", "missing.jsonl")
    assert (code, "missing.jsonl" in err, Path("team").exists()) == (2, True, False)
    init("team")
    for path in ("team/a #1.jsonl", "b.jsonl"):
        otlp.write(path, trace("t", 5))
    assert [cli("init", "team", "--source", "team/a #1.jsonl")[0] for _ in range(2)] == [0, 0]
    code, _, err = cli("init", "team", "--source", "b.jsonl")
    assert (code, "left as it is" in err) == (2, True)
    assert load_settings("team/traceeval.yml").source == "a #1.jsonl"


def test_init_checks_the_account_and_stores_no_password(cli, front, monkeypatch):
    layouts.write_otel(front, trace("t", 5))
    assert cli("init", "team", "--source", front.url("reader:wrong"))[0] == 2
    code, out, err = cli("init", "team", "--source", front.url(front.account("zebra-stripes")))
    written = [path.read_text() for path in Path().rglob("*") if path.is_file()]
    assert (code, "CLICKHOUSE_PASSWORD" in err, "zebra" in "".join([out, err, *written])) == (0, True, False)
    monkeypatch.setenv("CLICKHOUSE_PASSWORD", "zebra-stripes")
    os.chdir("team/notebooks")
    assert open_source().snapshot().roots.count().execute() == 1


def test_the_export_notebook_takes_the_contract_saved_last_and_never_guesses(monkeypatch):
    init()
    snapshot([trace("t", 5000), trace("u", 9000)], name="traces/t.jsonl")
    for latency in ("2s", "8s", "2s"):
        run_cells("derive", latency=latency, scenario=None)
    assert run_cells("export")["export"].contract.selection_id == "eval-slow-v1"
    monkeypatch.setenv("TRACEEVAL_CACHE", "fresh-clone")
    with pytest.raises(te.TraceevalError, match=r"set `contract` to one of.*v1.*v2"):
        run_cells("export")


@pytest.mark.parametrize(
    ("name", "wrong"),
    [
        ("sampler", {"export": "otel"}),
        ("sampler", {"control": "often"}),
        ("sampler", {"out": "traceeval.yml"}),
        ("derive", {"latency": "slow"}),
        ("derive", {"charts": "traceeval.yml"}),
    ],
)
def test_a_wrong_parameter_gets_a_message_and_publishes_nothing(name, wrong):
    init()
    snapshot([trace(f"t{n}", 5 + n) for n in range(9)], name="traces/t.jsonl")
    with pytest.raises(te.TraceevalError):
        run_cells(name, **wrong)
    assert not list(Path("contracts").rglob("*.yml"))


@pytest.mark.parametrize("where", [None, {"scenario": "b"}, ibis._.completed], ids=["alone", "twice", "ibis"])
def test_explore_follows_its_scenario(where):
    init()
    spans = [otlp.span(name, 1, None, {"app.scenario": name}, ms=ms) for name, ms in (("a", 900), ("b", 50))]
    otlp.write("traces/t.jsonl", spans)
    names = run_cells("explore", scenario="b", where=where)
    assert names["slowest"].trace_id == otlp.hex_id("b")
    assert isinstance(where, ibis.Deferred) or names["picker"].contract().where["scenario_in"] == ["b"]


def test_explore_prices_another_model_and_corrects_a_scenario(capsys):
    init()
    call = {
        "gen_ai.system": "openai",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.usage.input_tokens": 9,
        "gen_ai.usage.output_tokens": 9,
    }
    otlp.write("traces/t.jsonl", [otlp.span("t", 1, None, {"app.scenario": "support"} | call)])
    with pytest.raises(te.TraceevalError, match="did you mean `support`"):
        run_cells("explore", models={"gpt-4o": "gpt-4o-mini"}, scenario="suport")
    assert "gpt-4o-mini in place of gpt-4o" in capsys.readouterr().out


def test_compare_chooses_the_two_newest_versions(capsys):
    init()
    versions = enumerate(("f3a", "c01", "2b7"))
    otlp.write("traces/t.jsonl", [otlp.span(v, 1, None, {"app.version": v}, at=n) for n, v in versions])
    assert "from app_version c01 to 2b7" in run_cells("compare")["change"].title
    assert "two newest" in capsys.readouterr().out


def test_a_notebook_replaces_only_the_pictures_that_it_saved():
    chart, show = snapshot([trace("t", 5)]).tails().chart(), chart_saver(".")
    Path("mine.png").write_text("mine")
    for name in ("mine", "ours") * 2:
        show(name, chart)
    assert sorted(path.name for path in Path().glob("*.png")) == ["mine-new.png", "mine.png", "ours.png"]
    assert Path("mine.png").read_text() == "mine"


def test_a_password_is_refused_as_a_parameter():
    with pytest.raises(te.TraceevalError, match="CLICKHOUSE_PASSWORD"):
        open_source("clickhouse://analyst:secret@unused.invalid/otel")


def test_a_failed_verification_stops_the_export_notebook():
    source = snapshot([trace("t", 5)]).source
    export = te.export(contract(), source)
    snapshot([trace("t", 5), trace("late", 5)])
    cells = nbformat.read(NOTEBOOKS / "export.ipynb", 4).cells
    (last_check,) = (cell.source for cell in cells if "te.verify" in cell.source)
    names = {"te": te, "export": export, "traces": source, "folder": "contracts"}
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
    assert len(list(charts.glob("*.png"))) == 11
    assert len(list(runs.glob("*.ipynb"))) == 6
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

"""Saving a contract and writing its config: from the notebook, the command and Python."""

import json
from pathlib import Path

import pytest

import traceeval as te
from tests.sampler.cases import contract
from tests.sampler.collector import request, span, write_requests
from tests.sampler.test_replay import cli
from traceeval.sampler import build
from traceeval.workspace.folder import NOTEBOOKS
from traceeval.workspace.running import run_notebook

MINE = "# Our own\nreceivers: {}\n"


@pytest.fixture(autouse=True)
def traces():
    spans = [
        span(n, 1, {"app.scenario": "chat", "llm.observed_cost_usd": n / 7}, ms=n) for n in range(1, 101)
    ]
    write_requests("t.jsonl", [request(spans)])


def notebook(**parameters):
    """Runs its cells in this process, and gives what the last one shows."""
    cells = json.loads((NOTEBOOKS / "sampler.ipynb").read_text())["cells"]
    first, *rest, last = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    names = {}
    exec(first, names)
    names |= {"source": "t.jsonl"} | parameters
    exec("\n".join(rest), names)
    return repr(eval(last, names))


def files():
    return {str(path) for path in Path().rglob("*") if path.is_file() and path.parts[0] != ".traceeval"}


def test_saving_shows_the_version_and_reuses_an_equal_one():
    run_notebook("sampler", Path("ran.ipynb"), {"source": "t.jsonl", "budget": "20GB"})
    assert "Saved as production-v1" in Path("ran.ipynb").read_text()
    assert notebook(budget="20GB", control="1%", contracts=None).startswith("Already saved as production-v1")
    assert notebook(control="2.5 %").startswith("Saved as production-v2")
    assert "production-v2" in Path("collector.yml").read_text()
    assert "collector" not in notebook(control=3, out=None).split("\nThere is no")[0]
    assert "production-v2" in Path("collector.yml").read_text()


@pytest.mark.parametrize(
    ("parameters", "said"),
    [
        ({"export": "otel"}, "clickhouse, file, otlp"),
        ({"export": None}, "clickhouse, file, otlp"),
        ({"control": "some"}, "control_percentage"),
        ({"control": None}, "control_percentage"),
        ({"control": "120%"}, "control_percentage"),
        ({"summaries": "all"}, "summaries"),
        ({"budget": "lots"}, "500MB"),
        ({"latency": "8s"}, "not a quantile"),
        ({"name": None}, "cannot name a version"),
        ({"out": "."}, "Name a file"),
        ({"out": 3}, "Name a file"),
        ({"out": "t.jsonl/collector.yml"}, "Cannot write"),
        ({"out": "mine.yml"}, "left as it is"),
    ],
)
def test_a_wrong_parameter_gets_a_message_and_nothing_is_written(parameters, said):
    Path("mine.yml").write_text(MINE)
    with pytest.raises(te.TraceevalError, match=said):
        notebook(**parameters)
    assert files() == {"t.jsonl", "mine.yml"} and Path("mine.yml").read_text() == MINE


def test_only_an_untouched_config_of_ours_is_replaced():
    first, second = build(contract()), build(contract(control_percentage=2))
    path = Path("collector.yml")
    of_release = "# Built by traceeval from the sampler contract live-v1, for OpenTelemetry\nreceivers: {}\n"
    for ours in (first.text, first.text.replace("\n", "\r\n"), of_release, ""):
        path.write_bytes(ours.encode())
        assert second.save(path).read_text() == second.text
    for theirs in (MINE, first.text.replace("localhost", "0.0.0.0"), first.text + MINE):
        path.write_text(theirs)
        with pytest.raises(te.TraceevalError, match="left as it is"):
            second.save(path)
        assert path.read_text() == theirs
    refused = cli("build", str(contract().save()), "--out", "collector.yml")
    assert refused.returncode == 2 and "left as it is" in refused.stderr and path.read_text() == theirs

import shutil

import pytest

import traceeval as te
from tests import otlp
from tests.exports import traces


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


@pytest.fixture(autouse=True)
def shared_cache(workspace, home, monkeypatch):
    """The varied traces are rolled up once."""
    monkeypatch.setenv("TRACEEVAL_CACHE", str(home / "cache"))


@pytest.fixture(scope="session")
def source(home):
    (home / "traceeval.yml").write_text("labels: {customer_name: app.customer}\n")
    return te.connect(otlp.write(home / "varied.jsonl", traces.varied()), config=home / "traceeval.yml")


@pytest.fixture(scope="session")
def whole(home, source):
    """Every varied trace, in every format. Tests that alter it take `copy`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEEVAL_CACHE", str(home / "cache"))
        return te.export(traces.contract(), source, home / "whole", formats=["csv", "inspect", "promptfoo"])


@pytest.fixture
def copy(whole, workspace):
    return shutil.copytree(whole.path, workspace / "copy")


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command in this process; gives its exit code, stdout and stderr."""
    from traceeval.cli import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["traceeval", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, *capsys.readouterr()

    return run

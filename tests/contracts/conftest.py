import pytest

from tests.contracts.traffic import ARTICLE


@pytest.fixture
def article(tmp_path):
    path = tmp_path / "eval-support-rag-slow-errors-v3.yml"
    path.write_text(ARTICLE)
    return path


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, and gives its exit code, stdout and stderr."""
    from traceeval.cli import main

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["traceeval", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run

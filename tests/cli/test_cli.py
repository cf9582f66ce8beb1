"""The command as a user meets it: a process, its output and its exit code."""

import csv
import io
import json
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests import otlp
from tests.otlp import span


def traceeval(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "traceeval", *map(str, arguments)], capture_output=True, text=True
    )


@pytest.fixture
def traces():
    spans = [
        span("a", 1, None, {"app.scenario": "=cmd|'/c calc'", "cost.amount": "0.000000000001"}, ms=1509),
        span("b", 1, None, {}, at=5, name="GET /users/dana.k@example.com"),
    ]
    return otlp.write(Path("traces.jsonl"), spans)


def test_help_imports_no_engine_or_chart_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "traceeval", "--help"], capture_output=True, text=True
    )
    loaded = {line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()}
    assert "tails" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"ibis", "chdb", "clickhouse_connect", "altair", "pandas", "pyarrow", "numpy"}


def test_roots_keep_amounts_exact_unknowns_null_and_text_inert(traces):
    lines = traceeval("roots", traces, "--format", "jsonl").stdout
    first, second = map(json.loads, lines.splitlines())
    assert '"total_cost_usd": 0.000000000001,' in lines
    assert (first["end_to_end_latency_ms"], first["started_at"]) == (1509, "2026-06-01T12:00:00Z")
    assert (second["total_cost_usd"], second["input_tokens"]) == (None, None)
    assert second["scenario"] == "GET /users/{id}"
    assert "dana.k" not in lines

    first, second = csv.DictReader(io.StringIO(traceeval("roots", traces, "--format", "csv").stdout))
    assert (first["scenario"], second["total_cost_usd"]) == ("'=cmd|'/c calc'", "")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["tails"], "TRACEEVAL_SOURCE"),
        (["tails", "nowhere.json"], "nowhere.json"),
        (["tails", "traces.jsonl", "--by", "senario"], "did you mean `scenario`"),
        (["tails", "traces.jsonl", "--since", "01/02/2026"], "2026-06-01"),
        (["tails", "traces.jsonl", "--where", "latency_ms_gt=5"], "latency_ms_gte"),
        (["derive", "slow", "--source", "traces.jsonl"], "368"),
    ],
)
def test_bad_input_gets_one_plain_message(traces, arguments, cause):
    done = traceeval(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert not Path("contracts").exists()


def test_the_version_is_printed():
    done = traceeval("--version")
    assert (done.returncode, done.stdout) == (0, f"traceeval {version('traceeval')}\n")

"""Rolling spans up in a test."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest

import traceeval as te
from tests import otlp
from traceeval.api.source import connect


def snapshot(spans, config=None, prices=None, folder=Path()):
    """`config` and `prices` are the text of traceeval.yml and of a price table."""
    files = {}
    for name, text in (("traceeval.yml", config), ("rates-v1.yml", prices)):
        if text:
            files[name] = folder / name
            files[name].write_text(text)
    source = connect(otlp.write(folder / "spans.jsonl", spans), config=files.get("traceeval.yml"))
    return source.snapshot(pricing=files.get("rates-v1.yml", "none"))


def by_id(snapshot):
    found = snapshot.engine.rows(snapshot.rows)
    rows = {row["trace_id"]: row for row in found}
    assert len(rows) == len(found), "a trace has two rows"
    return rows


def roll(spans, **options):
    with cache_in(options.get("folder", Path())):
        return by_id(snapshot(spans, **options))


def part(row, expected):
    return {column: row[column] for column in expected}


def contract(folder, **more):
    """The path of a contract that takes every completed trace."""
    window = {"started_at_gte": "2000-01-01T00:00:00Z", "started_at_lt": "2100-01-01T00:00:00Z"}
    text = {
        "selection_id": "all-v1",
        "source_window": window,
        "unit": "root_trace",
        "where": {"completed": True},
    }
    path = folder / "all-v1.yml"
    path.write_text(json.dumps(text | {"schema_version": "trace-eval-v2"} | more))
    return path


def export_all(source, folder, **more):
    """The records, each with all the columns of its root."""
    with cache_in(folder):
        made = te.export(contract(folder, **more), source, folder / "export")
        rows = by_id(connect(source).snapshot())
    lines = (made.path / "data/records.jsonl").read_text().splitlines()
    return [rows[record["trace_id"]] | record for record in map(json.loads, lines)]


@contextmanager
def cache_in(folder):
    """For a module's fixture, which runs outside each test's own workspace."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEEVAL_CACHE", str(folder.absolute() / ".traceeval"))
        yield

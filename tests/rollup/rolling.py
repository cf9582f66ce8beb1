"""Rolling spans up in a test."""

from pathlib import Path

import pytest

from tests import otlp
from traceeval.source import connect


def snapshot(spans, config=None, prices=None, folder=Path()):
    """`config` and `prices` are the text of traceeval.yml and of a price table."""
    files = {}
    for name, text in (("traceeval.yml", config), ("rates-v1.yml", prices)):
        if text:
            files[name] = folder / name
            files[name].write_text(text)
    source = connect(otlp.write(folder / "spans.jsonl", spans), config=files.get("traceeval.yml"))
    return source.snapshot(pricing=files.get("rates-v1.yml"))


def by_id(snapshot):
    found = snapshot.engine.rows(snapshot.rows)
    rows = {row["trace_id"]: row for row in found}
    assert len(rows) == len(found), "a trace has two rows"
    return rows


def roll(spans, **options):
    """The rows by trace id. A module's fixture may call it, as it keeps its cache in `folder`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRACEEVAL_CACHE", str(options.get("folder", Path()).absolute() / ".traceeval"))
        return by_id(snapshot(spans, **options))


def part(row, expected):
    return {column: row[column] for column in expected}

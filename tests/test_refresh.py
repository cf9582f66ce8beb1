"""A kept day is reused while its spans are unchanged, and never otherwise."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path

import clickhouse_connect
import pyarrow.parquet as pq
import pytest

import traceeval as te
from tests import otlp
from tests.layouts import OTEL_MAP_DDL, otel_row
from tests.otlp import DAY, HOUR, MIDNIGHT, MS, NOON, span
from traceeval.clickhouse.engine import Embedded
from traceeval.snapshots import cache, refresh
from traceeval.snapshots.stores import ParquetStore


def trace(name, origin, cost="0.01", child_at=10):
    return [
        span(
            name, 1, None, {"app.scenario": "chat", "input.value": "a secret prompt"}, origin=origin, ms=9000
        ),
        span(name, 2, 1, {"billing.call_id": "a", "cost.amount": cost}, origin=origin, at=child_at),
    ]


def three_days():
    return [each for day in range(3) for each in trace(f"t{day}", NOON + day * DAY)]


class Folder:
    def __init__(self, path):
        self.path = path
        self.url = f"chdb://{path}"
        self.run(
            OTEL_MAP_DDL.format(table="otel_traces") + " SETTINGS max_bytes_to_merge_at_max_space_in_pool = 0"
        )

    @contextmanager
    def client(self):
        Embedded.close()
        with closing(clickhouse_connect.get_client(interface="chdb", path=str(self.path))) as client:
            yield client

    def run(self, statement):
        with self.client() as client:
            client.command(statement, settings={"mutations_sync": 2, "session_timezone": "UTC"})

    def insert(self, spans):
        self.run(
            "INSERT INTO otel_traces FORMAT JSONEachRow " + "\n".join(json.dumps(otel_row(s)) for s in spans)
        )


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path / "db")
    folder.insert(three_days())
    return folder


@pytest.fixture
def written(monkeypatch):
    """The labels of the parts written since it was last cleared."""
    labels, write = [], ParquetStore.write
    monkeypatch.setattr(
        ParquetStore, "write", lambda self, label, *a: labels.append(label) or write(self, label, *a)
    )
    return labels


def roots(source, *window, **options):
    snapshot = te.connect(source, **options).snapshot(*window)
    return snapshot.engine.rows(snapshot.rows.order_by("started_at"))


def costs(source):
    return [row["total_cost_usd"] and float(row["total_cost_usd"]) for row in roots(source)]


def test_late_spans_edits_and_deletions_are_seen_and_cost_only_their_days(folder, written):
    assert costs(folder.url) == [0.01, 0.01, 0.01]
    written.clear()
    assert costs(folder.url) == [0.01, 0.01, 0.01]
    assert written == []

    folder.insert(
        [span("t1", 3, 1, {"billing.call_id": "b", "cost.amount": "0.5"}, origin=NOON + DAY, at=50)]
    )
    assert costs(folder.url) == [0.01, 0.51, 0.01]
    assert set(written) <= {"2026-06-02", "temporary"}

    folder.run(
        "ALTER TABLE otel_traces "
        "UPDATE SpanAttributes = mapUpdate(SpanAttributes, map('cost.amount', '0.07')) "
        f"WHERE TraceId = '{otlp.hex_id('t0')}' AND ParentSpanId != ''"
    )
    assert costs(folder.url) == [0.07, 0.51, 0.01]
    folder.run(f"DELETE FROM otel_traces WHERE TraceId = '{otlp.hex_id('t2')}' AND ParentSpanId != ''")
    assert costs(folder.url) == [0.07, 0.51, None]
    folder.run("ALTER TABLE otel_traces DROP PARTITION '2026-06-01'")
    assert costs(folder.url) == [0.51, None]


def test_a_changed_mapping_or_margin_is_seen(folder):
    folder.insert(trace("slow", NOON, child_at=2 * HOUR // MS))
    assert [row["span_count"] for row in roots(folder.url)].count(1) == 1
    assert {row["span_count"] for row in roots(folder.url, span_margin="3h")} == {2}
    Path("traceeval.yml").write_text("attributes: {scenario: $name}")
    assert "chat" not in {row["scenario"] for row in roots(folder.url)}


def test_patching_the_day_before_a_new_one_gives_what_a_fresh_roll_up_does(folder, written, monkeypatch):
    monkeypatch.setattr(refresh, "BATCH_SPANS", 1)
    end = MIDNIGHT + 3 * DAY
    crossing, headless = trace("crossing", end - 5 * MS), trace("headless", end + 5 * MS, child_at=-10)
    folder.insert([crossing[0], headless[1]])
    assert [row["completed"] for row in roots(folder.url)].count(False) == 1
    written.clear()

    folder.insert([crossing[1], headless[0], *trace("t3", NOON + 3 * DAY)])
    patched = roots(folder.url)
    assert written == ["temporary", "2026-06-03", "2026-06-04"]
    assert [(row["completed"], row["span_count"]) for row in patched] == [(True, 2)] * 6
    monkeypatch.setenv("TRACEEVAL_CACHE", "other")
    monkeypatch.setattr(refresh, "BATCH_SPANS", 10**6)
    assert roots(folder.url) == patched


def test_a_trace_has_one_row_however_far_its_spans_stray():
    stray = span("t0", 9, 1, {"cost.amount": "5"}, origin=NOON + 2 * DAY)
    found = roots(otlp.write(Path("week.jsonl"), [*three_days(), stray]))
    assert [(row["completed"], row["span_count"]) for row in found] == [(True, 2)] * 3
    assert [row["faults"] > 0 for row in found] == [True, False, False]


def test_a_file_changed_in_place_is_seen():
    path = otlp.write(Path("week.jsonl"), three_days())
    assert costs(path) == [0.01] * 3
    before = path.stat()
    path.write_text(path.read_text().replace("0.01", "0.02"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert costs(path) == [0.02] * 3


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:200] + b"\xff" + data[201:]])
def test_a_damaged_cache_is_rebuilt(damage):
    path = otlp.write(Path("week.jsonl"), three_days())
    before = roots(path)
    for file in [*Path(".traceeval").rglob("*.parquet"), *Path(".traceeval/snapshots").glob("*.json")][::2]:
        file.write_bytes(damage(file.read_bytes()))
    assert roots(path) == before


def test_the_cache_holds_no_prompt_and_works_under_any_folder_name(monkeypatch):
    monkeypatch.setenv("TRACEEVAL_CACHE", "it's {a,b}*[x] k=v ә")
    assert costs(otlp.write(Path("week.jsonl"), three_days())) == [0.01] * 3
    stored = [str(pq.read_table(file).to_pylist()) for file in Path().rglob("*.parquet")]
    assert stored
    assert not any("secret" in text for text in stored)


def test_pruning_removes_only_our_unused_files():
    path = otlp.write(Path("week.jsonl"), three_days())
    before = roots(path)
    theirs = Path(".traceeval/files/notes.txt")
    theirs.write_text("mine")
    long_ago = time.time() - 30 * 86400
    for file in Path(".traceeval").rglob("*"):
        if file.suffix != ".parquet" or file.parent.name != "files":
            os.utime(file, (long_ago, long_ago))
    assert set(cache.prune().to_pandas().kind) == {"rolled-up days"}
    assert list(cache.inspect().to_pandas().kind) == ["trace files, without content"]
    cache.prune(timedelta(0))
    assert cache.inspect().to_pandas().empty
    assert theirs.exists()
    assert roots(path) == before


def test_several_processes_share_a_folder_and_a_cache(folder):
    Embedded.close()
    command = [sys.executable, "-m", "traceeval", "roots", folder.url, "--format", "jsonl"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    outputs = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0]
    assert outputs[0] == outputs[1]
    assert len(outputs[0].splitlines()) == 3


def test_a_change_to_any_file_of_the_package_changes_the_rules_digest(tmp_path, monkeypatch):
    rule = tmp_path / "package" / "new" / "folder" / "rule.py"
    rule.parent.mkdir(parents=True)
    monkeypatch.setattr(te, "__file__", str(tmp_path / "package" / "__init__.py"))
    digests = set()
    for text in ("a = 1", "a = 2"):
        rule.write_text(text)
        digests.add(refresh.rules_digest.__wrapped__())
    assert len(digests) == 2

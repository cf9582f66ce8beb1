"""A kept day is reused while its spans are unchanged, and never otherwise."""

import json
import os
import random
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
from tests import oracle, otlp
from tests.layouts import OTEL_MAP_DDL, otel_row
from tests.otlp import DAY, HOUR, MIDNIGHT, MS, NOON, span
from tests.rollup import trees
from traceeval.clickhouse.embedded import Embedded
from traceeval.common.window import from_nanoseconds
from traceeval.schema.columns import ROOTS
from traceeval.snapshots import refresh
from traceeval.snapshots.stores import ParquetStore
from traceeval.snapshots.stretches import Builder
from traceeval.workspace import cache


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
def read(monkeypatch):
    """What was read from the source since it was last cleared: each batch's days, or `by id`."""
    batches, original = [], Builder._read

    def watched(self, batch, *more):
        days = (from_nanoseconds(end).day for end in (batch.starts.since_ns, batch.starts.until_ns - 1))
        batches.append("by id" if batch.trace_ids else tuple(days))
        return original(self, batch, *more)

    monkeypatch.setattr(Builder, "_read", watched)
    return batches


def roots(source, *window, **options):
    snapshot = te.connect(source, **options).snapshot(*window)
    return snapshot.engine.rows(snapshot.rows.order_by("started_at"))


def costs(source):
    return [row["total_cost_usd"] and float(row["total_cost_usd"]) for row in roots(source)]


def test_late_spans_edits_and_deletions_are_seen_and_cost_only_their_days(folder, read):
    assert costs(folder.url) == [0.01, 0.01, 0.01]
    assert read == [(1, 3)]
    read.clear()
    assert costs(folder.url) == [0.01, 0.01, 0.01]
    assert read == []

    folder.insert(
        [span("t1", 3, 1, {"billing.call_id": "b", "cost.amount": "0.5"}, origin=NOON + DAY, at=50)]
    )
    assert costs(folder.url) == [0.01, 0.51, 0.01]
    assert read == [(2, 2)]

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


def test_a_new_day_reads_only_the_last_hours_of_the_day_before(folder, read, monkeypatch):
    end = MIDNIGHT + 3 * DAY
    crossing, headless = trace("crossing", end - 5 * MS), trace("headless", end + 5 * MS, child_at=-10)
    folder.insert([crossing[0], headless[1]])
    assert [row["completed"] for row in roots(folder.url)].count(False) == 1
    read.clear()

    folder.insert([crossing[1], headless[0], *trace("t3", NOON + 3 * DAY)])
    patched = roots(folder.url)
    assert read == [(3, 4)]
    assert [(row["completed"], row["span_count"]) for row in patched] == [(True, 2)] * 6
    monkeypatch.setenv("TRACEEVAL_CACHE", "other")
    assert roots(folder.url) == patched


def test_a_trace_has_one_row_however_far_its_spans_stray():
    stray = span("t0", 9, 1, {"cost.amount": "5"}, origin=NOON + 2 * DAY)
    found = roots(otlp.write(Path("week.jsonl"), [*three_days(), stray]))
    assert [(row["completed"], row["span_count"]) for row in found] == [(True, 2)] * 3
    assert [row["spans_out_of_reach"] for row in found] == [True, False, False]


def tables(snapshot):
    kept = (snapshot.rows.order_by("trace_id"), snapshot.spans, snapshot.calls)
    return [
        sorted(snapshot.engine.rows(table), key=lambda row: (row["trace_id"], row.get("span_id")))
        for table in kept
    ]


def scattered(seed):
    """Random traces over three days, some of whose spans come hours or days from the rest."""
    rng = random.Random(seed)
    spans = [each for n in range(150) for each in trees.trace(rng, otlp.hex_id(f"{seed} {n}"))]
    shifts = {each.trace_id: rng.randrange(-30, 30) * HOUR + rng.choice([0, -HOUR // 60]) for each in spans}
    for each in spans:
        each.start_ns += shifts[each.trace_id] + (
            rng.randrange(-60, 60) * HOUR // 2 if rng.random() < 0.03 else 0
        )
    return spans


@pytest.mark.parametrize("seed", range(3))
def test_a_window_is_the_same_however_it_is_batched_and_whatever_was_kept(seed, monkeypatch):
    source = te.connect(otlp.write(Path("week.jsonl"), spans := scattered(seed)))
    window = ("2026-06-01", "2026-06-03")
    at_once = tables(source.snapshot(*window))

    monkeypatch.setenv("TRACEEVAL_CACHE", "from a longer window")
    everything = {
        row["trace_id"]: {name: row[name] for name in ROOTS} for row in tables(source.snapshot())[0]
    }
    assert everything == oracle.roots(spans)
    assert tables(source.snapshot(*window)) == at_once

    monkeypatch.setenv("TRACEEVAL_CACHE", "in small batches")
    monkeypatch.setattr(ParquetStore, "batch_spans", 150)
    source.snapshot("2026-06-02", "2026-06-03")
    assert tables(source.snapshot(*window)) == at_once


@pytest.mark.parametrize("currencies", [True, False])
def test_another_price_table_does_not_read_the_source(currencies, read):
    spans = trees.traces(1, 300)
    for each in spans if not currencies else ():
        each.attributes.pop("cost.currency", None)
    source = te.connect(otlp.write(Path("week.jsonl"), spans))
    Path("first.yml").write_text(
        "models: [{model: unlisted, input_mtok: 9}]\nexchange_rates: [{currency: KZT, usd_per_unit: 2}]"
    )
    Path("second.yml").write_text(trees.PRICE_TABLE)
    source.snapshot(pricing="first.yml")
    read.clear()
    for table, prices in (("second.yml", trees.PRICES), (None, None)):
        found = source.snapshot(pricing=table)
        rows = {row["trace_id"]: {name: row[name] for name in ROOTS} for row in tables(found)[0]}
        assert rows == oracle.roots(spans, prices)
    assert read == []


def test_a_year_of_small_days_is_one_batch_and_long_spans_add_none(read):
    spans = [each for day in range(365) for each in trace(f"t{day}", NOON + day * DAY)]
    spans += [span(f"long {day}", 1, origin=NOON + day * DAY, ms=6 * DAY // MS) for day in range(0, 365, 26)]
    assert len(roots(otlp.write(Path("year.jsonl"), spans), "2026-06-01", "2027-06-01")) == 365 + 15
    assert len(read) == 1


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
    assert set(cache.prune().to_pandas().kind) == {"rolled-up traces"}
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

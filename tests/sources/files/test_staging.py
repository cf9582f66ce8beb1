import gzip
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.sources.files import samples
from tests.sources.files.samples import (
    BLANKS,
    KEEP,
    SECRET,
    lines,
    pairs,
    request,
    save,
    span,
    stage,
    trace_id,
)
from traceeval.clickhouse.embedded import local
from traceeval.clickhouse.sql import quote
from traceeval.errors import TraceevalError
from traceeval.sources.files import TraceFiles, chunks, reading, staging

GOOD = lines(request(span()))


@pytest.fixture
def files_read(monkeypatch):
    names = []
    read_chunks = chunks.read_chunks
    monkeypatch.setattr(chunks, "read_chunks", lambda path: names.append(path.name) or read_chunks(path))
    return names


def test_the_cache_holds_values_only_for_kept_keys():
    values = {
        "app.scenario": "a",
        "text": SECRET,
        "list": [SECRET],
        "n": 4111,
        "": "",
        "gone": "__REDACTED__",
    }
    events = [{"name": "message", "attributes": pairs(values)}]
    private = span(values=values, events=events, status={"code": 2, "message": SECRET})
    path = save(lines(request(private, resource=values)))
    (row,) = samples.rows(samples.staged_table(path))
    blanked = values | {"text": "1", "list": "1", "n": "1"}
    assert row["SpanAttributes"] == row["ResourceAttributes"] == row["Events.Attributes"][0] == blanked
    assert (row["StatusMessage"], row["AttributeTypes"]) == ("", {})
    assert row["SpanBytes"] == samples.full_rows(path)[0]["SpanBytes"]
    assert not any(b"my card" in file.read_bytes() for file in Path(".traceeval/files").iterdir())


def test_clickhouse_reads_the_collectors_types():
    source = f"file({quote(str(stage(save(GOOD)).parquet[0]))})"
    types = local().arrow(f"DESCRIBE {source}")["type"].to_pylist()
    assert not [kind for kind in types if "Nullable" in kind]
    query = f"SELECT toUnixTimestamp64Nano(Timestamp) AS t, SpanAttributes['tokens'] AS n FROM {source}"
    assert local().arrow(query).to_pylist() == [{"t": samples.START + 1, "n": "7"}]


def test_row_groups_are_in_order_of_time(monkeypatch):
    monkeypatch.setattr(staging, "ROW_GROUP_ROWS", 2)
    path = save(lines(request(*(span(1, number, startTimeUnixNano=number) for number in (4, 1, 3, 2)))))
    metadata = pq.read_metadata(stage(path).parquet[0])
    extents = [metadata.row_group(at).column(0).statistics for at in range(metadata.num_row_groups)]
    assert [(extent.min_raw, extent.max_raw) for extent in extents] == [(1, 2), (3, 4)]


def test_a_stage_is_reused_until_something_changes(files_read, monkeypatch):
    path = save(GOOD + b'{"resourceLogs": [{}]}')
    files = TraceFiles([path])
    first = files.stage(KEEP, BLANKS)
    assert (files.stage(KEEP, BLANKS), len(files_read)) == (first, 1)

    others = [files.stage(frozenset(), BLANKS), files.stage(KEEP, frozenset())]
    before = path.stat()
    path.write_bytes(path.read_bytes().replace(b'"7"', b'"8"'))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    others.append(files.stage(KEEP, BLANKS))
    assert samples.full_rows(path)[0]["SpanAttributes"]["tokens"] == "8"
    monkeypatch.setattr(staging, "_reader_code", lambda: "newer")
    others.append(files.stage(KEEP, BLANKS))
    assert len({tuple(staged.parquet) for staged in [first, *others]}) == 5

    path.unlink()
    with pytest.raises(TraceevalError, match=r"traces\.json"):
        files.stage(KEEP, BLANKS)


@pytest.mark.parametrize("suffix", [".parquet", ".json"])
@pytest.mark.parametrize(
    "damage", [Path.unlink, lambda path: path.write_bytes(b"\xff" * path.stat().st_size)]
)
def test_a_damaged_stage_is_rebuilt(suffix, damage):
    path = save(GOOD)
    expected = samples.staged_table(path)
    damage(stage(path).parquet[0].with_suffix(suffix))
    assert samples.staged_table(path) == expected


def test_small_files_share_parts_and_a_new_one_leaves_large_ones_unread(files_read, monkeypatch):
    monkeypatch.setattr(staging, "LARGE_FILE_BYTES", 5000)
    save(GOOD * 20, "in/500-large.json")
    for number in range(1000):
        save(GOOD, f"in/{number}.json")
    assert len(stage("in").parquet) < 12
    files_read.clear()
    save(GOOD, "in/500-new.json")
    assert len(samples.staged_table("in")) == 1021
    assert "500-new.json" in files_read
    assert "500-large.json" not in files_read


def test_processes_can_stage_at_once():
    save(GOOD * 3000)
    script = (
        "from traceeval.sources.files import *; import pyarrow.parquet as pq;"
        "staged = TraceFiles(find_files('traces.json').paths).stage(frozenset(), frozenset());"
        "print(pq.read_metadata(staged.parquet[0]).num_rows, staged.parquet)"
    )
    runs = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(3)]
    (output,) = {run.communicate()[0] for run in runs}
    assert output.startswith(b"3000 ")


deliveries = st.lists(st.tuples(st.integers(1, 6), st.integers(1, 3)), min_size=1, max_size=4)


@settings(max_examples=40)
@given(
    st.lists(st.lists(deliveries, min_size=1, max_size=4), min_size=1, max_size=3),
    st.sets(st.integers(1, 7)),
    st.sampled_from([1, 300, 2**20]),
)
def test_chosen_traces_come_whole_and_once(files, chosen, size):
    paths = []
    for at, messages in enumerate(files):
        requests = [request(*(span(*ids) for ids in message)) for message in messages]
        data = [
            gzip.compress(lines(*requests)),
            lines(*requests),
            samples.framed(*map(samples.protobuf, requests)),
        ]
        paths.append(save(data[at], f"{at}.json"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chunks, "CHUNK_BYTES", max(size, 64))
        for name in ("FLATTEN_BYTES", "TABLE_BYTES"):
            patch.setattr(reading, name, size)
        for name in ("HELD_BYTES", "YIELD_BYTES", "LARGE_FILE_BYTES"):
            patch.setattr(staging, name, size)
        tables = list(TraceFiles(paths).read_traces({trace_id(trace) for trace in chosen}, KEEP, BLANKS))
    found = [row for table in tables for row in samples.rows(table)]
    delivered = [span(*ids) for file in files for message in file for ids in message if ids[0] in chosen]
    assert Counter((row["TraceId"], row["SpanId"]) for row in found) == Counter(
        (one["traceId"], one["spanId"]) for one in delivered
    )
    assert all(row["SpanAttributes"]["prompt"] == SECRET for row in found)
    assert sum(len(table["TraceId"].unique()) for table in tables) == len({row["TraceId"] for row in found})


def test_only_the_chunks_of_chosen_traces_are_read_again(monkeypatch):
    files = TraceFiles([save(lines(*(request(span(trace)) for trace in range(2000))))])
    files.stage(KEEP, BLANKS)
    sizes = []
    monkeypatch.setattr(chunks, "unpacked", lambda data: sizes.append(len(data)) or data)
    assert [len(table) for table in files.read_traces([trace_id(1500)], KEEP, BLANKS)] == [1]
    assert sum(sizes) < 3 * chunks.CHUNK_BYTES


def test_a_file_replaced_during_reading_is_an_error(monkeypatch):
    files = TraceFiles([save(GOOD)])
    index = staging._index
    monkeypatch.setattr(staging, "_index", lambda *given: save(lines(request(span(2)))) and index(*given))
    with pytest.raises(TraceevalError, match="changed while"):
        list(files.read_traces([trace_id(1)], KEEP, BLANKS))

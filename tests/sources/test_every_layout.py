"""The same traces give the same roots and the same content, wherever they are stored."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests import layouts, otlp
from tests.servers import older
from tests.sources import samples
from tests.sources.samples import contents, export, refusal, roots, week
from traceeval.clickhouse.embedded import local
from traceeval.clickhouse.sql import type_name
from traceeval.schema.columns import LABELS, ROOTS


def stored(ddl):
    def write(server):
        layouts.write_otel(server, week(), ddl)
        return server.url()

    return write


def parquet_bytes(ddl=layouts.OTEL_MAP_DDL):
    """As ClickHouse exports the table."""

    def write(server):
        stored(ddl)(server)
        query = f"SELECT * FROM {server.table('otel_traces')}"
        Path("spans.parquet").write_bytes(server.execute(query, "Parquet"))
        return "spans.parquet"

    return write


def nested_events(server):
    table = pq.read_table(parquet_bytes()(server))
    parts = {name: table[f"Events.{name}"].combine_chunks() for name in ("Name", "Attributes")}
    events = pa.StructArray.from_arrays([part.values for part in parts.values()], names=list(parts))
    flat = table.drop_columns([name for name in table.column_names if "." in name])
    pq.write_table(
        flat.append_column("Events", pa.ListArray.from_arrays(parts["Name"].offsets, events)), "spans.parquet"
    )
    return "spans.parquet"


def written(write, **options):
    return lambda server: write(server, week(), **options) or server.url()


def summary_rows():
    payloads = {
        span.trace_id: {side: span.attributes[f"{side}.value"] for side in ("input", "output")}
        for span in week()
        if "input.value" in span.attributes
    }
    return [row | payloads[trace_id] for trace_id, row in roots(otlp.write("expected.jsonl", week())).items()]


def summary_file(suffix):
    def write(_):
        table = pa.Table.from_pylist(summary_rows())
        pq.write_table(table, "roots.parquet")
        Path("roots.csv").write_bytes(
            local().raw("SELECT * FROM file('{}')".format(Path("roots.parquet").absolute()), "CSVWithNames")
        )
        return f"roots.{suffix}"

    return write


def summary_table(server):

    columns = ", ".join(f"{name} {type_name(dtype)}" for name, dtype in ROOTS.items())
    server.run(
        f"CREATE TABLE {server.table('trace_roots')} ({columns}) ENGINE = MergeTree ORDER BY started_at"
    )
    server.run(
        f"CREATE TABLE {server.table('texts')} (trace_id String, input String, output String) ENGINE = Log"
    )
    for table in ("trace_roots", "texts"):
        server.insert(table, summary_rows())
    return server.url(payloads="texts")


LAYOUTS = {
    "map": stored(layouts.OTEL_MAP_DDL),
    "old": stored(layouts.OTEL_OLD_DDL),
    "clickstack": stored(layouts.CLICKSTACK_DDL),
    "json": stored(layouts.OTEL_JSON_DDL),
    "parquet": parquet_bytes(),
    "parquet-json": parquet_bytes(layouts.OTEL_JSON_DDL),
    "parquet-nested": nested_events,
    "langfuse-3": written(layouts.write_langfuse, version=3),
    "langfuse-4": written(layouts.write_langfuse, version=4),
    "signoz": written(layouts.write_signoz),
    "opik": written(layouts.write_opik),
    "opik-moved": written(layouts.write_opik, moved=True),
    "summary-table": summary_table,
    "summary-parquet": summary_file("parquet"),
    "summary-csv": summary_file("csv"),
}
_expected = []


@pytest.fixture
def expected():
    if not _expected:
        path = otlp.write("expected.jsonl", week())
        _expected.extend([roots(path), *export(path, "expected")])
    return _expected


@pytest.mark.parametrize("layout", LAYOUTS)
def test_same_roots_and_content(server, expected, layout):
    check(server, expected, layout)


@pytest.mark.parametrize("layout", ["json", "parquet", "langfuse-3", "signoz", "opik", "summary-csv"])
def test_a_window_counted_back_from_the_newest_trace(server, layout):
    assert roots(LAYOUTS[layout](server), "12h").keys() == {otlp.hex_id("free")}


ON_SERVERS = [name for name in LAYOUTS if not name.startswith(("parquet", "summary-parquet", "summary-csv"))]
# The JSON type was still being tried out in 24.8.
OLDER = [
    (release, name)
    for release in ("24.8", "26.3")
    for name in ON_SERVERS
    if (release, name) != ("24.8", "json")
]


@pytest.mark.parametrize(("release", "layout"), OLDER)
def test_the_same_on_older_releases(expected, release, layout):
    check(older(release), expected, layout)


@pytest.mark.parametrize("layout", ["map", "json", "langfuse-3", "signoz", "opik", "summary-table"])
def test_the_same_under_an_old_profile(server, expected, layout):
    server.account(user="reader", compatibility="22.8")
    check(server, expected, layout)


def check(server, expected, layout):
    expected_roots, expected_manifest, expected_records = expected
    source = LAYOUTS[layout](server)
    assert len(expected_roots) == 6
    detailed = expected_roots[otlp.hex_id("orphan")]
    assert [detailed[name] for name in (*LABELS, "time_to_first_token_ms")] == ["u1", "s1", "7", 250]
    found = roots(source)
    assert found.keys() == expected_roots.keys()
    for trace_id, row in expected_roots.items():
        assert found[trace_id] == row
    manifest, records = export(source, "export")
    assert manifest | {"records_sha256": None} == expected_manifest | {"records_sha256": None}
    assert len(records) == 4
    for trace_id, record in expected_records.items():
        assert [records[trace_id][side] for side in ("input", "output")] == [
            record["input"],
            record["output"],
        ]
    if not layout.startswith(("summary", "langfuse", "opik")):
        assert records == expected_records


def test_json_values_come_out_as_the_map_variant_writes_them(server):
    attributes = {
        "app.scenario": "s",
        "input.value": {"question": "a/b", "filters": {"ids": [1, 2]}},
        "gen_ai.output.messages": [{"content": "é", "role": "assistant"}],
        "gen_ai.output.type": "text",
        "db.system": "x",
        "db.system.name": "y",
        "ratio": 0.5,
        "flag": True,
    }
    events = [("exception", {"exception.type": "Boom"}), ("gen_ai.user.message", {"content": {"text": "hi"}})]
    spans = [
        otlp.span(1, 1, None, attributes, events=events),
        otlp.span(2, 1, None, {"gen_ai.prompt.name": "greeting"}),
        otlp.span(3, 1, None, {}, events=events[1:]),
    ]
    layouts.write_otel(server, spans, layouts.OTEL_JSON_DDL)
    found = roots(server.url())
    assert [found[span.trace_id]["root_input_available"] for span in spans] == [True, False, True]
    assert found[spans[0].trace_id]["error_type"] == "Boom"
    (span,) = contents(server.url())[spans[0].trace_id]
    assert span.attributes == layouts.otel_row(spans[0])["SpanAttributes"] | {
        "input.value": '{"filters":{"ids":[1,2]},"question":"a/b"}'
    }
    assert span.events == [events[0], ("gen_ai.user.message", {"content": '{"text":"hi"}'})]


@pytest.mark.parametrize("keys_columns", [True, False])
def test_json_keys_columns_may_be_missing_or_filled_for_some_rows(server, keys_columns):
    layouts.write_otel(server, [otlp.span(1, 1, None, {"app.scenario": "old"})], layouts.OTEL_JSON_DDL)
    newer = layouts.otel_row(otlp.span(2, 1, None, {"llm.operation": "new"}), typed=True)
    server.insert("otel_traces", [newer | {"SpanAttributesKeys": ["llm.operation"]}])
    if not keys_columns:
        server.run(f"ALTER TABLE {server.table('otel_traces')} DROP COLUMN SpanAttributesKeys")
    assert {row["scenario"] for row in roots(server.url()).values()} == {"old", "new"}


@pytest.mark.parametrize("nested", [False, True])
def test_events_are_read_from_parquet(front, monkeypatch, nested):
    spans = [otlp.span(1, 1, None, events=[("a", {}), ("exception", {"exception.type": "Boom"})])]
    monkeypatch.setitem(globals(), "week", lambda: spans)
    source = nested_events(front) if nested else parquet_bytes()(front)
    assert samples.only_root(source)["error_type"] == "Boom"


@pytest.mark.parametrize("name", ["a*.parquet", "a?.parquet", "{a,b}.parquet", "a :: b'[1].parquet"])
def test_a_file_name_is_never_a_pattern(name):
    for file, trace_id in ((name, "wanted"), ("ab.parquet", "x"), ("a.parquet", "y"), ("_a,b_.parquet", "z")):
        pq.write_table(
            pa.table({"trace_id": [trace_id], "started_at": ["2026-06-01"], "latency_ms": [1]}), file
        )
    assert list(roots(name)) == ["wanted"]


def test_a_parquet_file_changed_in_place_is_read_again(front):
    source = parquet_bytes()(front)
    assert len(roots(source)) == 6
    before = Path(source).stat()
    table = pq.read_table(source)
    pq.write_table(table.filter([id == otlp.hex_id("plain") for id in table["TraceId"].to_pylist()]), source)
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert len(roots(source)) == 1


@pytest.mark.parametrize("other", ["more.jsonl", "roots.csv"])
def test_a_folder_of_mixed_kinds_is_refused_by_name(front, other):
    Path("mixed").mkdir()
    Path(parquet_bytes()(front)).rename("mixed/spans.parquet")
    otlp.write(f"mixed/{other}", week())
    message = refusal("mixed")
    assert other in message
    assert "spans.parquet" in message


def test_a_cut_parquet_file_is_refused_by_name():
    Path("cut.parquet").write_bytes(b"PAR1 and no more")
    assert "cut.parquet is not a whole" in refusal("cut.parquet")

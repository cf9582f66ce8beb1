"""Sources that change: what is kept is never stale, and only what changed is read again."""

import gc
import json
from pathlib import Path

import pytest

import traceeval as te
from tests import layouts, otlp
from tests.layouts import OTEL_MAP_DDL, langfuse_row, otel_row, time_text
from tests.otlp import DAY, HOUR, NOON, hex_id, span
from tests.servers import RealDatabase
from tests.sources.samples import export, root, roots, week
from traceeval.clickhouse.server import Server
from traceeval.snapshots.stretches import Builder

WAIT = "SETTINGS mutations_sync = 1"
LATER = "2026-06-11T00:00:00Z"


@pytest.fixture
def read(monkeypatch):
    """Gives the hours, from the first noon, that were rolled up since it was last asked."""
    hours, build = set(), Builder.build

    def recording(self, batches, *more):
        hours.update(range(*((end - NOON) // HOUR for end in batches[0].starts)))
        return build(self, batches, *more)

    def since_last():
        found = sorted(hours)
        hours.clear()
        return found

    monkeypatch.setattr(Builder, "build", recording)
    return since_last


def daily(days=3):
    return [span(n + 1, 1, None, root(n), origin=NOON + n * DAY) for n in range(days)]


def kept_roots():
    gc.collect()
    return list(Path(".traceeval").rglob("*.roots.parquet"))


def as_view(server):
    server.run(OTEL_MAP_DDL.format(table="shop.otel_traces_local"))
    server.run("CREATE VIEW shop.otel_traces AS SELECT * FROM shop.otel_traces_local")
    return server.url(), "otel_traces_local"


def as_merge(server):
    server.run(OTEL_MAP_DDL.format(table="shop.otel_traces_local"))
    server.run("CREATE TABLE shop.otel_traces AS shop.otel_traces_local ENGINE = Merge(shop, '_local$')")
    return server.url(), "otel_traces_local"


def as_cluster(server):
    server.spread(OTEL_MAP_DDL, "otel_traces")
    return server.url(), "otel_traces_local"


def without_parts(server):
    server.run(OTEL_MAP_DDL.format(table="shop.otel_traces"))
    return server.url(server.account(grants=["SELECT ON shop.otel_traces"])), "otel_traces"


def with_parts(server):
    server.run(OTEL_MAP_DDL.format(table="shop.otel_traces"))
    return server.url(), "otel_traces"


@pytest.mark.parametrize("set_up", [as_view, as_merge, as_cluster, without_parts, with_parts])
def test_unchanged_hours_are_reused_and_every_kind_of_change_is_seen(server, read, set_up):
    url, table = set_up(server)
    server.insert(table, map(otel_row, daily()))
    assert len(roots(url)) == 3 and read()
    assert len(roots(url)) == 3 and not read()

    server.insert(table, [otel_row(span(2, 2, 1, origin=NOON + DAY))])
    assert roots(url)[hex_id(2)]["span_count"] == 2
    assert read() == [24]

    edit = "SpanAttributes = map('app.scenario', 'edited')"
    server.run(
        f"ALTER TABLE shop.{table} UPDATE {edit} WHERE TraceId = '{hex_id(3)}' SETTINGS mutations_sync = 1"
    )
    assert roots(url)[hex_id(3)]["scenario"] == "edited"
    assert read() == [48]

    server.run(f"DELETE FROM shop.{table} WHERE TraceId = '{hex_id(1)}'")
    assert roots(url).keys() == {hex_id(2), hex_id(3)}


@pytest.mark.parametrize("table", ["otel_traces", "events_full", "signoz_index_v3"])
def test_a_traces_spans_on_two_shards_give_the_manifest_of_the_files(server, read, table):
    ddl, row = {
        "otel_traces": (OTEL_MAP_DDL, otel_row),
        "events_full": (layouts.LANGFUSE_DDL["events_full"], lambda each: langfuse_row(each, 4)),
        "signoz_index_v3": (layouts.SIGNOZ_DDL, layouts.signoz_row),
    }[table]
    # A LIMIT that is met early may reset the link to the other shard, which ends a server run by chdb.
    server.account(user="reader", exact_rows_before_limit=1)
    other = server.spread(ddl, table)
    for shard, database in enumerate((server, other)):
        database.insert(f"{table}_local", map(row, week()[shard::2]))
    files = otlp.write("week.jsonl", week())
    assert roots(server.url()) == roots(files)
    unlike = {"records_sha256": None}
    assert export(server.url(), "cluster")[0] | unlike == export(files, "files")[0] | unlike
    read()
    assert te.verify("cluster", server.url()).ok and not read()


def test_a_backfill_into_a_table_that_is_partitioned_by_ingest_time(server):
    by_arrival = OTEL_MAP_DDL.replace("toDate(Timestamp)", "toDate(Arrived)")
    layouts.write_otel(
        server,
        daily(),
        by_arrival.replace("TraceId String", "Arrived DateTime DEFAULT now(), TraceId String", 1),
    )
    assert len(roots(server.url(), "2026-06-01", "2026-06-04")) == 3
    server.insert("otel_traces", [otel_row(span(9, 1))])
    assert len(roots(server.url(), "2026-06-01", "2026-06-04")) == 4


def test_a_row_filter_that_comes_changes_or_goes(server):
    layouts.write_otel(server, [span(n, 1) for n in (1, 2)])
    for hidden in ([], [1], [2], []):
        filters = [("otel_traces", f"TraceId != '{hex_id(n)}'") for n in hidden]
        url = server.url(server.account(user="analyst", filters=filters))
        assert roots(url).keys() == {hex_id(n) for n in (1, 2) if n not in hidden}


@pytest.mark.parametrize("change", ["DELETE", "UPDATE SpanAttributes = map()"])
def test_a_mutation_that_is_only_applied_on_reading(server, change):
    layouts.write_otel(server, daily())
    url = server.url(server.account(apply_mutations_on_fly=1))
    assert roots(url)[hex_id(1)]["root_input_available"]
    server.run("SYSTEM STOP MERGES shop.otel_traces")
    server.run(
        f"ALTER TABLE shop.otel_traces {change} WHERE TraceId = '{hex_id(1)}' SETTINGS mutations_sync = 0"
    )
    assert not roots(url).get(hex_id(1), {}).get("root_input_available")


def test_a_summarys_alias_and_a_new_column_with_a_default(server):
    columns = "trace_id String, started_at DateTime, seconds Int64, latency_ms Int64 ALIAS seconds"
    server.run(f"CREATE TABLE shop.trace_roots ({columns}) ENGINE = MergeTree ORDER BY started_at")
    server.insert("trace_roots", [{"trace_id": "a", "started_at": "2026-06-01T12:00:00Z", "seconds": 2}])
    assert roots(server.url())["a"]["end_to_end_latency_ms"] == 2
    server.run("ALTER TABLE shop.trace_roots MODIFY COLUMN latency_ms Int64 ALIAS seconds * 1000")
    assert roots(server.url())["a"]["end_to_end_latency_ms"] == 2000
    server.run("ALTER TABLE shop.trace_roots ADD COLUMN deleted_user_data Bool DEFAULT trace_id = 'a'")
    assert roots(server.url())["a"]["deleted_user_data"] is True


@pytest.mark.parametrize("lagging", ["has_input", "groupUniqArrayArray", '"hour"', "system.parts", "SELECT"])
def test_an_answer_from_a_lagging_replica_is_not_kept_as_current(server, monkeypatch, lagging):
    """The queries that hold this text go to the replica that lacks a trace."""
    behind, spans = RealDatabase(1), [span(1, 1), span(2, 1, None, root("new"))]
    layouts.write_otel(server, spans)
    layouts.write_otel(behind, spans[:1])
    replica, request = te.connect(behind.url()).location.engine, Server._request
    with monkeypatch.context() as balancer:
        balancer.setattr(
            Server,
            "_request",
            lambda own, sql, *more: request(replica if lagging in sql else own, sql, *more),
        )
        roots(server.url())
    assert roots(server.url())[hex_id(2)]["scenario"] == "support_rag"


def test_what_is_out_of_date_is_removed_but_not_from_under_an_open_snapshot(server):
    url, table = as_view(server)
    server.insert(table, [otel_row(span(1, 1))])
    first = te.connect(url).snapshot().roots
    for n in (2, 3, 4):
        server.insert(table, [otel_row(span(n, 1))])
        assert len(roots(url)) == n
        gc.collect()
    assert first.count().execute() == 1
    assert len(kept_roots()) == 2


def test_a_source_that_never_reads_the_same_leaves_no_copy(server):
    server.run(OTEL_MAP_DDL.format(table="shop.stored"))
    server.insert("stored", [otel_row(span(n, 1)) for n in range(1, 2001)])
    server.run("CREATE VIEW shop.otel_traces AS SELECT * FROM shop.stored WHERE rand(TraceId) % 2")
    for _ in range(3):
        assert roots(server.url())
        assert len(kept_roots()) <= 1


@pytest.mark.parametrize("grants", [("SELECT ON shop.*", "SELECT ON system.parts"), ("SELECT ON shop.*",)])
@pytest.mark.parametrize("version", [3, 4])
def test_a_new_langfuse_row_or_score_rereads_only_its_traces_hours(server, read, version, grants):
    url, table = server.url(server.account(grants=grants)), "observations" if version == 3 else "events_full"
    layouts.write_langfuse(server, daily(), version)
    score = {"project_id": "shop", "id": "s", "name": "good", "data_type": "NUMERIC", "value": 1}
    window = ("2026-06-01", "2026-06-04")
    assert len(roots(url, *window)) == 3 and read()

    server.insert(table, [langfuse_row(span(2, 2, 1, origin=NOON + DAY), version)])
    assert roots(url, *window)[hex_id(2)]["span_count"] == 2
    assert read() == [24]

    server.insert("scores", [score | {"trace_id": hex_id(3), "timestamp": time_text(NOON + 90 * DAY)}])
    assert roots(url, *window)[hex_id(3)]["quality_signal"] == "good=1"
    assert read() == [48]

    server.run(f"SYSTEM START MERGES shop.{table}")
    server.run(f"OPTIMIZE TABLE shop.{table} FINAL")
    server.insert(table, [langfuse_row(span(7, 1, origin=NOON + 9 * DAY), version)])
    assert len(roots(url, *window)) == 3 and not read()

    server.run(f"ALTER TABLE shop.{table} UPDATE name = 'edited' WHERE trace_id = '{hex_id(1)}' {WAIT}")
    assert roots(url, *window)[hex_id(1)]["root_name"] == "edited"

    moved = langfuse_row(span(1, 1, origin=NOON + 40 * DAY), version, event_ts=LATER)
    server.insert(table, [moved])
    assert hex_id(1) not in roots(url, *window)


@pytest.mark.parametrize("named_by", ["EventName", "attribute"])
@pytest.mark.parametrize("attributes", ["Map(LowCardinality(String), String)", "JSON"])
def test_prompts_that_were_sent_as_logs(server, named_by, attributes):
    def logged(trace, name, body, at=1):
        names = {"EventName": name} if named_by == "EventName" else {"LogAttributes": {"event.name": name}}
        ids = {"TraceId": hex_id(trace), "SpanId": hex_id(2, 16)}
        return ids | names | {"Timestamp": time_text(NOON + at * 10**8), "Body": json.dumps(body)}

    tops = [span(n, 1, None, {"app.scenario": "support_rag"}) for n in (1, 2)]
    layouts.write_otel(server, tops + [span(n, 2, 1, {"gen_ai.request.model": "m"}) for n in (1, 2)])
    server.run(
        layouts.OTEL_LOGS_DDL.format(table="shop.otel_logs").replace(
            "Map(LowCardinality(String), String)", attributes
        )
    )
    assert [row["root_input_available"] for row in roots(server.url()).values()] == [False, False]
    question = logged(1, "gen_ai.user.message", {"content": "Where is my order?"})
    answer = logged(1, "gen_ai.choice", {"index": 0, "message": {"content": "On its way."}}, at=9)
    without_capture = logged(2, "gen_ai.user.message", {})
    server.insert(
        "otel_logs", [answer, question, question, without_capture, logged(1, "app.log", "a secret")]
    )
    found = roots(server.url())
    assert [found[hex_id(n)]["root_input_available"] for n in (1, 2)] == [True, False]
    record = export(server.url(), "out")[1][hex_id(1)]
    assert record["payload_state"] == "complete"
    assert record["input"].count("Where is my order?") == 1 and "On its way." in record["output"]
    assert "a secret" not in json.dumps(record)

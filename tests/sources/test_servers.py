"""The real HTTP client against a server: accounts, limits, faults and tables that are spread out."""

import os
import signal
import socket
import threading
import traceback
from functools import partial
from pathlib import Path

import pytest

import traceeval as te
from tests import layouts, otlp
from tests.servers import PASSWORD
from tests.sources.samples import export, refusal, root, roots, week
from traceeval.clickhouse.engine import LimitError
from traceeval.clickhouse.server import Server
from traceeval.schema.mapping import Mapping
from traceeval.schema.spans import SUMMARY_KEY
from traceeval.sources.locations import locate, password_in

ODD_PASSWORD = "p@ss:w/o?r#d &'é\\zebra"
ROLL_UP = "has_input"
OUT_OF_MEMORY = "Code: 241. DB::Exception: Query memory limit exceeded. (MEMORY_LIMIT_EXCEEDED)"


@pytest.fixture
def traces(server):
    layouts.write_otel(server, week())
    return server


def engine(server, grants=("SELECT ON shop.*", "SELECT ON system.numbers"), **limits):
    server.run(
        layouts.OTEL_MAP_DDL.format(table=server.table("otel_traces")).replace(
            "TABLE", "TABLE IF NOT EXISTS", 1
        )
    )
    return locate(server.url(server.account(grants=grants, **limits))).engine


def refused(source, caplog):
    """The one-line message, once nothing that is shown or logged has a password."""
    with pytest.raises(te.TraceevalError) as raised:
        te.connect(source).snapshot()
    shown = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert not any(secret in shown for secret in ("zebra", PASSWORD[:6]))
    assert "\n" not in str(raised.value)
    return str(raised.value)


def test_an_unreachable_server(caplog, monkeypatch):
    monkeypatch.setattr("traceeval.clickhouse.server.RETRY_PAUSE_SECONDS", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*closed.getsockname())
        assert f"{address} cannot be reached" in refused(
            f"clickhouse://me:{ODD_PASSWORD}@{address}/db", caplog
        )


def test_bad_sources(traces, caplog):
    user = traces.account().partition(":")[0]
    cases = {
        traces.url(f"{user}:{ODD_PASSWORD}"): "or its password",
        traces.url(f"ann@example.com:{ODD_PASSWORD}"): "refused the user 'ann@example.com'",
        traces.url(table="otel_trace"): "Add ?table= with one of: otel_traces",
        traces.url(project="shop"): "?project= has no meaning",
        traces.url(user) + "?password=zebra@zebra": "CLICKHOUSE_PASSWORD",
        traces.url().replace("://", ":/"): "not a URL",
        traces.url().replace("clickhouse", "http"): "is not a source",
        "clickhouse://me:zebra/db": "host or port is malformed",
    }
    cases[traces.url() + "_x"] = "has no database 'shop_x'"
    for source, cause in cases.items():
        assert cause in refused(source, caplog)


def test_an_old_server_is_refused(traces, monkeypatch):
    monkeypatch.setattr("traceeval.clickhouse.server.OLDEST_VERSION", (99, 1))
    assert "too old. Use 99.1 or later" in refusal(traces.url())


def test_an_odd_password_works_typed_escaped_or_from_the_environment(traces, monkeypatch):
    escaped = traces.account(ODD_PASSWORD)
    user = escaped.partition(":")[0]
    for account in (escaped, f"{user}:{ODD_PASSWORD}", user):
        if account == user:
            monkeypatch.setenv("CLICKHOUSE_PASSWORD", ODD_PASSWORD)
        source = te.connect(traces.url(account))
        assert source.location.name == traces.url(user)
        assert "zebra" not in repr([source, vars(source.location), vars(source.location.engine)])
        assert password_in(traces.url(account)) == (None if account == user else ODD_PASSWORD)


@pytest.mark.parametrize("layout", ["otel", 3, 4])
def test_no_content_travels_but_that_of_an_export(front, layout):
    if layout == "otel":
        layouts.write_otel(front, week())
    else:
        layouts.write_langfuse(front, week(), layout)
    url = front.url()
    assert len(roots(url)) == 6
    te.connect(url).snapshot().doctor()

    def received():
        return str([each.reply for each in front.log])

    assert otlp.hex_id("plain") in received()
    assert "Where is" not in received()
    export(url, "out")
    assert "Order plain" in received()
    assert "Order free" not in received()
    assert not any(request.settings for request in front.log)
    assert not any(PASSWORD.encode() in path.read_bytes() for path in Path().rglob("*") if path.is_file())


@pytest.mark.parametrize("table", ["otel_traces", "events_full"])
def test_a_traces_spans_on_different_underlying_tables(server, table):
    ddl = layouts.LANGFUSE_DDL.get(table, layouts.OTEL_MAP_DDL)
    rows = [
        layouts.langfuse_row(each, 4) if table in layouts.LANGFUSE_DDL else layouts.otel_row(each)
        for each in week()
    ]
    for shard in range(3):
        server.run(ddl.format(table=server.table(f"shard_{shard}")))
        server.insert(f"shard_{shard}", rows[shard::3])
    server.run(
        f"CREATE TABLE {server.table(table)} AS {server.table('shard_0')} "
        f"ENGINE = Merge({server.name}, '^shard_')"
    )
    assert roots(server.url()) == roots(otlp.write("week.jsonl", week()))
    of_last = f"shard_{(len(rows) - 1) % 3}"
    server.run(f"TRUNCATE TABLE {server.table(of_last)}")
    assert otlp.hex_id("backwards") not in roots(server.url())


def test_a_scratch_database_gives_the_same_roots_and_manifest(traces, monkeypatch):
    url = traces.url(traces.account(readonly=0, grants=("ALL ON shop.*", "TABLE ENGINE ON *")))

    def answers(out):
        return roots(url), te.connect(url).snapshot().tails().to_pandas().to_csv(), export(url, out)

    expected = answers("local")
    monkeypatch.setenv("TRACEEVAL_CACHE", "other-cache")
    Path("traceeval.yml").write_text(f"scratch: {traces.name}")
    assert answers("scratch") == expected
    assert isinstance(te.connect(url).snapshot().engine, Server)
    assert not list(Path("other-cache").rglob("*.parquet"))
    assert "It needs `readonly = 0`" in refusal(traces.url())


@pytest.mark.parametrize("mode", ["throw", "break"])
def test_a_limit_on_result_rows_leads_to_smaller_batches(server, mode):
    spans = [otlp.span(n, 1, None, root(n), ms=n) for n in range(1, 2501)]
    layouts.write_otel(server, spans)
    # The driver itself reads system.settings, of under 2,400 rows.
    url = server.url(server.account(max_result_rows=2400, result_overflow_mode=mode))
    assert sorted(row["end_to_end_latency_ms"] for row in roots(url).values()) == list(range(1, 2501))
    assert len(list(Path(".traceeval").rglob("*.roots.parquet"))) == 2


def test_every_dialect_at_once_fits_the_default_query_size(server):
    mapping = Mapping()
    attributes = dict.fromkeys(mapping.value_keys() | mapping.mixed_keys | mapping.input_keys(), "1")
    attributes.pop(SUMMARY_KEY)
    layouts.write_otel(
        server, [otlp.span(1, 1, None, attributes, resource=attributes, events=[("e", attributes)])]
    )
    assert [row["scenario"] for row in roots(server.url()).values()] == ["1"]


MANY = "SELECT number FROM system.numbers LIMIT 1000000"
SLOW = "SELECT sum(sipHash64(number)) FROM system.numbers"


@pytest.mark.parametrize(
    ("limits", "query"),
    [
        (
            {"max_memory_usage": 50 * 2**20},
            "SELECT arraySum(groupArray(number)) FROM (SELECT * FROM system.numbers LIMIT 30000000)",
        ),
        ({"max_result_bytes": 10**6}, MANY),
        ({"max_result_rows": 5000, "result_overflow_mode": "break"}, MANY),
        ({"max_execution_time": 2}, SLOW),
        ({"max_execution_time": 2, "timeout_overflow_mode": "break"}, SLOW),
        ({"max_query_size": 1000}, f"SELECT '{'x' * 1000}'"),
    ],
)
def test_a_limit_is_an_error_and_never_a_cut_result(server, limits, query):
    limited = engine(server, **limits)
    with pytest.raises(LimitError, match="raised for this account"):
        limited.arrow(query)


@pytest.mark.parametrize(
    "limits",
    [
        {"max_rows_to_read": 10**5, "read_overflow_mode": "break"},
        {"max_result_bytes": 10**6, "result_overflow_mode": "break"},
        {"max_rows_to_group_by": 10, "group_by_overflow_mode": "any"},
        {"max_rows_in_set": 10, "set_overflow_mode": "break"},
        {"limit": 10},
    ],
)
def test_an_account_under_which_a_cut_would_not_show_is_refused(server, limits):
    with pytest.raises(te.TraceevalError, match=f"cut without notice. Have `{list(limits)[-1]}` set to"):
        engine(server, **limits)


def test_an_account_that_may_change_settings_turns_the_cut_into_an_error(server):
    limited = engine(server, readonly=2, max_result_bytes=10**6, result_overflow_mode="break")
    with pytest.raises(LimitError, match="TOO_MANY_ROWS_OR_BYTES"):
        limited.arrow(MANY)


@pytest.mark.parametrize(
    "fault", ["drop", "cut", "short", "unavailable", "Code: 202. Too many. (TOO_MANY_SIMULTANEOUS_QUERIES)"]
)
def test_a_passing_fault_is_retried(front, fault):
    server = engine(front)
    front.fail("42", fault, times=3)
    assert server.rows("SELECT 42 AS n") == [{"n": 42}]


@pytest.mark.parametrize("fault", [f"late {OUT_OF_MEMORY}", OUT_OF_MEMORY.replace("Query", "long " * 1000)])
def test_an_error_is_known_also_when_late_or_long(front, fault):
    server = engine(front)
    front.fail("42", fault)
    with pytest.raises(LimitError):
        server.rows("SELECT 42")


def test_finished_days_outlast_a_lost_server_and_memory_limits_split_the_rest(front, monkeypatch):
    monkeypatch.setattr("traceeval.snapshots.stores.ParquetStore.batch_spans", 8)
    layouts.write_otel(front, week())
    url = front.url()
    front.fail(ROLL_UP, "unavailable", skip=1, times=100)
    assert "dropped the connection" in refusal(url)
    front.front.faults.clear()
    front.log.clear()
    front.fail(ROLL_UP, OUT_OF_MEMORY)
    assert len(roots(url)) == 6
    # Of two batches, only the last: refused whole, then in two halves.
    assert sum(ROLL_UP in request.sql for request in front.log) == 3


@pytest.mark.parametrize("query", [ROLL_UP, 'AS "hour"', "groupUniqArrayArray"])
def test_a_proxys_timeout_cancels_the_query_and_splits_the_work(front, query):
    layouts.write_otel(front, week())
    front.fail(query, "timeout")
    assert len(roots(front.url())) == 6
    sent = [request for request in front.log if query in request.sql]
    assert all((request.sql, request.parameters) != (sent[0].sql, sent[0].parameters) for request in sent[1:])
    (kill,) = (request.sql for request in front.log if request.sql.startswith("KILL"))
    assert sent[0].query_id in kill


def test_a_proxy_that_always_times_out_is_named(front):
    layouts.write_otel(front, week())
    front.fail(ROLL_UP, "timeout", times=1000)
    assert "A proxy" in refusal(front.url())


def test_ctrl_c_stops_the_query_on_the_server(server):
    slow = engine(server, grants=("SELECT ON *.*",))
    threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        slow.rows(SLOW)
    running = "SELECT count() FROM system.processes WHERE query_id LIKE 'traceeval-%' AND NOT is_cancelled"
    assert server.run(running) == "0"


@pytest.mark.parametrize(
    ("write", "tables"),
    [
        (layouts.write_otel, ["otel_traces"]),
        (partial(layouts.write_langfuse, version=3), layouts.LANGFUSE_DDL),
        (partial(layouts.write_langfuse, version=4), layouts.LANGFUSE_DDL),
        (layouts.write_signoz, ["signoz_index_v3"]),
        (layouts.write_opik, ["traces", "spans"]),
    ],
)
def test_select_on_the_stores_own_tables_is_enough(server, write, tables):
    write(server, week())
    url = server.url(server.account(grants=[f"SELECT ON shop.{table}" for table in tables]))
    assert export(url, "out")[0]["trace_count"] == 4
    assert te.verify("out", url).ok


def test_a_denied_table_or_column_is_named_with_its_grant(server):
    layouts.write_langfuse(server, week(), 3)

    def url(*grants):
        return server.url(server.account(grants=grants))

    assert "GRANT SELECT ON `shop`.`traces`" in refusal(url("SELECT ON shop.observations"))
    assert "It needs GRANT SELECT" in refusal(url("SHOW COLUMNS ON shop.*"))
    notes = te.connect(url("SELECT ON shop.observations", "SELECT ON shop.traces")).snapshot().tails().notes
    assert any("GRANT SELECT ON `shop`.`events_full`" in note for note in notes)

import csv
import json
import os
import random
import signal
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import traceeval as te
from tests.sources.samples import contents, export, only_root, refusal, roots

HEADER = "trace_id,started_at,latency_ms,cost_usd"
ROW = "a,2026-06-01,1,1"


def saved(*lines, name="roots.csv"):
    Path(name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return name


def column(source, name):
    return [row[name] for _, row in sorted(roots(source).items())]


def test_the_articles_sql_and_its_contract_select_the_same_ids(server):
    server.run(
        f"""CREATE TABLE {server.table("trace_roots")} (trace_id String, app_scenario LowCardinality(String),
        started_at DateTime, end_to_end_latency_ms Nullable(UInt32), total_cost_usd Nullable(Float64),
        outcome String, environment String, completed Bool, synthetic_traffic Bool,
        root_input_available UInt8) ENGINE = MergeTree ORDER BY started_at"""
    )
    choices = {
        "app_scenario": ("support_rag", "agent_action"),
        "started_at": ("2026-06-01T00:00:00Z", "2026-06-07T23:59:59Z", "2026-06-08T00:00:00Z"),
        "end_to_end_latency_ms": (8000, 7999, None),
        "total_cost_usd": (0.02, 0.0199, 0, None, 3),
        "outcome": ("success", "terminal_error", "cancelled"),
        "environment": ("production", "staging"),
        "completed": (True, False),
        "synthetic_traffic": (False, True),
        "root_input_available": (1, 0),
    }
    draw = random.Random(0)
    rows = [
        {"trace_id": f"{n:032x}"} | {name: draw.choice(some[:1] * 4 + some) for name, some in choices.items()}
        for n in range(300)
    ]
    server.insert("trace_roots", rows + rows[:50])
    selected = server.run(
        f"""SELECT DISTINCT trace_id FROM {server.table("trace_roots")}
        WHERE started_at >= toDateTime('2026-06-01', 'UTC') AND started_at < toDateTime('2026-06-08', 'UTC')
        AND environment = 'production' AND completed = TRUE AND app_scenario = 'support_rag'
        AND end_to_end_latency_ms >= 8000 AND total_cost_usd >= 0.02
        AND outcome IN ('success', 'terminal_error') AND synthetic_traffic = FALSE
        AND root_input_available = TRUE"""
    ).split()
    contract = {
        "selection_id": "eval-support-rag-slow-errors-v3",
        "source_window": {"started_at_gte": "2026-06-01T00:00:00Z", "started_at_lt": "2026-06-08T00:00:00Z"},
        "unit": "root_trace",
        "where": {"scenario_in": ["support_rag"], "completed": True, "environment": "production"}
        | {"latency_ms_gte": 8000, "total_cost_usd_gte": 0.02, "outcome_in": ["success", "terminal_error"]},
        "exclude": ["synthetic_traffic", "deleted_user_data", "missing_root_input"],
        "pricing_version": "provider-rates-2026-06-01",
        "schema_version": "trace-eval-v2",
    }
    te.export(saved(json.dumps(contract), name="contract.yml"), te.connect(server.url()), out="out")
    assert len(selected) > 20
    assert sorted(pq.read_table("out/data/records.parquet")["trace_id"].to_pylist()) == sorted(selected)


def test_costs_and_their_states():
    cases = {
        "0.019999999999999997,": ("billed", Decimal("0.02")),
        "2e-5,Estimated": ("estimated", Decimal("0.00002")),
        '"$1,234.50",': ("billed", Decimal("1234.5")),
        '"0,025",': ("billed", Decimal("0.025")),
        "0,": ("unknown", None),
        "0,billed": ("billed", 0),
        ",cached": ("cached", 0),
        ",billed": ("unknown", None),
        "5,unknown": ("unknown", None),
        "5,guessed": ("unknown", None),
        "-1,": ("unknown", None),
        "NaN,": ("unknown", None),
    }
    source = saved(
        f"{HEADER},cost_state", *(f"t{n:02},2026-06-01,1,{cells}" for n, cells in enumerate(cases))
    )
    assert [(row["cost_state"], row["total_cost_usd"]) for _, row in sorted(roots(source).items())] == [
        *cases.values()
    ]


@settings(max_examples=2)
@given(st.lists(st.integers(1, 10**9), min_size=50, max_size=100))
def test_floats_are_rounded_to_what_was_meant(micros):
    table = {"trace_id": [f"t{n:03}" for n in range(len(micros))], "cost_usd": [n * 1e-9 for n in micros]}
    table |= {"started_at": ["2026-06-01"] * len(micros), "end_to_end_latency_s": [n / 1000 for n in micros]}
    pq.write_table(pa.table(table), "roots.parquet")
    found = [
        (row["total_cost_usd"], row["end_to_end_latency_ms"])
        for _, row in sorted(roots("roots.parquet").items())
    ]
    assert found == [(Decimal(n) / 10**9, n) for n in micros]


def test_spellings_of_one_time():
    spellings = [
        *("2026-06-01T09:30:00Z", "2026-06-01 09:30", "2026/6/1 9:30:00", "2026-06-01 14:30:00+05:00"),
        *(
            "2026-06-01 09:30:00+00",
            "2026-06-01 09:30:00.000000 UTC",
            "1 Jun 2026 09:30:00",
            "2026.06.01 09:30:00",
        ),
        *("1780306200", "1780306200.0", "1780306200000", "1780306200000000", "1780306200000000000"),
        *("20260601093000", "202606010930", "20260601093000000", "20260601093000.000", "20260601T093000Z"),
    ]
    source = saved(HEADER, *(f"t{n:02},{time},1,1" for n, time in enumerate(spellings)))
    assert column(source, "started_at") == [datetime(2026, 6, 1, 9, 30, tzinfo=UTC)] * len(spellings)


@pytest.mark.parametrize(
    "time", [2**63 - 1, "2226-06-01 10:00:00", "22260601100000", "20261301103000", 8 * 10**9, "1900-01-01"]
)
def test_a_time_that_is_none_or_out_of_range_is_refused_with_its_row(time):
    for header, row in (
        (HEADER, f"b,{time},1,1"),
        ("trace_id,started_at,ended_at,cost", f"b,2026-06-01,{time},1"),
    ):
        message = refusal(saved(header, row, "c,2026-06-01,,1"))
        assert "in the row of b. Write times from 1902 to 2190" in message


@pytest.mark.parametrize(
    "time", [pa.scalar(datetime(year, 6, 1, tzinfo=UTC)) for year in (1, 2226, 9999)] + [pa.scalar(2**63 - 1)]
)
def test_a_typed_time_out_of_range_is_refused_with_its_row(time):
    pq.write_table(pa.table({"trace_id": ["b"], "started_at": [time], "latency_ms": [1]}), "roots.parquet")
    assert "in the row of b. Write times from 1902 to 2190" in refusal("roots.parquet")


def test_times_as_whole_numbers_and_at_the_ends_of_the_range():
    times = {
        20260601103000: (2026, 6, 1, 10, 30),
        19020101000000: (1902, 1, 1),
        21901231235900: (2190, 12, 31, 23, 59),
    }
    pq.write_table(
        pa.table({"trace_id": list("abc"), "started_at": list(times), "latency_ms": [1] * 3}), "r.parquet"
    )
    assert column("r.parquet", "started_at") == [datetime(*time, tzinfo=UTC) for time in times.values()]


KILLED_WHILE_OPEN = """
import os, sys, traceeval as te
from traceeval.sources.batches import Scan
with te.connect("roots.csv").open() as layout:
    layout.left_out(Scan())  # which reads every row
    os.kill(os.getpid(), int(sys.argv[1]))
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_process_leaves_no_copy_of_a_csv(number):
    saved(f"{HEADER},input", f"{ROW},4111111111111111")
    temporary = Path("temporary").absolute()
    temporary.mkdir()
    command = [sys.executable, "-c", KILLED_WHILE_OPEN, str(int(number))]
    assert subprocess.run(command, env=os.environ | {"TMPDIR": str(temporary)}).returncode == -number
    holders = [path for path in Path().rglob("*") if path.is_file() and b"4111111111" in path.read_bytes()]
    assert holders == [Path("roots.csv")]
    assert not list(temporary.rglob("*.parquet"))


def test_csv_files_read_in_turn_do_not_stand_for_one_another():
    for count in (3, 1, 2):
        assert len(roots(saved(HEADER, *(f"t{n},2026-06-01,1,1" for n in range(count))))) == count


@pytest.mark.parametrize(
    "source", ["~nobody9/roots.csv", "roots.csv?payloads=~nobody9/p.csv", "chdb://~nobody9/x"]
)
def test_the_home_of_an_unknown_user_gets_a_plain_message(source):
    saved(HEADER, ROW)
    assert "~nobody9/" in refusal(source)
    saved(f"source: {source}", name="traceeval.yml")
    assert "~nobody9/" in refusal(None)
    saved("summary: {payloads: ~nobody9/p.csv}", name="traceeval.yml")
    assert "~nobody9/" in refusal("roots.csv")


def test_a_file_as_a_spreadsheet_saves_it():
    lines = ["\ufeffWeekly traces;;;;", "", "Trace ID; Start Time ;Latency (s);APP_SCENARIO;Synthetic;Notes;"]
    lines += [
        '007;2026-06-01;8,5; rag ;FALSE;"a;\nb";',
        ";;;;;;",
        "007;2026-06-01 00:00;8,50;rag;no;;",
        ";2026-06-01;1;;;;",
    ]
    source = saved("\r\n".join(lines))
    row = only_root(source)
    assert (row["trace_id"], row["scenario"], row["end_to_end_latency_ms"]) == ("007", "rag", 8500)
    assert (row["completed"], row["synthetic_traffic"], row["input_tokens"]) == (True, False, None)
    assert te.connect(source).snapshot().notes == [
        "Columns that are not read: Notes.",
        "Rows left out because they have no trace id or no start time: 1.",
    ]


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ((HEADER, "a,01/06/2026,1,1"), "`started_at` cannot be read"),
        ((HEADER, "a,2026-02-30,1,1"), "`started_at` cannot be read"),
        ((HEADER, 'a,2026-06-01,"8,000",1'), "`latency_ms` cannot be read"),
        ((HEADER.replace(",", ";"), "a;2026-06-01;8.000;1"), "`latency_ms` cannot be read"),
        ((HEADER, "a,2026-06-01,1,２"), "`cost_usd` cannot be read"),
        ((HEADER, "a,2026-06-01,1,€2"), "`cost_usd` cannot be read"),
        ((f"{HEADER},synthetic", f"{ROW},maybe"), "`synthetic` cannot be read"),
        ((HEADER, ROW, "a,2026-06-03,1,1"), "disagree about 1 of its traces, such as a"),
        ((HEADER, ROW, "b,2026-06-01,1"), "line 3: 3 cells"),
        ((HEADER, ROW, 'b,2026-06-01,1,"1', ROW), "line 4"),
        (("id,started_at,latency_ms", "a,2026-06-01,1"), "no header with a `trace_id`"),
        (("trace_id,latency_ms", "a,1"), "no column `started_at`"),
        (("trace_id,started_at,latency", "a,2026-06-01,1"), "no column `end_to_end_latency_ms`"),
        ((f"{HEADER},Cost_USD,COST USD".replace("cost_usd,", ""), f"{ROW},2"), "has both"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(lines, cause):
    message = refusal(saved(*lines))
    assert "roots.csv" in message
    assert cause in message


def test_a_row_outside_the_window_may_disagree_only_about_other_traces():
    source = saved(HEADER, ROW, "b,2026-06-02,1,1", "b,2026-07-01,1,1")
    assert list(roots(source, "2026-06-01", "2026-06-02")) == ["a"]
    with pytest.raises(te.TraceevalError, match="such as b"):
        roots(source, "2026-06-01", "2026-06-03")


def test_payloads_in_a_file_beside_the_summary():
    Path("week").mkdir()
    saved(f"{HEADER},scenario", *(f"{id},2026-06-01,2000,1,support_rag" for id in "ab"), name="week/one.csv")
    saved("scenario,trace_id,started_at,latency_s", "support_rag,c,2026-06-01,2", name="week/two.csv")
    saved("id,Question,Answer", "a,mail ann@example.com,done", "c,,", name="week/texts.csv")
    config = "summary: {payloads: week/texts.csv, payload_columns: {trace_id: id, input: question}}"
    saved(config, name="traceeval.yml")
    assert column("week", "root_input_available") == [True, False, False]
    _, records = export("week", "out")
    assert [record["payload_state"] for record in records.values()] == [
        "complete",
        *["missing_or_redacted"] * 2,
    ]
    assert "mail" in str(records["a"]["input"])
    assert "ann@" not in str(records)
    assert not any(b"ann@" in path.read_bytes() for path in Path(".traceeval").rglob("*") if path.is_file())
    saved("id,Question", "a,one", "a,another", "b,new", name="week/texts.csv")
    assert column("week", "root_input_available") == [True, True, False]
    with pytest.raises(te.TraceevalError, match="a different input for the trace a"):
        contents("week")


def test_a_replacing_table_gives_its_newest_rows_and_takes_payloads_from_a_file(server):
    columns = (
        "trace_id FixedString(32), started_at DateTime64(3), ended_at DateTime64(3), deleted_user_data Bool"
    )
    server.run(f"CREATE TABLE {server.table('t')} ({columns}) ENGINE = ReplacingMergeTree ORDER BY trace_id")
    server.run(f"SYSTEM STOP MERGES {server.table('t')}")
    row = {"trace_id": "a", "started_at": "2026-06-01T23:59:59Z", "ended_at": "2026-06-02T00:00:01.5Z"}
    for deleted in (False, True):
        server.insert("t", [row | {"deleted_user_data": deleted}])
    source = server.url(table="t", payloads=saved("trace_id,input", "a,hello", name="texts.csv"))
    found = only_root(source)
    assert (found["deleted_user_data"], found["end_to_end_latency_ms"]) == (True, 2500)
    assert contents(source)["a"][0].attributes == {"input.value": "hello"}


def test_llmperf_gives_numpys_quantiles(shared):
    path = shared / "data/other/llmperf.csv"
    config = "summary:\n  started_at: 2023-12-01\n  columns: {trace_id: request, error_type: error_code}"
    saved(config, "labels: {provider: provider}", name="traceeval.yml")
    with path.open() as file:
        timed = [row for row in csv.DictReader(file) if row["end_to_end_latency_s"] != "0"]
    tails = te.connect(path).snapshot().tails(by="provider", metrics="end_to_end_latency_ms").to_pandas()
    assert set(tails.provider) == {row["provider"] for row in timed}
    for tail in tails.itertuples():
        seconds = [float(row["end_to_end_latency_s"]) for row in timed if row["provider"] == tail.provider]
        expected = np.quantile(seconds, [0.5, 0.9, 0.95, 0.99], method="inverted_cdf") * 1000
        assert [tail.n, tail.p50, tail.p90, tail.p95, tail.p99] == [len(seconds), *np.floor(expected)]
    assert column(path, "outcome").count("terminal_error") == 539

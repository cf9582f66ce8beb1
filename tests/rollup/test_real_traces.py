import csv
import json
import re
from decimal import Decimal
from pathlib import Path

import pytest

from tests.otlp import HOUR
from tests.rollup.rolling import by_id, export_all, part
from traceeval import connect
from traceeval.cli import main


def test_every_shared_trace_file_gives_its_expected_roots(shared):
    folder = shared / "data/traces"
    answers = json.loads((shared / "data/expected-roots.json").read_text())
    assert answers.keys() == {path.name for path in folder.iterdir()}
    for name, rows in answers.items():
        found = by_id(connect(folder / name).snapshot(pricing="none"))
        assert found.keys() == {row["trace_id"] for row in rows}, name
        for row in rows:
            cost = row.get("total_cost_usd")
            expected = row | {"total_cost_usd": cost and Decimal(cost)}
            assert part(found[row["trace_id"]], expected) == expected, name


def cases(shared):
    return json.loads((shared / "cases/counting.json").read_text(), parse_float=Decimal)


@pytest.mark.parametrize("together", [True, False])
def test_the_shapes_of_public_bug_reports(shared, together):
    folder, wrong = shared / "cases/counting", {}
    everything = by_id(connect(folder).snapshot()) if together else None
    for name, case in cases(shared).items():
        found = everything or by_id(connect(folder / f"{name}.jsonl").snapshot())
        for trace_id, expected in case["roots"].items():
            if (row := part(found[trace_id], expected)) != expected:
                wrong[name] = row
    assert wrong == {}


def test_their_records(shared, workspace):
    ((name, case),) = [(name, case) for name, case in cases(shared).items() if "record" in case]
    (record,) = export_all(shared / f"cases/counting/{name}.jsonl", workspace)
    assert part(record, case["record"]) == case["record"]


def test_the_help_desk_needs_no_configuration(shared):
    week = connect(shared / "cases/helpdesk.otlp.jsonl").snapshot()
    rows = by_id(week).values()
    chats = [row for row in rows if row["scenario"] == "POST /chat"]
    assert len(chats) == 9
    assert all(row["user_id"] and row["session_id"] and row["prompt_version"] for row in chats)
    assert [row["scenario"] for row in rows if row["time_to_first_token_ms"]] == ["POST /summarize"]
    calls = week.calls.to_pyarrow().to_pylist()
    assert all(call["cost_usd"] for call in calls if call["input_tokens"])


@pytest.fixture
def table(monkeypatch, capsys):
    """Runs a command, and gives its rows."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["traceeval", *map(str, arguments), "--format", "csv"])
        with pytest.raises(SystemExit) as stopped:
            main()
        assert not stopped.value.code
        return list(csv.DictReader(capsys.readouterr().out.splitlines()))

    return run


def test_the_help_desks_tails_and_costs(shared, table):
    traffic = shared / "cases/helpdesk.otlp.jsonl"
    latencies = [row for row in table("tails", traffic) if "latency" in row["metric"]]
    assert {row["scenario"]: [float(row[name]) for name in ("n", "p50", "max")] for row in latencies} == {
        "POST /agent": [3, 174, 624],
        "POST /chat": [9, 247, 829],
        "POST /feedback": [1, 0, 0],
        "POST /summarize": [1, 98, 98],
    }
    # Every call has 1,111 input tokens, 128 of them cached, and 77 output tokens.
    gpt_4o, gpt_41, mini = Decimal("0.0033875"), Decimal("0.002646"), Decimal("0.00020325")
    assert {
        row["user_id"]: Decimal(row["spend_usd"]) for row in table("costs", traffic, "--by", "user_id")
    } == {
        "u_00000": gpt_4o + 4 * gpt_41 + mini,
        "u_00001": gpt_4o + 3 * gpt_41,
        "u_00002": gpt_4o + 3 * gpt_41,
    }


def test_the_help_desks_next_prompt(shared, table):
    """The same traffic an hour later and twice as slow, under a version that sorts first."""
    text = (shared / "cases/helpdesk.otlp.jsonl").read_text()
    times = re.compile(r'(UnixNano": ?")(\d+)')
    first = min(int(time) for _, time in times.findall(text))
    later = times.sub(lambda found: f"{found[1]}{2 * int(found[2]) - first + HOUR}", text)
    later = re.sub(r'(traceId": ?")\w{4}', r"\g<1>0000", later).replace('"v1"', '"a2"')
    Path("traffic.jsonl").write_text(text + later)
    rows = table("compare", "traffic.jsonl", "--on", "prompt_version")
    medians = [
        [row[name] for name in ("scenario", "baseline", "candidate", "verdict")]
        for row in rows
        if row["quantile"] == "p50"
    ]
    assert medians == [
        ["POST /chat", "247", "494", "higher"],
        ["POST /chat", "0.002646", "0.002646", "no clear change"],
    ]

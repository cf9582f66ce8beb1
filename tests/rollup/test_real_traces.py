import json
from decimal import Decimal

import pytest

from tests.rollup.rolling import by_id, part
from traceeval.api.source import connect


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


def test_the_help_desk_needs_no_configuration(shared):
    week = connect(shared / "cases/helpdesk.otlp.jsonl").snapshot()
    rows = by_id(week).values()
    assert {row["scenario"] for row in rows} == {
        f"POST /{name}" for name in ("chat", "agent", "summarize", "feedback")
    }
    chats = [row for row in rows if row["scenario"] == "POST /chat"]
    assert all(row["user_id"] and row["session_id"] and row["prompt_version"] for row in chats)
    assert [row["scenario"] for row in rows if row["time_to_first_token_ms"]] == ["POST /summarize"]
    calls = week.calls.to_pyarrow().to_pylist()
    assert all(call["cost_usd"] for call in calls if call["input_tokens"])
    by_user = week.costs("user_id").rows.set_index("user_id").spend_usd
    assert by_user.sum() == sum(call["cost_usd"] or 0 for call in calls) and len(by_user) == 3

from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.analyses.why.test_why import EMAIL, request, snapshot
from tests.workspace.test_notebooks import run_cells
from traceeval.contracts.selection import Selection
from traceeval.demo.incident import write_incident_week
from traceeval.workspace import contract_for, init


def test_the_notebook_finds_the_demos_incident_and_selects_its_traces():
    init()
    write_incident_week(Path("traces"))
    names = run_cells("investigate")
    week, contract, finding = names["week"], names["contract"], names["why"].findings[0]
    hours = [datetime(2026, 6, 10, hour, tzinfo=UTC) for hour in (9, 12)]
    assert (finding.key, finding.steps[0].value) == (("support_rag",), "retrieval knowledge_base")
    assert [finding.segments[0].since, finding.segments[0].until] == hours
    selected = Selection(contract, week.source.snapshot(*hours)).rows.execute()
    assert len(selected) >= 5
    assert (set(selected.scenario), selected.end_to_end_latency_ms.min() >= finding.cut) == (
        {"support_rag"},
        True,
    )
    assert not list(Path("contracts").glob("*.yml"))

    earlier, later = week.source.snapshot(until="2026-06-11"), week.source.snapshot("2026-06-11")
    costlier = earlier.compare(later).why(metric="cost_usd").findings[0]
    assert costlier.segments[0].label == ("prompt_version", "extract-v8")


@pytest.mark.parametrize(
    ("column", "value", "rule"),
    [("prompt_version", "v2", ["v2"]), ("prompt_version", EMAIL, None), ("user_id", "u_7", None)],
)
def test_a_contract_names_a_segment_but_no_person(column, value, rule):
    week = snapshot(
        request(n, 5000, **{column: value}) if n % 19 == 0 else request(n, **{column: "v1"})
        for n in range(190)
    )
    why = week.why()
    contract = contract_for(why, week, "eval-found")
    assert (why.segments[0].value, contract.where.get(f"{column}_in")) == (value, rule)
    assert Selection(contract, week).rows.count().execute() == 10

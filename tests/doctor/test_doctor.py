import json
import random
from pathlib import Path

import pytest

from tests import layouts, otlp
from tests.otlp import DAY, HOUR, MIDNIGHT, NOON, hex_id, span
from tests.rollup.rolling import snapshot
from traceeval.api.source import connect
from traceeval.cli import main
from traceeval.doctor import diagnose, findings, vanishing
from traceeval.doctor.diagnosis import advice

ROOT = {"app.scenario": "support", "input.value": "Where is my order?"}
CALL = {
    "gen_ai.operation.name": "chat",
    "gen_ai.request.model": "house-1",
    "gen_ai.usage.input_tokens": 100,
    "gen_ai.usage.output_tokens": 20,
    "billing.call_id": "a",
    "cost.amount": 0.05,
    "cost.pricing_version": "rates-v1",
}


def trace(name, root=None, call=None, origin=NOON):
    """A sound trace, but for these attributes. None takes one away."""
    root, call = (
        {key: value for key, value in (usual | (changes or {})).items() if value is not None}
        for usual, changes in ((ROOT, root), (CALL, call))
    )
    return [span(name, 1, None, root, origin=origin), span(name, 2, 1, call, at=10, ms=500, origin=origin)]


def sound(count=10):
    return [each for number in range(count) for each in trace(f"sound {number}")]


# For each finding, a trace of that name which has it and no other.
FAULTY = {
    "no_root": lambda name: [span(name, 2, 1, CALL | {"input.value": "Hello"})],
    "several_roots": lambda name: [*trace(name), span(name, 3, at=5)],
    "repeated_spans": lambda name: trace(name) * 2,
    "spans_out_of_reach": lambda name: [*trace(name), span(name, 3, 1, origin=NOON + 2 * HOUR)],
    "parent_cycle": lambda name: [*trace(name), span(name, 3, 4), span(name, 4, 3)],
    "impossible_duration": lambda name: [*trace(name), span(name, 3, 1, ms=-5)],
    "no_scenario": lambda name: trace(name, {"app.scenario": None}),
    "scenario_is_model": lambda name: trace(name, {"app.scenario": "gpt-4o"}),
    "unforeseen_outcome": lambda name: trace(name, {"app.outcome": "timed_out"}),
    "unexplained_zero": lambda name: trace(name, call={"cost.amount": 0}),
    "invalid_cost": lambda name: trace(name, call={"cost.amount": -1}),
    "no_exchange_rate": lambda name: trace(name, call={"cost.currency": "KZT"}),
    "unpriced_model": lambda name: trace(name, call={"cost.amount": None}),
    "unknown_cost": lambda name: trace(name, call={"cost.amount": None, "gen_ai.usage.input_tokens": None}),
    "no_calls": lambda name: [span(name, 1, None, ROOT | {"app.scenario": "triage"})],
    "root_total_disagrees": lambda name: trace(name, {"llm.observed_cost_usd": 0.5}),
    "mixed_pricing_versions": lambda name: trace(name, call={"cost.pricing_version": "rates-v2"}),
    "no_input": lambda name: trace(name, {"input.value": None}),
}
EVERYTHING = sound() + [each for name, build in FAULTY.items() for each in build(name)]


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs `traceeval doctor` in this process, and gives its exit code and stdout."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["traceeval", "doctor", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code, capsys.readouterr().out

    return run


def found(spans, **options):
    return diagnose(snapshot(spans, **options)).to_pandas()


def test_each_fault_is_found_once_with_its_trace():
    rows = found(EVERYTHING).set_index("finding")
    assert rows.example_trace_ids.to_dict() == {name: [hex_id(name)] for name in FAULTY}
    assert rows.detail.dropna().to_dict() == {
        "unforeseen_outcome": "timed_out",
        "unexplained_zero": "house-1",
        "invalid_cost": "house-1",
        "no_exchange_rate": "house-1",
        "unpriced_model": "house-1 (no price table is in use)",
        "unknown_cost": "house-1 (no input token count)",
        "mixed_pricing_versions": "rates-v2 beside rates-v1",
    }
    assert (rows.scenario["no_input"], rows.traces["no_input"]) == ("support", 1)
    assert (rows.share["no_input"], rows.window_share["no_input"]) == (1 / 24, 1 / 28)
    assert (rows.share["scenario_is_model"], rows.share["no_root"]) == (1, 1 / 28)


def test_the_command_prints_each_problem_its_traces_and_the_fix(command):
    source = str(otlp.write("spans.jsonl", EVERYTHING))
    code, out = command(source)
    assert code == 0
    text = " ".join(out.split())
    for name in FAULTY:
        assert all(words in text for words in (hex_id(name), *advice()[name].values())), name

    code, out = command(source, "--strict", "--format", "jsonl")
    assert code == 1
    assert sorted(json.loads(line)["finding"] for line in out.splitlines()) == sorted(FAULTY)


def test_sound_traces_give_nothing_but_what_was_left_out(command):
    free = trace(
        "cached", call={"cost.amount": 0, "cost.accounting_state": "cached", "billing.call_id": None}
    )
    summary = span("dropped", 1, None, {"app.scenario": "support", "traceeval.summary": True})
    agreeing = trace("total", {"llm.observed_cost_usd": 0.05000001})
    source = otlp.write("spans.jsonl", sound() + free + agreeing + [summary])
    with source.open("a") as file:
        file.write('{"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "up"}}]}]}]}\n')
    code, out = command(str(source), "--strict")
    assert code == 0
    assert out.startswith("Nothing found in 13 traces")
    assert "Log records left out because they are not GenAI events: 1." in out


def test_findings_are_ranked_by_their_traces_and_dollars_with_totals(command):
    def many(finding, count):
        return [each for number in range(count) for each in FAULTY[finding](f"{finding} {number}")]

    costly = trace("costly", {"input.value": None}, {"cost.amount": 7})
    stray = span("late", 3, 1, CALL | {"billing.call_id": "b", "cost.amount": 1}, origin=NOON + 2 * HOUR)
    spans = [*sound(26), *many("no_root", 3), *many("unforeseen_outcome", 9), *costly, *trace("late"), stray]
    diagnosis = diagnose(snapshot(spans))
    assert list(diagnosis.totals.items()) == [
        ("no_input", (1, 7)),
        ("unforeseen_outcome", (9, pytest.approx(0.45))),
        ("spans_out_of_reach", (1, 1.05)),
        ("no_root", (3, pytest.approx(0.15))),
    ]
    assert diagnosis.rows.finding.tolist() == list(diagnosis.totals)
    assert "4. Missing root span: 3 of 40 traces (7.5%), $0.15 of $9.95 known spend" in repr(diagnosis)
    assert "100" not in repr(diagnosis)


def stock(name, route="POST /chat", failed=False, **changes):
    """As instrumentors write it: no scenario, no billing id and no amount."""
    call = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 20,
        "gen_ai.input.messages": "Where is my order?",
    } | changes
    call = {key: value for key, value in call.items() if value is not None}
    return [
        span(name, 1, name=route),
        span(name, 2, 1, call, at=10, ms=500, status="error" if failed else "unset"),
    ]


NO_USAGE = {"gen_ai.usage.input_tokens": None, "gen_ai.usage.output_tokens": None}


def test_strict_passes_on_an_ordinary_app(command):
    embedding = {"gen_ai.operation.name": "embeddings", "gen_ai.request.model": "text-embedding-3-small"}
    spans = [
        *stock("a"),
        *stock("b", "GET /orders/17"),
        *stock("refused", failed=True, **NO_USAGE),
        *stock(
            "indexed",
            "index",
            **embedding,
            **{"gen_ai.input.messages": None, "gen_ai.usage.output_tokens": None},
        ),
        span("health", 1, name="GET /health"),
        span("invalid", 1, name="POST /chat"),
        span("feedback", 1, None, {"input.value": "Thanks"}, name="POST /feedback"),
    ]
    code, out = command(otlp.write("spans.jsonl", spans), "--strict")
    assert (code, out.split(",")[0]) == (0, "Nothing found in 7 traces")
    assert "No total cost for 1 of 7 traces (14.3%): a call failed" in out
    assert "(openai gpt-4o)" in out
    assert "in 3 of 7 traces (42.9%): GET /health, POST /chat, POST /feedback." in out


def test_a_source_with_no_model_call_at_all_is_a_finding():
    assert found([span("a", 1, name="POST /chat")]).finding.tolist() == ["no_calls"]


def test_an_unknown_cost_names_its_call_and_the_cause():
    cases = {
        "streamed": (NO_USAGE, "unknown_cost", "openai gpt-4o (no token counts)"),
        "cut": (
            {"gen_ai.usage.output_tokens": None},
            "unknown_cost",
            "openai gpt-4o (no output token count)",
        ),
        "nameless": ({"gen_ai.request.model": None}, "unknown_cost", "openai (no model name)"),
        "doubted": (
            {"cost.accounting_state": "unknown"},
            "unknown_cost",
            "openai gpt-4o (its span says that the cost is unknown)",
        ),
        "own": ({"gen_ai.request.model": "house-1"}, "unpriced_model", "openai house-1 (not in rates-v1)"),
        "both": (
            NO_USAGE | {"gen_ai.request.model": "house-1"},
            "unknown_cost",
            "openai house-1 (no token counts, and not in rates-v1)",
        ),
        "flex": (
            {"openai.response.service_tier": "flex"},
            "unpriced_model",
            "openai gpt-4o (rates-v1 has no rate for its service_tier=flex)",
        ),
    }
    spans = [each for name, (changes, *_) in cases.items() for each in stock(name, name, **changes)]
    rows = found(spans + stock("priced"), prices="models: [{model: gpt-4o, input_mtok: 1, output_mtok: 2}]")
    assert {row.scenario: (row.finding, row.detail) for row in rows.itertuples()} == {
        name: case[1:] for name, case in cases.items()
    }


def test_the_help_desk_lacks_only_the_counts_of_its_streamed_calls(shared):
    diagnosis = connect(shared / "cases/helpdesk.otlp.jsonl").snapshot().doctor()
    assert diagnosis.rows[["scenario", "detail"]].values.tolist() == [
        ["POST /chat", "openai gpt-4o-mini (no token counts)"]
    ]
    assert diagnosis.suggested_labels == {"tenant_id": "tenant.id", "plan": "metadata#plan"}


def test_a_window_with_no_traces_says_so(command):
    source = str(otlp.write("spans.jsonl", sound()))
    code, out = command(source, "--since", "2020-01-01", "--until", "2020-01-03")
    assert (code, out.splitlines()[0]) == (0, "Nothing found in 0 traces, 2020-01-01 to 2020-01-03")
    assert "Its traces are from 2026-06-01" in out


def test_models_are_told_from_tasks_and_routes():
    models = [
        "gpt-4o-mini",
        "Claude-Sonnet-4",
        "openai/gpt-5",
        "us.anthropic.claude-3-haiku",
        "o3",
        "house-1",
        "llama3",
    ]
    urls = ["https://example.com/chat", "POST /chat", "/orders/17", "example.com/v1/chat"]
    tasks = [
        "support_rag",
        "contract.check",
        "billing/refund",
        "philosophy_tutor",
        "gpt_migration_help",
        "o2_support",
    ]
    rows = found([each for name in models + urls + tasks for each in trace(name, {"app.scenario": name})])
    named = rows.groupby("finding").scenario.agg(set).to_dict()
    assert named == {"scenario_is_model": set(models)}


def test_many_scenarios_are_counted_together_and_shown_masked_and_as_text(monkeypatch):
    monkeypatch.setattr(findings, "MAX_SCENARIOS", 3)
    names = [f"/<b>/users/ann{number}@example.com" for number in range(8)]
    spans = sound() + [each for name in names for each in trace(name, {"app.scenario": name}) * 2]
    diagnosis = diagnose(snapshot(spans))
    assert diagnosis.rows.traces.tolist() == [6, 1, 1, 6]
    assert diagnosis.rows.example_trace_ids[0] == sorted(map(hex_id, names[2:]))[:3]
    for shown in (repr(diagnosis), diagnosis._repr_html_(), diagnosis.to_markdown()):
        assert "Hundreds of scenarios" in shown
        assert "example.com" not in shown
    assert "<b>" not in diagnosis._repr_html_()


def days(attributes, volumes=(40, 40, 40, 40), scenario="support"):
    """`attributes(day, rng)` gives the changes to a trace's root and to its call."""
    rng = random.Random(scenario)
    return [
        each
        for day, volume in enumerate(volumes)
        for number in range(volume)
        for root, call in [attributes(day, rng)]
        for each in trace(
            f"{scenario} {day} {number}",
            {"app.scenario": scenario} | root,
            call,
            MIDNIGHT + day * DAY + number * (DAY // volume),
        )
    ]


def vanished(spans):
    rows = found(spans)
    rows = rows[rows.finding == "vanished_attribute"].fillna({"scenario": ""})
    return {row.scenario: row for row in rows.itertuples()}, len(rows)


@pytest.mark.parametrize("traces_per_day", [vanishing.TRACES_PER_DAY, 200])
def test_a_vanished_attribute_is_named_with_its_day_and_new_name(traces_per_day, monkeypatch):
    monkeypatch.setattr(vanishing, "TRACES_PER_DAY", traces_per_day)
    spans = [
        *days(lambda day, _: ({}, {"team.tenant" if day < 2 else "team.tenant_id": "x"}), scenario="renamed"),
        *days(lambda day, _: ({"team.tenant": "x" if day < 3 else None}, {}), scenario="dropped"),
        *days(lambda *_: ({"team.tenant": "x"}, {}), scenario="steady"),
        *days(
            lambda day, rng: ({"old" if day + rng.random() < 1.3 else "new": "x"}, {}), scenario="rolled out"
        ),
        *days(
            lambda day, rng: ({f"plan.{'ab'[day > 1]}": "x"} if rng.random() < 0.3 else {}, {}),
            [150] * 4,
            "some",
        ),
    ]
    rows, count = vanished(spans)
    assert {scenario: row.detail for scenario, row in rows.items()} == {
        "renamed": "team.tenant is gone on 2026-06-03, likely renamed to team.tenant_id",
        "dropped": "team.tenant is gone on 2026-06-04",
        "rolled out": "old is gone on 2026-06-03, likely renamed to new",
        "some": "plan.a is gone on 2026-06-03, likely renamed to plan.b",
    }
    assert (count, rows["dropped"].traces, rows["dropped"].share) == (4, 40, 0.25)
    assert rows["dropped"].example_trace_ids == sorted(hex_id(f"dropped 3 {n}") for n in range(40))[:3]


def test_a_renamed_scenario_key_is_found_in_a_few_traces():
    rows, count = vanished(
        days(lambda day, _: ({"app.scenario": None, "app.task": "x"} if day else {}, {}), (3, 3))
    )
    assert (count, rows["(all)"].detail) == (
        1,
        "app.scenario is gone on 2026-06-02, likely renamed to app.task",
    )


def test_attributes_that_come_and_go_raise_no_alarm():
    def sometimes(share, key="extra"):
        return lambda _, rng: ({key: "x"} if rng.random() < share else {}, {})

    spans = [
        *days(sometimes(0.02), scenario="rare"),
        *days(sometimes(0.6), (40, 40, 40, 2), "partial day"),
        *days(sometimes(0.5), (3, 2, 3, 2), "quiet"),
        *days(sometimes(1, "weekday"), (40, 40, 0, 0), "office hours"),
        *days(lambda day, _: ({"error.type": "Timeout"} if day == 0 else {}, {}), scenario="incident"),
        *days(lambda day, _: ({"campaign": "x"} if day == 2 else {}, {}), scenario="one-off"),
        *days(
            lambda day, _: ({}, {f"messages.{n}.role": "user" for n in range(6 - day)}), scenario="shorter"
        ),
    ]
    assert vanished(spans) == ({}, 0)


def test_a_store_that_looks_sampled_is_reported(monkeypatch):
    monkeypatch.setattr(
        "traceeval.doctor.diagnosis.looks_sampled", lambda _: "Few are fast. List the sampler."
    )
    (row,) = found(sound()).itertuples()
    assert (row.finding, row.traces, row.fix) == ("looks_sampled", 10, "Few are fast. List the sampler.")


@pytest.mark.parametrize("layout", ["Map", "JSON", 3, 4])
def test_a_rename_is_found_on_a_server_in_each_layout(server, layout):
    spans = days(lambda day, _: ({}, {"team.org" if day else "team.tenant": "x"}), (5, 5))
    if isinstance(layout, int):
        layouts.write_langfuse(server, spans, layout)
    else:
        layouts.write_otel(server, spans, layouts.OTEL_MAP_DDL if layout == "Map" else layouts.OTEL_JSON_DDL)
    rows = connect(server.url()).snapshot().doctor().to_pandas()
    assert rows.detail.tolist() == ["team.tenant is gone on 2026-06-02, likely renamed to team.org"]


def test_a_summary_table_is_judged_by_its_columns():
    Path("roots.csv").write_text(
        "trace_id,started_at,scenario,end_to_end_latency_ms,total_cost_usd,outcome\n"
        "a,2026-06-01T10:00:00Z,support,100,0.01,success\n"
        "b,2026-06-02T10:00:00Z,,100,0.01,success\n"
        "c,2026-06-03T10:00:00Z,support,100,,timed_out\n"
    )
    rows = connect("roots.csv").snapshot().doctor().to_pandas().set_index("finding")
    expected = {"no_scenario": ["b"], "unforeseen_outcome": ["c"], "unknown_cost": ["c"]}
    assert rows.example_trace_ids.to_dict() == expected

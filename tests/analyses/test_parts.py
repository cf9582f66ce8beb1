"""Tails of spans and calls, and the ways to group."""

import math
import random
from collections import defaultdict

import pytest
from ibis import _

import traceeval as te
from tests import otlp
from tests.analyses.roots import root, snapshot_of
from tests.rollup.rolling import cache_in
from traceeval.charts import save_chart


def rank(values, level):
    return sorted(values)[math.ceil(level * len(values)) - 1]


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    """A snapshot, and the tool spans and model calls that count."""
    draw, spans, tools, calls = random.Random(3), [], [], []
    for n in range(1, 121):
        scenario, is_synthetic = draw.choice(["chat", "search"]), n % 30 == 0
        at = n * 60_000
        said = {"app.scenario": scenario, "app.synthetic": is_synthetic}
        if n % 40 != 1:  # the others lose their root
            spans.append(otlp.span(n, 1, None, said, at=at, ms=9000, name=f"GET /orders/{n}"))
        tool = {"tool": draw.choice(["lookup", "mail"]), "ms": draw.randint(1, 4000), "scenario": scenario}
        call = {"model": draw.choice(["gpt-4o", "gpt-4o-mini"]), "ms": draw.randint(500, 4000)}
        call |= {"input": draw.choice([10, 2000, 7999, 8000]), "output": draw.randint(1, 500)}
        of_tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": tool["tool"]}
        of_call = {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": call["model"],
            "gen_ai.usage.input_tokens": call["input"],
            "gen_ai.usage.output_tokens": call["output"],
        }
        spans.append(otlp.span(n, 2, 1, of_tool, at=at + 1, ms=tool["ms"]))
        spans.append(otlp.span(n, 3, 1, of_call, at=at + 4500, ms=call["ms"]))
        if not is_synthetic and n % 40 != 1:
            tools.append(tool)
            calls.append(call)
    folder = tmp_path_factory.mktemp("app")
    with cache_in(folder):
        yield te.connect(otlp.write(folder / "spans.jsonl", spans)).snapshot(), tools, calls


def test_tools_by_a_column_of_their_trace(app):
    week, tools, _ = app
    expected = defaultdict(list)
    for tool in tools:
        expected[tool["scenario"], tool["tool"]].append(tool["ms"])
    tails = week.tails(of="spans", by=["scenario", "tool"])
    assert {(row.scenario, row.tool): (row.n, row.p90) for row in tails.rows.itertuples()} == {
        key: (len(times), rank(times, 0.9)) for key, times in expected.items()
    }
    assert "3 unfinished traces" in repr(tails)
    assert "4 synthetic traces" in repr(tails)


def test_a_step_is_a_tool_a_model_or_a_name_without_its_ids(app):
    week, tools, _ = app
    steps = week.tails(of="spans").to_pandas().set_index("step").n
    assert set(steps.index) == {"GET /orders/{id}", "lookup", "mail", "gpt-4o", "gpt-4o-mini"}
    assert steps.sum() == 3 * len(tools)


def test_a_filter_may_test_the_span_and_its_trace(app):
    week, tools, _ = app
    times = [each["ms"] for each in tools if each["scenario"] == "chat" and each["ms"] >= 1000]
    for where in (
        {"scenario": "chat", "duration_ms_gte": 1000, "kind": "tool"},
        (lambda rows: (rows.scenario == "chat") & (rows.duration_ms >= 1000) & (rows.kind == "tool")),
    ):
        (row,) = week.tails(None, of="spans", where=where).rows.itertuples()
        assert (row.n, row.max) == (len(times), max(times))
    on_roots = week.tails("tool", of="spans", where=week.roots.scenario == "chat")
    assert on_roots.rows.n.sum() == sum(each["scenario"] == "chat" for each in tools)


def test_calls_have_a_speed_and_bands_of_their_own_tokens(app):
    week, _, calls = app
    tails = week.tails({"input_tokens": [8000, 2000]}, of="calls", metrics="tokens_per_second")
    bands = {"under 2000": [10], "2000 to 8000": [2000, 7999], "8000 and up": [8000]}
    assert list(tails.rows.input_tokens) == list(bands)
    for row, sizes in zip(tails.rows.itertuples(), bands.values(), strict=True):
        speeds = [1000 * each["output"] / each["ms"] for each in calls if each["input"] in sizes]
        assert (row.n, row.p50) == (len(speeds), pytest.approx(rank(speeds, 0.5)))
    assert "Tokens a second" in save_chart(tails.chart(), "speed.svg").read_text()


def test_a_mistake_in_a_question_about_parts_is_named(app):
    week, _, _ = app
    assert "did you mean `gpt-4o`" in repr(week.tails(of="calls", where={"model": "gpt4o"}))
    for question, message in (
        ({"of": "tools"}, "'spans' or 'calls'"),
        ({"of": "spans", "by": "tol"}, "did you mean `tool`"),
        ({"of": "calls", "metrics": "span_count"}, "is not a column"),
        ({"of": "calls", "by": week.roots.input_tokens > 5}, "another table"),
        ({"by": {"scenario": [1]}}, "not a number"),
        ({"by": {"input_tokens": ["few"]}}, "need numbers"),
    ):
        with pytest.raises(te.TraceevalError, match=message):
            week.tails(**question)


def test_hours_and_expressions_group_traces(app):
    week, tools, _calls = app
    hours = week.tails("hour", metrics="latency_ms").rows
    assert list(hours.hour) == ["2026-06-01 12:00", "2026-06-01 13:00"]
    assert hours.n.sum() == len(tools)
    chats = sum(each["scenario"] == "chat" for each in tools)
    for by in ({"chat": _.scenario == "chat"}, (week.roots.scenario == "chat").name("chat")):
        found = week.tails(by, metrics="latency_ms").rows
        assert dict(zip(found.chat, found.n, strict=True)) == {True: chats, False: len(tools) - chats}


def test_the_calls_of_a_sampled_store_carry_their_traces_weight():
    said = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
    spans = []
    for n, (ms, state) in enumerate([(100, "ot=th:c"), (900, ""), (800, "")], 1):  # th:c keeps one in four
        spans += [otlp.span(n, 1, trace_state=state), otlp.span(n, 2, 1, said, ms=ms, trace_state=state)]
    week = te.connect(otlp.write("spans.jsonl", spans)).snapshot()
    medians = [week.tails(of="calls", metrics="duration_ms", weighted=w).rows.p50[0] for w in (True, False)]
    assert medians == [100, 800]


def test_a_long_table_shows_its_largest_groups_and_counts_the_rest():
    shown = repr(snapshot_of([root(scenario=f"s{n}") for n in [*range(200), 99, 99]]).tails())
    assert shown.splitlines()[3].startswith("s99 ")
    assert "The first 100 of 400 rows" in shown

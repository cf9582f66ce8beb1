"""No figure hides anything: each names its filter, what it left out, and its baseline."""

from datetime import timedelta
from decimal import Decimal

import pytest
from ibis import _

import traceeval as te
from tests import otlp
from tests.analyses.roots import START, root, snapshot_of

QUESTIONS = ("tails", "costs", "breakdown", "overlap", "trend", "compare")


@pytest.fixture
def week():
    later = {"started_at": START + timedelta(days=1), "app_version": "2"}
    return snapshot_of(
        [
            root(usd=1, app_version="1"),
            root(usd=2, **later),
            root(usd=4, synthetic_traffic=True),
            root(usd=8, completed=False),
            root(usd=16, scenario="support", user_id="dana.k@example.com"),
        ]
    )


@pytest.mark.parametrize("question", QUESTIONS)
def test_every_table_and_chart_names_its_filter_and_what_it_left_out(week, question):
    answer = getattr(week, question)(where={"scenario": "a"})
    title = answer.chart().to_dict()["title"]
    for shown in (repr(answer), " ".join(["".join(title["text"]), *title["subtitle"]])):
        assert "where scenario" in shown
        assert "1 synthetic trace ($4.00)" in shown
        assert "1 trace outside the filter ($16.00)" in shown
        assert ("1 unfinished trace ($8.00)" in shown) == (question != "costs")


def test_spend_counts_unfinished_traces(week):
    assert week.costs(None).to_pandas().spend_usd[0] == 27
    assert week.costs(None, all_traces=True).to_pandas().spend_usd[0] == 31


@pytest.mark.parametrize("where", [{"user_id": "dana.k@example.com"}, _.user_id == "dana.k@example.com"])
def test_a_filter_shows_no_personal_value(week, where):
    tails = week.tails(where=where)
    assert "user_id" in tails.title
    assert "dana" not in repr(tails) + tails.chart().to_json()


def test_an_unknown_scenario_gets_the_nearest_and_those_there_are(week):
    with pytest.raises(te.TraceevalError, match=r"did you mean `support`\? There are: a, support"):
        week.tails(where={"scenario": "Suport"})
    assert "has the scenario suport" in repr(week.tails(where={"scenario_in": ["a", "suport"]}))


def test_amounts_work_in_pandas(week):
    assert week.costs().to_pandas().spend_usd.quantile(0.5) == 13.5
    amounts = week.roots.to_pandas().cost_usd
    assert (amounts.quantile(0.5), amounts.sum()) == (4, Decimal(31))


def paid(trace, id, usd, **fields):
    said = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m", "gen_ai.usage.cost": usd}
    return otlp.span(trace, id, 1, said, ms=10, **fields)


@pytest.mark.parametrize("five_dollars", [paid("lost", 2, "5"), paid("whole", 3, "5", at=90 * 60_000)])
def test_spend_holds_a_call_with_no_root_or_out_of_reach(five_dollars):
    spans = [otlp.span("whole", 1), paid("whole", 2, "0.01"), five_dollars]
    costs = te.connect(otlp.write("spans.jsonl", spans), span_margin="1h").snapshot().costs(None)
    assert costs.rows.spend_usd[0] == Decimal("5.01")
    assert costs.by_model().rows[["model", "spend_usd"]].to_numpy().tolist() == [["m", Decimal("5.01")]]


def releases(*versions):
    return snapshot_of(
        root(100 * (day + 1), started_at=START + timedelta(days=day), prompt_version=version)
        for day, version in enumerate(versions)
        for _ in range(80)
    )


def test_the_baseline_came_first_however_it_is_spelt():
    change = releases("f3a9c1e", "2b7d0aa").compare("prompt_version", metrics="latency_ms", levels="p50")
    assert change.title.startswith("Change from prompt_version f3a9c1e to 2b7d0aa")
    assert list(change.rows[["verdict", "relative"]].iloc[0]) == ["higher", 1]


def test_of_many_versions_the_newest_two_are_compared_and_the_rest_counted():
    week = releases("c", "b", None, "a")
    change = week.compare()
    assert change.title.startswith("Change from prompt_version b to a")
    assert "80 traces with another prompt_version; 80 traces with no prompt_version" in repr(change)
    assert week.compare("prompt_version", candidate="b").title.startswith("Change from prompt_version c to b")


def test_with_one_version_the_earlier_traces_are_compared_with_the_later():
    change = releases("a", "a").compare(metrics="latency_ms", levels="p50")
    assert list(change.rows[["baseline", "candidate"]].iloc[0]) == [100, 200]
    assert "the earlier are compared with the later" in repr(change)


@pytest.fixture
def source():
    spans = [otlp.span(day, 1, at=day * 86_400_000, name="GET /a/7") for day in range(1, 11)]
    return te.connect(otlp.write("spans.jsonl", [*spans, otlp.span(10, 2, 1, at=10 * 86_400_000 + 5000)]))


def test_a_length_is_counted_back_from_the_newest_trace(source):
    assert source.snapshot("3d").summary().title.startswith("3 traces, 2026-06-08T12:00:01Z to")
    earlier = source.snapshot("7d", "36h")
    assert earlier.summary().title == "5 traces, 2026-06-04T12:00:01Z to 2026-06-10T00:00:01Z"
    assert "root span's name" in repr(earlier.tails())
    with pytest.raises(te.TraceevalError, match="or a length such as 7d"):
        source.snapshot("last week")


def test_an_empty_window_gets_the_dates_that_the_source_has(source):
    dates = "from 2026-06-02 to 2026-06-11"
    assert dates in repr(source.snapshot("2025-06-01", "2025-06-08").costs())
    with pytest.raises(te.TraceevalError, match=dates):
        source.snapshot("2027-01-01")


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_column_may_have_the_name_of_a_figure(week, question):
    names = [*getattr(week, question)(by=None).rows.columns, "traces", "weight", "label", "g"]
    answer = getattr(week, question)(by={name: _.scenario for name in names if name != "day"})
    assert answer.rows.columns.is_unique
    assert all("a" in set(answer.rows[name]) for name in answer.by if name != "day")
    assert answer.chart().to_dict()["params"][0]["value"][0][0] in "as"

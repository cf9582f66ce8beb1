import json
from datetime import UTC, datetime
from random import Random

import pandas as pd
import pytest

import traceeval as te
from tests import otlp
from tests.contracts.conftest import cli  # noqa: F401
from traceeval.analyses.why import sample

EMAIL = "olivia.reyes@example.com"


def request(n, tool_ms=100, model="gpt-4o", usd=0.01, **labels):
    """Six an hour. A tool, then a call of about a second, then 10 ms of the root's own."""
    origin, call_ms = otlp.MIDNIGHT + n * otlp.HOUR // 6, Random(n).randint(900, 1100)
    values = {"app.scenario": "ask"} | {key.replace("_", ".", 1): value for key, value in labels.items()}
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "lookup"}
    chat = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model, "cost.amount": usd}
    return [
        otlp.span(n + 1, 1, None, values, origin=origin, ms=tool_ms + call_ms + 10, name="POST /ask"),
        otlp.span(n + 1, 2, 1, tool, origin=origin, ms=tool_ms),
        otlp.span(n + 1, 3, 1, chat | {"billing.call_id": f"c{n}"}, origin=origin, at=tool_ms, ms=call_ms),
    ]


def snapshot(traces):
    return te.connect(otlp.write("t.jsonl", (span for trace in traces for span in trace))).snapshot()


def incident():
    """Four days, with a slow tool from 06:00 to 10:00 on the third."""
    return snapshot(request(n, 5000 if 54 <= n // 6 < 58 else 100) for n in range(576))


def named(why, kind="segment"):
    rows = why.to_pandas()
    return list(rows[rows.kind == kind][["column", "value"]].itertuples(index=False, name=None))


def test_an_incident_is_one_segment_and_its_step_has_the_extra_time():
    week = incident()
    why = week.why(tail="p97")
    rows = why.to_pandas()
    assert named(why) == [("hour", "2026-06-03 06:00 to 2026-06-03 10:00")]
    assert (rows.tail_share[0], rows.traffic_share[0], rows.step[0]) == (1, 24 / 576, "lookup")
    assert (why.segments[0].since, rows.value[1], rows.extra[1]) == (
        datetime(2026, 6, 3, 6, tzinfo=UTC), "lookup", pytest.approx(4900),
    )  # fmt: skip
    latencies = week.roots.execute().set_index("trace_id").end_to_end_latency_ms
    tail = latencies[latencies >= why.findings[0].cut]
    assert rows.tail_mean.sum() == pytest.approx(tail.mean())
    assert set(rows.trace_ids[0]) <= set(tail.index)
    for shown in (repr(why), why._repr_html_(), why.to_markdown()):
        assert "from 2026-06-03 06:00 to 2026-06-03 10:00 UTC are 4.2% of the traffic" in shown
    assert "the tool lookup" in why.chart().to_json()


def test_a_large_population_is_sampled_and_says_so(monkeypatch):
    week = incident()
    monkeypatch.setattr(sample, "MOST_TRACES", 350)
    monkeypatch.setattr(sample, "MOST_SPANS", 200)
    why = week.why()
    assert sum("from a seeded sample" in note for note in why.notes) == 2
    assert why.segments[0].traffic_share == pytest.approx(24 / 576, rel=0.2)
    assert (named(why)[0][0], named(why, "step")[0]) == ("hour", ("tool", "lookup"))
    pd.testing.assert_frame_equal(why.to_pandas(), week.why().to_pandas())


def test_even_traffic_empty_traffic_and_wrong_arguments():
    week = snapshot(request(n) for n in range(300))
    assert "nothing stands out" in week.why().sentences[0]
    assert "there is no tail" in repr(week.why(metric="cost_usd"))
    assert "too few traces" in repr(week.why(where={"trace_id_in": [otlp.hex_id(n) for n in (1, 2, 3)]}))
    assert "no clear change" in repr(week.compare().why())
    for why in (week.why(where={"latency_ms_gte": 9000}), week.why(metric="reasoning_tokens")):
        assert why.to_pandas().empty
        assert "No trace" in repr(why)
        assert "Nothing stands out" in why.chart().to_json()
    assert list(week.why("day").to_pandas().day.unique()) == ["2026-06-01", "2026-06-02", "2026-06-03"]
    for wrong, message in (({"tail": "p10"}, "p50 or above"), ({"metric": "cost"}, "not a column")):
        with pytest.raises(te.TraceevalError, match=message):
            week.why(**wrong)


def test_a_costly_user_is_found_and_never_shown():
    week = snapshot(
        request(n, usd=0.5, user_id=EMAIL) if n % 16 == 0 else request(n, user_id=f"u_{n % 40}")
        for n in range(480)
    )
    why = week.why(metric="cost_usd")
    assert (named(why), named(why, "step")) == ([("user_id", EMAIL)], [("model", "gpt-4o")])
    assert why.to_pandas().extra[1] == pytest.approx(0.49)
    grouped = week.why("user_id", where={"user_id": EMAIL})
    compared = week.compare("user_id", "u_1", EMAIL).why(metric="cost_usd")
    for each in (why, grouped, compared):
        shown = [repr(each), each._repr_html_(), each.to_markdown(), each.chart().to_json(), *each.sentences]
        assert not [text for text in shown if "olivia" in text]


def test_weights_scale_the_shares_and_the_means():
    # A sampler kept every slow trace, and a tenth of the quick ones.
    slow = (request(n, 5000, prompt_version="v2") for n in range(0, 300, 5))
    quick = (
        request(n, 200 if n % 5 < 3 else 20, SampleRate=4 + 12 * (n % 5 < 3)) for n in range(300) if n % 5
    )
    week = snapshot([*slow, *quick])
    why = week.why(tail="p98")
    assert why.to_pandas().traffic_share[0] == pytest.approx(60 / 2460)
    assert week.why(weighted=False).to_pandas().traffic_share[0] == pytest.approx(60 / 300)
    roots = week.roots.execute().rename(columns={"end_to_end_latency_ms": "ms"})
    typical = roots[roots.ms <= week.tails().to_pandas().p50[0]]
    mean = typical.ms @ typical.sample_weight / typical.sample_weight.sum()
    assert why.to_pandas().typical_mean.sum() == pytest.approx(mean)


def test_a_trace_of_which_a_sampler_left_the_root_is_no_quick_step_and_no_segment():
    traces = [request(n, 5000 if n % 19 == 0 else 100) for n in range(380)]
    for n, trace in enumerate(traces):
        if n % 19 and n % 7:
            trace[0].attributes["traceeval.summary"] = "roots"
            del trace[1:]
    why = snapshot(traces).why()
    assert named(why) == []
    assert why.to_pandas().set_index("value").typical_mean["lookup"] == pytest.approx(100)
    assert any("only the root of 308 traces" in note for note in why.notes)


def test_joined_columns_make_segments_and_metrics():
    week = snapshot(request(n, 5000 if n % 19 == 0 else 100) for n in range(380))
    ids = [otlp.hex_id(n + 1) for n in range(380)]
    pages = [40.5 + n if n % 19 == 0 else n % 7 for n in range(380)]
    joined = week.with_columns(pd.DataFrame({"trace_id": ids, "pages": pages}))
    assert named(joined.why())[0][0] == "pages"
    assert joined.why(metric="pages").findings[0].cut == 40.5
    flags = pd.DataFrame({"trace_id": ids, "escalated": [n % 19 == 0 for n in range(380)]})
    assert named(week.with_columns(flags[5:]).why()) == [("escalated", "true")]
    # Only the slow traces were labelled, so having a label sets nothing apart.
    labels = pd.DataFrame({"trace_id": ids[::19], "verdict": ["good", "bad"] * 10})
    assert named(week.with_columns(labels).why()) == []


def test_a_fallback_is_not_blamed_for_the_failure_before_it():
    traces = [request(n, model="gpt-4o-mini" if n % 19 == 0 else "gpt-4o") for n in range(380)]
    for trace in traces[::19]:
        trace[1].attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4o"}
        trace[1].status = "error"
        trace[1].duration_ns += 4000 * otlp.MS
        trace[0].duration_ns += 4000 * otlp.MS
        trace[2].start_ns += 4000 * otlp.MS
    why = snapshot(traces).why()
    assert (named(why), named(why, "step")[0]) == ([], ("failed_call", "gpt-4o"))


def test_a_change_is_split_among_steps_and_names_the_new_version():
    week = snapshot(
        request(n, 900 if n >= 288 else 100, prompt_version=f"v{1 + (n >= 288)}") for n in range(576)
    )
    rows = week.compare("prompt_version").why().to_pandas()
    assert rows.loc[0, ["value", "baseline_mean", "candidate_mean"]].tolist() == [
        "lookup", pytest.approx(100), pytest.approx(900),
    ]  # fmt: skip
    means = week.tails("prompt_version", metrics="latency_ms").to_pandas()["mean"]
    assert rows.change.sum() == pytest.approx(means[1] - means[0])
    why = week.source.snapshot(until="2026-06-03").compare(week.source.snapshot("2026-06-03")).why()
    assert named(why) == [("prompt_version", "v2")]
    assert "longer on average" in why.sentences[0]
    assert "less on average" in week.compare("prompt_version", "v2", "v1").why("p95").sentences[0]


def test_a_segment_that_was_always_slow_does_not_account_for_a_change():
    week = snapshot(request(n, 5000 if n % 16 == 0 else 100, user_id=f"u_{n % 16}") for n in range(576))
    assert (named(week.why()), named(week.compare().why())) == ([("user_id", "u_0")], [])


def test_the_command(cli):  # noqa: F811
    incident()
    for options in (["--tail", "p97"], ["--at", "2026-06-03", "--tail", "p95"]):
        code, out, err = cli("why", "t.jsonl", *options, "--format", "jsonl")
        rows = [list(json.loads(line).values())[:4] for line in out.splitlines()]
        assert (code, "associations" in err) == (0, True)
        assert rows[:2] == [
            ["ask", "segment", "hour", "2026-06-03 06:00 to 2026-06-03 10:00"],
            ["ask", "step", "tool", "lookup"],
        ]
    assert "there is no tail" in cli("why", "t.jsonl", "--metric", "cost_usd")[1]
    assert cli("why", "t.jsonl", "--at", "2026-06-03", "--on", "day")[0] == 2

from decimal import Decimal

import pytest

import traceeval as te
from tests.otlp import hex_id, span, write
from traceeval.charts import save_chart
from traceeval.errors import TraceevalError

EMAIL = "ann.lee@example.com"


def snapshot(spans):
    return te.connect(write("spans.jsonl", list(spans))).snapshot()


def test_marks_the_counted_spans_and_masks_what_it_shows():
    asked = {"input.value": "x " * 195 + EMAIL, "output.value": f"Sent to {EMAIL}"}
    usage = {"gen_ai.operation.name": "chat", "gen_ai.usage.cost": "0.5"}
    week = snapshot(
        [
            span("t", 1, None, asked | {"app.scenario": "a"}, name=f"mail {EMAIL}"),
            span("t", 2, 1, usage, at=10, ms=500, name="wrapper"),
            *[span("t", 3, 2, usage, at=20, ms=400, name="chat")] * 2,
            span("t", 4, 1, at=15, ms=5, name="beside", status="error"),
            *(span("t", 5, 6, at=30, name="loop"), span("t", 6, 5, at=31, name="loop")),
            span("slower", 1, None, asked | {"app.user_data.deleted": True}, ms=5000),
        ]
    )
    trace = week.trace(hex_id("t").upper())
    assert list(trace.rows.name[1:]) == ["wrapper", "chat", "beside", "loop", "loop"]
    assert list(trace.rows.depth) == [0, 1, 2, 1, 0, 1]
    assert trace.rows[trace.rows.counted][["name", "cost_usd"]].to_numpy().tolist() == [
        ["chat", Decimal("0.5")]
    ]
    for shown in (
        repr(trace),
        trace._repr_html_(),
        trace.chart().to_json(),
        save_chart(trace.chart(), "t.svg").read_text(),
    ):
        assert "ann.lee" not in shown and "EMAIL_1" in shown
    assert "Output: Sent to <EMAIL_1>" in repr(trace)

    assert week.trace(where={"scenario_in": "a"}).trace_id == hex_id("t")
    assert week.trace().trace_id == hex_id("slower")
    assert "Sent to" not in repr(week.trace())
    with pytest.raises(TraceevalError, match="has that id"):
        week.trace("' OR 1")
    with pytest.raises(TraceevalError, match="There are: a, span"):
        week.trace(where={"scenario_in": "b"})


def test_shows_tokens_and_why_a_call_failed_unless_the_user_was_deleted():
    usage = {
        "gen_ai.operation.name": "chat",
        "gen_ai.usage.input_tokens": 1200,
        "gen_ai.usage.output_tokens": 85,
    }
    raised = [("exception", {"exception.type": "RateLimitError", "exception.message": f"{EMAIL} is over"})]
    week = snapshot(
        span(name, n, parent, attributes, **fields)
        for name in ("kept", "gone")
        for n, parent, attributes, fields in (
            (1, None, {"app.user_data.deleted": name == "gone"}, {}),
            (2, 1, usage, {"ms": 500, "status": "error", "events": raised}),
        )
    )
    kept, gone = (week.trace(hex_id(name)) for name in ("kept", "gone"))
    for shown in (repr(kept), save_chart(kept.chart(), "t.svg").read_text()):
        assert all(part in shown for part in ("1,200 in, 85 out", "failed: RateLimitError", hex_id("kept")))
        assert EMAIL not in shown
    assert "RateLimitError" not in repr(gone) + gone.chart().to_json() + gone.to_pandas().to_csv()


def test_a_deep_trace_of_5000_spans_makes_a_small_chart():
    roles = [{"gen_ai.operation.name": name} for name in ("chat", "execute_tool")]
    steps = [
        span("t", n, n - 1, roles[n % 2], at=n * 10, ms=1 + n % 9, name=f"step {n}") for n in range(2, 5001)
    ]
    trace = snapshot([span("t", 1, ms=50_000), *steps]).trace()
    assert len(trace.rows) == 5000
    assert len(trace.chart().to_json()) < 200_000
    assert "all 5,000 spans" in save_chart(trace.chart(), "t.svg").read_text()

import math
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import traceeval as te
from tests import otlp
from tests.analyses.roots import root, snapshot_of
from traceeval.analyses.costs import UNATTRIBUTED


def call(trace, id, model, usd=None, state=None, **fields):
    said = {"billing.call_id": f"{trace}{id}", "gen_ai.request.model": model, "gen_ai.operation.name": "chat"}
    said |= {"gen_ai.usage.cost": usd} if usd else {}
    said |= {"cost.accounting_state": state} if state else {}
    return otlp.span(trace, id, 1, said, **{"ms": 100} | fields)


@pytest.fixture
def week():
    def top(trace, total=None):
        return otlp.span(
            trace, 1, None, {"app.scenario": "a"} | ({"llm.observed_cost_usd": total} if total else {})
        )

    spans = [
        *(top("plain"), call("plain", 2, "big", "1"), call("plain", 3, "small", "0.25", "estimated")),
        *(
            top("retried"),
            call("retried", 2, "big", "2", status="error"),
            call("retried", 3, "big", "4", at=200),
        ),
        *(top("partial"), call("partial", 2, "small", "8"), call("partial", 3, "big")),
        *(top("unknown"), call("unknown", 2, "big")),
        *(top("more", "48"), call("more", 2, "big", "16")),
        *(top("less", "64"), call("less", 2, "small", "100")),
    ]
    return te.connect(otlp.write("spans.jsonl", spans)).snapshot()


def test_spend_by_group_model_and_state_agree(week):
    costs = week.costs()
    (row,) = costs.to_pandas().itertuples()
    assert (row.n, row.n_partial, row.n_unknown, row.spend_usd) == (5, 1, 1, Decimal("127.25"))
    assert (row.retry_share, row.top_1pct_share) == pytest.approx((4 / 127.25, 64 / 127.25))
    models = costs.by_model().to_pandas().set_index("model")
    assert models.spend_usd.to_dict() == {"big": 23, "small": Decimal("8.25"), UNATTRIBUTED: 96}
    assert models.calls_unknown.to_dict() == {"big": 2, "small": 0, UNATTRIBUTED: 0}
    states = costs.by_state().rows.set_index("state").spend_usd.to_dict()
    assert states == {
        "billed": 31,
        f"billed {UNATTRIBUTED}": 96,
        "estimated": Decimal("0.25"),
        "unknown": None,
    }
    assert "unknown cost: 1; partly known: 1" in repr(costs.by_model())


def test_cost_states_leave_a_part_out_everywhere(week):
    for state, spend, retried in (("billed", 127, 4 / 127), ("estimated", Decimal("0.25"), 0)):
        costs = week.costs(cost_states=[state])
        assert (costs.rows.spend_usd[0], costs.rows.retry_share[0]) == (spend, pytest.approx(retried))
        assert costs.by_model().rows.spend_usd.sum() == costs.by_state().rows.spend_usd.sum() == spend


amounts = st.none() | st.decimals(0, 1000, places=12)


@settings(max_examples=10)
@given(
    st.lists(st.tuples(st.sampled_from(["a", "", None]), amounts, st.integers(1, 90)), min_size=1),
    st.booleans(),
)
def test_agrees_with_plain_arithmetic_and_a_weight_is_a_repeat(traces, as_weights):
    roots = (
        [root(1, usd, name, sample_weight=float(times)) for name, usd, times in traces]
        if as_weights
        else [root(1, usd, name) for name, usd, times in traces for _ in range(times)]
    )
    costs = snapshot_of(roots).costs()
    assert ("weighted" in repr(costs)) == as_weights
    for row in costs.rows.itertuples():
        own = row.scenario if isinstance(row.scenario, str) else None
        known = sorted(
            usd for name, usd, times in traces for _ in range(times) if name == own and usd is not None
        )
        if not known:
            assert row.spend_usd is None
        elif total := sum(known):
            assert row.spend_usd == (pytest.approx(total) if as_weights else total)
            assert row.top_1pct_share == pytest.approx(
                float(sum(known[-math.ceil(len(known) / 100) :]) / total)
            )
            assert row.mean_usd == pytest.approx(float(total / len(known)))
            assert math.isnan(row.retry_share)


def test_traces_with_no_cost_are_not_called_absent():
    assert "Traces of unknown cost: 1" in repr(snapshot_of([root()]).costs().by_model())


def test_a_total_with_no_calls_is_not_attributed():
    split = snapshot_of([root(usd=2), root(usd=3), root(scenario="b")]).costs().by_model()
    assert split.rows[["scenario", "model", "spend_usd", "share"]].to_numpy().tolist() == [
        ["a", UNATTRIBUTED, 5, 1]
    ]

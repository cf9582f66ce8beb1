import io
import json
import re
from decimal import Decimal
from xml.etree import ElementTree

import altair as alt
import ibis
import numpy as np
import pandas as pd
import pytest
import vl_convert
from scipy.stats import binomtest

from tests.analyses.roots import root, snapshot_of, traffic
from traceeval.charts import save_chart
from traceeval.contracts.funnel import Funnel, Strata
from traceeval.errors import TraceevalError

ODD_NAMES = [
    "поддержка",
    "</script><b>x",
    "a.b[0]'\"\\",
    "constructor",
    "datum.x, 1\n\x00",
    "ann.lee@example.com",
    None,
]


def every_chart(week, **traces):
    tails = week.tails(**traces)
    return {
        "tail": tails.chart(),
        "threshold": tails.chart(threshold="2s"),
        "distribution": tails.chart("cost_usd", 0.01),
        **{
            name: getattr(week, name)(**traces).chart() for name in ("costs", "breakdown", "overlap", "trend")
        },
        "compare": week.compare(week, **traces).chart(),
    }


def drawn(chart, version="5.8"):
    """The texts of a chart, by the oldest Vega-Lite at hand, which is nearest to JupyterLab's."""
    svg = vl_convert.vegalite_to_svg(chart.to_dict(), vl_version=version)
    assert not re.search("NaN|undefined|Infinity", svg)
    return list(ElementTree.fromstring(svg).itertext())


def table(chart):
    (text,) = chart.to_dict()["datasets"].values()
    return pd.read_csv(io.StringIO(text))


def test_charts_are_valid_and_labels_stay_masked_text():
    for name, chart in every_chart(snapshot_of(traffic(ODD_NAMES))).items():
        assert isinstance(chart, alt.TopLevelMixin)
        assert "ann.lee" not in json.dumps(chart.to_dict(validate=True))
        assert {*ODD_NAMES[:4], "<EMAIL_1>", "(no scenario)"} <= set(drawn(chart)), name


@pytest.mark.parametrize(
    "roots",
    [[root(1234, "0.02")], [root(0, 0)], [root(5), root(900)], []],
    ids=["one", "zero", "no cost", "none"],
)
def test_thin_data_gives_a_chart_or_says_why_not(roots):
    week = snapshot_of(roots)
    for name, chart in every_chart(week).items():
        assert any(text == "a" or text.startswith("No ") for text in drawn(chart)), name
    for result in (
        week.costs(None),
        week.costs().by_state(),
        week.breakdown(None),
        week.overlap(None),
        week.trend(),
    ):
        assert "nan" not in repr(result).split()


def test_500_scenarios_with_long_names_stay_small_and_say_what_is_left_out():
    names = [f"сценарий {'ж' * 200} {n}" for n in range(500)]
    roots = [*traffic(names[:40], each=500, days=90), *traffic(names[40:], each=3)]
    for name, chart in every_chart(snapshot_of(roots)).items():
        assert len(chart.to_json(validate=False, ensure_ascii=True)) < 200_000, name
        assert "of 500 groups" in " ".join(chart.title["subtitle"]), name


def test_the_curve_and_its_band_are_exact():
    roots = list(traffic("a", each=3000))
    values = np.array([each["end_to_end_latency_ms"] for each in roots])
    rows = table(snapshot_of(roots).tails().chart(threshold=4321))
    points = rows.dropna(subset="x")
    assert len(points) > 50
    for point in points.itertuples():
        assert point.n == (values >= point.x).sum()
        interval = binomtest(int(point.n), 3000).proportion_ci()
        assert (point.share, point.low, point.high) == pytest.approx((point.n / 3000, *interval), rel=1e-3)
    assert rows.label.dropna().item() == f"≥ 4.321 s: {(values >= 4321).mean() * 100:.3g}%"


@pytest.mark.parametrize("weight", [None, 3.0])
def test_the_distribution_holds_every_known_amount(weight):
    amounts = ["0.000000000001", "0.0099", "0.01", "0.0125", "50000000", None]
    chart = snapshot_of([root(usd=each, sample_weight=weight) for each in amounts]).tails().chart("cost_usd")
    bars = table(chart)
    assert dict(zip(bars.x, bars.share, strict=True)) == {1e-12: 0.2, 0.008: 0.2, 0.01: 0.4, 8e6: 0.2}
    assert "1 with no known value" in chart.title["subtitle"][0]


def test_thresholds_by_group_and_from_a_contract():
    week = snapshot_of(traffic("abc"))
    contract = week.derive("x", latency={"a": 700, "b": 900}, cost={"a": "0.001"}, combine="or")
    for threshold in (contract, {"a": 700, "b": "0.9s"}):
        assert table(week.tails().chart(threshold=threshold)).dropna(subset="cut").cut.tolist() == [700, 900]
    assert table(week.tails().chart("cost_usd", contract)).cut.dropna().tolist() == [0.001]
    with pytest.raises(TraceevalError, match="is a value"):
        week.tails().chart(threshold="p99")


def test_funnel_and_strata():
    lines = [
        {"rule": "window", "removed": 0, "remaining": 1200},
        {"rule": "slow", "removed": 1200, "remaining": 0},
    ]
    assert "0  (−1,200)" in drawn(Funnel("x-v1", lines).chart())
    strata = [{"stratum": f"s={n}", "candidates": n, "quota": 70, "sampled": min(n, 70)} for n in range(100)]
    assert {"70 of 99", "60 of 60, 10 short"} <= set(drawn(Strata("x-v1", strata).chart()))
    assert "No trace is selected." in drawn(Strata("x-v1", []).chart())


def test_saving_and_showing_need_no_network(workspace):
    chart = snapshot_of(traffic(ODD_NAMES[:2])).costs().chart()
    assert save_chart(chart, "new/c.PNG").read_bytes().startswith(b"\x89PNG")
    page = save_chart(chart, "c.html").read_text()
    assert "<b>x" not in page and "<script src" not in page
    with pytest.raises(TraceevalError, match=r"\.png, \.svg or \.html"):
        save_chart(chart, "c.gif")
    with pytest.raises(TraceevalError, match="cannot be written"):
        save_chart(chart, "c.html/c.svg")
    assert set(chart._repr_mimebundle_()[0]) == {
        "application/vnd.vegalite.v5+json",
        "image/png",
        "text/plain",
    }
    assert (alt.renderers.active, alt.theme.active) == ("default", "default")


@pytest.mark.parametrize("metric", ["latency_ms", "cost_usd"])
def test_every_step_of_the_picker_is_what_its_contract_selects(metric):
    chosen = list(traffic("a", each=300, environment="production"))
    others = [
        {"environment": "staging"},
        {"deleted_user_data": True},
        {"eval_eligible": False},
        {"scenario": "b"},
    ]
    picker = snapshot_of(chosen + [chosen[0] | other for other in others]).pick("slow", "a", metric)
    column = "billed_cost_usd" if metric == "cost_usd" else "end_to_end_latency_ms"
    for step in picker.steps.itertuples():
        selected = [each for each in chosen if (each[column] or 0) >= step.value]
        assert step.traces == len(selected)
        assert step.spend_usd == sum(each["billed_cost_usd"] or 0 for each in selected)
    step = picker.steps.iloc[40]
    picker.value = step.value + Decimal("1e-13")
    contract = picker.contract()
    assert (contract.evidence["selected"], contract.evidence["thresholds"][0]["value"]) == (
        step.traces,
        step.value,
    )
    assert any(f"selects {step.traces} of" in text for text in drawn(picker.chart()))
    assert len(json.dumps(picker._repr_mimebundle_(), default=len)) < 50_000


def test_the_picker_has_one_state_and_takes_a_value_as_people_write_it():
    picker = snapshot_of(traffic("a")).pick("slow", "a", where={"scenario": "a"})
    picker.value = "2s"
    first = picker.widget.step
    picker.widget._handle_custom_msg({"step": 3}, [])  # what the browser sends
    assert picker.value == picker.steps.value[3]
    picker.value = 2000
    assert picker.widget.step == first
    assert picker.widget.drawing["readings"][first] in repr(picker)
    assert picker.contract().where["latency_ms_gte"] == picker.value <= 2000
    for wrong in ("p99", None, float("nan")):
        with pytest.raises(TraceevalError, match="not a threshold"):
            picker.value = wrong
    with pytest.raises(TraceevalError, match="as rules"):
        snapshot_of(traffic("a")).pick("slow", where=ibis._.outcome == "success")


@pytest.mark.parametrize("count", [1, 4, 6, 13])
def test_a_chart_fits_a_laptop_also_with_long_names(count):
    names = [f"the support assistant with retrieval, on route {n}" for n in range(count)]
    for name, chart in every_chart(snapshot_of(traffic(names, each=60))).items():
        svg = ElementTree.fromstring(vl_convert.vegalite_to_svg(chart.to_dict()))
        assert int(svg.get("width")) <= 840, name


def test_long_names_are_told_apart_wherever_they_differ():
    long = "route of the support assistant with retrieval"
    names = [*(f"{long} {end}" for end in ("eu", "us")), *(f"{long} {n} {long}" for n in ("one", "two"))]
    for name, chart in every_chart(snapshot_of(traffic(names))).items():
        text = "".join(drawn(chart))
        assert all(part in text for part in ("retrieval eu", "retrieval us", " one ", " two ")), name


def test_a_panels_name_is_parted_between_words():
    names = ["BedrockRuntime.InvokeModelWithStream", "x" * 40, *"abc"]
    texts = drawn(snapshot_of(traffic(names, each=20)).trend().chart())
    assert {"BedrockRuntime.", "InvokeModelWithStream", "x" * 20, "a"} <= set(texts)

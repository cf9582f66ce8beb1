"""Tables as people read them."""

import io
import re
from decimal import Decimal

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from traceeval.display.results import Result
from traceeval.display.units import in_units

MILLISECONDS = {"ms": 1, "s": 1000, "min": 60_000, "h": 3_600_000}


@pytest.mark.parametrize(
    ("value", "metric", "text"),
    [
        (0.25, "a_ms", "0.25 ms"),
        (850.4, "a_ms", "850 ms"),
        (999.7, "a_ms", "1 s"),
        (-16_000, "a_ms", "-16 s"),
        (150_000, "a_ms", "2.5 min"),
        (float("nan"), "a_ms", "–"),
        (0, "a_usd", "$0.00"),
        (0.5, "a_usd", "$0.50"),
        (Decimal("0.000000000001"), "a_usd", "$0.000000000001"),
        (12345.678, "a_usd", "$12,345.68"),
        (None, "a_usd", "–"),
        (7.25001, "kept_percent", "7.3%"),
        (0.004, "percent_of_today", "0.004%"),
        (12345, "tokens", "12,345"),
    ],
)
def test_units(value, metric, text):
    assert in_units(value, metric) == text


@given(st.decimals(0, 10**9, places=3))
def test_a_time_reads_back_to_three_digits_or_exactly(value):
    def read(text):
        number, unit = text.split()
        return Decimal(number) * MILLISECONDS[unit]

    assert read(in_units(value, "a_ms", exact=True)) == value
    assert abs(read(in_units(value, "a_ms")) - value) <= value / 200


def test_people_get_units_and_the_main_figures_first_and_machines_do_not():
    rows = pd.DataFrame(
        {
            "metric": ["end_to_end_latency_ms", "cost_usd"],
            "n_partial": [0, 0],
            "n_unknown": [0, 2],
            "p99": [8234.0, 0.01234],
            "spend_usd": [Decimal("1.005"), None],
            "share": ["5.0%", "–"],
        }
    )
    result, stream = Result("", rows, ["Set `<pricing>`."]), io.StringIO()
    assert result.to_markdown().splitlines()[:4] == [
        "| metric | p99 | spend | share | n_unknown |",
        "| :-- | --: | --: | --: | --: |",
        r"| latency | 8.23 s | \$1.00 | 5.0% | 0 |",
        r"| cost | \$0.0123 | – | – | 2 |",
    ]
    assert re.findall("<code>(.*)</code>", result.to_html()) == ["&lt;pricing&gt;"]
    result.write(stream, "csv")
    assert stream.getvalue().splitlines()[1] == "end_to_end_latency_ms,0,0,8234,1.005,5.0%"


def test_a_threshold_is_exact_and_sizes_align_right():
    rows = pd.DataFrame({"latency_ms_gte": [29358], "cost_usd_gte": [Decimal("0.03888")], "size": ["2.3 MB"]})
    assert Result("", rows).to_markdown().splitlines() == [
        "| latency ≥ | cost ≥ | size |",
        "| --: | --: | --: |",
        r"| 29.358 s | \$0.03888 | 2.3 MB |",
    ]

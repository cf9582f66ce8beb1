from datetime import datetime
from decimal import ROUND_HALF_UP, Decimal, localcontext
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from traceeval.clickhouse.embedded import local
from traceeval.clickhouse.steps import Steps
from traceeval.common.window import nanoseconds
from traceeval.errors import TraceevalError
from traceeval.pricing import check_prices, find_prices
from traceeval.pricing.pinning import pin
from traceeval.rollup.prices import in_dollars

at = datetime.fromisoformat
PLAIN = "models: [{model: m, input_mtok: 1, cache_read_mtok: 0.10, output_mtok: 4}]"


def test_cached_tokens_are_inside_the_input(written, estimates):
    calls = [
        {"model": "m", "input_tokens": 10_500, "cache_read_tokens": 10_000},
        {"model": "m", "input_tokens": 100, "cache_read_tokens": 80, "cache_write_tokens": 20},
        {"model": "m", "input_tokens": 0, "output_tokens": 100, "reasoning_tokens": 90},
        {"model": "m", "input_tokens": 0, "output_tokens": 0},
    ]
    assert estimates(written(PLAIN), calls) == [Decimal("0.0015"), Decimal("0.000028"), Decimal("0.0004"), 0]


def test_impossible_counts_are_unknown(written, estimates):
    counts = [
        {"input_tokens": None},
        {"input_tokens": None, "output_tokens": 5},
        {"input_tokens": -1},
        {"output_tokens": -1},
        {"cache_read_tokens": -1},
        {"cache_write_tokens": -1},
        {"input_tokens": 100, "cache_read_tokens": 101},
        {"input_tokens": 100, "cache_read_tokens": 60, "cache_write_tokens": 60},
        {"input_tokens": 2**63 - 1},
        {"output_tokens": 2**63 - 1},
        {"cache_read_tokens": -(2**63), "cache_write_tokens": -(2**63)},
    ]
    table = written("models: [{model: m, input_mtok: 1, output_mtok: 4, tiers: [{above: 9, input_mtok: 2}]}]")
    assert estimates(table, [{"model": "m", **count} for count in counts]) == [None] * len(counts)


def test_amounts_are_rounded_not_truncated(written, estimates):
    table = written("models: [{model: m, input_mtok: 0.0000001}, {model: big, input_mtok: 1000000}]")
    calls = [{"model": "m", "input_tokens": n} for n in (4, 5, 25)] + [
        {"model": "big", "input_tokens": 10**12}
    ]
    assert estimates(table, calls) == [0, Decimal("1e-12"), Decimal("3e-12"), 10**12]


def test_the_newest_entry_in_force_applies_wherever_it_stands(written, estimates):
    table = written("""
models:
  - {model: m, since: 2026-07-01, input_mtok: 3}
  - {model: m, since: 2026-06-01, hours: 22:00-06:00, input_mtok: 1}
  - {model: m, since: 2026-06-01, input_mtok: 2}
""")
    moments = {
        "1969-12-31T23:00Z": None,
        "2026-05-31T23:59:59.999Z": None,
        "2026-06-01T00:00Z": 1,
        "2026-06-01T06:00Z": 2,
        "2026-06-01T21:59:59.999Z": 2,
        "2026-06-01T22:00Z": 1,
        "2026-07-01T00:00Z": 3,
    }
    assert estimates(table, [{"model": "m", "at": at(text)} for text in moments]) == list(moments.values())


def test_the_narrowest_entry_applies(written, estimates):
    table = written("""
models:
  - {model: GPT-4o-mini*, input_mtok: 1}
  - {model: gpt-4o*, input_mtok: 2}
  - {model: gpt-4o, provider: Azure, input_mtok: 3}
  - {model: "*", provider: vllm, input_mtok: 0}
  - {model: claude, provider: anthropic, input_mtok: 5}
""")
    pairs = {
        ("openai", "gpt-4o-mini-2024-07-18"): 1,
        ("", "openai/gpt-4o"): 2,
        ("openai.chat", "openai/gpt-4o"): 2,
        ("az.ai.openai", "gpt-4o"): 3,
        ("vllm", "qwen3-8b"): 0,
        ("", "vllm/qwen3-8b"): 0,
        ("anthropic.messages", "claude"): 5,
        ("langchain", "claude"): 5,
        ("aws.bedrock", "claude"): None,
        ("openai", "o3"): None,
        ("", "o3"): None,
    }
    assert estimates(table, [{"provider": p, "model": m} for p, m in pairs]) == list(pairs.values())


def test_own_rates_lie_over_the_catalogue(estimates):
    Path("ours.yml").write_text("""
models:
  - {model: gpt-4o, provider: openai, since: 2026-06-02, input_mtok: 2}
  - {model: gpt-4o-mini, provider: openai-gateway, input_mtok: 7}
  - {model: gpt-4o-mini, provider: litellm, input_mtok: 8}
""")
    pin("v1", Path("contracts"), add=Path("ours.yml"))
    calls = [
        {"provider": "openai.responses", "model": "gpt-4o-2024-08-06"},
        {"provider": "", "model": "gpt-4o"},
        {"provider": "openai", "model": "gpt-4o", "at": at("2026-06-01T00:00Z")},
        {"provider": "azure", "model": "gpt-4o"},
        {"provider": "openai", "model": "gpt-4o-mini"},
        {"provider": "openai-gateway", "model": "gpt-4o-mini"},
        {"provider": "litellm", "model": "gpt-4o-mini"},
    ]
    found = estimates(find_prices("v1", Path("contracts")), calls)
    assert found == [2, 2, Decimal("2.5"), Decimal("2.5"), Decimal("0.15"), 7, 8]


@settings(max_examples=10)
@given(st.lists(st.text("a'\"\\%{}?[]:\n\0Ә$ ", max_size=8), min_size=1, max_size=20))
def test_a_models_name_stays_text(written, estimates, endings):
    table = written("models: [{model: 'm[1]?*', input_mtok: 1}]")
    calls = [{"model": start + ending} for ending in endings for start in ("m[1]?", "m1a")]
    assert estimates(table, calls) == [1, None] * len(endings)


def converted(table, rows):
    amounts, currencies, moments = zip(*rows, strict=True)
    columns = {
        "span_key": range(len(rows)),
        "written_amount": pa.array(amounts, pa.decimal128(38, 12)),
        "currency": ["" if currency == "USD" else currency for currency in currencies],
        "start_ns": [nanoseconds(at(moment)) for moment in moments],
    }
    pq.write_table(pa.table(columns), "amounts.parquet")
    steps = Steps(local())
    with steps.batch():
        spans = in_dollars(steps, local().parquet([Path("amounts.parquet").absolute()]), table)
        return spans.order_by("span_key").dollars.to_pyarrow().to_pylist()


EXCHANGE = """
exchange_rates:
  - {currency: eur, since: 2026-06-03, usd_per_unit: 1.10}
  - {currency: EUR, since: 2026-06-01, usd_per_unit: 1.08}
  - {currency: KZT, units_per_usd: 521.37}
"""


def test_exchange_rates_are_dated(written):
    rows = {
        (2, "USD", "2020-01-01T00:00Z"): 2,
        (2, "EUR", "2026-05-31T23:59Z"): None,
        (2, "EUR", "2026-06-01T00:00Z"): Decimal("2.16"),
        (2, "EUR", "2026-06-03T00:00Z"): Decimal("2.2"),
        (None, "EUR", "2026-06-03T00:00Z"): None,
        (10**12 - 1, "EUR", "2026-06-03T00:00Z"): Decimal("1099999999998.9"),
        (2, "GBP", "2026-06-03T00:00Z"): None,
    }
    assert converted(written(EXCHANGE), list(rows)) == list(rows.values())
    assert converted(written(PLAIN), list(rows)) == [2] + [None] * 6


@settings(max_examples=10)
@given(st.lists(st.decimals(0, 10**9, places=12), min_size=1, max_size=50))
def test_conversion_is_exact(written, amounts):
    with localcontext(prec=60):
        wanted = [
            (amount / Decimal("521.37")).quantize(Decimal("1e-12"), ROUND_HALF_UP) for amount in amounts
        ]
    assert (
        converted(written(EXCHANGE), [(amount, "KZT", "2026-06-01T00:00Z") for amount in amounts]) == wanted
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("models: [{model: m}]", "no rate"),
        ("models: [{input_mtok: 1}]", "model` is missing"),
        ("models: [{model: m, input_mtk: 1}]", "did you mean `input_mtok`"),
        ("models: [{model: m, input_mtok: -1}]", "input_mtok"),
        ("models: [{model: m, input_mtok: .nan}]", "input_mtok"),
        ("models: [{model: m, input_mtok: true}]", "input_mtok"),
        ("models: [{model: m, input_mtok: $2}]", "input_mtok"),
        ("models: [{model: m, input_mtok: 0,5}]", "models.0.5"),
        ("models: [{model: m, input_mtok: 1, since: 01/06/2026}]", "as 2026-06-01"),
        ("models: [{model: m, input_mtok: 1, hours: 9-17}]", "as 16:30-00:30"),
        ("models: [{model: 're:(', input_mtok: 1}]", "regular expression"),
        ("models: [{model: m, input_mtok: 1, tiers: [{above: 5}, {above: 5}]}]", "same `above`"),
        ("models: [{model: m, input_mtok: 1}, {model: M, input_mtok: 2}]", "m is listed twice"),
        ("exchange_rates: [{currency: EUR}]", "either"),
        ("exchange_rates: [{currency: EUR, usd_per_unit: 0}]", "usd_per_unit"),
        ("exchange_rates: [{currency: usd, usd_per_unit: 2}]", "needs no exchange rate"),
    ],
)
def test_an_unclear_table_is_refused(text, message):
    Path("rates.yml").write_text(text)
    with pytest.raises(TraceevalError, match=f"rates.yml.*{message}"):
        check_prices("rates.yml")

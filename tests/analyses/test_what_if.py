import random
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from genai_prices import Usage, calc_price

import traceeval as te
from tests import otlp
from traceeval.charts import save_chart

CHEAP = "models:\n  - {model: gpt-4o, input_mtok: 1, output_mtok: 2}\n"


def listed(model, input_tokens, output_tokens, cached=0):
    usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, cache_read_tokens=cached)
    return calc_price(usage, model, genai_request_timestamp=datetime(2026, 6, 1, tzinfo=UTC)).total_price


def snapshot(*calls, total=None):
    """Each call is a trace of its own: its model, its input and output tokens, and what else it says."""
    spans = []
    for n, (model, input_tokens, output_tokens, more) in enumerate(calls, 1):
        said = {"gen_ai.operation.name": "chat", "gen_ai.system": "openai", "gen_ai.request.model": model}
        counts = {"gen_ai.usage.input_tokens": input_tokens, "gen_ai.usage.output_tokens": output_tokens}
        top = {"llm.observed_cost_usd": total} if total else {}
        spans += [
            otlp.span(n, 1, None, top),
            otlp.span(n, 2, 1, said | more | (counts if input_tokens else {})),
        ]
    return te.connect(otlp.write("spans.jsonl", spans)).snapshot()


def test_another_model_and_cached_share_cost_what_the_catalogue_says():
    draw = random.Random(1)
    models = ["gpt-4o", "gpt-4o-2024-08-06", "gpt-4.1"]
    calls = [(draw.choice(models), draw.randint(1, 150_000) * 2, draw.randint(1, 900), {}) for _ in range(30)]
    costs = snapshot(*calls).costs(None)
    assert list(costs.by_model().rows.model.sort_values()) == ["gpt-4.1", "gpt-4o"]

    moved = costs.what_if(models={"gpt-4o": "claude-sonnet-4-5"})
    (row,) = moved.rows.itertuples()
    assert row.spend_usd == sum(listed(*call[:3]) for call in calls)
    assert row.what_if_usd == sum(
        listed(model if model == "gpt-4.1" else "claude-sonnet-4-5", *tokens) for model, *tokens, _ in calls
    )
    assert (row.calls_repriced, row.calls_kept) == (sum(call[0] != "gpt-4.1" for call in calls), 0)
    assert "The same tokens" in repr(moved)
    assert "what if" in save_chart(moved.chart(), "what-if.svg").read_text()

    cached = costs.what_if(cached_share="50%").rows.what_if_usd[0]
    assert cached == sum(listed(*call[:3], call[1] // 2) for call in calls)


def test_another_table_reprices_an_instrumentors_estimate_and_keeps_what_it_cannot_price():
    Path("cheap.yml").write_text(CHEAP)
    week = snapshot(
        ("gpt-4o", 1_000_000, 1_000_000, {"operation.cost": 12.5}),
        ("gpt-4o", None, None, {"gen_ai.usage.cost": "7"}),
        ("gpt-4.1", 10, 10, {"gen_ai.usage.cost": "100"}),
    )
    answer = week.costs(None).what_if(pricing="cheap.yml")
    (row,) = answer.rows.itertuples()
    assert (row.spend_usd, row.what_if_usd, row.calls_kept) == (Decimal("119.5"), 110, 2)
    assert "Kept at today's cost: 2 calls" in repr(answer)
    assert "instrumentor's own estimate: 3" in repr(week.source.snapshot(pricing="cheap.yml").costs())


def test_a_call_with_no_cost_today_is_named_unless_a_total_holds_it():
    own = ("our-finetune", 1_000_000, 0, {})
    answer = snapshot(own).costs(None).what_if({"our-finetune": "gpt-4o"})
    assert "$2.50 of the change is for 1 call whose cost today is not known" in repr(answer)
    (row,) = snapshot(own, total="9").costs(None).what_if({"our-finetune": "gpt-4o"}).rows.itertuples()
    assert (row.what_if_usd, row.calls_kept) == (9, 1)


def test_bad_input_is_named():
    costs = snapshot(("gpt-4o", 10, 10, {})).costs()
    for asked, message in (
        ({}, "what is to differ"),
        ({"models": {"gpt4o": "gpt-4o-mini"}}, "did you mean `gpt-4o`"),
        ({"models": {"gpt-4o": "no-such-model"}}, "no rate for no-such-model"),
        ({"models": "gpt-4o-mini"}, "what replaces what"),
        ({"cached_share": 60}, "like 0.6 or 60%"),
        ({"pricing": "none"}, "needs rates"),
    ):
        with pytest.raises(te.TraceevalError, match=message):
            costs.what_if(**asked)

"""Examples of the rules for calls, where a plausible other answer is wrong."""

from decimal import Decimal

import pytest

from tests.otlp import hex_id, span
from tests.rollup.rolling import part, roll

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "large"}
AGENT = {"gen_ai.operation.name": "invoke_agent"}
TOKENS = {"gen_ai.usage.input_tokens": 100, "gen_ai.usage.output_tokens": 20}
ACCOUNT = {"billing.call_id": "a"}
FIVE_CENTS = Decimal("0.05")


def cost(amount, state=None):
    return {"cost.amount": amount} | ({"cost.accounting_state": state} if state else {})


# Each case: spans under a root 1 as (id, parent, attributes, options), and the columns that they must give.
CASES = {
    "an inner span's state describes its own amount, not the account's": (
        [(2, 1, ACCOUNT | cost(0.05), {}), (3, 2, CHAT | cost(0.04, "estimated"), {})],
        {"cost_state": "billed", "billed_cost_usd": FIVE_CENTS, "estimated_cost_usd": None},
    ),
    "an inner span that does not know the cost leaves the account's": (
        [(2, 1, ACCOUNT | cost(0.05), {}), (3, 2, CHAT | {"cost.accounting_state": "unknown"}, {})],
        {"cost_state": "billed", "total_cost_usd": FIVE_CENTS},
    ),
    "the outermost copy stands even when its amount is broken": (
        [(2, 1, ACCOUNT | cost(-1), {}), (3, 2, ACCOUNT | cost(0.04), {})],
        {"cost_state": "unknown", "billed_cost_usd": None},
    ),
    "an account's cached state explains an inner zero": (
        [(2, 1, ACCOUNT | {"cost.accounting_state": "cached"}, {}), (3, 2, CHAT | cost(0), {})],
        {"cost_state": "cached", "total_cost_usd": 0},
    ),
    "an agent span with its call's response id does not hide that call's time": (
        [
            (2, 1, AGENT | cost(0.05) | {"gen_ai.response.id": "x"}, {"ms": 900}),
            (3, 2, CHAT | TOKENS | {"gen_ai.response.id": "x"}, {"at": 100, "ms": 300}),
        ],
        {"model_calls": 1, "model_latency_ms": 300, "total_cost_usd": FIVE_CENTS},
    ),
    "a wrapper between a failure and its retry does not hide the retry": (
        [
            (2, 1, CHAT, {"ms": 100, "status": "error"}),
            (3, 1, AGENT | cost(0.05), {"at": 200, "ms": 500}),
            (4, 3, CHAT | TOKENS, {"at": 210, "ms": 400}),
        ],
        {"model_calls": 2, "retry_count": 1, "used_fallback": False},
    ),
    **{
        f"{asked} fails and {answered} answers": (
            [
                (2, 1, {"gen_ai.request.model": asked}, {"ms": 100, "status": "error"}),
                (3, 1, {"gen_ai.response.model": answered}, {"at": 200}),
            ],
            {"retry_count": 1, "used_fallback": fell_back},
        )
        for asked, answered, fell_back in [
            ("gpt-4o", "gpt-4o-2024-08-06", False),
            ("gpt-4o", "gpt-4o-mini-2024-07-18", True),
            ("openai/gpt-4", "gpt-4-0613", False),
            ("claude-3-5-haiku-latest", "claude-3-5-haiku-20241022", False),
            ("claude-sonnet-4", "claude-sonnet-4-5-20250929", True),
        ]
    },
    "equal tokens and times are still two calls": (
        [(2, 1, CHAT | TOKENS | cost(0.05), {}), (3, 1, CHAT | TOKENS | cost(0.05), {})],
        {"model_calls": 2, "input_tokens": 200, "total_cost_usd": 2 * FIVE_CENTS, "model_latency_ms": 1000},
    ),
    "an amount is rounded, not cut": (
        [(2, 1, CHAT | cost(0.019999999999999997), {})],
        {"total_cost_usd": Decimal("0.02")},
    ),
    "a cost that only the parent has covers its children": (
        [(2, 1, AGENT | cost(0.05), {}), (3, 2, CHAT | TOKENS, {}), (4, 2, CHAT | TOKENS, {})],
        {"model_calls": 2, "cost_state": "estimated", "total_cost_usd": FIVE_CENTS},
    ),
    **{
        f"a cost of {amount} makes its call unknown and leaves the other": (
            [(2, 1, CHAT | ACCOUNT | cost(0.05), {}), (3, 1, CHAT | TOKENS | cost(amount), {})],
            {"cost_state": "unknown", "total_cost_usd": None, "billed_cost_usd": FIVE_CENTS},
        )
        for amount in (-0.01, float("nan"), float("inf"), "n/a", "-", "1e400", "0,05", True, 0)
    },
}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    spans = [
        span(name, id, parent, attributes, **options)
        for name, (tree, _) in CASES.items()
        for id, parent, attributes, options in [(1, None, {}, {}), *tree]
    ]
    return roll(spans, folder=tmp_path_factory.mktemp("calls"))


@pytest.mark.parametrize("name", CASES)
def test_calls(rows, name):
    expected = CASES[name][1]
    assert part(rows[hex_id(name)], expected) == expected

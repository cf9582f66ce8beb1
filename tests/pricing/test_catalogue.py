"""A pinned table, evaluated in ClickHouse, against genai-prices' own calculation."""

from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Decimal
from random import Random

import pytest
from genai_prices import Usage, calc_price
from genai_prices import types as listed
from genai_prices.data import providers
from hypothesis import given, settings
from hypothesis import strategies as st

JUNE = datetime(2026, 6, 3, 12, tzinfo=UTC)
TICK = timedelta(microseconds=1)
MODELS = [(provider, model) for provider in providers for model in provider.models]


def names(clause):
    match clause:
        case listed.ClauseOr(parts) | listed.ClauseAnd(parts):
            return [name for part in parts for name in names(part)]
        case listed.ClauseEquals(text):
            return [text]
        case listed.ClauseStartsWith(text):
            return [text, f"{text}-20260105", f"{text}-tts"]
        case listed.ClauseEndsWith(text) | listed.ClauseContains(text):
            return [text, f"x-{text}"]
    return []


def conditional(model):
    return model.prices if isinstance(model.prices, list) else [listed.ConditionalPrice(prices=model.prices)]


def moments(model):
    """Both sides of every change of price."""
    constraints = [price.constraint for price in conditional(model)]
    days = [c.start_date for c in constraints if isinstance(c, listed.StartDateConstraint)]
    daily = [c for c in constraints if isinstance(c, listed.TimeOfDateConstraint)]
    clocks = [time(tzinfo=UTC), *(clock for c in daily for clock in (c.start_time, c.end_time))]
    edges = [datetime.combine(day, clock) for day in days or [JUNE.date()] for clock in clocks]
    return [*edges, *(edge - TICK for edge in edges)]


def sizes(model):
    """Both sides of every tier."""
    rates = [rate for price in conditional(model) for rate in vars(price.prices).values()]
    starts = {tier.start for rate in rates if isinstance(rate, listed.TieredPrices) for tier in rate.tiers}
    return [1234, *(start + step for start in sorted(starts) for step in (0, 1))]


def usage(random, size):
    read = random.choice([0, random.randint(0, size)])
    output = random.choice([0, random.randint(1, 9000), random.randint(1, 9000)])
    return {
        "input_tokens": size,
        "cache_read_tokens": read,
        "cache_write_tokens": random.choice([0, random.randint(0, size - read)]),
        "output_tokens": output,
        "reasoning_tokens": random.randint(0, output),
    }


def expected(call):
    """The package's price, except that usage with no rate is unknown where the package says free."""
    tokens = {key.replace("reas", "output_reas"): n for key, n in call.items() if key.endswith("tokens")}
    with suppress(LookupError):
        price = calc_price(
            Usage(**tokens),
            call["model"],
            provider_id=call["provider"] or None,
            genai_request_timestamp=call["at"],
        )
        rates = price.model_price
        by_tokens = rates.input_mtok is not None and (
            rates.output_mtok is not None or not call["output_tokens"]
        )
        if by_tokens or rates.requests_kcount is not None:
            return price.total_price.quantize(Decimal("1e-12"), ROUND_HALF_UP)
    return None


def disagreements(calls, found):
    return [
        (call, cost, want)
        for call, cost in zip(calls, found, strict=True)
        if cost != (want := expected(call))
    ]


def test_every_model_at_every_date_hour_and_tier(pinned, snapshot_costs):
    random = Random(0)
    calls = [
        {
            "provider": provider.id,
            "model": [*names(model.match), model.id][0],
            "at": at,
            **usage(random, size),
        }
        for provider, model in MODELS
        for at in moments(model)
        for size in sizes(model)
    ]
    found = snapshot_costs(pinned, calls)
    assert disagreements(calls, found)[:3] == []
    assert sum(cost is not None for cost in found) > 0.8 * len(calls) > len(MODELS)


def test_every_alias_and_fallback(pinned, snapshot_costs):
    random = Random(1)
    sellers = {
        p.id: [p.id, *(o.id for o in providers if p.id in (o.fallback_model_providers or ()))]
        for p in providers
    }
    calls = [
        {"provider": seller, "model": name, "at": JUNE, **usage(random, 5000)}
        for provider, model in MODELS
        for seller in sellers[provider.id]
        for name in {*names(model.match), model.id.upper()}
    ]
    calls.sort(key=lambda call: (call["provider"], call["model"]))
    # Ours also reads "provider/model" and Bedrock ids, which the package may not find.
    wrong = [row for row in disagreements(calls, snapshot_costs(pinned, calls)) if row[2] is not None]
    assert wrong[:3] == []


@settings(max_examples=15)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(MODELS),
            st.datetimes(datetime(2023, 1, 1), datetime(2028, 1, 1), timezones=st.just(UTC)),  # noqa: DTZ001
            st.integers(1, 3_000_000),
            st.randoms(use_true_random=False),
        ),
        min_size=1,
        max_size=40,
    )
)
def test_any_mix_of_calls(pinned, estimates, drawn):
    calls = [
        {
            "provider": provider.id,
            "model": [*names(model.match), model.id][0],
            "at": at,
            **usage(random, size),
        }
        for (provider, model), at, size, random in drawn
    ]
    assert disagreements(calls, estimates(pinned, calls)) == []


SONNET_ON_BEDROCK = "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
SPELLINGS = [
    ("openai.responses", "gpt-4o-2024-08-06", "openai", "gpt-4o"),
    (" OpenAI ", "GPT-4o", "openai", "gpt-4o"),
    ("", "gpt-4.1-mini-20250414", "openai", "gpt-4.1-mini"),
    ("langchain", "gpt-4o", "openai", "gpt-4o"),
    ("", "openai/gpt-4o", "openai", "gpt-4o"),
    ("openai", "openai/gpt-4o", "openai", "gpt-4o"),
    ("litellm", "openrouter/openai/gpt-4o", "openrouter", "openai/gpt-4o"),
    ("az.ai.openai", "gpt-4o", "azure", "gpt-4o"),
    ("azure.ai.openai", "phi-4", "azure", "phi-4"),
    ("Anthropic", "claude-sonnet-4-5", "anthropic", "claude-sonnet-4-5"),
    ("anthropic.messages", "claude-haiku-4-5", "anthropic", "claude-haiku-4-5"),
    ("aws.bedrock", SONNET_ON_BEDROCK, "aws", SONNET_ON_BEDROCK),
    ("amazon-bedrock", SONNET_ON_BEDROCK, "aws", SONNET_ON_BEDROCK),
    ("strands-agents", SONNET_ON_BEDROCK, "aws", SONNET_ON_BEDROCK),
    ("", f"bedrock/{SONNET_ON_BEDROCK}", "aws", SONNET_ON_BEDROCK),
    ("gcp.vertex_ai", "gemini-2.5-pro", "google", "gemini-2.5-pro"),
    ("vertex_ai", "publishers/google/models/gemini-2.5-pro", "google", "gemini-2.5-pro"),
    ("gcp.gemini", "models/gemini-2.5-flash", "google", "gemini-2.5-flash"),
    ("gcp.vertex.agent", "gemini-2.5-flash", "google", "gemini-2.5-flash"),
    ("gcp.vertex.agent", "openai/gpt-4o", "openai", "gpt-4o"),
    ("", "mistral/mistral-small-latest", "mistral", "mistral-small-latest"),
    ("groq.chat", "llama-3.3-70b-versatile", "groq", "llama-3.3-70b-versatile"),
    ("x_ai", "grok-3", "x-ai", "grok-3"),
]


@pytest.mark.parametrize(("provider", "model", "seller", "name"), SPELLINGS)
def test_instrumentors_spellings(pinned, estimates, provider, model, seller, name):
    tokens = {"input_tokens": 1842, "output_tokens": 516}
    price = calc_price(Usage(**tokens), name, provider_id=seller, genai_request_timestamp=JUNE)
    assert estimates(pinned, [{"provider": provider, "model": model, **tokens}]) == [price.total_price]


def test_with_no_provider_the_models_maker_is_taken(pinned, estimates):
    makers = ("openai", "anthropic", "google", "deepseek", "x-ai", "mistral", "cohere", "zhipuai")
    sold = [(provider.id, model.id) for provider, model in MODELS if provider.id in makers]
    calls = [{"provider": "", "model": model, "at": JUNE, **usage(Random(2), 5000)} for _, model in sold]
    found = estimates(pinned, calls)
    # The package cannot tell the maker by these names, so it is told.
    own = ("text-embedding-3-", "text-embedding-ada-", "chatgpt-", "codex-", "ft:gpt-", "embed-v", "rerank-v")
    for call, (maker, model) in zip(calls, sold, strict=True):
        call["provider"] = maker if model.startswith(own) else ""
    assert disagreements(calls, found) == []


def test_what_is_not_listed_is_unknown(pinned, estimates):
    calls = [
        {"provider": "openai", "model": "no-such-model"},
        {"provider": "openai", "model": ""},
        {"provider": "ollama", "model": "deepseek-r1"},
        {"provider": "", "model": "ollama/deepseek-r1"},
        {"provider": "vllm", "model": "openai/gpt-oss-120b"},
        {"provider": "cerebras", "model": "qwen-3-coder-480b"},
        {"provider": "openai", "model": "text-embedding-3-small", "output_tokens": 5},
    ]
    assert estimates(pinned, calls) == [None] * len(calls)
    assert estimates(pinned, calls[:1]) == [None]
    assert estimates(pinned, [{"model": "text-embedding-3-small", "provider": "openai"}]) == [Decimal("0.02")]

"""Service tiers, batches, kinds of token and other makers' models, from spans, against genai-prices."""

from datetime import UTC, datetime
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path
from random import Random

from genai_prices import Usage, calc_price

from tests.pricing.test_catalogue import JUNE, MODELS, conditional, names, sizes, usage
from traceeval.pricing.pinning import pin
from traceeval.schema.columns import PRICE_TERMS

# Each kind of token, and the count that it is a part of.
PARTS = {
    "input_audio_tokens": "input_tokens",
    "input_image_tokens": "input_tokens",
    "cache_write_1h_tokens": "cache_write_tokens",
    "output_audio_tokens": "output_tokens",
    "output_image_tokens": "output_tokens",
}
PLAIN = {"provider": "openai", "at": JUNE, "input_tokens": 5000, "output_tokens": 700}
LATER = datetime(2028, 1, 1, tzinfo=UTC)


def packages_price(call):
    counts = {
        key.replace("reas", "output_reas"): count
        for key, count in call.items()
        if key.endswith(("tokens", "searches")) and count is not None
    }
    price = calc_price(
        Usage(**counts),
        call["model"],
        provider_id=call["provider"],
        genai_request_timestamp=call["at"],
        price_context={term: call[term] for term in PRICE_TERMS if term in call},
    )
    return price.total_price.quantize(Decimal("1e-12"), ROUND_HALF_UP)


def disagreements(calls, costs):
    found = zip(calls, costs, map(packages_price, calls), strict=True)
    return [(call, cost, wanted) for call, cost, wanted in found if cost != wanted][:5]


def call_of(provider, model, **more):
    return PLAIN | {"provider": provider.id, "model": [*names(model.match), model.id][0]} | more


def start(price):
    day = getattr(price.constraint, "start_date", None)
    return datetime(day.year, day.month, day.day, tzinfo=UTC) if day else JUNE


def test_every_term_of_every_model_on_each_of_its_dates(pinned, snapshot_costs):
    random, calls = Random(3), []
    for provider, model in MODELS:
        for variant in model.price_variants or ():
            rates = model.get_prices(LATER)
            if variant.when.keys() <= set(PRICE_TERMS) and None not in (rates.input_mtok, rates.output_mtok):
                days = {at for at in (*map(start, conditional(model)), LATER) if at > start(variant)}
                calls += [
                    call_of(provider, model, at=at, **usage(random, size), **variant.when)
                    for at in sorted({start(variant), *days})
                    for size in sizes(model)
                ]
    assert len(calls) > 500
    assert disagreements(calls, snapshot_costs(pinned, calls)) == []


def test_every_kind_of_token_that_a_model_has_a_rate_for(pinned, snapshot_costs):
    random, calls = Random(4), []
    for provider, model in MODELS:
        rates = model.get_prices(LATER)
        if None in (rates.input_mtok, rates.output_mtok):
            continue
        own = [name for name in PARTS if getattr(rates, name.replace("tokens", "mtok")) is not None]
        counts = [{name: random.randint(1, 300) for name in own}] if own else []
        if rates.cache_audio_read_mtok is not None:
            counts += [{"input_audio_tokens": 900, "cache_read_tokens": 800, "cache_audio_read_tokens": 500}]
        if rates.web_searches_kcount is not None:
            counts += [{"web_searches": 3}]
        terms = [each.when for each in model.price_variants or () if each.when == {"processing": "batch"}]
        calls += [
            call_of(provider, model, at=LATER, input_tokens=size, **count, **when)
            | {"cache_write_tokens": 400 if "cache_write_1h_tokens" in count else None}
            for count in counts
            for size in sizes(model)
            for when in ({}, *terms[:1])
        ]
    assert {name for call in calls for name in call} >= {*PARTS, "cache_audio_read_tokens", "web_searches"}
    assert disagreements(calls, snapshot_costs(pinned, calls)) == []


def test_tokens_whose_rate_is_the_models_ordinary_one(pinned, snapshot_costs):
    gemini = {"provider": "google", "model": "gemini-2.5-pro", "input_audio_tokens": 3000}
    calls = [
        {"model": "gpt-4o", "input_image_tokens": 3000, "cache_read_tokens": 4000},
        {"model": "gpt-4o", "input_audio_tokens": 0, "output_audio_tokens": 0, "web_searches": 0},
        {"model": "gpt-image-1", "input_image_tokens": 3000, "output_image_tokens": 700},
        {"model": "gpt-4o-mini-tts", "output_audio_tokens": 700},
        {"provider": "google", "model": "gemini-2.5-flash-tts", "output_audio_tokens": 700},
        gemini | {"cache_read_tokens": 4000},
        gemini | {"processing": "batch", "at": LATER},
    ]
    calls = [PLAIN | call for call in calls]
    assert disagreements(calls, snapshot_costs(pinned, calls)) == []


def test_what_changes_the_price_and_has_no_rate_is_unknown(pinned, snapshot_costs):
    claude = {"provider": "anthropic", "model": "claude-sonnet-4-5"}
    calls = [
        {"model": "gpt-4o", "service_tier": "flex"},
        {"model": "gpt-5", "service_tier": "scale"},
        {"model": "gpt-5", "service_tier": "flex", "speed": "fast"},
        {"model": "gpt-5", "service_tier": "flex", "provider": "azure"},
        claude | {"service_tier": "priority"},
        claude | {"speed": "fast"},
        {"model": "gpt-4o-audio-preview", "input_audio_tokens": 10},
        {"model": "gpt-4o-audio-preview", "output_audio_tokens": 10},
        {"model": "gpt-5-image", "output_image_tokens": 10},
        {"model": "gpt-4o", "cache_write_tokens": 10, "cache_write_1h_tokens": 10},
        {"model": "gpt-4", "web_searches": 1},
        # The span does not say how much of the audio or of the images was cached.
        {"model": "gpt-realtime", "input_audio_tokens": 900, "cache_read_tokens": 800},
        {"model": "gpt-realtime", "input_image_tokens": 900, "cache_read_tokens": 800},
        # A part that is more than its whole.
        {"model": "gpt-audio", "input_audio_tokens": 5001},
        claude | {"cache_write_tokens": 10, "cache_write_1h_tokens": 11},
    ]
    calls = [PLAIN | call for call in calls]
    costs = snapshot_costs(pinned, calls)
    assert [call for call, cost in zip(calls, costs, strict=True) if cost is not None] == []
    plain = [{key: call[key] for key in (*PLAIN, "model")} for call in calls]
    assert disagreements(plain, snapshot_costs(pinned, plain)) == []


def test_terms_as_providers_spell_them(pinned, snapshot_costs):
    gpt = {"provider": "openai", "model": "gpt-5", "output_tokens": 0}
    claude = gpt | {"provider": "anthropic", "model": "claude-sonnet-4-5", "input_tokens": 10**5}
    cases = [
        *((gpt | {"service_tier": tier}, "1.25") for tier in ("default", "auto", "NOT_GIVEN", "")),
        (gpt | {"service_tier": " Flex"}, "0.625"),
        (claude | {"service_tier": "standard", "speed": "standard"}, "0.3"),
        (claude | {"service_tier": "batch"}, "0.15"),
    ]
    assert snapshot_costs(pinned, [call for call, _ in cases]) == [Decimal(cost) for _, cost in cases]


def test_a_discount_reaches_back_only_as_far_as_the_rate_that_it_is_off(pinned, snapshot_costs):
    # The catalogue dates this batch rate from October. The standard rate last changed on 13 March.
    call = {"provider": "anthropic", "model": "claude-opus-4-6", "processing": "batch", "output_tokens": 0}
    calls = [call | {"at": datetime(2026, 3, day, tzinfo=UTC)} for day in (12, 13)]
    assert snapshot_costs(pinned, calls) == [None, Decimal("2.5")]


def test_an_embedding_needs_no_output_count_and_no_provider(pinned, snapshot_costs):
    sellers = {"text-embedding-3-small": "openai", "voyage-3": "voyageai", "gemini-embedding-001": "google"}
    calls = [
        PLAIN | {"provider": seller, "model": model, "operation": "embeddings", "output_tokens": None}
        for model, seller in sellers.items()
    ]
    costs = snapshot_costs(pinned, calls + [call | {"provider": ""} for call in calls])
    assert disagreements(calls * 2, costs) == []


def test_another_makers_model_behind_openais_client(pinned, snapshot_costs):
    sold = {
        "gemini-2.5-flash": ("google", "gemini-2.5-flash"),
        "claude-sonnet-4-5": ("anthropic", "claude-sonnet-4-5"),
        "deepseek-chat": ("deepseek", "deepseek-chat"),
        "grok-3": ("x-ai", "grok-3"),
        "anthropic/claude-haiku-4-5": ("anthropic", "claude-haiku-4-5"),
        "meta-llama/llama-3.3-70b-instruct": ("openrouter", "meta-llama/llama-3.3-70b-instruct"),
    }
    own = ["deepseek-r1:8b", "deepseek-r1:latest", "ollama/deepseek-r1", "llama-3.3-70b", "house-1"]
    costs = snapshot_costs(pinned, [PLAIN | {"model": model} for model in (*sold, *own)])
    calls = [PLAIN | {"provider": seller, "model": model} for seller, model in sold.values()]
    assert costs == [*map(packages_price, calls), *[None] * len(own)]


def test_a_teams_rates_for_terms_and_kinds_of_token(snapshot_costs):
    Path("ours.yml").write_text("""
models:
  - {model: gpt-5, input_mtok: 1, output_mtok: 8}
  - {model: gpt-5, when: {service_tier: Priority}, input_mtok: 3}
  - {model: gpt-4o, when: {service_tier: batch}, input_mtok: 0.5}
  - {model: voice, input_mtok: 1, input_audio_mtok: 9}
  - {model: "deepseek-r1:8b", input_mtok: 0}
""")
    cases = [
        ({"model": "gpt-5", "service_tier": "priority", "output_tokens": 10**6}, 11),
        ({"model": "gpt-5", "service_tier": "flex"}, None),  # the public discount is off the public rate
        ({"model": "gpt-4o", "processing": "batch"}, Decimal("0.5")),
        ({"model": "gpt-4o"}, Decimal("2.5")),
        ({"model": "voice", "input_audio_tokens": 500_000}, 5),
        ({"model": "deepseek-r1:8b"}, 0),
    ]
    calls = [{"provider": "openai", "output_tokens": 0} | call for call, _ in cases]
    table = pin("v1", Path("contracts"), add=Path("ours.yml"))
    assert snapshot_costs(table, calls) == [cost for _, cost in cases]

"""Counting each real model call once, by the rules in docs/counting.md."""

from decimal import Decimal
from types import SimpleNamespace
from typing import Any

from traceeval.clickhouse import MONEY, TIMESTAMP, arrays, const, fn, is_in, struct, when
from traceeval.clickhouse.items import NOWHERE, Items, Runs, item
from traceeval.rollup.forest import Forest
from traceeval.rollup.usage import (
    BARE_ZERO,
    BILLED,
    CACHED,
    COVERED,
    DISOWNED,
    ESTIMATED,
    LOCAL,
    NONE,
    TOKENS,
    UNKNOWN,
    Prices,
    hashed,
)
from traceeval.schema.spans import ROLES, filled, is_absent, valid_duration

# Named values of each item of one list.
Fields = SimpleNamespace
NO_COST = Decimal(NONE)


def or_null(number: Any) -> Any:
    return when(number >= 0, number, None)


def has_role(role: Any, *names: str) -> Any:
    return is_in(role, [ROLES.index(name) for name in names])


def count_calls(spans: Items, span: Fields, forest: Forest, prices: Prices | None) -> tuple[Items, Fields]:
    """A trace's calls in order of start.

    `spans` are its distinct call-like spans, and `forest` links each to its nearest such ancestor.
    """
    runs, merged = _merge(*_parts(spans, span, forest))
    calls = runs.take(None, order_by=struct(start=merged.start, id=merged.span_id))
    call = Fields(**{name: calls.of(value) for name, value in vars(merged).items()})
    _price(calls, call, prices)
    _mark_retries(calls, call)
    return calls, call


def _parts(spans: Items, span: Fields, forest: Forest) -> tuple[Items, Fields]:
    """The spans that have a say in a call, call by call and with the best account first."""
    has_id = span.billing != 0
    owner = spans.once(when(has_id, span.billing, spans.at(span.billing, forest.nearest(has_id))))
    # All zeros is what instrumentors write when a stream reported no usage.
    has_tokens = (span.input > 0) | (span.output > 0)
    amount_below = forest.has_below(span.amount >= 0)
    counts_tokens = spans.once(has_tokens & (has_id | ~forest.has_below(has_tokens)))
    counts_cost = spans.once(((span.amount >= 0) | (span.state >= CACHED)) & (has_id | ~amount_below))
    covers = (counts_tokens | counts_cost) & (owner == 0) & ~amount_below

    # An answer replayed from an application's cache repeats the response id of the call that made it.
    response = spans.once(when((span.response != 0) & (span.state != CACHED), span.response, span.key))
    owned = spans.take((owner != 0) & spans.is_first(when(owner != 0, response, 0)))
    same_response = item(arrays.positions(spans.array(response), owned.array(owned.of(response))))
    sharer = owned.at(owned.of(owner), same_response)
    call = spans.once(when(owner != 0, owner, sharer != 0, sharer, fn("bitNot", response)))

    # Wrappers that only repeat their children drop out.
    parts = spans.take(
        (owner != 0) | forest.is_leaf | counts_tokens | counts_cost,
        order_by=struct(call=call, inner=~has_id, depth=span.depth, id=span.span_id),
    )
    marks = {
        "call": call,
        "has_id": has_id,
        "is_leaf": forest.is_leaf,
        "counts_tokens": counts_tokens,
        "counts_cost": counts_cost,
        "covered": (forest.nearest(covers) > 0) | (amount_below & ~has_id),
        "response": hashed(call, response),
    }
    return parts, Fields(**{name: parts.of(value) for name, value in (vars(span) | marks).items()})


def _merge(parts: Items, part: Fields) -> tuple[Runs, Fields]:
    """One call from its parts: the account's word stands, and the others fill in what it lacks."""
    calls = Runs(parts, part.call)
    account = calls.first(True)
    has_id = parts.at(part.has_id, account)

    def once_per_response(counts: Any) -> Any:
        return parts.once(
            counts & (part.has_id | parts.is_first(when(counts & ~part.has_id, part.response, 0)))
        )

    def first(value: Any, test: Any) -> Any:
        return value if is_absent(value) else parts.at(value, calls.first(test))

    def filled_in(value: Any, counts: Any) -> Any:
        if is_absent(value):
            return value
        says = counts & (value >= 0)
        speaker = calls.first(says)
        summed = calls.total(when(says, value, 0))
        return calls.once(
            when(speaker == NOWHERE, NONE, parts.at(part.has_id, speaker), parts.at(value, speaker), summed)
        )

    # The first copy that claims an amount decides, even a broken one. Later states are of other amounts.
    claimant = calls.first(part.has_id & (part.amount != NONE))
    heard = parts.position <= calls.at(claimant, calls.run)
    state = first(part.state, heard & (part.state > 0))
    # A zero is explained when the call is said to be free.
    excused = (part.amount == BARE_ZERO) & calls.at((state >= CACHED) & (claimant == NOWHERE), calls.run)
    fault = (
        const(0)
        if is_absent(part.amount)
        else first(part.amount, heard & (part.amount < DISOWNED) & ~excused)
    )
    counts_cost, counts_tokens = once_per_response(part.counts_cost), once_per_response(part.counts_tokens)
    payer = calls.first(counts_cost & (part.amount >= 0))
    spoiled = (claimant != NOWHERE) & (parts.at(part.amount, claimant) < 0)
    # An agent span that repeats its last call's response id must not time that call.
    model_span = calls.first(has_role(part.role, "model", "embedding"))
    main = calls.once(when(has_id | (model_span == NOWHERE), account, model_span))
    tokens = {name: filled_in(getattr(part, name), counts_tokens) for name in TOKENS}
    if not (is_absent(part.cache_read) and is_absent(part.cache_write)):
        # One span can show cached tokens that another's input count plainly leaves out.
        used, cached = (
            tokens["input"],
            fn("greatest", tokens["cache_read"], 0) + fn("greatest", tokens["cache_write"], 0),
        )
        tokens["input"] = when((used >= 0) & (cached > used), used + cached, used)
    return calls, Fields(
        **{
            name: parts.at(getattr(part, name), main)
            for name in ("span_id", "start", "duration", "failed", "role", "is_top")
        },
        **{
            name: first(text := getattr(part, name), filled(text))
            for name in ("model", "provider", "pricing_version")
        },
        **tokens,
        has_id=has_id,
        has_leaf=calls.first(part.is_leaf) != NOWHERE,
        covered=parts.at(part.covered, account),
        state=state,
        fault=fault,
        repeat=first(part.repeat, part.repeat),
        retries=first(part.retries, part.retries > 0),
        amount=when(spoiled, NO_COST, filled_in(_dollars(part.amount), counts_cost)),
        cost_span_id=parts.at(part.span_id, payer),
        paid_by_id=parts.at(part.has_id, payer) & (payer != NOWHERE),
    )


def _dollars(units: Any) -> Any:
    if is_absent(units):
        return const(NO_COST)
    return fn("toDecimal128", fn("reinterpret", units, "Decimal(18, 12)"), MONEY.scale, type=MONEY)


def _price(calls: Items, call: Fields, prices: Prices | None) -> None:
    """Settles each call's `state`, and adds its `cost` and whether that is `billed`."""
    estimate = const(NO_COST)
    if prices:
        priced = prices.table.estimate(
            prices.pairs,
            provider=call.provider,
            model=call.model,
            at=fn("fromUnixTimestamp64Nano", call.start, "UTC", type=TIMESTAMP),
            input_tokens=or_null(call.input),
            cache_read_tokens=or_null(call.cache_read),
            cache_write_tokens=or_null(call.cache_write),
            output_tokens=or_null(call.output),
            reasoning_tokens=or_null(call.reasoning),
        )
        # A chat call that lacks its output count would be priced too low.
        whole = (call.output >= 0) | ~has_role(call.role, "model")
        estimate = calls.once(when(whole, fn("ifNull", priced, NO_COST), NO_COST))
    paid = call.amount >= 0
    state = calls.once(when(
        paid & (call.state > 0), call.state,
        paid & call.paid_by_id, BILLED,
        paid, ESTIMATED,
        (call.state >= CACHED) & (call.fault == 0), call.state,
        call.covered, COVERED,
        (estimate >= 0) & (call.state != UNKNOWN) & (call.fault == 0), ESTIMATED,
        UNKNOWN,
    ))  # fmt: skip
    unpaid = is_in(state, [UNKNOWN, COVERED])
    call.cost = calls.once(when(unpaid, NO_COST, paid, call.amount, state == ESTIMATED, estimate, Decimal(0)))
    # A known zero goes with the billed part.
    call.billed = calls.once(
        (state == BILLED) | (is_in(state, [CACHED, LOCAL]) & ((call.amount <= 0) | call.paid_by_id))
    )
    call.state = state


def _mark_retries(calls: Items, call: Fields) -> None:
    """Adds `is_call` (a model call, not a wrapper or a paid tool), `timed`, `retry` and `fallback`."""
    other_work = has_role(call.role, "retrieval", "tool", "queue") & (call.input < 0)
    call.is_call = calls.once(call.has_id | (call.has_leaf & ~other_work))
    is_model_time = has_role(call.role, "model", "embedding") | (
        ((call.role == 0) | call.has_id) & ~call.is_top
    )
    call.timed = calls.once(call.is_call & valid_duration(call.duration) & is_model_time)

    calls_before = item(fn("arrayCumSum", calls.array(call.is_call), type=arrays.POSITIONS)) - fn(
        "toInt8", call.is_call, type="int8"
    )
    before = item(arrays.pick(calls.those(calls.position, call.is_call), calls.array(calls_before)))
    failed_before = calls.at(call.failed & call.timed, before) & (before > 0)
    follows_failure = calls.once(
        call.timed & failed_before & (call.start >= calls.at(call.start + call.duration, before))
    )
    call.retry = calls.once(call.repeat | follows_failure)
    last_model = calls.at(call.model, before)
    named = follows_failure & filled(last_model) & filled(call.model)
    call.fallback = named & (_undated(when(named, call.model, "")) != _undated(when(named, last_model, "")))


def _undated(model: Any) -> Any:
    """A failed call names the model that was asked for, and a good one often its dated release."""
    return fn("replaceRegexpAll", model, r"^.*/|[-@](\d{4}-\d\d-\d\d|\d{3,8}|latest)$", "")

"""Counting each real model call once, by the rules in docs/counting.md."""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import ibis.expr.datatypes as dt
import ibis.expr.types as ir

from traceeval import arrays
from traceeval.arrays import Array, Forest, each, field, where
from traceeval.clickhouse import MONEY, TIMESTAMP, any_of, cast, const, fn, struct, when
from traceeval.columns import COST_STATES, fault_bit
from traceeval.mapping import builtin
from traceeval.pricing import PriceTable
from traceeval.spans import (
    ROLES,
    SpanReader,
    filled,
    is_absent,
    lookup,
    lowered,
    parse_amount,
    valid_duration,
)

# States are numbered so that a trace's is the lowest of its calls'.
UNKNOWN, ESTIMATED, BILLED, CACHED, LOCAL, COVERED = range(1, 7)
STATE_NAMES = [*COST_STATES, "covered"]
TOKENS = ("input", "cache_read", "cache_write", "output", "reasoning")
ZERO = Decimal(0)
# Amounts and counts travel as plain numbers with this for "none": Nullable doubles the cost of collecting them.
NONE = -1


@dataclass(frozen=True)
class Prices:
    """A pinned table, and the (provider, model) pairs that it may be asked about."""

    table: PriceTable
    pairs: list[tuple[str, str]]


def hashed(text: ir.StringValue) -> ir.IntegerValue:
    """A number that stands for an id within one trace; 0 for no id."""
    if is_absent(text):
        return const(0)
    return when(filled(text), fn("cityHash64", text, type=dt.uint64), 0)


def declared_state(text: ir.StringValue) -> ir.IntegerValue:
    """0 when none is declared. A word that is no state cannot vouch for an amount."""
    if is_absent(text):
        return const(0)
    return lookup(lowered(text), {"": 0} | {name: code for code, name in enumerate(COST_STATES, 1)}, UNKNOWN)


def or_null(number: ir.NumericValue) -> ir.NumericValue:
    return when(number >= 0, number, None)


def call_facts(reader: SpanReader, prices: Prices | None) -> dict[str, ir.Value]:
    """What one span says about a call, in one form for every dialect."""
    state = declared_state(reader.text("cost_state"))
    attempt = reader.count("attempt")
    return {
        "role": reader.role,
        "billing": hashed(reader.text("billing_id")),
        "response": hashed(reader.text("response_id")),
        "model": reader.text("model"),
        "provider": reader.text("provider") if prices else const(""),
        **_tokens(reader),
        "state": state,
        **_amount(reader, state, prices),
        "pricing_version": reader.text("pricing_version"),
        "repeat": const(False) if is_absent(attempt) else attempt > 1,
        "retries": reader.count("retry_count"),
    }


def _tokens(reader: SpanReader) -> dict[str, ir.Value]:
    """Input with cached tokens inside it, and output with reasoning inside it."""
    tokens = {name: reader.count(f"{name}_tokens") for name in TOKENS}
    total = reader.count("total_tokens")
    used, cache_read, cache_write, made, reasoning = (fn("greatest", count, 0) for count in tokens.values())
    cached = cache_read + cache_write
    unexplained = total - used - made
    if not (is_absent(tokens["cache_read"]) and is_absent(tokens["cache_write"])):
        rules = [reader.matches(rule) for rule in builtin()["cached_beside_input"]]
        proven = [cached > used, unexplained == cached, unexplained == cached + reasoning]
        beside = (
            (cached > 0) & (tokens["input"] >= 0) & any_of([*proven, *(r for r in rules if r is not None)])
        )
        tokens["input"] = when(beside, used + cached, tokens["input"])
    if not is_absent(tokens["reasoning"]):
        proven = [reasoning > made, unexplained == reasoning, unexplained == cached + reasoning]
        beside = (reasoning > 0) & (tokens["output"] >= 0) & any_of(proven)
        tokens["output"] = when(beside, made + reasoning, tokens["output"])
    return tokens


def _amount(reader: SpanReader, state: ir.IntegerValue, prices: Prices | None) -> dict[str, ir.Value]:
    """A usable amount in dollars, or else the fault that spoils it."""
    text = reader.text("cost")
    if is_absent(text):
        return {"amount": const(Decimal(NONE)), "fault": const(0), "claims": const(False)}
    written = parse_amount(text)
    currency = reader.text("currency")
    dollars = written
    if not is_absent(currency):
        code = when(filled(currency), fn("upper", fn("trimBoth", currency)), "USD")
        at = fn("fromUnixTimestamp64Nano", reader.spans.start_ns, "UTC", type=TIMESTAMP)
        dollars = prices.table.to_usd(written, code, at) if prices else when(code == "USD", written, None)
    fault = when(
        ~filled(text), 0,
        written.isnull(), fault_bit("invalid_cost"),
        (written == 0) & (state == 0), fault_bit("unexplained_zero"),
        dollars.isnull() & (written > 0), fault_bit("no_exchange_rate"),
        0,
    )  # fmt: skip
    usable = filled(text) & (fault == 0) & (state != UNKNOWN)
    return {
        "amount": when(usable, fn("ifNull", dollars, ZERO), Decimal(NONE)),
        "fault": fault,
        "claims": filled(text),
    }


def count_calls(spans: Array, forest: Forest, depths: Array, prices: Prices | None) -> Array:
    """One struct per call, in order of start.

    `spans` are a trace's distinct call-like spans, and `forest` links each to its nearest such ancestor.
    """
    billing = field(spans, "billing")
    has_id = each(lambda id_: id_ > 0, billing)
    owner = each(
        lambda own, above: when(own > 0, own, above), billing, arrays.pick(billing, forest.nearest(has_id))
    )

    # All zeros is what instrumentors write when a stream reported no usage.
    has_tokens = each(lambda span: (span.input > 0) | (span.output > 0), spans)
    has_amount = each(lambda span: span.amount >= 0, spans)
    amount_below = forest.has_below(has_amount)
    counts_tokens = each(
        lambda has, id_, below: has & (id_ | ~below), has_tokens, has_id, forest.has_below(has_tokens)
    )
    counts_cost = each(
        lambda span, id_, below: ((span.amount >= 0) | (span.state >= CACHED)) & (id_ | ~below),
        *(spans, has_id, amount_below),
    )
    covers = each(
        lambda tokens, cost, owned, below: (tokens | cost) & (owned == 0) & ~below,
        *(counts_tokens, counts_cost, owner, amount_below),
    )
    parts = arrays.zipped(
        call=_call_keys(spans, owner),
        inner=each(lambda id_: ~id_, has_id),
        depth=depths,
        span=spans,
        owned=each(lambda owned: owned > 0, owner),
        leaf=each(
            lambda at: at == 0, arrays.positions(arrays.numbered(spans), arrays.nonzero(forest.parents))
        ),
        counts_tokens=counts_tokens,
        counts_cost=counts_cost,
        covered=each(
            lambda at, below, id_: (at > 0) | (below & ~id_), forest.nearest(covers), amount_below, has_id
        ),
    )
    # Wrappers that only repeat their children drop out. The rest stand call by call, the best account first.
    parts = arrays.sort_by(
        lambda part: struct(call=part.call, inner=part.inner, depth=part.depth, id=part.span.span_id),
        where(lambda part: part.owned | part.leaf | part.counts_tokens | part.counts_cost, parts),
    )
    parts = _once_per_response(parts)
    starts_call = arrays.occurrence(field(parts, "call"))
    calls = each(_merge, arrays.split_before(lambda _, nth: nth == 1, parts, starts_call))
    calls = arrays.sort_by(lambda call: struct(start=call.start, id=call.span_id), calls)
    return _with_retries(_priced(calls, prices))


def _response(span: ir.StructValue) -> ir.IntegerValue:
    # An answer replayed from an application's cache repeats the response id of the call that made it.
    return when((span.response > 0) & (span.state != CACHED), span.response, span.key)


def _call_keys(spans: Array, owner: Array) -> Array:
    """The billing id of a span's account; else that of an account with its response id; else the response id."""
    responses = each(_response, spans)
    owned = where(lambda pair: pair.owner > 0, arrays.zipped(response=responses, owner=owner))
    owned = arrays.distinct_by(owned, field(owned, "response"))
    by_response = arrays.pick(field(owned, "owner"), arrays.positions(responses, field(owned, "response")))
    return each(
        lambda own, shared, response: when(own > 0, own, shared > 0, shared, fn("bitNot", response)),
        *(owner, by_response, responses),
    )


def _once_per_response(parts: Array) -> Array:
    columns = {name: field(parts, name) for name in parts.type().value_type.names}
    responses = each(_response, columns["span"])
    for mark in ("counts_tokens", "counts_cost"):
        nth = arrays.occurrence(columns["call"], responses, columns["inner"], columns[mark])
        columns[mark] = each(
            lambda counts, inner, n: counts & (~inner | (n == 1)), columns[mark], columns["inner"], nth
        )
    return arrays.zipped(**columns)


def _merge(parts: Array) -> ir.StructValue:
    """One call from its spans: the account's word stands, and the others fill in what it lacks."""
    spans = field(parts, "span")

    def first(name: str, test: Callable[[Any], Any]) -> ir.Value:
        return arrays.first(test, field(spans, name))

    def filled_in(name: str, mark: str) -> ir.Value:
        said = where(
            lambda item: item.counts & (item.value >= 0),
            arrays.zipped(value=field(spans, name), inner=field(parts, "inner"), counts=field(parts, mark)),
        )
        values, inner = field(said, "value"), field(said, "inner")
        summed = fn("arraySum", values, type=values.type().value_type)
        return when(arrays.size(said) == 0, NONE, arrays.element(inner, 1), summed, arrays.element(values, 1))

    def of_account(name: str) -> ir.Value:
        return arrays.element(field(spans, name), 1)

    def of_payer(values: Array) -> ir.Value:
        return arrays.first(
            lambda _, counts, paid: counts & (paid >= 0),
            values,
            field(parts, "counts_cost"),
            field(spans, "amount"),
        )

    has_id = of_account("billing") > 0
    numbers = arrays.numbered(spans)
    # The first copy that claims an amount decides, even with a broken one; later states describe other amounts.
    claim = arrays.first(lambda _, span: (span.billing > 0) & span.claims, numbers, spans)
    heard = where(lambda _, n: (claim == 0) | (n <= claim), spans, numbers)
    state = arrays.first(lambda state: state > 0, field(heard, "state"))
    # A zero is explained when the call is said to be free.
    fault = arrays.first(
        lambda fault: (
            (fault > 0) & ((state < CACHED) | (claim > 0) | (fault != fault_bit("unexplained_zero")))
        ),
        field(heard, "fault"),
    )
    # An agent span that repeats its last call's response id must not time that call.
    model_span = arrays.first(lambda _, span: (span.role == 1) | (span.role == 2), numbers, spans)
    main = arrays.element(spans, when(has_id | (model_span == 0), 1, model_span))
    # A broken amount on the account is a claim too: an inner span's estimate must not stand in for it.
    spoiled = (claim > 0) & (arrays.element(field(spans, "amount"), claim) < 0)
    return struct(
        span_id=main.span_id,
        start=main.start,
        duration=main.duration,
        failed=main.failed,
        role=main.role,
        is_top=main.parent == 0,
        has_id=has_id,
        is_call=has_id | arrays.exists(lambda leaf: leaf, field(parts, "leaf")),
        covered=arrays.element(field(parts, "covered"), 1),
        model=first("model", filled),
        provider=first("provider", filled),
        pricing_version=first("pricing_version", filled),
        state=state,
        fault=fault,
        repeat=arrays.exists(lambda repeat: repeat, field(spans, "repeat")),
        retries=first("retries", lambda retries: retries > 0),
        amount=when(spoiled, NONE, filled_in("amount", "counts_cost")),
        cost_span_id=of_payer(field(spans, "span_id")),
        paid_by_id=of_payer(field(spans, "billing")) > 0,
        **{name: filled_in(name, "counts_tokens") for name in TOKENS},
    )


def _priced(calls: Array, prices: Prices | None) -> Array:
    """Adds each call's final state and cost."""

    def estimate(call: ir.StructValue) -> ir.Value:
        if prices is None:
            return const(Decimal(NONE))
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
        whole = (call.output >= 0) | (call.role != ROLES.index("model"))
        return when(whole, fn("ifNull", priced, Decimal(NONE)), Decimal(NONE))

    def state(call: ir.StructValue, estimated: ir.Value) -> ir.Value:
        return when(
            (call.amount >= 0) & (call.state > 0), call.state,
            (call.amount >= 0) & call.paid_by_id, BILLED,
            call.amount >= 0, ESTIMATED,
            (call.state >= CACHED) & (call.fault == 0), call.state,
            call.covered, COVERED,
            (estimated >= 0) & (call.state != UNKNOWN) & (call.fault == 0), ESTIMATED,
            UNKNOWN,
        )  # fmt: skip

    def cost(call: ir.StructValue, estimated: ir.Value, final: ir.Value) -> ir.Value:
        none = Decimal(NONE)
        return when(
            (final == UNKNOWN) | (final == COVERED), none,
            call.amount >= 0, cast(call.amount, MONEY.copy(nullable=False)),
            final == ESTIMATED, estimated,
            ZERO,
        )  # fmt: skip

    def billed(call: ir.StructValue, final: ir.Value) -> ir.Value:
        """Which of the two part sums the cost joins. A known zero goes with the billed."""
        free = (final == CACHED) | (final == LOCAL)
        return (final == BILLED) | (free & ((call.amount <= 0) | call.paid_by_id))

    # Another span's account can show cached tokens that this input count plainly leaves out.
    columns = {name: field(calls, name) for name in calls.type().value_type.names}
    columns["input"] = each(_input_with_cached, calls)
    calls = arrays.zipped(**columns)
    estimates = each(estimate, calls)
    states = each(state, calls, estimates)
    columns |= {
        "state": states,
        "cost": each(cost, calls, estimates, states),
        "billed": each(billed, calls, states),
    }
    return arrays.zipped(**columns)


def _input_with_cached(call: ir.StructValue) -> ir.IntegerValue:
    cached = fn("greatest", call.cache_read, 0) + fn("greatest", call.cache_write, 0)
    return when((call.input >= 0) & (cached > call.input), call.input + cached, call.input)


def _with_retries(calls: Array) -> Array:
    """Marks model calls, and those that say they are a repeat or that start after a failed one has ended."""
    columns = {name: field(calls, name) for name in calls.type().value_type.names}
    not_model = [ROLES.index(role) for role in ("retrieval", "tool", "queue")]
    columns["is_call"] = each(
        lambda call: call.is_call & (call.has_id | (call.input >= 0) | ~call.role.isin(not_model)), calls
    )
    columns["timed"] = each(
        lambda call, is_call: (
            is_call
            & valid_duration(call.duration)
            & when(
                call.role == 0,
                ~call.is_top,
                (call.role <= ROLES.index("embedding")) | (call.has_id & ~call.is_top),
            )
        ),
        *(calls, columns["is_call"]),
    )
    never = 2**63 - 1
    failed_at = each(
        lambda call, timed: when(call.failed & timed, call.start + call.duration, never),
        calls,
        columns["timed"],
    )
    failed_at = each(lambda at: fn("toInt64", at), failed_at)
    # The model call before each, passing over wrappers and paid tools.
    made = where(lambda _, is_call: is_call, arrays.numbered(calls), columns["is_call"])
    before = arrays.pick(
        arrays.previous(made, fn("toUInt32", 0)), arrays.positions(arrays.numbered(calls), made)
    )
    after_failure = each(
        lambda call, n, at: (n > 0) & (call.start >= at), calls, before, arrays.pick(failed_at, before)
    )
    columns["retry"] = each(
        lambda call, after, timed: call.repeat | (after & timed), calls, after_failure, columns["timed"]
    )
    columns["fallback"] = each(
        # A failed call names the model that was asked for, and a good one often its dated release.
        lambda call, retry, last: retry & filled(last) & filled(call.model) & ~call.model.contains(last),
        calls,
        each(lambda after, timed: after & timed, after_failure, columns["timed"]),
        arrays.pick(columns["model"], before),
    )
    return arrays.zipped(**columns)

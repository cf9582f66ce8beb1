"""Counting each real model call once, by the rules under "Calls" in docs/counting.md.

A call has up to two sides: its accounts, which have its billing id, and its other spans. Each side is
first made one row, and the two are then joined.
"""

import ibis
import ibis.expr.types as ir
from ibis import selectors

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.relations import looked_up, repeated_keys
from traceeval.clickhouse.steps import Steps
from traceeval.rollup.twice import distinct_responses, told_once
from traceeval.rollup.usage import PLACE, TOTALS, detail_columns
from traceeval.rollup.wrappers import counted_spans
from traceeval.schema.columns import KEPT_CALLS
from traceeval.schema.values import FREE_STATES, MODEL_KINDS, first_filled, is_possible, undated

_OTHER_WORK = ("retrieval", "tool", "queue")
_MANY = 2**32  # more spans than any call has
_NAMES = ("provider", "model", "pricing_version", "price_terms")


def count_calls(steps: Steps, spans: ir.Table) -> ir.Table:
    """From call-like spans with their usage to calls. Those that need an estimate are `unknown` so far."""
    members = steps.run(without_wrappers, counted_spans(steps, spans))
    if steps.count(shared := steps.run(repeated_keys, members, "response_key")):
        members = steps.run(distinct_responses, members, shared)
    sides = steps.run(grouped_into_calls, members)
    if steps.count(crowded := steps.run(repeated_keys, sides, "side_key")):
        sides = steps.run(one_row_each, sides, steps.run(once_per_response, sides, crowded))
    calls = steps.run(with_cost_states, steps.run(merged, told_once(steps, sides)))
    return steps.run(with_retries, calls, steps.run(after_failures, calls))


def without_wrappers(spans: ir.Table) -> ir.Table:
    """Those that only repeat drop out."""
    is_leaf = spans.spans_below == 0
    rows = spans.filter((spans.account_key != 0) | is_leaf | spans.counts_tokens | spans.counts_cost)
    is_covered = (rows.covers_above != 0) | ((rows.with_amount_below > 0) & ~rows.is_account)
    rows = rows.mutate(has_leaf=rows.spans_below == 0, is_covered=is_covered)
    return rows.drop(selectors.endswith(("_above", "_below")))


def _counts(rows: ir.Table) -> list[str]:
    return [*TOTALS, *detail_columns(rows)]


def grouped_into_calls(spans: ir.Table) -> ir.Table:
    """A call is an account with all inside it, or else one response."""
    inside, outside = spans.filter(spans.account_key != 0), spans.filter(spans.account_key == 0)
    shared = inside.filter(inside.response_key.isin(outside.response_key))
    accounts = shared.group_by("response_key").aggregate(sharing_account=shared.account_key.min())
    rows = looked_up(spans, accounts, "response_key")
    has_account = (rows.account_key != 0) | rows.sharing_account.notnull()
    call_key = (rows.account_key != 0).ifelse(
        rows.account_key, rows.sharing_account.fill_null(rows.response_key)
    )
    return rows.select(
        *PLACE,
        *_NAMES,
        "depth",
        "is_top",
        "is_account",
        "response_key",
        "counts_cost",
        "state",
        "states_amount",
        "cost_fault",
        "retry",
        "retries",
        "has_leaf",
        "is_covered",
        "is_rest",
        "is_aside",
        "scope_key",
        "first_token_ns",
        call_key=call_key,
        side_key=ch.hash64(call_key, rows.is_account),
        fills_in=has_account & ~rows.is_account,
        **{name: rows.counts_tokens.ifelse(rows[name], None) for name in _counts(rows)},
        amount=rows.counts_cost.ifelse(rows.amount, None),
        payer_span_id=rows.span_id,
    )


def once_per_response(spans: ir.Table, crowded: ir.Table) -> ir.Table:
    """The spans of sides that have several, ranked: the outermost first, then the lowest id.

    Of those with one response id that are no accounts, only the first to state a thing counts.
    """
    rows = spans.filter(spans.side_key.isin(crowded.side_key))
    # Some frameworks write 0 for a detail that they do not know, and that the client's span has.
    of_response = ibis.window(group_by=["side_key", "response_key"])
    is_hollow = {
        name: ~rows.is_account & (rows[name] == 0) & (rows[name].max().over(of_response) > 0)
        for name in detail_columns(rows)
    }
    rows = rows.mutate(
        **{name: test.fill_null(False).ifelse(None, rows[name]) for name, test in is_hollow.items()}
    )
    order = [rows.depth, rows.span_id, rows.span_key]
    so_far = ibis.cumulative_window(group_by=["side_key", "response_key"], order_by=order)

    def once(name: str) -> ir.Value:
        return (rows.is_account | (rows[name].count().over(so_far) == 1)).ifelse(rows[name], None)

    return rows.mutate(
        **{name: once(name) for name in (*_counts(rows), "amount")},
        rank=ibis.row_number().over(group_by="side_key", order_by=order),
    )


def one_row_each(spans: ir.Table, ranked: ir.Table) -> ir.Table:
    """Of accounts the first that states a thing stands, even a broken amount. Other spans add up."""
    rows, rank = ranked, ranked["rank"]
    is_account, claims = rows.is_account.any(), rows.is_account & rows.states_amount

    def first(name: str, where: ir.BooleanValue | None = None) -> ir.Value:
        return ch.first_by(rows[name], rank, where)

    def first_rank(where: ir.BooleanValue) -> ir.Value:
        return where.ifelse(rank, None).min()

    # An agent span that repeats its last call's response id must not time that call.
    may_time = rows.is_account | ch.is_in(rows.kind, MODEL_KINDS)
    is_after_claim = first_rank(ch.filled(rows.state)) > first_rank(claims)
    claimed = (first_rank(rows.amount.notnull()) == first_rank(claims)).ifelse(first("amount"), None)
    # A zero goes last, as a state may yet explain it.
    zeros_last = rank + (rows.cost_fault == "unexplained_zero").ifelse(_MANY, 0)
    fault = ch.first_by(rows.cost_fault, zeros_last, ch.filled(rows.cost_fault))
    sides = rows.group_by("side_key").aggregate(
        span_key=ch.first_by(rows.span_key, rank + may_time.ifelse(0, _MANY)),
        **{name: first(name, ch.filled(rows[name])) for name in _NAMES},
        **{name: is_account.ifelse(first(name), rows[name].sum()) for name in _counts(rows)},
        **{name: rows[name].any() for name in ("has_leaf", "retry", "states_amount")},
        is_covered=first("is_covered"),
        first_token_ns=first("first_token_ns"),
        retries=first("retries", rows.retries > 0),
        state=is_after_claim.ifelse("", first("state", ch.filled(rows.state))),
        amount=is_account.ifelse(claimed, rows.amount.sum()),
        cost_fault=is_account.ifelse(first("cost_fault", claims), fault),
        payer_span_id=first("span_id", rows.amount.notnull()),
    )
    timers = rows.select("span_key", *(name for name in spans.columns if name not in sides.columns))
    alone = spans.filter(~spans.side_key.isin(rows.side_key))
    return alone.union(timers.inner_join(sides, "span_key").select(spans.columns))


def merged(sides: ir.Table) -> ir.Table:
    """One row for each call: the account's word stands, and the other side fills in what it lacks."""
    numbers = (*_counts(sides), "first_token_ns")
    money = ("state", "amount", "cost_fault", "payer_span_id")
    told = (*_NAMES, *numbers, *money, "has_leaf", "is_covered", "retry", "retries")
    others = sides.filter(sides.fills_in).select("call_key", **{f"other_{name}": name for name in told})
    rows = looked_up(sides.filter(~sides.fills_in), others, "call_key")

    def other(name: str) -> ir.Value:
        return rows[f"other_{name}"]

    # An account that states an amount decides on the money, and the others only speak if it states none.
    is_claimed = rows.is_account & rows.states_amount
    others_pay = rows.amount.isnull() & ~is_claimed & (rows.cost_fault == "") & other("has_leaf").notnull()
    return rows.select(
        *PLACE,
        "is_top",
        "is_rest",
        "is_aside",
        is_covered=rows.is_covered | (~rows.is_account & other("is_covered").fill_null(False)),
        has_billing_id="is_account",
        is_claimed=is_claimed,
        **{name: first_filled([rows[name], other(name).fill_null("")]) for name in _NAMES},
        **{name: rows[name].fill_null(other(name)) for name in numbers},
        **{name: rows[name] | other(name).fill_null(False) for name in ("has_leaf", "retry")},
        retries=(rows.retries > 0).ifelse(rows.retries, other("retries").fill_null(0)),
        declared=(others_pay & (rows.state == "")).ifelse(ch.not_null(other("state")), rows.state),
        amount=others_pay.ifelse(other("amount"), rows.amount),
        **{
            name: others_pay.ifelse(ch.not_null(other(name)), rows[name])
            for name in ("cost_fault", "payer_span_id")
        },
    )


def with_cost_states(calls: ir.Table) -> ir.Table:
    """The table under "Cost state", and which calls are a model's and have its time."""
    is_free = ch.is_in(calls.declared, FREE_STATES)
    is_explained = is_free & ~calls.is_claimed & (calls.cost_fault == "unexplained_zero")
    is_sound = is_explained | (calls.cost_fault == "")
    state = ibis.cases(
        (calls.amount.notnull() & (calls.declared != ""), calls.declared),
        (calls.amount.notnull(), calls.is_claimed.ifelse("billed", "estimated")),
        (is_free & is_sound, calls.declared),
        (calls.is_covered, "covered"),
        else_="unknown",
    )
    rows = calls.mutate(state=state)
    cost = ch.is_in(rows.state, ["unknown", "covered"]).ifelse(None, rows.amount.fill_null(ch.money(0)))
    # A known zero goes with the billed part.
    is_free_and_billed = ch.is_in(rows.state, FREE_STATES) & (rows.is_claimed | (cost == 0))
    # A chat call that lacks its output count would be priced too low.
    is_whole = rows.output_tokens.notnull() | (rows.kind != "model")
    is_unknown = rows.state == "unknown"

    # One span can show cached tokens that another's input count plainly leaves out.
    cached = rows.cached_input_tokens.fill_null(0) + rows.cache_write_tokens.fill_null(0)
    is_other_work = ch.is_in(rows.kind, _OTHER_WORK) & rows.input_tokens.isnull()
    is_model_call = rows.has_billing_id | (rows.has_leaf & ~is_other_work)
    # A whole request is not a model's time.
    is_model_time = ch.is_in(rows.kind, MODEL_KINDS) | (
        ((rows.kind == "") | rows.has_billing_id) & ~rows.is_top
    )
    is_timed = is_model_call & is_model_time & is_possible(rows.duration_ns)
    is_paid_elsewhere = rows.amount.notnull() & (rows.payer_span_id != rows.span_id)
    changed = {
        "model": ch.valid_utf8(rows.model),
        "input_tokens": rows.input_tokens + (cached > rows.input_tokens).ifelse(cached, 0),
        "cost_usd": cost,
        "billed": (rows.state == "billed") | is_free_and_billed.fill_null(False),
        "cost_span_id": is_paid_elsewhere.ifelse(rows.payer_span_id, ""),
        "cost_fault": is_unknown.ifelse(rows.cost_fault, ""),
        "needs_price": is_unknown & (rows.declared != "unknown") & (rows.cost_fault == "") & is_whole,
        "is_model_call": is_model_call,
        "may_answer": is_model_call & (rows.kind == "model") & ~rows.is_aside & ~rows.failed,
        "out_of_reach": ibis.literal(False),
        "duration_ns": is_timed.ifelse(rows.duration_ns, None),
    }
    return rows.select(**{name: name for name in KEPT_CALLS if name in rows.columns} | changed)


def after_failures(calls: ir.Table) -> ir.Table:
    """The calls that start after the call before them has failed, and whether they name another model."""
    failed = calls.filter(calls.failed)
    rows = calls.filter(calls.is_model_call, calls.trace_key.isin(failed.trace_key))
    in_order = ibis.window(group_by="trace_key", order_by=[rows.start_ns, rows.span_id, rows.span_key])
    rows = rows.mutate(
        failed_at=rows.failed.ifelse(rows.start_ns + rows.duration_ns, None).lag().over(in_order),
        model_before=rows.model.lag().over(in_order),
    )
    rows = rows.filter(rows.duration_ns.notnull(), rows.start_ns >= rows.failed_at)
    are_named = ch.filled(rows.model) & ch.filled(rows.model_before)
    return rows.select("span_key", switched=are_named & (undated(rows.model) != undated(rows.model_before)))


def with_retries(calls: ir.Table, followers: ir.Table) -> ir.Table:
    rows = looked_up(calls, followers, "span_key")
    return rows.mutate(retry=rows.retry | rows.switched.notnull(), fallback=rows.switched.fill_null(False))


def not_yet_counted(strays: ir.Table, counted: ir.Table) -> ir.Table:
    """Of the call-like spans that lie out of reach, those that do not repeat the id of one in reach."""
    return strays.filter(
        *((strays[key] == 0) | ~strays[key].isin(counted[key]) for key in ("billing_key", "response_key"))
    )


def with_strays(calls: ir.Table, strays: ir.Table) -> ir.Table:
    return calls.union(strays.mutate(out_of_reach=True))

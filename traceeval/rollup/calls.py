"""Counting each real model call once, by the rules under "Calls" in docs/counting.md."""

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.relations import looked_up, ranked_repeats
from traceeval.clickhouse.steps import Steps
from traceeval.rollup.trees import nearest_above, sums_below
from traceeval.schema.columns import TOKENS
from traceeval.schema.values import FREE_STATES, is_possible

_MODEL_KINDS = ("model", "embedding")
_OTHER_WORK = ("retrieval", "tool", "queue")


def count_calls(steps: Steps, spans: ir.Table) -> ir.Table:
    """From call-like spans with their usage to calls. Those that need an estimate are `unknown` so far."""
    spans = sums_below(steps, spans, ("spans", "with_tokens", "with_amount"))
    spans = steps.run(innermost_count, nearest_above(steps, spans, "billing_key"))
    spans = nearest_above(steps, spans, "covers")
    members = steps.run(best_account_first, steps.run(grouped_into_calls, spans))
    for counts in ("counts_tokens", "counts_cost"):
        members = once_per_response(steps, members, counts)
    calls = steps.run(with_cost_states, steps.run(merged, members), members)
    return steps.run(with_retries, calls, steps.run(after_failures, calls))


def innermost_count(spans: ir.Table) -> ir.Table:
    """An account counts. Elsewhere tokens or a cost count only if no descendant has them too."""
    is_account = spans.billing_key != 0
    account_key = is_account.ifelse(spans.billing_key, spans.billing_key_above)
    paid_below = spans.with_amount_below > 0
    states_cost = spans.amount.notnull() | ch.is_in(spans.state, FREE_STATES)
    counts_tokens = (spans.with_tokens > 0) & (is_account | (spans.with_tokens_below == 0))
    counts_cost = states_cost & (is_account | ~paid_below)
    # An answer replayed from an application's cache repeats the response id of the call that made it.
    has_response = (spans.response_key != 0) & (spans.state != "cached")
    return spans.mutate(
        is_account=is_account,
        account_key=account_key,
        is_leaf=spans.spans_below == 0,
        counts_tokens=counts_tokens,
        counts_cost=counts_cost,
        # What only a parent has stands for its descendants too.
        covers=((counts_tokens | counts_cost) & (account_key == 0) & ~paid_below).ifelse(1, 0),
        response_key=has_response.ifelse(spans.response_key, spans.span_key),
    )


def grouped_into_calls(spans: ir.Table) -> ir.Table:
    """A call is an account with all inside it, or else one response. Wrappers that only repeat drop out."""
    inside, outside = spans.filter(spans.account_key != 0), spans.filter(spans.account_key == 0)
    shared = inside.filter(inside.response_key.isin(outside.response_key))
    accounts = shared.group_by("response_key").aggregate(sharing_account=shared.account_key.min())
    rows = looked_up(spans, accounts, "response_key")
    rows = rows.filter((rows.account_key != 0) | rows.is_leaf | rows.counts_tokens | rows.counts_cost)
    call_key = (rows.account_key != 0).ifelse(
        rows.account_key, rows.sharing_account.fill_null(rows.response_key)
    )
    return rows.select(
        *(
            "trace_key",
            "trace_start_ns",
            "trace_id",
            "span_key",
            "span_id",
            "depth",
            "start_ns",
            "duration_ns",
        ),
        *("failed", "kind", "is_top", "provider", "model", "pricing_version", *TOKENS),
        *("state", "states_amount", "amount", "cost_fault", "is_later_attempt", "retries"),
        *("is_account", "is_leaf", "counts_tokens", "counts_cost"),
        call_key=call_key,
        response_key=ch.hash64(call_key, rows.response_key),
        is_covered=(rows.covers_above != 0) | ((rows.with_amount_below > 0) & ~rows.is_account),
    )


def best_account_first(members: ir.Table) -> ir.Table:
    """Accounts go first, then the outermost span, then the lowest id."""
    order = [~members.is_account, members.depth, members.span_id, members.span_key]
    return members.mutate(rank=ibis.row_number().over(group_by="call_key", order_by=order))


def once_per_response(steps: Steps, members: ir.Table, counts: str) -> ir.Table:
    """Of a call's inner spans with one response id, only the first counts."""
    repeats = ranked_repeats(steps, steps.view(_inner_counted, members, counts), "response_key", _by_rank)
    return steps.run(_without_repeats, members, repeats, counts) if steps.count(repeats) else members


def _inner_counted(members: ir.Table, counts: str) -> ir.Table:
    return members.filter(members[counts], ~members.is_account).select("span_key", "response_key", "rank")


def _by_rank(members: ir.Table) -> list[ir.Value]:
    return [members["rank"]]


def _without_repeats(members: ir.Table, repeats: ir.Table, counts: str) -> ir.Table:
    is_repeat = members.span_key.isin(repeats.filter(repeats.place > 0).span_key)
    return members.mutate(**{counts: members[counts] & ~is_repeat})


def merged(members: ir.Table) -> ir.Table:
    """One row for each call: the account's word stands, and the spans inside it fill in what it lacks."""
    rows, rank = members, members["rank"]

    def first(name: str, where: ir.BooleanValue) -> ir.Value:
        return ch.first_by(rows[name], rank, where)

    def filled_in(name: str) -> ir.Value:
        inner = rows[name].sum(where=rows.counts_tokens & ~rows.is_account)
        return first(name, rows.counts_tokens & rows.is_account).fill_null(inner)

    def first_rank(where: ir.BooleanValue) -> ir.Value:
        return where.ifelse(rank, None).min()

    pays, has_fault = rows.counts_cost & rows.amount.notnull(), ch.filled(rows.cost_fault)
    # An agent span that repeats its last call's response id must not time that call.
    may_time = rows.is_account | ch.is_in(rows.kind, _MODEL_KINDS)
    return rows.group_by("call_key").aggregate(
        span_key=ch.first_by(rows.span_key, may_time.ifelse(rank, rank + 2**32)),
        has_billing_id=rows.is_account.any(),
        has_leaf=rows.is_leaf.any(),
        is_covered=(rows.is_covered & (rank == 0)).any(),
        **{
            name: first(name, ch.filled(rows[name]))
            for name in ("provider", "model", "pricing_version", "state")
        },
        **{name: filled_in(name) for name in TOKENS},
        is_later_attempt=rows.is_later_attempt.any(),
        retries=first("retries", rows.retries > 0),
        claim_rank=first_rank(rows.is_account & rows.states_amount),
        state_rank=first_rank(ch.filled(rows.state)),
        payer_rank=first_rank(pays),
        fault_rank=first_rank(has_fault),
        payer_span_id=first("span_id", pays),
        first_amount=first("amount", pays),
        summed_amount=rows.amount.sum(where=pays),
        first_fault=first("cost_fault", has_fault),
        fault_but_zero=first("cost_fault", has_fault & (rows.cost_fault != "unexplained_zero")),
    )


def with_cost_states(calls: ir.Table, members: ir.Table) -> ir.Table:
    """The table under "Cost state", and the place and time of each call's own span."""
    timers = members.select(
        *("span_key", "trace_key", "trace_start_ns", "trace_id", "span_id", "start_ns", "duration_ns"),
        *("failed", "kind", "is_top"),
    )
    rows = timers.inner_join(calls, "span_key")

    # The first account that states an amount decides, even a broken one. What follows is of other amounts.
    is_claimed = rows.claim_rank.notnull()
    declared = (rows.state_rank > rows.claim_rank).ifelse("", rows.state)
    is_free = ch.is_in(declared, FREE_STATES)
    amount = ibis.cases(
        (~is_claimed, rows.summed_amount), (rows.payer_rank == rows.claim_rank, rows.first_amount)
    )
    fault = ibis.cases(
        (is_claimed, (rows.fault_rank == rows.claim_rank).ifelse(rows.first_fault, "")),
        (is_free, rows.fault_but_zero),  # a zero is explained when the call is said to be free
        else_=rows.first_fault,
    )
    is_paid = amount.notnull()
    state = ibis.cases(
        (is_paid & (declared != ""), declared),
        (is_paid, is_claimed.ifelse("billed", "estimated")),
        (is_free & (fault == ""), declared),
        (rows.is_covered, "covered"),
        else_="unknown",
    )
    cost = ch.is_in(state, ["unknown", "covered"]).ifelse(None, amount.fill_null(ch.money(0)))
    # A chat call that lacks its output count would be priced too low.
    is_whole = rows.output_tokens.notnull() | (rows.kind != "model")

    # One span can show cached tokens that another's input count plainly leaves out.
    cached = rows.cached_input_tokens.fill_null(0) + rows.cache_write_tokens.fill_null(0)
    is_other_work = ch.is_in(rows.kind, _OTHER_WORK) & rows.input_tokens.isnull()
    is_model_call = rows.has_billing_id | (rows.has_leaf & ~is_other_work)
    # A whole request is not a model's time.
    is_model_time = ch.is_in(rows.kind, _MODEL_KINDS) | (
        ((rows.kind == "") | rows.has_billing_id) & ~rows.is_top
    )
    is_timed = is_model_call & is_model_time & is_possible(rows.duration_ns)
    return rows.select(
        *("trace_key", "trace_start_ns", "trace_id", "span_key", "span_id", "start_ns", "failed", "provider"),
        *("pricing_version", "has_billing_id", "is_later_attempt", "retries", *TOKENS[1:]),
        model=ch.valid_utf8(rows.model),
        input_tokens=rows.input_tokens + (cached > rows.input_tokens).ifelse(cached, 0),
        state=state,
        cost_usd=cost,
        # A known zero goes with the billed part.
        billed=(state == "billed")
        | (ch.is_in(state, FREE_STATES) & (is_claimed | (cost == 0))).fill_null(False),
        cost_span_id=(is_paid & (rows.payer_span_id != rows.span_id)).ifelse(rows.payer_span_id, ""),
        cost_fault=(state == "unknown").ifelse(fault, ""),
        needs_price=(state == "unknown") & (declared != "unknown") & (fault == "") & is_whole,
        is_model_call=is_model_call,
        duration_ns=is_timed.ifelse(rows.duration_ns, None),
    )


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
    return rows.select("span_key", switched=are_named & (_undated(rows.model) != _undated(rows.model_before)))


def _undated(model: ir.StringValue) -> ir.StringValue:
    """A failed call names the model that was asked for, and a good one often its dated release."""
    return model.re_replace(r"^.*/|[-@](\d{4}-\d\d-\d\d|\d{3,8}|latest)$", "")


def with_retries(calls: ir.Table, followers: ir.Table) -> ir.Table:
    rows = looked_up(calls, followers, "span_key")
    retry = rows.is_later_attempt | rows.switched.notnull()
    return rows.mutate(retry=retry, fallback=rows.switched.fill_null(False))

"""Which call-like spans count, and which only repeat what lies under them."""

from decimal import Decimal

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.relations import looked_up
from traceeval.clickhouse.steps import Steps
from traceeval.rollup.trees import along_wrappers
from traceeval.rollup.usage import TOTALS, detail_columns
from traceeval.schema.values import FREE_STATES, MODEL_KINDS, undated

# A parent's cost and the sum of its descendants' may differ by rounding.
_ROUNDING = Decimal("0.000001")


def counted_spans(steps: Steps, spans: ir.Table) -> ir.Table:
    """Adds `account_key`, `counts_tokens`, `counts_cost`, `is_rest` and `covers_above`, among others."""
    if steps.count(apart := steps.run(other_work, spans)):
        spans = steps.run(_set_apart, along_wrappers(steps, spans, above=("billing_key",)), apart)
    while steps.count(added := steps.run(said_only_by_wrappers, spans)):
        spans = steps.run(_filled_in, spans, added)
    if steps.count(spans, _is_agent_with_usage):
        spans = steps.run(_put_under_agents, spans, steps.run(calls_beside_agents, spans))
    spans = along_wrappers(steps, spans, ("billing_key",), ("spans", "with_tokens", "with_amount"))
    spans = steps.run(innermost_count, spans)
    if steps.count(spans, _is_paid_parent):
        spans = along_wrappers(steps, steps.run(_with_paid, spans), below=("paid", "accounts"))
        spans = along_wrappers(steps, steps.run(parents_above_their_calls, spans), above=("exceeds",))
        spans = steps.run(_with_rests, spans)
    return along_wrappers(steps, spans, above=("covers",)) if steps.count(spans, _covers) else spans


def other_work(spans: ir.Table) -> ir.Table:
    """The spans that a model call has inside it but does not repeat, such as an embedding or a guardrail."""
    linked = spans.filter(spans.wrapper_key != 0)
    is_side_work = ch.is_in(linked.kind, ["embedding", "retrieval"])
    # An agent that is the only one to state its usage is a model call too.
    may_generate = (spans.kind != "embedding") & (spans.output_tokens > 0).fill_null(False)
    callers = spans.filter(
        spans.span_key.isin(linked.wrapper_key),
        (spans.kind == "model")
        | (may_generate & spans.span_key.isin(linked.filter(is_side_work).wrapper_key)),
    )
    said = {f"outer_{name}": name for name in ("kind", "model", "input_tokens", "output_tokens")}
    rows = linked.inner_join(callers.select(wrapper_key="span_key", **said), "wrapper_key")
    is_side_work = ch.is_in(rows.kind, ["embedding", "retrieval"]) & (rows.kind != rows.outer_kind)
    is_aside = is_side_work | rows.is_aside | (rows.kind == "tool") | (rows.role == "guardrail")
    rows = rows.mutate(is_side_work=is_side_work, is_aside=is_aside)
    siblings = rows.group_by("wrapper_key").aggregate(
        summed_input=rows.input_tokens.sum(where=~rows.is_aside),
        has_calls=((rows.with_tokens > 0) & ~rows.is_side_work).any(),
    )
    rows = looked_up(rows, siblings, "wrapper_key")
    # A router's span has another name for the model than its child has, but the same counts.
    is_other_model = ch.all_of(
        [
            rows.with_tokens > 0,
            ch.filled(rows.model) & ch.filled(rows.outer_model),
            undated(rows.model) != undated(rows.outer_model),
            rows.outer_input_tokens > 0,
            rows.outer_input_tokens != rows.input_tokens,
            rows.outer_input_tokens != rows.summed_input,
            rows.outer_output_tokens != rows.output_tokens,
        ]
    )
    of_model_call = rows.is_aside | is_other_model.fill_null(False)
    is_apart = (rows.outer_kind == "model").ifelse(of_model_call, rows.is_side_work & ~rows.has_calls)
    return rows.filter(is_apart).select("span_key")


def _set_apart(spans: ir.Table, apart: ir.Table) -> ir.Table:
    """What lies inside an account belongs to it."""
    is_apart = spans.span_key.isin(apart.span_key) & (spans.billing_key_above == 0)
    return spans.mutate(wrapper_key=is_apart.ifelse(0, spans.wrapper_key), is_aside=spans.is_aside | is_apart)


def said_only_by_wrappers(spans: ir.Table) -> ir.Table:
    """What a call lacks and the span around it says, such as the model's name. Other values are NULL."""
    details = detail_columns(spans)
    said = ("kind", "model", "provider", "price_terms", "first_token_ns", *TOTALS, *details)
    linked = spans.filter(spans.wrapper_key != 0, ~spans.is_aside)
    wrappers = spans.filter(spans.span_key.isin(linked.wrapper_key))
    rows = linked.inner_join(
        wrappers.select(wrapper_key="span_key", **{f"outer_{name}": name for name in said}), "wrapper_key"
    )
    is_repeated = ch.is_in(rows.kind, MODEL_KINDS) & (rows.kind == rows.outer_kind)
    rows = rows.filter(is_repeated | (rows.role == "part_of_turn"))

    # A client's span may know nothing of the cache, and so count only the fresh input.
    cached = rows.outer_cached_input_tokens.fill_null(0) + rows.outer_cache_write_tokens.fill_null(0)
    unseen = (rows.cached_input_tokens.isnull() & rows.cache_write_tokens.isnull()).ifelse(cached, 0)
    more = rows.outer_input_tokens - rows.input_tokens
    rows = rows.mutate(
        agrees=((more == 0) | (more == unseen)) & (rows.output_tokens == rows.outer_output_tokens)
    )
    end = rows.start_ns + rows.duration_ns
    lacks = {
        "model": (rows.model == "") & ch.filled(rows.outer_model),
        "provider": (rows.model == "") & (rows.provider == "") & ch.filled(rows.outer_provider),
        "price_terms": (rows.price_terms == "") & ch.filled(rows.outer_price_terms),
        "first_token_ns": rows.first_token_ns.isnull()
        & rows.outer_first_token_ns.between(rows.start_ns, end),
        "input_tokens": rows.agrees & (rows.input_tokens != rows.outer_input_tokens),
        **{name: rows.agrees & rows[name].isnull() for name in details},
    }
    added = rows.select(
        "span_key",
        **{
            f"added_{name}": test.fill_null(False).ifelse(rows[f"outer_{name}"], None)
            for name, test in lacks.items()
        },
    )
    return added.filter(ch.any_of(added[f"added_{name}"].notnull() for name in lacks))


def _filled_in(spans: ir.Table, added: ir.Table) -> ir.Table:
    rows = looked_up(spans, added, "span_key")
    names = (name for name in spans.columns if f"added_{name}" in added.columns)
    return rows.mutate(**{name: rows[f"added_{name}"].fill_null(rows[name]) for name in names}).select(
        spans.columns
    )


def _is_agent_with_usage(spans: ir.Table) -> ir.BooleanValue:
    return (spans.kind == "workflow") & (spans.with_tokens > 0) & (spans.billing_key == 0)


def calls_beside_agents(spans: ir.Table) -> ir.Table:
    """Model calls in the time of an agent that has none under it, if its usage shows them to be its own."""
    said = ("span_key", "span_id", "start_ns", "end_ns", "input_tokens", "output_tokens", "response_key")
    spans = spans.mutate(end_ns=spans.start_ns + spans.duration_ns)
    agents = spans.filter(_is_agent_with_usage(spans), ~spans.span_key.isin(spans.wrapper_key))
    agents = agents.select("trace_key", "wrapper_key", **{f"agent_{name}": name for name in said})
    calls = spans.filter(spans.kind == "model").select("trace_key", "wrapper_key", *said)
    rows = calls.inner_join(agents, ["trace_key", "wrapper_key"])
    rows = rows.mutate(
        shares_response=(rows.response_key != 0) & (rows.response_key == rows.agent_response_key)
    )
    is_within = (rows.start_ns >= rows.agent_start_ns) & (rows.end_ns <= rows.agent_end_ns)
    rows = rows.filter(is_within | rows.shares_response)

    def adds_up(name: str) -> ir.BooleanValue:
        return (rows[name].sum() == rows[f"agent_{name}"].max()).fill_null(False)

    theirs = rows.group_by("agent_span_key").aggregate(
        are_own=rows.shares_response.any() | (adds_up("input_tokens") & adds_up("output_tokens"))
    )
    rows = rows.filter(rows.agent_span_key.isin(theirs.filter(theirs.are_own).agent_span_key))
    order = [rows.shares_response.desc(), rows.agent_start_ns.desc(), rows.agent_span_id]
    chosen = rows.filter(ibis.row_number().over(group_by="span_key", order_by=order) == 0)
    return chosen.select("span_key", "agent_span_key")


def _put_under_agents(spans: ir.Table, owned: ir.Table) -> ir.Table:
    rows = looked_up(spans, owned, "span_key")
    return rows.mutate(wrapper_key=rows.agent_span_key.fill_null(rows.wrapper_key)).select(spans.columns)


def innermost_count(spans: ir.Table) -> ir.Table:
    """An account counts. Elsewhere tokens or a cost count only if no descendant has them too."""
    is_account = spans.billing_key != 0
    paid_below = spans.with_amount_below > 0
    states_cost = spans.amount.notnull() | ch.is_in(spans.state, FREE_STATES)
    counts_tokens = (spans.with_tokens > 0) & (is_account | (spans.with_tokens_below == 0))
    counts_cost = states_cost & (is_account | ~paid_below)
    account_key = is_account.ifelse(spans.billing_key, spans.billing_key_above)
    # What only a parent has stands for its descendants too.
    covers = (counts_tokens | counts_cost) & (account_key == 0) & ~paid_below & (spans.spans_below > 0)
    # An answer replayed from an application's cache repeats the response id of the call that made it.
    has_response = (spans.response_key != 0) & (spans.state != "cached")
    return spans.mutate(
        is_account=is_account,
        account_key=account_key,
        counts_tokens=counts_tokens,
        counts_cost=counts_cost,
        is_rest=False,
        covers=covers.ifelse(1, 0),
        covers_above=0,
        response_key=has_response.ifelse(spans.response_key, spans.span_key),
    )


def _covers(spans: ir.Table) -> ir.BooleanValue:
    return spans.covers != 0


def _is_paid_parent(spans: ir.Table) -> ir.BooleanValue:
    return spans.amount.notnull() & (spans.with_amount_below > 0) & (spans.account_key == 0)


def _with_paid(spans: ir.Table) -> ir.Table:
    paid = spans.counts_cost.ifelse(spans.amount, None).fill_null(ch.money(0))
    return spans.mutate(paid=paid, accounts=spans.is_account.ifelse(1, 0))


def parents_above_their_calls(spans: ir.Table) -> ir.Table:
    """A parent's cost stands if it is more than its descendants', unless those have a bill."""
    exceeds = (spans.amount - spans.paid_below > ch.money(_ROUNDING)).fill_null(False)
    return spans.mutate(exceeds=(_is_paid_parent(spans) & (spans.accounts_below == 0) & exceeds).ifelse(1, 0))


def _with_rests(spans: ir.Table) -> ir.Table:
    """The outermost such parent counts with the difference, which covers the calls that have no amount."""
    is_rest = (spans.exceeds != 0) & (spans.exceeds_above == 0)
    return spans.mutate(
        is_rest=is_rest,
        counts_cost=spans.counts_cost | is_rest,
        amount=is_rest.ifelse(ch.cast(spans.amount - spans.paid_below, spans.amount.type()), spans.amount),
        covers=is_rest.ifelse(1, spans.covers),
        response_key=is_rest.ifelse(spans.span_key, spans.response_key),
    )

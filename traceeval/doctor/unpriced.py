"""Which calls have no cost, and why."""

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.pricing import PriceTable
from traceeval.pricing.rates import stated_terms
from traceeval.schema.columns import RARE_COUNTS

CALL_FINDINGS = (
    "unexplained_zero", "invalid_cost", "no_exchange_rate", "unpriced_model", "unknown_cost", "failed_call",
)  # fmt: skip
_BETWEEN = "\x1f"
_NO_RATE = "no rate"


def call_facts(calls: ir.Table) -> ir.Table:
    """For each trace, the calls that have each finding, as texts for `described`."""
    calls = calls.filter(~calls.out_of_reach)
    has_tokens = (calls.input_tokens.fill_null(0) > 0) | (calls.output_tokens.fill_null(0) > 0)
    why = ibis.cases(
        (ch.filled(calls.cost_fault) | (calls.failed & ~has_tokens), ""),
        (~has_tokens, "no token counts"),
        (~calls.needs_price & calls.output_tokens.isnull(), "no output token count"),
        (~calls.needs_price, "its span says that the cost is unknown"),
        (calls.model == "", "no model name"),
        (calls.input_tokens.isnull(), "no input token count"),
        else_=_NO_RATE,
    )
    calls = calls.mutate(why=why)
    finding = ibis.cases(
        (calls.state != "unknown", ""),
        (ch.filled(calls.cost_fault), calls.cost_fault),
        (calls.why == "", "failed_call"),
        (calls.why == _NO_RATE, "unpriced_model"),
        else_="unknown_cost",
    )
    rare = [(calls[name].fill_null(0) > 0).ifelse(f"{name} ", "") for name in RARE_COUNTS]
    parts = [calls.why, calls.provider, calls.model, calls.price_terms.concat(*rare)]
    calls = calls.mutate(finding=finding, text=ch.valid_utf8(ch.joined(ibis.array(parts), _BETWEEN)))
    return calls.group_by("trace_key").aggregate(
        _calls=calls.count(),
        _answers=(calls.may_answer | (calls.output_tokens.fill_null(0) > 0)).any(),
        **{
            f"_{name}": calls.text.collect(where=calls.finding == name, distinct=True)
            for name in CALL_FINDINGS
        },
    )


def described(text: str, prices: PriceTable | None) -> str:
    """As in `openai gpt-4o (no token counts)`."""
    why, provider, model, terms = text.split(_BETWEEN, 3)
    is_listed = bool(prices and prices.matcher.prices(provider, model))
    if why == _NO_RATE and prices is None:
        why = "no price table is in use"
    elif why == _NO_RATE and prices and is_listed:
        special = [f"{name}={value}".rstrip("=") for name, value in stated_terms(terms).items()]
        why = f"{prices.version} has no rate for its {' or '.join(special) or 'date or token counts'}"
    elif why and model and prices and not is_listed:
        why = ("" if why == _NO_RATE else f"{why}, and ") + f"not in {prices.version}"
    name = f"{provider} {model}".strip() or "an unnamed call"
    return f"{name} ({why})" if why else name

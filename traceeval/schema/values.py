"""Attributes are text. These read numbers, amounts and flags from it."""

from collections.abc import Iterable

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.common.window import MILLISECOND_NS
from traceeval.schema.columns import COST_STATES
from traceeval.schema.spans import MAX_DURATION_NS

MAX_AMOUNT = 10**12
TRUE_WORDS = ("true", "1", "1.0", "yes", "y", "t", "on")
FALSE_WORDS = ("false", "0", "0.0", "no", "n", "f", "off")
NO_WORDS = ("", "null", "none")
FREE_STATES = ("cached", "local")
MODEL_KINDS = ("model", "embedding")


def text_of(rows: ir.Table, field: str) -> ir.StringValue:
    """A field that no span has is no column, so that it costs nothing."""
    return rows[field] if field in rows.columns else ibis.literal("")


def first_filled(texts: Iterable[ir.StringValue]) -> ir.StringValue:
    *earlier, last = list(texts) or [ibis.literal("")]
    return ibis.cases(*((ch.filled(text), text) for text in earlier), else_=last) if earlier else last


def lowered(text: ir.StringValue) -> ir.StringValue:
    return ch.lower_ascii(ch.trim_spaces(text))


def parse_count(text: ir.StringValue) -> ir.IntegerValue:
    """Also when written as a double. NULL when absent or impossible."""
    number = ch.parse_float(text)
    return ch.to_integer(((number >= 0) & (number < 1e15)).ifelse(number, None))


def parse_amount(text: ir.StringValue) -> ir.DecimalValue:
    """Money rounded to 12 places; NULL when absent, negative or not a number."""
    # Parsing at 12 places would truncate: 0.019999999999999997 must become 0.02.
    wide = ch.parse_decimal(ch.trim_spaces(text), 20)
    # ClickHouse reads a lone "-" or "." as zero.
    is_number = (wide > 0) | ((wide == 0) & text.contains("0"))
    return ch.to_money((is_number & (wide < MAX_AMOUNT)).ifelse(wide, None))


def parse_flag(text: ir.StringValue, otherwise: bool | None) -> ir.BooleanValue:
    """NULL when absent, and `otherwise` for a word that means neither yes nor no."""
    word = lowered(text)
    return ibis.cases(
        (ch.is_in(word, NO_WORDS), None),
        (ch.is_in(word, TRUE_WORDS), True),
        (ch.is_in(word, FALSE_WORDS), False),
        else_=otherwise,
    )


def parse_cost_state(text: ir.StringValue) -> ir.StringValue:
    """Empty when absent. A word that is no state cannot vouch for an amount, so it means unknown."""
    return ch.lookup(lowered(text), {state: state for state in ("", *COST_STATES)}, "unknown")


def distinct_names(texts: ir.ArrayValue) -> ir.ArrayValue:
    """Sorted, and without empty ones."""
    names = ch.array_map(lambda text: ch.valid_utf8(ch.trim_spaces(text)), texts)
    return ch.array_distinct(ch.array_filter(lambda name: ch.filled(name), names)).sort()


def undated(model: ir.StringValue) -> ir.StringValue:
    """A request names a model, and its reply often that model's dated release or its seller."""
    return model.re_replace(r"^.*/|[-@](\d{4}-\d\d-\d\d|\d{3,8}|latest)$", "")


def is_possible(duration_ns: ir.IntegerValue) -> ir.BooleanValue:
    return (duration_ns >= 0) & (duration_ns <= MAX_DURATION_NS)


def whole_ms(nanoseconds: ir.IntegerValue) -> ir.IntegerValue:
    return nanoseconds // MILLISECOND_NS


def known_sum(first: ir.DecimalValue, second: ir.DecimalValue) -> ir.DecimalValue:
    """NULL only when neither amount is known."""
    return ibis.coalesce(first + second, first, second)

"""The common span table that every source turns its layout into, and reading fields from it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, reduce
from typing import Any

import ibis.expr.datatypes as dt
import ibis.expr.types as ir

from traceeval.clickhouse import MONEY, Sql, all_of, any_of, arrays, cast, const, fn, is_in, when
from traceeval.common.window import DAY_NS
from traceeval.schema.mapping import BLANKS, Key, Mapping, terms

BAG = "map<!string, !string>"
# One row is one delivery of a span. Text that is absent is "", never NULL.
SPAN_COLUMNS = {
    "trace_id": "string",
    "span_id": "string",
    "parent_id": "string",
    "name": "string",
    "kind": "string",  # server, client, internal, producer, consumer or unspecified
    "status": "string",  # unset, ok or error
    "status_message": "string",
    "start_ns": "int64",
    "duration_ns": "int64",  # negative when the end is missing or before the start
    "service": "string",
    "scope": "string",
    "trace_state": "string",
    "attributes": BAG,
    "resource": BAG,
    "event_names": "array<string>",
    "event_attributes": f"array<{BAG}>",
}

MAX_DURATION_NS = 30 * DAY_NS
MAX_AMOUNT = Decimal(10) ** 12
ROLES = ("", "model", "embedding", "retrieval", "tool", "queue", "workflow")
TRUE_WORDS = ("true", "1", "1.0", "yes", "y", "t", "on")
FALSE_WORDS = ("false", "0", "0.0", "no", "n", "f", "off")
_PSEUDO_KEYS = {"$name": "name", "$service": "service", "$scope": "scope"}


@dataclass(frozen=True)
class KeysInUse:
    """The attribute keys that occur. Queries read only these, so an unused dialect costs nothing."""

    span: frozenset[str] = frozenset()
    resource: frozenset[str] = frozenset()
    event: frozenset[str] = frozenset()

    def within(self, wanted: Iterable[str]) -> "KeysInUse":
        wanted = frozenset(wanted)
        return KeysInUse(self.span & wanted, self.resource & wanted, self.event & wanted)


def is_absent(value: ir.Value) -> bool:
    """Whether a field's reader found no key in use, and so gave a constant."""
    return isinstance(value.op(), Sql)


def filled(text: ir.StringValue) -> ir.BooleanValue:
    return const(False) if is_absent(text) else fn("notEmpty", text, type=dt.boolean)


def first_filled(texts: Iterable[ir.StringValue]) -> ir.StringValue:
    present = [text for text in texts if not is_absent(text)]
    if len(present) < 2:
        return present[0] if present else const("")
    return when(*(part for text in present[:-1] for part in (filled(text), text)), present[-1])


def lowered(text: ir.StringValue) -> ir.StringValue:
    return text if is_absent(text) else fn("lower", fn("trimBoth", text))


def lookup(text: ir.StringValue, table: dict[str, Any], otherwise: Any) -> ir.Value:
    if not table or is_absent(text):
        return const(otherwise)
    return fn("transform", text, list(table), list(table.values()), otherwise, type=const(otherwise).type())


def parse_count(text: ir.StringValue) -> ir.IntegerValue:
    """A count, also when written as a double; -1 when absent or impossible."""
    if is_absent(text):
        return const(-1)
    number = fn("ifNull", fn("toFloat64OrNull", text, type=dt.float64), -1)
    return fn("toInt64", when((number >= 0) & (number < 1e15), number, -1), type=dt.int64)


def parse_amount(text: ir.StringValue) -> ir.DecimalValue:
    """Money rounded to 12 places; NULL when absent, negative or not a number."""
    # Parsing at 12 places would truncate: 0.019999999999999997 must become 0.02.
    wide = fn("toDecimal128OrNull", fn("trimBoth", text), 20, type=MONEY)
    # ClickHouse reads a lone "-" or "." as zero.
    is_number = (wide > 0) | ((wide == 0) & (fn("position", text, "0", type=dt.int64) > 0))
    return cast(fn("round", when(is_number & (wide < const(MAX_AMOUNT)), wide, None), 12), MONEY)


def parse_flag(text: ir.StringValue) -> ir.IntegerValue:
    """0 when absent, 1 for a word that means no, 2 for yes, and 3 for any other text."""
    words = {"": 0, "null": 0, "none": 0} | dict.fromkeys(FALSE_WORDS, 1) | dict.fromkeys(TRUE_WORDS, 2)
    return const(0) if is_absent(text) else lookup(lowered(text), words, 3)


def valid_duration(duration_ns: ir.IntegerValue) -> ir.BooleanValue:
    return (duration_ns >= 0) & (duration_ns <= MAX_DURATION_NS)


class SpanReader:
    """Reads mapped fields from the span table, whatever dialect each span speaks."""

    def __init__(self, spans: ir.Table, in_use: KeysInUse, mapping: Mapping) -> None:
        self.spans = spans
        self.in_use = in_use
        self.mapping = mapping

    def text(self, field: str) -> ir.StringValue:
        return self.first(self.mapping.fields[field])

    def first(self, specs: Iterable[str], *, resource: bool = False) -> ir.StringValue:
        """The first key with a value, on the span and then, if asked, on its resource."""
        specs = list(specs)
        places = (False, True) if resource else (False,)
        return first_filled(self._sum(terms(spec), place) for place in places for spec in specs)

    def count(self, field: str) -> ir.IntegerValue:
        return parse_count(self.text(field))

    def flag(self, field: str) -> ir.IntegerValue:
        """The strongest claim of any of the field's keys, coded as by `parse_flag`."""
        flags = [parse_flag(self.first([spec], resource=True)) for spec in self.mapping.fields[field]]
        flags = [flag for flag in flags if not is_absent(flag)]
        return reduce(lambda a, b: fn("greatest", a, b), flags) if flags else const(0)

    @cached_property
    def role(self) -> ir.IntegerValue:
        """What the span is, as an index into ROLES."""
        codes = {value: ROLES.index(kind) for kind, values in self.mapping.kinds.items() for value in values}
        texts = [text for spec in self.mapping.fields["kind"] if not is_absent(text := self.first([spec]))]
        claims = [lookup(fn("lower", text), codes, 0) for text in texts]
        cases = [(claim > 0, claim) for claim in claims]
        for field, role in (("tool_name", "tool"), ("tool_failed", "tool"), ("model", "model")):
            cases.append((filled(self.text(field)), ROLES.index(role)))
        return fn("toUInt8", when(*(part for case in cases for part in case), 0), type=dt.uint8)

    def has_role(self, *roles: str) -> ir.BooleanValue:
        return any_of(self.role == ROLES.index(role) for role in roles)

    @cached_property
    def is_call_like(self) -> ir.BooleanValue:
        """A model call, or any span with something to say about usage or cost."""
        fields = ("billing_id", "cost", "cost_state", "input_tokens", "output_tokens")
        return any_of([self.has_role("model", "embedding"), *(filled(self.text(field)) for field in fields)])

    @cached_property
    def has_input(self) -> ir.BooleanValue:
        longest = max(map(len, BLANKS)) + 1
        values = [
            self._read(Key(probe, event=key.event))
            for key in self.mapping.keys("input")
            for probe in key.probes()
        ]
        return any_of(
            ~is_in(fn("left", value, longest), sorted(BLANKS)) for value in values if not is_absent(value)
        )

    def matches(self, patterns: dict[str, str]) -> ir.BooleanValue | None:
        """Whether each key's value matches its pattern; None if the keys in use rule that out."""
        values = {pattern_key: self.first([pattern_key], resource=True) for pattern_key in patterns}
        if any(is_absent(values[key]) and "^$" not in pattern for key, pattern in patterns.items()):
            return None
        return all_of(
            fn("match", lowered(values[key]), pattern, type=dt.boolean) for key, pattern in patterns.items()
        )

    def _sum(self, keys: list[Key], resource: bool) -> ir.StringValue:
        texts = [text for key in keys if not is_absent(text := self._read(key, resource))]
        if len(texts) < 2:
            return first_filled(texts)
        amount = reduce(
            lambda a, b: a + b, (parse_amount(first_filled([text, fn("toString", "0")])) for text in texts)
        )
        return when(
            any_of(map(filled, texts)), fn("ifNull", fn("toString", amount, type=dt.string), "NaN"), ""
        )

    def _read(self, key: Key, resource: bool = False) -> ir.StringValue:
        if key.name in _PSEUDO_KEYS:
            return const("") if resource else self.spans[_PSEUDO_KEYS[key.name]]
        if key.event is None and key.name in (self.in_use.resource if resource else self.in_use.span):
            value = _get(self.spans["resource" if resource else "attributes"], key.name)
        elif key.event is not None and not resource and key.name in self.in_use.event:
            value = arrays.first(
                lambda text, event: filled(text) & (const(True) if key.event == "*" else event == key.event),
                arrays.each(lambda bag: _get(bag, key.name), self.spans.event_attributes),
                self.spans.event_names,
            )
        else:
            return const("")
        return value if key.path is None else when(filled(value), _from_json(value, key.path), "")


def _get(bag: ir.MapValue, key: str) -> ir.StringValue:
    return fn("arrayElement", bag, key, type=dt.string)


def _from_json(document: ir.StringValue, path: str) -> ir.StringValue:
    if summing := re.fullmatch(r"\*(.*)\*(?:!(.+))?", path):
        wanted, unwanted = summing.groups()
        members = fn("JSONExtractKeysAndValuesRaw", document, type="array<struct<key: string, raw: string>>")
        amounts = arrays.where(
            lambda amount, member: all_of(
                [amount.notnull(), member.key.contains(wanted)]
                + ([~member.key.contains(unwanted)] if unwanted else [])
            ),
            arrays.each(lambda member: parse_amount(fn("replaceAll", member.raw, '"', "")), members),
            members,
        )
        summed = arrays.total(lambda amount: fn("assumeNotNull", amount), amounts)
        return when(arrays.size(amounts) > 0, fn("toString", summed, type=dt.string), "")
    raw = fn("JSONExtractRaw", document, *path.split(".")) if path else document
    return when(
        fn("startsWith", raw, '"', type=dt.boolean), fn("JSONExtractString", raw), raw == "null", "", raw
    )

"""Whether one span meets a policy, as an expression over the span table.

The collector's comparisons depend on a value's type. Where a store has kept only text, a value is taken to
have whichever type it is compared with, if its text can be read so.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import add, eq, ge, gt, le, lt, mul, ne, sub, truediv
from typing import Any, TypeAlias

import ibis
import ibis.expr.types as ir
import re2

from traceeval.clickhouse import functions as ch
from traceeval.schema.scenarios import without_ids
from traceeval.schema.spans import KeysInUse
from traceeval.tail_policy import ottl
from traceeval.tail_policy.contract import NAME_KEY
from traceeval.tail_policy.ottl import Apply, Field, Literal, Node
from traceeval.tail_policy.policies import Policy

Test: TypeAlias = ir.BooleanValue
TRUE, FALSE = ibis.literal(True), ibis.literal(False)

ATTRIBUTE_TYPES = {"boolean_attribute": "bool", "numeric_attribute": "int", "string_attribute": "str"}

_PLACES = ("attributes", "resource.attributes")
_COMPARE = dict(zip(ottl.COMPARISONS, (eq, ne, ge, le, gt, lt), strict=True))
_CALCULATE = {"+": add, "-": sub, "*": mul, "/": truediv}
_TIME_SUMS = {
    ("time", "-", "time"): "duration",
    ("time", "-", "duration"): "time",
    ("time", "+", "duration"): "time",
    ("duration", "+", "time"): "time",
    ("duration", "+", "duration"): "duration",
    ("duration", "-", "duration"): "duration",
}
_TEXT_COLUMNS = {
    "name": "name",
    "trace_id.string": "trace_id",
    "span_id.string": "span_id",
    "trace_state": "trace_state",
}


def both(*tests: Test) -> Test:
    return FALSE if any(test is FALSE for test in tests) else _join(ch.all_of, tests, TRUE)


def either(*tests: Test) -> Test:
    return TRUE if any(test is TRUE for test in tests) else _join(ch.any_of, tests, FALSE)


def negated(test: Test) -> Test:
    return FALSE if test is TRUE else TRUE if test is FALSE else ~test


def _join(connect: Any, tests: Iterable[Test], neutral: Test) -> Test:
    rest = [test for test in tests if test is not neutral]
    return connect(rest) if rest else neutral


def _matches(text: ir.StringValue, pattern: str) -> Test:
    # In ClickHouse, unlike Go, a dot matches a line break unless told not to.
    return text.re_search(f"(?-s){pattern}")


@dataclass(frozen=True)
class _Value:
    """An OTTL value: for each type that it may have, whether it has it, and what it then is."""

    types: dict[str, tuple[Test, ir.Value]] = field(default_factory=dict)
    """A whole number is also listed under `float`."""
    text: ir.StringValue = field(default_factory=lambda: ibis.literal(""))
    """What `String()` gives; empty for nil."""
    nil: Test = field(default_factory=lambda: FALSE)
    failed: Test = field(default_factory=lambda: FALSE)

    def typed(self, kind: str) -> tuple[Test, ir.Value]:
        return self.types.get(kind, (FALSE, ibis.literal({"str": "", "bool": False}.get(kind, 0))))

    @property
    def holds(self) -> Test:
        return both(*self.typed("bool"))


def _known(kind: str, value: ir.Value, guard: Test = TRUE, nil: Test = FALSE, failed: Test = FALSE) -> _Value:
    types = {kind: (guard, value)}
    if kind == "int":
        types["float"] = (guard, ch.to_float(value))
    text = value.ifelse("true", "false") if kind == "bool" else ch.to_text(value)
    return _Value(types, value if kind == "str" else guard.ifelse(text, ""), nil, failed)


def _stored(text: ir.StringValue, present: Test, kind: ir.StringValue | None) -> _Value:
    """An attribute from its text and, where the store kept it, its type."""
    whole = ch.parse_integer(text)
    rough = ch.parse_float(text)
    # toFloat64 may be off in the last bit, which decides a cost at its bound. The JSON reader is exact.
    exact = ch.json_as(text, "float64")
    number = rough.isnull().ifelse(0.0, ch.not_null(exact.fill_null(rough)))

    def has(readable: Test, *kinds: str) -> Test:
        return readable if kind is None else both(readable, ch.is_in(kind, kinds))

    types = {
        "int": (has(whole.notnull(), "int"), whole.fill_null(0)),
        "float": (has(rough.notnull(), "int", "double"), number),
        "bool": (has(ch.is_in(text, ["true", "false"]), "bool"), text == "true"),
        "str": (has(present, ""), text),
    }
    return _Value(types, text, negated(present))


class Matcher:
    TYPES = ("status_code", *ATTRIBUTE_TYPES, "trace_state", "ottl_condition")

    def __init__(self, spans: ir.Table, in_use: KeysInUse) -> None:
        self.spans = spans
        self.in_use = in_use
        self.types = spans.attribute_types if "attribute_types" in spans.columns else None

    def test(self, policy: Policy) -> Test:
        rule = policy.rule
        match policy.type:
            case "status_code":
                return ch.is_in(self.spans.status, [code.lower() for code in rule.status_codes])
            case "trace_state":
                pattern = rf"(?:^|,)[ \t]*{re2.escape(rule.key)}=([^,]*[^, \t])"
                return ch.is_in(
                    ch.first_group(self.spans.trace_state, pattern), [v for v in rule.values if v]
                )
            case "ottl_condition":
                return either(*self._conditions(rule.span), self._in_an_event(rule.spanevent))
        return either(*(self._attribute_test(policy, Field(place, rule.key)) for place in _PLACES))

    def mistyped(self, policy: Policy) -> Test:
        """Whether the span has an attribute policy's key with a type that the policy cannot read."""
        values = [self._field(Field(place, policy.rule.key), None) for place in _PLACES]
        return either(
            *(both(negated(v.nil), negated(v.typed(ATTRIBUTE_TYPES[policy.type])[0])) for v in values)
        )

    def _attribute_test(self, policy: Policy, place: Field) -> Test:
        """These policies check no type: a value of another one reads as false, 0 or empty text."""
        rule, value = policy.rule, self._field(place, None)
        present = negated(value.nil)
        if policy.type == "boolean_attribute":
            return value.holds if rule.value else both(present, negated(value.holds))
        if policy.type == "numeric_attribute":
            low, high = rule.min_value or -(2**63), rule.max_value or 2**63 - 1
            is_whole, whole = value.typed("int")
            within = both(is_whole, whole >= low, whole <= high)
            return either(within, both(present, negated(is_whole))) if low <= 0 <= high else within
        is_text, text = value.typed("str")
        if not rule.enabled_regex_matching:
            return both(ch.is_in(text, [v for v in rule.values if v]), is_text)
        text = is_text.ifelse(text, "")
        counts = ch.filled(text) if place.path == "attributes" else TRUE
        return both(present, counts, either(*(_matches(text, pattern) for pattern in rule.values)))

    def _in_an_event(self, conditions: tuple[Node, ...]) -> Test:
        if not conditions:
            return FALSE
        return ch.array_exists(
            lambda name, attributes: either(
                *(self._value(each, (name, attributes)).holds for each in conditions)
            ),
            self.spans.event_names,
            self.spans.event_attributes,
        )

    def _conditions(self, conditions: tuple[Node, ...]) -> Iterator[Test]:
        """Those that differ only in a name and its bound become one look-up, so 500 scenarios cost as one."""
        tables: dict[tuple[Any, ...], dict[Any, Any]] = defaultdict(dict)
        for condition in conditions:
            parts = list(condition.args) if isinstance(condition, Apply) and condition.name == "and" else []
            name = next((part for part in parts if _compares(part, ("==",), ("str",))), None)
            bound = next((part for part in parts if _compares(part, (">=", ">"), ("int", "float"))), None)
            if not (isinstance(name, Apply) and isinstance(bound, Apply)):
                yield self._value(condition, None).holds
                continue
            (named, text), (measured, least) = name.args, bound.args
            assert isinstance(text, Literal) and isinstance(least, Literal)
            rest = tuple(part for part in parts if part not in (name, bound))
            table = tables[rest, named, bound.name, measured, least.kind]
            table[text.value] = min(table.get(text.value, least.value), least.value)  # type: ignore[type-var]
        for (rest, named, operator, measured, kind), table in tables.items():
            is_text, text = self._value(named, None).typed("str")
            bounds = ch.lookup(text, table, min(table.values()))
            reached = _compare(operator, self._value(measured, None), _known(kind, bounds))
            others = (self._value(part, None).holds for part in rest)
            yield both(*others, ch.is_in(text, table), is_text, reached.holds)

    def _value(self, node: Node, event: Any) -> _Value:
        if isinstance(node, Literal):
            return _Value(nil=TRUE) if node.value is None else _known(node.kind, ibis.literal(node.value))
        if isinstance(node, Field):
            return self._field(node, event)
        args = [self._value(arg, event) for arg in node.args]
        if node.name in ottl.COMPARISONS:
            return _compare(node.name, *args)
        if node.name in ottl.ARITHMETIC:
            return _calculate(node.name, *args)
        if node.name in ("and", "or"):
            return _chain(node.name, args)
        if node.name == "IsRootSpan":
            return _known("bool", self.spans.parent_id == "")
        return _apply(node, args[0])

    def _field(self, node: Field, event: Any) -> _Value:
        spans = self.spans
        if node == Field("attributes", NAME_KEY):
            return _known("str", without_ids(spans["name"]))
        if node.key is not None:
            place = node.path.removesuffix("attributes").rstrip(".") or "span"
            if node.key not in getattr(self.in_use, place.replace("spanevent", "event")):
                return _Value(nil=TRUE)
            attributes = (
                event[1] if place == "spanevent" else spans["attributes" if place == "span" else place]
            )
            text = ch.element(attributes, node.key)
            typed = self.types is not None and place != "spanevent"
            kind = ch.element(self.types, node.key) if typed else None
            return _stored(text, ch.map_has(attributes, node.key), kind)
        if node.path in _TEXT_COLUMNS:
            return _known("str", spans[_TEXT_COLUMNS[node.path]])
        match node.path:
            case "spanevent.name":
                return _known("str", event[0])
            case "parent_span_id.string":
                return _known("str", (spans.parent_id == "").ifelse("0" * 16, spans.parent_id))
            case "kind.string":
                return _known("str", spans.span_kind.capitalize())
            case "kind" | "status.code":
                column, names = (
                    (spans.span_kind, ottl.KINDS) if node.path == "kind" else (spans.status, ottl.STATUSES)
                )
                codes = {name.lower(): code for code, name in enumerate(names)}
                return _known("int", ch.lookup(column, codes, 0))
        moment = spans.start_ns + spans.duration_ns if node.path.startswith("end") else spans.start_ns
        return _known("int" if node.path.endswith("nano") else "time", moment)


def _compares(node: Node, operators: tuple[str, ...], kinds: tuple[str, ...]) -> bool:
    if not isinstance(node, Apply) or node.name not in operators:
        return False
    return isinstance(node.args[1], Literal) and node.args[1].kind in kinds


def _outcome(holds: Test, failed: Test) -> _Value:
    """A condition that raises an error is skipped whole, so it neither holds nor fails to."""
    return _known("bool", both(holds, negated(failed)), failed=failed)


def _compare(operator: str, left: _Value, right: _Value) -> _Value:
    """Values of different types, and nil beside anything else, are only ever unequal."""
    result = both(left.nil, right.nil) if operator in ("==", "<=", ">=") else FALSE
    for kind in reversed([kind for kind in left.types if kind in right.types]):
        (left_has, a), (right_has, b) = left.types[kind], right.types[kind]
        comparable = both(left_has, right_has)
        compared = _COMPARE["==" if operator == "!=" else operator](a, b)
        if comparable is TRUE or result is FALSE:
            result = both(compared, comparable)
        else:
            result = comparable.ifelse(compared, result)
    if operator == "!=":
        result = negated(either(result, both(left.nil, right.nil)))
    return _outcome(result, either(left.failed, right.failed))


def _chain(word: str, parts: list[_Value]) -> _Value:
    """Left to right, stopping at the first part that settles it or fails."""
    holds, failed = parts[-1].holds, parts[-1].failed
    if all(part.failed is FALSE for part in parts):
        return _known("bool", (both if word == "and" else either)(*(part.holds for part in parts)))
    for part in reversed(parts[:-1]):
        goes_on = part.holds if word == "and" else both(negated(part.holds), negated(part.failed))
        holds = both(goes_on, holds) if word == "and" else either(part.holds, both(goes_on, holds))
        failed = either(part.failed, both(goes_on, failed))
    return _known("bool", holds, failed=failed)


def _calculate(operator: str, left: _Value, right: _Value) -> _Value:
    for (first, sign, second), kind in _TIME_SUMS.items():
        if sign == operator and first in left.types and second in right.types:
            return _known(kind, _CALCULATE[operator](left.types[first][1], right.types[second][1]))
    (a_whole, a), (b_whole, b) = left.typed("int"), right.typed("int")
    (a_number, x), (b_number, y) = left.typed("float"), right.typed("float")
    possible = both(a_number, b_number, y != 0 if operator == "/" else TRUE)
    is_whole = both(a_whole, b_whole, possible)
    whole = (ch.divide_whole if operator == "/" else _CALCULATE[operator])(ch.to_integer(a), ch.to_integer(b))
    number = is_whole.ifelse(ch.to_float(whole), _CALCULATE[operator](x, y))
    types = {"int": (is_whole, whole), "float": (possible, number)}
    return _Value(types, ch.to_text(number), failed=negated(possible))


def _apply(node: Apply, value: _Value) -> _Value:
    present = negated(value.nil)
    if node.name == "not":
        return _outcome(negated(value.holds), value.failed)
    if node.name == "IsMatch":
        assert isinstance(node.args[1], Literal)
        pattern = str(node.args[1].value)
        needs_value = present if re2.search(pattern, "") else TRUE
        # Asking whether there is a value at all is common, and needs no regular expression.
        found = ch.filled(value.text) if pattern == "(?s)." else _matches(value.text, pattern)
        return _outcome(FALSE if value.nil is TRUE else both(found, needs_value), value.failed)
    if node.name == "String":
        return _known("str", value.text, both(present, negated(value.failed)), value.nil, value.failed)
    # Double and Int also read text and flags.
    kind = "int" if node.name == "Int" else "float"
    readable, read = _stored(value.text, present, None).typed(kind)
    is_flag, flag = value.typed("bool")
    is_number, number = value.typed("float")
    convert = ch.to_integer if kind == "int" else ch.to_float
    rest = convert(is_flag.ifelse(ch.to_float(flag), number))
    known = either(readable, is_flag, is_number if kind == "int" else FALSE)
    failed = either(value.failed, both(negated(known), present))
    return _known(kind, readable.ifelse(read, rest), both(known, negated(value.failed)), value.nil, failed)

"""The `where` rules of a contract: their spellings, their one canonical form, and their ibis tests."""

import difflib
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, Decimal, InvalidOperation, localcontext
from typing import Any

import ibis.expr.types as ir

from traceeval.analyses.metrics import COST, LATENCY, cost_usd, no_such_column
from traceeval.clickhouse import functions as ch
from traceeval.common.documents import canonical_json, plain_decimal
from traceeval.errors import TraceevalError
from traceeval.schema.columns import COST_STATES, MONEY, ROOTS
from traceeval.schema.mapping import OUTCOMES

TOTAL = "total_cost_usd"
SPELLINGS = {"latency_ms": LATENCY, COST: TOTAL}
OPERATORS = {"in": "is one of", "gte": "is at least", "lt": "is below"}
_UNITS = {LATENCY: {"": 1, "ms": 1, "s": 1000}, COST: {"": 1, "usd": 1, "$": 1}}
MAX_NUMBER = Decimal(10) ** 18


def column_types(labels: Iterable[str] = ()) -> dict[str, str]:
    """The columns that a rule can test. Time belongs to `source_window`. A label is text unless typed."""
    types = {name: dtype.lstrip("!") for name, dtype in ROOTS.items() if name != "started_at"}
    return types | (dict(labels) if isinstance(labels, Mapping) else dict.fromkeys(labels, "string"))


def is_numeric(dtype: str) -> bool:
    return dtype in ("int64", "float64", MONEY)


@dataclass(frozen=True)
class Rule:
    column: str
    operator: str
    value: Any
    """A number for `gte` and `lt`; for `in`, the sorted values."""

    @property
    def key(self) -> str:
        """The rule's usual spelling, for people."""
        name = "latency_ms" if self.column == LATENCY else self.column
        is_bare = self.operator == "in" and len(self.value) == 1 and (self.is_flag or name == "environment")
        return name if is_bare else f"{name}_{self.operator}"

    @property
    def is_flag(self) -> bool:
        return ROOTS.get(self.column, "").endswith("boolean")

    def observed(self, rows: ir.Table, cost_states: Collection[str]) -> ir.Value:
        """The value that the rule looks at."""
        if (self.column, self.operator) == (TOTAL, "gte"):
            return cost_usd(rows, cost_states)
        return rows[self.column]

    def test(self, rows: ir.Table, cost_states: Collection[str]) -> ir.BooleanValue:
        """Never NULL: what is not known fails."""
        value = self.observed(rows, cost_states)
        if value.type().is_array():
            return ch.array_has_any(value, self.value)
        if self.operator != "in":
            bound = _on_grid(self.value, value)
            passes = value >= bound if self.operator == "gte" else value < bound
            if self.operator == "lt" and value.type().is_decimal():
                passes &= rows[TOTAL].notnull()
        elif value.type().is_numeric() and not value.type().is_boolean():
            held = [n for n in self.value if value.type().is_floating() or _on_grid(n, value) == n]
            passes = ch.any_of(value == _on_grid(n, value) for n in held)
        else:
            passes = ch.is_in(value, self.value)
        return passes.fill_null(False)


def reaches_own_bound(
    rows: ir.Table, scenarios: Sequence[str], bounds: Sequence[Rule], cost_states: Collection[str]
) -> ir.BooleanValue:
    """Whether a trace passes its scenario's `gte` rule. A look-up, as there may be hundreds."""
    value = bounds[0].observed(rows, cost_states)
    place = ch.lookup(rows.scenario, {name: place for place, name in enumerate(scenarios, 1)}, 0)
    bound = ch.element(ch.constants([_on_grid(rule.value, value) for rule in bounds], value.type()), place)
    return ((place > 0) & (value >= bound)).fill_null(False)


def _on_grid(number: Decimal, column: ir.Value) -> int | float | Decimal:
    """The least value that the column can hold at or above the number; it splits the rows alike."""
    if column.type().is_decimal():
        with localcontext(prec=40):
            return number.quantize(Decimal("1e-12"), ROUND_CEILING)
    return math.ceil(number) if column.type().is_integer() else float(number)


@dataclass(frozen=True)
class Where:
    """Rules that must all hold, and branches of which one must. Both are in canonical order."""

    rules: tuple[Rule, ...] = ()
    any_of: tuple["Where", ...] = ()

    def test(self, rows: ir.Table, cost_states: Collection[str]) -> ir.BooleanValue:
        tests = [rule.test(rows, cost_states) for rule in self.rules]
        return ch.all_of([*tests, self.test_branches(rows, cost_states)] if self.any_of else tests)

    def test_branches(self, rows: ir.Table, cost_states: Collection[str]) -> ir.BooleanValue:
        tests = []
        alike: dict[tuple[str, ...], dict[str, Sequence[Rule]]] = {}
        for branch in self.any_of:
            bounds = [rule for rule in branch.rules if rule.column != "scenario"]
            if branch.scenario is not None and bounds and all(rule.operator == "gte" for rule in bounds):
                group = alike.setdefault(tuple(rule.column for rule in bounds), {})
                if group.setdefault(branch.scenario, bounds) is bounds:
                    continue
            tests.append(branch.test(rows, cost_states))
        for group in alike.values():
            by_column = zip(*group.values(), strict=True)
            tests.append(
                ch.all_of(reaches_own_bound(rows, list(group), own, cost_states) for own in by_column)
            )
        return ch.any_of(tests)

    @property
    def scenario(self) -> str | None:
        """The one scenario that the rules are about, if there is one."""
        named = [rule.value for rule in self.rules if rule.column == "scenario"]
        return named[0][0] if named and len(named[0]) == 1 else None

    def all_rules(self) -> list[Rule]:
        return [*self.rules, *(rule for branch in self.any_of for rule in branch.rules)]

    def meaning(self) -> dict[str, Any]:
        """Part of `filter_sha256`, so this form never changes."""
        said = {f"{rule.column}_{rule.operator}": rule.value for rule in self.rules}
        return said | ({"any_of": [branch.meaning() for branch in self.any_of]} if self.any_of else {})

    def written(self) -> dict[str, Any]:
        said = {rule.key: rule.value[0] if rule.key == rule.column else rule.value for rule in self.rules}
        branches = sorted(self.any_of, key=lambda branch: branch.scenario or "")
        return said | ({"any_of": [branch.written() for branch in branches]} if branches else {})


def unknown_column(name: str, known: Collection[str]) -> str:
    if name == "started_at":
        return "bound the time under `source_window`, or use `day` as a stratum"
    if difflib.get_close_matches(name, known, cutoff=0.85):  # only a slip
        return no_such_column(name, known)
    return (
        f"{no_such_column(name, known)} (in a contract, a label of traceeval.yml needs `labels: [{name}]`, "
        "and a joined column needs `--columns`)"
    )


def parse_where(written: Mapping[Any, Any], labels: Iterable[str] = (), place: str = "where") -> Where:
    if not isinstance(written, Mapping):
        raise ValueError(f"`{place}` must hold rules such as `latency_ms_gte: 8000`")
    types = column_types(labels)
    rules: dict[tuple[str, str], Rule] = {}
    branches: dict[str, Where] = {}
    for key, value in written.items():
        if key == "any_of" and place == "where":
            if not isinstance(value, list | tuple) or not value or not all(value):
                raise ValueError("`where.any_of` must list at least one branch, each with at least one rule")
            parsed = [parse_where(branch, labels, f"where.any_of.{n}") for n, branch in enumerate(value)]
            branches = {canonical_json(branch.meaning()): branch for branch in parsed}
            continue
        if key == "any_of":
            raise ValueError(f"`{place}` is a branch, which holds only rules; list more branches instead")
        try:
            rule = _parse_rule(str(key), value, types)
        except ValueError as error:
            raise ValueError(f"`{place}.{key}`: {error}") from None
        if rules.setdefault((rule.column, rule.operator), rule) is not rule:
            raise ValueError(f"`{place}.{key}` repeats another rule on `{rule.column}`, keep one")
    # The funnel reads best from the population down to the thresholds.
    order = {
        name: n for n, name in enumerate(dict.fromkeys(["completed", "environment", "scenario", *ROOTS]))
    }
    ordered = sorted(
        rules.values(),
        key=lambda rule: (rule.operator != "in", order.get(rule.column, 999), rule.column, rule.operator),
    )
    return Where(tuple(ordered), tuple(branch for _, branch in sorted(branches.items())))


def _parse_rule(key: str, value: Any, types: dict[str, str]) -> Rule:
    match = None if key in types else re.fullmatch(r"(.+)_(in|gte|lt|gt|lte|ne)", key)
    name, operator = match.groups() if match else (key, "in")
    column = SPELLINGS.get(name, name)
    if column not in types:
        raise ValueError(unknown_column(name, [*types, *SPELLINGS]))
    if operator not in OPERATORS:
        raise ValueError(f"ranges are half-open, use `{name}_gte` or `{name}_lt`")
    if operator != "in":
        if not is_numeric(types[column]):
            raise ValueError(f"`{column}` is not a number, use `{name}_in`")
        return Rule(column, operator, parse_number(value, signed=column not in ROOTS))
    values = value if isinstance(value, list | tuple | set) else [value]
    if not values:
        raise ValueError("an empty list selects nothing, name a value or remove the rule")
    parsed = {_parse_value(item, column, types[column]) for item in values}
    if column == "cost_state" and not parsed <= set(COST_STATES):
        raise ValueError(f"a cost state is one of {', '.join(COST_STATES)}")
    return Rule(column, operator, tuple(sorted(parsed)))


def parse_number(value: Any, signed: bool = False) -> Decimal:
    """Only a team's own column, such as a vote, can be negative."""
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        number = Decimal("NaN")
    fits = number.is_finite() and abs(number) < MAX_NUMBER and int(number.as_tuple().exponent) >= -40
    if not fits or (number < 0 and not signed):
        what = "a number" if signed else "a number of 0 or more"
        raise ValueError(f"{str(value)[:40]!r} is not {what}; write it like 8000 or 0.02, with no unit")
    return Decimal(plain_decimal(number))


def parse_threshold(metric: str, given: object) -> Decimal | None:
    """A latency such as 8000 or 8s, or an amount such as 0.02 or $0.02. None for anything else."""
    written = re.fullmatch(r"(\$?)(.*?)(ms|s|usd|)", str(given).strip().lower())
    assert written
    try:
        value = parse_number(written[2]) * _UNITS[metric][written[3] or written[1]]
    except (ValueError, KeyError):
        return None
    if metric == LATENCY and 0 < value < 1:
        raise TraceevalError(
            f"A latency of {given} is under 1 ms. Write a quantile as p99, and seconds as 0.5s."
        )
    return value


def _parse_value(value: Any, column: str, dtype: str) -> Any:
    if value is None or isinstance(value, Mapping | list | tuple | set | bytes):
        raise ValueError("it needs plain values, and NULL passes no rule")
    if is_numeric(dtype):
        return parse_number(value, signed=column not in ROOTS)
    if dtype == "boolean":
        flag = {"true": True, "yes": True, "false": False, "no": False}.get(str(value).lower())
        if flag is None:
            raise ValueError("write true or false")
        return flag
    text = str(value)
    if not isinstance(value, str | bool) and (column.endswith("_id") or "e" in text.lower()):
        raise ValueError("YAML reads a value here as a number, which loses its spelling; put it in quotes")
    if not text.strip():
        raise ValueError("an empty value matches no trace, name one or remove the rule")
    # The roots hold these in lower case, so another case would silently match nothing.
    lower = text.lower()
    is_lower = {
        "outcome": lower in OUTCOMES,
        "cost_state": True,
        "trace_id": re.fullmatch("[0-9a-f]{32}", lower),
    }
    return lower if isinstance(value, bool) or is_lower.get(column) else text


def rule_schemas() -> dict[str, Any]:
    """JSON Schema of each rule's key, for editors."""
    schemas: dict[str, Any] = {}
    types = column_types()
    for name, dtype in (types | {alias: types[column] for alias, column in SPELLINGS.items()}).items():
        kinds = (
            ["number"] if is_numeric(dtype) else ["boolean"] if dtype == "boolean" else ["string", "number"]
        )
        schemas[name] = {"type": kinds}
        schemas[f"{name}_in"] = {"type": "array", "items": {"type": kinds}, "minItems": 1}
        if is_numeric(dtype):
            schemas[f"{name}_gte"] = schemas[f"{name}_lt"] = {"type": "number", "minimum": 0}
    return schemas

"""Saying which traces a result is about: its filter, what it left out, and what it assumed."""

import difflib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import ibis
import ibis.expr.types as ir

from traceeval.analyses.filters import Rule, Where
from traceeval.analyses.grouping import expression_text
from traceeval.clickhouse.engine import engine_of
from traceeval.common.wording import counted, listed
from traceeval.display.hiding import Hider
from traceeval.display.units import format_cell, in_units
from traceeval.schema.columns import COST
from traceeval.snapshots.data import SnapshotData
from traceeval.snapshots.facts import Tally

_SIGNS = {"gte": "≥", "lt": "<"}
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_MOST_VALUES = 5000  # among which a near miss is sought


def rules_text(where: Where) -> str:
    """As in `scenario = chat and latency_ms ≥ 8,000`."""
    parts = [_rule_text(rule) for rule in where.rules]
    if where.any_of:
        parts.append("(" + listed(map(rules_text, where.any_of), 3, " or ") + ")")
    return " and ".join(parts)


def _rule_text(rule: Rule) -> str:
    name = rule.key.removesuffix(f"_{rule.operator}")
    if rule.operator != "in":
        return f"{name} {_SIGNS[rule.operator]} {rule.value:,f}"
    values = [str(value).lower() if isinstance(value, bool) else value for value in rule.value]
    values = [_hidden([rule.column], value) for value in values[:5]] + values[5:]
    return f"{name} = {values[0]}" if len(values) == 1 else f"{name} in ({listed(values, 5)})"


def test_text(test: Any) -> str:
    """An ibis test as it was written."""
    text = expression_text(test)
    columns = re.findall(r"[^\W\d]\w*", _QUOTED.sub("", text))
    text = re.sub(r"(?<![\w.])\d{7,}", lambda number: _hidden(columns, number[0]), text)
    return _QUOTED.sub(lambda quoted: f"'{_hidden(columns, quoted[0][1:-1])}'", text)


def _hidden(columns: Iterable[str], value: Any) -> str:
    """As a table would show it in one of these columns. A placeholder's number holds only in its table."""
    hider = Hider()
    shown = next((cell for column in columns if (cell := hider.cell(column, value)) != value), value)
    return re.sub(r"(<[A-Z_]+)_\d+>", r"\1>", str(shown))


def tally_text(tally: Tally, kind: str = "", place: str = "") -> str:
    """As in `3 synthetic traces ($0.02)` or `1 trace outside the filter`."""
    spent = f"({in_units(tally.usd, COST)})" if tally.usd > 1e-9 else ""
    return " ".join(filter(None, [counted(tally.traces, f"{kind} trace".strip()), place, spent]))


def left_out_note(
    whole: Mapping[str, Tally], chosen: Mapping[str, Tally], kinds: Collection[str]
) -> list[str]:
    """From the tallies of the window and of what passes the filter, of which `kinds` do not count."""
    parts = [tally_text(chosen[kind], kind) for kind in kinds if kind in chosen]
    traces, usd = (sum(t[n] for t in whole.values()) - sum(t[n] for t in chosen.values()) for n in (0, 1))
    if traces:
        parts.append(tally_text(Tally(int(traces), usd), place="outside the filter"))
    return [f"Left out: {'; '.join(parts)}."] if parts else []


def assumptions(snapshot: SnapshotData, scenarios: bool = True, costs: bool = True) -> list[str]:
    """What the figures rest on that the team did not state."""
    facts, notes = snapshot.facts, []
    if scenarios and facts.named_scenarios:
        notes.append("Where a trace states no scenario, it is the root span's name, with ids as {id}.")
    if costs and snapshot.prices and facts.estimated_costs:
        notes.append(f"A call that states no cost is estimated at the rates of {snapshot.prices.version}.")
    if facts.empty_labels:
        notes.append(
            f"No span has the label {listed(facts.empty_labels)}. Check its attribute in traceeval.yml."
        )
    return notes


def misses(rows: ir.Table, rules: Iterable[Rule], window: object) -> list[str]:
    """A sentence for each rule that lists a text which no row has, with the values that there are."""
    texts = (rule for rule in rules if rows[rule.column].type().is_string())
    return list(filter(None, (_miss(rows, rule, window) for rule in texts)))


def _miss(rows: ir.Table, rule: Rule, window: object) -> str | None:
    value = rows[rule.column]
    counts = rows.filter(value.notnull()).group_by(value=rule.column).aggregate(rows=ibis._.count())
    asked = counts.value.isin(rule.value)
    query = counts.order_by(ibis.desc(asked), ibis.desc("rows"), "value").limit(
        _MOST_VALUES + len(rule.value)
    )
    present = [row["value"] for row in engine_of(rows).rows(query)]
    missing = [each for each in rule.value if each not in present]
    return (
        f"Nothing from {window} has the {rule.column} {near_miss(rule.column, missing, present)}"
        if missing
        else None
    )


def near_miss(column: str, missing: Sequence[str], present: Sequence[str]) -> str:
    """As in "chta; did you mean `chat`? There are: chat, search."."""
    by_lower = {each.lower(): each for each in present}
    close = [by_lower[each] for each in difflib.get_close_matches(missing[0].lower(), by_lower, n=1)]
    hider = Hider()
    asked_for, near, some = (
        [format_cell(hider.cell(column, each)) for each in values]
        for values in (missing, close, present[:10])
    )
    return (
        listed(asked_for)
        + (f"; did you mean `{near[0]}`? " if near else ". ")
        + (f"There are: {listed(some)}{' and more' * (len(present) > 10)}." if some else "None has one.")
    )

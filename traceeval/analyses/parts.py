"""The spans or the calls of a population's traces, as a population of their own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import ibis
import ibis.expr.types as ir

from traceeval.analyses import metrics, scope
from traceeval.analyses.filters import TOTAL, Where, parse_where
from traceeval.analyses.grouping import By, bound, parse_by, unclashing
from traceeval.analyses.metrics import COST, KNOWN_PARTS
from traceeval.analyses.population import Filter, Population, as_test
from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.engine import moved
from traceeval.clickhouse.relations import looked_up
from traceeval.common.window import SECOND_NS
from traceeval.errors import TraceevalError
from traceeval.schema.columns import CALLS, SPANS
from traceeval.schema.scenarios import without_ids
from traceeval.snapshots.data import SnapshotData, public_calls, public_spans

USUAL_BY = {"spans": "step", "calls": "model"}
USUAL_METRICS = {
    "spans": ("duration_ms",),
    "calls": ("duration_ms", "time_to_first_token_ms", "tokens_per_second", COST),
}
_OWN = {"spans": (*SPANS[1:], "step", "model"), "calls": (*CALLS[1:], "tokens_per_second")}


@dataclass(frozen=True, kw_only=True)
class Spans(Population):
    """Rows have their own columns, and of their trace's those that the question needs."""

    traces: Population
    own: Sequence[str]

    unit: ClassVar[str] = "span"

    def metric(self, name: str) -> ir.NumericValue:
        metrics.number_column(
            self.rows.select(*(each for each in self.own if each in self.rows.columns)), name
        )
        return self.rows[name]

    @property
    def mixing(self) -> dict[str, ir.Scalar]:
        return {}

    @property
    def has_partial_costs(self) -> bool:
        return False

    def notes(self, groups: Sequence[Any] = (), environments: Any = ()) -> list[str]:
        traces = replace(self.traces, keys=self.keys)
        if traces.mixing and "environment" not in self.keys:
            environments = traces.aggregate(None, traces.mixing).environments
        only_tools = ["Spans that are no tool call are left out."] if "tool" in self.keys else []
        return [*only_tools, *traces.notes(groups, environments)]

    def why_empty(self) -> list[str]:
        self.traces.why_empty()
        rows = _own_rows(self.snapshot, f"{self.unit}s", {rule.column for rule in self.rules}, KNOWN_PARTS)
        misses = scope.misses(rows, self.rules, self.snapshot.window)
        return [*self.notes(), *misses, f"No {self.unit} passes the filters."]


class Calls(Spans):
    unit: ClassVar[str] = "call"


def parts_of(traces: Population, of: str, by: By, where: Filter) -> tuple[Population, list[str]]:
    """With the names of `by`. A name that a trace has too, such as `input_tokens`, is the part's own."""
    snapshot, own = traces.snapshot, _OWN[of]
    origin = getattr(snapshot, of)
    keys = unclashing(parse_by(by, origin), own)
    own_rules, test = {}, None
    if isinstance(where, Mapping):
        own_rules = {key: value for key, value in where.items() if _column(key, own)}
        traces = traces.narrowed({key: value for key, value in where.items() if key not in own_rules})
    elif isinstance(where, Where) or (isinstance(where, ir.Value) and moved(where, origin, origin) is None):
        traces = traces.narrowed(where)
    else:
        test = where

    # Each join takes time, so it is made only for a question that may need it.
    is_plain = test is None and all(key.column for key in keys.values())
    named = {*(key.column for key in keys.values()), *(_column(key, own) for key in own_rules)}
    rows = _own_rows(snapshot, of, named if is_plain else set(own), traces.cost_states)
    if is_plain and not traces.weighted and named <= {*own, "day", "hour"}:
        rows = _of_traces(rows, traces)
    else:
        added = [name for name in traces.rows.columns if name not in (*own, *rows.columns)]
        roots = traces.rows.select("trace_key", *added)
        rows = rows.inner_join(roots, "trace_key").select(rows, *(roots[name] for name in added))

    types = {name: str(rows[name].type()).lstrip("!") for name in own if name in rows.columns}
    if "tool" in keys and of == "spans":
        rows = rows.filter(rows.tool.notnull())
    try:
        rules = parse_where(own_rules, types).rules
    except ValueError as error:
        raise TraceevalError(f"The filter: {error}") from None
    filters = [*traces.filters, *([scope.rules_text(Where(rules))] if rules else [])]
    if rules:
        rows = rows.filter(*(rule.test(rows, KNOWN_PARTS) for rule in rules))
    if test is not None:
        rows = rows.filter(as_test(bound(test, origin, rows)))
        filters.append(scope.test_text(test))
    kind = Spans if of == "spans" else Calls
    chosen = kind(snapshot, rows, traces.cost_states, traces.weighted, traces=traces, own=own)
    return replace(chosen, filters=tuple(filters), rules=rules, keys=keys), list(keys)


def _column(key: str, own: Sequence[str]) -> str | None:
    """The own column that a rule tests, if it tests one."""
    name = key if key in own else key.rpartition("_")[0]
    return (
        name
        if name in own and name != "started_at" and key.removeprefix(name) in ("", "_in", "_gte", "_lt")
        else None
    )


def _own_rows(snapshot: SnapshotData, of: str, named: set[Any], cost_states: Any) -> ir.Table:
    if of == "calls":
        rows = public_calls(snapshot.counted_calls)
        counted = ch.any_of(rows.billed == (part == "billed") for part in KNOWN_PARTS if part in cost_states)
        rate = (rows.duration_ns > 0).ifelse(rows.output_tokens * float(SECOND_NS) / rows.duration_ns, None)
        rows = rows.mutate(tokens_per_second=rate, cost_usd=counted.ifelse(rows.cost_usd, None))
        return rows.select(
            "trace_key", *_OWN[of], **{TOTAL: rows.cost_usd}
        )  # the name by which rules know it
    rows = public_spans(snapshot.span_rows).select("trace_key", *SPANS[1:])
    if not named & {"step", "model"}:
        return rows
    calls = public_calls(snapshot.counted_calls)
    rows = rows.mutate(key=ch.hash64(rows.trace_key, rows.span_id.fill_null("")))
    rows = looked_up(
        rows, calls.select("model", key=ch.hash64(calls.trace_key, calls.span_id.fill_null(""))), "key"
    )
    names = snapshot.span_rows.select("name").distinct()
    names = names.select(name=ch.valid_utf8(names["name"]), plain=without_ids(ch.valid_utf8(names["name"])))
    rows = looked_up(rows, names, "name")
    return rows.mutate(step=ibis.coalesce(rows.tool, rows.model, rows.plain)).drop("key", "plain")


def _of_traces(rows: ir.Table, traces: Population) -> ir.Table:
    """Without a filter nearly all traces count, and the set of the others is far smaller."""
    if traces.filters:
        return rows.filter(rows.trace_key.isin(traces.rows.trace_key))
    roots = traces.snapshot.rows
    if not set(traces.left_out) & set(traces.snapshot.facts.tallies):
        return rows
    others = roots.filter(~roots.completed | roots.synthetic_traffic.fill_null(False))
    return rows.filter(~rows.trace_key.isin(others.trace_key))

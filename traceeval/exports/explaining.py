"""`explain`: why a trace is in or out of a contract's selection, rule by rule."""

import hashlib
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import ibis.expr.types as ir
import pandas as pd
import pyarrow.compute as pc

from traceeval.analyses.filters import OPERATORS, TOTAL, Rule
from traceeval.common.window import from_nanoseconds, iso
from traceeval.contracts.model import Contract
from traceeval.contracts.selection import EXCLUSIONS, WINDOW_STEP, Selection, steps
from traceeval.display.results import Result
from traceeval.errors import TraceevalError
from traceeval.exports.comparing import spelled
from traceeval.exports.labels import Labels
from traceeval.exports.recipe import Recipe, SourceLike
from traceeval.snapshots.data import SnapshotData, rows_by_id
from traceeval.sources.base import SpanLayout
from traceeval.sources.batches import IDS_PER_QUERY, Scan
from traceeval.sources.source import TraceSource


class Explanation(Result):
    """A row for each rule. `.selected`: the trace is in the registry. `.sampled`: it gets a record."""

    def __init__(self, title: str, lines: list[tuple[Any, ...]], selected: bool, sampled: bool) -> None:
        self.selected = selected
        self.sampled = sampled
        super().__init__(title, pd.DataFrame(lines, columns=["rule", "asks", "value", "passes"]))


class _Check(NamedTuple):
    name: str
    column: str
    asks: str
    value: ir.Value
    passes: ir.BooleanValue


def explain(
    contract: Contract | str | Path,
    trace_id: str,
    source: SourceLike = None,
    *,
    contracts: str | Path | None = None,
) -> Explanation:
    """Why a trace is in or out: each of the contract's rules with its value, and its place in the sample.

    Args:
        contract: A contract, or its path.
        trace_id: The trace, which may lie outside the contract's window.
        source: As for `connect`.
        contracts: Where its price table and masking policy are sought, if they are not beside its file.

    Examples:
        >>> other = week.trace(where={"scenario": "agent_action"}).trace_id
        >>> te.explain("contracts/eval-support-rag-slow-v1.yml", other, "traces").selected
        False
    """
    recipe = Recipe.of(contract, contracts)
    contract, labels = recipe.contract, Labels(recipe.masker(), recipe.contract.sampling)
    selection = Selection(contract, recipe.snapshot(source))
    spellings = [trace_id.strip(), trace_id.strip().lower()]
    snapshot = selection.snapshot
    if not (found := _find(snapshot, spellings)):
        if window := around(snapshot.source, spellings):
            snapshot = SnapshotData.take(snapshot.source, *window, snapshot.prices)
            snapshot = contract.joined_to(snapshot, *recipe.folders)
        if not (found := _find(snapshot, spellings)):
            raise TraceevalError(
                f"{snapshot.source.location.name} has no trace {spellings[0]}. Check the id."
            )

    checks = list(_checks(contract, snapshot.rows, labels))
    columns = {
        f"{part}{n}": getattr(check, part) for n, check in enumerate(checks) for part in ("value", "passes")
    }
    funnel = steps(contract, snapshot.rows)
    columns |= {f"step{n}": step.passes for n, step in enumerate(funnel)}
    (row,) = rows_by_id(snapshot.rows, [found], "started_at", **columns).to_pylist()

    in_window = contract.window.since <= row["started_at"] < contract.window.until
    lines = [(WINDOW_STEP, str(contract.window), iso(row["started_at"]), in_window)]
    lines += [
        (check.name, check.asks, _shown(row[f"value{n}"], check.column, labels), bool(row[f"passes{n}"]))
        for n, check in enumerate(checks)
    ]
    failed = [] if in_window else [WINDOW_STEP]
    failed += [step.name for n, step in enumerate(funnel) if not row[f"step{n}"]]
    if failed:
        return Explanation(
            f"{found} is out of {contract.selection_id}: it fails {', '.join(failed)}", lines, False, False
        )
    title = f"{found} is in {contract.selection_id}"
    if not contract.sampling:
        return Explanation(title, lines, True, True)
    *line, sampled = _draw(selection, contract.sampling.seed, found, labels)
    return Explanation(
        f"{title}, {'and in' if sampled else 'but not in'} its sample",
        [*lines, (*line, sampled)],
        True,
        sampled,
    )


def _find(snapshot: SnapshotData, spellings: list[str]) -> str | None:
    return next(filter(None, rows_by_id(snapshot.rows, spellings)["trace_id"].to_pylist()), None)


def around(source: TraceSource, trace_ids: list[str]) -> tuple[datetime | None, datetime | None] | None:
    """A window in which these traces lie, or None if the source has none of them."""
    with source.open() as layout:
        if not isinstance(layout, SpanLayout) or len(trace_ids) > IDS_PER_QUERY:
            return None, None
        spans = layout.times(Scan(), tuple(trace_ids))
        extent = spans.aggregate(n=spans.count(), first=spans.start_ns.min(), last=spans.start_ns.max())
        (found,) = layout.engine.rows(extent)
    if not found["n"]:
        return None
    return from_nanoseconds(found["first"]), from_nanoseconds(found["last"]) + timedelta(seconds=1)


def _checks(contract: Contract, rows: ir.Table, labels: Labels) -> Iterator[_Check]:
    states = contract.cost_states

    def check(rule: Rule, prefix: str = "") -> _Check:
        asks = f"{OPERATORS[rule.operator]} {_shown(rule.value, rule.column, labels)}"
        if rule.column == TOTAL:
            asks += (
                f", counting {' and '.join(states)}" if rule.operator == "gte" else ", with every call known"
            )
        return _Check(
            prefix + rule.key, rule.column, asks, rule.observed(rows, states), rule.test(rows, states)
        )

    yield from map(check, contract.rules.rules)
    for number, branch in enumerate(contract.rules.any_of, 1):
        yield from (check(rule, f"any_of {number}: ") for rule in branch.rules)
    for step in steps(contract, rows):
        if step.name == "any_of":
            yield _Check(step.name, "", "one branch passes whole", step.passes, step.passes)
        elif exclusion := EXCLUSIONS.get(step.name.partition(" ")[2]):
            column, trigger = exclusion
            yield _Check(step.name, column, f"{column} is not {spelled(trigger)}", rows[column], step.passes)


def _shown(value: Any, column: str, labels: Labels) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(_shown(item, column, labels) for item in value) or "none"
    return (
        labels.mask(column, value)
        if isinstance(value, str)
        else "not known"
        if value is None
        else spelled(value)
    )


def _draw(selection: Selection, seed: int, trace_id: str, labels: Labels) -> tuple[str, str, str, bool]:
    registry = selection.registry
    (row,) = registry.filter(pc.equal(registry["trace_id"], trace_id)).to_pylist()
    rivals = registry["trace_id"].filter(pc.equal(registry["stratum"], row["stratum"])).to_pylist()
    own, *draws = (hashlib.sha256(f"{seed}:{each}".encode()).digest() for each in (trace_id, *rivals))
    quota = next(line["quota"] for line in selection.strata.lines if line["stratum"] == row["stratum"])
    asks = f"among the {quota:,} lowest draws of {labels.stratum(row['stratum'])}"
    return "sampling", asks, f"place {sum(draw <= own for draw in draws):,} of {len(draws):,}", row["sampled"]

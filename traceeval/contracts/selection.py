"""Which traces a contract selects: the funnel, the registry and the sample. No content is read."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import ibis
import ibis.expr.types as ir
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from traceeval.analyses import metrics, scope
from traceeval.analyses.filters import TOTAL, Rule
from traceeval.clickhouse import functions as ch
from traceeval.contracts.funnel import Funnel, Strata
from traceeval.contracts.model import Contract
from traceeval.contracts.sampling import EVERYTHING
from traceeval.errors import TraceevalError
from traceeval.pricing.table import installed
from traceeval.schema.columns import ROOTS
from traceeval.schema.mapping import OUTCOMES
from traceeval.snapshots.data import SnapshotData
from traceeval.sources.source import TraceSource

WINDOW_STEP = "source_window"
# Each exclusion's column, and the value that triggers it. NULL never does.
EXCLUSIONS = {
    "synthetic_traffic": ("synthetic_traffic", True),
    "missing_root_input": ("root_input_available", False),
    "deleted_user_data": ("deleted_user_data", True),
    "not_eval_eligible": ("eval_eligible", False),
}
ALWAYS_EXCLUDED = ("deleted_user_data", "not_eval_eligible")


@dataclass(frozen=True)
class Step:
    """One line of the funnel."""

    name: str
    passes: ir.BooleanValue


def steps(contract: Contract, rows: ir.Table) -> list[Step]:
    """The contract's rules in their canonical order, without the window."""
    where, states = contract.rules, contract.cost_states
    found = [Step(rule.key, rule.test(rows, states)) for rule in where.rules]
    if where.any_of:
        found.append(Step("any_of", where.test_branches(rows, states)))
    return found + [
        Step(f"exclude {name}", (rows[column] != trigger).fill_null(True))
        for name, (column, trigger) in EXCLUSIONS.items()
        if name in contract.exclude or name in ALWAYS_EXCLUDED
    ]


def snapshot_for(contract: Contract, source: TraceSource, folders: list[Path]) -> SnapshotData:
    """The contract's window with its own columns and price table, whatever is used for exploring."""
    window = contract.window
    contract.pinned_columns(*folders)  # a missing file should not wait for the roll-up
    snapshot = SnapshotData.take(source, window.since, window.until, contract.prices(*folders))
    return contract.joined_to(snapshot, *folders)


class Selection:
    """A contract applied to a snapshot. The snapshot's window stands in for the contract's."""

    def __init__(self, contract: Contract, snapshot: SnapshotData) -> None:
        contract.require_columns(snapshot)
        self.contract = contract
        self.snapshot = snapshot
        self.steps = steps(contract, snapshot.rows)
        self.rows = snapshot.rows.filter(ch.all_of(step.passes for step in self.steps))
        """The candidates, as a lazy table with the roots' detail columns."""

    @property
    def traffic(self) -> ir.Table:
        """What thresholds are measured on: the candidates, and those whose input a sampler dropped."""
        rows = self.snapshot.rows
        dropped = rows.sampled_away
        return rows.filter(
            ch.all_of(
                s.passes | dropped if s.name == "exclude missing_root_input" else s.passes for s in self.steps
            )
        )

    @cached_property
    def funnel(self) -> Funnel:
        rows = self.snapshot.rows
        failed = ibis.cases(*((~step.passes, n) for n, step in enumerate(self.steps)), else_=len(self.steps))
        found = self.snapshot.engine.rows(rows.aggregate(by=failed.name("_step"), _traces=rows.count()))
        removed = {row["_step"]: row["_traces"] for row in found}
        lines: list[dict[str, Any]] = [
            {"rule": WINDOW_STEP, "removed": 0, "remaining": sum(removed.values())}
        ]
        for n, step in enumerate(self.steps):
            lost = removed.get(n, 0)
            lines.append({"rule": step.name, "removed": lost, "remaining": lines[-1]["remaining"] - lost})
        notes = [*self.snapshot.notes, *self.unknown_values().values(), *self._cost_advice()]
        return Funnel(self.contract.title, lines, notes)

    def unknown_values(self) -> dict[str, str]:
        """By column, a sentence on the listed values that no trace has, most often typing errors."""
        rows = self.snapshot.rows
        named: dict[str, set[str]] = {}
        for rule in self.contract.rules.all_rules():
            if rule.operator == "in" and rows[rule.column].type().is_string():
                usual = OUTCOMES if rule.column == "outcome" else ()
                named.setdefault(rule.column, set()).update(set(rule.value) - set(usual))
        rules = [Rule(column, "in", tuple(sorted(values))) for column, values in named.items() if values]
        if not (rules and self.snapshot.facts.tallies):
            return {}
        return {
            rule.column: miss for rule in rules for miss in scope.misses(rows, [rule], self.snapshot.window)
        }

    def _cost_advice(self) -> list[str]:
        """For a cost rule that counts nothing, because no cost is billed."""
        contract, rows = self.contract, self.snapshot.rows
        lacking = [] if "estimated" in contract.cost_states else ["`cost_states: [billed, estimated]`"]
        lacking += [] if contract.pricing_version else [f"`pricing_version: {installed().version}`"]
        if not lacking or not any(_bounds_cost(rule) for rule in contract.rules.all_rules()):
            return []
        before = ch.all_of(rule.test(rows, ()) for rule in contract.rules.rules if rule.operator == "in")
        (found,) = self.snapshot.engine.rows(
            rows.filter(before).aggregate(
                counted=lambda t: t.count(where=metrics.cost_usd(t, contract.cost_states) > 0),
                others=lambda t: t.count(where=ch.is_in(t.cost_state, ["estimated", "unknown"])),
            )
        )
        if found["counted"] or not found["others"]:
            return []
        return [f"These traces have no billed cost. To count estimates, add {' and '.join(lacking)}."]

    def require_traces(self) -> None:
        if self.funnel.lines[-1]["remaining"]:
            return
        key = next(line["rule"] for line in self.funnel.lines if not line["remaining"])
        where, nothing = self.contract.rules, f"{self.contract.title} selects no trace"
        if key == WINDOW_STEP:
            raise TraceevalError(
                " ".join([f"{nothing}: {self.snapshot.window} has none.", *self.snapshot.notes])
            )
        rules = [rule for rule in where.rules if rule.key == key]
        rules += [rule for branch in where.any_of for rule in branch.rules if key == "any_of"]
        unknown = self.unknown_values()
        causes = [unknown[column] for column in {rule.column for rule in rules} & unknown.keys()]
        if causes := causes or (self._cost_advice() if any(map(_bounds_cost, rules)) else []):
            raise TraceevalError(f"{nothing}. {min(causes)}")
        raise TraceevalError(f"{nothing}: `{key}` leaves none. Loosen that rule.\n{self.funnel.to_text()}")

    def summary(self) -> dict[str, Any]:
        """The head of a contract's evidence."""
        (found,) = self.snapshot.engine.rows(self.rows.aggregate(traces=self.rows.count()))
        if not found["traces"]:
            self.require_traces()
        return {
            "window": self.contract.source_window.written(),
            "snapshot": self.snapshot.fingerprint,
            "rules_sha256": self.contract.rules_sha256,
            "selected": found["traces"],
            **({"weighted": True} if self.snapshot.facts.weighted else {}),
        }

    @property
    def registry(self) -> pa.Table:
        """The candidates in bytewise id order, unmasked: roots, cost_usd, stratum, sampled and weight."""
        return self._sampled[0]

    @property
    def strata(self) -> Strata:
        return self._sampled[1]

    @cached_property
    def _sampled(self) -> tuple[pa.Table, Strata]:
        rows, contract, sampling = self.rows, self.contract, self.contract.sampling
        query = rows.select(
            *dict.fromkeys([*ROOTS, *self.snapshot.labels]),
            cost_usd=metrics.cost_usd(rows, contract.cost_states),
            stratum=sampling.stratum(rows, contract.cost_states) if sampling else ibis.literal(EVERYTHING),
            _draw=ch.to_hex(ch.sha256(f"{sampling.seed}:" + rows.trace_id)) if sampling else ibis.literal(""),
        )
        return draw(contract, self.snapshot.engine.arrow(query))


def _bounds_cost(rule: Rule) -> bool:
    return (rule.column, rule.operator) == (TOTAL, "gte")


def draw(contract: Contract, candidates: pa.Table) -> tuple[pa.Table, Strata]:
    """`candidates` has `stratum` and `_draw`; the registry has `sampled` and `weight` in place of `_draw`."""
    sampling = contract.sampling
    drawn = candidates.sort_by([("stratum", "ascending"), ("_draw", "ascending")])
    sizes = {entry["values"]: entry["counts"] for entry in pc.value_counts(drawn["stratum"]).to_pylist()}
    quotas = sampling.allot(sizes) if sampling else sizes
    taken = {label: min(quota, sizes.get(label, 0)) for label, quota in quotas.items()}

    counts = np.array(list(sizes.values()), dtype=np.int64)
    kept = np.repeat(np.array([taken[label] for label in sizes], dtype=np.int64), counts)
    sampled = np.arange(len(drawn)) - np.repeat(np.cumsum(counts) - counts, counts) < kept
    # A record stands for its share of the stratum, and for the traces that a collector dropped.
    weight = np.repeat(counts, counts) / np.maximum(kept, 1) * drawn["sample_weight"].fill_null(1).to_numpy()
    registry = (
        drawn.drop_columns("_draw")
        .append_column("sampled", pa.array(sampled, pa.bool_()))
        .append_column("weight", pa.array(weight, pa.float64(), mask=~sampled))
    )
    lines = [
        {"stratum": label, "candidates": sizes.get(label, 0), "quota": quota, "sampled": taken[label]}
        for label, quota in sorted(quotas.items())
    ]
    return registry.sort_by("trace_id"), Strata(contract.title, lines)

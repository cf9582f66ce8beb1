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

from traceeval.analyses import metrics
from traceeval.clickhouse import functions as ch
from traceeval.contracts.funnel import Funnel, Strata
from traceeval.contracts.model import Contract
from traceeval.contracts.sampling import EVERYTHING
from traceeval.errors import TraceevalError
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
    """The contract's window under its own price table, whatever traceeval.yml uses for exploring."""
    return SnapshotData.take(source, contract.window.since, contract.window.until, contract.prices(*folders))


class Selection:
    """A contract applied to a snapshot. The snapshot's window stands in for the contract's."""

    def __init__(self, contract: Contract, snapshot: SnapshotData) -> None:
        if missing := set(contract.labels) - set(snapshot.labels):
            raise TraceevalError(
                f"{contract.selection_id} uses the label `{min(missing)}`. "
                "Add it to `labels` in traceeval.yml."
            )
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
        # A listed value that no trace has is most often a typing error, unless it is a standard outcome.
        named = [
            (rule, value)
            for rule in self.contract.rules.rules
            if rule.operator == "in" and rows[rule.column].type().is_string() and len(rule.value) <= 20
            for value in rule.value
            if not (rule.column == "outcome" and value in OUTCOMES)
        ]
        seen = {
            f"_seen{n}": (rows[rule.column] == value).fill_null(False).any()
            for n, (rule, value) in enumerate(named)
        }
        found = self.snapshot.engine.rows(
            rows.aggregate(by=failed.name("_step"), _traces=rows.count(), **seen)
        )
        removed = {row["_step"]: row["_traces"] for row in found}
        lines: list[dict[str, Any]] = [
            {"rule": WINDOW_STEP, "removed": 0, "remaining": sum(removed.values())}
        ]
        for n, step in enumerate(self.steps):
            lost = removed.get(n, 0)
            lines.append({"rule": step.name, "removed": lost, "remaining": lines[-1]["remaining"] - lost})
        notes = [
            f"No trace in the window has {rule.column} {value!r}."
            for name, (rule, value) in zip(seen, named, strict=True)
            if found and not any(row[name] for row in found)
        ]
        return Funnel(self.contract.selection_id, lines, self.snapshot.notes + notes)

    def require_traces(self) -> None:
        if not self.funnel.lines[-1]["remaining"]:
            rule = next(line["rule"] for line in self.funnel.lines if not line["remaining"])
            raise TraceevalError(
                f"{self.contract.selection_id} selects no trace: `{rule}` leaves none. Loosen that rule.\n"
                + self.funnel.to_text()
            )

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
    return registry.sort_by("trace_id"), Strata(contract.selection_id, lines)

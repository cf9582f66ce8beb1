"""The traffic under a draft's mandatory rules, weighted where the store is already sampled."""

from decimal import Decimal
from typing import Any

import ibis.expr.types as ir

from traceeval.analyses.metrics import LATENCY
from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.embedded import local
from traceeval.common.window import DAY_NS, SECOND_NS
from traceeval.sampler import building
from traceeval.sampler.contract import SamplerContract
from traceeval.sampler.running import no_traces, run
from traceeval.sampler.storage import Storage
from traceeval.snapshots.data import SnapshotData
from traceeval.tail_policy import rules
from traceeval.tail_policy.matching import either, negated
from traceeval.tail_policy.policies import read_policy


class Measurement:
    def __init__(self, snapshot: SnapshotData, draft: SamplerContract, by: list[str]) -> None:
        rows, attributes = snapshot.rows, draft.attributes
        carried = {name: rows[name] for name in (*by, "completed", LATENCY)} | {
            "weight": rows.sample_weight.fill_null(1.0),
            "has_cost": (rows.cost_usd > 0).fill_null(False),
        }
        totals = [
            f"{rules.is_root(attributes)} and Double({rules.attribute(key)}) > 0"
            for key in attributes.cost_usd
        ]
        asked = {"name": "total", "type": "ottl_condition", "ottl_condition": {"span": totals or ["false"]}}
        probe = read_policy(asked, draft.sampler_id)
        unlimited = draft.model_copy(update={"budget_bytes_per_day": None})
        storage = Storage(drops_content=draft.content == "drop", dimensions=building.dimensions(draft))
        played = run(snapshot, rules.as_sampler(unlimited), storage, carried, (probe,))
        traces = self._traces = played.traces
        mandatory = either(*(vote for name, vote in played.whole.votes.items() if name != rules.CONTROL))
        has_total = traces[played.questions.column(probe)]

        def summed(value: Any) -> ir.Value:
            return (traces.weight * value).sum()

        def per(nanoseconds: int, **aggregates: ir.Value) -> Any:
            stretch = ch.to_nanoseconds(traces.started_at) // nanoseconds
            return local().arrow(traces.group_by(stretch=stretch).aggregate(**aggregates)).to_pandas()

        days = per(
            DAY_NS,
            stored=traces.count(),
            traces=summed(1),
            mandatory=summed(mandatory.ifelse(1, 0)),
            mandatory_bytes=summed(mandatory.ifelse(traces.bytes, 0)),
            ordinary_bytes=summed(mandatory.ifelse(0, traces.bytes)),
            today_bytes=summed(traces.today_bytes),
            **{kind: summed(Storage(summaries=kind).summary_bytes(traces)) for kind in ("spans", "roots")},
            control=summed(mandatory.ifelse(Storage(weighs=True).kept_bytes(traces) - traces.bytes, 0)),
            latency=traces[LATENCY].fill_null(0).max(),
            arriving=traces.arriving_ns.max(),
            after_root=traces.after_root_ns.max(),
            remote=traces.count(where=traces.completed & (traces.after_root_ns < 0)),
        )
        if days.empty:
            raise no_traces(snapshot)
        marks = traces.select(*by, seen=has_total, unseen=traces.has_cost & negated(has_total))
        counts = {name: marks.count(where=marks[name]) for name in ("seen", "unseen")}
        self.totals = {
            tuple(row[column] for column in by): (row["seen"], row["unseen"])
            for row in local().rows(marks.group_by(by).aggregate(**counts))
        }
        """For each group, the traces with a total on the root, and those that cost something without."""
        self.remote_parents = bool(days.remote.sum())
        self.mandatory_share = days.mandatory.sum() / days.traces.sum()
        self.today_bytes = round(days.today_bytes.max())
        self.summary_bytes = {kind: round(days[kind].max()) for kind in ("spans", "roots", "control")}
        """What each kind adds on the heaviest day; for `control`, the mandatory classes' weights."""
        self.measured = {
            "traces": int(days.stored.sum()),
            "peak_traces_per_second": Decimal(f"{per(60 * SECOND_NS, n=summed(1)).n.max() / 60:.3g}"),
            "mean_trace_bytes": round((days.mandatory_bytes + days.ordinary_bytes).sum() / days.traces.sum()),
            "longest_latency_ms": int(days.latency.max()),
            "longest_arrival_ms": int(days.arriving.max()) // 10**6,
            "longest_after_root_ms": max(0, int(days.after_root.max())) // 10**6,
            "mandatory_bytes_per_day": round(days.mandatory_bytes.max()),
            "ordinary_bytes_per_day": round(days.ordinary_bytes.max()),
            "traces_with_cost_total": sum(seen for seen, _ in self.totals.values()),
        }

    def flush_bytes(self, contract: SamplerContract) -> int:
        return Storage(buckets=len(building.latency_buckets(contract))).flush_bytes(self._traces)

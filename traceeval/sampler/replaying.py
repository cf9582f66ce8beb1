"""What a collector config would keep of stored traces, and what that would cost and lose."""

import html
import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TextIO

import ibis
import ibis.expr.types as ir
import pandas as pd

from traceeval import charts
from traceeval.analyses.listing import BATCH_ROWS
from traceeval.analyses.metrics import cost_usd
from traceeval.api.snapshot import Snapshot
from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.embedded import local
from traceeval.common.documents import parse_yaml, read_yaml
from traceeval.common.window import DAY_NS, nanoseconds
from traceeval.common.wording import counted
from traceeval.common.workspace import HERE
from traceeval.display.results import Result, mask_texts, write_rows
from traceeval.sampler import building
from traceeval.sampler.charts import PARTS, bytes_chart, size_text, traffic_chart
from traceeval.sampler.contract import SamplerContract, find_sampler
from traceeval.sampler.decisions import chance
from traceeval.sampler.findings import caveats, findings, losses
from traceeval.sampler.running import Run, no_traces, run
from traceeval.sampler.storage import Storage
from traceeval.sampler.writing import CollectorConfig
from traceeval.tail_policy.config import Sampler, read_sampler
from traceeval.tail_policy.contract import parse_budget
from traceeval.tail_policy.matching import both, negated

DROPPED = "(dropped)"
_AMOUNTS = ["traces", "spans", "bytes"]
_KINDS = {
    "failed": "failed workflows",
    "failed_tool": "traces with a failed tool call",
    "slow": "slow traces (from their scenario's p99)",
    "costly": "costly traces (from their scenario's p99)",
}


def replay(
    config: CollectorConfig | SamplerContract | str | Path,
    snapshot: Snapshot,
    *,
    budget: str | int | None = None,
    processor: str | None = None,
    contracts: str | Path = HERE.contracts,
) -> "Replay":
    """What a sampler would keep of the snapshot's traces.

    Args:
        config: A collector config or a sampler contract, or the path or version of one.
        snapshot: The traces to run it over.
        budget: Bytes a day to compare with, such as "20GB". By default the contract's.
        processor: Which `tail_sampling` processor, if the config has several.
        contracts: The folder in which a version is sought.

    Examples:
        >>> replay = te.sampler.replay(te.sampler.derive(week, "live"), week)
        >>> "(dropped)" in set(replay.to_pandas().policy)
        True
    """
    sampler, storage = load_config(config, processor, contracts)
    budget = parse_budget(budget) or storage.budget
    return Replay(snapshot, run(snapshot, sampler, storage, _kinds_of_trace(snapshot)), budget)


def load_config(
    config: CollectorConfig | SamplerContract | str | Path, processor: str | None, contracts: str | Path
) -> tuple[Sampler, Storage]:
    origin = "The built config"
    if isinstance(config, str | Path):
        path = Path(config)
        is_version = (
            not path.exists() and path.suffix not in (".yml", ".yaml", ".json") and len(path.parts) == 1
        )
        if is_version or "sampler_id" in (data := read_yaml(path)):
            config = find_sampler(config, contracts)
        else:
            origin = str(path)
    if isinstance(config, SamplerContract):
        config = building.build(config)
    if isinstance(config, CollectorConfig):
        data = parse_yaml(config.text, origin)
    sampler = read_sampler(data, origin, processor)
    return sampler, Storage.of(sampler.config, origin)


def _kinds_of_trace(snapshot: Snapshot) -> dict[str, ir.Value]:
    rows = snapshot.rows
    scenario = rows.scenario.fill_null("")
    metrics = {"slow": rows.end_to_end_latency_ms, "costly": cost_usd(rows)}
    values = {name: ch.to_float(value) for name, value in metrics.items()}
    measured = rows.select(scenario=scenario, **values)
    tails = snapshot.engine.rows(
        measured.group_by("scenario").aggregate(**{name: measured[name].quantile(0.99) for name in values})
    )

    def in_tail(name: str) -> ir.Value:
        bounds = {row["scenario"]: row[name] for row in tails if row[name]}
        return values[name] >= ch.lookup(scenario, bounds, float("inf"))

    kinds = {
        "failed": rows.outcome == "terminal_error",
        "failed_tool": rows.failed_tool_calls > 0,
        **{name: in_tail(name) for name in values},
        "weighted": rows.sample_weight > 1,
    }
    return {name: test.fill_null(False) for name, test in kinds.items()}


class Bill(Result):
    def readable(self) -> pd.DataFrame:
        rows = self.rows.assign(bytes=self.rows.bytes.map(size_text))
        return rows.rename(columns={"bytes": "size"}).round(1)


class Replay(Result):
    """Its rows are traces, spans and bytes per day and class. A class is the policy that takes the credit."""

    def __init__(self, snapshot: Snapshot, played: Run, budget: int | None) -> None:
        self._run = played
        self._ranges, self._window = snapshot.ranges, snapshot.window
        self.budget = budget
        self._counts = self._count()
        if self._counts.empty:
            raise no_traces(snapshot)
        order = [*(policy.name for policy in played.questions.sampler.policies), DROPPED]
        rows = self._counts.sort_values("policy", key=lambda names: names.map(order.index))
        rows = rows.sort_values("day", kind="stable")[["day", "policy", "kept", *_AMOUNTS]].reset_index(
            drop=True
        )
        self._order = order
        self._controls = [policy.name for policy in played.questions.sampler.policies if chance(policy) < 100]
        super().__init__(f"What the sampler would keep, {snapshot.window}", rows)
        self.incidents = list(self._incidents())
        """Days on which the mandatory classes alone exceed the budget."""
        totals = self._counts.sum(numeric_only=True)
        found = (note for notes in (findings, losses, caveats) for note in notes(played, totals))
        self.notes = [*self.incidents, *self._over_budget(), *found, *snapshot.notes]

    @cached_property
    def traces(self) -> ir.Table:
        """A lazy table with each trace's decision, given all of its spans."""
        traces, judge = self._run.traces, self._run.whole
        return traces.select(
            "trace_id",
            kept=judge.kept,
            policy=judge.policy,
            dropped_by=judge.dropped_by,
            lost_to_late_spans=self._lost(),
            started_at=traces.started_at,
            spans=traces.spans,
            bytes=traces.bytes,
        )

    def write_traces(self, out: TextIO, notes: TextIO, form: str) -> None:
        """Every trace's row, in order of start, fetched a batch at a time."""
        rows = self.traces
        ordered = (
            rows.filter(starts.covers(rows.started_at)).order_by("started_at", "trace_id")
            for starts in self._ranges
        )
        frames = (
            batch.to_pandas() for query in ordered for batch in local().arrow(query).to_batches(BATCH_ROWS)
        )
        if form == "table":
            Result(self.title, pd.concat(frames)).write(out)
        else:
            write_rows(frames, out, form)
        notes.writelines(f"{note}\n" for note in mask_texts(self.notes))

    def readable(self) -> pd.DataFrame:
        classes = self.rows.groupby("policy")[_AMOUNTS].sum()
        classes = classes.reindex([name for name in self._order if name in classes.index])
        shares = {
            f"{name}_percent": 100 * classes[name] / max(1, classes[name].sum())
            for name in ("traces", "bytes")
        }
        return classes.assign(**shares).reset_index()

    @cached_property
    def days(self) -> Result:
        rows = self.rows
        days = rows.assign(
            **{f"kept_{name}": rows[name] * rows.kept for name in _AMOUNTS},
            mandatory_bytes=rows.bytes * (rows.kept & ~rows.policy.isin(self._controls)),
        )
        days = days.drop(columns=["policy", "kept", "spans"]).groupby("day", as_index=False).sum()
        sums = self._counts.groupby("day")[["today_bytes", "summary_bytes"]].sum().reset_index(drop=True)
        days = days.assign(
            bytes=sums.today_bytes,
            control_bytes=days.kept_bytes - days.mandatory_bytes,
            summary_bytes=sums.summary_bytes,
            metric_bytes=self._metric_bytes(days.day),
        )
        days["stored_bytes"] = days[list(PARTS)].sum(axis="columns")
        if self.budget:
            days["budget_percent"] = 100 * days.stored_bytes / self.budget
        return Result(
            "By day" + (f", against a budget of {size_text(self.budget)}" if self.budget else ""), days
        )

    @cached_property
    def bill(self) -> Result:
        """All that the config stores of these traces, beside what they take today."""
        names = {"bytes": "today", "stored_bytes": "with this sampler"}
        names |= {column: f"· {name}" for column, name in PARTS.items()}
        sizes = self.days.rows[list(names)].sum()
        rows = pd.DataFrame({"stored": list(names.values()), "bytes": sizes.to_numpy()})
        return Bill("Storage", rows.assign(percent_of_today=100 * rows.bytes / max(1, sizes["bytes"])))

    @cached_property
    def survival(self) -> Result:
        counts = self._counts
        rows = pd.DataFrame(
            {
                "kind": label,
                "traces": counts[name].sum(),
                "kept": counts[name][counts.kept].sum(),
                "lost_to_late_spans": counts[f"lost_{name}"].sum(),
            }
            for name, label in _KINDS.items()
        )
        rows.insert(3, "kept_percent", 100 * rows.kept / rows.traces.where(rows.traces > 0))
        return Result("What survives", rows)

    def chart(self) -> "charts.Chart":
        """Kept against dropped traffic, day by day."""
        return traffic_chart(self.days.rows)

    def bytes_chart(self) -> "charts.Chart":
        """All that is stored beside today's bytes, and by day against the budget."""
        classes = self.readable()
        return bytes_chart(
            classes[~classes.policy.isin([DROPPED, *self._controls])], self.days.rows, self.budget
        )

    def to_text(self, max_rows: int | None = None) -> str:
        return "\n\n".join(part.to_text(max_rows) for part in self._sections())

    def to_html(self, max_rows: int | None = None) -> str:
        first, *rest = self._sections()
        titled = (
            f"<p><strong>{html.escape(part.title)}</strong></p>{part.to_html(max_rows)}" for part in rest
        )
        return first.to_html(max_rows) + "".join(titled)

    def _sections(self) -> list[Result]:
        days = self.days.rows
        sizes = {"today": days.bytes.map(size_text), "stored": days.stored_bytes.map(size_text)}
        daily = days[["day", "traces", "kept_traces"]].assign(**sizes).join(days.filter(["budget_percent"]))
        return [
            Result(self.title, self.readable()),
            self.bill,
            Result(self.days.title, daily),
            Result(self.survival.title, self.survival.rows, self.notes),
        ]

    def _metric_bytes(self, days: pd.Series) -> list[int]:
        storage = self._run.questions.storage
        if not storage.metrics_interval:
            return [0] * len(days)
        flush = storage.flush_bytes(self._run.traces)
        since, until = nanoseconds(self._window.since), nanoseconds(self._window.until)
        covered = (min(until, day.value + DAY_NS) - max(since, day.value) for day in pd.to_datetime(days))
        return [flush * math.ceil(length / storage.metrics_interval) for length in covered]

    def _lost(self) -> ir.BooleanValue:
        return both(self._run.whole.kept, negated(self._run.in_time.kept))

    def _count(self) -> pd.DataFrame:
        traces, judge, lost = self._run.traces, self._run.whole, self._lost()
        storage = self._run.questions.storage
        marks: dict[str, Any] = {
            **{
                name: traces[name]
                for name in traces.columns
                if name in (*_KINDS, "weighted") or "mistyped" in name
            },
            **{f"lost_{name}": both(lost, traces[name]) for name in _KINDS},
            **{f"vote_{number}": vote for number, vote in enumerate(judge.votes.values())},
            "traces": ibis.literal(1),
            "spans": traces.spans,
            "bytes": judge.kept.ifelse(storage.kept_bytes(traces), traces.bytes),
            "today_bytes": traces.today_bytes,
            "summary_bytes": storage.summary_bytes(traces),
            "late": traces.late_spans > 0,
            "lost": lost,
            "lost_spans": lost.ifelse(traces.spans, 0),
        }
        day = ch.to_text(ch.utc_day(traces.started_at))
        rows = traces.select(
            day=day,
            policy=judge.policy.fill_null(DROPPED),
            **{f"_{name}": mark for name, mark in marks.items()},
        )
        sums = {name: ch.to_integer(rows[f"_{name}"]).sum() for name in marks}
        counts = local().arrow(rows.group_by("day", "policy").aggregate(**sums)).to_pandas()
        return counts.assign(kept=counts.policy != DROPPED)

    def _incidents(self) -> Iterator[str]:
        days = self.days.rows
        for day in days[days.mandatory_bytes > self.budget].itertuples() if self.budget else ():
            yield (
                f"Incident: on {day.day} the mandatory classes alone take {day.mandatory_bytes:,} bytes, "
                f"over the budget of {self.budget:,}. They are kept. Find what grew, or raise the budget or "
                "the thresholds."
            )

    def _over_budget(self) -> Iterator[str]:
        if self.budget and (over := (self.days.rows.stored_bytes > self.budget).sum()) > len(self.incidents):
            yield f"All that is stored would exceed the budget on {counted(over, 'day')}."

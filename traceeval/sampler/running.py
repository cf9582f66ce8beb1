"""Running a sampler over a snapshot's spans, a batch at a time. Only one row per trace leaves the source."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import ibis.expr.types as ir
import pyarrow as pa
import pyarrow.parquet as pq

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.embedded import local
from traceeval.clickhouse.engine import lasts_as_long_as
from traceeval.clickhouse.limits import within_limits
from traceeval.clickhouse.steps import Steps, as_it_is
from traceeval.common.progress import progress
from traceeval.common.window import HOUR_NS, SECOND_NS
from traceeval.common.workspace import HERE
from traceeval.errors import TraceevalError
from traceeval.sampler.decisions import Judge, Limit, Questions
from traceeval.sampler.storage import Storage
from traceeval.schema.spans import SUMMARY_KEY, KeysInUse
from traceeval.snapshots.data import SnapshotData
from traceeval.sources.base import SpanLayout, keys_in_use
from traceeval.sources.batches import STARTS, Batch, Scan
from traceeval.tail_policy.config import Sampler
from traceeval.tail_policy.matching import TRUE, Test, negated
from traceeval.tail_policy.policies import Policy


@dataclass(frozen=True)
class Run:
    questions: Questions
    traces: ir.Table
    """Each trace's facts, and its columns from the snapshot. `bytes` is its size at the sampler."""
    whole: Judge
    in_time: Judge
    """Decides without the spans that come after the wait."""
    refused: dict[Limit, int]
    in_use: KeysInUse
    typed: bool
    """Whether the store kept the types of values."""


def run(
    snapshot: SnapshotData,
    sampler: Sampler,
    storage: Storage,
    columns: dict[str, ir.Value],
    extra: tuple[Policy, ...] = (),
) -> Run:
    """`columns` are expressions over the snapshot's rows to carry along; `extra` policies are only asked."""
    questions = Questions(sampler, storage, extra)
    asked = (field.key or "" for policy in (*sampler.policies, *extra) for field in policy.attributes())
    keys = snapshot.source.settings.mapping().value_keys().union(asked, storage.dimensions)
    folder = tempfile.TemporaryDirectory(prefix="replay-", dir=HERE.cache)
    files = _Files(Path(folder.name))
    rows, steps = snapshot.rows, Steps(local())
    roots = rows.filter(STARTS.holds(rows.trace_start_ns)).select("trace_id", "started_at", **columns)
    with span_layout(snapshot, keys) as layout:
        in_use = keys_in_use(layout, snapshot.scan)
        read = in_use.within(keys)

        def answer(batch: Batch) -> tuple[Path, ir.Table, ir.Table]:
            with steps.batch(**batch.parameters):
                spans = layout.spans(steps, read, sizes=True)
                joined = steps.run(
                    _joined, steps.run(questions.facts, spans, read), steps.run(as_it_is, roots)
                )
                local().write_parquet(joined, path := files.next())
                return path, spans, joined

        done = list(
            within_limits(answer, progress(_whole_traces(snapshot), "Replaying", "batch"), Batch.halves)
        )
    _, spans, joined = done[0]
    traces = local().parquet([path for path, *_ in done], joined.schema(), "traces")
    lasts_as_long_as(traces, folder.cleanup)
    if SUMMARY_KEY in in_use.span:
        traces = _with_likely_sizes(traces)
    traces = traces.mutate(
        today_bytes=traces.bytes, bytes=traces.stripped_bytes if storage.drops_content else traces.bytes
    )
    limits = _Limits(traces, files)
    given_all, given_timely = (Judge(questions, traces, limits.admits, in_time) for in_time in (False, True))
    return Run(
        questions, traces, given_all, given_timely, limits.refused, in_use, "attribute_types" in spans.columns
    )


@contextmanager
def span_layout(snapshot: SnapshotData, keys: frozenset[str] = frozenset()) -> Iterator[SpanLayout]:
    if not snapshot.batches:
        raise no_traces(snapshot)
    with snapshot.source.open(keys) as layout:
        if not isinstance(layout, SpanLayout):
            raise TraceevalError(
                "A sampler reads spans, and this source has one row per trace. Give the spans."
            )
        yield layout


def no_traces(snapshot: SnapshotData) -> TraceevalError:
    return TraceevalError(f"There are no traces from {snapshot.window}. Choose another window.")


class _Files:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.count = 0

    def next(self) -> Path:
        self.count += 1
        return self.folder / f"{self.count}.parquet"


def _whole_traces(snapshot: SnapshotData) -> list[Batch]:
    """The snapshot's batches, each scanning as far as the spans of its traces lie."""
    spans = snapshot.span_rows
    extents = spans.group_by(hour=spans.trace_start_ns // HOUR_NS * HOUR_NS).aggregate(
        first=spans.start_ns.min(), last=spans.start_ns.max()
    )
    hours = snapshot.engine.rows(extents)

    def widened(batch: Batch) -> Batch:
        own = [row for row in hours if batch.starts.since_ns <= row["hour"] < batch.starts.until_ns]
        since = min([batch.scan.since_ns, *(row["first"] for row in own)])
        return replace(batch, scan=Scan(since, max([batch.scan.until_ns, *(row["last"] + 1 for row in own)])))

    return list(map(widened, snapshot.batches))


def _joined(facts: ir.Table, roots: ir.Table) -> ir.Table:
    return facts.inner_join(roots, "trace_id")


def _with_likely_sizes(traces: ir.Table) -> ir.Table:
    """A trace of which only summaries are left is given the mean size of a kept span, for each of its own."""
    is_kept = traces.bytes > 0
    sums = traces.aggregate(**{name: traces[name].sum(where=is_kept) for name in ("spans", "bytes")})
    (kept,) = local().rows(sums)
    likely = traces.spans * (kept["bytes"] // max(1, kept["spans"]))
    return traces.mutate(bytes=is_kept.ifelse(traces.bytes, likely))


class _Limits:
    """Plays each limit over the traces that reach it, in the order in which they are decided."""

    def __init__(self, traces: ir.Table, files: _Files) -> None:
        self.traces, self.files = traces, files
        self.refused: dict[Limit, int] = {}
        self._tests: dict[Limit, Test] = {}

    def admits(self, limit: Limit, reached: Test) -> Test:
        if limit not in self._tests:
            self._tests[limit] = self._play(limit, reached)
        return self._tests[limit]

    def _play(self, limit: Limit, reached: Test) -> Test:
        traces = self.traces
        second = traces.decided_ns // SECOND_NS
        id_hash = ch.hash64(traces.trace_id)
        queue = traces.select(second=second, id=id_hash, cost=traces[limit.cost], reached=reached)
        waiting = local().arrow(queue.filter(queue.reached).order_by("second", "id"))
        room = limit.per_second if limit.burst is None else limit.burst
        left, last, refused = room, 0, []
        for batch in waiting.to_batches(2**16):
            for now, trace, cost in zip(
                *(batch[name].to_pylist() for name in ("second", "id", "cost")), strict=True
            ):
                left, last = min(room, left + (now - last) * limit.per_second), now
                if cost <= left:
                    left -= cost
                else:
                    refused.append(trace)
        self.refused[limit] = len(refused)
        if not refused:
            return TRUE
        path = self.files.next()
        pq.write_table(pa.table({"id": pa.array(refused, pa.uint64())}), path)
        return negated(id_hash.isin(local().parquet([path], name="refused").id))

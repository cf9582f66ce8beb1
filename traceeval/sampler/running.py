"""Running a sampler over a snapshot's spans, a day at a time. Only one row per trace leaves the source."""

import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import ibis.expr.types as ir
import pyarrow as pa
import pyarrow.parquet as pq

from traceeval.api.snapshot import Snapshot
from traceeval.clickhouse import agg, fn, is_in, when
from traceeval.clickhouse.engine import Engine, LimitError, local
from traceeval.clickhouse.layers import project
from traceeval.common import disk
from traceeval.common.progress import progress
from traceeval.common.window import DAY_NS, SECOND_NS
from traceeval.errors import TraceevalError
from traceeval.sampler.decisions import Judge, Limit, Questions
from traceeval.sampler.summaries import SUMMARY_KEY
from traceeval.schema.spans import KeysInUse
from traceeval.snapshots.refresh import MAX_SHARDS
from traceeval.sources.base import Day, Scan, Slots, whole
from traceeval.sources.span_layout import SpanLayout
from traceeval.tail_policy.config import Sampler
from traceeval.tail_policy.matching import TRUE, Test, negated
from traceeval.tail_policy.policies import Policy


@dataclass(frozen=True)
class Run:
    questions: Questions
    traces: ir.Table
    """Each trace's facts, its columns from the snapshot."""
    whole: Judge
    in_time: Judge
    """Decides without the spans that come after the wait."""
    refused: dict[Limit, int]
    in_use: KeysInUse
    typed: bool
    """Whether the store kept the types of values."""


def run(
    snapshot: Snapshot, sampler: Sampler, columns: dict[str, ir.Value], extra: tuple[Policy, ...] = ()
) -> Run:
    """`columns` are expressions over the snapshot's rows to carry along; `extra` policies are only asked."""
    questions = Questions(sampler, extra)
    keys = frozenset(
        field.key or "" for policy in (*sampler.policies, *extra) for field in policy.attributes()
    )
    folder = tempfile.TemporaryDirectory(prefix="replay-", dir=disk.cache_folder())
    files = _Files(Path(folder.name))
    rows = snapshot.rows
    roots = rows.select("trace_id", "started_at", **columns)
    with span_layout(snapshot, keys) as layout:
        in_use = layout.keys_in_use(whole(snapshot.days))
        read, slots = in_use.within(keys | {SUMMARY_KEY}), Slots()
        spans = layout.spans(slots.scan, read, content=True)  # content is only measured
        spans = spans.filter(slots.in_shard(spans.trace_id))
        facts = questions.facts(spans, read)
        query = layout.engine.to_sql(facts)
        paths = []
        for day in progress(snapshot.days, "Replaying", "day"):
            of_day = local().parquet(_facts_of(day, layout.engine, query, files), facts.schema(), "facts")
            starting = roots.filter(Scan(day.start_ns, day.start_ns + DAY_NS).covers(roots.started_at))
            if snapshot.engine is not local():
                starting = local().parquet([files.write(snapshot.engine, starting)], roots.schema())
            joined = of_day.inner_join(starting, "trace_id")
            paths.append(files.write(local(), joined))
    traces = local().parquet(paths, joined.schema(), "traces")
    weakref.finalize(traces.op(), folder.cleanup)  # the files last as long as any table built on them
    if SUMMARY_KEY in in_use.span:
        traces = _with_likely_sizes(traces)
    limits = _Limits(traces, files)
    given_all, given_timely = (Judge(questions, traces, limits.admits, in_time) for in_time in (False, True))
    return Run(
        questions, traces, given_all, given_timely, limits.refused, in_use, "attribute_types" in spans.columns
    )


@contextmanager
def span_layout(snapshot: Snapshot, keys: frozenset[str] = frozenset()) -> Iterator[SpanLayout]:
    if not snapshot.days:
        raise no_traces(snapshot)
    with snapshot.source.open(keys) as layout:
        if not isinstance(layout, SpanLayout):
            raise TraceevalError(
                "A sampler reads spans, and this source has one row per trace. Give the spans."
            )
        yield layout


def no_traces(snapshot: Snapshot) -> TraceevalError:
    return TraceevalError(f"There are no traces from {snapshot.window}. Choose another window.")


class _Files:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.count = 0

    def next(self) -> Path:
        self.count += 1
        return self.folder / f"{self.count}.parquet"

    def write(self, engine: Engine, query: ir.Table | str) -> Path:
        path = self.next()
        # They are read back at once, so the embedded engine need not pack them. A server gets no settings.
        plain = {
            "output_format_parquet_compression_method": "none",
            "output_format_parquet_max_dictionary_size": 0,
        }
        path.write_bytes(
            engine.raw(query, "Parquet", plain | {"output_format_parquet_write_bloom_filter": 0})
        )
        return path


def _facts_of(day: Day, engine: Engine, query: str, files: _Files, shards: int = 1) -> list[Path]:
    try:
        return [files.write(engine, Slots.fill(query, day, shard, shards)) for shard in range(shards)]
    except LimitError:
        if shards >= MAX_SHARDS:
            raise
        return _facts_of(day, engine, query, files, 2 * shards)


def _with_likely_sizes(traces: ir.Table) -> ir.Table:
    """A trace of which only summaries are left is given the mean size of a kept span, for each of its own."""
    is_kept = traces.bytes > 0
    sums = traces.aggregate(**{name: agg("sum", traces[name], where=is_kept) for name in ("spans", "bytes")})
    (kept,) = local().rows(sums)
    likely = traces.spans * (kept["bytes"] // max(1, kept["spans"]))
    return traces.mutate(bytes=when(is_kept, traces.bytes, likely))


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
        second = fn("intDiv", traces.decided_ns, SECOND_NS)
        id_hash = fn("cityHash64", traces.trace_id, type="uint64")
        queue = project(traces, second=second, id=id_hash, cost=traces[limit.cost], reached=reached)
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
        return negated(is_in(id_hash, local().parquet([path], name="refused").id))

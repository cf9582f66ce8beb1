"""Attributes that a scenario's traces usually have, and that none has from some day on."""

import difflib
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import chain
from statistics import median
from typing import Any

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.clickhouse.embedded import local
from traceeval.clickhouse.engine import engine_of
from traceeval.clickhouse.limits import within_limits
from traceeval.clickhouse.steps import Steps
from traceeval.common.progress import progress
from traceeval.common.window import DAY_NS, from_nanoseconds
from traceeval.doctor.findings import ALL_SCENARIOS, OTHER_SCENARIOS, Finding, Scenarios, examples, spend
from traceeval.schema.spans import SUMMARY_KEY, KeysInUse
from traceeval.snapshots.data import SnapshotData
from traceeval.sources.base import SpanLayout
from traceeval.sources.batches import STARTS, Batch, Scan

# A larger day is looked at through a share of its traces, chosen by id.
TRACES_PER_DAY = 20_000
MAX_KEYS_PER_DAY = 100_000
# The share of traces from which an attribute is missed: any attribute, and one with a likely new name.
USUAL, USUAL_IF_RENAMED = 0.5, 0.05
# The highest chance that a gap is luck: for an attribute that every trace had, and for others.
LUCK_IF_ON_ALL, LUCK = 0.06, 1e-6
MIN_TRACES = 3
# How alike two names must be, from 0 to 1, to be paired when there is a choice.
ALIKE = 0.5
# These come and go with incidents.
_PASSING = re.compile(r"(^|[._])(error|exception|retry|fallback)")
_TRACES = ""  # a key given to every trace, so that one query counts both


@dataclass
class Tally:
    """One scenario on one day: its traces, and how many have each key."""

    day_ns: int
    traces: int = 0
    having: Counter[str] = field(default_factory=Counter)

    def share(self, key: str) -> float:
        return self.having[key] / self.traces


def vanished_attributes(
    snapshot: SnapshotData, scenarios: Scenarios, layout: SpanLayout, keys: KeysInUse
) -> list[Finding]:
    traces = _traces(snapshot, scenarios)
    daily = _daily_traces(traces.mutate(scenario=ch.per_row(ALL_SCENARIOS)))
    if len(daily) < 2:
        return []
    tallies = _tallies(snapshot, layout, keys, traces, daily)
    # When the scenario's own key goes, its traces land in groups that have no past to compare with.
    scenario_keys = {key.name for key in layout.mapping.keys("scenario")}
    overall = _gaps(_pooled(tallies))
    regrouped = {day for day, key, _ in overall if key in scenario_keys}
    overall = [gap for gap in overall if gap[0] in regrouped]
    gaps: list[tuple[str | None, Gap]] = [(ALL_SCENARIOS, gap) for gap in overall]
    gaps += [
        (scenario, gap)
        for scenario, days in tallies.items()
        for gap in _gaps(days)
        if scenario != OTHER_SCENARIOS and gap not in overall
    ]

    findings, volumes = [], daily | (_daily_traces(traces) if gaps else {})
    for scenario, (day, key, successor) in gaps:
        detail = f"{key} is gone on {from_nanoseconds(day):%Y-%m-%d}"
        detail += f", likely renamed to {successor}" if successor else ""
        findings.append(Finding("vanished_attribute", scenario, *volumes[scenario, day], [detail]))
    return findings


Gap = tuple[int, str, str | None]
Volumes = dict[tuple[str | None, int], tuple[int, float, list[str]]]


def _traces(snapshot: SnapshotData, scenarios: Scenarios) -> ir.Table:
    """Those that have spans and a root."""
    rows = snapshot.rows.filter(~snapshot.rows.no_root, ~snapshot.rows.sampled_away)
    day, scenario = rows.trace_start_ns // DAY_NS * DAY_NS, scenarios.group(rows.scenario)
    return rows.select(
        "trace_id", "trace_key", "trace_start_ns", day=day, scenario=scenario, spend=spend(rows)
    )


def _daily_traces(traces: ir.Table) -> Volumes:
    """The count, spend and examples of each scenario's traces on each day."""
    counts = traces.group_by("scenario", "day").aggregate(
        traces=traces.count(), spent=traces.spend.sum(), ids=examples(traces.trace_id)
    )
    return {
        (row["scenario"], row["day"]): (row["traces"], row["spent"], row["ids"])
        for row in engine_of(traces).rows(counts)
    }


def _tallies(
    snapshot: SnapshotData, layout: SpanLayout, keys: KeysInUse, traces: ir.Table, volumes: Volumes
) -> dict[str | None, list[Tally]]:
    steps, daily = Steps(local()), {day: count for (_, day), (count, *_) in volumes.items()}

    def sample(starts: Scan) -> Batch:
        days = starts.whole_days()
        busiest = max(
            (count for day, count in daily.items() if days.since_ns <= day < days.until_ns), default=0
        )
        return Batch(starts, starts.widened(layout.reach_ns), shards=busiest // TRACES_PER_DAY + 1)

    def tally(batch: Batch) -> list[dict[str, Any]]:
        with steps.batch(**batch.parameters):
            names = steps.run(_attribute_names, layout.spans(steps, keys))
            return steps.rows(_traces_having, names, steps.run(_starting, traces))

    found: dict[tuple[int, str | None], Counter[str]] = defaultdict(Counter)
    batches = progress(list(map(sample, snapshot.ranges)), "Reading attribute names", "batch")
    for row in chain.from_iterable(within_limits(tally, batches, Batch.halves)):
        found[row["day"], row["scenario"]][row["key"]] += row["traces"]
    tallies = defaultdict(list)
    for (day, scenario), having in sorted(found.items(), key=lambda item: item[0][0]):
        if seen := having.pop(_TRACES, 0):
            tallies[scenario].append(Tally(day, seen, having))
    return tallies


def _attribute_names(spans: ir.Table) -> ir.Table:
    spans = spans.filter(~ch.map_has(spans.attributes, SUMMARY_KEY))
    names = ch.map_keys(spans.attributes).concat(ch.map_keys(spans.resource))
    return spans.select(trace_key=ch.hash64(spans.trace_id), names=ch.cast(names, "array<!string>"))


def _starting(traces: ir.Table) -> ir.Table:
    return traces.filter(STARTS.holds(traces.trace_start_ns)).select("trace_key", "day", "scenario")


def _traces_having(spans: ir.Table, traces: ir.Table) -> ir.Table:
    """How many of each day's traces have each key, per scenario."""
    rows = spans.group_by("trace_key").aggregate(all_names=ch.distinct_elements(spans.names))
    rows = rows.inner_join(traces, "trace_key")
    # The entries of a numbered list are one attribute.
    names = ch.array_map(lambda name: name.re_replace(r"\.\d+(\.|$)", r".N\1"), rows.all_names)
    names = ch.array_distinct(names.concat(ibis.array([_TRACES])))
    pairs = rows.select("day", "scenario", key=ch.valid_utf8(names.unnest()))
    counts = pairs.group_by("day", "scenario", "key").aggregate(traces=pairs.count())
    place = ibis.row_number().over(
        group_by="day", order_by=[counts.traces.desc(), counts.key, counts.scenario]
    )
    return counts.filter(place < MAX_KEYS_PER_DAY)


def _pooled(tallies: dict[str | None, list[Tally]]) -> list[Tally]:
    days: dict[int, Tally] = {}
    for tally in chain.from_iterable(tallies.values()):
        day = days.setdefault(tally.day_ns, Tally(tally.day_ns))
        day.traces += tally.traces
        day.having.update(tally.having)
    return [days[start] for start in sorted(days)]


def _gaps(days: list[Tally]) -> list[Gap]:
    """The first day without each vanished key, the key, and its likely new name."""
    gaps = []
    for at in range(1, len(days)):
        before, today = days[:at], days[at]
        gone = sorted(
            key for key in before[-1].having.keys() - today.having.keys() if not _PASSING.search(key)
        )
        # A release in mid-day leaves both names on the last day of the old one.
        known = set().union(*(day.having for day in (before[:-1] or before)))
        new = {key: today.share(key) for key in today.having.keys() - known}
        usual = {key: median(day.share(key) for day in before) for key in gone}
        usual = {key: share for key, share in usual.items() if share >= USUAL_IF_RENAMED}
        successors = _successors(usual, new)
        # Days without it that follow at once are more evidence, which a quiet day needs.
        for key, share in usual.items():
            back = next((n for n in range(at, len(days)) if key in days[n].having), len(days))
            without = sum(day.traces for day in days[at:back])
            if (share >= USUAL or key in successors) and not _may_be_luck(key, before, without):
                gaps.append((today.day_ns, key, successors.get(key)))
    return gaps


def _successors(gone: dict[str, float], new: dict[str, float]) -> dict[str, str]:
    """Pairs each key with a new one that about as many traces have, the most alike names first."""
    pairs = [
        (-difflib.SequenceMatcher(None, old, key).ratio(), old, key)
        for old, usual in gone.items()
        for key, share in new.items()
        if usual / 2 <= share <= usual * 2 and not _PASSING.search(key)
    ]
    found: dict[str, str] = {}
    for unlike, old, key in sorted(pairs):
        if (len(pairs) == 1 or -unlike >= ALIKE) and old not in found and key not in found.values():
            found[old] = key
    return found


def _may_be_luck(key: str, before: list[Tally], without: int) -> bool:
    """Fisher's exact test: could all the traces that have the key have come first by chance?"""
    traces, having = sum(day.traces for day in before), sum(day.having[key] for day in before)
    lacking = traces - having
    chance = math.exp(_log_choices(lacking + without, without) - _log_choices(traces + without, without))
    return having < MIN_TRACES or chance > (LUCK_IF_ON_ALL if having == traces else LUCK)


def _log_choices(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)

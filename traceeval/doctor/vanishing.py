"""Attributes that a scenario's traces usually have, and that none has from some day on."""

import difflib
import math
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import chain
from statistics import median
from typing import TYPE_CHECKING

import ibis.expr.types as ir

from traceeval.clickhouse import TIMESTAMP, agg, any_of, arrays, const, fn, is_in, struct
from traceeval.clickhouse.layers import project
from traceeval.common.progress import progress
from traceeval.common.window import DAY_NS, from_nanoseconds, nanoseconds
from traceeval.doctor.checks import OTHER_SCENARIOS, Finding, Scenarios, examples
from traceeval.sampler.summaries import SUMMARY_KEY
from traceeval.schema.columns import fault_bit
from traceeval.schema.spans import filled
from traceeval.sources.base import Scan, Slots, whole
from traceeval.sources.span_layout import SpanLayout

if TYPE_CHECKING:
    from traceeval.api.snapshot import Snapshot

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


def vanished_attributes(snapshot: "Snapshot", scenarios: Scenarios) -> list[Finding]:
    if len(snapshot.days) < 2 or not scenarios.total:
        return []
    volumes = _daily_traces(snapshot, scenarios)
    with snapshot.source.open() as layout:
        if not isinstance(layout, SpanLayout):
            return []
        tallies = _tallies(snapshot, layout, scenarios, volumes)
        scenario_keys = {key.name for key in layout.mapping.keys("scenario")}

    gaps = {
        (scenario, *gap)
        for scenario, days in tallies.items()
        for gap in _gaps(days)
        if scenario != OTHER_SCENARIOS
    }
    # When the scenario's own key goes, its traces land in a group that has no past to compare with.
    overall = _gaps(_pooled(tallies))
    nameless = {day for day, key, _ in overall if key in scenario_keys}
    gaps = {gap for gap in gaps if gap[0] or gap[1] not in nameless}
    gaps |= {(None, *gap) for gap in overall if gap[0] in nameless}

    findings = []
    for scenario, day, key, successor in gaps:
        if volume := volumes.get((scenario, day)):
            detail = f"{key} is gone on {from_nanoseconds(day):%Y-%m-%d}"
            detail += f", likely renamed to {successor}" if successor else ""
            findings.append(Finding("vanished_attribute", scenario, *volume, detail))
    return findings


Volumes = dict[tuple[str | None, int], tuple[int, list[str]]]


def _daily_traces(snapshot: "Snapshot", scenarios: Scenarios) -> Volumes:
    """The count and examples of each scenario's traces that have spans and a root, on each day."""
    rows = snapshot.rows
    rows = rows.filter(fn("bitAnd", rows.faults, fault_bit("no_root") | fault_bit("sampled_away")) == 0)
    day = fn("intDiv", fn("toUnixTimestamp64Nano", rows.started_at), DAY_NS, type="int64")
    rows = project(rows, trace_id=rows.trace_id, scenario=scenarios.group(rows.scenario), day=day)
    counts = rows.group_by("scenario", "day").aggregate(
        traces=rows.count(), ids=examples(rows.trace_id, filled(rows.trace_id))
    )
    return {
        (row["scenario"], row["day"] * DAY_NS): (row["traces"], row["ids"])
        for row in snapshot.engine.rows(counts)
    }


def _tallies(
    snapshot: "Snapshot", layout: SpanLayout, scenarios: Scenarios, volumes: Volumes
) -> dict[str | None, list[Tally]]:
    slots = Slots()
    query = layout.engine.to_sql(_keys_query(snapshot, layout, scenarios, slots))
    tallies = defaultdict(list)
    for day in progress(snapshot.days, "Reading attribute names", "day"):
        traces = sum(count for (_, start), (count, _) in volumes.items() if start == day.start_ns)
        found: dict[str | None, Counter[str]] = defaultdict(Counter)
        for row in layout.engine.rows(Slots.fill(query, day, 0, traces // TRACES_PER_DAY + 1)):
            found[row["scenario"]][row["key"]] = row["traces"]
        for scenario, having in found.items():
            if seen := having.pop(_TRACES, 0):
                tallies[scenario].append(Tally(day.start_ns, seen, having))
    return tallies


def _keys_query(snapshot: "Snapshot", layout: SpanLayout, scenarios: Scenarios, slots: Slots) -> ir.Table:
    """How many of a day's traces have each key, per scenario."""
    in_use = layout.keys_in_use(whole(snapshot.days))
    reader = layout.reader(
        slots.scan,
        in_use,
        lambda spans: (
            slots.in_shard(spans.trace_id)
            & ~filled(fn("arrayElement", spans.attributes, SUMMARY_KEY, type="string"))
        ),
    )
    spans, specs = reader.spans, layout.mapping.fields["scenario"]
    keys = arrays.join(
        *(fn("mapKeys", spans[bag], type="array<string>") for bag in ("attributes", "resource"))
    )
    named = filled(reader.first(spec for spec in specs if not spec.startswith("$")))
    spans = project(
        spans,
        trace_id=spans.trace_id,
        keys=keys,
        head=struct(
            child=filled(spans.parent_id), start=spans.start_ns, scenario=reader.first(specs, resource=True)
        ),
        may_be_root=any_of(
            [
                ~filled(spans.parent_id),
                is_in(spans.kind, ["server", "consumer"]),
                named,
                is_in(spans["name"], layout.mapping.root_names),
            ]
        ),
    )
    traces = spans.group_by("trace_id").aggregate(
        all_keys=agg("groupUniqArrayArray", spans["keys"]),
        root=agg("min", spans["head"], where=spans.may_be_root),
    )
    start = fn("fromUnixTimestamp64Nano", traces.root.start, "UTC", type=TIMESTAMP)
    window = Scan(nanoseconds(snapshot.window.since), nanoseconds(snapshot.window.until))
    traces = traces.filter(window.covers(start), Scan(slots.day, slots.day + DAY_NS).covers(start))
    # The entries of a numbered list are one attribute.
    listed = arrays.each(lambda key: fn("replaceRegexpAll", key, r"\.\d+(\.|$)", r".N\1"), traces.all_keys)
    listed = fn("arrayDistinct", arrays.join(listed, const([_TRACES])))
    pairs = project(
        traces,
        scenario=scenarios.group(fn("nullIf", fn("toValidUTF8", traces.root.scenario), "")),
        key=fn("toValidUTF8", fn("arrayJoin", listed, type="string")),
    )
    counts = pairs.group_by("scenario", "key").aggregate(traces=pairs.count())
    return counts.order_by(counts.traces.desc(), counts.key, counts.scenario).limit(MAX_KEYS_PER_DAY)


def _pooled(tallies: dict[str | None, list[Tally]]) -> list[Tally]:
    days: dict[int, Tally] = {}
    for tally in chain.from_iterable(tallies.values()):
        day = days.setdefault(tally.day_ns, Tally(tally.day_ns))
        day.traces += tally.traces
        day.having.update(tally.having)
    return [days[start] for start in sorted(days)]


def _gaps(days: list[Tally]) -> list[tuple[int, str, str | None]]:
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

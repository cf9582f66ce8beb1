"""What changed since the last window, and since the contract's last version."""

import math
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import pandas as pd

from traceeval.analyses.comparison import HIGHER, LEVELS, LOWER, Comparison
from traceeval.analyses.metrics import COST, LATENCY
from traceeval.analyses.population import Population
from traceeval.analyses.tables import percent
from traceeval.analyses.why import WhyChanged
from traceeval.common.versions import split_version
from traceeval.common.window import Window, iso
from traceeval.common.wording import counted
from traceeval.contracts.evidence import before_thresholds
from traceeval.contracts.model import Contract, load_contract
from traceeval.contracts.selection import Selection, snapshot_for
from traceeval.display.units import UNKNOWN, in_units
from traceeval.reviews.markup import MOST_ROWS, bullets, label, some, table, text
from traceeval.reviews.pictures import Block
from traceeval.reviews.subject import NAMES, Subject, said, without_folders

MOST_TOLD, FEW_ROWS = 4, 12


def change(subject: Subject) -> Iterator[Block]:
    yield "## Change since the last window"
    earlier = _last_version(subject)
    if earlier:
        yield from _changed_rules(subject, earlier)
    if subject.traffic:
        yield from _changed_traffic(subject, subject.traffic, _last_window(subject.contract.window, earlier))
    elif subject.verdict.failures:
        yield "The traffic is neither drawn nor compared, as the export does not verify."
    else:
        yield "The traffic is neither drawn nor compared, as no source was read."


def _last_version(subject: Subject) -> Contract | None:
    name, number = split_version(subject.contract.selection_id)
    path = subject.folder / f"{name}-v{(number or 0) - 1}.yml"
    return load_contract(path) if path.exists() else None


def _last_window(now: Window, earlier: Contract | None) -> Window:
    if earlier and earlier.window.since < now.since:
        return earlier.window
    # By whole days, so that the same hours are compared.
    back = timedelta(days=math.ceil((now.until - now.since) / timedelta(days=1)))
    return Window(now.since - back, now.until - back)


def _changed_rules(subject: Subject, earlier: Contract) -> Iterator[str]:
    def rules(contract: Contract) -> list[str]:
        where = contract.rules
        branches = (" and ".join(map(said, branch.rules)) for branch in where.any_of)
        return [
            *map(said, where.rules),
            *(f"one way in is that {branch}" for branch in branches),
            *(f"{name} is left out" for name in contract.exclude),
        ]

    old, new = rules(earlier), rules(subject.contract)
    lines = [("no longer", rule) for rule in old if rule not in new]
    lines += [("new", rule) for rule in new if rule not in old]
    yield f"The version before, {text(earlier.selection_id)}, had {'other' if lines else 'the same'} rules."
    yield table(["change", "rule"], lines, MOST_ROWS)


def _changed_traffic(subject: Subject, traffic: Population, last: Window) -> Iterator[Block]:
    window = {"started_at_gte": iso(last.since), "started_at_lt": iso(last.until)}
    moved = subject.contract.changed(source_window=window)
    snapshot = without_folders(snapshot_for(moved, traffic.snapshot.source, [subject.export.path]))
    funnel = Selection(moved, snapshot).funnel.lines
    if not funnel[0]["remaining"]:
        yield f"The source has no traces from {last}, so there is nothing to compare with."
        return
    manifest = subject.export.manifest
    yield (
        f"In the last window, {last}, this version's rules choose {funnel[-1]['remaining']:,} of "
        f"{counted(funnel[0]['remaining'], 'request')}. In this one they choose "
        f"{manifest['trace_count']:,} of {manifest['funnel'][0]['remaining']:,}."
    )
    sides = [before_thresholds(moved, snapshot), traffic]
    comparison = Comparison(sides, None, (None, None), subject.by, [LATENCY, COST], LEVELS)
    rows = [row for row in comparison.to_pandas().to_dict("records") if row["verdict"] != "not known"]
    clear = sorted((row for row in rows if row["verdict"] in (HIGHER, LOWER)), key=_size, reverse=True)
    if clear:
        yield "Among the requests that pass every rule but the thresholds, these changed most:"
        yield bullets(text(_told(row)) for row in clear[:MOST_TOLD])
        yield from _accounted_for(comparison.why(metric=clear[0]["metric"]))
    else:
        yield "Among the requests that pass every rule but the thresholds, no change is clear."
    shown = rows
    if len(rows) > FEW_ROWS:
        shown = clear + [row for row in rows if row["quantile"] == "p95" and row not in clear]
        yield "The table has the clear changes, and then each p95."
    header = ["scenario", "figure", "last window", "this window", "change", "verdict"]
    yield table(header, [_cells(row) for row in shown], MOST_ROWS)
    yield text(" ".join(comparison.safe_notes()))


def _accounted_for(why: WhyChanged) -> Iterator[str]:
    found = zip(why.findings, why.sentences, strict=True)
    if told := [text(sentence) for each, sentence in found if each.is_clear or each.segments]:
        yield f"What accounts for the change in {NAMES[why.metric]}, with the last window as the baseline:"
        yield some(told, "`traceeval why --at` shows")


def _size(row: dict[str, Any]) -> float:
    """A rise from zero has no ratio, and comes first."""
    return math.inf if pd.isna(row["relative"]) else abs(row["relative"])


def _cells(row: dict[str, Any]) -> list[str]:
    sides = (row["baseline"], row["candidate"])
    return [
        label("scenario", row.get("scenario")),
        f"{row['quantile']} {NAMES[row['metric']]}",
        *(UNKNOWN if pd.isna(value) else in_units(value, row["metric"]) for value in sides),
        percent(row["relative"], "+"),
        row["verdict"].replace("baseline", "the last").replace("candidate", "this one"),
    ]


def _told(row: dict[str, Any]) -> str:
    scenario, figure, before, after, by, verdict = _cells(row)
    moved = f"{'rose' if verdict == HIGHER else 'fell'} from {before} to {after} ({by})"
    return f"{f'In {scenario}, the' if scenario else 'The'} {figure} {moved}."

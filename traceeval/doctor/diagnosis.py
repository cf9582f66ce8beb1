"""The report: one row per finding and scenario, the finding with the most at stake first."""

import html
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import pandas as pd

from traceeval.common.documents import read_yaml
from traceeval.common.wording import counted, listed
from traceeval.display.results import Result, html_text, markdown_text
from traceeval.doctor import labels
from traceeval.doctor.checks import check_roots
from traceeval.doctor.findings import ALL_SCENARIOS, Finding, Scenarios, Stake
from traceeval.doctor.sampling import looks_sampled
from traceeval.doctor.vanishing import vanished_attributes
from traceeval.snapshots.data import SnapshotData
from traceeval.sources.base import SpanLayout, keys_in_use

COLUMNS = [
    "finding", "scenario", "traces", "share", "window_share", "spend_usd", "example_trace_ids", "detail",
    "problem", "fix",
]  # fmt: skip
ROWS_PER_FINDING = 20


@cache
def advice() -> dict[str, dict[str, str]]:
    return read_yaml(Path(__file__).with_name("advice.yml"))


class Diagnosis(Result):
    """`share` is of the scenario's traces, and `window_share` of all.

    Attributes:
        totals: Each finding's traces and spend over all scenarios, the most at stake first.
        suggested_labels: Names and attribute keys, as `labels` in traceeval.yml takes them.
    """

    def __init__(
        self,
        snapshot: SnapshotData,
        scenarios: Scenarios,
        found: Iterable[Finding],
        words: dict[str, dict[str, str]],
        offers: list[labels.Offer],
    ) -> None:
        kinds: dict[str, list[Finding]] = defaultdict(list)
        for one in sorted(found, key=lambda one: (-one.traces, one.scenario or "", one.details)):
            kinds[one.finding].append(one)
        self._all = scenarios.total
        stakes = {name: _stake(kinds[name]) for name in words if name in kinds}
        ranked = sorted(stakes, key=lambda name: -self._weight(stakes[name]))
        self.totals = {name: stakes[name] for name in ranked if "fix" in words[name]}
        rows = [
            vars(one)
            | words[name]
            | {
                "share": scenarios.share(one),
                "window_share": one.traces / self._all.traces,
                "spend_usd": round(one.spend_usd, 12),
                "detail": listed(one.details) or None,
            }
            for name in self.totals
            for one in kinds[name]
        ]
        notes = [
            words[name]["note"].format(
                traces=self._of_all(stakes[name].traces),
                details=listed(sorted({detail for one in kinds[name] for detail in one.details}), 5),
            )
            for name in ranked
            if name not in self.totals
        ]
        verdict = counted(len(self.totals), "finding") if self.totals else "Nothing found"
        title = f"{verdict} in {counted(self._all.traces, 'trace')}, {snapshot.window}"
        super().__init__(title, pd.DataFrame(rows, columns=COLUMNS), [*snapshot.notes, *notes])
        self.suggested_labels = {offer.name: offer.attribute.key for offer in offers}
        # A second `labels:` would make the file invalid.
        self._lines = "\n".join([*([] if snapshot.labels else ["labels:"]), *(each.line for each in offers)])
        self._invitation = (
            "These attributes would make good labels, to group and filter by. "
            f"Paste them {'under labels ' if snapshot.labels else ''}into traceeval.yml:"
        )

    @property
    def ok(self) -> bool:
        """Whether nothing was found. Notes and suggested labels are no findings."""
        return self.rows.empty

    def offer_text(self) -> str:
        return f"{self._invitation}\n{self._lines}" if self.suggested_labels else ""

    def to_text(self, max_rows: int | None = None) -> str:
        sections = [section.to_text(ROWS_PER_FINDING) for section in self._sections()]
        parts = [self._safe_title(), *sections, "\n".join(self.safe_notes()), self.offer_text()]
        return "\n\n".join(filter(None, parts))

    def to_markdown(self, max_rows: int | None = None) -> str:
        parts = [
            f"**{markdown_text(section.title)}**\n\n{section.to_markdown(ROWS_PER_FINDING)}"
            for section in self._sections()
        ]
        offer = [self._invitation, f"```yaml\n{self._lines}\n```"] if self.suggested_labels else []
        return "\n\n".join([*parts, *map(markdown_text, self.safe_notes()), *offer])

    def to_html(self, max_rows: int | None = None) -> str:
        parts = [
            f"<h4>{html.escape(section.title)}</h4>{section.to_html(ROWS_PER_FINDING)}"
            for section in self._sections()
        ]
        parts += [f"<p>{html_text(note)}</p>" for note in self.safe_notes()]
        if self.suggested_labels:
            parts.append(f"<p>{self._invitation}</p><pre>{html.escape(self._lines)}</pre>")
        return "".join(parts)

    def _weight(self, stake: Stake) -> float:
        """The share of the traces and the share of the spend count alike."""
        return round(sum(part / whole for part, whole in zip(stake, self._all, strict=True) if whole), 9)

    def _of_all(self, traces: int) -> str:
        return f"{traces:,} of {counted(self._all.traces, 'trace')} ({_percent(traces / self._all.traces)})"

    def _sections(self) -> list[Result]:
        sections = []
        for place, (name, stake) in enumerate(self.totals.items(), 1):
            rows = self.rows[self.rows.finding == name]
            title = f"{place}. {rows.problem.iloc[0]}: {self._of_all(stake.traces)}"
            if stake.spend_usd:
                title += f", {_dollars(stake.spend_usd)} of {_dollars(self._all.spend_usd)} known spend"
            is_named = rows.scenario.notna() & (rows.scenario != ALL_SCENARIOS)
            table = pd.DataFrame(
                {
                    "scenario": rows.scenario.fillna("(none)"),
                    "traces": rows.traces,
                    "of_scenario": rows.share.map(_percent).where(is_named),
                    "spend_usd": rows.spend_usd.where(rows.spend_usd > 0),
                    "example_trace_id": rows.example_trace_ids.str[0],
                    "detail": rows.detail,
                }
            )
            sections.append(Result(title, table.dropna(axis="columns", how="all"), [rows.fix.iloc[0]]))
        return sections


def diagnose(snapshot: SnapshotData) -> Diagnosis:
    scenarios, words = Scenarios(snapshot), advice()
    if not scenarios.total.traces:
        return Diagnosis(snapshot, scenarios, [], words, [])
    found, attributes, present = check_roots(snapshot, scenarios), [], set[str]()
    with snapshot.source.open() as layout:
        if isinstance(layout, SpanLayout):
            keys = keys_in_use(layout, snapshot.scan)
            found += vanished_attributes(snapshot, scenarios, layout, keys)
            attributes = labels.own_attributes(snapshot, layout, keys)
            present = {*keys.span, *keys.resource, *(each.key for each in attributes)}
    found += labels.missing_labels(snapshot, scenarios, present)
    if sign := looks_sampled(snapshot):
        found.append(Finding("looks_sampled", ALL_SCENARIOS, *scenarios.total))
        words = {"looks_sampled": {"problem": "Sampled traces with no weights", "fix": sign}} | words
    return Diagnosis(snapshot, scenarios, found, words, labels.offers(attributes, snapshot))


def _stake(found: list[Finding]) -> Stake:
    """Rows about the same traces, such as two attributes gone on one day, count once."""
    distinct = {(one.scenario, *one.example_trace_ids): one for one in found}.values()
    return Stake(sum(one.traces for one in distinct), sum(one.spend_usd for one in distinct))


def _percent(share: float) -> str:
    """Never rounded to none or to all."""
    return "<0.1%" if share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def _dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.4f}" if amount >= 0.0001 else "under $0.0001"

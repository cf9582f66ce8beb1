"""The report: one row per finding and scenario, shown finding by finding."""

import html
from dataclasses import asdict
from functools import cache
from pathlib import Path

import pandas as pd

from traceeval.common.documents import read_yaml
from traceeval.common.wording import counted
from traceeval.display.results import Result, markdown_text
from traceeval.doctor.checks import Finding, Scenarios, check_roots
from traceeval.doctor.sampling import looks_sampled
from traceeval.doctor.vanishing import vanished_attributes
from traceeval.snapshots.data import SnapshotData

COLUMNS = ["finding", "scenario", "traces", "share", "example_trace_ids", "detail", "problem", "fix"]
ALL_SCENARIOS = "(all)"
ROWS_PER_FINDING = 20


@cache
def advice() -> dict[str, dict[str, str]]:
    return read_yaml(Path(__file__).with_name("advice.yml"))


class Diagnosis(Result):
    """`share` is of the scenario's traces in the window."""

    @property
    def ok(self) -> bool:
        """Whether nothing was found."""
        return self.rows.empty

    def to_text(self, max_rows: int | None = None) -> str:
        sections = [section.to_text(ROWS_PER_FINDING) for section in self._sections()]
        return "\n\n".join([self._heading().to_text(), *sections])

    def to_markdown(self, max_rows: int | None = None) -> str:
        sections = [
            f"**{markdown_text(section.title)}**\n\n{section.to_markdown(ROWS_PER_FINDING)}"
            for section in self._sections()
        ]
        return "\n\n".join(filter(None, [self._heading().to_markdown(), *sections]))

    def to_html(self, max_rows: int | None = None) -> str:
        return self._heading().to_html() + "".join(
            f"<h4>{html.escape(section.title)}</h4>{section.to_html(ROWS_PER_FINDING)}"
            for section in self._sections()
        )

    def _heading(self) -> Result:
        return Result(self.title, pd.DataFrame(), self.notes)

    def _sections(self) -> list[Result]:
        sections = []
        for (problem, fix), rows in self.rows.groupby(["problem", "fix"], sort=False):
            table = rows.assign(scenario=rows.scenario.fillna("(none)"), share=rows.share.map(_percent))
            table = table[["scenario", "traces", "share", "example_trace_ids", "detail"]]
            if table.detail.isna().all():
                table = table.drop(columns="detail")
            sections.append(Result(problem, table, [fix]))
        return sections


def diagnose(snapshot: SnapshotData) -> Diagnosis:
    scenarios = Scenarios(snapshot)
    findings = check_roots(snapshot, scenarios) + vanished_attributes(snapshot, scenarios)
    words = advice()
    if scenarios.total and (sign := looks_sampled(snapshot)):
        findings.append(Finding("looks_sampled", ALL_SCENARIOS, scenarios.total))
        words = words | {"looks_sampled": {"problem": "Sampled traces with no weights", "fix": sign}}
    order = list(words)
    findings.sort(
        key=lambda one: (order.index(one.finding), -one.traces, one.scenario or "", one.detail or "")
    )
    rows = [
        asdict(one)
        | words[one.finding]
        | {"share": one.traces / scenarios.traces.get(one.scenario, scenarios.total)}
        for one in findings
    ]
    kinds = len({one.finding for one in findings})
    verdict = counted(kinds, "finding") if kinds else "Nothing found"
    title = f"{verdict} in {counted(scenarios.total, 'trace')}, {snapshot.window}"
    return Diagnosis(title, pd.DataFrame(rows, columns=COLUMNS), snapshot.notes)


def _percent(share: float) -> str:
    """Never rounded to none or to all."""
    return "<0.1%" if share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"

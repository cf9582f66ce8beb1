"""The results of `why`: sentences, then ranked rows of segments and steps."""

import html
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import Any, ClassVar

import pandas as pd

from traceeval import charts
from traceeval.analyses.metrics import ALIASES, COST, LATENCY, Columns, as_list
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import Level, level_name, parse_level
from traceeval.analyses.tables import Answer, percent
from traceeval.analyses.why import steps
from traceeval.analyses.why.chart import LEAST_SHOWN, draw
from traceeval.analyses.why.findings import Finding, Investigation, Segment
from traceeval.analyses.why.sample import MEDIAN, MOST_GROUPS
from traceeval.analyses.why.wording import Words
from traceeval.charts.views import metric_name
from traceeval.common.wording import counted
from traceeval.display.hiding import Hider
from traceeval.display.results import MAX_SHOWN_ROWS, markdown_text
from traceeval.errors import TraceevalError

OPENING_GROUPS = 3
_OF_SEGMENTS = ("tail_share", "traffic_share", "other_tail_share", "n", "p_value")


class Why(Answer):
    """What sets each group's tail apart: its segments, then its steps, each the largest `share` first.

    `sentences` says it for each group, masked. `segments` lists those of all groups, in the rows' order.
    """

    figures: ClassVar[tuple[str, str, str]] = ("typical_mean", "tail_mean", "extra")

    def __init__(self, population: Population, by: Columns, tail: Level, metric: str) -> None:
        self.metric, self.tail = ALIASES.get(metric, metric), level_name(level := _level(tail))
        self.sets = ("typical (up to p50)", f"tail (from {self.tail})")
        study = Investigation([population], as_list(by), self.metric, level)
        subject = f"{metric_name(self.metric)}: what sets the {self.tail} tail apart"
        self._answer(subject, by, study, list(study.of_tail()), population.notes(study.samples[0].all_groups))

    def _answer(
        self, subject: str, by: Columns, study: Investigation, findings: list[Finding], caveats: Sequence[str]
    ) -> None:
        self.findings = sorted(findings, key=_urgency)
        self.segments: list[Segment] = [segment for each in self.findings for segment in each.segments]
        names = ["kind", "column", "value", "share", *self.figures, *_OF_SEGMENTS, "step", "trace_ids"]
        keys = pd.DataFrame(
            [each.key for each in self.findings for _ in (*each.segments, *each.steps)],
            columns=as_list(by),
            dtype=object,
        )
        rows = pd.DataFrame([row for each in self.findings for row in self._rows(each)], columns=names)
        rows = rows.astype(dict.fromkeys(names[3:-2], float)).astype({"n": "Int64"})
        table = pd.concat([keys.reindex(rows.index), rows], axis=1)
        notes = [*self._notes(study), *caveats]
        Answer.__init__(
            self, subject, study.samples[-1].population, by, table.drop(columns=self._absent), notes
        )
        if any(sample.all_groups for sample in study.samples):
            self.notes = notes  # no rows is then an answer

    @property
    def _absent(self) -> list[str]:
        return ["other_tail_share"]

    def _rows(self, finding: Finding) -> Iterator[dict[str, Any]]:
        for segment in finding.segments:
            yield vars(segment) | {"kind": "segment", "step": segment.step and segment.step[1]}
        has_shares = finding.extra and (finding.is_clear or finding.segments)
        for step in finding.steps:
            figures = zip(self.figures, (step.reference, step.mean, step.extra), strict=True)
            share = step.extra / finding.extra if has_shares else None
            yield vars(step) | dict(figures) | {"kind": "step", "share": share}

    def _notes(self, study: Investigation) -> Iterator[str]:
        if not any(sample.groups for sample in study.samples):
            yield f"No trace has a known {self.metric}."
        yield "These are associations, which need not be causes."
        if self.metric == LATENCY:
            yield "A step's time is what it adds along the critical path, so the steps add up to the latency."
        elif self.metric not in steps.METRICS:
            yield "Only latency, cost and tokens are split into steps."
        groups = [group for sample in study.samples for group in sample.all_groups]
        if unknown := sum(group.traces - group.metrics[self.metric].n for group in groups):
            yield f"Traces with no known value, which are left out: {unknown:,}."
        if self.metric == COST and (partial := sum(group.extras.get("n_partial", 0) for group in groups)):
            yield f"Traces of which only a part of the cost is known, and counted: {partial:,}."
        if alone := sum(int((sample.counts - sample.with_spans).sum()) for sample in study.samples):
            yield (
                f"A sampler left only the root of {counted(alone, 'trace')}. Steps are of the others, "
                "among which the failed and the costly are more common."
            )
        if any(len(sample.groups) == MOST_GROUPS < len(sample.all_groups) for sample in study.samples):
            yield f"Only the largest {MOST_GROUPS:,} groups were examined."
        if any((sample.rates < 1).any() for sample in study.samples):
            yield f"Segments are from a seeded sample of {counted(len(study.traces), 'trace')}."
        if any(((sample.step_rates > 0) & (sample.step_rates < 1)).any() for sample in study.samples):
            traced = (study.traces.step_weight > 0).sum()
            yield f"Steps are from a seeded sample of {counted(traced, 'trace')}."

    @property
    def _is_shown(self) -> pd.Series:
        return (self.rows.kind == "segment") | (self.rows.share.abs() >= LEAST_SHOWN)

    def words(self) -> Words:
        """With the placeholders that the table has."""
        hider = Hider()
        hider.frame(self.rows[self._is_shown].iloc[:MAX_SHOWN_ROWS])
        return Words(hider, self.by, self.metric)

    def _sentence(self, words: Words, finding: Finding) -> str:
        return words.of_tail(finding, self.tail)

    @property
    def sentences(self) -> list[str]:
        """What was found in each group, masked. Those with the strongest segments come first."""
        words = self.words()
        return [self._sentence(words, finding) for finding in self.findings]

    @property
    def opening(self) -> list[str]:
        """The first few of `sentences`."""
        words = self.words()
        return [self._sentence(words, finding) for finding in self.findings[:OPENING_GROUPS]]

    def readable(self) -> pd.DataFrame:
        """With the figures as one text, and without the steps that make no difference."""
        words, evidence = self.words(), []
        for finding in self.findings:
            evidence += [words.evidence(each, finding.in_candidate) for each in finding.segments]
            evidence += [
                self._beside(words.amount(each.mean), words.amount(each.reference)) for each in finding.steps
            ]
        rows = self.rows.assign(evidence=evidence)[self._is_shown]
        return rows.loc[:, :"value"].assign(
            share=rows.share.map(percent),
            evidence=rows.evidence,
            trace_id=[next(iter(ids), None) for ids in rows.trace_ids],
        )

    def _beside(self, mean: str, reference: str) -> str:
        return f"{mean} in tail, {reference} typical"

    def to_text(self, max_rows: int | None = None) -> str:
        title, _, rest = super().to_text(max_rows).partition("\n")
        return "\n".join([title, *self.opening, rest])

    def to_markdown(self, max_rows: int | None = None) -> str:
        return "\n\n".join([*map(markdown_text, self.opening), super().to_markdown(max_rows)])

    def to_html(self, max_rows: int | None = None) -> str:
        return "".join(f"<p>{html.escape(said)}</p>" for said in self.opening) + super().to_html(max_rows)

    def chart(self) -> "charts.Chart":
        return draw(self.title, self.notes, self.findings, self.words(), self.sets, self.labels)


class WhyChanged(Why):
    """What accounts for a comparison's change in each group.

    The steps are of all traces, or of the two tails if `tail` is given. The segments are those that hold more
    of one side's tail than of the other's.
    """

    figures = ("baseline_mean", "candidate_mean", "change")

    def __init__(
        self,
        comparison: Answer,
        sides: Sequence[Population],
        on: str | None,
        caveats: Sequence[str],
        tail: Level | None,
        metric: str,
    ) -> None:
        """`sides` are the baseline and the candidate. `on` is the column compared, if there is one."""
        level = _level("p95" if tail is None else tail)
        self.metric, self.tail, self._whole = ALIASES.get(metric, metric), level_name(level), tail is None
        self.sets = ("baseline", "candidate") if self._whole else ("baseline's tail", "candidate's tail")
        study = Investigation(sides, comparison.by, self.metric, level, as_list(on), self._whole)
        lone = len({*study.samples[0].keys} ^ {*study.samples[1].keys})
        notes = [f"Groups with a value on one side only, which are left out: {lone:,}."] if lone else []
        self._answer("", comparison.by, study, list(study.of_change()), [*notes, *caveats])
        self.title = f"{metric_name(self.metric)}: what accounts for the c{comparison.title[1:]}"
        self.labels = comparison.labels

    @property
    def _absent(self) -> list[str]:
        return []

    def _sentence(self, words: Words, finding: Finding) -> str:
        return words.of_change(finding, "traces" if self._whole else f"the traces from {self.tail} up")

    def _beside(self, mean: str, reference: str) -> str:
        return f"{reference} before, {mean} after"


def _level(tail: Level) -> Fraction:
    if (level := parse_level(tail)) < MEDIAN:
        raise TraceevalError(f"A tail begins at p50 or above, not at {level_name(level)}. Try p95 or p99.")
    return level


def _urgency(finding: Finding) -> tuple[float, bool]:
    """By the time or money in its largest segment. Long inputs are slow everywhere, so they are no news."""
    shares = (
        each.share for each in finding.segments if each.p_value is not None and each.column != "input_tokens"
    )
    return -max(shares, default=0) * finding.total, not finding.is_clear

"""Findings in plain words. Every value passes a `Hider` under its own column's name."""

from collections.abc import Sequence

from traceeval.analyses.metrics import COST, LATENCY
from traceeval.analyses.why import steps
from traceeval.analyses.why.findings import Finding, Key, Label, Segment
from traceeval.analyses.why.segments import FEWEST_IN_TAIL
from traceeval.display.hiding import Hider
from traceeval.display.units import format_cell, in_units

_STEPS = {steps.TOOL: "the tool {}", steps.MODEL: "calls to {}", steps.FAILED_CALL: "failed calls to {}"}
_SEGMENTS = {"hour": "from {} UTC", "hour_of_day": "from {} UTC each day"}
# What a trace does with the metric, and how it has more or less of it.
_VERBS = {LATENCY: ("take", "longer", "less"), COST: ("cost", "more", "less")}
SIDES = ("baseline", "candidate")


class Words:
    def __init__(self, hider: Hider, by: Sequence[str], metric: str) -> None:
        self.hider, self.by, self.metric = hider, by, metric

    def group(self, key: Key) -> str:
        parts = (
            f"(no {name})"
            if value is None
            else self.value((name, value))
            if name == "scenario"
            else f"{name} {self.value((name, value))}"
            for name, value in zip(self.by, key, strict=True)
        )
        return " · ".join(parts) or "all traces"

    def value(self, label: Label) -> str:
        return format_cell(self.hider.cell(*label))

    def step(self, label: Label) -> str:
        return _STEPS.get(label[0], "{}").format(self.value(label))

    def segment(self, label: Label) -> str:
        if label[0] in _SEGMENTS:
            return _SEGMENTS[label[0]].format(self.value(label))
        return f"with {label[0]} {self.value(label)}"

    def amount(self, amount: float) -> str:
        return in_units(float(amount), self.metric)

    def of_tail(self, finding: Finding, tail: str) -> str:
        opening = f"In {self.group(finding.key)}"
        if not finding.n:
            return f"{opening}, no trace is above the median, so there is no tail."
        said = f"{opening}, the tail begins at {self.amount(finding.cut)} ({tail})"
        if finding.steps:
            said += f". Its traces {self._difference(finding, ' than typical ones')}"
        if finding.n < FEWEST_IN_TAIL:
            return f"{said}. It has too few traces to look for segments."
        return f"{said}. {self._segments(finding, 'the tail') or 'Among the segments, nothing stands out.'}"

    def of_change(self, finding: Finding, traces: str) -> str:
        opening = f"In {self.group(finding.key)}"
        segments = self._segments(finding, f"the {SIDES[finding.in_candidate]}'s tail")
        if not finding.is_clear and not segments:
            return f"{opening}, there is no clear change, and nothing stands out."
        said = f"{traces} now {self._difference(finding, '')}" if finding.steps else "there is a change"
        said = f"{opening}, {said}" if self.by else said[0].upper() + said[1:]
        return f"{said}. {segments or 'Among the segments, nothing stands out.'}"

    def evidence(self, segment: Segment, in_candidate: bool) -> str:
        said = [f"{segment.traffic_share:.1%} of traffic, {segment.tail_share:.0%} of tail"]
        if segment.other_tail_share is not None:
            said[0] += f" ({segment.other_tail_share:.0%} in {SIDES[not in_candidate]})"
        if segment.repeats:
            said.append(
                "much the same as " + ", ".join(f"{c} {self.value((c, v))}" for c, v in segment.repeats)
            )
        return "; ".join(said)

    def _difference(self, finding: Finding, than: str) -> str:
        verb, more, less = _VERBS.get(self.metric, ("have", f"more {self.metric}", f"fewer {self.metric}"))
        first = finding.steps[0]
        amount = self.amount(abs(finding.extra))
        said = f"{verb} {amount} {more if finding.extra >= 0 else less}{than} on average"
        if first.label == steps.UNATTRIBUTED:
            return f"{said}, which their spans do not account for"
        where = self.step(first.label)
        if abs(first.extra) > 1.005 * abs(finding.extra):
            return f"{said}; {where} alone moved by {self.amount(abs(first.extra))}"
        if abs(first.extra) >= 0.995 * abs(finding.extra):
            return f"{said}, all of it in {where}"
        return f"{said}, {self.amount(abs(first.extra))} of it in {where}"

    def _segments(self, finding: Finding, tail: str) -> str:
        if not finding.segments:
            return ""
        first = finding.segments[0]
        said = f"Traces {self.segment(first.label)} are "
        own, other = SIDES[finding.in_candidate], SIDES[not finding.in_candidate]
        if first.p_value is None:
            return f"{said}{_share(first.traffic_share)} of the {own}, and rare or absent in the {other}."
        said += f"{_share(first.traffic_share)} of the traffic and {_share(first.tail_share)} of {tail}"
        if first.other_tail_share is not None:
            said += f", against {_share(first.other_tail_share)} of the {other}'s"
        if first.step and first.step not in [step.label for step in finding.steps[:1]]:
            said += f"; their largest extra is in {self.step(first.step)}"
        return said + "."


def _share(share: float) -> str:
    return (
        f"{share:.0%}" if share >= 0.095 or not share else f"{share:.1%}" if share >= 0.001 else "under 0.1%"
    )

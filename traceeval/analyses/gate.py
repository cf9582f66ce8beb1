"""A verdict for CI: it fails on a regression, and never passes what it could not check."""

import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from traceeval.analyses import regression
from traceeval.analyses.metrics import COST, is_partial
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import level_name
from traceeval.analyses.regression import NOT_KNOWN, PASSED, REGRESSION, TOO_FEW, Sample
from traceeval.analyses.tables import percent, ratio
from traceeval.clickhouse import functions as ch
from traceeval.common.wording import counted
from traceeval.display.results import Result, keys_of, markdown_text
from traceeval.errors import TraceevalError

EXIT_CODES = {PASSED: 0, REGRESSION: 1, TOO_FEW: 2}
MAX_SUMMARY_ROWS = 50
_WORST_FIRST = [REGRESSION, TOO_FEW, NOT_KNOWN, PASSED]
_NOTHING = Sample.of(np.array([]), np.array([]))


class Verdicts(Result):
    """Rows with a `verdict` each, the worst first. `traces` is how many traces each row is about."""

    def __init__(
        self,
        title: str,
        rows: pd.DataFrame,
        subject: list[str],
        traces: Sequence[float],
        notes: Iterable[str],
    ) -> None:
        self._subject = subject
        counts = {verdict: int((rows.verdict == verdict).sum()) for verdict in _WORST_FIRST}
        # A rare scenario must not block every run, nor a few medians pass for the whole.
        checked = rows.verdict.isin([PASSED, REGRESSION]).to_numpy() @ np.array(traces)
        self.verdict = REGRESSION if counts[REGRESSION] else PASSED if checked > sum(traces) / 2 else TOO_FEW
        self.ok, self.exit_code = self.verdict == PASSED, EXIT_CODES[self.verdict]
        words = {
            REGRESSION: "failed",
            TOO_FEW: "had too few traces to check",
            NOT_KNOWN: "had no known value",
        }
        parts = [f"{count:,} {words.get(verdict, verdict)}" for verdict, count in counts.items() if count]
        said = (
            f"Of {counted(len(rows), 'comparison')}, {', '.join(parts)}." if parts else "There is no trace."
        )
        if self.verdict == TOO_FEW:
            said += " Take a longer window, fewer groups or lower quantiles."
        ordered = rows.sort_values(
            "verdict", key=lambda column: column.map(_WORST_FIRST.index), kind="stable"
        )
        head = self.verdict.capitalize()
        if self.ok and counts[TOO_FEW]:
            head += f", but {counts[TOO_FEW]:,} of {len(rows):,} comparisons had too few traces"
        super().__init__(f"{head}. {title}", ordered.reset_index(drop=True), [said, *notes])

    def readable(self) -> pd.DataFrame:
        shares = {name: self.rows[name].map(percent) for name in self.rows if name.startswith("share_")}
        return self.rows.drop(columns="p_value").assign(
            **shares, relative=[percent(change, "+") for change in self.rows.relative]
        )

    def to_summary(self) -> str:
        """Markdown for a pull request."""
        return f"### {markdown_text(self._safe_title())}\n\n{self.to_markdown(MAX_SUMMARY_ROWS)}\n"

    def to_junit(self) -> str:
        """A test case for each row. One that could not be checked is skipped, or an error if most are."""
        columns, cells, _, notes = self._cells(None)
        tags = {REGRESSION: "failure", TOO_FEW: "error" if self.verdict == TOO_FEW else "skipped"}
        tags[NOT_KNOWN] = tags[TOO_FEW]
        suite = ElementTree.Element("testsuite", name=self._safe_title())
        width = len(self._subject)
        for row, verdict in zip(cells, self.rows.verdict, strict=True):
            case = ElementTree.SubElement(
                suite, "testcase", classname="traceeval", name=" ".join(row[:width])
            )
            figures = ", ".join(map(" ".join, zip(columns[width:], row[width:], strict=True)))
            if tag := tags.get(verdict):
                ElementTree.SubElement(case, tag, message=verdict).text = figures
        if not cells:
            case = ElementTree.SubElement(suite, "testcase", classname="traceeval", name="traces")
            ElementTree.SubElement(case, "error", message=TOO_FEW)
        kinds = {"tests": "*", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
        counts = {name: str(len(suite.findall(path))) for name, path in kinds.items()}
        suite.attrib |= counts
        ElementTree.SubElement(suite, "system-out").text = "\n".join(notes)
        root = ElementTree.Element("testsuites", counts)
        root.append(suite)
        ElementTree.indent(root)
        return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"


class Gate(Verdicts):
    """One row per group, metric and quantile of two sides, the baseline and the candidate."""

    def __init__(
        self,
        title: str,
        sides: Sequence[Population],
        by: list[str],
        metrics: list[str],
        levels: Sequence[Fraction],
        caveats: Sequence[str],
        fail_on: str,
        tolerance: str | float,
    ) -> None:
        if fail_on not in ("higher", "lower"):
            raise TraceevalError(f"`fail_on` is {fail_on!r}. Use 'higher', or 'lower' for a score.")
        allowed = parse_tolerance(tolerance)
        (old, old_partial), (new, new_partial) = (samples_of(side, by, metrics) for side in sides)
        records, trials, traces, unknown = [], [], [], []
        for key in sorted({*old, *new}, key=lambda key: sides[0].place(dict(zip(by, key, strict=True)))):
            groups = [side.get(key, (0, {})) for side in (old, new)]
            for metric in metrics:
                pair = [samples.get(metric, _NOTHING) for _, samples in groups]
                sizes = [len(sample.values) for sample in pair]
                for level in levels:
                    values = [sample.quantile(float(level)) for sample in pair]
                    records.append([*key, metric, level_name(level), *values, *sizes])
                    before, after = pair if fail_on == "higher" else map(_negated, pair)
                    share = float(level if fail_on == "higher" else 1 - level)
                    trials.append(regression.quantile_trial(before, after, share, allowed))
                    unknown.append(not any(sizes))
                    # An app that records no cost is still gated on its latency.
                    traces.append(sum(weight for weight, _ in groups) if any(sizes) else 0)
        subject = [*by, "metric", "quantile"]
        rows = pd.DataFrame(records, columns=[*subject, "baseline", "candidate", "n_baseline", "n_candidate"])
        rows.insert(len(subject) + 2, "relative", ratio(rows.candidate, rows.baseline) - 1)
        rows["p_value"] = [trial.p_value for trial in trials]
        rows["verdict"] = np.where(unknown, NOT_KNOWN, regression.verdicts(trials))
        margin = f" by over {allowed * 100:g}%" if allowed else ""
        notes = [f"A regression is a quantile that is {fail_on}{margin}, beyond chance."]
        if old_partial or new_partial:
            notes.append(
                f"Cost is only partly known for {old_partial:,} traces of the baseline and {new_partial:,} "
                "of the candidate, which can hide a rise."
            )
        super().__init__(title, rows, subject, traces, [*notes, *caveats])


def parse_tolerance(given: str | float) -> float:
    """`10%` or 0.1. A bare 10 is refused, as reading it as 1,000% would pass everything."""
    written = re.fullmatch(r"\+?(\d{1,9}\.?\d*|\.\d+)\s*(%?)", str(given).strip())
    if not written or not (written[2] or float(written[1]) < 1):
        raise TraceevalError(f"The tolerance {given!r} is not a share of 0 or more. Write it like 10%.")
    return float(written[1]) / (100 if written[2] else 1)


def _negated(sample: Sample) -> Sample:
    return Sample(-sample.values[::-1], sample.weights[::-1], sample.sessions[::-1])


def samples_of(
    side: Population, by: list[str], metrics: list[str]
) -> tuple[dict[tuple[Any, ...], tuple[float, dict[str, Sample]]], int]:
    """Each group's weight and values, and how many traces have a cost that is only partly known."""
    keys = {f"key{n}": key for n, key in enumerate(side.groups(by).values())}
    values = {f"value{n}": ch.to_float(side.metric(name)) for n, name in enumerate(metrics)}
    query = side.rows.select(
        **keys,
        **values,
        trace_weight=side.weight if side.weighted else ch.per_row(1.0),
        session_key=side.rows.session_id.notnull().ifelse(ch.hash64(side.rows.session_id.fill_null("")), 0),
        is_partial=is_partial(side.rows, side.cost_states) if COST in metrics else ch.per_row(False),
    )
    table = side.snapshot.engine.arrow(query).to_pandas(integer_object_nulls=True)
    parts = [part for _, part in table.groupby(list(keys), dropna=False)] if keys else [table]
    found = {}
    for part in parts:
        weights, sessions = part.trace_weight.to_numpy(float), part.session_key.to_numpy(np.uint64)
        samples = (Sample.of(part[column].to_numpy(float), weights, sessions) for column in values)
        found[keys_of(part[:1], list(keys))[0] if keys else ()] = (
            float(weights.sum()),
            dict(zip(metrics, samples, strict=True)),
        )
    return found, int(table.is_partial.sum())

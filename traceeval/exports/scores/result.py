"""The table of scores: overall, by scenario and by stratum, and the changes between runs."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from traceeval import charts
from traceeval.analyses.comparison import HIGHER, LOWER, UNCLEAR
from traceeval.analyses.tables import percent
from traceeval.common.wording import counted
from traceeval.display.results import UNKNOWN, Result
from traceeval.errors import TraceevalError
from traceeval.exports.records import record_schema
from traceeval.exports.scores.chart import chart
from traceeval.exports.scores.estimates import Sample, estimate
from traceeval.exports.scores.files import read_sheets
from traceeval.exports.scores.runs import Records, Run, read_run
from traceeval.sources.keyed import TableLike

if TYPE_CHECKING:
    from traceeval.exports.folder import Export

COLUMNS = [
    "run", "versus", "score", "kind", "by", "scenario", "stratum", "candidates", "labelled", "unlabelled",
    "covered_share", "estimate", "low", "high", "verdict",
]  # fmt: skip
LEVELS = ("all", "scenario", "stratum")
_NO_SCENARIO = "(no scenario)"


class Scores(Result):
    """Weighted estimates for all of an export's candidates, with 95% intervals.

    A row whose `versus` names a run is the change from that run, on the records that both have scored.

    Args:
        export: The export that was labelled or run.
        files: Each is a labeller's table, an Inspect AI log or promptfoo's results.
        columns: The scores to read. By default all that there are.
    """

    def __init__(self, export: "Export", *files: TableLike, columns: str | Sequence[str] = ()) -> None:
        if not files:
            raise TraceevalError("Give a CSV file of labels, an Inspect AI log or promptfoo's results.")
        registry = export.registry().set_index("trace_id")
        records = _records(export, registry)
        asked = [columns] if isinstance(columns, str) else list(columns)
        runs = [read_run(sheet, records, asked) for file in files for sheet in read_sheets(file)]
        names = [run.name for run in runs]
        for place, run in enumerate(runs, 1):
            run.name += f" ({place})" if names.count(run.name) > 1 else ""
        design = _Design(registry, records.ids)
        rows = [row for run in runs for name in run.values for row in _estimates(design, run, name)]
        rows += [row for run in runs[1:] for row in _changes(design, runs[0], run)]
        table = pd.DataFrame(sorted(rows, key=lambda row: LEVELS.index(row["by"])), columns=COLUMNS)
        table = table.astype(dict.fromkeys(("versus", "scenario", "stratum", "verdict"), "str"))
        title = (
            f"Scores of {export.manifest['selection_id']}, weighted to {counted(len(registry), 'candidate')}"
        )
        super().__init__(title, table, _notes(table, runs))

    @property
    def overall(self) -> pd.DataFrame:
        """A row for each run and score."""
        return self.rows[(self.rows.by == "all") & self.rows.versus.isna()].reset_index(drop=True)

    @property
    def changes(self) -> pd.DataFrame:
        """Each later run less the first."""
        return self.rows[self.rows.versus.notna()].reset_index(drop=True)

    def readable(self) -> pd.DataFrame:
        rows = self._shown()
        figures = [
            [_figure(row, name) for name in ("estimate", "low", "high")] for row in rows.to_dict("records")
        ]
        table = pd.DataFrame(
            {
                "run": rows.run.where(rows.versus.isna(), rows.run + " − " + rows.versus.fillna("")),
                "score": rows.score,
                "scenario": rows.group,
                **{name: rows[name] for name in ("candidates", "labelled", "unlabelled")},
                "estimate": [value for value, _, _ in figures],
                "95% interval": [
                    UNKNOWN if low == UNKNOWN else f"{low} to {high}" for _, low, high in figures
                ],
                "verdict": rows.verdict.fillna(""),
            }
        )
        if (rows.by == "stratum").any():
            table = table.rename(columns={"scenario": "scenario or stratum"})
        return table if rows.run.nunique() > 1 else table.drop(columns=["run", "verdict"])

    def chart(self) -> "charts.Chart":
        """Each estimate with its interval, in a panel for each score."""
        return chart(self._shown(), self.title, self.notes)

    def _shown(self) -> pd.DataFrame:
        """Without a breakdown that only repeats another."""
        rows = self.rows
        strata = rows.stratum.dropna()
        if strata.nunique() < 2 or strata.str.fullmatch("scenario=[^=]*").all():
            rows = rows[rows.by != "stratum"]
        if rows.scenario[rows.by == "scenario"].nunique(dropna=False) < 2:
            rows = rows[rows.by != "scenario"]
        group = rows.scenario.fillna(rows.stratum).fillna(_NO_SCENARIO).where(rows.by != "all", "(all)")
        return rows.assign(group=group).reset_index(drop=True)


class _Design:
    """How the records were drawn from the candidates."""

    def __init__(self, registry: pd.DataFrame, ids: list[str]) -> None:
        self.candidates = registry[["scenario", "stratum"]].assign(
            scenario=registry.scenario.fillna(_NO_SCENARIO), traces=registry.sample_weight.fillna(1), all=""
        )
        self.records = self.candidates.loc[ids].assign(weight=registry.weight)
        self.sampled = self.records.stratum.value_counts()

    def rows(self, values: pd.Series, scale: tuple[float, float]) -> Iterator[dict[str, Any]]:
        labelled = self.records[values.notna()]
        # Those that are labelled stand for the stratum's other records too.
        weights = labelled.weight * labelled.stratum.map(self.sampled / labelled.stratum.value_counts())
        sample = Sample(values.dropna().to_numpy(), weights.to_numpy(float), labelled.stratum.factorize()[0])
        traces = self.candidates.traces
        seen = self.candidates.assign(
            covered=traces * self.candidates.stratum.isin(labelled.stratum.unique())
        )
        for by in LEVELS:
            groups = seen.groupby(by).agg(
                candidates=("traces", "size"), traces=("traces", "sum"), covered=("covered", "sum")
            )
            sampled, own = self.records[by].value_counts(), labelled[by].to_numpy(object)
            for name, group in groups.sort_values("traces", ascending=False, kind="stable").iterrows():
                chosen, covered = own == name, group.covered / group.traces
                yield {
                    "by": by,
                    by: None if name == _NO_SCENARIO else name,
                    "candidates": int(group.candidates),
                    "labelled": int(chosen.sum()),
                    "unlabelled": int(sampled.get(name, 0) - chosen.sum()),
                    "covered_share": covered,
                    **estimate(sample, chosen, scale, 1 - covered)._asdict(),
                }


def _records(export: "Export", registry: pd.DataFrame) -> Records:
    has_input = {each["trace_id"]: bool(each["input"] or each["input_messages"]) for each in export.stream()}
    if has_input.keys() != set(registry.index[registry.sampled]):
        raise TraceevalError(
            f"The records of {export.path} are not its registry's. Run `traceeval verify` on it."
        )
    return Records(
        ids=list(has_input),
        without_input={trace_id for trace_id, has in has_input.items() if not has},
        unsampled=set(registry.index[~registry.sampled]),
        columns=[*record_schema(pa.schema([])).names, *registry.columns, "conversation"],
    )


def _scale(values: pd.Series) -> tuple[float, float]:
    least, most = values.min(), values.max()
    return (0, 1) if least >= 0 and most <= 1 else (least, most)


def _estimates(design: _Design, run: Run, name: str) -> Iterator[dict[str, Any]]:
    about = {"run": run.name, "score": name, "kind": "rate" if name in run.rates else "mean"}
    return (about | row for row in design.rows(run.values[name], _scale(run.values[name])))


def _changes(design: _Design, first: Run, run: Run) -> Iterator[dict[str, Any]]:
    """Scores of one name are paired. With none in common, each run's first is: a judge's with a person's."""
    pairs = [(name, name) for name in first.values if name in run.values]
    for old, new in pairs or [(first.values.columns[0], run.values.columns[0])]:
        before, after = first.values[old], run.values[new]
        least, most = _scale(pd.concat([before, after]))
        is_rate = old in first.rates and new in run.rates
        if not pairs and not is_rate and _scale(before) != _scale(after):
            run.notes.append(f"Not compared with {first.name}, as they share no score.")
            return
        reach = (after - before).abs().max()
        reach = reach if reach > 0 and not is_rate else most - least
        about = {"run": run.name, "versus": first.name, "score": new if pairs else f"{new} − {old}"}
        for row in design.rows(after - before, (-reach, reach)):
            verdict = HIGHER if row["low"] > 0 else LOWER if row["high"] < 0 else UNCLEAR
            yield (
                about
                | row
                | {"kind": "rate" if is_rate else "mean", "verdict": verdict if row["labelled"] else None}
            )


def _figure(row: dict[str, Any], name: str) -> str:
    sign = "" if pd.isna(row["versus"]) else "+"
    if np.isnan(value := row[name]):
        return UNKNOWN
    if row["kind"] == "rate":
        return f"{value:{sign}.1%}"
    return f"{value:{sign},.0f}" if abs(value) >= 100 else f"{value:{sign}#.3g}"


def _notes(table: pd.DataFrame, runs: list[Run]) -> list[str]:
    notes = [f"{run.name}: {note}" if runs[1:] else note for run in runs for note in run.notes]
    overall = table[table.by == "all"]
    if overall.unlabelled.any():
        notes.append("An unlabelled record is no failure: the labelled ones of its stratum stand for it.")
    if (gap := 1 - overall.covered_share.min()) > 1e-9:
        notes.append(
            f"Up to {percent(gap)} of the traffic is in strata with no label. Estimates leave it out, and "
            "intervals allow it any score."
        )
    if overall.versus.notna().any():
        notes.append(
            "A change is measured on the records that both runs scored. That of a rate is in points."
        )
    return notes

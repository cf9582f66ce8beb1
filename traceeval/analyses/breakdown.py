"""Why the tail is slow: where its traces spend their time, beside typical ones."""

from fractions import Fraction

import numpy as np
import pandas as pd

from traceeval import charts
from traceeval.analyses.cuts import Cuts
from traceeval.analyses.metrics import LATENCY, Columns
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import Level, level_name, parse_level
from traceeval.analyses.tables import Answer, ratio
from traceeval.charts import views
from traceeval.charts.theme import GREY, MUTED, RED, Spec
from traceeval.charts.views import Groups, layer, number, word

MEDIAN = Fraction(1, 2)
PARTS = {
    "end to end": LATENCY,
    "model": "model_latency_ms",
    "retry": "retry_latency_ms",
    "retrieval": "retrieval_latency_ms",
    "tool": "tool_latency_ms",
    "queue": "queue_wait_ms",
}


class Breakdown(Answer):
    """One row per group and part. `n_typical` and `n_tail` count the traces that report the part."""

    def __init__(self, population: Population, by: Columns, tail: Level) -> None:
        level, rows = parse_level(tail), population.rows
        cuts = Cuts(population, by, [LATENCY], [MEDIAN, level])
        sets = {
            "typical": rows[LATENCY] <= cuts.of_trace(LATENCY, MEDIAN),
            "tail": rows[LATENCY] >= cuts.of_trace(LATENCY, level),
        }
        times = {part: rows[column] for part, column in PARTS.items()}
        # Timed calls with no retry among them make a known zero.
        no_retry = (rows.retry_count == 0) & times["model"].notnull()
        times["retry"] = times["retry"].fill_null(no_retry.ifelse(0, None))
        totals = {}
        for part, time in times.items():
            totals[f"n {part}"] = time.count()
            totals[f"sum {part}"] = (time * population.weight if population.weighted else time).sum()
            if population.weighted:
                totals[f"weight {part}"] = population.weight.sum(where=time.notnull())
        found = cuts.aggregate(totals, **sets)

        def column(name: str, total: str) -> np.ndarray:
            return found(name)[[f"{total} {part}" for part in PARTS]].to_numpy(float).ravel()

        weight = "weight" if population.weighted else "n"
        table = pd.DataFrame(
            [[*group.keys.values(), part] for group in cuts.groups for part in PARTS],
            columns=[*cuts.by, "part"],
            dtype=object,
        )
        means = {name: ratio(column(name, "sum"), column(name, weight)) for name in sets}
        table = table.assign(
            typical_ms=means["typical"],
            tail_ms=means["tail"],
            extra_ms=means["tail"] - means["typical"],
            **{f"n_{name}": column(name, "n").astype(int) for name in sets},
            tail_from_ms=pd.Series(cuts.values(LATENCY, level), dtype=float).repeat(len(PARTS)).to_numpy(),
        )
        self.tail = level_name(level)
        notes = [
            f"Mean time of traces at or above their group's {self.tail}, and at or below its median.",
            "Retry time is inside model time, and parts may overlap. "
            "A mean is of the traces that report the part.",
            *cuts.notes,
        ]
        super().__init__("Time in the tail", population, by, table, notes)

    def readable(self) -> pd.DataFrame:
        """Without the parts that no trace of a group reports."""
        rows = self.rows[(self.rows.n_typical + self.rows.n_tail > 0) | (self.rows.part == "end to end")]
        return rows.round({"typical_ms": 0, "tail_ms": 0, "extra_ms": 0})

    def chart(self) -> "charts.Chart":
        return _chart(self)


def _chart(breakdown: Breakdown) -> "charts.Chart":
    if not breakdown.rows.n_tail.any():
        return views.nothing(breakdown.title, "No trace has a latency.", breakdown.notes)
    groups = Groups(breakdown.rows[breakdown.rows.part == "end to end"], breakdown.by, "n_typical")
    shown = groups.numbered(breakdown.rows)
    sets = {"typical": "typical (up to p50)", "tail": f"tail (from {breakdown.tail})"}
    lines = []
    for name, meaning in sets.items():
        columns = shown[["g", "part", f"{name}_ms", f"n_{name}"]].to_numpy()
        traces = {g: n for g, part, _, n in columns if part == "end to end"}
        for g, part, mean, n in columns:
            # A mean of only some of the traces must not pass for that of all.
            label = f"{mean / 1000:,.1f} s" if mean >= 1000 else f"{mean:.0f} ms"
            label += f" in {n / traces[g]:.0%}" if n < 0.9 * traces[g] else ""
            lines += [(g, part, meaning, round(mean), n, label)] if n else []
    rows = pd.DataFrame(lines, columns=["g", "part", "traces", "mean", "n", "label"])
    reported = [part for part in PARTS if part in set(rows.part)]
    tooltip = views.tips(
        ("name", "Group"),
        ("part", "Part"),
        ("traces", "Traces"),
        views.tip("mean", "Mean", LATENCY),
        ("n", "Reported by", ","),
    )
    shared: Spec = {
        "x": number("mean", "Mean time", axis=views.axis(LATENCY, tickCount=4), stack=None),
        "y": word("part", scale={"domain": reported}, axis={"ticks": False, "domain": False}),
        "yOffset": word("traces", scale={"domain": list(sets.values())}),
        "tooltip": tooltip,
    }
    layers = [
        layer(
            "bar", color=views.colours("traces", dict(zip(sets.values(), (GREY, RED), strict=True))), **shared
        ),
        layer("text", views.BESIDE | {"fontSize": 10, "color": MUTED}, text=word("label"), **shared),
    ]
    view = views.panels(rows, layers, rows.g.nunique(), own="x", height=28 * len(reported))
    notes = breakdown.notes + groups.notes
    if len(reported) == 1:
        notes.append("No trace reports the time of any part.")
    return charts.themed(view, breakdown.title, notes, groups.names)

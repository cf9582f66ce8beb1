"""Two windows, releases or routes, compared within each group."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from traceeval import charts
from traceeval.analyses.gate import Gate
from traceeval.analyses.metrics import ALIASES, Columns, as_list
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import (
    Distribution,
    Group,
    Level,
    Levels,
    Quantile,
    level_name,
    parse_levels,
)
from traceeval.analyses.sides import Sides, sides_of
from traceeval.analyses.tables import Answer, interval_text, percent, ratio
from traceeval.analyses.why import WhyChanged
from traceeval.charts import views
from traceeval.charts.theme import BLUE, GREY, INK, MUTED, RED
from traceeval.charts.views import MAX_GROUPS, Groups, layer, number, word
from traceeval.display.results import UNKNOWN, Result, keys_of
from traceeval.display.units import without_unit

LEVELS: Levels = ("p50", "p95", "p99")
SIDES = ("baseline", "candidate")
HIGHER, LOWER, UNCLEAR, TOO_FEW = "higher", "lower", "no clear change", "too few traces"
# A share of the traffic that has moved between groups, above which the pooled figures are worth a warning.
NOTABLE_SHIFT = 0.02

Side = dict[tuple[Any, ...], Group]
MAX_POINTS = 800
COLOURS = {HIGHER: RED, LOWER: BLUE, UNCLEAR: MUTED, TOO_FEW: GREY}
# By the ratio of the axis's ends. Halving and doubling lie equally far from no change.
TICKS = {
    5: (0.5, 0.75, 1, 1.5, 2),
    40: (0.1, 0.25, 0.5, 1, 2, 4, 11),
    math.inf: (0.01, 0.1, 1, 11, 101, 1001),
}
SHAPES = ["triangle-right", "triangle-left", "circle", "diamond"]


class Comparison(Answer):
    """One row per group, metric and quantile. `mix` has each group's share of the traffic on both sides.

    `sides` are the traces of the baseline and of the candidate, and `on` is the column that parts them.
    """

    def __init__(
        self,
        populations: Sequence[Population],
        on: str | None,
        values: Sequence[Any],
        by: Columns,
        metrics: Columns,
        levels: Levels,
    ) -> None:
        """Two populations, or one with the column `on` whose `values` name the sides."""
        self.metrics = as_list([ALIASES.get(name, name) for name in as_list(metrics)])
        self.levels = parse_levels(levels)
        chosen = (
            Sides(populations[0], populations[1])
            if len(populations) == 2
            else sides_of(populations[0], on, values)
        )
        self.on, self.sides = chosen.on, (chosen.baseline, chosen.candidate)
        by = [name for name in as_list(by) if name != self.on]
        found = chosen.distributions(by, self.metrics, self.levels)
        sides = [{tuple(group.keys.values()): group for group in groups} for groups in found]
        keys = sorted(
            {*sides[0], *sides[1]}, key=lambda key: populations[0].place(dict(zip(by, key, strict=True)))
        )

        self.mix = _mix(populations[0], by, keys, sides)
        self.caveats = _mix_notes(self.mix, self.metrics, keys, sides)
        self.caveats += chosen.notes
        for name, population, groups in zip(SIDES, [populations[0], populations[-1]], found, strict=True):
            label = f"Left out of the {name}:" if len(populations) == 2 else "Left out:"
            self.caveats += [note.replace("Left out:", label) for note in population.notes(groups)]
        if len({each.snapshot.prices and each.snapshot.prices.sha256 for each in populations}) > 1:
            self.caveats.append("The two snapshots use different price tables, which alone can change cost.")
        self.caveats = list(dict.fromkeys(self.caveats))
        reading = "A change is higher or lower only if its whole 95% interval is."
        super().__init__("", populations[0], by, self._changes(by, keys, sides), [reading, *self.caveats])
        self.title = f"Change {chosen.text}{self.scope if len(populations) == 1 else self.grouping}"
        self.labels = [*self.labels, *chosen.labels]
        self.mix.title = "Traffic mix" + self.title.removeprefix("Change")

    def _changes(self, by: list[str], keys: list[tuple[Any, ...]], sides: list[Side]) -> pd.DataFrame:
        labels, counts, values = [], [], []
        for key in keys:
            groups = [side.get(key) for side in sides]
            for metric in self.metrics:
                found = [group.metrics[metric] if group else Distribution(0, None, None) for group in groups]
                unknown = [
                    group.traces - own.n if group else 0 for group, own in zip(groups, found, strict=True)
                ]
                partial = [g.extras.get("n_partial", 0) if g and metric == "cost_usd" else 0 for g in groups]
                for level in self.levels:
                    old, new = (own.quantiles.get(level, Quantile()) for own in found)
                    labels.append([*key, metric, level_name(level), _verdict(old, new, groups)])
                    counts.append([found[0].n, found[1].n, *partial, *unknown])
                    values.append([old.value, old.low, old.high, new.value, new.low, new.high])
        named = pd.DataFrame(labels, columns=[*by, "metric", "quantile", "verdict"], dtype=object)
        before, before_low, before_high, after, after_low, after_high = (
            np.array(values, float).reshape(-1, 6).T
        )
        counted = [f"{count}_{side}" for count in ("n", "n_partial", "n_unknown") for side in SIDES]
        # The farthest that the two intervals allow. That is cautious, as a table holds many comparisons.
        table = named.drop(columns="verdict").assign(
            baseline=before,
            candidate=after,
            change=after - before,
            change_low=after_low - before_high,
            change_high=after_high - before_low,
            relative=ratio(after, before) - 1,
            relative_low=ratio(after_low, before_high) - 1,
            relative_high=ratio(after_high, before_low) - 1,
            verdict=named.verdict,
        )
        return pd.concat([table, pd.DataFrame(counts, columns=counted, dtype="int64")], axis=1)

    def readable(self) -> pd.DataFrame:
        rows = self.rows
        ends = zip(rows.change, rows.relative_low, rows.relative_high, strict=True)
        return rows.loc[:, :"candidate"].assign(
            change=[percent(change, "+") for change in rows.relative],
            **{
                "95% interval": [
                    UNKNOWN if pd.isna(change) else interval_text(low, high, lambda end: percent(end, "+"))
                    for change, low, high in ends
                ]
            },
            verdict=rows.verdict,
            **{
                count: [f"{a:,} / {b:,}" for a, b in rows[[f"{count}_{side}" for side in SIDES]].to_numpy()]
                for count in ("n", "n_unknown")
            },
        )

    def gate(self, fail_on: str = "higher", tolerance: str | float = 0) -> Gate:
        """A verdict for CI. See its `.ok`, `.verdict`, `.to_junit()` and `.to_summary()`.

        Args:
            fail_on: The change that is a regression: "higher", or "lower" for a score.
            tolerance: How far a quantile may move that way, such as "10%".

        Examples:
            >>> week.compare("app_version", "2.3.0", "2.4.0").gate(tolerance="500%").verdict
            'passed'
        """
        gate = Gate(
            self.title, self.sides, self.by, self.metrics, self.levels, self.caveats, fail_on, tolerance
        )
        gate.labels = self.labels
        return gate

    def why(self, tail: Level | None = None, *, metric: str | None = None) -> WhyChanged:
        """The steps and segments that account for the change in a metric, by default the first.

        With a `tail` such as "p99", the steps are those of the two sides' tails, and not of all traces.
        """
        return WhyChanged(self, self.sides, self.on, self.caveats, tail, metric or self.metrics[0])

    def chart(self) -> "charts.Chart":
        return _chart(self)


def _verdict(old: Quantile, new: Quantile, groups: list[Group | None]) -> str:
    if None in groups:
        return f"only in {SIDES[groups[0] is None]}"
    if old.value is None or new.value is None:
        return "not known"
    if new.low is not None and old.high is not None and new.low > old.high:
        return HIGHER
    if new.high is not None and old.low is not None and new.high < old.low:
        return LOWER
    return TOO_FEW if None in (old.low, old.high, new.low, new.high) else UNCLEAR


def _mix(population: Population, by: list[str], keys: list[tuple[Any, ...]], sides: list[Side]) -> Result:
    table = pd.DataFrame([list(key) for key in keys], columns=by, dtype=object)
    for name, side in zip(SIDES, sides, strict=True):
        weights = [side[key].extras["weight"] if key in side else 0 for key in keys]
        table[f"n_{name}"] = [side[key].traces if key in side else 0 for key in keys]
        table[f"{name}_share"] = ratio(weights, sum(weights))
    return Answer("Traffic mix", population, by, table, [])


def _mix_notes(mix: Result, metrics: list[str], keys: list[tuple[Any, ...]], sides: list[Side]) -> list[str]:
    """How much of the change in the pooled mean is only a change in who calls."""
    shares = mix.rows[[f"{name}_share" for name in SIDES]].to_numpy(float).T
    moved = np.abs(shares[1] - shares[0]).sum() / 2
    if not moved >= NOTABLE_SHIFT:
        return []
    notes = [
        f"The mix shifted: {percent(moved)} of the traffic moved between groups. "
        "Read the rows, not pooled figures."
    ]
    for metric in metrics:
        means = np.array(
            [[side[k].metrics[metric].mean if k in side else None for k in keys] for side in sides], float
        )
        known = ~np.isnan(means)
        if (both := known.all(axis=0)).any():
            pooled = [np.average(means[n, known[n]], weights=shares[n, known[n]]) for n in (0, 1)]
            fixed = means[:, both] @ shares[0, both]
            changes = (percent(float(ratio(after, before)) - 1, "+") for before, after in (pooled, fixed))
            notes.append(
                "Mean {}: {} pooled, and {} at the baseline's mix.".format(without_unit(metric), *changes)
            )
    return notes


def _chart(comparison: Comparison) -> "charts.Chart":
    table = comparison.rows
    if not table.relative.notna().any():
        return views.nothing(
            comparison.title, "No group has a value above zero to compare.", comparison.notes
        )
    panels = list(dict.fromkeys(keys_of(table[table.relative.notna()], ["metric", "quantile"])))
    sizes = table.assign(n=table.n_baseline + table.n_candidate)
    groups = Groups(sizes, comparison.by, "n", min(MAX_GROUPS, MAX_POINTS // len(panels)))
    shown = groups.numbered(table)
    places = {key: len(groups) + place for place, key in enumerate(panels)}
    rows = shown[["g", "baseline", "candidate", "verdict"]].assign(
        panel=[places.get(key, -1) for key in keys_of(shown, ["metric", "quantile"])],
        change=shown.relative.round(4),
        interval=[
            interval_text(low, high, lambda end: percent(end, "+"))
            for low, high in shown[["relative_low", "relative_high"]].to_numpy()
        ],
    )
    # One wide interval must not flatten the rest, so the axis follows the changes and intervals run off it.
    factors = (1 + shown.relative.dropna()).clip(lower=0.01)
    low, high = min([0.6, *factors / 1.25]), max([1.7, *factors * 1.25])
    rows["factor"] = factors.round(4)
    rows["low"] = (1 + shown.relative_low).fillna(low).clip(low, high).round(4)
    rows["high"] = (1 + shown.relative_high).fillna(high).clip(low, high).round(4)
    rows = rows[rows.panel >= 0]

    ticks = next(ticks for widest, ticks in TICKS.items() if high / low < widest)
    x = number(
        "factor",
        "Change (log scale)",
        scale={"type": "log", "domain": [low, high], "nice": False},
        axis={
            "values": [tick for tick in ticks if low <= tick <= high],
            "labelExpr": "datum.value == 1 ? '0%' : format(datum.value - 1, '+,.0%')",
            "labelOverlap": "greedy",
        },
    )
    tooltip = views.tips(
        ("name", "Group"),
        ("baseline", "Baseline", ",.5~r"),
        ("candidate", "Candidate", ",.5~r"),
        ("change", "Change", "+.1%"),
        ("interval", "95% interval"),
        ("verdict", "Verdict"),
    )
    colour = views.colours("verdict", COLOURS)
    shape = word("verdict", scale={"domain": list(COLOURS), "range": SHAPES}, legend=colour["legend"])
    y, drawn = views.named_rows(), "isValid(datum.change)"
    layers = [
        layer("rule", {"color": INK, "strokeWidth": 0.6}, x={"datum": 1}),
        layer(
            "rule",
            {"strokeWidth": 2},
            drawn,
            x=x | {"field": "low"},
            x2="high",
            y=y,
            color=colour,
            tooltip=tooltip,
        ),
        layer(
            "point",
            {"filled": True, "size": 80, "opacity": 1},
            drawn,
            x=x,
            y=y,
            color=colour,
            shape=shape,
            tooltip=tooltip,
        ),
        layer(
            "text", views.BESIDE | {"color": MUTED}, f"!{drawn}", x={"datum": 1}, y=y, text=word("verdict")
        ),
    ]
    view = views.panels(
        rows, layers, 12, height=max(22 * len(groups) if len(groups) < 12 else 14 * len(groups), 40)
    )
    view["facet"]["field"] = "panel"
    view["columns"] = min(len(comparison.levels), 4)
    names = [*groups.names, *(f"{views.metric_name(metric)} {level}" for metric, level in panels)]
    notes = ["Lines are 95% intervals, and may run past the edge.", *groups.notes, *comparison.caveats]
    return charts.themed(view, comparison.title, notes, names)

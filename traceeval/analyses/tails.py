"""Latency tails and cost distribution per group."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import scipy

from traceeval import charts
from traceeval.analyses.filters import SPELLINGS, Where, parse_threshold
from traceeval.analyses.histogram import histogram
from traceeval.analyses.metrics import ALIASES, COST, KNOWN_PARTS, LATENCY, Columns, as_list
from traceeval.analyses.population import Population
from traceeval.analyses.quantiles import EACH_TAIL, Levels, level_name, parse_levels
from traceeval.analyses.tables import Answer, interval_text
from traceeval.charts import views
from traceeval.charts.theme import BLUE, PALETTE, RED, Spec
from traceeval.charts.views import Groups, layer, number, word
from traceeval.display.results import MAX_SHOWN_ROWS, UNKNOWN
from traceeval.display.units import in_units
from traceeval.errors import TraceevalError

LEVELS = ("p50", "p90", "p95", "p99")
METRICS = (LATENCY, COST)
FIRST_TOKEN = "time_to_first_token_ms"
POINTS = 1600  # in all curves together
# Ten bars to a decade, whose ends are on the histogram's grid.
BARS = np.outer(10.0 ** np.arange(-12, 8), [1, 1.26, 1.6, 2, 2.5, 3.15, 4, 5, 6.3, 8]).ravel()
SHARES = {1: "100%", 0.5: "50% · p50", 0.1: "10% · p90", 0.01: "1% · p99", 0.001: "0.1% · p99.9"}


@runtime_checkable
class Contract(Protocol):
    """What a chart needs of a contract to draw its thresholds."""

    @property
    def rules(self) -> Where: ...

    @property
    def cost_states(self) -> Sequence[str]: ...


class Tails(Answer):
    """One row per group and metric."""

    def __init__(self, population: Population, by: Columns, metrics: Columns, levels: Levels) -> None:
        self.by = as_list(by)
        self.metrics = as_list([ALIASES.get(name, name) for name in as_list(metrics)])
        self.levels = parse_levels(levels)
        names = [level_name(level) for level in self.levels]
        groups = population.distributions(self.by, self.metrics, self.levels)

        keys, counts, values = [], [], []
        for group in groups:
            for metric, found in group.metrics.items():
                n_partial = group.extras.get("n_partial", 0) if metric == COST else 0
                quantiles = found.quantiles.values()
                ends = (end for quantile in quantiles for end in (quantile.low, quantile.high))
                keys.append([*group.keys.values(), metric])
                counts.append([found.n, n_partial, group.traces - found.n])
                values.append([found.mean, *(quantile.value for quantile in quantiles), found.max, *ends])
        interval_names = [f"{name}_{end}" for name in names for end in ("low", "high")]
        blocks = [
            pd.DataFrame(keys, columns=[*self.by, "metric"], dtype=object),
            pd.DataFrame(counts, columns=["n", "n_partial", "n_unknown"], dtype="int64"),
            pd.DataFrame(values, columns=["mean", *names, "max", *interval_names], dtype="float64"),
        ]
        subject = "Tails" if population.unit == "trace" else f"Tails of {population.unit}s"
        super().__init__(subject, population, by, pd.concat(blocks, axis=1), population.notes(groups))
        # Few instrumentors record it, and a row of dashes for each model would bury the rest.
        self._unreported = []
        if FIRST_TOKEN in self.metrics[1:] and groups and not any(g.metrics[FIRST_TOKEN].n for g in groups):
            self._unreported = [FIRST_TOKEN]
            self.notes.append(f"No {population.unit} here has a time to first token.")

    def as_shown(self) -> pd.DataFrame:
        """Of a long table only the first rows are shown, so those are of the largest groups."""
        rows = self.rows
        if len(rows) <= MAX_SHOWN_ROWS or {"day", "hour"} & set(self.by):
            return rows
        return rows.loc[(rows.n + rows.n_unknown).sort_values(ascending=False, kind="stable").index]

    def readable(self) -> pd.DataFrame:
        """Only the highest quantile's interval, in one cell."""
        rows = self.as_shown()
        rows = rows[~rows.metric.isin(self._unreported)]
        table = rows.loc[:, :"max"].copy()
        if self.levels:
            top = level_name(self.levels[-1])
            ends = rows[["metric", "n", f"{top}_low", f"{top}_high"]].itertuples(index=False)
            table[f"{top} 95% interval"] = [
                interval_text(low, high, partial(in_units, metric=metric)) if n else UNKNOWN
                for metric, n, low, high in ends
            ]
        return table

    def chart(self, metric: str | None = None, threshold: Any = None) -> "charts.Chart":
        """The tail curve; for cost, its distribution. `threshold`: a value, a dict by group or a contract."""
        return _chart(self, metric, threshold)


def _chart(tails: Tails, metric: str | None = None, threshold: Any = None) -> "charts.Chart":
    metric = ALIASES.get(metric or "", metric) or next(iter(tails.metrics), LATENCY)
    population = tails.population
    groups = Groups(tails.as_shown().assign(traces=tails.rows.n + tails.rows.n_unknown), tails.by, "traces")
    cuts = _thresholds(threshold, groups, metric)
    bins = groups.numbered(histogram(population, tails.by, metric, cuts.values()))
    kind = "distribution" if metric == COST else "tail"
    name = views.metric_name(metric, population.unit)
    title = f"{name}: {kind}{tails.scope}"
    notes = [*_left_out(tails, groups, bins, metric), *groups.notes, *tails.notes]
    if metric == COST and isinstance(threshold, Contract):
        counted = [state for state in KNOWN_PARTS if state in threshold.cost_states]
        if counted != [state for state in KNOWN_PARTS if state in population.cost_states]:
            notes.append(f"The contract counts {' and '.join(counted)} cost, unlike this chart.")
    if not (bins.least > 0).any():
        return views.nothing(title, f"No {population.unit} has a known value above zero.", notes)

    curves = {g: with_shares(own) for g, own in bins.groupby("g")}
    marks = [_mark(g, cut, curves[g], metric) for g, cut in cuts.items() if g in curves and cut > 0]
    if metric == COST:
        view = _distribution(curves, marks, metric, population.unit)
    else:
        view = _curves(curves, marks, metric, population.unit)
        notes[0] += " The band is the 95% interval of the share."
    return charts.themed(view, title, notes, groups.names)


def with_shares(bins: pd.DataFrame) -> dict[str, np.ndarray]:
    """One group's bins from the highest down, with the traces and the share at or above each."""
    weight = bins.weight.to_numpy(float)
    total, scale = weight.sum(), bins.scale.to_numpy()
    return {
        "x": bins.least.to_numpy() / scale,
        "edge": bins.edge.to_numpy() / scale,
        "scale": scale,
        "part": weight / total,
        "n": bins.n.to_numpy().cumsum(),
        "share": weight.cumsum() / weight.cumsum()[-1],
        "squares": bins.squares.to_numpy(float).cumsum() / total**2,
    }


def share_axis(lowest: float, unit: str = "trace") -> Spec:
    lowest = min(lowest, 0.1) / 1.3
    ticks = [share for share in (*SHARES, *(10.0**-power for power in range(4, 10))) if share >= lowest]
    known = "".join(f"datum.value == {share} ? '{label}' : " for share, label in SHARES.items())
    return number(
        "share",
        f"{unit.capitalize()}s at or above",
        stack=None,
        scale={"type": "log", "domain": [lowest, 1], "nice": False, "clamp": True},
        axis={"values": ticks, "labelExpr": f"{known}format(datum.value, '~%')", "labelOverlap": "greedy"},
    )


def _thresholds(threshold: Any, groups: Groups, metric: str) -> dict[int, Decimal]:
    def of_group(key: tuple[Any, ...]) -> Any:
        if isinstance(threshold, Contract):
            return _of_contract(threshold, dict(zip(groups.by, key, strict=True)), metric)
        if isinstance(threshold, Mapping):
            return threshold.get(key[0] if len(key) == 1 else key)
        return threshold

    cuts = {}
    for g, key in enumerate(groups.keys):
        if (given := of_group(key)) is not None:
            value = parse_threshold(COST if views.unit(metric) == "USD" else LATENCY, given)
            if value is None:
                raise TraceevalError(
                    "A chart's `threshold` is a value, a dict of values by group, or a contract."
                )
            cuts[g] = value
    return cuts


def _of_contract(contract: Contract, keys: dict[str, Any], metric: str) -> Decimal | None:
    """The one lower bound that the contract sets for a group, if it sets just one."""
    bounds = set()
    for branch in contract.rules.any_of or [None]:
        rules = [*contract.rules.rules, *(branch.rules if branch else ())]
        if all(keys[r.column] in r.value for r in rules if r.operator == "in" and r.column in keys):
            own = [r.value for r in rules if (r.column, r.operator) == (SPELLINGS.get(metric, metric), "gte")]
            bounds |= {max(own)} if own else set()
    return bounds.pop() if len(bounds) == 1 else None


def _left_out(tails: Tails, groups: Groups, bins: pd.DataFrame, metric: str) -> list[str]:
    rows = groups.numbered(tails.rows.drop_duplicates(tails.by) if tails.by else tails.rows[:1])
    counts = {
        "with no known value are left out": (rows.n + rows.n_unknown).sum() - bins.n.sum(),
        "partly known count at their lower bound": groups.numbered(
            tails.rows[tails.rows.metric == metric]
        ).n_partial.sum(),
        "at zero are off the log axis": bins.n[bins.least <= 0].sum(),
    }
    return [
        "; ".join([f"n = {bins.n.sum():,}", *(f"{n:,.0f} {what}" for what, n in counts.items() if n)]) + "."
    ]


def _mark(g: int, cut: Decimal, curve: dict[str, np.ndarray], metric: str) -> Spec:
    share = curve["part"][curve["edge"] >= float(cut)].sum()
    label = f"≥ {views.amount(cut, metric)}: {float(f'{share * 100:.3g}'):g}%"
    return {"g": g, "cut": float(cut), "label": label}


def _threshold_layers(x: Spec, at_top: bool) -> list[Spec]:
    low, high = x["scale"]["domain"]
    is_left = f"datum.cut < {low**0.55 * high**0.45}"
    beside = {"align": {"expr": f"{is_left} ? 'left' : 'right'"}, "dx": {"expr": f"{is_left} ? 4 : -4"}}
    style = beside | ({"y": 0, "dy": 6} if at_top else {"y": "height", "dy": -9})
    shared = {"x": x | {"field": "cut"}, "tooltip": views.tips(("name", "Group"), ("label", "Threshold"))}
    return [
        layer("rule", {"strokeDash": [5, 3], "strokeWidth": 1.5, "color": RED}, "datum.cut", **shared),
        layer(
            "text", style | {"stroke": "white", "strokeWidth": 3}, "datum.cut", text=word("label"), **shared
        ),
        layer("text", style, "datum.cut", text=word("label"), **shared),
    ]


def _curves(curves: dict[int, dict[str, np.ndarray]], marks: list[Spec], metric: str, unit: str) -> Spec:
    points = pd.concat([_points(g, curve, min(POINTS // len(curves), 150)) for g, curve in curves.items()])
    x = views.log_scale("x", metric, [points.x.min(), points.x.max(), *(mark["cut"] for mark in marks)], unit)
    y = share_axis(points.share.min(), unit)
    together = 1 < len(curves) <= len(PALETTE) and not marks
    colour = word("g", legend={"labelExpr": views.NAME, "symbolOpacity": 1}) if together else {"value": BLUE}
    tooltip = views.tips(
        ("name", "Group"),
        views.tip("x", "At or above", metric),
        ("n", f"Stored {unit}s", ","),
        ("share", "Share", ".3~p"),
        ("low", "95% from", ".3~p"),
        ("high", "95% to", ".3~p"),
    )
    dots = {"size": 20, "opacity": {"expr": "datum.dot"}}
    layers = [
        layer("area", {"opacity": 0.16}, "datum.x", x=x, y=y | {"field": "low"}, y2="high", color=colour),
        layer("line", {"strokeWidth": 1.8}, "datum.x", x=x, y=y, color=colour),
        layer("circle", dots, "datum.x", x=x, y=y, color=colour, tooltip=tooltip),
    ]
    if marks:
        layers += _threshold_layers(x, at_top=False)
    rows = pd.concat([points, pd.DataFrame(marks)])
    return views.single(rows, layers) if together else views.panels(rows, layers, len(curves))


def _points(g: int, curve: dict[str, np.ndarray], most: int) -> pd.DataFrame:
    """Points evenly spaced along the drawn curve, with Clopper and Pearson's interval."""
    x, share, squares = curve["x"], curve["share"], curve["squares"]
    # The fastest 1% would only stretch the axis under a flat line.
    kept = np.flatnonzero((x > 0) & (share - curve["part"] < 0.99))
    if len(kept) > most:
        along = np.log(share[kept]) - np.log(x[kept])
        kept = np.unique(np.searchsorted(along, np.linspace(along[0], along[-1], most)))
    share, above = share[kept], squares[kept]
    # Weighted traces count as the number of plain ones that would vary as much (Korn and Graubard).
    variance = above * (1 - share) ** 2 + (squares[-1] - above) * share**2
    size = np.divide(share * (1 - share), variance, out=np.full(len(kept), 1 / squares[-1]), where=share < 1)
    hits, misses = size * share, size * (1 - share)
    low = scipy.special.betaincinv(hits, misses + 1, EACH_TAIL)
    high = np.where(share < 1, scipy.special.betaincinv(hits + 1, misses, 1 - EACH_TAIL), 1)
    shares = {"share": share, "low": low, "high": high}
    rounded = {name: [float(f"{value:.4g}") for value in values] for name, values in shares.items()}
    n = curve["n"][kept]
    points: Spec = {"x": x[kept], "n": n, **rounded, "dot": (n <= 10).astype(int)}
    # Across a stretch with no traces the share is level, and a slope would overstate it.
    gaps = np.flatnonzero((np.diff(kept) == 1) & (x[kept][:-1] > 1.3 * x[kept][1:]))
    corners = {name: np.asarray(values)[gaps] for name, values in points.items()}
    corners |= {
        "x": np.ceil(x[kept][gaps + 1] * 1.03 * curve["scale"][0]) / curve["scale"][0],
        "dot": 0 * gaps,
    }
    return pd.DataFrame({"g": g} | {name: np.append(points[name], corners[name]) for name in points})


def _distribution(
    curves: dict[int, dict[str, np.ndarray]], marks: list[Spec], metric: str, unit: str
) -> Spec:
    bars = []
    for g, curve in curves.items():
        places = np.searchsorted(BARS, curve["edge"] * (1 + 1e-9))
        shares = np.bincount(places, curve["part"])
        bars += [(g, BARS[at - 1], BARS[at], round(shares[at], 7)) for at in np.flatnonzero(shares) if at]
    rows = pd.DataFrame(bars, columns=["g", "x", "end", "share"])
    x = views.log_scale("x", metric, [rows.x.min(), rows.end.max(), *(mark["cut"] for mark in marks)], unit)
    y = number("share", f"Share of {unit}s", axis={"format": "~%", "tickCount": 4}, stack=None)
    tooltip = views.tips(
        ("name", "Group"),
        views.tip("x", "From", metric),
        views.tip("end", "Below", metric),
        ("share", "Share", ".3~p"),
    )
    # The outline keeps a bar of a few costly traces in sight.
    style = {"stroke": BLUE, "strokeWidth": 0.6, "fillOpacity": 0.6}
    layers = [layer("rect", style, "datum.x", x=x, x2="end", y=y, y2={"datum": 0}, tooltip=tooltip)]
    if marks:
        layers += _threshold_layers(x, at_top=True)
        rows = pd.concat([rows, pd.DataFrame(marks)])
    return views.panels(rows, layers, rows.g.nunique())

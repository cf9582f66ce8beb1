"""What the charts have in common, as plain Vega-Lite: Altair's builders copy and check at every step."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from traceeval import charts
from traceeval.charts.theme import MUTED, Spec
from traceeval.display.hiding import Hider, Label, Name
from traceeval.display.results import MAX_SHOWN_ROWS, format_cell, keys_of
from traceeval.display.units import in_units
from traceeval.schema.columns import COST, LATENCY

MAX_GROUPS = 40
WIDTH = 620
BESIDE = {"align": "left", "dx": 5}
NAME = "names[datum.value]"
_TITLES = {
    LATENCY: "Latency",
    "duration_ms": "Duration",
    "time_to_first_token_ms": "Time to first token",
    "tokens_per_second": "Tokens a second",
}


class Groups:
    """The largest groups of a table, numbered in order of size."""

    def __init__(self, rows: pd.DataFrame, by: Sequence[str], size: str, limit: int = MAX_GROUPS) -> None:
        self.by = list(by)
        sizes: dict[tuple[Any, ...], float] = {}
        for key, amount in zip(keys_of(rows, self.by), rows[size].astype(float).fillna(0), strict=True):
            sizes[key] = sizes.get(key, 0) + amount
        self.keys = sorted(sizes, key=lambda key: -sizes[key])[:limit]
        # In the table's order, so that a placeholder means the same in both.
        hider, chosen = Hider(), set(self.keys)
        order = [key for place, key in enumerate(sizes) if place < MAX_SHOWN_ROWS or key in chosen]
        safe = {key: [hider.cell(*cell) for cell in zip(self.by, key, strict=True)] for key in order}
        self.names: list[str] = [Name(self._name(safe[key]), hider) for key in self.keys]
        self.notes = (
            [f"The largest {limit} of {len(sizes):,} groups are shown."] if len(sizes) > limit else []
        )

    def __len__(self) -> int:
        return len(self.keys)

    def numbered(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows of the shown groups, with each group's number as `g`."""
        places = {key: place for place, key in enumerate(self.keys)}
        rows = rows.assign(g=[places.get(key, -1) for key in keys_of(rows, self.by)])
        return rows[rows.g >= 0]

    def _name(self, key: Sequence[Any]) -> str:
        parts = (
            f"(no {name})"
            if value is None
            else value
            if isinstance(value, str)
            else f"{name} {format_cell(value)}"
            for name, value in zip(self.by, key, strict=True)
        )
        return " · ".join(parts) or "all traces"


def data(rows: pd.DataFrame) -> Spec:
    """Rows for a view, as CSV, which is a fifth of the size of JSON. Its `g` gains a `name`."""
    parse = {name: "number" if dtype.kind in "iuf" else "string" for name, dtype in rows.dtypes.items()}
    text = rows.to_csv(index=False, float_format="%.8g", lineterminator="\n")
    named = {"transform": [{"calculate": "names[datum.g]", "as": "name"}]} if "g" in parse else {}
    return {"data": {"values": text, "format": {"type": "csv", "parse": parse}}, **named}


def layer(mark: str, style: Spec | None = None, only: str = "", **encoding: Any) -> Spec:
    """One kind of mark. `only` is a Vega test on `datum`, and an encoding given as text is a field."""
    channels = {
        channel: number(value) if isinstance(value, str) and channel[-1] != "2" else value
        for channel, value in encoding.items()
    }
    channels |= {channel: {"field": value} for channel, value in channels.items() if isinstance(value, str)}
    kept = {"transform": [{"filter": only}]} if only else {}
    return {"mark": {"type": mark, **(style or {})}, "encoding": channels, **kept}


def number(field: str, title: str | None = None, **more: Any) -> Spec:
    return {"field": field, "type": "quantitative", **({"title": title} if title else {}), **more}


def word(field: str, title: str | None = None, **more: Any) -> Spec:
    return {"field": field, "type": "nominal", "title": title, **more}


def named_rows() -> Spec:
    """A y axis with a row for each name."""
    return word("g", axis={"labelExpr": NAME, "ticks": False, "domain": False, "labelPadding": 6})


def colours(field: str, meanings: dict[str, str]) -> Spec:
    scale = {"domain": list(meanings), "range": list(meanings.values())}
    return word(field, scale=scale, legend={"orient": "top", "symbolOpacity": 1})


def keyed(*entries: tuple[str, str, Spec]) -> list[Spec]:
    """Layers from (meaning, colour, layer), with a legend. A meaning is never trace text."""
    colour = colours("meaning", {meaning: shade for meaning, shade, _ in entries})
    return [
        drawn
        | {
            "transform": [*drawn.get("transform", []), {"calculate": f"'{meaning}'", "as": "meaning"}],
            "encoding": drawn["encoding"] | {"color": colour},
        }
        for meaning, _, drawn in entries
    ]


def tips(*fields: tuple[str, str] | tuple[str, str, str]) -> list[Spec]:
    """A tooltip from (field, title) for text and (field, title, format) for numbers."""
    return [number(*each[:2], format=each[2]) if len(each) == 3 else word(*each) for each in fields]


def metric_name(metric: str, of: str = "trace") -> str:
    return f"Cost per {of}" if metric == COST else _TITLES.get(metric, metric)


def unit(metric: str) -> str:
    return "USD" if metric.endswith("_usd") else "ms" if metric.endswith("_ms") else "count"


def tip(field: str, title: str, metric: str) -> tuple[str, str, str]:
    return field, f"{title} ({unit(metric)})", ",.5~r" if unit(metric) == "USD" else ",.0f"


def amount(value: Any, metric: str) -> str:
    """A time is exact, as it may be a threshold."""
    return in_units(value, metric, exact=unit(metric) == "ms")


def axis(metric: str, **more: Any) -> Spec:
    """Ticks that carry their unit."""
    plain = "format(datum.value, ',~r')"
    labels = {
        "USD": f"'$' + {plain}",
        "ms": f"datum.value >= 1000 ? format(datum.value / 1000, ',~r') + ' s' : {plain} + ' ms'",
    }
    return {"labelExpr": labels.get(unit(metric), plain), "labelOverlap": True, "labelSeparation": 6, **more}


def log_scale(field: str, metric: str, values: Iterable[float], of: str = "trace") -> Spec:
    """A log axis that just holds the values, which must be above zero."""
    values = list(values)
    low, high = min(values) / 1.15, max(values) * 1.15
    decades = math.log10(high / low)
    steps = (1,) if decades > 2.7 else (1, 2, 5) if decades > 1 else (1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 8)
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    ticks = [tick for power in powers for step in steps if low <= (tick := float(f"{step}e{power}")) <= high]
    return number(
        field,
        f"{metric_name(metric, of)} (log scale)",
        scale={"type": "log", "domain": [low, high], "nice": False},
        axis=axis(metric, values=ticks),
        stack=None,
    )


def runs_of_days(days: pd.Series) -> list[int]:
    """A number for each day's run of consecutive days, so that no line crosses days without traces."""
    dates = pd.to_datetime(days)
    distinct = dates.drop_duplicates().sort_values()
    runs = dict(zip(distinct, (distinct.diff() > pd.Timedelta(days=1)).cumsum(), strict=True))
    return [int(runs[date]) for date in dates]


def single(rows: pd.DataFrame, layers: list[Spec], height: Any = 340, width: int = WIDTH) -> Spec:
    return {**data(rows), "layer": layers, "width": width, "height": height}


def panels(rows: pd.DataFrame, layers: list[Spec], count: int, own: str = "", height: Any = None) -> Spec:
    """A small chart for each name. `own` is the axis, if any, whose scale each one sets for itself."""
    columns, width, usual = next(
        size
        for most, *size in ((1, 1, WIDTH, 300), (4, 2, 310, 180), (12, 3, 200, 140), (count, 4, 145, 100))
        if count <= most
    )
    width -= 28 if own else 0  # room for each panel's own labels
    header = {"labelExpr": _in_lines(width // 7), "title": None}
    return {
        **data(rows),
        "facet": word("g", header=header),
        "columns": columns,
        "spec": {"layer": layers, "width": width, "height": height or usual},
        "resolve": {"axis": {"x": "independent"}, "scale": {own: "independent"} if own else {}},
    }


def _in_lines(room: int) -> str:
    """A long name on two lines, parted between words. If one takes two, all do, to keep rows level."""
    words = f"^(.{{1,{room}}}[ ./_-](?=.{{1,{room}}}$)"
    first = f"regexp('{words}|.{{' + ceil(length({NAME}) / 2) + '}}).*')"
    cut = f"length(replace({NAME}, {first}, '$1'))"
    parted = f"[slice({NAME}, 0, {cut}), slice({NAME}, {cut})]"
    return f"length({NAME}) > {room} ? {parted} : longest > {room} ? ['', {NAME}] : {NAME}"


def nothing(
    title: str, reason: str, notes: Iterable[str] = (), labels: Iterable[Label] = ()
) -> "charts.Chart":
    """Stands in for a chart with nothing to draw, and says why."""
    said = layer("text", {"color": MUTED, "fontSize": 13}, text={"value": reason})
    return charts.themed(
        {"data": {"values": [{}]}, **said, "width": WIDTH, "height": 60}, title, notes, labels=labels
    )

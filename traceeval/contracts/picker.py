"""A threshold to drag, which shows at once how many traces and dollars it selects."""

import math
from collections.abc import Mapping
from decimal import Decimal
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd

from traceeval import charts
from traceeval.analyses.filters import parse_threshold
from traceeval.analyses.histogram import histogram
from traceeval.analyses.metrics import ALIASES, COST, LATENCY, Columns, as_list, is_partial
from traceeval.analyses.population import Population
from traceeval.analyses.tables import percent
from traceeval.analyses.tails import SHARES, share_axis, with_shares
from traceeval.charts import views
from traceeval.charts.theme import BLUE, RED, Spec
from traceeval.charts.views import layer
from traceeval.common.wording import counted, listed
from traceeval.contracts.deriving import PickOptions, derive
from traceeval.contracts.model import Contract
from traceeval.contracts.selection import Selection
from traceeval.display.hiding import mask_texts
from traceeval.display.kernel import is_attended
from traceeval.display.units import in_units
from traceeval.errors import TraceevalError
from traceeval.snapshots.data import SnapshotData

ARGUMENTS = {LATENCY: "latency", COST: "cost"}
FIRST_SHARE = 0.05
SCENARIO_RULES = ("scenario", "scenario_in")


class Picker:
    """`steps` has every position, with the traces and the known dollars that a contract there selects."""

    def __init__(
        self,
        snapshot: SnapshotData,
        name: str,
        scenario: Columns,
        metric: str,
        **options: Unpack[PickOptions],
    ) -> None:
        self.metric = ALIASES.get(metric, metric)
        if self.metric not in ARGUMENTS or options.keys() & ARGUMENTS.values():
            raise TraceevalError(
                f"`pick` sets one threshold, on {LATENCY} or {COST}. Use `derive` for others."
            )
        if options.get("where") is not None:
            options["where"] = _other_rules(options["where"], as_list(scenario))
        self._derive = lambda value: derive(
            snapshot,
            name,
            scenario=scenario,
            latency=value if self.metric == LATENCY else None,
            cost=value if self.metric == COST else None,
            **options,
        )
        # A threshold of zero leaves every trace that any other could select.
        widest = self._derive(0)
        population = Population(
            snapshot, Selection(widest, snapshot).rows, widest.cost_states, snapshot.facts.weighted
        )
        cost = population.metric(COST)
        sums = {
            "spend": cost.sum(),
            "priced": cost.count(),
            "partial": population.rows.count(where=is_partial(population.rows, widest.cost_states)),
        }
        bins = histogram(population, None, self.metric, **sums)
        steps = pd.DataFrame(
            {
                "value": [
                    Decimal(int(edge)) / int(scale) for edge, scale in zip(bins.edge, bins.scale, strict=True)
                ],
                "traces": bins.n.to_numpy().cumsum(),
                "share": with_shares(bins)["share"],
                "spend_usd": np.cumsum([spend or Decimal(0) for spend in bins.spend]),
                "n_partial": bins.partial.to_numpy().cumsum(),
                "n_unknown": (bins.n - bins.priced).to_numpy().cumsum(),
            }
        )
        self.steps = steps[steps.value > 0][::-1].reset_index(drop=True)
        if self.steps.empty:
            raise TraceevalError(f"No trace has {self.metric} above zero, so there is no threshold to pick.")
        self._step = int((self.steps.share - FIRST_SHARE).abs().idxmin())
        self._total = int(bins.n.sum())
        named = [name for rule in widest.rules.rules if rule.column == "scenario" for name in rule.value]
        self.labels = [("scenario", name) for name in named]
        self.title = f"{views.metric_name(self.metric)} threshold for {listed(named, 5) or 'all scenarios'}"
        self.notes = [
            f"{snapshot.window}, the traces that the contract {name} can select.",
            *widest.evidence.get("notes", []),
            *population.notes(),
        ]

    @property
    def value(self) -> Decimal:
        """The threshold as it stands now, in ms or USD. Set it as 8000 or "8s"; it rounds down to a step."""
        return self.steps.value[self._step]

    @value.setter
    def value(self, wanted: str | float | Decimal) -> None:
        if (value := parse_threshold(self.metric, wanted)) is None:
            example = '8000 or "8s"' if self.metric == LATENCY else "0.02"
            raise TraceevalError(f"{wanted!r} is not a threshold. Give a value, such as {example}.")
        self._step = max(int((self.steps.value <= value).sum()) - 1, 0)
        if "widget" in self.__dict__:
            self.widget.step = self._step

    def contract(self) -> Contract:
        """The contract at the chosen value. Nothing is saved until its `.save()`."""
        return self._derive(self.value)

    def chart(self) -> "charts.Chart":
        """The threshold as it stands now, as a picture."""
        rows = self.steps[["value", "share"]].astype(float).assign(step=self.steps.index)
        x, y = self._axes()
        chosen = f"datum.step == {self._step}"
        bold = {"align": "left", "x": 0, "y": -14, "fontSize": 13, "fontWeight": "bold"}
        area = {"color": RED, "opacity": 0.15}
        layers = [
            layer("area", area, f"datum.step >= {self._step}", x=x, y=y, y2={"value": "height"}),
            layer("line", {"color": BLUE}, x=x, y=y),
            layer("rule", {"color": RED, "strokeWidth": 2}, chosen, x=x),
            layer("text", bold, chosen, text={"value": self._reading(self.steps.loc[self._step])}),
        ]
        return charts.themed(views.single(rows, layers, 300), self.title, self.notes, labels=self.labels)

    @cached_property
    def widget(self) -> "charts.Slider":
        x, y = self._axes()
        title, *notes = mask_texts([self.title, *self.notes], self.labels)
        drawing = {
            "title": title,
            "notes": [note.replace("`", "") for note in notes],
            "readings": [self._reading(step) for step in self.steps.itertuples()],
            "points": [(_place(step.value, x), _place(step.share, y)) for step in self.steps.itertuples()],
            "across": [(_place(at, x), views.amount(at, self.metric)) for at in x["axis"]["values"]],
            "up": [(_place(at, y), SHARES.get(at) or f"{at * 100:g}%") for at in y["axis"]["values"]],
        }
        widget = charts.Slider(drawing, self._step)
        widget.observe(lambda change: setattr(self, "_step", change.new), "step")
        return widget

    def _axes(self) -> tuple[Spec, Spec]:
        values = self.steps.value.astype(float)
        return views.log_scale("value", self.metric, values), share_axis(self.steps.share.min())

    def _reading(self, step: Any) -> str:
        spent = f"{'at least ' if step.n_unknown + step.n_partial else ''}{in_units(step.spend_usd, COST)}"
        return (
            f"≥ {in_units(step.value, self.metric, exact=True)} selects {step.traces:,} of "
            f"{counted(self._total, 'trace')} ({percent(step.share)}), "
            + ("of unknown cost" if step.n_unknown == step.traces else f"which cost {spent}")
        )

    def __repr__(self) -> str:
        return f"{mask_texts([self.title], self.labels)[0]}: {self._reading(self.steps.loc[self._step])}"

    def _repr_mimebundle_(self, **_: Any) -> Any:
        # With nobody to drag it, a picture, which a stored notebook can show without a kernel.
        bundle: Any = self.widget._repr_mimebundle_() if is_attended() else self.chart()._repr_mimebundle_()
        return (bundle[0] if isinstance(bundle, tuple) else bundle) | {"text/plain": repr(self)}


def _other_rules(where: Any, scenarios: list[str]) -> dict[str, Any]:
    """The rules, less one that only repeats `scenario`."""
    if not isinstance(where, Mapping):
        raise TraceevalError(
            'A contract cannot hold an ibis test. Give `where` as rules, such as {"outcome": "success"}.'
        )
    return {
        key: value
        for key, value in where.items()
        if not (scenarios and key in SCENARIO_RULES and as_list(value) == scenarios)
    }


def _place(value: Any, channel: Spec) -> float:
    """Where a value lies on a log axis, from 0 to 1."""
    low, high = channel["scale"]["domain"]
    return round(math.log(float(value) / low) / math.log(high / low), 4)

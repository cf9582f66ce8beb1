"""A threshold to drag, which shows at once how many traces and dollars it selects."""

from decimal import Decimal
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import pandas as pd

from traceeval import charts
from traceeval.analyses.histogram import histogram
from traceeval.analyses.metrics import ALIASES, COST, LATENCY, Columns, as_list, is_partial
from traceeval.analyses.population import Population
from traceeval.analyses.tails import share_axis, with_shares
from traceeval.charts import views
from traceeval.charts.theme import BLUE, INK, RED
from traceeval.charts.views import layer, word
from traceeval.contracts.deriving import PickOptions, derive
from traceeval.contracts.model import Contract
from traceeval.contracts.selection import Selection
from traceeval.display.results import mask_texts
from traceeval.errors import TraceevalError
from traceeval.snapshots.data import SnapshotData

ARGUMENTS = {LATENCY: "latency", COST: "cost"}
FIRST_SHARE = 0.05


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
        scenarios = ", ".join(as_list(scenario)) or "all scenarios"
        self.title = f"{views.metric_name(self.metric)} threshold for {scenarios}"
        self.notes = [
            f"{snapshot.window}, the traces that the contract {name} can select.",
            *population.notes(),
        ]

    @property
    def value(self) -> Decimal:
        """The threshold as it stands now, in ms or USD. A value that is set rounds down to a step."""
        return self.steps.value[self._step]

    @value.setter
    def value(self, wanted: float | Decimal) -> None:
        self._step = max(int((self.steps.value <= Decimal(str(wanted))).sum()) - 1, 0)
        if "widget" in self.__dict__:
            self.widget.chart = self.chart()
            self._follow(self.widget)

    def contract(self) -> Contract:
        """The contract at the chosen value. Nothing is saved until its `.save()`."""
        return self._derive(self.value)

    def chart(self) -> "charts.Chart":
        steps = self.steps
        rows = steps.astype({"value": float, "spend_usd": float}).assign(step=steps.index)
        x, y = views.log_scale("value", self.metric, rows.value), share_axis(rows.share.min())
        written = (
            "format(datum.value, ',') + ' ms'" if self.metric == LATENCY else "format(datum.value, '$,.3~r')"
        )
        spent = "format(datum.spend_usd, datum.spend_usd < 1 ? '$.3~r' : '$,.2f')"
        reading = (
            f"'≥ ' + {written} + ' selects ' + format(datum.traces, ',') + ' of {self._total:,} traces (' "
            "+ format(datum.share, '.3~p') + '), ' + (datum.n_unknown == datum.traces ? 'of unknown cost' : "
            f"'which cost ' + (datum.n_unknown + datum.n_partial ? 'at least ' : '') + {spent})"
        )
        chosen = "datum.step == dragged_step"
        said = layer(
            "text",
            {"align": "left", "x": 0, "y": -14, "fontSize": 13, "fontWeight": "bold"},
            chosen,
            text=word("reading"),
        )
        said["transform"].append({"calculate": reading, "as": "reading"})
        layers = [
            layer(
                "area",
                {"color": RED, "opacity": 0.15},
                "datum.step >= dragged_step",
                x=x,
                y=y,
                y2={"value": "height"},
            ),
            layer("line", {"color": BLUE}, x=x, y=y),
            layer("rule", {"color": RED, "strokeWidth": 2}, chosen, x=x),
            layer("circle", {"color": INK, "size": 60, "opacity": 1}, chosen, x=x, y=y),
            said,
            layer("rule", {"opacity": 0, "cursor": "ew-resize"}, x=x) | {"name": "handles"},
        ]
        return charts.themed(
            views.single(rows, layers, 300),
            self.title,
            self.notes,
            params=[charts.step_slider(self._step, len(steps))],
        )

    @cached_property
    def widget(self) -> "charts.Widget":
        widget = charts.live_widget(self.chart())
        self._follow(widget)
        return widget

    def _follow(self, widget: "charts.Widget") -> None:
        def moved(change: Any) -> None:
            for point in change.new.value:
                self._step = int(point["step"])

        widget.selections.observe(moved, "dragged")

    def __repr__(self) -> str:
        step = self.steps.loc[self._step]
        said = f"{views.amount(step.value, self.metric)} selects {step.traces:,} of {self._total:,} traces"
        return f"{mask_texts([self.title])[0]}: {said}"

    def _repr_mimebundle_(self, **_: Any) -> Any:
        # The widget carries a megabyte of script, which a run with nobody to drag it would store for nothing.
        bundle: Any = (
            self.widget._repr_mimebundle_() if charts.is_attended() else self.chart()._repr_mimebundle_()
        )
        return (bundle[0] if isinstance(bundle, tuple) else bundle) | {"text/plain": repr(self)}

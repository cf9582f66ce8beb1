"""A chart that is dragged, and that tells the kernel where it stands."""

import altair as alt

from traceeval.charts.drawing import Chart


class Widget(alt.JupyterChart):
    """A subclass, so that going offline leaves Altair's own widget as it is."""

    _is_offline = False
    # The slider's own read-out is the step's number, which means nothing to people.
    _css = """
        .traceeval-picker .vega-bind input { width: 520px }
        .traceeval-picker .vega-bind input + span { display: none }
    """


def live_widget(chart: Chart) -> Widget:
    Widget.enable_offline()
    widget = Widget(chart, embed_options={"renderer": "svg", "actions": False})
    widget.add_class("traceeval-picker")
    return widget


def step_slider(step: int, steps: int) -> alt.TopLevelSelectionParameter:
    """The selection `dragged`, of the field `step` in the layer named `handles`."""
    return alt.TopLevelSelectionParameter(
        name="dragged",
        select={
            **{"type": "point", "fields": ["step"], "nearest": True, "toggle": False, "clear": False},
            "on": "mousedown, [mousedown, window:mouseup] > mousemove",
        },
        value=[{"step": step}],
        bind={"step": {"input": "range", "min": 0, "max": steps - 1, "step": 1, "name": "Threshold "}},
        views=["handles"],
    )

"""Altair charts, built from aggregates so that their size does not grow with the traces."""

from traceeval.charts.drawing import THEME, Chart, save_chart, themed

__all__ = ["THEME", "Chart", "save_chart", "themed"]

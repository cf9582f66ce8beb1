"""Altair charts, built from aggregates so that their size does not grow with the traces."""

from traceeval.charts.drawing import Chart, save_chart

__all__ = ["Chart", "save_chart"]

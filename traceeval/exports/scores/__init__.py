"""Labels and eval results on an export, scaled back to all its candidates."""

from traceeval.exports.scores.result import Scores

__all__ = ["Scores"]

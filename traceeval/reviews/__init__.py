"""An eval review: what a contract selects and why, for people who were not in the notebook."""

from traceeval.reviews.writing import Review, review

__all__ = ["Review", "review"]

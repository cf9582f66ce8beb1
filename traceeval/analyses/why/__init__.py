"""What sets a tail apart, and what accounts for a change: steps and segments."""

from traceeval.analyses.why.answer import Why, WhyChanged

__all__ = ["Why", "WhyChanged"]

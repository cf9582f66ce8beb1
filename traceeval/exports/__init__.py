"""Masked eval datasets that anyone can rebuild with the same trace ids."""

from traceeval.exports.comparing import diff
from traceeval.exports.explaining import explain
from traceeval.exports.exporting import export, refill
from traceeval.exports.folder import Export
from traceeval.exports.manifest import compare_manifests
from traceeval.exports.masked import masked_values
from traceeval.exports.verifying import verify

__all__ = ["Export", "compare_manifests", "diff", "explain", "export", "masked_values", "refill", "verify"]

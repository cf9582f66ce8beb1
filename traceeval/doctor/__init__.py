"""What a snapshot's instrumentation lacks, and the fix."""

from traceeval.doctor.diagnosis import Diagnosis, diagnose

__all__ = ["Diagnosis", "diagnose"]

"""Tail sampling: thresholds as a collector config, and what a config would keep."""

from traceeval.sampler.building import build, build_router, publish
from traceeval.sampler.contract import SamplerContract, find_sampler
from traceeval.sampler.deriving import derive
from traceeval.sampler.replaying import replay

__all__ = ["SamplerContract", "build", "build_router", "derive", "find_sampler", "publish", "replay"]

"""Tail sampling: thresholds as a collector config, what a config would keep, and weights for what it kept.

Names load on first use, as the snapshot imports from here and most of this imports the snapshot.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "SamplerContract": "tail_policy.contract",
    "check_sampler": "tail_policy.contract",
    "find_sampler": "tail_policy.contract",
    "build": "sampler.building",
    "build_router": "sampler.building",
    "derive": "sampler.deriving",
    "replay": "sampler.replaying",
    "looks_sampled": "doctor.sampling",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"traceeval.{_MODULES[name]}"), name)

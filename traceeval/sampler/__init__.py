"""Tail sampling: thresholds as a collector config, what a config would keep, and weights for what it kept.

Names load on first use, as the snapshot imports from here and most of this imports the snapshot.
"""

from importlib import import_module
from typing import Any

_MODULES = {
    "SamplerContract": "contract",
    "check_sampler": "contract",
    "find_sampler": "contract",
    "build": "building",
    "build_router": "building",
    "derive": "deriving",
    "replay": "replaying",
    "looks_sampled": "detect",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

"""Latency tails, costs, versioned thresholds and reproducible eval exports from LLM traces."""

import importlib
from typing import Any

# Loaded on first use, so that `traceeval --help` imports no engine or chart library.
_HOMES = {
    "connect": "api.source",
    "Source": "api.source",
    "Snapshot": "api.snapshot",
    "Contract": "contracts.model",
    "load_contract": "contracts.model",
    "check": "contracts.saving",
    "export": "exports",
    "Export": "exports",
    "verify": "exports",
    "diff": "exports",
    "explain": "exports",
    "refill": "exports",
    "review": "reviews",
    "reproduce": "workspace",
    "TraceevalError": "errors",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'traceeval' has no attribute {name!r}")
    return getattr(importlib.import_module(f"traceeval.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""Latency tails, costs, versioned thresholds and reproducible eval exports from LLM traces.

The names in __init__.pyi load on first use, so that `traceeval --help` imports no engine or chart library.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

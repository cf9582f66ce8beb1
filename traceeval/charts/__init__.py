"""Altair charts, built from aggregates so that their size does not grow with the traces.

Altair takes half a second to import, so it loads with the first chart that is drawn.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

"""A folder with notebooks and contracts: making one, working in it, and running its notebooks."""

import gc
import sys

import lazy_loader

if "ipykernel" in sys.modules:
    # A notebook starts here. jsonschema would spend seconds on a grammar that no chart uses, and the
    # collector half a second on looking for garbage among the libraries that are loading.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    gc.set_threshold(100_000)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

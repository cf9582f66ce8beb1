"""A line to drag along a curve. Its position lives in the kernel, and every view of it follows that."""

from pathlib import Path
from typing import Any

import anywidget
import traitlets


class Slider(anywidget.AnyWidget):
    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    _css = Path(__file__).with_suffix(".css").read_text(encoding="utf-8")

    drawing = traitlets.Dict().tag(sync=True)
    """`title`, `notes`, the steps' `readings` and `points`, and the ticks `across` and `up`, from 0 to 1."""
    step = traitlets.Int().tag(sync=True)

    def __init__(self, drawing: dict[str, Any], step: int) -> None:
        super().__init__(drawing=drawing, step=step)
        self.on_msg(self._asked)

    def _asked(self, _widget: Any, message: dict[str, Any], _buffers: Any) -> None:
        self.step = min(max(int(message["step"]), 0), len(self.drawing["points"]) - 1)
        self.send(message)

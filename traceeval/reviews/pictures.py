"""A review's charts, each drawn for a page and again for a phone."""

import json
import textwrap
from dataclasses import dataclass
from typing import Any

import vl_convert

from traceeval.charts import Chart

FOLDER = "generated"
SCALE = 2
_PHONE_WIDTH, _BESIDE_NAMES = 240, 130


@dataclass(frozen=True)
class Picture:
    file: str
    description: str
    png: bytes
    narrow_png: bytes

    def __str__(self) -> str:
        return f"![{self.description}]({self.file})"


Block = str | Picture
"""A paragraph, list, table or heading in Markdown; or a chart."""


def picture(name: str, description: str, chart: Chart) -> Picture:
    spec = chart.to_dict()
    wide, narrow = (vl_convert.vegalite_to_png(each, scale=SCALE) for each in (spec, _narrowed(spec)))
    return Picture(f"{FOLDER}/{name}.png", description, wide, narrow)


def _narrowed(spec: dict[str, Any]) -> dict[str, Any]:
    """Panels go one below the other and text is wrapped, as a chart that is only scaled cannot be read."""

    widest = _BESIDE_NAMES if "vconcat" in spec else _PHONE_WIDTH

    def fitted(part: dict[str, Any]) -> dict[str, Any]:
        if "facet" in part and "columns" in part:
            part["columns"] = 1
        if "layer" in part and isinstance(width := part.get("width"), int):
            part["width"] = min(width, widest)
        return part

    narrow = json.loads(json.dumps(spec), object_hook=fitted)
    for key, length in (("text", 40), ("subtitle", 55)):
        lines = narrow["title"].get(key, [])
        narrow["title"][key] = textwrap.wrap(lines if isinstance(lines, str) else " ".join(lines), length)
    narrow["config"]["legend"] |= {"orient": "bottom", "columns": 1}
    narrow["config"]["axis"] |= {"labelOverlap": "greedy", "labelLimit": 150}
    return narrow

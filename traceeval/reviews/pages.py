"""A review's blocks as Markdown and as one HTML page. All their text stays text."""

import base64
import html
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from traceeval.display.results import Result, markdown_text

if TYPE_CHECKING:
    from traceeval.charts import Chart

MAX_ROWS = 1000
_PNG_WIDTH = slice(16, 20)
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #222; background: white; max-width: 60rem;
       margin: 2rem auto; padding: 0 1rem }}
h2 {{ margin-top: 2.2rem; border-bottom: 1px solid #ddd }}
section {{ overflow-x: auto; margin: 1rem 0 }}
section p {{ color: #5f6368; font-size: 13px }}
table {{ border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }}
th, td {{ padding: .25rem .7rem; border-bottom: 1px solid #e6e6e6; vertical-align: top }}
img {{ display: block; max-width: 100%; margin: 1rem 0 }}
pre {{ background: #f5f6f7; padding: .8rem; white-space: pre-wrap; font-size: 13px }}
</style></head><body>
{body}
</body></html>
"""


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Code:
    text: str
    language: str = "text"


@dataclass(frozen=True)
class Picture:
    name: str
    description: str
    chart: "Chart"


Block = str | Heading | Code | Picture | Result


def markdown(blocks: Iterable[Block]) -> str:
    """It expects each picture beside it, as NAME.png."""

    def written(block: Block) -> str:
        match block:
            case Heading(text, level):
                return f"{'#' * level} {markdown_text(text)}"
            case Code(text, language):
                fence = "`" + max(["``", *re.findall("`+", text)], key=len)
                return f"{fence}{language}\n{text}\n{fence}"
            case Picture(name, description):
                return f"![{description}]({name}.png)"
            case Result():
                return block.to_markdown(MAX_ROWS)
        return markdown_text(block).strip()

    return "\n\n".join(filter(None, map(written, blocks))) + "\n"


def page(title: str, blocks: Iterable[Block], pictures: Path) -> str:
    """With each picture's NAME.png from the folder built in. An SVG would be cut off under a wider font."""

    def written(block: Block) -> str:
        match block:
            case Heading(text, level):
                return f"<h{level}>{html.escape(text)}</h{level}>"
            case Code(text):
                return f"<pre>{html.escape(text)}</pre>"
            case Picture(name, description):
                png = (pictures / f"{name}.png").read_bytes()
                width = int.from_bytes(png[_PNG_WIDTH]) // 2  # charts are saved at double scale
                data = base64.b64encode(png).decode()
                return f'<img alt="{description}" width="{width}" src="data:image/png;base64,{data}">'
            case Result():
                return f"<section>{block.to_html(MAX_ROWS)}</section>"
        return f"<p>{html.escape(block)}</p>"

    return _PAGE.format(title=html.escape(title), body="\n".join(map(written, blocks)))

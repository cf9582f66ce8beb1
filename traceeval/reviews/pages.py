"""A review's Markdown as one page that needs no network, and the analyst's own part of it."""

import base64
import html
import mimetypes
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote

from markdown_it import MarkdownIt
from markdown_it.token import Token

from traceeval.errors import TraceevalError
from traceeval.reviews.pictures import SCALE, Picture

COMMENTARY = "commentary.md"
INVITATION = """\
<!-- Write your commentary below, in Markdown, and run the review again. It never changes this file.
     For a chart of your own, save it in this folder and write ![what it shows](my-chart.png). -->
"""
_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_CODE_OR_HTML = re.compile(r"(`+|~~~+).*?\1|<https?://[^\s<>]+>|(<!--.*?-->)|(?<!\\)(<)(?=[A-Za-z/!?])", re.S)
_PICTURE = (
    '<picture><source media="screen and (max-width: 30rem)" srcset="{narrow}" width="{narrow_width}">'
    '<img src="{wide}" width="{width}" alt="{description}"></picture>'
)
_LONG_WORD = re.compile(r"\S{21}")
_MOST_COLUMNS_ON_A_PHONE = 3
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
{style}</style></head><body class="{state}">
{body}</body></html>
"""


def commentary(folder: Path) -> str:
    """The analyst's Markdown, without comments. HTML in it stays text."""
    path = folder / COMMENTARY
    try:
        written = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    except UnicodeDecodeError:
        raise TraceevalError(f"{path} is not UTF-8 text. Save it as that.") from None
    written = _CODE_OR_HTML.sub(lambda m: "" if m[2] else "&lt;" if m[3] else m[0], written).strip("\n")
    tokens = _MARKDOWN.parse(f"{written}\n\nend")
    for name, _ in _pictures(tokens):
        is_picture = (mimetypes.guess_type(name)[0] or "").startswith("image/")
        if Path(name).is_absolute() or not (is_picture and (folder / name).is_file()):
            raise TraceevalError(
                f"{path} shows {name}, which is not a picture by a path from {folder}. Save it there."
            )
    # A code block that is left open would take in the rest of the review.
    return f"{written}\n{tokens[-1].markup}" if tokens[-1].type == "fence" else written.rstrip()


def page(markdown: str, state: str, drawn: Mapping[str, Picture], folder: Path) -> str:
    """`drawn` holds our own charts by their paths. The analyst's are read from the folder."""
    tokens = _MARKDOWN.parse(markdown)
    for name, image in _pictures(tokens):
        if own := drawn.get(name):
            image.type = "html_inline"
            image.content = _PICTURE.format(
                narrow=_embedded(name, own.narrow_png),
                wide=_embedded(name, own.png),
                description=own.description,
                width=_width(own.png),
                narrow_width=_width(own.narrow_png),
            )
        else:
            image.attrs["src"] = _embedded(name, (folder / name).read_bytes())
    _label_cells(tokens)
    return _PAGE.format(
        title=html.escape(_plain(tokens[1])),
        style=Path(__file__).with_name("page.css").read_text(encoding="utf-8"),
        state=state,
        body=_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}),
    )


def _embedded(name: str, content: bytes) -> str:
    return f"data:{mimetypes.guess_type(name)[0]};base64,{base64.b64encode(content).decode()}"


def _width(png: bytes) -> int:
    return int.from_bytes(png[16:20]) // SCALE


def _pictures(tokens: list[Token]) -> Iterator[tuple[str, Token]]:
    inline = (child for token in tokens for child in token.children or ())
    return ((unquote(str(child.attrs["src"])), child) for child in inline if child.type == "image")


def _plain(inline: Token) -> str:
    return "".join(child.content for child in inline.children or ())


def _label_cells(tokens: list[Token]) -> None:
    """On a phone a wide table shows each row as a list, so each cell needs its column's name."""
    for place, token in enumerate(tokens):
        match token.type:
            case "table_open":
                table, names, cells = token, list[str](), 0
            case "th_open":
                names.append(_plain(tokens[place + 1]))
                table.attrs["class"] = "wide" if len(names) > _MOST_COLUMNS_ON_A_PHONE else "narrow"
            case "td_open":
                token.attrs["data-column"] = names[cells % len(names)]
                cells += 1
                if _LONG_WORD.search(_plain(tokens[place + 1])):
                    token.attrs["class"] = "long"

"""A finished Altair chart: how a notebook shows it, and how it is saved."""

import json
import textwrap
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

import altair as alt
from altair.utils.schemapi import debug_mode

from traceeval.charts.theme import THEME, Spec
from traceeval.common import disk
from traceeval.display.hiding import Hider, Label, Name
from traceeval.display.kernel import is_attended
from traceeval.errors import TraceevalError

LABEL_LENGTH = 44
PAGE_WIDTH = 820  # what JupyterLab leaves of a window of 1280 pixels
_MIME_TYPE = "application/vnd.vegalite.v5+json"
_PNG_HEADER = 33
# A PNG chunk that names the program, by which a notebook knows which pictures it may replace.
_SOFTWARE = b"tEXtSoftware\0traceeval"
_SIGNATURE = (len(_SOFTWARE) - 4).to_bytes(4) + _SOFTWARE + zlib.crc32(_SOFTWARE).to_bytes(4)
_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>traceeval chart</title><script>{script}</script></head>
<body><div id="chart"></div>
<script>vegaEmbed("#chart", {spec}, {{renderer: "svg", actions: false}})</script></body></html>
"""


class Chart(alt.VConcatChart):
    """An Altair chart that shows in JupyterLab with no network."""

    def to_dict(self, validate: bool = False, **options: Any) -> Spec:
        # Checking the schema takes longer than the query, so it is left to the tests.
        return super().to_dict(validate, **options)

    def _repr_mimebundle_(self, *_: Any, **__: Any) -> Any:
        # JupyterLab 4 bundles Vega-Lite 5, so the charts use nothing newer.
        spec = self.to_dict() | {"$schema": "https://vega.github.io/schema/vega-lite/v5.json"}
        bundle: Spec = {_MIME_TYPE: spec, "text/plain": repr(self)}
        if not is_attended():
            import vl_convert

            bundle["image/png"] = vl_convert.svg_to_png(_as_svg(json.dumps(self.to_dict())))
        # As SVG, its text can be selected and copied.
        return bundle, {_MIME_TYPE: {"embed_options": {"renderer": "svg"}}}

    def __repr__(self) -> str:
        text = self.title["text"] if isinstance(self.title, dict) else self.title
        return f"<Chart: {' '.join(text) if isinstance(text, list) else text}>"


def themed(
    view: Spec,
    title: str,
    notes: Iterable[str] = (),
    names: Sequence[str] = (),
    labels: Iterable[Label] = (),
    name_length: int = LABEL_LENGTH,
) -> Chart:
    """A Vega-Lite view under a title and notes, all masked.

    Trace text enters a chart only here. The view's data holds positions in `names`, so that no label is
    read as an expression or a field, and two that look alike once shortened stay apart.
    `labels` are the values that the title and notes mention, with their columns.
    """
    hider = next((name.hider for name in names if isinstance(name, Name)), None) or Hider()
    title, *texts = map(_printable, hider.texts([title, *notes], labels))
    safe = [name if isinstance(name, Name) else hider.texts([name])[0] for name in names]
    shown = _shortened([_printable(name) for name in safe], name_length)
    lines = [line for note in texts for line in textwrap.wrap(note.replace("`", ""), 125, max_lines=3)]
    heading = textwrap.wrap(title, 90, max_lines=4)
    with debug_mode(False):
        return Chart(
            vconcat=[alt.NonNormalizedSpec(**{"data": alt.Undefined} | _fitted(view, shown))],
            title={"text": heading[0] if len(heading) == 1 else heading, "subtitle": lines or alt.Undefined},
            params=[
                alt.VariableParameter(name="names", value=shown),
                alt.VariableParameter(name="longest", value=max(map(len, shown), default=0)),
            ],
            config=dict(THEME),
        )


def _fitted(view: Spec, names: list[str]) -> Spec:
    """Narrower by the room that names take on its y axis, so that it fits a laptop's window."""
    plot = view.get("spec", view)
    axes = (each["encoding"].get("y", {}).get("axis") or {} for each in plot.get("layer", ()))
    if not any("names[" in axis.get("labelExpr", "") for axis in axes) or "width" not in plot:
        return view
    room = PAGE_WIDTH - 6 * max(map(len, names), default=0)
    # Beside a single plot stand the labels of its bars.
    width = min(plot["width"], room // view["columns"] - 30 if "facet" in view else room - 200)
    return view | ({"spec": plot | {"width": width}} if "facet" in view else {"width": width})


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() or letter in "\u200c\u200d" else " " for letter in text)


def _shortened(names: list[str], length: int) -> list[str]:
    """Each name's two ends or, where another has the same, the part in which the two differ."""
    half = length // 2
    ends = {name: name if len(name) <= length else f"{name[: half - 1]}…{name[-half:]}" for name in names}
    short = {}
    for name, cut in ends.items():
        alike = [other for other in ends if other != name and ends[other] == cut]
        if alike:
            first = max(_first_difference(name, other) for other in alike)
            cut = f"{name[:10]}…{name[max(first - 10, 10) : first + length - 22]}…"
        short[name] = cut
    return [short[name] for name in names]


def _first_difference(one: str, other: str) -> int:
    return next(at for at, pair in enumerate(zip_longest(one, other)) if pair[0] != pair[1])


@lru_cache(maxsize=1)
def _as_svg(spec: str) -> str:
    """Kept, as a notebook that saves a chart also shows it."""
    import vl_convert

    return vl_convert.vegalite_to_svg(spec)


def is_saved_chart(path: Path) -> bool:
    """Whether `save_chart` wrote this PNG."""
    return path.is_file() and path.read_bytes().startswith(_SIGNATURE, _PNG_HEADER)


def save_chart(chart: alt.TopLevelMixin, path: str | Path) -> Path:
    """Write a chart to a file.

    Args:
        chart: What a result's `.chart()` gives, or any Altair chart.
        path: Ending in .png, .svg or .html. The page needs no network.

    Examples:
        >>> save_chart(week.costs().chart(), "spend.svg").name
        'spend.svg'
    """
    import vl_convert

    path, spec = Path(path), chart.to_dict()
    match path.suffix.lower():
        case ".png":
            picture = vl_convert.svg_to_png(_as_svg(json.dumps(spec)), scale=2)
            content = picture[:_PNG_HEADER] + _SIGNATURE + picture[_PNG_HEADER:]
        case ".svg":
            content = _as_svg(json.dumps(spec)).encode()
        case ".html":
            # Escaped, so that a label cannot close the script element.
            text = json.dumps(spec).replace("<", "\\u003c")
            content = _PAGE.format(script=vl_convert.javascript_bundle(), spec=text).encode()  # type: ignore[call-arg]
        case _:
            raise TraceevalError(
                f"{path}: a chart is saved as .png, .svg or .html. Use one of those endings."
            )
    try:
        with disk.replacing(path) as partial:
            partial.write_bytes(content)
    except OSError as error:
        raise TraceevalError(f"{path} cannot be written ({error.strerror}). Choose another path.") from None
    return path

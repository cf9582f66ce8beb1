"""A finished Altair chart: how a notebook shows it, and how it is saved."""

import json
import sys
import textwrap
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import altair as alt
from altair.utils.schemapi import debug_mode

from traceeval.charts.theme import THEME, Spec
from traceeval.common import disk
from traceeval.display.hiding import Hider, Label, Name
from traceeval.errors import TraceevalError

LABEL_LENGTH = 44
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
        bundle: Spec = {"application/vnd.vegalite.v5+json": spec, "text/plain": repr(self)}
        if not is_attended():
            import vl_convert

            bundle["image/png"] = vl_convert.vegalite_to_png(self.to_dict())
        return bundle

    def __repr__(self) -> str:
        text = self.title["text"] if isinstance(self.title, dict) else self.title
        return f"<Chart: {' '.join(text) if isinstance(text, list) else text}>"


def is_attended() -> bool:
    """Whether a person is running this cell. papermill and nbconvert tell the kernel that nobody can type."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    kernel = getattr(shell, "kernel", None)
    return bool(kernel and kernel.get_parent().get("content", {}).get("allow_stdin"))


def themed(
    view: Spec,
    title: str,
    notes: Iterable[str] = (),
    names: Sequence[str] = (),
    params: Sequence[Any] = (),
    labels: Iterable[Label] = (),
) -> Chart:
    """A Vega-Lite view under a title and notes, all masked.

    Trace text enters a chart only here. The view's data holds positions in `names`, so that no label is
    read as an expression or a field, and two that look alike once shortened stay apart.
    `labels` are the values that the title and notes mention, with their columns.
    """
    hider = next((name.hider for name in names if isinstance(name, Name)), None) or Hider()
    title, *texts = map(_printable, hider.texts([title, *notes], labels))
    safe = [name if isinstance(name, Name) else hider.texts([name])[0] for name in names]
    shown = _shortened([_printable(name) for name in safe])
    lines = [line for note in texts for line in textwrap.wrap(note.replace("`", ""), 125, max_lines=3)]
    heading = textwrap.wrap(title, 90, max_lines=4)
    with debug_mode(False):
        return Chart(
            vconcat=[alt.NonNormalizedSpec(**{"data": alt.Undefined} | view)],
            title={"text": heading[0] if len(heading) == 1 else heading, "subtitle": lines or alt.Undefined},
            params=[alt.VariableParameter(name="names", value=shown), *params],
            config=dict(THEME),
        )


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() or letter in "\u200c\u200d" else " " for letter in text)


def _shortened(names: list[str]) -> list[str]:
    """Each name's two ends or, where another has the same, the part in which the two differ."""
    half = LABEL_LENGTH // 2
    ends = {
        name: name if len(name) <= LABEL_LENGTH else f"{name[: half - 1]}…{name[-half:]}" for name in names
    }
    short = {}
    for name, cut in ends.items():
        alike = [other for other in ends if other != name and ends[other] == cut]
        if alike:
            first = max(_first_difference(name, other) for other in alike)
            cut = f"{name[:10]}…{name[max(first - 10, 10) : first + half]}…"
        short[name] = cut
    return [short[name] for name in names]


def _first_difference(one: str, other: str) -> int:
    return next(at for at, pair in enumerate(zip_longest(one, other)) if pair[0] != pair[1])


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
            content = vl_convert.vegalite_to_png(spec, scale=2)
        case ".svg":
            content = vl_convert.vegalite_to_svg(spec).encode()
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

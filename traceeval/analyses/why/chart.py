"""The steps beside their reference, above the segments' shares of traffic and tail."""

from collections.abc import Sequence

import pandas as pd

from traceeval import charts
from traceeval.analyses.why.findings import Finding
from traceeval.analyses.why.wording import Words
from traceeval.charts import views
from traceeval.charts.theme import GREY, MUTED, RED, Spec
from traceeval.charts.views import layer, number, word
from traceeval.display.hiding import Label, Name

MOST_GROUPS, MOST_BARS, WIDTH = 3, 5, 440
LEAST_SHOWN = 0.02  # of the difference, for a step to be shown to people


def draw(
    title: str,
    notes: Sequence[str],
    findings: Sequence[Finding],
    words: Words,
    sets: Sequence[str],
    labels: Sequence[Label] = (),
) -> "charts.Chart":
    """`sets` name the reference and the traces asked about."""
    drawn = [finding for finding in findings if finding.segments or (finding.steps and finding.is_clear)]
    if not drawn:
        return views.nothing(title, "Nothing stands out.", notes, labels)
    names: list[str] = []

    def named(text: str) -> int:
        names.append(Name(text, words.hider))
        return len(names) - 1

    def panel(heading: str, bars: list[tuple[str, str, float, str]], axis: Spec, keys: Sequence[str]) -> Spec:
        """Each bar is a name, one of the two `keys`, an amount and its text."""
        places = {name: named(name) for name in dict.fromkeys(bar[0] for bar in bars)}
        rows = pd.DataFrame([(places[name], *rest) for name, *rest in bars], columns=["g", "of", "x", "text"])
        shared: Spec = {
            "x": number("x", axis=axis | {"title": None, "tickCount": 5}, stack=None),
            "y": views.named_rows(),
            "yOffset": word("of", scale={"domain": list(keys)}),
            "tooltip": views.tips(("name", "Name"), ("of", "Traces"), ("text", "Amount")),
        }
        colours = views.colours("of", dict(zip(keys, (GREY, RED), strict=True)))
        layers = [
            layer("bar", color=colours, **shared),
            layer("text", views.BESIDE | {"fontSize": 10, "color": MUTED}, text=word("text"), **shared),
        ]
        heading_spec = {
            "text": {"expr": f"names[{named(heading)}]"},
            "fontSize": 12,
            "offset": 4,
            "frame": "group",
        }
        return views.single(rows, layers, 34 * len(places), WIDTH) | {"title": heading_spec}

    panels = []
    for finding in drawn[:MOST_GROUPS]:
        group = words.group(finding.key)
        bars = [
            (words.step(step.label), key, amount, words.amount(amount))
            for step in finding.steps[:MOST_BARS]
            if abs(step.extra) >= LEAST_SHOWN * abs(finding.extra)
            for key, amount in zip(sets, (step.reference, step.mean), strict=True)
        ]
        if bars:
            panels.append(panel(f"{group}: mean of each step", bars, views.axis(words.metric), sets))
        shares = ("share of traffic", "share of tail")
        bars = [
            (f"{each.column} {words.value(each.label)}", key, share, f"{share:.1%}")
            for each in finding.segments[:MOST_BARS]
            for key, share in zip(shares, (each.traffic_share, each.tail_share), strict=True)
        ]
        if bars:
            panels.append(panel(f"{group}: segments", bars, {"format": ".0%"}, shares))
    cut = [f"The first {MOST_GROUPS} of {len(drawn):,} groups are shown."] if len(drawn) > MOST_GROUPS else []
    view = {
        "vconcat": panels,
        "spacing": 18,
        "resolve": {"scale": dict.fromkeys(["color", "yOffset"], "independent")},
    }
    return charts.themed(view, title, [*cut, *notes], names, labels=labels)

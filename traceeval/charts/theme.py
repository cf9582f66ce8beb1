"""The colours and fonts of every chart."""

from typing import Any

Spec = dict[str, Any]

# Okabe and Ito's colours, which stay apart under every common colour blindness.
BLUE, RED, GREEN, PINK, ORANGE, SKY = PALETTE = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
)
INK, MUTED, GREY = "#222222", "#5f6368", "#b4b9bf"
THEME: Spec = {
    "background": "white",
    "font": "Arial, Liberation Sans, sans-serif",
    "padding": 12,
    "facet": {"spacing": 14},
    "view": {"stroke": None},
    "range": {"category": list(PALETTE), "heatmap": {"scheme": "viridis"}},
    "mark": {"color": BLUE},
    "text": {"color": INK, "fontSize": 11},
    "title": {"anchor": "start", "fontSize": 15, "color": INK, "subtitleColor": MUTED, "offset": 14},
    "axis": {
        **{"labelColor": INK, "labelFontSize": 11, "labelLimit": 400, "titleColor": MUTED},
        **{"titleFontWeight": "normal", "gridColor": "#ececec", "domainColor": GREY, "tickColor": GREY},
    },
    # JupyterLab's dark theme makes white each colour that is not set here.
    "legend": {
        **{"labelColor": INK, "labelFontSize": 11, "labelLimit": 400},
        **{"titleColor": MUTED, "titleFontWeight": "normal", "orient": "top", "columns": 3},
    },
    "style": {"guide-label": {"fill": INK}, "guide-title": {"fill": MUTED}},
    "header": {"labelFontSize": 12, "labelFontWeight": "bold", "labelColor": INK, "labelPadding": 4},
}

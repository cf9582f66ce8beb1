"""Spend per group."""

from typing import TYPE_CHECKING

from traceeval.analyses.metrics import COST
from traceeval.analyses.tables import percent
from traceeval.charts import parts
from traceeval.charts.drawing import BLUE, SKY, Chart, Spec, themed
from traceeval.charts.parts import Groups, layer, number, word

if TYPE_CHECKING:
    from traceeval.analyses.costs import Costs


def costs_chart(costs: "Costs") -> Chart:
    if not costs.rows.n.any():
        return parts.nothing(costs.title, "No trace has a known cost.", costs.notes)
    groups = Groups(costs.rows, costs.by, "spend_usd")
    shown = groups.numbered(costs.rows)
    rows = shown[["g", "n", "n_partial", "n_unknown"]].assign(
        spend=shown.spend_usd.astype(float).fillna(0),
        billed=shown.billed_usd.astype(float).fillna(0) if "billed" in costs.parts else 0.0,
        top=shown.top_1pct_share.map(percent),
        retries=shown.retry_share.map(percent),
        label=[
            (f"{parts.amount(row.spend_usd, COST)} · {percent(row.share)}" if row.n else "not known")
            + f" · {row.n_unknown:,} unknown" * bool(row.n and row.n_unknown)
            for row in shown[["spend_usd", "share", "n", "n_unknown"]].itertuples()
        ],
    )
    tooltip = parts.tips(
        *(("name", "Group"), ("label", "Spend"), ("top", "By the costliest 1%"), ("retries", "On retries")),
        *(
            ("n", "Traces with a cost", ","),
            ("n_partial", "Partly known", ","),
            ("n_unknown", "Unknown", ","),
        ),
    )
    shared: Spec = {"y": parts.named_rows(), "tooltip": tooltip}
    x = number("billed", "Spend (USD)", axis=parts.axis(COST, tickCount=6))
    layers = [
        *parts.keyed(
            ("billed", BLUE, layer("bar", x=x, **shared)),
            ("estimated", SKY, layer("bar", x="billed", x2="spend", **shared)),
        ),
        layer("text", parts.BESIDE, x="spend", text=word("label"), **shared),
    ]
    view = parts.single(rows, layers, {"step": 28 if len(groups) < 12 else 18}, 480)
    return themed(view, costs.title, groups.notes + costs.notes, groups.names)

"""What `derive` chooses when it is not told. Each choice that leaves traces out adds a line to `notes`."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from traceeval.analyses.metrics import Columns, as_list
from traceeval.analyses.population import Population
from traceeval.common.wording import counted, listed
from traceeval.display.hiding import Hider
from traceeval.schema.mapping import OUTCOMES

PRODUCTION = ("production", "prod")
Seen = list[dict[str, Any]]
"""How many `traces` have each `scenario`, `environment`, `outcome` and `root_input_available`."""


def environments(seen: Seen, notes: list[str]) -> list[str]:
    """Production, or else the busiest. It is written out, so that a new one cannot slip into a later run."""
    traces: Counter[str] = Counter()
    for row in seen:
        traces[row["environment"] or ""] += row["traces"]
    busiest = sorted(traces, key=lambda name: (-traces[name], name))[:1]
    chosen = sorted(name for name in traces if name.lower() in PRODUCTION) or busiest
    if "" in chosen or _personal("environment", chosen):
        chosen = []
    if others := sorted(traces.keys() - chosen) if len(traces) > 1 else []:
        names = listed(Hider().cell("environment", name) or "those with no environment" for name in others)
        left_out = counted(sum(traces[name] for name in others), "trace")
        notes.append(
            f"The environment is {listed(chosen)}, which leaves out {left_out} that would count: {names}. "
            "Set `environment` to another, or to any."
            if chosen
            else f"No environment can be named for most traces, so all count: {names}."
        )
    return chosen


def outcomes(seen: Seen, asked: Columns) -> list[str]:
    found = [row["outcome"] for row in seen]
    is_listable = all(found) and not _personal("outcome", set(found) - set(OUTCOMES))
    return as_list(asked) or ([*OUTCOMES, *found] if is_listable else [])


def scenarios(population: Population, seen: Seen, with_input: Seen, notes: list[str]) -> list[str]:
    rows = population.rows
    found = population.snapshot.engine.rows(rows.aggregate(by="scenario", traces=rows.count()))
    traces = {row["scenario"]: row["traces"] for row in found if row["scenario"] is not None}
    notes += _lost_scenarios(seen, with_input, traces)
    personal = _personal("scenario", sorted(traces))
    chosen = sorted(traces.keys() - personal.keys())
    if personal:
        what = (
            f"are left out, with {counted(sum(traces[name] for name in personal), 'trace')}"
            if chosen
            else "cannot be named, so all traces share one threshold"
        )
        notes.append(f"Scenarios whose names hold personal data {what}: {listed(personal.values(), 3)}.")
    return chosen


def _lost_scenarios(seen: Seen, with_input: Seen, present: Collection[str]) -> list[str]:
    """Notes on the scenarios that `each` does not list, as no trace of theirs is left."""
    lost = {row["scenario"] for row in seen if row["scenario"]} - set(present)
    lacking = lost - {row["scenario"] for row in with_input}
    reasons = (
        (lacking, "has an input", " To keep them, take `missing_root_input` out of `exclude`."),
        (lost - lacking, "has the chosen environment and outcome", ""),
    )
    return [
        f"These scenarios are left out, as none of their traces {reason}: "
        f"{listed(Hider().cell('scenario', name) for name in sorted(names))}.{remedy}"
        for names, reason, remedy in reasons
        if names
    ]


def _personal(column: str, texts: Iterable[str]) -> dict[str, str]:
    """The masked form of each text that masking changes. A contract is shared as it is, so it gets none."""
    hider = Hider()
    return {text: safe for text in texts if (safe := hider.cell(column, text)) != text}

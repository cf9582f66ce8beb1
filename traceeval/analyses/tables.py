"""What the analyses' tables have in common."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from traceeval.analyses.metrics import Columns, as_list
from traceeval.analyses.population import Population
from traceeval.display.results import UNKNOWN, Result, format_cell


class Answer(Result):
    """A table about the groups of a population. A `share` column is a fraction, shown as percent."""

    def __init__(
        self, subject: str, population: Population, by: Columns, rows: pd.DataFrame, notes: Iterable[str]
    ) -> None:
        self.population = population
        self.by = as_list(by)
        self.grouping = (f" by {', '.join(self.by)}" if self.by else "") + population.condition
        self.scope = f"{self.grouping}, {population.snapshot.window}"
        self.labels = [
            (rule.column, value)
            for rule in population.rules
            if rule.operator == "in"
            for value in rule.value[:5]
        ]
        if rows.empty:
            notes = population.why_empty()
        else:
            unset = (name for name in self.by if name in rows and rows[name].isna().all())
            notes = [*(f"No {population.unit} here has a {name}." for name in unset), *notes]
        super().__init__(subject + self.scope, rows.reset_index(drop=True), notes)

    def to_pandas(self) -> pd.DataFrame:
        """The values, unmasked. Amounts are floats."""
        figures = self.rows.columns[len(self.by) :]
        return self.rows.astype({name: float for name in figures if name.endswith("_usd")})

    def readable(self) -> pd.DataFrame:
        shares = [name for name in self.rows.columns[len(self.by) :] if name.endswith("share")]
        return self.rows.assign(**{name: self.rows[name].map(percent) for name in shares})


def ratio(part: Any, whole: Any) -> np.ndarray:
    """NaN where either is unknown, or the whole is zero."""
    part, whole = (np.array(values, dtype=object).astype(float) for values in (part, whole))
    return part / np.where(whole > 0, whole, np.nan)


def percent(share: float | None, sign: str = "") -> str:
    if share is None or pd.isna(share):
        return UNKNOWN
    return f"{share:{sign},.1%}" if abs(share) >= 0.001 or not share else f"{share:{sign}.3%}"


def interval_text(low: Any, high: Any, form: Any = format_cell) -> str:
    return " to ".join("open" if pd.isna(end) else form(end) for end in (low, high))

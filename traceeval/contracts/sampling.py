"""A contract's stratified sample: its strata, and how many traces each gives."""

import heapq
import itertools
import re
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Annotated, Any, Literal, Self

import ibis
import ibis.expr.types as ir
from pydantic import BeforeValidator, Field, StrictInt, WithJsonSchema, field_validator, model_validator

from traceeval.analyses import metrics
from traceeval.analyses.filters import (
    MAX_NUMBER,
    SPELLINGS,
    TOTAL,
    Rule,
    column_types,
    is_numeric,
    parse_number,
    unknown_column,
)
from traceeval.analyses.grouping import grouping
from traceeval.clickhouse import functions as ch
from traceeval.common.documents import Document, plain_decimal
from traceeval.schema.columns import ROOTS

EVERYTHING = "all"
NOT_KNOWN = "(unknown)"


Edge = Annotated[
    Decimal, BeforeValidator(partial(parse_number, signed=True)), WithJsonSchema({"type": "number"})
]
Bands = Annotated[dict[str, Annotated[list[Edge], Field(min_length=1)]], Field(min_length=1, max_length=1)]
Count = Annotated[StrictInt, Field(ge=0)]


class Sampling(Document):
    method: Literal["stratified_hash"] = "stratified_hash"
    seed: StrictInt
    strata: list[str | Bands] = Field(
        default=[], description="Columns, or bands such as `{latency_ms: [8000, 20000]}`."
    )
    per_stratum: Annotated[Count, Field(ge=1)] | None = Field(
        default=None,
        description="This many from each stratum. Beside `quotas`, from each that they leave out.",
    )
    total: Annotated[Count, Field(ge=1)] | None = Field(
        default=None, description="This many in all, in proportion to the strata's sizes."
    )
    min_per_stratum: Count = Field(default=1, description="The floor under a proportional share.")
    quotas: dict[str, Count] | None = Field(
        default=None,
        description='By stratum: its label, or its values joined by "/" in the order of `strata`.',
    )

    @field_validator("quotas", mode="before")
    @classmethod
    def _keys_as_text(cls, quotas: Any) -> Any:
        if not isinstance(quotas, dict):
            return quotas
        return {str(key).lower() if isinstance(key, bool) else str(key): n for key, n in quotas.items()}

    @model_validator(mode="after")
    def _one_way_to_allot(self) -> Self:
        if (self.total is None) == (self.per_stratum is None and not self.quotas):
            raise ValueError(
                "give `per_stratum`, `total` or `quotas`; `total` goes with neither of the others"
            )
        if self.total is None and self.min_per_stratum != 1:
            raise ValueError("`min_per_stratum` goes only with `total`")
        if len(self.dimensions()) < len(self.strata):
            raise ValueError("`strata` names a column twice")
        if len(self.labelled_quotas()) < len(self.quotas or {}):
            raise ValueError("`quotas` names a stratum twice")
        return self

    def dimensions(self) -> dict[str, list[Decimal]]:
        """Each stratifying column as written, with its band edges if it has any."""
        found = {}
        for stratum in self.strata:
            ((name, edges),) = ({stratum: []} if isinstance(stratum, str) else stratum).items()
            found[_short(name)] = sorted(set(edges))
        return found

    def columns(self) -> list[str]:
        return [SPELLINGS.get(name, name) for name in self.dimensions() if name != "day"]

    def check_columns(self, labels: Iterable[str]) -> None:
        types = column_types(labels) | {"day": "string"}
        for name, edges in self.dimensions().items():
            dtype = types.get(SPELLINGS.get(name, name))
            if dtype is None:
                raise ValueError(f"`sampling.strata`: {unknown_column(name, types)}")
            if edges and not is_numeric(dtype):
                raise ValueError(f"`sampling.strata`: `{name}` is not a number, so it has no bands")
            if edges and edges[0] <= 0 and SPELLINGS.get(name, name) in ROOTS:
                raise ValueError(
                    "`sampling.strata`: a band's edge must be above 0; "
                    "write thousands without a comma, like 8000"
                )

    def labelled_quotas(self) -> dict[str, int]:
        names = list(self.dimensions())
        quotas = {}
        for key, quota in (self.quotas or {}).items():
            pieces = re.split(rf"(?:^|,\s*)({'|'.join(map(re.escape, names))})=", key)
            values = key.split("/") if len(names) > 1 else [key]
            if "scenario" in names and len(values) > len(names):  # it may be a route, such as GET /users
                at = names.index("scenario")
                end = at + len(values) - len(names) + 1
                values[at:end] = ["/".join(values[at:end])]
            named = (
                dict(zip(pieces[1::2], pieces[2::2], strict=True))
                if not pieces[0]
                else dict(zip(names, values, strict=False))
            )
            if not names or named.keys() != set(names) or (pieces[0] and len(values) != len(names)):
                raise ValueError(f"the quota {key!r} must give one value for each of `strata`")
            quotas[", ".join(f"{name}={named[name]}" for name in sorted(names))] = quota
        return quotas

    def meaning(self) -> dict[str, Any]:
        said = self.model_dump(
            include={"seed", "per_stratum", "total", "min_per_stratum"}, exclude_defaults=True
        )
        parts = {"strata": self.dimensions(), "quotas": self.labelled_quotas()}
        return said | {name: part for name, part in parts.items() if part}

    def stratum(self, rows: ir.Table, cost_states: Collection[str]) -> ir.StringValue:
        """A label such as `latency_ms=8000..20000, outcome=success`."""
        pieces: list[Any] = []
        for name, edges in sorted(self.dimensions().items()):
            column = SPELLINGS.get(name, name)
            value = _band(rows, column, edges, cost_states) if edges else ch.to_text(grouping(rows, column))
            pieces += [f"{', ' if pieces else ''}{name}=", value.fill_null(NOT_KNOWN)]
        return ibis.literal("").concat(*pieces) if pieces else ibis.literal(EVERYTHING)

    def allot(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """Each stratum's quota, which may be more than it holds. A larger request lowers none of them."""
        if self.total is None:
            return dict.fromkeys(sizes, self.per_stratum or 0) | self.labelled_quotas()
        if self.total >= sum(sizes.values()):
            return dict(sizes)

        def claim(label: str, has: int) -> tuple[int, Fraction, str]:
            # Floors first, then Sainte-Laguë: unlike largest remainders, it never takes a place back.
            return min(has, self.min_per_stratum), Fraction(2 * has + 1, sizes[label]), label

        quotas = dict.fromkeys(sizes, 0)
        claims = sorted(claim(label, 0) for label in sizes)
        for _ in range(self.total):
            *_, label = heapq.heappop(claims)
            quotas[label] += 1
            if quotas[label] < sizes[label]:
                heapq.heappush(claims, claim(label, quotas[label]))
        return quotas


def _short(name: str) -> str:
    return {metrics.LATENCY: "latency_ms", TOTAL: metrics.COST}.get(name, name)


def _band(rows: ir.Table, column: str, edges: list[Decimal], cost_states: Collection[str]) -> ir.StringValue:
    """The highest band that the value is known to reach. A cost counts as in `total_cost_usd_gte`."""
    texts = [plain_decimal(edge) for edge in edges]
    names = [f"<{texts[0]}", *(f"{low}..{high}" for low, high in itertools.pairwise(texts)), f">={texts[-1]}"]
    bands = reversed(list(zip([Decimal(0) if column in ROOTS else -MAX_NUMBER, *edges], names, strict=True)))
    return ibis.cases(*((Rule(column, "gte", edge).test(rows, cost_states), name) for edge, name in bands))

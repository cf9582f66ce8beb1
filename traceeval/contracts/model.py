"""What a selection contract says, and the hash of its meaning."""

import difflib
import json
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from traceeval.analyses.filters import Where, parse_where, rule_schemas
from traceeval.common import documents, versions
from traceeval.common.disk import write_text
from traceeval.common.documents import Document, one_or_many
from traceeval.common.window import Window, iso
from traceeval.common.workspace import HERE
from traceeval.contracts.sampling import Sampling
from traceeval.contracts.saved_last import note_saved
from traceeval.contracts.scenarios import ScenarioSpec
from traceeval.contracts.writing import compact_yaml
from traceeval.pricing.table import MissingPrices, PriceTable, find_prices, installed
from traceeval.schema.settings import Time

SCHEMA_VERSION = "trace-eval-v2"
DEFAULT_POLICY = "redaction-v1"
SCHEMA_FILE = "contract.schema.json"
EDITOR_HINT = f"# yaml-language-server: $schema={SCHEMA_FILE}\n"


def _as_set(values: list[Any]) -> list[Any]:
    return sorted(set(values))


Exclusion = Literal["synthetic_traffic", "deleted_user_data", "missing_root_input"]
CostState = Literal["billed", "estimated", "cached", "local"]
VersionName = Annotated[str, BeforeValidator(str), Field(pattern=versions.NAME_PATTERN, max_length=200)]
WrittenTime = Annotated[Time, WithJsonSchema({"type": "string", "examples": ["2026-06-01T00:00:00Z"]})]
_RULES = {"$ref": "#/$defs/Rules"}


class SourceWindow(Document):
    started_at_gte: WrittenTime
    """Included. UTC unless it has an offset."""
    started_at_lt: WrittenTime
    """Left out."""

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.started_at_lt <= self.started_at_gte:
            raise ValueError("`started_at_lt` must be after `started_at_gte`")
        return self

    def written(self) -> dict[str, str]:
        return {"started_at_gte": iso(self.started_at_gte), "started_at_lt": iso(self.started_at_lt)}


class Contract(Document):
    """Which traces belong in an eval dataset."""

    selection_id: Annotated[str, Field(pattern=versions.NAME_PATTERN, max_length=200)]
    """The name and version, such as eval-support-rag-slow-v1. A saved version never changes."""
    description: str | None = None
    source_window: SourceWindow
    unit: Literal["root_trace"] = "root_trace"
    labels: Annotated[list[str], BeforeValidator(one_or_many), AfterValidator(_as_set)] = Field(default=[])
    """The labels of traceeval.yml that the rules or strata use."""
    where: dict[str, Any] = Field(default={})
    """Rules that must all hold. A value that is not known fails its rule."""
    exclude: Annotated[list[Exclusion], BeforeValidator(one_or_many), AfterValidator(_as_set)] = Field(
        default=[]
    )
    cost_states: Annotated[list[CostState], BeforeValidator(one_or_many), AfterValidator(_as_set)] = Field(
        default=["billed"]
    )
    """Which known parts of a trace's cost count towards `total_cost_usd_gte`."""
    pricing_version: VersionName | None = None
    """A price table under contracts/pricing."""
    require_complete: bool = False
    """Fail the export when a record's content is incomplete."""
    payload_policy_version: VersionName = DEFAULT_POLICY
    """The masking policy: the built-in one, or a version under contracts/redaction."""
    sampling: Sampling | None = None
    scenarios: dict[str, ScenarioSpec] = Field(default={})
    """What is right for each scenario, and what its records keep."""
    schema_version: Literal["trace-eval-v2"] = "trace-eval-v2"
    evidence: dict[str, Any] = Field(default={})
    """Written by `derive`: what each threshold rests on."""
    _prices: PriceTable | None = None

    @model_validator(mode="before")
    @classmethod
    def _empty_is_default(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {
            key: value for key, value in fields.items() if value is not None or key not in cls.model_fields
        }

    @field_validator("cost_states")
    @classmethod
    def _counts_something(cls, states: list[str]) -> list[str]:
        if not {"billed", "estimated"} & set(states):
            raise ValueError("list billed, estimated or both")
        return states

    @model_validator(mode="after")
    def _rules_are_valid(self) -> Self:
        self.rules  # noqa: B018  Parsing raises for a bad rule.
        if self.sampling:
            self.sampling.check_columns(self.labels)
        return self

    @cached_property
    def rules(self) -> Where:
        return parse_where(self.where, self.labels)

    @property
    def window(self) -> Window:
        return Window(self.source_window.started_at_gte, self.source_window.started_at_lt)

    def meaning(self) -> dict[str, Any]:
        """What `filter_sha256` covers. A field at its default is left out, so adding one changes no hash."""
        plain = {
            "selection_id",
            "exclude",
            "cost_states",
            "pricing_version",
            "require_complete",
            "payload_policy_version",
        }
        parts = {
            "source_window": self.source_window.written(),
            "where": self.rules.meaning(),
            "sampling": self.sampling and self.sampling.meaning(),
            "scenarios": {name: spec.meaning() for name, spec in self.scenarios.items()},
        }
        said = self.model_dump(include=plain, exclude_defaults=True)
        return said | {name: part for name, part in parts.items() if part}

    @property
    def filter_sha256(self) -> str:
        return documents.content_sha256(self.meaning())

    @property
    def rules_sha256(self) -> str:
        """Of what decides which traces are candidates."""
        meaning = self.meaning()
        names = ("source_window", "where", "exclude", "cost_states", "pricing_version", "columns_sha256")
        return documents.content_sha256({name: meaning.get(name) for name in names})

    def to_yaml(self) -> str:
        written = self.model_dump(exclude_unset=True, exclude_none=True)
        written |= {"source_window": self.source_window.written(), "where": self.rules.written()}
        return compact_yaml({name: written[name] for name in type(self).model_fields if name in written})

    def changed(self, **fields: Any) -> "Contract":
        """A copy with other values for some fields. Saving it makes the next version.

        Args:
            fields: As in a contract's file, such as `sampling`.

        Examples:
            >>> week.derive("eval-slow").changed(description="For labelling.").description
            'For labelling.'
        """
        copy = documents.validate(Contract, self.model_dump(exclude_unset=True) | fields, self.selection_id)
        return copy.priced_by(self._prices)

    def priced_by(self, prices: PriceTable | None) -> Self:
        """Remembers the table that it names, so that saving can pin it."""
        self._prices = prices if prices and prices.version == self.pricing_version else None
        return self

    def prices(self, *folders: Path) -> PriceTable | None:
        """The price table that it names, from the first contracts folder that has it."""
        if self.pricing_version is None or self._prices:
            return self._prices
        found = [table for folder in folders if (table := find_prices(self.pricing_version, folder))]
        if not found and "estimated" in self.cost_states:
            raise MissingPrices(self.pricing_version, folders[-1])
        return min(found, key=lambda table: table is installed(), default=None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Contract) and self.model_dump() == other.model_dump()

    def save(self, folder: str | Path = HERE.contracts) -> Path:
        """Publish it as the next version of its name, unless a version has the same meaning.

        In a notebook, it also shows the difference from the version before.

        Args:
            folder: The contracts folder.

        Examples:
            >>> week.derive("eval-saved").save().name
            'eval-saved-v1.yml'
        """
        saved = save(self, Path(folder))
        if "ipykernel" in sys.modules:
            print(saved)
        return saved.path

    def __repr__(self) -> str:
        return self.to_yaml()

    __str__ = __repr__


def load_contract(path: str | Path) -> Contract:
    """Read and validate a contract. One that was edited after it was published is refused.

    Args:
        path: Its YAML file.

    Examples:
        >>> te.load_contract("contracts/eval-support-rag-slow-v1.yml").where["scenario_in"]
        ['support_rag']
    """
    path = Path(path)
    written = documents.read_yaml(path)
    contract = documents.validate(Contract, written, str(path))
    try:
        digest = documents.content_sha256(
            written
        )  # spares a second reading, which is slow with much evidence
    except TypeError:
        digest = None
    versions.refuse_edited(path, path.parent, digest)
    return contract


@dataclass(frozen=True)
class Saved:
    path: Path
    is_new: bool
    difference: str
    """From the version before, as a unified diff without the evidence."""

    def __repr__(self) -> str:
        if not self.is_new:
            return f"{self.path} has the same meaning, so there is no new version."
        return f"Saved {self.path}.\n{self.difference}".rstrip()


def save(contract: Contract, folder: Path) -> Saved:
    name, asked = versions.split_version(contract.selection_id)
    earlier: list[Contract] = []

    def is_same(path: Path) -> bool:
        earlier.append(load_contract(path))
        return earlier[-1].meaning() == contract.meaning() | {"selection_id": path.stem}

    def text(version: str) -> str:
        return EDITOR_HINT + contract.changed(selection_id=version).to_yaml()

    with suppress(MissingPrices):  # `check` reports that
        if prices := contract.prices(folder):
            prices.pin(folder)
    path, is_new = versions.publish_next(folder, "", name, is_same, text, least=asked or 1)
    note_saved(path)
    if is_new and not (folder / SCHEMA_FILE).exists():
        write_text(folder / SCHEMA_FILE, json_schema())
    changes = _difference(earlier[0], contract.changed(selection_id=path.stem)) if is_new and earlier else ""
    return Saved(path, is_new, changes)


def _difference(before: Contract, after: Contract) -> str:
    def lines(contract: Contract) -> list[str]:
        return contract.changed(evidence=None).to_yaml().splitlines()[1:]

    changes = difflib.unified_diff(
        lines(before), lines(after), before.selection_id, after.selection_id, n=1, lineterm=""
    )
    return "\n".join(changes)


def json_schema() -> str:
    """The text of `SCHEMA_FILE`, by which editors complete and check contracts."""
    schema = Contract.model_json_schema()
    rules = rule_schemas()
    branch = {"type": "object", "minProperties": 1, "propertyNames": {"not": {"const": "any_of"}}} | _RULES
    schema["$defs"]["Rules"] = {"type": "object", "properties": rules}
    schema["properties"]["where"] = {
        "description": schema["properties"]["where"]["description"],
        "properties": {"any_of": {"type": "array", "minItems": 1, "items": branch}},
    } | _RULES
    # Only a contract that declares labels may have rules that are not listed.
    names = {"propertyNames": {"enum": [*rules, "any_of"]}}
    schema["if"] = {"not": {"required": ["labels"]}}
    schema["then"] = {"properties": {"where": names | {"properties": {"any_of": {"items": names}}}}}
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1) + "\n"

"""What a selection contract says, and the hash of its meaning."""

import difflib
import json
import sys
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from traceeval.analyses.filters import TOTAL, Where, parse_where, rule_schemas
from traceeval.common import documents, forgotten, versions
from traceeval.common.disk import typed_path, write_text
from traceeval.common.documents import Document, one_or_many
from traceeval.common.window import Window, iso
from traceeval.common.wording import counted, listed
from traceeval.common.workspace import HERE
from traceeval.contracts.columns import KINDS, TYPES, PinnedColumns
from traceeval.contracts.sampling import Sampling
from traceeval.contracts.saved_last import note_saved
from traceeval.contracts.scenarios import ScenarioSpec
from traceeval.contracts.writing import compact_yaml
from traceeval.display.hiding import mask_texts
from traceeval.display.kernel import say
from traceeval.display.units import in_units
from traceeval.errors import TraceevalError
from traceeval.masking import load_masker
from traceeval.pricing.table import MissingPrices, PriceTable, find_prices, installed
from traceeval.schema.columns import COST, LATENCY
from traceeval.schema.settings import Time
from traceeval.snapshots.data import SnapshotData

SCHEMA_VERSION = "trace-eval-v2"
DEFAULT_POLICY = "redaction-v1"
SCHEMA_FILE = "contract.schema.json"
EDITOR_HINT = f"# yaml-language-server: $schema={SCHEMA_FILE}\n"
CLOCK_SKEW = timedelta(minutes=10)


def _as_set(values: list[Any]) -> list[Any]:
    return sorted(set(values))


Exclusion = Literal["synthetic_traffic", "deleted_user_data", "missing_root_input"]
CostState = Literal["billed", "estimated", "cached", "local"]
VersionName = Annotated[str, BeforeValidator(str), Field(pattern=versions.NAME_PATTERN, max_length=200)]
WrittenTime = Annotated[Time, WithJsonSchema({"type": "string", "examples": ["2026-06-01T00:00:00Z"]})]
_RULES = {"$ref": "#/$defs/Rules"}


class SourceWindow(Document):
    started_at_gte: WrittenTime = Field(description="Included. UTC unless it has an offset.")
    started_at_lt: WrittenTime = Field(description="Left out.")

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if self.started_at_lt <= self.started_at_gte:
            raise ValueError("`started_at_lt` must be after `started_at_gte`")
        return self

    def written(self) -> dict[str, str]:
        return {"started_at_gte": iso(self.started_at_gte), "started_at_lt": iso(self.started_at_lt)}


class Contract(Document):
    """Which traces belong in an eval dataset."""

    selection_id: Annotated[str, Field(pattern=versions.NAME_PATTERN, max_length=200)] = Field(
        description="The name and version, such as eval-support-rag-slow-v1. A saved version never changes."
    )
    description: str | None = None
    source_window: SourceWindow
    unit: Literal["root_trace"] = "root_trace"
    labels: Annotated[list[str], BeforeValidator(one_or_many), AfterValidator(_as_set)] = Field(
        default=[], description="The labels of traceeval.yml that the rules or strata use."
    )
    columns: dict[str, Literal["number", "flag", "text"]] = Field(
        default={},
        description="The joined columns that the rules or strata use. `--columns` writes this and the next.",
    )
    columns_sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = Field(
        default=None, description="Names their values, which are pinned under contracts/columns."
    )
    where: dict[str, Any] = Field(
        default={}, description="Rules that must all hold. A value that is not known fails its rule."
    )
    exclude: Annotated[list[Exclusion], BeforeValidator(one_or_many), AfterValidator(_as_set)] = Field(
        default=[]
    )
    cost_states: Annotated[list[CostState], BeforeValidator(one_or_many), AfterValidator(_as_set)] = Field(
        default=["billed"],
        description="Which known parts of a trace's cost count towards `total_cost_usd_gte`.",
    )
    pricing_version: VersionName | None = Field(
        default=None, description="A price table under contracts/pricing."
    )
    require_complete: bool = Field(
        default=False, description="Fail the export when a record's content is incomplete."
    )
    payload_policy_version: VersionName = Field(
        default=DEFAULT_POLICY,
        description="The masking policy: the built-in one, or a version under contracts/redaction.",
    )
    sampling: Sampling | None = None
    scenarios: dict[str, ScenarioSpec] = Field(
        default={}, description="What is right for each scenario, and what its records keep."
    )
    schema_version: Literal["trace-eval-v2"] = "trace-eval-v2"
    evidence: dict[str, Any] = Field(
        default={}, description="Written by `derive`: what each threshold rests on."
    )
    # What it was made with or loaded from, so that saving can pin the same.
    _prices: PriceTable | None = None
    _columns: PinnedColumns | None = None
    _home: tuple[Path, ...] = ()
    _is_draft: bool = False
    _notes: tuple[str, ...] = ()  # the snapshot's, which may name files and so stay out of the evidence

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
            self.sampling.check_columns(self.label_types)
        return self

    @cached_property
    def rules(self) -> Where:
        return parse_where(self.where, self.label_types)

    @property
    def label_types(self) -> dict[str, str]:
        return dict.fromkeys(self.labels, "string") | {
            name: TYPES[kind] for name, kind in self.columns.items()
        }

    @property
    def used_columns(self) -> set[str]:
        return {rule.column for rule in self.rules.all_rules()} | set(
            self.sampling.columns() if self.sampling else ()
        )

    @property
    def title(self) -> str:
        """Its id, or only its name while the version is open."""
        return versions.split_version(self.selection_id)[0] if self._is_draft else self.selection_id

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
            "columns_sha256",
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
        copy._columns = self._columns if copy.columns_sha256 == self.columns_sha256 else None
        copy._home, copy._is_draft, copy._notes = self._home, self._is_draft, self._notes
        return copy.priced_by(self._prices)

    def drafted_on(self, snapshot: SnapshotData) -> "Contract":
        """A copy that holds what saving pins: the snapshot's prices, and the joined columns that it uses."""
        self.require_columns(snapshot)
        kinds = {name: self.columns[name] for name in sorted(self.used_columns & self.columns.keys())}
        pinned = PinnedColumns.of(snapshot, list(kinds)) if kinds else None
        if pinned:
            pinned.refuse_personal_data()
        copy = self.changed(columns=kinds or None, columns_sha256=pinned and pinned.sha256)
        copy._columns, copy._notes = pinned, tuple(snapshot.notes)
        return copy.priced_by(snapshot.prices).as_draft()

    def as_draft(self) -> Self:
        self._is_draft = True
        return self

    def require_columns(self, snapshot: SnapshotData) -> None:
        if missing := set(self.labels) - set(snapshot.labels):
            raise TraceevalError(
                f"{self.title} uses the label `{min(missing)}`. Add it to `labels` in traceeval.yml."
            )
        for name, kind in self.columns.items():
            if KINDS.get(snapshot.joined.get(name, "")) != kind:
                raise TraceevalError(
                    f"{self.title} uses the {kind} column `{name}`. Join this window's with `--columns` or "
                    "`with_columns`."
                )

    def pinned_columns(self, *folders: Path) -> PinnedColumns | None:
        """The joined columns that it names, from the first contracts folder that has them."""
        if not self.columns or self._columns:
            return self._columns
        if not self.columns_sha256:
            raise TraceevalError(
                f"{self.title} has `columns` that are not pinned. Run `traceeval save` with `--columns FILE`."
            )
        return PinnedColumns.find(self.columns_sha256, [*folders, *self._home] or [HERE.contracts])

    def joined_to(self, snapshot: SnapshotData, *folders: Path) -> SnapshotData:
        """The snapshot with the contract's pinned columns."""
        pinned = self.pinned_columns(*folders)
        return pinned.joined_to(snapshot) if pinned else snapshot

    def priced_by(self, prices: PriceTable | None) -> Self:
        """Remembers the table that it names, so that saving can pin it."""
        self._prices = prices if prices and prices.version == self.pricing_version else None
        return self

    def prices(self, *folders: Path) -> PriceTable | None:
        """The price table that it names, from the first contracts folder that has it."""
        if self.pricing_version is None or self._prices:
            return self._prices
        found = [
            table for each in (*self._home, *folders) if (table := find_prices(self.pricing_version, each))
        ]
        if not found and "estimated" in self.cost_states:
            raise MissingPrices(self.pricing_version, folders[-1])
        return min(found, key=lambda table: table is installed(), default=None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Contract) and self.model_dump() == other.model_dump()

    def save(self, folder: str | Path | None = HERE.contracts) -> Path:
        """Publish it as the next version of its name, unless a version has the same meaning.

        Its `selection_id` becomes that version's. In a notebook, it also shows what was saved.

        Args:
            folder: The contracts folder.

        Examples:
            >>> week.derive("eval-saved").save().name
            'eval-saved-v1.yml'
        """
        saved = save(self, typed_path(folder or HERE.contracts))
        # Otherwise an export of this object would carry the id of another version.
        self.__dict__["selection_id"], self._is_draft = saved.path.stem, False
        if "ipykernel" in sys.modules:
            say(saved)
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
    path = typed_path(path)
    written = documents.read_yaml(path)
    contract = documents.validate(Contract, written, str(path))
    try:
        digest = documents.content_sha256(
            written
        )  # spares a second reading, which is slow with much evidence
    except TypeError:
        digest = None
    versions.refuse_edited(path, path.parent, digest)
    contract._home = (path.parent.absolute(),)
    return contract


def refuse_future(window: Window) -> None:
    if window.until > datetime.now(UTC) + CLOCK_SKEW:
        raise TraceevalError(
            f"The window {window} ends in the future, so the contract would select other traces on each run. "
            "Give an end that has passed."
        )


@dataclass(frozen=True)
class Saved:
    path: Path
    is_new: bool
    difference: str
    """From the version before, as a unified diff without the evidence."""
    summary: str

    def __repr__(self) -> str:
        said = (
            f"Saved {self.path}"
            if self.is_new
            else f"{self.path} has the same meaning, so there is no new version"
        )
        return f"{said}{self.summary}\n{self.difference}".rstrip()


def save(contract: Contract, folder: Path) -> Saved:
    name, asked = versions.split_version(contract.selection_id)
    earlier: list[Contract] = []

    def is_same(path: Path) -> bool:
        earlier.append(load_contract(path))
        return earlier[-1].meaning() == contract.meaning() | {"selection_id": path.stem}

    def text(version: str) -> str:
        return EDITOR_HINT + contract.changed(selection_id=version).to_yaml()

    refuse_future(contract.window)
    # Nothing is written unless all that it rests on is there.
    columns = contract.pinned_columns(folder)
    if contract._is_draft:
        load_masker(contract.payload_policy_version, folder)
    with suppress(MissingPrices):  # `check` reports that
        if prices := contract.prices(folder):
            prices.pin(folder)
    if columns:
        columns.without(forgotten.read(folder)).write(folder)
    path, is_new = versions.publish_next(folder, "", name, is_same, text, least=asked or 1)
    with suppress(PermissionError):  # in a shared workspace, the cache may be another user's
        note_saved(path)
    if is_new and not (folder / SCHEMA_FILE).exists():
        write_text(folder / SCHEMA_FILE, json_schema())
    changes = _difference(earlier[0], contract.changed(selection_id=path.stem)) if is_new and earlier else ""
    return Saved(path, is_new, changes, "\n".join([_summary(contract), *mask_texts(contract._notes)]))


def _summary(contract: Contract) -> str:
    """As in `: latency ≥ 8.2 s selects 112 traces.`, with what `derive` chose by itself."""
    if contract.evidence.get("rules_sha256") != contract.rules_sha256:
        return "."
    metrics = {LATENCY: ("latency", LATENCY), TOTAL: ("cost", COST)}
    bounds = [
        f"{metrics[rule.column][0]} ≥ {in_units(rule.value, metrics[rule.column][1], exact=True)}"
        + (f" for {part.scenario}" if part is not contract.rules and part.scenario else "")
        for part in (contract.rules, *sorted(contract.rules.any_of, key=lambda part: part.scenario or ""))
        for rule in part.rules
        if rule.operator == "gte" and rule.column in metrics
    ]
    selected = counted(contract.evidence.get("selected", 0), "trace")
    return "\n".join(
        [f": {listed(bounds, 6) or 'it'} selects {selected}.", *contract.evidence.get("notes", [])]
    )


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
    # Only a contract that declares labels or columns may have rules that are not listed.
    names = {"propertyNames": {"enum": [*rules, "any_of"]}}
    schema["if"] = {"not": {"anyOf": [{"required": ["labels"]}, {"required": ["columns"]}]}}
    schema["then"] = {"properties": {"where": names | {"properties": {"any_of": {"items": names}}}}}
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1) + "\n"

"""`traceeval.yml`: a team's source and its own names for things."""

# Pydantic copies a mutable default for each instance.
# ruff: noqa: RUF012

import difflib
import re
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from traceeval.common import documents
from traceeval.common.disk import typed_path
from traceeval.common.documents import Document, one_or_many
from traceeval.common.window import parse_duration, parse_time
from traceeval.common.workspace import HERE, Workspace
from traceeval.schema.columns import REPLACEABLE, ROOTS, kept_roots
from traceeval.schema.mapping import CONTENT_FIELDS, Mapping, builtin, builtin_keys, terms

DEFAULT_MARGIN = timedelta(hours=1)
MAX_MARGIN = timedelta(days=7)
TABLE_FILE = re.compile(r"\.(parquet|csv|tsv)$", re.IGNORECASE)
# Columns of answers and of an export's registry.
RESERVED_NAMES = ("day", "metric", "n", "stratum", "sampled", "weight", "calls")
SUMMARY_FIELDS = (
    *ROOTS,
    *(f"{name.removesuffix('_ms')}_s" for name in ROOTS if name.endswith("_ms")),
    "ended_at", "currency", "input", "output",
)  # fmt: skip


def _valid_key(spec: str) -> str:
    if "," in spec:
        raise ValueError(f"{spec!r} has a comma; write several keys as a list, [a, b]")
    for key in terms(spec):
        if key.name.startswith("$") and key.name not in ("$name", "$service", "$scope", "$time"):
            raise ValueError(f"{spec!r} is not one of $name, $service and $scope")
    return spec.strip()


def _only_fields(section: str, names: Iterable[str], fields: Collection[str]) -> None:
    for name in names:
        if name not in fields:
            close = difflib.get_close_matches(name.lower(), fields, n=1)
            hint = f"did you mean `{close[0]}`?" if close else f"use one of {', '.join(fields)}"
            raise ValueError(f"`{section}.{name}` is not a field, {hint}")


Time = Annotated[datetime, BeforeValidator(parse_time)]
Names = Annotated[list[str], BeforeValidator(one_or_many)]
Keys = Annotated[list[Annotated[str, AfterValidator(_valid_key)]], BeforeValidator(one_or_many)]
Outcome = Literal["success", "terminal_error", "cancelled", "policy_blocked", "partial"]
Kind = Literal["model", "embedding", "retrieval", "tool", "queue", "workflow"]


class SamplerVersion(Document):
    version: str
    effective_from: Time
    _contracts: Path = HERE.contracts

    @property
    def contracts(self) -> Path:
        """The folder beside traceeval.yml."""
        return self._contracts


class Summary(Document):
    """How to read a table that has one row per trace."""

    columns: dict[str, str] = {}
    """The table's column for a field, where its name is not an obvious one."""
    started_at: Time | None = None
    """The start of every trace, for a table with no such column."""
    payloads: str | None = None
    """A table beside the summary, or a Parquet or CSV file, with `trace_id`, `input` and `output`."""
    payload_columns: dict[Literal["trace_id", "input", "output"], str] = {}


class Settings(Document):
    source: str | None = None
    pricing: str | None = None
    """The price table for exploring. An export uses the one that its contract names."""
    scratch: str | None = None
    """A writable database on the source's server that holds snapshots in place of the local cache."""
    span_margin: Annotated[timedelta, BeforeValidator(parse_duration), Field(le=MAX_MARGIN)] = DEFAULT_MARGIN
    attributes: dict[str, Keys] = {}
    """The team's keys for a field. They are tried before the built-in ones."""
    ignore: Names = []
    """Built-in keys not to read."""
    outcomes: dict[str, Outcome] = {}
    kinds: dict[Kind, Names] = {}
    root_names: Names = []
    """Names of spans that count as a root when their parent was not collected."""
    labels: dict[Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")], Keys] = {}
    """More columns for the roots, each from an attribute or from a column of a summary table."""
    samplers: list[SamplerVersion] = []
    summary: Summary = Summary()

    @field_validator("outcomes", mode="before")
    @classmethod
    def _spellings_as_text(cls, value: Any) -> Any:
        # YAML reads `200: success` and `false: terminal_error` with a number and a boolean as keys.
        return (
            {str(key).strip().lower(): to for key, to in value.items()} if isinstance(value, dict) else value
        )

    @model_validator(mode="after")
    def _known_names(self) -> Self:
        _only_fields("attributes", self.attributes, builtin_keys())
        _only_fields("summary.columns", self.summary.columns, SUMMARY_FIELDS)
        if taken := self.labels.keys() & {*kept_roots([]), *RESERVED_NAMES} - set(REPLACEABLE):
            raise ValueError(f"`labels.{min(taken)}` is already a column, choose another name")
        fields = self.mapping().fields
        content = {key.name for name in CONTENT_FIELDS for spec in fields[name] for key in terms(spec)}
        if both := content & self.mapping().value_keys():
            raise ValueError(f"`{min(both)}` holds content, which a snapshot must not; map another attribute")
        return self

    def mapping(self) -> Mapping:
        fields = {
            name: [*self.attributes.get(name, []), *(spec for spec in specs if self._reads(spec))]
            for name, specs in builtin_keys().items()
        }
        own = {value.lower() for values in self.kinds.values() for value in values}
        kinds = {
            kind: [
                *map(str.lower, self.kinds.get(kind, [])),
                *(value for value in values if value not in own),
            ]
            for kind, values in builtin()["kinds"].items()
        }
        return Mapping(fields, kinds, dict(self.outcomes), tuple(self.root_names), self.labels)

    def _reads(self, spec: str) -> bool:
        return not any(key.name in self.ignore for key in terms(spec))

    @property
    def mapping_sha256(self) -> str | None:
        """Hash of what the team changed about reading traces; None when it changed nothing."""
        skipped = {"source", "pricing", "scratch", "span_margin"}
        placeless = self.model_copy(update={"summary": self.summary.model_copy(update={"payloads": None})})
        changed = placeless.model_dump(mode="json", exclude_defaults=True, exclude=skipped)
        return documents.content_sha256(changed) if changed else None


def load_settings(path: str | Path | None = None) -> Settings:
    """The given file, else `traceeval.yml` in the working folder, else the defaults."""
    if path is None and not HERE.settings.exists():
        return Settings()
    file = Path(path or HERE.settings)
    settings = documents.load(Settings, file)
    for sampler in settings.samplers:
        sampler._contracts = Workspace(file.absolute().parent).contracts
    if TABLE_FILE.search(payloads := settings.summary.payloads or ""):
        beside = str(file.absolute().parent / typed_path(payloads))
        return settings.model_copy(
            update={"summary": settings.summary.model_copy(update={"payloads": beside})}
        )
    return settings

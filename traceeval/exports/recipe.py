"""All that an export is made from but the traces. It keeps a copy, from which it can be rebuilt."""

import os
import re
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import re2

from traceeval.api.source import Source, connect
from traceeval.common import documents, forgotten
from traceeval.common.disk import typed_path, write_text
from traceeval.common.window import parse_duration
from traceeval.common.workspace import HERE, Workspace
from traceeval.contracts.model import Contract, load_contract
from traceeval.contracts.selection import snapshot_for
from traceeval.exports import folder, places
from traceeval.exports.folder import Export
from traceeval.exports.manifest import Manifest, duration, forgotten_in, manifest_path
from traceeval.masking import Masker, load_masker
from traceeval.masking.policy import BUILT_IN, check_policy
from traceeval.masking.policy import FOLDER as POLICIES
from traceeval.pricing.table import FOLDER as PRICING
from traceeval.schema.settings import TABLE_FILE, Settings, load_settings
from traceeval.snapshots.data import SnapshotData
from traceeval.tail_policy.contract import FOLDER as SAMPLERS
from traceeval.tail_policy.weights import SWITCHED_OFF

SourceLike = Source | str | Path | None


def named_source(source: SourceLike, config: Path | None = None) -> Source | None:
    """As `connect`, for a step that can do without: None if nothing names a source."""
    is_named = source or os.environ.get("TRACEEVAL_SOURCE") or load_settings(config).source
    return connect(source, config=config) if is_named else None


@dataclass(frozen=True)
class Recipe:
    contract: Contract
    text: bytes
    folders: list[Path]
    """Where its price table, masking policy and recorded manifest are sought."""
    export: Export | None = None
    """The export that it was read from."""

    @staticmethod
    def of(contract: Contract | Export | str | Path, contracts: str | Path | None) -> "Recipe":
        folders = [typed_path(contracts or HERE.contracts)]
        if isinstance(contract, Contract):
            return Recipe(contract, contract.to_yaml().encode(), folders)
        path = typed_path(contract)
        path = path / folder.CONTRACT if (path / folder.MANIFEST).is_file() else path
        is_kept = path.name == folder.CONTRACT and path.with_name(folder.MANIFEST).is_file()
        export = Export(path.parent) if is_kept else None
        return Recipe(load_contract(path), path.read_bytes(), [path.parent, *folders], export)

    def masker(self) -> Masker:
        policy = self._policy_path()
        return load_masker(self.contract.payload_policy_version, policy.parent.parent)

    def _policy_path(self) -> Path:
        paths = [each / POLICIES / f"{self.contract.payload_policy_version}.yml" for each in self.folders]
        return next((path for path in paths if path.exists()), paths[-1])

    @cached_property
    def recorded(self) -> dict[str, Any] | None:
        """The manifest that this contract gave before."""
        found = [self.export.manifest] if self.export else []
        for path in (manifest_path(each, self.contract.selection_id) for each in self.folders):
            if not found and path.exists():
                found.append(folder.read_json(path))
                documents.validate(Manifest, found[0], str(path))
        return next((each for each in found if each["filter_sha256"] == self.contract.filter_sha256), None)

    @cached_property
    def forgotten(self) -> set[str]:
        return forgotten.read(*self.folders, HERE.contracts) | set(forgotten_in(self.recorded or {}))

    def places(self) -> places.Places:
        if self.export and self.recorded:
            return places.places_in(self.export.table(folder.REGISTRY), self.forgotten)
        kept = [Manifest.model_validate(self.recorded).forgotten] if self.recorded else []
        kept += [places.read(each).get(self.contract.filter_sha256, {}) for each in self.folders]
        return {name: place for each in kept for name, place in each.items() if name in self.forgotten}

    def snapshot(self, source: SourceLike) -> SnapshotData:
        """The contract's window as the source has it now. An export is read under its own mapping."""
        source = connect(source)
        if self.export:
            source = Source(source.location, _settings_of(self.export, source.settings))
        return snapshot_for(self.contract, source, self.folders)

    @property
    def is_policy_confidential(self) -> bool:
        """Whether a pattern spells out what it hides, as a list of code names does."""
        if self.contract.payload_policy_version == BUILT_IN:
            return False
        patterns = check_policy(self._policy_path()).patterns.values()
        return any(re2.search(pattern, _words_of(pattern)) for pattern in patterns)

    def write(self, into: Path, snapshot: SnapshotData, mapping_sha256: str | None) -> None:
        (into / folder.CONTRACT).write_bytes(self.text)
        if prices := snapshot.prices:
            (into / PRICING).mkdir()
            (into / PRICING / f"{prices.version}.yml").write_bytes(prices.content)
        if pinned := self.contract.pinned_columns(*self.folders):
            pinned.without(self.forgotten).write(into)
        if self.contract.payload_policy_version != BUILT_IN and not self.is_policy_confidential:
            _copy(self._policy_path(), into / POLICIES)
        # The refill of an export that kept no mapping may be read under another.
        if snapshot.source.settings.mapping_sha256 == mapping_sha256:
            _write_settings(snapshot.source.settings, Workspace(into))


def _words_of(pattern: str) -> str:
    """Without its classes, anchors and escapes, and with a line for each alternative."""
    text = re.sub(r"\\s[*+?]?", " ", pattern)
    text = re.sub(r"\\[a-zA-Z]|\[[^]]*\]|\{[\d,]*\}|\(\?\w*[:)]|[()|^$]", "\n", text)
    return re.sub(r"\\(.)|[?*+]", r"\1", text)


def _copy(path: Path, into: Path) -> None:
    into.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, into / path.name)


def _write_settings(settings: Settings, into: Workspace) -> None:
    """With no host or path: an export leaves the company."""
    places: dict[str, Any] = dict.fromkeys(("source", "pricing", "scratch"), True)
    places |= {"summary": {"payloads"}} if TABLE_FILE.search(settings.summary.payloads or "") else {}
    said = settings.model_dump(mode="json", exclude_defaults=True, exclude=places)
    write_text(into.settings, documents.to_yaml(said | {"span_margin": duration(settings.span_margin)}))
    for sampler in settings.samplers:
        if sampler.version != SWITCHED_OFF:
            _copy(sampler.contracts / SAMPLERS / f"{sampler.version}.yml", into.contracts / SAMPLERS)


def _settings_of(export: Export, given: Settings) -> Settings:
    """Release 0.1.0 kept only the span margin."""
    path = Workspace(export.path).settings
    own = load_settings(path) if path.exists() else given
    summary = own.summary.model_copy(update={"payloads": given.summary.payloads or own.summary.payloads})
    margin = parse_duration(export.manifest["span_margin"])
    return own.model_copy(update={"span_margin": margin, "scratch": given.scratch, "summary": summary})

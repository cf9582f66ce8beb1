"""`forget`: some traces' content and labels leave the workspace, and stay out of every later export."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from traceeval.analyses.population import Population
from traceeval.api.source import Source, connect
from traceeval.common import disk, forgotten
from traceeval.common.disk import typed_path
from traceeval.common.wording import counted, listed
from traceeval.common.workspace import HERE
from traceeval.content.fetching import traces_with_content
from traceeval.content.reading import ContentReader
from traceeval.contracts.columns import erase_pinned
from traceeval.contracts.selection import Selection
from traceeval.display.results import Result
from traceeval.errors import TraceevalError
from traceeval.exports import folder, places, staging
from traceeval.exports.building import Plan
from traceeval.exports.erasing import erase
from traceeval.exports.explaining import around
from traceeval.exports.folder import Export
from traceeval.exports.manifest import manifest_path
from traceeval.exports.places import Places
from traceeval.exports.recipe import Recipe, SourceLike, named_source
from traceeval.exports.verifying import not_yet_forgotten
from traceeval.exports.withholding import among
from traceeval.snapshots import cache
from traceeval.snapshots.data import SnapshotData, of_traces
from traceeval.snapshots.stores import prune_scratch
from traceeval.workspace.remnants import Marks, clear_outputs, folders_in, naming

_TRACE_ID = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_IDS = ("trace_id", "user_id", "session_id", "request_id")
_REVIEW = ("review.md", "review.html")


class Forgetting(Result):
    """A row for each thing that was changed. `.ok` is false if an export still holds one of the traces."""

    def __init__(
        self, trace_ids: set[str], done: list[tuple[str, str]], failures: list[str], notes: list[str]
    ) -> None:
        self.trace_ids = sorted(trace_ids)
        self.failures = failures
        self.ok = not failures
        title = f"{'Forgot' if self.ok else 'Could not wholly forget'} {counted(len(trace_ids), 'trace')}"
        super().__init__(
            title,
            pd.DataFrame(done, columns=["where", "what"]),
            [*(f"Failed: {text}" for text in failures), *notes],
        )


@dataclass
class _Job:
    """All that is read before anything is erased."""

    contracts: Path
    trace_ids: set[str]
    """Those that were asked for, and those already listed."""
    places: dict[str, Places] = field(default_factory=dict)
    found: set[str] = field(default_factory=set)
    ids: list[str | None] = field(default_factory=list)
    texts: list[str | None] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def read_export(self, export: Export) -> None:
        registry = export.table(folder.REGISTRY)
        own = places.places_in(registry, self.trace_ids)
        self._keep(export.manifest["filter_sha256"], own)
        if held := set(not_yet_forgotten(export, own)):
            for record in export.stream():
                if record["trace_id"] in held:
                    self._read_content(record)
        if count := _in_the_same_sessions(registry, self.trace_ids):
            self.notes.append(
                f"{export.path} has {counted(count, 'other record')} of the same sessions, and a later turn "
                "repeats the earlier ones. To erase a user whole, give --where user_id=ID."
            )

    def read_source(self, snapshot: SnapshotData) -> None:
        roots = of_traces(snapshot.rows.select(_IDS), sorted(self.trace_ids))
        self.found |= set(roots["trace_id"].to_pylist())
        self.ids += [value for column in roots.columns for value in column.to_pylist()]
        reader = ContentReader(snapshot.source.settings.mapping())
        for trace in traces_with_content(snapshot, roots["trace_id"].to_pylist()):
            self._read_content(vars(reader.read(trace.spans, trace.root)))

    def read_contract(self, recipe: Recipe, source: Source) -> None:
        plan = Plan.of(recipe, Selection(recipe.contract, recipe.snapshot(source)))
        if recipe.recorded and recipe.recorded["trace_id_sha256"] != plan.manifest["trace_id_sha256"]:
            raise TraceevalError("The source no longer gives its recorded manifest.")
        self._keep(recipe.contract.filter_sha256, places.places_in(plan.registry, self.trace_ids))

    def _keep(self, filter_sha256: str, own: Places) -> None:
        self.found |= own.keys()
        if own:
            self.places[filter_sha256] = self.places.get(filter_sha256, {}) | own

    def _read_content(self, content: Mapping[str, Any]) -> None:
        self.texts += [content[name] for name in ("input", "output", "error_message")]
        self.texts += [call[name] for call in content["tool_calls"] for name in ("arguments", "result")]


def _in_the_same_sessions(registry: pa.Table, trace_ids: set[str]) -> int:
    if "session_id" not in registry.column_names:
        return 0
    is_own = among(registry, trace_ids)
    sessions = registry["session_id"].filter(is_own).drop_null().combine_chunks()
    others = registry.filter(pc.and_not(registry["sampled"], is_own))
    return len(others.filter(pc.is_in(others["session_id"], sessions)))


def forget(
    trace_ids: str | Iterable[str] = (),
    source: SourceLike = None,
    *,
    where: Mapping[str, Any] | None = None,
    exports: Export | str | Path | Iterable[Export | str | Path] = (),
    contracts: str | Path = HERE.contracts,
) -> Forgetting:
    """Erase some traces' content and labels from the workspace, and keep them out of every later export.

    The source is only read. With no ids and no rules, it erases what contracts/forgotten.txt lists.

    Args:
        trace_ids: One id, or several.
        source: As for `connect`. Ids alone need none.
        where: A contract's rules that choose traces in the whole source, such as {"user_id": "u-17"}.
        exports: Exports outside the workspace. Those inside it are always erased.
        contracts: The contracts folder, which gets the list.

    Examples:
        >>> te.forget("0af7651916cd43dd8448eb211c80319c", contracts="lists").title
        'Forgot 1 trace'
    """
    root = typed_path(contracts)
    asked = {
        forgotten.as_stored(each.strip())
        for each in ([trace_ids] if isinstance(trace_ids, str) else trace_ids)
    }
    others = list(map(typed_path, [exports] if isinstance(exports, str | Path | Export) else exports))
    traces = connect(source) if where else named_source(source)
    if not (asked or where or forgotten.read(root)):
        raise TraceevalError("Give the traces' ids, or rules such as --where user_id=ID.")
    files, folders = _files_and_exports(others)

    with _emptying_cache():
        job = _Job(root, asked | forgotten.read(root))
        if where:
            asked |= _chosen(snapshot := SnapshotData.take(connect(traces), None, None, None), where)
            job.trace_ids |= asked
            job.read_source(snapshot)
        elif traces:
            with _noting(job.notes, "The source was not read, so only the exports' texts were sought."):
                if window := around(traces, sorted(job.trace_ids)):
                    job.read_source(SnapshotData.take(traces, *window, None))
        _find_places(job, folders, traces)
        strange = asked - job.found - forgotten.read(root)
        if any(not _TRACE_ID.fullmatch(each) for each in strange):
            raise TraceevalError(
                "An id is in no export and not in the source, and does not look like a trace id. "
                "For a user's traces, give --where user_id=ID. Nothing was erased."
            )
        if strange:
            job.notes.append(f"Listed, but found nowhere here: {listed(sorted(strange), 5)}.")
        done, failures = _erase(job, files, folders)
    if traces and traces.settings.scratch:
        with _noting(failures, "The scratch database was not emptied."), traces.open() as layout:
            done.append(
                (traces.settings.scratch, f"{counted(prune_scratch(layout, timedelta(0)), 'table')} dropped")
            )
    job.notes.append(
        f"Commit {root}. Delete the traces in the source too, and from copies that you passed on."
    )
    return Forgetting(asked or job.trace_ids, [*done, ("the cache", "emptied")], failures, job.notes)


def _files_and_exports(others: list[Path]) -> tuple[list[Path], list[Path]]:
    """Those of the workspace and these other exports, once the drafts of killed runs are gone."""
    # The exports folder may be a link to a larger disk.
    roots = [HERE.root, *([HERE.exports] if HERE.exports.is_symlink() else [])]
    for parent in [*chain(*map(folders_in, roots)), *(path.resolve().parent for path in others)]:
        if any(parent.glob(f"{staging.PREFIX}*")):
            staging.sweep(parent)
    files = [
        path for each in chain(*map(folders_in, roots)) for path in sorted(each.iterdir()) if path.is_file()
    ]
    found = [path.parent for path in files if path.name == folder.REGISTRY]
    found = [path for path in found if (path / folder.MANIFEST).exists()]
    return files, list({path.resolve(): path for path in found + [Export(o).path for o in others]}.values())


@contextmanager
def _emptying_cache() -> Iterator[None]:
    """Within, forgotten traces have their labels, so that the same rules find them again."""
    try:
        with forgotten.with_labels():
            yield
    finally:
        cache.prune(timedelta(0))


@contextmanager
def _noting(notes: list[str], consequence: str) -> Iterator[None]:
    """One thing that cannot be read or written must not keep the rest from being erased."""
    try:
        yield
    except (TraceevalError, OSError) as error:
        notes.append(f"{consequence} {error}")


def _chosen(snapshot: SnapshotData, where: Mapping[str, Any]) -> set[str]:
    rows = Population.of(snapshot, where, all_traces=True).rows
    if not (found := snapshot.engine.arrow(rows.select("trace_id"))["trace_id"].to_pylist()):
        raise TraceevalError(
            "No trace in the source meets the rules. Check the value, or give the ids if the source has "
            "already lost the traces. Nothing was erased."
        )
    return set(found)


def _find_places(job: _Job, folders: list[Path], source: Source | None) -> None:
    """From the exports and, for a contract that has none here, from the source."""
    exported = set()
    for path in folders:
        with suppress(TraceevalError):  # erasing it reports that
            exported.add((export := Export(path)).manifest["filter_sha256"])
            job.read_export(export)
    for path in sorted(job.contracts.glob("[!.]*.y*ml")):
        with _noting(
            job.notes, f"If {path.stem} has one of the traces, it will differ once the source drops it."
        ):
            recipe = Recipe.of(path, job.contracts)
            if recipe.contract.filter_sha256 in exported:
                continue
            if source:
                job.read_contract(recipe, source)
            elif manifest_path(job.contracts, path.stem).exists():
                raise TraceevalError("Run this again with --source or --export.")


def _erase(job: _Job, files: list[Path], folders: list[Path]) -> tuple[list[tuple[str, str]], list[str]]:
    """Exports come last: after a kill, the next run needs their texts to find the notebooks' outputs."""
    done: list[tuple[str, str]] = []
    failures: list[str] = []
    with disk.exclusively(job.contracts):
        if job.places:
            kept = places.read(job.contracts)
            places.write(
                job.contracts, kept | {key: kept.get(key, {}) | own for key, own in job.places.items()}
            )
        job.trace_ids |= forgotten.read(job.contracts)
        forgotten.write(job.contracts, job.trace_ids)
    done.append((str(job.contracts / forgotten.FILE), f"lists {counted(len(job.trace_ids), 'trace')}"))
    with _noting(failures, "The joined columns were not erased."), disk.exclusively(job.contracts):
        done += [(str(path), "their values erased") for path in erase_pinned(job.contracts, job.trace_ids)]
    marks = Marks([*job.trace_ids, *job.ids], job.texts)
    for path in files:
        with _noting(failures, f"{path} was not searched."):
            if path.suffix == ".ipynb" and (cells := clear_outputs(path, marks)):
                done.append((str(path), f"{counted(cells, 'output')} cleared"))
            elif path.name in _REVIEW and marks.are_in(path.read_text(encoding="utf-8", errors="replace")):
                path.unlink()
                done.append((str(path), "removed; `traceeval review` writes it again"))
    ours = {job.contracts / forgotten.FILE, job.contracts / places.FILE, *job.contracts.glob("manifests/*")}
    for path in folders:
        with _noting(failures, f"{path} is unchanged."):
            if count := erase(path, job.trace_ids, job.contracts):
                done.append((str(path), f"{counted(count, 'trace')} erased"))
            ours |= {path / name for name in folder.read_json(path / folder.RUN).get("files", ())}
    ours = {path.resolve() for path in ours}
    rest = [path for path in files if path.resolve() not in ours and not path.name.endswith(".manifest.json")]
    if left := list(naming(rest, marks)):
        job.notes.append(f"These files of yours still hold an id or some text: {listed(left)}.")
    return done, failures

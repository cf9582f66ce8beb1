"""The joined columns that a contract uses, pinned under `contracts/columns` by their hash.

Values are kept for each trace, however they were joined, so that no user or session id is committed or
exported. A hash of such an id would not do: anyone could try a list of e-mail addresses on it.
"""

import hashlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import ibis.expr.types as ir
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from traceeval.clickhouse import functions as ch
from traceeval.common import disk, documents
from traceeval.display.hiding import Hider
from traceeval.errors import TraceevalError
from traceeval.snapshots.data import SnapshotData
from traceeval.snapshots.joined import Snapshot, with_values

FOLDER = "columns"
# What a contract calls each type, and the type by which its rules are read.
KINDS = {"int64": "number", "float64": "number", "boolean": "flag", "string": "text"}
TYPES = {kind: dtype for dtype, kind in KINDS.items()}
_TRACE = "_trace"


@dataclass(frozen=True)
class PinnedColumns:
    rows: pa.Table
    pinned_as: str | None = None
    """The hash that contracts know it by, once forgotten traces were erased from it."""

    @staticmethod
    def of(snapshot: SnapshotData, names: Sequence[str]) -> "PinnedColumns":
        rows = snapshot.rows
        rows = rows.filter(
            ch.any_of(rows[name].notnull() for name in names), ~rows.deleted_user_data.fill_null(False)
        )
        return PinnedColumns(
            snapshot.engine.arrow(rows.select(_hashed(rows), *sorted(names))).sort_by(_TRACE)
        )

    @staticmethod
    def find(sha256: str, folders: Sequence[Path]) -> "PinnedColumns":
        paths = [_path(folder, sha256) for folder in folders]
        if not (path := next((path for path in paths if path.exists()), None)):
            raise TraceevalError(
                f"{paths[0]} is missing. It holds the contract's joined columns; restore it."
            )
        if (found := _read(path)) and found.sha256 == sha256:
            return found
        raise TraceevalError(f"{path} was changed after it was pinned. Restore it.")

    @property
    def sha256(self) -> str:
        return self.pinned_as or self.values_sha256

    @cached_property
    def values_sha256(self) -> str:
        """Parquet's own bytes differ between versions of the library."""
        return documents.content_sha256(self.rows.to_pydict())

    def without(self, trace_ids: Collection[str]) -> "PinnedColumns":
        digests = (hashlib.sha256(each.encode()).digest()[:8] for each in trace_ids)
        hashes = pa.array([int.from_bytes(each, "little") for each in digests], pa.uint64())
        rest = self.rows.filter(pc.invert(pc.is_in(self.rows[_TRACE], hashes)))
        return self if len(rest) == len(self.rows) else PinnedColumns(rest, self.sha256)

    def refuse_personal_data(self) -> None:
        hider = Hider()
        for name in self.rows.column_names:
            texts = self.rows[name].unique().to_pylist() if self.rows[name].type == pa.string() else []
            if any(hider.cell(name, text) != text for text in texts):
                raise TraceevalError(
                    f"The column `{name}` holds personal data, which a contract would carry into git and its "
                    "exports. Join a flag or a category that you make from it."
                )

    def write(self, folder: Path) -> None:
        """It never brings back what was erased from the file."""
        path = _path(folder, self.sha256)
        if (kept := _read(path)) and kept.sha256 == self.sha256 and len(kept.rows) <= len(self.rows):
            return
        hashes = {"pinned_as": self.pinned_as, "values": self.values_sha256} if self.pinned_as else None
        with disk.replacing(path) as partial, partial.open("wb") as file:
            pq.write_table(self.rows.replace_schema_metadata(hashes), file, compression="zstd")

    def joined_to(self, snapshot: Snapshot) -> Snapshot:
        values = self.rows.drop_columns(_TRACE)
        if taken := set(values.column_names) & set(snapshot.rows.columns) - set(snapshot.joined):
            raise TraceevalError(
                f"`{min(taken)}` is both a joined column and a label. Rename the label in traceeval.yml."
            )
        traces = snapshot.engine.arrow(snapshot.rows.select("trace_key", _hashed(snapshot.rows)))
        places = pc.index_in(traces[_TRACE], self.rows[_TRACE].combine_chunks())
        return with_values(snapshot, traces["trace_key"], values, places)


def erase_pinned(folder: Path, trace_ids: Collection[str]) -> list[Path]:
    """Take these traces out of the columns that a contracts folder or an export pins. Tells which changed."""
    changed = []
    for path in sorted((folder / FOLDER).glob("[!.]*.parquet")):
        if not (pinned := _read(path)) or _path(folder, pinned.sha256) != path:
            raise TraceevalError(f"{path} was changed after it was pinned. Restore it.")
        if (rest := pinned.without(trace_ids)) is not pinned:
            rest.write(folder)
            changed.append(path)
    return changed


def _read(path: Path) -> PinnedColumns | None:
    """None if it is missing or damaged."""
    with suppress(pa.ArrowException, OSError, TypeError, KeyError), path.open("rb") as file:
        rows = pq.read_table(file)
        found, hashes = PinnedColumns(rows), rows.schema.metadata or {}
        if b"pinned_as" not in hashes:
            return found
        if hashes[b"values"].decode() == found.values_sha256:
            return PinnedColumns(rows, hashes[b"pinned_as"].decode())
    return None


def _hashed(rows: ir.Table) -> ir.Value:
    """The first 8 bytes of the id's SHA-256: a quarter of its size, and safe whatever the id holds."""
    return ch.little_endian(ch.sha256(rows.trace_id)).name(_TRACE)


def _path(folder: Path, sha256: str) -> Path:
    return folder / FOLDER / f"{sha256[:16]}.parquet"

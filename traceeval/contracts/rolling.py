"""Carrying a contract to another window, or to other joined columns."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path

from traceeval.common import documents
from traceeval.common.workspace import HERE
from traceeval.contracts.columns import KINDS, PinnedColumns
from traceeval.contracts.evidence import measured
from traceeval.contracts.model import Contract, SourceWindow, load_contract, refuse_future
from traceeval.snapshots.data import SnapshotData
from traceeval.snapshots.joined import with_columns
from traceeval.sources.keyed import TableLike
from traceeval.sources.source import TraceSource


def roll(snapshot: SnapshotData, contract: Contract | str | Path) -> Contract:
    """The same rules on this snapshot's window, with its evidence. `.save()` makes it the next version.

    Args:
        contract: A contract, or its path. Its thresholds keep their values.

    Examples:
        >>> later = te.connect("traces").snapshot("2026-06-05", "2026-06-08")
        >>> str(later.roll("contracts/eval-support-rag-slow-v1.yml").window)
        '2026-06-05 to 2026-06-08'
    """
    old = contract if isinstance(contract, Contract) else load_contract(contract)
    refuse_future(snapshot.window)
    snapshot = priced_for(old, snapshot)
    window = {"started_at_gte": snapshot.window.since, "started_at_lt": snapshot.window.until}
    moved = old.changed(source_window=window).drafted_on(snapshot)
    return moved.changed(evidence=measured(moved, snapshot))


def load_with_columns(path: Path, source: TraceSource, files: Sequence[TableLike]) -> Contract:
    """A contract written by hand, with the columns that it uses from these files."""
    written = documents.read_yaml(path)
    window = documents.validate(SourceWindow, written.get("source_window") or {}, f"{path}: `source_window`")
    snapshot = SnapshotData.take(source, window.started_at_gte, window.started_at_lt, None)
    snapshot = reduce(with_columns, files, snapshot)
    kinds = {name: KINDS[dtype] for name, dtype in snapshot.joined.items()}
    contract = documents.validate(Contract, written | {"columns": kinds}, str(path))
    return contract.changed(labels=sorted(set(contract.labels) - kinds.keys()) or None).drafted_on(snapshot)


def priced_for(contract: Contract, snapshot: SnapshotData) -> SnapshotData:
    """The same traces under the contract's price table, as exploring may use another."""
    if contract.pricing_version == (snapshot.prices and snapshot.prices.version):
        return snapshot
    window = snapshot.window
    again = SnapshotData.take(snapshot.source, window.since, window.until, contract.prices(HERE.contracts))
    if snapshot.joined:
        again = PinnedColumns.of(snapshot, list(snapshot.joined)).joined_to(again)
    return replace(again, notes=snapshot.notes)

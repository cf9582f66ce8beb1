"""An export on disk: its files, and how it shows itself."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from traceeval.common import documents
from traceeval.common.disk import typed_path
from traceeval.contracts.funnel import Funnel, Strata
from traceeval.contracts.model import Contract
from traceeval.display.conversations import Conversations
from traceeval.display.results import Result
from traceeval.errors import TraceevalError
from traceeval.exports.manifest import ACCEPTED, FORMAT_VERSION, Manifest, forgotten_in
from traceeval.exports.records import REASONS
from traceeval.exports.scores import Scores
from traceeval.sources.keyed import TableLike

CONTRACT, MANIFEST, RUN, CARD = "contract.yml", "manifest.json", "run.json", "README.md"
REGISTRY, PARQUET, JSONL = "registry.parquet", "data/records.parquet", "data/records.jsonl"
_NULLABLE = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}


class NewerFormat(TraceevalError):
    pass


class Export(Result):
    """An export's folder. Opening one checks nothing; `verify` does.

    Args:
        path: The folder.

    Examples:
        >>> te.Export("exports/eval-support-rag-slow-v1").records().scenario.unique().tolist()
        ['support_rag']
    """

    def __init__(self, path: "str | Path | Export") -> None:
        self.path: Path = path.path if isinstance(path, Export) else typed_path(path)
        if not (self.path / MANIFEST).is_file():
            raise TraceevalError(f"{self.path} is not an export: it has no {MANIFEST}. Check the path.")
        self.manifest = manifest = read_json(self.path / MANIFEST)
        if isinstance(version := manifest.get("format_version"), int) and version > FORMAT_VERSION:
            raise NewerFormat(f"{self.path} was written by a later traceeval. Upgrade to open it.")
        documents.validate(Manifest, manifest, str(self.path / MANIFEST))
        incomplete = sum(manifest["payload_reasons"].values())
        summary = {
            "candidates": manifest["trace_count"],
            "records": manifest["record_count"],
            "complete": manifest["record_count"] - incomplete,
            "incomplete": incomplete,
            "masked_values": sum(manifest["masked"].values()),
            "trace_id_sha256": manifest["trace_id_sha256"],
        }
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in manifest["payload_reasons"].items())
        notes = [f"Incomplete payloads: {reasons}."] if reasons else []
        notes += [f"A difference was accepted. {text}" for text in manifest.get(ACCEPTED) or ()]
        super().__init__(
            f"Export of {manifest['selection_id']}", pd.DataFrame([summary]), notes + self.strata.notes
        )

    def __fspath__(self) -> str:
        return str(self.path)

    @cached_property
    def contract(self) -> Contract:
        return documents.load(Contract, self.path / CONTRACT)

    @property
    def forgotten(self) -> list[str]:
        """The ids of the traces that were erased from it."""
        return forgotten_in(self.manifest)

    @property
    def funnel(self) -> Funnel:
        return Funnel(self.manifest["selection_id"], self.manifest["funnel"])

    @property
    def strata(self) -> Strata:
        return Strata(self.manifest["selection_id"], self.manifest["strata"])

    @property
    def incomplete(self) -> Result:
        """Why records are incomplete, with counts."""
        reasons = self.manifest["payload_reasons"]
        lines = [(reason, count, REASONS.get(reason)) for reason, count in reasons.items()]
        return Result(
            f"{sum(reasons.values()):,} of {self.manifest['record_count']:,} records are incomplete",
            pd.DataFrame(lines, columns=["payload_reason", "records", "meaning"]),
        )

    def registry(self) -> pd.DataFrame:
        """Every candidate, sampled or not."""
        return self.table(REGISTRY).to_pandas(types_mapper=_NULLABLE.get)

    def records(self) -> pd.DataFrame:
        """The masked records, all in memory."""
        return self.table(PARQUET).to_pandas(types_mapper=_NULLABLE.get)

    def conversations(self, count: int = 5, start: int = 0) -> Conversations:
        """Some records to read whole, with their history, context and tool calls."""
        return Conversations(
            islice(self.stream(), start, start + count), self.manifest["record_count"], start
        )

    def scores(self, *files: TableLike, columns: str | Sequence[str] = ()) -> Scores:
        """Labels or eval results, weighted to all the candidates. Later files are compared with the first."""
        return Scores(self, *files, columns=columns)

    def table(self, name: str) -> pa.Table:
        try:
            return pq.ParquetFile(self.path / name).read()
        except (OSError, pa.ArrowException):
            raise TraceevalError(f"{self.path / name} is missing or is not readable Parquet.") from None

    def stream(self) -> Iterator[dict[str, Any]]:
        """The records, one at a time."""
        try:
            with pq.ParquetFile(self.path / PARQUET) as file:
                for group in range(file.num_row_groups):
                    for batch in file.read_row_group(group, use_threads=False).to_batches(100):
                        yield from batch.to_pylist()
        except (OSError, ValueError, pa.ArrowException):
            raise TraceevalError(f"{self.path / PARQUET} is missing or is not readable Parquet.") from None


def read_json(path: Path) -> dict[str, Any]:
    try:
        data = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        data = None
    if not isinstance(data, dict):
        raise TraceevalError(f"{path} is missing or is not a JSON object. Restore it.")
    return data


def json_text(data: dict[str, Any]) -> str:
    return json.dumps(data, indent=2, ensure_ascii=False) + "\n"


def checksums(folder: Path) -> dict[str, str]:
    """Of every file but run.json, which holds them, and the hidden ones that editors and desktops leave."""
    found = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_file() and name != RUN and "/." not in f"/{name}":
            with path.open("rb") as file:
                found[name] = hashlib.file_digest(file, "sha256").hexdigest()
    return found

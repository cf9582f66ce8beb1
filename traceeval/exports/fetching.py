"""Phase two: content by id, with no filter. Every sampled id gives one record."""

import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import ibis.expr.types as ir
import pyarrow as pa
import pyarrow.compute as pc

from traceeval.api.snapshot import Snapshot
from traceeval.clickhouse import is_in
from traceeval.common.progress import progress
from traceeval.common.window import DAY_NS, nanoseconds
from traceeval.content.reading import ContentReader
from traceeval.contracts.model import Contract
from traceeval.contracts.scenarios import ScenarioSpec
from traceeval.exports.labels import Labels
from traceeval.exports.records import (
    COMPLETE,
    INCOMPLETE,
    Masked,
    mask_content,
    masked_labels,
    payload,
    withheld,
)
from traceeval.masking import Masker
from traceeval.sources.base import Day

IDS_PER_QUERY = 5000  # under a server's default limit of 256 KB a query
_FACTS = (
    "started_at",
    "root_span_id",
    "scenario",
    "span_count",
    "deleted_user_data",
    "eval_eligible",
    "calls",
)
_NO_SPEC = ScenarioSpec()
_ABSENT, _FAILED = -1, -2


def rows_by_id(rows: ir.Table, trace_ids: Sequence[str], *columns: str, **values: ir.Value) -> pa.Table:
    """One row for each id, in their order. It is all NULL for an id that the table lacks."""
    query = rows.select("trace_id", *columns, **values)
    found = pa.concat_tables(
        rows.get_backend().arrow(query.filter(is_in(query.trace_id, trace_ids[at : at + IDS_PER_QUERY])))
        for at in range(0, len(trace_ids) or 1, IDS_PER_QUERY)
    ).combine_chunks()
    return found.take(pc.index_in(pa.array(trace_ids, pa.string()), found["trace_id"].combine_chunks()))


class Fetch:
    """The records of a masked registry. `snapshot` is the source as it stands now."""

    def __init__(
        self, contract: Contract, registry: pa.Table, snapshot: Snapshot, masker: Masker, labels: Labels
    ) -> None:
        self.contract = contract
        self.snapshot = snapshot
        self.masker = masker
        self.labels = labels
        self.rows = registry.filter(registry["sampled"]).drop_columns("sampled").combine_chunks()
        self.trace_ids = self.rows["trace_id"].to_pylist()
        self.facts = rows_by_id(snapshot.rows, self.trace_ids, *_FACTS, *snapshot.labels)
        self.masked: Counter[str] = Counter()
        """What was masked, by kind."""

    def records(self, scratch: Path) -> Iterator[dict[str, Any]]:
        """In the registry's order. Content arrives in another, so it waits, masked, in a nameless file."""
        with tempfile.TemporaryFile(dir=scratch) as spool:
            offsets = self._spool(spool)
            for offset, row, facts in zip(offsets, _each(self.rows), _each(self.facts), strict=True):
                spec = self._spec(row, facts)
                if offset == _ABSENT:
                    content = withheld(_barred(facts) or _absence(row, facts))
                elif offset == _FAILED:
                    content = withheld("masking_failed")
                else:
                    spool.seek(offset)
                    content = payload(Masked(**json.loads(spool.readline())), row, spec)
                    lost_input = row["root_input_available"] and content["payload_reason"] == "missing_input"
                    if lost_input or (facts["span_count"] or 0) < (row["span_count"] or 0):
                        content["payload_reason"] = "expired"
                calls = facts["calls"] or []
                yield (
                    row
                    | content
                    | {
                        "payload_state": INCOMPLETE if content["payload_reason"] else COMPLETE,
                        "payload_policy_version": self.contract.payload_policy_version,
                        "expected_result": spec.expected_result,
                        "calls": [
                            call
                            | {
                                "model": self.labels.mask("models", call["model"]) or None,
                                "cost_span_id": None
                                if call["cost_usd"] is None
                                else call["cost_span_id"] or call["span_id"],
                            }
                            for call in calls
                        ],
                    }
                )

    def _spool(self, spool: IO[bytes]) -> list[int]:
        """Where each trace's masked content starts."""
        offsets = [_ABSENT] * len(self.rows)
        days = {day.start_ns: day for day in self.snapshot.days}
        wanted: defaultdict[Day, list[str]] = defaultdict(list)
        needs = {}
        texts = self.rows.select([each.name for each in self.rows.schema if each.type == pa.string()])
        for place, (row, facts) in enumerate(
            zip(_each(texts), _each(self.facts.drop_columns("calls")), strict=True)
        ):
            if facts["trace_id"] is not None and not _barred(facts):
                wanted[days[nanoseconds(facts["started_at"]) // DAY_NS * DAY_NS]].append(row["trace_id"])
                needs[row["trace_id"]] = (
                    place,
                    facts["root_span_id"],
                    self._spec(row, facts),
                    masked_labels(row, facts),
                )
        if not wanted:
            return offsets
        source = self.snapshot.source
        with source.open() as layout:
            reader = ContentReader(layout.mapping, nanoseconds(source.settings.span_margin))
            for trace_id, spans in progress(layout.content(dict(wanted)), "Masking", "trace", len(needs)):
                place, root_span_id, spec, labels = needs[trace_id]
                masked = mask_content(reader.read(spans, root_span_id), spec, self.masker, labels)
                offsets[place] = spool.tell() if masked else _FAILED
                if masked:
                    self.masked.update(masked.counts)
                    spool.write(f"{json.dumps(vars(masked), ensure_ascii=False)}\n".encode(errors="replace"))
        return offsets

    def _spec(self, row: dict[str, Any], facts: dict[str, Any]) -> ScenarioSpec:
        return self.contract.scenarios.get(facts["scenario"] or row["scenario"], _NO_SPEC)


def _barred(facts: dict[str, Any]) -> str | None:
    """Only a refill meets these, as a selection leaves them out."""
    if facts["deleted_user_data"]:
        return "deleted_user_data"
    return "not_eval_eligible" if facts["eval_eligible"] is False else None


def _absence(row: dict[str, Any], facts: dict[str, Any]) -> str:
    """A summary whose content was never stored has not expired."""
    return "expired" if row["root_input_available"] or facts["trace_id"] is None else "missing_input"


def _each(rows: pa.Table) -> Iterator[dict[str, Any]]:
    return (row for batch in rows.to_batches(200) for row in batch.to_pylist())

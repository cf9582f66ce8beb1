"""Phase two: content by id, with no filter. Every sampled id gives one record."""

import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from traceeval.common.progress import progress
from traceeval.content.fetching import grouped_rows, traces_with_content
from traceeval.content.reading import ContentReader
from traceeval.contracts.model import Contract
from traceeval.contracts.scenarios import ScenarioSpec
from traceeval.exports.labels import Labels
from traceeval.exports.records import (
    CALL,
    COMPLETE,
    INCOMPLETE,
    Masked,
    mask_content,
    masked_labels,
    payload,
    withheld,
)
from traceeval.masking import Masker
from traceeval.snapshots.data import SnapshotData, of_traces, public_calls, rows_by_id

_FACTS = ("scenario", "span_count", "deleted_user_data", "eval_eligible")
_NO_SPEC = ScenarioSpec()
_ABSENT, _FAILED = -1, -2


class Fetch:
    """The records of a masked registry. `snapshot` is the source as it stands now."""

    def __init__(
        self, contract: Contract, registry: pa.Table, snapshot: SnapshotData, masker: Masker, labels: Labels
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
            calls = self._calls()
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
                yield (
                    row
                    | content
                    | {
                        "payload_state": INCOMPLETE if content["payload_reason"] else COMPLETE,
                        "payload_policy_version": self.contract.payload_policy_version,
                        "expected_result": spec.expected_result,
                        "calls": [self._call(call) for call in calls(row["trace_id"])],
                    }
                )

    def _calls(self) -> Callable[[str], list[dict[str, Any]]]:
        """From a trace id to its calls, in order of start."""
        calls = public_calls(self.snapshot.with_trace_ids(self.snapshot.counted_calls))
        found = of_traces(calls.select("trace_id", "start_ns", *CALL), self.trace_ids)
        order = [(name, "ascending") for name in ("trace_id", "start_ns", "span_id")]
        return grouped_rows(found.sort_by(order), "trace_id")

    def _call(self, call: dict[str, Any]) -> dict[str, Any]:
        span_id = call["span_id"] or ""
        return {name: call[name] for name in CALL} | {
            "span_id": span_id,
            "model": self.labels.mask("models", call["model"] or "") or None,
            "cost_span_id": None if call["cost_usd"] is None else call["cost_span_id"] or span_id,
        }

    def _spool(self, spool: IO[bytes]) -> list[int]:
        """Where each trace's masked content starts."""
        offsets = [_ABSENT] * len(self.rows)
        needs = {}
        texts = self.rows.select([each.name for each in self.rows.schema if each.type == pa.string()])
        for place, (row, facts) in enumerate(zip(_each(texts), _each(self.facts), strict=True)):
            if facts["trace_id"] is not None and not _barred(facts):
                needs[row["trace_id"]] = place, self._spec(row, facts), masked_labels(row, facts)
        reader = ContentReader(self.snapshot.source.settings.mapping())
        for trace in progress(
            traces_with_content(self.snapshot, list(needs)), "Masking", "trace", len(needs)
        ):
            place, spec, labels = needs[trace.trace_id]
            masked = mask_content(reader.read(trace.spans, trace.root), spec, self.masker, labels)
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

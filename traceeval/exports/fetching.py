"""Phase two: content by id, with no filter. Every sampled id gives one record."""

import json
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from traceeval.common.progress import progress
from traceeval.content.fetching import TraceSpans, grouped_rows, traces_with_content
from traceeval.content.reading import ContentReader
from traceeval.contracts.model import Contract
from traceeval.contracts.scenarios import ScenarioSpec
from traceeval.exports.labels import Labels, SharedIds
from traceeval.exports.payloads import Payload, label_values, masked_payload, texts_of
from traceeval.exports.records import CALL, COMPLETE, INCOMPLETE, withheld
from traceeval.masking import Masker, user_values
from traceeval.schema.columns import LABELS
from traceeval.snapshots.data import SnapshotData, of_traces, public_calls, rows_by_id

_FACTS = ("scenario", "span_count", "deleted_user_data", "eval_eligible", *LABELS)
_NO_SPEC = ScenarioSpec()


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
        self.facts = rows_by_id(snapshot.rows, self.trace_ids, *dict.fromkeys([*_FACTS, *snapshot.labels]))
        self._reader = ContentReader(snapshot.source.settings.mapping())
        self._ids = self._shared_ids(registry)
        self.masked: Counter[str] = Counter()
        """What was masked, by kind."""

    def _shared_ids(self, registry: pa.Table) -> SharedIds:
        """Those of the records, and of the window's other users, as a record may speak of them."""
        ids, rows = SharedIds(registry), self.snapshot.rows
        for row, facts in zip(_each(self.rows), _each(self.facts), strict=True):
            ids.learn(label_values(row, facts))
        if "user_id" in registry.column_names:
            users = registry.group_by("user_id").aggregate([("trace_id", "min")]).drop_null()
            unmasked = rows_by_id(rows, users["trace_id_min"].to_pylist(), "user_id")
            for row, facts in zip(_each(users), _each(unmasked), strict=True):
                ids.learn(label_values(row, facts))
            everyone = self.snapshot.engine.arrow(rows.select("user_id").distinct())
            ids.learn_users(everyone["user_id"].drop_null().to_pylist())
        return ids

    def records(self, scratch: Path) -> Iterator[dict[str, Any]]:
        """In the registry's order. Content arrives in another, so it waits, masked, in a nameless file."""
        with tempfile.TemporaryFile(dir=scratch) as spool:
            spooled = {}
            for place, payload in self.payloads():
                self.masked.update(payload.counts)
                spooled[place] = spool.tell(), payload.ids
                spool.write(f"{json.dumps(payload.fields, ensure_ascii=False)}\n".encode(errors="replace"))
            calls = self._calls()
            for place, (row, facts) in enumerate(zip(_each(self.rows), _each(self.facts), strict=True)):
                spec = self._spec(row, facts)
                if place not in spooled:
                    content = withheld(_barred(row) or _barred(facts) or _absence(row, facts))
                else:
                    offset, ids = spooled[place]
                    spool.seek(offset)
                    content = json.loads(self._ids.renumbered(spool.readline().decode(), ids))
                    reason = content["payload_reason"]
                    lost_input = row["root_input_available"] and reason == "missing_input" and not spec.span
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

    def payloads(self) -> Iterator[tuple[int, Payload]]:
        """Each trace that has content, after its place among the rows, in any order."""
        places = {
            row["trace_id"]: place
            for place, (row, facts) in enumerate(zip(_each(self.rows), _each(self.facts), strict=True))
            if facts["trace_id"] is not None and not (_barred(row) or _barred(facts))
        }
        for trace in progress(
            traces_with_content(self.snapshot, list(places)), "Masking", "trace", len(places)
        ):
            place = places[trace.trace_id]
            row, facts = (rows.slice(place, 1).to_pylist()[0] for rows in (self.rows, self.facts))
            yield place, self._payload(trace, row, facts)

    def _payload(self, trace: TraceSpans, row: dict[str, Any], facts: dict[str, Any]) -> Payload:
        spec, reader = self._spec(row, facts), self._reader
        content = (
            reader.read_span(trace.spans, spec.span) if spec.span else reader.read(trace.spans, trace.root)
        )
        if content is None:
            return Payload(withheld("missing_span"))
        try:
            # Sorted, as the sources give spans and attributes in any order.
            attributes = sorted({pair for span in trace.spans for pair in span.attributes.items()})
            known = [
                *label_values(row, facts),
                *(value for key, text in attributes for value in user_values({key: text})),
                *self._ids.mentioned(text for _, text in texts_of(content)),
            ]
            return masked_payload(content, row, spec, self.masker, known)
        except (
            Exception
        ):  # Whatever the cause: its traceback would stop the export and could quote the content.
            return Payload(withheld("masking_failed"))

    def _spec(self, row: dict[str, Any], facts: dict[str, Any]) -> ScenarioSpec:
        return self.contract.scenarios.get(facts["scenario"] or row["scenario"], _NO_SPEC)


def _barred(facts: dict[str, Any]) -> str | None:
    """A selection leaves these out, so the flag came later."""
    if facts["deleted_user_data"]:
        return "deleted_user_data"
    return "not_eval_eligible" if facts["eval_eligible"] is False else None


def _absence(row: dict[str, Any], facts: dict[str, Any]) -> str:
    """A summary whose content was never stored has not expired."""
    return "expired" if row["root_input_available"] or facts["trace_id"] is None else "missing_input"


def _each(rows: pa.Table) -> Iterator[dict[str, Any]]:
    return (row for batch in rows.to_batches(200) for row in batch.to_pylist())

"""Langfuse's JSON as rows of Langfuse's own tables, which are then read as a server's are."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec

from traceeval.errors import TraceevalError
from traceeval.sources.batches import LAST_YEAR
from traceeval.sources.files.downloads import plain
from traceeval.sources.files.otlp import Unreadable

TYPES = ("SPAN", "EVENT", "GENERATION")  # and more since, whose records all name their parent
# Members that hold records: in the web app's downloads, in a trace, and in a page of the API.
HOLDERS = ("trace", "traces", "observations", "scores", "data")
MAX_AMOUNT = 10**15
Row = dict[str, Any]

_encode = msgspec.json.Encoder(decimal_format="number").encode


class IsLangfuse(TraceevalError):
    """Raised by the reader of OTLP, for the caller to read the files as Langfuse's."""


class Record(msgspec.Struct, kw_only=True, rename=lambda name: name.replace("_", "")):
    """Its keys are folded, as the API writes them in camel case and the Python SDK partly in snake case."""

    id: str
    name: str | None = None
    environment: str | None = None
    updated_at: datetime | None = None


class Described(Record, kw_only=True):
    input: Any = None
    output: Any = None
    metadata: Any = None
    release: str | None = None
    version: str | None = None
    user_id: str | None = None
    session_id: str | None = None
    tags: list[str] | None = None


class Trace(Described, kw_only=True):
    timestamp: datetime


class Observation(Described, kw_only=True):
    trace_id: str | None
    type: str
    start_time: datetime
    end_time: datetime | None = None
    completion_start_time: datetime | None = None
    parent_observation_id: str | None = None
    is_root_observation: bool | None = None
    trace_name: str | None = None
    level: str | None = None
    status_message: str | None = None
    prompt_name: str | None = None
    prompt_version: int | None = None
    model: str | None = None
    model_parameters: Any = None
    provided_model_name: str | None = None
    usage_details: dict[str, Decimal | None] | None = None
    provided_usage_details: dict[str, Decimal | None] | None = None
    cost_details: dict[str, Decimal | None] | None = None
    provided_cost_details: dict[str, Decimal | None] | None = None
    usage: dict[str, Any] | None = None  # all that releases before 3 give
    total_cost: Decimal | None = None
    calculated_total_cost: Decimal | None = None


class Score(Record, kw_only=True):
    timestamp: datetime
    data_type: str
    trace_id: str | None = None
    observation_id: str | None = None
    value: float | None = None
    string_value: str | None = None


def is_langfuse(members: dict[str, Any]) -> bool:
    inside = members.get("observations")
    first = inside[0] if isinstance(inside, list) and inside else None
    return any(isinstance(each, dict) and _kind(_folded(each)) for each in (members, first))


def _folded(members: dict[str, Any]) -> dict[str, Any]:
    return {name.replace("_", "").lower(): value for name, value in members.items()}


def _kind(members: dict[str, Any]) -> type[Record] | None:
    keys = members.keys()
    if "parentobservationid" in keys or (
        keys >= {"traceid", "starttime"} and str(members.get("type")) in TYPES
    ):
        return Observation
    if keys >= {"id", "timestamp", "datatype", "source"}:
        return Score
    return (
        Trace if keys >= {"id", "timestamp"} and keys & {"observations", "htmlpath", "bookmarked"} else None
    )


class Download:
    """Turns documents into rows, and keeps what shows whether they are all there."""

    def __init__(self) -> None:
        self.skipped: Counter[str] = Counter()
        self.named: set[str] = set()
        """Observations that a trace gives only the id of."""
        self.present: set[str] = set()
        self.page_is_last: set[bool] = set()

    def rows(self, document: Any, within: str = "") -> Iterator[tuple[str, Row | Any]]:
        """Each row after its table's name; and after "", each document that is not Langfuse's."""
        if isinstance(document, list):
            for item in document:
                yield from self.rows(item, within)
        elif isinstance(document, str) and within == "observations":
            self.named.add(document)
        elif isinstance(document, str) and within == "scores":
            self.skipped["Langfuse scores left out because only their ids are in the files"] += 1
        elif not isinstance(document, dict):
            yield "", document
        else:
            members = _folded(document)
            held = [name for name in HOLDERS if isinstance(members.get(name), list | dict)]
            if kind := _kind(members):
                yield from self._row(kind, members, within)
            elif not held or "info" in members:  # MLflow's trace has `data` too
                yield "", document
                return
            elif isinstance(page := members.get("meta"), dict):
                page = _folded(page)
                self.page_is_last.add(
                    not page.get("cursor") and page.get("totalpages") in (0, page.get("page"))
                )
            if _states_latency(members):
                members["observations"] = _under_trace(members["observations"])
            for name in held:
                yield from self.rows(members[name], name)

    def _row(self, kind: type[Record], members: dict[str, Any], within: str) -> Iterator[tuple[str, Row]]:
        record = msgspec.convert(members, kind, strict=False)
        row = {name: _stored(name, value) for name, value in msgspec.structs.asdict(record).items()}
        # Of two copies with one time, as from a list and from a trace's own page, the fuller is the newer.
        row["event_ts"] = (row["updated_at"] or 0) + 1000 * sum(map(bool, row.values()))
        if isinstance(record, Trace):
            if within == "trace":  # the web app encodes these once more
                row |= {side: _unquoted(row[side]) for side in ("input", "output")}
            yield "traces", row
        elif not row["trace_id"]:
            self.skipped[f"Langfuse {kind.__name__.lower()}s left out because they belong to no trace"] += 1
        elif isinstance(record, Observation):
            self.present.add(record.id)
            is_v4 = not members.keys().isdisjoint(("tracename", "isrootobservation"))
            yield "events_full" if is_v4 else "observations", _observation(row, "usagedetails" in members)
        elif row["value"] is None and (not row["string_value"] or row["data_type"] == "NUMERIC"):
            self.skipped["Langfuse scores left out because they have no value"] += 1
        else:
            yield "scores", row


def _states_latency(members: dict[str, Any]) -> bool:
    """Whether this is a trace, or a download of one, with its latency and all its observations."""
    trace, inside = members.get("trace", members), members.get("observations")
    is_whole = isinstance(inside, list) and all(isinstance(each, dict) for each in inside)
    return is_whole and isinstance(trace, dict) and bool(trace.get("latency"))


def _under_trace(observations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Steps whose parent was not sent to Langfuse hang under the trace, which gives Langfuse's latency."""
    folded = list(map(_folded, observations))
    ids = {str(each.get("id")) for each in folded}
    tops = [each for each in folded if str(each.get("parentobservationid")) not in ids]
    if tops[1:] and all(each.get("parentobservationid") for each in tops):
        for each in tops:
            each["parentobservationid"] = None
    return folded


def _observation(row: Row, has_details: bool) -> Row:
    """With the columns of both versions' tables."""
    if not has_details and (usage := row["usage"]) and usage.get("unit") in (None, "TOKENS"):
        counts = {name: usage[name] for name in ("input", "output", "total") if usage.get(name)}
        row["usage_details"] = _stored("usage_details", msgspec.convert(counts, dict[str, Decimal]))
    if not row["cost_details"] and (total := row["total_cost"] or row["calculated_total_cost"]):
        row["cost_details"] = {"total": total}
    return row | {
        "provided_model_name": row["provided_model_name"] or row["model"],
        "span_id": row["id"],
        "parent_span_id": row["parent_observation_id"],
        "is_app_root": int(bool(row["is_root_observation"])),
        "metadata_names": list(row["metadata"]),
        "metadata_values": list(row["metadata"].values()),
    }


def _stored(name: str, value: Any) -> Any:
    """A member as its column holds it."""
    if name == "metadata":
        with suppress(msgspec.DecodeError):
            value = msgspec.json.decode(value) if isinstance(value, str) else value
        members = value if isinstance(value, dict) else {"metadata": value}
        return {key: _text(member) for key, member in members.items() if member is not None}
    if value is None:
        return None
    if name.endswith("_details"):
        stored = int if "usage" in name else Decimal
        return {key: stored(_amount(amount)) for key, amount in value.items() if amount is not None}
    if isinstance(value, datetime):
        if value.year > LAST_YEAR:
            raise Unreadable(f"`{name}` lies after the year {LAST_YEAR}. Correct or remove the record")
        return plain.nanoseconds(value)
    if name in ("input", "output", "prompt_version", "model_parameters"):
        return _text(value)
    return _amount(value) if isinstance(value, Decimal) else value


def _amount(amount: Decimal) -> Decimal:
    if not amount.is_finite() or amount.copy_abs() >= MAX_AMOUNT:
        raise Unreadable("a count or cost is no number, or too large. Correct or remove the record")
    return round(amount, 12)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else _encode(value).decode()


def _unquoted(text: str | None) -> str | None:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(text or "null", type=str | None)
    return text

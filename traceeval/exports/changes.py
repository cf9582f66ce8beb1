"""Which traces differ between two registries, and why."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import ibis
import ibis.expr.types as ir
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from traceeval.common.window import nanoseconds
from traceeval.common.wording import counted
from traceeval.contracts.model import Contract
from traceeval.contracts.selection import WINDOW_STEP, steps
from traceeval.display.results import format_cell
from traceeval.exports.folder import Export
from traceeval.exports.records import CONTENT, json_line
from traceeval.exports.withholding import DELETED
from traceeval.snapshots.data import rows_by_id
from traceeval.sources.batches import Scan

_MONEY = ("total_cost_usd", "billed_cost_usd", "estimated_cost_usd")
_TELLING = ("span_count", "input_tokens", "output_tokens", *_MONEY)
# These follow from the contract and from the other traces.
_DERIVED = ("trace_id", "cost_usd", "stratum", "sampled", "weight")
# A placeholder's number depends on the other traces of the export.
_NUMBER = r"_\d+>( \(\d+\))?"
SHOWN_ROWS = 10
WORDS = {
    "went": "went",
    "came": "came",
    "changed": "changed",
    "sampled": "entered the sample",
    "unsampled": "left the sample",
}


class Change(NamedTuple):
    trace_id: str
    change: str
    """came, went, changed, sampled or unsampled."""
    why: str


@dataclass(frozen=True)
class Side:
    contract: Contract
    registry: pa.Table
    rows: ir.Table
    """The whole window where a source is at hand, else the registry again."""
    has_source: bool
    export: Export | None = None


def trace_changes(old: Side, new: Side) -> list[Change]:
    was, now = (side.registry["trace_id"].combine_chunks() for side in (old, new))
    stayed = pc.is_in(was, now)
    before, after = old.registry.filter(stayed), new.registry.take(pc.index_in(was.filter(stayed), now))
    # What is left of an erased trace depends on whether the source still had it.
    is_erased = pc.and_(before[DELETED], after[DELETED]).fill_null(False)
    changed = dict(_changed_rows(*(rows.filter(pc.invert(is_erased)) for rows in (before, after))))
    if old.export and new.export:
        for trace_id, why in _changed_content(old.export, new.export):
            changed[trace_id] = f"{changed[trace_id]}; {why}" if trace_id in changed else why
    redrawn = after.filter(pc.not_equal(before["sampled"], after["sampled"])).select(["trace_id", "sampled"])
    drawn_why = "its stratum has other candidates" if _same_sampling(old, new) else "the sampling differs"
    return [
        *(
            Change(trace_id, "went", why)
            for trace_id, why in _went(old, new, old.registry.filter(pc.invert(stayed)))
        ),
        *(
            Change(trace_id, "came", why)
            for trace_id, why in _came(old, new, now.filter(pc.invert(pc.is_in(now, was))))
        ),
        *(Change(trace_id, "changed", why) for trace_id, why in sorted(changed.items())),
        *(
            Change(row["trace_id"], "sampled" if row["sampled"] else "unsampled", drawn_why)
            for row in redrawn.to_pylist()
        ),
    ]


def _other_contract(old: Side, new: Side) -> bool:
    return old.contract.filter_sha256 != new.contract.filter_sha256


def _same_sampling(old: Side, new: Side) -> bool:
    return old.contract.meaning().get("sampling") == new.contract.meaning().get("sampling")


def _verdicts(contract: Contract, rows: ir.Table, trace_ids: list[str]) -> list[dict[str, Any]]:
    """Each trace's figures, and the first of the contract's rules that it fails."""
    tested = {*contract.labels, *(rule.column for rule in contract.rules.all_rules())}
    if not trace_ids or tested - set(rows.columns):
        return [dict.fromkeys(("trace_id", "fails"))] * len(trace_ids)
    window = Scan(nanoseconds(contract.window.since), nanoseconds(contract.window.until))
    cases = [(~step.passes, step.name) for step in steps(contract, rows)]
    fails = ibis.cases((~window.covers(rows.started_at), WINDOW_STEP), *cases, else_="")
    return rows_by_id(rows, trace_ids, *_TELLING, fails=fails).to_pylist()


def _went(old: Side, new: Side, gone: pa.Table) -> Iterator[tuple[str, str]]:
    trace_ids = gone["trace_id"].to_pylist()
    by_rule = _verdicts(new.contract, old.rows, trace_ids if _other_contract(old, new) else [])
    in_source = _verdicts(new.contract, new.rows, trace_ids if new.has_source else [])
    for place, was in enumerate(gone.select(["trace_id", *_TELLING]).to_pylist()):
        if by_rule and by_rule[place]["fails"]:
            why = f"fails {by_rule[place]['fails']}"
        elif not in_source:
            why = "its recorded values pass both contracts, so the source had changed or expired"
        elif in_source[place]["trace_id"] is None:
            why = "expired: it is no longer in the source's window"
        else:
            why = "; ".join([f"now fails {in_source[place]['fails']}", *_causes(was, in_source[place])])
        yield was["trace_id"], why


def _came(old: Side, new: Side, came: pa.Array) -> Iterator[tuple[str, str]]:
    trace_ids = came.to_pylist()
    by_rule = _verdicts(old.contract, new.rows, trace_ids if _other_contract(old, new) else [])
    sides = [side.export.manifest for side in (old, new) if side.export]
    why = "late spans or another price: it was absent before, or failed a rule"
    for name, what in (("pricing_sha256", "another price table"), ("mapping_sha256", "another mapping")):
        if len(sides) == 2 and sides[0].get(name) != sides[1].get(name):
            why = f"{what}, or late spans"
    for place, trace_id in enumerate(trace_ids):
        yield trace_id, f"failed {by_rule[place]['fails']}" if by_rule and by_rule[place]["fails"] else why


def _causes(was: dict[str, Any], now: dict[str, Any]) -> list[str]:
    spans = was["span_count"] or 0, now["span_count"] or 0
    if spans[0] != spans[1]:
        return [
            f"{'late spans' if spans[0] < spans[1] else 'expired spans'}: {spans[0]:,} then, {spans[1]:,} now"
        ]
    same_usage = all(was[name] == now[name] for name in ("input_tokens", "output_tokens"))
    return [
        f"{'another price' if same_usage else 'other usage'}: {name} was {format_cell(was[name])} "
        f"and is {format_cell(now[name])}"
        for name in _MONEY
        if was[name] != now[name]
    ][:1]


def _changed_rows(before: pa.Table, after: pa.Table) -> Iterator[tuple[str, str]]:
    names = [name for name in before.column_names if name in after.column_names and name not in _DERIVED]
    differs = pa.table({name: _differs(before[name], after[name]) for name in names})
    anything = pa.repeat(False, len(before))
    for column in differs.columns:
        anything = pc.or_(anything, column)
    tables = (table.filter(anything).to_pylist() for table in (before, after, differs))
    for was, now, marks in zip(*tables, strict=True):
        columns = ", ".join(name for name in names if marks[name])
        why = "; ".join([*_causes(was, now), f"differs in {columns}"])
        yield was["trace_id"], "now marked deleted or forgotten" if now[DELETED] else why


def _differs(was: pa.ChunkedArray, now: pa.ChunkedArray) -> pa.ChunkedArray:
    def comparable(values: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_list(values.type):
            values = pc.binary_join(values.cast(pa.list_(pa.string())), "\n")
        is_text = pa.types.is_string(values.type)
        return pc.replace_substring_regex(values, _NUMBER, ">") if is_text else values

    if pa.types.is_string(was.type) != pa.types.is_string(now.type):  # a label has taken a column's place
        was, now = was.cast(pa.string()), now.cast(pa.string())
    unequal = pc.not_equal(comparable(was), comparable(now))
    return pc.coalesce(unequal, pc.not_equal(was.is_null(), now.is_null()))


def _changed_content(old: Export, new: Export) -> Iterator[tuple[str, str]]:
    recorded = dict(_digests(old.stream()))
    for trace_id, (reason, digest) in _digests(new.stream()):
        old_reason, old_digest = recorded.get(trace_id, (reason, digest))
        if old_reason != reason:
            lost = "expired content: " if reason in ("expired", "missing_input", "missing_output") else ""
            yield trace_id, f"{lost}its payload was {old_reason} and is {reason}"
        elif old_digest != digest:
            yield trace_id, "its content differs"


def _digests(records: Iterable[dict[str, Any]]) -> Iterator[tuple[str, tuple[str, bytes]]]:
    for record in records:
        content = json_line([record.get(name) for name in CONTENT])
        digest = hashlib.sha256(re.sub(rb"(?<=_ID)_\d+>", b">", content)).digest()
        yield record["trace_id"], (record["payload_reason"] or "complete", digest)


def by_cause(changes: Iterable[Change]) -> pd.DataFrame:
    """A row for the traces that share a change and a cause, the largest group first."""
    groups: dict[tuple[str, str], list[str]] = {}
    for trace_id, change, why in changes:
        # A trace's own figures follow a colon, and its columns follow from any cause before them.
        cause = re.sub(r": [^;]*|; differs in [^;]*", "", why)
        groups.setdefault((cause, change), []).append(trace_id)
    rows = [(*group, len(trace_ids), trace_ids[0]) for group, trace_ids in groups.items()]
    rows.sort(key=lambda row: (row[1] in ("sampled", "unsampled"), -row[2]))
    return pd.DataFrame(rows, columns=["cause", "change", "traces", "first_trace_id"])


def commonest(groups: pd.DataFrame) -> list[str]:
    """The largest of those groups in words, if there is one."""
    return [
        f"{row.cause} ({counted(row.traces, 'trace')} {WORDS[row.change]})" for row in groups[:1].itertuples()
    ]


def not_shown(groups: pd.DataFrame) -> list[str]:
    rest = groups.traces[SHOWN_ROWS:]
    more = f"{counted(len(rest), 'more cause')}, with {counted(rest.sum(), 'trace')}. " if len(rest) else ""
    return [f"{more}--format csv or .to_pandas() lists every trace."] if len(groups) else []

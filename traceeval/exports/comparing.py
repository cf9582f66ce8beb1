"""`diff`: how two exports or contracts differ, by rule, stratum and trace."""

from collections.abc import Collection, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from traceeval.common.disk import typed_path
from traceeval.common.documents import canonical_json, plain_decimal
from traceeval.common.wording import counted, listed
from traceeval.contracts.model import Contract
from traceeval.contracts.selection import Selection
from traceeval.display.results import Result, masked
from traceeval.errors import TraceevalError
from traceeval.exports import folder
from traceeval.exports.building import Plan
from traceeval.exports.changes import SHOWN_ROWS, Change, Side, by_cause, commonest, not_shown, trace_changes
from traceeval.exports.folder import Export
from traceeval.exports.manifest import CAUSE, by_stratum
from traceeval.exports.recipe import Recipe, SourceLike, named_source
from traceeval.exports.verifying import check_files, check_registry, stored_side

Compared = Export | Contract | str | Path
_SETTINGS = ("counting_revision", "span_margin", "mapping_sha256", "pricing_sha256", "masking_dependencies")
_COLUMNS = ["kind", "name", "trace_id", "a", "b", "why"]
_SELECT_NOTHING = ("selection_id", "scenarios.", "require_complete")
_STATES = {
    "went": ("in", "out"),
    "came": ("out", "in"),
    "changed": ("in", "changed"),
    "sampled": ("not sampled", "sampled"),
    "unsampled": ("sampled", "not sampled"),
}


class Diff(Result):
    """A row for each rule, setting, stratum and trace that differs. `.same` is true when there is none."""

    def __init__(
        self, title: str, lines: list[dict[str, Any]], notes: list[str], changes: Collection[Change] = ()
    ) -> None:
        self.same = not (lines or changes)
        groups, strata = by_cause(changes), [line for line in lines if line["kind"] == "stratum"]
        stated = [line for line in lines if line["kind"] != "stratum"]
        self._shown = [
            _trace(row.first_trace_id, row.change, row.cause) | {"name": counted(row.traces, "trace")}
            for row in groups[:SHOWN_ROWS].itertuples()
        ] + [*stated, *strata[:SHOWN_ROWS]]
        names = [line["name"] for line in stated if not line["name"].startswith(_SELECT_NOTHING)]
        if changes:
            title += (
                f". {CAUSE} {f'a and b differ in {listed(names, 3)}' if names else commonest(groups)[0]}."
            )
        more = [f"{len(strata) - SHOWN_ROWS:,} more strata differ."] if strata[SHOWN_ROWS:] else []
        rows = pd.DataFrame(lines + [_trace(*change) for change in changes], columns=_COLUMNS)
        super().__init__(title, masked(rows), notes + more + not_shown(groups))

    def readable(self) -> pd.DataFrame:
        """Traces that share a cause make one row, which names the first."""
        return pd.DataFrame(self._shown, columns=_COLUMNS).fillna("")


def _trace(trace_id: str, change: str, why: str) -> dict[str, Any]:
    in_a, in_b = _STATES[change]
    return {"kind": "trace", "trace_id": trace_id, "a": in_a, "b": in_b, "why": why}


class _Opened(NamedTuple):
    contract: Contract
    side: Side | None = None
    manifest: dict[str, Any] | None = None


def diff(a: Compared, b: Compared, source: SourceLike = None, *, contracts: str | Path | None = None) -> Diff:
    """How two exports or contracts differ, by rule, stratum and trace.

    Args:
        a: An export or a contract, or the path of one.
        b: Another.
        source: As for `connect`. With none, a contract is compared by its rules alone.
        contracts: Where a contract's price table and masking policy are sought, if not beside its file.

    Examples:
        >>> name = "eval-support-rag-slow-v1"
        >>> te.diff(f"exports/{name}", f"contracts/{name}.yml", "traces").same
        True
    """
    old, new = (_open(each, source, contracts) for each in (a, b))
    lines = list(_differing("rule", _rules(old.contract), _rules(new.contract)))
    title = f"a: {old.contract.selection_id}, b: {new.contract.selection_id}"
    if not (old.side and new.side and old.manifest and new.manifest):
        return Diff(
            title, lines, ["Only the rules were compared. Give a source to compare traces and strata."]
        )

    manifests = [{"counting_revision": 1} | each for each in (old.manifest, new.manifest)]
    shared = [name for name in _SETTINGS if all(name in each for each in manifests)]
    settings = [dict(_flat({name: each[name] for name in shared})) for each in manifests]
    lines += _differing("setting", *settings)
    lines += _differing("stratum", by_stratum(old.manifest["strata"]), by_stratum(new.manifest["strata"]))
    changes = trace_changes(old.side, new.side)
    went, came = (sum(change.change == kind for change in changes) for kind in ("went", "came"))
    counts = f"Traces in both: {len(old.side.registry) - went:,}. Only in a: {went:,}. Only in b: {came:,}."
    return Diff(title, lines, [counts] if lines or changes else [counts, "Nothing differs."], changes)


def _open(given: Compared, source: SourceLike, contracts: str | Path | None) -> _Opened:
    if isinstance(given, Export) or (not isinstance(given, Contract) and typed_path(given).is_dir()):
        export = Export(given)
        if failures := check_registry(export) + check_files(export, only=[folder.REGISTRY])[0]:
            raise TraceevalError(f"{export.path} is damaged. {failures[0]}")
        return _Opened(export.contract, stored_side(export), export.manifest)
    recipe = Recipe.of(given, contracts)
    if not (source := named_source(source)):
        return _Opened(recipe.contract)
    snapshot = recipe.snapshot(source)
    plan = Plan.of(recipe, Selection(recipe.contract, snapshot))
    return _Opened(recipe.contract, Side(recipe.contract, plan.registry, snapshot.rows, True), plan.manifest)


def _rules(contract: Contract) -> dict[str, str]:
    """The contract's meaning, in the spellings that people write."""
    where = contract.rules.written()
    branches = {f"where.any_of: {spelled(branch)}": "yes" for branch in where.pop("any_of", [])}
    said = contract.meaning() | {"where": where, "cost_states": contract.cost_states}
    return dict(_flat(said)) | branches


def _flat(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", spelled(value) or "yes"


def spelled(value: Any) -> str:
    """A value of a contract, exactly."""
    if isinstance(value, dict):
        return "; ".join(f"{name} {spelled(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(spelled, value))
    if isinstance(value, Decimal):
        return plain_decimal(value)
    return value if isinstance(value, str) else canonical_json(value)


def _differing(kind: str, a: dict[str, str], b: dict[str, str]) -> Iterator[dict[str, Any]]:
    for name in a | b:
        if a.get(name) != b.get(name):
            yield {"kind": kind, "name": name, "a": a.get(name), "b": b.get(name)}

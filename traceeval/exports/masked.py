"""The values that an export hides most often. They are personal data, so nothing here writes a file."""

from collections import Counter, defaultdict
from pathlib import Path

import pandas as pd

from traceeval.api.source import connect
from traceeval.contracts.model import Contract
from traceeval.contracts.selection import Selection
from traceeval.errors import TraceevalError
from traceeval.exports import building
from traceeval.exports.fetching import Fetch
from traceeval.exports.folder import Export
from traceeval.exports.recipe import Recipe, SourceLike

_NEVER_KEPT = ("USER_ID", "SESSION_ID", "ATTACHMENT", "DROPPED")
_TOO_DANGEROUS = ("SECRET", "CARD")


def masked_values(
    contract: Contract | Export | str | Path,
    source: SourceLike = None,
    *,
    top: int = 50,
    contracts: str | Path | None = None,
) -> pd.DataFrame:
    """The commonest values that a contract's records hide, unmasked, from which to choose `keep_values`.

    Args:
        contract: A contract, an export, or the path of either.
        source: As for `connect`.
        top: How many values to list.
        contracts: Where its price table and masking policy are sought, if they are not beside its file.

    Examples:
        >>> list(te.masked_values("contracts/eval-support-rag-slow-v1.yml", "traces"))
        ['kind', 'value', 'records', 'users']
    """
    if top < 1:
        raise TraceevalError(f"`top` is {top}. Give the number of values to list, 1 or more.")
    recipe, source = Recipe.of(contract, contracts), connect(source)
    selection = Selection(recipe.contract, recipe.snapshot(source))
    selection.require_traces()
    plan = building.Plan.of(recipe, selection)
    registry = building.flagged_registry(plan, source)
    fetch = Fetch(recipe.contract, registry, plan.snapshot, plan.masker, plan.labels)
    user_ids = fetch.facts["user_id"].to_pylist()

    records: Counter[tuple[str, str]] = Counter()
    users: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for place, payload in fetch.payloads():
        for found in (each for each in payload.replaced if each[0] not in _NEVER_KEPT):
            records[found] += 1
            users[found] |= {user_ids[place]} - {None}
    commonest = sorted(records, key=lambda found: (-records[found], -len(users[found]), found))[:top]
    lines = [(found[0], _shown(*found), records[found], len(users[found]) or None) for found in commonest]
    return pd.DataFrame(lines, columns=["kind", "value", "records", "users"]).astype({"users": "Int64"})


def _shown(kind: str, value: str) -> str:
    return f"{value[: min(6, len(value) // 3)]}…" if kind in _TOO_DANGEROUS else value

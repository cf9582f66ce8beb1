"""Saving a contract as the next version, and checking that no saved version was edited."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from traceeval.common import documents, versions
from traceeval.common.disk import write_text
from traceeval.contracts.model import SCHEMA_FILE, Contract, json_schema, load_contract
from traceeval.display.results import Result
from traceeval.errors import TraceevalError

EDITOR_HINT = f"# yaml-language-server: $schema={SCHEMA_FILE}\n"


@dataclass(frozen=True)
class Saved:
    path: Path
    is_new: bool
    difference: str
    """From the version before, as a unified diff without the evidence."""

    def __repr__(self) -> str:
        if not self.is_new:
            return f"{self.path} has the same meaning, so there is no new version."
        return f"Saved {self.path}.\n{self.difference}".rstrip()


def save(contract: Contract, folder: Path) -> Saved:
    name, asked = versions.split_version(contract.selection_id)
    with versions.exclusively(folder):
        latest = versions.latest_version(folder, name)
        before = None
        for number in range(latest, 0, -1):
            if (path := folder / f"{name}-v{number}.yml").exists():
                earlier = load_contract(path)
                if earlier.meaning() == contract.meaning() | {"selection_id": path.stem}:
                    return Saved(versions.lock(folder, path.name), is_new=False, difference="")
                before = before or earlier
        contract = contract.changed(selection_id=f"{name}-v{max(latest + 1, asked or 0)}")
        path = versions.publish(folder, f"{contract.selection_id}.yml", EDITOR_HINT + contract.to_yaml())
        if not (folder / SCHEMA_FILE).exists():
            write_text(folder / SCHEMA_FILE, json_schema())
    return Saved(path, is_new=True, difference=difference(before, contract) if before else "")


def difference(before: Contract, after: Contract) -> str:
    def lines(contract: Contract) -> list[str]:
        return contract.changed(evidence=None).to_yaml().splitlines()[1:]

    changes = difflib.unified_diff(
        lines(before), lines(after), before.selection_id, after.selection_id, n=1, lineterm=""
    )
    return "\n".join(changes)


class Check(Result):
    def __init__(self, folder: Path, problems: dict[str, str], unlocked: list[str]) -> None:
        rows = pd.DataFrame({"file": list(problems), "ok": [not problem for problem in problems.values()]})
        self.problems = [problem for problem in problems.values() if problem]
        self.ok = not self.problems
        notes = [f"Not published yet, so free to change: {', '.join(unlocked)}."] if unlocked else []
        notes += [] if problems else ["It holds no contract yet."]
        super().__init__(f"Contracts in {folder}", rows, self.problems + notes)


def check(folder: str | Path = "contracts") -> Check:
    """Whether every file in the contracts folder is valid, and no published version was edited or removed."""
    from traceeval.masking import check_policy
    from traceeval.pricing import check_prices
    from traceeval.sampler import check_sampler

    folder = Path(folder)
    if not folder.is_dir():
        raise TraceevalError(f"{folder} is not a folder. Give the folder that holds the contracts.")
    if (folder / "contracts").is_dir() and not versions.read_lock(folder):  # a workspace
        folder /= "contracts"
    checkers: dict[str, Callable[[Path], object]] = {
        "": _check_contract,
        "pricing": check_prices,
        "redaction": check_policy,
        "sampler": check_sampler,
    }
    locked = versions.read_lock(folder)
    problems = {name: f"{folder / name} was published and is gone. Restore it." for name in locked}
    for subfolder, checker in checkers.items():
        for path in sorted((folder / subfolder).glob("[!.]*.y*ml")):
            try:
                versions.refuse_edited(path, folder)
                checker(path)
                problem = ""
            except TraceevalError as error:
                problem = str(error)
            problems[path.relative_to(folder).as_posix()] = problem
    return Check(folder, dict(sorted(problems.items())), sorted(problems.keys() - locked.keys()))


def _check_contract(path: Path) -> None:
    from traceeval.contracts.selection import prices_for
    from traceeval.masking import load_masker

    contract = documents.load(Contract, path)
    if contract.selection_id != path.stem or versions.split_version(path.stem)[1] is None:
        raise TraceevalError(f"{path}: the file must be named after its `selection_id`, which ends in -v<N>.")
    prices_for(contract, [path.parent])
    load_masker(contract.payload_policy_version, path.parent)

"""`check`: every file in a contracts folder is valid, and no published version was edited."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd

from traceeval.common import documents, versions
from traceeval.common.workspace import HERE, Workspace
from traceeval.contracts.model import Contract
from traceeval.display.results import Result
from traceeval.errors import TraceevalError
from traceeval.masking import check_policy, load_masker
from traceeval.pricing import check_prices
from traceeval.tail_policy.contract import check_sampler


class Check(Result):
    def __init__(self, folder: Path, problems: dict[str, str], unlocked: list[str]) -> None:
        rows = pd.DataFrame({"file": list(problems), "ok": [not problem for problem in problems.values()]})
        self.problems = [problem for problem in problems.values() if problem]
        self.ok = not self.problems
        notes = [f"Not published yet, so free to change: {', '.join(unlocked)}."] if unlocked else []
        notes += [] if problems else ["It holds no contract yet."]
        super().__init__(f"Contracts in {folder}", rows, self.problems + notes)


def check(folder: str | Path = HERE.contracts) -> Check:
    """Whether every file in a contracts folder is valid, and no published version was edited or removed.

    Args:
        folder: The contracts folder, or the workspace that holds it.

    Examples:
        >>> te.check().ok
        True
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise TraceevalError(f"{folder} is not a folder. Give the folder that holds the contracts.")
    if Workspace(folder).contracts.is_dir() and not versions.read_lock(folder):
        folder = Workspace(folder).contracts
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
    contract = documents.load(Contract, path)
    if contract.selection_id != path.stem or versions.split_version(path.stem)[1] is None:
        raise TraceevalError(f"{path}: the file must be named after its `selection_id`, which ends in -v<N>.")
    contract.prices(path.parent)
    contract.pinned_columns(path.parent)
    load_masker(contract.payload_policy_version, path.parent)

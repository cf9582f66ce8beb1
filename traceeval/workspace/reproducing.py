"""`reproduce`: each contract's export is made again and compared with its recorded manifest."""

import re
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

from traceeval import exports
from traceeval.api.source import connect
from traceeval.common import documents, versions
from traceeval.common.disk import write_text
from traceeval.common.progress import progress
from traceeval.common.workspace import HERE
from traceeval.contracts.model import Contract
from traceeval.display.results import Result, mask_texts
from traceeval.errors import CheckFailed, TraceevalError
from traceeval.exports.folder import MANIFEST, read_json
from traceeval.exports.manifest import Manifest, compare_manifests, manifest_path
from traceeval.exports.recipe import Recipe
from traceeval.sources.locations import password_in
from traceeval.workspace.folder import record_manifest
from traceeval.workspace.retiring import check_kept, kept_export
from traceeval.workspace.running import run_notebook

SAME, RECORDED, RETIRED, FAILED, ERROR = "reproduced", "recorded", "retired", "failed", "could not run"


@dataclass
class Rerun:
    name: str
    verdict: str
    messages: list[str] = field(default_factory=list)
    traces: int | None = None
    seconds: float = 0


class Reproduction(Result):
    """One row per contract. `exit_code` is 1 if any failed, else 2 if any could not run."""

    def __init__(self, reruns: list[Rerun], out: Path) -> None:
        self.reruns = reruns
        verdicts = [rerun.verdict for rerun in reruns]
        self.exit_code = 1 if FAILED in verdicts else 2 if ERROR in verdicts else 0
        self.ok = not self.exit_code
        lines = [(rerun.name, rerun.verdict, rerun.traces) for rerun in reruns]
        rows = pd.DataFrame(lines, columns=["contract", "verdict", "traces"])
        notes = [
            line
            for rerun in reruns
            for text in rerun.messages
            for line in f"{rerun.name}: {text}".splitlines()
        ]
        held = sum(verdict not in (FAILED, ERROR) for verdict in verdicts)
        super().__init__(
            f"{held} of {len(reruns)} contracts hold; executed notebooks are in {out}", rows, notes
        )

    def to_junit(self) -> str:
        verdicts = [rerun.verdict for rerun in self.reruns]
        counts = {"tests": len(verdicts), "failures": verdicts.count(FAILED), "errors": verdicts.count(ERROR)}
        root = ElementTree.Element("testsuites", {name: str(count) for name, count in counts.items()})
        suite = ElementTree.SubElement(root, "testsuite", root.attrib, name="traceeval reproduce")
        for rerun in self.reruns:
            name, *messages = map(_xml_text, [rerun.name, *mask_texts(rerun.messages)])
            case = ElementTree.SubElement(
                suite, "testcase", classname="contracts", name=name, time=f"{rerun.seconds:.1f}"
            )
            if tag := {FAILED: "failure", ERROR: "error"}.get(rerun.verdict):
                ElementTree.SubElement(case, tag, message=messages[0].partition("\n")[0]).text = "\n".join(
                    messages
                )
            elif messages:
                ElementTree.SubElement(case, "system-out").text = "\n".join(messages)
        ElementTree.indent(root)
        return ElementTree.tostring(root, encoding="utf-8", xml_declaration=True).decode() + "\n"


def _xml_text(text: str) -> str:
    return re.sub(r"[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", " ", text)


def reproduce(
    contracts: str | Path | Iterable[str | Path] = (),
    source: str | Path | None = None,
    *,
    record: bool = False,
    accept_difference: bool = False,
    junit: str | Path | None = None,
    out: str | Path = "runs",
    folder: str | Path = HERE.contracts,
    config: str | Path | None = None,
) -> Reproduction:
    """Rerun the export notebook for each contract, and compare the result with its recorded manifest.

    Of a retired contract, it checks the kept export.

    Args:
        contracts: Contracts' files, or folders of them. By default all in `folder`.
        source: As for `connect`.
        record: Write the manifest of a contract that has none. One that exists is never replaced.
        accept_difference: With `record`, also write one that differs from the contract's evidence.
        junit: A file for a JUnit report.
        out: The folder for the executed notebooks.
        folder: The contracts folder.
        config: The team's settings, if not traceeval.yml.

    Examples:
        >>> te.reproduce("contracts/eval-support-rag-slow-v1.yml", source="traces").ok
        True
    """
    folder, out = Path(folder), Path(out)
    given = [contracts] if isinstance(contracts, str | Path) else contracts
    paths = [each for path in map(Path, given) for each in _contracts_at(path)] or _contracts_at(folder)
    if accept_difference and not record:
        raise TraceevalError("--accept-difference goes with --record, once the old manifest is deleted.")
    traces = cache(lambda: connect(source, config=config))  # a retired contract needs none

    def run(contract: Path, export: Path, is_recorded: bool) -> None:
        if accept_difference and not is_recorded:
            exports.export(contract, traces(), export, contracts=folder, accept_difference=True)
            return
        safe_name = traces().location.name
        given: dict[str, object] = {
            "source": source and safe_name,
            "contract": contract,
            "out": export,
            "config": config,
        }
        executed = out / f"{export.name}.ipynb"
        given |= {"contracts": folder, "examples": 0}  # CI keeps the notebook, so it gets no content
        run_notebook("export", executed, given, password=password_in(str(source)))

    if junit:
        Path(junit).unlink(missing_ok=True)  # or an interrupted run would leave the last one's verdict
    reruns = []
    for path in progress(paths, "Reproducing", " contracts"):
        started = time.monotonic()
        try:
            rerun = _rerun(path, run, record, out, folder)
        except TraceevalError as error:
            rerun = Rerun(path.stem, FAILED if isinstance(error, CheckFailed) else ERROR, [str(error)])
        rerun.seconds = time.monotonic() - started
        reruns.append(rerun)
    result = Reproduction(reruns, out)
    if junit:
        write_text(Path(junit), result.to_junit())
    return result


def _contracts_at(path: Path) -> list[Path]:
    """A file, or a folder's contracts together with those that only a recorded manifest is left of."""
    if path.is_file():
        return [path]
    recorded = {each.stem: path / f"{each.stem}.yml" for each in path.glob("manifests/*.json")}
    found = recorded | {each.stem: each for each in path.glob("[!.]*.y*ml")}
    if not found:
        raise TraceevalError(f"There is no contract at {path}. Give a contract's file, or a folder of them.")
    return sorted(found.values())


def _rerun(
    path: Path, run: Callable[[Path, Path, bool], None], record: bool, out: Path, folder: Path
) -> Rerun:
    if not path.exists():
        raise CheckFailed(f"{path} has a recorded manifest and is gone. Restore it.")
    name = documents.load(Contract, path).selection_id
    try:
        versions.refuse_edited(path, path.parent)
    except TraceevalError as error:
        raise CheckFailed(str(error)) from None
    places = [manifest_path(each, name) for each in (path.parent, folder)]
    if kept := next((place for place in places if place.exists()), None):
        recorded = read_json(kept)
        documents.validate(Manifest, recorded, str(kept))
    elif not record:
        raise CheckFailed(
            f"It has no recorded manifest. Run `traceeval reproduce --record`, and commit {places[0]}."
        )
    if kept and (retired := kept_export(path.parent, name)):
        if not retired.is_dir():
            raise CheckFailed(f"It is retired, and its kept export {retired} is not there. Restore it.")
        failures = check_kept(Recipe.of(path, folder), retired)
        return Rerun(name, FAILED if failures else RETIRED, failures, recorded["trace_count"])

    # The records are not kept: CI publishes this folder more widely than a dataset should go.
    with tempfile.TemporaryDirectory(prefix="traceeval-") as scratch:
        export = Path(scratch, name)
        run(path, export, bool(kept))
        fresh = read_json(export / MANIFEST)
        write_text(out / f"{name}.manifest.json", (export / MANIFEST).read_text(encoding="utf-8"))
        if not kept:
            return Rerun(
                name, RECORDED, [f"Commit {record_manifest(path.parent, export)}."], fresh["trace_count"]
            )
    failures, differences = compare_manifests(recorded, fresh)
    return Rerun(name, FAILED if failures else SAME, failures + differences, fresh["trace_count"])

"""`review`: from a contract and its export to files."""

import os
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from traceeval import exports
from traceeval.api.source import Source, connect
from traceeval.common.disk import typed_path
from traceeval.common.workspace import HERE
from traceeval.contracts.model import DEFAULT_POLICY, Contract
from traceeval.display.hiding import mask_texts, masked_by, team_masker
from traceeval.errors import TraceevalError
from traceeval.exports.building import Recipe, as_recorded
from traceeval.exports.folder import CONTRACT
from traceeval.reviews import audit, findings, pages
from traceeval.reviews.change import change
from traceeval.reviews.folder import HTML, MARKDOWN, write
from traceeval.reviews.opening import opening
from traceeval.reviews.pictures import Block, Picture
from traceeval.reviews.subject import Subject, without_folders
from traceeval.reviews.verdict import FAILED, PASSED, judge
from traceeval.sources.keyed import TableLike


@dataclass(frozen=True)
class Review:
    """The files that `review` wrote."""

    markdown: Path
    html: Path
    failures: list[str]
    """Why the export does not verify. The review says so too."""
    notes: list[str]

    def __repr__(self) -> str:
        return "\n".join([f"Wrote {self.markdown} and {self.html}.", *self.notes])


def review(
    contract: Contract | str | Path,
    source: Source | str | Path | None = None,
    *,
    export: exports.Export | str | Path | None = None,
    scores: TableLike | Sequence[TableLike] = (),
    out: str | Path | None = None,
    config: str | Path | None = None,
) -> Review:
    """Write review.md with its charts, and review.html. They take in the folder's commentary.md.

    Args:
        contract: A contract, or its path.
        source: As for `connect`. With an `export`, only a source that is given is read.
        export: The export to describe. By default exports/<selection_id>, and else a trial one.
        scores: Labels or eval results on the export, as for `Export.scores`: one file or a list.
        out: The folder. By default reviews/<selection_id>.
        config: The team's settings, if not traceeval.yml.

    Examples:
        >>> te.review("contracts/eval-support-rag-slow-v1.yml", "traces", out="reviews/mine").html.name
        'review.html'
    """
    recipe = Recipe.of(contract, None)
    loaded, contracts = recipe.contract, recipe.folders[0]
    masker = team_masker() if loaded.payload_policy_version == DEFAULT_POLICY else recipe.masker()
    target = typed_path(out or HERE.root / "reviews" / loaded.selection_id)
    commentary = pages.commentary(target)
    traces = connect(source, config=config) if source or config or not export else None
    usual = HERE.exports / loaded.selection_id
    real = export or (usual if any(usual.glob("*")) else None)
    with tempfile.TemporaryDirectory(prefix="traceeval-") as scratch:
        if real:
            made = exports.Export(real)
        else:  # the verdict tells of any difference
            made = exports.export(contract, traces, Path(scratch, "export"), accept_difference=True)
        if made.manifest["filter_sha256"] != loaded.filter_sha256:
            raise TraceevalError(
                f"{made.path} is an export of another contract. Give this one's as `export`."
            )
        verdict = judge(loaded, made, traces, contracts, is_trial=not real)
        snapshot = without_folders(as_recorded(made, traces)) if traces and not verdict.failures else None
        told = replace(
            verdict, details=[each.replace(f"{made.path}{os.sep}", "") for each in verdict.details]
        )
        subject = Subject(loaded, contracts, made, told, snapshot)

        saved = contracts / f"{loaded.selection_id}.yml"
        if not isinstance(contract, Contract):
            saved = typed_path(contract)
        elif real and not saved.exists():
            saved = made.path / CONTRACT
        files = list(scores) if isinstance(scores, list | tuple) else [scores]
        with masked_by(masker):
            story = [
                *opening(subject),
                *(["## Commentary", commentary] if commentary else []),
                *change(subject),
                *findings.tail(subject),
                *findings.scored(subject, files),
            ]
            end = [
                *audit.audit_trail(subject),
                *audit.rebuilding(
                    subject,
                    _in_workspace(saved) or saved.name,
                    _source_name(traces) if traces else None,
                    (_in_workspace(config) or Path(config).name) if config else None,
                ),
            ]
    markdown = _document([*story, *audit.terms(_document([*story, *end])), *end])
    drawn = {block.file: block for block in story if isinstance(block, Picture)}
    state = {PASSED: "passed", FAILED: "failed"}.get(verdict.headline, "open")
    kept = write(target, {MARKDOWN: markdown, HTML: pages.page(markdown, state, drawn, target)}, drawn)
    notes = [f"{verdict.headline}. {verdict.meaning}", *verdict.details] if state != "passed" else []
    notes += [f"Your edited copy is kept as {path}. Move its text to {pages.COMMENTARY}." for path in kept]
    return Review(target / MARKDOWN, target / HTML, verdict.failures, notes)


def _document(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, map(str, blocks))) + "\n"


def _in_workspace(path: str | Path) -> str | None:
    """The path from the workspace, or None if it lies outside. A review names no other."""
    relative = os.path.relpath(typed_path(path), HERE.root)
    return None if relative.startswith("..") else relative


def _source_name(source: Source) -> str | None:
    """None for a server, whose host and account are no business of a reader's."""
    name = source.location.name
    inside = None if re.search(r"://|=[/~]", name) else _in_workspace(name)
    return inside if inside and mask_texts([inside]) == [inside] else None

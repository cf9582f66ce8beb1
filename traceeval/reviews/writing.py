"""`review`: from a contract and its export to files."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from traceeval import exports
from traceeval.api.source import Source, connect
from traceeval.charts import save_chart
from traceeval.common.disk import replacing, write_text
from traceeval.common.workspace import HERE
from traceeval.contracts.evidence import Evidence
from traceeval.contracts.model import Contract, load_contract
from traceeval.errors import TraceevalError
from traceeval.exports.building import as_recorded
from traceeval.exports.folder import CONTRACT
from traceeval.reviews import pages, sections

MARKDOWN, HTML = "review.md", "review.html"


@dataclass(frozen=True)
class Review:
    markdown: Path
    html: Path
    failures: list[str]
    """Why the export does not verify. The review says so too."""

    def __repr__(self) -> str:
        return "\n".join([f"Wrote {self.markdown} and {self.html}.", *self.failures])


def review(
    contract: Contract | str | Path,
    source: Source | str | Path | None = None,
    *,
    export: exports.Export | str | Path | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
) -> Review:
    """Write review.md with its pictures, and review.html.

    Args:
        contract: A contract, or its path.
        source: As for `connect`. With an `export`, only a source that is given is read.
        export: The export to describe. By default one is made for the purpose.
        out: The folder. By default reviews/<selection_id>.
        config: The team's settings, if not traceeval.yml.

    Examples:
        >>> te.review("contracts/eval-support-rag-slow-v1.yml", "traces", out="reviews/mine").html.name
        'review.html'
    """
    loaded = contract if isinstance(contract, Contract) else load_contract(contract)
    folder = HERE.contracts if isinstance(contract, Contract) else Path(contract).parent
    target = Path(out or Path("reviews", loaded.selection_id))
    traces = connect(source, config=config) if source or config or not export else None
    with tempfile.TemporaryDirectory(prefix="traceeval-") as scratch:
        made = exports.Export(export) if export else exports.export(contract, traces, Path(scratch, "export"))
        if made.manifest["filter_sha256"] != loaded.filter_sha256:
            raise TraceevalError(
                f"{made.path} is an export of another contract. Give that one, or leave it out."
            )
        verification = exports.verify(made.path, traces if export else None, contracts=folder)
        evidence = Evidence(loaded, as_recorded(made, traces) if traces else None)
        unsaved = made.path / CONTRACT if export else folder / f"{loaded.selection_id}.yml"
        path = unsaved if isinstance(contract, Contract) else Path(contract)
        arguments = ["--source", traces.location.name] if traces else []
        arguments += ["--config", str(config)] if config else []
        blocks = [
            *sections.summary(loaded, made, verification),
            *sections.thresholds(loaded, evidence, has_source=bool(traces)),
            *sections.rules(loaded),
            *sections.dataset(loaded, made),
            *sections.provenance(loaded, made.manifest, str(path), arguments),
        ]
        _write(loaded.selection_id, blocks, Path(scratch), target)
    return Review(target / MARKDOWN, target / HTML, verification.failures)


def _write(title: str, blocks: list[pages.Block], draft: Path, target: Path) -> None:
    """Nothing reaches the target until all is drawn."""
    pictures = [block for block in blocks if isinstance(block, pages.Picture)]
    files = [save_chart(picture.chart, draft / f"{picture.name}.png") for picture in pictures]
    files.append(write_text(draft / HTML, pages.page(title, blocks, draft)))
    files.append(write_text(draft / MARKDOWN, pages.markdown(blocks)))
    for file in files:
        with replacing(target / file.name) as partial:
            shutil.copyfile(file, partial)

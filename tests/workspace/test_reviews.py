import html
import re
import shlex
from pathlib import Path

from markdown_it import MarkdownIt

import traceeval as te
from tests.contracts.traffic import contract, snapshot, trace

NAMES = ["<script>x()</script>", "a|b *c* [d](e) `f` $g$", "қолдау"]
SOURCE = "it's ``` $(here).jsonl"


def test_a_review_covers_the_export_and_trace_text_stays_text(cli):
    root = {"input.value": "the secret prompt"}
    names = [*NAMES, "from anna@example.com"]
    week = snapshot(
        (trace(f"{name}{k}", k * 10, name, billed="0.01", root=root) for name in names for k in range(1, 41)),
        name=SOURCE,
    )
    sampling = {"seed": 0, "strata": ["scenario"], "per_stratum": 2}
    path = week.derive(
        "slow", scenario=names, latency="p90", sampling=sampling, description="# <b>Why</b>"
    ).save()
    assert cli("review", path, "--source", SOURCE)[:2] == (
        0,
        "reviews/slow-v1/review.md\nreviews/slow-v1/review.html\n",
    )
    manifest = te.export(path, SOURCE).manifest

    folder = Path("reviews/slow-v1")
    rendered = MarkdownIt("commonmark").enable("table").render((folder / "review.md").read_text())
    page = (folder / "review.html").read_text()
    for text in (rendered, page):
        assert not re.search("<(script|b|a|em)[ >]|secret prompt|anna@", text)
        assert text.count("<h1>") == 1
        cells = {html.unescape(cell) for cell in re.findall("<td[^>]*>(.*?)</td>", text)}
        assert cells >= {*NAMES, "p90", "360", "any_of", "missing_output", f"scenario={NAMES[0]}"}
        assert all(manifest[f"{name}_sha256"] in text for name in ("filter", "trace_id", "sample_trace_id"))
        command = html.unescape(re.search("traceeval export .*", text)[0])
        assert shlex.split(command)[2:] == [str(path), "--source", SOURCE, "--out", "exports/slow-v1"]
    pictures = re.findall('src="(.*?)"', rendered)
    assert pictures == ["latency.png", "funnel.png", "strata.png"]
    assert all((folder / name).read_bytes().startswith(b"\x89PNG") for name in pictures)
    assert re.findall('(?:src|href)="(.{14})', page) == ["data:image/png"] * 3


def test_an_export_is_reviewed_as_it_is(cli):
    snapshot([trace("only", 5, None)])
    path = contract().save()
    export = te.export(path, "spans.jsonl").path
    assert "set by hand" in te.review(path, export=export).markdown.read_text()

    snapshot([trace("only", 5, None), trace("late", 5, None)])
    assert cli("review", path, "--export", export, "--source", "spans.jsonl")[0] == 1
    assert "Verification FAILED" in Path("reviews/c-v1/review.md").read_text()

    code, _, err = cli("review", contract(where={"completed": True}).save(), "--export", export)
    assert (code, "another contract" in err, Path("reviews/c-v2").exists()) == (2, True, False)

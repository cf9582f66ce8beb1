import html
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

import traceeval as te
from tests.contracts.traffic import contract, snapshot, trace
from traceeval.reviews import markup, pages, pictures

NAMES = ["<script>x()</script>", "a|b *c* [d](e) `f` $g$", "қолдау"]
SOURCE = "it's ``` $(here).jsonl"
PNG = Path(__file__).parents[2] / "docs/images/tails.png"


def traffic(count=40, day=0, slower=1, scenario="chat"):
    return [
        trace(f"{scenario}{day}-{k}", k * 10 * slower, scenario, billed="0.01", day=day)
        for k in range(1, count + 1)
    ]


def words(review):
    """What a reader of the page sees."""
    body = review.html.read_text().partition("</head>")[2]
    return html.unescape(re.sub("<[^>]*>", "", body))


@pytest.fixture
def drawn(monkeypatch):
    """The specs of the review's charts, as text. They are not rendered."""
    specs = []
    monkeypatch.setattr(
        pictures.vl_convert,
        "vegalite_to_png",
        lambda spec, scale: specs.append(str(spec)) or PNG.read_bytes(),
    )
    return specs


def by_hand():
    """A contract and its export. With no source there is no chart to draw, which is quick."""
    snapshot([trace("only", 5, None)])
    path = contract().save()
    return path, te.export(path, "spans.jsonl").path


def test_a_review_covers_the_export_and_trace_text_stays_text(cli):
    root = {"input.value": "the secret prompt"}
    names = [*NAMES, "olivia", "from anna@example.com"]
    week = snapshot(
        (trace(f"{name}{k}", k * 10, name, billed="0.01", root=root) for name in names for k in range(1, 41)),
        name=SOURCE,
    )
    sampling = {"seed": 0, "strata": ["scenario"], "per_stratum": 2}
    path = week.derive(
        "slow", scenario=names, latency="p90", sampling=sampling, description="# <b>Why</b>"
    ).save()
    manifest = te.export(path, SOURCE).manifest
    assert cli("review", path, "--source", SOURCE)[:2] == (
        0,
        "reviews/slow-v1/review.md\nreviews/slow-v1/review.html\n",
    )

    folder = Path("reviews/slow-v1")
    markdown = (folder / "review.md").read_text()
    rendered = MarkdownIt("commonmark").enable("table").render(markdown)
    page = (folder / "review.html").read_text()
    for text in (rendered, page):
        assert not re.search("<(script|b|a|em)[ >]|secret prompt|anna@", text)
        assert text.count("<h1>") == 1
        cells = {html.unescape(cell) for cell in re.findall("<td[^>]*>(.*?)</td>", text)}
        assert cells >= {*NAMES, "olivia", "latency 360 ms", "missing_output", f"scenario={NAMES[0]}"}
        assert all(manifest[f"{name}_sha256"] in text for name in ("filter", "trace_id", "sample_trace_id"))
        command = html.unescape(re.search("traceeval export .*", text)[0])
        assert shlex.split(command)[2:] == [str(path), "--source", SOURCE, "--out", "exports/slow-v1"]
    opening = markdown.partition("\n## ")[0]
    assert "Of the 200 requests traced from 2026-06-01 to 2026-06-08" in opening
    assert "25 met the rules. The dataset holds a sample of 10" in opening
    assert "In olivia, a latency of 360 ms was set as the p90. In this window 12.5% of 40" in opening
    assert "**Verification passed.**" in opening
    assert re.findall("^## (.*)", markdown, re.MULTILINE)[-3:] == ["Terms", "Audit trail", "How to rebuild"]
    shown = re.findall('src="(.*?)"', rendered)
    assert shown[0] == "generated/latency.png"
    assert all((folder / name).read_bytes().startswith(b"\x89PNG") for name in shown)
    assert re.findall('(?:src|srcset|href)="(.{14})', page) == ["data:image/png"] * 2 * len(shown)


@settings(max_examples=200)
@given(st.text("ab_ *`|\\[]()<>&#!-~$;:/.\n1ё", min_size=1).filter(str.strip))
def test_any_text_in_a_cell_reads_as_it_was_written(value):
    page = pages.page(f"# Title\n\n{markup.table(['name', 'n'], [[value, '1']])}", "open", {}, Path())
    cells = re.findall("<td[^>]*>(.*?)</td>", page)
    assert [html.unescape(cell) for cell in cells] == [value.replace("\n", " ").strip(), "1"]
    assert "<" not in cells[0]


def test_an_export_is_reviewed_as_it_is(cli):
    path, export = by_hand()
    alone = words(te.review(path, export=export))
    assert "set by hand" in alone and "Only partly verified" in alone and "passed" not in alone

    snapshot([trace("only", 5, None), trace("late", 5, None)])
    assert cli("review", path, "--export", export, "--source", "spans.jsonl")[0] == 1
    markdown = Path("reviews/c-v1/review.md").read_text()
    assert markdown.startswith("# FAILED: Eval review of c-v1\n\n> **Verification FAILED.**")

    code, _, err = cli("review", contract(where={"completed": True}).save(), "--export", export)
    assert (code, "another contract" in err, Path("reviews/c-v2").exists()) == (2, True, False)


def test_a_part_of_the_dataset_never_passes(drawn):
    snapshot(traffic())
    path = contract().save()
    trial = te.review(path, "spans.jsonl")
    assert "Not exported yet" in words(trial) and not trial.failures and not Path("exports").exists()

    export = te.export(path, "spans.jsonl").path
    snapshot(traffic(17))
    of_the_real_one = te.review(path, "spans.jsonl")
    assert of_the_real_one.failures and "40 met the rules" in words(of_the_real_one)
    assert list(Path("reviews/c-v1/generated").iterdir()) == []

    Path("contracts/manifests").mkdir()
    shutil.copy(export / "manifest.json", "contracts/manifests/c-v1.json")
    shutil.rmtree(export)
    assert "That has 40, and this export has 17" in te.review(path, "spans.jsonl").failures[0]
    te.export(path, "spans.jsonl", accept_difference=True)
    assert "That has 40, and this export has 17" in te.review(path, "spans.jsonl").failures[0]

    shutil.rmtree("contracts/manifests")
    accepted = words(te.review(path, "spans.jsonl"))
    assert "Only partly verified" in accepted and "--out exports/c-v1 --accept-difference" in accepted


def test_a_moved_window_has_one_share_and_is_compared_with_the_last(drawn):
    first = snapshot([*traffic(200), *traffic(200, day=7, slower=2)]).derive("slow", latency="p95")
    first.save()
    window = {"started_at_gte": "2026-06-08", "started_at_lt": "2026-06-15"}
    path = first.changed(source_window=window).save()
    export = te.export(path, "spans.jsonl")
    text = words(te.review(path, "spans.jsonl"))
    assert "1.9 s was set as the p95 on another window. In this window 53.0% of 200" in text
    assert "5.5%" not in text
    assert "slow-v1, had the same rules" in text
    assert "2026-06-01 to 2026-06-08, this version's rules choose 11 of 200 requests" in text
    assert "The p50 latency rose from 1 s to 2 s (+100.0%)" in text
    assert "now take 1 s longer on average" in text
    assert not re.search(r"5\.5%|53\.0%", words(te.review(path, export=export)))


def test_the_tail_is_explained_and_no_user_is_named(drawn):
    week = snapshot(
        trace(f"t{k}", 9000 + k if k < 60 else k, root={"user.id": "u-4821" if k < 60 else f"u-{k % 20}"})
        for k in range(1, 601)
    )
    review = te.review(week.derive("slow", scenario="chat", latency="p90").save(), "spans.jsonl")
    text = words(review)
    assert "In chat, the tail begins at 599 ms (p90)" in text
    assert re.search(r"Traces with user_id <USER_ID_\d> are 10% of the traffic and 97% of the tail", text)
    assert "A segment is" in text and "stands for a masked value" in text
    assert "user_id <USER_ID_" in "".join(drawn) and "u-4821" not in text + "".join(drawn)


def test_scores_are_weighted_to_the_chosen_requests(cli, tmp_path):
    snapshot([*traffic(90), *traffic(10, scenario="rare")])
    path = contract(sampling={"seed": 0, "strata": ["scenario"], "per_stratum": 5}).save()
    export = te.export(path, "spans.jsonl")
    labels = "".join(f"{each['trace_id']},{each['scenario'] == 'chat'}\n" for each in export.stream())
    (file := tmp_path / "labels.csv").write_text(f"trace_id,label\n{labels}")
    assert cli("review", path, "--export", export.path, "--scores", file)[0] == 0
    markdown = Path("reviews/c-v1/review.md").read_text()
    assert "| label | (all) | 100 | 10 | 0 | 90.0% |" in markdown and "generated/scores.png" in markdown
    assert markdown.index("## Change") < markdown.index("## Scores") < markdown.index("## Audit")
    assert tmp_path.name not in markdown

    file.write_text("trace_id,label\nabc,pass\n")
    assert cli("review", path, "--export", export.path, "--scores", file)[0] == 2
    assert Path("reviews/c-v1/review.md").read_text() == markdown
    (export.path / "data/records.jsonl").write_text("")
    assert "They are left out" in words(te.review(path, export=export, scores=file))


def test_the_teams_policy_hides_labels_and_no_folder_is_named(drawn, tmp_path, monkeypatch):
    traces = tmp_path / "far away"
    traces.mkdir()
    (traces / "notes.txt").write_text("not traces")
    snapshot(traffic(scenario="tenant ZX-1234"), traces)
    (tmp_path / "work").mkdir()
    monkeypatch.chdir("work")
    Path("team.yml").write_text("patterns: {TENANT: 'ZX-\\d+'}")
    te.masking.publish_policy(Path("team.yml"), Path("contracts"))

    for policy in ("team-v1", None):
        sampling = {"seed": 0, "strata": ["scenario"], "per_stratum": 2}
        where = {"scenario": "tenant ZX-1234"}
        path = contract(
            where=where, sampling=sampling, description="For ZX-1234", payload_policy_version=policy
        )
        export = te.export(path := path.save().absolute(), traces, tmp_path / path.stem)
        review = te.review(path, traces, export=export)
        text = "".join([review.markdown.read_text(), words(review), *drawn])
        assert "tenant <TENANT_1>" in text and "notes.txt" in text
        assert not re.search(f"ZX-|far away|{tmp_path.name}", text)
        assert f'export contracts/{path.name} --source "$TRACEEVAL_SOURCE"' in text

    (export.path / "registry.parquet").unlink()
    damaged = te.review(path, export=export)
    assert damaged.failures and tmp_path.name not in words(damaged)


def test_a_rerun_loses_nothing_that_a_person_wrote():
    path, export = by_hand()
    review = te.review(path, export=export)
    folder, first = review.html.parent, review.markdown.read_text()
    assert "Commentary" not in first
    before = sorted(folder.iterdir())
    assert te.review(path, export=export).markdown.read_text() == first
    assert sorted(folder.iterdir()) == before

    shutil.copy(PNG, folder / "my chart.png")
    own = (
        folder / "commentary.md"
    ).read_text() + "We *agree* <b>now</b>, see `<i>`.\n\n![Mine](<./my chart.png>)\n```\nopen"
    (folder / "commentary.md").write_text(own)
    for number, edit in enumerate([f"{first}More.", first.replace("by hand", "by us")], 1):
        review.markdown.write_text(edit)
        assert f"review-edited-{number}.md" in repr(te.review(path, export=export))
        assert (folder / f"review-edited-{number}.md").read_text() == edit
    assert (folder / "commentary.md").read_text() == own
    page = review.html.read_text()
    assert "We <em>agree</em> &lt;b&gt;now&lt;/b&gt;, see <code>&lt;i&gt;</code>" in page
    assert page.index("data:image/png") < page.index("<h2>Audit trail</h2>")
    assert "<b>" not in review.markdown.read_text()

    for picture in ("gone.png", "review.md", "https://example.com/a.png", PNG):
        (folder / "commentary.md").write_text(f"![]({picture})")
        with pytest.raises(te.TraceevalError, match="not a picture by a path from"):
            te.review(path, export=export)
    assert review.html.read_text() == page


def test_the_page_prints_whole_and_reads_on_a_phone():
    if not (chromium := shutil.which("chromium")):
        stop = pytest.fail if os.environ.get("TRACEEVAL_REQUIRE_BROWSER") else pytest.skip
        stop("Chromium is not installed; run .ci/install-browser")
    names = [f"POST_/api/v2/{'assistants_' * 8}{end}" for end in "ab"]
    week = snapshot(each for name in names for day in (-1, 0, 1) for each in traffic(40, day, scenario=name))
    sampling = {"seed": 0, "strata": ["scenario", "outcome"], "per_stratum": 2}
    path = week.derive("slow", scenario=names, latency="p90", sampling=sampling).save()
    te.export(path, "spans.jsonl")
    passed = te.review(path, "spans.jsonl").html
    Path("exports/slow-v1/data/records.jsonl").write_text("")
    failed = te.review(path, "spans.jsonl", out="failed").html

    cut = """() => [...document.querySelectorAll('body *')]
        .filter(e => e.getBoundingClientRect().right > innerWidth + 1
                     || (e.clientWidth && e.scrollWidth > e.clientWidth + 1))
        .map(e => e.outerHTML.slice(0, 80))"""
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page()
        for file in (passed, failed):
            page.goto(file.absolute().as_uri())
            # A4 and Letter less their margins, in CSS pixels; then a phone, a tablet and a laptop.
            for media, width in [("print", 672), ("print", 695), *(("screen", w) for w in (320, 720, 1280))]:
                page.emulate_media(media=media)
                page.set_viewport_size({"width": width, "height": 720})
                assert page.evaluate(cut) == [], (media, width)
                assert page.locator("td:visible").count() == page.locator("td").count() > 40
                # A chart's letters are 11 pixels high, and must not shrink much.
                for image in page.locator("img").all() if width == 320 else ():
                    image.evaluate("e => e.decode()")
                    assert image.evaluate("e => e.width / (e.naturalWidth / 2)") > 0.7
        verdict = page.locator("blockquote strong")
        assert verdict.inner_text() == "Verification FAILED." and verdict.bounding_box()["y"] < 200
        assert verdict.evaluate("e => getComputedStyle(e).color") == "rgb(179, 38, 30)"

import gzip
import os
from pathlib import Path

import pytest

from tests.sources.files.samples import framed, lines, protobuf, request, save, span, stage, staged_table
from traceeval.errors import TraceevalError
from traceeval.sources.files import find_files

GOOD = lines(request(span()))


def test_a_folder_gives_its_data_files_and_counts_the_rest(monkeypatch):
    monkeypatch.setenv("TRACEEVAL_CACHE", "in/cache")
    wanted = {
        "in/a/data-2026-06-01T05-02-14.173-size.json": GOOD,
        "in/b.JSONL.1.gz": gzip.compress(GOOD),
        "in/exporter": framed(protobuf(request(span()))),
        "in/summary.csv": b"a,b",
        "in/traces.log": GOOD,
    }
    others = ["in/README.md", "in/.DS_Store", "in/.traceeval/files/x.parquet", "in/cache/files/y.parquet"]
    for name, data in (wanted | dict.fromkeys(others, b"text")).items():
        save(data, name)
    Path("in/a/loop").symlink_to("..")
    os.mkfifo("in/pipe.json")
    assert find_files("in") == (
        [Path(name) for name in wanted],
        [
            "Files left out (not trace files): 2 (in/README.md, in/pipe.json).",
            "Files left out (hidden): 1 (in/.DS_Store).",
        ],
    )


def test_other_json_in_a_folder_is_named_in_a_note():
    save(GOOD, "in/a.json")
    save(b'{"name": "package"}', "in/package.json")
    save(b"", "in/z.json")
    (note,) = stage("in").notes
    assert note.startswith("Files left out (no spans): 2 (")
    assert "package.json" in note


@pytest.mark.parametrize(
    "name", ['it\'s "a" b', "*", "a?", "{a,b}", "[ab]", "іздер", "a\\b", "%41", "\udcff"]
)
def test_odd_names_mean_themselves(name):
    save(lines(request(span(2))), "in/a.json")
    path = save(GOOD, f"in/{name}.json")
    assert len(staged_table(path)) == 1
    assert len(staged_table("in")) == 2
    assert stage(path).parquet[0].stem.isalnum()


def test_globs():
    paths = [save(GOOD, name) for name in ("in/a.json", "in/day/b.json", "in/day/c.jsonl")]
    assert find_files("in/*.json").paths == paths[:1]
    assert find_files("in/**/*.json").paths == paths[:2]
    assert find_files("in/d*").paths == paths[1:]
    assert find_files("in/**").paths == paths


@pytest.mark.parametrize("location", ["missing.json", "in/*.json", "in", "", "~nobody-here/a", "a" * 5000])
def test_finding_nothing_is_an_error(location):
    save(GOOD, "beside.json")
    save(b"text", "in/README.md")
    with pytest.raises(TraceevalError, match=r"No file|No trace files|cannot be read"):
        find_files(location)

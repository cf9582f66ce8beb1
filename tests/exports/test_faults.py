"""Whatever goes wrong, there is nothing or a whole export, and no unmasked content on disk."""

import errno
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import traceeval as te
from tests.exports import traces
from tests.exports.traces import all_text, contract, leaks
from tests.layouts import write_otel
from tests.servers import PASSWORD
from traceeval.errors import TraceevalError
from traceeval.exports import fetching, staging

OUT = Path("exports/out")
KILLED_AT = """
import os, signal, sys
import traceeval as te
from traceeval.exports import staging
staging._flush = lambda path: os.kill(os.getpid(), signal.SIGKILL)
te.export(sys.argv[1], te.connect(sys.argv[2], config=sys.argv[3]), "exports/out")
"""


def files_of(folder):
    return {
        path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()
    }


def test_the_disk_is_safe_to_leave_at_every_step(source, monkeypatch):
    """What the disk holds between any two calls is what a kill there would leave."""
    spool = Path("spool")
    monkeypatch.setattr(fetching.tempfile, "TemporaryFile", lambda dir: spool.open("w+b", buffering=0))
    states = {}

    def look(frame, event, _):
        if frame.f_code.co_filename.endswith(("staging.py", "building.py", "exporting.py", "fetching.py")):
            state = tuple((path, path.stat().st_size) for path in sorted(Path().rglob("*")))
            if state not in states:
                states[state] = (leaks(all_text(Path())), te.verify(OUT).ok if OUT.exists() else None)

    deliver = te.exports.exporting._deliver

    def watched(*arguments):
        sys.setprofile(lambda frame, event, value: event == "return" and look(frame, event, value))
        try:
            return deliver(*arguments)
        finally:
            sys.setprofile(None)

    monkeypatch.setattr("traceeval.exports.exporting._deliver", watched)
    te.export(contract(where={"request_id_in": ["req-chat", "req-failed"]}), source, OUT, formats="csv")
    assert len(states) > 8 and "<EMAIL_1>" in spool.read_text()
    assert {(tuple(leaked), whole) for leaked, whole in states.values()} == {((), None), ((), True)}


def test_a_killed_run_leaves_no_export_and_is_cleaned_up(source, whole, home):
    arguments = [whole.path / "contract.yml", home / "varied.jsonl", home / "traceeval.yml"]
    assert subprocess.run([sys.executable, "-c", KILLED_AT, *arguments]).returncode == -signal.SIGKILL
    (leftover,) = OUT.parent.iterdir()
    assert leftover.name.startswith(".unfinished") and leaks(all_text(leftover)) == []
    with pytest.raises(TraceevalError, match="not an export"):
        te.verify(leftover)
    te.export(contract(), source, "exports/other")
    assert os.listdir("exports") == ["other"]  # noqa: PTH208


@pytest.mark.parametrize("limit", [100, 5000, 60_000])
def test_a_disk_that_fills_up_leaves_nothing(source, whole, limit):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        with pytest.raises(TraceevalError, match="Cannot write exports/out: File too large"):
            te.export(contract(), source, OUT)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert list(OUT.parent.iterdir()) == []


@pytest.mark.parametrize("command", ["export", "verify", "refill"])
@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_a_full_disk_gets_a_plain_message(source, whole, monkeypatch, command, cache):
    if cache == "cold":
        monkeypatch.setenv("TRACEEVAL_CACHE", "cold")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, before[1]))
    try:
        with pytest.raises(TraceevalError, match=r"File too large.*free space"):
            getattr(te, command)(whole, source, *([] if command == "verify" else [OUT]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_disk_that_refuses_the_last_flush_leaves_nothing(source, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, "")

    monkeypatch.setattr(staging, "_flush", refuse)
    with pytest.raises(TraceevalError, match="No space left"):
        te.export(contract(), source, OUT)
    assert list(OUT.parent.iterdir()) == []


def test_a_connection_lost_while_content_streams(front, whole, home, monkeypatch):
    write_otel(front, traces.varied())
    monkeypatch.setattr("traceeval.sources.base.Layout.ids_per_read", 12)
    source = te.connect(front.url(), config=home / "traceeval.yml")
    for how in ("drop", "cut", "short"):
        front.fail("arrayMap.*toValidUTF8", how, skip=1, times=99)
        with pytest.raises(TraceevalError) as refusal:
            te.export(contract(), source, OUT)
        assert list(OUT.parent.iterdir()) == []
        assert leaks(str(refusal.value)) == [] and "Cannot write" not in str(refusal.value)
        front.front.faults.clear()
    assert te.export(contract(), source, OUT).manifest == whole.manifest
    assert PASSWORD not in all_text(OUT) and front.address not in all_text(OUT)


@pytest.mark.parametrize("rival", [contract(), contract("other-v1")], ids=["same", "different"])
def test_the_loser_of_a_race_leaves_the_winner_alone(source, monkeypatch, rival):
    publish, won = staging.publish, {}

    def overtaken(draft, out):
        monkeypatch.setattr(staging, "publish", publish)
        te.export(rival, source, out)
        won.update(files_of(OUT))
        assert (draft / "manifest.json").exists()  # the rival's cleaning spared a live draft
        return publish(draft, out)

    monkeypatch.setattr(staging, "publish", overtaken)
    if rival.selection_id == "eval-v1":
        te.export(contract(), source, OUT)
    else:
        with pytest.raises(TraceevalError, match="different export"):
            te.export(contract(), source, OUT)
    assert files_of(OUT.parent) == won
    assert te.verify(OUT).ok


def test_two_processes_racing_for_one_folder(whole, home):
    runs = []
    for name in ("one-v1", "two-v1"):
        Path(f"{name}.yml").write_text(contract(name).to_yaml())
        options = ["--source", home / "varied.jsonl", "--config", home / "traceeval.yml", "--out", OUT]
        runs.append(subprocess.Popen([sys.executable, "-m", "traceeval", "export", f"{name}.yml", *options]))
    codes = [run.wait() for run in runs]
    assert sorted(codes) == [0, 2]
    assert te.Export(OUT).manifest["selection_id"] == ("one-v1", "two-v1")[codes.index(0)]
    assert te.verify(OUT).ok and list(OUT.parent.iterdir()) == [OUT]


def test_the_same_export_again_changes_nothing_but_can_add_a_format(source):
    OUT.mkdir(parents=True, mode=0o700)
    te.export(contract(), source, OUT)
    assert OUT.stat().st_mode & 0o777 == 0o700
    before = files_of(OUT)
    te.export(contract(description="Reworded"), source, OUT)
    assert files_of(OUT) == before

    te.export(contract(), source, OUT, formats=["CSV"])
    changed = {path for path, state in files_of(OUT).items() if before.get(path) != state}
    assert changed == {OUT / "run.json", OUT / "formats/records.csv"}
    assert (te.verify(OUT).failures, te.verify(OUT).differences) == ([], [])


def test_other_things_are_never_replaced(source, copy):
    Path("notes").mkdir()
    Path("notes/mine.txt").write_text("mine")
    (copy / "README.md").write_text("altered")
    before = files_of(Path())
    for out, message in (("notes", "not an export"), ("notes/mine.txt", "not an export"), (copy, "altered")):
        with pytest.raises(TraceevalError, match=message):
            te.export(contract(), source, out)
    with pytest.raises(TraceevalError, match="'xlsx' is not a format"):
        te.export(contract(), source, "new", formats=["xlsx"])
    assert files_of(Path()) == before

import os
import subprocess
import sys
from pathlib import Path

import pytest

import traceeval as te
from tests.contracts.traffic import ARTICLE, contract
from traceeval.contracts.model import SCHEMA_FILE, json_schema


def slower_than(ms, **fields):
    return contract(where={"latency_ms_gte": ms}, **fields)


def test_a_change_is_the_next_version_and_a_repeat_is_none():
    paths = [slower_than(ms).save() for ms in (1, 1, 2, 1, *range(3, 12))]
    assert [path.stem for path in paths] == [f"c-v{n}" for n in (1, 1, 2, 1, *range(3, 12))]
    assert slower_than(2, evidence={"n": 1}).save() == Path("contracts/c-v2.yml")
    assert te.load_contract(paths[-1]).selection_id == "c-v11"
    assert te.check().ok


def test_a_written_contract_keeps_its_version_and_hash(article):
    loaded = te.load_contract(article)
    assert loaded.save().name == article.name
    assert te.load_contract(loaded.save()).filter_sha256 == loaded.filter_sha256
    assert loaded.changed(require_complete=True).save().stem.endswith("errors-v4")


def test_editors_find_the_schema():
    path = slower_than(1).save()
    assert path.read_text().startswith(f"# yaml-language-server: $schema={SCHEMA_FILE}\n")
    assert path.with_name(SCHEMA_FILE).read_text() == json_schema()


def test_a_notebook_shows_the_difference(monkeypatch, capsys):
    slower_than(1).save()
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    assert slower_than(2).save() == Path("contracts/c-v2.yml")
    assert "-  latency_ms_gte: 1\n+  latency_ms_gte: 2" in capsys.readouterr().out


@pytest.mark.parametrize(
    "edit", [("8000", "7000"), ("where", "description: x\nwhere"), ("where:", "where: [")]
)
def test_an_edit_is_caught(cli, edit):
    path = slower_than(8000).save()
    path.write_text(path.read_text().replace(*edit))
    code, out, _ = cli("check")
    assert code == 1
    assert "c-v1.yml" in out
    for use in (lambda: te.load_contract(path), slower_than(7000).save):
        with pytest.raises(te.TraceevalError, match=r"c-v1\.yml"):
            use()


def test_comments_and_line_endings_are_no_edit():
    path = slower_than(1).save()
    path.write_bytes(b"# why\r\n" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert te.check().ok


def test_a_removed_version_is_caught_and_its_number_is_not_used_again():
    slower_than(1).save().unlink()
    assert te.check().problems == ["contracts/c-v1.yml was published and is gone. Restore it."]
    assert slower_than(2).save().stem == "c-v2"


def test_a_draft_is_checked_and_can_be_published_in_place(cli, article):
    draft = Path("contracts", article.name)
    draft.parent.mkdir()
    draft.write_text(ARTICLE + "cost_states: [billed, estimated]\n")
    assert "no price table" in te.check().problems[0]
    draft.write_text(ARTICLE.replace("-v3", "-v4"))
    assert "named after" in te.check().problems[0]
    draft.write_text(ARTICLE)
    assert cli("save", draft)[:2] == (0, f"{draft}\n")
    assert draft.read_text() == ARTICLE
    draft.write_text(ARTICLE.replace("8000", "1"))
    assert "edited" in te.check().problems[0]
    assert te.check(".").problems == te.check().problems
    assert cli("check", "absent")[0] == 2


def test_two_savers_never_share_a_version():
    script = """
import sys, traceeval as te
base = te.load_contract("c.yml")
print(flush=True), input()
for ms in range(int(sys.argv[1]), 20, 2):
    print(base.changed(where={"latency_ms_gte": ms}).save(), ms)
"""
    Path("c.yml").write_text(contract().to_yaml())
    Path("0").mkdir(), Path("1").mkdir()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    savers = [
        # Two users of a shared folder have a temporary folder each, so no lock can lie there.
        subprocess.Popen([sys.executable, "-c", script, first], env=os.environ | {"TMPDIR": first}, **pipes)
        for first in "01"
    ]
    for saver in savers:
        saver.stdout.readline()
    for saver in savers:
        print(file=saver.stdin, flush=True)
    saved = dict(line.split() for saver in savers for line in saver.communicate()[0].splitlines())
    assert saved.keys() == {f"contracts/c-v{n}.yml" for n in range(1, 21)}
    assert all(te.load_contract(path).where == {"latency_ms_gte": int(ms)} for path, ms in saved.items())
    checked = te.check()
    assert checked.ok
    assert not checked.notes


def test_saving_needs_no_right_to_another_users_files():
    slower_than(1).save()
    for path in Path("contracts").iterdir():
        path.chmod(0o444)
    assert slower_than(2).save().stem == "c-v2"
    assert {path.name for path in Path("contracts").iterdir()} == {
        "c-v1.yml",
        "c-v2.yml",
        "contracts.lock",
        SCHEMA_FILE,
    }

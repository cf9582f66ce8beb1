import json
import os
import shutil
from pathlib import Path
from urllib.parse import quote
from xml.etree import ElementTree

import pytest

import traceeval as te
from tests import otlp
from tests.contracts.traffic import contract, trace
from tests.layouts import write_otel
from tests.servers import PASSWORD
from traceeval.common.disk import write_text
from traceeval.workspace.folder import record_manifest

SPANS = [span for n in (1, 2, 3) for span in trace(n, n * 1000, billed="0.01")]
REPRODUCE = ("reproduce", "--source", "spans.jsonl", "--junit", "junit.xml")


def recorded(name, ms):
    path = contract(selection_id=name, where={"latency_ms_gte": ms}).save()
    return record_manifest(path.parent, te.export(path, "spans.jsonl").path)


def junit():
    cases = ElementTree.parse("junit.xml").iter("testcase")
    return {case.get("name"): [(child.tag, child.text) for child in case] for case in cases}


def test_only_a_changed_set_fails_and_it_says_what_changed(cli):
    otlp.write("spans.jsonl", SPANS)
    manifests = [recorded("all", 0), recorded("slow", 2000), recorded("slowest", 3000)]
    before = [path.read_bytes() for path in manifests]
    otlp.write("spans.jsonl", [*SPANS[:-2], *trace(3, 2500, billed="0.01"), *trace("late", 5)])
    code, out, _ = cli(*REPRODUCE, "--record")
    assert code == 1
    assert "trace_count was 3 and is 4" in out
    found = junit()
    assert [[tag for tag, _ in children] for children in found.values()] == [
        ["failure"],
        ["system-out"],
        ["failure"],
    ]
    assert "trace_id_sha256" in found["all-v1"][0][1]
    assert "selects no trace" in found["slowest-v1"][0][1]
    assert {path.stem for path in Path("runs").glob("*.ipynb")} == found.keys()
    assert [path.read_bytes() for path in manifests] == before


@pytest.mark.parametrize(
    ("damage", "code", "message"),
    [
        (lambda path, manifest: manifest.unlink(), 1, "no recorded manifest"),
        (lambda path, manifest: path.unlink(), 1, "is gone"),
        (lambda path, manifest: path.write_text(path.read_text().replace("2000", "1999")), 1, "was edited"),
        (lambda path, manifest: manifest.write_text("{}"), 2, "slow-v1.json"),
    ],
)
def test_nothing_to_compare_with_is_no_pass(cli, damage, code, message):
    otlp.write("spans.jsonl", SPANS)
    damage(Path("contracts/slow-v1.yml"), recorded("slow", 2000))
    assert cli(*REPRODUCE)[0] == code
    assert message in junit()["slow-v1"][0][1]


def test_a_retired_contract_is_checked_by_its_kept_export(cli):
    otlp.write("spans.jsonl", SPANS)
    recorded("slow", 2000)
    other = te.export(contract(), "spans.jsonl").path
    Path("spans.jsonl").unlink()
    code, _, err = cli("retire", "contracts/slow-v1.yml", "--export", other)
    assert code == 1 and "another contract" in err
    assert cli("retire", "contracts/slow-v1.yml")[0] == cli("check")[0] == 0
    assert cli("forget", otlp.hex_id(3))[0] == 0
    code, out, _ = cli("reproduce")
    assert code == 0 and "retired" in out

    Path("exports/slow-v1/data/records.jsonl").write_text("")
    assert cli("reproduce")[0] == 1
    shutil.rmtree("exports")
    code, out, _ = cli("reproduce")
    assert code == 1 and "exports/slow-v1 is not there" in out


def test_no_contracts_is_no_pass(cli):
    otlp.write("spans.jsonl", SPANS)
    assert cli(*REPRODUCE)[0] == cli(*REPRODUCE, "typo.yml")[0] == 2


def test_recording_from_a_server_keeps_its_password_and_our_interpreter(cli, server, monkeypatch):
    write_otel(server, SPANS)
    url = server.url()
    assert quote(PASSWORD, safe="") in url
    other = {"argv": ["/no/such/python"], "display_name": "Other", "language": "python"}
    write_text(Path("jupyter/kernels/python3/kernel.json"), json.dumps(other))
    for name in ("JUPYTER_PATH", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(name, str(Path("jupyter").absolute()))
    path = contract().save()
    code, out, err = cli("reproduce", path, "--source", url, "--record")
    assert code == 0, out
    assert json.loads(Path("contracts/manifests/c-v1.json").read_text())["trace_count"] == 3
    assert "s3cret" not in out + err + Path("runs/c-v1.ipynb").read_text() + str(os.environ)

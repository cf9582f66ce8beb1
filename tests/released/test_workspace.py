"""A workspace that release 0.1.0 saved: contracts, a price table, policies, manifests and exports.

The archive is never made again.
"""

import json
import tarfile
from pathlib import Path

import pytest

import traceeval as te

NAMES = ("costly-v1", "slow-v1")


@pytest.fixture(autouse=True)
def released(workspace):
    with tarfile.open(Path(__file__).with_name("workspace-0.1.0.tar.xz")) as archive:
        archive.extractall(workspace, filter="data")


def test_every_published_file_is_valid_and_has_its_hash():
    checked = te.check()
    assert checked.ok, checked
    assert len(checked.to_pandas()) == 5
    assert "tail_sampling" in te.sampler.build("live-v1").text


@pytest.mark.parametrize("name", NAMES)
def test_an_export_is_whole_and_the_source_gives_it_again(name):
    verification = te.verify(f"exports/{name}", source=te.connect())
    assert verification.ok, verification
    recorded = json.loads(Path(f"contracts/manifests/{name}.json").read_text())
    fresh = te.export(f"contracts/{name}.yml", out="again").manifest
    hashes = [field for field in recorded if field.endswith("_sha256") and field != "records_sha256"]
    assert {field: fresh[field] for field in hashes} == {field: recorded[field] for field in hashes}


def test_the_recorded_manifests_are_reproduced():
    reproduction = te.reproduce()
    assert reproduction.to_pandas().verdict.tolist() == ["reproduced"] * len(NAMES), reproduction


@pytest.mark.parametrize("name", NAMES)
def test_an_export_is_refilled_and_compared_though_it_lacks_the_newer_columns(name):
    old = te.Export(f"exports/{name}")
    refilled = te.refill(old, te.connect(), "refilled")
    assert te.verify(refilled).ok
    assert refilled.registry().equals(old.registry())
    assert "Only in a: 0. Only in b: 0." in te.diff(old, f"contracts/{name}.yml").notes[0]


def test_a_trace_is_forgotten_and_the_other_records_stay_as_they_were():
    before = list(te.Export("exports/slow-v1").stream())
    assert te.forget(before[0]["trace_id"]).ok
    after = list(te.Export("exports/slow-v1").stream())
    assert after[1:] == before[1:]
    assert (after[0]["payload_reason"], after[0]["input"]) == ("deleted_user_data", None)
    assert te.verify("exports/slow-v1", source=te.connect()).ok

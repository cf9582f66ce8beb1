from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from traceeval.common import versions
from traceeval.errors import TraceevalError

ROOT = Path("contracts")


def test_publishing_again_changes_nothing():
    path = versions.publish(ROOT, "pricing/a-v1.yml", b"x: 1\ny: 2\n")
    locked = versions.read_lock(ROOT)
    assert versions.publish(ROOT, "pricing/a-v1.yml", b"y: 2  # note\nx: 1\n") == path
    assert path.read_text() == "x: 1\ny: 2\n"
    assert versions.read_lock(ROOT) == locked
    assert list(locked) == ["pricing/a-v1.yml"]


def test_a_version_keeps_its_content_even_after_its_file_is_deleted():
    path = versions.publish(ROOT, "a-v1.yml", b"x: 1\n")
    for _ in range(2):
        with pytest.raises(TraceevalError, match="new version"):
            versions.publish(ROOT, "a-v1.yml", b"x: 2\n")
        path.unlink(missing_ok=True)
    assert versions.latest_version(ROOT, "a") == 1
    assert versions.publish(ROOT, "a-v1.yml", b"x: 1\n").exists()


def test_a_draft_is_never_overwritten():
    ROOT.mkdir()
    (ROOT / "a-v1.yml").write_text("x: 1\n")
    with pytest.raises(TraceevalError, match="other content"):
        versions.publish(ROOT, "a-v1.yml", b"x: 2\n")
    assert versions.read_lock(ROOT) == {}


def test_only_a_change_of_content_is_an_edit():
    path = versions.publish(ROOT, "a-v1.yml", b"x: 0.5\n")
    path.write_bytes(b"# reviewed\r\nx: 0.50\r\n")
    versions.refuse_edited(path, ROOT)
    path.write_text("x: 0.6\n")
    versions.lock(ROOT, "a-v1.yml")
    with pytest.raises(TraceevalError, match="edited after it was published"):
        versions.refuse_edited(path, ROOT)
    path.write_text("x: 0.5\n1: 2\n")
    with pytest.raises(TraceevalError, match="key that is not text"):
        versions.refuse_edited(path, ROOT)


def test_versions_count_by_name_and_folder():
    for relative in ("a-v2.yml", "a-v10.yml", "a-b-v30.yml", "sampler/a-v40.yml", "a.yml"):
        versions.publish(ROOT, relative, b"x: 1\n")
    assert [versions.latest_version(ROOT, name) for name in ("a", "a-b", "c")] == [10, 30, 0]
    assert versions.latest_version(ROOT, "a", "sampler") == 40


def test_publishers_at_once_each_get_a_version():
    def publish_next(value):
        return versions.publish_next(ROOT, "", "a", lambda _: False, lambda _: f"x: {value}\n")[0]

    with ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(publish_next, range(8)))
    assert [path.read_text() for path in paths] == [f"x: {value}\n" for value in range(8)]
    assert sorted(versions.read_lock(ROOT)) == [f"a-v{number}.yml" for number in range(1, 9)]


@pytest.mark.parametrize("name", ["", "../a", "a/b", ".a", "a b", "a\n"])
def test_a_name_must_be_a_plain_file_name(name):
    with pytest.raises(TraceevalError, match="cannot name a version"):
        versions.check_name(name)

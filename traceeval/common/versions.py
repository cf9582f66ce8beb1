"""Published versions: files under `contracts/` whose hashes `contracts.lock` holds.

Selection contracts, price tables, masking policies and sampler contracts all go through here. The hash
covers what a file says, so a comment or a checkout with other line endings is not an edit.
"""

import re
from collections.abc import Callable
from pathlib import Path

from traceeval.common.disk import exclusively, replacing, write_text
from traceeval.common.documents import content_sha256, parse_yaml, read_yaml, to_yaml
from traceeval.errors import TraceevalError

LOCK_NAME = "contracts.lock"
NAME_PATTERN = r"^\w[\w.-]*$"


def check_name(name: str) -> str:
    """A version's name is also its file name."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise TraceevalError(f"{name!r} cannot name a version. Use letters, digits, '.', '_' and '-'.")
    return name


def split_version(version_id: str) -> tuple[str, int | None]:
    match = re.fullmatch(r"(.+)-v(\d+)", version_id)
    return (match[1], int(match[2])) if match else (version_id, None)


def read_lock(root: Path) -> dict[str, str]:
    """Hashes by path relative to the contracts folder."""
    lock = root / LOCK_NAME
    return read_yaml(lock) if lock.exists() else {}


def _file_sha256(path: Path) -> str:
    try:
        return content_sha256(read_yaml(path))
    except TypeError:  # keys of mixed types cannot be sorted, and tagged values have no JSON form
        raise TraceevalError(
            f"{path} has a key that is not text, or a `!!` tag. Quote or remove it."
        ) from None


def latest_version(root: Path, name: str, folder: str = "") -> int:
    """The highest N of `<folder>/<name>-vN.yml` on disk or in the lock; 0 if there is none."""
    locked = (root / relative for relative in read_lock(root))
    paths = [*(root / folder).glob("*.yml"), *(path for path in locked if path.parent == root / folder)]
    versions = (split_version(path.stem) for path in paths)
    return max((number or 0 for base, number in versions if base == name), default=0)


def publish(root: Path, relative: str, content: bytes) -> Path:
    """Write a version and lock it. Publishing the same content again changes nothing."""
    with exclusively(root):
        return _publish(root, relative, content)


def _publish(root: Path, relative: str, content: bytes) -> Path:
    path = root / relative
    digest = content_sha256(parse_yaml(content, str(path)))
    on_disk = _file_sha256(path) if path.exists() else digest
    if {on_disk, read_lock(root).get(relative, digest)} != {digest}:
        raise TraceevalError(f"{path} already exists with other content. Save this as a new version.")
    if not path.exists():
        with replacing(path) as partial:
            partial.write_bytes(content)
    return _lock(root, relative)


def publish_next(
    root: Path,
    folder: str,
    name: str,
    is_same: Callable[[Path], bool],
    text: Callable[[str], str],
    least: int = 1,
) -> tuple[Path, bool]:
    """Publish `text(version)` as the name's next version, unless one is the same. Tells whether it is new."""
    with exclusively(root):
        latest = latest_version(root, name, folder)
        for number in range(latest, 0, -1):
            relative = Path(folder, f"{name}-v{number}.yml")
            if (root / relative).exists() and is_same(root / relative):
                return _lock(root, relative.as_posix()), False
        version = f"{name}-v{max(latest + 1, least)}"
        return _publish(root, Path(folder, f"{version}.yml").as_posix(), text(version).encode()), True


def lock(root: Path, relative: str) -> Path:
    """Publish a file that is already in place. A hash that the lock holds is never replaced."""
    with exclusively(root):
        return _lock(root, relative)


def _lock(root: Path, relative: str) -> Path:
    entries = dict(sorted({relative: _file_sha256(root / relative), **read_lock(root)}.items()))
    write_text(root / LOCK_NAME, "# Hashes of published versions. Commit this file.\n" + to_yaml(entries))
    return root / relative


def refuse_edited(path: Path, root: Path, digest: str | None = None) -> None:
    """Stop if `path` is a published version of `root` that no longer says what was published.

    A caller that has read the file can pass its `content_sha256` as `digest`.
    """
    locked = read_lock(root).get(path.relative_to(root).as_posix())
    if locked is not None and locked != (digest or _file_sha256(path)):
        raise TraceevalError(
            f"{path} was edited after it was published. Restore it, and save the change as the next version."
        )

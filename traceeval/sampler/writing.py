"""Collector YAML with comments, and a file of it that replaces nobody's own work."""

import hashlib
import io
import re
import textwrap
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from traceeval.common.disk import typed_path, write_text
from traceeval.display.results import mask_texts
from traceeval.errors import TraceevalError

_SIGNED = re.compile(rb"# Built by traceeval(?: \(checksum (\w+)\))?.*\n")


class Comment(str):
    """As a key, a comment above the next key. Its value is ignored."""


class Expanded(str):
    """Our own `${env:NAME}`. In any other string the collector is kept from expanding `$`."""


def comment(text: str) -> dict[str, None]:
    return {Comment(text): None}


@dataclass(frozen=True, repr=False)
class CollectorConfig:
    text: str
    notes: tuple[str, ...] = ()

    @staticmethod
    def of(config: dict[str, Any], notes: tuple[str, ...] = ()) -> "CollectorConfig":
        yaml, text = YAML(), io.StringIO()
        yaml.indent(mapping=2, sequence=4, offset=2)
        yaml.width = 10**6  # a statement stays on its line
        yaml.dump(_commented(config, 0), text)
        body = text.getvalue()
        return CollectorConfig(f"# Built by traceeval (checksum {_checksum(body.encode())}).\n{body}", notes)

    def save(self, path: str | Path) -> Path:
        """Write it. A file that traceeval did not write, or that was edited since, is not replaced."""
        return write_text(replaceable(path), self.text)

    def __repr__(self) -> str:
        size = f"A collector config of {len(self.text.splitlines()):,} lines; .save(path) writes it."
        return "\n".join([size, *mask_texts(self.notes)])


def replaceable(path: str | Path) -> Path:
    """The path, if writing a config there loses nothing."""
    if not isinstance(path, str | Path) or typed_path(path).is_dir():
        raise TraceevalError("Name a file for the collector config, such as collector.yml.")
    path = typed_path(path)
    try:
        found = path.read_bytes().replace(b"\r\n", b"\n") if path.exists() else b""
        write_text(path.with_name(f".{path.name}.trial"), "").unlink()
    except OSError as error:
        raise TraceevalError(f"Cannot write {path}: {error.strerror}. Choose another file.") from None
    signed = _SIGNED.match(found)
    if found and not (signed and signed[1] in (None, _checksum(found[signed.end() :]).encode())):
        raise TraceevalError(
            f"{path} was written or edited by someone else, so it is left as it is. "
            "Choose another file, or remove that one."
        )
    return path


def _checksum(text: bytes) -> str:
    return hashlib.sha256(text).hexdigest()[:12]


def _commented(value: Any, indent: int) -> Any:
    if isinstance(value, dict):
        block, above = CommentedMap(), []
        for key, item in value.items():
            if isinstance(key, Comment):
                above += textwrap.wrap(key, 104 - indent)
            else:
                block[key] = _commented(item, indent + 2)
                block.yaml_set_comment_before_after_key(key, "\n".join(above) or None, indent)
                above = []
        return block
    if isinstance(value, list):
        items = CommentedSeq(_commented(item, indent + 2) for item in value)
        if all(isinstance(item, str) and " " not in item for item in value):
            items.fa.set_flow_style()
        return items
    if isinstance(value, str):
        text = str(value) if isinstance(value, Expanded) else value.replace("$", "$$")
        return text if text.isprintable() else DoubleQuotedScalarString(text)  # other styles fold line breaks
    return float(value) if isinstance(value, Decimal) else value

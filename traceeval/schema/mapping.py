"""Which attribute keys mean what: the built-in dialects, under a team's own names."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import msgspec

OUTCOMES = ("success", "terminal_error", "cancelled", "policy_blocked", "partial")
# Values that stand where content was left out.
BLANKS = frozenset({"", "{}", "[]", '""', "null", "None", "__REDACTED__", "[REDACTED]", "<REDACTED>"})
CONTENT_FIELDS = frozenset({"input", "output", "instructions", "tool_arguments", "tool_result", "documents"})


@cache
def builtin() -> dict[str, Any]:
    """Every command starts by reading this, so it goes through libyaml."""
    return msgspec.yaml.decode(Path(__file__).with_name("dialects.yml").read_bytes())


@cache
def builtin_keys() -> dict[str, list[str]]:
    fields: dict[str, list[str]] = {}
    for dialect in builtin()["dialects"].values():
        for name, keys in dialect.items():
            fields.setdefault(name, []).extend(keys)
    return fields


@dataclass(frozen=True)
class Key:
    """One place to look: `name`, `name#json.path`, `@event/name` or `$name`. `$=word` is that word."""

    name: str
    path: str | None = None
    event: str | None = None

    @staticmethod
    def parse(text: str) -> "Key":
        match = re.fullmatch(r"(?:@([^/]+)/)?([^#]+)(?:#(.*))?", text.strip(), re.DOTALL)
        if not match:
            raise ValueError(f"{text!r} is not an attribute key")
        return Key(match[2], match[3], match[1])

    def probes(self) -> list[str]:
        """The keys that show whether it is there. Of a numbered list, the first two entries do."""
        if ".N." not in self.name:
            return [self.name]
        return [self.name.replace(".N.", f".{index}.", 1) for index in (0, 1)]


def terms(spec: str) -> list[Key]:
    """`a + b` is the sum of two keys."""
    return [Key.parse(term) for term in spec.split(" if ")[0].split(" + ")]


def conditions(spec: str) -> dict[str, str]:
    """`a if b if c=x*` reads a where b has a value and c begins with x. Gives a pattern for b and for c."""
    tests = (test.partition("=") for test in spec.split(" if ")[1:])
    return {
        key: "^" + ".*".join(map(re.escape, text.strip().lower().split("*"))) + "$" if text else "."
        for key, _, text in tests
    }


@dataclass(frozen=True, eq=False)
class Mapping:
    fields: dict[str, list[str]] = field(default_factory=builtin_keys)
    kinds: dict[str, list[str]] = field(default_factory=lambda: builtin()["kinds"])
    outcomes: dict[str, str] = field(default_factory=dict)
    root_names: tuple[str, ...] = ()
    labels: dict[str, list[str]] = field(default_factory=dict)

    def keys(self, name: str) -> list[Key]:
        return list(_keys(self.fields[name]))

    @property
    def scenario_from_name(self) -> bool:
        return "$name" in self.fields["scenario"]

    def value_keys(self) -> frozenset[str]:
        """Attributes whose values the roll-up reads, and events whose times it does. None holds a prompt."""
        keys = (key for key in self._read if key.name not in self.mixed_keys or key not in _builtin_reads())
        return frozenset(key.event or "" if key.name == "$time" else key.name for key in keys)

    @cached_property
    def mixed_keys(self) -> frozenset[str]:
        """JSON attributes that the roll-up also reads, though other members of them may hold a prompt."""
        return frozenset(builtin()["mixed_documents"]) & {key.name for key in self._read}

    @cached_property
    def members(self) -> dict[str, list[str]]:
        """For each JSON attribute of which only named members are read, the paths to those."""
        paths: dict[str, set[str]] = {}
        for key in self._read:
            paths.setdefault(key.name, set()).add((key.path or "").partition("*")[0].removesuffix("."))
        return {name: sorted(own) for name, own in paths.items() if "" not in own}

    @cached_property
    def _read(self) -> list[Key]:
        specs = [spec for name, specs in self.fields.items() if name not in CONTENT_FIELDS for spec in specs]
        specs += [spec for specs in self.labels.values() for spec in specs]
        rules = [*builtin()["cached_beside_input"], *builtin()["whole_runs"]]
        rules += map(conditions, specs)
        return list(_keys([*specs, *(key for rule in rules for key in rule)]))

    def input_keys(self) -> frozenset[str]:
        """Attributes of which the roll-up only asks whether they are blank."""
        return frozenset(probe for key in self.keys("input") for probe in key.probes())


@cache
def _builtin_reads() -> frozenset[Key]:
    return frozenset(Mapping()._read)


def _keys(specs: Iterable[str]) -> Iterator[Key]:
    return (key for spec in specs for key in terms(spec))

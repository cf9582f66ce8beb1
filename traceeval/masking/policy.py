"""A masking policy: what a team adds to the built-in rules, and where its versions live."""

from pathlib import Path
from typing import Annotated, Literal

import re2
from pydantic import BeforeValidator, Field, field_validator

from traceeval.common import versions
from traceeval.common.documents import Document, Text, content_sha256, load, read_yaml, to_yaml, validate
from traceeval.common.workspace import HERE
from traceeval.errors import TraceevalError

BUILT_IN = "redaction-v1"
FOLDER = "redaction"

Kind = Literal[
    "PERSON", "ADDRESS", "EMAIL", "PHONE", "CARD", "IBAN", "IP", "SSN", "IIN",
    "NATIONAL_ID", "PASSPORT", "ACCOUNT", "BIRTH_DATE", "SECRET", "USER_ID", "SESSION_ID",
]  # fmt: skip
_Upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)


class Policy(Document):
    version: str | None = Field(default=None, pattern=versions.NAME_PATTERN)
    """The file's name without `.yml`. Publishing writes it."""
    description: str = ""
    patterns: dict[Annotated[str, _Upper, Field(pattern=r"^[A-Z][A-Z_]*$")], Text] = Field(default={})
    """More to mask: a kind, and an RE2 expression. If it has a group, only the first group is masked."""
    drop_fields: tuple[Text, ...] = ()
    """Keys whose whole value is dropped, at any depth."""
    keep_values: tuple[Text, ...] = ()
    """Text that is never masked, such as the company's own address."""
    keep_kinds: tuple[Annotated[Kind, _Upper], ...] = ()
    """Built-in kinds that are not masked."""

    @field_validator("patterns")
    @classmethod
    def _compiles(cls, patterns: dict[str, str]) -> dict[str, str]:
        options = re2.Options()
        options.log_errors = False
        for kind, pattern in patterns.items():
            try:
                compiled = re2.compile(pattern, options)
            except re2.error as error:
                raise ValueError(
                    f"{kind} is not an RE2 expression ({error.args[0].decode()}); "
                    "RE2 has no look-around or back-references"
                ) from None
            if compiled.fullmatch(""):
                raise ValueError(f"{kind} matches empty text; use + in place of *")
        return patterns

    @property
    def sha256(self) -> str:
        """Of what decides the output: not the name, description, order or fields left empty."""
        meaning = self.model_dump(exclude={"version", "description"}, exclude_defaults=True)
        return content_sha256({k: v if k == "patterns" else sorted(set(v)) for k, v in meaning.items()})


def check_policy(path: Path) -> Policy:
    """Read one policy file, or say what is wrong with it."""
    policy = load(Policy, path)
    if BUILT_IN in (path.stem, policy.version):
        raise TraceevalError(f"{path}: {BUILT_IN} is the built-in policy. Give yours another name.")
    if path.parent.name == FOLDER and policy.version not in (None, path.stem):
        raise TraceevalError(f"{path}: `version` is {policy.version}. Make it the file's name, or remove it.")
    return policy.model_copy(update={"version": policy.version or path.stem})


def find_policy(version_or_path: str | Path, contracts: Path) -> Policy:
    path = Path(version_or_path)
    if isinstance(version_or_path, str) and path.suffix not in (".yml", ".yaml") and len(path.parts) < 2:
        path = contracts / FOLDER / f"{versions.check_name(version_or_path)}.yml"
        if not path.exists():
            raise TraceevalError(
                f"The masking policy {version_or_path} is not at {path}. "
                f"Publish it with `traceeval publish-policy`, or use the built-in {BUILT_IN}."
            )
    policy = check_policy(path)
    if path.parent.name == FOLDER:
        versions.refuse_edited(path, path.parent.parent)
    return policy


def publish_policy(draft: str | Path, contracts: str | Path = HERE.contracts) -> Path:
    """Lock a draft as the next version of its name. If a version says the same, that is returned."""
    draft, root = Path(draft), Path(contracts)
    data = read_yaml(draft)
    policy = validate(Policy, data, str(draft))
    name, _ = versions.split_version(versions.check_name(policy.version or draft.stem))
    data.pop("version", None)
    return versions.publish_next(
        root,
        FOLDER,
        name,
        is_same=lambda path: find_policy(path, root).sha256 == policy.sha256,
        text=lambda version: to_yaml({"version": version, **data}),
        least=2 if f"{name}-v1" == BUILT_IN else 1,
    )[0]

"""Masking of personal data and credentials, by a versioned policy."""

from functools import cache
from pathlib import Path

from traceeval.masking.engine import Masker, Scope
from traceeval.masking.policy import BUILT_IN, Policy, check_policy, find_policy, publish_policy
from traceeval.masking.text import MaskingError
from traceeval.masking.users import KnownValue, user_values

__all__ = [
    "KnownValue",
    "Masker",
    "MaskingError",
    "Scope",
    "check_policy",
    "default_masker",
    "load_masker",
    "publish_policy",
    "user_values",
]


@cache
def default_masker() -> Masker:
    """The built-in masking policy. In one of its scopes, a value always has the same placeholder.

    Examples:
        >>> default_masker().scope().mask("Write to ann@example.com.")
        'Write to <EMAIL_1>.'
    """
    return Masker(Policy(version=BUILT_IN))


def load_masker(version_or_path: str | Path | None, contracts: Path) -> Masker:
    """The built-in policy, a version under `contracts/redaction/`, or a policy file."""
    if version_or_path in (None, BUILT_IN):
        return default_masker()
    return Masker(find_policy(version_or_path or "", contracts))

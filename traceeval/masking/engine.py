"""Replaces what the rules find with placeholders."""

import re
from collections import Counter
from typing import Any

from traceeval.errors import TraceevalError
from traceeval.masking.policy import Policy

_RULES = re.compile(
    r"(?P<EMAIL>(?<![\w.+\\-])[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+)"
    r"|(?P<IBAN>\b[A-Z]{2}\d\d(?: ?[A-Z0-9]{4}){3,7}\b)"
    r"|(?P<CARD>\b[45]\d{3}(?:[ -]?\d{4}){3}\b)"
    r"|(?P<PHONE>\+\d[\d ()-]{8,16}\d)"
    r"|(?P<SSN>\b\d{3}-\d\d-\d{4}\b)"
    r"|(?P<IP>\b\d{1,3}(?:\.\d{1,3}){3}\b)"
    r"|(?P<SECRET>\bsk-[\w-]{16,})"
)


class MaskingError(TraceevalError):
    """A value could not be masked, so it must be withheld."""


class Masker:
    def __init__(self, policy: Policy) -> None:
        self.version = str(policy.version)
        self.dependencies = {"policy_sha256": policy.sha256, "rules": "1"}

    def scope(self) -> "Scope":
        return Scope()


class Scope:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._numbers: dict[str, dict[str, int]] = {}

    def mask(self, text: str) -> str:
        return _RULES.sub(self._placeholder, text)

    def mask_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.mask_value(key): self.mask_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.mask_value(item) for item in value]
        return self.mask(value) if isinstance(value, str) else value

    def _placeholder(self, match: re.Match[str]) -> str:
        kind = str(match.lastgroup)
        self.counts[kind] += 1
        numbers = self._numbers.setdefault(kind, {})
        return f"<{kind}_{numbers.setdefault(match[0], len(numbers) + 1)}>"

"""The rules of one policy: where in a text they find something."""

from bisect import bisect_right
from collections.abc import Iterator

import re2

from traceeval.masking.addresses import find_addresses
from traceeval.masking.credentials import find_credentials, find_opaque
from traceeval.masking.cues import find_cued
from traceeval.masking.fields import Fields
from traceeval.masking.keys import DROPPED, labeller
from traceeval.masking.policy import Policy
from traceeval.masking.programs import find_in_code
from traceeval.masking.shapes import find_shapes
from traceeval.masking.tables import find_in_tables
from traceeval.masking.text import PLACEHOLDER, Finding, Q, Text, regex, spans

UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"


class Rules:
    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.label = labeller(policy.drop_fields)
        self._fields = Fields(self.label)
        self._kept = "(?i)" + "|".join(re2.escape(Text(value).plain) for value in policy.keep_values)

    def find(self, text: Text) -> list[Finding]:
        """All but names. Of two findings in the same place, the earlier one gives the kind."""
        found = list(self._team_findings(text))
        opaque = list(find_opaque(text))
        text.blank(opaque)
        found += [*opaque, *find_credentials(text)]
        shapes = list(find_shapes(text))
        found += [finding for finding in shapes if finding.kind in ("EMAIL", "IBAN")]
        found += [
            *self._fields.find(text),
            *find_in_code(text, self.label),
            *find_in_tables(text, self.label),
        ]
        found += [finding for finding in (*shapes, *find_cued(text)) if not _is_part_of_uuid(text, finding)]
        return self.without_kept(text, [*found, *find_addresses(text)])

    def _team_findings(self, text: Text) -> Iterator[Finding]:
        plain = regex(f"[{Q}]").sub('"', text.plain) if self.policy.patterns else ""
        for kind, pattern in sorted(self.policy.patterns.items()):
            for start, end in spans(pattern, plain.encode()):
                # Quotes, and the punctuation between two JSON strings, stay.
                for part in regex(r'[^"]+').finditer(plain, start, end):
                    if not regex(r"[\s,:\[\]{}]*").fullmatch(part[0]):
                        yield Finding(part.start(), part.end(), kind, by_context=True)

    def without_kept(self, text: Text, found: list[Finding]) -> list[Finding]:
        kept = list(text.spans(self._kept, longest=True)) if self.policy.keep_values and found else []
        if "<" in text.plain and found:
            kept = sorted([*kept, *(match.span() for match in regex(PLACEHOLDER).finditer(text.plain))])

        def is_kept(finding: Finding) -> bool:
            at = bisect_right(kept, finding.start, key=lambda span: span[0])
            return at > 0 and finding.end <= kept[at - 1][1] and finding.kind != DROPPED

        return [f for f in found if f.kind not in self.policy.keep_kinds and not is_kept(f)]


def _is_part_of_uuid(text: Text, finding: Finding) -> bool:
    around = regex(UUID).finditer(text.plain, max(0, finding.start - 36), finding.end + 36)
    is_short = finding.end - finding.start < 36
    return is_short and any(uuid.start() <= finding.start and finding.end <= uuid.end() for uuid in around)

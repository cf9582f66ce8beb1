"""Masking of the short trace texts that name things: registry columns, strata and quotas."""

import re
from collections import Counter, defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from traceeval.contracts.sampling import NOT_KNOWN, Sampling
from traceeval.masking import Masker, MaskingError

WITHHELD = "<WITHHELD>"
_BATCH = 500
# Not trace text: ids stay as the way back to the source, and the rest are our own words.
_AS_THEY_ARE = ("trace_id", "cost_state")


class Labels:
    """One scope for a whole export, so that a label reads alike everywhere and two labels never merge."""

    def __init__(self, masker: Masker, sampling: Sampling | None = None) -> None:
        self._scope = masker.scope()
        self._masked: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._uses: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._dimensions = dict(sorted(sampling.dimensions().items())) if sampling else {}

    def mask(self, column: str, value: str) -> str:
        if value not in self._masked[column]:
            self._learn(column, [value])
        return self._masked[column][value]

    def _learn(self, column: str, values: list[str]) -> None:
        try:
            # The column's name may say what a value is, as with a label `customer_name`.
            named = self._scope.mask_value([{column: value} for value in values])
        except MaskingError:
            if len(values) > 1:
                return  # `mask` tries each alone
            named = [{column: WITHHELD}]
        for value, entry in zip(values, named, strict=True):
            (masked,) = entry.values()
            self._uses[column][masked] += 1
            uses = self._uses[column][masked]
            self._masked[column][value] = masked if uses == 1 else f"{masked} ({uses})"

    def stratum(self, label: str) -> str:
        """Each value as its column has it. Bands and days are not trace text."""
        match = re.fullmatch(", ".join(f"{name}=(.*?)" for name in self._dimensions), label, re.DOTALL)
        if not match:
            return label
        pieces = []
        for (name, edges), value in zip(self._dimensions.items(), match.groups(), strict=True):
            is_ours = edges or name in ("day", *_AS_THEY_ARE) or value == NOT_KNOWN
            pieces.append(f"{name}={value if is_ours else self.mask(name, value)}")
        return ", ".join(pieces)

    def table(self, rows: pa.Table) -> pa.Table:
        # Request ids come last: they are many, and must not shift the numbers of the other placeholders.
        for name in sorted(rows.column_names, key=lambda name: name == "request_id"):
            if name not in _AS_THEY_ARE:
                place = rows.column_names.index(name)
                rows = rows.set_column(
                    place, rows.field(name), self._column(name, rows[name].combine_chunks())
                )
        return rows

    def _column(self, name: str, values: pa.Array) -> pa.Array:
        if pa.types.is_list(values.type):
            return pa.ListArray.from_arrays(values.offsets, self._column(name, values.values), values.type)
        if not pa.types.is_string(values.type):
            return values
        distinct = pc.unique(values).drop_null().sort()
        texts = distinct.to_pylist()
        new = [] if name == "stratum" else [text for text in texts if text not in self._masked[name]]
        for first in range(0, len(new), _BATCH):
            self._learn(name, new[first : first + _BATCH])
        masked = [self.stratum(text) if name == "stratum" else self.mask(name, text) for text in texts]
        return pa.array(masked, pa.string()).take(pc.index_in(values, distinct))

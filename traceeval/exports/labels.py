"""Masking of the short trace texts that name things: registry columns, strata and quotas."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from traceeval.contracts.sampling import NOT_KNOWN, Sampling
from traceeval.errors import TraceevalError
from traceeval.masking import KnownValue, Masker

ID_COLUMNS = ("user_id", "session_id")
PLACEHOLDER = re.compile(r"<([A-Z][A-Z_]*)_([0-9]+)>")
# Not trace text: ids stay as the way back to the source, and the rest are our own words.
_AS_THEY_ARE = ("trace_id", "cost_state")
# Only these trace ids can hold an e-mail address or a phone number.
_MAYBE_PERSONAL = r"@|%40|\+|%2B|\d{3}\)?[-. ]\d{2,4}[-. ]\d|(?i:phone|tel|sms|whatsapp|mobile)"
_UUID = r"^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$"


class Labels:
    """One scope for a whole export, so that a label reads alike everywhere and two labels never merge."""

    def __init__(self, masker: Masker, sampling: Sampling | None = None) -> None:
        self._masker, self._scope = masker, masker.scope()
        self._masked: dict[tuple[str, str], str] = {}
        self._ids_within: defaultdict[tuple[str, str], list[tuple[str, str]]] = defaultdict(list)
        self._dimensions = dict(sorted(sampling.dimensions().items())) if sampling else {}

    def mask(self, column: str, value: str) -> str:
        if (column, value) not in self._masked:
            text = value
            for id_column, own in self._ids_within.get((column, value), ()):
                text = text.replace(own, self.mask(id_column, own))
            self._masked[column, value] = self._scope.mask_cell(column, text)
        return self._masked[column, value]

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
        self._refuse_personal(rows["trace_id"])
        self._find_ids_within(rows)
        # Request ids come last: they are many, and must not shift the numbers of the other placeholders.
        names = sorted(rows.column_names, key=lambda name: (name not in ID_COLUMNS, name == "request_id"))
        return self._columns(rows, (name for name in names if name not in _AS_THEY_ARE))

    def ids(self, rows: pa.Table) -> pa.Table:
        """Only the user and session ids. Those that are placeholders already stay."""
        return self._columns(rows, (name for name in ID_COLUMNS if name in rows.column_names))

    def _columns(self, rows: pa.Table, names: Iterable[str]) -> pa.Table:
        for name in list(names):
            masked = self._column(name, rows[name].combine_chunks())
            rows = rows.set_column(rows.column_names.index(name), rows.field(name), masked)
        return rows

    def _column(self, name: str, values: pa.Array) -> pa.Array:
        if pa.types.is_list(values.type):
            return pa.ListArray.from_arrays(values.offsets, self._column(name, values.values), values.type)
        if not pa.types.is_string(values.type):
            return values
        # In the rows' order: numbered in their own, the ids u1 and u2 would become 1 and 2.
        distinct = pc.unique(values).drop_null()
        texts = distinct.to_pylist()
        masked = [self.stratum(text) if name == "stratum" else self.mask(name, text) for text in texts]
        return pa.array(masked, pa.string()).take(pc.index_in(values, distinct))

    def _find_ids_within(self, rows: pa.Table) -> None:
        """A label may be the user's id under another name, and a request id may be built from it."""
        texts = [each.name for each in rows.schema if each.type == pa.string()]
        for id_column in (name for name in ID_COLUMNS if name in texts):
            known = rows.select(texts).filter(rows[id_column].is_valid())
            for name in (name for name in texts if name not in (*ID_COLUMNS, *_AS_THEY_ARE, "stratum")):
                distinct = (
                    known.select([name, id_column]).drop_null().group_by([name, id_column]).aggregate([])
                )
                pairs = sorted(zip(distinct[name].to_pylist(), distinct[id_column].to_pylist(), strict=True))
                is_copy = all(cell == own for cell, own in pairs)
                for cell, own in pairs:
                    if own in cell and (is_copy or is_distinctive(own)):
                        self._ids_within[name, cell].append((id_column, own))

    def _refuse_personal(self, trace_ids: pa.ChunkedArray) -> None:
        suspect = pc.and_not(
            *(pc.match_substring_regex(trace_ids, each) for each in (_MAYBE_PERSONAL, _UUID))
        )
        scope = self._masker.scope()
        for trace_id in trace_ids.filter(suspect).to_pylist():
            masked = scope.mask_cell("value", trace_id)
            if scope.counts.keys() & {"EMAIL", "PHONE"}:
                raise TraceevalError(
                    f"A trace id holds an e-mail address or a phone number, as in {masked}. Trace ids are in "
                    "every file of an export and cannot be masked. Give the source other ids, such as hashes."
                )


def is_distinctive(value: str) -> bool:
    """Whether an id is unlikely to occur in other text by chance."""
    return len(value) >= (7 if value.isdecimal() else 4) and not value.isalpha()


class SharedIds:
    """Gives a user or session id one placeholder in all records: the registry's, or the next free one."""

    def __init__(self, registry: pa.Table) -> None:
        self._placeholders: dict[tuple[str, str], str] = {}
        self._by_value: dict[str, KnownValue] = {}
        self._last: Counter[str] = Counter()
        for column in (each for each in registry.columns if each.type == pa.string()):
            for kind in ("USER_ID", "SESSION_ID"):
                numbers = pc.struct_field(pc.extract_regex(column, rf"<{kind}_(?P<n>\d{{1,9}})>"), "n")
                self._last[kind] = max(self._last[kind], pc.max(numbers.cast(pa.int64())).as_py() or 0)

    def learn(self, labels: Iterable[KnownValue]) -> None:
        for known in labels:
            if known.kind in self._last and known.placeholder:
                self._placeholders.setdefault((known.kind, known.value), known.placeholder)
                if is_distinctive(known.value):
                    self._by_value.setdefault(known.value, known)

    def learn_users(self, user_ids: Iterable[str]) -> None:
        """Users who have no placeholder yet. Among many numbers, one would match an order's by chance."""
        for value in user_ids:
            if is_distinctive(value) and not value.isdecimal():
                self._by_value.setdefault(value, KnownValue("USER_ID", value))

    def mentioned(self, texts: Iterable[str]) -> list[KnownValue]:
        """The ids of the users and sessions that it has learnt, which these texts hold."""
        words = {word for text in texts for word in re.findall(r"[\w-]+", text)} if self._by_value else set()
        return [self._by_value[word] for word in sorted(words & self._by_value.keys())]

    def renumbered(self, text: str, ids: dict[str, tuple[str, str]]) -> str:
        """`ids` has the kind and value behind each of the text's own placeholders."""

        def shared(match: re.Match[str]) -> str:
            if not (found := ids.get(match[0])):
                return match[0]
            if found not in self._placeholders:
                self._last[found[0]] += 1
                self._placeholders[found] = f"<{found[0]}_{self._last[found[0]]}>"
            return self._placeholders[found]

        return PLACEHOLDER.sub(shared, text) if ids else text

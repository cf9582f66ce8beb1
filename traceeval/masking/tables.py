"""Values under a column's name: in CSV, Markdown, printed and HTML tables, lists of rows, and SQL inserts."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import groupby

from traceeval.masking.keys import Labeller, checked
from traceeval.masking.text import Finding, Q, Text, match_end, regex

Span = tuple[int, int]

_HEADER_BACKWARDS = rf"\n\r?([\w ./-]{{0,60}}?(?:[|│,;\t]|  )[\w .|│┆,;\t/*#()-]{{1,2000}}+)(?![^\n{Q}])"
_PROSE_OR_CODE = r"\w \w+ \w.*, |, .*\w \w+ \w|[.,;)]\Z|^ "
_RULES = r"(?:[ |:+=\u2500-\u257f-]{3,}+\r?\n)*"
_NAME = rf"['`{Q}]?[\pL_][\pL\d_ .-]*['`{Q}]?"
_LISTED_HEADER = rf"[\[(]\s*{_NAME}(?:,\s*{_NAME})*\s*[\])]|\[\s*\{{\s*['{Q}]name[^\[\]]*\]"
_TO_ROWS = (
    rf"(?i)\s*+values\s*+(?=\()|,\s*+(?=[\[(])|,\s*+"
    rf"(?:['{Q}]\w++['{Q}]: ?(?:\[[^\[\]]{{0,5000}}+\]|[^,\[\]{{}}]{{1,80}}+),\s*+){{0,4}}?"
    rf"['{Q}]?(?:rows|data|values|records|results?)['{Q}]? ?[:=]\s*+\[\s*+"
)
_LISTED_CELL = (
    rf"\s*+(?P<call>\w+\()?(?:[NE]?'(?P<single>(?:[^'\n{Q}]|''){{0,2000}})'"
    rf"|(?P<quote>[{Q}])(?P<double>[^{Q}]{{0,2000}}+)(?P=quote)|(?P<bare>[\w.+$?-]*+))"
    r"(?(call)[^()\n]{0,80}+\))(?:::\w+)?\s*+(?P<end>[,)\]])"
)


def find_in_tables(text: Text, label_of: Labeller) -> Iterator[Finding]:
    plain = text.plain
    for reader in (_in_lines, _in_lists, _in_html):
        for label, (start, end) in reader(text, label_of):
            if label and label != "VALUE" and regex(r"\w").search(plain, start, end):
                yield from checked(plain, start, start + len(plain[start:end].rstrip()), label, quoted=True)


def _labels(names: list[str], label_of: Labeller) -> list[str | None]:
    return [label_of(name.strip()) if len(name.strip()) < 60 else None for name in names]


def _in_lines(text: Text, label_of: Labeller) -> Iterator[tuple[str | None, Span]]:
    plain, size, read_until = text.plain, len(text.plain), 0
    headers = regex(_HEADER_BACKWARDS).finditer(text.backwards) if "\n" in plain else ()
    for position, header in reversed([(size - match.start(), match[1][::-1]) for match in headers]):
        if position <= read_until:
            continue
        separator = max("|│\t;,", key=header.count)
        if separator in header:
            labels = _labels(header.split(separator), label_of)
            if separator in ",;" and regex(_PROSE_OR_CODE).search(header):
                continue
        else:
            # pandas indents its header, and may leave a single space between two names.
            columns = list(
                regex(r"\S+" if header[0] == " " or "_" in header else r"\S+(?: \S+)*").finditer(header)
            )
            labels = _labels([column[0] for column in columns], label_of) if len(columns) > 1 else []
        while any(labels):
            position = match_end(_RULES, plain, position)
            if separator in header:
                cells, position = _separated_row(plain, position, separator, len(labels))
            else:
                cells, position = _aligned_row(plain, position, columns)
            if not cells:
                break
            read_until = position
            yield from zip(labels, cells, strict=True)


def _separated_row(plain: str, position: int, separator: str, count: int) -> tuple[list[Span], int]:
    cell = regex(rf" *+(?:([{Q}])([^\n{Q}]*+)\1|([^\r\n{separator}{Q}]*+))([{separator}]|\r?\n)?")
    cells: list[Span] = []
    while len(cells) < count:
        match = cell.match(plain, position)
        cells.append(match.span(2 if match[1] else 3))
        position = match.end()
        if (match[4] == separator) != (len(cells) < count):
            return [], position
    return cells, position


def _aligned_row(plain: str, position: int, columns: list[re.Match[str]]) -> tuple[list[Span], int]:
    """Each word goes to the column that it stands under."""
    line = regex(rf"([^\r\n{Q}]{{0,4000}}+)(?:\r?\n)?").match(plain, position)
    words = [word.span() for word in regex(r"\S+").finditer(line[1])]
    starts, ends = zip(*(column.span() for column in columns), strict=True)
    left, right = sum(start in starts for start, _ in words), sum(end in ends for _, end in words)
    if ("  " not in line[1] and max(left, right) < len(columns)) or len(words) < 2:
        return [], position
    if max(left, right) < len(columns) - (len(columns) > 2):
        # Not lined up, as after a paste: wide gaps part the cells, and the first may be a row's number.
        words = [word.span() for word in regex(r"\S+(?: \S+)*").finditer(line[1])]
        if len(words) - len(columns) not in (0, 1):
            return [], position
        return [(position + start, position + end) for start, end in words[-len(columns) :]], line.end()

    def column_of(word: Span) -> int:
        under = bisect_right(ends, word[0])
        if under < len(columns) and starts[under] < word[1]:
            return under
        return bisect_left(ends, word[1]) if right > left else bisect_right(starts, word[0]) - 1

    cells = [(position, position)] * len(columns)
    for column, group in groupby(words[starts[0] > 0 and words[0][0] == 0 :], column_of):
        spans = list(group)
        if 0 <= column < len(columns):
            cells[column] = (position + spans[0][0], position + spans[-1][1])
    return cells, line.end()


def _in_lists(text: Text, label_of: Labeller) -> Iterator[tuple[str | None, Span]]:
    """A list of names, then lists of values."""
    plain, read_until = text.plain, 0
    for start, end in text.spans(_LISTED_HEADER) if "[" in plain or "(" in plain else ():
        to_rows = start >= read_until and regex(_TO_ROWS).match(plain, end)
        if not to_rows:
            continue
        header = regex(rf"['`{Q}]").sub("", plain[start + 1 : end - 1])
        labels = _labels(regex(r"\bname: ?([^,}]*)").findall(header) or header.split(","), label_of)
        position = to_rows.end()
        while any(labels) and plain[position : position + 1] in ("[", "("):
            row: list[re.Match[str]] = []
            position += 1
            while len(row) <= len(labels) and (cell := regex(_LISTED_CELL).match(plain, position)):
                row.append(cell)
                position = cell.end()
                if cell["end"] != ",":
                    break
            if len(row) > len(labels) or (len(row) < len(labels) and cell):
                break  # a shorter row is read only if the text is cut off in it
            for label, cell in zip(labels, row, strict=False):
                part = next(name for name in ("single", "double", "bare") if cell[name] is not None)
                if part != "bare" or regex(r"\+?\d+").fullmatch(cell[part]):
                    yield label, cell.span(part)
            read_until, position = position, match_end(r"\s*+,\s*+", plain, position)


def _in_html(text: Text, label_of: Labeller) -> Iterator[tuple[str | None, Span]]:
    labels: list[str | None] = []
    for row in regex(r"<tr\b[^<]*+(?:<(?!/?tr\b)[^<]*+)*").finditer(text.plain):
        cells = list(regex(rf"<t([hd])\b[^<>]*+>\s*+([^<{Q}]*+)").finditer(text.plain, *row.span()))
        if all(cell[1] == "h" for cell in cells):
            labels = _labels([cell[2] for cell in cells], label_of)
        elif len(cells) == len(labels):
            yield from zip(labels, (cell.span(2) for cell in cells), strict=True)

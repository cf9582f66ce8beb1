"""A span's name as a scenario: `GET /users/42?full=1` is `GET /users/{id}`.

The patterns are RE2, so ClickHouse and the collector read them alike. Saved sampler contracts name
scenarios by them, so a change here changes which traces those keep.
"""

import ibis.expr.types as ir

QUERY_STRING = r"(?s)\?\S.*"

_EMAIL = r"[\pL\pN._%+-]+(?:@|%40)[\pL\pN.-]+\.\pL{2,}"
_UUID = r"[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}"
_MASKED = r"\*{4}"  # what our collector config leaves of a personal value
_ULID = r"[0-7][0-9A-HJKMNP-TV-Z]{25}"
# Eight digits that begin with 20 are a date, as at the end of a model's name.
_LONG_HEX = r"[[:xdigit:]]{9,}|(?:[013-9a-f][0-9a-f]|2[1-9a-f])[0-9a-f]{6}"
_RANDOM = r"[[:alnum:]]*\d[[:alnum:]]{12,}|[[:alnum:]]{12,}\d[[:alnum:]]{2,}"
_PREFIXED = r"(?:[a-z]{2,8}_|chatcmpl-)(?:[[:xdigit:]]{8,}|" + _RANDOM + ")"


def _between(edge: str, *ids: str) -> list[tuple[str, str]]:
    """A match uses up the edge after it, so the second id of `/1/2` takes a second pass."""
    return 2 * [(f"(^|{edge})(?:{'|'.join(ids)})($|{edge})", r"\1{id}\2")]


REWRITES = (
    (QUERY_STRING, ""),
    (f"{_EMAIL}|{_UUID}|{_MASKED}", "{id}"),
    # Only as a whole word or path segment, which the 4 of `gpt-4` is not.
    *_between(r"[^\pL\pN._-]", r"\d+", r"[[:xdigit:]]{8}", _PREFIXED),
    # Also as part of a word, as in `order-123456`.
    *_between(r"[^\pL\pN]", _ULID, _LONG_HEX, r"\d{5,7}"),
)
"""Patterns with their replacements, to apply in order."""


def without_ids(name: ir.StringValue) -> ir.StringValue:
    """The name without its query string, and with `{id}` for each id."""
    for pattern, replacement in REWRITES:
        name = name.re_replace(pattern, replacement)
    return name

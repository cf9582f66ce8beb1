"""Signs that what a span holds is not what was said."""

import json
import re

from traceeval.schema.mapping import BLANKS
from traceeval.schema.spans import Span

REDACTIONS = frozenset(blank for blank in BLANKS if "REDACTED" in blank)
# The default of OpenTelemetry's SDKs. ClickHouse's tables do not keep the count of what was dropped.
ATTRIBUTE_LIMIT = 128

_MEDIA = r"@@@langfuseMedia:[^@\s]{0,500}@@@"
_WITHHELD = "|".join(
    [*map(re.escape, sorted(REDACTIONS)), "redacted-by-litellm", "<fully masked due to failed mask function>"]
)
_STAND_IN = re.compile(rf'\s*(?:\{{\s*"\w+":\s*)?"?(?:{_WITHHELD}|{_MEDIA})"?\}}?\s*')
# What Langfuse writes for a text past its size limit, and LiteLLM inside one.
_CUT_MARK = re.compile(r"<truncated due to size exceeding limit>|\(litellm_truncated skipped \d+ chars")


def is_stand_in(text: str) -> bool:
    """A marker in place of a whole text. A text that only speaks of one is not."""
    return bool(_STAND_IN.fullmatch(text))


def has_media(text: str) -> bool:
    """Langfuse stores images and files apart, and leaves a reference."""
    return bool(re.search(_MEDIA, text))


def is_cut(text: str) -> bool:
    """Messages as JSON that ends too early, as an attribute length limit leaves it."""
    if _CUT_MARK.search(text):
        return True
    if not text.startswith(("[{", '{"')) or not re.search(r'"(?:role|messages|generations|choices)"', text):
        return False
    try:
        json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated") or len(text) - error.pos < 6
    except (ValueError, RecursionError):
        pass
    return False


def lost_attributes(span: Span) -> bool:
    counts = (span.attributes.get(f"otel.dropped_{what}_count", "0") for what in ("attributes", "events"))
    return any(count != "0" for count in counts) or len(span.attributes) == ATTRIBUTE_LIMIT

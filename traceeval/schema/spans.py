"""The common span table, which every layout of spans is first turned into."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from traceeval.common.window import DAY_NS

ATTRIBUTES = "map<!string, !string>"
# One row is one delivery of a span. Text that is absent is "", never NULL.
SPAN_COLUMNS = {
    "trace_id": "!string",
    "span_id": "!string",
    "parent_id": "!string",
    "name": "!string",
    "span_kind": "!string",  # server, client, internal, producer, consumer or unspecified
    "status": "!string",  # unset, ok or error
    "status_message": "!string",
    "start_ns": "int64",
    "duration_ns": "int64",  # negative when the end is missing or before the start
    "service": "!string",
    "scope": "!string",
    "trace_state": "!string",
    "attributes": ATTRIBUTES,
    "resource": ATTRIBUTES,
    "event_times": "array<!timestamp('UTC', 9)>",
    "event_names": "array<!string>",
    "event_attributes": f"array<{ATTRIBUTES}>",
}
MAX_DURATION_NS = 30 * DAY_NS
SUMMARY_KEY = "traceeval.summary"
"""On each content-free copy from our collector config: `spans`, or `roots` if it copies only those."""
PERCENT_KEY = "traceeval.kept_percent"
"""From our collector config: the chance that a trace with this span is kept. A trace's highest counts."""
LOG_KEY = "traceeval.log"
"""From our collector config, on a span that carries a GenAI log record: the name of its event."""
# Of copies of a span that agree in their times, the one whose fields come first in this order counts.
COPY_ORDER = ("model", "input_tokens", "output_tokens", "cost")


@dataclass(frozen=True)
class KeysInUse:
    """The attribute keys that occur. Queries read only these, so an unused dialect costs nothing."""

    span: frozenset[str] = frozenset()
    resource: frozenset[str] = frozenset()
    event: frozenset[str] = frozenset()
    """With the events' own names."""
    rows: int = field(default=0, compare=False)
    """How many rows were looked at."""

    def within(self, wanted: Iterable[str]) -> "KeysInUse":
        wanted = frozenset(wanted)
        return KeysInUse(self.span & wanted, self.resource & wanted, self.event & wanted, self.rows)


@dataclass
class Span:
    """One span with its content, unmasked. Its `kind` and `call_like` are those of the snapshot."""

    span_id: str
    parent_id: str
    name: str
    status: str
    status_message: str
    start_ns: int
    duration_ns: int
    kind: str = ""
    call_like: bool = False
    attributes: dict[str, str] = field(default_factory=dict)
    events: list[tuple[str, dict[str, str]]] = field(default_factory=list)

"""A source: where the traces are, and how the team reads them."""

from contextlib import AbstractContextManager

from traceeval.schema.settings import Settings
from traceeval.sources.base import Layout
from traceeval.sources.locations import Location


class TraceSource:
    def __init__(self, location: Location, settings: Settings) -> None:
        self.location = location
        self.settings = settings

    def __repr__(self) -> str:
        return f"Source({self.location.name!r})"

    def open(self, extra_keys: frozenset[str] = frozenset()) -> AbstractContextManager[Layout]:
        """The source as it stands now. `extra_keys` are attributes to be read besides the mapping's."""
        return self.location.open(self.settings, extra_keys)

"""The weight of a stored trace under the sampler version that was in force when it began."""

from traceeval.rollup import Weighing
from traceeval.settings import Settings
from traceeval.spans import SpanReader


class Samplers:
    """The `samplers` of traceeval.yml, as the roll-up needs them."""

    def __init__(self, settings: Settings) -> None:
        self.versions = settings.samplers
        # The attributes that their policies read.
        self.keys: frozenset[str] = frozenset()
        # Changes whenever the weights may; part of each kept day's key.
        self.digest: str | None = None

    def weighing(self, reader: SpanReader) -> Weighing | None:
        return None

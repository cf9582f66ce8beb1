"""A second, smaller week with two things to find: a slow index for three hours, and a longer prompt."""

from pathlib import Path
from random import Random

from traceeval.demo.scenarios import DAYS, Call, Retrieval, Tail
from traceeval.demo.week import DAY_MS, HOUR_MS, Request, attributes, start_times, write_days

FIRST_DAY = len(DAYS)
# Wednesday 2026-06-10, from 09:00 to 12:00.
SLOW_HOURS = range((FIRST_DAY + 2) * 24 + 9, (FIRST_DAY + 2) * 24 + 12)
SLOW_RETRIEVAL = Retrieval(Tail(14_000, 0.25))
# From Thursday, `document_extract` puts worked examples in its prompt.
NEW_PROMPT_DAY, EXAMPLE_TOKENS = FIRST_DAY + 3, 14_000


def write_incident_week(folder: Path, *, seed: int = 8, traces: int = 3_000) -> list[Path]:
    """The week after `write_week`'s."""
    random = Random(seed)
    starts = (FIRST_DAY * DAY_MS + start for start in start_times(random, traces))
    return write_days(folder, ([_Troubled(random, start).run()] for start in starts), FIRST_DAY)


class _Troubled(Request):
    @property
    def prompt_version(self) -> str | None:
        if self.scenario.name != "document_extract":
            return None
        return "extract-v8" if self.start >= NEW_PROMPT_DAY * DAY_MS else "extract-v7"

    def retrieve(self, step: Retrieval, parent: str) -> None:
        is_slow = self.scenario.name == "support_rag" and self.start // HOUR_MS in SLOW_HOURS
        super().retrieve(SLOW_RETRIEVAL if is_slow else step, parent)

    def call(self, call: Call, parent: str, answer: str, history: int = 0) -> None:
        super().call(call, parent, answer, history + EXAMPLE_TOKENS * (self.prompt_version == "extract-v8"))

    def add_root(self, span_id: str) -> None:
        super().add_root(span_id)
        self.spans[-1]["attributes"] += attributes({"app.prompt_version": self.prompt_version})

"""What `why` found in the traffic, and how the dataset scored."""

from collections.abc import Iterator, Sequence

from traceeval.analyses.why import Why
from traceeval.analyses.why.chart import draw
from traceeval.exports.scores import Scores
from traceeval.reviews.markup import MOST_ROWS, some, text
from traceeval.reviews.pictures import Block, picture
from traceeval.reviews.subject import NAMES, Subject
from traceeval.sources.keyed import TableLike


def tail(subject: Subject) -> Iterator[Block]:
    if not subject.traffic:
        return
    answers = [Why(subject.traffic, subject.by, subject.tail(metric), metric) for metric in subject.metrics]
    if not (answers := [why for why in answers if why.findings]):
        return
    yield "## What sets the tail apart"
    yield (
        "The tail is set beside typical requests, those up to the median. Both pass every rule but the "
        "thresholds."
    )
    for why in answers:
        yield f"### By {NAMES[why.metric]}"
        yield some(list(map(text, why.sentences)), "`traceeval why` shows")
        if why is answers[0] and len(why.rows):
            # Only the first group, as several would not fit a page.
            chart = draw(why.title, [], why.findings[:1], why.words(), why.sets)
            yield picture("why", f"The steps and segments of the {NAMES[why.metric]} tail", chart)
    yield text(" ".join(dict.fromkeys(note for why in answers for note in why.safe_notes())))


def scored(subject: Subject, files: Sequence[TableLike]) -> Iterator[Block]:
    if not files:
        return
    yield "## Scores"
    if subject.verdict.failures:
        yield "They are left out, as the export does not verify."
        return
    scores = Scores(subject.export, *files)
    yield (
        "The records' scores are weighted, so each estimate is for all "
        f"{subject.export.manifest['trace_count']:,} chosen requests, which the table calls candidates."
    )
    yield scores.to_markdown(MOST_ROWS).replace(".to_pandas()", "`traceeval scores`")
    if len(scores.readable()) > 1:
        yield picture("scores", "The scores with their 95% intervals", scores.chart())

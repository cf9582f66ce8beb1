"""The time that each span adds to its trace's latency. docs/why.md has the rules."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter

# Clocks disagree a little. A span may overrun by this share of its parent's time, or by a millisecond.
SKEW_SHARE = 0.01
SKEW_NS = 1_000_000


@dataclass(slots=True, eq=False)
class Span:
    start: int
    end: int
    step: int
    names_descendants: bool = False
    """Whether plain spans under it are the same step, as an HTTP request is under a tool."""
    children: list["Span"] = field(default_factory=list)


def critical_path(root: Span) -> Iterator[tuple[int, int]]:
    """Steps with their nanoseconds, which add up to the root's. It rearranges the tree."""
    _settle(root)
    waiting = [(root, root.start, root.end)]
    while waiting:
        span, start, end = waiting.pop()
        own = end - start
        if span.children:
            for part in _in_turn(span.children, start, end) or _awaited(span.children, start, end):
                waiting.append(part)
                own -= part[2] - part[1]
        yield span.step, own


def _slack(start: int, end: int) -> float:
    return max((end - start) * SKEW_SHARE, SKEW_NS)


def _in_turn(children: list[Span], start: int, end: int) -> list[tuple[Span, int, int]]:
    """All of them, if they ran one after another. That is usual, and much quicker to tell than `_awaited`."""
    parts = []
    for child in sorted(children, key=attrgetter("start")):
        if not start <= child.start < child.end <= end:
            return []
        parts.append((child, child.start, start := child.end))
    return parts


def _awaited(children: list[Span], start: int, end: int) -> Iterator[tuple[Span, int, int]]:
    """Backwards in time: the child that ended nearest to the end, then nearest to that one's start."""
    slack = _slack(start, end)
    children = [child for child in children if min(child.end, end) > max(child.start, start)]
    finished = max((child.end for child in children if child.end <= end + slack), default=start)
    # One that outlasts its parent was waited for only if no other finished after it began.
    timed = [
        (child.end if child.end <= end + slack else end, child)
        for child in children
        if child.end <= end + slack or finished <= max(child.start, start) + slack
    ]
    timed.sort(key=lambda each: (each[0], -each[1].start, -each[1].step))
    ends, cursor = [each[0] for each in timed], end
    while cursor > start:
        # The last to end before the cursor, and those that end just after it.
        near = timed[max(bisect_right(ends, cursor) - 1, 0) : bisect_right(ends, cursor + slack)]
        options = [(abs(at - cursor), child.start, child.step, child) for at, child in near]
        if not (options := [each for each in options if each[1] < cursor]):
            return
        child = min(options, key=lambda each: each[:3])[3]
        began = max(child.start, start)
        yield child, began, min(child.end, cursor)
        cursor = began


def _settle(root: Span) -> None:
    """Passes steps down, and moves a span that outlasts its parent to an ancestor that it ends within.

    That is how a streamed answer looks: the function that opened it has long returned.
    """

    def outlasts(child: Span, span: Span) -> bool:
        return child.end > span.end and child.end > span.end + _slack(span.start, span.end)

    parents: dict[Span, Span] = {}
    moves = []
    spans = [root]
    for span in spans:
        for child in span.children:
            parents[child] = span
            if span.names_descendants and not child.names_descendants:
                child.step, child.names_descendants = span.step, True
            if child.end > span.end and outlasts(child, span) and not outlasts(child, root):
                holder = parents[span]
                while outlasts(child, holder):
                    holder = parents[holder]
                moves.append((child, span, holder))
        spans += span.children
    for child, parent, holder in moves:
        parent.children.remove(child)
        holder.children.append(child)

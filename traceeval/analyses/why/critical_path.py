"""The time that each span adds to its trace's latency. docs/why.md has the rules."""

from collections.abc import Iterator
from dataclasses import dataclass, field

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
        own, cursor, slack = end - start, end, _slack(span)
        # Backwards in time: the child that finished last, then the last to finish before that one began.
        for child in _awaited(span, slack) if span.children else ():
            began, ended = max(child.start, start), min(child.end, cursor)
            if ended > began and (child.end <= cursor + slack or cursor == end):
                waiting.append((child, began, ended))
                own -= ended - began
                cursor = began
        yield span.step, own


def _slack(span: Span) -> float:
    return max((span.end - span.start) * SKEW_SHARE, SKEW_NS)


def _awaited(span: Span, slack: float) -> list[Span]:
    """The last to end first. One that outlasts the span counts only if no other finished after it began."""
    finished = max((child.end for child in span.children if child.end <= span.end + slack), default=None)
    children = [
        child
        for child in span.children
        if child.end <= span.end + slack or finished is None or finished <= child.start + slack
    ]
    return sorted(children, key=lambda child: (-child.end, child.start, child.step))


def _settle(root: Span) -> None:
    """Passes steps down, and moves a span that outlasts its parent to an ancestor that it ends within.

    That is how a streamed answer looks: the function that opened it has long returned.
    """
    parents: dict[Span, Span] = {}
    moves = []
    spans = [root]
    for span in spans:
        for child in span.children:
            parents[child] = span
            if span.names_descendants and not child.names_descendants:
                child.step, child.names_descendants = span.step, True
            if span.end < child.end <= root.end + _slack(root):
                holder = span
                while child.end > holder.end + _slack(holder):
                    holder = parents[holder]
                if holder is not span:
                    moves.append((child, span, holder))
        spans += span.children
    for child, parent, holder in moves:
        parent.children.remove(child)
        holder.children.append(child)

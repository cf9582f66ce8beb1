"""How often `why` finds a planted cause, and how often it reports a segment when there is none.

`python -m benchmarks.why` uses the traffic that the method was not tuned on. Arguments such as
`rag 0 20` choose another app, the first seed and the number of seeds.
"""

import os
import sys
import tempfile
from collections.abc import Iterator

from tabulate import tabulate

from tests.analyses.why.planted import CAUSES, Traffic, is_blamed, is_found, snapshot_of

# A cause, and how its traffic differs from the usual.
CASES: list[tuple[str | None, dict[str, bool]]] = [
    *((cause, {}) for cause in CAUSES),
    ("heavy tenant", {"sampled": True}),
    (None, {"correlated": False}),
    (None, {}),
    (None, {"sampled": True}),
]


def outcomes(traffics: list[Traffic], folder: str) -> Iterator[tuple[str, bool]]:
    snapshot = snapshot_of(traffics, folder)
    if traffics[0].cause is None:
        # One at a time, as an answer shares its 5% among all its scenarios.
        for traffic in traffics:
            why = snapshot.why(where={"scenario": traffic.name})
            yield "a segment is reported", bool(why.segments)
        return
    # All at once, which asks for more evidence than one scenario would need.
    findings = {finding.key[0]: finding for finding in snapshot.why().findings}
    for traffic in traffics:
        finding = findings[traffic.name]
        if traffic.cause == "harmless branch":
            yield "it gets 2% of the extra time", is_blamed(finding)
        else:
            yield "it is ranked first", is_found(traffic, finding)


def main(app: str = "pipeline", first_seed: int = 5000, seeds: int = 100) -> None:
    lines = []
    for cause, options in CASES:
        traffics = [Traffic(seed, cause, app, **options) for seed in range(first_seed, first_seed + seeds)]
        with tempfile.TemporaryDirectory() as folder:
            os.environ["TRACEEVAL_CACHE"] = f"{folder}/cache"
            names, results = zip(*outcomes(traffics, folder), strict=True)
        lines.append([cause or "none", options or "", names[0], f"{sum(results)} of {seeds}"])
        print(*lines[-1], file=sys.stderr)
    print(tabulate(lines, ["planted", "traffic", "seeds in which", ""], tablefmt="github"))


if __name__ == "__main__":
    main(*sys.argv[1:2], *map(int, sys.argv[2:]))

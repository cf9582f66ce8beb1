"""A few seeds of each planted cause. `benchmarks/why.py` measures the rates."""

from tests.analyses.why.planted import CAUSES, Traffic, is_blamed, is_found, snapshot_of


def test_a_planted_cause_comes_first_and_nothing_else_is_reported(tmp_path):
    planted = [Traffic(seed, cause) for cause in CAUSES for seed in (0, 1)]
    planted.append(Traffic(2, "heavy tenant", sampled=True))
    planted += [Traffic(seed, None, sampled=seed > 1) for seed in range(3)]
    findings = {each.key[0]: each for each in snapshot_of(planted, tmp_path).why().findings}
    for traffic in planted:
        finding = findings[traffic.name]
        if traffic.cause in (None, "harmless branch"):
            assert finding.steps, traffic.name
            assert (finding.segments, is_blamed(finding)) == ([], False), traffic.name
        else:
            assert is_found(traffic, finding), traffic.name

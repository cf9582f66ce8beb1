"""The top of a review: what was chosen, why, and the verdict."""

from collections.abc import Iterator

from traceeval.analyses.filters import Rule, Where
from traceeval.analyses.metrics import LATENCY
from traceeval.analyses.tables import percent
from traceeval.common.wording import counted
from traceeval.contracts.evidence import Evidence
from traceeval.reviews.markup import joined, label, masked, some, text
from traceeval.reviews.pictures import Block, picture
from traceeval.reviews.subject import NAMES, Subject, Threshold, exactly, said
from traceeval.schema.mapping import OUTCOMES

_IN_AUDIT_TRAIL = "The audit trail has"


def opening(subject: Subject) -> Iterator[Block]:
    failed = "FAILED: " if subject.verdict.failures else ""
    yield f"# {failed}Eval review of {text(subject.contract.selection_id)}"
    if failed:
        yield _verdict(subject)
    yield from _what(subject)
    yield from _why(subject)
    if not failed:
        yield _verdict(subject)
    if subject.snapshot:
        evidence = Evidence(subject.contract, subject.snapshot)
        for metric in subject.metrics:
            yield picture(NAMES[metric], f"The {NAMES[metric]} of the traffic", evidence.chart(metric))


def _what(subject: Subject) -> Iterator[str]:
    contract, manifest = subject.contract, subject.export.manifest
    records, chosen = manifest["record_count"], manifest["trace_count"]
    incomplete = sum(manifest["payload_reasons"].values())
    yield (
        f"**What was chosen.** Of the {counted(manifest['funnel'][0]['remaining'], 'request')} traced from "
        f"{contract.window} (UTC, the end left out), {chosen:,} met the rules. The dataset holds "
        f"{'a record for each' if records == chosen else f'a sample of {records:,} of them as records'}, "
        f"with personal details masked.{f' {subject.export.incomplete.title}.' if incomplete else ''}"
    )
    rules = joined(
        [f"its {text(said(rule))}" for rule in contract.rules.rules if _is_news(rule, contract.rules)]
    )
    if branches := either(subject):
        yield f"A request is chosen when {f'{rules}, and ' if rules else ''}one of these holds:"
        yield some([f"Its {text(branch)}." for branch in branches], _IN_AUDIT_TRAIL)
    elif rules:
        yield f"A request is chosen when {rules}."
    if left := sum(line["removed"] for line in manifest["funnel"] if line["rule"].startswith("exclude ")):
        yield f"Another {left:,} would be chosen but must be left out, for the reasons in the audit trail."


def either(subject: Subject) -> list[str]:
    """The branches of `any_of`, in words."""
    return sorted(joined(list(map(said, each.rules))) for each in subject.contract.rules.any_of)


def _is_news(rule: Rule, where: Where) -> bool:
    """Not one that `derive` always writes, or that the branches repeat. The audit trail has them all."""
    if rule.column == "outcome":
        return not set(OUTCOMES) <= set(rule.value)
    if rule.column == "scenario":
        return {branch.scenario for branch in where.any_of} != set(rule.value)
    return rule.column != "completed" or list(rule.value) != [True]


def _why(subject: Subject) -> Iterator[str]:
    purpose = masked(subject.contract.description or "")
    purpose += "." if purpose[-1:].isalnum() else ""
    if not subject.thresholds:
        yield f"**Why.** {purpose or 'The contract states no purpose.'} Its rules were set by hand."
        return
    kinds = {"slowest" if each.rule.column == LATENCY else "costliest" for each in subject.thresholds}
    aim = f"The thresholds single out the {joined(sorted(kinds, reverse=True))} of such requests:"
    yield " ".join(filter(None, ["**Why.**", purpose, aim]))
    yield some([_threshold(each, subject.moved) for each in subject.thresholds], _IN_AUDIT_TRAIL)


def _threshold(threshold: Threshold, moved: bool) -> str:
    entry, column = threshold.entry, threshold.rule.column
    scenario = label("scenario", entry.get("scenario"))
    told = f"{f'In {scenario}, a' if scenario else 'A'} {NAMES[column]} of "
    told += f"{exactly(threshold.rule.value, column)} was set as {basis(entry)}"
    told += " on another window." if moved else "."
    if threshold.share is not None:
        told += f" In this window {percent(threshold.share)} of {threshold.n:,} requests reach it."
    return text(told)


def basis(entry: dict[str, object]) -> str:
    if wanted := entry.get("wanted_traces"):
        return f"the edge of the top {wanted}"
    return f"the {entry['quantile']}" if entry.get("quantile") else "a fixed value"


def _verdict(subject: Subject) -> str:
    verdict = subject.verdict
    lines = [f"**{verdict.headline}.** {verdict.meaning}", *(f"- {masked(each)}" for each in verdict.details)]
    return "\n".join(f"> {line}" for line in lines)

"""The weight of a stored trace: as our collector config wrote it, or by the sampler version in force."""

import ibis
import ibis.expr.types as ir

from traceeval.clickhouse import functions as ch
from traceeval.common.documents import content_sha256
from traceeval.common.window import nanoseconds
from traceeval.schema.settings import Settings
from traceeval.schema.spans import LOG_KEY, PERCENT_KEY, KeysInUse
from traceeval.tail_policy import rules
from traceeval.tail_policy.contract import TailPolicy, find_policy
from traceeval.tail_policy.drawing import is_drawn
from traceeval.tail_policy.matching import Matcher, either
from traceeval.tail_policy.policies import Probabilistic

SWITCHED_OFF = "none"
MARK = "sampler_"
"""Begins the columns of spans whose highest value the roll-up takes for each trace."""
_PERCENT = f"{MARK}percent"


class Samplers:
    """The `samplers` of traceeval.yml, as the roll-up needs them."""

    def __init__(self, settings: Settings) -> None:
        self.periods = [
            (
                nanoseconds(entry.effective_from),
                find_policy(entry.version, entry.contracts, TailPolicy)
                if entry.version != SWITCHED_OFF
                else None,
            )
            for entry in sorted(settings.samplers, key=lambda entry: entry.effective_from, reverse=True)
        ]
        # The attributes that our config writes, and those that the policies read.
        self.keys = frozenset([PERCENT_KEY, LOG_KEY]).union(
            key for _, contract in self.periods if contract for key in rules.keys_read(contract.attributes)
        )
        # Changes whenever the weights may; part of each kept day's key.
        meaning = [(since, contract and contract.to_yaml()) for since, contract in self.periods]
        self.digest = content_sha256(meaning) if meaning else None

    def marks(self, spans: ir.Table, in_use: KeysInUse) -> dict[str, ir.Value]:
        """For each sampler version, whether the span alone makes it keep the trace."""
        matcher = Matcher(spans, in_use)
        marks = {
            f"{MARK}{number}": either(*map(matcher.test, rules.as_sampler(contract).policies[:-1]))
            for number, (_, contract) in enumerate(self.periods)
            if contract
        }
        if PERCENT_KEY in in_use.span:
            marks[_PERCENT] = ch.parse_float(ch.element(spans.attributes, PERCENT_KEY)).fill_null(0.0)
        return marks

    def weight(self, traces: ir.Table) -> ir.FloatingValue:
        """From each trace's id, its start, and whether any of its spans has each mark."""
        unknown = ibis.null("float64")
        cases = []
        if _PERCENT in traces.columns:
            cases.append(((traces[_PERCENT] > 0) & (traces[_PERCENT] <= 100), 100 / traces[_PERCENT]))
        if "has_summary" in traces.columns:
            # Dropped traces have summaries too, so a trace with one stands only for itself.
            cases.append((traces.has_summary, unknown))
        for number, (since, contract) in enumerate(self.periods):
            in_force = traces.trace_start_ns >= since
            if contract:
                share = float(contract.control_percentage)
                drawn = is_drawn(traces.trace_id, Probabilistic(sampling_percentage=share))
                cases += [(in_force & traces[f"{MARK}{number}"], 1.0), (in_force & drawn, 100 / share)]
            # Left over is what this version would have dropped, as during a roll-out. It gets no weight.
            cases.append((in_force, unknown))
        return ibis.cases(*cases) if cases else unknown

"""The weight of a stored trace under the sampler version that was in force when it began."""

import ibis
import ibis.expr.types as ir

from traceeval.common.documents import content_sha256
from traceeval.common.window import nanoseconds
from traceeval.schema.settings import Settings
from traceeval.schema.spans import KeysInUse
from traceeval.tail_policy import rules
from traceeval.tail_policy.contract import TailPolicy, find_policy
from traceeval.tail_policy.drawing import is_drawn
from traceeval.tail_policy.matching import Matcher, either
from traceeval.tail_policy.policies import Probabilistic

SWITCHED_OFF = "none"
MARK = "mandatory_"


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
        # The attributes that their policies read.
        self.keys = frozenset(
            key for _, contract in self.periods if contract for key in rules.keys_read(contract.attributes)
        )
        # Changes whenever the weights may; part of each kept day's key.
        meaning = [(since, contract and contract.to_yaml()) for since, contract in self.periods]
        self.digest = content_sha256(meaning) if meaning else None

    def marks(self, spans: ir.Table, in_use: KeysInUse) -> dict[str, ir.BooleanValue]:
        """For each sampler version, whether the span alone makes it keep the trace."""
        matcher = Matcher(spans, in_use)
        return {
            f"{MARK}{number}": either(*map(matcher.test, rules.as_sampler(contract).policies[:-1]))
            for number, (_, contract) in enumerate(self.periods)
            if contract
        }

    def weight(self, traces: ir.Table) -> ir.FloatingValue:
        """From each trace's id, its start, and whether any of its spans has each mark."""
        unknown = ibis.null("float64")
        if not any(contract for _, contract in self.periods):
            return unknown
        # Dropped traces have summaries too, so a trace with one stands only for itself.
        cases = [(traces.has_summary, unknown)] if "has_summary" in traces.columns else []
        for number, (since, contract) in enumerate(self.periods):
            in_force = traces.trace_start_ns >= since
            if contract:
                share = float(contract.control_percentage)
                drawn = is_drawn(traces.trace_id, Probabilistic(sampling_percentage=share))
                cases += [(in_force & traces[f"{MARK}{number}"], 1.0), (in_force & drawn, 100 / share)]
            # Left over is what this version would have dropped, as during a roll-out. It gets no weight.
            cases.append((in_force, unknown))
        return ibis.cases(*cases)

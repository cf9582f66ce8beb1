"""The weight of a stored trace under the sampler version that was in force when it began."""

import ibis.expr.types as ir

from traceeval.clickhouse import agg, when
from traceeval.common.documents import content_sha256
from traceeval.common.window import nanoseconds
from traceeval.rollup.collecting import Weighing
from traceeval.sampler.decisions import is_drawn
from traceeval.schema.settings import Settings
from traceeval.schema.spans import SpanReader, filled
from traceeval.tail_policy import rules
from traceeval.tail_policy.contract import find_sampler
from traceeval.tail_policy.matching import Matcher, either
from traceeval.tail_policy.policies import Probabilistic

SWITCHED_OFF = "none"


class Samplers:
    """The `samplers` of traceeval.yml, as the roll-up needs them."""

    def __init__(self, settings: Settings) -> None:
        self.periods = [
            (
                nanoseconds(entry.effective_from),
                find_sampler(entry.version, entry.contracts) if entry.version != SWITCHED_OFF else None,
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

    def weighing(self, reader: SpanReader) -> Weighing | None:
        if not any(contract for _, contract in self.periods):
            return None
        matcher = Matcher(reader.spans, reader.in_use)
        per_span = {"summarised": filled(reader.text("summary"))} | {
            f"mandatory_{number}": either(*map(matcher.test, rules.as_sampler(contract).policies[:-1]))
            for number, (_, contract) in enumerate(self.periods)
            if contract
        }

        def per_trace(rows: ir.Table) -> dict[str, ir.Value]:
            return {f"any_{name}": agg("max", rows[name]) for name in per_span}

        def weight(traces: ir.Table, started_ns: ir.IntegerValue) -> ir.FloatingValue:
            # Dropped traces have summaries too, so a trace with one stands only for itself.
            cases = [traces.any_summarised, None]
            for number, (since, contract) in enumerate(self.periods):
                if contract:
                    in_force, share = started_ns >= since, float(contract.control_percentage)
                    drawn = is_drawn(traces.trace_id, Probabilistic(sampling_percentage=share))
                    cases += [
                        in_force & traces[f"any_mandatory_{number}"],
                        1.0,
                        in_force & drawn,
                        100 / share,
                    ]
                # Left over is what this version would have dropped, as during a roll-out. It gets no weight.
                cases += [started_ns >= since, None]
            return when(*cases, None)

        return Weighing(per_span, per_trace, weight)

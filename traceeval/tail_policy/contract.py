"""The sampler contract: which traces production keeps, and the measurements that size the collector."""

from collections import Counter
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, ByteSize, Field, TypeAdapter, ValidationError, model_validator

from traceeval.common import versions
from traceeval.common.documents import Document, Text, load, one_or_many, to_yaml
from traceeval.errors import TraceevalError

FOLDER = "sampler"
NAME_KEY = "traceeval.name"
"""A root's name without its ids. The config writes it for the rules to read."""

_Keys = Annotated[tuple[Text, ...], BeforeValidator(one_or_many)]
_Count = Annotated[int, Field(ge=0, lt=10**18)]


class Errors(Document):
    outcomes: _Keys = ("terminal_error", "partial")
    """Outcomes of the root that are always kept."""
    failed_tools: bool = True
    any_span: bool = False
    """Also keep a trace for an error in any span, such as one that a retry repaired."""


class Threshold(Document):
    scenario: Text | None
    """`null` stands for the traces that have no scenario."""
    route_class: Text | None = None
    """Left out, the thresholds hold for the route classes that have no entry of their own."""
    latency_ms_gte: Annotated[int, Field(ge=0, le=10**12)] | None = None
    cost_usd_gte: Annotated[Decimal, Field(gt=0, lt=10**12)] | None = None

    @model_validator(mode="after")
    def _has_a_threshold(self) -> Self:
        if self.latency_ms_gte is None and self.cost_usd_gte is None:
            raise ValueError("give `latency_ms_gte`, `cost_usd_gte` or both")
        return self


class Attributes(Document):
    """Where the rules look. Of several keys, the first that a span has counts.

    A key is a span attribute, `resource:KEY`, `$name` for the span's name, or `traceeval.name` for that
    name with `{id}` for its ids.
    The defaults are part of what a saved version means, so they do not follow the mapping's.
    """

    scenario: _Keys = ("app.scenario", "llm.operation")
    route_class: _Keys = ("llm.route_class",)
    outcome: _Keys = ("app.outcome", "llm.workflow.outcome")
    finish_reason: _Keys = ()
    cost_usd: _Keys = ("llm.observed_cost_usd",)
    """The whole trace's cost, on its root. The collector cannot add up spans."""
    tool_failed: _Keys = ("llm.tool_call.failed",)
    tool_spans: dict[Text, _Keys] = Field(default={"gen_ai.operation.name": ("execute_tool",)})
    """Values that mark a span as a tool call (none: any value), which has failed if its status is ERROR."""
    remote_parents: bool = False
    """Roots may have a parent in a caller that is not collected."""
    root_names: _Keys = ()
    """With `remote_parents`, names of spans that may be such a root."""
    ids: _Keys = ("billing.call_id", "gen_ai.response.id", "app.request_id")
    """Never masked, as calls whose ids were masked would count as one."""
    summary: _Keys = ()
    """Content-free keys that summaries keep besides the built-in ones."""


class Measured(Document):
    traces: _Count
    peak_traces_per_second: Annotated[Decimal, Field(ge=0, lt=10**9)]
    """Over the busiest minute."""
    mean_trace_bytes: _Count
    longest_latency_ms: _Count
    longest_arrival_ms: _Count
    """From the end of a trace's first span to the end of its last: how long its spans keep arriving."""
    longest_after_root_ms: _Count = 0
    mandatory_bytes_per_day: _Count = 0
    """What the error, cost and latency rules keep on their heaviest day."""
    ordinary_bytes_per_day: _Count = 0
    """All other traces on their heaviest day. The control group is drawn from them."""
    other_bytes_per_day: _Count | None = None
    """Summaries and span metrics, which the budget must also hold."""
    traces_with_cost_total: _Count | None = None


class TailPolicy(Document):
    """What a sampler contract says."""

    sampler_id: str = Field(pattern=versions.NAME_PATTERN)
    description: str = ""
    errors: Errors = Errors()
    thresholds: tuple[Threshold, ...] = ()
    control_percentage: Annotated[Decimal, Field(gt=0, le=100)] = Decimal(1)
    budget_bytes_per_day: Annotated[ByteSize, Field(gt=0, lt=10**18)] | None = None
    content: Literal["mask", "drop"] = "mask"
    """Whether kept traces keep their text, masked, or only what summaries keep."""
    summaries: Literal["spans", "roots", "control"] = "spans"
    """What also goes out without content: every span, every root, or the spans of a control group that the
    budget may cut. With `control`, spans carry their weight."""
    metrics_interval_s: Annotated[int, Field(ge=0, le=86_400)] | None = None
    """How often span metrics are written. Left out, every minute; with 0, never."""
    attributes: Attributes = Attributes()
    measured: Measured
    evidence: dict[str, Any] = Field(default={})

    @model_validator(mode="after")
    def _rules_can_fire(self) -> Self:
        groups = Counter((threshold.scenario, threshold.route_class) for threshold in self.thresholds)
        for number, threshold in enumerate(self.thresholds):
            field = f"`thresholds.{number}`"
            if groups[threshold.scenario, threshold.route_class] > 1:
                raise ValueError(f"{field} has the scenario and route class of another entry; keep one")
            no_total = not self.attributes.cost_usd or self.measured.traces_with_cost_total == 0
            if threshold.cost_usd_gte and no_total:
                raise ValueError(
                    f"{field} has a cost threshold that would never fire, as no measured root carries the "
                    "trace's total; have the application write llm.observed_cost_usd there and derive again"
                )
            if threshold.scenario and not self.attributes.scenario:
                raise ValueError(f"{field} names a scenario, so `attributes.scenario` needs a key")
            if threshold.route_class and not self.attributes.route_class:
                raise ValueError(f"{field} names a route class, so `attributes.route_class` needs a key")
        return self

    def to_yaml(self) -> str:
        data = self.model_dump(exclude_none=True)
        data["thresholds"] = [{"scenario": None} | entry for entry in data["thresholds"]]
        if self.budget_bytes_per_day:
            data["budget_bytes_per_day"] = int(self.budget_bytes_per_day)
        return to_yaml(data)


Policy = TypeVar("Policy", bound=TailPolicy)


def parse_budget(budget: str | int | None) -> int | None:
    try:
        size = None if budget is None else int(TypeAdapter(ByteSize).validate_python(budget))
    except ValidationError:
        size = 0
    if size is not None and not 0 < size < 10**18:
        raise TraceevalError("The budget is bytes a day. Write it like 500MB or 20GiB.")
    return size


def check_sampler(path: Path) -> None:
    """Say what is wrong with a sampler contract, if anything."""
    _read(path, TailPolicy)


def _read(path: Path, model: type[Policy]) -> Policy:
    contract = load(model, path)
    if path.parent.name == FOLDER and contract.sampler_id != path.stem:
        raise TraceevalError(f"{path}: `sampler_id` is {contract.sampler_id}. Make it the file's name.")
    return contract


def find_policy(version_or_path: str | Path, contracts: str | Path, model: type[Policy]) -> Policy:
    """A contract by its path, or by its version in the contracts folder."""
    path = Path(version_or_path)
    if path.suffix not in (".yml", ".yaml") and len(path.parts) < 2 and not path.is_file():
        path = Path(contracts, FOLDER, f"{versions.check_name(str(version_or_path))}.yml")
        if not path.exists():
            raise TraceevalError(
                f"The sampler contract {version_or_path} is not at {path}. "
                "Check the version, or write one with `traceeval sampler derive`."
            )
    contract = _read(path, model)
    if path.parent.name == FOLDER:
        versions.refuse_edited(path, path.parent.parent)
    return contract

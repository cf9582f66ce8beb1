"""The dataset card: what the records are, and what a labeller should count as right."""

from typing import Any

import pandas as pd

from traceeval.contracts.funnel import Funnel, Strata
from traceeval.contracts.model import Contract
from traceeval.contracts.scenarios import ScenarioSpec
from traceeval.display.results import Result, markdown_text
from traceeval.exports.folder import PARQUET
from traceeval.exports.labels import Labels
from traceeval.exports.records import REASONS

# Hugging Face's `load_dataset(DIR)` reads this, and so takes neither the manifest nor the registry for data.
_FRONT_MATTER = f"""---
configs:
  - config_name: default
    data_files:
      - split: test
        path: {PARQUET}
---"""


def card(contract: Contract, manifest: dict[str, Any], labels: Labels) -> str:
    name = contract.selection_id
    reasons = [(reason, count, REASONS[reason]) for reason, count in manifest["payload_reasons"].items()]
    masked = ", ".join(f"{count:,} {kind}" for kind, count in manifest["masked"].items()) or "nothing"
    parts = [
        _FRONT_MATTER,
        f"# {markdown_text(name)}",
        markdown_text(contract.description or ""),
        f"{manifest['record_count']:,} records of {manifest['trace_count']:,} traces that met "
        f"`contract.yml`, from {contract.window} (UTC, the end left out). One record is one user request. "
        "Its `input` is what the user asked in this turn, and its `output` what the application said, which "
        "may be wrong. `input_messages` has the conversation that the model saw.",
        *map(markdown_text, manifest.get("accepted_difference", [])),
        "## What counts as right",
        *(
            _scenario(labels.mask("scenario", scenario), spec, labels)
            for scenario, spec in sorted(contract.scenarios.items())
        ),
        "" if contract.scenarios else "The contract has no `scenarios`, so ask its owner before you label.",
        "## Masking",
        "A placeholder such as `<EMAIL_1>` stands for one value throughout a record, and is not a fault of "
        "the answer. One of a user or session id means the same in every record. "
        f"The policy {markdown_text(contract.payload_policy_version)} masked {masked}. Masking "
        "can miss things, so treat the records as confidential.",
        "## Incomplete records",
        Result("", pd.DataFrame(reasons, columns=["payload_reason", "records", "meaning"])).to_markdown()
        or "None.",
        "## Selection",
        Funnel(name, manifest["funnel"]).to_markdown(),
    ]
    if contract.sampling:
        parts += [
            "## Sample",
            "Weigh each score by the record's `weight` to estimate it for all the traces.",
            Strata(name, manifest["strata"]).to_markdown(),
        ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _scenario(name: str, spec: ScenarioSpec, labels: Labels) -> str:
    tools = spec.keep_tool_calls
    facts = {
        "Records are of the step": spec.span and labels.mask("span_name", spec.span),
        "Expected result": spec.expected_result,
        "How to evaluate": spec.evaluation,
        "Expected failures": "; ".join(spec.expected_failures),
        "Required fields": ", ".join(spec.required_fields),
        "Tool calls kept": "all" if tools is True else ", ".join(tools or ["none"]),
        "Retrieved context kept": "yes" if spec.keep_retrieved_context else "no",
    }
    lines = [f"- **{what}:** {markdown_text(text).strip()}" for what, text in facts.items() if text]
    return "\n".join([f"### {markdown_text(name)}", "", *lines])

"""A scenario's spec: what a right answer is, and what its records must hold."""

from typing import Any

from traceeval.documents import Document


class ScenarioSpec(Document):
    expected_result: str | None = None
    """What a right answer is, in words for a labeller."""
    required_fields: list[str] = []
    """Fields of a record that must have a value, such as `retrieved_context` or `input.question`."""
    evaluation: str | None = None
    """How to judge an answer."""
    expected_failures: list[str] = []
    keep_tool_calls: bool | list[str] = True
    """All tool calls, none, or those of the named tools."""
    keep_retrieved_context: bool = True

    def meaning(self) -> dict[str, Any]:
        said = self.model_dump(exclude_defaults=True)
        return {
            name: sorted(set(value)) if isinstance(value, list) else value for name, value in said.items()
        }

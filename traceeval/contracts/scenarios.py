"""A scenario's spec: what a right answer is, and what its records must hold."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from traceeval.common.documents import Document
from traceeval.schema.columns import ROOTS

_JSON_FIELDS = ("input", "output")
_FIELDS = (
    *_JSON_FIELDS, "input_messages", "instructions", "tool_calls", "tool_definitions", "retrieved_context",
    "error_message",
)  # fmt: skip

Names = Annotated[
    list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value or [])
]


class ScenarioSpec(Document):
    expected_result: str | None = Field(
        default=None, description="What a right answer is, in words for a labeller."
    )
    required_fields: Names = Field(
        default_factory=list,
        description="Fields that a record must have, such as `retrieved_context` or `input.question`.",
    )
    evaluation: str | None = Field(default=None, description="How to judge an answer.")
    expected_failures: Names = Field(default_factory=list)
    keep_tool_calls: bool | list[str] = Field(
        default=True, description="All tool calls, none, or those of the named tools."
    )
    keep_retrieved_context: bool = True
    span: str | None = Field(
        default=None,
        min_length=1,
        description="The span whose input and output the records hold, in place of the whole request's.",
    )

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        for required in self.required_fields:
            name, dot, _ = required.partition(".")
            if name not in (_JSON_FIELDS if dot else (*_FIELDS, *ROOTS)):
                raise ValueError(
                    f"the required field `{required}` is not one of {', '.join(_FIELDS)} or a column; "
                    f"for a member of a JSON input, write `input.{required}`"
                )
            if not getattr(self, f"keep_{name}", True):
                raise ValueError(f"`{name}` is required, but `keep_{name}` drops it; remove one of the two")
        return self

    def keeps_tool(self, name: str | None) -> bool:
        return self.keep_tool_calls is True or name in (self.keep_tool_calls or ())

    def meaning(self) -> dict[str, Any]:
        said = self.model_dump(exclude_defaults=True)
        return {
            name: sorted(set(value)) if isinstance(value, list) else value for name, value in said.items()
        }

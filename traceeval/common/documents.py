"""YAML documents that people edit: strict reading, plain errors and hashes of their content."""

import difflib
import hashlib
import io
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import SafeRepresenter

from traceeval.errors import TraceevalError

MAX_DOCUMENT_BYTES = 20 * 2**20
MAX_DOCUMENT_VALUES = 2_000_000
MAX_NUMBER_DIGITS = 400

Model = TypeVar("Model", bound=BaseModel)
# YAML reads a name of digits alone as a number.
Text = Annotated[str, Field(min_length=1), BeforeValidator(lambda v: str(v) if type(v) is int else v)]


class Document(BaseModel):
    """Base of every YAML model: immutable, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def one_or_many(value: Any) -> Any:
    """Where a list is wanted, one text may stand alone."""
    return [value] if isinstance(value, str) else value


def _decimal(text: str) -> Decimal:
    number = Decimal(text)
    if abs(number.adjusted()) > MAX_NUMBER_DIGITS:  # hashes spell a number out in full
        raise ValueError("number out of range")
    return number


class _Constructor(SafeConstructor):
    """Reads fractions as exact decimals and leaves times as text for the models to parse."""

    def construct_decimal(self, node: ScalarNode) -> Decimal | float:
        try:
            return _decimal(node.value)
        except InvalidOperation:  # .inf and .nan
            return self.construct_yaml_float(node)


class Representer(SafeRepresenter):
    def represent_decimal(self, value: Decimal) -> ScalarNode:
        text = plain_decimal(value)
        return self.represent_scalar(f"tag:yaml.org,2002:{'float' if '.' in text else 'int'}", text)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Constructor.add_constructor("tag:yaml.org,2002:float", _Constructor.construct_decimal)
_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_yaml_str)
Representer.add_representer(Decimal, Representer.represent_decimal)
Representer.add_representer(tuple, Representer.represent_list)


def plain_decimal(value: Decimal) -> str:
    """One spelling per number: no exponent and no trailing zeros."""
    text = format(value, "f")
    return "0" if value == 0 else text.rstrip("0").rstrip(".") if "." in text else text


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("repeated key")
    return mapping


def _not_yaml(word: str) -> None:
    raise ValueError(f"{word} is text in YAML")


def parse_yaml(content: str | bytes, origin: str) -> dict[str, Any]:
    # A large generated document, such as a price table, is comment lines and then JSON. That is YAML too,
    # but `json` reads it some hundred times faster.
    with suppress(ValueError, ArithmeticError, RecursionError):
        text = content.decode("utf-8-sig") if isinstance(content, bytes) else content
        if start := re.match(r"(?:#[^\r\n]*|\s)*+(?=\{)", text):
            return json.loads(
                text[start.end() :],
                parse_float=_decimal,
                parse_constant=_not_yaml,
                object_pairs_hook=_unique_keys,
            )
    return _parse_any_yaml(content, origin)


def _parse_any_yaml(content: str | bytes, origin: str) -> dict[str, Any]:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        data = yaml.load(content)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        repeated = isinstance(error, DuplicateKeyError)
        problem = str(error.problem).split(" with value ")[0] if repeated else error.problem
        remedy = "Keep one of the two." if repeated else "Fix the YAML there; indent with spaces."
        raise TraceevalError(f"{origin}, line {mark.line + 1}: {problem}. {remedy}") from None
    except (YAMLError, RecursionError):
        raise TraceevalError(f"{origin} is not readable YAML. Save it as UTF-8 text.") from None
    except (ValueError, KeyError, TypeError):
        raise TraceevalError(f"{origin} has a number, tag or key that cannot be read. Quote it.") from None
    if not isinstance(data, dict):
        raise TraceevalError(f"{origin} must hold `key: value` lines, but is empty or something else.")
    _refuse_alias_bomb(data, origin)
    return data


def _refuse_alias_bomb(data: dict[str, Any], origin: str) -> None:
    pending: list[Any] = [data]
    for _ in range(MAX_DOCUMENT_VALUES):
        if not pending:
            return
        value = pending.pop()
        if isinstance(value, dict | list):
            pending.extend(value.values() if isinstance(value, dict) else value)
    raise TraceevalError(f"{origin} expands to over {MAX_DOCUMENT_VALUES:,} values. Remove its YAML aliases.")


def read_yaml(path: Path) -> dict[str, Any]:
    return parse_yaml(read_document(path), str(path))


def read_document(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise TraceevalError(f"{path} is over {MAX_DOCUMENT_BYTES >> 20} MB. Is it the right file?")
        return path.read_bytes()
    except OSError as error:
        raise TraceevalError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def to_yaml(data: Mapping[str, Any], representer: type[Representer] = Representer, width: int = 110) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = representer
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = width
    yaml.indent(mapping=2, sequence=4, offset=2)
    text = io.StringIO()
    yaml.dump(dict(data), text)
    return text.getvalue()


def validate(model: type[Model], data: Mapping[str, Any], origin: str) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = dict.fromkeys(_describe(model, problem) for problem in error.errors())
        raise TraceevalError(f"{origin}: {'; '.join(problems)}") from None


def load(model: type[Model], path: Path) -> Model:
    return validate(model, read_yaml(path), str(path))


def _describe(model: type[BaseModel], problem: ErrorDetails) -> str:
    field = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "missing":
        return f"`{field}` is missing, add it"
    if problem["type"] == "extra_forbidden":
        schema = model.model_json_schema()
        known = {
            key for part in [schema, *schema.get("$defs", {}).values()] for key in part.get("properties", {})
        }
        key = str(problem["loc"][-1])
        close = difflib.get_close_matches(key.lower(), sorted(known - {key}), n=1)
        return f"`{field}` is not a known key, " + (f"did you mean `{close[0]}`?" if close else "remove it")
    message = problem["msg"].removeprefix("Value error, ")
    return f"`{field}`: {message}" if field else message


_plain_json = json.JSONEncoder(ensure_ascii=False).encode


def _plain_scalar(value: Decimal | date) -> str:
    return (
        plain_decimal(value)
        if isinstance(value, Decimal)
        else f'"{value.isoformat().replace("+00:00", "Z")}"'
    )


def exact_json(
    value: Any, scalar: Callable[[Any], str] = _plain_scalar, comma: str = ", ", colon: str = ": "
) -> str:
    """JSON in which a decimal is a number with all its digits. `scalar` writes decimals and times."""
    if isinstance(value, dict):
        members = [
            f"{_plain_json(name)}{colon}{exact_json(item, scalar, comma, colon)}"
            for name, item in value.items()
        ]
        return f"{{{comma.join(members)}}}"
    if isinstance(value, list | tuple):
        return f"[{comma.join([exact_json(item, scalar, comma, colon) for item in value])}]"
    return scalar(value) if isinstance(value, Decimal | date) else _plain_json(value)


def canonical_json(data: Any) -> str:
    """Sorted keys, no spaces, UTF-8 text, and decimals as strings in their plain spelling."""
    return json.dumps(data, sort_keys=True, separators=(",", ":"), ensure_ascii=False, default=plain_decimal)


def content_sha256(data: Any) -> str:
    return hashlib.sha256(canonical_json(data).encode()).hexdigest()

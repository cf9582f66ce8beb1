"""A contract as YAML that is pleasant to read and to compare."""

import io
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.representer import SafeRepresenter

from traceeval.documents import plain_decimal

SHORT_LIST = 80


class _Compact(SafeRepresenter):
    """Puts a short list of plain values on one line, and likewise each flat entry of any other list."""

    def represent_items(self, items: Any) -> SequenceNode:
        node = self.represent_list(items)
        node.flow_style = _is_short(node)
        for entry in node.value:
            if isinstance(entry, MappingNode):
                entry.flow_style = all(isinstance(v, ScalarNode) or _is_short(v) for _, v in entry.value)
        return node

    def represent_decimal(self, value: Decimal) -> ScalarNode:
        text = plain_decimal(value)
        return self.represent_scalar(f"tag:yaml.org,2002:{'float' if '.' in text else 'int'}", text)

    def represent_text(self, text: str) -> ScalarNode:
        # Left bare, YAML 1.1 reads these words as flags, and a list on one line trips on punctuation.
        bare = (
            text.lower() not in ("yes", "no", "on", "off")
            and not set(text) & set(":?")
            and text.isprintable()
        )
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if bare else '"')

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Compact.add_representer(list, _Compact.represent_items)
_Compact.add_representer(tuple, _Compact.represent_items)
_Compact.add_representer(Decimal, _Compact.represent_decimal)
_Compact.add_representer(str, _Compact.represent_text)


def _is_short(node: Node) -> bool:
    return (
        isinstance(node, SequenceNode)
        and all(isinstance(item, ScalarNode) for item in node.value)
        and sum(len(item.value) + 2 for item in node.value) <= SHORT_LIST
    )


def compact_yaml(data: Mapping[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Compact
    yaml.default_flow_style = False
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 2**30
    yaml.indent(mapping=2, sequence=4, offset=2)
    text = io.StringIO()
    yaml.dump(dict(data), text)
    return text.getvalue()

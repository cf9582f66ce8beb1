"""A contract as YAML that is pleasant to read and to compare."""

from collections.abc import Mapping
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from traceeval.common.documents import Representer, to_yaml

SHORT_LIST = 80


class _Compact(Representer):
    """Puts a short list of plain values on one line, and likewise each flat entry of any other list."""

    def represent_items(self, items: Any) -> SequenceNode:
        node = self.represent_list(items)
        node.flow_style = _is_short(node)
        for entry in node.value:
            if isinstance(entry, MappingNode):
                entry.flow_style = all(isinstance(v, ScalarNode) or _is_short(v) for _, v in entry.value)
        return node

    def represent_text(self, text: str) -> ScalarNode:
        # Left bare, YAML 1.1 reads these words as flags, and a list on one line trips on punctuation.
        bare = (
            text.lower() not in ("yes", "no", "on", "off")
            and not set(text) & set(":?")
            and text.isprintable()
        )
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if bare else '"')


_Compact.add_representer(list, _Compact.represent_items)
_Compact.add_representer(tuple, _Compact.represent_items)
_Compact.add_representer(str, _Compact.represent_text)


def _is_short(node: Node) -> bool:
    return (
        isinstance(node, SequenceNode)
        and all(isinstance(item, ScalarNode) for item in node.value)
        and sum(len(item.value) + 2 for item in node.value) <= SHORT_LIST
    )


def compact_yaml(data: Mapping[str, Any]) -> str:
    return to_yaml(data, _Compact, width=2**30)

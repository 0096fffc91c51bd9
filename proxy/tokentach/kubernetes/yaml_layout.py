"""Reads YAML as Kubernetes does, and finds where each value stands in the text."""

import re
from dataclasses import dataclass, field
from typing import Any, Final, Literal

import yaml

from tokentach.config.yaml_limits import check_expansion

# Kubernetes parses with a port of libyaml, which allows tabs where PyYAML's own parser does not.
_BaseLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_LINE_BREAK: Final = re.compile("\r\n|[\r\n\x85\u2028\u2029]")


class _Loader(_BaseLoader):  # type: ignore[misc]
    """Dates, a lone `=` and `12:30`, which PyYAML reads in base 60, are strings to Kubernetes."""

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        return node.value if ":" in node.value else _BaseLoader.yaml_constructors[node.tag](self, node)


for _tag in ("timestamp", "value"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_yaml_str)
for _tag in ("int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_number)


@dataclass(slots=True)
class Node:
    kind: Literal["scalar", "alias", "mapping", "sequence"]
    start: int  # offsets into the text; an anchor or a tag is part of its node
    end: int
    flow: bool = False
    value: str = ""  # of a scalar
    style: str = ""  # of a scalar: a quote, `|`, `>` or nothing
    children: list["Node"] = field(default_factory=list)  # a mapping's keys and values alternate

    def entries(self) -> list[tuple["Node", "Node"]]:
        return list(zip(self.children[::2], self.children[1::2], strict=True))


def load_documents(text: str) -> list[Any]:
    check_expansion(text, _Loader)
    return list(yaml.load_all(text, _Loader))


def locate_documents(text: str) -> list[Node]:
    """One tree for each document that `load_documents` returns."""
    line_starts = [0, *(match.end() for match in _LINE_BREAK.finditer(text)), len(text)]

    def offset(mark: Any) -> int:
        return int(line_starts[mark.line] + mark.column)

    open_nodes = [Node("sequence", 0, len(text))]
    for event in yaml.parse(text, _Loader):
        start, end = offset(event.start_mark), offset(event.end_mark)
        siblings = open_nodes[-1].children
        if isinstance(event, yaml.ScalarEvent):
            style = event.style or ""
            if style in ("|", ">"):
                end = start + len(text[start:end].rstrip("\r\n "))
            siblings.append(Node("scalar", start, end, value=event.value, style=style))
        elif isinstance(event, yaml.AliasEvent):
            siblings.append(Node("alias", start, end))
        elif isinstance(event, yaml.CollectionStartEvent):
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            node = Node("mapping" if is_mapping else "sequence", start, end, flow=bool(event.flow_style))
            siblings.append(node)
            open_nodes.append(node)
        elif isinstance(event, yaml.CollectionEndEvent):
            node = open_nodes.pop()
            # The parser ends a block at the next token, after comments that are not the block's.
            node.end = end if node.flow else node.children[-1].end
    return open_nodes[0].children

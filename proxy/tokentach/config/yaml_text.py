"""Reads YAML without guessing types, so that `no`, `4.10` and `2024-10-21` stay as they were typed."""

from typing import Any

import yaml

from tokentach.config.yaml_limits import check_expansion
from tokentach.errors import UserError

_MERGE = "tag:yaml.org,2002:merge"
_KEPT_TAGS = ("tag:yaml.org,2002:null", _MERGE)
_UNQUOTED_SIGNS = ("sequence entries are not allowed", "expected the node content, but found ':'")


class _TextLoader(yaml.SafeLoader):
    yaml_implicit_resolvers = {  # noqa: RUF012 (PyYAML's own hook)
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    # A value with an explicit tag, such as `!!int 5`, is text too.
    yaml_constructors = yaml.SafeLoader.yaml_constructors | {
        f"tag:yaml.org,2002:{name}": yaml.SafeLoader.construct_yaml_str
        for name in ("bool", "int", "float", "timestamp")
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.tag == _MERGE:
                continue
            if key.value in lines:
                problem = f"duplicate key {key.value!r}, first given on line {lines[key.value]}"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            lines[key.value] = key.start_mark.line + 1
        return node


def has_mapping(valid_yaml: bytes) -> bool:
    return any(isinstance(event, yaml.MappingStartEvent) for event in yaml.parse(valid_yaml, _TextLoader))


def parse_yaml(text: bytes | str, source: str) -> Any:
    try:
        check_expansion(text, _TextLoader)
        return yaml.load(text, _TextLoader)
    except yaml.MarkedYAMLError as error:
        # Not str(error), which quotes the line, secrets and all.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hint = " (indent with spaces, not tabs)" if "'\\t'" in problem else ""
        if any(sign in problem for sign in _UNQUOTED_SIGNS):
            hint += " (a value such as '-' or '[::1]:8642' needs quotes)"
        if "\u00a0".encode() in (text if isinstance(text, bytes) else text.encode(errors="replace")):
            hint += " (the text holds a no-break space; use plain ones)"
        raise UserError(f"{source}{line}: {problem}{hint}") from None
    except yaml.YAMLError:
        raise UserError(f"{source}: expected text in UTF-8, or in UTF-16 with a byte order mark") from None
    except (ValueError, RecursionError):
        raise UserError(f"{source}: expected plain YAML of mappings, lists and values") from None

"""Changes YAML text as little as it takes to hold new data.

Loading and dumping would re-indent and re-quote the user's file and move its comments. Here only the
values that differ are touched, and the result is parsed again until it is known to equal the new data.
"""

import json
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any, Final, NamedTuple

import yaml

from tokentach.kubernetes.yaml_layout import Node, load_documents, locate_documents

_MAX_PASSES: Final = 20
_UP_TO_DASH: Final = re.compile(r"(?:\s|#.*+|[&!]\S*+)*+-")
_ANCHOR: Final = re.compile(r"(?:&\S+\s+)?")
_FLOW_SYNTAX: Final = re.compile(r"^:|[,?\[\]{}]")


class Uneditable(Exception):
    """The text has a layout that cannot be changed in place."""


class _Edit(NamedTuple):
    start: int
    end: int
    text: str
    # Spells out what an alias or a merge key supplies. That waits, since editing the anchor may be enough.
    last_resort: bool = False


def edit_documents(text: str, wanted: list[Any]) -> str:
    """`text`, changed so that its documents load as `wanted`."""
    newline = "\r\n" if "\r\n" in text else "\n"
    padding = "" if text.endswith("\n") else newline
    text += padding
    for _ in range(_MAX_PASSES):
        try:
            current = load_documents(text)
        except yaml.YAMLError as error:
            raise Uneditable from error
        if current == wanted:
            return text.removesuffix(padding)
        edits: list[_Edit] = []
        for root, old, new in zip(locate_documents(text), current, wanted, strict=True):
            if old != new:
                edits += _Editor(text, newline, _indents_sequences(text, root)).inside(root, old, new)
        text = _apply(text, [edit for edit in edits if not edit.last_resort] or edits)
    raise Uneditable


def _apply(text: str, edits: list[_Edit]) -> str:
    pieces, done = [], 0
    # The sort is stable: of two insertions at one place, the more deeply nested stays first.
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        if edit.start >= done:  # one that overlaps is found again by the next pass
            pieces += [text[done : edit.start], edit.text]
            done = edit.end
    return "".join(pieces) + text[done:]


def _column(text: str, offset: int) -> int:
    return offset - text.rfind("\n", 0, offset) - 1


def _dash_after(text: str, offset: int) -> int:
    if not (match := _UP_TO_DASH.match(text, offset)):
        raise Uneditable
    return match.end() - 1


def _indents_sequences(text: str, root: Node) -> bool:
    """Whether the document's first list stands to the right of its key."""
    nodes = [root]
    for node in nodes:
        for key, value in node.entries() if node.kind == "mapping" else ():
            if value.kind == "sequence" and not value.flow:
                return _column(text, _dash_after(text, value.start)) > _column(text, key.start)
            nodes.append(value)
    return True


class _FlushDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


# Kubernetes reads these as booleans and numbers where PyYAML reads strings, so they need quotes.
_FlushDumper.add_implicit_resolver("!", re.compile(r"[yYnN]$|[-+]?\.?\d[\d_.]*[eE][-+]?\d+$|0o\d+$"), None)


class _IndentingDumper(_FlushDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)


def _flow(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _is_filled(value: Any) -> bool:
    return isinstance(value, dict | list) and bool(value)


def _identity(item: Any) -> str:
    return repr(item.get("name") if isinstance(item, dict) else item)


class _Editor:
    def __init__(self, text: str, newline: str, indent_sequences: bool) -> None:
        self._text = text
        self._newline = newline
        self._dumper = _IndentingDumper if indent_sequences else _FlushDumper

    def inside(self, node: Node, old: Any, new: Any) -> Iterator[_Edit]:
        return self._mapping(node, old, new) if node.kind == "mapping" else self._sequence(node, old, new)

    def _value(self, parent: Node, key: Node | None, node: Node, old: Any, new: Any) -> Iterator[_Edit]:
        if old == new:
            return
        is_block = node.kind in ("mapping", "sequence") and not node.flow
        if self._can_edit_inside(node, old, new):
            yield from self.inside(node, old, new)
        elif key and not parent.flow and (is_block or _is_filled(new)):
            yield from self._replace_entry(key, node, new, is_block)
        else:
            anchor = _ANCHOR.match(self._text, node.start, node.end)
            start = anchor.end() if anchor else node.start
            text = (" " if start == node.end else "") + self._inline(new, node, parent.flow)
            yield _Edit(start, node.end, text, node.kind == "alias")

    def _can_edit_inside(self, node: Node, old: Any, new: Any) -> bool:
        if type(old) is not type(new) or not old or not new:
            return False
        if node.kind == "mapping":  # a key that is merged in cannot be deleted here
            return bool(old.keys() - new.keys() <= {key.value for key, _ in node.entries()})
        return node.kind == "sequence"

    def _replace_entry(self, key: Node, node: Node, new: Any, is_block: bool) -> Iterator[_Edit]:
        """Replaces the value under a key, and keeps a comment on the key's line."""
        after_colon = self._text.index(":", key.end) + 1
        below = self._line_end(after_colon if is_block else node.end)
        end = self._line_end(node.end)
        inline, lines = " " + _flow(new), ""
        if _is_filled(new):
            inline = ""
            lines = self._block({"key": new}, _column(self._text, key.start)).partition("\n")[2]
        comment = self._text[after_colon if is_block else node.end : below]
        yield _Edit(after_colon, end, inline + comment + lines, node.kind == "alias")

    def _mapping(self, node: Node, old: dict[Any, Any], new: dict[Any, Any]) -> Iterator[_Edit]:
        entries = node.entries()
        spans = [(key.start, value.end) for key, value in entries]
        written = {key.value: (key, value) for key, value in entries}  # of duplicates, the last counts
        for name, (key, value) in written.items():
            if name in old and name in new:
                yield from self._value(node, key, value, old[name], new[name])
        for index, (key, _) in enumerate(entries):
            # If no key stays, the old ones go in the next pass, so the mapping is never empty.
            if key.value in old and key.value not in new and not old.keys().isdisjoint(new):
                yield self._delete(node, spans, index)
        added = {name: value for name, value in new.items() if name not in old}
        merged = {name: new[name] for name in old if name not in written and new.get(name) != old[name]}
        for extra in filter(None, (added, merged)):
            yield self._insert(node, spans, len(spans), extra)._replace(last_resort=extra is merged)

    def _sequence(self, node: Node, old: list[Any], new: list[Any]) -> Iterator[_Edit]:
        spans: list[tuple[int, int]] = []
        for item in node.children:
            search_from = spans[-1][1] if spans else node.start
            spans.append((item.start if node.flow else _dash_after(self._text, search_from), item.end))
        matcher = SequenceMatcher(None, [*map(_identity, old)], [*map(_identity, new)], autojunk=False)
        for change, old_from, old_to, new_from, new_to in matcher.get_opcodes():
            if change == "equal":
                for index, value in enumerate(new[new_from:new_to], old_from):
                    yield from self._value(node, None, node.children[index], old[index], value)
            elif new_to > new_from:  # what it replaces goes in the next pass, so the list is never empty
                yield self._insert(node, spans, old_from, new[new_from:new_to])
            else:
                yield from (self._delete(node, spans, index) for index in range(old_from, old_to))

    def _insert(self, node: Node, spans: list[tuple[int, int]], index: int, items: Any) -> _Edit:
        first = spans[0][0]
        if node.flow:
            text = _flow(items)[1:-1]
            at, text = (spans[index - 1][1], f", {text}") if index else (first, f"{text}, ")
            return _Edit(at, at, text)
        at = self._line_end(spans[index - 1][1]) if index else self._above_comments(first)
        return _Edit(at, at, self._block(items, _column(self._text, first)))

    def _delete(self, node: Node, spans: list[tuple[int, int]], index: int) -> _Edit:
        start, end = spans[index]
        if node.flow:
            if index:
                return _Edit(spans[index - 1][1], end, "")
            return _Edit(start, spans[1][0] if len(spans) > 1 else end, "")
        line_start, end = start - _column(self._text, start), self._line_end(end)
        if not self._text[line_start:start].strip():
            return _Edit(line_start, end, "")
        # The entry shares its line with a dash, so the next one moves up beside the dash.
        while self._text.startswith(" ", end):
            end += 1
        return _Edit(start, end, "")

    def _line_end(self, offset: int) -> int:
        return self._text.index("\n", offset) + 1

    def _above_comments(self, offset: int) -> int:
        """The start of this line, or of the comment lines that introduce it."""
        start = offset - _column(self._text, offset)
        while start:
            previous = start - 1 - _column(self._text, start - 1)
            if not self._text[previous:start].lstrip().startswith("#"):
                break
            start = previous
        return start

    def _block(self, value: Any, column: int) -> str:
        text = yaml.dump(value, Dumper=self._dumper, sort_keys=False, allow_unicode=True, width=2**30)
        return "".join(" " * column + line + self._newline for line in text.split("\n")[:-1])

    def _inline(self, value: Any, replaced: Node, in_flow: bool) -> str:
        """A value on one line, in the quotes of the one it replaces where they can hold it."""
        if not isinstance(value, str) or not value.isprintable() or replaced.style == '"':
            return _flow(value)
        if replaced.style == "'":
            return "'" + value.replace("'", "''") + "'"
        needs_quotes = self._block([value], 0).rstrip() != f"- {value}"
        return _flow(value) if needs_quotes or (in_flow and _FLOW_SYNTAX.search(value)) else value

"""PyYAML's safe loader, with limits, and with local tags handed to the caller.

It has a module of its own, since PyYAML is optional.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import yaml

from unisample.files.text import MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY, is_utf8, printable

_CORE = "tag:yaml.org,2002:"


class Loader(yaml.SafeLoader):
    """Counts a document as if each alias were written out, before anything is built from it."""

    def __init__(
        self, text: str, tag: Callable[[str, object], object] | None, literal: bool
    ) -> None:
        super().__init__(text)
        self._tag, self._literal = tag, literal
        self._values = self._depth = self._deepest = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}  # a finished node's values and height

    def check_printable(self, data: str) -> None:
        """Bytes that are not UTF-8 pass, since a comment or a label may have them."""
        super().check_printable(printable(data))

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if node not in self._extents:
                _refuse(f"the alias *{event.anchor} stands inside itself", event)
            self._count(*self._extents[node], event)
            return node
        # YAML lets an anchor's name be used again, though PyYAML does not.
        self.anchors.pop(event.anchor, None)
        values, deepest, self._deepest = self._values, self._deepest, 0
        self._count(1, 1, event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._extents[node] = (self._values - values, self._deepest - self._depth)
        self._deepest = max(self._deepest, deepest)
        if self._literal and isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> object:
        if node in self.constructed_objects:
            return self.constructed_objects[node]
        if not node.tag.startswith("!"):
            return self._untagged(node)
        if self._tag is None:
            _refuse(f"the tag {node.tag} means nothing here. Write a plain value", node)
        is_plain_scalar = isinstance(node, yaml.ScalarNode) and node.style is None
        implied = self.resolve(type(node), node.value, (is_plain_scalar, True))  # type: ignore[no-untyped-call]
        value = self._untagged(type(node)(implied, node.value, node.start_mark, node.end_mark))
        self.constructed_objects[node] = result = self._tag(node.tag[1:], value)
        return result

    def _count(self, values: int, height: int, event: yaml.Event) -> None:
        self._values += values
        self._deepest = max(self._deepest, self._depth + height)
        if self._deepest > MAX_DEPTH:
            _refuse(TOO_DEEP, event)
        if self._values > MAX_VALUES:
            _refuse(f"with any aliases expanded, {TOO_MANY}", event)

    def _untagged(self, node: yaml.Node) -> object:
        # Always deep, so that a tag's function never sees a list that is yet to be filled.
        if not isinstance(node, yaml.ScalarNode):
            return super().construct_object(node, deep=True)
        kind = node.tag.removeprefix(_CORE)
        if self._literal and kind in ("bool", "int", "float", "timestamp", "value"):
            return node.value
        if not self._literal and not is_utf8(node.value):
            _refuse(f"{printable(node.value[:40])!r} is not UTF-8", node)
        try:
            return super().construct_object(node, deep=True)
        except (ValueError, LookupError, AttributeError, OverflowError):
            _refuse(f"{node.value[:40]!r} is not a valid {kind}. Quote it", node)


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != _CORE + "merge":
            if key.value in seen:
                _refuse(f"the key {key.value!r} is given twice. Keep one", key)
            seen.add(key.value)


def _refuse(problem: str, where: yaml.Node | yaml.Event) -> NoReturn:
    mark: Any = where.start_mark  # PyYAML's C parser has a class of marks of its own
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)

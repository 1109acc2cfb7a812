"""PyYAML's safe loader, with limits, and with local tags handed to the caller."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import yaml

from unisample.files.limits import MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY

_CORE = "tag:yaml.org,2002:"


def _refuse(problem: str, mark: Any) -> NoReturn:
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


class Loader(yaml.SafeLoader):
    """Counts a document as if each alias were written out, before anything is built from it."""

    def __init__(self, text: str, tag: Callable[[str, Any], Any] | None, literal: bool) -> None:
        super().__init__(text)
        self._tag, self._literal = tag, literal
        self._values = self._depth = self._deepest = 0
        self._extents: dict[Any, tuple[int, int]] = {}  # a finished node's values and height

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if node not in self._extents:
                _refuse(f"the alias *{event.anchor} stands inside itself", event.start_mark)
            self._count(*self._extents[node], event.start_mark)
            return node
        # YAML lets an anchor's name be used again, though PyYAML does not.
        self.anchors.pop(event.anchor, None)
        values, deepest, self._deepest = self._values, self._deepest, 0
        self._count(1, 1, event.start_mark)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        self._extents[node] = (self._values - values, self._deepest - self._depth)
        self._deepest = max(self._deepest, deepest)
        if self._literal and isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
        return node

    def _count(self, values: int, height: int, mark: Any) -> None:
        self._values += values
        self._deepest = max(self._deepest, self._depth + height)
        if self._deepest > MAX_DEPTH:
            _refuse(TOO_DEEP, mark)
        if self._values > MAX_VALUES:
            _refuse(f"with any aliases expanded, {TOO_MANY}", mark)

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if node in self.constructed_objects:
            return self.constructed_objects[node]
        if not node.tag.startswith("!"):
            return self._untagged(node)
        if self._tag is None:
            _refuse(f"the tag {node.tag} means nothing here. Write a plain value", node.start_mark)
        is_plain_scalar = isinstance(node, yaml.ScalarNode) and node.style is None
        implied = self.resolve(type(node), node.value, (is_plain_scalar, True))  # type: ignore[no-untyped-call]
        value = self._untagged(type(node)(implied, node.value, node.start_mark, node.end_mark))
        self.constructed_objects[node] = result = self._tag(node.tag[1:], value)
        return result

    def _untagged(self, node: Any) -> Any:
        # Always deep, so that a tag's function never sees a list that is yet to be filled.
        if not isinstance(node, yaml.ScalarNode):
            return super().construct_object(node, deep=True)
        kind = node.tag.removeprefix(_CORE)
        if self._literal and kind in ("bool", "int", "float", "timestamp", "value"):
            return node.value
        try:
            return super().construct_object(node, deep=True)
        except (ValueError, LookupError, AttributeError, OverflowError):
            _refuse(f"{node.value[:40]!r} is not a valid {kind}. Quote it", node.start_mark)


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode) and key.tag != _CORE + "merge":
            if key.value in seen:
                _refuse(f"the key {key.value!r} is given twice. Keep one", key.start_mark)
            seen.add(key.value)

"""YAML files as plain data. Nothing in a file is ever imported or run."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from unisample.errors import MissingDependencyError
from unisample.files.text import FileError, file_name, read_text


def read_yaml(
    path: str | os.PathLike[str],
    tag: Callable[[str, Any], Any] | None = None,
    *,
    literal: bool = False,
) -> Any:
    """The one document of a YAML file, with its anchors and merge keys resolved.

    Args:
        path: the file.
        tag: called once for each `!name` node, innermost first, with the name (without its "!")
            and the node's plain value. Its result stands in the node's place, and in that of each
            alias to the node. None makes such a node an error.
        literal: keep every scalar but null as the text that was typed, so that `no` and `010` are
            not read as False and 8, and refuse a repeated key. Otherwise the last one counts.

    Raises:
        FileError: for a mistake, or a file past the limit of size, nesting or alias expansion.
    """
    name = file_name(path)
    try:
        import yaml
    except ImportError as error:
        raise MissingDependencyError(
            f'{name}: reading YAML needs PyYAML. Install it with: pip install "unisample[yaml]"'
        ) from error
    from unisample.files.yaml_loader import Loader

    # A no-break space comes from a web page, and YAML would not take it for a space.
    text = read_text(name).replace("\xa0", " ")
    try:
        return Loader(text, tag, literal).get_single_data()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        if "'\\t'" in problem:
            problem += ". YAML takes spaces here, not tabs"
        raise FileError(f"{name}{place}: {problem}.") from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise FileError(
            f"{name}, line {line}: YAML does not allow the character U+{error.character:04X}."
        ) from error

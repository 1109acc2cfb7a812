"""YAML, TOML and JSON files as plain data. Nothing in a file is ever imported or run."""

from __future__ import annotations

import functools
import json
import os
import re
import sys
from collections.abc import Callable

from unisample.errors import MissingDependencyError, suggest
from unisample.files.text import (
    MAX_DEPTH,
    MAX_VALUES,
    SAVE_AS_UTF8,
    TOO_DEEP,
    TOO_MANY,
    FileError,
    file_name,
    is_utf8,
    read_text,
)

# A dotted key of TOML with more parts than the limit of nesting.
_LONG_KEY = rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){{{MAX_DEPTH}}}"""
# Strings and comments, whose brackets don't count, and brackets.
_TOKEN = r"""(?s)(\"{3}|'{3}).*?(?:\1|\Z)|"(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?|#[^\n]*|[][{}]"""


def read_document(name: str) -> object:
    """A plan file's data, with its numbers as the text that was typed. Its ending names the format.

    The only numbers that come as such are TOML's integers, which have one reading.
    """
    literal_yaml = functools.partial(read_yaml, literal=True)
    readers: dict[str, Callable[[str], object]] = {
        ".yaml": literal_yaml,
        ".yml": literal_yaml,
        ".toml": _read_toml,
        ".json": _read_json,
    }
    ending = os.path.splitext(name)[1].lower()
    if ending not in readers:
        read_text(name)  # a file that is missing is the likelier mistake
        raise FileError(
            f"{name}: the ending {ending!r} names no language. {suggest(ending, readers)}"
        )
    try:
        document = readers[ending](name)
    except RecursionError:
        raise FileError(f"{name}: {TOO_DEEP}.") from None
    _check_limits(name, document)
    return document


def read_yaml(
    path: str | os.PathLike[str],
    tag: Callable[[str, object], object] | None = None,
    *,
    literal: bool = False,
) -> object:
    """The one document of a YAML file, with its anchors and merge keys resolved.

    Args:
        path: the file.
        tag: called once for each `!name` node, innermost first, with the name (without its "!")
            and the node's plain value. Its result stands in the node's place, and in that of each
            alias to the node. None makes such a node an error.
        literal: keep every scalar but null as the text that was typed, so that `no` and `010` are
            not read as False and 8, and refuse a repeated key. Otherwise the last one counts, and
            a scalar that is not UTF-8 is refused.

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

    text = _source_text(name)
    try:
        return Loader(text, tag, literal).get_single_data()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        place = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = ", ".join(filter(None, (error.context, error.problem)))
        if "'\\t'" in problem:
            problem += ". YAML takes spaces here, not tabs"
        advice = _advice_on_encoding(text, mark.line + 1 if mark else 0)
        raise FileError(f"{name}{place}: {problem}.{advice}") from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise FileError(
            f"{name}, line {line}: YAML does not allow the character U+{error.character:04X}."
            + _advice_on_encoding(text, line)
        ) from error


def _read_toml(name: str) -> object:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        try:
            import tomli as tomllib
        except ImportError as error:
            raise MissingDependencyError(
                f"{name}: reading TOML on Python 3.10 needs tomli. "
                'Install it with: pip install "unisample[cli]"'
            ) from error
    text = _source_text(name)
    if re.search(_LONG_KEY, text):  # tomllib takes quadratic time and memory over one
        raise FileError(f"{name}: {TOO_DEEP}.")
    _check_brackets(name, text)
    try:
        return tomllib.loads(text, parse_float=str)
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        raise _not_valid(name, "TOML", error, text, int(place[1]) if place else 0) from error


def _read_json(name: str) -> object:
    def mapping(pairs: list[tuple[str, object]]) -> dict[str, object]:
        result: dict[str, object] = {}
        for key, value in pairs:
            if key in result:
                raise FileError(f"{name}: the key {key!r} is given twice. Keep one.")
            result[key] = value
        return result

    text = _source_text(name)
    if not text.strip():
        return None
    _check_brackets(name, text)
    try:
        return json.loads(
            text, object_pairs_hook=mapping, parse_int=str, parse_float=str, parse_constant=str
        )
    except json.JSONDecodeError as error:
        raise _not_valid(name, "JSON", error, text, error.lineno) from error


def _source_text(name: str) -> str:
    # A no-break space comes from a web page, and no parser would take it for a space.
    return read_text(name).replace("\xa0", " ")


def _line(text: str, number: int) -> str:
    """The line of this number, from 1; or nothing, if there is none."""
    return "".join(text.split("\n")[number - 1 : number]).strip()


def _advice_on_encoding(text: str, line: int) -> str:
    return "" if is_utf8(_line(text, line)) else f" {SAVE_AS_UTF8}."


def _not_valid(name: str, language: str, error: Exception, text: str, line: int) -> FileError:
    problem = f"{name}: this is not valid {language}: {error}."
    if advice := _advice_on_encoding(text, line):
        return FileError(problem + advice)
    shown = _line(text, line)
    quoted = f" The line is {shown!r}." if 0 < len(shown) < 100 else ""
    of_json = ", and JSON has no comments or trailing commas" if language == "JSON" else ""
    return FileError(f"{problem}{quoted} Text such as 70% needs straight quotes{of_json}.")


def _check_brackets(name: str, text: str) -> None:
    """The recursion limit is no guard for a parser's stack: Jittor, for one, lifts it."""
    depth, steps = 0, {"[": 1, "{": 1, "]": -1, "}": -1}
    for token in re.finditer(_TOKEN, text):
        depth += steps.get(token[0], 0)
        if depth > MAX_DEPTH:
            raise FileError(f"{name}: {TOO_DEEP}.")


def _check_limits(name: str, document: object) -> None:
    level, values = [document], 1
    for _ in range(MAX_DEPTH):
        level = [
            child
            for value in level
            if isinstance(value, (dict, list))
            for child in (value.values() if isinstance(value, dict) else value)
        ]
        values += len(level)
    if level or values > MAX_VALUES:
        raise FileError(f"{name}: {TOO_DEEP if level else TOO_MANY}.")

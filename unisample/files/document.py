"""A YAML, TOML or JSON file as the same plain data, with numbers left as they were typed."""

from __future__ import annotations

import json
import os
import re
import sys
from typing import Any

from unisample.errors import MissingDependencyError, suggest
from unisample.files.limits import MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY
from unisample.files.text import FileError, read_text
from unisample.files.yaml import read_yaml

# tomllib takes quadratic time and memory over a dotted key, so a long one is found beforehand.
_LONG_KEY = rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){{{MAX_DEPTH}}}"""
# Strings and comments, whose brackets don't count, and brackets.
_TOKEN = r"""(?s)(\"{3}|'{3}).*?(?:\1|\Z)|"(?:[^"\\\n]|\\.)*"?|'[^'\n]*'?|#[^\n]*|[][{}]"""


def read_document(name: str) -> Any:
    """The data in a file, whose name's ending says what language it is in."""
    readers = {".yaml": _yaml, ".yml": _yaml, ".toml": _toml, ".json": _json}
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
    _check_extent(name, document)
    return document


def _yaml(name: str) -> Any:
    return read_yaml(name, literal=True)


def _toml(name: str) -> Any:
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
    text = read_text(name).replace("\xa0", " ")
    if re.search(_LONG_KEY, text):
        raise FileError(f"{name}: {TOO_DEEP}.")
    _check_brackets(name, text)
    try:
        return tomllib.loads(text, parse_float=str)
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        raise _not_valid(name, "TOML", error, text, int(place[1]) if place else 0) from error


def _json(name: str) -> Any:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        result: dict[str, Any] = {}
        for key, value in pairs:
            if key in result:
                raise FileError(f"{name}: the key {key!r} is given twice. Keep one.")
            result[key] = value
        return result

    text = read_text(name).replace("\xa0", " ")
    if not text.strip():
        return None
    _check_brackets(name, text)
    try:
        return json.loads(
            text, object_pairs_hook=mapping, parse_int=str, parse_float=str, parse_constant=str
        )
    except json.JSONDecodeError as error:
        raise _not_valid(name, "JSON", error, text, error.lineno) from error


def _check_brackets(name: str, text: str) -> None:
    """The recursion limit is no guard for a parser's stack: Jittor, for one, lifts it."""
    depth, steps = 0, {"[": 1, "{": 1, "]": -1, "}": -1}
    for token in re.finditer(_TOKEN, text):
        depth += steps.get(token[0], 0)
        if depth > MAX_DEPTH:
            raise FileError(f"{name}: {TOO_DEEP}.")


def _not_valid(name: str, language: str, error: Exception, text: str, line: int) -> FileError:
    shown = text.split("\n")[line - 1].strip() if line else ""
    quoted = f" The line is {shown!r}." if 0 < len(shown) < 100 else ""
    return FileError(
        f"{name}: this is not valid {language}: {error}.{quoted} Text such as 70% needs straight "
        f"quotes{', and JSON has no comments or trailing commas' * (language == 'JSON')}."
    )


def _check_extent(name: str, document: Any) -> None:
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

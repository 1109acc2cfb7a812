"""One value for each sample: a list in the plan file, or a .npy, text or CSV file beside it."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unisample import checks
from unisample.errors import suggest, warn
from unisample.files import scalars
from unisample.files.entry import Entry
from unisample.files.limits import MAX_COLUMN_BYTES
from unisample.files.text import FileError, read_text, unreadable

# What Python's own `float` reads just as `scalars.number` does, and many times faster.
_SIMPLE = re.compile(r"[0-9]{1,40}(\.[0-9]{0,40})?([eE][+-]?[0-9]{1,2})?")
_TOTALS = ("total", "totals", "grand total")
_ENDINGS = (".txt", ".npy", ".csv", ".tsv")
# A row of a matrix, as numpy.savetxt, a CSV writer or `print` gives it; or only one cell of it.
_CELL = r"(?:[+-]?[0-9]+(?:\.[0-9]*)?(?:e[+-]?[0-9]+)?|true|false)"
_NUMBERS = re.compile(rf"\[?\s*(?:{_CELL}(?P<more>[\s,;|]+{_CELL})*\s*)?\]?", re.IGNORECASE)
_TABBED = re.compile(r"[^\t]*(?P<more>\t.*)")


def read_labels(entry: Entry, *, has_rows: bool = False) -> Any:
    """Labels. Those from text stay text, so 7 and 07 are two labels."""
    labels = _read(entry, scalars.name, has_rows=has_rows)
    if isinstance(entry.value, list) and labels and all(_is_file(entry, n) for n in labels):
        warn(
            f"{entry.place}: {checks.show(labels)} counts as {len(labels)} values, and these files "
            "are not read. Join them, and give that file's name without brackets. If the names "
            "are the values, list them in a text file."
        )
    return labels


def read_keys(entry: Entry) -> Any:
    """One column of labels; or several: a list, a 2-D .npy file, or under names of any choice."""
    if isinstance(entry.value, list) and any(map(_is_column, entry.value)):
        try:
            columns = list(map(_key_column, entry.items()))
        except FileError as error:
            raise FileError(
                f"{error} This list is read as columns; for values, write keys: {{name: [...]}}."
            ) from error
        return _of_one_type(entry, columns)
    names = [key.text() for key, _ in entry.pairs()] if isinstance(entry.value, dict) else None
    if names is None or {"file", "column"} & set(names):
        keys = _key_column(entry, has_rows=True)
        # Under a name, the few values of a small file are not suspected of being headings.
        return keys if isinstance(entry.value, list) or np.ndim(keys[:1]) > 1 else {"file": keys}
    columns = [_key_column(column) for _, column in entry.pairs()]
    if len(set(names)) < len(names):
        raise entry.error("two columns have the same name. Rename one.")
    return dict(zip(names, _of_one_type(entry, columns), strict=True))


def read_label_rows(entry: Entry) -> Any:
    """Labels, or a multi-hot array: a .npy file, or a list of rows."""
    if isinstance(entry.value, list) and entry.value and isinstance(entry.value[0], list):
        return [list(map(_mark, row.items())) for row in entry.items()]
    labels = read_labels(entry, has_rows=True)
    if row := _row_among(labels, _NUMBERS):
        warn(
            f"{entry.place}: {checks.show(row)} counts as one label, not as a row of several. For "
            "several labels a sample, save a multi-hot array with numpy.save, and name that .npy "
            "file. If it is one label, join its parts with _."
        )
    return labels


def read_lengths(entry: Entry) -> Any:
    """Numbers of at least 0. 1.250 is a fraction only beside one that can be nothing else."""
    try:
        return read_integers(entry)
    except FileError:
        if not any(map(scalars.is_fraction, dict.fromkeys(_read(entry, str)))):
            raise
    return _read(entry, _length)


def read_integers(entry: Entry) -> Any:
    """Whole numbers of at least 0."""
    values = _read(entry, _integer)
    # numpy.loadtxt and many a pipeline make floats of whole numbers.
    is_float = isinstance(values, np.ndarray) and values.dtype.kind == "f"
    if is_float and np.all((values == np.floor(values)) & (np.abs(values) < np.float64(2**53))):
        return values.astype(np.int64)
    return values


def read_numbers(entry: Entry) -> Any:
    """Numbers of at least 0. A plain 30 beside 70% has two readings, and is refused."""
    first: dict[bool, str] = {}  # by whether it is a percentage

    def parse(text: str) -> float:
        value = float(text if _SIMPLE.fullmatch(text) else scalars.number(text))
        if (is_percentage := scalars.is_percentage(text)) or value >= 1:
            first.setdefault(is_percentage, text)
        if len(first) > 1:
            raise ValueError(
                f"stands beside {first[not is_percentage]}. Give all a % sign, or none"
            )
        return value

    return _read(entry, parse)


def _is_column(item: Any) -> bool:
    return isinstance(item, (list, dict)) or str(item).strip().lower().endswith(_ENDINGS)


def _is_file(entry: Entry, name: str) -> bool:
    return name.lower().endswith(_ENDINGS) and os.path.isfile(_path(entry, name))


def _path(entry: Entry, name: str) -> str:
    return os.path.join(os.path.dirname(entry.file), name.strip().replace("\\", "/"))


def _key_column(entry: Entry, *, has_rows: bool = False) -> Any:
    keys = read_labels(entry, has_rows=has_rows)
    if row := _row_among(keys, _NUMBERS) or _row_among(keys, _TABBED):
        warn(
            f"{entry.place}: {checks.show(row)} counts as one value, so its parts may repeat in a "
            "batch. Give each column by itself, as {file: ..., column: ...} of a table with "
            "headings, or name a 2-D .npy file. If it is one value, join its parts with _."
        )
    return keys


def _of_one_type(entry: Entry, columns: list[Any]) -> list[Any]:
    if len({not isinstance(c, np.ndarray) or c.dtype.kind == "U" for c in columns}) > 1:
        raise entry.error(
            "some columns are text and others come from .npy files of another type, so 7 in one "
            "would not clash with 7 in another. Give all of them in the same form."
        )
    return columns


def _row_among(values: Any, form: re.Pattern[str]) -> str | None:
    """A text of several cells, if all have this form but the first, which may be a heading."""
    row = None
    for text in dict.fromkeys(values[1:]) if isinstance(values, list) else ():
        if not (found := form.fullmatch(text)):
            return None
        row = row or (text if found["more"] else None)
    return row


def _mark(cell: Entry) -> int:
    return int(cell.flag()) if cell.text().isalpha() else cell.whole()


def _integer(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 19 else scalars.whole(text)


def _length(text: str) -> float:
    if scalars.is_percentage(text):
        raise ValueError("is a percentage. Write a length")
    return float(text if _SIMPLE.fullmatch(text) else scalars.number(text))


def _read(entry: Entry, parse: Callable[[str], Any], *, has_rows: bool = False) -> Any:
    if isinstance(entry.value, list):
        items = entry.items()
        return _parse([item.text() for item in items], parse, lambda at: items[at].place)
    file, column = entry, None
    if isinstance(entry.value, dict):
        fields = entry.fields(("file", "column"), ("file",))
        file, column = fields["file"], fields.get("column")
    if not isinstance(file.value, str):
        raise file.error(f"expected a file's name or a list, and found {checks.show(file.value)}.")
    path = _path(entry, file.value)
    try:
        return _read_file(path, column and column.text(), parse, has_rows)
    except FileError as error:
        raise entry.error(str(error)) from error


def _read_file(path: str, column: str | None, parse: Callable[[str], Any], has_rows: bool) -> Any:
    if path.lower().endswith(".npy"):
        if column is not None:
            raise FileError(f"{path}: a .npy file has no columns. Leave column out.")
        return _array(path, has_rows)
    text = read_text(path, MAX_COLUMN_BYTES)
    lines: Sequence[int]
    if column is None and path.lower().endswith((".csv", ".tsv")):
        raise FileError(
            f"{path}: a table needs a heading to read under. Write {{file: ..., column: ...}}, "
            "or end the name in .txt if each line is one value."
            + " For a row of values a sample, name a .npy file from numpy.save."
            * has_rows
        )
    if column is None or not text.strip():
        cells = text.split("\n")
        lines = range(1, len(cells) + 1)
    else:
        cells, lines = _column(path, text, column)
    # Empty lines at either end hold no sample. One in between may be a sample without its value.
    first = next((at for at, cell in enumerate(cells) if cell.strip()), None)
    if first is None:
        raise FileError(f"{path}: there are no values. Write one for each sample, a line each.")
    while not cells[-1].strip():
        cells.pop()
    return _parse(
        cells[first:],
        lambda cell: parse(_unquoted(cell, column is None)),
        lambda at: f"{path}, line {lines[first + at]}",
    )


def _unquoted(cell: str, is_line: bool) -> str:
    cell = cell.strip()
    if is_line and len(cell) > 1 and cell[0] == cell[-1] == '"':
        cell = cell[1:-1].replace('""', '"').strip()
    if not cell:
        raise ValueError("is empty, and would shift the samples after it. Fill or remove the line")
    return cell


def _parse(cells: list[str], parse: Callable[[str], Any], place: Callable[[int], str]) -> list[Any]:
    values: dict[str, Any] = dict.fromkeys(cells)
    for cell in values:
        try:
            values[cell] = parse(cell)
        except ValueError as error:
            at = cells.index(cell)
            raise FileError(f"{place(at)}: {checks.show(cell)} {error}.") from None
    return [values[cell] for cell in cells]


def _column(path: str, text: str, column: str) -> tuple[list[str], list[int]]:
    """The cells under a heading, and their lines. Rows above the heading are a title."""
    headings: list[str] = []
    for delimiter in sorted(",;\t|", key=text[:4096].count, reverse=True):
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        try:
            for row in rows:
                names = [scalars.name(cell) for cell in row]
                folded = [name.casefold() for name in names]
                if folded.count(column.casefold()) > 1:
                    raise FileError(f"{path}: two columns are headed {column!r}. Rename one.")
                if column.casefold() in folded:
                    return _cells(path, rows, folded.index(column.casefold()), len(row))
                headings = max(headings, names, key=len)
                if rows.line_num > 20:
                    break
        except csv.Error as error:
            raise FileError(f"{path}, line {rows.line_num}: {error}.") from error
    raise FileError(f"{path}: no column is headed {column!r}. {suggest(column, headings[:50])}")


def _cells(path: str, rows: Any, at: int, width: int) -> tuple[list[str], list[int]]:
    cells, lines, first = [], [], ""
    for row in rows:
        if not any(map(str.strip, row)):
            continue
        if at >= len(row) or not row[at].strip() or any(row[width:]):
            problem = "has more cells than the heading" if any(row[width:]) else "has no value"
            raise FileError(f"{path}, line {rows.line_num}: the row {problem}. Correct it.")
        cells.append(row[at])
        lines.append(rows.line_num)
        first = row[0]
    if first.strip(" :").casefold() in _TOTALS and (at or cells.count(first) == 1):
        raise FileError(
            f"{path}, line {lines[-1]}: {first!r} looks like no sample. Remove the row."
        )
    return cells, lines


def _array(path: str, has_rows: bool) -> Any:
    try:
        # Mapped, so that a damaged header can't ask for memory that the file doesn't fill.
        array = np.lib.format.open_memmap(path, mode="r")  # type: ignore[no-untyped-call, unused-ignore]
    except OSError as error:
        raise unreadable(path, error) from error
    except Exception as error:  # a damaged header fails in many ways
        raise FileError(
            f"{path}: this is not a whole .npy file of numbers or strings ({error}). "
            "Write it with numpy.save, and not from an array of objects."
        ) from error
    if has_rows and array.ndim == 2 and min(array.shape) > 1:
        return np.array(array)
    if array.ndim == 0 or array.size != max(array.shape):
        raise FileError(f"{path}: the array's shape is {array.shape}. Save one value a sample.")
    return np.array(array).ravel()

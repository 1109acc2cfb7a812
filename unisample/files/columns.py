"""One value for each sample: a list in the plan file, or a .npy, text or CSV file beside it."""

from __future__ import annotations

import csv
import io
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from unisample import checks
from unisample.errors import suggest, warn
from unisample.files import scalars
from unisample.files.entry import Entry
from unisample.files.text import SAVE_AS_UTF8, FileError, is_utf8, printable, read_text, unreadable
from unisample.protocols import Array

_T = TypeVar("_T")
Labels = list[str] | Array

_MAX_BYTES = 2**28
_MAX_TITLE_LINES = 20
_DELIMITERS = ",;\t|"
_TOTALS = ("total", "totals", "grand total")
_ENDINGS = (".txt", ".npy", ".csv", ".tsv")
# What Python's own `float` reads just as `scalars.number` does, and many times faster.
_SIMPLE = re.compile(r"[0-9]{1,40}(\.[0-9]{0,40})?([eE][+-]?[0-9]{1,2})?")
# A row of a matrix, as numpy.savetxt, a CSV writer or `print` gives it; or only one cell of it.
_CELL = r"(?:[+-]?[0-9]+(?:\.[0-9]*)?(?:e[+-]?[0-9]+)?|true|false)"
_NUMBERS = re.compile(rf"\[?\s*(?:{_CELL}(?P<more>[\s,;|]+{_CELL})*\s*)?\]?", re.IGNORECASE)
_TABBED = re.compile(r"[^\t]*(?P<more>\t.*)")


class _Cells(NamedTuple):
    """A column as text. `place` says where the cell of a number stands, for a message."""

    texts: list[str]
    place: Callable[[int], str]

    def parse(self, parse: Callable[[str], _T]) -> list[_T]:
        """Each cell's value. A text that repeats is parsed once."""
        values = {}
        for text in dict.fromkeys(self.texts):
            try:
                values[text] = parse(text)
            except ValueError as error:
                problem = error if is_utf8(text) else f"is not UTF-8. {SAVE_AS_UTF8}"
                place = self.place(self.texts.index(text))
                raise FileError(f"{place}: {checks.show(printable(text))} {problem}.") from None
        return [values[text] for text in self.texts]


def read_labels(entry: Entry, *, has_rows: bool = False) -> Labels:
    """Labels. Those from text stay text, so 7 and 07 are two labels."""
    column = _read(entry, has_rows=has_rows)
    if not isinstance(column, _Cells):
        return column
    labels = column.parse(scalars.name)
    if isinstance(entry.value, list) and labels and all(_is_file(entry, n) for n in labels):
        warn(
            f"{entry.place}: {checks.show(labels)} counts as {len(labels)} values, and these files "
            "are not read. Join them, and give that file's name without brackets. If the names "
            "are the values, list them in a text file."
        )
    return labels


def read_label_rows(entry: Entry) -> Labels | list[list[int]]:
    """Labels, or a multi-hot array: a .npy file, or a list of rows."""
    if isinstance(entry.value, list) and entry.value and isinstance(entry.value[0], list):
        return [list(map(_zero_or_one, row.items())) for row in entry.items()]
    labels = read_labels(entry, has_rows=True)
    if row := _row_among(labels, _NUMBERS):
        warn(
            f"{entry.place}: {checks.show(row)} counts as one label, not as a row of several. For "
            "several labels a sample, save a multi-hot array with numpy.save, and name that .npy "
            "file. If it is one label, join its parts with _."
        )
    return labels


def read_keys(entry: Entry) -> Labels | list[Labels] | dict[str, Labels]:
    """One column of labels; or several: a list, a 2-D .npy file, or under names of any choice."""
    if isinstance(entry.value, list) and any(map(_is_column, entry.value)):
        try:
            columns = list(map(_key_column, entry.items()))
        except FileError as error:
            raise FileError(
                f"{error} This list is read as columns; for values, write keys: {{name: [...]}}."
            ) from error
        _check_comparable(entry, columns)
        return columns
    names = [key.label() for key, _ in entry.pairs()] if isinstance(entry.value, dict) else None
    if names is None or {"file", "column"} & set(names):
        keys = _key_column(entry, has_rows=True)
        # Under a name, the few values of a small file are not suspected of being headings.
        return keys if isinstance(entry.value, list) or np.ndim(keys[:1]) > 1 else {"file": keys}
    columns = [_key_column(column) for _, column in entry.pairs()]
    if len(set(names)) < len(names):
        raise entry.error("two columns have the same name. Rename one.")
    _check_comparable(entry, columns)
    return dict(zip(names, columns, strict=True))


def read_integers(entry: Entry) -> list[int] | Array:
    """Whole numbers of at least 0."""
    column = _read(entry)
    return column.parse(_integer) if isinstance(column, _Cells) else _whole_if_possible(column)


def read_lengths(entry: Entry) -> list[int] | list[float] | Array:
    """Numbers of at least 0. 1.250 is a fraction only beside one that can be nothing else."""
    column = _read(entry)
    if not isinstance(column, _Cells):
        return _whole_if_possible(column)
    if any(not text.isdecimal() and scalars.is_fraction(text) for text in set(column.texts)):
        return column.parse(_length)
    return column.parse(_integer)


def read_weights(entry: Entry) -> list[float] | Array:
    """Numbers of at least 0. A plain 30 beside 70% has two readings, and is refused."""
    first: dict[bool, str] = {}  # by whether it is a percentage

    def weight(text: str) -> float:
        value, is_percentage = _float(text), scalars.is_percentage(text)
        if is_percentage or value >= 1:
            first.setdefault(is_percentage, text)
        if len(first) > 1:
            raise ValueError(
                f"stands beside {first[not is_percentage]}. Give all a % sign, or none"
            )
        return value

    column = _read(entry)
    return column.parse(weight) if isinstance(column, _Cells) else column


def _integer(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 19 else scalars.whole(text)


def _float(text: str) -> float:
    return float(text if _SIMPLE.fullmatch(text) else scalars.number(text))


def _length(text: str) -> float:
    if scalars.is_percentage(text):
        raise ValueError("is a percentage. Write a length")
    return _float(text)


def _zero_or_one(cell: Entry) -> int:
    return int(cell.flag()) if cell.text().isalpha() else cell.whole()


def _whole_if_possible(values: Array) -> Array:
    """numpy.loadtxt and many a pipeline make floats of whole numbers."""
    if values.dtype.kind != "f":
        return values
    are_whole = np.all((values == np.floor(values)) & (np.abs(values) < np.float64(2**53)))
    return values.astype(np.int64) if are_whole else values


def _is_column(item: object) -> bool:
    return isinstance(item, (list, dict)) or str(item).strip().lower().endswith(_ENDINGS)


def _is_file(entry: Entry, name: str) -> bool:
    return name.lower().endswith(_ENDINGS) and os.path.isfile(_path(entry, name))


def _key_column(entry: Entry, *, has_rows: bool = False) -> Labels:
    keys = read_labels(entry, has_rows=has_rows)
    if row := _row_among(keys, _NUMBERS) or _row_among(keys, _TABBED):
        warn(
            f"{entry.place}: {checks.show(row)} counts as one value, so its parts may repeat in a "
            "batch. Give each column by itself, as {file: ..., column: ...} of a table with "
            "headings, or name a 2-D .npy file. If it is one value, join its parts with _."
        )
    return keys


def _check_comparable(entry: Entry, columns: list[Labels]) -> None:
    """Refuse columns of keys in which the same value would not be found equal."""
    texts = [column for column in columns if isinstance(column, list) or column.dtype.kind == "U"]
    if 0 < len(texts) < len(columns):
        raise entry.error(
            "some columns are text and others come from .npy files of another type, so 7 in one "
            "would not clash with 7 in another. Give all of them in the same form."
        )
    beyond_ascii = ("".join(key for key in column if not key.isascii()) for column in texts)
    if len({is_utf8(letters) for letters in beyond_ascii if letters}) > 1:
        raise entry.error(
            "some columns are in UTF-8 and others are not, so a value in one would not clash with "
            "the same in another. Save all their files as UTF-8."
        )


def _row_among(labels: Labels, form: re.Pattern[str]) -> str | None:
    """A text of several cells, if all have this form but the first, which may be a heading."""
    row = None
    for text in dict.fromkeys(labels[1:]) if isinstance(labels, list) else ():
        if not (found := form.fullmatch(text)):
            return None
        row = row or (text if found["more"] else None)
    return row


def _path(entry: Entry, name: str) -> str:
    return os.path.join(os.path.dirname(entry.file), name.strip().replace("\\", "/"))


def _read(entry: Entry, *, has_rows: bool = False) -> _Cells | Array:
    """What an entry lists or names. With `has_rows`, a .npy file may have a row for each sample."""
    if isinstance(entry.value, list):
        items = entry.items()
        return _Cells([item.label() for item in items], lambda at: items[at].place)
    file, heading = entry, None
    if isinstance(entry.value, dict):
        fields = entry.fields(("file", "column"), ("file",))
        file, heading = fields["file"], fields["column"].label() if "column" in fields else None
    if not isinstance(file.value, str):
        raise file.error(f"expected a file's name or a list, and found {checks.show(file.value)}.")
    file.check_utf8()
    path = _path(entry, file.value)
    try:
        if not path.lower().endswith(".npy"):
            texts, lines = _read_text_file(path, heading, has_rows)
            return _Cells(texts, lambda at: f"{entry.place}: {path}, line {lines[at]}")
        if heading is not None:
            raise FileError(f"{path}: a .npy file has no columns. Leave column out.")
        return _read_array(path, has_rows)
    except FileError as error:
        raise entry.error(str(error)) from error


def _read_array(path: str, has_rows: bool) -> Array:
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


def _read_text_file(
    path: str, heading: str | None, has_rows: bool
) -> tuple[list[str], Sequence[int]]:
    """The values under a heading, or else one on each line; and their lines' numbers."""
    text = read_text(path, _MAX_BYTES)
    if heading is None and path.lower().endswith((".csv", ".tsv")):
        of_rows = " For a row of values a sample, name a .npy file from numpy.save."
        raise FileError(
            f"{path}: a table needs a heading to read under. Write {{file: ..., column: ...}}, "
            f"or end the name in .txt if each line is one value.{of_rows if has_rows else ''}"
        )
    if text.strip():
        values, lines = _lines(path, text) if heading is None else _column(path, text, heading)
        if values:
            return values, lines
    raise FileError(f"{path}: there are no values. Write one for each sample, a line each.")


def _lines(path: str, text: str) -> tuple[list[str], Sequence[int]]:
    # Empty lines at either end hold no sample. One in between may be a sample without its value.
    first = 1 + text.count("\n", 0, len(text) - len(text.lstrip()))
    lines = text.strip().split("\n")
    unquoted = {line: _unquoted(line.strip()) for line in set(lines)}
    values = [unquoted[line] for line in lines]
    if "" in values:
        raise FileError(
            f"{path}, line {first + values.index('')}: the line is empty, and would shift the "
            "samples after it. Fill or remove it."
        )
    return values, range(first, first + len(values))


def _unquoted(line: str) -> str:
    """A spreadsheet puts quotes around some of the values of a column that it saves as text."""
    is_quoted = len(line) > 1 and line[0] == line[-1] == '"'
    return line[1:-1].replace('""', '"').strip() if is_quoted else line


def _column(path: str, text: str, heading: str) -> tuple[list[str], Sequence[int]]:
    """The cells under a heading. Its row tells the delimiter, and rows above it are a title."""
    wanted = heading.casefold()
    widest: list[str] = []
    for delimiter in sorted(_DELIMITERS, key=text[:4096].count, reverse=True):
        rows = _rows(path, text, delimiter)
        for line, row in rows:
            names = [scalars.name(cell) for cell in row]
            found = [at for at, name in enumerate(names) if name.casefold() == wanted]
            if len(found) > 1:
                raise FileError(f"{path}: two columns are headed {heading!r}. Rename one.")
            if found:
                return _cells(path, rows, found[0], len(row))
            widest = max(widest, names, key=len)
            if line > _MAX_TITLE_LINES:
                break
    way_out = suggest(heading, map(printable, widest[:50]))
    if not is_utf8("".join([heading, *widest])):
        way_out += " Some of these are not UTF-8: save both files as UTF-8."
    raise FileError(f"{path}: no column is headed {printable(heading)!r}. {way_out}")


def _rows(path: str, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each row of a table, after the number of its line."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, row
    except csv.Error as error:
        raise FileError(f"{path}, line {reader.line_num}: {error}.") from error


def _cells(
    path: str, rows: Iterator[tuple[int, list[str]]], at: int, width: int
) -> tuple[list[str], Sequence[int]]:
    cells, lines, first_cell = [], [], ""
    for line, row in rows:
        if not any(map(str.strip, row)):
            continue
        if at >= len(row) or not row[at].strip() or any(row[width:]):
            problem = "has more cells than the heading" if any(row[width:]) else "has no value"
            raise FileError(f"{path}, line {line}: the row {problem}. Correct it.")
        cells.append(row[at].strip())
        lines.append(line)
        first_cell = row[0].strip()
    if first_cell.strip(" :").casefold() in _TOTALS and (at or cells.count(first_cell) == 1):
        raise FileError(
            f"{path}, line {lines[-1]}: {first_cell!r} looks like no sample. Remove the row."
        )
    return cells, lines

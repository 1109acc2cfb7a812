"""A value in a plan file, which knows its place and so can say where a mistake is."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections.abc import Callable, Collection
from fractions import Fraction
from typing import NamedTuple, TypeVar

from unisample import checks
from unisample.errors import suggest
from unisample.files import scalars
from unisample.files.text import SAVE_AS_UTF8, FileError, is_utf8, printable

_T = TypeVar("_T")
_FLAGS = {"true": True, "false": False, "yes": True, "no": False, "on": True, "off": False}
_FLAGS |= {"1": True, "0": False}
# Words that people bring from the Python API or from other tools, and that spelling won't find.
_MEANT = {
    "data": "size",
    "length": "size",
    "num_samples": "size",
    "type": "kind",
    "plan": "kind",
    "share": "weight",
    "ratio": "weight",
    "datasets": "sources",
}


class Entry(NamedTuple):
    """`value` stands in `file` at `key`, such as `sources[1].weight`."""

    file: str
    key: str
    value: object

    @property
    def place(self) -> str:
        """The file and the key, as a message begins."""
        return f"{self.file}: {printable(self.key)}" if self.key else self.file

    def error(self, problem: str) -> FileError:
        """The error for a mistake here."""
        return FileError(f"{self.place}: {problem}")

    def items(self) -> list[Entry]:
        """The entries of a list."""
        if not isinstance(self.value, list):
            raise self._not("a list")
        return [Entry(self.file, f"{self.key}[{n}]", value) for n, value in enumerate(self.value)]

    def pairs(self) -> list[tuple[Entry, Entry]]:
        """The keys and values of a mapping."""
        if not isinstance(self.value, dict):
            raise self._not("a mapping of keys to values")
        pairs = []
        for key, value in self.value.items():
            place = f"{self.key}.{key}" if self.key else str(key)
            pairs.append((Entry(self.file, place, key), Entry(self.file, place, value)))
        return pairs

    def fields(self, known: Collection[str], required: Collection[str] = ()) -> dict[str, Entry]:
        """The entries of a mapping with fixed keys. A null counts as not given."""
        fields: dict[str, Entry] = {}
        for key, value in self.pairs():
            name = key.text()
            if name not in known and name[:1].isdecimal() and value.value is None:
                raise self.error(
                    f"inside braces a comma ends a value, so {name} was cut from its number. "
                    "Put quotes around the number."
                )
            if name not in known:
                near = _MEANT[name] if _MEANT.get(name) in known else name.lower()
                raise key.error(f"the key {checks.show(name)} is unknown. {suggest(near, known)}")
            if name in fields:
                raise key.error("this key is given twice. Keep one.")
            if value.value is not None:
                fields[name] = value
        for name in required:
            if name not in fields:
                raise self.error(f"the key {name!r} is missing. Add it, with a value.")
        return fields

    def is_slip_for(self, name: str) -> bool:
        """Whether this key is a misspelling of another, or another tool's word for it."""
        text = self.text().lower()
        return _MEANT.get(text) == name or bool(difflib.get_close_matches(text, [name]))

    def check_utf8(self) -> None:
        """Refuse text in another encoding, whose letters could only be guessed."""
        if isinstance(self.value, str) and not is_utf8(self.value):
            raise self.error(f"{checks.show(printable(self.value))} is not UTF-8. {SAVE_AS_UTF8}.")

    def text(self) -> str:
        """A name, or the text of a number."""
        self.check_utf8()
        return self.label()

    def label(self) -> str:
        """Text that is only compared with other text, and so may be in any encoding."""
        if isinstance(self.value, bool):
            return str(self.value).lower()
        if isinstance(self.value, int) and abs(self.value) >= 10**100:
            raise self.error("the number is too large.")
        if not isinstance(self.value, (str, int)):
            raise self._not("a single number or name")
        return scalars.name(str(self.value))

    def choice(self, choices: Collection[str]) -> str:
        """One of a few names, in any case, with or without "_" or "-" between its words."""
        text = self.text()
        for choice in choices:
            if _folded(choice) == _folded(text):
                return choice
        raise self.error(f"{checks.show(text)} is unknown. {suggest(text, choices)}")

    def flag(self) -> bool:
        """True or false."""
        text = self.text().lower()
        if text not in _FLAGS:
            raise self.error(f"{checks.show(text)} is unknown. {suggest(text, ['true', 'false'])}")
        return _FLAGS[text]

    def whole(self) -> int:
        """A whole number of at least 0."""
        return self._parse(scalars.whole)

    def number(self) -> int | float | Fraction:
        """A number of at least 0, as Python would be given it: a fraction only if it must be."""
        exact = self._parse(scalars.number)
        if exact.denominator == 1:
            return int(exact)
        return float(exact) if Fraction(str(float(exact))) == exact else exact

    def _parse(self, parse: Callable[[str], _T]) -> _T:
        text = self.text()
        try:
            return parse(text)
        except ValueError as error:
            raise self.error(f"{checks.show(text)} {error}.") from None

    def _not(self, wanted: str) -> FileError:
        found = "nothing" if self.value is None else checks.show(self.value)
        return self.error(f"expected {wanted}, and found {found}.")


def _folded(text: str) -> str:
    return re.sub("[-_ ]", "", unicodedata.normalize("NFKC", text).lower())

"""Numbers and names as people type them. A ValueError says what is wrong with the text."""

from __future__ import annotations

import re
import unicodedata
from fractions import Fraction

_LONGEST = 100
_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?")
_THOUSANDS_OR_DECIMAL = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([ ,.'\u2019])\d{3}(\1\d{3})*(?P<rest>(?!\1)[.,]\d+)?")


def name(text: str) -> str:
    """Text without spaces around it, and with each accent in one form, as macOS has another."""
    # The second is the no-break space of Windows' code pages, which `read_text` leaves undecoded.
    spaced = text.replace("\xa0", " ").replace("\udca0", " ")
    return unicodedata.normalize("NFC", spaced.strip())


def number(text: str) -> Fraction:
    """The exact value of a number of at least 0.

    >>> [float(number(text)) for text in ("1e3", "1_000", "70%", "1/4", "0,5")]
    [1000.0, 1000.0, 0.7, 0.25, 0.5]
    """
    plain = _plain(text)
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", plain):
        raise _ambiguous(plain)
    if plain.endswith("%"):
        return _decimal(plain[:-1].rstrip()) / 100
    above, slash, below = plain.partition("/")
    divisor = _decimal(below.strip()) if slash else 1
    if not divisor:
        raise ValueError("divides by 0")
    value = _decimal(above.strip()) / divisor
    if value > 10**300:
        raise ValueError("is too large")
    return value


def is_percentage(text: str) -> bool:
    """Whether a number has a percent sign, of either width."""
    return text.endswith(("%", "\uff05"))


def is_fraction(text: str) -> bool:
    """Whether this is a number that is not whole, however it is read.

    >>> [is_fraction(text) for text in ("2.5", "0.250", "1.250", "2.0", "50%", "a")]
    [True, True, False, False, False, False]
    """
    try:
        is_ambiguous = _THOUSANDS_OR_DECIMAL.fullmatch(_plain(text))
        return not is_ambiguous and not is_percentage(text) and number(text).denominator != 1
    except ValueError:
        return False


def whole(text: str) -> int:
    """A whole number of at least 0.

    >>> [whole(text) for text in ("1.5e6", "1_000", "12,500", "64.0")]
    [1500000, 1000, 12500, 64]
    """
    plain = _plain(text)
    if _THOUSANDS_OR_DECIMAL.fullmatch(plain):
        raise _ambiguous(plain)
    value = _decimal(plain)
    if value.denominator != 1:
        raise ValueError("is not a whole number")
    if value >= 2**64:
        raise ValueError("is too large")
    return int(value)


def _plain(text: str) -> str:
    if len(text) > _LONGEST:
        raise ValueError("is too long for a number")
    # Full-width digits and no-break spaces become the usual ones. So would 10², wrongly.
    plain = "".join(
        c if unicodedata.category(c) == "No" else unicodedata.normalize("NFKC", c) for c in text
    )
    return re.sub(r"(?<=\d)_(?=\d)", "", plain.strip().replace("\u2212", "-"))


def _decimal(text: str) -> Fraction:
    grouped = _GROUPED.fullmatch(text)
    if grouped and not _DECIMAL.fullmatch(text):
        text = text.replace(grouped[1], "")
    text = text.replace(",", ".")
    if not _DECIMAL.fullmatch(text):
        raise ValueError("is not a number. Write one like 1000, 1_000 or 1e3")
    value = Fraction(text)
    if value < 0:
        raise ValueError("is negative. Write a number of at least 0")
    if value > 10**300:
        raise ValueError("is too large")
    return value


def _ambiguous(text: str) -> ValueError:
    thousands, decimal = re.sub("[.,]", "", text), float(text.replace(",", "."))
    return ValueError(f"may mean {thousands} or {decimal:g}. Write one of those")

from fractions import Fraction

import pytest

from unisample.files import scalars


@pytest.mark.parametrize(
    "text",
    [
        *("1000000", "1e6", "1E+06", "1.0e6", "1_000_000", "1,000,000", "1.000.000", "+1000000"),
        *("1 000 000", "1\u202f000\u202f000", "1'000'000", "01000000", "1000000.0", "\uff11e6"),
    ],
)
def test_a_million(text):
    assert scalars.whole(text) == scalars.number(text) == 10**6


@pytest.mark.parametrize("text", ["0.7", ".7", "0,7", "70%", "70 %", "7e-1", "7/10", "0,700"])
def test_seven_tenths(text):
    assert scalars.number(text) == Fraction(7, 10)


@pytest.mark.parametrize(
    ("parse", "text", "problem"),
    [
        (scalars.number, "1,500", "1500 or 1.5"),
        (scalars.whole, "120.000", "120000 or 120"),
        (scalars.whole, "2.5", "not a whole number"),
        (scalars.whole, "70%", "not a number"),
        (scalars.whole, "10²", "not a number"),
        (scalars.whole, "1e999999999", "not a number"),
        (scalars.whole, "1e30", "too large"),
        (scalars.number, "1e999", "too large"),
        (scalars.number, "-1", "negative"),
        (scalars.number, "1/0", "divides by 0"),
        (scalars.number, "nan", "not a number"),
        (scalars.number, "1:30", "not a number"),
        (scalars.number, "9" * 5000, "too long"),
    ],
    ids=lambda value: str(getattr(value, "__name__", value))[:12],
)
def test_nothing_is_guessed(parse, text, problem):
    with pytest.raises(ValueError, match=problem):
        parse(text)

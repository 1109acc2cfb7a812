"""Weights as people type them, turned into integers in the same proportion."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from decimal import ROUND_HALF_EVEN, Context, Decimal
from fractions import Fraction
from typing import SupportsFloat

import numpy as np

# The largest sum of weights that `Shares` can split in 64-bit arithmetic, with room to round up.
_MOST = 2**60


def whole_weights(weights: Sequence[SupportsFloat], temperature: float = 1.0) -> tuple[int, ...]:
    """The smallest integers in proportion to `weights ** (1 / temperature)`.

    A float counts as the decimal that it prints as, and proportions that are simple fractions but
    for rounding count as those. Weights too fine for 60 bits are rounded up, so none becomes 0.

    >>> whole_weights([0.7, 0.2, 0.1])
    (7, 2, 1)
    >>> whole_weights([100, 400], temperature=2)
    (1, 2)
    """
    whole = _in_lowest_terms([as_typed(weight) for weight in weights])
    if temperature != 1:
        whole = _in_lowest_terms(_temper(whole, temperature))
    if sum(whole) > 10**12:
        whole = min(whole, _simplified(whole), key=sum)
    total = sum(whole)
    return tuple(-(-w * _MOST // total) for w in whole) if total > _MOST else tuple(whole)


def as_typed(weight: SupportsFloat) -> Fraction:
    """A number as the decimal that it prints as."""
    if isinstance(weight, numbers.Rational):
        return Fraction(int(weight.numerator), int(weight.denominator))
    # `str` of a NumPy float would follow the caller's print options.
    if isinstance(weight, np.floating):
        return Fraction(np.format_float_scientific(weight, trim="0"))
    return Fraction(str(weight))


def _in_lowest_terms(weights: Sequence[Fraction | int]) -> list[int]:
    scale = math.lcm(*(weight.denominator for weight in weights))
    whole = [weight.numerator * (scale // weight.denominator) for weight in weights]
    common = math.gcd(*whole)
    return [weight // common for weight in whole]


def _simplified(weights: list[int]) -> list[int]:
    """1/6 and 5/6 as 1 and 5, if every weight is that near to a simple part of the largest."""
    largest, simple = max(weights), []
    for weight in weights:
        exact = Fraction(weight, largest)
        simple.append(exact.limit_denominator(10**5))
        if abs(simple[-1] - exact) * 10**15 > exact:
            return weights
    return _in_lowest_terms(simple)


def _temper(weights: list[int], temperature: float) -> list[int]:
    # A float power differs between C libraries in its last digit; a decimal one does not.
    context = Context(prec=30, rounding=ROUND_HALF_EVEN, Emin=-999_999, Emax=999_999, traps=[])
    exponent, largest = context.divide(1, Decimal(repr(temperature))), max(weights)
    powers = (context.power(context.divide(w, largest), exponent) for w in weights)
    scaled = (int(context.to_integral_value(context.scaleb(p, 24))) for p in powers)
    return [max(s, 1) if w else 0 for s, w in zip(scaled, weights, strict=True)]

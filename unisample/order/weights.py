"""Weights as people type them, turned into integers in the same proportion."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from typing import Any

# The largest sum of weights that `Shares` can split in 64-bit arithmetic, with room to round up.
_MOST = 2**60


def whole_weights(weights: Sequence[Any], temperature: float = 1.0) -> tuple[int, ...]:
    """The smallest integers in proportion to `weights ** (1 / temperature)`.

    A float counts as the decimal that it prints as. Weights too fine for 60 bits are rounded up
    there, so none becomes 0.

    >>> whole_weights([0.7, 0.2, 0.1])
    (7, 2, 1)
    >>> whole_weights([100, 400], temperature=2)
    (1, 2)
    """
    from fractions import Fraction

    exact = [
        Fraction(int(w.numerator), int(w.denominator))
        if isinstance(w, numbers.Rational)
        else Fraction(str(w))
        for w in weights
    ]
    scale = math.lcm(*(w.denominator for w in exact))
    whole = [int(w * scale) for w in exact]
    if temperature != 1:
        whole = _temper(whole, temperature)
    common = math.gcd(*whole)
    total = sum(whole) // common
    if total > _MOST:
        return tuple(-(-(w // common) * _MOST // total) for w in whole)
    return tuple(w // common for w in whole)


def _temper(weights: list[int], temperature: float) -> list[int]:
    # A float power differs between C libraries in its last digit; a decimal one does not.
    from decimal import ROUND_HALF_EVEN, Context, Decimal

    context = Context(prec=30, rounding=ROUND_HALF_EVEN, Emin=-999_999, Emax=999_999, traps=[])
    exponent, largest = context.divide(1, Decimal(repr(temperature))), max(weights)
    powers = (context.power(context.divide(w, largest), exponent) for w in weights)
    scaled = (int(context.to_integral_value(context.scaleb(p, 18))) for p in powers)
    return [max(s, 1) if w else 0 for s, w in zip(scaled, weights, strict=True)]

"""Whether the weights of packed sources are their shares of the tokens."""

from __future__ import annotations

from collections.abc import Sequence

from unisample import checks
from unisample.data.packed import Packed
from unisample.data.views import parts_of
from unisample.data.windows import Windows
from unisample.errors import warn
from unisample.plans.mixing.spec import MixSpec

_MOST_OFF = 0.01
# The fill of fewer rows than this is chance.
_FEWEST_ROWS = 16


def warn_of_uneven_fills(spec: MixSpec) -> None:
    """Weights count rows, so a source of emptier rows gives fewer tokens than its weight says."""
    if spec.until == "each_once" or spec.sources[0].weight is None:
        return  # no shares were asked for
    found = {n: _fill(source.data) for n, source in enumerate(spec.sources)}
    fills = {n: fill for n, fill in found.items() if fill}
    for weights in spec.schedule.values():
        drawn = [n for n in fills if weights[n]]
        total = sum(weights[n] for n in drawn)
        asked = [weights[n] / total for n in drawn]
        given = _shares(asked, [fills[n] for n in drawn])
        lasting = _shares(asked, [_lasting(fills[n], spec.sources[n].data) for n in drawn])
        if min(_gap(asked, given), _gap(asked, lasting)) > _MOST_OFF:
            at = max(range(len(drawn)), key=lambda at: asked[at] - given[at])
            warn(
                f"The rows of Mix {spec.label(drawn[at])} are {100 * fills[drawn[at]]:.1f} % full, "
                f"so it gives {100 * given[at]:.1f} % of the packed sources' tokens where its "
                f"weight says {100 * asked[at]:.1f} %. Fill its rows: pack it with split=True, and "
                "without blocks or with blocks that each make many rows."
            )
            return


def _fill(data: object) -> float | None:
    """None unless all of it is packed rows. A subset is taken to be as full as the whole."""
    if isinstance(data, (Packed, Windows)):
        return data.fill
    filled, rows = 0.0, 0
    for part in parts_of(data):
        if (fill := _fill(part)) is None:
            return None
        filled, rows = filled + fill * checks.length(part), rows + checks.length(part)
    return filled / rows if rows else None


def _lasting(fill: float, data: object) -> float:
    """The fill without what any small source has, such as a last row that is nearly empty."""
    rows = checks.length(data)
    return 1.0 if rows < _FEWEST_ROWS else min(1.0, fill * rows / (rows - 1))


def _shares(asked: Sequence[float], fills: Sequence[float]) -> list[float]:
    tokens = [share * fill for share, fill in zip(asked, fills, strict=True)]
    total = sum(tokens)
    return [own / total for own in tokens]


def _gap(asked: Sequence[float], given: Sequence[float]) -> float:
    """The share of all tokens that comes from other sources than it should."""
    return sum(abs(a - b) for a, b in zip(asked, given, strict=True)) / 2

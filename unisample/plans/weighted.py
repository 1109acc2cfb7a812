"""Samples drawn by weight, and the weights that balance their labels."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Floats, Ints
from unisample.data.labels import Labels, label_values, number_labels
from unisample.errors import InvalidValueError, warn
from unisample.order import hashing
from unisample.order.indexing import stable_order, starts_of
from unisample.plans.plan import MOST_SUBSTITUTES, SamplePlan
from unisample.protocols import Array

# Tables are built in pieces that stay in the processor's cache.
_PIECE = 2**15
# The least positive weight, beside a largest of 1. Sums and quotients of it stay normal numbers.
_LEAST = 2.0**-900
_LEAST_NORMAL = {"f": 2.0**-126, "d": 2.0**-1022}
# The rounds that balance samples with several labels.
_ROUNDS = 40
# A label that comes often enough beside others keeps this much of its own turns, or the samples
# that have no other would never be drawn.
_KEPT = 0.1
# The least positive weight of a label, beside a largest of 1, so that products stay normal numbers.
_LEAST_OF_A_LABEL = 2.0**-300
_OF_NONE = "None is the label of the rows of zeros, which have no other. "


class Weighted(SamplePlan):
    """Samples drawn at random, each in proportion to its weight.

    Args:
        weights: a number of at least 0 for each sample.
        batch_size: samples in a batch, on each rank.
        num_samples: draws in an epoch, over all ranks. By default one for each sample, or
            without replacement, one for each of positive weight.
        replacement: whether a sample may be drawn again in an epoch.
        drop_last: whether to leave out a short last batch.
        seed: picks the draws.

    >>> set(Weighted([0, 1, 0, 3], batch_size=50, num_samples=50).batch(0).tolist())
    {1, 3}
    """

    _stored_name = "Weighted"
    _labels: Ints | None = None  # of a balanced one

    def __init__(
        self,
        weights: Iterable[float],
        batch_size: int,
        *,
        num_samples: float | None = None,
        replacement: bool = True,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        self.weights = _scaled(weights)
        self.replacement = checks.flag("replacement", replacement)
        most = len(self.weights) if replacement else int(np.count_nonzero(self.weights))
        self.num_samples = checks.count(
            "num_samples", most if num_samples is None else num_samples, 1
        )
        if not replacement and self.num_samples > most:
            raise InvalidValueError(
                f"num_samples={num_samples} is more than the {most} samples of positive weight. "
                "Lower it, or pass replacement=True."
            )
        super().__init__(
            len(self.weights), batch_size, seed, stream_length=self.num_samples, drop_last=drop_last
        )

    @classmethod
    def balanced(
        cls,
        labels: Iterable[Hashable | Iterable[float]],
        batch_size: int,
        *,
        label_weights: Mapping[Any, float] | None = None,
        num_samples: float | None = None,
        replacement: bool = True,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> Weighted:
        """Every label equally often, however many samples it has, or as `label_weights` says.

        `labels` has one label for each sample, or is a multi-hot array: a row of 0 and 1 for each
        sample, whose labels are the numbers of the columns. A row of zeros has the label None.
        What is balanced is how many of the drawn samples have each label. Only a label that the
        others' samples bring along too often comes up more than that.

        The samples that have only such a label are drawn less, but never left out. A label of
        weight 0 is never a reason to draw a sample, and still comes along with others. The shape
        `(N, 1)` is one label a sample.

        >>> Weighted.balanced(np.array([[1, 0], [1, 0], [0, 1]]), 2).weights.tolist()
        [0.5, 0.5, 1.0]
        """
        values = per_sample.column_or_rows("labels", labels)
        if isinstance(values, np.ndarray) and values.ndim == 2:
            weights, numbers = _balance_multi_hot(values, label_weights)
        else:
            weights, numbers = _balance_single(values, label_weights)
        if not checks.flag("replacement", replacement) and num_samples is None:
            raise InvalidValueError(
                "Without replacement, a whole epoch draws every sample once, and balances nothing. "
                "Pass a smaller num_samples, or replacement=True."
            )
        plan = cls(
            weights,
            batch_size,
            num_samples=num_samples,
            replacement=replacement,
            drop_last=drop_last,
            seed=seed,
        )
        plan._labels = numbers
        return plan

    def samples(self, positions: Ints, epoch: int) -> Ints:
        if not self.replacement:
            return self.cached("order", lambda: self._order(epoch), epoch)[positions]
        ends, guide = self.cached("table", self._table)
        points = hashing.uniform(self.key("draws", epoch), positions)
        points *= ends[-1]
        # This is np.searchsorted(ends, points): the guide says where in `ends` to begin.
        found = guide.take(points.astype(np.int64)).astype(np.int64)
        behind = np.flatnonzero(ends.take(found) < points)
        for _ in range(6):
            found[behind] = further = found[behind] + 1
            behind = behind[ends.take(further) < points[behind]]
        found[behind] = np.searchsorted(ends, points[behind])
        return found

    def substitutes(self, index: int, batch: Sequence[int], epoch: int) -> Iterable[int]:
        labels = [] if self._labels is None else [self._labels == self._labels[index]]
        for members in map(np.flatnonzero, [*labels, self.weights]):
            yield from self._race(
                members, self.key("substitutes", index), MOST_SUBSTITUTES
            ).tolist()

    def settings(self) -> dict[str, object]:
        return {
            "weights": self.weights,
            "num_samples": self.num_samples,
            "replacement": self.replacement,
            "drop_last": self.drop_last,
        }

    def _table(self) -> tuple[Floats, Array]:
        """The running sum of the weights, scaled to end at `size`, and a guide into it.

        `guide[c]` is how many of the sums lie below c.
        """
        ends = np.cumsum(self.weights)
        ends *= self.size / ends[-1]
        narrow = np.int32 if self.size < 2**31 else np.int64
        guide: Array = np.zeros(self.size + 2, dtype=narrow)
        for start in range(0, self.size, _PIECE):
            cells = ends[start : start + _PIECE].astype(np.int64)
            counts = np.bincount(cells - cells[0])
            guide[cells[0] + 1 : cells[-1] + 2] += counts.astype(guide.dtype)
        return ends, np.cumsum(guide, out=guide)

    def _order(self, epoch: int) -> Ints:
        return self._race(np.flatnonzero(self.weights), self.key("race", epoch), self.num_samples)

    def _race(self, samples: Array, key: int, count: int) -> Ints:
        """Each sample waits an exponential time at the rate of its weight; the earliest win."""
        runners = samples.astype(np.int64, copy=False)
        times = np.empty(len(runners))
        for start in range(0, len(runners), _PIECE):
            some = runners[start : start + _PIECE]
            waits = hashing.exponential(key, some)
            times[start : start + _PIECE] = waits / self.weights[some]
        # Positive floats sort as their bits do. The last bits make room for the index.
        keys = times.view(np.int64)
        keys >>= len(runners).bit_length()
        return runners.take(stable_order(keys)[:count])


def _scaled(weights: Iterable[float]) -> Floats:
    """A read-only copy of the weights, with the largest at 1 so that no sum overflows."""
    array = per_sample.numbers("weights", weights)
    largest = array.max(initial=0)
    if not (array.min(initial=0) >= 0 and largest < np.inf):
        at = int(np.flatnonzero(~((array >= 0) & (array < np.inf)))[0])
        checks.weight(f"weights[{at}]", array[at])
    # Jittor makes the processor take subnormal numbers for 0, so none may decide a batch.
    positive = array >= _LEAST_NORMAL[array.dtype.char] if array.dtype.char in "fd" else array > 0
    if not positive.any():
        raise InvalidValueError(
            f"weights has {len(array)} values and none above 0. Give some a positive weight."
        )
    scaled: Floats = np.divide(array, float(largest), dtype=np.float64)
    np.maximum(scaled, _LEAST, out=scaled)
    scaled *= positive
    scaled.flags.writeable = False
    return scaled


def _balance_single(
    labels: Iterable[Hashable], label_weights: Mapping[Any, float] | None
) -> tuple[Floats, Ints]:
    """Each sample's weight and the number of its label, where it has one."""
    numbered = number_labels("labels", labels)
    wanted = (
        1.0 if label_weights is None else label_values("label_weights", label_weights, numbered)
    )
    return (wanted / numbered.sizes())[numbered.numbers], numbered.numbers


def _balance_multi_hot(
    multi_hot: Array, label_weights: Mapping[Any, float] | None
) -> tuple[Floats, Ints]:
    """Weights under which each label is in as many draws as its weight says, or can't be in fewer.

    A sample's weight is the sum of a part for each of its labels. Parts of 1 / size would favour
    the labels that come with others, so each round scales a part by wanted over given. That leads
    to the most even weights which give every label at least its due.

    Beside each sample's weight comes the number of the label that gives it most of that.
    """
    samples, labels = _marks(multi_hot)
    _check_way_round(*multi_hot.shape)
    numbers, sizes = labels.numbers, labels.sizes()
    wanted = np.ones(len(sizes))
    if label_weights is not None:
        wanted = label_values("label_weights", label_weights, labels, of_none=_OF_NONE)
        wanted = np.maximum(wanted / wanted.max(), _LEAST_OF_A_LABEL) * (wanted > 0)
    parts = alone = wanted / sizes
    for _ in range(_ROUNDS):
        # bincount adds in the order of its input, so alike on every machine.
        given = np.bincount(numbers, np.bincount(samples, parts[numbers])[samples])
        parts = np.maximum(parts * wanted / np.where(wanted > 0, given, 1), _KEPT * alone)
    rising = np.argsort(parts, kind="stable")
    ranks = np.maximum.reduceat(np.argsort(rising)[numbers], starts_of(np.bincount(samples)))
    return np.bincount(samples, parts[numbers]).astype(np.float64), rising[ranks]


def label_names(multi_hot: Array) -> list[Hashable]:
    """The labels that some sample has: columns by their numbers, and None for a row of zeros."""
    return _marks(multi_hot)[1].names


def _check_way_round(count: int, width: int) -> None:
    """Only a warning, since some data does have more labels than samples."""
    if width > count:
        warn(
            f"labels has the shape {(count, width)}, which counts as {count:,} samples with "
            f"{width:,} labels and looks the wrong way round. If it has a column for each sample, "
            "pass its transpose."
        )


def _marks(multi_hot: Array) -> tuple[Ints, Labels]:
    """The sample and the label of each 1, by sample. A row without one has the label None."""
    count, width = multi_hot.shape
    if not count or not width:
        raise InvalidValueError(
            f"labels has the shape {multi_hot.shape}. Pass a row for each sample, with a column "
            "for each label."
        )
    rows, columns = np.nonzero(multi_hot)
    if (is_bad := multi_hot[rows, columns] != 1).any():
        row, column = rows[is_bad.argmax()], columns[is_bad.argmax()]
        raise InvalidValueError(
            f"labels[{row}][{column}]={checks.show(multi_hot[row, column])} is not 0 or 1. "
            f"{per_sample.TO_MULTI_HOT} A tuple counts as one label."
        )
    bare = np.flatnonzero(np.bincount(rows, minlength=count) == 0)
    places = rows.searchsorted(bare)
    rows, columns = np.insert(rows, places, bare), np.insert(columns, places, width)
    is_used = np.bincount(columns) > 0
    names = [None if column == width else column for column in np.flatnonzero(is_used).tolist()]
    return rows, Labels((np.cumsum(is_used, dtype=np.int64) - 1)[columns], names)

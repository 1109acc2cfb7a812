"""`RASampler`: repeated augmentation."""

from __future__ import annotations

import functools
from collections.abc import Sized

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.compat.ordered import Order, Ordered
from unisample.compat.paddle.samplers import DistributedBatchSampler, paddle_shuffled
from unisample.compat.paddleclas.base import ClasSampler, Options
from unisample.compat.ranks import RankPlan
from unisample.errors import InvalidValueError
from unisample.world import World

_EPOCH_MULTIPLE = 256


class RASampler(ClasSampler, DistributedBatchSampler):
    """Each sample `num_repeats` times in a row, dealt over the ranks, in the original's order.

    An epoch is cut to a multiple of 256 samples, so a smaller dataset is an error.
    """

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
        num_repeats: int = 3,
        *,
        seed: int = 0,
        backend: str | None = None,
    ) -> None:
        options = Options(seed, backend=backend).completed().overruled_by(rank, num_replicas)
        size = checks.size_of("dataset", dataset)
        if size < _EPOCH_MULTIPLE:
            raise InvalidValueError(
                f"RASampler cuts an epoch to a multiple of {_EPOCH_MULTIPLE} samples, which leaves "
                f"none of {size}. Use a larger dataset, or the plan Repeated."
            )
        shuffle = checks.flag("shuffle", shuffle)
        repeats = checks.integer("num_repeats", num_repeats, 1)
        planner = functools.partial(
            _plan, size, batch_size, shuffle, drop_last, repeats, options.seed
        )
        self._draw(planner, options, dataset=dataset, num_repeats=num_repeats)


def _plan(
    size: int,
    batch_size: int,
    shuffle: bool,
    drop_last: bool,
    repeats: int,
    seed: int,
    world: World,
) -> RankPlan:
    order = RepeatedAugment(size, world.size, shuffle, repeats, seed)
    return RankPlan(Ordered(order, batch_size, drop_last), world)


class RepeatedAugment(Order):
    """Each sample several times in a row, cut off after about as many as the dataset has."""

    _stored_name = "RepeatedAugment"

    def __init__(self, size: int, replicas: int, shuffle: bool, repeats: int, seed: int) -> None:
        length = size - size % _EPOCH_MULTIPLE
        super().__init__(size, length - length % replicas, replicas, seed)
        self._shuffle, self._repeats = shuffle, repeats

    def indices(self, epoch: int) -> Ints:
        indices = np.arange(self.size, dtype=np.int64)
        indices = paddle_shuffled(indices, epoch) if self._shuffle else indices
        return indices[np.arange(self.total) // self._repeats]

    def settings(self) -> dict[str, object]:
        return {**super().settings(), "shuffle": self._shuffle, "num_repeats": self._repeats}

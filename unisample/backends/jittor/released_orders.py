"""The samplers' orders before 0.2.0, so that a state from then can finish its epoch."""

from __future__ import annotations

import copy
import itertools
import random
from collections.abc import Iterator
from typing import Any

import jittor as jt
import numpy as np

from unisample import checks
from unisample.order import hashing
from unisample.order.permutation import permute
from unisample.plans.weighted import Weighted
from unisample.torch_api import samplers
from unisample.torch_api.generator import Drawing

# How many loops a run may have begun beyond its epochs, as peeks.
_MOST_PEEKS = 16


def released_orders(sampler: object, epoch: int) -> Iterator[list[Any]] | None:
    """The likeliest comes first. The state's digest tells which it was."""
    if isinstance(sampler, samplers.DistributedSampler) and sampler.shuffle:
        size, key = checks.length(sampler.dataset), hashing.key("shuffle", sampler.seed, epoch)
        places = np.arange(sampler.num_samples) * sampler.num_replicas + sampler.rank
        return iter([permute(places % size, size, key).tolist()])
    if not isinstance(sampler, Drawing):
        return None
    seeds = list(itertools.islice(_seeds(sampler.generator), 2 * epoch + _MOST_PEEKS))
    return (_order(sampler, seed) for seed in (seeds[epoch], *seeds))


def _seeds(generator: Any) -> Iterator[int]:
    """Each loop took one."""
    if generator is None:
        return (hashing.key("unseeded", jt.get_seed() % 2**32, n) for n in itertools.count())
    if hasattr(generator, "initial_seed"):
        return (hashing.key("draw", generator.initial_seed(), n) for n in itertools.count(1))
    own = copy.deepcopy(generator)
    if isinstance(own, random.Random):
        return (own.getrandbits(64) for _ in itertools.count())
    return (int.from_bytes(own.bytes(8), "little") for _ in itertools.count())


def _order(sampler: Any, seed: int) -> list[Any]:
    count = len(sampler)
    places = np.arange(count, dtype=np.int64)
    if isinstance(sampler, samplers.SubsetRandomSampler):
        return [sampler.indices[at] for at in permute(places, count, hashing.key(seed)).tolist()]
    if isinstance(sampler, samplers.WeightedRandomSampler):
        weights, again = sampler.weights, sampler.replacement
        plan = Weighted(weights, 1, num_samples=count, replacement=again, seed=seed)
        return list(plan.samples(places, 0).tolist())
    size = checks.length(sampler.data_source)
    if sampler.replacement:
        return list((hashing.extend_all(seed, places) % np.uint64(size)).tolist())
    return list(permute(places % size, size, hashing.extend_all(seed, places // size)).tolist())

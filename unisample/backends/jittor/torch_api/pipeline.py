"""What a `DataLoader`'s options come down to: its samplers, its reading ahead and its ranks."""

from __future__ import annotations

from typing import Any

from unisample.backends.jittor.torch_api import samplers
from unisample.backends.jittor.torch_api.datasets import is_iterable_dataset
from unisample.backends.jittor.torch_api.options import Options
from unisample.errors import InvalidValueError
from unisample.world import ALONE, World
from unisample.world.groups import jittor_group


def make_samplers(options: Options) -> tuple[Any, Any]:
    """The sampler and the batch sampler: those given, or those that torch would make."""
    if is_iterable_dataset(options.dataset):
        return None, None
    sampler, batch_sampler = options.sampler, options.batch_sampler
    if sampler is None:
        source = options.dataset if options.total_len is None else range(options.total_len)
        if options.shuffle:
            sampler = samplers.RandomSampler(source, generator=options.generator)
        elif batch_sampler is None or hasattr(source, "__len__"):
            sampler = samplers.SequentialSampler(source)
    if batch_sampler is None and options.batch_size is not None:
        batch_sampler = samplers.BatchSampler(sampler, options.batch_size, options.drop_last)
    return sampler, batch_sampler


def may_read_ahead(options: Options) -> bool:
    """Whether workers could read further than `prefetch_factor` without it showing.

    It would show to a stream that waits for the loop, a sampler of the user's, or a limit that the
    user has set.
    """
    return (
        not is_iterable_dataset(options.dataset)
        and options.sampler is options.batch_sampler is None
        and (options.timeout, options.prefetch_factor) == (0, 2)
    )


def sharing_world(options: Options) -> World:
    """The ranks that a loader divides its batches among."""
    is_sharded = options.batch_sampler is not None or samplers.is_distributed(options.sampler)
    return ALONE if is_sharded or not options.shard else jittor_group() or ALONE


def most_batches(options: Options, length: int) -> int:
    """The most batches that a stream of `length` samples can make."""
    step = options.batch_size or sharing_world(options).size
    if options.drop_last:
        return length // step
    # Each worker may end on a batch of one sample.
    short = min(length, max(options.num_workers, 1))
    return short + (length - short) // step


def rank_batch_size(options: Options, world: World) -> int | None:
    """One rank's part of the global batch size."""
    if options.batch_size is None:
        return None
    each, left = divmod(options.batch_size, world.size)
    if left:
        raise InvalidValueError(
            f"batch_size={options.batch_size} is the global size under MPI, and {world.size} "
            f"ranks do not divide it. Pass a multiple such as {(each + 1) * world.size}, or a "
            "DistributedSampler, with which batch_size is per rank."
        )
    return each

"""What is known of Hugging Face's streams and of WebDataset. Neither is imported.

Hugging Face's tell none of this in public, so `_ex_iterable` and `_distributed` are read.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np


class Fault(NamedTuple):
    """What is wrong with a source, and the way out."""

    what: str
    fix: str


def wants_epoch(source: Any) -> bool:
    """Whether to call `set_epoch`. It would shuffle the files of a Hugging Face stream in order."""
    if stages := list(_stages(source)):
        return any(map(_generator, stages))
    return callable(getattr(source, "set_epoch", None))


def forgets_buffer(source: Any) -> bool:
    """Whether its own state is known to leave out items that it has read ahead."""
    return any(type(stage).__name__.startswith("BufferShuffled") for stage in _stages(source))


def fault_on_ranks(source: Any) -> Fault | None:
    """Why ranks that each read this source are known not to get the same items."""
    if getattr(getattr(source, "_distributed", None), "world_size", 1) > 1:
        return Fault(
            "went through split_dataset_by_node",
            "Pass the whole dataset, or a callable that returns "
            "split_dataset_by_node(dataset, shard.number, shard.total).",
        )
    pipeline = getattr(source, "pipeline", None)
    names = [getattr(stage, "__name__", "") for stage in pipeline] if type(pipeline) is list else []
    if "split_by_node" in names:
        return Fault(
            "has split_by_node in its pipeline",
            "Pass nodesplitter=None to it, in a callable that picks the files by shard.split.",
        )
    for generator in filter(None, map(_generator, _stages(source))):
        entropy = getattr(generator.bit_generator.seed_seq, "entropy", None)
        # NumPy draws 128 bits where it gets no seed. Before version 2, it does for a copy too.
        if isinstance(entropy, int) and entropy >> 96 and not np.__version__.startswith("1."):
            return Fault("is shuffled without a seed", "Pass one, as in shuffle(seed=0).")
    return None


def _stages(source: Any) -> Iterator[Any]:
    pending = [getattr(source, "_ex_iterable", None)]
    while pending:
        if (stage := pending.pop()) is not None:
            yield stage
            pending += [getattr(stage, "ex_iterable", None), *getattr(stage, "ex_iterables", ())]


def _generator(stage: Any) -> np.random.Generator | None:
    generator = getattr(stage, "generator", None)
    return generator if isinstance(generator, np.random.Generator) else None

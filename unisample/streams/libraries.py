"""What is known of Hugging Face's streams and of WebDataset. Neither is imported.

Hugging Face's tell none of this in public, so `_ex_iterable` and `_distributed` are read.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from unisample.data.digest import digest
from unisample.protocols import has_epochs
from unisample.streams.shard import Shard

# A step of either library's pipeline, whose classes are private.
_Stage = Any
# The steps of Hugging Face's that give the same rows for each file alone as for all together.
_FILE_BY_FILE = {
    *("", "Arrow", "RebatchedArrow", "SelectColumns", "Mapped", "Filtered", "Formatted"),
    *("InterleavedShards", "BufferShuffled", "VerticallyConcatenatedMultiSources"),
}


class Fault(NamedTuple):
    """What is wrong with a source, and the way out."""

    what: str
    fix: str


def wants_epoch(source: object) -> bool:
    """Whether to call `set_epoch`.

    On a Hugging Face stream it shuffles the files even if nothing else does. It also changes which
    rows a `skip` or `take` after a shuffle means, and so would mix training and validation rows.
    """
    if not (stages := _pipeline(source)):
        return has_epochs(source) or bool(_counting_stages(source))
    return any(map(_is_shuffle, stages)) and not any(map(_cuts_a_shuffle, stages))


def set_epoch(source: object, epoch: int) -> None:
    """Tell a copy of a source. WebDataset's `detshuffle` has a count in place of the call."""
    for stage in _counting_stages(source):
        stage.epoch += epoch
    if has_epochs(source):
        source.set_epoch(epoch)


def misses_epoch(source: object) -> bool:
    """Whether it has a shuffle that would need the `set_epoch` which it can't be given."""
    stages = _pipeline(source)
    return any(any(map(_cuts_a_shuffle, _stages(stage))) for stage in filter(_is_shuffle, stages))


def shuffle_seed(source: object) -> tuple[int, bool] | None:
    """A digest of all that a shuffle follows, and whether all parts must have the same.

    They must under `split_dataset_by_node`, which takes its share after any shuffle.
    """
    shuffles = list(filter(_is_shuffle, _pipeline(source)))
    if not shuffles:
        return None
    states = [stage.generator.bit_generator.state for stage in shuffles]
    return digest(repr([states, getattr(source, "epoch", None)])), _is_split(source)


def forgets_buffer(source: object) -> bool:
    """Whether its own state is known to leave out items that it has read ahead."""
    return any(map(_is_shuffle, _pipeline(source)))


def fault_on_ranks(source: object) -> Fault | None:
    """Why ranks that each read this source are known not to get the same items."""
    if isinstance(source, ByFiles):
        return source.fault
    if _is_split(source):
        return Fault(
            "went through split_dataset_by_node",
            "Pass the whole dataset, or a callable that returns "
            "split_dataset_by_node(dataset, shard.number, shard.total).",
        )
    if "split_by_node" in (getattr(stage, "__name__", "") for stage in _web_stages(source)):
        return Fault(
            "has split_by_node in its pipeline",
            "Pass nodesplitter=None to it, in a callable that picks the files by shard.split.",
        )
    for generator in filter(None, map(_generator, _pipeline(source))):
        entropy = getattr(generator.bit_generator.seed_seq, "entropy", None)
        # NumPy draws 128 bits where it gets no seed. Before version 2, it does for a copy too.
        if isinstance(entropy, int) and entropy >> 96 and not np.__version__.startswith("1."):
            return Fault("is shuffled without a seed", "Pass one, as in shuffle(seed=0).")
    return None


def why_not_by_files(source: Any, parts: int) -> str | None:
    """Why a source can't be split into so many parts by files of its own. None if it can."""
    if not (stages := _pipeline(source)):
        return "is an iterable"
    if _is_split(source):
        return "went through split_dataset_by_node"
    for stage in stages:
        if (name := _name(stage)).endswith("CyclingMultiSources"):
            return "is interleaved, and not a Source for each of its datasets"
        counts_rows = any(getattr(stage, each, 0) for each in ("with_indices", "drop_last_batch"))
        if name not in _FILE_BY_FILE or counts_rows:
            step = "a map that counts rows" if counts_rows else name.lower()
            return f"has a step ({step}) whose rows would change if it were split by files"
    return f"has only {source.num_shards} file(s)" if source.num_shards < parts else None


class ByFiles:
    """A Hugging Face stream as a callable source. Each file goes through its steps alone.

    Its shuffle would then mix no two files, so the windows of `shard.split` take that one's place.
    """

    def __init__(self, stream: Any) -> None:
        self.fault, self._seed = fault_on_ranks(stream), shuffle_seed(stream)
        shuffles = filter(_is_shuffle, _pipeline(stream))
        self._window = max((stage.buffer_size for stage in shuffles), default=0)
        self._stream = stream.shard(1, 0)  # a copy
        self._stream._ex_iterable = _without_shuffles(self._stream._ex_iterable)

    def __call__(self, shard: Shard) -> Iterable[object]:
        files = self._stream.num_shards
        read = functools.partial(self._stream.shard, files)
        return shard.split(range(files), read, shuffle=self._window)

    def shuffle_seed(self, shard: Shard) -> tuple[int, bool] | None:
        """As the function. The stream's seed has numbered its files, so all parts need the same."""
        return self._seed and (digest((self._seed[0], shard.seed)), True)


def _without_shuffles(stage: _Stage) -> _Stage:
    """Nor what interleaves files for one, which sleeps for seconds after each Parquet file."""
    if _is_shuffle(stage) or _name(stage) == "InterleavedShards":
        return _without_shuffles(stage.ex_iterable)
    stage = copy.copy(stage)
    if hasattr(stage, "ex_iterable"):
        stage.ex_iterable = _without_shuffles(stage.ex_iterable)
    if hasattr(stage, "ex_iterables"):
        stage.ex_iterables = list(map(_without_shuffles, stage.ex_iterables))
    return stage


def _name(stage: _Stage) -> str:
    return type(stage).__name__.removesuffix("Iterable").removesuffix("Examples")


def _stages(outermost: object) -> list[_Stage]:
    if outermost is None:
        return []
    inner = [getattr(outermost, "ex_iterable", None), *getattr(outermost, "ex_iterables", ())]
    return [outermost, *(stage for each in inner for stage in _stages(each))]


def _pipeline(source: object) -> list[_Stage]:
    return _stages(getattr(source, "__dict__", {}).get("_ex_iterable"))


def _web_stages(source: object) -> list[_Stage]:
    pipeline = getattr(source, "__dict__", {}).get("pipeline")
    return pipeline if type(pipeline) is list else []


def _counting_stages(source: object) -> list[_Stage]:
    return [stage for stage in _web_stages(source) if type(stage).__name__ == "detshuffle"]


def _is_split(source: object) -> bool:
    return bool(getattr(getattr(source, "__dict__", {}).get("_distributed"), "world_size", 1) > 1)


def _is_shuffle(stage: object) -> bool:
    return type(stage).__name__.startswith("BufferShuffled")


def _cuts_a_shuffle(stage: object) -> bool:
    is_cut = type(stage).__name__.startswith(("Skip", "Take"))
    return is_cut and any(map(_generator, _stages(stage)))


def _generator(stage: object) -> np.random.Generator | None:
    generator = getattr(stage, "generator", None)
    return generator if isinstance(generator, np.random.Generator) else None

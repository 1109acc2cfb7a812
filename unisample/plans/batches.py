"""Every sample once, in order or shuffled."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Sized
from fractions import Fraction

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.errors import InvalidValueError
from unisample.order.permutation import permute
from unisample.plans.blocks import RUN, BlockOrder, Blocks, flag_or_blocks
from unisample.plans.plan import SamplePlan


class Batches(SamplePlan):
    """Every sample once an epoch. It holds nothing of the dataset's size.

    Args:
        data: a size, or anything with `__len__`.
        batch_size: samples in a batch, on each rank.
        indices: in place of `data`, the indices to draw.
        shuffle: whether each epoch has a random order of its own; or `Blocks`, for one that keeps
            few blocks of storage open.
        drop_last: whether to leave out a short last batch.
        seed: picks the orders.

    >>> plan = Batches(10, batch_size=4)
    >>> plan.num_batches(), plan.batch(2).tolist()
    (3, [8, 9])
    """

    _stored_name = "Batches"
    _blocks: BlockOrder | None = None

    def __init__(
        self,
        data: int | Sized | None = None,
        batch_size: int = 1,
        *,
        indices: Iterable[int] | None = None,
        shuffle: bool | Blocks = False,
        drop_last: bool = False,
        seed: int | None = None,
    ) -> None:
        if (data is None) == (indices is None):
            raise InvalidValueError(
                f"Batches got {'neither data nor' if data is None else 'both data and'} indices. "
                "Pass exactly one of them."
            )
        self.indices = None if indices is None else per_sample.integers("indices", indices)
        if self.indices is None:
            size = length = checks.size_of("data", data)
        else:
            size, length = int(self.indices.max(initial=-1)) + 1, len(self.indices)
        self._note_data(data)
        super().__init__(size, batch_size, seed, stream_length=length, drop_last=drop_last)
        self.shuffle = bool(flag_or_blocks(shuffle))
        if isinstance(shuffle, Blocks):
            if self.indices is not None:
                raise InvalidValueError(
                    f"shuffle={shuffle} came with indices, which may lie in any block. Load a "
                    "Subset of them, sorted, and pass how many of its samples each block holds."
                )
            share = Fraction(self.batch_size)
            self._blocks = BlockOrder(shuffle, size, share, "data", ends_epoch=True)

    def samples(self, positions: Ints, epoch: int) -> Ints:
        if self._blocks is not None:
            return self._blocks.samples(positions, self.key("shuffle", epoch), self.size)
        if self.shuffle:
            positions = permute(positions, self.stream_length, self.key("shuffle", epoch))
        return positions if self.indices is None else self.indices[positions]

    def fits(self, length: int) -> bool:
        return length == self.size if self.indices is None else length >= self.size

    def substitutes(self, index: int, batch: Sequence[int], epoch: int) -> Iterable[int]:
        picks = self._picks(self.stream_length, index)
        if self._blocks is not None:
            return self._blocks.substitutes(index, self.key("substitutes"), picks)
        return map(int, picks if self.indices is None else self.indices[picks])

    def settings(self) -> dict[str, object]:
        settings: dict[str, object] = {
            "indices": self.indices,
            "shuffle": self.shuffle,
            "drop_last": self.drop_last,
        }
        if (blocks := self._blocks) is None:
            return settings
        return {**settings, "shuffle": f"Blocks {blocks.layout()}", RUN: blocks.deciding_run}

    def _block_orders(self) -> tuple[BlockOrder | None, ...]:
        return (self._blocks,)

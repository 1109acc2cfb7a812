"""A shuffle for data in blocks that are costly to open."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from fractions import Fraction

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.order import hashing
from unisample.order.indexing import spans, starts_of
from unisample.order.permutation import permute, shuffled
from unisample.plans.fingerprint import digest

# The runs' name in a fingerprint. They stand apart, so that a refusal can say what to pass.
RUN = "Blocks.run"
# A pass holds a few numbers a block, so this many take gigabytes.
_MOST_BLOCKS = 10**8
# Substitutes that are tried in one block. Two blocks leave half of all tries for the rest.
_TRIES_A_BLOCK = 16


class Blocks:
    """A `shuffle=` that keeps few blocks open: row groups, shards, files on a network.

    Each pass shuffles the blocks, lays them end to end, and cuts that into `readers` equal parts.
    Each part is shuffled inside windows of `window` blocks, and the stream takes `run` samples from
    each part in turn. It holds a few numbers a block.

    A state loads on any ranks and workers, but not under other `sizes`, `window` or `readers`.
    Under `allow_changes` those may change between a source's passes, and blocks may be added at its
    end, unless it is packed.

    Args:
        sizes: the samples in each block, in the dataset's order. One number is the size of all
            blocks but the last, which has the rest.
        window: how many blocks a reader has open at a time.
        readers: ranks times workers, or a multiple. Each block is then opened by about one process,
            which must keep `2 * window` blocks open for each of its readers. Threads share what is
            open, so with those count only the ranks. In a mix, a reader stays with its process only
            while the source's share of a batch is a fixed whole number, or under `by="batch"` if
            `run_length` is the number of processes. A source that carries on also needs an epoch
            that is a multiple of the batch size times the processes. Otherwise, and under
            `rotate=True`, a process may need `2 * window * readers` blocks open.
        run: how many samples in a row come from one reader. The default is the batch size, or in a
            mix the source's share of a batch. With several readers, a state loads under another
            batch size or share only if `run` keeps its former value.

    >>> from unisample import Batches
    >>> plan = Batches(12, 4, shuffle=Blocks(4, window=1))
    >>> sorted(sorted(plan.batch(j).tolist()) for j in range(3))
    [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]]
    """

    _is_made = False

    def __init__(
        self,
        sizes: int | Iterable[int],
        *,
        window: int = 8,
        readers: int = 1,
        run: int | None = None,
    ) -> None:
        self.sizes = _checked_sizes(sizes)
        self.window = checks.integer("window", window, 1)
        self.readers = checks.integer("readers", readers, 1)
        self.run = None if run is None else checks.integer("run", run, 1)
        if not isinstance(self.sizes, int):
            _check_readers(self.readers, len(self.sizes))
        self._is_made = True

    def __setattr__(self, name: str, value: object) -> None:
        if self._is_made:
            raise InvalidTypeError(f"Blocks can't be changed. Make new ones with that {name}.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        sizes = self.sizes if isinstance(self.sizes, int) else f"<{len(self.sizes):,} sizes>"
        run = "" if self.run is None else f", run={self.run}"
        return f"Blocks({sizes}, window={self.window}, readers={self.readers}{run})"


class BlockOrder:
    """`Blocks` for one dataset in one plan.

    Args:
        blocks: what was asked for.
        size: the dataset's size.
        share: the dataset's samples in a batch.
        label: the dataset, as errors call it.
        ends_epoch: whether a pass ends in the epoch's last step, which is dealt out evenly.

    Attributes:
        sizes: each block's size.
        run: the given one, or else `share`, rounded.
    """

    def __init__(
        self, blocks: Blocks, size: int, share: Fraction, label: str, *, ends_epoch: bool
    ) -> None:
        self.sizes = _sizes_for(blocks.sizes, size, label)
        _check_readers(blocks.readers, max(1, len(self.sizes)))
        self.window, self.readers, self.share = blocks.window, blocks.readers, share
        self.run = blocks.run or max(1, round(share))
        self._size, self._ends_epoch = size, ends_epoch
        self._ends = np.cumsum(self.sizes)
        self._latest: tuple[tuple[int, int, int], _Pass] | None = None

    def block_of(self, indices: Ints) -> Ints:
        """The number of the block that holds each of the dataset's indices."""
        return np.searchsorted(self._ends, indices, side="right").astype(np.int64, copy=False)

    def samples(self, positions: Ints, key: int, size: int, number: int = 0) -> Ints:
        """What stands at `positions` of the pass that `key` picks, over the first `size` samples.

        In a mix, `number` passes lie before it in the same stream of batches.
        """
        latest = self._latest
        if latest is None or latest[0] != (key, size, number):
            turns = _Turns(size, self.readers, self.run, number * size, self._ends_epoch)
            built = _Pass(self._sizes_up_to(size), self.window, turns, key)
            latest = self._latest = ((key, size, number), built)
        return latest[1].samples(positions)

    def substitutes(self, index: int, key: int, anywhere: Ints) -> Iterator[int]:
        """Samples of the block of `index`, then of one other block, then those from `anywhere`.

        The other block goes by the first, so that a block that fails whole opens only one more.
        """
        own, count = int(self.block_of(np.array([index]))[0]), len(self.sizes)
        other = (own + 1 + hashing.extend(hashing.extend(key, 0), own) % max(1, count - 1)) % count
        tried = {index}
        for block in (own, other):
            size = int(self.sizes[block])
            first = np.arange(min(size, _TRIES_A_BLOCK), dtype=np.int64)
            picks = permute(first, size, hashing.extend(hashing.extend(key, 1), index))
            near = (picks + (int(self._ends[block]) - size)).tolist()
            yield from (pick for pick in near if pick not in tried)
            tried.update(near)
        yield from (pick for pick in anywhere.tolist() if pick not in tried)

    def kept_open(self, readers: int) -> int:
        """The blocks that a process must keep open if it takes from this many readers.

        Between two samples of one block, each reader may go from one window to the next.
        """
        return min(len(self.sizes), 2 * self.window * readers)

    def layout(self, size: int | None = None) -> str:
        """A digest of all but the run that orders a pass over the first `size` samples."""
        sizes = self._sizes_up_to(self._size if size is None else size)
        return digest(np.append(sizes, [self.window, self.readers]).astype("<i8").data)

    @property
    def deciding_run(self) -> int | None:
        """The run, unless a single reader makes the order the same with any."""
        return self.run if self.readers > 1 else None

    def _sizes_up_to(self, size: int) -> Ints:
        if size == self._size:
            return self.sizes
        ends = np.append(self._ends[self._ends < size], size)
        return np.diff(ends, prepend=0)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_latest": None}


class _Turns:
    """How the readers take turns: from a position in a pass to its place in the laid-out blocks.

    A round is a run from each reader. The rounds go on from pass to pass, `before` samples so far,
    so that a reader stays with its process. A pass thus has a head, whole rounds and a tail.

    Attributes:
        lengths: the samples in each reader's part.
    """

    def __init__(self, size: int, readers: int, run: int, before: int, ends_evenly: bool) -> None:
        # A run may be so long that these overflow int64, so they are Python's integers.
        begun = before % (readers * run)
        head = min(size, -begun % (readers * run))
        rounds, tail = divmod(size - head, readers * run)
        heads, tails = _filled(readers, run, begun, head), _filled(readers, run, 0, tail)
        if ends_evenly:
            tails = tail // readers + (np.arange(readers, dtype=np.int64) < tail % readers)
        self._readers, self._run, self._head, self._tail = readers, run, head, size - tail
        self.lengths: Ints = heads + rounds * run + tails
        starts = starts_of(self.lengths)
        self._after_heads = starts + heads
        counts = np.concatenate([heads, tails])
        firsts = np.concatenate([starts_of(heads), size - tail + starts_of(tails)])
        places = np.concatenate([starts, starts + self.lengths - tails])
        self._edges, self._shifts = firsts[counts > 0], (places - firsts)[counts > 0]

    def places(self, positions: Ints) -> Ints:
        if self._readers == 1:
            return positions
        since = positions - self._head
        turns = since // self._run
        rounds = turns // self._readers
        places: Ints = self._after_heads[turns - rounds * self._readers]
        places += since - (turns - rounds) * self._run
        outer = np.flatnonzero((since < 0) | (positions >= self._tail))
        edges = np.searchsorted(self._edges, positions[outer], side="right") - 1
        places[outer] = positions[outer] + self._shifts[edges]
        return places


class _Pass:
    """The blocks in one pass's order, end to end, and the windows that they are shuffled in."""

    def __init__(self, sizes: Ints, window: int, turns: _Turns, key: int) -> None:
        self._turns, self._key = turns, hashing.extend(key, 1)
        order = shuffled(len(sizes), hashing.extend(key, 0))
        self._starts = starts_of(sizes[order])
        self._shifts = starts_of(sizes)[order] - self._starts
        lengths = turns.lengths[turns.lengths > 0]
        parts = starts_of(lengths)
        firsts = np.searchsorted(self._starts, parts, side="right") - 1
        stops = np.searchsorted(self._starts, parts + lengths)
        # Windows are counted from a part's end, so that training never ends on a small one.
        later = (stops - firsts - 1) // window
        cuts = np.repeat(stops, later) - spans(np.ones_like(later), later) * window
        self._windows = np.sort(np.concatenate([parts, self._starts[cuts]]))
        self._window_sizes = np.diff(self._windows, append=lengths.sum())

    def samples(self, positions: Ints) -> Ints:
        places = self._turns.places(positions)
        windows = np.searchsorted(self._windows, places, side="right") - 1
        starts, keys = self._windows[windows], hashing.extend_all(self._key, windows)
        places = starts + permute(places - starts, self._window_sizes[windows], keys)
        blocks = np.searchsorted(self._starts, places, side="right") - 1
        return places + self._shifts[blocks]


def _filled(readers: int, run: int, first: int, count: int) -> Ints:
    """How many of `count` samples of one round, from its `first` on, each reader gives."""
    counts = np.zeros(readers, dtype=np.int64)
    reader, within = divmod(first, run)
    counts[reader] = own = min(count, run - within)
    whole, rest = divmod(count - own, run)
    counts[reader + 1 : reader + 1 + whole] = run
    counts[reader + 1 + whole : reader + 2 + whole] = rest
    return counts


def flag_or_blocks(shuffle: object) -> bool | Blocks:
    """A `shuffle` argument, checked."""
    if isinstance(shuffle, Blocks):
        return shuffle
    if not isinstance(shuffle, (bool, np.bool_)):
        raise InvalidTypeError(
            f"shuffle={checks.show(shuffle)} is not a bool. Pass True or False, or Blocks(...)."
        )
    return bool(shuffle)


def _checked_sizes(sizes: object) -> int | Ints:
    if sizes is None:
        raise InvalidTypeError(
            "sizes=None names no blocks. Pass each block's size, or one size for all. Packed rows "
            "have their blocks only if they are made with Packed(..., blocks=)."
        )
    if not isinstance(sizes, Iterable):
        return checks.count("sizes", sizes, 1)
    listed = per_sample.integers("sizes", sizes)
    if not listed.any():
        raise InvalidValueError(
            f"sizes={checks.show(listed.tolist())} holds no samples. Pass each block's size, or "
            "one size for all."
        )
    # The sum of floats can't wrap around, and is near enough to tell where that of integers would.
    if listed.sum(dtype=np.float64) > checks.LARGEST:
        raise InvalidValueError(
            f"sizes={checks.show(listed.tolist())} sum to over 2**62 samples. Pass smaller ones."
        )
    # A block without samples is never opened, and leaving it out moves no index.
    return listed if listed.all() else per_sample.integers("sizes", listed[listed > 0])


def _sizes_for(sizes: int | Ints, size: int, label: str) -> Ints:
    if not isinstance(sizes, int):
        if sizes.sum() != size:
            raise InvalidValueError(
                f"The sizes of Blocks sum to {sizes.sum()}, but {label} has {size} samples. "
                "Pass the size of each of its blocks, counted in its own samples."
            )
        return sizes
    count = -(-size // sizes)
    if count > _MOST_BLOCKS:
        raise InvalidValueError(
            f"sizes={sizes} cuts {label} into {count} blocks, and at most {_MOST_BLOCKS} are held. "
            f"Pass sizes={sizes * -(-count // _MOST_BLOCKS)}, which counts several blocks as one."
        )
    listed = np.full(count, sizes, dtype=np.int64)
    listed[-1:] -= count * sizes - size
    return listed


def _check_readers(readers: int, count: int) -> None:
    if readers > count:
        raise InvalidValueError(
            f"readers={readers} is more than the {count} block{'s' * (count > 1)}. "
            f"Pass at most readers={count}, or store the data in smaller blocks."
        )

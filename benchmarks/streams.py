"""`StreamMix` and `PackedStream`: what they add to each item, and how often they read it."""

from __future__ import annotations

import functools
import itertools
import json
import multiprocessing
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import datasets
import numpy as np
import torch
from forks import in_fork
from packing import GRAIN_SAMPLES, ROW, Packer, by_grain, log_normal
from timing import Row, medians, per_index

import unisample as us

BATCH, ITEMS, INTEGERS = 64, 64 * 300, 64 * 3000
FILES, FILE_ITEMS, PARTS = 1000, 200, 8


def rows() -> Iterator[dict[str, object]]:
    for number in itertools.count():
        yield {"text": f"line {number} " * 20, "number": number}


class Rows:
    def __iter__(self) -> Iterator[dict[str, object]]:
        return rows()


def mixing(count: int) -> tuple[Callable[[], us.StreamMix], Callable[[], Iterator[list[object]]]]:
    weights = range(1, count + 1)

    def ours() -> us.StreamMix:
        return us.StreamMix([us.Source(Rows(), weight) for weight in weights], BATCH, until=ITEMS)

    streams = [datasets.IterableDataset.from_generator(rows) for _ in weights]
    mixed = datasets.interleave_datasets(streams, [w / sum(weights) for w in weights], seed=0)

    def theirs() -> Iterator[list[object]]:
        items = iter(mixed)
        return (list(itertools.islice(items, BATCH)) for _ in range(ITEMS // BATCH))

    return ours, theirs


def items_read() -> int:
    """Over 20 epochs of 1,000, from a source that carries on in a persistent worker."""
    count = multiprocessing.Value("q", 0)

    def counted(_shard: us.Shard) -> Iterator[int]:
        for number in itertools.count():
            count.value += 1
            yield number

    mix = us.StreamMix([us.Source(counted, 1)], 50, until=1000)
    loader = us.loader(mix, backend="numpy", num_workers=1, persistent_workers=True)
    for _ in range(20):
        list(loader)
    loader.close()
    return int(count.value)


class Integers(torch.utils.data.IterableDataset[int]):
    def __iter__(self) -> Iterator[int]:
        yield from range(INTEGERS)


def loading_integers(rounds: int) -> list[float]:
    """Nanoseconds an item for our loader over two streams, and for torch's over one."""

    def ours() -> Any:
        mix = us.StreamMix([us.Source(Integers(), w) for w in (3, 1)], BATCH, until=INTEGERS)
        return us.loader(mix, backend="torch")

    theirs = functools.partial(torch.utils.data.DataLoader, Integers(), BATCH)
    return medians(rounds, per_index(ours), per_index(theirs))


class Files:
    """A source that notes each part's openings of a file, and counts items in any process."""

    def __init__(self, shuffle: int) -> None:
        self.shuffle, self.items = shuffle, multiprocessing.Value("q", 0)
        self.opened: list[tuple[int, int]] = []

    def read(self, part: int, file: int) -> Iterator[int]:
        self.opened.append((part, file))
        for item in range(file * FILE_ITEMS, (file + 1) * FILE_ITEMS):
            with self.items.get_lock():
                self.items.value += 1
            yield item

    def __call__(self, shard: us.Shard) -> Iterator[int]:
        read = functools.partial(self.read, shard.number)
        return shard.split(range(FILES), read, shuffle=self.shuffle)


def in_parts(sources: list[Files], ranks: int, workers: int = 0) -> Iterator[Any]:
    """Each rank's loader, for one pass over sources of equal weight."""
    for rank in range(ranks):
        weighted = [us.Source(source, 1) for source in sources]
        mix = us.StreamMix(weighted, BATCH, until="each_once", parts=PARTS)
        options = {"rank": rank, "world_size": ranks, "num_workers": workers, "tail": "exact"}
        yield us.loader(mix, backend="numpy", collate_fn=list, **options)


def items_read_in_parts(ranks: int, workers: int) -> int:
    files = Files(FILE_ITEMS // 2)
    loaders = in_parts([files], ranks, workers)
    items = [item for loader in loaders for batch in loader for item in batch]
    if sorted(items) != list(range(FILES * FILE_ITEMS)):
        raise RuntimeError("The ranks did not deliver each item once.")
    return int(files.items.value)


def files_read_again(shuffle: int, ranks: int) -> int:
    """The most for any part and source, over all of `ranks`, when 2 ranks have stopped at 90 %."""
    before, after = ([Files(shuffle), Files(shuffle)] for _ in range(2))
    total, delivered, states = 2 * FILES * FILE_ITEMS, 0, []
    for loader in in_parts(before, 2):
        delivered += sum(map(len, itertools.islice(loader, int(0.9 * total) // (2 * BATCH))))
        states.append(loader.state_dict())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*do not divide parts")
        for loader in in_parts(after, ranks):
            loader.load_state_dict(json.loads(json.dumps(states)))
            delivered += sum(map(len, loader))
    if delivered != total:
        raise RuntimeError(f"The resumed run delivered {delivered} of {total} items.")
    again: Counter[tuple[int, int]] = Counter()
    for source, (old, new) in enumerate(zip(before, after, strict=True)):
        known = set(old.opened)
        again.update((source, part) for part, file in new.opened if (part, file) in known)
    return max(again.values())


def packed_stream(lengths: Any) -> Packer:
    """Unlike `Packed`'s figures, these include making the rows, as Grain's do."""
    tokens = np.ones(ROW, dtype=np.int32)
    samples = [{"input_ids": tokens[:length]} for length in lengths]
    return Packer(lengths, lambda: sum(1 for _ in us.PackedStream(samples, ROW)))


def reading() -> Iterator[Row]:
    yield Row("20 epochs of 1,000", "each item once", "items read", items_read(), 20_000, 1 / 1.2)
    work = f"{FILES:,} files in {PARTS} parts, 2 ranks of 2 workers"
    yield Row(
        work, "each item once", "items read", items_read_in_parts(2, 2), FILES * FILE_ITEMS, 1
    )
    for shuffle, ranks in ((0, 4), (100, 4), (1000, 4), (0, 3)):
        work = f"resuming at 90 % of {FILES:,} files on {ranks} ranks, `shuffle={shuffle}`"
        yield Row(work, "the bound", "files read again", files_read_again(shuffle, ranks), 2, 1)


def measure(rounds: int) -> Iterator[Row]:
    yield from reading()
    figures = in_fork(lambda: loading_integers(3 * rounds))
    yield Row("integers from 2 streams", "torch's loader over 1", "ns an item", *figures, 1 / 5)
    for count, target in ((3, None), (100, 1)):
        figures = medians(rounds, *map(per_index, mixing(count)))
        yield Row(f"{count} streams", "`interleave_datasets`", "ns an item", *figures, target)
    lengths = log_normal(GRAIN_SAMPLES)
    own, theirs = packed_stream(lengths), by_grain(lengths)
    work = f"`PackedStream`, {GRAIN_SAMPLES:,} log-normal lengths"
    yield Row(work, "Grain first fit", "µs a sample", *medians(rounds, own, theirs), 1)
    yield Row(work, "Grain first fit", "% padding", own.padding, theirs.padding, None)
    yield Row(work, "the bound", "% padding", own.padding, 0.5, 1)

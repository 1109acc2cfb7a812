"""`StreamMix`: what it adds to each item, and what it reads over many epochs."""

from __future__ import annotations

import itertools
import multiprocessing
from collections.abc import Callable, Iterator

import datasets
from timing import Row, medians, per_index

import unisample as us

BATCH, ITEMS = 64, 64 * 300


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


def measure(rounds: int) -> Iterator[Row]:
    yield Row("20 epochs of 1,000", "each item once", "items read", items_read(), 20_000, 1 / 1.2)
    for count in (3, 100):
        figures = medians(rounds, *map(per_index, mixing(count)))
        yield Row(f"{count} streams", "`interleave_datasets`", "ns an item", *figures, None)

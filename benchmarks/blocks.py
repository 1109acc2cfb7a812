"""`Blocks`: how often a block is opened, what that gains on Parquet files, and what it costs."""

from __future__ import annotations

import functools
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from timing import Row, Run, medians, peak_megabytes

import unisample as us

RANKS, KEPT, BATCH = 8, 16, 256
FILES, GROUPS, ROWS, TOKENS = 4, 32, 2000, 256


def cpu_time(work: Callable[[], int], scale: float) -> Run:
    """The CPU seconds of `work`, times `scale`, over the count that it returns."""

    def run() -> float:
        start = time.process_time()
        count = work()
        return (time.process_time() - start) * scale / count

    return run


def opens(sizes: np.ndarray, shuffle: bool | us.Blocks) -> float:
    """How often each block is opened in an epoch, by ranks that keep the latest ones open."""
    plan = us.Batches(int(sizes.sum()), 32, shuffle=shuffle)
    block, count = np.repeat(np.arange(len(sizes)), sizes), 0
    for rank in range(RANKS):
        read = functools.lru_cache(KEPT)(int)
        batches = us.batch_sampler(plan, backend="numpy", rank=rank, world_size=RANKS)
        for number in block[np.concatenate(list(batches))].tolist():
            read(number)
        count += read.cache_info().misses
    return count / len(sizes)


class Parquet:
    """Rows of tokens from Parquet files, with the latest row groups kept."""

    def __init__(self, paths: list[Path]) -> None:
        self._files = [pq.ParquetFile(path) for path in paths]
        self._group = functools.lru_cache(KEPT)(self._read)

    def __len__(self) -> int:
        return FILES * GROUPS * ROWS

    def __getitem__(self, index: int) -> np.ndarray:
        return self._group(index // ROWS)[index % ROWS]

    def _read(self, number: int) -> np.ndarray:
        table = self._files[number // GROUPS].read_row_group(number % GROUPS, use_threads=False)
        return table["tokens"].combine_chunks().flatten().to_numpy().reshape(ROWS, TOKENS)


def parquet_row(rounds: int) -> Row:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.parquet") for number in range(FILES)]
        for path in paths:
            tokens = random.integers(0, 50_000, GROUPS * ROWS * TOKENS, dtype=np.int32)
            table = pa.table({"tokens": pa.FixedSizeListArray.from_arrays(tokens, TOKENS)})
            pq.write_table(table, path, row_group_size=ROWS)

        def read(shuffle: bool | us.Blocks, steps: int) -> int:
            data = Parquet(paths)
            loader = us.loader(data, us.Batches(data, 32, shuffle=shuffle), backend="numpy")
            return sum(map(len, itertools.islice(loader, steps)))

        pair = (lambda: read(us.Blocks(ROWS), 2000), lambda: read(True, 6))
        figures = medians(rounds, *(cpu_time(work, 1e6) for work in pair))
    return Row("Parquet files through pyarrow", "a full shuffle", "µs a sample", *figures, 50)


def uneven(count: int, mean: int) -> np.ndarray:
    return np.random.default_rng(0).integers(mean // 2, mean * 3 // 2, count)


def draw(sizes: np.ndarray, steps: int | None, *, in_blocks: bool = True) -> int:
    """Make a plan, and count the indices of its first batches."""
    shuffle = us.Blocks(sizes, readers=RANKS) if in_blocks else True
    sampler = us.batch_sampler(
        us.Batches(int(sizes.sum()), BATCH, shuffle=shuffle), backend="numpy"
    )
    return sum(map(len, itertools.islice(sampler, steps)))


def milliseconds(sizes: np.ndarray, steps: int | None) -> Run:
    return cpu_time(lambda: bool(draw(sizes, steps)), 1e3)


def measure(rounds: int) -> Iterator[Row]:
    sizes = uneven(512, 1000)
    ours, theirs = opens(sizes, us.Blocks(sizes, readers=RANKS)), opens(sizes, True)
    names = ("512 uneven blocks, 8 ranks", "a full shuffle", "opens a block")
    yield Row(*names, ours, theirs, theirs / 1.25, "1.25 opens")
    yield parquet_row(rounds)

    huge, tenth = uneven(10**6, 10**6), uneven(10**5, 10**6)
    first, smaller = medians(rounds, milliseconds(huge, 1), milliseconds(tenth, 1))
    names = ("first batch, 10^12 samples in 10^6 blocks", "a tenth of both")
    yield Row(*names, "ms", first, smaller, max(smaller / 1000, 1 / 12), "1 s, 1/12")
    megabytes = (peak_megabytes(functools.partial(draw, own, 1)) for own in (huge, tenth))
    yield Row(*names, "MB", *megabytes, 1 / 12)
    pair = (functools.partial(draw, huge, 20_000, in_blocks=flag) for flag in (True, False))
    figures = medians(rounds, *(cpu_time(work, 1e9) for work in pair))
    yield Row("10^12 samples in 10^6 blocks", "our full shuffle", "ns an index", *figures, 1 / 4)

    large, small = uneven(5000, 1000), uneven(500, 1000)
    names = ("an epoch of 5,000,000", "of 500,000")
    figures = medians(rounds, milliseconds(large, None), milliseconds(small, None))
    yield Row(*names, "ms", *figures, 1 / 12)
    megabytes = (peak_megabytes(functools.partial(draw, own, None)) for own in (large, small))
    yield Row(*names, "MB", *megabytes, 1 / 12)

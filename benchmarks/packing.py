"""`Packed` beside TRL's `pack_dataset` and Grain's first fit, and beside itself when smaller.

Times are CPU time of this process. The peers copy the tokens as they pack; `Packed` reads none.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from timing import Row, medians, peak_megabytes

import unisample as us

ROW, GRAIN_BINS = 2048, 1000
# The peers cost the same for each sample at any size, and a million would take minutes a round.
TRL_SAMPLES, GRAIN_SAMPLES = 50_000, 20_000


def log_normal(count: int) -> Any:
    drawn = np.random.default_rng(0).lognormal(5.7, 0.8, count)
    return drawn.clip(1, ROW).astype(np.int64)


def uniform(count: int) -> Any:
    return np.random.default_rng(0).integers(1, ROW + 1, count)


class Packer:
    """Microseconds for each sample when called, and after that the percentage of padding."""

    def __init__(self, lengths: Any, count_rows: Callable[[], int]) -> None:
        self.lengths, self.count_rows, self.padding = lengths, count_rows, float("nan")

    def __call__(self) -> float:
        start = time.process_time()
        rows = self.count_rows()
        spent = time.process_time() - start
        self.padding = 100 * (1 - int(self.lengths.sum()) / (rows * ROW))
        return spent / len(self.lengths) * 1e6


def ours(lengths: Any) -> Packer:
    return Packer(lengths, lambda: len(us.Packed(range(len(lengths)), lengths, ROW)))


def by_trl(lengths: Any) -> Packer:
    import datasets
    import pyarrow as pa
    from trl import pack_dataset

    datasets.disable_progress_bars()
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    tokens = pa.ListArray.from_arrays(offsets, np.ones(offsets[-1], dtype=np.int32))
    # Without a fingerprint, each `map` would hash the tokens too.
    table = datasets.Dataset(pa.table({"input_ids": tokens}), fingerprint="tokens")
    return Packer(lengths, lambda: len(pack_dataset(table, ROW, strategy="bfd")))


def by_grain(lengths: Any) -> Packer:
    import grain

    tokens = np.ones(ROW, dtype=np.int32)
    samples = grain.MapDataset.source([{"input_ids": tokens[:length]} for length in lengths])
    rows = grain.experimental.FirstFitPackIterDataset(
        samples.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)),
        length_struct={"input_ids": ROW},
        num_packing_bins=GRAIN_BINS,
    )
    return Packer(lengths, lambda: sum(1 for _ in rows))


def measure(rounds: int) -> Iterator[Row]:
    peers = (
        ("TRL `pack_dataset`", by_trl, TRL_SAMPLES),
        ("Grain first fit", by_grain, GRAIN_SAMPLES),
    )
    for name, draw, most_padding in (("log-normal", log_normal, 0.2), ("uniform", uniform, 1)):
        (million := ours(draw(10**6)))()
        yield Row(
            f"10^6 {name} lengths", "the bound", "% padding", million.padding, most_padding, 1
        )
        for peer, make, count in peers:
            own, theirs = ours(draw(count)), make(draw(count))
            costs, work = medians(rounds, own, theirs), f"{count:,} {name} lengths"
            yield Row(work, peer, "µs a sample", costs[0], costs[1], 10)
            yield Row(work, peer, "% padding", own.padding, theirs.padding, 1)
    large, small = ours(log_normal(10**7)), ours(log_normal(10**6))
    names, costs = ("10^7 log-normal lengths", "our 10^6"), medians(rounds, large, small)
    yield Row(*names, "µs a sample", costs[0], costs[1], 2 / 3)
    peaks = [peak_megabytes(each) * 1e6 / len(each.lengths) for each in (large, small)]
    yield Row(*names, "bytes a sample, at the peak", peaks[0], peaks[1], 2 / 3)

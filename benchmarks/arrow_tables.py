"""A `Mix` of three Hugging Face datasets, beside torch's loader over that library's own mixes.

The tables are Arrow files that are mapped from disk. A row is 128 token ids and a label.
"""

from __future__ import annotations

import functools
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import datasets
import numpy as np
from forks import in_fork
from timing import Row, medians
from torch.utils.data import DataLoader

import unisample as us

BATCH, SIZES = 64, (7000, 2000, 1000)


def tables(folder: Path) -> Iterator[Any]:
    dice = np.random.default_rng(0)
    for size in SIZES:
        rows = {"input_ids": dice.integers(50_000, size=(size, 128)), "label": np.arange(size)}
        datasets.Dataset.from_dict(rows).save_to_disk(folder / str(size))
        yield datasets.load_from_disk(folder / str(size))


def epoch(loader: Iterable[Any]) -> float:
    """Microseconds for each sample."""
    start = time.perf_counter()
    count = sum(len(batch["label"]) for batch in loader)
    return (time.perf_counter() - start) / count * 1e6


def rows_of(rounds: int, parts: list[Any], form: str, workers: int) -> Iterator[Row]:
    shares = [size / sum(SIZES) for size in SIZES]
    plan = us.Mix(parts, BATCH)
    ours = us.loader(plan.dataset, plan, backend="torch", num_workers=workers)
    mixed = datasets.concatenate_datasets(parts), datasets.interleave_datasets(parts, shares, 0)
    peers = [DataLoader(each, BATCH, shuffle=True, num_workers=workers) for each in mixed]
    runs = [functools.partial(epoch, loader) for loader in (ours, *peers)]
    own, concatenated, interleaved = in_fork(lambda: medians(rounds, *runs))
    work = f"{form} format, {workers} workers"
    yield Row(work, "`concatenate_datasets`", "µs a sample", own, concatenated, 0.9)
    yield Row(work, "`interleave_datasets`", "µs a sample", own, interleaved, 1)


def measure(rounds: int) -> Iterator[Row]:
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as folder:
        parts = list(tables(Path(folder)))
        for form, name in [(None, "Python"), ("torch", "torch")]:
            for workers in (0, 2):
                formatted = [part.with_format(form) for part in parts]
                # Without workers the gap is small. With them torch's loader can take 10 s an epoch.
                turns = min(rounds, 3) if workers else 3 * rounds
                yield from rows_of(turns, formatted, name, workers)

"""`us.loader` beside torch's and Paddle's own loader and sampler."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import paddle
import torch
from timing import Row, Run, medians

import unisample as us

BATCH = 64
CASES = {"3x224x224": ((3, 224, 224), 2048), "tiny": ((4,), 100_000)}


class Samples(paddle.io.Dataset):
    """Each sample is a new array, as after decoding, and a label."""

    def __init__(self, shape: tuple[int, ...], size: int) -> None:
        self.pattern, self.size = np.ones(shape, np.float32), size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.pattern.copy(), index


def per_sample(make: Callable[[], Any]) -> Run:
    """Microseconds for each sample of a whole epoch, with the workers' start and end."""

    def run() -> float:
        start = time.perf_counter()
        count = sum(len(labels) for _, labels in make())
        return (time.perf_counter() - start) / count * 1e6

    return run


def compare(rounds: int, backend: str, workers: int, case: str) -> Row:
    data = Samples(*CASES[case])
    native = {"torch": torch.utils.data.DataLoader, "paddle": paddle.io.DataLoader}[backend]
    plan = us.Batches(data, BATCH, shuffle=True)
    own, theirs = medians(
        rounds,
        per_sample(lambda: us.loader(data, plan, backend=backend, num_workers=workers)),
        per_sample(lambda: native(data, batch_size=BATCH, shuffle=True, num_workers=workers)),
    )
    work = f"`us.loader`, {case}, {workers} workers"
    return Row(work, f"{backend} `DataLoader`", "µs a sample", own, theirs, 0.97)


def measure(rounds: int) -> Iterator[Row]:
    for backend, workers, case in itertools.product(("torch", "paddle"), (0, 2), CASES):
        yield compare(rounds, backend, workers, case)

"""`us.loader` beside the limit of each kind of data, beside SPDL, and the memory that it holds."""

from __future__ import annotations

import functools
import logging
import multiprocessing
import random
import resource
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import paddle
import psutil
import torch
from datasets_to_load import IMAGE, Copies, Photos, Uneven
from forks import in_fork
from loaders import BATCH, epoch, speeds
from timing import Row, medians

import unisample as us

ROWS, WIDTH, ROWS_A_BATCH = 100_000, 64, 256
UNIT = "µs a sample"


def ours(data: Any, batch_size: int, backend: str = "torch", **options: Any) -> Any:
    plan = us.Batches(data, batch_size, shuffle=True)
    return lambda: us.loader(data, plan, backend=backend, **options)


def torchs(data: Any, batch_size: int, **options: Any) -> Any:
    return lambda: torch.utils.data.DataLoader(data, batch_size, shuffle=True, **options)


def of_spdl(data: Any, batch_size: int, threads: int) -> Iterable[Any]:
    """Its threads read whole batches, which is quicker here than a stage for each sample."""
    from spdl.dataloader import DataLoader

    logging.getLogger("spdl").setLevel(logging.WARNING)

    def read(indices: list[int]) -> Any:
        samples, labels = zip(*map(data.__getitem__, indices), strict=True)
        return np.stack(samples), np.array(labels)

    batches = us.batch_sampler(us.Batches(data, batch_size, shuffle=True), backend="numpy")
    return DataLoader(batches, preprocessor=read, num_threads=threads, output_order="input")


def only_reading(data: Any, processes: int) -> float:
    """Microseconds a sample, for processes that share the samples out as they go, and keep none."""
    context, order = multiprocessing.get_context("fork"), random.sample(range(len(data)), len(data))
    taken = context.Value("i", 0)

    def read() -> None:
        while True:
            with taken.get_lock():
                at, taken.value = taken.value, taken.value + 4
            if at >= len(order):
                return
            for index in order[at : at + 4]:
                data[index]

    start, readers = time.perf_counter(), [context.Process(target=read) for _ in range(processes)]
    for reader in readers:
        reader.start()
    for reader in readers:
        reader.join()
    return (time.perf_counter() - start) / len(data) * 1e6


def beside_readers(rounds: int, make: Any, data: Any, processes: int) -> list[float]:
    runs = functools.partial(epoch, make), functools.partial(only_reading, data, processes)
    return in_fork(lambda: medians(rounds, *runs))


def in_memory(rounds: int) -> Iterator[Row]:
    values, labels = np.ones((ROWS, WIDTH), np.float32), np.arange(ROWS)
    fields = torch.from_numpy(values), torch.from_numpy(labels)
    data, work = torch.utils.data.TensorDataset(*fields), "a `TensorDataset`"
    other = torch.utils.data.TensorDataset(*(torch.from_numpy(a.copy()) for a in (values, labels)))
    mix = us.Mix([us.Source(data, 3), us.Source(other, 1)], ROWS_A_BATCH, until=ROWS)

    def bare() -> Iterator[Any]:
        for rows in torch.randperm(ROWS).split(ROWS_A_BATCH):
            yield [field[rows] for field in fields]

    def mixed() -> Any:
        return us.loader(mix.dataset, mix, backend="torch")

    makes = ours(data, ROWS_A_BATCH), mixed, torchs(data, ROWS_A_BATCH), bare
    own, of_mix, theirs, limit = speeds(rounds, *makes)
    yield Row(work, "torch `DataLoader`", UNIT, own, theirs, 8)
    yield Row(work, "a bare gather", UNIT, own, limit, 1 / 1.5)
    yield Row("a `Mix` of two", "torch `DataLoader` over one", UNIT, of_mix, theirs, 5)

    on_paddle = paddle.io.TensorDataset([paddle.to_tensor(values), paddle.to_tensor(labels)])
    pair = (
        ours(on_paddle, ROWS_A_BATCH, "paddle"),
        lambda: paddle.io.DataLoader(on_paddle, batch_size=ROWS_A_BATCH, shuffle=True),
    )
    yield Row(f"{work} on Paddle", "paddle `DataLoader`", UNIT, *speeds(min(rounds, 3), *pair), 8)


def uneven(rounds: int) -> Iterator[Row]:
    data, work = Uneven(960), "uneven samples, 8 workers"
    own = ours(data, 4, num_workers=8)
    makes = own, torchs(data, 4, num_workers=8), lambda: of_spdl(data, 4, 8)
    cost, theirs, spdls = speeds(rounds, *makes)
    yield Row(work, "torch `DataLoader`", UNIT, cost, theirs, 2)
    yield Row(work, "SPDL, 8 threads", UNIT, cost, spdls, None)
    yield Row(work, "8 processes that only read", UNIT, *beside_readers(rounds, own, data, 8), None)


def images(rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        photos = Photos(2048, Path(folder))
        figures = beside_readers(rounds, ours(photos, BATCH, num_workers=2), photos, 2)
        yield Row("JPEG files, 2 workers", "2 processes that only read", UNIT, *figures, 1 / 1.15)
        arrays = Copies(2048, np.ones(IMAGE, np.float32))
        for name, data in {"JPEG files": photos, "3x224x224 arrays": arrays}.items():
            pair = ours(data, BATCH, num_workers=2), functools.partial(of_spdl, data, BATCH, 2)
            yield Row(f"{name}, 2 workers", "SPDL, 2 threads", UNIT, *speeds(rounds, *pair), None)


def growth_at_the_peak(make: Callable[[], Iterable[Any]]) -> float:
    """The MiB by which this process alone grows while it loops."""
    before = psutil.Process().memory_info().rss / 2**20
    for _ in make():
        pass
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10 - before


def stacked_apart(samples: list[Any]) -> Any:
    return np.stack([image for image, _ in samples]), np.zeros(1 << 13)


def held_by_targets(make: Callable[[], Iterable[Any]]) -> float:
    """The MiB of shared memory that the small arrays of 64 batches keep."""
    before = psutil.virtual_memory().shared
    kept = [targets for _, targets in make()]
    return (psutil.virtual_memory().shared - before) / 2**20 if kept else 0


def memory() -> Iterator[Row]:
    data = [(np.ones(1 << 15), index) for index in range(800)]
    spawned = {"num_workers": 8, "multiprocessing_context": "spawn"}
    makes = ours(data, BATCH, **spawned), torchs(data, BATCH, **spawned)
    figures = [in_fork(functools.partial(growth_at_the_peak, make)) for make in makes]
    yield Row("200 MiB sent to 8 spawned workers", "torch `DataLoader`", "MiB", *figures, 1)
    copies = Copies(64 * 20, np.ones(IMAGE, np.float32))
    make = ours(copies, 20, "numpy", num_workers=2, collate_fn=stacked_apart)
    held = in_fork(functools.partial(held_by_targets, make))
    yield Row("keeping only the targets of 64 batches", "their size", "MiB", held, 4, 1 / 1.5)


def measure(rounds: int) -> Iterator[Row]:
    for backend in ("torch", "paddle"):  # imports come before the forks, as the peers' do
        list(us.loader([0], us.Batches(1), backend=backend, num_workers=1, threads=True))
    yield from in_memory(rounds)
    yield from uneven(rounds)
    yield from images(rounds)
    yield from memory()

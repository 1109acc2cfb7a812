"""`us.loader` beside torch's, Paddle's and Grain's own loaders, in speed and in peak memory.

- Speed covers whole shuffled epochs, with the workers' start and end. One value in every page of a
  large batch is read, so that memory which is only mapped is paid for.
- Grain's workers are new interpreters, so it is timed from its first batch on.
- Memory is sampled over an epoch of its own, since sampling takes time. Linux only.
"""

from __future__ import annotations

import functools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import paddle
import torch
from datasets_to_load import IMAGE, Copies, Photos, Texts, tokenise
from forks import in_fork, peak_mib
from timing import Row, medians

import unisample as us

BATCH = 64
NATIVE = {"torch": torch.utils.data.DataLoader, "paddle": paddle.io.DataLoader}
Make = Callable[[], Iterable[Any]]


class Case(NamedTuple):
    """`targets` has the ratio to reach for each number of workers."""

    name: str
    data: Any
    targets: dict[int, float]
    collate_fn: Any = None


def cases(backend: str, folder: Path) -> Iterator[Case]:
    framework, image = {"torch": torch, "paddle": paddle}[backend], np.ones(IMAGE, np.float32)
    tensor = torch.from_numpy(image) if backend == "torch" else paddle.to_tensor(image)
    # Paddle's loader takes arrays from a collate_fn, and torch's leaves them as they are.
    collate_fn = functools.partial(tokenise, torch.from_numpy if backend == "torch" else np.asarray)
    yield Case("3x224x224 arrays", Copies(2048, image), {2: 3, 0: 2.5})
    yield Case("3x224x224 tensors", Copies(2048, tensor, framework.clone), {2: 2.5})
    yield Case("JPEG files", Photos(2048, folder), {2: 1.5})
    yield Case("4 numbers", Copies(100_000, np.ones(4, np.float32)), {2: 1, 0: 1})
    yield Case("text", Texts(50_000), {2: 1, 0: 1}, collate_fn)


def epoch(make: Make, from_first_batch: bool = False) -> float:
    """Microseconds for each sample."""
    start, count = time.perf_counter(), 0
    for step, (values, labels) in enumerate(make()):
        if len(values.shape) > 2:
            np.from_dlpack(values).ravel(order="K")[::1024].max()
        count += len(labels)
        if from_first_batch and not step:
            start, count = time.perf_counter(), 0
        end = time.perf_counter()
    return ((end if from_first_batch else time.perf_counter()) - start) / count * 1e6


def ours(backend: str, case: Case, **options: Any) -> Make:
    plan = us.Batches(case.data, BATCH, shuffle=True)
    options |= {"backend": backend, "collate_fn": case.collate_fn}
    return lambda: us.loader(case.data, plan, **options)


def as_arrays(samples: list[Any]) -> Any:
    """Paddle's own workers now and then free a batch of tensors too soon, and the loop fails."""
    return paddle.io.dataloader.collate.default_collate_fn([(x.numpy(), y) for x, y in samples])


def native(backend: str, case: Case, workers: int) -> Make:
    options = {"batch_size": BATCH, "shuffle": True, "collate_fn": case.collate_fn}
    if backend == "paddle" and "tensors" in case.name:
        options["collate_fn"] = as_arrays
    return lambda: NATIVE[backend](case.data, num_workers=workers, **options)


def of_grain(case: Case, workers: int) -> Iterable[Any]:
    import grain
    from absl import flags

    flags.FLAGS.mark_as_parsed()
    batches = grain.MapDataset.source(case.data).shuffle(0).batch(BATCH)
    # No threads inside each worker, as Grain's manual advises for data that is not waited for.
    in_workers = batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    return in_workers.mp_prefetch(grain.MultiprocessingOptions(workers, per_worker_buffer_size=2))


def speeds(rounds: int, *makes: Make, **options: bool) -> list[float]:
    runs = [functools.partial(epoch, make, **options) for make in makes]
    return in_fork(lambda: medians(rounds, *runs))


def peaks(*makes: Make) -> list[float]:
    return [statistics.median(peak_mib(lambda m=m: epoch(m)) for _ in range(3)) for m in makes]


def rows_of(rounds: int, backend: str, case: Case) -> Iterator[Row]:
    peer = f"{backend} `DataLoader`"
    for workers, target in case.targets.items():
        pair = ours(backend, case, num_workers=workers), native(backend, case, workers)
        work = f"{case.name}, {workers} workers"
        turns = rounds if target > 1 else 5 * rounds  # their epochs are short, and the gap small
        yield Row(work, peer, "µs a sample", *speeds(turns, *pair), target)
        yield Row(work, peer, "MiB", *peaks(*pair), 1)
    if backend == "torch" and case.name in ("3x224x224 arrays", "JPEG files"):
        pair = ours(backend, case, num_workers=2, threads=True), native(backend, case, 2)
        yield Row(f"{case.name}, 2 threads", peer, "µs a sample", *speeds(rounds, *pair), None)
        pair = ours("numpy", case, num_workers=2), lambda: of_grain(case, 2)
        figures = speeds(min(rounds, 3), *pair, from_first_batch=True)
        yield Row(f"{case.name}, 2 workers", "Grain `mp_prefetch`", "µs a sample", *figures, None)


def measure(rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        for backend in NATIVE:
            # Imports come before the forks, as the peers' do.
            list(us.loader([0], us.Batches(1), backend=backend, num_workers=1, threads=True))
            for case in cases(backend, Path(folder)):
                yield from rows_of(rounds, backend, case)

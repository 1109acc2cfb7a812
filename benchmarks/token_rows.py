"""`Windows`, a cached `Packed` and `exclude`, each beside what it must keep up with."""

from __future__ import annotations

import functools
import multiprocessing
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from datasets_to_load import IMAGE, Copies
from forks import in_fork
from packing import ROW, log_normal
from timing import Row, medians, milliseconds, peak_megabytes

import unisample as us

BATCH, EOS = 16, 50_256


class Slices:
    """What nanoGPT's users put into torch's loader."""

    def __init__(self, tokens: Any) -> None:
        self.tokens = tokens

    def __len__(self) -> int:
        return (len(self.tokens) - 1) // ROW

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        start = index * ROW
        inputs = torch.from_numpy(self.tokens[start : start + ROW].astype(np.int64))
        return inputs, torch.from_numpy(self.tokens[start + 1 : start + ROW + 1].astype(np.int64))


def of_windows(path: Path, eos: int | None = EOS) -> Any:
    rows = us.Windows(np.memmap(path, "uint16", "r"), ROW, eos=eos)
    return us.loader(rows, us.Batches(rows, BATCH, shuffle=True), backend="torch")


def windows(rounds: int, folder: Path) -> Iterator[Row]:
    firsts = []
    for tokens in (10**11, 10**7):
        with open(path := folder / f"{tokens}.bin", "wb") as file:
            file.truncate(2 * tokens)
        firsts.append(lambda path=path: next(iter(of_windows(path))))
    names = "`Windows`, first batch, 10^11 tokens", "at 10^7"
    yield Row(*names, "ms", *medians(3 * rounds, *map(milliseconds, firsts)), 1 / 3)
    yield Row(*names, "MB", *map(peak_megabytes, firsts), 1 / 3)

    tokens = np.random.default_rng(0).integers(0, EOS, 3 * 10**7, dtype=np.uint16)
    tokens[np.cumsum(log_normal(60_000))] = EOS
    tokens.tofile(path := folder / "train.bin")
    slices = Slices(np.memmap(path, "uint16", "r"))
    makes = (
        functools.partial(of_windows, path),
        functools.partial(of_windows, path, None),
        lambda: torch.utils.data.DataLoader(slices, BATCH, shuffle=True),
    )
    runs = [milliseconds(lambda make=make: sum(1 for _ in make())) for make in makes]
    with_eos, without, theirs = in_fork(lambda: medians(rounds, *runs))
    yield Row("an epoch of `Windows`", "slices in torch's loader", "ms", without, theirs, 1)
    yield Row("the same with `eos`", "slices in torch's loader", "ms", with_eos, theirs, 1)


def held_by_eight(open_it: Any) -> float:
    """The MiB that 8 processes take for what they have opened, with a common page counted once."""
    context = multiprocessing.get_context("fork")
    together, said = context.Barrier(8), context.SimpleQueue()

    def memory() -> int:
        together.wait()
        rollup = Path("/proc/self/smaps_rollup").read_text()
        together.wait()
        return int(re.findall(r"Pss: +(\d+)", rollup)[0])

    def rank() -> None:
        before, rows = memory(), open_it()
        said.put((memory() - before) / 2**10 if len(rows) else 0)

    ranks = [context.Process(target=rank) for _ in range(8)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    return sum(said.get() for _ in ranks)


def cache(rounds: int, folder: Path) -> Iterator[Row]:
    lengths = log_normal(10**7)
    open_it = functools.partial(us.Packed, range(len(lengths)), lengths, ROW, cache=folder)
    built = in_fork(milliseconds(open_it))
    work = "a cached `Packed` of 10^7 samples"
    yield Row(work, "building it", "ms", *medians(rounds, milliseconds(open_it)), built, 20)
    (path,) = folder.glob("*.packing")
    size = path.stat().st_size / 2**20
    yield Row("8 processes that have it", "its file", "MiB", held_by_eight(open_it), size, 1 / 1.2)


def exclude(rounds: int) -> Iterator[Row]:
    dice = np.random.default_rng(0)
    for name, size, data in (
        ("rows of `Windows`", 10**9, None),
        ("3x224x224 arrays", 10**8, Copies(10**8, np.ones(IMAGE, np.float32))),
    ):
        if data is None:
            data = us.Windows(np.broadcast_to(np.uint16(7), size * ROW), ROW, eos=EOS)
        plan = us.Batches(data, BATCH, shuffle=True)

        def run(loader: Any) -> float:
            batches, start = iter(loader), time.perf_counter()
            for _ in range(500):
                next(batches)
            return (time.perf_counter() - start) / 500 * 1e6

        excluded = dice.integers(0, size, 10**6)
        pair = [us.loader(data, plan, backend="numpy", exclude=each) for each in (excluded, None)]
        figures = medians(3 * rounds, *(functools.partial(run, loader) for loader in pair))
        work = f"excluding 10^6 of 10^{len(str(size)) - 1} {name}"
        yield Row(work, "excluding none", "µs a batch", *figures, 1 / 1.1)


def measure(rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        yield from windows(rounds, Path(folder))
        yield from cache(rounds, Path(folder))
    yield from exclude(rounds)

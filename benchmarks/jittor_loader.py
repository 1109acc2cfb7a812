"""unisample's Jittor `DataLoader` against Jittor's own `Dataset`, in speed and in peak memory.

    python benchmarks/jittor_loader.py [--rounds N]

Every run is a fork of one process that has imported Jittor and loaded nothing, so no run inherits
another's caches. The contenders take turns, and each figure is a median over the rounds.

- Speed covers whole shuffled epochs after a first one. Each batch's `Var`s are synced, and one
  value in every page of them is read, so that memory which is only mapped is paid for.
- Memory is the peak over the run's processes and shared memory, less what the run started with. It
  is sampled in a further epoch, since sampling takes time. Linux only.
- Jittor's workers last from epoch to epoch, so its like is `persistent_workers=True`. The
  default, which starts them in every epoch, is measured too.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import psutil
from forks import tree_memory

BATCH_SIZE = 64
# The shape of a sample, and how many make an epoch.
CASES = {"3x224x224": ((3, 224, 224), 4096), "tiny": ((4,), 200_000)}
CONTENDERS = {0: ("jittor", "unisample"), 2: ("jittor", "unisample", "unisample, persistent")}


class Samples:
    """Each sample is a new array, as after decoding, and a label."""

    def __init__(self, shape: tuple[int, ...], size: int) -> None:
        self.shape, self.size = shape, size
        self.pattern = np.ones(shape, np.float32)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.pattern.copy(), index


def make_loader(contender: str, samples: Samples, workers: int) -> Any:
    import jittor as jt

    from unisample.backends.jittor import DataLoader

    if contender != "jittor":
        persistent = contender.endswith("persistent")
        return DataLoader(
            samples, BATCH_SIZE, shuffle=True, num_workers=workers, persistent_workers=persistent
        )

    class Native(jt.dataset.Dataset):
        __getitem__ = Samples.__getitem__

    native = Native(batch_size=BATCH_SIZE, shuffle=True, num_workers=workers)
    native.pattern = samples.pattern
    return native.set_attrs(total_len=len(samples))


def epoch(loader: Any, size: int) -> float:
    """Seconds for one epoch."""
    began, seen = time.perf_counter(), 0
    for images, labels in loader:
        images.data.ravel()[::1024].max()
        seen += len(labels.data)
    if seen != size:
        raise RuntimeError(f"An epoch gave {seen} of {size} samples.")
    return time.perf_counter() - began


def serve(pipe: Connection, contender: str, case: str, workers: int) -> None:
    samples = Samples(*CASES[case])
    loader = make_loader(contender, samples, workers)
    pipe.send(None)
    while pipe.recv():
        pipe.send(epoch(loader, len(samples)))
    loader.terminate()


def run(contender: str, case: str, workers: int) -> tuple[float, float]:
    """Samples a second, and peak MiB."""
    context, this = multiprocessing.get_context("fork"), psutil.Process()
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs, contender, case, workers))
    process.start()
    theirs.close()

    def one_epoch(meanwhile: Callable[[], object] | None = None) -> float:
        ours.send(True)
        while meanwhile and not ours.poll(0.005):
            meanwhile()
        return ours.recv()

    ours.recv()
    memory = [tree_memory(this)]
    one_epoch()
    seconds = one_epoch()
    one_epoch(lambda: memory.append(tree_memory(this)))
    ours.send(False)
    process.join()
    return CASES[case][1] / seconds, (max(memory) - memory[0]) / 2**20


def measure_here(rounds: int) -> list[dict[str, Any]]:
    import unisample.backends.jittor  # noqa: F401

    rows = []
    for case in CASES:
        for workers, contenders in CONTENDERS.items():
            runs: dict[str, list[tuple[float, float]]] = {name: [] for name in contenders}
            for number in range(rounds):
                for name in contenders[:: -1 if number % 2 else 1]:
                    runs[name].append(run(name, case, workers))
            medians = {
                name: [statistics.median(column) for column in zip(*figures, strict=True)]
                for name, figures in runs.items()
            }
            rows += [
                {
                    "samples": case,
                    "workers": workers,
                    "loader": name,
                    "samples_per_second": speed,
                    "peak_mib": memory,
                    "speed_ratio": speed / medians["jittor"][0],
                    "memory_ratio": memory / medians["jittor"][1],
                }
                for name, (speed, memory) in medians.items()
            ]
    return rows


def measure(rounds: int = 3) -> list[dict[str, Any]]:
    """One row for each loader, kind of sample and number of workers. Ratios are to Jittor's.

    It runs in a new interpreter, which keeps Jittor's signal handlers out of the caller's.
    """
    command = [sys.executable, __file__, "--json", f"--rounds={rounds}"]
    output = subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True)
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", action="store_true", help="print the rows as one line of JSON")
    arguments = parser.parse_args()
    rows = measure_here(arguments.rounds)
    if arguments.json:
        print(json.dumps(rows))
        return
    print("| samples | workers | loader | samples/s | ratio | peak MiB | ratio |")
    print("|---|--:|---|--:|--:|--:|--:|")
    for row in rows:
        print(
            "| {samples} | {workers} | {loader} | {samples_per_second:,.0f} | {speed_ratio:.2f} "
            "| {peak_mib:,.1f} | {memory_ratio:.2f} |".format(**row)
        )


if __name__ == "__main__":
    main()

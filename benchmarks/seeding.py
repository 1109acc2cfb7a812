"""What it costs to seed each batch without workers, and to find a dataset's generators.

Each framework gets a new interpreter, since every one that is imported has a generator to seed.
"""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Iterator

import numpy as np
from datasets_to_load import Copies
from timing import Row, Run, medians, milliseconds

import unisample as us

BATCHES = 2000


def per_batch(backend: str, rounds: int) -> list[float]:
    """Microseconds for a batch of one small sample, seeded and not."""
    data = Copies(BATCHES, np.ones(4, np.float32))

    def run(seeded: bool) -> Run:
        loader = us.loader(data, us.Batches(data, 1), backend=backend, seed_workers=seeded)
        return milliseconds(lambda: sum(1 for _ in loader))

    return [1e3 * ms / BATCHES for ms in medians(3 * rounds, run(True), run(False))]


def first_batch(size: int) -> Run:
    data = [(number, number % 10) for number in range(size)]
    plan = us.Batches(size, 64, shuffle=True)
    return milliseconds(lambda: next(iter(us.loader(data, plan, backend="numpy"))))


def measure(rounds: int) -> Iterator[Row]:
    for backend in ("numpy", "torch", "paddle"):
        printed = subprocess.check_output([sys.executable, __file__, backend, str(rounds)])
        seeded, bare = json.loads(printed.splitlines()[-1])
        work, peer = f"a batch of one on `{backend}`", "`seed_workers=False`"
        yield Row(work, peer, "µs", seeded, bare, bare / (bare + 40), "40 µs more")
    large, small = medians(rounds, first_batch(10**7), first_batch(10**3))
    yield Row(
        "the first batch of a list of 10^7", "of 10^3", "ms", large, small, small / 50, "50 ms"
    )


if __name__ == "__main__":
    print(json.dumps(per_batch(sys.argv[1], int(sys.argv[2]))))

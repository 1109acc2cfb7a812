"""unisample beside itself: what it costs to change a mix, at first and after many changes.

Times are CPU time of this process, except where workers take part.
"""

from __future__ import annotations

import itertools
import json
import multiprocessing
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from timing import Row, Run, medians

import unisample as us

SOURCES, BATCH, CHANGES, REPEATS = 30, 64, 10_000, 20
FEW_SOURCES, MANY_SOURCES = 1_000, 10_000
WORKERS, STEPS, STEPS_A_CHANGE, WORK_SECONDS = 2, 200, 20, 0.002


def mix(size: int, count: int = SOURCES, batch_size: int = BATCH) -> us.Mix:
    sources = [us.Source(size // SOURCES, n + 1, name=f"source {n}") for n in range(count)]
    return us.Mix(sources, batch_size, until=size)


def sampler_of(plan: us.Mix) -> us.BatchSampler:
    return us.batch_sampler(plan, backend="numpy", allow_changes=True)


def new_weights() -> Iterator[list[float]]:
    """Far apart, so that some sources are due less than a sample between two changes."""
    random = np.random.default_rng(0)
    while True:
        yield random.lognormal(0, 1.5, SOURCES).tolist()


def history(size: int, changes: int) -> tuple[dict[str, Any], float]:
    """The state after a change before each batch, and the most that a source was off its share."""
    sampler = sampler_of(plan := mix(size))
    batches, behind, worst = iter(sampler), np.zeros(SOURCES), 0.0
    for weights in itertools.islice(new_weights(), changes):
        sampler.set_weights(weights)
        behind += BATCH * np.array(weights) / sum(weights)
        behind -= np.bincount(plan.source_of(next(batches)), minlength=SOURCES)
        worst = max(worst, float(abs(behind).max()))
    return sampler.state_dict(), worst


def cpu_milliseconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    for _ in range(REPEATS):
        work()
    return (time.process_time() - start) / REPEATS * 1e3


def changing(size: int, state: dict[str, Any], steps: int = 1) -> Run:
    """One `set_weights` and the next batches, in a loop that goes on from a state."""

    def run() -> float:
        sampler = sampler_of(mix(size))
        sampler.load_state_dict(state)
        batches, weights = iter(sampler), new_weights()
        next(batches)

        def change() -> None:
            sampler.set_weights(next(weights))
            list(itertools.islice(batches, steps))

        return cpu_milliseconds(change)

    return run


def loading(state: dict[str, Any], *settings: int) -> Run:
    """From making a mix to its first batch after a state."""

    def load() -> None:
        sampler = sampler_of(mix(*settings))
        sampler.load_state_dict(state)
        next(iter(sampler))

    return lambda: cpu_milliseconds(load)


def loading_sources(count: int, added: int) -> Run:
    """`load_state_dict` alone, of a state of `count` sources, into a mix that has `added` more."""
    saved = sampler_of(mix(10**6, count))
    saved.skip(1_000)
    state, plan = saved.state_dict(), mix(10**6, count + added)

    def run() -> float:
        sampler, start = sampler_of(plan), time.process_time()
        sampler.load_state_dict(state)
        return (time.process_time() - start) * 1e3

    return run


class Counted:
    """A dataset that counts the batches that its workers make, each with some work."""

    def __init__(self, size: int) -> None:
        self.size, self.made = size, multiprocessing.Value("q", 0)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> int:
        return index

    def collate(self, samples: list[int]) -> list[int]:
        end = time.process_time() + WORK_SECONDS
        while time.process_time() < end:
            pass
        with self.made.get_lock():
            self.made.value += 1
        return samples


def with_workers(is_changed: bool, figure: str) -> Run:
    """For `STEPS_A_CHANGE` steps of a loader, the "batches" made, or the "ms" by the clock."""

    def run() -> float:
        data = Counted((plan := mix(10**6)).size)
        options = {"num_workers": WORKERS, "collate_fn": data.collate, "allow_changes": True}
        loader, weights = us.loader(data, plan, backend="numpy", **options), new_weights()
        batches = iter(loader)
        next(batches)
        made, start = data.made.value, time.perf_counter()
        for step in range(STEPS):
            if is_changed and step % STEPS_A_CHANGE == 0:
                loader.set_weights(next(weights))
            next(batches)
        spent = {"batches": data.made.value - made, "ms": (time.perf_counter() - start) * 1e3}
        return float(spent[figure]) * STEPS_A_CHANGE / STEPS

    return run


def measure(rounds: int) -> Iterator[Row]:
    many = f"{CHANGES:,} changes"
    for power in (6, 12):
        size = 10**power
        (first, _), (last, worst) = history(size, 1), history(size, CHANGES)
        late, early = medians(rounds, changing(size, last), changing(size, first))
        work = f"`set_weights` and a batch, 10^{power} samples, after {many}"
        yield Row(work, "after 1", "ms", late, early, max(2 / 3, early / 5), "1/1.5, and 5 ms")
        pair = medians(rounds, *(changing(size, last, steps) for steps in (STEPS_A_CHANGE, 1)))
        names = (f"`set_weights` and {STEPS_A_CHANGE} batches, 10^{power} samples", "and 1")
        yield Row(*names, "ms", pair[0], pair[1], None)
        lengths = (len(json.dumps(state)) for state in (last, first))
        names = (f"the state, 10^{power} samples, after {many}", "after 1")
        yield Row(*names, "bytes", next(lengths), next(lengths), 2 / 3)
        changed, same = medians(
            rounds, loading(last, size, SOURCES + 1, 96), loading(last, size, SOURCES, BATCH)
        )
        names = (f"a changed load and a batch, 10^{power} samples", "an unchanged one")
        yield Row(*names, "ms", changed, same, None)
        names = (f"the worst share error over {many}, 10^{power} samples", "the bound")
        yield Row(*names, "samples", worst, 10, 1)
    for load, added in (("an unchanged load", 0), ("a changed load", 1)):
        pair = medians(rounds, *(loading_sources(n, added) for n in (MANY_SOURCES, FEW_SOURCES)))
        names = (f"{load}, {MANY_SOURCES:,} sources", f"{FEW_SOURCES:,} sources")
        yield Row(*names, "ms", pair[0], pair[1], 1 / 12)
    names = (f"{STEPS_A_CHANGE} steps and a change, {WORKERS} workers", "no change")
    for figure, unit in (("batches", "batches made"), ("ms", "ms")):
        pair = medians(rounds, with_workers(True, figure), with_workers(False, figure))
        yield Row(*names, unit, pair[0], pair[1], None)

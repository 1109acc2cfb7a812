"""States of runs that have changed, kept for ever in `changes.json`, with what follows them.

`python -m tests.frozen.changes` adds the entries of new cases, and never changes one.
"""

import itertools
from pathlib import Path

import unisample as us
from tests.frozen.cases import LABELS, digest
from tests.frozen.record import add_entries

FILE = Path(__file__).with_name("changes.json")
S = us.Source
FINE = {256 * n: [998_000 - 2.5 * n, 2000 + 2.5 * n] for n in range(1, 400)}


def drifting():
    return us.Mix([S(5000, 998), S(1000, 2)], 64, until=10**6, schedule=FINE)


def changing(by, batch_size, **sizes):
    sources = [S(size, size % 7 + 1, name=name) for name, size in sizes.items()]
    sources.append(S(700, 2, name="drawn", plan=us.Weighted.balanced(LABELS, batch_size)))
    run_length = 3 if by == "batch" else 1
    plan = us.Mix(sources, batch_size, by=by, run_length=run_length, until=999, seed=3)
    return us.batch_sampler(plan, backend="numpy", allow_changes=True)


def saved(by):
    first = changing(by, 4, web=90, code=11, books=30)
    for step, _ in enumerate(itertools.islice(first, 20)):
        first.set_weights({"code": 1 + step % 3})
    second = changing(by, 5, code=11, web=120)
    second.load_state_dict(first.state_dict())
    second.skip(2)
    second.set_weights({"web": 0.3})
    second.skip(5)
    return second.state_dict()


def loaders(by):
    """The mix that was saved, and another."""
    return [changing(by, 5, code=11, web=120), changing(by, 7, math=40, books=30, web=150)]


def resumed(loader, state):
    loader.load_state_dict(state)
    return digest(loader, 2)


def entries():
    for by in ("sample", "batch"):
        state = saved(by)
        yield f"by {by}", {"state": state, "resumed": [resumed(s, state) for s in loaders(by)]}
    carried = us.batch_sampler(drifting(), backend="numpy")
    carried.skip(1200)
    state = carried.state_dict()
    yield "a schedule's rounding, carried", {"state": state, "resumed": resumed(carried, state)}


if __name__ == "__main__":
    add_entries(FILE, dict(entries()))

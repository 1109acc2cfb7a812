"""Workers and ranks that would lose items, since they read other orders, get an error."""

import collections
import contextlib
import dataclasses
import itertools
import os
import random
import subprocess
import sys
import types

import numpy as np
import pytest

import unisample as us
from tests.strategies import flat
from tests.streams import sources
from tests.streams.sources import (
    InOrder,
    Parts,
    Seekable,
    alone,
    epoch_in_legs,
    load,
)

S = us.Source
ALL = list(range(400))
THE_WAY = "pass a callable that returns only the part that its Shard names"


@dataclasses.dataclass
class Record:
    kind: str
    values: np.ndarray


class Plain:
    def __init__(self, number):
        self.number = number


class Slotted:
    __slots__ = ("number",)

    def __init__(self, number):
        self.number = number


ITEMS = [
    Slotted,
    lambda n: {n, -1},
    int,
    str,
    lambda n: {"text": f"line {n}", "language": "en"},
    lambda n: (np.full((3, 99, 99), n), 0),
    lambda n: [1, *range(n, n + 500)],
    lambda n: Record("photo", np.array([n])),
    Plain,
]


@pytest.mark.parametrize("item", ITEMS)
def test_workers_that_read_other_orders_are_refused(item):
    with pytest.raises(us.UnisampleError, match=f"another order.*between workers.*{THE_WAY}"):
        list(load(alone(sources.ByProcess(map(item, ALL))), num_workers=2, collate_fn=len))


@pytest.mark.parametrize("beside", [[], [S(Parts(range(-50, 0)), 1)]])
@pytest.mark.parametrize(("world", "workers"), [(1, 2), (2, 0), (2, 1)])
def test_a_shuffle_by_the_clock_is_refused_and_the_way_out_works(beside, world, workers):
    def run(data):
        mix = us.StreamMix([S(data, 1), *beside], 8, until="each_once")
        return epoch_in_legs(lambda: mix, [(workers, None)], world)

    with pytest.raises(us.UnisampleError, match=THE_WAY):
        run(sources.ByClock(ALL))
    seen = run(lambda shard: sources.ByClock(Parts(ALL)(shard)))
    assert sorted(seen) == list(range(-50 * len(beside), 400))


class LateDifference(InOrder):
    def __iter__(self):
        yield from self.items[:200]
        yield from sources.ByProcess(self.items[200:])


class OneMoreInTheSecondWorker(InOrder):
    count = 0

    def __iter__(self):
        return iter(self.items[: 397 + self.count])


def test_a_difference_far_into_a_pass_or_at_its_end_is_seen():
    def start(number):
        OneMoreInTheSecondWorker.count = number

    for kind in (LateDifference, OneMoreInTheSecondWorker):
        with pytest.raises(us.UnisampleError, match="other items or another order"):
            list(load(alone(kind(ALL)), num_workers=2, worker_init_fn=start))


def test_one_reader_may_have_any_order_but_can_not_resume_it():
    first = load(alone(sources.ByClock(ALL)))
    next(iter(first))
    assert sorted(flat(first)) == ALL
    list(itertools.islice(first, 20))
    second, unchecked = (load(alone(sources.ByClock(ALL), check_order=c)) for c in (True, False))
    second.load_state_dict(first.state_dict()), unchecked.load_state_dict(first.state_dict())
    with pytest.raises(us.StateError, match=r"after 160 items.*check_order=False"):
        list(second)
    assert len(flat(unchecked)) == 240


class Noisy(InOrder):
    def __iter__(self):
        generator = random.Random()
        return ((generator.random(), item) for item in self.items)


class Signed(InOrder):
    def __iter__(self):
        return ((os.getpid(), item) for item in self.items)


@pytest.mark.parametrize("kind", [list, InOrder])
def test_a_collate_fn_may_add_to_the_items_and_a_caller_change_them(kind):
    def tag(rows):
        return [row.setdefault("copy", row["n"]) for row in rows]

    data = kind({"n": n} for n in range(40))
    loader = load(alone(data, until=120), num_workers=2, collate_fn=tag)
    assert flat(loader) == ALL[:40] * 3
    getattr(data, "items", data).reverse()
    loader.set_epoch(0)
    assert flat(loader) == ALL[39::-1] * 3


def test_a_random_field_is_an_error_and_the_ways_out_work():
    def run(kind, **options):
        seen = epoch_in_legs(lambda: alone(kind(ALL), **options), [(2, 9), (2, None)])
        return [item for _, item in seen]

    with pytest.raises(us.UnisampleError, match=r'Some fields.*check_order="id"'):
        run(Noisy)
    assert run(Noisy, check_order="1") == run(Noisy, check_order=False) == run(Signed) == ALL


@dataclasses.dataclass
class Row:
    step: object
    id: int


class Rows(InOrder):
    """Its `step` is the position. In a fixed order, that is mixed with noise."""

    def __init__(self, row, is_fixed):
        self.row, self.is_fixed = row, is_fixed

    def __iter__(self):
        generator = random.Random()
        ids = ALL if self.is_fixed else generator.sample(ALL, 400)
        for step, number in enumerate(ids):
            yield self.row(step=step + self.is_fixed * generator.random(), id=number)


Pair = collections.namedtuple("Pair", "step id")
ROWS = [dict, Row, types.SimpleNamespace, Pair]


@pytest.mark.parametrize("row", ROWS)
@pytest.mark.parametrize("check_order", [True, "id"])
@pytest.mark.parametrize("legs", [[(2, None)], [(0, 9), (0, None)]])
def test_a_field_that_counts_does_not_hide_another_order(row, check_order, legs):
    with pytest.raises(us.UnisampleError, match="other items or another order"):
        epoch_in_legs(lambda: alone(Rows(row, False), check_order=check_order), legs)


@pytest.mark.parametrize("row", ROWS)
def test_only_the_named_field_is_compared(row):
    seen = epoch_in_legs(lambda: alone(Rows(row, True), check_order="id"), [(2, 9), (2, None)])
    assert [item["id"] if row is dict else item.id for item in seen] == ALL


@pytest.mark.parametrize("kind", [InOrder, Seekable])
def test_a_field_may_be_named_after_a_state_was_saved(kind):
    def mix(step, **options):
        return alone(kind([{"step": step * n, "id": n} for n in ALL]), **options)

    first, second = mix(1), mix(2, check_order="id")
    seen = flat(itertools.islice(first, 20))
    second.load_state_dict(first.state_dict())
    assert [item["id"] for item in seen + flat(second)] == ALL


def test_a_field_that_the_items_lack_is_refused():
    with pytest.raises(us.UnisampleError, match=r"check_order='key'.*no such field.*'step', 'id'"):
        list(alone(Rows(dict, True), check_order="key"))


RANK = """
import os, random, sys
import unisample as us

class Numbers:
    def __init__(self, seed):
        self.seed = seed

    def __iter__(self):
        return iter(random.Random(self.seed).sample(range(400), 400))

def count(mix):
    return sum(map(len, us.loader(mix, backend="numpy", tail="exact")))

rank = int(os.environ["RANK"])
try:
    {}
except us.UnisampleError as error:
    print(error)
print("done", flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def two_ranks(folder, *lines):
    """What each rank prints, under a launcher without a process group. Both are still running."""
    script = folder / "rank.py"
    script.write_text(RANK.format("\n    ".join(lines)))
    (folder / "temp").mkdir(exist_ok=True)
    with contextlib.ExitStack() as stack:
        ranks = []
        for rank in "01":
            variables = {"RANK": rank, "WORLD_SIZE": "2", "TMPDIR": str(folder / "temp")}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            process = subprocess.Popen(
                [sys.executable, script], env=os.environ | variables, **pipes
            )
            ranks.append(stack.enter_context(process))
        said = [itertools.takewhile(lambda line: line != "done\n", rank.stdout) for rank in ranks]
        yield ranks, ["".join(lines).strip() for lines in said]


on_linux = pytest.mark.skipif(sys.platform != "linux", reason="ranks meet without a group on Linux")


@on_linux
def test_ranks_that_make_a_mix_on_different_lines_are_compared(tmp_path):
    mix = "count(us.StreamMix([us.Source(Numbers(rank), 1)], 8))"
    with two_ranks(tmp_path, f"if rank: {mix}", f"else: {mix}") as (_, said):
        assert "other items or another order on ranks" in "".join(said)


@on_linux
@pytest.mark.needs("trainers")
def test_ranks_that_split_a_hugging_face_stream_need_one_seed_for_its_shuffle(tmp_path):
    lines = [
        "import datasets",
        "rows = datasets.Dataset.from_dict({'n': range(80)}).to_iterable_dataset(8)",
        "count(us.StreamMix([us.Source(rows.shuffle(seed=rank), 1)], 4, parts=2))",
    ]
    with two_ranks(tmp_path, *lines) as (_, said):
        assert "shuffled by different seeds" in "".join(said)


@on_linux
def test_a_peek_or_another_mix_on_one_rank_does_not_confuse_the_loops(tmp_path):
    lines = [
        "mixes = [us.StreamMix([us.Source(Numbers(seed), 1)], 8) for seed in (1, 2)]",
        "if rank: next(iter(us.loader(mixes[1], backend='numpy')))",
        "if rank: count(us.StreamMix([us.Source(Numbers(3), 1)], 20))",
        "print(*map(count, mixes))",
    ]
    with two_ranks(tmp_path, *lines) as (_, said):
        assert said == ["200 200"] * 2


@on_linux
def test_ranks_leave_at_most_one_file_which_does_not_mislead_the_next_run(tmp_path):
    def lines(seed):
        return [
            f"mix = us.StreamMix([us.Source(Numbers({seed}), 1)], 8)",
            "loader = us.loader(mix, backend='numpy')",
            "print(sum(len(batch) for _ in range(60) for batch in loader))",
        ]

    with two_ranks(tmp_path, *lines(1)) as (ranks, said):
        assert said == ["12000"] * 2
        for rank in ranks:
            rank.terminate()
    assert len(list((tmp_path / "temp").iterdir())) == 1
    with two_ranks(tmp_path, *lines(2)) as (_, said):
        assert said == ["12000"] * 2
    assert not list((tmp_path / "temp").iterdir())

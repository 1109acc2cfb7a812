"""A source that would lose items, or ranks that would hang, get an error or a warning."""

import dataclasses
import itertools
import os
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.strategies import flat
from tests.streams import sources
from tests.streams.sources import InOrder, Parts, alone, epoch_in_legs, load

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


class ByRank(InOrder):
    def __iter__(self):
        return iter(self.items[int(os.environ.get("RANK", "0")) :: 2])


@pytest.mark.parametrize(("kind", "what"), [(sources.ByProcess, "process id"), (ByRank, "rank")])
@pytest.mark.parametrize("workers", [0, 1])
def test_ranks_without_a_group_warn_of_a_source_that_asks_who_reads_it(kind, what, workers):
    with pytest.warns(us.UnisampleWarning, match=f"looks at the {what}.*world_size=1"):
        next(iter(load(alone(kind(ALL)), 1, 2, num_workers=workers, tail="exact")))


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


def test_a_random_field_is_not_taken_for_another_order():
    def run(kind, **options):
        seen = epoch_in_legs(lambda: alone(kind(ALL), **options), [(2, 9), (2, None)])
        return [item for _, item in seen]

    with pytest.warns(us.UnisampleWarning, match="Some fields.*check_order=False"):
        assert run(Noisy) == ALL
    assert run(Noisy, check_order=False) == run(Signed) == ALL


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


def test_a_callable_in_any_order_goes_on_from_epoch_to_epoch():
    loader = load(alone(lambda s: sources.ByClock(Parts(ALL)(s)), 10, until=200), num_workers=2)
    assert [sorted(flat(loader) + flat(loader)) for _ in range(2)] == [ALL] * 2


def test_a_function_that_shuffles_in_place_is_told_to_shuffle_a_copy():
    files = list(ALL)

    def part(shard):
        random.shuffle(files)
        return files[shard.number :: shard.total]

    def seeded(shard):
        random.Random(shard.seed).shuffle(files)
        return files[shard.number :: shard.total]

    with pytest.raises(us.UnisampleError, match=r"in place.*Shuffle a copy"):
        list(load(alone(part, until=400), 0, 2))
    with pytest.warns(us.UnisampleWarning, match=r"in place.*Shuffle a copy"):
        assert sorted(flat(load(alone(seeded), num_workers=2))) == ALL


def test_parts_that_read_a_shared_file_in_other_orders_are_refused():
    def part(shard):
        return shard.split(FILES[:3], lambda file: random.Random(shard.number).sample(file, 16))

    with pytest.raises(
        us.UnisampleError, match=r"for file \d of shard.split.*without shard.number"
    ):
        list(load(alone(part), num_workers=2))


def test_a_callable_that_ignores_its_shard_gets_a_warning():
    with pytest.warns(us.UnisampleWarning, match="Parts 0 and 1 .* begin with the same items"):
        list(load(alone(lambda _: ALL), num_workers=2))


FILES = [range(100 * number, 100 * number + 16) for number in range(10)]


def test_uneven_parts_get_a_warning():
    def whole_files(shard):
        return itertools.chain(*FILES[:3][shard.number :: shard.total])

    with pytest.warns(us.UnisampleWarning, match=r"have \d+ and \d+ items.*shard.split"):
        list(load(alone(whole_files, until=160), num_workers=2))


def test_ten_files_on_eight_ranks_weigh_alike():
    seen = epoch_in_legs(
        lambda: alone(lambda s: s.split(FILES, iter), 4, until=640), [(0, None)], 8
    )
    assert Counter(seen) == dict.fromkeys(flat(FILES), 4)


@given(st.integers(0, 30), st.integers(1, 40), st.integers(1, 12), st.integers(0, 99))
def test_split_gives_each_item_to_one_part_and_all_parts_as_many(files, size, total, seed):
    def read(number):
        return range(number * size, (number + 1) * size)

    parts = [list(us.Shard(n, total, 0, 0, seed).split(range(files), read)) for n in range(total)]
    assert sorted(flat(parts)) == list(range(files * size))
    assert max(map(len, parts)) - min(map(len, parts)) <= min(total // 2, files % total)


def uneven(shard):
    return range(100 * shard.number, 100 * shard.number + (16, 28)[shard.number])


@pytest.mark.parametrize(
    ("data", "options", "fix"),
    [
        (uneven, {"drop_last": True}, {"until": 16}),
        (uneven, {}, {"until": 16}),
        (uneven, {"until": "each_once", "drop_last": False, "tail": "drop"}, {"until": 16}),
        (Parts(ALL), {"until": 17}, {"drop_last": True}),
        (range(17), {}, {"tail": "pad"}),
    ],
)
def test_unequal_steps_get_a_warning_at_construction_whose_fix_works(data, options, fix):
    def loaders(tail=None, **options):
        return [load(us.StreamMix([S(data, 1)], 4, **options), r, 2, tail=tail) for r in (0, 1)]

    with pytest.warns(us.UnisampleWarning, match=f"unequal steps.*{next(iter(fix))}"):
        unequal = loaders(**options)
    assert len({len(list(loader)) for loader in unequal}) == 2
    assert len({len(list(loader)) for loader in loaders(**options | fix)}) == 1


@pytest.mark.parametrize(
    ("data", "until", "tail"),
    [
        (uneven, "each_once", None),
        (uneven, None, "exact"),
        (range(18), None, None),
        (ALL, 18, None),
    ],
)
def test_evaluation_and_equal_steps_get_none(data, until, tail):
    assert list(load(alone(data, 4, until=until), 1, 2, tail=tail))


@pytest.mark.parametrize("rank", [0, 1])
def test_where_only_the_last_step_can_tell_each_rank_warns_there(rank):
    loader = load(alone(InOrder(range(17)), 4), rank, 2)
    with pytest.warns(us.UnisampleWarning, match=r"unequal steps.*1 sample.*drop_last=True"):
        assert len(list(loader)) == 3 - rank
    assert len(list(load(alone(InOrder(range(18)), 4), rank, 2))) == 3


def fields(line):
    return next(iter(line))


LINES = [[n] if n != 13 else [] for n in range(30)]


class Indexed:
    def __getitem__(self, index):
        return LINES[index][0]


class IndexedWithLength(Indexed):
    def __len__(self):
        return 14


class Mapped:
    def __iter__(self):
        return map(fields, LINES)


class Stepping:
    def __iter__(self):
        self.lines = iter(LINES)
        return self

    def __next__(self):
        return fields(next(self.lines))


class Generating:
    def __iter__(self):
        yield from (line[0] for line in LINES)


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (Indexed(), IndexError),
        (IndexedWithLength(), IndexError),
        (Generating(), IndexError),
        (Mapped(), RuntimeError),
        (Stepping(), RuntimeError),
        (lambda shard: shard.split([LINES], lambda lines: map(fields, lines)), RuntimeError),
    ],
)
@pytest.mark.parametrize(
    "options", [None, {}, {"num_workers": 1}, {"num_workers": 1, "threads": True}]
)
def test_an_error_is_never_taken_for_the_end(data, error, options):
    mix, seen = alone(data, 4), []
    batches = iter(mix if options is None else load(mix, **options))
    with pytest.raises(error):
        seen.extend(batches)
    assert flat(seen) == ALL[:12]
    with pytest.warns(us.UnisampleWarning, match="can't go on"):
        assert not list(batches)


class ResetsAtItsEnd:
    at = 0

    def __iter__(self):
        self.at = 0
        return self

    def __next__(self):
        self.at = (self.at + 1) % 4
        if not self.at:
            raise StopIteration
        return self.at


class EndsByIndexError:
    def __getitem__(self, index):
        return [1, 2, 3][index]


@pytest.mark.parametrize("data", [ResetsAtItsEnd(), EndsByIndexError()])
def test_and_an_end_is_not_taken_for_an_error(data):
    assert flat(alone(data, 2)) == [1, 2, 3]

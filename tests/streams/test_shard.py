"""The parts of a callable source, and `shard.split`."""

import itertools
import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.strategies import flat
from tests.streams.sources import (
    alone,
    buffered,
    epoch_in_legs,
    load,
)

ALL = list(range(400))


def test_parts_that_read_a_shared_file_in_other_orders_are_refused():
    def part(shard):
        return shard.split(FILES[:3], lambda file: random.Random(shard.number).sample(file, 16))

    with pytest.raises(
        us.UnisampleError, match=r"for file \d of shard.split.*without shard.number"
    ):
        list(load(alone(part), num_workers=2))


def test_a_callable_that_ignores_its_shard_is_refused():
    with pytest.raises(us.UnisampleError, match=r"Parts 0 and 1 .* begin with the same items"):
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


@given(st.integers(1, 30), st.integers(1, 40), st.integers(1, 12), st.integers(0, 99))
def test_split_gives_each_item_to_one_part_and_all_parts_as_many(files, size, total, seed):
    def read(number):
        return range(number * size, (number + 1) * size)

    parts = [list(us.Shard(n, total, 0, 0, seed).split(range(files), read)) for n in range(total)]
    assert sorted(flat(parts)) == list(range(files * size))
    assert max(map(len, parts)) - min(map(len, parts)) <= min(total // 2, files % total)


def test_split_takes_names_in_any_order():
    def part(shard):
        names = random.Random(shard.number).sample("abcdefgh", 8)
        return shard.split(names, lambda name: [f"{name}{n}" for n in range(4)])

    assert len(set(epoch_in_legs(lambda: alone(part), [(0, None)], 2))) == 32


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
@pytest.mark.parametrize("files", [8, 10])
@pytest.mark.parametrize(("world", "workers"), [(1, 4), (2, 2), (4, 0), (1, 0)])
def test_each_file_draws_numbers_of_its_own(draw, files, world, workers):
    def part(shard):
        return shard.split(range(files), lambda file: ((file, n, draw()) for n in range(40)))

    seen = epoch_in_legs(lambda: alone(part), [(workers, 5), (workers, None)], world)
    assert len({item[:2] for item in seen}) == len({item[2] for item in seen}) == 40 * files
    assert sorted(seen) == sorted(epoch_in_legs(lambda: alone(part), [(workers, None)], world))


def test_a_file_that_does_not_draw_is_not_read_ahead_and_leaves_the_callables_draws():
    def read(file):
        record = {}
        for record["n"] in range(40 * file, 40 * file + 40):
            yield record

    def by_split(shard):
        numbers = (record["n"] for record in shard.split(range(8), read))
        return buffered(numbers, 30, random.randrange)

    def by_hand(shard):
        files = list(shard.split(range(8), lambda file: [file]))
        return buffered((record["n"] for f in files for record in read(f)), 30, random.randrange)

    assert flat(load(alone(by_split, until=160), 1, 2)) == flat(
        load(alone(by_hand, until=160), 1, 2)
    )


def test_a_function_that_shuffles_in_place_is_told_to_shuffle_a_copy():
    files = list(ALL)

    def part(shard):
        random.shuffle(files)
        return (file for at, file in enumerate(files) if at % shard.total == shard.number)

    with pytest.raises(us.UnisampleError, match=r"in place.*Shuffle a copy"):
        list(load(alone(part, until=400), 0, 2))
    assert sorted(flat(load(alone(part, check_order=False), num_workers=2))) == ALL

"""The finder of random generators goes through attributes and containers, and nothing else."""

import collections
import random
import types

import numpy as np
import pytest

from unisample.data.generators import find_generators


class Slotted:
    __slots__ = ("held", "unset")

    def __init__(self, held):
        self.held = held

    def __getattr__(self, name):
        raise RuntimeError("the search must run no code of the object's")


@pytest.mark.parametrize("make", [random.Random, np.random.default_rng, np.random.RandomState])
@pytest.mark.parametrize(
    "hold",
    [
        lambda held: [0, held],
        lambda held: (held, held),
        lambda held: {"key": held},
        lambda held: collections.deque([held]),
        lambda held: types.SimpleNamespace(held=held),
        lambda held: [*range(1000), held],
        Slotted,
    ],
)
def test_a_generator_is_found_once_with_all_that_holds_it(make, hold):
    outer = hold(inner := hold(generator := make(0)))
    found = find_generators(outer)
    assert found.generators == [generator]
    assert found.holders == {id(outer), id(inner), id(generator)}


def test_every_piece_of_a_long_container_is_searched():
    pieces = {number: Slotted(random.Random(number)) for number in range(3000)}
    assert set(find_generators(pieces).generators) == {piece.held for piece in pieces.values()}


def test_a_long_list_of_samples_is_not_walked():
    samples = [{"tokens": [number]} for number in range(100_000)]
    assert len(find_generators(Slotted(samples)).objects) < 100


def test_code_is_not_looked_into_and_a_cycle_ends():
    generator = random.Random()
    cycle = [lambda: generator, random, random.shuffle, type("Kind", (), {"held": generator})]
    cycle.append(cycle)
    assert find_generators(cycle).generators == []

"""Finding the random generators that a dataset or a stream keeps.

The search goes through attributes and containers only. It never looks into a function, a class or
a module, so it does not find a generator in a global variable or a closure.
"""

from __future__ import annotations

import collections
import functools
import itertools
import random
import sys
import types
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from unisample.data.digest import attributes
from unisample.data.global_generators import is_global, saved_state
from unisample.data.views import parts_of
from unisample.order import hashing
from unisample.tensors import tensor_types

# A longer container is taken for samples, unless one of a few entries spread over it holds a
# generator.
LONG_CONTAINER = 256
_ENTRIES_TRIED = 16
DEEPEST = 24
# The search gives up after so many objects in a row without a generator, as in a large graph.
_MOST_IN_VAIN = 50_000

_SCALARS = (str, bytes, int, float, complex, range, type(None))
_CONTAINERS = (list, tuple, dict, collections.deque)
# Hugging Face's generators only stand for seeds, and a `StreamMix` seeds its own sources.
_CLOSED_MODULES = ("datasets.", "unisample.streams.")


class Found(NamedTuple):
    """What a search has met, each thing once, in an order that is the same in every process.

    Attributes:
        generators: the random generators.
        holders: the `id` of each object and container on the way to one of them.
        objects: everything but numbers and strings.
    """

    generators: list[object]
    holders: set[int]
    objects: list[object]


def find_generators(root: object) -> Found:
    """The generators of Python, NumPy and torch that `root` holds, however deep inside it.

    >>> pieces = [{"generator": random.Random(number)} for number in range(300)]
    >>> len(find_generators(pieces).generators)
    300
    """
    search = _Search(_attribute_values)
    search.visit(root, DEEPEST)
    return Found(search.generators, search.holders, list(search.seen.values()))


def is_generator(value: object) -> bool:
    """Whether it is a random generator of Python's, NumPy's or torch's."""
    of_torch = getattr(sys.modules.get("torch"), "Generator", None)
    return type(value) in (random.Random, np.random.Generator, np.random.RandomState, of_torch)


def find_by_source(holders: Iterable[object]) -> list[list[object]]:
    """The generators of each dataset inside the holders, and then of the holder itself.

    One that several of them share counts for the first. The global ones are left out.
    """
    search, found = _Search(_with_transforms), []

    def visit(dataset: object) -> None:
        for part in parts_of(dataset):
            visit(part)
        search.generators, search.in_vain = [], 0
        search.visit(dataset, DEEPEST)
        found.append([each for each in search.generators if not is_global(each)])

    for holder in holders:
        visit(holder)
    return found


def peek(generator: object) -> int:
    """A number that stands for a generator's state, which stays as it is."""
    put, state = saved_state(generator)
    try:
        return _draw(generator)
    finally:
        put(state)


def reseed(generator: object, key: int) -> None:
    """Give a generator a state that follows from its present one and a key."""
    seed(generator, hashing.extend(key, _draw(generator)))


def seed(generator: Any, key: int) -> None:
    """Seed any kind of generator with 64 bits, or as many as it takes."""
    if isinstance(generator, random.Random):
        generator.seed(key)
    elif isinstance(generator, np.random.RandomState):
        try:
            generator.seed(key >> 32)
        except TypeError:  # it is not a Mersenne Twister
            bits = getattr(np.random, generator.get_state(legacy=False)["bit_generator"])
            generator.set_state(bits(key).state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(key).state
    else:
        generator.manual_seed(key >> 1)


def _draw(generator: Any) -> int:
    if isinstance(generator, random.Random):
        return generator.getrandbits(63)
    if isinstance(generator, np.random.RandomState):
        return int.from_bytes(generator.bytes(7), "big")
    if isinstance(generator, np.random.Generator):
        return int(generator.integers(2**62))
    return int(generator.initial_seed())


def is_of_standard_library(kind: type) -> bool:
    """Whether a class is Python's own, as a logger's or a thread's is."""
    return kind.__module__.partition(".")[0] in sys.stdlib_module_names


class _Search:
    def __init__(self, inside: Callable[[object], Iterable[object]]) -> None:
        self._inside = inside
        self.generators: list[object] = []
        self.holders: set[int] = set()
        self.seen: dict[int, object] = {}
        self.in_vain = 0

    def visit(self, value: object, depth: int) -> bool:
        """Whether the value is a generator or holds one."""
        if type(value) in _SCALARS:
            return False
        if id(value) in self.seen or not depth or self.in_vain > _MOST_IN_VAIN:
            return id(value) in self.holders
        self.seen[id(value)] = value
        self.in_vain += 1
        if is_generator(value):
            self.generators.append(value)
            self.in_vain, holds = 0, True
        else:
            holds = self._visit_entries(value, depth - 1)
            holds |= self._visit_all(self._inside(value), depth - 1)
        if holds:
            self.holders.add(id(value))
        return holds

    def _visit_entries(self, value: object, depth: int) -> bool:
        if not isinstance(value, _CONTAINERS):
            return False
        entries = value.values() if isinstance(value, dict) else value
        if len(entries) > LONG_CONTAINER and not self._visit_all(_spread_over(entries), depth):
            return False
        return self._visit_all(entries, depth)

    def _visit_all(self, values: Iterable[object], depth: int) -> bool:
        holds = False
        for value in values:
            holds |= self.visit(value, depth)
        return holds


def _spread_over(entries: Collection[object]) -> Iterable[object]:
    stride = len(entries) // _ENTRIES_TRIED | 1  # odd, for two kinds of entry that take turns
    if isinstance(entries, (list, tuple)):
        return [*entries[::stride], entries[-1]]
    return itertools.islice(entries, 0, None, stride)


def _attribute_values(value: object) -> Iterable[object]:
    kind = type(value)
    is_closed = is_of_standard_library(kind) or kind.__module__.startswith(_CLOSED_MODULES)
    is_code_or_tensor = isinstance(value, (type, types.ModuleType, *tensor_types()))
    if kind is not types.SimpleNamespace and (is_closed or is_code_or_tensor):
        return ()
    return attributes(value).values()


def _with_transforms(value: object) -> Iterable[object]:
    """Also its class's, a method's object, a partial's arguments, and a Hugging Face transform.

    A stream's copy can't be given its own of these.
    """
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if type(value).__module__ == "datasets.arrow_dataset":
        return [getattr(value, "_format_kwargs", None)]
    return [*_attribute_values(value), *_of_class(type(value))]


def _of_class(kind: type) -> list[object]:
    own = (base for base in kind.__mro__ if not is_of_standard_library(base))
    kinds = (random.Random, np.random.Generator, np.random.RandomState)
    return [value for base in own for value in vars(base).values() if type(value) in kinds]

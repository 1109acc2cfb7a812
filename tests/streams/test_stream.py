"""How a pass begins: on a copy, told its number, and with generators that follow it."""

import collections
import functools
import io
import itertools
import random
import types

import numpy as np
import pytest

import unisample as us
from tests.strategies import flat
from tests.streams import sources
from tests.streams.sources import (
    alone,
    buffered,
    epoch_in_legs,
    load,
)

S = us.Source
ALL = list(range(400))


class Epochs:
    def __init__(self, count):
        self.count, self.told = count, {"epoch": None}

    def set_epoch(self, epoch):
        self.told["epoch"] = epoch

    def __iter__(self):
        return iter([self.told["epoch"]] * self.count)


@pytest.mark.parametrize(
    ("until", "side"),
    [("main", [[0, 1, 2], [3, 4, 5]]), ("longest", [[0, 100_000], [1, 100_001]])],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_set_epoch_is_told_the_pass_on_a_copy(until, side, workers):
    data = Epochs(3), Epochs(1)
    mix = us.StreamMix([S(data[0], 1, main=True), S(data[1], 1)], 6, until=until)
    loader = load(mix, num_workers=workers)
    assert [flat(loader), flat(loader)] == [[0, 0, 0, *side[0]], [1, 1, 1, *side[1]]]
    assert [source.told for source in data] == [{"epoch": None}] * 2


def test_a_callers_own_set_epoch_gets_a_warning_and_the_way_out_works():
    class Curriculum(sources.ByEpoch):
        def __iter__(self):
            return (self.epoch for _ in itertools.count())

    def run(**options):
        source = Curriculum([])
        loader = load(alone(source, 1, until=1, **options))
        return [(source.set_epoch(epoch), *flat(loader))[1] for epoch in range(3)]

    with pytest.warns(us.UnisampleWarning, match="yours has no effect.*set_epoch=False"):
        assert run() == [0, 0, 0]
    assert run(set_epoch=False) == [0, 1, 2]


class Closing(sources.ByEpoch):
    def __init__(self, items):
        self.file = io.StringIO(" ".join(map(str, items)))

    def __iter__(self):
        return buffered(
            map(int, self.file.getvalue().split()), 20, random.Random(self.epoch).randrange
        )

    def __del__(self):
        self.file.close()


class Forwarding:
    def __init__(self, items):
        self.inner = sources.ByEpoch(items)

    def __getattr__(self, name):
        return getattr(self.inner, name)

    def __iter__(self):
        return iter(self.inner)


class InStages(sources.ByEpoch):
    def __init__(self, items, bind):
        self.items, self.stages = items, [bind(self)]

    def shuffled(self):
        return super().__iter__()

    def __iter__(self):
        return self.stages[0]()


@pytest.mark.parametrize(
    "make",
    [
        Closing,
        Forwarding,
        lambda items: InStages(items, lambda own: own.shuffled),
        lambda items: InStages(items, lambda own: lambda: own.shuffled()),
        lambda items: InStages(items, lambda own: functools.partial(InStages.shuffled, own)),
    ],
)
def test_a_source_that_is_awkward_to_copy_is_told_too(make):
    mix, plain = alone(make(ALL)), alone(sources.ByEpoch(ALL))
    assert [flat(mix) for _ in range(3)] == [flat(plain) for _ in range(3)]


@pytest.mark.filterwarnings("ignore:.*new workers read it again")
@pytest.mark.parametrize("workers", [0, 1])
def test_a_change_between_epochs_reaches_the_copy(workers):
    source = sources.ByEpoch([[n] for n in range(99)])
    loader = load(alone(source, until=16, check_order=False), num_workers=workers)
    assert {len(item) for item in flat(loader)} == {1}
    source.items[:] = [item * 2 for item in source.items]
    assert {len(item) for item in flat(loader)} == {2}


class Place:
    def __init__(self):
        self.at = 0


class KeptIn:
    """A source with a state, which keeps its place in the given kind of thing."""

    def __init__(self, holder):
        self.holder = holder

    def _slot(self):
        return (vars(self.holder), "at") if isinstance(self.holder, Place) else (self.holder, 0)

    def state_dict(self):
        holder, key = self._slot()
        return {"at": int(holder[key])}

    def load_state_dict(self, state):
        holder, key = self._slot()
        holder[key] = state["at"]

    def __iter__(self):
        while (at := self.state_dict()["at"]) < 20:
            self.load_state_dict({"at": at + 1})
            yield at


@pytest.mark.parametrize("holder", [{0: 0}, [0], np.zeros(1, int), Place()], ids=type)
def test_a_peek_moves_nothing(holder):
    source = KeptIn(holder)
    loader = load(alone(source, 4))
    next(iter(loader))
    assert source.state_dict() == {"at": 0}
    assert flat(loader) == flat(loader) == ALL[:20]


def test_a_place_that_no_copy_can_have_is_put_back():
    loader = load(alone(KeptIn(memoryview(bytearray(1))), 4))
    next(iter(loader))
    assert flat(loader) == flat(loader) == ALL[:20]


class Slotted:
    __slots__ = ("generator", "items", "unset")
    __init__, __iter__ = sources.Piece.__init__, sources.Piece.__iter__


class Pickling(sources.Piece):
    def __getstate__(self):
        return vars(self)


@pytest.mark.parametrize(
    "make",
    [
        lambda: sources.Pieces(300),
        lambda: sources.Pieces(5, tuple),
        lambda: sources.Pieces(300, collections.deque),
        lambda: sources.Pieces(5, piece=Slotted),
        lambda: sources.Pieces(5, piece=Pickling),
    ],
)
def test_generators_deep_in_a_source_follow_the_pass_too(make):
    size = 4 * len(make().pieces)
    seen = epoch_in_legs(lambda: alone(make(), size // 4, until=3 * size), [(0, 6), (1, None)])
    passes = [tuple(seen[at : at + size]) for at in range(0, 3 * size, size)]
    assert [sorted(one) for one in passes] == [list(range(size))] * 3
    assert len(set(passes)) == 3
    assert seen == flat(alone(make(), until=3 * size))


class Stepping:
    def __init__(self, items):
        self.items = iter(items)

    def __iter__(self):
        return self

    def __next__(self):
        return next(self.items)


@pytest.mark.parametrize("steps", [1, None])
def test_an_iterator_of_ones_own_that_does_not_start_again_is_refused(steps):
    mix = alone(Stepping(ALL), until="each_once")
    assert flat(itertools.islice(mix, steps)) == ALL[: steps and 8]
    with pytest.raises(us.UnisampleError, match="one-shot"):
        list(mix)


def test_an_attribute_that_is_set_between_epochs_reaches_the_copy():
    class Scaled(sources.ByEpoch):
        def __iter__(self):
            return ({"id": n, "scale": self.settings.scale} for n in itertools.count())

    source, seen = Scaled([]), []
    source.settings = types.SimpleNamespace()
    mix = alone(source, 1, until=1, check_order="id")
    for source.settings.scale in (4, 6, 8):
        seen += flat(mix)
    assert [(item["id"], item["scale"]) for item in seen] == [(0, 4), (1, 6), (2, 8)]

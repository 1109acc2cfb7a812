import copy

import numpy as np
import pytest

import unisample as us
from tests.compat.helpers import flat, plain
from unisample.compat.paddle import (
    MultiDataProvider,
    register_provider,
)


def config(provider, ratio=1, main=False, **more):
    return {"provider": provider, "data_ratio": ratio, "is_main_data": main, **more}


def parts(provider):
    return [[plain(part.data) if part else [] for part in batch] for batch in provider]


class Counter:
    """A provider in the old style: it is its own iterator, and stays spent until it is reset."""

    def __init__(self, stop):
        self.stop, self.at, self.calls = stop, 0, []

    def __iter__(self):
        return self

    def __next__(self):
        if self.at == self.stop:
            raise StopIteration
        self.at += 1
        return self.at

    def reset(self):
        self.at = 0
        self.calls.append("reset")

    def shuffle(self):
        self.calls.append("shuffle")


def test_training_ends_with_the_main_provider(backend):
    configs = [config(range(10, 14), 2, True), config(Counter(3), 2)]
    provider = MultiDataProvider(configs, 4, backend=backend)
    assert parts(provider) == [[[10, 11], [1, 2]], [[12, 13], [3, 1]]]
    assert parts(provider)[0] == [[10, 11], [2, 3]]
    provider.reset()
    batch = next(iter(provider))
    assert [(part.data_id, len(part)) for part in batch] == [(0, 2), (1, 2)]
    assert plain(batch[1].data) == [1, 2]
    assert type(batch[0].data).__module__.startswith(backend)


def test_test_mode_reads_each_provider_once(backend):
    configs = [config([1], main=True), config([5, 6, 7])]
    provider = MultiDataProvider(configs, 2, for_test=True, backend=backend)
    assert parts(provider) == parts(provider) == [[[1], [5]], [[], [6, 7]]]


def test_shares_keep_the_batch_size_and_the_ratios():
    configs = [config(range(56), 7, True), config(range(3), 2), config(range(3), 1)]
    sizes = np.array([list(map(len, batch)) for batch in MultiDataProvider(configs, 8)])
    assert set(sizes.sum(axis=1)) == {8}
    assert sizes.sum(axis=0).tolist() == [56, 16, 8]


def test_reset_and_shuffle_reach_every_provider():
    samples, counter = list(range(30)), Counter(2)
    provider = MultiDataProvider([config(samples, main=True), config(counter)], 4)
    provider.shuffle()
    provider.reset()
    assert counter.calls == ["shuffle", "reset"]
    seen = flat(batch[0] for batch in parts(provider))
    assert seen != sorted(seen) == samples


def test_a_provider_whose_shuffle_returns_a_copy():
    class Frozen(tuple):
        def shuffle(self):
            return Frozen(self[::-1])

    provider = MultiDataProvider([config(Frozen([1, 2, 3]), main=True)], 3)
    provider.shuffle()
    assert parts(provider) == [[[3, 2, 1]]]


def test_registered_providers():
    register_provider(Counter)

    @register_provider("squares")
    def reader(stop):
        return (n * n for n in range(stop))

    configs = [config("squares", 1, True, args={"stop": 3}), config("Counter", args={"stop": 2})]
    before = copy.deepcopy(configs)
    for _ in range(2):
        assert parts(MultiDataProvider(configs, 2)) == [[[0], [1]], [[1], [2]], [[4], [1]]]
    assert configs == before


@pytest.mark.parametrize(
    ("other", "message"),
    [([], r"sub_data_configs\[1\].* is empty"), (iter([1]), r"\[1\].provider is a one-shot")],
)
def test_a_provider_that_cannot_go_on(other, message):
    with pytest.raises(us.UnisampleError, match=message):
        parts(MultiDataProvider([config(range(9), main=True), config(other)], 2))


@pytest.mark.parametrize(
    ("configs", "message"),
    [
        ([config([1])], "is_main_data=True"),
        ([], "is_main_data=True"),
        ([config([1], 0.5, True)], r"sub_data_configs\[0\].data_ratio=0.5"),
        ([config([1], 0, True)], r"sub_data_configs\[0\].data_ratio=0"),
        ([config([1], 1, True, data_ration=1)], "Did you mean 'data_ratio'"),
        ([config("nothing", 1, True)], r"\[0\].provider='nothing' is not registered"),
        ([config(5, 1, True)], "not a stream"),
        ([config(Counter, 1, True)], r"\[0\].args"),
    ],
)
def test_bad_provider_configs(configs, message):
    with pytest.raises(us.UnisampleError, match=message):
        MultiDataProvider(configs, 2)


def test_a_provider_that_came_used_up_is_reset():
    class Cards:
        def __init__(self, full):
            self.full, self.left = full, []

        def reset(self):
            self.left = list(self.full)

        def __iter__(self):
            while self.left:
                yield self.left.pop()

    main = config(range(2), main=True)
    assert parts(MultiDataProvider([main, config(Cards([7]))], 2)) == [[[0], [7]], [[1], [7]]]
    with pytest.raises(us.UnisampleError, match=r"\[1\].provider is empty"):
        parts(MultiDataProvider([main, config(Cards([]))], 2))


def test_a_provider_may_be_a_class_without_a_signature():
    with pytest.raises(us.UnisampleError, match=r"provider gives \{\}, which is not a stream"):
        MultiDataProvider([config(dict, main=True)], 2)

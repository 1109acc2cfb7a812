import random

import numpy as np
import pytest

import unisample as us
from tests.backends.native import Made
from tests.sampling.test_iterator import FORKED, WAYS
from unisample.testing.subject import loop

PLAN = us.Batches(12, 2, shuffle=True)


def augmented(_index):
    info = us.batch_info()
    return info.epoch, info.rng.integers(2**30)


def mixed_up(samples):
    return [samples, int(us.batch_info().rng.integers(2**30)), us.batch_info().epoch]


def epochs(loader):
    return [loop(loader), loop(loader)]


def test_it_gives_the_same_numbers_with_any_workers_and_after_a_restart(backend):
    def make(name=backend, **options):
        return us.loader(Made(augmented, 12), PLAN, backend=name, **options)

    first, second = epochs(make("numpy"))
    assert all(epochs(make(**options)) == [first, second] for options in WAYS.values())
    assert loop(make(seed_workers=False, **FORKED)) == first
    assert [batch[0] for batch in first + second] == [[0, 0]] * 6 + [[1, 1]] * 6
    assert len({draw for _, draws in first + second for draw in draws}) == 24
    saver, resumed = make(), make(rank=1, world_size=2)
    loop(saver, steps=2)
    resumed.load_state_dict(saver.state_dict())
    assert loop(resumed) == first[3::2]


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_collate_fn_has_it_too(is_stream):
    def make(**options):
        plan = us.StreamMix([us.Source(range(12), 1)], 2) if is_stream else PLAN
        data = plan if is_stream else range(12)
        return us.loader(data, plan, backend="numpy", collate_fn=mixed_up, **options)

    first, second = epochs(make())
    assert all(epochs(make(**options)) == [first, second] for options in WAYS.values())
    assert len({draw for _, draw, _ in first + second}) == 12
    assert [epoch for *_, epoch in first + second] == [0] * 6 + [1] * 6


def test_elsewhere_it_is_none():
    def with_a_loader_inside(index):
        before = us.batch_info()
        loop(us.loader(Made(augmented, 12), PLAN, backend="numpy"))
        return us.batch_info() is before

    for batch in us.loader(Made(with_a_loader_inside, 2), us.Batches(2), backend="numpy"):
        assert (batch.tolist(), us.batch_info()) == ([True], None)
    with pytest.raises(ZeroDivisionError):
        loop(us.loader(Made(lambda index: 1 // 0, 2), us.Batches(2), backend="numpy"))
    assert us.batch_info() is None


def test_loaders_over_different_datasets_draw_different_numbers(backend):
    def draws(plan):
        dataset = Made(lambda _: [random.random(), np.random.rand(), augmented(0)[1]], plan.size)
        return set(np.ravel(loop(us.loader(dataset, plan, backend=backend, **FORKED))).tolist())

    assert not draws(us.Batches(8, shuffle=True)) & draws(us.Batches(12, shuffle=True))
    odd, even = (us.Batches(indices=[*range(n, 12, 2), 20], batch_size=7) for n in (0, 1))
    assert not draws(odd) & draws(even)

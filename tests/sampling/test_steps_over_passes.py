"""A rank's batches lie far apart, and no chunk of them waits for many passes' set-up."""

import itertools

import numpy as np
import pytest

import unisample as us
from tests.strategies import sampler

SIZE = 10**5


def drawn():
    return us.Weighted(np.ones(SIZE), 32, replacement=False, num_samples=2000)


def mix(plan, **options):
    sources = [us.Source(plan.size, 1, plan=plan, name="a"), us.Source(10**9, 1, name="b")]
    return us.Mix(sources, 32, until=10**9, **options)


@pytest.fixture
def set_ups(monkeypatch):
    """The epochs that a plan was set up for. A `Weighted` is spared the work."""
    epochs, table = [], us.PK._table
    monkeypatch.setattr(
        us.Weighted, "_order", lambda _, epoch: epochs.append(epoch) or np.arange(2000) + epoch
    )
    monkeypatch.setattr(us.PK, "_table", lambda p, epoch: epochs.append(epoch) or table(p, epoch))
    return epochs


def waits(batches, set_ups, count):
    """The set-ups that each batch waits for."""
    set_ups.clear()
    return np.diff([0, *(len(set_ups) for _ in itertools.islice(batches, count))])


@pytest.mark.parametrize(
    "make",
    [
        lambda: mix(drawn()),
        lambda: mix(drawn(), by="batch", run_length=512),
        lambda: mix(drawn(), schedule={0: [1, 9999], 10: [1, 1]}),
        lambda: mix(mix(drawn())),
        lambda: mix(us.PK(np.arange(2000) % 50, 4, 4)),
    ],
    ids=["by sample", "by batch", "scheduled", "nested", "PK"],
)
def test_no_batch_waits_for_more_set_ups_than_on_one_rank(make, set_ups):
    one, many = (waits(sampler(make(), 0, ranks), set_ups, 40) for ranks in (1, 512))
    assert 0 < many.max() <= one.max() + 2 <= 20


def test_nor_after_a_change(set_ups):
    plan = mix(drawn(), schedule={0: [1, 9999]})
    batches = us.batch_sampler(plan, backend="numpy", rank=0, world_size=512, allow_changes=True)
    batches.set_weights({"a": 1, "b": 1})
    assert 0 < waits(batches, set_ups, 100).max() <= 18


@pytest.mark.usefixtures("set_ups")
def test_the_batches_are_the_plans_own():
    plan = mix(drawn())
    expected = [plan.batch(3 + 512 * step).tolist() for step in range(20)]
    assert list(itertools.islice(sampler(plan, 3, 512), 20)) == expected

from collections import Counter

import numpy as np
import pytest
from hypothesis import given

import unisample as us
from tests.strategies import batches_of, chi_square_is_usual, flat, repeateds, sampler


@given(repeateds().filter(lambda plan: not plan.drop_last))
def test_an_epoch_keeps_its_length_and_samples_come_in_copies(plan):
    copies = Counter(flat(batches_of(plan)))
    assert copies.total() == plan.size
    assert len(copies) == -(-plan.size // plan.repeats)
    assert max(copies.values()) <= plan.repeats


@pytest.mark.parametrize("world", [3, 4, 8])
def test_copies_go_to_different_ranks(world):
    plan = us.Repeated(96, 4, repeats=3)
    for rank in range(world):
        own = flat(sampler(plan, rank, world))
        assert len(set(own)) == len(own)


def test_a_longer_epoch_draws_every_sample():
    copies = Counter(flat(batches_of(us.Repeated(10, 4, num_samples=30))))
    assert copies == dict.fromkeys(range(10), 3)


def test_all_samples_are_drawn_equally_over_epochs():
    plan = us.Repeated(12, 4)
    assert chi_square_is_usual(np.bincount(flat(plan.batch(0, e) for e in range(300))), 100)


@pytest.mark.parametrize("options", [{"repeats": 0}, {"repeats": 2**62}, {"num_samples": 31}])
def test_bad_input(options):
    with pytest.raises(us.UnisampleError, match=next(iter(options))):
        us.Repeated(10, 2, **options)


def test_the_batch_size_may_change_between_epochs():
    first, second = sampler(us.Repeated(48, 4)), sampler(us.Repeated(48, 8))
    list(first)
    second.load_state_dict(first.state_dict())
    assert list(second) == batches_of(us.Repeated(48, 8), 1)

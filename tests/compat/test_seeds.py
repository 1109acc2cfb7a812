"""A ported class without a seed follows the script's, and goes on with a state's."""

import itertools

import numpy as np
import pytest

import unisample as us
from tests.compat.helpers import epoch_of, launch_as
from unisample.compat import paddle as on_paddle
from unisample.compat import paddleclas, torchdistill
from unisample.compat.torch import BatchSampler, RandomSampler, random_split

DATA = list(range(24))


class Backwards(RandomSampler):
    def __iter__(self):
        return reversed(list(super().__iter__()))


def in_loader(sampler, **options):
    return us.loader(DATA, sampler, backend="numpy", **options)


def torchs_batches(sampler):
    import torch

    return torch.utils.data.BatchSampler(sampler, 4, False)


SECTION = {"sampler": {"name": "BatchSampler", "batch_size": 4, "shuffle": True}}
CONFIG = {"kwargs": {"batch_size": 4, "shuffle": True}}
FOLLOW_TORCH = {
    "RandomSampler": lambda **seed: in_loader(RandomSampler(DATA, **seed), batch_size=4),
    "in a BatchSampler": lambda **seed: in_loader(BatchSampler(RandomSampler(DATA, **seed), 4)),
    "in torch's": lambda **seed: in_loader(torchs_batches(RandomSampler(DATA, **seed))),
    "a subclass": lambda **seed: in_loader(Backwards(DATA, **seed), batch_size=4),
    "torchdistill": lambda **seed: torchdistill.build_data_loader(DATA, CONFIG, False, **seed),
}
FOLLOW_NUMPY = {
    "Paddle": lambda **seed: in_loader(
        on_paddle.BatchSampler(DATA, shuffle=True, batch_size=4, backend="numpy", **seed)
    ),
    "PaddleClas": lambda **seed: paddleclas.build_loader(DATA, SECTION, backend="numpy", **seed),
}
WAYS = [
    *(pytest.param(name, marks=pytest.mark.needs("torch")) for name in FOLLOW_TORCH),
    *FOLLOW_NUMPY,
]


def under_seed(name, scripts, **seed):
    if name in FOLLOW_TORCH:
        import torch

        torch.manual_seed(scripts)
    else:
        np.random.seed(scripts)
    return (FOLLOW_TORCH | FOLLOW_NUMPY)[name](**seed)


@pytest.mark.parametrize("name", WAYS)
def test_the_order_follows_the_scripts_seed_unless_it_has_its_own(name):
    first, again, other = (epoch_of(under_seed(name, scripts)) for scripts in (1, 1, 2))
    assert first == again != other
    assert epoch_of(under_seed(name, 1, seed=0)) == epoch_of(under_seed(name, 2, seed=0))


@pytest.mark.parametrize("name", WAYS)
@pytest.mark.parametrize("seed", [{}, {"seed": 0}], ids=["the script's", "the former default"])
def test_it_goes_on_with_the_seed_of_a_state(name, seed):
    first = under_seed(name, 1, **seed)
    first.set_epoch(1)
    batches = iter(first)
    list(itertools.islice(batches, 2))
    (second := under_seed(name, 2)).load_state_dict(first.state_dict())
    assert [epoch_of(second), epoch_of(second)] == [epoch_of(batches), epoch_of(first)]
    with pytest.raises(us.StateError, match="seed"):
        under_seed(name, 1, seed=7).load_state_dict(first.state_dict())


@pytest.mark.needs("torch")
@pytest.mark.parametrize("name", ["RandomSampler", "in a BatchSampler", "torchdistill"])
def test_ranks_that_may_share_an_order_agree_even_if_they_learn_of_each_other_late(
    name, monkeypatch
):
    early, expected = under_seed(name, 1), under_seed(name, 1, seed=0)
    launch_as(monkeypatch, 1, 2)
    assert epoch_of(early) == epoch_of(under_seed(name, 2)) == epoch_of(expected)


def test_a_script_that_was_ported_gives_its_own_frameworks_seed(backend):
    adapter = us.backends.load_backend(backend)

    def drawn(seed):
        adapter.seed(99)  # Jittor does not show the same seed again
        next(iter(RandomSampler(DATA, backend=backend)))
        adapter.seed(seed), np.random.seed(seed)
        return list(RandomSampler(DATA, backend=backend)), list(
            random_split(DATA, [8, 16], backend=backend)[0]
        )

    assert drawn(1) == drawn(1)
    assert drawn(1)[0] != drawn(2)[0]
    assert (drawn(1)[1] == drawn(2)[1]) == (backend == "numpy")


@pytest.mark.needs("torch")
def test_random_split_gives_torchs_parts_under_its_global_seed():
    import torch

    torch.manual_seed(3)
    ours = random_split(DATA, [20, 4])
    assert list(map(list, ours)) == list(map(list, torch.utils.data.random_split(DATA, [20, 4])))

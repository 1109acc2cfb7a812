import pytest

import unisample as us

pytestmark = pytest.mark.needs("paddle")

ATTRIBUTES = ("nranks", "local_rank", "epoch", "num_samples", "total_size", "batch_size")


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_attributes_are_those_of_paddles_own(shuffle):
    import paddle

    own = paddle.io.DistributedBatchSampler(range(10), 4, 3, 1, shuffle)
    plan = us.Batches(10, 4, shuffle=shuffle)
    ours = us.batch_sampler(plan, backend="paddle", rank=1, world_size=3, tail="pad")
    assert isinstance(ours, type(own))
    for name in (*ATTRIBUTES, "shuffle", "drop_last"):
        assert getattr(ours, name) == getattr(own, name), name
    assert (len(ours), len(ours.dataset)) == (len(own), 10)


def test_assigning_the_epoch_sets_it():
    plan = us.Batches(10, 10, shuffle=True)
    sampler = us.batch_sampler(plan, backend="paddle")
    sampler.epoch = 4
    assert list(sampler) == [plan.batch(0, 4).tolist()]
    assert sampler.epoch == 5


def test_the_dataset_of_a_mix():
    mix = us.Mix([us.Source(["a"]), us.Source(["b"])], 2)
    assert us.batch_sampler(mix, backend="paddle").dataset is mix.dataset
    sizes = us.Mix([us.Source(3), us.Source(4)], 2)
    assert len(us.batch_sampler(sizes, backend="paddle").dataset) == 7

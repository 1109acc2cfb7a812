"""accelerate and Lightning on two processes. One launch answers all the tests."""

import pytest

from tests.backends.native import expected
from tests.distributed.launchers import launch, reports
from tests.trainers import two_ranks
from tests.trainers.two_ranks import PLAN

pytestmark = pytest.mark.needs("torch", "trainers")


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainers")
    launch("torch", 2, folder, two_ranks.__file__)
    return reports(folder, 2)


def share(rank, *epochs):
    return [batch for epoch in epochs for batch in expected(epoch, PLAN)[rank::2]]


@pytest.mark.parametrize("way", ["loader", "bare"])
def test_accelerate_gives_each_rank_eight_batches(ranks, way):
    for rank, found in enumerate(ranks):
        assert found["accelerate"][way] == [8, share(rank, 0), share(rank, 1)]


@pytest.mark.parametrize("way", ["sharded", "unwrapped", "dispatched"])
def test_accelerate_never_shards_twice(ranks, way):
    for found in ranks:
        assert "rank=0, world_size=1" in found["accelerate"][way]


def test_accelerate_warns_of_a_loader_that_nobody_shards(ranks):
    assert "same batches" in ranks[1]["accelerate"]["whole"]


def test_gather_for_metrics_warns_of_padding(ranks):
    assert "repeats 1" in ranks[0]["accelerate"]["padded"][0]


def test_accelerates_checkpoint_holds_the_loaders_state(ranks):
    for rank, found in enumerate(ranks):
        assert found["accelerate"]["resumed"] == share(rank, 2)[3:]


@pytest.mark.parametrize("hook", [False, True])
@pytest.mark.parametrize("way", ["loader", "bare"])
def test_lightning_shards_once_with_a_new_order_each_epoch(ranks, way, hook):
    for rank, found in enumerate(ranks):
        assert found["lightning"][f"fit {way} {hook}"] == share(rank, 0, 1, 2)


@pytest.mark.parametrize("hook", [False, True])
@pytest.mark.parametrize("way", ["loader", "bare"])
def test_lightning_predicts_each_sample_once(ranks, way, hook):
    both = [found["lightning"][f"predict {way} {hook}"] for found in ranks]
    assert sorted(i for batches, _ in both for batch in batches for i in batch) == [*range(17)]
    assert all(batches == indices for batches, indices in both)


@pytest.mark.parametrize("way", ["loader", "bare"])
def test_lightning_predict_warns_of_padding(ranks, way):
    assert 'tail="exact"' in ranks[0]["lightning"][f"padded {way}"]


def test_lightning_refuses_a_sampler_of_another_world(ranks):
    assert "use_distributed_sampler=False" in ranks[1]["lightning"]["another world"]


def test_lightning_resumes_in_mid_epoch_and_at_an_epochs_end(ranks):
    for rank, found in enumerate(ranks):
        assert found["lightning"]["middle"] == share(rank, 0, 1, 2)[11:]
        assert found["lightning"]["end"] == share(rank, 2)

"""Evaluation and model parallelism on three processes, with sizes that three does not divide."""

import functools

import pytest

from tests.backends.native import expected
from tests.distributed.launchers import launch, reports
from tests.integrations import three_ranks
from tests.integrations.three_ranks import PLAN, SIZES

on_torch, on_paddle = pytest.mark.needs("torch", "trainers"), pytest.mark.needs("paddle")
TORCH, PADDLE = ("torch",), ("paddle", "mp_degree")
BOTH = [pytest.param(TORCH, marks=on_torch), pytest.param(PADDLE, marks=on_paddle)]
BATCHES = expected(0, PLAN)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    @functools.cache
    def run(*arguments):
        folder = tmp_path_factory.mktemp("three")
        launch(arguments[0], 3, folder, three_ranks.__file__, *arguments)
        return reports(folder, 3)

    return run


@pytest.mark.parametrize("way", BOTH)
@pytest.mark.parametrize("size", SIZES)
def test_a_plain_loop_counts_each_sample_once_or_is_asked_for_a_tail(ranks, way, size):
    found = [rank["plain"] for rank in ranks(*way)]
    assert sorted(n for rank in found for n in rank[f"{size} exact"]) == list(range(size))
    for advice in ('tail="exact"', 'tail="pad"', "world_size=1"):
        assert all(advice in rank[f"{size} None"] for rank in found)


@on_torch
def test_gather_for_metrics_counts_each_sample_once_or_fails(ranks):
    for rank in ranks(*TORCH):
        assert rank["accelerate"]["13 pad"] == list(range(13))
        assert "gather_for_metrics should see each sample once" in rank["accelerate"]["16 pad"]


@on_torch
@pytest.mark.parametrize("size", SIZES)
def test_lightnings_validation_counts_each_sample_once_or_fails(ranks, size):
    for rank in ranks(*TORCH):
        assert rank["lightning"][f"{size} exact"] == pytest.approx((size - 1) / 2)
        assert 'Pass tail="exact"' in rank["lightning"][f"{size} pad"]
        assert 'Pass tail="exact"' in rank["lightning"][f"{size} None"]


@on_paddle
def test_paddles_evaluate_counts_each_sample_once_or_fails(ranks):
    for rank in ranks(*PADDLE):
        assert rank["model"]["13 pad"] == list(range(13))
        for way in ("16 pad", "13 exact", "16 exact"):
            assert "Give it the dataset" in rank["model"][way]


@pytest.mark.parametrize("way", BOTH)
def test_a_group_says_the_rank(ranks, way):
    first, outside, second = (rank["group"] for rank in ranks(*way))
    assert [first, second] == [BATCHES[::2], BATCHES[1::2]]
    assert "that this process is in" in outside


@on_torch
def test_one_axis_of_a_mesh_is_a_group(ranks):
    assert [rank["mesh"] for rank in ranks(*TORCH)] == [BATCHES[n::3] for n in range(3)]
    assert all("that one axis" in rank["grid"] for rank in ranks(*TORCH))


@on_torch
def test_lightnings_ranks_that_share_a_model_share_their_batches(ranks):
    assert [rank["1 model(s)"] for rank in ranks(*TORCH)] == [BATCHES] * 3
    assert [rank["3 model(s)"] for rank in ranks(*TORCH)] == [BATCHES[n::3] for n in range(3)]


@on_paddle
def test_fleets_ranks_that_share_a_model_share_their_batches(ranks):
    assert [rank["fleet"] for rank in ranks(*PADDLE)] == [BATCHES] * 3
    shards = ranks("paddle", "sharding_degree")
    assert [rank["fleet"] for rank in shards] == [BATCHES[n::3] for n in range(3)]

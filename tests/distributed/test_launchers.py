"""Two processes under each real launcher. One launch answers all the tests of a framework."""

import contextlib
import functools
from pathlib import Path

import numpy as np
import pytest

import unisample as us
from tests.distributed import rank_checks
from tests.distributed.launchers import FRAMEWORKS, Launch, free_port, launch, reports
from tests.distributed.rank_checks import MIX
from tests.integrations import paddle_fit


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    @functools.cache
    def run(framework):
        folder = tmp_path_factory.mktemp(framework)
        launch(framework, 2, folder, rank_checks.__file__, framework)
        return reports(folder, 2)

    return run


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.needs(name)) for name in FRAMEWORKS])
def ranks(request, launched):
    return launched(request.param)


def interleaved(first, second):
    return [batch for step in zip(first, second, strict=True) for batch in step]


def one_process(plan, epochs):
    sampler = us.batch_sampler(plan, backend="numpy", rank=0, world_size=1)
    return [list(sampler) for _ in range(epochs)]


@pytest.mark.parametrize("what", ["loader", "early"])
def test_two_processes_see_together_the_batches_of_one(ranks, what):
    assert list(map(interleaved, ranks[0][what], ranks[1][what])) == one_process(MIX, 2)


def test_a_sampler_knows_its_length_before_the_group_starts(ranks):
    assert [rank["early_len"] for rank in ranks] == [MIX.num_batches() // 2] * 2


def test_explicit_ranks_win_and_the_same_seed_gives_both_processes_one_order(ranks):
    assert ranks[0]["alone"] == ranks[1]["alone"] == one_process(MIX, 1)[0]


def test_the_state_is_the_same_on_both_ranks(ranks):
    assert ranks[0]["state"] == ranks[1]["state"]


def test_exact_evaluation_counts_each_sample_once_with_unequal_steps(ranks):
    assert [rank["evaluation_steps"] for rank in ranks] == [3, 2]
    assert ranks[0]["evaluated"] == ranks[1]["evaluated"] == [1] * 17


def test_two_ranks_two_workers_and_two_epochs_make_eight_streams(ranks):
    streams = ranks[0]["draws"] + ranks[1]["draws"]
    assert len(streams) == 8
    assert len({value for stream in streams for value in stream}) == 16


def test_two_ranks_train_as_one_that_accumulates_two_batches(ranks):
    assert np.abs(ranks[0]["weights"]).max() > 0.3
    for rank in ranks:
        np.testing.assert_allclose(rank["weights"], ranks[0]["accumulated"], atol=1e-5)


@pytest.mark.needs("paddle")
@pytest.mark.parametrize("way", ["loader", "bare"])
def test_paddle_model_fit_shards_once(launched, way):
    seen = interleaved(*(rank["fit"][way] for rank in launched("paddle")))
    assert seen == [batch for epoch in one_process(paddle_fit.PLAN, 2) for batch in epoch]


SHARES = Path(__file__).with_name("shares.py")


def shares(ranks):
    whole = [[n, n + 1] for n in range(0, 16, 2)]
    return [[whole[rank::ranks]] * 4 for rank in range(ranks)]


@pytest.mark.needs("torch", "trainers")
def test_two_torchrun_nodes_with_two_processes_each(tmp_path):
    where = f"--master-port {free_port()} --nnodes 2 --node-rank"
    with contextlib.ExitStack() as stack:
        nodes = [
            stack.enter_context(Launch("torch", 2, tmp_path, SHARES, "torch", node=f"{where} {n}"))
            for n in range(2)
        ]
        for node in nodes:
            assert node.process.wait(280) == 0, node.output()
    assert reports(tmp_path, 4) == shares(4)


@pytest.mark.needs("paddle")
def test_paddles_launcher_in_a_pod_that_sets_rank(tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "1")
    launch("paddle", 2, tmp_path, SHARES, "paddle")
    assert reports(tmp_path, 2) == shares(2)


def test_a_shuffled_stream_gives_each_item_to_one_rank(ranks):
    assert sorted(ranks[0]["streams"]["on random"] + ranks[1]["streams"]["on random"]) == [
        *range(100)
    ]


@pytest.mark.parametrize(
    "fault", ["seeded by the rank", "listed by the rank", "sharded by the rank"]
)
def test_ranks_that_read_a_stream_differently_are_refused(ranks, fault):
    found = str([rank["streams"][fault] for rank in ranks])
    assert "other items or another order on ranks" in found

import pickle

import pytest

import unisample as us
from unisample.compat import paddle, paddleclas, torch, torchdistill
from unisample.compat.torch import random_split
from unisample.sampling.sampler import Sampler
from unisample.testing.subject import loop
from unisample.world import World, find_world

SRUN = {"SLURM_PROCID": 2, "SLURM_NTASKS": 8, "SLURM_STEP_NUM_TASKS": 4, "SLURM_STEP_ID": 0}
PTY = {**SRUN, "SLURM_PROCID": 0, "SLURM_PTY_PORT": 4000}
POD, PADDLE = {"RANK": 0, "WORLD_SIZE": 1}, {"PADDLE_TRAINER_ID": 1, "PADDLE_TRAINERS_NUM": 2}


@pytest.fixture
def environment(monkeypatch):
    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


@pytest.mark.parametrize(
    ("variables", "world"),
    [
        ({}, (0, 1)),
        ({"RANK": 1, "WORLD_SIZE": 3}, (1, 3)),
        ({"WORLD_SIZE": 1, "LOCAL_RANK": 0}, (0, 1)),
        ({"PADDLE_TRAINER_ID": 1, "PADDLE_TRAINERS_NUM": 2}, (1, 2)),
        ({"OMPI_COMM_WORLD_RANK": 3, "OMPI_COMM_WORLD_SIZE": 4}, (3, 4)),
        ({"PMI_RANK": 3, "PMI_SIZE": 4}, (3, 4)),
        ({"MV2_COMM_WORLD_RANK": 1, "MV2_COMM_WORLD_SIZE": 2}, (1, 2)),
        ({**PTY, "PMI_RANK": 0, "PMI_SIZE": 4}, (0, 1)),
        ({**PTY, "PMI_RANK": 1, "PMI_SIZE": 2, "MPI_LOCALNRANKS": 2}, (1, 2)),
        ({**POD, **PADDLE, "PADDLE_RANK_IN_NODE": 1}, (1, 2)),
        ({**POD, **PADDLE, "TORCHELASTIC_RUN_ID": "none"}, (0, 1)),
        (SRUN, (2, 4)),
        ({**SRUN, "RANK": 9, "WORLD_SIZE": 16}, (9, 16)),
        ({"SLURM_PROCID": 0, "SLURM_NTASKS": 8, "SLURM_JOB_ID": 5}, (0, 1)),
        ({**SRUN, "SLURM_PROCID": 0, "SLURM_STEP_ID": 4294967290}, (0, 1)),
        ({**SRUN, "SLURM_PROCID": 0, "SLURM_PTY_PORT": 4000}, (0, 1)),
    ],
)
def test_the_launchers_variables(environment, variables, world):
    environment(variables)
    assert find_world() == world


def test_arguments_win_over_the_group_and_the_group_over_the_launcher(environment):
    environment({"RANK": "nonsense", "WORLD_SIZE": 8})
    assert find_world(1, 2, lambda: World(3, 4)) == (1, 2)
    assert find_world(None, 1, lambda: World(3, 4)) == (0, 1)
    assert find_world(1, None, lambda: World(3, 4)) == (1, 4)
    assert find_world(None, None, lambda: World(3, 4)) == (3, 4)


def test_a_group_that_starts_later_counts():
    groups = [None]
    early = Sampler(us.Batches(8, 2), process_group=lambda: groups[-1])
    assert len(early) == 4
    groups.append(World(1, 2))
    assert (len(early), list(early)) == (2, [[2, 3], [6, 7]])


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"RANK": "one", "WORLD_SIZE": 2}, "RANK='one' is not a whole number"),
        ({**SRUN, "SLURM_STEP_NUM_TASKS": "4(x2)"}, "SLURM_STEP_NUM_TASKS"),
        ({"RANK": 2, "WORLD_SIZE": 2}, "RANK=2 and WORLD_SIZE=2"),
    ],
)
def test_bad_variables(environment, variables, message):
    environment(variables)
    with pytest.raises(us.UnisampleError, match=message):
        us.batch_sampler(us.Batches(8, 2), backend="numpy")


def test_a_backends_own_launcher_comes_first(environment, backend):
    environment({**POD, **PADDLE, "MV2_COMM_WORLD_RANK": 2, "MV2_COMM_WORLD_SIZE": 3})
    own = {"paddle": [[1], [3]], "jittor": [[2], [1]]}.get(backend, [[0], [1], [2], [3]])
    assert list(us.batch_sampler(us.Batches(4), backend=backend, tail="pad")) == own


@pytest.mark.parametrize(
    "sign", ["WORLD_SIZE=3", "LOCAL_RANK=1", "RANK=2", "PMI_SIZE=2", "PJRT_LOCAL_PROCESS_COUNT=4"]
)
def test_signs_of_other_processes_without_a_rank_are_an_error(environment, sign):
    environment(dict([sign.split("=")]))
    mix = us.StreamMix([us.Source(range(4), 1)], 2)
    early = [
        us.batch_sampler(us.Batches(4, 2), backend="numpy"),
        us.loader(mix, backend="numpy"),
        *(make(range(4), "numpy") for make in PORTED.values()),
    ]
    for made in early:
        with pytest.raises(us.UnisampleError, match=f"{sign}.*world_size=1"):
            next(iter(made))
    with pytest.raises(us.UnisampleError, match="Pass the same seed"):
        random_split(range(10), [5, 5], backend="numpy")
    assert len(us.batch_sampler(us.Batches(4, 2), backend="numpy", world_size=1)) == 2


class Labelled(list):
    labels = property(lambda self: [n % 4 for n in self])


def paddleclas_loader(data, backend):
    section = {"sampler": {"name": "DistributedBatchSampler", "batch_size": 2, "shuffle": True}}
    return paddleclas.build_loader(data, section, backend=backend)


PORTED = {
    "torch": lambda data, backend: torch.DistributedSampler(data, backend=backend),
    "paddle": lambda data, b: paddle.DistributedBatchSampler(data, 2, shuffle=True, backend=b),
    "unsharded": lambda data, b: paddle.BatchSampler(data, shuffle=True, batch_size=2, backend=b),
    "PK": lambda data, backend: paddleclas.PKSampler(Labelled(data), 2, 1, backend=backend),
    "paddleclas": paddleclas_loader,
    "grouped": lambda data, backend: torchdistill.GroupedBatchSampler(
        torch.DistributedSampler(data, backend=backend), [0] * len(data), 2, backend=backend
    ),
    "torchdistill": lambda data, backend: torchdistill.build_data_loader(
        data, {"kwargs": {"batch_size": 2}}, True, backend=backend
    ),
}


@pytest.mark.parametrize("make", PORTED.values(), ids=PORTED)
def test_ported_samplers_look_when_they_are_used(environment, backend, make):
    early, alone = make(range(13), backend), loop(make(range(13), backend))
    environment({"RANK": 1, "WORLD_SIZE": 2})
    late = make(range(13), backend)
    for name in ("rank", "num_replicas", "nranks", "local_rank", "num_samples", "total_size"):
        assert getattr(early, name, None) == getattr(late, name, None)
    copied = pickle.loads(pickle.dumps(early))
    assert len(early) == len(late)
    assert loop(early) == loop(copied) == loop(late) != alone


@pytest.mark.needs("jittor")
def test_jittors_distributed_sampler_does_too(environment):
    from unisample.backends.jittor import DistributedSampler

    early = DistributedSampler(range(4), shuffle=False)
    environment({"RANK": 1, "WORLD_SIZE": 2})
    assert (list(early), len(early), early.rank, early.total_size) == ([1, 3], 2, 1, 4)


@pytest.mark.needs("torch")
def test_the_store_of_torchs_mpi_backend_is_not_used(monkeypatch):
    """No build of torch that can be installed has MPI, whose default store can't be written to."""
    import torch.distributed as group

    answers = {"is_initialized": True, "get_rank": 0, "get_world_size": 2, "get_backend": "mpi"}
    for name, answer in answers.items():
        monkeypatch.setattr(group, name, lambda answer=answer: answer)
    monkeypatch.setattr(group.distributed_c10d, "_get_default_store", group.Store)
    mix = us.StreamMix([us.Source(range(8), 1)], 2)
    assert [batch.tolist() for batch in us.loader(mix, backend="torch")] == [[0, 1], [4, 5]]

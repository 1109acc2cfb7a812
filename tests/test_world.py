import pytest

import unisample as us
from unisample.sampling.sampler import Sampler
from unisample.world import World, find_world

SRUN = {"SLURM_PROCID": 2, "SLURM_NTASKS": 8, "SLURM_STEP_NUM_TASKS": 4, "SLURM_STEP_ID": 0}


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
        ({"WORLD_SIZE": 3}, (0, 1)),
        ({"PADDLE_TRAINER_ID": 1, "PADDLE_TRAINERS_NUM": 2}, (1, 2)),
        ({"OMPI_COMM_WORLD_RANK": 3, "OMPI_COMM_WORLD_SIZE": 4}, (3, 4)),
        ({"PMI_RANK": 3, "PMI_SIZE": 4}, (3, 4)),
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

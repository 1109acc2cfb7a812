"""What was released still holds: the same batches, and states that still load."""

import json

import pytest

from tests.frozen.cases import FILE, PLANS, batches, digest, worker_draws

RELEASED = json.loads(FILE.read_text())


@pytest.mark.parametrize("name", PLANS)
def test_the_batches_are_the_same(name):
    assert digest(batches(name), 3) == RELEASED[name]["one rank"]
    assert [digest(batches(name, r, 3), 1) for r in range(3)] == RELEASED[name]["three ranks"]


@pytest.mark.parametrize("name", PLANS)
def test_a_released_state_resumes(name):
    resumed = batches(name)
    resumed.load_state_dict(RELEASED[name]["state"])
    assert digest(resumed, 2) == RELEASED[name]["resumed"]


def test_workers_are_seeded_the_same():
    assert worker_draws() == RELEASED["worker draws"]


def test_no_released_case_is_dropped():
    assert set(RELEASED) == {*PLANS, "worker draws"}

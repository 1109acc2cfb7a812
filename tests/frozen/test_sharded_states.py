"""A sharded stream goes on from a released state as that release did."""

import json

import pytest

from tests.frozen.sharded_states import CASES, FILE, loader

RELEASED = json.loads(FILE.read_text())


@pytest.mark.filterwarnings("ignore:.*come more often")
@pytest.mark.parametrize("has_all", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_the_rest_of_the_epoch_and_the_next_are_the_same(name, has_all):
    until, rank = CASES[name]
    states = [RELEASED[f"{until}, rank {each}"]["state"] for each in range(2)]
    resumed = loader(until, rank)
    resumed.load_state_dict(states if has_all else states[rank])
    assert [list(resumed), list(resumed)] == RELEASED[name]["rest"]

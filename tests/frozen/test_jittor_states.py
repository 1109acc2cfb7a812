import json

import pytest

from tests.frozen.jittor_states import FILE, entry, lists, loader_of

pytestmark = pytest.mark.needs("jittor")
RELEASED = json.loads(FILE.read_text())


@pytest.mark.parametrize("name", RELEASED)
def test_a_released_state_finishes_its_epoch_in_the_old_order(name):
    state, rest = RELEASED[name].values()
    with loader_of(name) as loader:
        loader.load_state_dict(state)
        assert next(batches := iter(loader)).tolist() == rest[0]
        state = loader.state_dict()
        assert lists(batches) == rest[1:]
        assert len(lists(loader)) == len(rest) + 2
    with loader_of(name) as loader:  # a second restart in that epoch
        loader.load_state_dict(state)
        assert lists(loader) == rest[1:]


@pytest.mark.parametrize("name", ["DistributedSampler", "on two ranks"])
def test_a_state_of_this_version_is_not_taken_for_a_released_one(name):
    state, rest = entry(name).values()
    with loader_of(name) as loader:
        loader.load_state_dict(state)
        assert lists(loader) == rest != RELEASED[name]["rest"]

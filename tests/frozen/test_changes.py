import itertools
import json

import pytest

import unisample as us
from tests.frozen.changes import FILE, drifting, loaders, resumed, saved
from tests.strategies import flat, sampler

RELEASED = json.loads(FILE.read_text())
# Saved by a release that let a schedule's rounding build up. Source 1 had had 300 draws, not 186.
DRIFTED = {
    "format": 1,
    "plan": {
        **{"kind": "Mix", "size": 6000, "seed": 0, "sizes": [5000, 1000], "weights": [499, 1]},
        **{"until": 1000000, "shuffle": [1, 1], "plans": None, "drop_last": False},
        "schedule": "#a77cec44f5e80bb2",
    },
    "epoch": 0,
    "position": 76800,
}


@pytest.mark.parametrize("by", ["sample", "batch"])
def test_a_released_state_of_format_2_resumes(by):
    entry = RELEASED[f"by {by}"]
    for state in (entry["state"], saved(by)):
        assert [resumed(loader, state) for loader in loaders(by)] == entry["resumed"]


def test_carried_rounding_stays_the_same():
    entry = RELEASED["a schedule's rounding, carried"]
    assert resumed(sampler(drifting()), entry["state"]) == entry["resumed"]


def test_a_state_from_before_rounding_was_carried_goes_on_in_each_source():
    order = flat(
        itertools.islice(sampler(us.Mix([us.Source(5000, 0), us.Source(1000, 1)], 1)), 999)
    )
    state, rare = DRIFTED, []
    for _ in range(2):
        (loader := sampler(drifting())).load_state_dict(state)
        rare += [index for index in flat(itertools.islice(loader, 100)) if index >= 5000]
        state = loader.state_dict()
    assert (state["format"], len(rare) > 30, rare) == (1, True, order[300 : 300 + len(rare)])

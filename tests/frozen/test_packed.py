import json

import pytest

from tests.frozen.cases import digest
from tests.frozen.packed import CASES, FILE, packed, samplers, summary

RELEASED = json.loads(FILE.read_text())


@pytest.mark.parametrize("name", CASES)
def test_a_packing_stays_the_same(name):
    assert summary(packed(name)) == RELEASED[name]


def test_released_states_over_packed_rows_resume():
    for name, sampler in samplers().items():
        sampler.load_state_dict(RELEASED[name]["state"])
        assert digest(sampler, 2) == RELEASED[name]["resumed"]

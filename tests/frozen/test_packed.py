import json
import shutil

import pytest

import unisample as us
from tests.frozen.cases import digest
from tests.frozen.packed import CASES, FILE, packed, samplers, summary

RELEASED = json.loads(FILE.read_text())


@pytest.mark.parametrize("name", CASES)
def test_a_packing_stays_the_same(name):
    assert summary(packed(name)) == RELEASED[name]


def test_a_cache_of_format_1_opens(tmp_path, monkeypatch):
    shutil.copytree(FILE.with_name("packing_v1"), tmp_path, dirs_exist_ok=True)
    monkeypatch.setattr("unisample.data.packed._packing", None.__eq__)
    rows = us.Packed(range(5), [3, 1, 2, 4, 2], 6, blocks=[3, 2], cache=tmp_path)
    assert ([rows.members(at).tolist() for at in range(2)], rows.blocks) == (
        [[2, 0, 1], [3, 4]],
        (1, 1),
    )


def test_released_states_over_packed_rows_resume():
    for name, sampler in samplers().items():
        sampler.load_state_dict(RELEASED[name]["state"])
        assert digest(sampler, 2) == RELEASED[name]["resumed"]

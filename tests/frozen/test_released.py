"""What was released still holds: the same batches, and states and files that still open."""

import json

import pytest

from tests.frozen.cases import FILE, PLANS, batches, digest, splits, worker_draws
from unisample.compat.torchdistill import load_cache

pytestmark = pytest.mark.filterwarnings("ignore:Each block|.*The batches are right")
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


def test_splits_are_the_same():
    assert splits() == RELEASED["splits"]


def test_a_released_cache_entry_opens():
    entry = load_cache(FILE.with_name("cache_v1.pt"))
    logits = entry.pop("logits")
    assert (logits.dtype, logits.tolist()) == ("float32", [[0, 1, 2], [3, 4, 5]])
    assert entry == {"pair": (1, 2.5), "names": ["é", None, True]}


def test_no_released_case_is_dropped():
    assert set(RELEASED) == {*PLANS, "worker draws", "splits"}

"""Which backends are under test, and the settings that every test shares.

UNISAMPLE_TEST names what must be there, such as "numpy,torch,trainers": anything named and
missing fails. Without it, whatever is installed is tested.
"""

import importlib.util
import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=60,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

BACKENDS = ("numpy", "torch", "paddle", "jittor")
GROUPS = {
    "trainers": ("accelerate", "lightning", "torchdata", "datasets", "webdataset"),
    "lightning": ("torch", "lightning"),
    "transformers": ("torch", "transformers", "accelerate", "datasets"),
    "torchdistill": ("torch", "torchdistill", "PIL"),
    "trl": ("trl", "sentence_transformers"),
}


def _under_test():
    if "UNISAMPLE_TEST" in os.environ:
        return set(os.environ["UNISAMPLE_TEST"].split(","))
    found = {"portability", *filter(importlib.util.find_spec, BACKENDS)}
    return found | {n for n, needed in GROUPS.items() if all(map(importlib.util.find_spec, needed))}


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.needs(name)) for name in BACKENDS])
def backend(request):
    """The name of each backend in turn."""
    return request.param


def pytest_addoption(parser):
    parser.addoption(
        "--together",
        action="store_true",
        help="only what one framework alone can't show, and the conformance suite",
    )


def pytest_collection_modifyitems(config, items):
    """Keep the tests whose needs are under test. One that states none needs "numpy"."""
    under_test = _under_test()
    kept, dropped = [], []
    for item in items:
        needs = {name for mark in item.iter_markers("needs") for name in mark.args} or {"numpy"}
        joint = (
            len(needs) > 1 or needs & {"trainers", "lightning"} or "test_conformance" in item.nodeid
        )
        wanted = joint or not config.getoption("together")
        (kept if wanted and needs <= under_test else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept

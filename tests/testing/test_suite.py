"""The conformance suite catches faults."""

import sys
from pickle import PicklingError

import pytest

from tests.testing import faulty
from tests.testing.plugins import register
from unisample.testing import conformance_suite

CAUGHT_BY = {
    "reads_ahead": ("test_a_run_resumes_from_every_step", "loader"),
    "shards_again": ("test_every_plan_gives_the_cores_batches", "Mix", "loader"),
    "wraps_errors": ("test_an_exception_reaches_the_loop_as_itself_in_its_turn", KeyError, 0),
    "ignores_workers": ("test_samples_load_in_as_many_workers_as_were_asked_for",),
    "ignores_set_epoch": ("test_set_epoch_names_the_next_loop", "loader"),
    "converts_to_float": ("test_every_kind_of_sample_is_collated", 0),
    "unpicklable": ("test_it_pickles",),
    "does_not_seed": ("test_random_numbers_differ_between_batches_ranks_and_epochs",),
}


@pytest.mark.parametrize("fault", CAUGHT_BY)
def test_a_fault_fails_a_test_that_a_sound_backend_passes(fault, tmp_path, monkeypatch):
    register(tmp_path, {fault: f"{faulty.__name__}:{fault}"})
    monkeypatch.syspath_prepend(tmp_path)
    name, *arguments = CAUGHT_BY[fault]
    getattr(conformance_suite("numpy")(), name)(*arguments)
    suite = conformance_suite(fault, draw=faulty.draw)()
    assert suite.subject.backend is getattr(faulty, fault)
    symptom = {"wraps_errors": RuntimeError, "unpicklable": (AttributeError, PicklingError)}
    with pytest.raises(symptom.get(fault, AssertionError)):
        getattr(suite, name)(*arguments)


def test_the_wrong_kind_of_object_is_caught():
    with pytest.raises(AssertionError):
        conformance_suite("numpy", tensor_type=list)().test_every_kind_of_sample_is_collated(0)
    suite = conformance_suite("numpy", loader_type="collections:deque")()
    with pytest.raises(AssertionError):
        suite.test_it_makes_the_frameworks_own_kinds_of_object()


def test_without_pytest_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytest", None)
    with pytest.raises(ImportError, match=r"unisample\[testing\]"):
        conformance_suite("numpy")

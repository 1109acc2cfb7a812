"""The protocol: the backend's own object, and the kinds of object that it makes."""

from __future__ import annotations

import pickle

import pytest

import unisample as us
from unisample.testing.subject import Suite, expected, is_a, loop, plain


class Tests(Suite):
    def test_it_is_listed_as_available(self) -> None:
        assert self.subject.name in us.available_backends()

    def test_the_environment_can_name_it(self, monkeypatch: pytest.MonkeyPatch) -> None:
        monkeypatch.setenv("UNISAMPLE_BACKEND", self.subject.name)
        plan = us.Batches(4, 2)
        assert type(us.loader(range(4), plan, world_size=1)) is type(self.subject.loader(plan))

    def test_it_pickles(self) -> None:
        copy = pickle.loads(pickle.dumps(self.subject.backend))
        assert plain(copy.collate([1, 2])) == [1, 2]
        assert set(copy.options) == set(self.subject.backend.options)

    def test_it_makes_the_frameworks_own_kinds_of_object(self) -> None:
        plan, subject = us.Batches(4, 2), self.subject
        assert is_a(subject.sampler(plan), subject.sampler_type)
        assert is_a(subject.loader(plan), subject.loader_type)

    def test_its_objects_are_of_unisamples_own_types_too(self) -> None:
        plan = us.Batches(4, 2)
        made = self.subject.sampler(plan), self.subject.loader(plan)
        assert [isinstance(each, us.BatchSampler) for each in made] == [True, False]
        assert [isinstance(each, us.Loader) for each in made] == [False, True]

    def test_options_are_names_and_an_unknown_one_is_refused(self) -> None:
        options = self.subject.backend.options
        assert not isinstance(options, str)
        assert all(name.isidentifier() for name in options)
        with pytest.raises(us.UnisampleError, match="no_such_option"):
            self.subject.loader(us.Batches(4, 2), no_such_option=1)

    @pytest.mark.parametrize("what", ["sampler", "loader"])
    def test_without_a_process_group_the_launcher_gives_the_rank(
        self, what: str, monkeypatch: pytest.MonkeyPatch
    ) -> None:
        assert self.subject.backend.process_group() is None, "no process group was started"
        monkeypatch.setenv("RANK", "1")
        monkeypatch.setenv("WORLD_SIZE", "2")
        made = self.subject.make(what, us.Batches(8, 2), world_size=None)
        assert loop(made) == [[2, 3], [6, 7]]

    def test_a_sampler_pickles_with_its_epoch(self) -> None:
        plan = us.Batches(10, 2, shuffle=True)
        sampler = self.subject.sampler(plan)
        loop(sampler)
        copy = pickle.loads(pickle.dumps(sampler))
        assert loop(copy) == loop(sampler) == expected(plan, 1)

"""The tests that every backend passes. `conformance_suite` gives them their subject."""

from __future__ import annotations

import json
import os
import pickle
import random
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np
import pytest

import unisample as us
from unisample.protocols import State
from unisample.sampling.steps import Tail
from unisample.testing.datasets import (
    Failing,
    Indices,
    Noisy,
    Processes,
    RecordError,
    Records,
    describe,
    sharded_numbers,
)
from unisample.testing.subject import Subject, array, expected, is_a, loop, plain
from unisample.torch_api.binding import exported_by

_LABELS = [n % 5 for n in range(23)]
_PLANS: dict[str, Callable[[], us.Plan]] = {
    "Batches": lambda: us.Batches(23, 4, shuffle=True, seed=1),
    "Batches-drop_last": lambda: us.Batches(23, 4, shuffle=True, drop_last=True),
    "Mix": lambda: us.Mix([us.Source(17, 3, main=True), us.Source(5, 1)], 4),
    "Mix-by_batch": lambda: us.Mix([13, 9], 2, by="batch", run_length=3, until="each_once"),
    "Mix-schedule": lambda: us.Mix([9, 9], 4, until=22, schedule={30: [1, 0]}),
    "Mix-nested": lambda: us.Mix([us.Source(23, 1, plan=us.PK(_LABELS, 2, 1)), us.Source(7, 1)], 4),
    "PK": lambda: us.PK(_LABELS, 2, 2),
    "Weighted": lambda: us.Weighted.balanced(_LABELS, 4),
    "Buckets": lambda: us.Buckets([n + 1 for n in _LABELS], max_tokens=10),
    "MultiScale": lambda: us.MultiScale(23, [32, 64], 4),
    "Repeated": lambda: us.Repeated(23, 4),
}
_SHUFFLED = us.Batches(24, 3, shuffle=True, seed=5)
_SINGLES = us.Batches(8, 1, seed=3)
# What torch's own loader gives with a generator of seed 0.
_TORCHS_EPOCHS = [[[5, 1, 0, 3], [2, 4]], [[4, 2, 1, 3], [0, 5]]]
_TORCHS_NOISE = [
    "0.21315340548154382",
    "0.8371640508861415",
    "0.7733861492043289",
    "0.6702704958690073",
]

_on_sampler_and_loader = pytest.mark.parametrize("what", ["sampler", "loader"])
_with_and_without_workers = pytest.mark.parametrize("num_workers", [0, 1])


def _streams(until: int | None = None) -> tuple[us.StreamMix, us.Mix]:
    """A mix of streams, and the plan that must give the same batches."""
    sources = [us.Source(list(range(18)), 3, main=True), us.Source(list(range(18, 23)), 1)]
    return us.StreamMix(sources, 4, until=until), us.Mix(sources, 4, shuffle=False, until=until)


def _state_after(made: us.BatchSampler | us.Loader, steps: int) -> State:
    """The state inside a loop, as it comes back from a checkpoint."""
    for step, _ in enumerate(made, 1):
        if step == steps:
            state: State = json.loads(json.dumps(made.state_dict()))
            return state
    pytest.fail(f"The loop ended before step {steps}.")


def _generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))


class _Part:
    subject: Subject


class _Contract(_Part):
    """The protocol: the backend's own object, and the kinds of object that it makes."""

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

    @_on_sampler_and_loader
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


class _Batches(_Part):
    """Every plan gives the core's batches, on every rank and under every tail."""

    @_on_sampler_and_loader
    @pytest.mark.parametrize("name", _PLANS)
    def test_every_plan_gives_the_cores_batches(self, name: str, what: str) -> None:
        plan = _PLANS[name]()
        for rank, world_size in [(0, 1), (0, 3), (2, 3)]:
            made = self.subject.make(what, plan, rank=rank, world_size=world_size)
            for epoch in range(2):
                batches = expected(plan, epoch, rank=rank, world_size=world_size)
                assert len(made) == len(batches)
                assert loop(made) == batches

    def test_a_sampler_yields_lists_of_python_integers(self) -> None:
        batch = next(iter(self.subject.sampler(us.Batches(4, 2))))
        assert type(batch) is list
        assert [type(index) for index in batch] == [int, int]

    def test_a_sampler_starts_at_once_at_any_size(self) -> None:
        plan = us.Batches(10**12, 4, shuffle=True)
        sampler = self.subject.sampler(plan)
        assert (len(sampler), next(iter(sampler))) == (10**12 // 4, plan.batch(0).tolist())

    @_on_sampler_and_loader
    @pytest.mark.parametrize(
        ("tail", "last"),
        [("pad", [[[6]], [[7]], [[0]]]), ("drop", [[], [], []]), ("exact", [[[6]], [[7]], []])],
    )
    def test_the_last_step_follows_the_tail(
        self, tail: Tail, last: list[list[list[int]]], what: str
    ) -> None:
        for rank in range(3):
            made = self.subject.make(what, us.Batches(8, 2), rank=rank, world_size=3, tail=tail)
            assert len(made) == 1 + len(last[rank])
            assert loop(made) == [[2 * rank, 2 * rank + 1], *last[rank]]

    @pytest.mark.parametrize("name", ["Buckets", "MultiScale"])
    def test_workers_keep_the_order_and_the_rank(self, name: str) -> None:
        plan, where = _PLANS[name](), {"rank": 1, "world_size": 2}
        assert loop(self.subject.loader(plan, num_workers=2, **where)) == expected(plan, **where)

    @pytest.mark.parametrize(("num_workers", "world_size"), [(0, 1), (0, 2), (2, 2)])
    def test_a_stream_mix_gives_what_a_mix_gives(self, num_workers: int, world_size: int) -> None:
        mix, plan = _streams()
        where = {"rank": world_size - 1, "world_size": world_size, "tail": "exact"}
        loader = self.subject.loader(mix, num_workers=num_workers, **where)
        for epoch in range(2):
            assert loop(loader) == expected(plan, epoch, **where)

    def test_a_stream_mix_has_a_length_only_if_it_is_known(self) -> None:
        assert len(self.subject.loader(_streams(until=10)[0])) == 3
        with pytest.raises(TypeError):
            len(self.subject.loader(_streams()[0]))

    def test_a_callable_source_is_shared_among_ranks_and_workers(self) -> None:
        mix = us.StreamMix([us.Source(sharded_numbers, 1)], 3, until="each_once")
        ranks = [
            loop(self.subject.loader(mix, rank=r, world_size=2, num_workers=2)) for r in (0, 1)
        ]
        assert sorted(n for rank in ranks for batch in rank for n in batch) == list(range(24))


class _Epochs(_Part):
    """Each loop is one epoch."""

    @_on_sampler_and_loader
    def test_each_loop_is_the_next_epoch(self, what: str) -> None:
        made = self.subject.make(what, _SHUFFLED)
        assert [loop(made) for _ in range(3)] == [expected(_SHUFFLED, epoch) for epoch in range(3)]

    @_on_sampler_and_loader
    def test_iter_and_len_alone_change_nothing(self, what: str) -> None:
        made = self.subject.make(what, _SHUFFLED)
        before = made.state_dict()
        iter(made), iter(made), len(made)
        assert made.state_dict() == before
        assert loop(made) == expected(_SHUFFLED)

    @_on_sampler_and_loader
    def test_a_break_uses_up_the_epoch_and_a_peek_does_not(self, what: str) -> None:
        made = self.subject.make(what, _SHUFFLED)
        assert plain(next(iter(made))) == expected(_SHUFFLED)[0]
        assert loop(made, steps=2) == expected(_SHUFFLED)[:2]
        assert loop(made) == expected(_SHUFFLED, 1)

    @_on_sampler_and_loader
    def test_a_peek_that_follows_a_peek_uses_up_an_epoch(self, what: str) -> None:
        made = self.subject.make(what, _SHUFFLED)
        first, second, third = (loop(made, steps=1) for _ in range(3))
        assert first == second == [_SHUFFLED.batch(0).tolist()]
        assert third == [_SHUFFLED.batch(0, 1).tolist()]

    @_on_sampler_and_loader
    def test_set_epoch_names_the_next_loop(self, what: str) -> None:
        made = self.subject.make(what, _SHUFFLED)
        for epoch in (7, 7, 2):
            made.set_epoch(epoch)
            assert loop(made) == expected(_SHUFFLED, epoch)
        assert loop(made) == expected(_SHUFFLED, 3)

    @pytest.mark.parametrize("num_workers", [0, 1])
    def test_a_rank_without_a_batch_finishes_the_epoch_too(self, num_workers: int) -> None:
        plan = us.Batches(1, 2)
        idle = self.subject.loader(
            plan, rank=1, world_size=2, tail="exact", num_workers=num_workers
        )
        busy = self.subject.loader(plan, rank=0, world_size=2, tail="exact")
        assert [loop(idle), loop(idle), loop(busy), loop(busy)] == [[], [], [[0]], [[0]]]
        assert idle.state_dict() == busy.state_dict()

    @pytest.mark.parametrize("persistent", [False, True])
    def test_the_rules_count_what_is_delivered_and_not_prefetched(self, persistent: bool) -> None:
        offered = "persistent_workers" in self.subject.backend.options
        options = {"persistent_workers": persistent} if offered else {}
        loader = self.subject.loader(_SHUFFLED, num_workers=2, **options)
        assert loop(loader, steps=1) == expected(_SHUFFLED)[:1]
        assert loop(loader, steps=3) == expected(_SHUFFLED)[:3]
        assert loop(loader) == expected(_SHUFFLED, 1)


class _Resuming(_Part):
    """Saved state."""

    @_on_sampler_and_loader
    def test_a_state_is_small_and_the_same_on_every_rank_and_backend(self, what: str) -> None:
        reference = _state_after(
            us.batch_sampler(_SHUFFLED, backend="numpy", rank=0, world_size=2), 2
        )
        for rank in range(2):
            assert (
                _state_after(self.subject.make(what, _SHUFFLED, rank=rank, world_size=2), 2)
                == reference
            )
        assert len(json.dumps(reference)) < 1024

    @_on_sampler_and_loader
    def test_a_run_resumes_from_every_step(self, what: str) -> None:
        for step in range(1, 9):
            saver, resumed = (self.subject.make(what, _SHUFFLED) for _ in range(2))
            resumed.load_state_dict(_state_after(saver, step))
            assert len(resumed) == 8
            if step < 8:
                assert loop(resumed) == expected(_SHUFFLED)[step:]
            assert loop(resumed) == expected(_SHUFFLED, 1)

    @pytest.mark.parametrize("step", [1, 5])
    def test_a_state_leaves_out_what_workers_have_prefetched(self, step: int) -> None:
        saver, resumed = (self.subject.loader(_SHUFFLED, num_workers=n) for n in (2, 1))
        resumed.load_state_dict(_state_after(saver, step))
        assert loop(resumed) == expected(_SHUFFLED)[step:]

    @_on_sampler_and_loader
    def test_a_loaded_position_survives_set_epoch_and_a_peek(self, what: str) -> None:
        saver, resumed = (self.subject.make(what, _SHUFFLED) for _ in range(2))
        loop(saver)
        loop(saver, steps=3)
        resumed.load_state_dict(saver.state_dict())
        resumed.set_epoch(1)
        assert loop(resumed, steps=1) == expected(_SHUFFLED, 1)[3:4]
        assert loop(resumed) == expected(_SHUFFLED, 1)[3:]

    @_on_sampler_and_loader
    def test_a_finished_epoch_is_empty_only_if_it_is_named(self, what: str) -> None:
        saver, resumed = (self.subject.make(what, _SHUFFLED) for _ in range(2))
        loop(saver)
        resumed.load_state_dict(saver.state_dict())
        resumed.set_epoch(0)
        assert [loop(resumed), loop(resumed)] == [[], expected(_SHUFFLED, 1)]

    @_on_sampler_and_loader
    def test_a_state_loads_under_another_world_size_and_batch_size(self, what: str) -> None:
        state = _state_after(self.subject.make(what, _SHUFFLED, rank=1, world_size=2), 2)
        larger = us.Batches(24, 6, shuffle=True, seed=5)
        for plan, done in [(_SHUFFLED, 4), (larger, 2)]:
            resumed = self.subject.make(what, plan)
            resumed.load_state_dict(state)
            assert loop(resumed) == expected(plan)[done:]

    @_on_sampler_and_loader
    def test_a_refused_state_changes_nothing(self, what: str) -> None:
        made = self.subject.make(what, _SHUFFLED)
        loop(made)
        other = self.subject.make(what, us.Batches(24, 3, shuffle=True, seed=6))
        for state in (other.state_dict(), {"epoch": 3}):
            with pytest.raises(us.StateError):
                made.load_state_dict(state)
        assert loop(made) == expected(_SHUFFLED, 1)

    @pytest.mark.parametrize("num_workers", [0, 2])
    def test_a_stream_mix_resumes(self, num_workers: int) -> None:
        mix, plan = _streams()
        saver, resumed = (self.subject.loader(mix, num_workers=num_workers) for _ in range(2))
        resumed.load_state_dict(_state_after(saver, 2))
        assert loop(resumed) == expected(plan)[2:]


class _Samples(_Part):
    """Kinds of samples, collation, and exceptions in a dataset."""

    @_with_and_without_workers
    def test_every_kind_of_sample_is_collated(self, num_workers: int) -> None:
        # All are kept before any is read: a batch must not change when the next one comes.
        first, last = self.subject.loader(us.Batches(3, 2), Records(3), num_workers=num_workers)
        assert plain(first) == {
            "image": [[[0] * 3] * 2, [[1] * 3] * 2],
            "pair": [[[0.0], [0.5]], [0, 1]],
            "list": [[0.25, 1.25], [True, False]],
            "nested": {"name": ["é0", "é1"], "scalar": [0, 1]},
        }
        assert plain(last["pair"]) == [[[1.0]], [2]]
        tensors = [first["image"], *first["pair"], *first["list"], first["nested"]["scalar"]]
        assert all(is_a(tensor, self.subject.tensor_type) for tensor in tensors)
        assert [array(tensor).dtype.kind for tensor in tensors] == list("ufifbi")
        assert [array(tensor).dtype for tensor in tensors[:2]] == [np.uint8, np.float32]

    @_with_and_without_workers
    def test_a_batch_may_hold_only_strings(self, num_workers: int) -> None:
        loader = self.subject.loader(us.Batches(3, 2), ["a", "b", "c"], num_workers=num_workers)
        assert loop(loader) == [["a", "b"], ["c"]]

    def test_an_array_is_a_dataset(self) -> None:
        rows = np.arange(6, dtype=np.float32).reshape(3, 2)[:, ::-1].copy(order="F")
        assert loop(self.subject.loader(us.Batches(3, 2), rows)) == [[[1, 0], [3, 2]], [[5, 4]]]

    @_with_and_without_workers
    def test_collate_fn_makes_the_batch(self, num_workers: int) -> None:
        loader = self.subject.loader(us.Batches(3, 2), collate_fn=describe, num_workers=num_workers)
        assert loop(loader) == [{"text": "0+1"}, {"text": "2"}]

    @_with_and_without_workers
    def test_sources_as_parts_are_none_where_a_source_gave_nothing(self, num_workers: int) -> None:
        sources = [us.Source([1, 2, 3], 1), us.Source([9], 1)]
        plan = us.Mix(sources, 2, until="each_once", shuffle=False)
        loader = self.subject.loader(plan, plan.dataset, sources="parts", num_workers=num_workers)
        assert loop(loader) == [[[1], [9]], [[2, 3], None]]

    @pytest.mark.parametrize("is_stream", [False, True])
    def test_sources_as_ids_stand_beside_the_batch(self, is_stream: bool) -> None:
        mix, plan = _streams()
        batch, ids = next(iter(self.subject.loader(mix if is_stream else plan, sources="ids")))
        assert (plain(batch), plain(ids)) == ([0, 1, 2, 18], [0, 0, 0, 1])
        assert is_a(ids, self.subject.tensor_type)

    @_with_and_without_workers
    @pytest.mark.parametrize("kind", [RecordError, KeyError])
    def test_an_exception_reaches_the_loop_as_itself_in_its_turn(
        self, kind: type[Exception], num_workers: int
    ) -> None:
        loader = self.subject.loader(us.Batches(8, 2), Failing(8, 5, kind), num_workers=num_workers)
        batches = iter(loader)
        assert [plain(next(batches)), plain(next(batches))] == [[0, 1], [2, 3]]
        with pytest.raises(kind) as caught:
            next(batches)
        assert (type(caught.value), caught.value.args) == (kind, kind(5, "damaged").args)
        assert getattr(caught.value, "index", 5) == 5
        resumed = self.subject.loader(us.Batches(8, 2))
        resumed.load_state_dict(loader.state_dict())
        assert loop(resumed) == [[4, 5], [6, 7]]

    @_with_and_without_workers
    def test_an_exception_that_is_caught_costs_one_batch(self, num_workers: int) -> None:
        plan, dataset = us.Batches(8, 2), Failing(8, 3, KeyError)
        loader = self.subject.loader(plan, dataset, num_workers=num_workers)
        batches = iter(loader)
        assert plain(next(batches)) == [0, 1]
        with pytest.raises(KeyError):
            next(batches)
        assert plain(next(batches)) == [4, 5], "return feed.loop(...) from __iter__ as it is"
        assert (loader.state_dict()["position"], loop(batches)) == (6, [[6, 7]])

    @_with_and_without_workers
    def test_max_errors_lets_a_sample_fail(self, num_workers: int) -> None:
        options = {"num_workers": num_workers, "max_errors": 1, "tail": "exact"}
        loader = self.subject.loader(us.Batches(4, 2), Failing(4, 1, RecordError), **options)
        with pytest.warns(us.UnisampleWarning, match="Sample 1 .* left out"):
            assert loop(loader) == [[0], [2, 3]]
        assert [(index, type(error)) for index, error in loader.skipped] == [(1, RecordError)]

    @_with_and_without_workers
    def test_it_tells_the_delivered_indices_and_its_stats(self, num_workers: int) -> None:
        loader = self.subject.loader(us.Batches(8, 2, shuffle=True), num_workers=num_workers)
        assert loader.indices is None
        assert [plain(batch) == loader.indices for batch in loader] == [True] * 4
        assert (loader.stats().batches, 0 < loader.stats().waiting <= 1) == (4, True)


class _Workers(_Part):
    """Worker processes, and the random numbers that datasets draw in them."""

    def test_samples_load_in_as_many_workers_as_were_asked_for(self) -> None:
        def processes(num_workers: int) -> set[int]:
            loader = self.subject.loader(_SINGLES, Processes(8), num_workers=num_workers)
            return {process for (process,) in loop(loader)}

        assert processes(0) == {os.getpid()}
        assert len(processes(2) - {os.getpid()}) == 2

    def test_threads_give_the_same_batches_and_state_or_are_refused(self) -> None:
        if "threads" not in self.subject.backend.options:
            with pytest.raises(us.UnisampleError, match="threads"):
                self.subject.loader(_SINGLES, num_workers=2, threads=True)
            return
        plain, threaded = (
            self.subject.loader(_SINGLES, num_workers=n, threads=n > 0) for n in (0, 2)
        )
        assert (loop(threaded, 3), threaded.state_dict()) == (loop(plain, 3), plain.state_dict())
        where = self.subject.loader(_SINGLES, Processes(8), num_workers=2, threads=True)
        assert loop(where) == [[os.getpid()]] * 8

    def test_random_numbers_differ_between_batches_ranks_and_epochs(self) -> None:
        first, second = (self._noisy(num_workers=2, rank=rank, world_size=2) for rank in (0, 1))
        numbers = np.array([loop(first), loop(first), loop(second)]).ravel().tolist()
        assert len(set(numbers)) == len(numbers) == 12 * (2 + (self.subject.draw is not None))

    def test_random_numbers_are_the_same_after_a_restart_with_other_workers(self) -> None:
        whole, saver = loop(self._noisy(num_workers=2)), self._noisy()
        loop(saver, steps=3)
        resumed = self._noisy(num_workers=1)
        resumed.load_state_dict(saver.state_dict())
        assert loop(resumed) == whole[3:]

    def test_seeding_can_be_turned_off(self) -> None:
        seeded, unseeded = (self._noisy(num_workers=1, seed_workers=on) for on in (True, False))
        assert not set(np.ravel(loop(seeded))) & set(np.ravel(loop(unseeded)))

    def test_without_workers_the_numbers_are_the_same_and_the_callers_are_left(self) -> None:
        before = _generators()
        loop(self.subject.loader(us.Batches(8, 2, shuffle=True)))
        assert _generators() == before
        drawn = loop(self.subject.loader(_SINGLES, Noisy(8, None)))
        assert _generators() == before
        assert drawn == loop(self.subject.loader(_SINGLES, Noisy(8, None), num_workers=2))

    def _noisy(self, **options: object) -> us.Loader:
        return self.subject.loader(_SINGLES, Noisy(8, self.subject.draw), **options)


class _TorchAPI(_Part):
    """torch's data API, if the backend's module has it. The orders are what torch gives."""

    @pytest.fixture
    def data(self) -> SimpleNamespace:
        if (framework := exported_by(self.subject.backend)) is None:
            pytest.skip("its module does not call unisample.torch_api.export")
        return SimpleNamespace(**framework.names)

    @_with_and_without_workers
    def test_a_data_loader_has_torchs_order(self, data: SimpleNamespace, num_workers: int) -> None:
        loader = data.DataLoader(Indices(6), 4, True, num_workers=num_workers, generator=0)
        assert [loop(loader), loop(loader)] == _TORCHS_EPOCHS
        assert is_a(loader, self.subject.loader_type)
        assert is_a(next(iter(loader)), self.subject.tensor_type)

    def test_its_workers_have_torchs_seeds(self, data: SimpleNamespace) -> None:
        loader = data.DataLoader(Noisy(2, None), num_workers=2, generator=0)
        assert np.ravel(loop(loader)).tolist() == _TORCHS_NOISE

    def test_a_data_loader_resumes(self, data: SimpleNamespace) -> None:
        first, second = (data.DataLoader(Indices(6), 4, True, generator=n) for n in (0, 1))
        second.load_state_dict(_state_after(first, 1))
        assert [loop(second), loop(second)] == [_TORCHS_EPOCHS[0][1:], _TORCHS_EPOCHS[1]]

    def test_its_datasets_and_functions_pickle(self, data: SimpleNamespace) -> None:
        parts = data.random_split(data.TensorDataset(np.arange(5)), [4, 1], 0)
        both, collate = pickle.loads(pickle.dumps((parts[0] + parts[1], data.default_collate)))
        assert isinstance(both, data.Dataset)
        assert is_a(collate([1, 2]), self.subject.tensor_type)
        assert loop(data.DataLoader(both, 5, collate_fn=collate)) == [[[4, 0, 1, 3, 2]]]


class Suite(_Contract, _Batches, _Epochs, _Resuming, _Samples, _Workers, _TorchAPI):
    """All of them."""

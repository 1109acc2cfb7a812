"""Kinds of samples, collation, and exceptions in a dataset."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytest

import unisample as us
from unisample.testing.batches import streams
from unisample.testing.datasets import Failing, RecordError, Records, describe
from unisample.testing.subject import Suite, array, is_a, loop, plain

with_and_without_workers = pytest.mark.parametrize("num_workers", [0, 1])


class Tests(Suite):
    @with_and_without_workers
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

    @with_and_without_workers
    def test_a_batch_may_hold_only_strings(self, num_workers: int) -> None:
        loader = self.subject.loader(us.Batches(3, 2), ["a", "b", "c"], num_workers=num_workers)
        assert loop(loader) == [["a", "b"], ["c"]]

    def test_an_array_is_a_dataset(self) -> None:
        rows = np.arange(6, dtype=np.float32).reshape(3, 2)[:, ::-1].copy(order="F")
        assert loop(self.subject.loader(us.Batches(3, 2), rows)) == [[[1, 0], [3, 2]], [[5, 4]]]

    @with_and_without_workers
    def test_collate_fn_makes_the_batch(self, num_workers: int) -> None:
        loader = self.subject.loader(us.Batches(3, 2), collate_fn=describe, num_workers=num_workers)
        assert loop(loader) == [{"text": "0+1"}, {"text": "2"}]

    @with_and_without_workers
    def test_sources_as_parts_are_none_where_a_source_gave_nothing(self, num_workers: int) -> None:
        sources = [us.Source([1, 2, 3], 1), us.Source([9], 1)]
        plan = us.Mix(sources, 2, until="each_once", shuffle=False)
        loader = self.subject.loader(plan, plan.dataset, sources="parts", num_workers=num_workers)
        assert loop(loader) == [[[1], [9]], [[2, 3], None]]

    @pytest.mark.parametrize("is_stream", [False, True])
    def test_sources_as_ids_stand_beside_the_batch(self, is_stream: bool) -> None:
        mix, plan = streams()
        batch, ids = next(iter(self.subject.loader(mix if is_stream else plan, sources="ids")))
        assert (plain(batch), plain(ids)) == ([0, 1, 2, 18], [0, 0, 0, 1])
        assert is_a(ids, self.subject.tensor_type)

    @with_and_without_workers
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

    @with_and_without_workers
    def test_an_exception_that_is_caught_costs_one_batch(self, num_workers: int) -> None:
        plan, dataset = us.Batches(8, 2), Failing(8, 3, KeyError)
        loader = self.subject.loader(plan, dataset, num_workers=num_workers)
        batches = iter(loader)
        assert plain(next(batches)) == [0, 1]
        with pytest.raises(KeyError):
            next(batches)
        assert plain(next(batches)) == [4, 5], "return feed.loop(...) from __iter__ as it is"
        assert (loader.state_dict()["position"], loop(batches)) == (6, [[6, 7]])

    @with_and_without_workers
    def test_max_errors_lets_a_sample_fail(self, num_workers: int) -> None:
        options: dict[str, Any] = {"num_workers": num_workers, "max_errors": 1, "tail": "exact"}
        loader = self.subject.loader(us.Batches(4, 2), Failing(4, 1, RecordError), **options)
        with pytest.warns(us.UnisampleWarning, match="Sample 1 .* left out"):
            assert loop(loader) == [[0], [2, 3]]
        assert [(index, type(error)) for index, error in loader.skipped] == [(1, RecordError)]

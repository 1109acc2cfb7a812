"""Every plan gives the core's batches, on every rank and under every tail."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest

import unisample as us
from unisample.sampling.steps import Tail
from unisample.testing.datasets import sharded_numbers
from unisample.testing.subject import Suite, expected, loop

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


def streams(**options: Any) -> tuple[us.StreamMix, us.Mix]:
    """A mix of streams, and the plan that must give the same batches."""
    sources = [us.Source(list(range(18)), 3, main=True), us.Source(list(range(18, 23)), 1)]
    return us.StreamMix(sources, 4, **options), us.Mix(sources, 4, shuffle=False, **options)


class Tests(Suite):
    @pytest.mark.parametrize("what", ["sampler", "loader"])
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

    @pytest.mark.parametrize("what", ["sampler", "loader"])
    @pytest.mark.parametrize(
        ("tail", "last"),
        [("pad", [[[6]], [[7]], [[0]]]), ("drop", [[], [], []]), ("exact", [[[6]], [[7]], []])],
    )
    def test_the_last_step_follows_the_tail(self, tail: Tail, last: list[Any], what: str) -> None:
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
        mix, plan = streams()
        where = {"rank": world_size - 1, "world_size": world_size, "tail": "exact"}
        loader = self.subject.loader(mix, num_workers=num_workers, **where)
        for epoch in range(2):
            assert loop(loader) == expected(plan, epoch, **where)

    def test_a_stream_mix_has_a_length_only_if_it_is_known(self) -> None:
        assert len(self.subject.loader(streams(until=10)[0])) == 3
        with pytest.raises(TypeError):
            len(self.subject.loader(streams()[0]))

    def test_a_callable_source_is_shared_among_ranks_and_workers(self) -> None:
        mix = us.StreamMix([us.Source(sharded_numbers, 1)], 3, until="each_once")
        ranks = [
            loop(self.subject.loader(mix, rank=r, world_size=2, num_workers=2)) for r in (0, 1)
        ]
        assert sorted(n for rank in ranks for batch in rank for n in batch) == list(range(24))

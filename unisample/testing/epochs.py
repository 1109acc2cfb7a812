"""Each loop is one epoch."""

from __future__ import annotations

import pytest

import unisample as us
from unisample.testing.subject import Suite, expected, loop, plain

PLAN = us.Batches(24, 3, shuffle=True, seed=5)
both = pytest.mark.parametrize("what", ["sampler", "loader"])


class Tests(Suite):
    @both
    def test_each_loop_is_the_next_epoch(self, what: str) -> None:
        made = self.subject.make(what, PLAN)
        assert [loop(made) for _ in range(3)] == [expected(PLAN, epoch) for epoch in range(3)]

    @both
    def test_iter_and_len_alone_change_nothing(self, what: str) -> None:
        made = self.subject.make(what, PLAN)
        before = made.state_dict()
        iter(made), iter(made), len(made)
        assert made.state_dict() == before
        assert loop(made) == expected(PLAN)

    @both
    def test_a_break_uses_up_the_epoch_and_a_peek_does_not(self, what: str) -> None:
        made = self.subject.make(what, PLAN)
        assert plain(next(iter(made))) == expected(PLAN)[0]
        assert loop(made, steps=2) == expected(PLAN)[:2]
        assert loop(made) == expected(PLAN, 1)

    @both
    def test_peeks_in_a_row_give_the_same_batch_and_a_warning(self, what: str) -> None:
        made = self.subject.make(what, PLAN)
        first = loop(made, steps=1)
        with pytest.warns(us.UnisampleWarning, match="same batch"):
            assert loop(made, steps=1) == first

    @both
    def test_set_epoch_names_the_next_loop(self, what: str) -> None:
        made = self.subject.make(what, PLAN)
        for epoch in (7, 7, 2):
            made.set_epoch(epoch)
            assert loop(made) == expected(PLAN, epoch)
        assert loop(made) == expected(PLAN, 3)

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
        loader = self.subject.loader(PLAN, num_workers=2, **options)
        assert loop(loader, steps=1) == expected(PLAN)[:1]
        assert loop(loader, steps=3) == expected(PLAN)[:3]
        assert loop(loader) == expected(PLAN, 1)

"""Saved state."""

from __future__ import annotations

import json
from typing import Any

import pytest

import unisample as us
from unisample.testing.batches import streams
from unisample.testing.epochs import PLAN, both
from unisample.testing.subject import Suite, expected, loop


def _state_after(made: Any, steps: int) -> Any:
    """The state inside a loop, as it comes back from a checkpoint."""
    for step, _ in enumerate(made, 1):
        if step == steps:
            return json.loads(json.dumps(made.state_dict()))
    pytest.fail(f"The loop ended before step {steps}.")


class Tests(Suite):
    @both
    def test_a_state_is_small_and_the_same_on_every_rank_and_backend(self, what: str) -> None:
        reference = _state_after(us.batch_sampler(PLAN, backend="numpy", rank=0, world_size=2), 2)
        for rank in range(2):
            assert (
                _state_after(self.subject.make(what, PLAN, rank=rank, world_size=2), 2) == reference
            )
        assert len(json.dumps(reference)) < 1024

    @both
    def test_a_run_resumes_from_every_step(self, what: str) -> None:
        for step in range(1, 9):
            saver, resumed = (self.subject.make(what, PLAN) for _ in range(2))
            resumed.load_state_dict(_state_after(saver, step))
            assert len(resumed) == 8
            if step < 8:
                assert loop(resumed) == expected(PLAN)[step:]
            assert loop(resumed) == expected(PLAN, 1)

    @pytest.mark.parametrize("step", [1, 5])
    def test_a_state_leaves_out_what_workers_have_prefetched(self, step: int) -> None:
        saver, resumed = (self.subject.loader(PLAN, num_workers=n) for n in (2, 1))
        resumed.load_state_dict(_state_after(saver, step))
        assert loop(resumed) == expected(PLAN)[step:]

    @both
    def test_a_loaded_position_survives_set_epoch_and_a_peek(self, what: str) -> None:
        saver, resumed = (self.subject.make(what, PLAN) for _ in range(2))
        loop(saver)
        loop(saver, steps=3)
        resumed.load_state_dict(saver.state_dict())
        resumed.set_epoch(1)
        assert loop(resumed, steps=1) == expected(PLAN, 1)[3:4]
        assert loop(resumed) == expected(PLAN, 1)[3:]

    @both
    def test_a_finished_epoch_is_empty_only_if_it_is_named(self, what: str) -> None:
        saver, resumed = (self.subject.make(what, PLAN) for _ in range(2))
        loop(saver)
        resumed.load_state_dict(saver.state_dict())
        resumed.set_epoch(0)
        assert [loop(resumed), loop(resumed)] == [[], expected(PLAN, 1)]

    @both
    def test_a_state_loads_under_another_world_size_and_batch_size(self, what: str) -> None:
        state = _state_after(self.subject.make(what, PLAN, rank=1, world_size=2), 2)
        larger = us.Batches(24, 6, shuffle=True, seed=5)
        for plan, done in [(PLAN, 4), (larger, 2)]:
            resumed = self.subject.make(what, plan)
            resumed.load_state_dict(state)
            assert loop(resumed) == expected(plan)[done:]

    @both
    def test_a_refused_state_changes_nothing(self, what: str) -> None:
        made = self.subject.make(what, PLAN)
        loop(made)
        other = self.subject.make(what, us.Batches(24, 3, shuffle=True, seed=6))
        for state in (other.state_dict(), {"epoch": 3}):
            with pytest.raises(us.StateError):
                made.load_state_dict(state)
        assert loop(made) == expected(PLAN, 1)

    @pytest.mark.parametrize("num_workers", [0, 2])
    def test_a_stream_mix_resumes(self, num_workers: int) -> None:
        mix, plan = streams()
        saver, resumed = (self.subject.loader(mix, num_workers=num_workers) for _ in range(2))
        resumed.load_state_dict(_state_after(saver, 2))
        assert loop(resumed) == expected(plan)[2:]

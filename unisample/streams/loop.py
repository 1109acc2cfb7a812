"""One loop over a mix of streams: its tasks, and the place after each batch."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

from unisample.sampling.iterator import NoBatch
from unisample.streams.comparison import Comparison
from unisample.streams.state import RankState
from unisample.streams.worker import StreamTask, WorkerStart

# Gives each task's batch, or a `NoBatch`, and what comes back beside it, in the tasks' order. Plans
# and streams each have their own kind of task.
Answers = Callable[[Iterable[Any]], Generator[tuple[Any, Any], None, None]]


class LoopStart(NamedTuple):
    """Where a loop begins.

    Attributes:
        task: what all its tasks have in common.
        position: the rank's place in the epoch.
        follows_a_loop: whether an earlier loop has led there, and not a loaded state.
        tries_sources: whether one worker reads the iterables' first items twice.
    """

    task: StreamTask
    position: RankState
    follows_a_loop: bool
    tries_sources: bool


class StreamLoop:
    """Asks the workers in turn until all have ended.

    Args:
        length: the steps after which the epoch is done, for a sharded mix that knows them.
        comparison: is given the workers' reports, before each batch.

    Attributes:
        now: the place after the last batch given.
        is_idle: whether no worker that has ended saw a step for any rank.
    """

    def __init__(
        self, start: LoopStart, workers: int, length: int | None, comparison: Comparison
    ) -> None:
        self._start, self._workers, self._length = start, workers, length
        self._comparison = comparison
        self.now, self.is_idle = start.position, True
        # Steps without states of their own, as after another rank's state, are made again and
        # thrown away.
        self._steps_to_replay = self.now.steps if self.now.latest == self.now.starts else 0

    def position_after(self, delivered: int | None) -> RankState:
        """For the cursor. No batch is read ahead of it, so the count adds nothing."""
        return self.now

    def batches(self, answers: Answers) -> Generator[object, None, None]:
        """The batches that are left of the epoch."""
        start = self._start.position
        if start.done:
            return
        steps = start.steps - self._steps_to_replay
        ended: set[int] = set()
        with contextlib.closing(answers(self._tasks())) as results:
            for turn, (batch, progress) in itertools.islice(enumerate(results), start.worker, None):
                has_failed = type(batch) is NoBatch
                if progress is None:  # a source has failed, and the worker has lost its place
                    batch.raise_once()
                self._comparison.add(progress.reports)
                if steps > start.steps:  # this is the loop's second batch, or its end
                    self._comparison.join_other_ranks()
                if has_failed and steps >= start.steps:
                    yield batch  # the place moves only once the caller goes on
                slot = self._slot(turn)
                states = (*self.now.latest[:slot], progress.state, *self.now.latest[slot + 1 :])
                steps += not progress.has_ended
                next_worker = (slot + 1) % len(states)
                self.now = self.now._replace(latest=states, steps=steps, worker=next_worker)
                if progress.has_ended:
                    self.is_idle &= progress.is_idle
                    ended.add(slot)
                    if len(ended) == len(states):
                        break
                elif steps > start.steps:
                    if steps == self._length:
                        self._finish()
                    if not has_failed:
                        yield batch
        self._finish()

    def _finish(self) -> None:
        self._comparison.join_other_ranks()
        self.now = self.now._replace(steps=0, worker=0, done=True)

    def _slot(self, turn: int) -> int:
        """Which of the rank's `MixState`s is that of the worker with this turn."""
        return turn % len(self.now.latest)

    def _tasks(self) -> Iterator[StreamTask]:
        common, position, follows_a_loop, tries_sources = self._start
        yield from [common] * position.worker
        for count, turn in enumerate(itertools.count(position.worker)):
            start, replays = None, count < self._steps_to_replay
            if count < self._workers:
                slot = self._slot(turn)
                epoch_start, state = position.starts[slot], position.latest[slot]
                start = WorkerStart(epoch_start, state, follows_a_loop, tries_sources and not count)
                replays |= state is None and common.epoch > 0
            editions = position.editions if replays else ()
            yield common._replace(worker=turn % self._workers, start=start, editions=editions)

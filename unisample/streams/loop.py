"""One loop over a mix of streams: its tasks, and the place after each batch."""

from __future__ import annotations

import collections
import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, NamedTuple

from unisample.sampling.iterator import NoBatch
from unisample.streams.comparison import Comparison
from unisample.streams.deal import Cut, Deal, Turn
from unisample.streams.state import MixState, RankState
from unisample.streams.worker import PartStart, StreamTask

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
    """Asks the workers for the deal's turns, until those or all of the rank's parts have ended.

    Args:
        comparison: is given the workers' reports, before each batch.

    Attributes:
        now: the place after the last batch given.
        is_idle: whether no worker that has ended saw a step for any rank.
    """

    def __init__(self, start: LoopStart, deal: Deal, comparison: Comparison) -> None:
        self._start, self._deal, self._comparison = start, deal, comparison
        self.now, self.is_idle = start.position, True
        self._steps_to_replay = deal.steps_to_replay(self.now)
        # The turns that have been sent and not answered. None only brings the first to its worker.
        self._sent: collections.deque[Turn | None] = collections.deque()
        self._ended: set[int] = set()

    def position_after(self, delivered: int | None) -> RankState:
        """For the cursor. No batch is read ahead of it, so the count adds nothing."""
        return self.now

    def batches(self, answers: Answers) -> Generator[object, None, None]:
        """The batches that are left of the epoch."""
        start, deal = self._start.position, self._deal
        if start.done:
            return
        steps, last_step = start.steps - self._steps_to_replay, deal.last_step(start)
        with contextlib.closing(answers(self._tasks())) as results:
            for batch, progress in results:
                if (turn := self._sent.popleft()) is None or not turn.cuts:
                    self.now = self.now if turn is None else deal.moved(self.now)
                    continue
                has_failed = type(batch) is NoBatch
                if progress is None:  # a source has failed, and the worker has lost its place
                    batch.raise_once()
                self._comparison.add(progress.reports)
                if steps > start.steps:  # this is the loop's second batch, or its end
                    self._comparison.join_other_ranks()
                if has_failed and steps >= start.steps:
                    yield batch  # the place moves only once the caller goes on
                steps += not progress.has_ended
                latest = self._latest(turn.cuts, progress.states)
                self.now = deal.moved(self.now._replace(latest=latest, steps=steps))
                if progress.has_ended:
                    deal.check_end(self.now, turn.cuts[0], progress.states[0])
                    self.is_idle &= progress.is_idle
                    self._ended.add(turn.cuts[0].slot)
                    if len(self._ended) == deal.visited:
                        break
                elif steps > start.steps:
                    if steps == last_step:
                        self._finish()
                    if not has_failed:
                        yield batch
        self._finish()

    def _finish(self) -> None:
        self._comparison.join_other_ranks()
        if not self.now.done:
            self.now = self._deal.finished(self.now, self._ended)

    def _latest(
        self, cuts: Iterable[Cut], states: Iterable[MixState]
    ) -> tuple[MixState | None, ...]:
        """What tops up a last step comes from the epoch's start, and moves no part back."""
        latest = list(self.now.latest)
        for cut, state in zip(cuts, states, strict=True):
            known = latest[cut.slot]
            if cut.drawn is None or known is None or known.drawn <= state.drawn:
                latest[cut.slot] = state
        return tuple(latest)

    def _tasks(self) -> Iterator[StreamTask]:
        common, position, follows_a_loop, tries_sources = self._start
        turns = self._deal.turns(common.epoch, position)
        first = list(itertools.islice(turns, 1))
        for _ in range(first[0].worker if first else 0):
            self._sent.append(None)
            yield common
        told: set[tuple[int, int]] = set()
        for count, turn in enumerate(itertools.chain(first, turns)):
            starts, replays = {}, count < self._steps_to_replay
            for part, slot, *_ in turn.cuts:
                if (turn.worker, part) not in told:
                    epoch_start, state = position.starts[slot], position.latest[slot]
                    tries = tries_sources and not told
                    starts[part] = PartStart(epoch_start, state, follows_a_loop, tries)
                    told.add((turn.worker, part))
                    replays |= state is None and (common.epoch > 0 or bool(turn.cuts[0].taken))
            self._sent.append(turn)
            editions = position.editions if replays else ()
            yield common._replace(turn=turn, starts=starts, editions=editions)

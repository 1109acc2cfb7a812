"""One loop over a mix of streams: its tasks, and the position after each batch."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from unisample.sampling.iterator import Failed
from unisample.streams.agreement import LoopAgreement
from unisample.streams.state import RankState
from unisample.streams.worker_stream import StreamTask

Answers = Callable[[Iterable[Any]], Generator[tuple[Any, Any], None, None]]


class StreamLoop:
    """Asks the workers in turn until all have ended. `blank` names the loop, epoch and rank.

    `agreement` is told what the workers have found, before each batch.

    Attributes:
        now: the position after the last batch given.
        idle: whether no worker that has ended saw a step for any rank.
    """

    def __init__(
        self,
        blank: StreamTask,
        start: RankState,
        workers: int,
        sharded: bool,
        length: int | None,
        agreement: LoopAgreement,
    ) -> None:
        self._blank, self._start, self._workers = blank, start, workers
        self._sharded, self._length, self._agreement = sharded, length, agreement
        self.now, self.idle = start, True

    def position(self, delivered: int | None) -> RankState:
        """For the cursor. No batch is read ahead of it, so the count adds nothing."""
        return self.now

    def batches(self, answers: Answers) -> Generator[Any, None, None]:
        """The batches that are left of the epoch."""
        start, ended = self._start, set()
        if start.done:
            return
        # Steps without states of their own are made again, and thrown away.
        steps = 0 if start.latest == start.starts else start.steps
        with contextlib.closing(answers(self._tasks())) as results:
            for turn, (batch, progress) in itertools.islice(enumerate(results), start.worker, None):
                has_failed = type(batch) is Failed
                if progress is None:  # a source has failed, and the worker has lost its place
                    batch.raise_once()
                self._agreement.hear(progress.findings)
                if steps > start.steps:  # its second batch, or its end
                    self._agreement.meet()
                if has_failed and steps >= start.steps:
                    yield batch  # the position moves only once the caller goes on
                slot = self._slot(turn)
                states = (*self.now.latest[:slot], progress.state, *self.now.latest[slot + 1 :])
                steps += not progress.ended
                self.now = self.now._replace(
                    latest=states, steps=steps, worker=(slot + 1) % len(states)
                )
                if progress.ended:
                    self.idle &= progress.idle
                    ended.add(slot)
                    if len(ended) == len(states):
                        break
                elif steps > start.steps:
                    if self._sharded and steps == self._length:
                        self._finish()
                    if not has_failed:
                        yield batch
        self._finish()

    def _finish(self) -> None:
        self._agreement.meet()
        self.now = self.now._replace(steps=0, worker=0, done=True)

    def _slot(self, turn: int) -> int:
        return turn % self._workers if self._sharded else 0

    def _tasks(self) -> Iterator[StreamTask]:
        start = self._start
        yield from [self._blank] * start.worker
        for turn in itertools.count(start.worker):
            probes = self._blank.probes and turn == start.worker
            task = self._blank._replace(worker=turn % self._workers, blank=False, probes=probes)
            if turn < start.worker + self._workers:
                slot = self._slot(turn)
                task = task._replace(first=True, start=start.starts[slot], state=start.latest[slot])
            yield task

"""Which batches one rank takes, and what happens to the last step."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, Literal, TypeVar, get_args

import numpy as np

from unisample import checks
from unisample.errors import InvalidValueError, OutOfRangeError
from unisample.order.permutation import rotated_offsets
from unisample.plans.chunk import Chunk
from unisample.plans.plan import Plan, batches_from
from unisample.world import World

Tail = Literal["pad", "drop", "exact"]
TAILS: tuple[Tail, ...] = get_args(Tail)
WHICH_TAIL = (
    'Pass tail="exact" to count each sample once, or tail="pad" to give all ranks equal steps. '
    "If this process loops alone, as for validation on rank 0, pass world_size=1."
)
# Enough samples to spread the cost of a NumPy call, few enough to stay in the processor's cache.
_CHUNK_SAMPLES = 2**16
# The most epochs of a source's plan that one chunk waits for, as each may have a set-up.
_CHUNK_PASSES = 16


def choose_tail(tail: Tail | None, drop_last: bool, each_once: bool) -> Tail:
    """The rule for the last step: the given one, or the one that the plan implies."""
    if tail is None:
        tail = "exact" if each_once else "drop" if drop_last else "pad"
    if checks.choice("tail", tail, TAILS) == "exact" and drop_last:
        raise InvalidValueError(
            'drop_last=True leaves samples out, and tail="exact" (the default with '
            'until="each_once") must not. Pass drop_last=False, or tail="drop".'
        )
    return tail


def epoch_length(plan: Plan, epoch: int) -> int:
    """The position at an epoch's end: in samples for a stream of them, else in batches."""
    return plan.num_batches(epoch) if plan.has_whole_batches else plan.stream_length or 0


def share_last_step(left: int, world: World, tail: Tail) -> tuple[range, int | None]:
    """A rank's part of the `left` samples or batches of a last step, and its spare one, if any."""
    if tail == "drop":
        return range(0), None
    each, extra = divmod(left, world.size)
    start = world.rank * each + min(world.rank, extra)
    padded = tail == "pad" and 0 < extra <= world.rank
    return range(start, start + each + (world.rank < extra)), world.rank - extra if padded else None


class Steps:
    """One rank's steps, from a position to the end of an epoch.

    With `rotate` the ranks take a full step's batches from a start that changes.

    Attributes:
        count: this rank's steps.
        overall: the steps of the ranks that take the most.
    """

    def __init__(
        self,
        plan: Plan,
        world: World,
        tail: Tail,
        epoch: int,
        position: int = 0,
        *,
        rotate: bool = False,
    ) -> None:
        self._rotates = rotate and world.size > 1
        self.plan, self.world, self.epoch, self._position = plan, world, epoch, position
        self._end, self._tail = epoch_length(plan, epoch), tail
        # A batch moves the position by `_unit`; the last step is dealt in pieces of `_piece`.
        self._unit = 1 if plan.has_whole_batches else plan.batch_size or 1
        self._piece = self._unit if plan.drop_last else 1
        # After a resume under another batch size, batches are cut this much later than the plan's.
        self._lead = position % self._unit
        self._kept = self._end - (self._end - self._lead) % self._piece
        self._full_steps, left = divmod(max(0, self._kept - position), self._unit * world.size)
        self._own, self._spare = share_last_step(left // self._piece, world, tail)
        self.count = self._full_steps + (bool(self._own) or self._spare is not None)
        self.overall = self._full_steps + (left > 0 and tail != "drop")

    def position_after(self, steps: int) -> int:
        """The position when every rank has taken this many of these steps."""
        if steps >= self.overall:
            return self._end
        return self._position + steps * self.world.size * self._unit

    def ending(self) -> tuple[int, int]:
        """The position that all ranks reach together, and how far they are then topped up."""
        reached = self._position + self._full_steps * self.world.size * self._unit
        if self._tail == "drop":
            return reached, 0
        spares = (reached - self._kept) // self._piece % self.world.size
        return self._kept, spares * self._piece if self._tail == "pad" else 0

    def last_step(self) -> tuple[int, int]:
        """This rank's own samples, or whole batches, in a step that is not full; and its spare."""
        return len(self._own) * self._piece, (self._spare is not None) * self._piece

    def numbers(self, start: int, count: int) -> checks.Ints:
        """The number in the epoch of this rank's batch, at `count` steps from `start` on."""
        (rank, ranks), steps = self.world, np.arange(start, start + count, dtype=np.int64)
        firsts = steps * ranks + self._position // self._unit
        if not self._rotates:
            return firsts + rank
        turned = rotated_offsets(firsts // ranks, rank, ranks, self.plan.seed, self.epoch)
        return firsts + np.where(steps < self._full_steps, turned, rank)

    def samples(self) -> int:
        """The samples in this rank's steps."""
        if not self.plan.has_whole_batches:
            pieces = len(self._own) + (self._spare is not None)
            return self._full_steps * self._unit + pieces * self._piece
        if self.plan.batch_size is not None:
            return self.count * self.plan.batch_size
        return sum(len(chunk.indices) for chunk in self.chunks())

    def batch(self, step: int) -> checks.Ints:
        """The batch of any one step."""
        if not 0 <= step < self.count:
            raise OutOfRangeError(
                f"step={step} is not one of the {self.count} steps of rank {self.world.rank}."
            )
        if step == self._full_steps:
            return self._last().indices
        return batches_from(self.plan, self.numbers(step, 1), self.epoch, self._lead).indices

    def __iter__(self) -> Iterator[list[Any]]:
        return itertools.chain.from_iterable(map(Chunk.lists, self.chunks()))

    def chunks(self, samples: int = _CHUNK_SAMPLES) -> Iterator[Chunk]:
        """The batches in chunks. The first is one batch, so that a loop starts at once."""
        done, count = 0, 1
        # A plan that makes its batches one by one gains nothing by a long wait for many.
        samples = samples if type(self.plan).chunk is not Plan.chunk else 256
        while len(part := self.numbers(done, min(count, self._full_steps - done))):
            chunk = batches_from(self.plan, part, self.epoch, self._lead)
            yield chunk
            done += len(part)
            count = max(1, samples * len(part) // len(chunk.indices))
            if rate := self.plan._passes_per_batch():
                # This rank's batches lie far apart, so each may meet a pass of its own. A chunk
                # meets no more of them than it would on one rank.
                passes = min(max(1, count * rate), _CHUNK_PASSES)
                met = min(self.world.size * rate, 1 + rate)
                count = min(count, max(1, round(passes / met)))
            if self._position:  # as after a change, and the next may come soon
                count = min(count, 8 * len(part))
        if self.count > self._full_steps:
            yield self._last()

    def _last(self) -> Chunk:
        plan, start = self.plan, self._position + self._full_steps * self.world.size * self._unit
        if plan.has_whole_batches:
            if self._spare is None:
                return plan.chunk(np.array([start + self._own.start], dtype=np.int64), self.epoch)
            return plan.chunk(plan.spare_batches(self._spare + 1, self.epoch)[-1:], self.epoch)
        windows = []
        if self._own:
            windows.append((start + self._own.start * self._piece, len(self._own) * self._piece))
        if self._spare is not None:
            first = plan._first_position(self.epoch)
            pieces = (self._end - first) // self._piece
            windows.append((first + self._spare % pieces * self._piece, self._piece))
        starts, lengths = np.array(windows, dtype=np.int64).T
        indices = plan.arrange(plan.windows(starts, lengths, self.epoch))
        return Chunk(indices, lengths.sum(keepdims=True))


_T = TypeVar("_T")


def samples_before_padding(steps: Steps, tail: Tail) -> int | None:
    """The real samples of the last step, if all ranks' batches in a row have the padding last."""
    plan, size, start = steps.plan, steps.world.size, steps.position_after(0)
    last = [Steps(plan, World(r, size), tail, steps.epoch, start).last_step() for r in range(size)]
    real = [own for own, _ in last]
    first_padded = next((rank for rank, (_, spare) in enumerate(last) if spare), None)
    if first_padded is None or plan.drop_last or plan.batch_size is None:
        return None
    is_sorted_in = real[first_padded] and type(plan).arrange is not Plan.arrange
    if is_sorted_in or any(real[first_padded + 1 :]):
        return None
    return sum(real) * (plan.batch_size if plan.has_whole_batches else 1)


def rank_batches(
    items: Iterable[_T], batch_size: int, drop_last: bool, world: World
) -> Iterator[list[_T]]:
    """What a sampler of `Batches` would give this rank. `batch_size` is per rank.

    >>> [list(rank_batches("abcdefg", 2, False, World(rank, 2))) for rank in (0, 1)]
    [[['a', 'b'], ['e', 'f']], [['c', 'd'], ['g', 'a']]]
    """
    stream, start = iter(items), world.rank * batch_size
    step = list(islice(stream, batch_size * world.size))
    spares = step[: world.size - 1]
    while len(step) == batch_size * world.size:
        yield step[start : start + batch_size]
        step.clear()  # so that two steps of samples are never held at once
        step.extend(islice(stream, batch_size * world.size))
    if step and not drop_last:
        own, spare = share_last_step(len(step), world, "pad")
        yield step[own.start : own.stop] + ([] if spare is None else [spares[spare % len(spares)]])

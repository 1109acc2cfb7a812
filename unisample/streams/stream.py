"""A source's data, and how a pass over it is begun."""

from __future__ import annotations

import copy
import functools
import itertools
from collections.abc import Iterator
from typing import Any

from unisample.data import reachable
from unisample.data.private_copy import Copier, reseed
from unisample.errors import InvalidValueError
from unisample.order import hashing
from unisample.plans.mixing.source import Source
from unisample.streams import habits, libraries
from unisample.streams.findings import ShuffleSeed
from unisample.streams.generators import OwnGenerators
from unisample.streams.kinds import (
    check_signature,
    check_source,
    is_factory,
    is_one_shot,
    is_stateful,
)
from unisample.streams.reading import Reading
from unisample.streams.shard import Shard
from unisample.streams.trace import OrderTrace

# What `set_epoch` is told moves by this for each pass inside an epoch.
_EPOCHS = 100_000
_HEAD = 16


class Stream:
    """A source's data, with what has been learnt of it in this process.

    Attributes:
        is_listed: whether it is a list or the like, which runs no code of the caller's.
        seeds: whether a pass has global generators of its own.
        is_traced: whether readings of a pass are compared.
        is_quick: whether it resumes by its own state, unchecked.
        is_told: whether `set_epoch` is called on a copy of it.
        has_changed: whether the caller has changed the sources since they were first read.
        version: how often such a change has outdated the copies that are being read.
        has_generator: whether the first reading has found a random generator of its own.
    """

    def __init__(self, source: Source, label: str, key: int, carries: bool) -> None:
        self.data, self.label, self._key, self.carries = source.data, label, key, carries
        self.is_factory, self.one_shot = is_factory(self.data), is_one_shot(self.data)
        self.is_listed = type(self.data) in (list, tuple, range)
        self.seeds = not self.is_listed
        self.is_traced = source.check_order and not self.is_listed
        self.is_quick = source.resume == "quick"
        # A callable is told the pass by its shard, and may have set an epoch itself.
        self.is_told = source.set_epoch and not self.is_factory and libraries.wants_epoch(self.data)
        self.has_changed = self.has_generator = self._started = False
        self.version = 0
        self._settings: int | None = None
        # What the first reading shows: whether each pass needs a copy, whether each part needs its
        # own generators, a state to start each pass from, and a copy that stands in for good.
        self._is_known = self._is_copied = self._parts_are_drawn = False
        self._first_state: list[Any] = []
        self._counting: Any = None
        if self.is_factory:
            check_signature(self.data, label)
        else:
            check_source(self.data, label, "is", is_quick=self.is_quick)

    def shard(self, number: int, total: int, epoch: int, pass_number: int) -> Shard:
        """A part of a pass, with its seed."""
        seed = hashing.key(self._key, epoch, pass_number) >> 33
        return Shard(number, total, epoch, pass_number, seed)

    def begin(self, shard: Shard, *, tells_epoch: bool = True) -> Reading:
        """A reading from the start of a pass."""
        if self.one_shot and self._started:
            raise InvalidValueError(
                f"StreamMix {self.label} is a one-shot iterator, and would have to start again. "
                "Pass something that can be iterated again, or a callable that makes it."
            )
        self._started = True
        if self._is_known or self.one_shot or not self.seeds:
            return self._reading(shard, tells_epoch)
        return self._first_reading(shard, tells_epoch)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_settings": None}  # which mean nothing in another process

    def look_for_changes(self) -> None:
        """Before a loop. A reading that goes on from the last one, on a copy, would miss them."""
        is_copied = self.is_told or self._is_copied or is_stateful(self.data)
        if self.carries and is_copied and not self.one_shot and self.seeds:
            now = reachable.settings([self.data], in_code=False)
            if self._settings not in (None, now):
                self.has_changed, self.version = True, self.version + 1
            self._settings = now

    def jump(self, shard: Shard, taken: int) -> Reading:
        """A reading of a list from the place after `taken` items."""
        position = _position(taken, shard.number, shard.total)
        rest = functools.partial(itertools.islice, self.data, position, None)
        return Reading(rest, None, None, first=shard.number, step=shard.total, position=position)

    def resume(
        self, shard: Shard, saved: Any, taken: int, trace: OrderTrace | None, *, tells_epoch: bool
    ) -> Reading | None:
        """A reading from the source's own state after `taken` items, unless it can't load one."""
        if self.one_shot and not self._started:
            self._started = True
        elif self.one_shot:
            return None
        reading = self._reading(shard, tells_epoch, (saved, taken, trace))
        return reading if is_stateful(reading.source) else None

    def sample(self, shard: Shard) -> Reading:
        """The head of a pass, read from a copy so that the source is not moved."""
        reading = self._reading(shard, True, is_copied=True)
        reading.read(_HEAD, keep=False)
        return reading

    def _reading(
        self,
        shard: Shard,
        tells_epoch: bool,
        own: tuple[Any, int, OrderTrace | None] | None = None,
        *,
        is_copied: bool = False,
    ) -> Reading:
        key = hashing.key(self._key, "generators", shard.epoch, shard.pass_number)
        key = hashing.extend(key, shard.number) if self._parts_are_drawn else key
        first, step = (0, 1) if self.is_factory else shard[:2]
        saved, taken, trace = own or (None, 0, OrderTrace())
        states = [saved] if own else self._first_state
        reading = Reading(
            functools.partial(self._source, shard, tells_epoch, states, is_copied),
            OwnGenerators(key) if self.seeds else None,
            trace if self.is_traced else None,
            first=first,
            step=step,
            position=_position(taken, first, step),
        )
        if self.is_factory and self.is_traced and (seed := libraries.shuffle_seed(reading.source)):
            reading.facts.append(ShuffleSeed(*seed))
        return reading

    def _source(self, shard: Shard, tells_epoch: bool, states: list[Any], is_copied: bool) -> Any:
        source = self.data if self._counting is None else self._counting
        if self.is_factory:
            source = Copier().copy(source) if self._is_copied else source
            source = check_source(source(shard), self.label, "returned", is_quick=self.is_quick)
        is_copied |= self._is_moved(source) or (self._is_copied and not self.is_factory)
        number = shard.pass_number * (1 if self.carries else _EPOCHS) + shard.epoch
        if is_copied and not is_one_shot(source):
            source = (copier := Copier()).copy(source)
            if number and tells_epoch and not self.is_factory:
                for generator in copier.generators:  # or every pass would have the first's order
                    reseed(generator, number)
        if self.is_told and tells_epoch:
            libraries.set_epoch(source, number % 2**31)
        if states and is_stateful(source):
            source.load_state_dict(copy.deepcopy(states[0]))
        return source

    def _is_moved(self, source: Any) -> bool:
        """Whether telling, loading or reading it is sure to change it."""
        return self.is_told or is_stateful(source) or isinstance(source, Iterator)

    def _first_reading(self, shard: Shard, tells_epoch: bool) -> Reading:
        """It shows the source's habits. If one would make later passes differ, it begins again."""
        self.has_generator = not self.is_factory and habits.holds_generator(self.data)
        self._is_copied |= self.has_generator
        before = habits.Before(self.data)
        reading = self._reading(shard, tells_epoch)
        reading.read(1)
        self._first_state = before.lost_state()  # its place is in what no copy has, such as a file
        if shuffled := before.shuffled():
            if reading.drew and not (self._is_copied or before.has_counted(self.data)):
                for now, old in shuffled:
                    now[:] = old
                self._is_copied = True
                return self._first_reading(shard, tells_epoch)
            self._blame_shuffle(reading, shard)
        self._is_known, data = True, self.data
        if self.has_generator and not self._is_moved(data) and before.has_counted(reading.source):
            self._is_copied, self._counting = False, reading.source  # it may seed by that count
        if not (self.is_factory or self.is_told) and libraries.misses_epoch(data):
            reading.facts.append(
                f"StreamMix {self.label} has one order on every pass: set_epoch would also change "
                "which rows its skip or take means. Cut it before any shuffle, or pass a callable "
                "that shuffles by its Shard's seed."
            )
        if self._settings is None:
            self.look_for_changes()
        if self.is_factory and reading.drew and shard.total > 1 and not shuffled:
            self._parts_are_drawn = self._are_parts_drawn(shard.total)
        return self._reading(shard, tells_epoch) if self._parts_are_drawn else reading

    def _blame_shuffle(self, reading: Reading, shard: Shard) -> None:
        message = (
            f"StreamMix {self.label} shuffles a list or an array in place, so its order depends on "
            "the passes that this process has read before, and a peek or a restart can lose items. "
            "Shuffle a copy, as in random.sample(files, len(files))."
        )
        if self.is_factory and reading.drew and shard.total > 1:
            raise InvalidValueError(message)
        reading.facts += [message] * self.is_traced

    def _are_parts_drawn(self, total: int) -> bool:
        """Whether each part needs generators of its own.

        Parts draw the same numbers, so that they can shuffle the whole and each keep a share. But
        where parts are nothing but draws, as of made-up samples, they would all be the same.
        """

        def head(number: int, seed: int) -> OrderTrace | None:
            make = functools.partial(self._source, self.shard(number, total, 0, 0), True, [], False)
            reading = Reading(make, OwnGenerators(seed), OrderTrace())
            reading.read(_HEAD, keep=False)
            return reading.trace

        return head(1, 0) == (first := head(0, 0)) and head(0, 1) != first


def _position(taken: int, first: int, step: int) -> int:
    """How many items a source has given once a part has taken `taken`, one in every `step`."""
    return taken and first + (taken - 1) * step + 1

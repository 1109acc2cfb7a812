"""A source's data, and how a pass over it is begun."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from unisample import checks
from unisample.data.private_copy import private_copy
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.order import hashing
from unisample.plans.mixing.source import Source
from unisample.streams import libraries
from unisample.streams.generators import OwnGenerators
from unisample.streams.reading import Reading
from unisample.streams.shard import Shard
from unisample.streams.trace import Trace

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
    """

    def __init__(self, source: Source, label: str, key: int, carries: bool) -> None:
        self.data, self.label, self._key, self.carries = source.data, label, key, carries
        self.is_factory, self.one_shot = is_factory(self.data), _is_one_shot(self.data)
        self.is_listed = type(self.data) in (list, tuple, range)
        self.seeds, self.is_traced = not self.is_listed, source.check_order
        self.is_quick = source.resume == "quick"
        self._started = False
        self._shuffles_in_place: bool | None = None
        self._parts_are_drawn: bool | None = None
        self._first_state: list[Any] = []
        if self.is_factory:
            self._check_signature(self.data)
        else:
            self._check_source(self.data, "is")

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
        if self.is_listed or self.one_shot or not self.seeds:
            return self._reading(shard, tells_epoch)
        watch = self._watch_parts if self.is_factory else self._watch_caller
        return watch(shard, tells_epoch) or self._reading(shard, tells_epoch)

    def resume(
        self, shard: Shard, saved: Any, taken: int, trace: Trace | None, *, tells_epoch: bool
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
        own: tuple[Any, int, Trace | None] | None = None,
        *,
        is_copied: bool = False,
    ) -> Reading:
        key = hashing.key(self._key, "generators", shard.epoch, shard.pass_number)
        key = hashing.extend(key, shard.number) if self._parts_are_drawn else key
        first, step = (0, 1) if self.is_factory else shard[:2]
        saved, taken, trace = own or (None, 0, Trace())
        states = [saved] if own else self._first_state
        return Reading(
            functools.partial(self._source, shard, tells_epoch, states, is_copied),
            OwnGenerators(key) if self.seeds else None,
            trace if self.is_traced else None,
            first=first,
            step=step,
            position=taken and first + (taken - 1) * step + 1,
        )

    def _source(self, shard: Shard, tells_epoch: bool, states: list[Any], is_copied: bool) -> Any:
        source = self.data
        if self.is_factory:
            source = self._check_source(source(shard), "returned")
        # A callable is told the pass by its shard, and may have set an epoch itself.
        tells_epoch = tells_epoch and not self.is_factory and libraries.wants_epoch(source)
        changes = tells_epoch or is_stateful(source) or isinstance(source, Iterator)
        if (changes or is_copied or self._shuffles_in_place) and not _is_one_shot(source):
            source = private_copy(source)
        if tells_epoch:
            number = shard.pass_number * (1 if self.carries else _EPOCHS) + shard.epoch
            source.set_epoch(number % 2**31)
        if states and is_stateful(source):
            source.load_state_dict(copy.deepcopy(states[0]))
        return source

    def _watch_caller(self, shard: Shard, tells_epoch: bool) -> Reading | None:
        """The first reading, unless it has changed the caller's source for the next ones."""
        if self._shuffles_in_place is not None:
            return None
        data, self._shuffles_in_place = self.data, False
        before = {name: _kept(value) for name, value in getattr(data, "__dict__", {}).items()}
        state = _state_so_far(data)
        reading = self._reading(shard, tells_epoch)
        reading.read(1)
        if repr(state) != repr(_state_so_far(data)):
            self._first_state = state  # its place is in what no copy can have, such as a file
        now = getattr(data, "__dict__", {})
        changed = [name for name in before if not _is_as_kept(before[name], now.get(name))]
        if reading.drew and changed and all(_is_order(before[name], now[name]) for name in changed):
            # Each pass would start from the order of the one before, which a restart does not know.
            for name in changed:
                now[name][:] = before[name]
            self._shuffles_in_place = True
            return None
        return reading

    def _watch_parts(self, shard: Shard, tells_epoch: bool) -> Reading | None:
        """The first reading, unless each part turns out to need generators of its own.

        Parts draw the same numbers, so that they can shuffle the whole and each keep a share. But
        where parts are nothing but draws, as of made-up samples, they would all be the same.
        """
        if self._parts_are_drawn is not None or shard.total == 1:
            return None
        reading = self._reading(shard, tells_epoch)
        reading.read(1)
        self._parts_are_drawn = False
        if reading.drew:
            heads = [self._reading(self.shard(n, shard.total, 0, 0), True) for n in (0, 1)]
            for head in heads:
                head.trace = Trace()
                head.read(_HEAD, keep=False)
            self._parts_are_drawn = heads[0].trace == heads[1].trace
        return None if self._parts_are_drawn else reading

    def _check_signature(self, factory: Any) -> None:
        import inspect

        try:
            inspect.signature(factory).bind(None)
        except ValueError:  # some built-in functions have no signature
            pass
        except TypeError as error:
            raise InvalidTypeError(
                f"StreamMix {self.label} can't be called with one argument ({error}). Pass a "
                "callable that takes a Shard and returns that part of the source."
            ) from error

    def _check_source(self, data: Any, verb: str) -> Any:
        iterable = isinstance(data, Iterable) or hasattr(data, "__getitem__")
        if not iterable or isinstance(data, (str, bytes)) or checks.is_integer(data):
            raise InvalidTypeError(
                f"StreamMix {self.label} {verb} {checks.show(data)}, which is not a stream. "
                "Pass an iterable of samples, or a callable that takes a Shard and returns one."
            )
        if self.is_quick and not is_stateful(data):
            raise InvalidValueError(
                f'StreamMix {self.label} has resume="quick", and {verb} a {type(data).__name__}, '
                "which has no state_dict and load_state_dict to resume by. Leave resume out."
            )
        return data


def is_factory(data: object) -> bool:
    """Whether a source's data is called for each shard and pass, rather than iterated."""
    return callable(data) and not isinstance(data, Iterable)


def is_stateful(source: object) -> bool:
    """Whether it can save its place and load it."""
    return hasattr(source, "state_dict") and hasattr(source, "load_state_dict")


def _is_one_shot(data: object) -> bool:
    """Whether it is an iterator whose `__iter__` touches nothing, and so can't rewind it."""
    if not isinstance(data, Iterator):
        return False
    code = getattr(type(data).__iter__, "__code__", None)
    return code is None or not code.co_names


def _state_so_far(data: Any) -> list[Any]:
    """Its own state in a list, which is empty if it has none before it is read."""
    try:
        return [copy.deepcopy(data.state_dict())] if is_stateful(data) else []
    except Exception:
        return []


def _is_list(value: Any) -> bool:
    return type(value) is list or (type(value) is np.ndarray and value.ndim == 1)


def _kept(value: Any) -> Any:
    return value.copy() if _is_list(value) else value


def _is_order(kept: Any, value: Any) -> bool:
    return _is_list(kept) and type(value) is type(kept) and len(value) == len(kept)


def _is_as_kept(kept: Any, value: Any) -> bool:
    if not _is_order(kept, value):
        return kept is value
    if isinstance(kept, list):
        return all(map(operator.is_, kept, value))
    return bool(kept.tobytes() == value.tobytes())

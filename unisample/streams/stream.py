"""A source's data, and how a pass over it begins.

A pass must give the same items whichever process reads it, and whatever that has read before. So
it is read on a copy of the data wherever reading, loading or `set_epoch` would change the original.
"""

from __future__ import annotations

import copy
import functools
import io
import itertools
import mmap
import operator
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from unisample import checks
from unisample.data.digest import fields
from unisample.data.generators import find_generators, reseed
from unisample.data.global_generators import can_swap
from unisample.data.private_copy import Copier
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.order import hashing
from unisample.plans.mixing.source import Source
from unisample.protocols import Array, is_stateful
from unisample.streams import libraries
from unisample.streams.ending import Readable, is_factory
from unisample.streams.packed import PackedStream
from unisample.streams.pass_generators import PassGenerators
from unisample.streams.passes import EVERY_ITEM, Bookmarked, Pass, Turns
from unisample.streams.shard import Shard
from unisample.streams.state import Edition, OwnState
from unisample.streams.trace import OrderTrace, ShuffleSeed, named_field

# What `set_epoch` is told moves by this for each pass inside an epoch.
_EPOCHS_APART = 100_000
# The items that a trial reads.
_HEAD = 16
# These hold a place, and are shared by a source and its copies.
_UNCOPIED = (io.IOBase, mmap.mmap, memoryview, bytearray)
# The most that is kept of a source's lists, to put their order back.
_MOST_BYTES = 2**27


class Stream:
    """A source's data, with what has been learnt of it in this process.

    Attributes:
        label: the source's name in messages.
        carries: whether it carries on from epoch to epoch.
        packer: the `PackedStream` that the data came in, if any.
        is_factory: whether it is a callable.
        is_listed: whether it is a list or the like, which runs no code of the caller's.
        is_iterator: whether it has `__next__`, and so may not be able to start again.
        is_one_shot: whether it is a generator or the like, which surely can't.
        seeds: whether a pass has randomness of its own, and not the caller's.
        is_traced: whether readings of a pass are compared.
        field: the only field of the items that is compared, if the caller has named one.
        is_quick: whether it resumes by its own state, unchecked.
        is_told: whether `set_epoch` is called on a copy of it.
        has_generator: whether it keeps a random generator. The first pass finds that out.
        has_been_looped: whether a loop has been more than a peek.
    """

    def __init__(
        self, source: Source, label: str, key: int, carries: bool, parts: int | None
    ) -> None:
        self.data: Any = source.data  # a callable, or what a pass can read
        self.label, self._key, self.carries = label, key, carries
        self.packer = self.data if type(self.data) is PackedStream else None
        if self.packer is not None:
            self.data = self.packer.source
        if parts is not None and parts > 1 and not libraries.why_not_by_files(self.data, parts):
            self.data = self.data if source.resume == "quick" else libraries.ByFiles(self.data)
        self.is_factory = is_factory(self.data)
        self.is_listed = type(self.data) in (list, tuple, range) and self.packer is None
        self.is_iterator = isinstance(self.data, Iterator)
        self.is_one_shot = _is_one_shot(self.data)
        self.seeds = not self.is_listed
        self.is_traced = bool(source.check_order) and not self.is_listed
        self.field = source.check_order if isinstance(source.check_order, str) else None
        self.is_quick = source.resume == "quick"
        # A callable is told the pass by its shard, and may have set an epoch itself.
        self.is_told = source.set_epoch and not self.is_factory and libraries.wants_epoch(self.data)
        self.has_generator = self.has_been_looped = False
        self._has_begun = self._is_examined = self._shuffles_in_place = False
        # The own state that each pass starts from, if the source's place is in what no copy has.
        self._first_state: OwnState | None = None
        self._parts_are_drawn: dict[Edition, bool] = {}
        # The latest pass that was begun over an iterator, and the trace of its first item.
        self._iterator_start: tuple[Shard, OrderTrace | None] | None = None
        if self.is_factory:
            self._check_signature()
        else:
            self._check_readable(self.data, "is")
        if self.is_quick and self.packer is not None:
            raise InvalidValueError(
                f'StreamMix {label} has resume="quick", and a PackedStream has no state of its own '
                "to resume by. Leave resume out."
            )

    def shard(self, number: int, total: int, epoch: int, pass_number: int) -> Shard:
        """A part of a pass, with its seed."""
        seed = hashing.key(self._key, epoch, pass_number) >> 33
        return Shard(number, total, epoch, pass_number, seed)

    def begin(self, shard: Shard, edition: Edition) -> Pass[object]:
        """A pass from its start."""
        if self.is_one_shot and self._has_begun:
            raise self._cannot_start_again()
        self._has_begun = True
        if self.is_one_shot or not self.seeds:
            return self._open(shard, edition)
        begun = self._open(shard, edition) if self._is_examined else self._examine(shard, edition)
        if self.is_factory and shard.total > 1 and edition not in self._parts_are_drawn:
            begun = self._try_parts(begun, shard, edition)
        if self.is_iterator:
            self._check_rewound(begun, shard)
        return begun

    def resume(self, shard: Shard, edition: Edition, own: OwnState) -> Pass[object] | None:
        """A pass from the source's own state, unless it can't load one."""
        if self.is_one_shot:
            if self._has_begun:
                return None
            self._has_begun = True
        resumed = self._open(shard, edition, own)
        if isinstance(source := resumed.source, Bookmarked):
            bookmark = own.value if isinstance(own.value, list) else []
            is_one = all(checks.is_integer(number) and number >= 0 for number in bookmark)
            return resumed if is_one and resumed.start_at(source, bookmark) else None
        return resumed if is_stateful(source) else None

    def jump(self, shard: Shard, taken: int) -> Pass[object]:
        """A pass over a list from the place after `taken` items."""
        turns = Turns(shard.number, shard.total)
        position = turns.position_after(taken)
        rest = functools.partial(itertools.islice, self.data, position, None)
        return Pass(rest, turns=turns, position=position)

    def read_head(self, shard: Shard, edition: Edition = Edition.CURRENT) -> Pass[object]:
        """A trial of a pass's first items, on a copy so that the source is not moved."""
        trial = self._open(shard, edition, on_copy=True)
        trial.read(_HEAD, keep=False)
        return trial

    def check_field(self, item: object) -> None:
        """Refuse an item without the field that `check_order` names."""
        if self.field is not None and not named_field(item, self.field):
            names = [name for name in fields(item) if name]
            way_out = f"Name one of {checks.show(names)}, or pass" if names else "Pass"
            raise InvalidValueError(
                f"StreamMix {self.label} has check_order={self.field!r}, and its item "
                f"{checks.show(item)} has no such field. {way_out} True or False."
            )

    def _open(
        self, shard: Shard, edition: Edition, own: OwnState | None = None, *, on_copy: bool = False
    ) -> Pass[object]:
        key = hashing.key(self._key, "generators", shard.epoch, shard.pass_number)
        if self._parts_are_drawn.get(edition):
            key = hashing.extend(key, shard.number)
        turns = EVERY_ITEM if self.is_factory else Turns(shard.number, shard.total)
        trace = own.trace if own else OrderTrace()
        can_be_copied = not (self.is_factory or self.is_one_shot)
        is_copied = can_be_copied and (on_copy or self._is_changed_by_a_pass())
        copier = Copier(find_generators(self.data).holders) if is_copied else None
        opened = Pass(
            functools.partial(self._make_source, shard, edition, own, copier),
            PassGenerators(key) if self.seeds else None,
            trace if self.is_traced else None,
            field=self.field,
            turns=turns,
            position=turns.position_after(own.taken if own else 0),
            edition=edition,
        )
        opened.copier = copier
        if self.is_factory and self.is_traced:
            if isinstance(self.data, libraries.ByFiles):
                seed = self.data.shuffle_seed(shard)
            else:
                seed = libraries.shuffle_seed(opened.source)
            opened.facts += [ShuffleSeed(*seed)] if seed else []
        return opened

    def _make_source(
        self, shard: Shard, edition: Edition, own: OwnState | None, copier: Copier | None
    ) -> Readable:
        """What a pass reads: called, copied, told its number and loaded, as far as each applies."""
        number = shard.epoch + shard.pass_number * (1 if self.carries else _EPOCHS_APART)
        if self.is_factory:
            factory = Copier().copy(self.data) if self._shuffles_in_place else self.data
            source = self._check_readable(factory(shard), "returned")
            # A callable may return one object each time, but hardly one iterator.
            is_copied = is_stateful(source) and not isinstance(source, Iterator)
            source = Copier().copy(source) if is_copied else source
        else:
            source = self.data if copier is None else self._copy(copier, number, edition)
        if self.is_told and edition is not Edition.UNTRACED:
            libraries.set_epoch(source, number % 2**31)
        own = self._first_state if own is None or self.packer is not None else own
        if own and is_stateful(stateful := source):
            stateful.load_state_dict(copy.deepcopy(own.value))
        return source if self.packer is None else self.packer._rows_of(source)

    def _is_changed_by_a_pass(self) -> bool:
        keeps_a_place = is_stateful(self.data) or self.is_iterator
        return keeps_a_place or self.is_told or self.has_generator or self._shuffles_in_place

    def _copy(self, copier: Copier, number: int, edition: Edition) -> Readable:
        """A copy for the pass with this number. Its generators give each pass another order."""
        source: Readable = copier.copy(self.data)
        seeded = copier.generators
        if edition is Edition.SHARED_DRAWS:
            (without_holders := Copier()).copy(self.data)
            seeded = {at: seeded[at] for at in seeded if at in without_holders.generators}
        if number and edition is not Edition.UNTRACED:
            for generator in seeded.values():
                reseed(generator, number)
        return source

    def _examine(self, shard: Shard, edition: Edition) -> Pass[object]:
        """The first pass in this process. Its first item shows what reading does to the source."""
        found = find_generators(self.data)
        if found.generators and not self.is_factory:
            (copier := Copier(found.holders)).copy(self.data)
            self.has_generator = bool(copier.generators)
        # Some sources start to read when they are asked for a state, so most are not asked.
        shares_its_place = any(isinstance(held, _UNCOPIED) for held in found.objects)
        state_before = _own_state(self.data) if shares_its_place else None
        orders = [] if self._is_changed_by_a_pass() else _orders_of_lists(found.objects)
        begun = self._open(shard, edition)
        begun.read(1)
        if state_before and repr(state_before) != repr(_own_state(self.data)):
            self._first_state = state_before
        if begun.drew and _put_back(orders):
            self._shuffles_in_place = True
            begun = self._open(shard, edition)
        if not (self.is_factory or self.is_told) and libraries.misses_epoch(self.data):
            begun.facts.append(
                f"StreamMix {self.label} has one order on every pass: set_epoch would also change "
                "which rows its skip or take means. Cut it before any shuffle, or pass a callable "
                "that shuffles by its Shard's seed."
            )
        self._is_examined = True
        return begun

    def _try_parts(self, begun: Pass[object], shard: Shard, edition: Edition) -> Pass[object]:
        """Find out whether each part of a callable needs generators of its own.

        Parts draw the same numbers, so that they can shuffle the whole and each keep a share. But
        where parts are nothing but draws, as of made-up samples, they would all be the same.
        """

        def head(number: int, seed: int) -> OrderTrace:
            part = self.shard(number, shard.total, 0, 0)
            make = functools.partial(self._make_source, part, edition, None, None)
            trial = Pass(make, PassGenerators(seed), OrderTrace(), edition=edition)
            trial.read(_HEAD, keep=False)
            return trial.trace or OrderTrace()

        if not begun.position:
            begun.read(1)
        if not begun.drew:
            if can_swap():  # in another thread no draw is seen
                self._parts_are_drawn[edition] = False
            return begun
        first = head(0, 0)
        repeats = first.likeness(head(0, 0)) != "different"
        if self.is_traced and not repeats:
            raise InvalidValueError(
                f"StreamMix {self.label} draws from the global generators, and gives other items "
                "from the same draws, as it would if it shuffled a list in place. Its parts could "
                "then lose items. Shuffle a copy, as in random.sample(files, len(files)); or if "
                "no part's items depend on that, pass check_order=False to its Source."
            )
        are_drawn = self._parts_are_drawn[edition] = head(1, 0) == first and head(0, 1) != first
        # A trial that does not repeat may have shuffled a list that `begun` is reading.
        return self._open(shard, edition) if are_drawn or not repeats else begun

    def _check_rewound(self, begun: Pass[object], shard: Shard) -> None:
        """Only its items show whether an iterator's `__iter__`, or a copy of it, starts again."""
        if not begun.position:
            begun.read(1)
        if self._iterator_start is not None and begun.error is None:
            earlier_shard, earlier_trace = self._iterator_start
            if not begun.position:
                raise self._cannot_start_again()
            if shard == earlier_shard and begun.trace != earlier_trace:
                raise self._cannot_start_again(
                    " If it does start again, with random items, pass check_order=False."
                )
        if begun.position and begun.error is None:
            self._iterator_start = shard, begun.trace

    def _cannot_start_again(self, other_way_out: str = "") -> InvalidValueError:
        return InvalidValueError(
            f"StreamMix {self.label} is a one-shot iterator, and would have to start again. "
            "Pass something that can be iterated again, or a callable that makes it."
            + other_way_out
        )

    def _check_signature(self) -> None:
        import inspect  # which is slow to import

        try:
            inspect.signature(self.data).bind(None)
        except ValueError:  # some built-in functions have no signature
            pass
        except TypeError as error:
            raise InvalidTypeError(
                f"StreamMix {self.label} can't be called with one argument ({error}). Pass a "
                "callable that takes a Shard and returns that part of the source."
            ) from error

    def _check_readable(self, data: Any, verb: str) -> Readable:
        """The data, if it is a stream. `verb` says how the source has come by it."""
        checks.stream(f"StreamMix {self.label} {verb}", data)
        if self.is_quick and not is_stateful(data):
            raise InvalidValueError(
                f'StreamMix {self.label} has resume="quick", and {verb} a {type(data).__name__}, '
                "which has no state_dict and load_state_dict to resume by. Leave resume out."
            )
        readable: Readable = data
        return readable


def _is_one_shot(data: object) -> bool:
    """Whether it is an iterator without an `__iter__` written in Python, which might rewind it."""
    if not isinstance(data, Iterator):
        return False
    method = type(data).__iter__
    return method is Iterator.__iter__ or not isinstance(method, types.FunctionType)


def _own_state(source: object) -> OwnState | None:
    """A source's state at the start of a pass. Some have none before they are read."""
    if not is_stateful(source):
        return None
    try:
        return OwnState(value=copy.deepcopy(source.state_dict()))
    except Exception:
        return None


_Order = tuple[list[object], list[object]] | tuple[Array, Array]


def _orders_of_lists(held: Sequence[object]) -> list[_Order]:
    """Each list and array with a copy of it, as far as there is room."""
    orders: list[_Order] = []
    room = _MOST_BYTES
    for value in held:
        if type(value) is list and 8 * len(value) <= room:
            room -= 8 * len(value)
            orders.append((value, value.copy()))
        elif type(value) is np.ndarray and value.ndim and value.nbytes <= room:
            room -= value.nbytes
            orders.append((value, value.copy()))
    return orders


def _put_back(orders: Sequence[_Order]) -> bool:
    """Give each list that has been shuffled its old order, and say whether there was one."""
    shuffled = [(now, old) for now, old in orders if _is_shuffled(now, old)]
    for now, old in shuffled:
        now[:] = old
    return bool(shuffled)


def _is_shuffled(now: list[object] | Array, old: list[object] | Array) -> bool:
    if isinstance(now, list) or isinstance(old, list):
        is_moved = len(now) == len(old) and not all(map(operator.is_, now, old))
        return is_moved and sorted(map(id, now)) == sorted(map(id, old))
    if now.dtype.hasobject or now.shape != old.shape or now.tobytes() == old.tobytes():
        return False
    return np.sort(now, axis=0).tobytes() == np.sort(old, axis=0).tobytes()

"""Someone else's sampler, as a plan.

Such an object has an order only by being iterated, so each epoch is read from it once and kept.
A state from the middle of an epoch records that epoch's order, and is refused if it has changed.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Set, Sized
from typing import Protocol, runtime_checkable

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.plans.chunk import Chunk
from unisample.plans.fingerprint import shorten
from unisample.plans.links import NamedEpoch, at_epoch, link_of
from unisample.plans.plan import Plan, count_batches
from unisample.protocols import SavedState, SizedIterable, State, has_epochs
from unisample.world import ALONE, Locator, World

# In a fingerprint: a digest of an epoch's order, and whose orders the sampler gives.
_ORDER, ORDERS = "the epoch's order", "orders"


def is_sampler(value: object) -> bool:
    """Whether this gives indices when iterated, and is not simply a collection of them."""
    is_collection = hasattr(value, "__getitem__") or isinstance(value, (Mapping, Set))
    return hasattr(value, "__iter__") and hasattr(value, "__len__") and not is_collection


def batches_of(keys: Iterable[object], batch_size: int, drop_last: bool) -> Iterator[list[object]]:
    """Lists of keys. As in torch, none is taken before its batch is asked for."""
    remaining = iter(keys)
    while batch := list(itertools.islice(remaining, batch_size)):
        if len(batch) == batch_size or not drop_last:
            yield batch


class Batched:
    """The batches that a framework's loader cuts a sampler of single indices into."""

    def __init__(self, sampler: SizedIterable[object], batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size = sampler, checks.integer("batch_size", batch_size, 1)
        self.drop_last = checks.flag("drop_last", drop_last)

    def __iter__(self) -> Iterator[list[object]]:
        return batches_of(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)


@runtime_checkable
class _MayHaveScriptsSeed(Protocol):
    _has_scripts_seed: bool

    def _take_seed(self, seed: int) -> None: ...


@runtime_checkable
class _MayHaveHadOtherOrders(Protocol):
    """A sampler of torch's data API. On Jittor those had orders of their own before 0.2.0."""

    _released_order: list[object] | None

    def _released_orders(self, epoch: int) -> Iterator[list[object]] | None: ...


class RecordedBatches(Plan):
    """What a batch sampler yields. `name` is what errors call it."""

    def __init__(
        self, name: str, batch_sampler: object, size: int, seed: int, batch_size: int | None = None
    ) -> None:
        if not isinstance(batch_sampler, Iterable):
            raise InvalidTypeError(
                f"{name} gave {checks.show(batch_sampler)}, not a batch sampler. It needs __iter__."
            )
        super().__init__(size, batch_size, seed)
        self.name, self.batch_sampler = name, batch_sampler
        self._counts: dict[int, int] = {}

    def num_batches(self, epoch: int = 0) -> int:
        return self._counts[epoch] if epoch in self._counts else len(self.recorded(epoch))

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        batches = self.recorded(epoch)
        picked = [batches[number] for number in numbers.tolist()]
        return Chunk(np.concatenate(picked), np.array(list(map(len, picked)), dtype=np.int64))

    def settings(self) -> Mapping[str, object]:
        return {"batch_sampler": type(self.batch_sampler).__name__}

    def fingerprint(self, epoch: int, position: int) -> State:
        fingerprint = super().fingerprint(epoch, position)
        if self._is_alike_on_all_ranks() and 0 < position < self.num_batches(epoch):
            batches = self.recorded(epoch)
            lengths = np.array(list(map(len, batches)))
            fingerprint[_ORDER] = shorten(np.concatenate([lengths, *batches], None))
        return fingerprint

    def recorded(self, epoch: int) -> list[Ints]:
        """An epoch's batches, which are read at the first call."""
        return self.cached("batches", lambda: self._read(epoch), epoch)

    def _as_saved(self, fingerprint: SavedState, epoch: int, position: int) -> Plan:
        """A ported sampler that has the script's seed goes on with the state's."""
        seed, parts = fingerprint.get("seed"), own_and_inner(self.batch_sampler)
        owner = next((part for part in parts if isinstance(part, _MayHaveScriptsSeed)), None)
        if owner and owner._has_scripts_seed and checks.is_integer(seed) and seed != self.seed:
            owner._take_seed(checks.seed(seed))
            object.__setattr__(self, "seed", int(seed))
            self._cache.clear()
        return self

    def _is_shuffled(self) -> bool:
        return False  # as far as its loader can tell, which leaves new orders to the sampler

    def _may_evaluate(self) -> bool:
        return False  # it keeps its original's rule

    def _is_alike_on_all_ranks(self) -> bool:
        """If not, a state leaves the order out, so that every rank can load the same one."""
        return True

    def _read(self, epoch: int) -> list[Ints]:
        with at_epoch(self.batch_sampler, epoch):
            return self._listed(epoch)

    def _listed(self, epoch: int) -> list[Ints]:
        batches: list[Ints] = []
        # Past its own `len`, and past this many indices, it is taken to be endless.
        left, stated = 4 * self.size + 10**5, _length(self.batch_sampler) or 0
        for batch in self.batch_sampler:
            batches.append(self._indices(batch))
            if (left := left - len(batches[-1])) < 0 and len(batches) > stated:
                raise InvalidValueError(
                    f"{self.name} has given {len(batches):,} batches without an end, and an epoch "
                    "is read whole. For an endless sampler, use the DataLoader of "
                    "unisample.backends.torch or another backend. If it does end, give it a "
                    "true __len__."
                )
        self._counts[epoch] = len(batches)
        return batches

    def _indices(self, batch: object) -> Ints:
        name = f"a batch from {self.name}"
        if checks.is_integer(batch):
            raise InvalidValueError(
                f"{self.name} gives single indices, such as {batch}, not batches. "
                "Pass batch_size with it."
            )
        if type(batch) is list and batch and type(batch[0]) is tuple:  # (width, height, index)
            *sizes, last = zip(*batch, strict=True)
            columns = [per_sample.integers(name, column) for column in sizes]
            return np.column_stack([*columns, per_sample.integers(name, last, self.size - 1)])
        if not len(indices := per_sample.integers(name, batch, self.size - 1)):
            raise InvalidValueError(f"{self.name} gave an empty batch. Leave those out.")
        return indices


class LinkedBatches(RecordedBatches):
    """The batches of a sampler that the caller still holds, and may call `set_epoch` on.

    `locator` finds this process's rank, if the batches are that rank's alone.
    """

    _stored_name = "Adopted"

    def __init__(self, batch_sampler: Iterable[object], size: int, locator: Locator | None) -> None:
        parts = own_and_inner(batch_sampler)
        self.kind = type(parts[1] if isinstance(batch_sampler, Batched) else parts[0]).__name__
        super().__init__(f"the {self.kind}", batch_sampler, size, _seed_of(parts))
        self._locator = locator
        self._epoch_keeper = next(filter(has_epochs, parts), None)
        self._link = link_of(self._epoch_keeper)
        if self._epoch_keeper is not None and self._link is None:
            warn(
                f"The {self.kind} keeps no `epoch`, so the loader can't see a call of its "
                "set_epoch, and sets the loader's own epoch on it. Call loader.set_epoch, and keep "
                "the value as self.epoch to silence this."
            )
        ported = getattr(batch_sampler, "_inner", None)  # it may follow a sampler of indices
        self._links = (*filter(None, [self._link]), *(() if ported is None else ported.plan._links))
        self._read_under: list[NamedEpoch] | None = None
        # An epoch that a state of an earlier release stood in, with the order that it had there.
        self._released: dict[int, list[object]] = {}

    @property
    def world(self) -> World:
        """This process's, or `ALONE` if the batches are for all ranks to share."""
        return ALONE if self._locator is None else self._locator.guess()

    def begin(self, epoch: int, position: int) -> None:
        """A loop starts. It reads anew, if the caller may have changed the sampler since."""
        was_compared_with_state = position and self._is_alike_on_all_ranks()
        if not was_compared_with_state and self._read_under != self._named_epochs():
            self._cache.pop("batches", None)
            self._counts.pop(epoch, None)
        self.recorded(epoch)
        self._read_under = None

    def stated_length(self, epoch: int) -> int | None:
        """The batch sampler's `len`, if it has one and this epoch has not been read."""
        return None if epoch in self._counts else _length(self.batch_sampler)

    def repeats(self, epoch: int) -> bool:
        """Whether reading an epoch again gives the same batches."""
        first, again = self.recorded(epoch), self._read(epoch)
        self._counts[epoch] = len(first)
        return len(first) == len(again) and all(map(np.array_equal, first, again))

    def key(self, *words: int | str) -> int:
        return super().key(*words, self.world.rank, 0)

    def settings(self) -> Mapping[str, object]:
        return {"batch_sampler": self.kind, "ranks": self.world.size}

    def fingerprint(self, epoch: int, position: int) -> State:
        seed = self.seed if self._is_alike_on_all_ranks() else None  # some add their rank to it
        return {**super().fingerprint(epoch, position), **self.settings(), "seed": seed}

    def _notes(self, epoch: int, position: int) -> State:
        return {ORDERS: "torch's"} if self._api_sampler() and epoch not in self._released else {}

    def _as_saved(self, fingerprint: SavedState, epoch: int, position: int) -> Plan:
        sampler, digest = self._api_sampler(), fingerprint.get(_ORDER)
        is_begun = digest or (position and not self._is_alike_on_all_ranks())
        if sampler and is_begun and not fingerprint.get(ORDERS):
            with at_epoch(self._epoch_keeper, epoch, self._link):
                orders = sampler._released_orders(getattr(sampler, "epoch", epoch))
            for order in orders or ():
                self._released[epoch] = order
                self._cache.clear()
                if self.fingerprint(epoch, position).get(_ORDER) == digest:
                    return self
            if self._released.pop(epoch, None):
                self._cache.clear()
        return super()._as_saved(fingerprint, epoch, position)

    def _api_sampler(self) -> _MayHaveHadOtherOrders | None:
        parts = reversed(own_and_inner(self.batch_sampler))
        return next((part for part in parts if isinstance(part, _MayHaveHadOtherOrders)), None)

    def _is_alike_on_all_ranks(self) -> bool:
        return self.world.size == 1

    def _read(self, epoch: int) -> list[Ints]:
        self._read_under = self._named_epochs()
        sampler = self._api_sampler()
        with at_epoch(self._epoch_keeper, epoch, self._link):
            if sampler is None or epoch not in self._released:
                return self._listed(epoch)
            sampler._released_order = self._released[epoch]
            try:
                return self._listed(epoch)
            finally:
                sampler._released_order = None

    def _named_epochs(self) -> list[NamedEpoch]:
        return [link.latest() for link in self._links]


def _length(sampler: object) -> int | None:
    try:
        return len(sampler) if isinstance(sampler, Sized) else None
    except (TypeError, NotImplementedError):
        return None


def own_and_inner(batch_sampler: object) -> tuple[object, object]:
    """A batch sampler and its `.sampler`, either of which may hold the epoch, seed and ranks."""
    return batch_sampler, getattr(batch_sampler, "sampler", None)


def _seed_of(parts: Iterable[object]) -> int:
    """For the workers, so that runs with other seeds get other augmentations."""
    seeds = (getattr(part, "seed", None) for part in parts)
    return next((int(seed) % 2**64 for seed in seeds if checks.is_integer(seed)), 0)

"""Someone else's sampler or batch sampler, as the core of a loader."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.errors import InvalidValueError, warn
from unisample.plans.foreign import ForeignBatches
from unisample.plans.links import link_of
from unisample.plans.plan import count_batches
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Tail
from unisample.world import ALONE, Locator, World


class Batched:
    """The batches that a framework's loader cuts a sampler of single indices into."""

    def __init__(self, sampler: Any, batch_size: int, drop_last: bool) -> None:
        self.sampler, self.batch_size = sampler, checks.integer("batch_size", batch_size, 1)
        self.drop_last = checks.flag("drop_last", drop_last)

    def __iter__(self) -> Iterator[list[Any]]:
        indices = iter(self.sampler)
        while batch := list(itertools.islice(indices, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)


class Adopted(ForeignBatches):
    """A batch sampler's batches, with its epoch linked to the loader's.

    `locator` finds this process's rank, if the batches are that rank's alone.
    """

    _stored_name = "Adopted"

    def __init__(self, batch_sampler: Any, size: int, locator: Locator | None) -> None:
        parts = [batch_sampler, getattr(batch_sampler, "sampler", None)]
        holder = next((part for part in parts if hasattr(part, "set_epoch")), None)
        set_epoch = getattr(holder, "set_epoch", None)
        self.kind = type(parts[isinstance(batch_sampler, Batched)]).__name__
        super().__init__(f"the {self.kind}", batch_sampler, size, _seed_of(parts), set_epoch, None)
        self.batches, self._locator = batch_sampler, locator
        self._link = None if holder is None else link_of(holder)
        if holder is not None and self._link is None:
            warn(
                f"The {self.kind} keeps no `epoch`, so the loader can't see a call of its "
                "set_epoch, and sets the loader's own epoch on it. Call loader.set_epoch, and keep "
                "the value as self.epoch to silence this."
            )
        inner = getattr(batch_sampler, "_inner", None)  # a ported one's, over an index sampler
        self._links = (
            *filter(None, [self._link]),
            *(inner.plan._links if inner is not None else ()),
        )
        self._read_at: object = None

    def begin(self, epoch: int, position: int) -> None:
        """A loop starts. It reads anew, if the caller may have changed the sampler since."""
        is_checked = position and self.world().size == 1
        if not is_checked and self._read_at != self._named():
            self._cache.pop("batches", None)
            self._counts.pop(epoch, None)
        self._batches(epoch)
        self._read_at = None

    def stated_length(self, epoch: int) -> int | None:
        """The batch sampler's `len`, if it has one and this epoch has not been read."""
        if epoch in self._counts or not isinstance(self._batch_sampler, Sized):
            return None
        try:
            return len(self._batch_sampler)
        except (TypeError, NotImplementedError):
            return None

    def repeats(self, epoch: int) -> bool:
        """Whether reading an epoch again gives the same batches."""
        first, again = self._batches(epoch), self._read(epoch)
        self._counts[epoch] = len(first)
        return len(first) == len(again) and all(map(np.array_equal, first, again))

    def key(self, *words: int | str) -> int:
        return super().key(*words, self.world().rank)

    def settings(self) -> dict[str, Any]:
        return {"batch_sampler": self.kind, "ranks": self.world().size}

    def fingerprint(self, epoch: int, position: int) -> dict[str, Any]:
        # Each rank has batches of its own, and all must be able to load one state.
        fingerprint = super().fingerprint(epoch, position if self.world().size == 1 else 0)
        seed = self.seed if self.world().size == 1 else None  # some add their rank to it
        return {**fingerprint, **self.settings(), "seed": seed}

    def world(self) -> World:
        """This process's, or `ALONE` if the batches are for all ranks to share."""
        return ALONE if self._locator is None else self._locator.guess()

    def _read(self, epoch: int) -> list[Ints]:
        self._read_at = self._named()
        if self._link is not None and self._set_epoch is not None:
            with self._link.reading(epoch, self._set_epoch):
                return self._listed(epoch)
        if self._set_epoch is not None:
            self._set_epoch(epoch)
        return self._listed(epoch)

    def _named(self) -> list[tuple[int, int]]:
        return [link.latest() for link in self._links]


class AdoptedSampler(Sampler):
    """Takes all batches of an `Adopted`, as a framework's loader would."""

    plan: Adopted
    minds_other_ranks = True

    def __init__(self, plan: Adopted, tail: Tail | None, *, is_meant: bool) -> None:
        super().__init__(plan, rank=0, world_size=1, tail=tail)
        self._is_meant = is_meant

    def __len__(self) -> int:
        # To read an epoch early would miss what the caller changes before its loop.
        return self.plan.stated_length(self.epoch) or super().__len__()

    def _begin(self) -> None:
        ranks = self.plan.world().size
        if ranks > 1 and not self._is_meant and _stated_ranks(self.plan.batches) == 1:
            self._is_meant = True
            warn(
                f"The {self.plan.kind} has no num_replicas or nranks above 1, so each of the "
                f"{ranks} ranks takes all that it gives. To share that out, seed it alike on all "
                "ranks and pass rank and world_size to us.loader. If it gives only this rank's "
                "part already, pass world_size=1."
            )
        epoch, position = self._cursor.coming()
        self.plan.begin(epoch, position or 0)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        (epoch, position), plan = self._cursor.coming(), self.plan
        if position and plan.world().size > 1 and not plan.repeats(epoch):
            warn(
                f"The {plan.kind} gives epoch {epoch} in another order each time, so the rest of "
                "it will repeat some samples and miss others. Seed its order from the epoch that "
                "set_epoch is told, or resume at an epoch's end."
            )


def adopt(batches: Any, size: int, locator: Locator, tail: Tail | None) -> Sampler:
    """The core for a batch sampler. `locator` has the loader's arguments."""
    rank, world_size, group = locator
    if (rank, world_size) != (None, None) and (ranks := locator.guess().size) > 1:
        if (stated := _stated_ranks(batches)) == 1:
            plan = Adopted(batches, size, None)
            return Sampler(plan, rank=rank, world_size=world_size, tail=tail, process_group=group)
        if stated != ranks:
            raise InvalidValueError(
                f"world_size={ranks} came with a sampler that is made for {stated} ranks. "
                "Leave rank and world_size out."
            )
    if tail not in (None, "exact"):
        raise InvalidValueError(
            f'tail="{tail}" can\'t change the batches that a sampler has made. Leave it out.'
        )
    own = Locator(process_group=group) if world_size == 1 else locator
    return AdoptedSampler(Adopted(batches, size, own), tail, is_meant=world_size == 1)


def _seed_of(parts: Iterable[Any]) -> int:
    """For the workers, so that runs with other seeds get other augmentations."""
    seeds = (getattr(part, "seed", None) for part in parts)
    return next((int(seed or 0) % 2**64 for seed in seeds if checks.is_integer(seed)), 0)


def _stated_ranks(batches: Any) -> int:
    """The ranks that a batch sampler, or the sampler inside it, says it is made for."""
    names = ("num_replicas", "nranks", "world_size", "num_processes")
    parts = (batches, getattr(batches, "sampler", None))
    values = (getattr(part, name, None) for part in parts for name in names)
    return max([1, *(int(value or 1) for value in values if checks.is_integer(value))])

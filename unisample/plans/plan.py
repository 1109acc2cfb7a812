"""What every plan is, and the base classes for writing one."""

from __future__ import annotations

import copy
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from unisample import checks
from unisample.checks import Ints
from unisample.data.selection import Selection, selections_of
from unisample.data.views import packing_of
from unisample.errors import InvalidTypeError, InvalidValueError, OutOfRangeError
from unisample.order import hashing
from unisample.order.indexing import spans
from unisample.order.permutation import permute
from unisample.plans.blocks import BlockOrder
from unisample.plans.chunk import Chunk
from unisample.plans.fingerprint import shorten, stored_name, summarise
from unisample.plans.links import EpochLink
from unisample.protocols import SavedState, State

_T = TypeVar("_T")
_P = TypeVar("_P", bound="Plan")
# If this many can't be read either, the fault is not in a few samples.
MOST_SUBSTITUTES = 64


class _FrozenOnceMade(ABCMeta):
    if not TYPE_CHECKING:  # pyright would check each plan's arguments against these

        def __call__(cls, *args: object, **kwargs: object) -> Plan:
            plan = super().__call__(*args, **kwargs)
            plan._is_made = True
            return plan


class Plan(metaclass=_FrozenOnceMade):
    """An immutable description of what to draw: any batch can be had without the ones before it.

    A plan of your own defines `num_batches`, `settings`, and `batch` or its vectorised form
    `chunk`. It then has ranks, resuming and every backend.

    Attributes:
        size: the length of the dataset that the indices point into.
        batch_size: the samples in a batch on one rank, or None where that varies.
        seed: the seed that all of the plan's randomness comes from. Without one it is 0,
            except that `PlanTrainer` gives its own.
        drop_last: whether a short last batch is left out.
        stream_length: an epoch's samples, if the plan is one stream of them that may be cut
            anywhere; None if its batches must stay whole.
        each_once: whether the plan is meant to give every sample exactly once, on any ranks.
    """

    drop_last: bool = False
    stream_length: int | None = None
    each_once: bool = False
    # The samplers that it was made from, whose `set_epoch` its own samplers follow.
    _links: tuple[EpochLink, ...] = ()
    # `packing_of` its data. Another packing has other tokens at the same indices.
    _packing: Sequence[str] = ()
    # The subsets in its data, where it was given that.
    _selections: Sequence[Selection] = ()
    # Whether the caller gave the seed; and whether it is the script's, and so may differ by rank.
    _has_own_seed, _has_scripts_seed = True, False
    # False if each rank has an order of its own.
    _is_one_order = True
    _is_made = False

    def __init__(self, size: int, batch_size: int | None, seed: int | None = None) -> None:
        if type(self).batch is Plan.batch and type(self).chunk is Plan.chunk:
            raise InvalidTypeError(f"{type(self).__name__} must define batch() or chunk().")
        self.size = checks.integer("size", size)
        self.batch_size = (
            None if batch_size is None else checks.integer("batch_size", batch_size, 1)
        )
        self.seed, self._has_own_seed = checks.optional_seed(seed), seed is not None
        self._cache: dict[str, tuple[int, Any]] = {}

    @property
    def has_whole_batches(self) -> bool:
        """Whether its batches must stay whole, so that it has no `stream_length`."""
        return self.stream_length is None

    @abstractmethod
    def num_batches(self, epoch: int = 0) -> int:
        """The number of batches in an epoch, over all ranks."""

    @abstractmethod
    def settings(self) -> Mapping[str, object]:
        """All that decides the batches, beside `size`, `batch_size` and `seed`.

        A saved state is refused by a plan whose settings differ. Values are numbers, strings,
        None, arrays, and lists or dicts of those.
        """

    def batch(self, j: int, epoch: int = 0) -> Ints:
        """The indices of batch `j` of an epoch, as a new int64 array."""
        j, epoch = checks.integer("j", j, -checks.LARGEST), checks.integer("epoch", epoch)
        if not 0 <= j < self.num_batches(epoch):
            raise OutOfRangeError(
                f"j={j} is not a batch of an epoch of {self.num_batches(epoch)}. "
                "Pass a number from 0 to num_batches(epoch) - 1."
            )
        return self.chunk(np.array([j], dtype=np.int64), epoch).indices

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        """Several batches at once. `numbers` are valid batch numbers, and there is at least one."""
        batches = [
            self._checked(f"batch({j}, {epoch})", self.batch(j, epoch)) for j in numbers.tolist()
        ]
        lengths = np.array([len(batch) for batch in batches], dtype=np.int64)
        return Chunk(np.concatenate(batches), lengths)

    def windows(self, starts: Ints, lengths: Ints, epoch: int) -> Ints:
        """Pieces of an epoch's stream of samples, end to end. For plans with a `stream_length`."""
        raise InvalidTypeError(f"{type(self).__name__} has whole batches only. Use batch().")

    def arrange(self, indices: Ints) -> Ints:
        """Samples from several windows, in the order in which they stand in one batch."""
        return indices

    def spare_batches(self, count: int, epoch: int) -> Ints:
        """The numbers of the batches that top up a last step."""
        return np.arange(count, dtype=np.int64) % self.num_batches(epoch)

    def substitutes(self, index: int, batch: Sequence[int], epoch: int) -> Iterable[int]:
        """The samples to try, in turn, for one of `batch` that is excluded, or can't be read.

        By default the rest of its batch, which suits whatever a batch must keep to, and then
        other batches of the epoch. The same arguments must give the same samples.
        """
        at = list(batch).index(index)
        yield from (*batch[at + 1 :], *batch[:at])
        for j in self._picks(self.num_batches(epoch), index).tolist():
            other = self._checked(f"batch({j}, {epoch})", self.batch(j, epoch))
            yield from other.reshape(len(other), -1)[:, -1].tolist()

    def fits(self, length: int) -> bool:
        """Whether the plan is for a dataset of this length."""
        return length == self.size

    def advice(self, world_size: int) -> str | None:
        """What is probably a mistake about running the plan on this many ranks."""
        return None

    def key(self, *words: int | str) -> int:
        """A 64-bit hash of the seed and `words`, for `unisample.order`'s functions."""
        return hashing.key(self.seed, *words)

    def cached(self, name: str, build: Callable[[], _T], epoch: int = 0) -> _T:
        """The result of `build`, kept under `name` until another epoch's is asked for."""
        entry = self._cache.get(name)
        if entry is None or entry[0] != epoch:
            entry = self._cache[name] = (epoch, build())
        result: _T = entry[1]
        return result

    def reseeded(self, key: int) -> Plan:
        """A copy with `key` hashed into its seed, as a mix makes of its sources' plans."""
        return self._with_seed(self.key(key))

    def fingerprint(self, epoch: int, position: int) -> State:
        """What a plan must share with this one to go on from a position in it, as short JSON."""
        own = copy.deepcopy(self.cached("fingerprint", lambda: summarise(self._identity())))
        if self._packing:
            own["packing"] = self.cached("packing", lambda: shorten(self._packing))
        return own

    def _note_data(self, data: object) -> None:
        """For a constructor that takes a dataset, so that a state over other samples is refused."""
        self._packing, self._selections = packing_of(data), selections_of(data)

    def _with_seed(self, seed: int) -> Plan:
        """A copy with another seed."""
        other = copy.copy(self)
        object.__setattr__(other, "seed", seed)
        return other

    def _is_shuffled(self) -> bool:
        """Whether it is shuffled or drawn, so that each epoch has other batches."""
        return bool(getattr(self, "shuffle", True))

    def _may_evaluate(self) -> bool:
        """Whether only the caller knows if its last step should be padded."""
        return not self._is_shuffled()

    def _first_position(self, epoch: int) -> int:
        """The earliest position that it can give in an epoch."""
        return 0

    def _passes_per_batch(self) -> float:
        """About how many epochs of one of its sources' plans a batch uses up, at the most."""
        return 0.0

    def _as_saved(self, fingerprint: SavedState, epoch: int, position: int) -> Plan:
        """What finishes the epoch of a state, where that is not this plan as it is."""
        seed = fingerprint.get("seed")
        if self._has_scripts_seed and checks.is_integer(seed) and 0 <= seed < 2**64:
            return self._with_seed(int(seed))
        return self

    def _notes(self, epoch: int, position: int) -> State:
        """What a state holds beside the fingerprint, unless an earlier release saved it."""
        return {}

    def _block_orders(self) -> tuple[BlockOrder | None, ...]:
        """The `Blocks` that shuffle each source, resolved. Any plan but a mix is one source."""
        return (None,)

    def _clashes(self, index: int, others: Sequence[int]) -> bool:
        """Whether a substitute must stay out of a batch that has taken these other substitutes."""
        return False

    def _picks(self, count: int, index: int) -> Ints:
        """Different numbers below `count`, to choose the substitutes for `index` by."""
        first = np.arange(min(count, MOST_SUBSTITUTES), dtype=np.int64)
        return permute(first, count, self.key("substitutes", index))

    def _checked(self, call: str, result: object) -> Ints:
        """What a subclass's method gave, as indices."""
        array = np.asarray(result)
        if array.dtype.kind in "iu" and array.ndim and array.size:
            indices = array if array.ndim == 1 else array[:, -1]
            needed = int(indices.max()) + 1
            if indices.min() >= 0 and (needed <= self.size or self.fits(needed)):
                return array.astype(np.int64, copy=False)
        raise InvalidValueError(
            f"{type(self).__name__}.{call} gave {checks.show(result)}. "
            f"Return one or more integers from 0 to {self.size - 1}."
        )

    def _identity(self) -> dict[str, object]:
        # A stream is the same whatever it is cut into.
        cut = {"batch_size": self.batch_size} if self.has_whole_batches else {}
        basics = {"kind": stored_name(self), "size": self.size, "seed": self.seed}
        return {**basics, **cut, **self.settings()}

    def __repr__(self) -> str:
        shown = {"size": self.size, "batch_size": self.batch_size, **self.settings()}
        arguments = ", ".join(
            f"{name}={f'<{len(v):,} values>' if isinstance(v, np.ndarray) else checks.show(v)}"
            for name, v in {**shown, "seed": self.seed}.items()
            if v is not None
        )
        return f"{type(self).__name__}({arguments}): {self.num_batches():,} batches an epoch"

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_cache": {}}

    def __setattr__(self, name: str, value: object) -> None:
        if self._is_made and not name.startswith("_"):
            raise InvalidTypeError(f"A plan can't be changed. Make a new one with that {name}.")
        super().__setattr__(name, value)


class SamplePlan(Plan):
    """A plan that is one stream of samples, cut into batches.

    A subclass defines `samples` and `settings`. Its last step is dealt out by samples, and its
    states load under another batch size.
    """

    batch_size: int
    stream_length: int

    def __init__(
        self, size: int, batch_size: int, seed: int | None, *, stream_length: int, drop_last: bool
    ) -> None:
        super().__init__(size, checks.integer("batch_size", batch_size, 1), seed)
        self.stream_length = checks.integer("stream_length", stream_length)
        self.drop_last = checks.flag("drop_last", drop_last)

    @abstractmethod
    def samples(self, positions: Ints, epoch: int) -> Ints:
        """The indices that stand at `positions` of an epoch's stream."""

    def num_batches(self, epoch: int = 0) -> int:
        return count_batches(self.stream_length, self.batch_size, self.drop_last)

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        starts = numbers * self.batch_size
        lengths = np.minimum(self.batch_size, self.stream_length - starts)
        return Chunk(self.windows(starts, lengths, epoch), lengths)

    def windows(self, starts: Ints, lengths: Ints, epoch: int) -> Ints:
        return self._checked("samples()", self.samples(spans(starts, lengths), epoch))


def linked(plan: _P, *links: EpochLink) -> _P:
    """A copy of a plan, whose samplers follow these links too."""
    other = copy.copy(plan)
    other._links = (*plan._links, *links)
    return other


def batches_from(plan: Plan, numbers: Ints, epoch: int, lead: int) -> Chunk:
    """Batches of a plan. A stream of samples may be cut `lead` samples later than it is."""
    if not lead:
        return plan.chunk(numbers, epoch)
    size, end = plan.batch_size or 1, plan.stream_length or 0
    starts = numbers * size + lead
    lengths = np.minimum(size, end - starts)
    return Chunk(plan.windows(starts, lengths, epoch), lengths)


def count_batches(samples: int, batch_size: int, drop_last: bool) -> int:
    """How many batches this many samples make."""
    return samples // batch_size if drop_last else -(-samples // batch_size)


def kept_samples(plan: Plan) -> int:
    """The samples in an epoch of a plan with a `stream_length`, less those that it drops."""
    length = plan.stream_length or 0
    return length - length % (plan.batch_size or 1) if plan.drop_last else length

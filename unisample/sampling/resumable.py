"""The types of what `batch_sampler` and `loader` return, and the methods that both have."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from unisample import checks
from unisample.errors import InvalidValueError
from unisample.plans.plan import Plan
from unisample.protocols import SavedState, State
from unisample.sampling.base import BaseSampler, Weights

if TYPE_CHECKING:
    from unisample.loading.stats import LoaderStats
    from unisample.sampling.sampler import Sampler


class HasState:
    """Gives a class `len`, `set_epoch` and saved state, by way of its `core`.

    Attributes:
        core: the sampler that keeps the epoch and the position.
    """

    core: BaseSampler

    def __len__(self) -> int:
        """This rank's steps in the whole of the current or coming epoch."""
        return len(self.core)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch, from its start or from a position just loaded in it."""
        self.core.set_epoch(epoch)

    def state_dict(self) -> State:
        """A small JSON object that says how far the run has come.

        It raises after a whole pass over this loader that ran in another loop's first step, or
        twice in one step, until that loop goes on or is deleted. On a bare sampler, any such inner
        pass uses up an epoch and takes over the state.
        """
        return self.core.state_dict()

    def load_state_dict(self, state: SavedState | Sequence[SavedState]) -> None:
        """Go on from a state, on any backend and world size. A refused state changes nothing.

        A `StreamMix` also takes a list of all ranks' states, from which it resumes quickest.

        If nothing is left of the state's epoch, the next loop is the next epoch, or is empty if
        `set_epoch` names the finished one. A loop that is already running can't go on. After a
        killed worker, or an exception in a stream's source, `load_state_dict(state_dict())` makes
        the next loop start at the missing batch.
        """
        self.core.load_state_dict(state)


class Resumable(HasState):
    """What a framework's loader or batch sampler has: `HasState`, `skip` and `set_weights`."""

    def skip(self, steps: int) -> None:
        """Pass over the next `steps` steps without reading them, into later epochs if need be.

        It works inside a loop or before one. Every rank calls it at the same step.

        After a `break` or an exception it counts from where that loop stopped, and the next loop
        goes on from there. An epoch that was skipped whole is empty if `set_epoch` names it.
        """
        self.core.skip(steps)

    def set_weights(self, weights: Weights) -> None:
        """Under `allow_changes`, give a mix's sources new weights from the next batch on.

        `weights` has one for each source, or some by name. They hold until the next point of the
        schedule. Every rank calls it at the same step, with the same values.

        The mix's `temperature` applies. Rounding is carried over each change, so it does not build
        up: with up to 30 sources, each of at least 1/10,000 of the weights' sum, a source is never
        10 samples behind its exact share, or 5.7 ahead. The proof, in `order/shares.py`, leaves out
        sources of weight 0, for which the tests find the same bound. Under `by="batch"` it counts
        runs, and not samples.
        """
        self.core.set_weights(weights)


class FixedSettings:
    """Refuses to set what a sampler read when it was made, and would not read again."""

    _fixed: tuple[str, ...] = ("batch_size", "drop_last", "shuffle")

    if not TYPE_CHECKING:  # or a type checker would take any name

        def __setattr__(self, name: str, value: object) -> None:
            if name in self._fixed and differs(self._setting(name, value), value):
                raise cannot_set(name, value)
            if not (name in self._fixed and isinstance(getattr(type(self), name, None), property)):
                super().__setattr__(name, value)

    def _setting(self, name: str, default: object) -> object:
        return vars(self).get(name, default)


def differs(old: object, new: object) -> bool:
    """Whether a setting changes. Anything but a plain value has to be the same object."""
    is_plain = all(isinstance(value, (int, float, str)) for value in (old, new))
    return bool(old != new) if is_plain else old is not new


def cannot_set(name: str, value: object) -> InvalidValueError:
    """The error for a setting that would have no effect."""
    return InvalidValueError(
        f"{name}={checks.show(value)} can't be set on a sampler that is made, and would change "
        f"nothing. Make a new sampler or plan with that {name}, and pass the epoch on with "
        "set_epoch, or the place with load_state_dict(old.state_dict())."
    )


class BatchSampler(FixedSettings, Resumable, ABC):
    """What `batch_sampler` returns on every backend, for annotations and `isinstance`.

    Each loop over it is one epoch of this rank's batches, as lists of indices. `len()` is this
    rank's steps in the whole of the current or coming epoch. On a framework it is also that
    framework's batch sampler, with its `batch_size` and `drop_last`.
    """

    core: Sampler

    def __iter__(self) -> Iterator[list[Any]]:
        return iter(self.core)

    @property
    def plan(self) -> Plan:
        """What it draws."""
        return self.core.plan

    def __repr__(self) -> str:
        return f"BatchSampler({self.core!r})"


class Loader(Resumable, ABC):
    """What `loader` returns on every backend, for annotations and `isinstance`.

    Each loop over it is one epoch of this rank's batches. `len()` is this rank's steps in the whole
    of the current or coming epoch.

    On a framework it is also that framework's loader, with its `batch_sampler` and `collate_fn`.

    A loop that is left after one batch is a peek, and moves nothing on. A second peek at a shuffled
    plan, with no `set_epoch` between, uses up an epoch as on torch; on several ranks it is an
    error.

    `iter(loader)` has a `len()` and a `close()`, and goes on after a batch's exception. A generator
    around it, such as tqdm's, ends there. A loader can be copied and pickled.

    Attributes:
        dataset: the dataset, or the `StreamMix`.
        num_workers: how many workers load the batches.
    """

    dataset: Any
    num_workers: int

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    @property
    @abstractmethod
    def skipped(self) -> list[tuple[int, BaseException]]:
        """The index and the error of each sample that `max_errors` has let fail in this epoch."""

    @property
    @abstractmethod
    def indices(self) -> list[int] | None:
        """Those of the samples in the batch last delivered. None before that, and for a stream."""

    @abstractmethod
    def stats(self) -> LoaderStats:
        """Where the time of the running loop has gone, or else that of the latest."""

    @abstractmethod
    def close(self) -> None:
        """End persistent workers now, rather than when the loader is collected."""

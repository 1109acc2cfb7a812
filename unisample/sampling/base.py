"""The one protocol of samplers, which a plan's and a `StreamMix`'s both meet."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping
from typing import Any, SupportsFloat

from unisample.errors import InvalidValueError
from unisample.protocols import State
from unisample.sampling.cursor import Cursor
from unisample.sampling.iterator import LoopIterator
from unisample.sampling.steps import Steps, Tail
from unisample.world import Locator, World

Weights = Mapping[str, SupportsFloat] | Iterable[SupportsFloat]


class BaseSampler(ABC):
    """One rank's way through a run. Loaders, adapters and trainers ask it, and never its class.

    What a kind of sampler can't do, it refuses with an error that says what to do instead.

    Attributes:
        tail: the rule for the last step.
        has_length: whether `len` and `remaining` are known without reading.
        has_one_state: whether all ranks save the same state, so that one of them is enough.
        allows_changes: whether it was made with `allow_changes`.
        is_read_ahead: set by a trainer that fetches one batch ahead in the next loop, as some do
            where there is no length. A state then leaves that batch out.
    """

    tail: Tail
    has_length = has_one_state = True
    allows_changes = is_read_ahead = False
    _locator: Locator
    _cursor: Cursor

    @property
    def world(self) -> World:
        """This process's rank and the world size, as they are now."""
        return self._locator.find()

    @property
    def epoch(self) -> int:
        """The epoch of the loop that is running, else of the next one."""
        return self._cursor.epoch()

    @property
    @abstractmethod
    def batch_size(self) -> int | None:
        """The samples in a batch on one rank, or None where that varies."""

    @abstractmethod
    def __len__(self) -> int:
        """This rank's steps in the whole of the current or coming epoch."""

    @abstractmethod
    def remaining(self) -> int:
        """This rank's steps between the place of a saved state and the end of its epoch."""

    @abstractmethod
    def steps(self, rank: int | None = None) -> Steps:
        """This rank's indices, or another's, in the whole of the current or coming epoch."""

    def coming(self) -> Steps | None:
        """This rank's indices in the next loop, or None where there are none to be known."""
        return None

    def surplus(self) -> int:
        """The samples that all ranks' last step repeats, or if negative leaves out, if known."""
        return 0

    def check_counted_once(self, consumer: str, advice: str = "", *, may_drop: bool = True) -> None:
        """Refuse to give an evaluation padding. What `drop_last` leaves out, it was asked to."""
        if (count := self.surplus()) > 0 or (count and not may_drop):
            does = "repeats" if count > 0 else "leaves out"
            raise InvalidValueError(
                f'{consumer} should see each sample once, but tail="{self.tail}" {does} '
                f'{abs(count)} in the last step. Pass tail="exact" and no drop_last{advice}.'
            )

    def iterator(
        self, batches: Generator[object, None, None], length: Callable[[], int] | None = None
    ) -> LoopIterator:
        """What `iter` gives for a loop over these batches, which this sampler counts."""
        return LoopIterator(batches, length or self.__len__, self._cursor)

    def is_resumed(self) -> bool:
        """Whether the next loop goes on from a loaded position past an epoch's start."""
        return self._cursor.is_resumed()

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch, from its start or from a position just loaded in it."""
        self._cursor.set_epoch(epoch)

    @abstractmethod
    def skip(self, steps: int) -> None:
        """Pass over the next `steps` steps without reading them, into later epochs if need be."""

    @abstractmethod
    def set_weights(self, weights: Weights) -> None:
        """Give a mix's sources new weights from the next batch on."""

    @abstractmethod
    def state_dict(self) -> State:
        """A JSON object that says how far the run has come."""

    @abstractmethod
    def load_state_dict(self, state: Any) -> None:
        """Go on from a state. A refused state changes nothing."""

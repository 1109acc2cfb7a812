"""Frameworks' own loaders, which take batches from a bare sampler before their loop gets them.

None tells its sampler so. This file finds their iterators on the call stack, and reads the private
names in `_has_handed_out`.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping

from unisample.errors import InvalidValueError, StateError
from unisample.integrations.call_stack import callers
from unisample.protocols import State
from unisample.sampling.base import Weights
from unisample.sampling.cursor import Loop
from unisample.sampling.resumable import Resumable
from unisample.sampling.sampler import Sampler

_TORCH, _PADDLE = "torch.utils.data.dataloader", "paddle.io.dataloader.dataloader_iter"
_ACCELERATE = "accelerate.data_loader"
# It saves the sampler's state as it was for each batch that it hands out.
_TORCHDATA = (
    "torchdata.stateful_dataloader.stateful_dataloader",
    "torchdata.stateful_dataloader.sampler",
)


class _Reader:
    """A loader's iterator, which this must not keep alive, since it holds workers."""

    def __init__(self, iterator: object) -> None:
        self._iterator = weakref.ref(iterator)
        self._last_seen: dict[str, object] = {}
        weakref.finalize(iterator, _keep_counts, vars(iterator), self._last_seen)

    def is_behind(self, loop: Loop) -> bool:
        """Whether it has not handed out all that it has taken of a loop."""
        iterator = self._iterator()
        attributes = self._last_seen if iterator is None else vars(iterator)
        return not (loop.finished and _has_handed_out(attributes, loop.delivered))

    def __reduce__(self) -> tuple[type[bool], tuple[()]]:
        return bool, ()  # a copy of the sampler has no reader


def _keep_counts(attributes: Mapping[str, object], kept: dict[str, object]) -> None:
    kept.update({name: v for name, v in attributes.items() if isinstance(v, int)})


def _has_handed_out(attributes: Mapping[str, object], batches: int) -> bool:
    if "end_of_dataloader" in attributes:  # accelerate
        return bool(attributes["end_of_dataloader"])
    if "_num_yielded" in attributes:  # torch
        return attributes["_num_yielded"] == batches
    return attributes.get("_batches_outstanding") == 0 or bool(attributes.get("_shutdown"))


def _find_reader() -> _Reader | None:
    """The outermost iterator that reads ahead, if the caller is one."""
    found = None
    for frame in callers([_TORCH, _PADDLE, _ACCELERATE, _TORCHDATA[0]]):
        owner, module = frame.f_locals.get("self"), frame.f_globals["__name__"]
        if module == _ACCELERATE:
            reads_ahead = hasattr(owner, "end_of_dataloader")
        else:
            reads_ahead = module == _PADDLE or getattr(owner, "_num_workers", 0) > 0
        found = owner if reads_ahead else found
    return None if found is None else _Reader(found)


class BareSampler(Resumable):
    """A batch sampler that refuses what a loader's reading ahead would make wrong."""

    core: Sampler
    _reader: _Reader | None = None

    def state_dict(self) -> State:
        if self._is_read_ahead() and not any(callers(_TORCHDATA)):
            raise StateError(
                "This sampler's loader has taken batches that its loop has not had, so a state "
                "would lose them. Use us.loader(dataset, plan), whose state is exact; or save "
                "after a whole loop, or after set_epoch."
            )
        return super().state_dict()

    def skip(self, steps: int) -> None:
        self._refuse_in_loop("skip")
        super().skip(steps)

    def set_weights(self, weights: Weights) -> None:
        self._refuse_in_loop("set_weights")
        super().set_weights(weights)

    def _note_reader(self) -> None:
        """For `__iter__`."""
        self._reader = _find_reader()

    def _is_read_ahead(self) -> bool:
        loop = self.core.latest_bare_loop()
        return bool(self._reader and loop and self._reader.is_behind(loop))

    def _refuse_in_loop(self, method: str) -> None:
        if self._is_read_ahead():
            raise InvalidValueError(
                f"This sampler's loader reads ahead, so {method} would not count from the next "
                "batch. Use us.loader(dataset, plan); or call it after a whole loop, or after "
                "set_epoch."
            )

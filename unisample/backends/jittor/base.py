"""What Jittor's users expect of any loader, which there is a `jittor.dataset.Dataset`."""

from __future__ import annotations

import contextlib
import copy
import functools
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Sized
from typing import TYPE_CHECKING, Any

import jittor as jt

from unisample import checks
from unisample.backends.jittor.tensors import to_var
from unisample.errors import InvalidValueError, warn
from unisample.loading.structure import map_arrays

if TYPE_CHECKING:  # Jittor has no types, and a base class without any would hide every misspelling

    class _Dataset: ...

else:
    _Dataset = jt.dataset.Dataset


class BaseLoader(_Dataset, Sized, ABC):
    """Its constructor is never called: that only sets options of Jittor's own workers."""

    dataset: Any
    collate_fn: Any
    epoch_id, endless, keep_numpy_array, stop_grad = 0, False, False, True
    pin_memory, pin_memory_device, _has_warned = False, "", False

    @abstractmethod
    def close(self) -> None:
        """End the workers, persistent ones too. The next loop starts new ones."""

    def terminate(self) -> None:
        """The same as `close`."""
        self.close()

    reset = terminate

    def collate_batch(self, batch: Any) -> Any:
        """One batch of a list of samples. A subclass may override it, in place of `collate_fn`."""
        return self.collate_fn(batch)

    def to_jittor(self, batch: Any) -> Any:
        """The batch with a copy of each array as a `Var`."""
        return self._converter(is_ours=False)(batch)

    @property
    def total_len(self) -> int:
        """The number of samples in the dataset."""
        return checks.length(self.dataset)

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[index]

    def __batch_len__(self) -> int:
        return len(self)

    def __iter__(self) -> Iterator[Any]:
        if (self.pin_memory or self.pin_memory_device) and not self._has_warned:
            self._has_warned = True
            warn(
                "pin_memory does nothing on Jittor, which pins the memory itself when it copies a "
                "batch to a device. Leave pin_memory and pin_memory_device out."
            )
        if not self.endless:
            yield from self._epoch()
            return
        while True:
            with contextlib.closing(self._epoch()) as batches:
                first = list(itertools.islice(batches, 1))
                if not first:
                    raise InvalidValueError(
                        "endless=True, and an epoch has no batch, so the loop would never give "
                        "one. Check the dataset's length against batch_size and drop_last."
                    )
                yield first.pop()
                yield from batches
            self.epoch_id += 1

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        # The base class's would make the copy its own dataset.
        memo[id(self)] = clone = object.__new__(type(self))
        clone.__dict__.update(copy.deepcopy(vars(self), memo))
        return clone

    def __del__(self) -> None:
        """Nothing: workers end with their pool, which a shallow copy may still be using."""

    @abstractmethod
    def _epoch(self) -> Generator[Any, None, None]: ...

    def _converter(self, *, is_ours: bool) -> Callable[[Any], Any]:
        if self.keep_numpy_array:
            return lambda batch: batch
        leaf = functools.partial(to_var, is_ours=is_ours, stop_grad=self.stop_grad)
        return lambda batch: map_arrays(batch, leaf)

"""A feed's tasks on torch's own workers."""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable, Iterator
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils import worker

from unisample.backends.native import SMALL_BYTES, Crew, Work, as_it_is, base_seed
from unisample.errors import WorkerError
from unisample.loading.feed import Feed


class _Pickler(ForkingPickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor and value.layout != torch.strided:
            return value.__reduce_ex__(5)  # type: ignore[no-untyped-call]
        if type(value) is torch.Tensor and value.numel() * value.element_size() < SMALL_BYTES:
            try:
                return torch.from_numpy, (value.numpy(),)
            except (TypeError, RuntimeError):  # such as bfloat16, or a sparse tensor
                pass
        return NotImplemented


class _Parcel:
    """An answer that is already pickled, and is itself again when it leaves the queue."""

    def __init__(self, answer: Any) -> None:
        self._file, self._large = io.BytesIO(), list[Any]()
        _Pickler(self._file, 5, False, self._is_small).dump(answer)

    def _is_small(self, buffer: pickle.PickleBuffer) -> bool:
        # A large array stays out of the pickle, or the queue would copy it a second time.
        if buffer.raw().nbytes < SMALL_BYTES:
            return True
        self._large.append(np.frombuffer(buffer.raw(), np.uint8))
        return False

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, (self._file.getvalue(), self._large)


def _unpack(pickled: bytes, large: list[Any]) -> Any:
    return pickle.loads(pickled, buffers=large)


class _Work(Work, torch.utils.data.Dataset[Any]):
    info_module = worker

    def pack(self, answer: Any) -> _Parcel:
        return _Parcel(answer)


class _Tasks:
    tasks: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tasks)


class TorchCrew(Crew):
    """Workers with the options that `loader` has now: trainers set some after it is made."""

    def __init__(self, feed: Feed, loader: DataLoader[Any]) -> None:
        generator = loader.generator
        if generator is None:
            generator = torch.Generator()
            generator.set_state(torch.get_rng_state())
            draw = torch.empty((), dtype=torch.int64, device="cpu").random_(generator=generator)
            generator.manual_seed(base_seed(feed, int(draw)))
        work, self._tasks = _Work(feed, loader.worker_init_fn), _Tasks()
        self._running: Any = None
        self._loader = DataLoader(
            work,
            batch_size=None,
            sampler=self._tasks,
            num_workers=feed.num_workers,
            collate_fn=as_it_is,
            pin_memory=loader.pin_memory,
            timeout=loader.timeout,
            worker_init_fn=work.start,
            multiprocessing_context=loader.multiprocessing_context,
            generator=generator,
            prefetch_factor=loader.prefetch_factor,
            persistent_workers=loader.persistent_workers,
        )

    def map(self, tasks: Iterable[Any]) -> Iterator[Any]:
        self._tasks.tasks = tasks
        self._running = iter(self._loader)
        try:
            yield from self._running
        except RuntimeError as error:
            if not str(error).startswith("DataLoader"):
                raise
            for process in self._running._workers:  # torch would wait 5 s for each that is stuck
                process.terminate()
            raise WorkerError(str(error)) from error

    def stop(self) -> None:
        if self._running is not None:
            self._running._shutdown_workers()


def pinned(answers: Iterable[Any]) -> Iterator[Any]:
    """Answers made in this process, in pinned memory wherever torch would pin them."""
    same: Any = _Same()
    options: dict[str, Any] = {"collate_fn": as_it_is, "generator": torch.Generator()}
    return iter(DataLoader(same, batch_size=None, sampler=answers, pin_memory=True, **options))


class _Same:
    __getitem__ = staticmethod(as_it_is)

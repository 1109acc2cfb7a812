"""The arguments of a `DataLoader`, and the combinations of them that torch refuses."""

from __future__ import annotations

from typing import Any, NamedTuple

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.torch_api.datasets import is_iterable_dataset
from unisample.torch_api.error_types import raising_also
from unisample.torch_api.framework import Framework
from unisample.torch_api.generator import check_generator
from unisample.torch_api.samplers import iterable
from unisample.workers.job import WorkerOptions, refuse_unused

_FLAGS = ("shuffle", "pin_memory", "drop_last", "persistent_workers", "in_order")


class Options(NamedTuple):
    """The constructor's arguments."""

    dataset: Any
    batch_size: int | None = 1
    shuffle: bool | None = False
    sampler: Any = None
    batch_sampler: Any = None
    num_workers: int = 0
    collate_fn: Any = None
    pin_memory: bool = False
    drop_last: bool = False
    timeout: float = 0
    worker_init_fn: Any = None
    multiprocessing_context: Any = None
    generator: Any = None
    prefetch_factor: int | None = None
    persistent_workers: bool = False
    pin_memory_device: str = ""
    in_order: bool = True

    def checked(self, framework: Framework) -> Options:
        """The same options in their plain form."""
        workers = self._worker_options()
        with raising_also(ValueError):
            plain: dict[str, Any] = {n: checks.switch(n, getattr(self, n)) for n in _FLAGS}
            if self.batch_size is not None:
                plain["batch_size"] = checks.integer("batch_size", self.batch_size, 1)
        options = self._replace(
            num_workers=checks.integer("num_workers", self.num_workers),
            timeout=workers.timeout,
            generator=check_generator(self.generator, framework),
            **plain,
        )
        options._check_types()
        options._check_combinations()
        return options

    def _worker_options(self) -> WorkerOptions:
        """Some are first checked alone, since torch refuses each with an error of another type."""
        if checks.is_integer(self.prefetch_factor) and self.prefetch_factor == 0:
            with raising_also(AssertionError):
                WorkerOptions.among({"prefetch_factor": 0})
        if not isinstance(context := self.multiprocessing_context, str):
            with raising_also(TypeError):
                WorkerOptions.among({"multiprocessing_context": context})
        return WorkerOptions.among(self._asdict())

    def _check_types(self) -> None:
        if not (hasattr(self.dataset, "__getitem__") or is_iterable_dataset(self.dataset)):
            raise InvalidTypeError(
                f"dataset={checks.show(self.dataset)} is not a dataset. "
                "Pass something with __getitem__ and __len__, or with __iter__."
            )
        for name in ("sampler", "batch_sampler"):
            if getattr(self, name) is not None:
                # For an iterable dataset, torch's complaint is that there is a sampler at all.
                with raising_also(ValueError if is_iterable_dataset(self.dataset) else TypeError):
                    iterable(name, getattr(self, name))
        checks.optional_function("collate_fn", self.collate_fn)
        if not isinstance(self.pin_memory_device, str):
            raise InvalidTypeError(
                f"pin_memory_device={checks.show(self.pin_memory_device)} is not a device's name. "
                "Leave it out."
            )

    def _check_combinations(self) -> None:
        if is_iterable_dataset(self.dataset):
            self._refuse(
                "an iterable dataset, which gives its own order",
                *("shuffle", "sampler", "batch_sampler"),
            )
        if self.sampler is not None:
            self._refuse("a sampler, which decides the order", "shuffle")
        if self.batch_sampler is not None:
            self._refuse(
                "a batch_sampler, which decides the batches",
                *("batch_size", "shuffle", "sampler", "drop_last"),
            )
        if self.batch_size is None:
            self._refuse("batch_size=None, which turns batching off", "drop_last")
        with raising_also(AssertionError):
            refuse_unused({"timeout": self.timeout}, self.num_workers)
        refuse_unused(self._asdict(), self.num_workers)

    def _refuse(self, reason: str, *names: str) -> None:
        for name in names:
            value, default = getattr(self, name), self._field_defaults[name]
            if value is not default and (default is None or value != default):
                raise InvalidValueError(
                    f"{name}={checks.show(value)} can't go with {reason}. Leave {name} out."
                )

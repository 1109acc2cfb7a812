"""The arguments of a `DataLoader`, and the combinations of them that torch refuses."""

from __future__ import annotations

from typing import Any, NamedTuple

from unisample import checks
from unisample.backends.jittor.torch_api.datasets import is_iterable_dataset
from unisample.backends.jittor.torch_api.generator import check_generator
from unisample.backends.jittor.torch_api.samplers import iterable
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.workers.options import WorkerOptions, refuse_unused

_FLAGS = (
    *("shuffle", "pin_memory", "drop_last", "persistent_workers"),
    *("stop_grad", "keep_numpy_array", "endless", "shard"),
)


class Options(NamedTuple):
    """The constructor's arguments as they were given, then those that only `set_attrs` sets."""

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
    prefetch_factor: int | None = 2
    persistent_workers: bool = False
    pin_memory_device: str = ""
    stop_grad: bool = True
    keep_numpy_array: bool = False
    endless: bool = False
    shard: bool = True

    def checked(self) -> Options:
        """The same options in their plain form."""
        batch_size = self.batch_size
        workers = WorkerOptions.among(self._asdict())
        flags: dict[str, Any] = {name: checks.switch(name, getattr(self, name)) for name in _FLAGS}
        options = self._replace(
            batch_size=None if batch_size is None else checks.integer("batch_size", batch_size, 1),
            num_workers=checks.integer("num_workers", self.num_workers),
            timeout=workers.timeout,
            generator=check_generator(self.generator),
            prefetch_factor=workers.prefetch_factor,
            **flags,
        )
        options._check_types()
        options._check_combinations()
        return options

    def _check_types(self) -> None:
        if not (hasattr(self.dataset, "__getitem__") or is_iterable_dataset(self.dataset)):
            raise InvalidTypeError(
                f"dataset={checks.show(self.dataset)} is not a dataset. "
                "Pass something with __getitem__ and __len__, or with __iter__."
            )
        for name in ("sampler", "batch_sampler"):
            if getattr(self, name) is not None:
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
        factor = None if self.prefetch_factor == 2 else self.prefetch_factor  # the default here
        refuse_unused(self._replace(prefetch_factor=factor)._asdict(), self.num_workers)

    def _refuse(self, reason: str, *names: str) -> None:
        for name in names:
            value, default = getattr(self, name), self._field_defaults[name]
            if value is not default and (default is None or value != default):
                raise InvalidValueError(
                    f"{name}={checks.show(value)} can't go with {reason}. Leave {name} out."
                )

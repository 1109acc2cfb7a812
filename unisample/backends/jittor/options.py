"""The arguments of a `DataLoader`, and the combinations of them that torch refuses."""

from __future__ import annotations

from typing import Any, NamedTuple

from unisample import checks
from unisample.backends.jittor.datasets import is_iterable_dataset
from unisample.backends.jittor.generator import check_generator
from unisample.backends.jittor.samplers import iterable
from unisample.errors import InvalidTypeError, InvalidValueError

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
        """The same options in their plain form. The pool checks those that are only its own."""
        batch_size = self.batch_size
        prefetch_factor = 2 if self.prefetch_factor is None else self.prefetch_factor
        options = self._replace(
            batch_size=None if batch_size is None else checks.integer("batch_size", batch_size, 1),
            num_workers=checks.integer("num_workers", self.num_workers),
            timeout=checks.weight("timeout", self.timeout),
            generator=check_generator(self.generator),
            prefetch_factor=checks.integer("prefetch_factor", prefetch_factor, 1),
            **{name: _switch(name, getattr(self, name)) for name in _FLAGS},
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
        for name in ("collate_fn", "worker_init_fn"):
            checks.optional_function(name, getattr(self, name))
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
        if not self.num_workers:
            self._refuse(
                "num_workers=0, since it is about workers",
                *("timeout", "multiprocessing_context", "prefetch_factor", "persistent_workers"),
            )

    def _refuse(self, reason: str, *names: str) -> None:
        for name in names:
            value, default = getattr(self, name), self._field_defaults[name]
            if value is not default and (default is None or value != default):
                raise InvalidValueError(
                    f"{name}={checks.show(value)} can't go with {reason}. Leave {name} out."
                )


def _switch(name: str, value: Any) -> Any:
    """A bool. Command lines and configs give torch 0, 1 and None as well."""
    if value is None or (checks.is_integer(value) and value in (0, 1)):
        return bool(value)
    return checks.flag(name, value)

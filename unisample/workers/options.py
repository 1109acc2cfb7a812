"""The options of workers, checked here for every loader."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from unisample import checks
from unisample.errors import InvalidValueError


class WorkerOptions(NamedTuple):
    """`timeout` is how many seconds to wait for one result, and 0 is for ever."""

    prefetch_factor: int = 2
    timeout: float = 0
    persistent_workers: bool = False
    worker_init_fn: Callable[[int], object] | None = None
    multiprocessing_context: Any = None
    use_shared_memory: bool = True

    @classmethod
    def among(cls, values: Mapping[str, Any]) -> WorkerOptions:
        """Those of `values` that are options of workers, in their plain form."""
        given = cls(**{name: values[name] for name in cls._fields if name in values})
        checks.optional_function("worker_init_fn", given.worker_init_fn)
        factor = 2 if given.prefetch_factor is None else given.prefetch_factor
        if (context := given.multiprocessing_context) is not None:
            import multiprocessing  # which is slow to import

            if not isinstance(context, multiprocessing.context.BaseContext):
                methods = multiprocessing.get_all_start_methods()
                checks.choice("multiprocessing_context", context, methods)
        return given._replace(
            prefetch_factor=checks.integer("prefetch_factor", factor, 1),
            timeout=float(checks.weight("timeout", given.timeout)),
            persistent_workers=checks.switch("persistent_workers", given.persistent_workers),
            use_shared_memory=checks.switch("use_shared_memory", given.use_shared_memory),
        )


def refuse_unused(values: Mapping[str, Any], num_workers: int, threads: bool = False) -> None:
    """Refuse an option that these workers, or the lack of any, would ignore."""
    unused: dict[str, object] = {}  # each with the value that asks for nothing
    if not num_workers:
        unused = {"prefetch_factor": None, "timeout": 0, "multiprocessing_context": None}
        unused |= {"persistent_workers": False, "threads": False}
        way_out = "workers. Pass num_workers above 0 with it"
    elif threads:
        unused = {"multiprocessing_context": None, "use_shared_memory": True}
        way_out = "worker processes. With threads=True, leave it out"
    for name, value in {**values, "threads": threads}.items():
        if name in unused and value != unused[name]:
            raise InvalidValueError(f"{name}={checks.show(value)} is for {way_out}.")

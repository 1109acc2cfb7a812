"""The argument `backend=`, for the classes and functions that need no more than that."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from types import GenericAlias
from typing import Any, TypeVar

from unisample import checks, torch_api
from unisample.backends.discovery import load_backend
from unisample.compat.native import become, native_class, plain_class, state_of
from unisample.compat.ranks import backend_group, sampler_backend, scripts_seed
from unisample.compat.torch.generator import one_of
from unisample.data.split import refuse_scripts_seed
from unisample.data.views import Subset
from unisample.errors import InvalidValueError
from unisample.torch_api.binding import exported_by

_T_co = TypeVar("_T_co", covariant=True)


class OnBackend:
    """Each instance is also of the class with `_native_name` in its backend's module.

    That matters most for `DistributedSampler`: a trainer that does not know it for one shards its
    indices a second time.
    """

    _native_name: str

    def __new__(cls, *_args: Any, backend: str | None = None, **_kwargs: Any) -> Any:
        # A subclass may never call our constructor, or may name another backend only there.
        self = object.__new__(cls)
        if backend is not None or "torch" in sys.modules:
            self._join(backend)
        else:
            become(self, object)
        return self

    __class_getitem__ = classmethod(GenericAlias)  # type: ignore[var-annotated]

    def _join(self, backend: str | None) -> None:
        adapter = load_backend(sampler_backend(backend, "torch"))
        if (framework := exported_by(adapter)) is not None:
            return become(self, framework.names[self._native_name])
        kinds = getattr(adapter, "sampler_types", {})
        become(self, kinds.get(self._native_name, kinds.get("Sampler", object)))

    def __reduce__(self) -> tuple[Any, ...]:
        native = native_class(self)
        return _blank, (plain_class(self), native.__module__, native.__name__), state_of(self)


def _blank(plain: type, module: str, name: str) -> Any:
    # A process that unpickles a sampler may not have its framework, and needs none to iterate it.
    thing: Any = object.__new__(plain)
    become(thing, getattr(sys.modules.get(module), name, object))
    return thing


class DataLoader(OnBackend, torch_api.DataLoader[_T_co]):
    """The `DataLoader` of a backend's module. By default that is torch's, if it is installed."""

    _native_name = "DataLoader"

    def __init__(self, *args: Any, backend: str | None = None, **kwargs: Any) -> None:
        become(self, _exported("DataLoader", backend))
        vars(self)["backend"] = backend
        super().__init__(*args, **kwargs)


class SubsetRandomSampler(OnBackend, torch_api.SubsetRandomSampler):
    """The given indices, in a new order each time."""

    _native_name = "SubsetRandomSampler"

    def __init__(self, indices: Any, generator: Any = None, *, backend: str | None = None) -> None:
        self._join(backend)
        super().__init__(indices, generator)


class WeightedRandomSampler(OnBackend, torch_api.WeightedRandomSampler):
    """`num_samples` indices, each drawn in proportion to its weight."""

    _native_name = "WeightedRandomSampler"

    def __init__(
        self,
        weights: Iterable[float],
        num_samples: int,
        replacement: bool = True,
        generator: Any = None,
        *,
        backend: str | None = None,
    ) -> None:
        self._join(backend)
        super().__init__(weights, num_samples, replacement, generator)


def default_collate(samples: Sequence[Any], *, backend: str | None = None) -> Any:
    """The batch that a `DataLoader` on that backend makes of these samples."""
    return _exported("default_collate", backend)(samples)


def default_convert(sample: Any, *, backend: str | None = None) -> Any:
    """What a `DataLoader` on that backend makes of a sample, with `batch_size=None`."""
    return _exported("default_convert", backend)(sample)


def random_split(
    dataset: Any,
    lengths: Iterable[float],
    generator: Any = None,
    *,
    seed: int | None = None,
    backend: str | None = None,
) -> list[Subset]:
    """The parts that torch's gives, as unisample's `Subset`s.

    Args:
        dataset: anything with `__len__` and `__getitem__`.
        lengths: counts that sum to its size, or fractions that sum to 1. Fractions are rounded
            down, and what is left goes to the parts in turn, from the first.
        generator: a generator, or its seed.
        seed: in place of `generator`. With neither it is the script's, and several ranks are
            refused.
        backend: without a seed, whose framework has the script's seed and the ranks.

    >>> [len(part) for part in random_split(range(385), [0.9, 0.1], seed=0)]
    [347, 38]
    """
    if (source := one_of(seed, generator)) is None:
        refuse_scripts_seed("seed", backend_group(backend))
        source = scripts_seed(backend)
    return [Subset(dataset, p.indices) for p in torch_api.random_split(dataset, lengths, source)]


def _exported(name: str, backend: str | None) -> Any:
    if (framework := exported_by(load_backend(sampler_backend(backend, "torch")))) is None:
        raise InvalidValueError(
            f"backend={checks.show(backend)} has no {name}, since its module does not call "
            "unisample.torch_api.export. Use us.loader, or another backend."
        )
    return framework.names[name]

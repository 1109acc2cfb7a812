"""Making the API one backend's own: a subclass of each class, and a copy of each function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import GenericAlias, SimpleNamespace
from typing import Any

from unisample.backends.protocol import Backend
from unisample.torch_api import datasets, functions, samplers, views
from unisample.torch_api.framework import Framework, OnFramework
from unisample.torch_api.generator import Generator
from unisample.torch_api.loader import DataLoader

# Each comes after those that it inherits from.
_CLASSES: tuple[type, ...] = (
    *(datasets.Dataset, datasets.IterableDataset, datasets.ChainDataset, datasets.ConcatDataset),
    *(datasets.TensorDataset, views.StackDataset, views.Subset, samplers.Sampler),
    *(samplers.BatchSampler, samplers.DistributedSampler, samplers.RandomSampler),
    *(samplers.SequentialSampler, samplers.SubsetRandomSampler, samplers.WeightedRandomSampler),
    DataLoader,
)
_FUNCTIONS: dict[Callable[..., object], Callable[..., object]] = {
    functions.default_collate: functions.collate_on,
    functions.default_convert: functions.convert_on,
    functions.random_split: functions.split_on,
}
_UNBOUND: dict[str, object] = {"Generator": Generator, "get_worker_info": functions.get_worker_info}
# Scripts also write `data.distributed.DistributedSampler` and the like.
_SUBMODULES = ("dataloader", "dataset", "distributed", "sampler")
_exported: dict[type, Framework] = {}

OnFramework._framework.names |= _UNBOUND | {kind.__name__: kind for kind in _CLASSES}
OnFramework._framework.names |= {function.__name__: function for function in _FUNCTIONS}


def export(module: dict[str, Any], framework: Framework) -> None:
    """Give a backend's module all the names of torch's data API. `module` is its `globals()`."""
    names, home = framework.names, module["__name__"]
    names |= {**_UNBOUND, **framework.own}
    for kind in _CLASSES:
        if (name := kind.__name__) not in names:
            parents = [names[base.__name__] for base in kind.__mro__[1:] if base in _CLASSES]
            native = framework.bases.get(name, object)
            bases = (kind, *(base for base in parents if not issubclass(native, base)), native)
            members = {"__module__": home, "__doc__": kind.__doc__, "_framework": framework}
            members["__class_getitem__"] = classmethod(GenericAlias)
            names[name] = type(name, bases, members)
    names["DataLoader"]._framework = framework
    for shown, function in _FUNCTIONS.items():
        names[shown.__name__] = _bound(shown, function, framework, home)
    module.update(names, **dict.fromkeys(_SUBMODULES, SimpleNamespace(**names)))
    _exported[type(framework.backend)] = framework


def exported_by(backend: Backend) -> Framework | None:
    """What a backend's module has passed to `export`."""
    return _exported.get(type(backend))


def _bound(
    shown: Callable[..., object], function: Callable[..., object], framework: Framework, home: str
) -> Callable[..., object]:
    @functools.wraps(shown)
    def bound(*arguments: object, **keywords: object) -> object:
        return function(framework, *arguments, **keywords)

    bound.__module__ = home  # where pickle finds it
    return bound

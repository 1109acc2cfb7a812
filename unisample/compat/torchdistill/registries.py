"""The names that a torchdistill config may use, and its tags turned into what they name."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from unisample import checks
from unisample.compat.ordered import Ordered
from unisample.compat.placement import ALONE, Placement, sampler_backend
from unisample.compat.registry import Registry
from unisample.compat.section import Section, located
from unisample.compat.tags import Deferred, apply_tag
from unisample.compat.torch.samplers import DistributedSampler, RandomSampler, SequentialSampler
from unisample.compat.torchdistill.aspect_ratios import create_aspect_ratio_groups
from unisample.compat.torchdistill.grouped import GroupedBatchSampler, order_of
from unisample.data.supplement import BaseDatasetWrapper, CacheableDataset, default_idx2subpath
from unisample.errors import InvalidTypeError, InvalidValueError

WRAPPERS = Registry("register_dataset_wrapper")
BATCH_SAMPLERS = Registry("register_batch_sampler")
COLLATE_FUNCS = Registry("register_collate_func")
IMPORTS = Registry("register_import")


def register_dataset_wrapper(arg: Any = None, *, key: str | None = None) -> Any:
    """Decorates a class or function that takes a dataset and the config's `args` and `kwargs`."""
    return WRAPPERS.register(arg, key)


def register_batch_sampler(arg: Any = None, *, key: str | None = None) -> Any:
    """Decorates a class or function that takes an index sampler and the config's `kwargs`."""
    return BATCH_SAMPLERS.register(arg, key)


def register_collate_func(arg: Any = None, *, key: str | None = None) -> Any:
    """Decorates a function that turns a list of samples into a batch."""
    return COLLATE_FUNCS.register(arg, key)


def register_import(arg: Any = None, *, key: str | None = None) -> Any:
    """Decorates what an `!import_get` or `!import_call` may name, such as a sampler of your own.

    A tag's `key` is looked up whole, and then by what follows its last dot.
    """
    return IMPORTS.register(arg, key)


def get_dataset_wrapper(key: str) -> Any:
    """The registered dataset wrapper of this name."""
    return WRAPPERS.find("key", key)


def get_batch_sampler(key: str | None) -> Any:
    """The registered batch sampler of this name, or None for None."""
    return None if key is None else BATCH_SAMPLERS.find("key", key)


def get_collate_func(key: str | None) -> Any:
    """The registered collate function of this name, or None for None."""
    return None if key is None else COLLATE_FUNCS.find("key", key)


def plain_batches(
    sampler: Iterable[int], batch_size: int, drop_last: bool = False, *, backend: str | None = None
) -> Any:
    """torch's `BatchSampler`."""
    order, world = order_of("sampler", sampler, None, None)
    placement = Placement(Ordered(order, batch_size, drop_last), world or ALONE)
    return placement.batch_sampler(sampler_backend(backend, "torch"))


def coco_collate_fn(samples: Sequence[Any]) -> tuple[Any, ...]:
    """A tuple for each field, with nothing stacked, as detection models take their images."""
    return tuple(zip(*samples, strict=True))


register_batch_sampler(GroupedBatchSampler)
register_batch_sampler(plain_batches, key="BatchSampler")
register_collate_func(coco_collate_fn)
for _wrapper in (BaseDatasetWrapper, CacheableDataset):
    register_dataset_wrapper(_wrapper)
for _entry in (RandomSampler, SequentialSampler, DistributedSampler):
    register_import(_entry)
for _function in (create_aspect_ratio_groups, default_idx2subpath):
    register_import(_function)


def imported(path: str, name: Any) -> Any:
    """What a dotted name stands for, from any of the registries."""
    found = _lookup(name)
    if found is None:
        nearest = name.rpartition(".")[2] if isinstance(name, str) else name
        with located(f"{path} names {name!r}, and nothing is imported for a config"):
            IMPORTS.find("key", nearest)
    return found


def _lookup(name: Any) -> Any:
    for key in (name, name.rpartition(".")[2]) if isinstance(name, str) else ():
        for registry in (IMPORTS, WRAPPERS, BATCH_SAMPLERS, COLLATE_FUNCS):
            if key in registry.entries:
                return registry.entries[key]
    return None


def resolved(path: str, value: Any, dataset: Any) -> Any:
    """A value with its tags worked out. Lists and dicts are copies, so callees may change them.

    An argument named `dataset` that is a tag, as an alias to the file's own dataset is, stands for
    the dataset that is being loaded.
    """
    if type(value) is list:
        return [resolved(f"{path}[{at}]", item, dataset) for at, item in enumerate(value)]
    if type(value) is dict:
        return {
            key: dataset
            if key == "dataset" and isinstance(item, Deferred)
            else resolved(f"{path}.{key}", item, dataset)
            for key, item in value.items()
        }
    if not isinstance(value, Deferred):
        return value
    if value.tag not in ("import_get", "import_call"):
        result = apply_tag(value.tag, resolved(path, value.value, dataset))
        if isinstance(result, Deferred):
            raise InvalidValueError(
                f"{path} is {value!r}, which can't be worked out from data and registered names. "
                "Put the value itself into the config after reading it."
            )
        return result
    tag = Section(path, value.value)
    key = tag.need("key")
    target = imported(path, f"{tag.get('package')}.{key}" if "package" in tag else key)
    if value.tag == "import_get":
        return target
    init = tag.section("init").only(("args", "kwargs"))
    args = resolved(init.name("args"), init.items("args"), dataset)
    kwargs = init.section("kwargs")
    return call(path, target, args, resolved(kwargs.path, kwargs.values, dataset))


def call(path: str, target: Callable[..., Any], args: list[Any], kwargs: Mapping[str, Any]) -> Any:
    """`target(*args, **kwargs)`. Arguments that do not fit are reported at `path`."""
    if not callable(target):
        raise InvalidTypeError(
            f"{path} names {checks.show(target)}, which is not callable. Name a class or function."
        )
    try:
        signature = inspect.signature(target)
    except (TypeError, ValueError):  # some built-in callables don't tell
        return target(*args, **kwargs)
    parameters = signature.parameters.values()
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        Section(path, kwargs).only(list(signature.parameters)[len(args) :])
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InvalidTypeError(
            f"{path} does not fit {getattr(target, '__name__', target)}: {error}. "
            f"Its parameters are: {', '.join(signature.parameters)}."
        ) from error
    with located(path):
        return target(*args, **kwargs)

"""The names that a torchdistill config may use, and how its tags are looked up among them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from typing import Any

from unisample import checks
from unisample.compat.config import Deferred, Registry, Section, apply_tag, located
from unisample.compat.torch.batch_sampler import BatchSampler
from unisample.compat.torch.samplers import DistributedSampler, RandomSampler, SequentialSampler
from unisample.compat.torchdistill.coco import (
    coco_collate_fn,
    coco_seg_collate_fn,
    coco_seg_eval_collate_fn,
)
from unisample.compat.torchdistill.grouped import GroupedBatchSampler, create_aspect_ratio_groups
from unisample.compat.torchdistill.wrappers import (
    BaseDatasetWrapper,
    CacheableDataset,
    default_idx2subpath,
)
from unisample.errors import InvalidTypeError, InvalidValueError, warn

_THEIR_REGISTRIES = "torchdistill.datasets.registry"
_COLLATE_HINTS = {
    "DataCollatorWithPadding": (
        "It needs your tokenizer, so before the loader is built, run:\n"
        "    from transformers import DataCollatorWithPadding\n"
        "    from unisample.compat.torchdistill import register_collate_func\n"
        "    register_collate_func(DataCollatorWithPadding(tokenizer))"
    ),
}


class _SharedRegistry(Registry):
    """What was registered here, then `built_in`, then torchdistill's `table`, then `defaults`.

    Their table is read only if the program has imported it.

    Attributes:
        built_in: entries that do more than their namesakes, such as resuming. To hide one that
            the program has registered with torchdistill is worth a warning.
        defaults: entries that only stand in for the program's own.
    """

    def __init__(self, decorator: str, table: str, hints: Mapping[str, str] | None = None) -> None:
        super().__init__(decorator, hints)
        self._table = table
        self.built_in: dict[str, object] = {}
        self.defaults: dict[str, object] = {}

    def known(self) -> Mapping[str, object]:
        return {**self.defaults, **self._theirs(), **self.built_in, **self.entries}

    def find(self, path: str, name: object) -> object:
        found = super().find(path, name)
        hidden = self._theirs().get(str(name), found)
        if name not in self.entries and hidden is not found and not _is_stock(hidden):
            warn(
                f"{path}={name!r} gets unisample's own, not the one from {_module_of(hidden)} that "
                f"is registered with torchdistill. Pass the one that you mean to "
                f"unisample.compat.torchdistill.{self._decorator}, with key={name!r}."
            )
        return found

    def _theirs(self) -> dict[str, object]:
        table = getattr(sys.modules.get(_THEIR_REGISTRIES), self._table, {})
        return {
            name: entry
            for name, entry in table.items()
            if isinstance(name, str) and not _is_swept_in(name, entry)
        }


def _module_of(entry: object) -> str:
    return str(getattr(entry, "__module__", type(entry).__module__))


def _is_swept_in(name: str, entry: object) -> bool:
    """torchdistill lists every class in torch's module of samplers as a batch sampler."""
    return getattr(sys.modules.get("torch.utils.data.sampler"), name, None) is entry


def _is_stock(entry: object) -> bool:
    return _module_of(entry).startswith("torchdistill.")


WRAPPERS = _SharedRegistry("register_dataset_wrapper", "DATASET_WRAPPER_DICT")
WRAPPERS.built_in = {"BaseDatasetWrapper": BaseDatasetWrapper, "CacheableDataset": CacheableDataset}
BATCH_SAMPLERS = _SharedRegistry("register_batch_sampler", "BATCH_SAMPLER_DICT")
BATCH_SAMPLERS.built_in = {"GroupedBatchSampler": GroupedBatchSampler, "BatchSampler": BatchSampler}
COLLATE_FUNCS = _SharedRegistry("register_collate_func", "COLLATE_FUNC_DICT", _COLLATE_HINTS)
COLLATE_FUNCS.defaults = {
    "coco_collate_fn": coco_collate_fn,
    "coco_seg_collate_fn": coco_seg_collate_fn,
    "coco_seg_eval_collate_fn": coco_seg_eval_collate_fn,
}
IMPORTS = Registry("register_import")
IMPORTS.entries = {
    "RandomSampler": RandomSampler,
    "SequentialSampler": SequentialSampler,
    "DistributedSampler": DistributedSampler,
    "create_aspect_ratio_groups": create_aspect_ratio_groups,
    "default_idx2subpath": default_idx2subpath,
}


def register_dataset_wrapper(arg: object = None, *, key: str | None = None) -> Any:
    """Decorates a class or function that takes a dataset and the config's `args` and `kwargs`."""
    return WRAPPERS.register(arg, key)


def register_batch_sampler(arg: object = None, *, key: str | None = None) -> Any:
    """Decorates a class or function that takes an index sampler and the config's `kwargs`."""
    return BATCH_SAMPLERS.register(arg, key)


def register_collate_func(arg: object = None, *, key: str | None = None) -> Any:
    """Decorates a function that turns a list of samples into a batch.

    An object, such as `DataCollatorWithPadding(tokenizer)`, goes by the name of its class.

    Three are built in. `coco_collate_fn` gives a tuple for each field. `coco_seg_eval_collate_fn`
    pads images with 0 and masks with 255, below and to the right, in a dtype that holds all
    samples. `coco_seg_collate_fn` adds a tuple of the samples' dicts.
    """
    return COLLATE_FUNCS.register(arg, key)


def register_import(arg: object = None, *, key: str | None = None) -> Any:
    """Decorates what an `!import_get` or `!import_call` may name, such as a sampler of your own.

    A tag's `key` is looked up whole, and then by what follows its last dot.

    Built in are `RandomSampler`, `SequentialSampler`, `DistributedSampler`,
    `create_aspect_ratio_groups` and `default_idx2subpath`.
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


def imported(path: str, name: object) -> object:
    """What a dotted name stands for, from any of the registries: by the whole, then by its end."""
    last = name.rpartition(".")[2] if isinstance(name, str) else name
    for key in (name, last) if isinstance(name, str) else ():
        for registry in (IMPORTS, WRAPPERS, BATCH_SAMPLERS, COLLATE_FUNCS):
            if key in registry.known():
                return registry.find(path, key)
    with located(f"{path} names {name!r}, and nothing is imported for a config"):
        return IMPORTS.find("key", last)  # this raises, with the nearest names


def resolved(path: str, value: object, dataset: object) -> object:
    """A value with its tags worked out. Lists and dicts are copies, so callees may change them."""
    if type(value) is list:
        return [resolved(f"{path}[{at}]", item, dataset) for at, item in enumerate(value)]
    if type(value) is dict:
        return resolved_section(Section(path, value), dataset).values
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
    args = resolved_args(init, dataset)
    return call(path, target, args, resolved_section(init.section("kwargs"), dataset).values)


def resolved_section(section: Section, dataset: object) -> Section:
    """A section with its tags worked out.

    A key named `dataset` that holds a tag, as an alias to the file's own dataset does, stands for
    the dataset that is being loaded.
    """
    values = {
        key: dataset
        if key == "dataset" and isinstance(value, Deferred)
        else resolved(section.name(key), value, dataset)
        for key, value in section.values.items()
    }
    return Section(section.path, values)


def resolved_args(section: Section, dataset: object) -> list[object]:
    """A section's `args`, with their tags worked out."""
    path, args = section.name("args"), section.items("args")
    return [resolved(f"{path}[{at}]", value, dataset) for at, value in enumerate(args)]


def call(path: str, target: object, args: list[object], kwargs: Mapping[str, object]) -> object:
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

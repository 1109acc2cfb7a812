"""The names that a torchdistill config may use."""

from __future__ import annotations

from typing import Any

from unisample.compat.registry import Registry
from unisample.compat.torch.batch_sampler import BatchSampler
from unisample.compat.torch.samplers import DistributedSampler, RandomSampler, SequentialSampler
from unisample.compat.torchdistill.aspect_ratios import create_aspect_ratio_groups
from unisample.compat.torchdistill.coco import (
    coco_collate_fn,
    coco_seg_collate_fn,
    coco_seg_eval_collate_fn,
)
from unisample.compat.torchdistill.grouped import GroupedBatchSampler
from unisample.compat.torchdistill.linked import LinkedRegistry
from unisample.compat.torchdistill.supplement import (
    BaseDatasetWrapper,
    CacheableDataset,
    default_idx2subpath,
)

_COLLATE_HINTS = {
    "DataCollatorWithPadding": (
        "It needs your tokenizer, so before the loader is built, run:\n"
        "    from transformers import DataCollatorWithPadding\n"
        "    from unisample.compat.torchdistill import register_collate_func\n"
        "    register_collate_func(DataCollatorWithPadding(tokenizer))"
    ),
}

WRAPPERS = LinkedRegistry("register_dataset_wrapper", "DATASET_WRAPPER_DICT")
BATCH_SAMPLERS = LinkedRegistry("register_batch_sampler", "BATCH_SAMPLER_DICT")
COLLATE_FUNCS = LinkedRegistry("register_collate_func", "COLLATE_FUNC_DICT", _COLLATE_HINTS)
IMPORTS = Registry("register_import")


def register_dataset_wrapper(arg: Any = None, *, key: str | None = None) -> Any:
    """Decorates a class or function that takes a dataset and the config's `args` and `kwargs`."""
    return WRAPPERS.register(arg, key)


def register_batch_sampler(arg: Any = None, *, key: str | None = None) -> Any:
    """Decorates a class or function that takes an index sampler and the config's `kwargs`."""
    return BATCH_SAMPLERS.register(arg, key)


def register_collate_func(arg: Any = None, *, key: str | None = None) -> Any:
    """Decorates a function that turns a list of samples into a batch.

    An object, such as `DataCollatorWithPadding(tokenizer)`, goes by the name of its class.
    """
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


BATCH_SAMPLERS.built_in["GroupedBatchSampler"] = GroupedBatchSampler
BATCH_SAMPLERS.built_in["BatchSampler"] = BatchSampler
for _wrapper in (BaseDatasetWrapper, CacheableDataset):
    WRAPPERS.built_in[_wrapper.__name__] = _wrapper
for _collate in (coco_collate_fn, coco_seg_collate_fn, coco_seg_eval_collate_fn):
    COLLATE_FUNCS.defaults[_collate.__name__] = _collate
for _entry in (RandomSampler, SequentialSampler, DistributedSampler):
    register_import(_entry)
for _function in (create_aspect_ratio_groups, default_idx2subpath):
    register_import(_function)

"""Loaders from torchdistill's configs."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from unisample import api, checks
from unisample.backends.discovery import load_backend
from unisample.compat.placement import PlacedSampler, Placement
from unisample.compat.section import Section, located
from unisample.compat.torch.batch_sampler import locator_of
from unisample.compat.torchdistill import registries
from unisample.compat.torchdistill.batches import batch_plan, index_sampler
from unisample.compat.torchdistill.coco import stacking_with
from unisample.compat.torchdistill.forms import (
    FLAT_KEYS,
    WORKER_KEYS,
    arguments,
    is_blank,
    loader_options,
    spelling,
)
from unisample.compat.torchdistill.resolving import call, resolved
from unisample.compat.torchdistill.supplement import (
    BaseDatasetWrapper,
    CacheableDataset,
    default_idx2subpath,
)
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.world import ALONE, World

_KEYS = (
    "dataset_id",
    "dataset_wrapper",
    "cache_output",
    "requires_supp",
    "sampler",
    "random_sample",
    "batch_sampler",
    "collate_fn",
    "kwargs",
    "task_name",  # read by the GLUE scripts, like dataset_id
    *FLAT_KEYS,
)


def build_data_loader(
    dataset: Any,
    data_loader_config: Mapping[str, Any],
    distributed: bool,
    accelerator: Any = None,
    *,
    seed: int = 0,
    backend: str | None = "torch",
) -> Any:
    """The loader that a config such as `config["train"]["train_data_loader"]` describes.

    Args:
        dataset: anything with `__len__` and `__getitem__`.
        data_loader_config: its wrapper, samplers, collate function and options.
        distributed: without an accelerator, whether torch's `DistributedSampler` takes the place of
            the config's sampler. If not, every rank gets all samples.
        accelerator: an `accelerate.Accelerator`. The loader gives its process the batches that
            `prepare` would pick, and is not sharded again by going through that.
        seed: for samplers whose `kwargs` have none.
        backend: whose kind of loader this is.

    >>> loader = build_data_loader([5, 6, 7], {"kwargs": {"batch_size": 2}}, False, backend="numpy")
    >>> [batch.tolist() for batch in loader]
    [[5, 6], [7]]
    """
    config = Section("data_loader_config", data_loader_config)
    return _build(dataset, config, distributed, accelerator, seed, backend)


def build_data_loaders(
    dataset_dict: Mapping[Any, Any],
    data_loader_configs: Sequence[Mapping[str, Any] | None],
    distributed: bool,
    accelerator: Any = None,
    *,
    seed: int = 0,
    backend: str | None = "torch",
) -> list[Any]:
    """A loader for each config, or None where its `dataset_id` is missing or not in the dict."""
    if not isinstance(dataset_dict, Mapping):
        raise InvalidTypeError(
            f"dataset_dict={checks.show(dataset_dict)} is not a mapping. Pass {{id: dataset}}."
        )
    loaders: list[Any] = []
    for at, given in enumerate(checks.items("data_loader_configs", data_loader_configs)):
        config = Section(f"data_loader_configs[{at}]", given)
        name = config.get("dataset_id")
        if not isinstance(name, Hashable):
            raise InvalidTypeError(
                f"{config.name('dataset_id')}={checks.show(name)} is not a name. Pass a string."
            )
        if name is None or name not in dataset_dict:
            loaders.append(None)
        else:
            loaders.append(
                _build(dataset_dict[name], config, distributed, accelerator, seed, backend)
            )
    return loaders


def _build(
    dataset: Any,
    config: Section,
    distributed: Any,
    accelerator: Any,
    seed: int,
    backend: str | None,
) -> Any:
    config.only(_KEYS)
    shards = checks.flag("distributed", distributed) and accelerator is None
    seed, adapter = checks.seed(seed), load_backend(backend)
    options = loader_options(config, dataset)
    dataset = _wrap(checks.dataset("dataset", dataset), config)
    sampler = index_sampler(dataset, config, options, shards, seed, backend)
    own = None if accelerator is None else _accelerated(accelerator, sampler, config)
    place = functools.partial(_place, (dataset, sampler, config, options, seed), own)
    core = PlacedSampler(place, locator_of(sampler), config.path)
    extras = {key: options.get(key) for key in WORKER_KEYS if key in options}
    if options.flag("pin_memory") and "pin_memory" in adapter.options:
        extras["pin_memory"] = True
    collate_fn = resolved(config.name("collate_fn"), config.get("collate_fn"), dataset)
    if collate_fn is not None and not callable(collate_fn):
        collate_fn = registries.COLLATE_FUNCS.find(config.name("collate_fn"), collate_fn)
    collate_fn = stacking_with(collate_fn, adapter.collate)
    workers = options.integer("num_workers", 0, 0)
    with located(config.path):
        return api.loader(
            dataset, core, backend=backend, num_workers=workers, collate_fn=collate_fn, **extras
        )


def _place(arguments: tuple[Any, ...], accelerators: World | None, _found: World) -> Placement:
    plan, world = batch_plan(*arguments)
    return Placement(plan, accelerators or world or ALONE)


def _accelerated(accelerator: Any, sampler: Any, config: Section) -> World:
    if not (hasattr(accelerator, "process_index") and hasattr(accelerator, "num_processes")):
        raise InvalidTypeError(
            f"accelerator={checks.show(accelerator)} is not an Accelerator. Pass one, or None."
        )
    if hasattr(sampler, "num_replicas"):
        raise InvalidValueError(
            f"{config.name('sampler')} is a DistributedSampler, and the accelerator would shard "
            "its share again. Name RandomSampler or SequentialSampler."
        )
    return World(accelerator.process_index, accelerator.num_processes)


def _wrap(dataset: Any, config: Section) -> Any:
    wrapper = config.section("dataset_wrapper").only(("key", "args", "kwargs", "name", "params"))
    requires_supp = config.flag("requires_supp")
    if not is_blank(wrapper):
        key = spelling(wrapper, "key", "name")
        target = registries.WRAPPERS.find(wrapper.name(key), wrapper.need(key))
        args = resolved(wrapper.name("args"), wrapper.items("args"), dataset)
        kwargs = arguments(wrapper, dataset)
        wrapped = call(kwargs.path, target, [dataset, *args], kwargs.values)
        return checks.dataset(f"the result of {wrapper.path}", wrapped)
    if "cache_output" in config:
        folder = resolved(config.name("cache_output"), config.get("cache_output"), dataset)
        with located(config.name("cache_output")):
            return CacheableDataset(dataset, folder, default_idx2subpath)
    return BaseDatasetWrapper(dataset) if requires_supp else dataset

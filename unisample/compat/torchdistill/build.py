"""Loaders from torchdistill's configs, in today's form and in the older flat one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from unisample import checks
from unisample.backends.discovery import load_backend
from unisample.compat.foreign import ForeignBatches
from unisample.compat.ordered import Ordered
from unisample.compat.placement import ALONE, Placement
from unisample.compat.section import Section, located
from unisample.compat.torch.samplers import DistributedSampler, RandomSampler, SequentialSampler
from unisample.compat.torchdistill import registries
from unisample.compat.torchdistill.aspect_ratios import create_aspect_ratio_groups
from unisample.compat.torchdistill.grouped import Grouped, GroupedBatchSampler, order_of
from unisample.compat.torchdistill.registries import call, resolved
from unisample.data.supplement import BaseDatasetWrapper, CacheableDataset, default_idx2subpath
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.plans.plan import Plan
from unisample.world import World

_FLAT = ("batch_size", "num_workers", "drop_last", "pin_memory")
_FOR_BACKEND = (
    "multiprocessing_context",
    "persistent_workers",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
)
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
    *_FLAT,
)
_SAMPLER_KEYS: dict[Any, tuple[str, ...]] = {
    SequentialSampler: (),
    RandomSampler: ("replacement", "num_samples", "generator", "seed"),
    DistributedSampler: ("num_replicas", "rank", "shuffle", "seed", "drop_last"),
}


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
        if isinstance(name, (list, dict)):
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
    options = _loader_options(config, dataset)
    dataset = _wrap(checks.dataset("dataset", dataset), config)
    sampler = _sampler(dataset, config, options, shards, seed, backend)
    plan, world = _plan(dataset, sampler, config, options, seed)
    if accelerator is not None:
        world = _accelerated(accelerator, sampler, config)
    extras = {key: options.get(key) for key in _FOR_BACKEND if key in options}
    if options.flag("pin_memory") and "pin_memory" in adapter.options:
        extras["pin_memory"] = True
    collate_fn = resolved(config.name("collate_fn"), config.get("collate_fn"), dataset)
    if collate_fn is not None and not callable(collate_fn):
        collate_fn = registries.COLLATE_FUNCS.find(config.name("collate_fn"), collate_fn)
    workers = options.integer("num_workers", 0, 0)
    with located(config.path):
        return Placement(plan, world or ALONE).loader(
            dataset, backend, num_workers=workers, collate_fn=collate_fn, **extras
        )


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


class _Options(Section):
    """The loader's `kwargs`, with the flat form's keys among them under their own paths."""

    def __init__(self, nested: Section, config: Section) -> None:
        self.flat = {key: config.name(key) for key in _FLAT if key in config}
        super().__init__(nested.path, {**nested.values, **{k: config.get(k) for k in self.flat}})

    def name(self, key: object) -> str:
        return self.flat.get(str(key)) or super().name(key)


def _loader_options(config: Section, dataset: Any) -> _Options:
    nested = config.section("kwargs").only((*_FLAT, "shuffle", *_FOR_BACKEND))
    nested = Section(nested.path, resolved(nested.path, nested.values, dataset))
    for key in _FLAT:
        if key in config and nested.get(key, config.get(key)) != config.get(key):
            raise InvalidValueError(
                f"{config.name(key)}={checks.show(config.get(key))} contradicts "
                f"{nested.name(key)}={checks.show(nested.get(key))}. Keep one of them."
            )
    return _Options(nested, config)


def _either(section: Section, *keys: str) -> str:
    """Which of a key's spellings, today's first, a config uses."""
    given = [key for key in keys if key in section]
    if len(given) > 1:
        raise InvalidValueError(f"{section.path} has both {' and '.join(given)}. Keep {given[0]}.")
    return given[0] if given else keys[0]


def _arguments(section: Section, dataset: Any) -> Section:
    given = section.section(_either(section, "kwargs", "params"))
    return Section(given.path, resolved(given.path, given.values, dataset))


def _is_blank(section: Section) -> bool:
    return all(value is None or value in ({}, []) for value in section.values.values())


def _wrap(dataset: Any, config: Section) -> Any:
    wrapper = config.section("dataset_wrapper").only(("key", "args", "kwargs", "name", "params"))
    requires_supp = config.flag("requires_supp")
    if not _is_blank(wrapper):
        key = _either(wrapper, "key", "name")
        target = registries.WRAPPERS.find(wrapper.name(key), wrapper.need(key))
        args = resolved(wrapper.name("args"), wrapper.items("args"), dataset)
        kwargs = _arguments(wrapper, dataset)
        wrapped = call(kwargs.path, target, [dataset, *args], kwargs.values)
        return checks.dataset(f"the result of {wrapper.path}", wrapped)
    if "cache_output" in config:
        folder = resolved(config.name("cache_output"), config.get("cache_output"), dataset)
        with located(config.name("cache_output")):
            return CacheableDataset(dataset, folder, default_idx2subpath)
    return BaseDatasetWrapper(dataset) if requires_supp else dataset


def _sampler(
    dataset: Any, config: Section, options: Section, shards: bool, seed: int, backend: str | None
) -> Any:
    section = config.section("sampler").only(("class_or_func", "kwargs"))
    kwargs, is_random = _arguments(section, dataset), config.flag("random_sample")
    is_random |= options.flag("shuffle")
    target: Any = RandomSampler if is_random else SequentialSampler
    if shards:
        target = DistributedSampler
    elif "class_or_func" in section:
        target = _sampler_class(section, dataset)
        if is_random and target is not RandomSampler:
            raise InvalidValueError(
                f"{section.name('class_or_func')} names a sampler with an order of its own, and "
                "random_sample or shuffle asks for another. Keep one of them."
            )
    if target not in list(_SAMPLER_KEYS):
        return call(kwargs.path, target, [dataset], kwargs.values)
    given = Section(kwargs.path, {key: kwargs.get(key) for key in kwargs.values if key in kwargs})
    values = given.only(_SAMPLER_KEYS[target]).values
    values = {key: value for key, value in values.items() if key in _SAMPLER_KEYS[target]}
    if target is not SequentialSampler and "generator" not in values:
        values.setdefault("seed", seed)
    with located(kwargs.path):
        return target(dataset, **values, backend=backend)


def _sampler_class(section: Section, dataset: Any) -> Any:
    path = section.name("class_or_func")
    target = resolved(path, section.get("class_or_func"), dataset)
    if isinstance(target, str):
        return registries.imported(path, target)
    # torchdistill's own reader has put torch's classes themselves into the config.
    if str(getattr(target, "__module__", "")).startswith("torch.utils.data"):
        return next((ours for ours in _SAMPLER_KEYS if ours.__name__ == target.__name__), target)
    return target


def _plan(
    dataset: Any, sampler: Any, config: Section, options: _Options, seed: int
) -> tuple[Plan, World | None]:
    """The plan, and its rank if the sampler has settled that."""
    set_epoch = getattr(sampler, "set_epoch", None)
    order, world = order_of(config.name("sampler"), sampler, checks.length(dataset), set_epoch)
    section = config.section("batch_sampler").only(("key", "kwargs", "type", "params"))
    if _is_blank(section):
        return Ordered(order, options.integer("batch_size", 1), options.flag("drop_last")), world
    key = _either(section, "key", "type")
    target = registries.BATCH_SAMPLERS.find(section.name(key), section.need(key))
    kwargs = _arguments(section, dataset)
    _check_overruled(options, kwargs)
    if target is registries.plain_batches:
        kwargs.only(("batch_size", "drop_last"))
        return Ordered(order, kwargs.integer("batch_size"), kwargs.flag("drop_last")), world
    if target is GroupedBatchSampler:
        kwargs.only(("batch_size", "group_ids", "aspect_ratio_group_factor"))
        size = kwargs.integer("batch_size")
        with located(kwargs.path):
            return Grouped(order, _group_ids(dataset, kwargs), size), world
    batches = call(kwargs.path, target, [sampler], kwargs.values)
    rank = None if world is None else world.rank
    plan = ForeignBatches(section.path, batches, checks.length(dataset), seed, set_epoch, rank)
    return plan, None if world is None else ALONE


def _group_ids(dataset: Any, kwargs: Section) -> Any:
    key = _either(kwargs, "group_ids", "aspect_ratio_group_factor")
    value = kwargs.need(key)
    return value if key == "group_ids" else create_aspect_ratio_groups(dataset, value)


def _check_overruled(options: _Options, kwargs: Section) -> None:
    for key, neutral in (("batch_size", 1), ("drop_last", False)):
        if options.get(key, neutral) not in (neutral, kwargs.get(key, neutral)):
            message = (
                f"{options.name(key)}={checks.show(options.get(key))} came with a batch_sampler, "
                "which makes the batches itself. Leave it out."
            )
            if key not in options.flat:
                raise InvalidValueError(message)
            warn(message)  # the flat form let it pass

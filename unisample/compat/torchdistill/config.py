"""Loaders from torchdistill's configs, in today's form and in the older flat one."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from unisample import api, checks
from unisample.backends.discovery import load_backend
from unisample.checks import Ints
from unisample.compat.config import Section, located
from unisample.compat.ordered import Ordered
from unisample.compat.ranks import RankPlan, ReplanningSampler
from unisample.compat.torch.batch_sampler import BatchSampler, locator_of, order_of
from unisample.compat.torch.index_sampler import IndexSampler
from unisample.compat.torch.samplers import DistributedSampler, RandomSampler, SequentialSampler
from unisample.compat.torchdistill.coco import stacking_with
from unisample.compat.torchdistill.grouped import (
    Grouped,
    GroupedBatchSampler,
    create_aspect_ratio_groups,
)
from unisample.compat.torchdistill.registries import (
    BATCH_SAMPLERS,
    COLLATE_FUNCS,
    WRAPPERS,
    call,
    imported,
    resolved,
    resolved_args,
    resolved_section,
)
from unisample.compat.torchdistill.wrappers import (
    BaseDatasetWrapper,
    CacheableDataset,
    default_idx2subpath,
)
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.plans.foreign import RecordedBatches
from unisample.plans.plan import Plan
from unisample.protocols import Dataset
from unisample.sampling.resumable import Loader
from unisample.world import ALONE, World

# The older form has these beside `dataset_id`, and today's has them under `kwargs`.
_FLAT_KEYS = ("batch_size", "num_workers", "drop_last", "pin_memory")
_WORKER_KEYS = (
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
    *_FLAT_KEYS,
)
_SAMPLER_KEYS: dict[type, tuple[str, ...]] = {
    SequentialSampler: (),
    RandomSampler: ("replacement", "num_samples", "generator", "seed"),
    DistributedSampler: ("num_replicas", "rank", "shuffle", "seed", "drop_last"),
}


def build_data_loader(
    dataset: Dataset[object],
    data_loader_config: Mapping[str, object],
    distributed: bool,
    accelerator: object = None,
    *,
    seed: int | None = None,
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
        seed: for samplers whose `kwargs` have none. None leaves them their own default.
        backend: whose kind of loader this is.

    The config's keys:
        - `dataset_wrapper: {key, args, kwargs}`: a registered wrapper. It wins over the next two.
        - `cache_output: DIR`: samples become `(sample, target, supp)`, as from `CacheableDataset`.
          The file of index 123456 is `DIR/3456/123456.pt`.
        - `requires_supp: true`: samples become `(sample, target, {})`.
        - `sampler: {class_or_func, kwargs}`: in order if it is missing. A `DistributedSampler` in
          its place gets its `kwargs`, and shuffles unless they say `shuffle: false`.
        - `batch_sampler: {key, kwargs}`: a registered one. `GroupedBatchSampler` takes
          `batch_size`, and `group_ids` or `aspect_ratio_group_factor`.
        - `collate_fn`: a registered name.
        - `kwargs`: `batch_size`, `num_workers`, `drop_last`, `pin_memory`, `shuffle`, and the
          workers' options of `unisample.loader`.

        The older flat form, with `random_sample`, `name`, `type` and `params`, is read too. A null
        counts as missing, except among the arguments of what you registered. An argument named
        `dataset` that is a tag stands for the dataset being loaded.

    >>> loader = build_data_loader([5, 6, 7], {"kwargs": {"batch_size": 2}}, False, backend="numpy")
    >>> [batch.tolist() for batch in loader]
    [[5, 6], [7]]
    """
    config = Section("data_loader_config", data_loader_config)
    return _build(dataset, config, distributed, accelerator, seed, backend)


def build_data_loaders(
    dataset_dict: Mapping[Any, Dataset[object]],
    data_loader_configs: Sequence[Mapping[str, object] | None],
    distributed: bool,
    accelerator: object = None,
    *,
    seed: int | None = None,
    backend: str | None = "torch",
) -> list[Any]:
    """A loader for each config, or None where its `dataset_id` is missing or not in the dict."""
    if not isinstance(dataset_dict, Mapping):
        raise InvalidTypeError(
            f"dataset_dict={checks.show(dataset_dict)} is not a mapping. Pass {{id: dataset}}."
        )
    loaders: list[Loader | None] = []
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
    dataset: Dataset[object],
    config: Section,
    distributed: bool,
    accelerator: object,
    seed: int | None,
    backend: str | None,
) -> Loader:
    config.only(_KEYS)
    shards = checks.flag("distributed", distributed) and accelerator is None
    adapter = load_backend(backend)
    options = _LoaderOptions(config, dataset)
    dataset = _wrapped(checks.dataset("dataset", dataset), config)
    sampler = _index_sampler(dataset, config, options, shards, seed, backend)
    if isinstance(sampler, RandomSampler) and sampler._has_scripts_seed:
        seed = sampler.seed
    seed = checks.optional_seed(seed)
    world = None if accelerator is None else _world_of(accelerator, sampler, config)
    extras: dict[str, Any] = {key: options.get(key) for key in _WORKER_KEYS if key in options}
    if options.flag("pin_memory") and "pin_memory" in adapter.options:
        extras["pin_memory"] = True
    collate_fn = stacking_with(_collate_fn(dataset, config), adapter.collate)
    workers = options.integer("num_workers", 0, 0)
    planner = _Planner(dataset, sampler, config, options, seed, world)
    with located(config.path):
        batches = ReplanningSampler(planner.plan_for, locator_of(sampler))
        return api.loader(
            dataset, batches, backend=backend, num_workers=workers, collate_fn=collate_fn, **extras
        )


class _LoaderOptions(Section):
    """The loader's `kwargs`, with the flat form's keys among them under their own paths."""

    def __init__(self, config: Section, dataset: object) -> None:
        nested = config.section("kwargs").only((*_FLAT_KEYS, "shuffle", *_WORKER_KEYS))
        nested = resolved_section(nested, dataset)
        super().__init__(nested.path, nested.values)
        self.flat_paths = {key: config.name(key) for key in _FLAT_KEYS if key in config}
        for key in self.flat_paths:
            if key in nested and nested.get(key) != config.get(key):
                raise InvalidValueError(
                    f"{config.name(key)}={checks.show(config.get(key))} contradicts "
                    f"{nested.name(key)}={checks.show(nested.get(key))}. Keep one of them."
                )
            self.values[key] = config.get(key)

    def name(self, key: str) -> str:
        return self.flat_paths.get(key) or super().name(key)


def _wrapped(dataset: Dataset[object], config: Section) -> Dataset[object]:
    wrapper = config.section("dataset_wrapper").only(("key", "args", "kwargs", "name", "params"))
    requires_supp = config.flag("requires_supp")
    if not _is_blank(wrapper):
        key = _spelling(wrapper, "key", "name")
        target = WRAPPERS.find(wrapper.name(key), wrapper.need(key))
        args, kwargs = resolved_args(wrapper, dataset), _kwargs(wrapper, dataset)
        made = call(kwargs.path, target, [dataset, *args], kwargs.values)
        wrapped: Dataset[object] = checks.dataset(f"the result of {wrapper.path}", made)
        return wrapped
    if "cache_output" in config:
        path = config.name("cache_output")
        folder = resolved(path, config.get("cache_output"), dataset)
        if not isinstance(folder, (str, os.PathLike)):
            raise InvalidTypeError(f"{path}: {checks.show(folder)} is not a path. Pass a folder's.")
        with located(path):
            return CacheableDataset(dataset, folder, default_idx2subpath)
    return BaseDatasetWrapper(dataset) if requires_supp else dataset


def _collate_fn(dataset: object, config: Section) -> Callable[..., object] | None:
    path = config.name("collate_fn")
    given = resolved(path, config.get("collate_fn"), dataset)
    if given is None or callable(given):
        return given
    found = COLLATE_FUNCS.find(path, given)
    if not callable(found):
        raise InvalidTypeError(
            f"{path} names {checks.show(found)}, which is not callable. Register a function."
        )
    return found


def _index_sampler(
    dataset: object,
    config: Section,
    options: Section,
    shards: bool,
    seed: int | None,
    backend: str | None,
) -> object:
    """The config's sampler, or with `shards` a `DistributedSampler` in its place."""
    section = config.section("sampler").only(("class_or_func", "kwargs"))
    kwargs = _kwargs(section, dataset)
    is_random = config.flag("random_sample") | options.flag("shuffle")
    target: object = RandomSampler if is_random else SequentialSampler
    if shards:
        target = DistributedSampler
    elif "class_or_func" in section:
        target = _sampler_class(section, dataset)
        if is_random and target is not RandomSampler:
            raise InvalidValueError(
                f"{section.name('class_or_func')} names a sampler with an order of its own, and "
                "random_sample or shuffle asks for another. Keep one of them."
            )
    if not isinstance(target, type) or target not in _SAMPLER_KEYS:
        return call(kwargs.path, target, [dataset], _with_seed(target, kwargs.values, seed or 0))
    # A null for another sampler's argument is no error, since `distributed` swaps the sampler.
    given = Section(kwargs.path, {key: kwargs.get(key) for key in kwargs.values if key in kwargs})
    given.only(_SAMPLER_KEYS[target])
    values = {key: given.get(key) for key in _SAMPLER_KEYS[target] if key in given}
    if seed is not None and target is not SequentialSampler and "generator" not in values:
        values.setdefault("seed", seed)
    with located(kwargs.path):
        return target(dataset, **values, backend=backend)


def _sampler_class(section: Section, dataset: object) -> object:
    path = section.name("class_or_func")
    target = resolved(path, section.get("class_or_func"), dataset)
    if isinstance(target, str):
        return imported(path, target)
    if not callable(target):
        raise InvalidTypeError(
            f"{path}={checks.show(target)} is not a sampler's class. Name one, or pass it."
        )
    # torchdistill's own reader has put torch's classes themselves into the config.
    if isinstance(target, type) and target.__module__.startswith("torch.utils.data"):
        return next((ours for ours in _SAMPLER_KEYS if ours.__name__ == target.__name__), target)
    return target


def _with_seed(target: object, values: dict[str, object], seed: int) -> dict[str, object]:
    """A subclass of our samplers gets the run's seed as they do, if it takes one."""
    if not (isinstance(target, type) and issubclass(target, IndexSampler)):
        return values
    takes_seed = "seed" in inspect.signature(target.__init__).parameters
    return {"seed": seed, **values} if takes_seed and not values.get("generator") else values


def _world_of(accelerator: object, sampler: object, config: Section) -> World:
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


class _Planner(NamedTuple):
    """Makes the plan that cuts the index sampler's order as a config's `batch_sampler` does."""

    dataset: Dataset[object]
    sampler: object
    config: Section
    options: _LoaderOptions
    seed: int
    accelerators_world: World | None

    def plan_for(self, _found: World) -> RankPlan:
        plan, samplers_world = self._plan()
        return RankPlan(plan, self.accelerators_world or samplers_world or ALONE)

    def _plan(self) -> tuple[Plan, World | None]:
        """The plan, and its rank if the index sampler has settled that."""
        dataset, sampler, config, options, seed, _ = self
        set_epoch, size = getattr(sampler, "set_epoch", None), checks.length(dataset)
        order, world = order_of(config.name("sampler"), sampler, size, set_epoch)
        section = config.section("batch_sampler").only(("key", "kwargs", "type", "params"))
        if _is_blank(section):
            batch_size = options.integer("batch_size", 1)
            return Ordered(order, batch_size, options.flag("drop_last")), world
        key = _spelling(section, "key", "type")
        target = BATCH_SAMPLERS.find(section.name(key), section.need(key))
        kwargs = _kwargs(section, dataset)
        _check_overruled(options, kwargs)
        if target is BatchSampler:
            kwargs.only(("batch_size", "drop_last"))
            return Ordered(order, kwargs.integer("batch_size"), kwargs.flag("drop_last")), world
        if target is GroupedBatchSampler:
            kwargs.only(("batch_size", "group_ids", "aspect_ratio_group_factor"))
            batch_size = kwargs.integer("batch_size")
            with located(kwargs.path):
                return Grouped(order, _group_ids(dataset, kwargs), batch_size), world
        batches = call(kwargs.path, target, [sampler], kwargs.values)
        # Batches over a `DistributedSampler` are one rank's already.
        rank = None if world is None else world.rank
        plan = ForeignBatches(section.path, batches, size, seed, set_epoch, rank)
        return plan, None if world is None else ALONE


def _group_ids(dataset: Dataset[object], kwargs: Section) -> Any:
    key = _spelling(kwargs, "group_ids", "aspect_ratio_group_factor")
    if key == "group_ids":
        return kwargs.need(key)
    return create_aspect_ratio_groups(dataset, kwargs.integer(key, minimum=0))


def _check_overruled(options: _LoaderOptions, kwargs: Section) -> None:
    for key, neutral in (("batch_size", 1), ("drop_last", False)):
        if options.get(key, neutral) not in (neutral, kwargs.get(key, neutral)):
            message = (
                f"{options.name(key)}={checks.show(options.get(key))} came with a batch_sampler, "
                "which makes the batches itself. Leave it out."
            )
            if key not in options.flat_paths:
                raise InvalidValueError(message)
            warn(message)  # torchdistill lets it pass in the flat form


def _spelling(section: Section, *keys: str) -> str:
    """Which of a key's spellings, today's first, a config uses."""
    given = [key for key in keys if key in section]
    if len(given) > 1:
        raise InvalidValueError(f"{section.path} has both {' and '.join(given)}. Keep {given[0]}.")
    return given[0] if given else keys[0]


def _kwargs(section: Section, dataset: object) -> Section:
    """A section's `kwargs` or `params`, with their tags worked out."""
    return resolved_section(section.section(_spelling(section, "kwargs", "params")), dataset)


def _is_blank(section: Section) -> bool:
    """Whether a section holds only nulls and empty collections, as a template's does."""
    given = (value for value in section.values.values() if value is not None)
    return all(isinstance(value, (dict, list)) and not value for value in given)


class ForeignBatches(RecordedBatches):
    """A registered batch sampler over a config's sampler.

    `rank` is given if the batches are that rank's alone. Its workers are then seeded apart.
    """

    _stored_name = "ForeignBatches"

    def __init__(
        self,
        name: str,
        batch_sampler: object,
        size: int,
        seed: int,
        set_epoch: Callable[[int], None] | None,
        rank: int | None,
    ) -> None:
        super().__init__(name, batch_sampler, size, seed)
        self._set_epoch, self._rank = set_epoch, rank

    def key(self, *words: int | str) -> int:
        return super().key(*words, self._rank or 0)

    def _is_alike_on_all_ranks(self) -> bool:
        return self._rank is None

    def _read(self, epoch: int) -> list[Ints]:
        if self._set_epoch is not None:
            self._set_epoch(epoch)
        return super()._read(epoch)

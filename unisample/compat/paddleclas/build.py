"""Samplers and loaders from PaddleClas's configs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from unisample import api, checks
from unisample.backends.discovery import load_backend, lookup_of
from unisample.compat.paddleclas.core import ClasSampler
from unisample.compat.paddleclas.ocr import KeyedDataset, TextScales, without_sampler_keys
from unisample.compat.paddleclas.placements import Request, evaluated, place
from unisample.compat.placement import PlacedSampler, Placement, as_batch_sampler, sampler_backend
from unisample.compat.section import Section
from unisample.errors import InvalidValueError, warn
from unisample.plans.plan import Plan
from unisample.world import Locator, World


def build_sampler(
    dataset: Any,
    sampler_config: Mapping[str, Any],
    *,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    backend: str | None = None,
) -> Any:
    """The batch sampler that the `sampler` key of a `DataLoader` section describes.

    Args:
        dataset: anything with `__len__`; some samplers read its `labels`, `cameras` or `domains`.
        sampler_config: the sampler's `name` and arguments.
        seed: picks the orders, except Paddle's own, which depend on the epoch alone.
        rank: this process's rank. None asks the process group, then the launcher.
        world_size: the number of ranks, likewise.
        backend: whose kind of batch sampler this is; by default Paddle's, if it is installed.

    >>> config = {"name": "DistributedBatchSampler", "batch_size": 2, "drop_last": True}
    >>> list(build_sampler(range(5), config, backend="numpy"))
    [[0, 1], [2, 3]]
    """
    return _sampler(dataset, Section("sampler", sampler_config), seed, rank, world_size, backend)


def build_loader(
    dataset: Any,
    section: Mapping[str, Any],
    *,
    collate_fn: Callable[[list[Any]], Any] | None = None,
    places: object = None,
    worker_init_fn: Callable[[int], object] | None = None,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    backend: str | None = "paddle",
) -> Any:
    """The loader that a `DataLoader` section, such as `config["DataLoader"]["Train"]`, describes.

    It reads the `sampler` and `loader` keys. `dataset` is what the caller built from the third.
    `collate_fn`, Paddle's `places` and `worker_init_fn` are as for `unisample.loader`, and the rest
    as for `build_sampler`. As in PaddleClas, the loader's `collate_fn` is None unless one is given.
    """
    whole = _loader_section(section)
    own = whole.get("dataset")
    if collate_fn is None and isinstance(own, Mapping) and own.get("batch_transform_ops"):
        warn("section.dataset.batch_transform_ops are not applied. Pass them as collate_fn.")
    config = evaluated(whole.section("sampler"))
    core = _core(checks.dataset("dataset", dataset), config, seed, rank, world_size, backend)
    plan = core.plan
    options = _loader_options(evaluated(whole.section("loader")), plan, backend)
    given = {"places": places, "worker_init_fn": worker_init_fn}
    options |= {name: value for name, value in given.items() if value is not None}
    read = KeyedDataset(dataset, plan.keys) if isinstance(plan, TextScales) else dataset
    loader = api.loader(read, core, backend=backend, collate_fn=collate_fn, **options)
    # PaddleClas's engine takes any collate_fn for batch transforms, and then reports no accuracy.
    vars(loader).update(collate_fn=collate_fn, dataset=dataset)
    return loader


def _loader_section(section: Mapping[str, Any]) -> Section:
    whole = Section("section", section)
    inner = [key for key, value in whole.values.items() if isinstance(value, Mapping)]
    inner = [key for key in inner if "sampler" in whole.values[key]]
    if "sampler" not in whole and inner:
        raise InvalidValueError(
            f"section has no sampler of its own. Pass one of the sections inside it: {inner}."
        )
    whole.only(("dataset", "sampler", "loader")).need("sampler")
    return whole


def _loader_options(config: Section, plan: Plan, backend: str | None) -> dict[str, Any]:
    """What the `loader` key asks of `unisample.loader`."""
    if isinstance(plan, TextScales):
        config = without_sampler_keys(config, plan)
    config.only(("num_workers", "use_shared_memory"))
    options: dict[str, Any] = {"num_workers": config.integer("num_workers", 0, 0)}
    is_shared = config.flag("use_shared_memory", True)
    if "use_shared_memory" in load_backend(backend).options:  # others choose their own transport
        options["use_shared_memory"] = is_shared
    return options


def MixSampler(
    dataset: Any,
    batch_size: int,
    sample_configs: Sequence[Mapping[str, Any]],
    iter_per_epoch: int,
    *,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    backend: str | None = None,
) -> Any:
    """Full batches from several datasets, in exact ratios. Sources carry on across epochs.

    Args:
        dataset: a `MixDataset`, or anything else with its `get_dataset_list()`.
        batch_size: samples in a batch, on each rank.
        sample_configs: for each dataset, its `ratio`, and a sampler's `name` and arguments.
        iter_per_epoch: batches in an epoch, on each rank.
        seed: as for `build_sampler`, and so are the rest.

    >>> from unisample.compat.paddleclas import MixDataset
    >>> configs = [{"name": "DistributedBatchSampler", "ratio": r} for r in (0.75, 0.25)]
    >>> list(MixSampler(MixDataset([range(9), range(1)]), 4, configs, 2, backend="numpy"))
    [[0, 1, 2, 9], [3, 4, 5, 9]]
    """
    config = {
        "name": "MixSampler",
        "batch_size": batch_size,
        "sample_configs": sample_configs,
        "iter_per_epoch": iter_per_epoch,
    }
    return _sampler(dataset, Section("", config), seed, rank, world_size, backend)


def PKSampler(
    dataset: Any,
    batch_size: int,
    sample_per_id: int,
    shuffle: bool = True,
    drop_last: bool = True,
    id_list: Sequence[int] | None = None,
    ratio: Sequence[float] | None = None,
    sample_method: str = "sample_avg_prob",
    *,
    seed: int = 0,
    rank: int | None = None,
    world_size: int | None = None,
    backend: str | None = None,
) -> Any:
    """What `build_sampler` gives for a config of this name, with these keys."""
    config = {
        "name": "PKSampler",
        "batch_size": batch_size,
        "sample_per_id": sample_per_id,
        "shuffle": shuffle,
        "drop_last": drop_last,
        "id_list": id_list,
        "ratio": ratio,
        "sample_method": sample_method,
    }
    return _sampler(dataset, Section("", config), seed, rank, world_size, backend)


def _sampler(
    dataset: Any,
    config: Section,
    seed: int,
    rank: int | None,
    world_size: int | None,
    backend: str | None,
) -> Any:
    backend = sampler_backend(backend, "paddle")
    core = _core(dataset, evaluated(config), seed, rank, world_size, backend)
    return as_batch_sampler(core, backend, dataset=dataset)


def _core(
    dataset: Any,
    config: Section,
    seed: int,
    rank: int | None,
    world_size: int | None,
    backend: str | None,
) -> PlacedSampler:
    locator = Locator(rank, world_size, lookup_of(load_backend(backend))).remembering()
    placing = functools.partial(_place, dataset, config, checks.seed(seed))
    return ClasSampler(placing, locator, config.path)


def _place(dataset: Any, config: Section, seed: int, world: World) -> Placement:
    return place(Request(dataset, config, world, seed))

"""Samplers and loaders from PaddleClas's configs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from unisample import api, checks
from unisample.backends.discovery import load_backend
from unisample.compat.paddleclas.ocr import KeyedDataset, TextScales, without_sampler_keys
from unisample.compat.paddleclas.placements import evaluated
from unisample.compat.paddleclas.registered import (
    Setting,
    call_registered,
    completed,
    is_registered,
)
from unisample.compat.paddleclas.samplers import built_in_sampler
from unisample.compat.placement import sampler_backend
from unisample.compat.section import Section
from unisample.errors import InvalidValueError, warn
from unisample.plans.plan import Plan
from unisample.sampling.sampler import Sampler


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

    It is of the class that the config names, or what a registered name gives.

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
    setting = completed(Setting(checks.seed(seed), rank, world_size, backend))
    setting = setting._replace(backend=sampler_backend(setting.backend, "paddle"))
    return _sampler(dataset, evaluated(Section("sampler", sampler_config)), setting)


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
    setting = Setting(checks.seed(seed), rank, world_size, backend)
    sampler = _sampler(checks.dataset("dataset", dataset), config, setting)
    core = getattr(sampler, "core", sampler)
    plan = core.plan if isinstance(core, Sampler) else None
    options = _loader_options(evaluated(whole.section("loader")), plan, backend)
    given = {"places": places, "worker_init_fn": worker_init_fn}
    options |= {name: value for name, value in given.items() if value is not None}
    if plan is None:  # as in PaddleClas, all that someone else's sampler gives is this rank's
        options["world_size"] = 1
    read = KeyedDataset(dataset, plan.keys) if isinstance(plan, TextScales) else dataset
    loader = api.loader(read, sampler, backend=backend, collate_fn=collate_fn, **options)
    # PaddleClas's engine takes any collate_fn for batch transforms, and then reports no accuracy.
    vars(loader).update(collate_fn=collate_fn, dataset=dataset, batch_sampler=sampler)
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


def _loader_options(config: Section, plan: Plan | None, backend: str | None) -> dict[str, Any]:
    """What the `loader` key asks of `unisample.loader`."""
    if isinstance(plan, TextScales):
        config = without_sampler_keys(config, plan)
    config.only(("num_workers", "use_shared_memory"))
    options: dict[str, Any] = {"num_workers": config.integer("num_workers", 0, 0)}
    is_shared = config.flag("use_shared_memory", True)
    if "use_shared_memory" in load_backend(backend).options:  # others choose their own transport
        options["use_shared_memory"] = is_shared
    return options


def _sampler(dataset: Any, config: Section, setting: Setting) -> Any:
    if not is_registered(config):
        return built_in_sampler(dataset, config, setting)
    seed, rank, world_size, backend = setting
    made = call_registered(dataset, config, setting)
    if not isinstance(made, Plan):
        return made
    plan = made.reseeded(seed) if seed else made
    return api.batch_sampler(plan, backend=backend, rank=rank, world_size=world_size)

"""Samplers and loaders from PaddleClas's configs, whose keys are a constructor's arguments."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Mapping, Sized
from typing import Any, TypeVar, overload

from unisample import api, checks
from unisample.backends.discovery import load_backend
from unisample.compat.config import Registry, Section, holds_anchor, located
from unisample.compat.paddle.samplers import (
    BatchSampler,
    DistributedBatchSampler,
    Unsharded,
    order_for_each_rank,
)
from unisample.compat.paddleclas.base import Options, building_with, literal
from unisample.compat.paddleclas.identity import (
    DistributedRandomIdentitySampler,
    DomainShuffleBatchSampler,
    NaiveIdentityBatchSampler,
    PKSampler,
)
from unisample.compat.paddleclas.multi_scale import KeyedDataset, MultiScaleSampler, TextScales
from unisample.compat.paddleclas.repeated import RASampler
from unisample.compat.ported import PortedBatchSampler
from unisample.compat.ranks import backend_name
from unisample.errors import InvalidTypeError, InvalidValueError, suggest, warn
from unisample.plans.plan import Plan
from unisample.protocols import Collate, Dataset, SizedIterable
from unisample.sampling.sampler import Sampler

_Maker = TypeVar("_Maker", bound=Callable[..., object])

# Any section may have these, whether or not its constructor takes them.
COMMON_KEYS = ("name", "batch_size", "drop_last", "shuffle")
REGISTERED = Registry("register_sampler")


class _SectionBatchSampler(BatchSampler):
    """Paddle's `BatchSampler`, with an order that follows both the builder's seed and the rank."""

    def __init__(
        self, dataset: Sized, batch_size: int = 1, shuffle: bool = False, drop_last: bool = False
    ) -> None:
        options = Options().completed()
        checks.size_of("dataset", dataset)
        make = functools.partial(Unsharded, dataset, None, batch_size, shuffle, drop_last)
        seed = options.seed if options.has_seed else None
        sampler = order_for_each_rank(make, seed, options.locator())
        self._follow(
            sampler, options.backend, dataset=dataset, shuffle=shuffle, drop_last=drop_last
        )


def _distributed_batch_sampler(
    dataset: Sized,
    batch_size: int,
    num_replicas: int | None = None,
    rank: int | None = None,
    shuffle: bool = False,
    drop_last: bool = False,
) -> DistributedBatchSampler:
    """Paddle's class, which does not ask the builder for its options."""
    seed, rank, size, backend, *_ = Options().completed().overruled_by(rank, num_replicas)
    return DistributedBatchSampler(
        dataset, batch_size, size, rank, shuffle, drop_last, seed=seed, backend=backend
    )


# `mix.py` adds `MixSampler`, which builds its sources from this table.
BUILT_IN: dict[str, Callable[..., PortedBatchSampler]] = {
    "BatchSampler": _SectionBatchSampler,
    "DistributedBatchSampler": _distributed_batch_sampler,
    "DistributedRandomIdentitySampler": DistributedRandomIdentitySampler,
    "DomainShuffleBatchSampler": DomainShuffleBatchSampler,
    "MultiScaleSampler": MultiScaleSampler,
    "NaiveIdentityBatchSampler": NaiveIdentityBatchSampler,
    "PKSampler": PKSampler,
    "RASampler": RASampler,
}


@overload
def register_sampler(maker: _Maker, key: str | None = None) -> _Maker: ...
@overload
def register_sampler(
    maker: str | None = None, key: str | None = None
) -> Callable[[_Maker], _Maker]: ...
def register_sampler(maker: object = None, key: str | None = None) -> object:
    """Let a config name a class or a function, by `key` or else by its own name.

    It is called as `maker(dataset, **config)`, and gives a batch sampler or a plan.

    The name wins over a built-in one. A plan is sharded, with the builder's seed hashed into its
    own. One of this package's samplers, or a subclass, gets the builder's ranks and seed unless it
    names its own. The batches of any other are taken as this rank's.

    In a mix, a batch sampler is read a whole pass at a time. Its short batches are left out, and
    each pass is cut or topped up to the length of the first.
    """
    return REGISTERED.register(maker, key)


def build_sampler(
    dataset: object,
    sampler_config: Mapping[str, object],
    *,
    seed: int | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    backend: str | None = None,
) -> Any:
    """The batch sampler that the `sampler` key of a `DataLoader` section describes.

    It is of the class that the config names, or what a registered name gives.

    Args:
        dataset: anything with `__len__`; some samplers read its `labels`, `cameras` or `domains`.
        sampler_config: the sampler's `name` and arguments.
        seed: picks the orders, except Paddle's own, which depend on the epoch alone. None is 0,
            but `BatchSampler` then follows `numpy.random.seed`.
        rank: this process's rank. None asks the process group, then the launcher.
        world_size: the number of ranks, likewise.
        backend: whose kind of batch sampler this is; by default Paddle's, if it is installed.

    >>> config = {"name": "DistributedBatchSampler", "batch_size": 2, "drop_last": True}
    >>> list(build_sampler(range(5), config, backend="numpy"))
    [[0, 1], [2, 3]]
    """
    options = Options.of_builder(seed, rank, world_size, backend).completed()
    return _sampler(dataset, with_literals(Section("sampler", sampler_config)), options)


def build_loader(
    dataset: Dataset[object],
    section: Mapping[str, object],
    *,
    collate_fn: Collate | None = None,
    handles_batch_transforms: bool = False,
    places: object = None,
    worker_init_fn: Callable[[int], object] | None = None,
    seed: int | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    backend: str | None = "paddle",
) -> Any:
    """The loader that a `DataLoader` section, such as `config["DataLoader"]["Train"]`, describes.

    It reads the `sampler` and `loader` keys. `dataset` is what the caller built from the third.
    `collate_fn`, Paddle's `places` and `worker_init_fn` are as for `unisample.loader`, and the rest
    as for `build_sampler`. As in PaddleClas, the loader's `collate_fn` is None unless one is given.

    A section with `batch_transform_ops` needs a `collate_fn` that applies them, unless
    `handles_batch_transforms` says that the caller does.
    """
    config = _loader_section(section)
    of_dataset = config.get("dataset")
    has_batch_ops = isinstance(of_dataset, Mapping) and of_dataset.get("batch_transform_ops")
    is_handled = checks.flag("handles_batch_transforms", handles_batch_transforms)
    if has_batch_ops and collate_fn is None and not is_handled:
        raise InvalidValueError(
            "section.dataset.batch_transform_ops would not be applied. Pass them as collate_fn; or "
            "if your loop applies them, pass handles_batch_transforms=True."
        )
    options = Options.of_builder(seed, rank, world_size, backend_name(backend))
    checks.dataset("dataset", dataset)
    sampler = _sampler(dataset, with_literals(config.section("sampler")), options)
    ours = getattr(sampler, "core", sampler)
    plan = ours.plan if isinstance(ours, Sampler) else None
    readable, of_loader = dataset, with_literals(config.section("loader"))
    if isinstance(plan, TextScales):
        readable, of_loader = KeyedDataset(dataset, plan.keys), _less_sampler_keys(of_loader, plan)
    given = {"places": places, "worker_init_fn": worker_init_fn}
    arguments = _loader_arguments(of_loader, backend)
    arguments |= {name: value for name, value in given.items() if value is not None}
    if plan is None:  # as in PaddleClas, all that someone else's sampler gives is this rank's
        arguments["world_size"] = 1
    loader = api.loader(readable, sampler, backend=backend, collate_fn=collate_fn, **arguments)
    # PaddleClas's engine takes any collate_fn for batch transforms, and then reports no accuracy.
    # A loader refuses to have these set, since that would not change what it reads.
    vars(loader).update(collate_fn=collate_fn, dataset=dataset, batch_sampler=sampler)
    return loader


def with_literals(config: Section) -> Section:
    """The section with its strings read as Python literals, as PaddleClas reads them."""
    return Section(config.path, {key: literal(value) for key, value in config.values.items()})


def is_registered(config: Section) -> bool:
    """Whether a sampler's section names one of the user's."""
    return isinstance(name := config.get("name"), str) and name in REGISTERED.entries


def built_in_name(config: Section) -> str:
    """Which of PaddleClas's own samplers a section names."""
    name = config.get("name", "BatchSampler")
    if not isinstance(name, str) or name not in BUILT_IN:
        raise InvalidValueError(
            f"{config.name('name')}={checks.show(name)} is unknown. "
            f"{suggest(name, [*sorted(BUILT_IN), *REGISTERED.entries])} "
            "Add your own with @register_sampler."
        )
    return name


def section_keys(name: str) -> dict[str, bool]:
    """The keys that a built-in sampler's section has, each with whether it must be there."""
    _dataset, *parameters = inspect.signature(BUILT_IN[name]).parameters.values()
    return {
        parameter.name: parameter.default is parameter.empty
        for parameter in parameters
        if not (parameter.kind is parameter.KEYWORD_ONLY and parameter.name in Options._fields)
    }


def call_built_in(dataset: object, config: Section, options: Options) -> PortedBatchSampler:
    """An instance of the class that a section names."""
    name = built_in_name(config)
    keys = section_keys(name)
    config.only({**dict.fromkeys(COMMON_KEYS), **keys})
    for flag in ("drop_last", "shuffle"):
        config.flag(flag)
        if name == "MixSampler" and flag in config:
            warn(f"{config.name(flag)} does nothing in a MixSampler. Set it in sample_configs.")
    if "name" not in config:
        config.need("batch_size")
    if name == "MultiScaleSampler":
        config = _with_multi_scale_keys(config)
    arguments = {key: config.need(key) for key, must in keys.items() if must or key in config}
    with located(config.path, keys), building_with(options._replace(path=config.path)):
        return BUILT_IN[name](dataset, **arguments)


def _with_multi_scale_keys(config: Section) -> Section:
    """`shuffle` and `batch_size` stand in for `MultiScaleSampler`'s own keys, where those lack."""
    values = dict(config.values)
    if "batch_size" in config:
        config.integer("batch_size")
    for common, own in (("shuffle", "is_training"), ("batch_size", "first_bs")):
        values[own] = config.get(own, config.get(common))
        if common in config and config.get(common) != values[own]:
            warn(f"{config.name(common)} is overruled by {own}={values[own]}. Leave it out.")
    return Section(config.path, values)


def call_registered(
    dataset: object, config: Section, options: Options
) -> Plan | SizedIterable[object]:
    """The batch sampler or the plan that a registered name gives."""
    name = config.need("name")
    maker = REGISTERED.find(config.name("name"), name)
    if not callable(maker):
        raise InvalidTypeError(
            f"{config.name('name')}={name!r} is {checks.show(maker)}. Register a class or function."
        )
    keys = {k: value for k, value in config.values.items() if k != "name" and not holds_anchor(k)}
    try:
        inspect.signature(maker).bind(dataset, **keys)
    except TypeError as error:
        raise InvalidTypeError(
            f"{config.path} does not suit {name}: {error}. Give it the keys that it takes."
        ) from None
    with building_with(options._replace(path="")):
        # A sampler that is written like PaddleClas's own pops keys from what it is given.
        made: Plan | SizedIterable[object] = maker(dataset, **copy.deepcopy(keys))
    if not isinstance(made, Plan) and not (hasattr(made, "__iter__") and hasattr(made, "__len__")):
        raise InvalidTypeError(
            f"{config.name('name')}={name!r} gave {checks.show(made)}. Return a plan, or a batch "
            "sampler with __iter__ and __len__."
        )
    own = getattr(made, "local_rank", None), getattr(made, "nranks", None)
    asked = options.rank, options.world_size
    if any(None not in pair and pair[0] != pair[1] for pair in zip(own, asked, strict=True)):
        raise InvalidValueError(
            f"{config.name('name')}={name!r} gave a sampler for rank {own[0]} of {own[1]}, and "
            f"this is rank {asked[0]} of {asked[1]}. Give it rank and num_replicas in its config."
        )
    return made


def _sampler(dataset: object, config: Section, options: Options) -> SizedIterable[object]:
    if not is_registered(config):
        return call_built_in(dataset, config, options)
    made = call_registered(dataset, config, options)
    if not isinstance(made, Plan):
        return made
    seed, rank, world_size, backend, *_ = options
    plan = made.reseeded(seed) if seed else made
    return api.batch_sampler(plan, backend=backend, rank=rank, world_size=world_size)


def _loader_section(section: Mapping[str, object]) -> Section:
    config = Section("section", section)
    inner = [k for k, v in config.values.items() if isinstance(v, Mapping) and "sampler" in v]
    if "sampler" not in config and inner:
        raise InvalidValueError(
            f"section has no sampler of its own. Pass one of the sections inside it: {inner}."
        )
    config.only(("dataset", "sampler", "loader")).need("sampler")
    return config


def _loader_arguments(config: Section, backend: str | None) -> dict[str, Any]:
    """What the `loader` key asks of `unisample.loader`."""
    config.only(("num_workers", "use_shared_memory"))
    arguments = {"num_workers": config.integer("num_workers", 0, 0)}
    is_shared = config.flag("use_shared_memory", True)
    if "use_shared_memory" in load_backend(backend).options:  # others choose their own transport
        arguments["use_shared_memory"] = is_shared
    return arguments


def _less_sampler_keys(config: Section, plan: TextScales) -> Section:
    """PaddleOCR's `loader` key, less what it holds for sections without a sampler."""
    config.flag("drop_last")  # every batch is full either way
    decided = {"batch_size_per_card": plan.first_bs, "shuffle": plan.shuffle}
    for key, value in decided.items():
        if config.get(key, value) != value:
            warn(
                f"{config.name(key)} is overruled by the sampler, which has {value}. Make it that."
            )
    rest = config.values.keys() - {*decided, "drop_last"}
    return Section(config.path, {key: config.values[key] for key in rest})

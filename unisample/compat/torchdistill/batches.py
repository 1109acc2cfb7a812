"""A config's `sampler` and `batch_sampler`, as a plan."""

from __future__ import annotations

import inspect
from typing import Any

from unisample import checks
from unisample.compat.ordered import Ordered
from unisample.compat.section import Section, located
from unisample.compat.torch.batch_sampler import BatchSampler, order_of
from unisample.compat.torch.index_sampler import IndexSampler
from unisample.compat.torch.samplers import DistributedSampler, RandomSampler, SequentialSampler
from unisample.compat.torchdistill import registries
from unisample.compat.torchdistill.aspect_ratios import create_aspect_ratio_groups
from unisample.compat.torchdistill.forms import (
    LoaderOptions,
    arguments,
    is_blank,
    spelling,
)
from unisample.compat.torchdistill.grouped import Grouped, GroupedBatchSampler
from unisample.compat.torchdistill.resolving import call, imported, resolved
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.plans.foreign import ForeignBatches
from unisample.plans.plan import Plan
from unisample.world import ALONE, World

_SAMPLER_KEYS: dict[Any, tuple[str, ...]] = {
    SequentialSampler: (),
    RandomSampler: ("replacement", "num_samples", "generator", "seed"),
    DistributedSampler: ("num_replicas", "rank", "shuffle", "seed", "drop_last"),
}


def index_sampler(
    dataset: Any, config: Section, options: Section, shards: bool, seed: int, backend: str | None
) -> Any:
    """The config's sampler, or with `shards` a `DistributedSampler` in its place."""
    section = config.section("sampler").only(("class_or_func", "kwargs"))
    kwargs, is_random = arguments(section, dataset), config.flag("random_sample")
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
        return call(kwargs.path, target, [dataset], _with_seed(target, kwargs.values, seed))
    # A null for another sampler's argument is no error, since `distributed` swaps the sampler.
    given = Section(kwargs.path, {key: kwargs.get(key) for key in kwargs.values if key in kwargs})
    given.only(_SAMPLER_KEYS[target])
    values = {key: given.get(key) for key in _SAMPLER_KEYS[target] if key in given}
    if target is not SequentialSampler and "generator" not in values:
        values.setdefault("seed", seed)
    with located(kwargs.path):
        return target(dataset, **values, backend=backend)


def _with_seed(target: Any, values: dict[str, Any], seed: int) -> dict[str, Any]:
    """A subclass of our samplers gets the run's seed as they do, if it takes one."""
    if not (isinstance(target, type) and issubclass(target, IndexSampler)):
        return values
    takes = "seed" in inspect.signature(target.__init__).parameters
    return {"seed": seed, **values} if takes and not values.get("generator") else values


def _sampler_class(section: Section, dataset: Any) -> Any:
    path = section.name("class_or_func")
    target = resolved(path, section.get("class_or_func"), dataset)
    if isinstance(target, str):
        return imported(path, target)
    if not callable(target):
        raise InvalidTypeError(
            f"{path}={checks.show(target)} is not a sampler's class. Name one, or pass it."
        )
    # torchdistill's own reader has put torch's classes themselves into the config.
    if str(getattr(target, "__module__", "")).startswith("torch.utils.data"):
        return next((ours for ours in _SAMPLER_KEYS if ours.__name__ == target.__name__), target)
    return target


def batch_plan(
    dataset: Any, sampler: Any, config: Section, options: LoaderOptions, seed: int
) -> tuple[Plan, World | None]:
    """The plan, and its rank if the sampler has settled that."""
    set_epoch = getattr(sampler, "set_epoch", None)
    order, world = order_of(config.name("sampler"), sampler, checks.length(dataset), set_epoch)
    section = config.section("batch_sampler").only(("key", "kwargs", "type", "params"))
    if is_blank(section):
        return Ordered(order, options.integer("batch_size", 1), options.flag("drop_last")), world
    key = spelling(section, "key", "type")
    target = registries.BATCH_SAMPLERS.find(section.name(key), section.need(key))
    kwargs = arguments(section, dataset)
    _check_overruled(options, kwargs)
    if target is BatchSampler:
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
    key = spelling(kwargs, "group_ids", "aspect_ratio_group_factor")
    value = kwargs.need(key)
    return value if key == "group_ids" else create_aspect_ratio_groups(dataset, value)


def _check_overruled(options: LoaderOptions, kwargs: Section) -> None:
    for key, neutral in (("batch_size", 1), ("drop_last", False)):
        if options.get(key, neutral) not in (neutral, kwargs.get(key, neutral)):
            message = (
                f"{options.name(key)}={checks.show(options.get(key))} came with a batch_sampler, "
                "which makes the batches itself. Leave it out."
            )
            if key not in options.flat:
                raise InvalidValueError(message)
            warn(message)  # the flat form let it pass

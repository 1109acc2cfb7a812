"""Each of PaddleClas's sampler names, as a plan on a rank."""

from __future__ import annotations

import ast
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from unisample import checks
from unisample.compat.ordered import Ordered
from unisample.compat.paddle.orders import PaddleDistributed, Unsharded
from unisample.compat.paddleclas.datasets import column, mixed_datasets
from unisample.compat.paddleclas.ocr import OCR_KEYS, is_ocr_form, text_scales
from unisample.compat.paddleclas.plans import Identities, OneScale, RepeatedAugment
from unisample.compat.paddleclas.registered import (
    REGISTERED,
    RankBatches,
    Setting,
    call_registered,
    is_registered,
)
from unisample.compat.paddleclas.rounds import Rounds
from unisample.compat.placement import Placement
from unisample.compat.section import Section, located
from unisample.data.labels import Labels
from unisample.errors import InvalidTypeError, InvalidValueError, suggest, warn
from unisample.order.weights import whole_weights
from unisample.plans.mix import Mix
from unisample.plans.mixing.source import Source
from unisample.plans.multi_scale import MultiScale
from unisample.plans.pk import PK
from unisample.plans.plan import Plan, count_batches
from unisample.sampling.steps import Tail
from unisample.world import ALONE, World, find_world

_COMMON = ("name", "batch_size", "drop_last", "shuffle")
# The samplers whose order, as a source of a mix, is simply every sample once in a pass.
_PLAIN = ("BatchSampler", "DistributedBatchSampler")
_RA_MULTIPLE = 256
_OCR_FIRST_BS = 128


class Request(NamedTuple):
    """A sampler's config, with what it is built for."""

    dataset: Any
    config: Section
    world: World
    seed: int


def place(request: Request) -> Placement:
    """The plan that a sampler's config describes."""
    config = request.config
    build, keys = _SAMPLERS[built_in_name(config)]
    config.only((*_COMMON, *keys))
    for flag in ("drop_last", "shuffle"):
        config.flag(flag)
    if build is not _mix:  # which reads only get_dataset_list()
        checks.size_of("dataset", request.dataset)
    with located(config.path):
        return build(request)


def evaluated(config: Section) -> Section:
    """PaddleClas reads a config's strings as Python literals where it can, such as "None"."""
    return Section(config.path, {key: _literal(value) for key, value in config.values.items()})


def _literal(value: Any) -> Any:
    text = value
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        text = f"[{','.join(value)}]"  # YAML cuts [(160,160), (192,192)] at every comma
    if not isinstance(text, str) or len(text) > 1000:
        return value
    try:
        return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return value


def built_in_name(config: Section) -> str:
    """Which of PaddleClas's own samplers a config names."""
    name = config.get("name", "BatchSampler")
    if not isinstance(name, str) or name not in _SAMPLERS:
        raise InvalidValueError(
            f"{config.name('name')}={checks.show(name)} is unknown. "
            f"{suggest(name, [*_SAMPLERS, *REGISTERED.entries])} "
            "Add your own with @register_sampler."
        )
    return name


def _unsharded(request: Request) -> Placement:
    dataset, config, world, seed = request
    flags = config.flag("shuffle"), config.flag("drop_last")
    size = config.integer("batch_size", 1 if "name" in config else None)
    return Placement(Unsharded(dataset, None, size, *flags, seed, world.rank), ALONE)


def _distributed(request: Request) -> Placement:
    dataset, config, _, seed = request
    world = _stated_world(request)
    order = PaddleDistributed(checks.length(dataset), world.size, config.flag("shuffle"), seed)
    return Placement(Ordered(order, config.integer("batch_size"), config.flag("drop_last")), world)


def _repeated(request: Request) -> Placement:
    dataset, config, _, seed = request
    world, size = _stated_world(request), checks.length(dataset)
    if size < _RA_MULTIPLE:
        raise InvalidValueError(
            f"RASampler cuts an epoch to a multiple of {_RA_MULTIPLE} samples, which leaves none "
            f"of {size}. Use a larger dataset, or the plan Repeated."
        )
    shuffle, repeats = config.flag("shuffle"), config.integer("num_repeats", 3)
    order = RepeatedAugment(size, size - size % _RA_MULTIPLE, world.size, shuffle, repeats, seed)
    return Placement(Ordered(order, config.integer("batch_size"), config.flag("drop_last")), world)


def _stated_world(request: Request) -> World:
    config = request.config
    replicas = config.integer("num_replicas") if "num_replicas" in config else None
    return find_world(config.get("rank"), replicas, lambda: request.world)


def _pk(request: Request) -> Placement:
    dataset, config, world, seed = request
    labels, p, k = _labels_p_and_k(request, "sample_per_id")
    method = config.choice("sample_method", ("sample_avg_prob", "id_avg_prob"), "sample_avg_prob")
    weights = labels.sizes() if method == "sample_avg_prob" else np.ones(len(labels.names))
    weighed = dict(enumerate((weights * _range_ratios(config, len(weights))).tolist()))
    drop_last = config.flag("drop_last", True)
    count = max(1, count_batches(checks.length(dataset), p * k, drop_last))
    plan = PK(labels.numbers, p, k, label_weights=weighed, num_batches=count, seed=seed)
    return Placement(plan, world, "drop" if drop_last else "pad")


def _range_ratios(config: Section, count: int) -> checks.Floats:
    """What each label's weight is multiplied by: the ratio of the first range that holds it."""
    key = "id_ratio" if "id_ratio" in config else "ratio"
    if "id_ratio" in config and "ratio" in config:
        raise InvalidValueError(
            f"{config.name('id_ratio')} and ratio both give the ranges' weights. Leave one out."
        )
    bounds, ratios = config.items("id_list"), config.items(key)
    if len(bounds) != 2 * len(ratios):
        raise InvalidValueError(
            f"{config.name('id_list')} has {len(bounds)} values and {config.name(key)} has "
            f"{len(ratios)}. Give a first and a last position for each ratio."
        )
    factors, name = np.ones(count), config.name("id_list")
    for at in reversed(range(len(ratios))):
        first = checks.integer(f"{name}[{2 * at}]", bounds[2 * at])
        last = checks.integer(f"{name}[{2 * at + 1}]", bounds[2 * at + 1], first)
        factors[first : last + 1] = checks.weight(f"{config.name(key)}[{at}]", ratios[at])
        if first >= count:
            warn(
                f"{name} has the range {first} to {last}, and the dataset has {count} labels, so "
                "its ratio does nothing. Count labels from 0, in the order in which they appear."
            )
    return factors


def _labels_p_and_k(request: Request, key: str, domains: int = 1) -> tuple[Labels, int, int]:
    """The labels, how many a batch has from each domain, and how many samples of each label."""
    config = request.config
    size, k = config.integer("batch_size"), config.integer(key)
    if size % (k * domains):
        times = f" times {domains} domains" if domains > 1 else ""
        raise InvalidValueError(
            f"{config.name('batch_size')}={size} is not a multiple of {key}={k}{times}. "
            f"Pass a multiple of {k * domains}."
        )
    labels, p = column(request.dataset, "labels"), size // (k * domains)
    if len(labels.names) < p:
        raise InvalidValueError(
            f"{config.name('batch_size')}={size} with {key}={k} needs {p} different labels, and "
            f"dataset.labels has {len(labels.names)}. Lower batch_size, or raise {key}."
        )
    return labels, p, k


def _random_identity(request: Request) -> Placement:
    _, config, world, seed = request
    labels, p, k = _labels_p_and_k(request, "num_instances")
    drop_last = config.flag("drop_last")
    turns = np.maximum(labels.sizes() // k, 1).tolist()
    count = max(1, count_batches(sum(turns), p, drop_last))
    if "max_iters" in config:
        count = config.integer("max_iters") * world.size
    weights = dict(enumerate(turns))
    plan = PK(labels.numbers, p, k, label_weights=weights, num_batches=count, seed=seed)
    # The original gives every rank a whole pass, and schedules are written for that many steps.
    is_one_round = "max_iters" in config or world.size == 1
    tail: Tail = "drop" if drop_last else "pad"
    return Placement(plan if is_one_round else Rounds(plan, world.size), world, tail)


def _naive_identity(request: Request) -> Placement:
    labels, p, k = _labels_p_and_k(request, "num_instances")
    one_domain = np.zeros_like(labels.numbers)
    return Placement(Identities(labels.numbers, one_domain, p, k, request.seed), request.world)


def _domain_shuffle(request: Request) -> Placement:
    dataset, config, world, seed = request
    attribute = "cameras" if config.flag("camera_to_domain", True) else "domains"
    domains, names = column(dataset, attribute)
    labels, p, k = _labels_p_and_k(request, "num_instances", max(1, len(names)))
    for number, name in enumerate(names):
        count = len(np.unique(labels.numbers[domains == number]))
        if count < p:
            raise InvalidValueError(
                f"Each batch needs {p} labels from each domain, and {name!r} in "
                f"dataset.{attribute} has {count}. Lower batch_size, or raise num_instances."
            )
    if all(checks.is_integer(name) for name in names):
        domains = np.argsort(np.argsort(names))[domains]
    return Placement(Identities(labels.numbers, domains, p, k, seed), world)


def _multi_scale(request: Request) -> Placement:
    dataset, config, world, seed = request
    # The sampler's early versions had `shuffle` in the place of `is_training`.
    is_training = config.flag("is_training", config.flag("shuffle", True))
    is_ocr = is_ocr_form(dataset, config)
    size = config.integer("batch_size") if "batch_size" in config else None
    size = size or config.integer("first_bs", _OCR_FIRST_BS if is_ocr else None)
    size = config.integer("first_bs", size)
    for key, decider, value in (
        ("shuffle", "is_training", is_training),
        ("batch_size", "first_bs", size),
    ):
        if config.get(key, value) != value:
            warn(f"{config.name(key)} is overruled by {decider}={value}. Leave it out.")
    seed, drop_last = config.integer("seed", seed, 0), config.flag("drop_last")
    if is_ocr:
        return Placement(text_scales(dataset, config, size, is_training, world.size, seed), world)
    scales, factor = config.need("scales"), config.integer("divided_factor", 32)
    plan = MultiScale(
        dataset,
        scales,
        size,
        multiple_of=factor if is_training else 1,
        run_length=world.size,
        seed=seed,
    )
    if is_training:
        _warn_of_rounding(config, plan, MultiScale(dataset, scales, size, multiple_of=1).scales[0])
        return Placement(plan, world, "drop" if drop_last else "pad")
    return Placement(OneScale(checks.length(dataset), plan.scales[0], size, drop_last, seed), world)


def _warn_of_rounding(config: Section, plan: MultiScale, written: tuple[int, int]) -> None:
    """The original counts a batch's pixels by the first scale as it is written, not as rounded."""
    (width, height), size = plan.scales[0], plan.batch_sizes[0]
    if (theirs := size * written[0] * written[1] // (width * height)) != size:
        warn(
            f"{config.name('scales')}[0] is rounded down to {width} x {height}, where PaddleClas "
            f"puts {theirs} samples in a batch, and this sampler {size}. Write the rounded size, "
            f"with first_bs={theirs} for PaddleClas's number of steps."
        )


def _mix(request: Request) -> Placement:
    dataset, config, world, seed = request
    for flag in ("shuffle", "drop_last"):
        if flag in config:
            warn(f"{config.name(flag)} does nothing in a MixSampler. Set it in sample_configs.")
    datasets, size = mixed_datasets(dataset), config.integer("batch_size")
    samples = config.integer("iter_per_epoch") * size * world.size
    name = config.name("sample_configs")
    listed = checks.items(name, config.need("sample_configs"))
    if len(listed) != len(datasets):
        raise InvalidValueError(
            f"{name} has {len(listed)} configs for {len(datasets)} datasets. "
            "Give one for each dataset, in order."
        )
    configs = [evaluated(Section(f"{name}[{at}]", own)) for at, own in enumerate(listed)]
    ratios = list(map(_share, configs))
    if not any(ratios):
        raise InvalidValueError(f"Every ratio in {name} is 0. Make at least one positive.")
    weights = whole_weights(ratios)
    sources = [
        _source(Request(data, own, world, seed), weight, Fraction(weight * size, sum(weights)))
        for data, own, weight in zip(datasets, configs, weights, strict=True)
    ]
    return Placement(Mix(sources, size, until=samples, seed=seed), world)


def _share(config: Section) -> Any:
    name, ratio = config.name("ratio"), config.need("ratio")
    if "id_list" in config and isinstance(ratio, (list, tuple)):
        raise InvalidTypeError(
            f"{name}={checks.show(ratio)} is not the source's share of a batch. Give that as "
            "ratio, and the weights of id_list's ranges as id_ratio."
        )
    return checks.weight(name, ratio)


def _source(request: Request, weight: int, share: Fraction) -> Source:
    dataset, config, world, seed = request
    is_users = is_registered(config)
    kind = config.need("name") if is_users else built_in_name(config)
    is_plain = not is_users and kind in _PLAIN
    if not is_users:
        config.only((*_COMMON, "ratio", *(() if is_plain else _SAMPLERS[kind][1])))
    if config.get("batch_size", share) != share:
        warn(f"{config.name('batch_size')} is overruled by ratio, which gives {float(share):g}.")
    if share and not checks.size_of(config.path, dataset):
        raise InvalidValueError(
            f"{config.name('ratio')}={config.get('ratio')} is for a dataset without samples. "
            "Check where its samples come from, or give it the ratio 0."
        )
    if is_plain or not share:
        config.flag("drop_last")
        return Source(dataset, weight, name=config.path, shuffle=config.flag("shuffle"))
    if share.denominator != 1 and (is_users or kind != "RASampler"):
        raise InvalidValueError(
            f"{config.name('ratio')}={config.get('ratio')} gives this {kind} {float(share):.10g} "
            "samples of each batch, and it needs a whole number. Change ratio or batch_size."
        )
    own = {**config.values, "batch_size": max(1, int(share))}
    del own["ratio"]
    if is_users:
        setting = Setting(seed, world.rank, world.size, "numpy")
        made = call_registered(dataset, Section(config.path, own), setting)
        if not isinstance(made, Plan):
            made = RankBatches(config.path, made, checks.length(dataset), int(share), world)
        return Source(dataset, weight, name=config.path, plan=made)
    if "id_ratio" not in config and own.pop("id_list", None):
        warn(
            f"{config.name('id_list')} does nothing, as in PaddleClas: in a MixSampler, ratio is "
            "the source's share. Give the ranges' weights as id_ratio, or leave id_list out."
        )
    plan = place(Request(dataset, Section(config.path, own), ALONE, 0)).plan
    return Source(dataset, weight, name=config.path, plan=plan)


_SAMPLERS: dict[str, tuple[Callable[[Request], Placement], tuple[str, ...]]] = {
    "BatchSampler": (_unsharded, ()),
    "DistributedBatchSampler": (_distributed, ("num_replicas", "rank")),
    "DistributedRandomIdentitySampler": (_random_identity, ("num_instances", "max_iters")),
    "DomainShuffleBatchSampler": (_domain_shuffle, ("num_instances", "camera_to_domain")),
    "MixSampler": (_mix, ("sample_configs", "iter_per_epoch")),
    "MultiScaleSampler": (
        _multi_scale,
        ("scales", "first_bs", "divided_factor", "is_training", "seed", *OCR_KEYS),
    ),
    "NaiveIdentityBatchSampler": (_naive_identity, ("num_instances",)),
    "PKSampler": (_pk, ("sample_per_id", "sample_method", "id_list", "ratio", "id_ratio")),
    "RASampler": (_repeated, ("num_repeats", "num_replicas", "rank")),
}

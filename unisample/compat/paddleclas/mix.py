"""`MixSampler` and its `MixDataset`."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence, Sized
from fractions import Fraction
from typing import Any, NamedTuple, SupportsFloat

from unisample import checks
from unisample.checks import Ints
from unisample.compat.config import Section
from unisample.compat.paddle.samplers import DistributedBatchSampler
from unisample.compat.paddleclas.base import ClasSampler, Options
from unisample.compat.paddleclas.config import (
    BUILT_IN,
    COMMON_KEYS,
    built_in_name,
    call_built_in,
    call_registered,
    is_registered,
    section_keys,
    with_literals,
)
from unisample.compat.ranks import RankPlan
from unisample.data.views import Concat
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.order.weights import whole_weights
from unisample.plans.chunk import Chunk
from unisample.plans.foreign import RecordedBatches
from unisample.plans.mix import Mix
from unisample.plans.mixing.source import Source
from unisample.plans.plan import Plan
from unisample.protocols import Dataset, SizedIterable
from unisample.world import World

# The samplers whose order, as a source of a mix, is simply every sample once in a pass.
_PLAIN = ("BatchSampler", "DistributedBatchSampler")
# More batches than this in a pass are taken for a sampler that never ends.
_LONGEST_PASS = 10**8


class MixDataset(Concat):
    """Datasets laid end to end, for `MixSampler`.

    >>> MixDataset([["a", "b"], ["c"]]).get_dataset_list()
    [[2, 0, ['a', 'b']], [3, 2, ['c']]]
    """

    def __init__(self, datasets: Iterable[Dataset[object]]) -> None:
        super().__init__(datasets)
        for at, dataset in enumerate(self.datasets):
            if isinstance(dataset, Mapping) and "name" in dataset:
                raise InvalidTypeError(
                    f"datasets[{at}]={checks.show(dataset)} is a config. "
                    "Build that dataset, and pass it."
                )

    def get_dataset_list(self) -> list[list[Any]]:
        """`[end, start, dataset]` for each dataset."""
        pairs = zip(self.starts, self.datasets, strict=True)
        return [[start + checks.length(dataset), start, dataset] for start, dataset in pairs]


class MixSampler(ClasSampler, DistributedBatchSampler):
    """Full batches from several datasets, in exact ratios. Sources carry on across epochs.

    Args:
        dataset: a `MixDataset`, or anything else with its `get_dataset_list()`.
        batch_size: samples in a batch, on each rank.
        sample_configs: for each dataset, its `ratio`, and a sampler's `name` and arguments. A
            `PKSampler`'s share must be a multiple of its `sample_per_id`, and its `id_list` needs
            `id_ratio`.
        iter_per_epoch: batches in an epoch, on each rank. The original adds each size times its
            ratio to that.
        seed: as for `build_sampler`, and so are the rest.

    >>> configs = [{"name": "DistributedBatchSampler", "ratio": r} for r in (0.75, 0.25)]
    >>> list(MixSampler(MixDataset([range(9), range(1)]), 4, configs, 2, backend="numpy"))
    [[0, 1, 2, 9], [3, 4, 5, 9]]
    """

    def __init__(
        self,
        dataset: object,
        batch_size: int,
        sample_configs: Sequence[Mapping[str, object]],
        iter_per_epoch: int,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        backend: str | None = None,
    ) -> None:
        options = Options(seed, rank, world_size, backend).completed()
        datasets, size = _datasets_of(dataset), checks.integer("batch_size", batch_size, 1)
        steps = checks.integer("iter_per_epoch", iter_per_epoch, 1)
        # Each source is named by its config's whole path, and saved states hold those names.
        path = f"{options.path}.sample_configs" if options.path else "sample_configs"
        parts = _parts(datasets, path, sample_configs, size)
        self._draw(
            functools.partial(_plan, parts, size, steps, options.seed),
            options,
            dataset=dataset,
            sample_configs=sample_configs,
            iter_per_epoch=iter_per_epoch,
        )


BUILT_IN["MixSampler"] = MixSampler


class _Part(NamedTuple):
    """One dataset of a mix, with its config, its weight and its samples in a batch."""

    dataset: Sized
    config: Section
    weight: int
    share: Fraction


def _datasets_of(dataset: object) -> list[Sized]:
    """The sources of a `MixDataset`, ours or PaddleClas's."""
    if not hasattr(dataset, "get_dataset_list"):
        raise InvalidTypeError(
            f"MixSampler got a {type(dataset).__name__}, which has no get_dataset_list(). "
            "Pass a MixDataset."
        )
    datasets, reached = [], 0
    for at, entry in enumerate(checks.items("get_dataset_list()", dataset.get_dataset_list())):
        name = f"get_dataset_list()[{at}]"
        if not isinstance(entry, (list, tuple)) or len(entry) != 3:
            raise InvalidTypeError(
                f"{name}={checks.show(entry)} can't be used. Give [end, start, dataset] for each."
            )
        end, start, source = entry
        size = checks.size_of(f"{name}[2]", source)
        if (start, end) != (reached, reached + size):
            raise InvalidValueError(
                f"{name} runs from {start} to {end}, but its {size} "
                f"samples come after {reached} others. Lay the datasets end to end."
            )
        datasets.append(source)
        reached = end
    return datasets


def _parts(datasets: list[Sized], path: str, sample_configs: object, size: int) -> list[_Part]:
    listed = checks.items(path, sample_configs)
    if len(listed) != len(datasets):
        raise InvalidValueError(
            f"{path} has {len(listed)} configs for {len(datasets)} datasets. "
            "Give one for each dataset, in order."
        )
    configs = [with_literals(Section(f"{path}[{at}]", own)) for at, own in enumerate(listed)]
    ratios = list(map(_ratio, configs))
    if not any(ratios):
        raise InvalidValueError(f"Every ratio in {path} is 0. Make at least one positive.")
    weights = whole_weights(ratios)
    return [
        _Part(dataset, config, weight, Fraction(weight * size, sum(weights)))
        for dataset, config, weight in zip(datasets, configs, weights, strict=True)
    ]


def _ratio(config: Section) -> SupportsFloat:
    name, given = config.name("ratio"), config.need("ratio")
    if "id_list" in config and isinstance(given, (list, tuple)):
        raise InvalidTypeError(
            f"{name}={checks.show(given)} is not the source's share of a batch. Give that as "
            "ratio, and the weights of id_list's ranges as id_ratio."
        )
    ratio: SupportsFloat = checks.weight(name, given)
    return ratio


def _plan(parts: list[_Part], batch_size: int, steps: int, seed: int, world: World) -> RankPlan:
    sources = [_source(part, seed, world) for part in parts]
    samples = steps * batch_size * world.size
    return RankPlan(Mix(sources, batch_size, until=samples, seed=seed), world)


def _source(part: _Part, seed: int, world: World) -> Source:
    dataset, config, weight, share = part
    is_users = is_registered(config)
    name = str(config.need("name")) if is_users else built_in_name(config)
    is_plain = not is_users and name in _PLAIN
    if not is_users:
        keys = (*COMMON_KEYS, "ratio", *(() if is_plain else section_keys(name)))
        config.only(dict.fromkeys(keys))
    if config.get("batch_size", share) != share:
        warn(f"{config.name('batch_size')} is overruled by ratio, which gives {float(share):g}.")
    ratio = f"{config.name('ratio')}={config.get('ratio')}"
    if share and not checks.size_of(config.path, dataset):
        raise InvalidValueError(
            f"{ratio} is for a dataset without samples. "
            "Check where its samples come from, or give it the ratio 0."
        )
    if is_plain or not share:
        config.flag("drop_last")
        return Source(dataset, weight, name=config.path, shuffle=config.flag("shuffle"))
    # Only `RASampler` is a sequence of samples, which a mix can cut anywhere.
    if share.denominator != 1 and (is_users or name != "RASampler"):
        raise InvalidValueError(
            f"{ratio} gives this {name} {float(share):.10g} samples of each batch, and it needs "
            "a whole number. Change ratio or batch_size."
        )
    own = Section(config.path, {**config.values, "batch_size": max(1, int(share))})
    del own.values["ratio"]
    plan = _users_plan(dataset, own, seed, world) if is_users else _built_in_plan(dataset, own)
    return Source(dataset, weight, name=config.path, plan=plan)


def _built_in_plan(dataset: Sized, config: Section) -> Plan:
    """It is made for one rank and seed 0, since the mix shards and reseeds its sources."""
    if "id_ratio" not in config and config.values.pop("id_list", None):
        warn(
            f"{config.name('id_list')} does nothing, as in PaddleClas: in a MixSampler, ratio is "
            "the source's share. Give the ranges' weights as id_ratio, or leave id_list out."
        )
    plan: Plan = call_built_in(dataset, config, Options(0, 0, 1, "numpy")).core.plan
    return plan


def _users_plan(dataset: Sized, config: Section, seed: int, world: World) -> Plan:
    made = call_registered(dataset, config, Options(seed, world.rank, world.size, "numpy"))
    if isinstance(made, Plan):
        return made
    size, batch_size = checks.length(dataset), config.integer("batch_size")
    return RankBatches(config.path, made, size, batch_size, world.size)


class RankBatches(RecordedBatches):
    """A batch sampler as a source of a mix. Its batches are this rank's already.

    Each stands once for every rank, so that this rank's share of the mix has all of them. A mix
    needs passes of one length, so each is cut, or topped up from its start, to that of the first.
    """

    _stored_name = "RankBatches"

    def __init__(
        self, path: str, sampler: SizedIterable[object], size: int, batch_size: int, ranks: int
    ) -> None:
        super().__init__(path, sampler, size, 0, batch_size)
        self._ranks = ranks
        if len(sampler) > _LONGEST_PASS:
            raise InvalidValueError(
                f"{path} gave a sampler of {len(sampler)} batches, and a mix reads a whole pass at "
                "once. Return its plan instead."
            )
        self._length = len(self.recorded(0))

    def num_batches(self, epoch: int = 0) -> int:
        return self._length * self._ranks

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        return super().chunk(numbers // self._ranks % len(self.recorded(epoch)), epoch)

    def settings(self) -> dict[str, object]:
        return {**super().settings(), "num_replicas": self._ranks}

    def _is_alike_on_all_ranks(self) -> bool:
        return False

    def _read(self, epoch: int) -> list[Ints]:
        """A pass, less its short batches, which PaddleClas's mix throws away too."""
        batches = super()._read(epoch)
        if (longest := max(map(len, batches), default=0)) != self.batch_size:
            raise InvalidValueError(
                f"{self.name} gave batches of up to {longest} samples, and its ratio asks for "
                f"{self.batch_size}. Make it follow its batch_size argument, or change ratio."
            )
        return [batch for batch in batches if len(batch) == longest]

"""PaddleClas's samplers as classes. Each hands its arguments on as the keys of a config.

Beside the original's arguments they take those of `build_sampler`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Sized
from typing import Any

from unisample.compat.paddle import BatchSampler, DistributedBatchSampler
from unisample.compat.paddleclas.core import follow_config
from unisample.compat.paddleclas.placements import built_in_name, evaluated
from unisample.compat.paddleclas.registered import Setting, completed
from unisample.compat.placement import sampler_backend
from unisample.compat.ported import PortedBatchSampler
from unisample.compat.section import Section


class _Distributed(DistributedBatchSampler):
    """A subclass of Paddle's, as the originals are, whose epoch is not the dataset's length."""

    num_samples, total_size = PortedBatchSampler.num_samples, PortedBatchSampler.total_size


class PKSampler(_Distributed):
    """Batches of `sample_per_id` samples for each of a few of `dataset.labels`.

    `sample_method` weighs a label by its size ("sample_avg_prob") or not ("id_avg_prob"), and
    `ratio` multiplies the weights in each inclusive range of `id_list`.
    """

    # What the original draws by. Here only a subclass's own `__iter__` could read them.
    _fixed = (*_Distributed._fixed, "label_dict", "label_list", "prob_list")

    def __init__(
        self,
        dataset: Sized,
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
    ) -> None:
        keys = {
            "batch_size": batch_size,
            "sample_per_id": sample_per_id,
            "shuffle": shuffle,
            "drop_last": drop_last,
            "id_list": id_list,
            "ratio": ratio,
            "sample_method": sample_method,
        }
        _build(self, "PKSampler", dataset, keys, Setting(seed, rank, world_size, backend))


class MixSampler(_Distributed):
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

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        sample_configs: Sequence[Mapping[str, Any]],
        iter_per_epoch: int,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        backend: str | None = None,
    ) -> None:
        keys = {
            "batch_size": batch_size,
            "sample_configs": sample_configs,
            "iter_per_epoch": iter_per_epoch,
        }
        _build(self, "MixSampler", dataset, keys, Setting(seed, rank, world_size, backend))


class RASampler(_Distributed):
    """Each sample `num_repeats` times in a row, dealt over the ranks, in the original's order."""

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
        num_repeats: int = 3,
        *,
        seed: int = 0,
        backend: str | None = None,
    ) -> None:
        keys = {
            "batch_size": batch_size,
            "num_replicas": num_replicas,
            "rank": rank,
            "shuffle": shuffle,
            "drop_last": drop_last,
            "num_repeats": num_repeats,
        }
        _build(self, "RASampler", dataset, keys, Setting(seed, backend=backend))


class DistributedRandomIdentitySampler(_Distributed):
    """Batches of `num_instances` samples a label: a pass for each rank, or `max_iters` batches."""

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_instances: int,
        drop_last: bool,
        max_iters: int | None = None,
        *,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        backend: str | None = None,
    ) -> None:
        keys = {
            "batch_size": batch_size,
            "num_instances": num_instances,
            "drop_last": drop_last,
            "max_iters": max_iters,
            "shuffle": shuffle,
        }
        _build(
            self,
            "DistributedRandomIdentitySampler",
            dataset,
            keys,
            Setting(seed, rank, world_size, backend),
        )


class NaiveIdentityBatchSampler(BatchSampler):
    """Endless batches of `num_instances` samples a label."""

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_instances: int,
        drop_last: bool,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        backend: str | None = None,
    ) -> None:
        keys = {"batch_size": batch_size, "num_instances": num_instances, "drop_last": drop_last}
        _build(
            self,
            "NaiveIdentityBatchSampler",
            dataset,
            keys,
            Setting(seed, rank, world_size, backend),
        )


class DomainShuffleBatchSampler(BatchSampler):
    """Endless batches of `num_instances` samples a label, split equally among the domains.

    Those are `dataset.cameras` with `camera_to_domain`, else `dataset.domains`.
    """

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_instances: int,
        camera_to_domain: bool,
        drop_last: bool,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        backend: str | None = None,
    ) -> None:
        keys = {
            "batch_size": batch_size,
            "num_instances": num_instances,
            "camera_to_domain": camera_to_domain,
            "drop_last": drop_last,
        }
        _build(
            self,
            "DomainShuffleBatchSampler",
            dataset,
            keys,
            Setting(seed, rank, world_size, backend),
        )


class MultiScaleSampler(PortedBatchSampler):
    """Batches of `(width, height, index)` that each have one of `scales`.

    `fix_bs`, `ratio_wh`, `max_w` or a pair as `divided_factor` make it PaddleOCR's, whose keys end
    in an aspect ratio. `divided_factor` is 32 by default, and there `(8, 16)`.
    """

    def __init__(
        self,
        data_source: Sized,
        scales: Sequence[int | Sequence[int]],
        first_bs: int,
        divided_factor: int | Sequence[int] | None = None,
        is_training: bool = True,
        seed: int | None = None,
        *,
        fix_bs: bool | None = None,
        ratio_wh: float | None = None,
        max_w: float | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        backend: str | None = None,
    ) -> None:
        keys = {
            "scales": scales,
            "first_bs": first_bs,
            "divided_factor": divided_factor,
            "is_training": is_training,
            "seed": seed,
            "fix_bs": fix_bs,
            "ratio_wh": ratio_wh,
            "max_w": max_w,
        }
        _build(self, "MultiScaleSampler", data_source, keys, Setting(0, rank, world_size, backend))


_CLASSES: dict[str, type[PortedBatchSampler]] = {
    kind.__name__: kind
    for kind in (
        BatchSampler,
        DistributedBatchSampler,
        DistributedRandomIdentitySampler,
        DomainShuffleBatchSampler,
        MixSampler,
        MultiScaleSampler,
        NaiveIdentityBatchSampler,
        PKSampler,
        RASampler,
    )
}


def built_in_sampler(dataset: Any, config: Section, setting: Setting) -> PortedBatchSampler:
    """An instance of the class that a config names.

    Its constructor is passed over: a config may leave out more, and its errors name a key's path.
    """
    sampler = object.__new__(_CLASSES[built_in_name(config)])
    follow_config(sampler, dataset, config, setting)
    return sampler


def _build(
    sampler: PortedBatchSampler,
    name: str,
    dataset: Any,
    keys: Mapping[str, object],
    setting: Setting,
) -> None:
    setting = completed(setting)
    setting = setting._replace(backend=sampler_backend(setting.backend, "paddle"))
    follow_config(sampler, dataset, evaluated(Section("", {"name": name, **keys})), setting)

"""The core sampler behind PaddleClas's samplers, and how a config becomes one."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

from unisample import checks
from unisample.backends.discovery import load_backend, lookup_of
from unisample.compat.paddleclas.ocr import TextScales
from unisample.compat.paddleclas.placements import Request, place
from unisample.compat.paddleclas.registered import Setting
from unisample.compat.paddleclas.rounds import Rounds, fitted_state
from unisample.compat.placement import PlacedSampler, Placement
from unisample.compat.ported import PortedBatchSampler
from unisample.compat.section import Section
from unisample.plans.pk import PK
from unisample.world import Locator, World

# The keys that the originals do not keep as they are given, or that the plan answers for.
_NOT_KEPT = ("name", "batch_size", "shuffle", "drop_last", "rank", "num_replicas")


class ClasSampler(PlacedSampler):
    """Yields PaddleOCR's keys for that form's rows, and loads states of any number of rounds."""

    def __iter__(self) -> Iterator[list[Any]]:
        if isinstance(plan := self.plan, TextScales):
            return self.deliver(lambda steps: map(plan.keys, steps), is_bare=True)
        return super().__iter__()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if isinstance(plan := self.plan, (PK, Rounds)):
            state = fitted_state(state, plan)
        super().load_state_dict(state)


def follow_config(
    sampler: PortedBatchSampler, dataset: Any, config: Section, setting: Setting
) -> None:
    """Make a blank sampler give a config's batches, and have its keys as attributes."""
    seed, rank, world_size, backend = setting
    locator = Locator(rank, world_size, lookup_of(load_backend(backend))).remembering()
    placing = functools.partial(_place, dataset, config, checks.seed(seed))
    core = ClasSampler(placing, locator, config.path)
    kept = {
        key: value
        for key, value in config.values.items()
        if key not in _NOT_KEPT and not str(key).startswith("_")
    }
    if config.get("name") == "MultiScaleSampler":
        kept["data_source"] = dataset
    shuffle, drop_last = getattr(core.plan, "shuffle", True), core.tail == "drop"
    sampler._follow(core, backend, dataset=dataset, shuffle=shuffle, drop_last=drop_last, **kept)


def _place(dataset: Any, config: Section, seed: int, world: World) -> Placement:
    return place(Request(dataset, config, world, seed))

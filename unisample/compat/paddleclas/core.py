"""The core sampler behind PaddleClas's samplers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from unisample.compat.paddleclas.ocr import TextScales
from unisample.compat.paddleclas.rounds import Rounds, fitted_state
from unisample.compat.placement import PlacedSampler
from unisample.plans.pk import PK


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

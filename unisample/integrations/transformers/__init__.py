"""Hugging Face's `Trainer` on a plan. It needs the extra `transformers`."""

import importlib.util
from typing import TYPE_CHECKING

from unisample.errors import MissingDependencyError

__all__ = ["PlanTrainer"]

if TYPE_CHECKING:
    from unisample.integrations.transformers.trainer import PlanTrainer
else:
    # Every loader on torch imports `plain_trainer.py`, which must not bring transformers along.
    def __getattr__(name: str) -> type:
        if name != "PlanTrainer":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if not all(map(importlib.util.find_spec, ("torch", "transformers", "accelerate"))):
            raise MissingDependencyError(
                "PlanTrainer needs torch, transformers and accelerate. Install unisample with its "
                'extra: pip install ".[transformers]"'
            )
        from unisample.integrations.transformers.trainer import PlanTrainer

        return PlanTrainer

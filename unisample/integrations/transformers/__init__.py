"""Hugging Face's `Trainer` on a plan. It needs the extra `transformers`."""

import importlib.util

from unisample.errors import MissingDependencyError

if not all(map(importlib.util.find_spec, ("torch", "transformers", "accelerate"))):
    raise MissingDependencyError(
        "PlanTrainer needs torch, transformers and accelerate. Install unisample with its extra: "
        'pip install ".[transformers]"'
    )

from unisample.integrations.transformers.trainer import PlanTrainer

__all__ = ["PlanTrainer"]

"""Lightning and Fabric. This file is the callback, which an entry point gives to every `Trainer`.

Most of those never meet a loader of ours. So the callback only notes that a `fit` is running, has
no state of its own, and imports no more of unisample unless ranks share a model. The loaders
look for their `fit` in `loops.py`; `rebuilding.py` has what happens before any hook, and Fabric.
"""

from __future__ import annotations

import functools
import importlib
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning.pytorch import Callback, Trainer

# Each trainer that is in `fit`, with the loaders' states in the checkpoint that it resumes from.
fits: weakref.WeakKeyDictionary[Trainer, list[Any]] = weakref.WeakKeyDictionary()
# Why a fit must not go on. Lightning's teardown would hide an error from `iter` behind its own.
refusals: weakref.WeakKeyDictionary[Trainer, Exception] = weakref.WeakKeyDictionary()


def callback_for_lightning() -> Callback:
    """The entry point in the group `lightning.pytorch.callbacks_factory`."""
    return _callback("lightning.pytorch")


def callback_for_pytorch_lightning() -> Callback:
    """The entry point in the group `pytorch_lightning.callbacks_factory`."""
    return _callback("pytorch_lightning")


class _Hooks:
    """A trainer that is given a used list of callbacks has these twice, which changes nothing."""

    package: str

    def setup(self, trainer: Trainer, module: object, stage: str) -> None:
        if stage == "fit":
            fits[trainer] = []
        ranks = trainer.distributed_sampler_kwargs or {}
        shares_models = ranks.get("num_replicas", trainer.world_size) != trainer.world_size
        if shares_models or "unisample.world.groups" in sys.modules:
            from unisample.world import World, groups

            groups.declare(World(ranks["rank"], ranks["num_replicas"]) if shares_models else None)

    def on_save_checkpoint(
        self, trainer: Trainer, module: object, checkpoint: Mapping[str, Any]
    ) -> None:
        if (loops := sys.modules.get(f"{__name__}.loops")) is not None:
            loops.add_other_ranks(trainer, _loaders_states(checkpoint))

    def on_load_checkpoint(
        self, trainer: Trainer, module: object, checkpoint: Mapping[str, Any]
    ) -> None:
        fits[trainer] = _loaders_states(checkpoint)

    def on_train_start(self, trainer: Trainer, module: object) -> None:
        if trainer in refusals:
            raise refusals.pop(trainer)

    def on_train_epoch_start(self, trainer: Trainer, module: object) -> None:
        self.on_train_start(trainer, module)
        fits[trainer] = []  # the states are not for a loader that a later epoch makes

    def on_validation_start(self, trainer: Trainer, module: object) -> None:
        # The torch adapter imports it, and without that there is no sampler of ours.
        if (loops := sys.modules.get(f"{__name__}.loops")) is not None:
            loops.check_evaluation(trainer)

    on_test_start = on_predict_start = on_validation_start

    def teardown(self, trainer: Trainer, module: object, stage: str) -> None:
        if stage == "fit":
            fits.pop(trainer, None)
            refusals.pop(trainer, None)

    def on_exception(self, trainer: Trainer, module: object, exception: BaseException) -> None:
        fits.pop(trainer, None)

    def __reduce__(self) -> tuple[Callable[[str], Callback], tuple[str]]:
        return _callback, (self.package,)  # strategies that spawn pickle the trainer


def _loaders_states(checkpoint: Mapping[str, Any]) -> list[Any]:
    fit_loop = checkpoint.get("loops", {}).get("fit_loop", {})
    states: list[Any] = fit_loop.get("state_dict", {}).get("combined_loader", [])
    return states


def _callback(package: str) -> Callback:
    return _callback_class(package)()


@functools.cache
def _callback_class(package: str) -> type:
    """The two packages have a `Callback` each, and a program may have only one of them."""
    base = importlib.import_module(package).Callback
    return type("UnisampleCallback", (_Hooks, base), {"package": package, "__module__": __name__})

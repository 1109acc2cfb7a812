"""Samplers that a user has registered: calling them, and drawing from them in a mix."""

from __future__ import annotations

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.compat.registry import Registry
from unisample.compat.section import Section
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.plans.chunk import Chunk
from unisample.plans.plan import Plan
from unisample.world import World

_Maker = TypeVar("_Maker", bound=Callable[..., object])
# More batches than this in a pass are taken for a sampler that never ends.
_LONGEST_PASS = 10**8

REGISTERED = Registry("register_sampler")


class Setting(NamedTuple):
    """What a sampler is built with, beside its config."""

    seed: int = 0
    rank: int | None = None
    world_size: int | None = None
    backend: str | None = None


# A registered name is called with its config alone, so this is how the samplers of ours that it
# makes, as a subclass's `super().__init__` does, learn the builder's seed and rank.
_building: ContextVar[Setting | None] = ContextVar("building", default=None)


@overload
def register_sampler(maker: _Maker, key: str | None = None) -> _Maker: ...
@overload
def register_sampler(
    maker: str | None = None, key: str | None = None
) -> Callable[[_Maker], _Maker]: ...
def register_sampler(maker: Any = None, key: str | None = None) -> Any:
    """Let a config name a class or a function, by `key` or else by its own name.

    It is called as `maker(dataset, **config)`, and gives a batch sampler or a plan.
    """
    return REGISTERED.register(maker, key)


def is_registered(config: Section) -> bool:
    """Whether a sampler's config names one of the user's."""
    return isinstance(name := config.get("name"), str) and name in REGISTERED.entries


def completed(setting: Setting) -> Setting:
    """With the builder's value for each that was left at its default."""
    if (builder := _building.get()) is None:
        return setting
    ranks = builder[1:3] if setting[1:3] == (None, None) else setting[1:3]
    return Setting(setting.seed or builder.seed, *ranks, setting.backend or builder.backend)


def call_registered(dataset: Any, config: Section, setting: Setting) -> Any:
    """The batch sampler or the plan that a registered name gives."""
    name = config.need("name")
    maker = REGISTERED.entries[name]
    keys = {key: v for key, v in config.values.items() if key != "name" and str(key)[:1] != "_"}
    try:
        inspect.signature(maker).bind(dataset, **keys)
    except TypeError as error:
        raise InvalidTypeError(
            f"{config.path} does not suit {name}: {error}. Give it the keys that it takes."
        ) from None
    with _building_with(setting):
        made = maker(dataset, **copy.deepcopy(keys))  # PaddleClas's own pop from theirs
    if not isinstance(made, Plan) and not (hasattr(made, "__iter__") and hasattr(made, "__len__")):
        raise InvalidTypeError(
            f"{config.name('name')}={name!r} gave {checks.show(made)}. Return a plan, or a batch "
            "sampler with __iter__ and __len__."
        )
    own = getattr(made, "local_rank", None), getattr(made, "nranks", None)
    asked = setting.rank, setting.world_size
    if any(None not in pair and pair[0] != pair[1] for pair in zip(own, asked, strict=True)):
        raise InvalidValueError(
            f"{config.name('name')}={name!r} gave a sampler for rank {own[0]} of {own[1]}, and "
            f"this is rank {asked[0]} of {asked[1]}. Give it rank and num_replicas in its config."
        )
    return made


@contextlib.contextmanager
def _building_with(setting: Setting) -> Iterator[None]:
    token = _building.set(setting)
    try:
        yield
    finally:
        _building.reset(token)


class RankBatches(Plan):
    """A batch sampler as a source of a mix. Its batches are this rank's already.

    Each stands once for every rank, so that this rank's share of the mix has all of them. A mix
    needs passes of one length, so each is cut, or topped up from its start, to that of the first.
    """

    _stored_name = "RankBatches"

    def __init__(self, path: str, sampler: Any, size: int, batch_size: int, world: World) -> None:
        super().__init__(size, batch_size)
        self._path, self._sampler, self._ranks = path, sampler, world.size
        if len(sampler) > _LONGEST_PASS:
            raise InvalidValueError(
                f"{path} gave a sampler of {len(sampler)} batches, and a mix reads a whole pass at "
                "once. Return its plan instead."
            )
        self._length = len(self._batches(0))

    def num_batches(self, epoch: int = 0) -> int:
        return self._length * self._ranks

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        batches = self._batches(epoch)
        picked = batches[numbers // self._ranks % len(batches)]
        return Chunk(picked.ravel(), np.full(len(picked), picked.shape[1], dtype=np.int64))

    def settings(self) -> dict[str, Any]:
        return {"batch_sampler": type(self._sampler).__name__, "num_replicas": self._ranks}

    def _batches(self, epoch: int) -> Ints:
        return self.cached("batches", lambda: self._read(epoch), epoch)

    def _read(self, epoch: int) -> Ints:
        """A pass, less its short batches, which PaddleClas's mix throws away too."""
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(epoch)
        name = f"a batch from {self._path}"
        batches = [per_sample.integers(name, batch, self.size - 1) for batch in self._sampler]
        if (longest := max(map(len, batches), default=0)) != self.batch_size:
            raise InvalidValueError(
                f"{self._path} gave batches of up to {longest} samples, and its ratio asks for "
                f"{self.batch_size}. Make it follow its batch_size argument, or change ratio."
            )
        return np.stack([batch for batch in batches if len(batch) == longest])

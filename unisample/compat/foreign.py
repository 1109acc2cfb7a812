"""The caller's own sampler of single indices, as an order. Each epoch is read once, and kept."""

from __future__ import annotations

from collections.abc import Callable

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.compat.ordered import Order
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.plans.links import at_epoch, link_of
from unisample.protocols import SizedIterable


class ForeignOrder(Order):
    """What a sampler yields. `size` is None where no dataset is known."""

    _stored_name = "ForeignOrder"

    def __init__(
        self,
        name: str,
        sampler: SizedIterable[object],
        size: int | None,
        set_epoch: Callable[[int], None] | None = None,
    ) -> None:
        if not (hasattr(sampler, "__iter__") and hasattr(sampler, "__len__")):
            raise InvalidTypeError(
                f"{name} gave {checks.show(sampler)}, not a sampler. It needs __iter__ and __len__."
            )
        super().__init__(size or 0, len(sampler))
        self._name, self._sampler, self._set_epoch = name, sampler, set_epoch
        self._highest = checks.LARGEST if size is None else size - 1
        self.link = link_of(sampler)
        self._latest: tuple[int, Ints] | None = None

    def indices(self, epoch: int) -> Ints:
        if self._latest is None or self._latest[0] != epoch:
            indices = per_sample.integers(self._name, self._read(epoch), self._highest)
            if len(indices) != self.total:
                raise InvalidValueError(
                    f"{self._name} gave {len(indices)} indices in epoch {epoch}, and its len() was "
                    f"{self.total}. Make it give that many in every epoch."
                )
            self._latest = (epoch, indices)
        return self._latest[1]

    def evidence(self, epoch: int) -> Ints:
        return self.indices(epoch)

    def fits(self, length: int) -> bool:
        return self._highest in (checks.LARGEST, length - 1)

    def advice(self, world_size: int) -> str | None:
        if world_size == 1:
            return None
        return (
            f"The {world_size} ranks share out the order of a {type(self._sampler).__name__}, and "
            "overlap unless it is the same on each. Seed that sampler alike on all ranks."
        )

    def settings(self) -> dict[str, object]:
        return {**super().settings(), "order": type(self._sampler).__name__}

    def _read(self, epoch: int) -> list[object]:
        if self.link is None and self._set_epoch is None:
            return list(self._sampler)
        with at_epoch(self._sampler, epoch, self.link):
            return list(self._sampler)

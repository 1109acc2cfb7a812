"""All that torch's data API needs to know of a backend."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from unisample.backends.protocol import Backend
from unisample.loading.collate import collate
from unisample.loading.collator import Tensors
from unisample.loading.structure import map_arrays
from unisample.protocols import Array, Collate
from unisample.workers.job import WorkerHooks
from unisample.world import World, look_around


class Framework:
    """By default it is NumPy's. A built-in backend has a subclass.

    Args:
        backend: gives the default collation and the process group.
        to_tensor: makes the framework's tensor of an array, in the training process.
        start_method: how workers start where a loader does not say.

    Attributes:
        names: the API as this backend's module has it. `export` fills it in.
    """

    # For a name, the framework's class that ours inherits from, or that takes its place.
    bases: ClassVar[Mapping[str, type]] = {}
    own: ClassVar[Mapping[str, type]] = {}
    hooks: Callable[[], WorkerHooks] = WorkerHooks

    def __init__(
        self,
        backend: Backend | None = None,
        to_tensor: Callable[[Array], object] | None = None,
        start_method: str | None = None,
    ) -> None:
        self.backend, self.start_method, self._to_tensor = backend, start_method, to_tensor
        self.collate: Collate = collate if backend is None else backend.collate
        self.tensors: Tensors = getattr(backend, "tensors", Tensors("numpy"))
        self.names: dict[str, Any] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return getattr, (self.names["DataLoader"], "_framework")

    def find_world(self) -> World | None:
        """The rank, by the framework's own process group and launcher first."""
        own = None if self.backend is None else self.backend.process_group
        return look_around(own, self.tensors.framework)

    def finish(self, batch: object, *, is_ours: bool = False) -> object:
        """The batch as the loop gets it. `is_ours` says that nothing else uses its arrays."""
        to_tensor = self._to_tensor
        if to_tensor is None:
            return batch
        return map_arrays(batch, to_tensor if is_ours else lambda array: to_tensor(array.copy()))

    def global_generator(self) -> Any:
        """torch's. No other framework has one that gives torch's orders."""

    def draw_seed(self) -> int:
        """Without that, a seed that follows the script's."""
        return int(np.random.randint(2**63, dtype=np.int64))

    def scripts_seed(self) -> int | None:
        """The seed that the script last gave the framework, if that is known."""
        return None

    def check_unseeded_split(self) -> None:
        """Refuse a split by the script's seed, if the ranks' seeds are known to differ."""

    def released_orders(self, _sampler: object, _epoch: int) -> Iterator[list[Any]] | None:
        """The orders that a sampler may have had in an earlier release, if not torch's."""
        return None

    def rows(self, tensor: object) -> object:
        """A tensor, or an array of its memory if that has the rows which `row` gives."""
        return tensor

    def row(self, tensor: Any, index: object) -> object:
        """A tensor at an index."""
        return tensor[index]


class OnFramework:
    """A class of the API. Each backend's subclass of it has that backend's `Framework`."""

    _framework: ClassVar[Framework] = Framework()

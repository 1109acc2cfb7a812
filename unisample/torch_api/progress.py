"""How far a `DataLoader`'s loop has come, and finding that place again after a restart.

A sampler has an order only by being iterated. So a state holds what its generators were as the loop
began, and the sampler is run again up to the place, without reading a sample.
"""

from __future__ import annotations

import base64
import collections
import dataclasses
import json
import random
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

from unisample import checks
from unisample.data.global_generators import saved_state
from unisample.errors import StateError
from unisample.loading.feed import closing
from unisample.protocols import SavedState, State
from unisample.sampling.iterator import NoBatch
from unisample.sampling.state import whole_number

FORMAT = 1
_AS_SAVED = "Pass what a DataLoader's state_dict() returned, whole."
# The state of each of a loader's generators.
States = list[Any]


@dataclasses.dataclass
class Progress:
    """One loop. The last six attributes are filled in only as it is saved.

    Attributes:
        number: how many loops had begun, with this one.
        seed: that of the first worker, if there are any.
        epoch: the sampler's, if it has one.
        starts: the generators before `iter` of the sampler, and before its first `next`.
        taken: the batches that the sampler has given. Workers are ahead of the loop.
        delivered: the batches that the loop has had.
        finished: whether the loop has run to its end.
        is_spent: whether nothing is left of it, which may be known one `next` sooner.
        keys: a digest of the latest keys taken, which shows whether the sampler repeats.
        now: the generators at the save.
        epoch_now: the sampler's epoch at the save. Some count their own.
        settings: what must be the same in a loader that goes on from here.
        rank: the rank that saved it.
    """

    number: int = 0
    seed: int | None = None
    epoch: int | None = None
    starts: list[States] = dataclasses.field(default_factory=list)
    taken: int = 0
    delivered: int = 0
    finished: bool = True
    is_spent: bool = True
    keys: int = 0
    now: States = dataclasses.field(default_factory=list)
    epoch_now: int | None = None
    settings: dict[str, object] = dataclasses.field(default_factory=dict)
    rank: int = 0

    def __post_init__(self) -> None:
        self._latest: collections.deque[object] = collections.deque(maxlen=16)

    def take(self, tasks: Iterator[object], states: Callable[[], States]) -> Iterator[object]:
        """The sampler's batches of keys, counted."""
        self.starts.append(states())
        for task in tasks:
            self.taken += 1
            self._latest.append(task)
            yield task

    def deliver(self, results: Iterable[object]) -> Generator[object, None, None]:
        """The batches, counted. One that fails counts only once the loop goes on."""
        with closing(results) as running:
            for result in running:
                has_failed = type(result) is NoBatch
                self.delivered += not has_failed
                yield result
                self.delivered += has_failed
        self.finished = True

    def digest(self) -> int:
        """Of the latest keys. One that is no plain value counts as its type."""
        return zlib.crc32(json.dumps([*self._latest], default=_plain, skipkeys=True).encode())

    def as_state(self) -> State:
        """A flat JSON object, which any checkpoint can hold. Compressed text shows any damage."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        text = json.dumps(fields, default=in_json).encode()
        return {"DataLoader": FORMAT, "loop": base64.b64encode(zlib.compress(text)).decode()}

    @classmethod
    def of_state(cls, state: SavedState) -> Progress:
        """The inverse of `as_state`."""
        if not isinstance(state, Mapping) or "DataLoader" not in state:
            raise StateError(f"The state {checks.show(state)} is not a DataLoader's. {_AS_SAVED}")
        if (version := whole_number("DataLoader", state["DataLoader"], 1)) > FORMAT:
            raise StateError(
                f"The state has format {version}, and this unisample's DataLoader reads up to "
                f"format {FORMAT}. Upgrade unisample."
            )
        try:
            return cls(**json.loads(zlib.decompress(base64.b64decode(str(state["loop"])))))
        except (KeyError, TypeError, ValueError, zlib.error):
            raise StateError(f"The state is damaged. {_AS_SAVED}") from None

    def check_settings(self, own: Mapping[str, object]) -> None:
        """Refuse a loader that differs from the one that saved this."""
        for name, value in self.settings.items():
            if own.get(name) != value:
                raise StateError(
                    f"The state is from another loader: {name} is {checks.show(value)} there and "
                    f"{checks.show(own.get(name))} here. Build the loader as it was, or leave the "
                    "state out. A state of us.loader can go on with other ranks and workers."
                )


def states_of(generators: Sequence[Any]) -> States:
    """Each with the seed that it started from, or None if it does not tell."""
    return [(seed_of(generator), saved_state(generator)[1]) for generator in generators]


def seed_of(generator: Any) -> int | None:
    """The seed of a generator of torch's or ours."""
    return int(generator.initial_seed()) if hasattr(generator, "initial_seed") else None


def put_state(generator: Any, state: Any) -> None:
    """Set a generator's state, also from its form in JSON."""
    put, _ = saved_state(generator)
    if isinstance(generator, random.Random):
        state = state[0], tuple(state[1]), state[2]
    elif isinstance(state, str):
        state = generator.get_state().new_tensor(list(bytes.fromhex(state)))
    put(state)


def in_json(state: Any) -> object:
    """A tensor or an array in a generator's state. torch's is thousands of bytes."""
    return state.numpy().tobytes().hex() if hasattr(state, "new_tensor") else state.tolist()


def _plain(value: Any) -> object:
    return value.tolist() if hasattr(value, "tolist") else type(value).__name__

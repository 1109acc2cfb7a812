"""`MultiDataProvider`: several streams in whole-number ratios."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np

from unisample import api, checks
from unisample.backends.discovery import load_backend
from unisample.compat.config import Registry, Section
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.order import hashing
from unisample.order.permutation import shuffled
from unisample.plans.mixing.source import Source
from unisample.protocols import Collate, Dataset
from unisample.streams.ending import is_factory
from unisample.streams.mix import StreamMix
from unisample.streams.shard import Shard

_PROVIDERS = Registry("register_provider")
_KEYS = ("provider", "data_ratio", "is_main_data", "args")


def register_provider(provider: object = None, key: str | None = None) -> Any:
    """Let configs name a provider. As a decorator it takes the name of the class or function.

    A class is made once for each config that names it, and a function is called for each pass.
    Both get the config's `args` as keywords.
    """
    return _PROVIDERS.register(provider, key)


@dataclass(frozen=True)
class Part:
    """One provider's samples in a batch. Its `len` is their number.

    Attributes:
        data_id: the provider's number.
        size: how many samples it gave.
        data: those samples, collated; None if there are none.
    """

    data_id: int
    size: int
    data: Any

    def __len__(self) -> int:
        return self.size


class MultiDataProvider:
    """Yields batches, each a list with a `Part` for every provider. Each loop is one pass.

    `reset()` and `shuffle()` call those methods on every provider that has them. A list is shuffled
    without being changed.

    Args:
        sub_data_configs: for each provider, a dict with `provider` (a stream, a function that
            returns one, or a registered name), an integer `data_ratio`, `is_main_data`, and
            optionally `args`.
        batch_size: samples in a batch, over all providers.
        for_test: read every provider once, unless its `data_ratio` is 0. Otherwise a pass ends when
            a main provider runs out, and the others start again as often as needed.
        collate_fn: turns a provider's samples into its part's `data`.
        seed: picks the orders of `shuffle`.
        backend: whose tensors the parts hold.

    >>> provider = MultiDataProvider(
    ...     [
    ...         {"provider": [1, 2, 3, 4], "data_ratio": 2, "is_main_data": True},
    ...         {"provider": [9], "data_ratio": 1, "is_main_data": False},
    ...     ],
    ...     batch_size=3,
    ... )
    >>> [[part.data.tolist() for part in batch] for batch in provider]
    [[[1, 2], [9]], [[3, 4], [9]]]
    """

    def __init__(
        self,
        sub_data_configs: Sequence[Mapping[str, object]],
        batch_size: int,
        for_test: bool = False,
        *,
        collate_fn: Collate | None = None,
        seed: int = 0,
        backend: str | None = "numpy",
    ) -> None:
        self.batch_size = checks.integer("batch_size", batch_size, 1)
        self.for_test = checks.flag("for_test", for_test)
        checks.optional_function("collate_fn", collate_fn)
        self._collate = functools.partial(_counted, collate_fn or load_backend(backend).collate)
        self._backend, self._sources = backend, []
        for number, config in enumerate(checks.items("sub_data_configs", sub_data_configs)):
            section = Section(f"sub_data_configs[{number}]", config).only(_KEYS)
            is_main = section.flag("is_main_data")
            ratio = section.integer("data_ratio", minimum=int(is_main))
            key = hashing.key(checks.seed(seed), "source", number)
            stream = _Provider(section, key, may_be_empty=self.for_test)
            self._sources.append(Source(stream, ratio, main=is_main, name=section.path))
        if not any(source.main for source in self._sources):
            raise InvalidValueError(
                "No provider in sub_data_configs has is_main_data=True, so a pass would never end. "
                "Make at least one of them main."
            )
        self._begin()

    def reset(self) -> None:
        """Take every provider back to its start, and call `reset()` on those that have it."""
        for source in self._sources:
            source.data.reset()
        self._begin()

    def shuffle(self) -> None:
        """Call `shuffle()` on providers that have it. Lists get a new order at their next start."""
        for source in self._sources:
            source.data.shuffle()

    def __iter__(self) -> Iterator[list[Part]]:
        for parts in self._loader:
            yield [Part(number, *(part or (0, None))) for number, part in enumerate(parts)]

    def _begin(self) -> None:
        mix = StreamMix(
            self._sources, self.batch_size, until="each_once" if self.for_test else "main"
        )
        for stream in mix.setup.streams:
            # As in the original, a provider draws from the caller's generators, and is read once.
            stream.seeds = stream.is_traced = False
        self._loader = api.loader(
            mix, backend=self._backend, world_size=1, sources="parts", collate_fn=self._collate
        )


def _counted(collate: Collate, samples: list[object]) -> list[object]:
    return [len(samples), collate(samples)]


class _Provider:
    """Any kind of provider, as something that starts again each time it is iterated."""

    def __init__(self, section: Section, key: int, may_be_empty: bool) -> None:
        self._name, self._key, self._may_be_empty = section.name("provider"), key, may_be_empty
        self._started, self._passes, self._shuffles = False, 0, 0
        data, args = section.need("provider"), section.section("args")
        if isinstance(data, str):
            data = _PROVIDERS.find(self._name, data)
        self._args, self._takes_shard = args.values, False
        if isinstance(data, type):
            _check_args(data, args)
            data, self._args = data(**args.values), {}
        elif callable(data) and is_factory(data):
            # A function that needs one more argument is a `StreamMix`'s, which takes a shard.
            self._takes_shard = not _accepts(data, args.values)
            _check_args(data, args, *[None] * self._takes_shard)
        elif args.values:
            raise InvalidValueError(
                f"{args.path} is for a class or a function, and the provider is neither. "
                "Leave it out."
            )
        self._data = data if is_factory(data) else self._stream(data)

    def reset(self) -> None:
        if (reset := self._method("reset")) is not None:
            reset()
            self._started = False

    def shuffle(self) -> None:
        self._shuffles += 1
        if (shuffle := self._method("shuffle")) is not None:
            result = shuffle()
            if isinstance(result, type(self._data)):  # some return a shuffled copy
                self._data = result
        elif not (self._takes_shard or _is_indexed(self._data)):
            raise InvalidValueError(
                f"{self._name} can't be shuffled. Give it a shuffle() method, or pass a list."
            )

    def __iter__(self) -> Iterator[object]:
        # Its owner may have used it up beforehand.
        may_be_used_up = self._passes == 0 and self._method("reset") is not None
        samples = self._next_pass()
        if self._may_be_empty:
            return samples
        first = list(itertools.islice(samples, 1))
        if first:
            return itertools.chain(first, samples)
        if may_be_used_up:
            return iter(self)
        raise InvalidValueError(
            f"{self._name} is empty at the start of a pass, so it can't fill its part of a batch. "
            "Make it give at least one sample each time, or leave it out."
        )

    def _next_pass(self) -> Iterator[object]:
        if self._started:
            self.reset()
        data = self._data
        if self._started and isinstance(data, Iterator):
            raise InvalidValueError(
                f"{self._name} is a one-shot iterator, and would have to start again. Give it a "
                "reset() method, or pass a function that makes it."
            )
        self._started, self._passes = True, self._passes + 1
        key = hashing.extend(self._key, self._shuffles)
        if callable(data) and is_factory(data):
            shard = [Shard(0, 1, 0, self._passes - 1, key >> 33)] if self._takes_shard else []
            return iter(self._stream(data(*shard, **self._args)))
        if _is_indexed(data) and self._shuffles and self._method("shuffle") is None:
            return map(data.__getitem__, shuffled(checks.length(data), key).tolist())
        if _is_indexed(data) and not isinstance(data, Iterable):
            return map(data.__getitem__, range(checks.length(data)))
        return iter(self._stream(data))

    def _method(self, name: str) -> Callable[[], object] | None:
        method = getattr(self._data, name, None)
        return method if callable(method) else None

    def _stream(self, data: object) -> Iterable[object]:
        if not _is_stream(data):
            raise InvalidTypeError(
                f"{self._name} gives {checks.show(data)}, which is not a stream. Pass an iterable "
                "of samples, a function that returns one, or a registered name."
            )
        return data


def _is_stream(data: object) -> TypeGuard[Iterable[object]]:
    is_iterable = isinstance(data, Iterable) or hasattr(data, "__getitem__")
    return is_iterable and not isinstance(data, (str, bytes, Mapping, np.integer))


def _is_indexed(data: object) -> TypeGuard[Dataset[object]]:
    # The frameworks' iterable datasets have a __getitem__ that only raises.
    only_raises = any(base.__name__ == "IterableDataset" for base in type(data).__mro__)
    return hasattr(data, "__getitem__") and hasattr(data, "__len__") and not only_raises


def _check_args(provider: Callable[..., object], args: Section, *positional: object) -> None:
    if not _accepts(provider, args.values, *positional):
        raise InvalidTypeError(
            f"{args.path}={checks.show(args.values)} does not fit the provider's parameters "
            f"{inspect.signature(provider)}. Give a value for each, by name."
        )


def _accepts(
    function: Callable[..., object], keywords: Mapping[str, object], *positional: object
) -> bool:
    try:
        inspect.signature(function).bind(*positional, **keywords)
    except TypeError:
        return False
    except ValueError:  # some built-in callables don't tell
        return True
    return True

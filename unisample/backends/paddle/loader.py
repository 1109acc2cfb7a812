"""A feed as a `paddle.io.DataLoader`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import paddle

from unisample import checks
from unisample.backends import native
from unisample.backends.options import PaddleOptions, names_of
from unisample.backends.paddle.sampler import BatchSampler
from unisample.backends.paddle.tensors import copied_tensor, shared_tensor
from unisample.backends.paddle.workers import PaddleCrew
from unisample.errors import InvalidValueError
from unisample.loading import loader
from unisample.loading.collate import collate, map_arrays
from unisample.loading.feed import Feed
from unisample.sampling.sampler import Sampler

OPTIONS = tuple(
    name
    for name in names_of(PaddleOptions)
    if name in inspect.signature(paddle.io.DataLoader).parameters
)


class Loader(loader.Loader, paddle.io.DataLoader):
    """Runs a feed on Paddle's own workers, or right here: Paddle's thread hangs on an exception."""

    def __init__(self, feed: Feed, **options: Any) -> None:
        options = _checked(options, feed.num_workers)
        # The base class would refuse a batch sampler for a dataset that is also iterable.
        super().__init__(
            (),
            batch_sampler=[],
            collate_fn=feed.collate_fn,
            num_workers=feed.num_workers,
            **options,
        )
        self.dataset, self.core = feed.dataset, feed.sampler
        self.batch_sampler = (
            BatchSampler(feed.sampler, feed.dataset) if isinstance(feed.sampler, Sampler) else None
        )
        self._is_placed, self._crews = "places" in options, native.Crews()
        self._feed = feed

    def __iter__(self) -> Any:
        if not paddle.in_dynamic_mode():
            raise InvalidValueError(
                "us.loader gives tensors, which needs dynamic mode. With a static graph, pass "
                "us.batch_sampler(plan) to paddle.io.DataLoader."
            )
        # The caller's collate_fn may return an array that it, or the dataset, still holds.
        is_ours, place = self.collate_fn is collate, self.places[0]
        is_shared = is_ours and not self.num_workers and place.is_cpu_place()
        tensor = shared_tensor if is_shared else functools.partial(copied_tensor, place)
        convert = functools.partial(map_arrays, function=tensor)
        workers = self._answers if self.num_workers else None
        if self._is_placed and not (is_ours and place.is_cpu_place()):
            return self._feed.loop(workers, lambda batch: self._move(convert(batch)))
        return self._feed.loop(workers, convert)

    def close(self) -> None:
        self._crews.close()

    def __setattr__(self, name: str, value: Any) -> None:
        if "_feed" in vars(self):
            native.refuse_change(self, name, value)
        super().__setattr__(name, value)

    def _answers(self, tasks: Iterable[Any]) -> Iterator[Any]:
        start = functools.partial(PaddleCrew, self._feed, self)
        return self._crews.map(start, self._persistent_workers, tasks)

    def _move(self, batch: Any) -> Any:
        place = self.places[0]

        def move(value: Any) -> Any:
            stays = not isinstance(value, paddle.Tensor) or value.place._equals(place)
            return value if stays else paddle.to_tensor(value, place=place)

        return paddle.utils.map_structure(move, batch)


def _checked(options: Mapping[str, Any], num_workers: int) -> dict[str, Any]:
    flags = ("return_list", "use_buffer_reader", "use_shared_memory")
    plain = native.check_worker_options(options, *flags)
    if not plain.get("return_list", True):
        raise InvalidValueError(
            "return_list=False is for static graphs. Leave it out, or pass us.batch_sampler(plan) "
            "to paddle.io.DataLoader."
        )
    if "reader_buffer_size" in plain:
        size = checks.integer("reader_buffer_size", plain["reader_buffer_size"], 1)
        plain["reader_buffer_size"] = size
    for name in ("use_buffer_reader", "reader_buffer_size"):
        if plain.get(name) and not num_workers:
            raise InvalidValueError(
                f"{name}={plain[name]} is for workers: without them nothing is read ahead. "
                "Pass num_workers above 0 with it."
            )
    if (places := plain.pop("places", None)) is not None:
        plain["places"] = _place(places)
    return plain


def _place(places: Any) -> Any:
    try:
        (place,) = paddle.io.DataLoader((), places=places, batch_sampler=[]).places
    except (ValueError, TypeError, RuntimeError, AssertionError) as error:
        raise InvalidValueError(
            f"places={checks.show(places)} is not one place that this Paddle has. Pass one such as "
            '"cpu" or "gpu:0"; for several devices, launch a process for each.'
        ) from error
    return place

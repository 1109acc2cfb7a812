"""One source of a mix, and the check of a list of them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from numbers import Number
from typing import Any, Literal, SupportsFloat

import numpy as np

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.plans.blocks import Blocks, flag_or_blocks
from unisample.plans.plan import Plan

# The arguments that only a stream can use, with their defaults.
FOR_STREAMS = {"resume": "exact", "check_order": True, "set_epoch": True}
_SHOWN = ("weight", "plan", "main", "name", "shuffle", *FOR_STREAMS)


class Source:
    """A dataset's part in a `Mix` or a `StreamMix`.

    Args:
        data: for a `Mix`, a size or anything with `__len__`; for a `StreamMix`, a stream.
        weight: any number of at least 0. Only the proportions between weights matter. A source of
            weight 0 is never drawn, and never waited for.
        plan: draws this source, with the mix's seed hashed in; one of its epochs is one pass. Under
            `by="sample"`, a plan of whole batches such as `PK` needs a share of exactly one of its
            batches, and then all batches are full. `Buckets` needs `by="batch"`, and `MultiScale`
            can't be a source.
        main: whether the epoch ends when this source is used up.
        name: for reports and errors.
        shuffle: whether each pass has a random order; or `Blocks`, for one that keeps few
            blocks of storage open. None follows the mix.
        resume: for a stream with `state_dict`. "exact" reads 32 to about 8,000 items again to check
            that state, and the whole pass if it forgets something, such as a shuffle buffer.
            "quick" trusts it: what it forgets is lost, and other items may come twice.
        check_order: for a stream, whether its readings in different workers, ranks and runs are
            compared. A string is the name of the field that tells a stream's items apart, where
            other fields may differ between readings. Turn it off if no field does. The field is a
            key, an attribute, or a place in a tuple, such as "0". With False, a source that is read
            again loses items unless its order repeats.
        set_epoch: for a stream with that method, whether the mix tells a copy of it each pass. It
            gets the epoch, or the number of the pass if it carries on, and 100,000 more for each
            new start inside an epoch. WebDataset's `detshuffle` is told too, and so is a shuffled
            Hugging Face stream with no `skip` or `take` after that.

    A stream's randomness:
        It belongs to the pass, and comes from `set_epoch`, `Shard.seed` or one of these:

        - The global generators of `random`, NumPy, torch and Paddle. They hold the pass's own
          states while the source is read, unless that is in a thread. All parts of a callable draw
          the same numbers, unless that would make their items the same.
        - A generator of Python's, NumPy's or torch's that an iterable keeps. The first pass reads
          it as it is, and each later one seeds it anew. It is found through attributes, lists,
          tuples and dicts; in one of over 256 entries, only if one of about 16 spread over it holds
          a generator.

        A source is read on a copy if it has `set_epoch` or `state_dict`, keeps a generator, is an
        iterator, or shuffles a list of its own in place. So what it notes on itself is gone at its
        next pass. It is not told that it runs in a worker, and must not split itself by rank. An
        iterator that can't rewind works only without `parts` and workers, for one pass.

    A Hugging Face stream in parts:
        Each file goes through `map` and `filter` alone, so a batched `map` never joins rows of two
        files. The shuffle comes last, in windows of its `buffer_size`. A stream with `skip` or
        `take`, or with fewer files than parts, is read whole by each part, with a warning.

    How readings are compared:
        By a digest of a pass's first 64 items and of every eighth after them, at four points each
        time that the count doubles, and at its end. From the ninth pass on, only those whose number
        is a power of two are compared. Items that can't be looked into count as equal. Lists are
        compared only between ranks, by their length and 64 items.

        Ranks are compared through the store of torch's or Paddle's process group, or else if a
        launcher has started them on one Linux machine. Their loops are matched by their order, so a
        rank that alone loops over a mix should pass `world_size=1`.
    """

    _is_made = False

    def __init__(
        self,
        data: Any,  # a size, a dataset or a stream, which only the mix can judge
        weight: SupportsFloat | None = None,
        *,
        plan: Plan | None = None,
        main: bool = False,
        name: str | None = None,
        shuffle: bool | Blocks | None = None,
        resume: Literal["exact", "quick"] = "exact",
        check_order: bool | str = True,
        set_epoch: bool = True,
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise InvalidTypeError(f"name={checks.show(name)} is not a string. Pass one, or None.")
        if plan is not None and not isinstance(plan, Plan):
            raise InvalidTypeError(
                f"plan={checks.show(plan)} is not a plan. Pass one such as PK(...), or None."
            )
        if plan is not None and shuffle is not None:
            raise InvalidValueError(
                f"shuffle={shuffle} came with a plan, which has its own order. Leave shuffle out."
            )
        for link in plan._links if plan else ():
            link.is_in_mix = True
        self.data = data
        self.weight: SupportsFloat | None = (
            None if weight is None else checks.weight("weight", weight)
        )
        self.plan = plan
        self.main = checks.flag("main", main)
        self.name = name
        self.shuffle = None if shuffle is None else flag_or_blocks(shuffle)
        self.resume: Literal["exact", "quick"] = checks.choice("resume", resume, ("exact", "quick"))
        self.check_order = _flag_or_field(check_order)
        self.set_epoch = checks.flag("set_epoch", set_epoch)
        if self.main and weight == 0:
            raise InvalidValueError(
                "A source with weight=0 is never drawn, so it can't be main. "
                "Give it a positive weight, or pass main=False."
            )
        self._is_made = True

    def __setattr__(self, name: str, value: object) -> None:
        if self._is_made:
            raise InvalidTypeError(f"A Source can't be changed. Make a new one with that {name}.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        given = {name: getattr(self, name) for name in _SHOWN}
        arguments = "".join(
            f", {name}={value!r}" for name, value in given.items() if value != FOR_STREAMS.get(name)
        )
        return f"Source({checks.show(self.data)}{arguments})"


def check_sources(sources: Iterable[object]) -> tuple[Source, ...]:
    """The sources, with anything that is not a `Source` wrapped in one."""
    listed = checks.items("sources", sources)
    if not listed:
        raise InvalidValueError("sources=[] is empty. Pass at least one Source.")
    for number, source in enumerate(listed):
        _check_bare(f"sources[{number}]", source)
    return tuple(source if isinstance(source, Source) else Source(source) for source in listed)


def _check_bare(name: str, source: object) -> None:
    """A dataset and its weight in a pair would pass for a dataset of two samples."""
    if isinstance(source, Mapping):
        looks_like_arguments = "weight" in source
    elif isinstance(source, (tuple, list)) and len(source) in (2, 3):
        is_word = [isinstance(item, (Number, str)) for item in source]
        is_data = [hasattr(item, "__getitem__") or isinstance(item, Iterable) for item in source]
        has_data = any(data and not word for data, word in zip(is_data, is_word, strict=True))
        looks_like_arguments = any(is_word) and has_data
        if type(source) is tuple and all(is_word) and checks.is_integer(source[0]):
            warn(
                f"{name}={checks.show(source)} counts as a dataset of {len(source)} samples. For a "
                f"size and its weight write Source({source[0]}, {source[1]!r}); for a dataset, "
                "pass a list."
            )
    else:
        return
    if looks_like_arguments:
        weights = [item for item in source if isinstance(item, Number)]
        raise InvalidTypeError(
            f"{name} is a {type(source).__name__}, and would count as a dataset of {len(source)} "
            f"samples. Write a dataset and its weight as Source(photos, {[*weights, 3][0]})."
        )


def _flag_or_field(check_order: object) -> bool | str:
    if isinstance(check_order, (bool, np.bool_)):
        return bool(check_order)
    way_out = "Pass True, False, or the name of the field that tells the items apart."
    if not isinstance(check_order, str):
        raise InvalidTypeError(
            f"check_order={checks.show(check_order)} is neither a bool nor a string. {way_out}"
        )
    if not check_order:
        raise InvalidValueError(f"check_order='' names no field. {way_out}")
    return check_order

"""Several streams in given proportions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from unisample import checks
from unisample.errors import InvalidValueError
from unisample.order import hashing
from unisample.plans.blocks import Blocks
from unisample.plans.mixing.source import Source, check_sources
from unisample.plans.mixing.spec import MixSpec, Rule
from unisample.sampling.resumable import HasState
from unisample.sampling.steps import Tail
from unisample.streams.sampler import StreamSampler
from unisample.streams.setup import Setup
from unisample.streams.stream import Stream
from unisample.streams.worker import StreamBatch

# A state has room for each.
_MOST_PARTS = 2**16


class StreamMix(HasState):
    """`Mix` for sources of unknown length. Over lists it gives what `Mix(shuffle=False)` gives.

    Iterated as it is, it yields every batch of an epoch as a `StreamBatch`. Pass it to `loader`
    for ranks, workers and collation.

    No item goes to two ranks unless you ask for that, so ranks may take unequal steps. That is an
    error, unless `until="each_once"` or `tail="exact"` says that it is meant. `drop_last=True` or
    `tail="pad"` evens them; with parts, they need a number as `until`.

    A single state loads too, and the parts that it has no place for are read again. What is read
    again is compared with the state, and a difference is a `StateError`. Under "drop", a state from
    inside the last step may give one more step on fewer ranks.

    An exception from a source ends the loop, and a state then resumes with the failed batch.
    `set_epoch` to a far epoch reads the epochs between.

    A `StopIteration` from inside a source is an error too, unless the source's own loop over a
    `map` has swallowed it.

    Args:
        sources: a `Source` with a weight for each stream. Its data is anything that can be iterated
            again, or a callable that takes a `Shard` and returns an iterable.
        batch_size: samples in a batch, on each rank.
        until: as for `Mix`. A named rule holds for each part. Once a part has ended, only the list
            of all ranks' states resumes on another number of ranks.
        drop_last: whether to leave out a short last batch.
        seed: what the sources' randomness, `Shard.seed` and the workers' seeds come from.
        parts: how many parts the sources are split into, whatever the ranks and workers. Batch `g`
            is from part `g % parts`, so the batches depend on neither, and a state loads on any.
            Each item is read once if ranks times workers divides it, and it the number of files.
            Without it, a mix that has a callable is split into ranks times workers parts, and
            resumes only on the same. In a mix of iterables alone, each worker then reads everything
            and keeps its own batches; one state loads on any ranks, workers and batch size.

    >>> mix = StreamMix([Source(["a", "b", "c", "d"], 2, main=True), Source(["x"], 1)], 3)
    >>> [batch.parts for batch in mix]
    [[['a', 'b'], ['x']], [['c', 'd'], ['x']]]
    """

    core: StreamSampler

    def __init__(
        self,
        sources: Iterable[Source],
        batch_size: int,
        *,
        until: Rule | float | None = None,
        drop_last: bool = False,
        seed: int | None = None,
        parts: int | None = None,
    ) -> None:
        self.sources = check_sources(sources)
        self.batch_size = checks.integer("batch_size", batch_size, 1)
        self.drop_last = checks.flag("drop_last", drop_last)
        self.seed, self._has_own_seed = checks.optional_seed(seed), seed is not None
        self.parts = None if parts is None else checks.integer("parts", parts, 1, _MOST_PARTS)
        spec = MixSpec(self.sources, until)
        self.until, self.weights = spec.until, spec.weights
        streams = []
        for number, source in enumerate(self.sources):
            label = spec.label(number)
            if isinstance(source.shuffle, Blocks):
                raise InvalidValueError(
                    f"StreamMix {label} has shuffle={source.shuffle}, which needs indices, and a "
                    "stream has none. Use Mix, with a dataset that is read by index."
                )
            if source.plan is not None or source.shuffle:
                raise InvalidValueError(
                    f"StreamMix {label} has a plan or shuffle=True, but a stream is read in its "
                    "own order. Pass a callable that shuffles by its Shard's seed, or use Mix."
                )
            key = hashing.key(self.seed, "source", number)
            streams.append(Stream(source, label, key, spec.carries[number], self.parts))
        self.setup = Setup(spec, streams, self.batch_size, self.drop_last, self.seed, self.parts)
        tail: Tail = "drop" if self.drop_last else "exact"
        self.core = StreamSampler(self.setup, rank=0, world_size=1, tail=tail)

    @property
    def dataset(self) -> StreamMix:
        """The mix itself, so that `loader(mix.dataset, mix)` reads as it does for `Mix`."""
        return self

    def __iter__(self) -> Iterator[StreamBatch]:
        answer = self.core.worker.answer
        batches = self.core.deliver(lambda tasks: (answer(task) for task in tasks))
        return self.core.iterator(batches)

    def _with_seed(self, seed: int) -> StreamMix:
        """The same mix with another seed, at its start."""
        return StreamMix(
            self.sources,
            self.batch_size,
            until=self.until,
            drop_last=self.drop_last,
            seed=seed,
            parts=self.parts,
        )

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        shares = [round(weight / sum(self.weights), 4) for weight in self.weights]
        return (
            f"StreamMix(shares={checks.show(shares)}, batch_size={self.batch_size}, "
            f"until={self.until!r}, drop_last={self.drop_last}, seed={self.seed}"
            + (")" if self.parts is None else f", parts={self.parts})")
        )

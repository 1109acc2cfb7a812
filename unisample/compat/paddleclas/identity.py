"""The samplers whose batches hold `k` samples of each of `p` labels, as re-identification needs."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence, Sized

import numpy as np

from unisample import checks
from unisample.checks import Floats, Ints
from unisample.compat.paddle.samplers import BatchSampler, DistributedBatchSampler
from unisample.compat.paddleclas.base import ClasSampler, Options, literal
from unisample.compat.ranks import RankPlan, ReplanningSampler
from unisample.data.labels import Labels, number_labels
from unisample.data.views import Concat, Subset
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.order.indexing import stable_order
from unisample.plans.chunk import Chunk
from unisample.plans.mix import Mix
from unisample.plans.mixing.source import Source
from unisample.plans.pk import PK
from unisample.plans.plan import Plan, count_batches
from unisample.protocols import SavedState, State
from unisample.sampling.state import read_state, whole_number, write_state
from unisample.sampling.steps import Tail
from unisample.world import World

# The samples in an epoch that no run reaches the end of.
_ENDLESS = 10**12
# The key in a saved state for the number of rounds.
_ROUNDS = "rounds"


class PKSampler(ClasSampler, DistributedBatchSampler):
    """Batches of `sample_per_id` samples for each of a few of `dataset.labels`.

    `sample_method` weighs a label by its size ("sample_avg_prob") or not ("id_avg_prob"), and
    `ratio` multiplies the weights in each inclusive range of `id_list`. `id_ratio` is another name
    for `ratio`, which in a `MixSampler`'s configs is the source's share.

    Batches are full and random whatever `shuffle` says. With `drop_last`, an epoch has one step
    fewer than the original's where fewer samples than ranks are missing for another.
    """

    # What the original draws by. Here only a subclass's own `__iter__` could read them.
    _fixed = (*ClasSampler._fixed, "label_dict", "label_list", "prob_list")

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        sample_per_id: int,
        shuffle: bool = True,
        drop_last: bool = True,
        id_list: Sequence[int] | None = None,
        ratio: Sequence[float] | None = None,
        sample_method: str = "sample_avg_prob",
        *,
        id_ratio: Sequence[float] | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        backend: str | None = None,
    ) -> None:
        options = Options(seed, rank, world_size, backend).completed()
        checks.flag("shuffle", shuffle)
        tail = _tail(drop_last)
        labels, p, k = _labels_p_and_k(dataset, batch_size, "sample_per_id", sample_per_id)
        method = checks.choice("sample_method", sample_method, ("sample_avg_prob", "id_avg_prob"))
        weights = _range_factors(len(labels.names), id_list, ratio, id_ratio)
        if method == "sample_avg_prob":
            weights *= labels.sizes()
        plan = PK(
            labels.numbers,
            p,
            k,
            label_weights=dict(enumerate(weights.tolist())),
            num_batches=max(1, count_batches(len(labels.numbers), p * k, drop_last)),
            seed=options.seed,
        )
        self._draw(
            functools.partial(RankPlan, plan, tail=tail),
            options,
            dataset=dataset,
            sample_per_id=sample_per_id,
            id_list=id_list,
            ratio=ratio,
            id_ratio=id_ratio,
            sample_method=sample_method,
        )


def _range_factors(count: int, id_list: object, ratio: object, id_ratio: object) -> Floats:
    """What each label's weight is multiplied by: the ratio of the first range that holds it."""
    if ratio is not None and id_ratio is not None:
        raise InvalidValueError("id_ratio and ratio both give the ranges' weights. Leave one out.")
    name, given = ("ratio", ratio) if id_ratio is None else ("id_ratio", id_ratio)
    bounds = [] if id_list is None else checks.items("id_list", id_list)
    ratios = [] if given is None else checks.items(name, given)
    if len(bounds) != 2 * len(ratios):
        raise InvalidValueError(
            f"id_list has {len(bounds)} values and {name} has {len(ratios)}. "
            "Give a first and a last position for each ratio."
        )
    factors = np.ones(count)
    for at in reversed(range(len(ratios))):
        first = checks.integer(f"id_list[{2 * at}]", bounds[2 * at])
        last = checks.integer(f"id_list[{2 * at + 1}]", bounds[2 * at + 1], first)
        factors[first : last + 1] = checks.weight(f"{name}[{at}]", ratios[at])
        if first >= count:
            warn(
                f"id_list has the range {first} to {last}, and the dataset has {count} labels, so "
                "its ratio does nothing. Count labels from 0, in the order in which they appear."
            )
    return factors


class Rounds(Plan):
    """An epoch of `first`, and then the same epoch under other seeds, `count` in all.

    With fewer rounds an epoch is the start of one with more, so a position means the same in both.
    """

    _stored_name = "Rounds"

    def __init__(self, first: PK, count: int) -> None:
        super().__init__(first.size, first.batch_size, first.seed)
        self._rounds = [first, *map(first.reseeded, range(1, count))]
        self._length = first.num_batches()

    def num_batches(self, epoch: int = 0) -> int:
        return self._length * len(self._rounds)

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        rounds, within = np.divmod(numbers, self._length)
        starts = np.flatnonzero(np.diff(rounds, prepend=-1))
        runs = zip(rounds[starts].tolist(), np.split(within, starts[1:]), strict=True)
        return Chunk.joined([self._rounds[number].chunk(run, epoch) for number, run in runs])

    def substitutes(self, index: int, batch: Sequence[int], epoch: int) -> Iterable[int]:
        return self._rounds[0].substitutes(index, batch, epoch)

    def settings(self) -> dict[str, object]:
        return {**self._rounds[0].settings(), _ROUNDS: len(self._rounds)}

    def fingerprint(self, epoch: int, position: int) -> State:
        # Only from the first round's end on does a position depend on how many follow.
        rounds = {_ROUNDS: len(self._rounds)} if position >= self._length else {}
        return {**self._rounds[0].fingerprint(epoch, position), **rounds}


class _RoundsSampler(ReplanningSampler):
    """Loads a state from any number of rounds, and so from any number of ranks."""

    def load_state_dict(self, state: SavedState) -> None:
        super().load_state_dict(self._with_own_rounds(state))

    def _with_own_rounds(self, state: SavedState) -> SavedState:
        """A finished epoch stays finished. All else is left as it is, for the usual checks."""
        saved, (epoch, position) = read_state(state)
        position, end = whole_number("position", position), self.plan.num_batches(epoch)
        round_length = self.plan.fingerprint(epoch, 0)["num_batches"]
        saved_end = round_length * whole_number(_ROUNDS, saved.get(_ROUNDS, 1), 1)
        if position > saved_end:
            return state
        position = end if position == saved_end else min(position, end)
        own = self.plan.fingerprint(epoch, position)
        fingerprint = {key: value for key, value in saved.items() if key != _ROUNDS}
        if _ROUNDS in own:
            fingerprint[_ROUNDS] = own[_ROUNDS]
        return write_state(fingerprint, epoch, position)


class DistributedRandomIdentitySampler(ClasSampler, DistributedBatchSampler):
    """Batches of `num_instances` samples a label: a pass for each rank, or `max_iters` batches."""

    _sampler_class = _RoundsSampler

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_instances: int,
        drop_last: bool = False,
        max_iters: int | None = None,
        *,
        shuffle: bool = True,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        backend: str | None = None,
    ) -> None:
        options = Options(seed, rank, world_size, backend).completed()
        checks.flag("shuffle", shuffle)
        tail = _tail(drop_last)
        labels, p, k = _labels_p_and_k(dataset, batch_size, "num_instances", num_instances)
        turns = np.maximum(labels.sizes() // k, 1).tolist()
        make = functools.partial(
            PK, labels.numbers, p, k, label_weights=dict(enumerate(turns)), seed=options.seed
        )
        if literal(max_iters) is None:
            one_pass = make(num_batches=max(1, count_batches(sum(turns), p, drop_last)))
            planner = functools.partial(_pass_for_each_rank, one_pass, tail)
        else:
            max_iters = checks.integer("max_iters", literal(max_iters), 1)
            planner = functools.partial(_steps_for_each_rank, make, max_iters, tail)
        self._draw(
            planner, options, dataset=dataset, num_instances=num_instances, max_iters=max_iters
        )


def _pass_for_each_rank(one_pass: PK, tail: Tail, world: World) -> RankPlan:
    """The original gives every rank a whole pass, and schedules are written for that many steps."""
    return RankPlan(one_pass if world.size == 1 else Rounds(one_pass, world.size), world, tail)


def _steps_for_each_rank(
    make: functools.partial[PK], steps: int, tail: Tail, world: World
) -> RankPlan:
    return RankPlan(make(num_batches=steps * world.size), world, tail)


class NaiveIdentityBatchSampler(ClasSampler, BatchSampler):
    """Endless batches of `num_instances` samples a label.

    It needs no `dataset.cameras`. Its `len()` is that of 10^12 samples, so count steps yourself.
    """

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_instances: int,
        drop_last: bool = False,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        backend: str | None = None,
    ) -> None:
        options = Options(seed, rank, world_size, backend).completed()
        checks.flag("drop_last", drop_last)
        labels, p, k = _labels_p_and_k(dataset, batch_size, "num_instances", num_instances)
        one_domain = np.zeros_like(labels.numbers)
        plan = Identities(labels.numbers, one_domain, p, k, options.seed)
        planner = functools.partial(RankPlan, plan)
        self._draw(planner, options, dataset=dataset, num_instances=num_instances)


class DomainShuffleBatchSampler(ClasSampler, BatchSampler):
    """Endless batches of `num_instances` samples a label, split equally among the domains.

    Those are `dataset.cameras` with `camera_to_domain`, else `dataset.domains`. Its `len()` is that
    of 10^12 samples.
    """

    def __init__(
        self,
        dataset: Sized,
        batch_size: int,
        num_instances: int,
        camera_to_domain: bool = True,
        drop_last: bool = False,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        backend: str | None = None,
    ) -> None:
        options = Options(seed, rank, world_size, backend).completed()
        checks.flag("drop_last", drop_last)
        attribute = "cameras" if checks.flag("camera_to_domain", camera_to_domain) else "domains"
        domains, names = _column(dataset, attribute)
        labels, p, k = _labels_p_and_k(
            dataset, batch_size, "num_instances", num_instances, max(1, len(names))
        )
        for number, name in enumerate(names):
            count = len(np.unique(labels.numbers[domains == number]))
            if count < p:
                raise InvalidValueError(
                    f"Each batch needs {p} labels from each domain, and {name!r} in "
                    f"dataset.{attribute} has {count}. Lower batch_size, or raise num_instances."
                )
        if all(map(checks.is_integer, names)):  # then a batch has its domains in rising order
            domains = np.argsort(np.argsort(names))[domains]
        plan = Identities(labels.numbers, domains, p, k, options.seed)
        self._draw(
            functools.partial(RankPlan, plan),
            options,
            dataset=dataset,
            num_instances=num_instances,
            camera_to_domain=camera_to_domain,
        )


class Identities(Plan):
    """Endless batches with `p` labels of `k` samples from each domain, the domains in order."""

    _stored_name = "Identities"

    def __init__(self, labels: Ints, domains: Ints, p: int, k: int, seed: int) -> None:
        self._labels, self._domains, self._shape = labels, domains, (p, k)
        self._members = stable_order(domains)
        parts = np.split(labels[self._members], np.cumsum(np.bincount(domains))[:-1])
        self._sources = [Source(len(part), 1, plan=_one_pass(part, p, k)) for part in parts]
        super().__init__(len(labels), len(parts) * p * k, seed)

    def num_batches(self, epoch: int = 0) -> int:
        return self._mix().num_batches()

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        indices, lengths = self._mix().chunk(numbers, epoch)
        return Chunk(self._members[indices], lengths)

    def settings(self) -> dict[str, object]:
        return {"labels": self._labels, "domains": self._domains, "p and k": self._shape}

    def _mix(self) -> Mix:
        """It is made on demand, so that a reseeded copy has a mix of its own seed."""
        width = len(self._sources) * self._shape[0] * self._shape[1]
        return self.cached("mix", lambda: Mix(self._sources, width, until=_ENDLESS, seed=self.seed))


def _one_pass(labels: Ints, p: int, k: int) -> PK:
    """A pass in which each label comes up about as often as it takes to show all its samples."""
    numbered = number_labels("labels", labels)
    turns = (-(-numbered.sizes() // k)).tolist()
    weights = dict(enumerate(turns))
    return PK(numbered.numbers, p, k, label_weights=weights, num_batches=-(-sum(turns) // p))


def _tail(drop_last: bool) -> Tail:
    return "drop" if checks.flag("drop_last", drop_last) else "pad"


def _labels_p_and_k(
    dataset: Sized, batch_size: int, name: str, per_label: int, domains: int = 1
) -> tuple[Labels, int, int]:
    """The labels, how many a batch has from each domain, and how many samples of each label.

    `name` is the constructor's for `per_label`.
    """
    size, k = checks.integer("batch_size", batch_size, 1), checks.integer(name, per_label, 1)
    if size % (k * domains):
        times = f" times {domains} domains" if domains > 1 else ""
        raise InvalidValueError(
            f"batch_size={size} is not a multiple of {name}={k}{times}. "
            f"Pass a multiple of {k * domains}."
        )
    labels, p = _column(dataset, "labels"), size // (k * domains)
    if len(labels.names) < p:
        raise InvalidValueError(
            f"batch_size={size} with {name}={k} needs {p} different labels, and dataset.labels "
            f"has {len(labels.names)}. Lower batch_size, or raise {name}."
        )
    return labels, p, k


def _column(dataset: Sized, attribute: str) -> Labels:
    """An attribute with one value for each sample, numbered. A view has those of its sources."""
    size, values = checks.size_of("dataset", dataset), getattr(dataset, attribute, None)
    if values is None and isinstance(dataset, Subset):
        numbers, names = _column(dataset.dataset, attribute)
        values = [names[number] for number in numbers[dataset.indices].tolist()]
    elif values is None and isinstance(dataset, Concat):
        columns = (_column(part, attribute) for part in dataset.datasets)
        values = [names[number] for numbers, names in columns for number in numbers.tolist()]
    elif values is None:
        raise InvalidTypeError(
            f"This sampler reads dataset.{attribute}, and a {type(dataset).__name__} has none. "
            "Give it that attribute, with one value for each sample."
        )
    numbered = number_labels(f"dataset.{attribute}", values)
    if len(numbered.numbers) != size:
        raise InvalidValueError(
            f"dataset.{attribute} has {len(numbered.numbers)} values for {size} samples. "
            "Give it one for each sample."
        )
    return numbered

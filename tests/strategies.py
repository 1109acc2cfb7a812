"""Small plans of every kind, for the properties that all plans share."""

import contextlib
import warnings
from fractions import Fraction

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

import unisample as us

seeds = st.integers(0, 2**64 - 1)
batch_sizes = st.integers(1, 6)
RULES = ("main", "shortest", "longest", "each_once")


@contextlib.contextmanager
def quietly():
    """Generated plans are often the kind that draws a warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", us.UnisampleWarning)
        yield


def build(make, *args, unless=(), **kwargs):
    """The object, or another example if it is refused with one of the messages in `unless`.

    The caller works those out from the arguments, so a wrong refusal fails the test.
    """
    try:
        with quietly():
            return make(*args, **kwargs)
    except us.UnisampleError as error:
        if not any(message in str(error) for message in unless):
            raise
        assume(False)


def reasons(*pairs):
    """The messages whose condition holds."""
    return [message for message, holds in pairs if holds]


def mix_refusals(sources, batch_size, *, until, by="sample", drop_last=False, **options):
    """Why a mix of these sources may be refused."""
    total = sum(Fraction(str(source.weight)) for source in sources)
    found, has_reserved = [], False
    for source in sources:
        if (plan := source.plan) is not None:
            share = Fraction(str(source.weight)) / total * batch_size
            is_reserved = by == "sample" and plan.stream_length is None
            ends_short = not plan.drop_last and (plan.stream_length or 0) % (plan.batch_size or 1)
            has_reserved |= is_reserved
            found += reasons(
                ("has nothing to draw", not plan.num_batches()),
                ("gives tuples", isinstance(plan, us.MultiScale)),
                ("would have to cut", is_reserved and until == "each_once"),
                ("varying sizes", is_reserved and plan.batch_size is None),
                ("but its share of", is_reserved and share != plan.batch_size),
                ("the last of those is short", by == "batch" and drop_last and ends_short),
            )
    # Where batches must be full, the source that ends the epoch may be too small for its part.
    enders = [s for s in sources if s.weight and until in ("shortest", s.main and "main")]
    is_short = (drop_last or has_reserved) and any(_pass_size(s) <= batch_size for s in enders)
    return found + reasons(("before it has filled its part", is_short))


def _pass_size(source):
    if source.plan is not None:
        return len(flat(batches_of(source.plan)))
    return source.data if isinstance(source.data, int) else len(source.data)


def build_mix(sources, batch_size, **options):
    unless = mix_refusals(sources, batch_size, **options)
    return build(us.Mix, sources, batch_size, unless=unless, **options)


def tail_refusals(plan, world_size, tail):
    """Why a sampler of this plan may be refused."""
    tail = tail or ("exact" if plan.each_once else "drop" if plan.drop_last else "pad")
    full = plan.num_batches()
    if plan.stream_length is not None:
        full = plan.stream_length // plan.batch_size
    return reasons(
        ("must not", plan.drop_last and tail == "exact"),
        ("leaves none", tail == "drop" and full < world_size),
        ("leaves none", plan.drop_last and not full),
    )


def build_sampler(plan, rank, world_size, tail):
    unless = tail_refusals(plan, world_size, tail)
    return build(sampler, plan, rank, world_size, tail, unless=unless)


def batches_of(plan, epoch=0):
    return [plan.batch(j, epoch).tolist() for j in range(plan.num_batches(epoch))]


def flat(batches):
    return [index for batch in batches for index in batch]


def sampler(plan, rank=0, world_size=1, tail=None):
    with quietly():
        return us.batch_sampler(plan, backend="numpy", rank=rank, world_size=world_size, tail=tail)


def chi_square_is_usual(observed, expected):
    """Whether the statistic is within four deviations, by the Wilson-Hilferty approximation."""
    observed = np.asarray(observed).ravel()
    expected = np.broadcast_to(expected, observed.shape)
    freedom = len(observed) - 1
    ratio = ((observed - expected) ** 2 / expected).sum() / freedom
    return (ratio ** (1 / 3) - 1 + 2 / (9 * freedom)) / (2 / (9 * freedom)) ** 0.5 < 4


class Growing(us.Plan):
    """A plan as a user would write one: batches of varying size, and epochs of varying length."""

    def __init__(self, size, seed=0):
        super().__init__(size, batch_size=None, seed=seed)

    def num_batches(self, epoch=0):
        return 3 + epoch % 3

    def batch(self, j, epoch=0):
        return (np.arange(j + 1) + self.key(epoch, j) % self.size) % self.size

    def settings(self):
        return {}


@st.composite
def batches(draw):
    options = {
        "shuffle": draw(st.booleans()),
        "drop_last": draw(st.booleans()),
        "seed": draw(seeds),
    }
    if draw(st.booleans()):
        return us.Batches(draw(st.integers(1, 40)), draw(batch_sizes), **options)
    indices = draw(st.lists(st.integers(0, 99), min_size=1, max_size=30))
    return us.Batches(indices=indices, batch_size=draw(batch_sizes), **options)


@st.composite
def mix_arguments(draw, until=None):
    """Sizes, weights, the main sources, and the `until` rule."""
    sizes = draw(st.lists(st.integers(1, 20), min_size=1, max_size=4))
    weights = [draw(st.sampled_from([1, 0, 2, 3, 0.7, 0.25])) for _ in sizes]
    assume(any(weights))
    until = until or draw(st.one_of(st.sampled_from(RULES), st.integers(1, 40)))
    drawn = [number for number, weight in enumerate(weights) if weight]
    mains = draw(st.sets(st.sampled_from(drawn), min_size=1)) if until == "main" else set()
    return sizes, weights, mains, until


@st.composite
def mixes(draw, until=None, by="sample", drop_last=False):
    sizes, weights, mains, until = draw(mix_arguments(until))
    return build_mix(
        [us.Source(size, weights[n], main=n in mains) for n, size in enumerate(sizes)],
        draw(batch_sizes),
        until=until,
        by=by,
        run_length=draw(st.integers(1, 3)) if by == "batch" else 1,
        shuffle=draw(st.booleans()),
        drop_last=drop_last,
        seed=draw(seeds),
    )


@st.composite
def scheduled_mixes(draw):
    weights = st.tuples(st.integers(0, 3), st.integers(1, 3))
    return build_mix(
        [us.Source(7, 1), us.Source(5, 2)],
        draw(batch_sizes),
        until=draw(st.integers(1, 30)),
        schedule=draw(st.dictionaries(st.integers(0, 70), weights, max_size=3)),
        by=draw(st.sampled_from(["sample", "batch"])),
        seed=draw(seeds),
    )


@st.composite
def pks(draw):
    labels = draw(st.lists(st.integers(0, 7), min_size=4, max_size=40))
    p, k = draw(st.integers(1, 4)), draw(st.integers(1, 3))
    weights = draw(st.sampled_from([None, "size", dict(enumerate([5, 0, 1, 1] * 2))]))
    count = draw(st.none() | st.integers(1, 12))
    usable = {label for label in labels if not isinstance(weights, dict) or weights[label]}
    return build(
        us.PK,
        labels,
        p,
        k,
        label_weights=weights,
        num_batches=count,
        seed=draw(seeds),
        unless=reasons(
            ("All label_weights are 0", not usable),
            ("different labels", len(usable) < p),
            ("make no batch", count is None and len(labels) < p * k),
        ),
    )


@st.composite
def nested_mixes(draw):
    inner = draw(st.one_of(pks(), mixes(), batches(), buckets(), mixes(by="batch")))
    by = draw(st.sampled_from(["sample", "batch"]))
    share, rest = inner.batch_size or 1, draw(st.integers(1, 4))
    main = draw(st.integers(0, 1))
    return build_mix(
        [
            us.Source(inner.size, share, plan=inner, main=main == 0),
            us.Source(draw(st.integers(1, 15)), rest, main=main == 1),
        ],
        share + rest,
        by=by,
        until=draw(st.one_of(st.sampled_from(RULES), st.integers(1, 40))),
        seed=draw(seeds),
    )


@st.composite
def weighteds(draw):
    weights = draw(st.lists(st.sampled_from([1, 0, 0.5, 7]), min_size=1, max_size=25))
    count, replacement = draw(st.none() | st.integers(1, 25)), draw(st.booleans())
    return build(
        us.Weighted,
        weights,
        draw(batch_sizes),
        num_samples=count,
        replacement=replacement,
        drop_last=draw(st.booleans()),
        seed=draw(seeds),
        unless=reasons(
            ("none above 0", not any(weights)),
            ("is more than the", not replacement and (count or 0) > sum(map(bool, weights))),
        ),
    )


@st.composite
def multi_hots(draw):
    rows = st.lists(st.tuples(*[st.booleans()] * 3), min_size=1, max_size=20)
    return build(
        us.Weighted.balanced,
        np.array(draw(rows)),
        draw(batch_sizes),
        label_weights=draw(st.sampled_from([None, {0: 1, 1: 0.5, 2: 7, None: 1}])),
        seed=draw(seeds),
    )


@st.composite
def buckets(draw):
    lengths = draw(st.lists(st.integers(0, 20), min_size=1, max_size=30))
    max_tokens = draw(st.none() | st.integers(20, 60))
    if draw(st.booleans()):  # seconds
        lengths, max_tokens = [n / 10 for n in lengths], max_tokens and max_tokens / 10
    return build(
        us.Buckets,
        lengths,
        max_tokens=max_tokens,
        batch_size=draw(batch_sizes if max_tokens is None else batch_sizes | st.none()),
        groups=draw(st.sampled_from([None, [n % 3 for n in range(len(lengths))]])),
        run_length=draw(st.sampled_from([1, 1, 2, 3, 8])),
        shuffle=draw(st.booleans()),
        seed=draw(seeds),
    )


@st.composite
def distinct_keys(draw):
    """One to three columns, whose values are anything from rare to all the same."""
    size, values = draw(st.integers(1, 16)), st.integers(0, draw(st.sampled_from([40, 8, 2])))
    column = st.lists(values, min_size=size, max_size=size)
    return dict(enumerate(draw(st.lists(column, min_size=1, max_size=3))))


@st.composite
def distincts(draw):
    drop_last = draw(st.booleans())
    return build(
        us.Distinct,
        draw(distinct_keys()),
        draw(st.integers(1, 3) if drop_last else batch_sizes),
        drop_last=drop_last,
        seed=draw(seeds),
        unless=reasons(("No batch of", drop_last)),
    )


def multi_scales():
    scales = st.lists(st.sampled_from([64, 32, 96, (64, 32)]), min_size=1, max_size=3)
    return st.builds(
        us.MultiScale,
        st.integers(1, 60),
        scales,
        batch_sizes,
        run_length=st.integers(1, 3),
        seed=seeds,
    )


def repeateds():
    return st.builds(
        us.Repeated,
        st.integers(1, 40),
        batch_sizes,
        repeats=st.integers(1, 4),
        drop_last=st.booleans(),
        seed=seeds,
    )


@st.composite
def stored(draw):
    """A dataset's size, and `Blocks` for it."""
    sizes = draw(st.lists(st.integers(1, 6), min_size=1, max_size=8))
    blocks = us.Blocks(
        sizes,
        window=draw(st.integers(1, 4)),
        readers=draw(st.integers(1, len(sizes))),
        run=draw(st.none() | st.integers(1, 5)),
    )
    return sum(sizes), blocks


@st.composite
def batches_in_blocks(draw):
    size, blocks = draw(stored())
    options = {"drop_last": draw(st.booleans()), "seed": draw(seeds)}
    return us.Batches(size, draw(batch_sizes), shuffle=blocks, **options)


@st.composite
def mixes_in_blocks(draw):
    (size, blocks), main = draw(stored()), draw(st.booleans())
    return build_mix(
        [us.Source(size, 2, shuffle=blocks, main=main), us.Source(9, 1, main=not main)],
        draw(batch_sizes),
        until=draw(st.one_of(st.sampled_from(RULES), st.integers(1, 40))),
        by=draw(st.sampled_from(["sample", "batch"])),
        seed=draw(seeds),
    )


PLANS = {
    "Batches": batches() | batches_in_blocks(),
    "Mix": mixes() | mixes(drop_last=True),
    "Mix by batch": mixes(by="batch") | mixes(by="batch", drop_last=True),
    "Mix with a schedule": scheduled_mixes(),
    "Mix of plans": nested_mixes(),
    "Mix in Blocks": mixes_in_blocks(),
    "PK": pks(),
    "Weighted": weighteds() | multi_hots(),
    "Buckets": buckets(),
    "Distinct": distincts(),
    "MultiScale": multi_scales(),
    "Repeated": repeateds(),
    "a user's plan": st.builds(Growing, st.integers(1, 20), seeds),
}

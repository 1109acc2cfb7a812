"""A report against really running the samplers on all ranks."""

import json
import warnings
from collections import Counter
from random import Random

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import unisample as us
from tests.strategies import build, build_mix, build_sampler, reasons
from unisample.reports.curves import curves_of
from unisample.reports.run import Run
from unisample.sampling.steps import choose_tail

pytestmark = pytest.mark.filterwarnings("ignore::unisample.errors.UnisampleWarning")
TRILLION = 10**12


def simple_plan(r, size, batch_size=None):
    """`r` comes from one drawn seed, which reaches more corners than many small draws do."""
    b, drop, seed = batch_size or r.randint(1, 6), r.random() < 0.3, r.randrange(9)
    labels = [n % 3 for n in range(size)]
    return r.choice(
        [
            lambda: us.Batches(size, b, shuffle=r.random() < 0.7, drop_last=drop, seed=seed),
            lambda: us.Batches(indices=[r.randrange(size) for _ in range(9)], batch_size=b),
            lambda: us.Weighted([1 + n for n in labels], b, drop_last=drop, seed=seed),
            lambda: us.Repeated(size, b, repeats=2, drop_last=drop),
            lambda: build(us.PK, labels, 2, 1, seed=seed, unless=reasons(("labels", size < 2))),
            lambda: us.Buckets([r.randint(1, 9) for _ in labels], max_tokens=20),
            lambda: us.MultiScale(size, [32, 64], 4, run_length=r.randint(1, 3)),
        ]
    )()


def mix(r, depth=0):
    sources = []
    for number in range(r.randint(1, 4)):
        size, kind, plan = r.randint(1, 40), r.random(), None
        if kind < 0.25:
            plan = simple_plan(r, size)
        elif kind < 0.33 and not depth:
            plan = mix(r, 1)
            size = plan.size
        weight = r.choice([1, 1, 2, 3, 0.7, 0 if number else 1])
        sources.append(us.Source(size, weight, plan=plan, main=not number))
    until = r.choice(["main", "shortest", "longest", "each_once", r.randint(1, 90), 24])
    schedule = {r.randint(1, 120): [r.randint(1, 3) for _ in sources]} if until == 24 else None
    by = r.choice(["sample", "batch"])
    return build_mix(
        sources,
        r.randint(1, 8),
        until=until,
        by=by,
        run_length=r.randint(1, 3) if by == "batch" else 1,
        schedule=schedule,
        shuffle=r.random() < 0.7,
        drop_last=r.random() < 0.3,
        seed=r.randrange(9),
    )


def reserved_mix(r):
    people = us.Source(12, 1, plan=us.PK([n % 4 for n in range(12)], 2, 1), main=True)
    others = [us.Source(r.randint(1, 40), weight) for weight in (1, 2)]
    return build_mix([people, *others], 8, until=r.choice(["main", "longest", "shortest", 50]))


def really_run(plan, world_size, epochs, tail):
    """For each epoch and rank, its batches."""
    samplers = [build_sampler(plan, rank, world_size, tail) for rank in range(world_size)]
    return [
        [[[i[-1] if isinstance(i, tuple) else i for i in b] for b in s] for s in samplers]
        for _ in range(epochs)
    ]


def in_batches(plan, epoch):
    if not plan.num_batches(epoch):
        return Counter()
    indices = plan.chunk(np.arange(plan.num_batches(epoch)), epoch).indices
    return Counter(indices.reshape(len(indices), -1)[:, -1].tolist())


def in_stream(plan, epoch):
    """The same, with the short batch that drop_last leaves out."""
    if plan.stream_length is None:
        return in_batches(plan, epoch)
    return Counter(plan.windows(np.array([0]), np.array([plan.stream_length]), epoch).tolist())


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_every_figure_is_what_the_samplers_give(seed):
    r = Random(seed)
    world_size, epochs = r.choice([1, 2, 3, 5]), r.randint(1, 3)
    tail = r.choice([None, "pad", "drop", "exact"])
    plan = r.choice([mix] * 6 + [reserved_mix] + [lambda r: simple_plan(r, 37)] * 2)(r)
    assume(plan.num_batches() < 60 and (tail or not (plan.drop_last and plan.each_once)))
    run = really_run(
        plan, world_size, epochs, tail or choose_tail(None, plan.drop_last, plan.each_once)
    )
    report = us.inspect(plan, world_size=world_size, epochs=epochs, tail=tail)
    sizes = getattr(plan, "sizes", [plan.size])
    source_of = [source for source, size in enumerate(sizes) for _ in range(size)]
    batches = [batch for epoch in run for rank in epoch for batch in rank]
    drawn = Counter(index for batch in batches for index in batch)
    padded, dropped = Counter(), Counter()
    for number, epoch in enumerate(run):
        got = Counter(index for rank in epoch for batch in rank for index in batch)
        kept = in_batches(plan, number)
        padded += got - kept
        dropped += in_stream(plan, number) - (got & kept)

    def of(source, counter):
        return sum(n for index, n in counter.items() if source_of[index] == source)

    lengths = [len(rank) for rank in run[0]]
    assert report.steps_per_epoch == max(lengths)
    assert report.short_ranks == world_size - lengths.count(max(lengths))
    assert report.steps == sum(max(map(len, epoch)) for epoch in run)
    assert (report.samples, report.padded) == (drawn.total(), padded.total())
    assert report.dropped == dropped.total()
    turns = Counter(batch[0] for batch in batches) if report.shares_count == "batches" else drawn
    curves = curves_of(Run(plan, world_size, tail), epochs, points=7)
    for n, source in enumerate(report.sources):
        assert source.samples == of(n, drawn)
        assert (source.padded, source.dropped) == (of(n, padded), of(n, dropped))
        assert source.share_given == of(n, turns) / (turns.total() or 1)
        assert source.passes == source.samples / source.size
        assert source.never_seen == source.size - of(n, dict.fromkeys(drawn, 1))
        assert source.never_seen_is == "exact"
        assert curves.given[n].sum() == of(n, turns)
    assert json.loads(json.dumps(report.to_dict())) == report.to_dict()


def test_a_trillion_samples():
    report = us.inspect(
        us.Batches(TRILLION + 5, 100, shuffle=True, drop_last=True), world_size=8, epochs=3
    )
    assert (report.steps_per_epoch, report.dropped) == (TRILLION // 800, 15)
    assert (report.sources[0].never_seen, report.sources[0].never_seen_is) == (0, "exact")
    people = us.Source(12, 1, plan=us.PK([n % 4 for n in range(12)], 2, 2))
    shard = us.Source(TRILLION, 1, plan=us.Batches(TRILLION, 5, shuffle=True))
    plan = us.Mix([us.Source(TRILLION, 2, main=True), shard, people], 16)
    report = us.inspect(plan, world_size=8)
    assert [s.samples for s in report.sources] == [TRILLION, TRILLION // 2, TRILLION // 2]
    assert [s.never_seen for s in report.sources] == [0, TRILLION // 2, 0]
    assert {s.never_seen_is for s in report.sources} == {"exact"}


def test_what_would_take_too_long_to_count_says_so():
    plan = us.Mix([us.Source(TRILLION, 1), us.Source(TRILLION // 2, 1)], 8, until="shortest")
    large = us.inspect(plan, epochs=2).sources[0]
    assert large.never_seen_is == "estimate"
    assert large.never_seen == pytest.approx(TRILLION / 4)
    assert f"about {large.never_seen:,}" in str(us.inspect(plan, epochs=2))
    never = us.Source(3, plan=us.Weighted([1, 1, 0], 1))
    source = us.inspect(us.Mix([never], 8, until=TRILLION)).sources[0]
    assert (source.never_seen, source.never_seen_is) == (1, "bound")


def test_a_schedule_is_averaged_over_the_run():
    plan = us.Mix([us.Source(50, 1), us.Source(50, 1)], 4, until=100, schedule={100: [1, 0]})
    assert [us.inspect(plan, epochs=n).sources[1].share_asked for n in (1, 2)] == [0.5, 0.25]


def two(a, b, **options):
    return us.Mix([us.Source(*a, name="a"), us.Source(*b, name="b")], 4, **options)


@pytest.mark.parametrize(
    ("make", "options", "warning"),
    [
        (lambda: two((9000, 1), (30, 1)), {}, '"b" is repeated 300 times'),
        (lambda: two((90, 1), (20, 1), until="shortest"), {}, '"a" is mostly unused'),
        (lambda: two((30, 1), (20, 1), until="shortest", shuffle=False), {}, "no number of epochs"),
        (lambda: two((8, 1), (9, 1e-3), until=8), {}, '"b" has a weight, yet gives nothing'),
        (lambda: two((2, 1), (2, 1), until=3), {}, "66.7% where 50.0% was asked"),
        (lambda: two((8, 1), (8, 1), by="batch"), {"world_size": 2}, "run_length=2"),
        (lambda: us.Batches(2, 3), {"world_size": 5}, "Padding repeats 3 samples"),
        (lambda: us.Batches(15, 8, drop_last=True), {}, "drop 7 samples"),
        (lambda: us.Batches(9, 4), {"world_size": 2, "tail": "exact"}, "different numbers"),
        (lambda: us.Batches(0, 4), {}, "no samples"),
    ],
)
def test_a_likely_mistake_is_listed_and_not_raised(make, options, warning):
    plan = make()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        report = us.inspect(plan, **options)
    assert warning in " ".join(report.warnings)
    assert warning in str(report)


def test_unequal_steps_are_warned_of_in_whichever_epoch_they_come():
    plans = (us.MultiScale(50, [64, 32], 4, seed=seed) for seed in range(99))
    plan = next(p for p in plans if (p.num_batches(0), p.num_batches(1)) == (6, 5))
    reports = [us.inspect(plan, world_size=2, tail="exact", epochs=n) for n in (1, 2)]
    assert ["different numbers" in str(report) for report in reports] == [False, True]


def test_a_sound_run_has_no_warning():
    assert not us.inspect(two((900, 3), (400, 1)), world_size=2, epochs=300).warnings


@pytest.mark.parametrize("options", [{"epochs": 0}, {"world_size": 0}, {"tail": "fill"}])
def test_a_bad_argument_is_named(options):
    with pytest.raises(us.UnisampleError, match=next(iter(options))):
        us.inspect(us.Batches(8, 2), **options)

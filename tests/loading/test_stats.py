"""`loader.stats()` and `loader.indices`. A fault draws out each finding, and its advice works.

The loader's clock is one that only the test's own code moves, so nothing depends on the machine.
"""

import contextlib
import copy
import re
import time

import numpy as np
import pytest

import unisample as us
from tests.backends.native import Made
from unisample.backends import numpy as plain
from unisample.loading.meter import Meter
from unisample.loading.stats import Loading, stats_of

MS = 0.001


@pytest.fixture
def spend(monkeypatch):
    """Lets so many seconds pass."""
    now = [1.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    for name in ("feed", "fetch", "meter", "reading", "skipping"):
        monkeypatch.setattr(f"unisample.loading.{name}.perf_counter", time.perf_counter)

    def spend(seconds, result=0):
        now[0] += seconds
        return result

    return spend


def costing(spend, seconds, size=80):
    return Made(lambda index: spend(seconds(index) if callable(seconds) else seconds), size)


def run(loader, step=lambda: None):
    for _ in loader:
        step()
    return loader.stats()


def in_fours(data, **options):
    return us.loader(data, us.Batches(data, 4, shuffle=True), **{"backend": "numpy", **options})


def test_a_batchs_time_is_split(backend, spend):
    def collate(samples):
        return spend(2 * MS, samples)

    loader = in_fours(costing(spend, MS), backend=backend, collate_fn=collate)
    stats = run(loader, lambda: spend(18 * MS))
    figures = stats.batches, stats.seconds, stats.waiting, stats.reading, stats.collating
    assert figures == pytest.approx((20, 20 * 24 * MS, 0.25, 4 * MS, 2 * MS))
    assert isinstance(stats, us.LoaderStats)


def test_it_is_of_the_running_loop_and_then_of_the_latest(spend):
    loader = in_fours(costing(spend, MS))
    assert (loader.stats().batches, str(loader.stats())[:7]) == (0, "Too few")
    assert [loader.stats().batches for _ in loader] == list(range(1, 21))
    assert [loader.stats().batches for _ in zip(range(3), loader, strict=False)] == [1, 2, 3]
    spend(100)
    assert copy.deepcopy(loader).stats() == loader.stats()
    assert loader.stats().seconds == pytest.approx(12 * MS)


def test_a_loader_that_keeps_up(spend):
    stats = run(in_fours(costing(spend, MS)), lambda: spend(100 * MS))
    assert "keeps up" in stats.advice


def test_a_slow_collate_fn(spend):
    def stats(seconds):
        loader = in_fours(costing(spend, MS / 10), collate_fn=lambda _: spend(seconds))
        return run(loader, lambda: spend(20 * MS))

    assert stats(20 * MS).advice.startswith("collate_fn takes most")
    assert "keeps up" in stats(0).advice


@pytest.mark.parametrize("options", [{}, {"max_errors": 1}], ids=str)
def test_a_few_slow_samples(spend, options):
    data = costing(spend, lambda index: {7: 2.0, 3000: 1.0}.get(index, MS / 100), 4000)
    stats = run(in_fours(data, **options), lambda: spend(2 * MS))
    assert stats.slowest[:2] == [(7, pytest.approx(2)), (3000, pytest.approx(1))]
    assert "above all sample 7." in stats.advice
    assert "Slowest samples: 7 (2,000.0 ms), 3000 (1,000.0 ms)" in str(stats)
    rest = us.Subset(data, [index for index in range(4000) if index not in (7, 3000)])
    assert "keeps up" in run(in_fours(rest), lambda: spend(2 * MS)).advice


class InBulk(Made):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


@pytest.mark.parametrize("kind", ["single", "bulk", "stream", "quick"])
def test_one_slow_source(spend, kind):
    unit = MS / 40 if kind == "quick" else MS

    def source(seconds):
        if kind == "stream":
            return lambda shard: (spend(seconds) for _ in range(10**4))
        return (InBulk if kind == "bulk" else Made)(lambda _: spend(seconds), 400)

    def stats(seconds):
        sources = [us.Source(source(unit), 3), us.Source(source(seconds), 1, name="\x1b[2Jweb")]
        mix = (us.StreamMix if kind == "stream" else us.Mix)(sources, 4, until=400)
        return run(us.loader(mix.dataset, mix, backend="numpy"), lambda: spend(100 * unit))

    slow = stats(27 * unit)
    assert slow.sources == pytest.approx({0: 3 * unit, "\x1b[2Jweb": 27 * unit}, rel=0.1)
    assert re.match(r"One source is slow: \\x1b\[2Jweb takes 9\d % .* for 25 %", slow.advice)
    assert "\x1b" not in str(slow)
    assert bool(slow.slowest) == (kind in ("single", "quick"))
    assert "keeps up" in stats(unit).advice


def test_a_slow_handing_over(spend):
    def stats(arrays):
        feed = in_fours(costing(spend, MS / 10), collate_fn=lambda _: [0] * arrays).feed
        loader = plain.Loader(feed, lambda batch: spend(len(batch) * MS / 10))
        return run(loader, lambda: spend(20 * MS))

    assert stats(200).handing_over == pytest.approx(20 * MS)
    assert "a few large arrays" in stats(200).advice
    assert "keeps up" in stats(2).advice


def test_batches_that_are_too_quick_for_workers(spend):
    assert "Workers would not help" in run(in_fours(costing(spend, MS / 100))).advice


def test_workers_are_not_advised_where_they_would_not_help(spend):
    class Slow:
        def __iter__(self):
            return (spend(MS) for _ in range(40))

    stream = us.loader(us.StreamMix([us.Source(Slow(), 1)], 4), backend="numpy")
    assert "pass a callable that returns shard.split" in run(stream).advice
    table = in_fours(np.arange(80), collate_fn=lambda _: spend(MS))
    assert "leave collate_fn out" in run(table, lambda: spend(MS)).advice
    assert "keeps up" in run(in_fours(np.arange(80)), lambda: spend(MS)).advice
    meter = Meter()
    meter.batches, meter.reading, meter.handing, meter.seconds, meter.waited = 100, 0.01, 0.1, 1, 1
    assert "Pass num_workers=0" in stats_of(meter, Loading((), 2, keeps_workers=False)).advice


def test_the_number_of_workers_is_what_would_keep_up_within_the_cores(monkeypatch):
    def advice(cores, workers):
        monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores), raising=False)
        meter = Meter()
        meter.batches, meter.reading, meter.seconds, meter.waited = 100, 55, 30, 20
        return stats_of(meter, Loading((), workers, keeps_workers=False)).advice

    assert advice(16, 2).endswith("pass num_workers=6.")
    assert advice(4, 2).endswith("pass num_workers=4.")
    assert "a disk or a network, pass num_workers=4," in advice(2, 2)


class TestByTheRealClock:
    """With workers, which a test's clock does not reach. They only sleep, and the gaps are wide."""

    def test_more_workers(self):
        data = Made(lambda index: time.sleep(0.01) or index, 48)

        def stats(workers):
            loader = in_fours(data, num_workers=workers, threads=bool(workers))
            return run(loader, lambda: time.sleep(0.02))

        alone = stats(0)
        advised = int(re.search(r"waits for samples .* num_workers=(\d+)", alone.advice)[1])
        assert stats(advised).waiting < alone.waiting

    def test_persistent_workers(self, backend):
        options = {"num_workers": 1, "multiprocessing_context": "fork", "backend": backend}
        options["worker_init_fn"] = lambda _: time.sleep(0.7)
        first = run(in_fours(Made(lambda index: time.sleep(0.001) or index, 12), **options))
        assert "persistent_workers=True" in first.advice
        assert first.handing_over > 0
        with contextlib.closing(
            in_fours(
                Made(lambda index: time.sleep(0.001) or index, 12),
                persistent_workers=True,
                **options,
            )
        ) as kept:
            assert "later loops are spared" in run(kept).advice
            assert run(kept).seconds < first.seconds

    def test_a_workers_slow_sample_is_named(self, backend):
        data = Made(lambda index: time.sleep(0.5 * (index == 33)) or index, 80)
        loader = in_fours(data, backend=backend, num_workers=2, multiprocessing_context="fork")
        index, seconds = run(loader).slowest[0]
        assert (index, seconds >= 0.5) == (33, True)


class TestIndices:
    def test_a_substitute_stands_for_the_sample_that_failed(self):
        data = Made(lambda index: index + 0 // (index - 5), 12)
        loader = in_fours(data, max_errors=1)
        with pytest.warns(us.UnisampleWarning):
            assert all(batch.tolist() == loader.indices for batch in loader)

    def test_a_batch_that_fails_is_not_delivered(self):
        loader = us.loader(
            Made(lambda index: 1 // (index - 2), 4), us.Batches(4, 2), backend="numpy"
        )
        with pytest.raises(ZeroDivisionError):
            list(loader)
        assert (loader.indices, loader.stats().batches) == ([0, 1], 1)

    def test_they_are_plain_indices_under_multi_scale(self):
        plan = us.MultiScale(8, [32], 4)
        loader = us.loader(Made(lambda key: key[-1], 8), plan, backend="numpy")
        assert all(batch.tolist() == loader.indices for batch in loader)

    def test_changing_them_changes_nothing(self):
        loader = in_fours(np.arange(8))
        batch = next(iter(loader))
        loader.indices.clear()
        assert loader.indices == batch.tolist()

    def test_a_stream_has_none(self, backend):
        loader = us.loader(us.StreamMix([us.Source(range(8), 1)], 4), backend=backend)
        assert [loader.indices for _ in loader] == [None, None]
        assert loader.stats().batches == 2

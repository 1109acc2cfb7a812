"""`StreamMix(parts=)`: the same batches on any ranks and workers, before and after a restart."""

import itertools
import random
import time
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from tests.strategies import flat
from tests.streams import sources
from tests.streams.sources import load, through_json

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(The batches are right|is never drawn|come more often)"
)
S = us.Source


class Files:
    """A callable source of `count` files, which notes each one that it opens."""

    def __init__(self, count, size=10, first=0, shuffle=0, read=iter):
        self.files = [range(first + n * size, first + (n + 1) * size) for n in range(count)]
        self.shuffle, self.read, self.opened = shuffle, read, []

    def open(self, number):
        self.opened.append(number)
        return self.read(self.files[number])

    def __call__(self, shard):
        return shard.split(range(len(self.files)), self.open, shuffle=self.shuffle)


KINDS = {
    "files": lambda first, n: Files(n, 7, first),
    "shuffled files": lambda first, n: Files(n, 7, first, shuffle=5),
    "files that draw": lambda first, n: Files(n, 7, first, read=sources.OnRandom),
    "callable": lambda first, n: sources.ShuffledThenCut(range(first, first + 7 * n)),
    "list": lambda first, n: list(range(first, first + 7 * n)),
    "stateful": lambda first, n: sources.Seekable(range(first, first + 7 * n)),
}


@st.composite
def mixes(draw, untils):
    specs = st.tuples(st.sampled_from(list(KINDS)), st.integers(2, 6), st.integers(1, 3))
    chosen, parts = draw(st.lists(specs, min_size=1, max_size=3)), draw(st.integers(1, 6))
    size, until = draw(st.integers(1, 5)), draw(untils)

    def make():
        listed = [
            S(KINDS[kind](1000 * at, n), weight, main=until == "main" and not at)
            for at, (kind, n, weight) in enumerate(chosen)
        ]
        return us.StreamMix(listed, size, until=until, parts=parts)

    return make


def in_legs(make, legs, epochs=2, tail="exact"):
    """Each epoch's steps. A leg is new loaders: their ranks, workers, steps, and whose states."""
    found, states = [[] for _ in range(epochs)], None
    for ranks, workers, steps, has_all in legs:
        loaders = [
            load(make(), rank, ranks, num_workers=workers, tail=tail) for rank in range(ranks)
        ]
        for loader in loaders if states else ():
            loader.load_state_dict(through_json(states if has_all else states[-1]))
        epoch = states[0]["epoch"] if states else 0
        while epoch < epochs:
            for loader in loaders:
                loader.set_epoch(epoch)
            own = [list(itertools.islice(loader, steps)) for loader in loaders]
            found[epoch] += [[b for b in step if b] for step in itertools.zip_longest(*own)]
            states = [loader.state_dict() for loader in loaders]
            if steps is not None:
                break
            epoch += 1
    return found


def legs(states):
    workers = st.sampled_from([0, 0, 0, 0, 2])
    stopped = st.tuples(st.integers(1, 4), workers, st.integers(2, 5), states)
    last = st.tuples(st.integers(1, 4), workers, st.none(), states)
    return st.builds(lambda early, end: [*early, end], st.lists(stopped, max_size=2), last)


@given(mixes(st.integers(1, 90)), legs(st.booleans()))
@settings(max_examples=40)
def test_with_a_length_the_batches_are_the_same_in_the_same_order(make, legs):
    whole = make()
    for steps in in_legs(make, legs):
        unbroken = list(whole)
        *full, last = steps
        assert flat(full) == unbroken[: len(flat(full))]
        assert sorted(flat(last)) == sorted(flat(unbroken[len(flat(full)) :]))


@given(mixes(st.sampled_from(["each_once", "longest", "shortest", "main"])), legs(st.just(True)))
@settings(max_examples=40)
def test_without_one_they_are_the_same_too(make, legs):
    whole = make()
    for steps in in_legs(make, legs):
        assert sorted(flat(steps)) == sorted(whole)


@given(mixes(st.just("each_once")))
@settings(max_examples=25)
def test_each_item_comes_once_a_pass(make):
    items = flat(make())
    sizes = Counter(item // 1000 for item in items)
    assert sorted(items) == [1000 * n + at for n in sorted(sizes) for at in range(sizes[n])]
    assert all(size % 7 == 0 for size in sizes.values())
    assert len(sizes) == len(make().sources)


def two(until=240, parts=4, size=4, weights=(3, 1), **options):
    listed = [S(Files(8, 30), weights[0]), S(Files(4, 30, 1000), weights[1])]
    return us.StreamMix(listed, size, until=until, parts=parts, **options)


def test_ranks_times_workers_parts_are_those_of_a_mix_without():
    for rank in (0, 1):
        plain, fixed = (load(two(parts=parts), rank, 2, num_workers=2) for parts in (None, 4))
        assert [list(plain), list(plain)] == [list(fixed), list(fixed)]


@pytest.mark.parametrize(
    ("tail", "sizes"), [("pad", [28] * 3), ("drop", [24] * 3), ("exact", [28, 27, 27])]
)
def test_the_last_step_is_dealt_as_a_plans_and_the_next_epoch_follows_it(tail, sizes):
    whole, loaders = two(82), [load(two(82), rank, 3, tail=tail) for rank in range(3)]
    for _ in range(3):
        unbroken, own = list(whole), [list(loader) for loader in loaders]
        assert [len(flat(batches)) for batches in own] == sizes
        assert flat(zip(*own, strict=True))[:18] == unbroken[:18]
        assert set(flat(flat(own))) == set(flat(unbroken[:18] if tail == "drop" else unbroken))
    jumped = load(two(82), 1, 3, tail=tail)
    jumped.set_epoch(2)
    assert list(jumped) == own[1]


def test_after_a_break_the_next_epoch_goes_on_from_there_on_any_ranks():
    loaders, unbroken = [load(two(48), rank, 3) for rank in range(3)], list(two(480))
    for loader in loaders:
        list(itertools.islice(loader, 3))
    assert flat(zip(*loaders, strict=True)) == unbroken[9:21]


def test_augmentations_do_not_depend_on_ranks_or_workers():
    def draws(rank, ranks, workers):
        return list(
            load(two(), rank, ranks, num_workers=workers, collate_fn=lambda _: random.random())
        )

    assert flat(zip(draws(0, 2, 2), draws(1, 2, 0), strict=True)) == draws(0, 1, 0)


@pytest.mark.parametrize("parts", [None, 8])
@pytest.mark.parametrize("weights", [(99, 1), (90, 7, 2, 1), (5, 3, 3, 1, 1)])
def test_shares_hold_over_all_parts_together(parts, weights):
    listed = [S(Files(8, 200, 10**4 * n), weight) for n, weight in enumerate(weights)]
    mix = us.StreamMix(listed, 4, until=320, parts=parts)
    items = flat(flat(load(mix, rank, 8) for rank in range(8)))
    counts = np.bincount(np.array(items) // 10**4, minlength=len(weights))
    assert np.abs(counts - 320 * np.array(weights) / sum(weights)).max() < 2


def test_a_small_source_is_not_left_to_a_few_parts():
    mix = us.StreamMix(
        [S(Files(8, 1000), 63), S(Files(8, 10, 10**4), 1)], 8, until=64 * 80, parts=8
    )
    assert sorted(item for item in flat(mix) if item >= 10**4) == list(range(10**4, 10**4 + 80))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_where_all_divides_each_file_is_opened_once(ranks):
    files = Files(12)
    mix = us.StreamMix([S(files, 1)], 5, until=120, parts=4)
    assert sorted(flat(flat(load(mix, rank, ranks) for rank in range(ranks)))) == list(range(120))
    assert sorted(files.opened) == list(range(12))


@pytest.mark.parametrize(
    ("data", "ranks", "message"),
    [
        (Files(8), 6, r"6 rank\(s\) times 1 worker\(s\) do not divide parts=4, .* read 3 times"),
        (Files(10), 1, r"parts=4 does not divide the 10 files .* read 1\.2 times"),
        (sources.InOrder(range(80)), 1, "is an iterable, so each of the 4 parts reads all of it"),
    ],
)
def test_otherwise_the_loader_says_what_it_costs(data, ranks, message):
    with pytest.warns(us.UnisampleWarning, match=message):
        list(load(us.StreamMix([S(data, 1)], 2, until=48, parts=4), 0, ranks))


@pytest.mark.parametrize("options", [{}, {"shuffle": 2}, {"read": sources.OnRandom}], ids=str)
@pytest.mark.parametrize("size", [4, 10, 50])
def test_a_restart_on_other_ranks_reads_at_most_two_files_again(options, size):
    def make(files):
        return us.StreamMix([S(files, 1)], 3, until=200 * size, parts=8)

    before, after, steps = Files(200, size, **options), Files(200, size, **options), 30 * size + 1
    savers = [load(make(before), rank, 2, tail="exact") for rank in (0, 1)]
    seen = flat(flat(itertools.islice(loader, steps) for loader in savers))
    states = through_json([loader.state_dict() for loader in savers])
    for rank in range(4):
        loader = load(make(after), rank, 4, tail="drop")
        loader.load_state_dict(states[::-1])
        seen += flat(itertools.islice(loader, 4))
    assert len(set(before.opened) & set(after.opened)) <= 2 * 8
    assert sorted(seen) == sorted(flat(itertools.islice(make(before), 2 * steps + 16)))


@pytest.mark.parametrize("shared", ["global", "own"])
def test_files_that_share_a_generator_are_all_read_again(shared):
    def part(shard):
        dice = random if shared == "global" else random.Random(shard.seed)
        return shard.split(range(6), lambda n: dice.sample(range(20 * n, 20 * n + 20), 20))

    unbroken = list(sources.alone(part, 3))
    for steps in range(2, 40, 3):
        saver, resumed = sources.alone(part, 3), sources.alone(part, 3)
        list(itertools.islice(saver, steps))
        resumed.load_state_dict(saver.state_dict())
        assert list(resumed) == unbroken[steps:]


def test_shuffle_moves_items_only_within_their_window():
    plain, mixed = (list(Files(5, shuffle=n)(us.Shard(0, 1, 0, 0, 7))) for n in (0, 16))
    assert mixed != plain
    assert [sorted(mixed[at : at + 16]) for at in range(0, 50, 16)] == [
        sorted(plain[at : at + 16]) for at in range(0, 50, 16)
    ]


def states_of(make, ranks, steps):
    loaders = [load(make(), rank, ranks, tail="exact") for rank in range(ranks)]
    for loader in loaders:
        list(itertools.islice(loader, steps))
    return [loader.state_dict() for loader in loaders]


@pytest.mark.parametrize("until", [240, "longest"])
@pytest.mark.parametrize("parts", [4, None])
def test_states_that_do_not_belong_together_are_refused(until, parts):
    def make(**options):
        return two(until, **{"parts": parts, **options})

    early, late = states_of(make, 2, 2), states_of(make, 2, 3)
    loader = load(make(), 0, 2, tail="exact")
    loader.load_state_dict(early)
    before = loader.state_dict()
    for states, message in [
        ([early[0], late[1]], "different steps"),
        ([early[0], {**early[1], "epoch": 1}], "different steps"),
        ([early[0], states_of(lambda: make(seed=1), 2, 2)[1]], "seed is 1"),
        ([early[0], early[0]], r"the ranks \[0, 0\]"),
        (states_of(lambda: make(parts=2), 2, 2), "parts is 2"),
        ([], "empty"),
        ([early[0], 3], "not a dict"),
    ]:
        with pytest.raises(us.StateError, match=message):
            loader.load_state_dict(states)
        assert loader.state_dict() == before


@pytest.mark.parametrize(
    "circle", [None, [0] * 7, [0, [1], 0, 1, 0, [], 0], [0, [], 0, 1, 0, [[0]], 0]]
)
def test_a_damaged_circle_is_refused(circle):
    state = two().state_dict()
    with pytest.raises(us.StateError, match="damaged"):
        two().load_state_dict({**state, "position": {**state["position"], "circle": circle}})


@pytest.mark.parametrize("ranks", [2, 3])
def test_without_a_length_one_state_does_until_a_part_has_ended(ranks):
    def make():
        return us.StreamMix(
            [S(lambda s: range(100 * s.number, 100 * s.number + (8, 40)[s.number != 1]), 1)],
            2,
            parts=4,
        )

    def rest(state):
        loaders = [load(make(), rank, ranks, tail="exact") for rank in range(ranks)]
        for loader in loaders:
            loader.load_state_dict(state)
        return sorted(flat(loaders))

    assert rest(states_of(make, 2, 3)[0]) == sorted(list(make())[6:])
    late = states_of(make, 2, 14)
    if ranks == 2:
        assert rest(late[0]) == rest(late)
    for state in late if ranks == 3 else ():
        with pytest.raises(us.StateError, match="Some parts had ended"):
            rest(state)


@pytest.mark.parametrize("threads", [False, True])
def test_finding_its_place_is_not_a_stuck_worker(threads):
    delay = [0.0]

    def part(shard):
        for number in itertools.count():
            time.sleep(delay[0])
            yield number

    saver = load(sources.alone(part, 1, until=10**6))
    list(itertools.islice(saver, 150))
    delay[0] = 0.02
    resumed = load(sources.alone(part, 1, until=10**6), num_workers=1, threads=threads, timeout=2)
    resumed.load_state_dict(saver.state_dict())
    assert next(iter(resumed)) == [150]


class Large:
    def __iter__(self):
        return ((number, bytes(1000)) for number in range(2 * 8200 + 5000))


@pytest.mark.parametrize("tail", ["exact", "pad", "drop"])
def test_one_of_many_ranks_holds_about_its_own_batch(tail):
    loader = load(sources.alone(Large(), 2), 4000, 4100, tail=tail)
    batches = iter(loader)
    tracemalloc.start()
    try:
        found = [next(batches), next(batches)]
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()
    plan = us.Batches(2 * 8200 + 5000, 2)
    expected = us.batch_sampler(plan, backend="numpy", rank=4000, world_size=4100, tail=tail)
    assert [[number for number, _ in batch] for batch in [*found, *batches]] == list(expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: two(parts=0), "parts=0"),
        (lambda: two(parts=2.5), "parts=2.5"),
        (lambda: us.StreamMix([S(iter("ab"), 1)], 1, parts=2), "leave parts out"),
        (lambda: us.Shard(0, 1, 0, 0, 0).split(["ab"], iter, shuffle=True), "shuffle=True"),
        (lambda: us.Shard(0, 1, 0, 0, 0).split(["ab"], iter, shuffle=-1), "shuffle=-1"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(us.UnisampleError, match=message):
        make()


def test_a_mix_of_streams_has_no_methods_that_it_would_refuse():
    assert not hasattr(two(), "skip")
    assert not hasattr(two(), "set_weights")


@pytest.mark.parametrize("seed", range(4))
def test_a_part_that_is_dealt_only_empty_files_goes_on(seed):
    def make():
        files = Files(8, 20, read=lambda items: items if items.start < 60 else ())
        return us.StreamMix([S(files, 1)], 4, until=1200, parts=4, seed=seed)

    whole = list(load(make()))
    assert len(whole) == 300
    assert set(flat(whole)) == set(range(60))
    resumed = load(make())
    resumed.load_state_dict(states_of(make, 2, 70))
    assert list(resumed) == whole[140:]


@pytest.mark.parametrize("until", [40, "longest"])
def test_a_part_that_is_always_empty_is_an_error(until):
    mix = us.StreamMix([S(Files(4), 1), S(sources.Parts([1, 2]), 1)], 4, until=until, parts=4)
    with pytest.raises(ValueError, match=r"part 2 of 4\) is empty.*fewer parts"):
        list(load(mix))


def test_files_from_a_generator_that_is_used_up_are_an_error():
    files = iter(["ab", "cd"])
    mix = us.StreamMix(
        [S(lambda shard: shard.split(files, iter), 1)], 2, until="each_once", parts=2
    )
    with pytest.raises(ValueError, match="got no files"):
        list(load(mix))


def test_an_error_names_its_file():
    mix = us.StreamMix([S(lambda shard: shard.split(["12", "3x"], lambda f: map(int, f)), 1)], 4)
    with pytest.raises(ValueError, match="invalid literal") as caught:
        list(load(mix))
    assert "Raised while reading the file '3x'." in caught.value.__notes__


def test_a_state_for_other_files_is_refused_for_that():
    def make(count):
        return us.StreamMix([S(Files(count), 1)], 4, until=160, parts=4)

    resumed = load(make(20))
    resumed.load_state_dict(states_of(lambda: make(16), 2, 8))
    with pytest.raises(us.StateError, match="If its files have changed"):
        list(resumed)


def interleaved(stream):
    import datasets

    return datasets.interleave_datasets([stream, stream])


@pytest.mark.needs("trainers")
class TestHuggingFace:
    @pytest.fixture
    def reads(self):
        return []

    @pytest.fixture
    def stream(self, reads):
        import datasets

        def rows(files):
            for file in files:
                for number in range(50 * file, 50 * file + 50):
                    reads.append(number)
                    yield {"n": number}

        return datasets.IterableDataset.from_generator(rows, gen_kwargs={"files": list(range(8))})

    def epochs(self, stream, parts=4):
        mix = us.StreamMix([S(stream, 1)], 5, parts=parts, until="each_once")
        loaders = [load(mix, rank, 2) for rank in (0, 1)]
        return [[row["n"] for row in flat(flat(loaders))] for _ in range(2)]

    @pytest.mark.filterwarnings("error::unisample.UnisampleWarning")
    @pytest.mark.parametrize("is_shuffled", [False, True])
    def test_it_is_split_by_its_own_files(self, stream, reads, is_shuffled):
        stream = stream.shuffle(seed=0, buffer_size=20) if is_shuffled else stream
        first, second = self.epochs(stream.map(dict, batched=True).filter(lambda row: row["n"] % 2))
        assert sorted(first) == sorted(second) == list(range(1, 400, 2))
        assert first != second
        assert Counter(reads) == dict.fromkeys(range(400), 2)

    @pytest.mark.parametrize(
        ("change", "parts", "why"),
        [
            (lambda s: s.skip(70), 4, r"has a step \(skip\)"),
            (lambda s: s.take(70), 4, r"has a step \(take\)"),
            (
                lambda s: s.map(lambda _, at: {"n": at}, with_indices=True),
                4,
                r"has a step \(a map that counts rows\)",
            ),
            (interleaved, 4, "is interleaved"),
            (lambda s: s, 10, r"has only 8 file\(s\)"),
        ],
    )
    def test_or_is_read_whole_where_its_rows_would_change(self, stream, change, parts, why):
        with pytest.warns(us.UnisampleWarning, match=why):
            first, _ = self.epochs(change(stream), parts)
        assert sorted(first) == sorted(row["n"] for row in change(stream))

    def test_its_shuffle_mixes_files_and_the_callers_stream_keeps_it(self, stream):
        shuffled = stream.shuffle(seed=0, buffer_size=100).map(dict)
        before = list(shuffled)
        batches = list(load(us.StreamMix([S(shuffled, 1)], 20, parts=4)))
        assert all(len({row["n"] // 50 for row in batch}) == 2 for batch in batches)
        assert list(shuffled) == before

    def test_shuffled_parquet_files_do_not_each_end_in_a_sleep(self, tmp_path, monkeypatch):
        import datasets

        paths, slept = [str(tmp_path / f"{number}.parquet") for number in range(4)], []
        for path in paths:
            datasets.Dataset.from_dict({"n": [1, 2]}).to_parquet(path)
        stream = datasets.IterableDataset.from_parquet(paths, cache_dir=str(tmp_path))
        monkeypatch.setattr(time, "sleep", slept.append)
        assert len(self.epochs(stream.shuffle(seed=0))[0]) == 8
        assert not slept

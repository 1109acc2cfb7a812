import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unisample as us
from tests.strategies import flat
from tests.streams import sources
from tests.streams.sources import load, through_json
from tests.streams.test_parts import Files
from unisample.data.rows import is_row

pytestmark = pytest.mark.filterwarnings("ignore:.*(The batches are right|come more often)")


def sample(number):
    """Its tokens are `100 * number + 1` and so on. One in eight has none."""
    return list(range(100 * number + 1, 100 * number + 1 + number * 5 % 8))


def documents(numbers):
    return map(sample, numbers)


def source_of(kind, count=12):
    return {
        "files": lambda: Files(count, read=documents),
        "shuffled files": lambda: Files(count, shuffle=7, read=documents),
        "callable": lambda: sources.Parts(list(documents(range(10 * count)))),
        "list": lambda: list(documents(range(10 * count))),
        "stateful": lambda: sources.Seekable(list(documents(range(10 * count)))),
        "told": lambda: sources.ByEpoch(documents(range(10 * count))),
    }[kind]()


kinds = st.sampled_from(["files", "shuffled files", "callable", "list", "stateful", "told"])


def tokens(batches):
    return [[row["input_ids"].tolist() for row in batch] for batch in batches]


@given(kinds, st.booleans(), st.integers(1, 40), st.sampled_from([None, 1, 3]))
@settings(max_examples=20)
def test_each_token_comes_once_a_pass_in_rows_as_packeds(kind, split, buffer, parts):
    packed = us.PackedStream(source_of(kind), 9, split=split, buffer=buffer, labels=True, pad=7)
    mix = us.StreamMix([us.Source(packed, 1)], 2, until="each_once", parts=parts)
    for rows in (
        flat(mix),
        flat(mix),
        list(us.PackedStream(source_of(kind), 9, split=split, labels=True, pad=7)),
    ):
        real = np.concatenate([row["input_ids"][row["segment_ids"] > 0] for row in rows])
        assert sorted(real) == flat(documents(range(120)))
        for row in rows:
            is_start = row["position_ids"] == 0
            assert is_row(row)
            assert set(row["input_ids"][row["segment_ids"] == 0]) <= {7}
            assert (row["labels"] == np.where(is_start, -100, row["input_ids"])).all()
            assert (np.diff(row["input_ids"])[~is_start[1:]] == 1).all()
            assert (
                split
                or (row["input_ids"] % 100 == row["position_ids"] + 1)[row["segment_ids"] > 0].all()
            )


@given(kinds, st.booleans(), st.integers(6, 30), st.sampled_from([None, 2]), st.integers(2, 40))
@settings(max_examples=25)
def test_it_resumes_exactly_and_again(kind, split, buffer, parts, steps):
    def make(state=None):
        packed = us.PackedStream(source_of(kind), 9, split=split, buffer=buffer)
        loader = load(us.StreamMix([us.Source(packed, 1)], 2, until=200, parts=parts))
        if state:
            loader.load_state_dict(through_json(state))
        return loader

    first = make()
    seen = tokens(itertools.islice(first, steps))
    second = make(first.state_dict())
    seen += tokens(itertools.islice(second, 9))
    assert seen + tokens(make(second.state_dict())) == tokens(make())


@pytest.mark.parametrize("split", [False, True])
def test_over_split_files_a_restart_reads_only_what_it_held(split):
    def make(files):
        return us.StreamMix([us.Source(us.PackedStream(files, 9, split=split, buffer=20), 1)], 2)

    saver, resumed = make(source_of("files", 100)), make(files := source_of("files", 100))
    batches = iter(saver)
    list(itertools.islice(batches, 150))
    resumed.load_state_dict(saver.state_dict())
    assert tokens([next(iter(resumed))]) == tokens([next(batches)])
    assert len(files.opened) <= 9


def test_log_normal_lengths_fill_their_rows():
    lengths = np.random.default_rng(0).lognormal(5.7, 0.8, 10_000).clip(1, 2048).astype(int)
    rows = sum(1 for _ in us.PackedStream(map(np.ones, lengths), 2048))
    assert lengths.sum() / (2048 * rows) > 0.995


def test_streams_mix_by_tokens_and_the_collators_take_their_rows(backend):
    long, short = (
        us.PackedStream([[1] * 30] * 90, 16, split=True),
        us.PackedStream([[2] * 2] * 900, 16),
    )
    mix = us.StreamMix([us.Source(long, 3), us.Source(short, 1)], 4, until=40)
    batches = us.loader(mix, backend=backend, collate_fn=us.collate_flat)
    found = flat(batch["input_ids"].tolist()[0] for batch in batches)
    assert (found.count(1), found.count(2)) == (480, 160)


def test_a_state_is_refused_by_other_rows():
    def make(row_length=9, **options):
        return sources.alone(us.PackedStream([[1]], row_length, **options))

    for other in (make(8), make(split=True), make(buffer=10)):
        with pytest.raises(us.StateError, match="packing"):
            other.load_state_dict(make().state_dict())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: us.PackedStream("train.txt", 4), "source is 'train.txt', which is not a stream"),
        (lambda: us.PackedStream([], 0), "row_length=0"),
        (lambda: us.PackedStream([], 4, buffer=0), "buffer=0"),
        (lambda: us.PackedStream([], 4, pad=None), "pad=None"),
        (
            lambda: list(us.PackedStream([[1], [1] * 5], 4)),
            "Sample 1 of a PackedStream's pass has 5",
        ),
        (lambda: list(us.PackedStream([{"text": "a"}], 4)), "can't be packed"),
        (lambda: sources.alone(us.PackedStream(lambda: [], 4)), "takes a Shard"),
        (
            lambda: sources.alone(us.PackedStream(sources.Seekable([]), 4), resume="quick"),
            "Leave resume out",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(us.UnisampleError, match=re.escape(message)):
        call()

"""`max_errors`."""

import itertools
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import unisample as us
from tests.backends.native import Made
from tests.sampling.test_iterator import caught, each_way, failing
from tests.strategies import PLANS, batches_of, build_sampler
from unisample.testing.subject import array, loop

# Generated Blocks seldom have the readers that suit the ranks.
pytestmark = pytest.mark.filterwarnings("ignore:Each block")

quiet = pytest.mark.filterwarnings("ignore:Sample .* failed in epoch")


def loader_of(plan, *bad, backend="numpy", **options):
    options = {"max_errors": len(bad), **options}
    return us.loader(failing(*bad, size=plan.size), plan, backend=backend, **options)


def replacements(plan, *bad, epoch=0, **options):
    """The pairs of a sample and what came in its place."""
    loader = loader_of(plan, *bad, **options)
    loader.set_epoch(epoch)
    planned = itertools.chain(*batches_of(plan, epoch))
    pairs = zip(planned, itertools.chain(*loop(loader)), strict=True)
    return {(index, other) for index, other in pairs if index != other}


@each_way
def test_a_failed_sample_is_replaced_warned_of_and_listed(backend, options):
    plan = us.Mix([us.Source(30, 1), us.Source(10, 1)], 4, until=60)
    loader = loader_of(plan, 7, 33, backend=backend, sources="ids", **options)
    assert loader.skipped == []
    for epoch in range(2):
        with pytest.warns(us.UnisampleWarning) as warned:
            batches = loop(loader)
        assert [ids for _, ids in batches] == [[0, 0, 1, 1]] * 15
        assert all(plan.source_of(batch).tolist() == ids for batch, ids in batches)
        assert not {7, 33} & {index for batch, _ in batches for index in batch}
        listed = sorted((index, repr(error)) for index, error in loader.skipped)
        assert listed == [(7, "KeyError(7)"), (33, "KeyError(33)")]  # 33 came three times
        ours = [str(w.message) for w in warned if w.category is us.UnisampleWarning]
        assert [f"epoch {epoch} and is replaced" in message for message in ours] == [True] * 2


@quiet
@each_way
@pytest.mark.parametrize("sources", [None, "ids", "parts"])
def test_in_evaluation_it_is_left_out(backend, options, sources):
    plan = us.Mix([4, 2], 3, until="each_once", shuffle=False)
    loader = loader_of(plan, 0, 1, 4, 2, backend=backend, sources=sources, **options)
    expected = {None: [3, 5], "ids": [[3, 5], [0, 1]], "parts": [[3], [5]]}
    assert (loop(loader), loader.state_dict()["position"]) == ([expected[sources]], 6)
    assert [index for index, _ in loader.skipped] == [0, 1, 4, 2]


@quiet
@each_way
def test_one_more_is_raised_and_costs_its_batch(options):
    loader = loader_of(us.Batches(8, 2), 1, 2, 3, max_errors=2, tail="exact", **options)
    assert caught(iter(loader)) == [[0], KeyError, [4, 5], [6, 7]]
    with pytest.raises(KeyError) as info:
        loop(loader)
    assert "Sample 3 is one more than max_errors=2" in info.value.__notes__[-1]
    assert (len(loader.skipped), loader.state_dict()["position"]) == (2, 2)
    loader.load_state_dict(loader.state_dict())  # the same epoch goes on, and so does its count
    assert caught(iter(loader)) == [KeyError, [4, 5], [6, 7]]


@quiet
def test_the_substitute_is_the_same_in_any_epoch_batch_size_and_worker():
    def found(batch_size, **options):
        sources = [us.Source(30, 1), us.Source(10, 1, plan=us.Batches(10, shuffle=True))]
        return replacements(us.Mix(sources, batch_size), 3, 4, 35, **options)

    first = found(4)
    assert sorted(index for index, _ in first) == [3, 4, 35]
    assert first == found(6, epoch=2) == found(2, num_workers=2, multiprocessing_context="fork")


@quiet
def test_a_substitute_keeps_to_what_the_plan_promises():
    labels, lengths = np.arange(60) % 6, np.arange(60) // 2 + 1
    bad = (0, 7, 31, 58, 59)
    for plan in (us.PK(labels, 3, 2), us.Weighted.balanced(labels, 4, num_samples=400)):
        pairs = replacements(plan, *bad)
        assert len(pairs) == 5
        assert all(labels[index] == labels[other] for index, other in pairs)
    for batch in loop(loader_of(us.Buckets(lengths, max_tokens=64, groups=labels % 2), *bad)):
        assert len(batch) * lengths[batch].max() <= 64
        assert len(set(labels[batch] % 2)) == 1
    odd = labels % 2
    for plan in (us.Batches(indices=np.flatnonzero(odd)), us.Weighted(odd, 4, num_samples=400)):
        assert [odd[other] for _, other in replacements(plan, 7, 31, 59)] == [1] * 3


@given(data=st.data(), ranks=st.integers(1, 3))
def test_any_plan_keeps_its_steps_and_shapes_and_the_other_samples(data, ranks):
    plan = data.draw(st.one_of(*PLANS.values()))
    drawn = [np.array(batch).reshape(len(batch), -1)[:, -1] for batch in batches_of(plan)]
    bad = data.draw(st.sampled_from(np.concatenate([[-1], *drawn]).tolist()))

    def sample(key):
        if np.ravel(key)[-1] == bad:
            raise KeyError(bad)
        return np.ravel(key).tolist()

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"backend": "numpy", "collate_fn": list, "rank": 0, "world_size": ranks}
        options["tail"] = build_sampler(plan, 0, ranks, "pad").tail
        whole = loop(us.loader(Made(lambda k: np.ravel(k).tolist(), plan.size), plan, **options))
        mended = caught(iter(us.loader(Made(sample, plan.size), plan, max_errors=1, **options)))
    assert len(mended) == len(whole)
    for batch, planned in zip(mended, whole, strict=True):
        if batch is KeyError:  # nothing else could stand in for it
            assert bad in [key[-1] for key in planned]
            assert set(plan.substitutes(bad, [key[-1] for key in planned], 0)) <= {bad}
            continue
        for key, wanted in zip(batch, planned, strict=True):
            assert key == wanted if wanted[-1] != bad else key[:-1] == wanted[:-1] and key != wanted
            if isinstance(plan, us.Mix):
                assert plan.source_of(key[-1]) == plan.source_of(wanted[-1])


def test_a_source_that_cannot_be_read_at_all_is_an_error():
    loader = loader_of(us.Mix([us.Source(8, 1), us.Source(2, 1)], 2), 8, 9, max_errors=99)
    with pytest.raises(KeyError) as info:
        loop(loader)
    assert "can't replace sample" in info.value.__notes__[-1]


def test_a_collate_fn_that_fails_is_no_samples_fault():
    loader = loader_of(us.Batches(4, 2), max_errors=9, collate_fn=lambda samples: 1 // samples[0])
    assert (caught(iter(loader)), loader.skipped) == ([ZeroDivisionError, 0], [])


@quiet
def test_an_image_that_is_opened_and_not_yet_decoded(backend, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 255, (3, 32, 32, 3), dtype="uint8")
    for number, picture in enumerate(pixels):
        Image.fromarray(picture).save(tmp_path / f"{number}.png")
    (tmp_path / "1.png").write_bytes((tmp_path / "1.png").read_bytes()[:500])
    dataset = Made(lambda index: {"image": Image.open(tmp_path / f"{index}.png")}, 3)
    loader = us.loader(dataset, us.Batches(3, 3), backend=backend, max_errors=1, tail="exact")
    assert loop(loader) == [{"image": pixels[::2].tolist()}]
    assert [(index, type(error)) for index, error in loader.skipped] == [(1, OSError)]


@pytest.mark.parametrize("value", [-1, 1.5, True, None])
def test_a_bad_limit(value):
    with pytest.raises(us.UnisampleError, match=f"max_errors={value}"):
        loader_of(us.Batches(4), max_errors=value)


def test_a_stream_is_refused():
    with pytest.raises(us.UnisampleError, match="Catch it inside the source"):
        us.loader(us.StreamMix([us.Source(range(4), 1)], 2), backend="numpy", max_errors=1)


@quiet
@pytest.mark.parametrize("tail", ["pad", "exact"])
@pytest.mark.parametrize("bad", [0, 2])
def test_large_arrays(backend, tail, bad):
    dataset = Made(lambda index: (np.full(1 << 14, failing(bad)[index]), index), 4)
    ((rows, indices),) = us.loader(
        dataset, us.Batches(4, 4), backend=backend, max_errors=1, tail=tail
    )
    assert array(rows)[:, -1].tolist() == array(indices).tolist()
    assert (len(rows), set(array(indices).tolist())) == (3 + (tail == "pad"), {0, 1, 2, 3} - {bad})


@quiet
def test_a_substitute_follows_the_weights_and_keeps_p_labels():
    assert replacements(us.Weighted([1, 1] + [1e-9] * 998, 4), 0) == {(0, 1)}
    labels = np.arange(12) // 2
    for batch in loop(loader_of(us.PK(labels, 2, 2, num_batches=12), 0, 1)):
        assert labels[batch[0]] == labels[batch[1]] != labels[batch[2]] == labels[batch[3]]


def test_the_limit_cannot_be_set_later(backend):
    with pytest.raises(us.UnisampleError, match="max_errors can't be set"):
        loader_of(us.Batches(4), backend=backend).max_errors = 3


def test_an_image_that_was_closed_on_purpose_is_left_alone(tmp_path):
    Image.new("L", (3, 2)).save(tmp_path / "0.png")
    with Image.open(tmp_path / "0.png") as image:
        options = {"max_errors": 1, "collate_fn": lambda images: images[0].size}
    assert list(us.loader([image], us.Batches(1), backend="numpy", **options)) == [(3, 2)]

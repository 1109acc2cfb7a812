import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.strategies import batches_of, chi_square_is_usual, flat, sampler, seeds


@given(
    st.lists(st.integers(1, 20), min_size=4, max_size=12),
    st.integers(1, 4),
    st.integers(1, 5),
    st.integers(1, 30),
    st.sampled_from([None, "size"]),
    seeds,
)
def test_the_rules(sizes, p, k, count, weights, seed):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    plan = us.PK(labels, p, k, num_batches=count, label_weights=weights, seed=seed)
    batches = np.array(list(sampler(plan))).reshape(count, p, k)
    assert (labels[batches] == labels[batches[:, :, :1]]).all()
    assert all(len(set(labels[batch[:, 0]])) == p for batch in batches)
    for group in batches.reshape(-1, k):
        assert len(set(group)) == min(k, sizes[labels[group[0]]])
    for label, size in enumerate(sizes):
        own = batches[labels[batches] == label]
        assert all(
            len(set(own[a : a + size])) == len(own[a : a + size]) for a in range(0, 150, size)
        )
    turns = np.bincount(labels[batches[:, :, 0]].ravel(), minlength=len(sizes))
    exact = count * p * (np.array(sizes) / sum(sizes) if weights else 1 / len(sizes))
    assert np.max(exact) > count or np.abs(turns - exact).max() < 1


def test_labels_with_too_few_samples():
    labels = np.repeat(np.arange(40), np.arange(40) % 6 + 1)
    for batch in batches_of(us.PK(labels, 16, 4)):
        assert list(Counter(labels[batch]).values()) == [4] * 16


def test_every_sample_once_where_that_fits():
    batches = batches_of(us.PK(np.arange(400) % 100, 4, 4))
    assert len(batches) == 25
    assert sorted(flat(batches)) == list(range(400))


def test_any_hashable_labels_give_the_same_batches():
    numbers = [3, 1, 4, 1, 5, 3, 4, 5] * 2
    names = {3: "a", 1: ("b", 2), 4: b"c", 5: 2.5}
    forms = [np.array(numbers), np.array(numbers) * 10**9, np.array(numbers).astype(str)]
    for labels in [*forms, [names[n] for n in numbers], list(np.array(numbers, dtype=np.uint8))]:
        assert batches_of(us.PK(labels, 2, 2)) == batches_of(us.PK(numbers, 2, 2))


@pytest.mark.needs("torch")
def test_tensors_are_labels_by_value():
    import torch

    labels, expected = torch.arange(16) % 4, batches_of(us.PK([0, 1, 2, 3] * 4, 2, 2))
    assert batches_of(us.PK(labels, 2, 2)) == batches_of(us.PK(list(labels), 2, 2)) == expected


def test_labels_come_up_by_their_weights_over_epochs():
    weights = {"a": 1, "b": 2, "c": 3, "d": 4, "e": 0}
    labels = np.array(list(weights))
    plan = us.PK(labels, 1, 1, label_weights=weights, num_batches=1)
    seen = Counter(labels[plan.batch(0, epoch)[0]] for epoch in range(500))
    assert "e" not in seen
    assert chi_square_is_usual([seen[name] for name in "abcd"], np.array([50, 100, 150, 200]))


def test_all_labels_meet_equally_often():
    plan = us.PK(np.arange(12), 4, 1, num_batches=3000)
    pairs = Counter(flat(itertools.combinations(sorted(batch), 2) for batch in sampler(plan)))
    assert len(pairs) == 66
    assert chi_square_is_usual(list(pairs.values()), 3000 * 6 / 66)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"p": 4}, "p=4 .* only 3 labels"),
        ({"labels": []}, "only 0 labels"),
        ({"k": 0}, "k=0"),
        ({"k": 9}, "pass num_batches"),
        ({"labels": [[1, 2], [2, 3]]}, "can't be a label"),
        ({"labels": [1.0, float("nan")]}, "NaN"),
        ({"label_weights": "sizes"}, "Did you mean 'size'"),
        ({"label_weights": {0: 1, 1: 1}}, r"no weight for the labels \[2\]"),
        ({"label_weights": {0: 1, 1: 1, 2: -1}}, r"label_weights\[2\]=-1"),
        ({"label_weights": {0: 1, 1: 0, 2: 0}}, "only 1 labels of positive weight"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(us.UnisampleError, match=message):
        us.PK(**{"labels": [0, 1, 2] * 4, "p": 2, "k": 2, **arguments})

"""What a window costs a model, on data in the worst order. Run it to print the docs' table."""

import numpy as np
import pytest

import unisample as us

BLOCK, BATCH, EPOCHS = 16, 32, 10


def accuracy(shuffle, seeds):
    """Of a softmax on the digits, stored sorted by class: the mean in percent, on held-out ones."""
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    points = np.c_[images / 16, np.ones(len(images))]
    is_held_out = np.arange(len(labels)) % 4 == 0
    stored = np.flatnonzero(~is_held_out)[np.argsort(labels[~is_held_out], kind="stable")]
    hits = []
    for seed in range(seeds):
        plan = us.Batches(stored, BATCH, shuffle=shuffle, drop_last=True, seed=seed)
        sampler, weights = us.batch_sampler(plan, backend="numpy"), np.zeros((65, 10))
        for epoch in range(EPOCHS):
            for batch in map(stored.take, sampler):
                scores = np.exp(points[batch] @ weights)
                errors = scores / scores.sum(axis=1, keepdims=True) - np.eye(10)[labels[batch]]
                weights -= (1 - epoch / EPOCHS) * points[batch].T @ errors / BATCH
        hits.append((points[is_held_out] @ weights).argmax(axis=1) == labels[is_held_out])
    return 100 * np.mean(hits)


@pytest.mark.needs("torch")  # the environments that have it have scikit-learn
def test_training_comes_within_a_point_of_a_full_shuffle():
    full = accuracy(True, 3)
    assert full > 94
    assert accuracy(us.Blocks(BLOCK), 3) > full - 1
    assert accuracy(False, 1) < full - 1


if __name__ == "__main__":
    print(f"in order {accuracy(False, 1):.1f}, a full shuffle {accuracy(True, 20):.1f}")
    for size in (BLOCK, 64):
        for window in (1, 2, 4, 8, 16):
            print(
                f"blocks of {size}, {window=}: {accuracy(us.Blocks(size, window=window), 20):.1f}"
            )

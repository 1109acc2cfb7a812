"""Train a small network on scikit-learn's digits, mixed 3:1 with shifted, noisy copies.

    python examples/train_digits.py --backend torch     # or paddle, jittor

Only the model differs between the frameworks. The digest of the indices is the same on all.
"""

from __future__ import annotations

import argparse
import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import unisample as us

# A function that takes one training step and returns the loss, and one that predicts scores.
Model = tuple[Callable[[Any, Any], float], Callable[[Any], Any]]
HIDDEN, RATE = 256, 5e-3


def torch_model() -> Model:
    import torch
    from torch import nn

    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(64, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 10))
    optimizer = torch.optim.Adam(network.parameters(), RATE)

    def step(images: Any, labels: Any) -> float:
        loss = nn.functional.cross_entropy(network(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, lambda images: network(images).detach()


def paddle_model() -> Model:
    import paddle
    from paddle import nn

    paddle.seed(0)
    network = nn.Sequential(nn.Linear(64, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 10))
    optimizer = paddle.optimizer.Adam(RATE, parameters=network.parameters())

    def step(images: Any, labels: Any) -> float:
        loss = nn.functional.cross_entropy(network(images), labels)
        optimizer.clear_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return step, network


def jittor_model() -> Model:
    import jittor
    from jittor import nn

    jittor.set_seed(0)
    network = nn.Sequential(nn.Linear(64, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 10))
    optimizer = nn.Adam(network.parameters(), RATE)

    def step(images: Any, labels: Any) -> float:
        loss = nn.cross_entropy_loss(network(images), labels)
        optimizer.step(loss)
        return loss.item()

    return step, network


MODELS = {"torch": torch_model, "paddle": paddle_model, "jittor": jittor_model}


def datasets() -> tuple[Any, Any, Any]:
    """The training, auxiliary and held-out samples, as `(image, label)`."""
    images, labels = load_digits(return_X_y=True)
    samples = list(zip((images / 16).astype("float32"), labels.astype("int64"), strict=True))
    train, held_out = us.split_dataset(samples, (4, 1), generator_seed=0, stratify=labels)
    random, shifted = np.random.RandomState(0), []
    for image, label in us.Subset(train, range(200)):
        moved = np.roll(image.reshape(8, 8), random.choice([-1, 1]), axis=random.randint(2))
        shifted.append(((moved.ravel() + random.normal(0, 0.1, 64)).astype("float32"), label))
    return train, shifted, held_out


class Numbered:
    """Adds its index to each sample, so that the digest is of what really reached the model."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return (*self.dataset[index], index)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--backend", choices=MODELS, required=True)
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--workers", type=int, default=0)
    arguments = parser.parse_args()

    train, shifted, held_out = datasets()
    sources = [us.Source(train, 3, main=True, name="digits"), us.Source(shifted, 1, name="shifted")]
    plan = us.Mix(sources, batch_size=64, seed=7)
    print(plan)
    options = {"backend": arguments.backend, "num_workers": arguments.workers}
    loader = us.loader(Numbered(plan.dataset), plan, **options)
    evaluation = us.loader(held_out, us.Batches(held_out, 128), tail="exact", **options)

    step, predict = MODELS[arguments.backend]()
    digest = hashlib.sha256()
    for epoch in range(arguments.epochs):
        losses = []
        for images, labels, indices in loader:
            losses.append(step(images, labels))
            digest.update(indices.numpy().astype("<i8").tobytes())
        print(f"epoch {epoch + 1:>2}/{arguments.epochs}  loss {np.mean(losses):.4f}", flush=True)

    right = sum((predict(x).numpy().argmax(1) == y.numpy()).sum() for x, y in evaluation)
    print(f"held-out accuracy: {right / len(held_out):.2%} of {len(held_out)} images")
    print(f"digest of the indices: {digest.hexdigest()[:16]}")


if __name__ == "__main__":
    main()

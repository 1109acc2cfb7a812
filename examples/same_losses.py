"""Port a training loop, and check the port loss by loss.

One linear model is trained from the same weights: in plain PyTorch with torch's own sampler, and
on Paddle and Jittor with unisample giving torch's order. The losses agree at every step.

    python examples/same_losses.py                # all three
    python examples/same_losses.py torch paddle   # or some; the first is the reference
"""

import sys

import numpy as np

import unisample as us
from unisample.compat.torch import RandomSampler

SEED, BATCH_SIZE, EPOCHS, RATE, TOLERANCE = 7, 16, 3, 0.1, 1e-4

random = np.random.RandomState(0)
POINTS = random.randn(100, 8).astype("float32")
TARGETS = (POINTS @ random.randn(8, 3) / 3 + random.randn(100, 3) / 10).astype("float32")
DATASET = list(zip(POINTS, TARGETS, strict=True))
START = (random.randn(8, 3) / 3).astype("float32")


def ported_loader(backend: str) -> object:
    """What `DataLoader(DATASET, BATCH_SIZE, sampler=RandomSampler(...))` becomes."""
    sampler = RandomSampler(DATASET, seed=SEED, backend=backend)
    return us.loader(DATASET, sampler, batch_size=BATCH_SIZE, backend=backend)


def train_torch() -> list[float]:
    """The original, which does not use unisample."""
    import torch

    sampler = torch.utils.data.RandomSampler(DATASET, generator=torch.Generator().manual_seed(SEED))
    loader = torch.utils.data.DataLoader(DATASET, BATCH_SIZE, sampler=sampler)
    weights = torch.tensor(START, requires_grad=True)
    optimizer, losses = torch.optim.SGD([weights], lr=RATE), []
    for _ in range(EPOCHS):
        for points, targets in loader:
            loss = torch.nn.functional.mse_loss(points @ weights, targets)
            losses.append(loss.item())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    return losses


def train_paddle() -> list[float]:
    import paddle

    loader = ported_loader("paddle")
    weights = paddle.to_tensor(START, stop_gradient=False)
    optimizer, losses = paddle.optimizer.SGD(RATE, parameters=[weights]), []
    for _ in range(EPOCHS):
        for points, targets in loader:
            loss = paddle.nn.functional.mse_loss(points @ weights, targets)
            losses.append(loss.item())
            optimizer.clear_grad()
            loss.backward()
            optimizer.step()
    return losses


def train_jittor() -> list[float]:
    import jittor as jt

    loader = ported_loader("jittor")
    weights = jt.array(START)
    optimizer, losses = jt.optim.SGD([weights], lr=RATE), []
    for _ in range(EPOCHS):
        for points, targets in loader:
            loss = jt.nn.mse_loss(points @ weights, targets)
            losses.append(loss.item())
            optimizer.step(loss)
    return losses


TRAINERS = {"torch": train_torch, "paddle": train_paddle, "jittor": train_jittor}


def main(names: list[str]) -> None:
    if not set(names) <= set(TRAINERS):
        sys.exit(f"Name some of: {', '.join(TRAINERS)}.")
    losses = np.array([TRAINERS[name]() for name in names]).T
    print("step", *(f"{name:>9}" for name in names))
    for step, row in enumerate(losses):
        print(f"{step:4}", *(f"{loss:9.6f}" for loss in row))
    gap = np.abs(losses - losses[:, :1]).max()
    print(f"largest difference: {gap:.1e}")
    if not gap <= TOLERANCE:
        sys.exit("The losses differ.")


if __name__ == "__main__":
    main(sys.argv[1:] or list(TRAINERS))

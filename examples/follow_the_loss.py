"""Train on digits of different difficulty, and draw more of whichever has the higher loss.

Halfway, the run is saved and started again with one more source. The two old sources go on where
they were in their passes, and the new one starts its first.
"""

from __future__ import annotations

import itertools
import logging
import sys
import tempfile
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset

import unisample as us

ROUNDS, STEPS_A_ROUND = 5, 50


def make_datasets() -> dict[str, TensorDataset]:
    """Three thirds of the digits: as they are, under noise, and with the upper half covered."""
    pixels, classes = load_digits(return_X_y=True)
    images, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(classes)
    noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    kinds = {
        "clean": images,
        "noisy": images + 0.6 * noise,
        "covered": images * (torch.arange(64) >= 32),
    }
    return {
        name: TensorDataset(kind[third::3], labels[third::3])
        for third, (name, kind) in enumerate(kinds.items())
    }


def train(datasets: dict[str, TensorDataset], checkpoint: Path) -> None:
    """One leg of the run. It goes on from the checkpoint if there is one, and then writes it."""
    sources = [us.Source(data, 1, name=name) for name, data in datasets.items()]
    plan = us.Mix(sources, 64, until=10**9)
    loader = us.loader(plan.dataset, plan, backend="torch", sources="ids", allow_changes=True)

    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))
    optimizer = torch.optim.Adam(network.parameters(), 5e-3)
    parts = {"network": network, "optimizer": optimizer, "loader": loader}
    if checkpoint.exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)

    batches = iter(loader)
    for _ in range(ROUNDS):
        totals, counts = torch.zeros(len(sources)), torch.zeros(len(sources))
        for (images, labels), source in itertools.islice(batches, STEPS_A_ROUND):
            losses = nn.functional.cross_entropy(network(images), labels, reduction="none")
            optimizer.zero_grad()
            losses.mean().backward()
            optimizer.step()
            totals += source.bincount(losses.detach(), len(sources))
            counts += source.bincount(minlength=len(sources))
        # Every rank must set the same weights at the same step. So with several, average the
        # losses over them first: torch.distributed.all_reduce both `totals` and `counts` here.
        means = totals / counts
        loader.set_weights(means / means.sum() + 0.05)  # the floor keeps every loss measured

        shown = zip(datasets, counts / counts.sum(), means, strict=True)
        print("   ".join(f"{name} {share:4.0%} loss {loss:.2f}" for name, share, loss in shown))
    torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)


def main() -> None:
    logging.basicConfig(stream=sys.stdout, format="%(message)s")
    logging.getLogger("unisample").setLevel(logging.INFO)  # a load says there what has changed
    datasets = make_datasets()
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = Path(folder, "checkpoint.pt")
        print(f"Each source's share of the samples, and its loss, over {STEPS_A_ROUND} steps:")
        train({name: datasets[name] for name in ("clean", "noisy")}, checkpoint)
        print("Starting again from the checkpoint, with one more source.")
        train(datasets, checkpoint)


if __name__ == "__main__":
    main()

"""Learn a 4-dimensional embedding of digits with the batch-hard triplet loss, in PyTorch.

The loss compares each image with the farthest one of its own class in the batch and the nearest of
another. `PK` makes sure that every image has both.
"""

from __future__ import annotations

import torch
from sklearn.datasets import load_digits
from torch import nn

import unisample as us


def triplet_loss(points: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    distances, same = torch.cdist(points, points), labels[:, None] == labels
    farthest_own = distances.masked_fill(~same, 0).amax(1)
    nearest_other = distances.masked_fill(same, torch.inf).amin(1)
    return nn.functional.softplus(farthest_own - nearest_other).mean()


def main() -> None:
    pixels, classes = load_digits(return_X_y=True)
    images, labels = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(classes)
    dataset = torch.utils.data.TensorDataset(images, labels)
    train, held_out = us.split_dataset(dataset, (4, 1), generator_seed=0, stratify=classes)
    known, asked = (torch.tensor(part.indices) for part in (train, held_out))

    plan = us.PK(labels[known], p=8, k=4, seed=1)
    print(plan)
    loader = us.loader(train, plan, backend="torch")

    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 4))
    optimizer = torch.optim.Adam(network.parameters(), 3e-3)

    def recall() -> float:
        """How often a held-out image's nearest training image has its class."""
        nearest = torch.cdist(network(images[asked]), network(images[known])).argmin(1)
        return (labels[known][nearest] == labels[asked]).float().mean().item()

    print(f"untrained  recall@1 {recall():.1%}")
    for epoch in range(1, 31):
        for batch, batch_labels in loader:
            optimizer.zero_grad()
            triplet_loss(network(batch), batch_labels).backward()
            optimizer.step()
        if epoch % 5 == 0:
            print(f"epoch {epoch:>2}   recall@1 {recall():.1%}", flush=True)


if __name__ == "__main__":
    main()

"""A torch input pipeline, as it was written, on torch, Paddle and Jittor.

It has random augmentations, a subclass of a sampler and a `collate_fn` of its own. The port changes
the sampler's import and the loader's line. Each backend then sees the original's samples, and the
same augmentations as the others.

    python examples/port_a_pipeline.py                # all three
    python examples/port_a_pipeline.py torch paddle   # or some
"""

import random
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

import unisample as us
from unisample.compat.torch import DistributedSampler

SEED, BATCH_SIZE, EPOCHS = 7, 8, (3, 4)


class Clips(torch.utils.data.Dataset):
    """Augmented with the global generators of Python, NumPy and torch."""

    def __len__(self) -> int:
        return 30

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        clip = torch.arange(4.0 + index % 5) * np.random.uniform(0.5, 1.5) + torch.randn(())
        return clip.flip(0) if random.random() < 0.5 else clip, index


def pad(samples: list[tuple[torch.Tensor, int]]) -> dict[str, torch.Tensor]:
    clips, indices = zip(*samples, strict=True)
    padded = torch.nn.utils.rnn.pad_sequence(list(clips), batch_first=True)
    return {"clips": padded, "indices": torch.tensor(indices)}


def short_first(base: type) -> type:
    """The project's sampler. In a real port only the import of its base class changes."""

    class ShortFirst(base):
        def __iter__(self) -> Iterator[int]:
            return iter(sorted(super().__iter__(), key=lambda index: index % 5))

    return ShortFirst


def run(loader: Iterable[dict[str, Any]], sampler: Any) -> dict[str, list[Any]]:
    """The training loop, which stays as it is."""
    seen: dict[str, list[Any]] = {"clips": [], "indices": []}
    for epoch in EPOCHS:
        sampler.set_epoch(epoch)
        for batch in loader:
            for name, tensor in batch.items():
                seen[name].append(tensor.numpy().tolist())
    return seen


def original() -> dict[str, list[Any]]:
    sampler = short_first(torch.utils.data.DistributedSampler)(Clips(), 1, 0, seed=SEED)
    loader = torch.utils.data.DataLoader(
        Clips(), sampler=sampler, batch_size=BATCH_SIZE, num_workers=2, collate_fn=pad
    )
    return run(loader, sampler)


def ported(backend: str) -> dict[str, list[Any]]:
    sampler = short_first(DistributedSampler)(Clips(), 1, 0, seed=SEED)
    loader = us.loader(
        Clips(), sampler, batch_size=BATCH_SIZE, num_workers=2, collate_fn=pad, backend=backend
    )
    return run(loader, sampler)


def main(backends: list[str]) -> None:
    indices = original()["indices"]
    runs = [ported(backend) for backend in backends]
    for backend, seen in zip(backends, runs, strict=True):
        if seen["indices"] != indices or seen["clips"] != runs[0]["clips"]:
            sys.exit(f"{backend} differs.")
        print(f"{backend}: the original's samples, and the augmentations of {backends[0]}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["torch", "paddle", "jittor"])

"""A plain torch input pipeline: JPEG files, random crops and flips, a weighted sampler, 2 workers.

`port_a_pipeline.py` runs it as it is, and with another import of `data`.

    python examples/photo_pipeline.py PHOTOS RECORDING   # PHOTOS has a folder for each class
"""

import itertools
import random
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils import data

import unisample as us

SIDE = 96


class Photos(data.Dataset):
    """Augmented with the global generators of torch, Python and NumPy."""

    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.glob("*/*.jpg"))
        classes = sorted({path.parent.name for path in self.paths})
        self.labels = [classes.index(path.parent.name) for path in self.paths]

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        with Image.open(self.paths[index]) as image:
            left, top = (int(torch.randint(length - SIDE, ())) for length in image.size)
            pixels = np.array(image.crop((left, top, left + SIDE, top + SIDE)))
        photo = torch.from_numpy(pixels).permute(2, 0, 1) / 255 * np.random.uniform(0.8, 1.2)
        return photo.flip(2) if random.random() < 0.5 else photo, self.labels[index]


def main(folder: str, recording: str) -> None:
    photos, generator = Photos(Path(folder)), torch.Generator().manual_seed(7)
    counts = Counter(photos.labels)
    weights = [1 / counts[label] for label in photos.labels]
    sampler = data.WeightedRandomSampler(weights, len(photos), generator=generator)
    loader = data.DataLoader(photos, 16, sampler=sampler, num_workers=2, generator=generator)
    us.record(itertools.chain(loader, loader), recording)  # two epochs


if __name__ == "__main__":
    main(*sys.argv[1:])

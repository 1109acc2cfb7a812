"""Small datasets, and batches as plain lists on any backend."""

from pathlib import Path

import numpy as np

CONFIGS = Path(__file__).parent / "configs"


class People:
    """Sample i is i. It has the attributes that PaddleClas's samplers read."""

    def __init__(self, size=96, identities=12, cameras=2):
        self.labels = [i % identities for i in range(size)]
        self.cameras = [i // identities % cameras for i in range(size)]

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return np.array(index)


class Pairs:
    """Sample i is `([i], i % 3)`. Every third image is wide."""

    def __init__(self, size=20):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return np.array([index], dtype=np.float32), index % 3

    def get_height_and_width(self, index):
        return (10, 30) if index % 3 == 0 else (30, 10)


def plain(tensor):
    return np.asarray(tensor.numpy() if hasattr(tensor, "numpy") else tensor).tolist()


def epoch_of(loader):
    return [plain(batch) for batch in loader]


def pair_indices(loader):
    return [[int(row[0]) for row in plain(batch[0])] for batch in loader]


def flat(batches):
    return [index for batch in batches for index in batch]


def launch_as(monkeypatch, rank, world_size):
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", str(world_size))

"""The datasets that the loaders are timed on. Each sample is a pair, whose second is a label."""

from __future__ import annotations

import random
import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

IMAGE = (3, 224, 224)


class Copies:
    """Each sample is a new array or tensor, as after decoding."""

    def __init__(self, size: int, pattern: Any, copy: Callable[[Any], Any] = np.copy) -> None:
        self.size, self.pattern, self.copy = size, pattern, copy

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.copy(self.pattern), index


class Photos:
    """JPEG files, decoded, cropped at random to 224 pixels and scaled to float32.

    The files are pieces of scikit-learn's two photographs at 340 by 256 pixels, the size to which
    ImageNet is often cut beforehand.
    """

    def __init__(self, size: int, folder: Path) -> None:
        self.size, self.paths = size, [folder / f"{number}.jpg" for number in range(256)]
        photos, dice = load_sample_images().images, random.Random(0)
        for number, path in enumerate(self.paths):
            left, top = dice.randrange(140), dice.randrange(52)
            piece = Image.fromarray(photos[number % 2]).crop((left, top, left + 500, top + 375))
            piece.resize((340, 256)).save(path, quality=90)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Any, int]:
        left, top = random.randrange(116), random.randrange(32)
        with Image.open(self.paths[index % len(self.paths)]) as image:
            pixels = np.asarray(image.crop((left, top, left + 224, top + 224)))
        scaled = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
        scaled *= 1 / 255
        return scaled, index


class Uneven:
    """A sample sleeps for 1 ms, and one in 50 for 150 ms."""

    def __init__(self, size: int) -> None:
        self.size = size

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Any, int]:
        time.sleep(0.001 if index % 50 else 0.15)
        return np.ones(4, np.float32), index


class Texts:
    """Rows of 5 to 60 words, for `tokenise`."""

    def __init__(self, size: int) -> None:
        dice = random.Random(0)
        words = [f"w{number:x}" for number in range(30_000)]
        self.rows = [" ".join(dice.choices(words, k=dice.randint(5, 60))) for _ in range(size)]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> tuple[str, int]:
        return self.rows[index], index


def tokenise(tensor: Callable[[Any], Any], samples: list[tuple[str, int]]) -> tuple[Any, Any]:
    """Words hashed to ids and padded to the longest row, and the labels."""
    rows = [[zlib.crc32(word) % 50_000 for word in text.encode().split()] for text, _ in samples]
    ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
    for at, row in enumerate(rows):
        ids[at, : len(row)] = row
    return tensor(ids), tensor(np.array([label for _, label in samples]))

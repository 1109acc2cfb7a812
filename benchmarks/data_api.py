"""The `DataLoader` of `unisample.backends.torch` beside torch's own, and what `record` costs."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from datasets_to_load import IMAGE, Copies, Photos
from forks import in_fork
from loaders import BATCH, speeds
from timing import Row, medians, milliseconds

import unisample as us
from unisample.backends.torch import DataLoader


def measure(rounds: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        photos, small = Photos(2048, Path(folder)), Copies(50_000, np.ones(4, np.float32))
        for name, data, workers, target in (
            ("3x224x224 arrays", Copies(2048, np.ones(IMAGE, np.float32)), 2, 4),
            ("JPEG files", photos, 2, 1.7),
            ("4 numbers", small, 2, 1),
            ("4 numbers", small, 0, 1),
        ):
            kinds = DataLoader, torch.utils.data.DataLoader
            pair = (functools.partial(k, data, BATCH, True, num_workers=workers) for k in kinds)
            names = f"`DataLoader`, {name}, {workers} workers", "torch's"
            yield Row(*names, "µs a sample", *speeds(rounds, *pair), target)
        loader = DataLoader(photos, BATCH, True, num_workers=2)
        recorded = milliseconds(lambda: us.record(loader, Path(folder, "a.jsonl")))
        bare = milliseconds(lambda: [np.from_dlpack(x).ravel()[::1024].max() for x, _ in loader])
        figures = in_fork(lambda: medians(rounds, recorded, bare))
        yield Row("`record`, JPEG files, 2 workers", "the loop alone", "ms", *figures, 1 / 1.2)

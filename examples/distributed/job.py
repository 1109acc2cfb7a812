"""What the three training scripts share: the data, the checkpoint and the loop.

The checkpoint holds arrays and the loader's state, so a run that one script began can be finished
by another, on any number of processes.
"""

import argparse
import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

import unisample as us

FEATURES, CLASSES, LEARNING_RATE = 16, 4, 0.1


class Blobs:
    """Points around one centre for each class. `jitter` is an augmentation."""

    def __init__(self, size: int, seed: int, jitter: float = 0.0) -> None:
        centres = np.random.default_rng(0).normal(size=(CLASSES, FEATURES))
        generator = np.random.default_rng(seed)
        self.labels = generator.integers(CLASSES, size=size)
        self.points = centres[self.labels] + generator.normal(size=(size, FEATURES))
        self.jitter = jitter

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[np.ndarray, int]:
        point = self.points[index] + np.random.normal(scale=self.jitter, size=FEATURES)
        return point.astype("float32"), int(self.labels[index])


class Job:
    """The loaders of one rank, and the weights to start from."""

    def __init__(self, backend: str, rank: int) -> None:
        parser = argparse.ArgumentParser(description="Train a linear model, with checkpoints.")
        parser.add_argument("--epochs", type=int, default=2)
        parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.npz"))
        parser.add_argument("--save-every", type=int, default=10, metavar="STEPS")
        parser.add_argument("--num-workers", type=int, default=1)
        self.options, self.rank = parser.parse_args(), rank

        clean, noisy = Blobs(1500, seed=1, jitter=0.1), Blobs(200, seed=2, jitter=1.0)
        plan = us.Mix([us.Source(clean, 3, main=True), us.Source(noisy, 1)], 32, seed=7)
        self.train = us.loader(
            plan.dataset, plan, backend=backend, num_workers=self.options.num_workers
        )
        # With "exact" no sample is repeated to even out the ranks, so the accuracy is the true one.
        held_out = Blobs(257, seed=3)
        self.test = us.loader(held_out, us.Batches(held_out, 64), backend=backend, tail="exact")

        self.weight = np.zeros((CLASSES, FEATURES), "float32")
        self.bias = np.zeros(CLASSES, "float32")
        self.first_epoch = 0
        if self.options.checkpoint.exists():
            with np.load(self.options.checkpoint) as saved:
                self.weight, self.bias = saved["weight"], saved["bias"]
                state = json.loads(saved["loader"].item())
            self.train.load_state_dict(state)
            self.first_epoch = state["epoch"]
            self.say(f"resuming epoch {state['epoch']} after {state['position']} samples")

    def run(self, step: Callable, parameters: Callable) -> None:
        """Call `step(points, labels)` on each batch. `parameters()` gives the weight and bias."""
        for epoch in range(self.first_epoch, self.options.epochs):
            self.train.set_epoch(epoch)  # it keeps a position just loaded in this epoch
            number = 0
            for number, (points, labels) in enumerate(self.train, 1):
                loss = step(points, labels)
                if number % self.options.save_every == 0:
                    self.save(*parameters())
            if number:
                self.save(*parameters())
                self.say(f"epoch {epoch}: {number} steps, last loss {loss:.3f}")

    def save(self, weight: np.ndarray, bias: np.ndarray) -> None:
        """The state is the same on every rank, so one of them writes it."""
        if self.rank == 0:
            # Renamed once it is whole, so that a kill leaves the last checkpoint as it was.
            partial = self.options.checkpoint.with_suffix(".partial.npz")
            np.savez(partial, weight=weight, bias=bias, loader=json.dumps(self.train.state_dict()))
            os.replace(partial, self.options.checkpoint)

    def count(self, predict: Callable) -> list[int]:
        """This rank's right answers and samples.

        One rank may take a step fewer than another, so nothing in this loop may wait for the
        others. The caller adds up the counts afterwards.
        """
        right = seen = 0
        for points, labels in self.test:
            right += int((predict(points).argmax(1) == labels.numpy()).sum())
            seen += labels.shape[0]
        return [right, seen]

    def report(self, right: int, seen: int) -> None:
        self.say(f"accuracy {right / seen:.1%} on {seen} samples")

    def say(self, text: str) -> None:
        if self.rank == 0:
            print(text, flush=True)

"""See the loss spike, find its documents, and go on from the last checkpoint without them.

The model only counts which token follows which, so this needs NumPy alone.
"""

from __future__ import annotations

from typing import Any

import numpy as np

import unisample as us

VOCABULARY, SAVE_EVERY = 50, 10


def make_documents() -> list[Any]:
    """Each counts upwards, apart from two long ones that a broken scraper has filled with noise."""
    dice = np.random.default_rng(0)
    documents = [np.arange(*np.cumsum(dice.integers(5, 40, 2))) % VOCABULARY for _ in range(2000)]
    for index in (321, 1456):
        documents[index] = dice.integers(0, VOCABULARY, 60)
    return documents


def surprise(counts: Any, before: Any, after: Any) -> float:
    return float(-np.log(counts[before, after] / counts.sum(1)[before]).mean())


def train(documents: list[Any], checkpoint: dict[str, Any], exclude: list[int]) -> list[int]:
    """Go on from the checkpoint, and keep it up to date. At a spike, give the bad documents."""
    rows = us.Packed(documents, list(map(len, documents)), 64, labels=True, exclude=exclude)
    loader = us.loader(rows, us.Batches(rows, 4, shuffle=True), backend="numpy")
    counts = checkpoint["counts"].copy()
    if "loader" in checkpoint:
        loader.load_state_dict(checkpoint["loader"])

    for step, batch in enumerate(loader, checkpoint["step"] + 1):
        is_target = batch["labels"][:, 1:] != -100
        pairs = batch["input_ids"][:, :-1][is_target], batch["labels"][:, 1:][is_target]
        loss = surprise(counts, *pairs)
        if step > SAVE_EVERY and loss > 1:
            suspects = np.concatenate([rows.members(row) for row in loader.indices or []]).tolist()
            bad = [
                at for at in suspects if surprise(counts, documents[at][:-1], documents[at][1:]) > 3
            ]
            print(f"Step {step}: loss {loss:.2f}. Of the documents {suspects}, exclude {bad}.")
            return bad
        np.add.at(counts, pairs, 1)
        if step % SAVE_EVERY == 0:
            checkpoint.update(step=step, counts=counts.copy(), loader=loader.state_dict())
    print(f"Finished at step {step} with loss {loss:.2f}, without {sorted(exclude)}.")
    return []


def main() -> None:
    documents, exclude = make_documents(), []
    checkpoint = {"step": 0, "counts": np.full((VOCABULARY, VOCABULARY), 0.01)}
    while bad := train(documents, checkpoint, exclude):
        exclude += bad
        print(f"Restarting after step {checkpoint['step']}.")


if __name__ == "__main__":
    main()

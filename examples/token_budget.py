"""Batch real text by a token budget, and count the padding that it saves.

    python examples/token_budget.py [FILE] [--max-tokens N]

The samples are the paragraphs of FILE, or by default of the language reference that ships with
Python. Tokens are words and punctuation marks.
"""

from __future__ import annotations

import argparse
import re
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np

import unisample as us


def tokenise(text: str) -> list[list[int]]:
    """Each paragraph as token numbers from 1 up; 0 is for padding."""
    numbers: dict[str, int] = {}
    paragraphs = (re.findall(r"\w+|[^\w\s]", part) for part in re.split(r"\n\s*\n", text))
    return [[numbers.setdefault(t, len(numbers) + 1) for t in p] for p in paragraphs if p]


def pad(samples: list[list[int]]) -> Any:
    batch = np.zeros((len(samples), max(map(len, samples))), dtype=np.int64)
    for row, tokens in zip(batch, samples, strict=True):
        row[: len(tokens)] = tokens
    return batch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--max-tokens", type=int, default=2048)
    arguments = parser.parse_args()
    text = arguments.file.read_text("utf-8") if arguments.file else "\n\n".join(topics.values())
    samples = [tokens[: arguments.max_tokens] for tokens in tokenise(text)]

    plan = us.Buckets([len(tokens) for tokens in samples], max_tokens=arguments.max_tokens)
    batches = list(us.loader(samples, plan, collate_fn=pad))
    print(f"{len(samples):,} paragraphs in {len(batches)} batches")
    print("first shapes:", ", ".join(str(batch.shape) for batch in batches[:5]))
    print(f"largest batch: {max(batch.size for batch in batches):,} tokens")
    padding = sum((batch == 0).sum() for batch in batches) / sum(batch.size for batch in batches)
    print(f"counted: {padding:.1%} padding")
    print(f"planned: {plan.padding()}")


if __name__ == "__main__":
    main()

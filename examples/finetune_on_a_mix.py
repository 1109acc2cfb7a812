"""Fine-tune a small language model on prose and code, 3 to 1. Run it again, and it resumes.

The text is Python's own: its language reference, and modules of its standard library. It needs the
extra `transformers`, and runs under `torchrun` too.
"""

from __future__ import annotations

import argparse
import inspect
import json
import textwrap
from pydoc_data.topics import topics
from typing import Any

import transformers
from transformers.trainer_utils import get_last_checkpoint

import unisample as us
from unisample.integrations.transformers import PlanTrainer

LENGTH = 64


def rows(texts: list[str], tokenizer: Any) -> list[dict[str, list[int]]]:
    """The texts laid end to end, and cut into rows of `LENGTH` tokens."""
    ids = [token for each in tokenizer(texts, verbose=False)["input_ids"] for token in each]
    pieces = (ids[start : start + LENGTH] for start in range(0, len(ids) - LENGTH + 1, LENGTH))
    return [{"input_ids": piece, "labels": piece} for piece in pieces]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--output", default="finetuned")
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    prose = rows(list(topics.values()), tokenizer)
    code = rows([inspect.getsource(m) for m in (argparse, json.decoder, textwrap)], tokenizer)
    sources = [us.Source(prose, 3, name="prose"), us.Source(code, 1, name="code")]
    plan = us.Mix(sources, batch_size=4, until=10**6)

    args = transformers.TrainingArguments(
        options.output, max_steps=options.steps, save_steps=10, logging_steps=2, report_to=[]
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model)
    trainer = PlanTrainer(model=model, args=args, train_dataset=plan.dataset, train_plan=plan)
    if checkpoint := get_last_checkpoint(options.output):
        print("Resuming from", checkpoint)
    trainer.train(checkpoint)

    last = [entry for entry in trainer.state.log_history if "loss" in entry][-1]
    shares = ", ".join(f"{name} {last[f'share/{name}']:.0%}" for name in ("prose", "code"))
    print(f"Step {last['step']}: loss {last['loss']:.4f}; {shares}")


if __name__ == "__main__":
    main()

"""The loader's file in a trainer's checkpoint, and whether the trainer can go on from it."""

from __future__ import annotations

import io
import math
import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object

from unisample.errors import StateError
from unisample.integrations.transformers.count import Count
from unisample.integrations.transformers.loader import TrainingLoader
from unisample.sampling.steps import Steps, Tail

FILE_NAME, FORMAT = "unisample_state.pt", 1


def drawn_by_all(loader: TrainingLoader) -> list[int]:
    """Each source's samples over all ranks. Every process must call it."""
    by_rank = dict(gather_object([(loader.core.world.rank, loader.drawn)]))
    total: list[int] = np.sum(list(by_rank.values()), axis=0).tolist()
    return total


def save(loader: TrainingLoader, args: Any, folder: str) -> None:
    """Write the file. Every process must call it, since callable streams have a state on each."""
    by_rank = dict(gather_object([(loader.core.world.rank, loader.state_dict())]))
    is_per_rank = loader.feed.is_stream and loader.dataset.setup.sharded
    drawn = drawn_by_all(loader)
    content = {
        "format": FORMAT,
        "states": [by_rank[rank] for rank in range(len(by_rank) if is_per_rank else 1)],
        "drawn": drawn,
        "global_batch": _global_batch(loader, args),
    }
    if loader.is_detached:
        content["detached"] = True
    if loader.allows_changes:
        names = [source.name for source in loader.core.plan.sources]
        content["drawn_by_name"] = dict(zip(names, drawn, strict=True)) | loader.drawn_by_removed
    torch.save(content, buffer := io.BytesIO())
    try:
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except pickle.UnpicklingError as error:
        raise StateError(
            "A source's state_dict() holds objects that could not be loaded safely at a resume. "
            "Return only numbers, strings, tensors, and lists or dicts of those."
        ) from error
    if args.should_save:
        os.makedirs(folder, exist_ok=True)
        Path(folder, FILE_NAME).write_bytes(buffer.getvalue())


def load(loader: TrainingLoader, args: Any, folder: str, global_step: int) -> None:
    """Put the loader where the checkpoint was, unless the trainer's count would lose samples."""
    if not (path := Path(folder, FILE_NAME)).is_file():
        raise StateError(
            f"The checkpoint {folder} has no {FILE_NAME}, so no PlanTrainer saved it. To take its "
            "weights and start the trainer's epoch afresh, set ignore_data_skip=True."
        )
    content = torch.load(path, weights_only=True)
    if content["format"] > FORMAT:
        raise StateError(f"{path} has the newer format {content['format']}. Upgrade unisample.")
    rank, states = loader.core.world.rank, content["states"]
    loader.load_state_dict(state := states[min(rank, len(states) - 1)])
    _load_drawn(loader, content)
    loader.is_detached = content.get("detached", False)
    if (count := loader.count) is None:
        return
    left, saved, now = loader.core.remaining(), content["global_batch"], _global_batch(loader, args)
    own = (state["epoch"], count.length - left) if left else (state["epoch"] + 1, 0)
    epoch, done = count.place(global_step)
    is_off = (epoch, done) != own
    if loader.allows_changes:
        loader.is_detached |= is_off or bool(loader.core.changes)
    if loader.is_detached:
        is_resized = is_off and math.prod(saved) != math.prod(now)
        _check_epochs(loader.core.coming(), loader.core.tail, count, global_step, is_resized)
    elif is_off:
        raise StateError(
            f"The trainer takes step {global_step} for batch {done} of epoch {epoch}, and the "
            f"checkpoint's samples end at batch {own[1]} of epoch {own[0]}. {_way_out(saved, now)}"
        )


def _load_drawn(loader: TrainingLoader, content: dict[str, Any]) -> None:
    drawn = content["drawn"]
    if "drawn_by_name" in content:
        by_name = dict(content["drawn_by_name"])
        drawn = [by_name.pop(source.name, 0) for source in loader.core.plan.sources]
        loader.drawn_by_removed = by_name
    loader.drawn[:] = drawn if loader.core.world.rank == 0 else 0


def _check_epochs(coming: Steps, tail: Tail, count: Count, step: int, is_resized: bool) -> None:
    """Refuse `num_train_epochs` where the trainer would make the wrong number of steps of it."""
    if count.epochs is None:
        return
    later = Steps(coming.plan, coming.world, tail, coming.epoch + 1).count
    batches = coming.count + math.ceil((count.epochs - coming.epoch - 1) * later)
    needed = count.step_after(step, max(batches, 0))
    planned = math.ceil(count.epochs * count.step_after(0, count.length))
    if batches > 0 and (is_resized or needed > planned):
        raise StateError(
            f"The trainer takes num_train_epochs={count.epochs:g} for {planned} steps, and from "
            f"this checkpoint the plan reaches that epoch's end at step {needed}. "
            f"Set max_steps={needed}."
        )


def _global_batch(loader: TrainingLoader, args: Any) -> list[int]:
    return [loader.batch_size or 1, loader.core.world.size, args.gradient_accumulation_steps]


def _way_out(saved: list[int], now: list[int]) -> str:
    if saved == now:
        return "An epoch was cut short. Set ignore_data_skip=True to start this one afresh."
    steps, rest = divmod(int(np.prod(saved)), now[0] * now[1])
    as_it_was = (
        f"batch_size={saved[0]} on {saved[1]} process(es) with "
        f"gradient_accumulation_steps={saved[2]}"
    )
    if rest or steps == now[2]:
        return f"Keep batch_size times processes, and the accumulation, as they were: {as_it_was}."
    return f"It was saved at {as_it_was}. Set gradient_accumulation_steps={steps}."

"""The loader's file in a trainer's checkpoint, and whether the trainer can go on from it."""

from __future__ import annotations

import io
import math
import pickle
from pathlib import Path
from typing import NamedTuple, TypeGuard

import numpy as np
import torch
from accelerate.utils import gather_object
from transformers import TrainingArguments

from unisample import checks
from unisample.errors import StateError
from unisample.integrations.transformers.loader import TrainerEpochs, TrainingLoader
from unisample.protocols import State
from unisample.sampling.changing import ChangingSampler
from unisample.sampling.steps import Steps, Tail

FILE_NAME, FORMAT = "unisample_state.pt", 1


class _GlobalBatch(NamedTuple):
    """What an update is made of. The file holds it as a list."""

    batch_size: int
    processes: int
    accumulation: int

    @classmethod
    def of(cls, loader: TrainingLoader, args: TrainingArguments) -> _GlobalBatch:
        return cls(loader.batch_size or 1, loader.core.world.size, args.gradient_accumulation_steps)


def drawn_by_all(loader: TrainingLoader) -> list[int]:
    """Each source's samples over all ranks. Every process must call it."""
    by_rank = dict(gather_object([(loader.core.world.rank, loader.drawn)]))
    total: list[int] = np.sum(list(by_rank.values()), axis=0).tolist()
    return total


def save(loader: TrainingLoader, args: TrainingArguments, folder: str) -> None:
    """Write the file. Every process must call it, since each may have a state of its own."""
    by_rank = dict(gather_object([(loader.core.world.rank, loader.state_dict())]))
    ranks = range(1 if loader.core.has_one_state else len(by_rank))
    drawn = drawn_by_all(loader)
    content = {
        "format": FORMAT,
        "states": [by_rank[rank] for rank in ranks],
        "drawn": drawn,
        "global_batch": list(_GlobalBatch.of(loader, args)),
    }
    if loader.is_detached:
        content["detached"] = True
    if loader.core.allows_changes:
        by_name = dict(zip(loader.source_names, drawn, strict=True))
        content["drawn_by_name"] = by_name | loader.drawn_by_removed
    torch.save(content, buffer := io.BytesIO())
    try:
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)
    except pickle.UnpicklingError as error:
        raise StateError(
            "A source's state_dict() holds objects that could not be loaded safely at a resume. "
            "Return only numbers, strings, tensors, and lists or dicts of those."
        ) from error
    if args.should_save:
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, FILE_NAME).write_bytes(buffer.getvalue())


def load(loader: TrainingLoader, args: TrainingArguments, folder: str, global_step: int) -> None:
    """Put the loader where the checkpoint was, unless the trainer's count would lose samples."""
    content = _read(folder)
    states = content["states"]
    state = states[min(loader.core.world.rank, len(states) - 1)]
    # Without a length, ranks go from epoch to epoch by themselves, and need only their own.
    is_own_enough = len(states) == 1 or (
        loader.is_endless and len(states) == loader.core.world.size
    )
    loader.load_state_dict(state if is_own_enough else states)
    if "drawn_by_name" not in content and len(content["drawn"]) != len(loader.drawn):
        raise _damaged(Path(folder, FILE_NAME), "it counts other sources")
    _load_drawn(loader, content)
    loader.is_detached = content.get("detached", False)
    if (epochs := loader.epochs) is None:
        return
    saved, now = _GlobalBatch(*content["global_batch"]), _GlobalBatch.of(loader, args)
    left = loader.core.remaining()
    ours = (state["epoch"], epochs.length - left) if left else (state["epoch"] + 1, 0)
    trainers = epochs.place(global_step)
    if isinstance(loader.core, ChangingSampler):
        loader.is_detached |= trainers != ours or bool(loader.core.changes)
    if loader.is_detached and (coming := loader.core.coming()) is not None:
        is_resized = trainers != ours and math.prod(saved) != math.prod(now)
        _check_epochs(coming, loader.core.tail, epochs, global_step, is_resized)
    elif trainers != ours:
        raise StateError(
            f"The trainer takes step {global_step} for batch {trainers[1]} of epoch {trainers[0]}, "
            f"and the checkpoint's samples end at batch {ours[1]} of epoch {ours[0]}. "
            + _way_out(saved, now)
        )


def seed_in(folder: str) -> int:
    """The seed of the plan that a checkpoint was saved with."""
    plan = _read(folder)["states"][0].get("plan")
    seed = plan.get("seed") if isinstance(plan, dict) else None
    if not checks.is_integer(seed) or not 0 <= seed < 2**64:
        raise _damaged(Path(folder, FILE_NAME), "it has no seed")
    return seed


def _read(folder: str) -> State:
    if not (path := Path(folder, FILE_NAME)).is_file():
        raise StateError(
            f"The checkpoint {folder} has no {FILE_NAME}, so no PlanTrainer saved it. To take its "
            "weights and start the trainer's epoch afresh, set ignore_data_skip=True."
        )
    try:
        content = torch.load(path, weights_only=True)
    except Exception as error:  # a damaged archive fails in many ways
        raise _damaged(path, f"it can't be read ({type(error).__name__})") from error
    if not isinstance(content, dict) or type(content.get("format")) is not int:
        raise _damaged(path, "it has no format")
    if content["format"] > FORMAT:
        raise StateError(f"{path} has the newer format {content['format']}. Upgrade unisample.")
    states, by_name = content.get("states"), content.get("drawn_by_name", {})
    is_whole = {
        "states": isinstance(states, list) and states and all(type(s) is dict for s in states),
        "drawn": _are_counts(content.get("drawn")),
        "drawn_by_name": isinstance(by_name, dict) and _are_counts(list(by_name.values())),
        "global_batch": _are_counts(batch := content.get("global_batch")) and len(batch) == 3,
    }
    for name, is_right in is_whole.items():
        if not is_right:
            raise _damaged(path, f"its {name!r} is {checks.show(content.get(name))}")
    return content


def _are_counts(value: object) -> TypeGuard[list[int]]:
    return isinstance(value, list) and all(type(n) is int and 0 <= n < 2**63 for n in value)


def _damaged(path: Path, why: str) -> StateError:
    return StateError(
        f"{path} is damaged, or is not PlanTrainer's: {why}. Resume from another checkpoint; or to "
        "take its weights and start the trainer's epoch afresh, set ignore_data_skip=True."
    )


def _load_drawn(loader: TrainingLoader, content: State) -> None:
    drawn = content["drawn"]
    if "drawn_by_name" in content:
        by_name = dict(content["drawn_by_name"])
        drawn = [by_name.pop(name, 0) for name in loader.source_names]
        loader.drawn_by_removed = by_name
    loader.drawn[:] = drawn if loader.core.world.rank == 0 else 0


def _check_epochs(
    coming: Steps, tail: Tail, epochs: TrainerEpochs, global_step: int, is_resized: bool
) -> None:
    """Refuse `num_train_epochs` where the trainer would make the wrong number of steps of it."""
    if epochs.wanted is None:
        return
    later = Steps(coming.plan, coming.world, tail, coming.epoch + 1).count
    batches = coming.count + math.ceil((epochs.wanted - coming.epoch - 1) * later)
    needed = epochs.step_after(global_step, max(batches, 0))
    planned = math.ceil(epochs.wanted * epochs.step_after(0, epochs.length))
    if batches > 0 and (is_resized or needed > planned):
        raise StateError(
            f"The trainer takes num_train_epochs={epochs.wanted:g} for {planned} steps, and from "
            f"this checkpoint the plan reaches that epoch's end at step {needed}. "
            f"Set max_steps={needed}."
        )


def _way_out(saved: _GlobalBatch, now: _GlobalBatch) -> str:
    if saved == now:
        return "An epoch was cut short. Set ignore_data_skip=True to start this one afresh."
    accumulation, rest = divmod(math.prod(saved), now.batch_size * now.processes)
    as_it_was = (
        f"batch_size={saved.batch_size} on {saved.processes} process(es) with "
        f"gradient_accumulation_steps={saved.accumulation}"
    )
    if rest or accumulation == now.accumulation:
        return f"Keep batch_size times processes, and the accumulation, as they were: {as_it_was}."
    return f"It was saved at {as_it_was}. Set gradient_accumulation_steps={accumulation}."

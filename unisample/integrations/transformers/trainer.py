"""A `transformers.Trainer` that trains on a plan."""

from __future__ import annotations

import copy
import inspect
import itertools
import math
import os
from collections.abc import Mapping
from typing import Any

import torch
from transformers import Trainer, TrainerCallback
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from unisample import api, checks
from unisample.backends.torch import backend
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.integrations.transformers import checkpoint, trl
from unisample.integrations.transformers.loader import TrainingLoader
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.sampling.steps import Steps
from unisample.streams.mix import StreamMix

# The arguments that would choose the batches, each with the value that chooses nothing.
_THE_PLANS = {
    "auto_find_batch_size": False,
    "batch_sampler": "batch_sampler",
    "group_by_length": False,
    "train_sampling_strategy": "random",
}
_DEFAULT_BATCH_SIZE = 8


class PlanTrainer(Trainer):
    """A `Trainer` whose training batches are a plan's, and whose checkpoints hold their state.

    It combines with a subclass of `Trainer`, as in `class Mixed(PlanTrainer, SFTTrainer)`.

    Args:
        *args: the trainer's.
        train_plan: a plan over `train_dataset`, or a `StreamMix`. A mix brings its own dataset.
        loader_options: further arguments of `unisample.loader`, such as `max_errors`.
        **kwargs: the trainer's. The workers and the collator come from these.
    """

    args: Any

    def __init__(
        self,
        *args: Any,
        train_plan: Plan | StreamMix,
        loader_options: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(train_plan, (Plan, StreamMix)):
            raise InvalidTypeError(
                f"train_plan={checks.show(train_plan)} is not a plan. Pass one such as Mix(...), "
                "or a StreamMix."
            )
        self.train_plan, self._loader_options = train_plan, dict(loader_options or {})
        self._resumed_from: str | None = None
        kwargs = dict(**_by_name(type(self), args), **kwargs)
        dataset = kwargs.get("train_dataset")
        if dataset is None and isinstance(train_plan, (Mix, StreamMix)):
            dataset = train_plan.dataset
        is_stream = isinstance(train_plan, StreamMix)
        if dataset is None or (is_stream and dataset is not train_plan):
            raise InvalidValueError(
                f"train_dataset={checks.show(dataset)} is not what train_plan draws from. Pass the "
                "plan's dataset; for a mix, leave it out."
            )
        # The trainer would take a StreamMix for a dataset without a length.
        given = None if is_stream else dataset
        if trl.is_trl(self):
            given = trl.dataset_for(dataset, kwargs.get("args"))
        super().__init__(**{**kwargs, "train_dataset": given})
        if is_stream:
            self.train_dataset = dataset
        elif trl.is_trl(self):
            trl.check_rows_kept(given, self.train_dataset)
        self._check_arguments()
        self.add_callback(_AtTrainBegin(self))
        # So that a plan which does not fit, or a bad option, is refused now.
        self._make_loader(range(self._size()) if not is_stream else dataset, None)

    def get_train_dataloader(self) -> Any:
        """`unisample.loader` over the dataset and collator that the trainer's own would have."""
        own = super().get_train_dataloader()
        return self.accelerator.prepare(self._make_loader(own.dataset, own.collate_fn))

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """The same loader, which its state has put there."""
        return dataloader

    def get_total_train_batch_size(self, args: Any) -> int:
        """The samples in an update, by the plan's batch size."""
        batches: int = super().get_total_train_batch_size(args) // args.train_batch_size
        return batches * (self.train_plan.batch_size or 1)

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As the trainer's. A checkpoint resumes at the next batch, on any number of processes."""
        folder = resume_from_checkpoint or None
        self._resumed_from = get_last_checkpoint(self.args.output_dir) if folder is True else folder
        return super().train(self._resumed_from or resume_from_checkpoint, *args, **kwargs)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """As the trainer's. Into a checkpoint it also writes the loader's state."""
        super().save_model(output_dir, _internal_call)
        name = f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
        # Not from `on_save`: by then the checkpoint has been pushed, and older ones deleted.
        if _internal_call and output_dir and os.path.basename(output_dir) == name:
            checkpoint.save(self._training_loader(), self.args, output_dir)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        """As the trainer's. Beside the loss it logs `share/NAME`, each source's share so far."""
        plan = self.train_plan
        if isinstance(plan, (Mix, StreamMix)) and {"loss", "learning_rate"} <= logs.keys():
            drawn = checkpoint.drawn_by_all(self._training_loader())
            for number, (source, count) in enumerate(zip(plan.sources, drawn, strict=True)):
                logs[f"share/{source.name or number}"] = count / (sum(drawn) or 1)
        super().log(logs, *args, **kwargs)

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """As the trainer's, but the loss leaves out the samples that top up the last step."""
        loss, *rest = super().prediction_step(model, dict(inputs), *args, **kwargs)
        step, size = self.accelerator.gradient_state, self.args.eval_batch_size
        is_last = self.args.world_size > 1 and step.in_dataloader and step.end_of_dataloader
        rows = {len(value) for value in inputs.values() if torch.is_tensor(value) and value.ndim}
        if loss is not None and is_last and step.remainder > 0 and rows == {size}:
            # Every rank runs it again, since a sharded model needs them all. Each needs its own
            # mean, which the trainer then weighs by that rank's real samples.
            real = min(max(step.remainder - self.args.process_index * size, 1), size)
            kept = {name: _first(value, real, size) for name, value in inputs.items()}
            own, self.args = self.args, copy.copy(self.args)
            self.args.average_tokens_across_devices = False
            try:
                loss = super().prediction_step(model, kept, *args, **kwargs)[0]
            finally:
                self.args = own
        return loss, *rest

    def _training_loader(self) -> TrainingLoader:
        loader: TrainingLoader = self.callback_handler.train_dataloader
        return loader

    def _size(self) -> int:
        dataset = self.train_dataset
        parts = dataset.values() if isinstance(dataset, Mapping) else [dataset]  # a DatasetDict
        return sum(map(checks.length, parts))

    def _check_arguments(self) -> None:
        args, plan = self.args, self.train_plan
        for name, neutral in _THE_PLANS.items():
            if getattr(args, name, neutral) != neutral:
                raise InvalidValueError(
                    f"{name}={getattr(args, name)!r} would choose the batches, which train_plan "
                    "does. Leave it out; the plan Buckets groups by length."
                )
        sizes = (_DEFAULT_BATCH_SIZE, args.per_device_train_batch_size)
        if sizes[0] != sizes[1] and plan.batch_size not in (None, args.train_batch_size):
            raise InvalidValueError(
                f"per_device_train_batch_size={sizes[1]} is not train_plan's batch_size, "
                f"{plan.batch_size}. Make them equal, or leave the argument out."
            )
        if isinstance(self.train_dataset, Mapping) and len(self.train_dataset) > 1:
            lengths = tuple(map(checks.length, self.train_dataset.values()))
            if not (isinstance(plan, Mix) and plan.by == "batch" and plan.sizes == lengths):
                raise InvalidValueError(
                    "The trainer takes each batch to be from one dataset of its DatasetDict. Pass "
                    'a Mix of those datasets, in their order, with by="batch".'
                )
        if getattr(self.data_collator, "seed", None):
            warn(
                f"The collator's seed={self.data_collator.seed} gives it a generator of its own, "
                "which no checkpoint holds, so its masks differ after a resume. Leave seed out."
            )
        if args.data_seed not in (None, plan.seed):
            raise InvalidValueError(
                f"data_seed={args.data_seed} does not reach train_plan. Pass it as the plan's seed."
            )

    def _make_loader(self, dataset: Any, collate_fn: Any) -> TrainingLoader:
        args, plan = self.args, self.train_plan
        options: dict[str, Any] = {
            "collate_fn": collate_fn,
            "num_workers": args.dataloader_num_workers,
            "prefetch_factor": args.dataloader_prefetch_factor,
            "persistent_workers": args.dataloader_persistent_workers,
            "multiprocessing_context": getattr(args, "dataloader_multiprocessing_context", None),
            "in_order": getattr(args, "dataloader_in_order", True),
            "pin_memory": args.dataloader_pin_memory and args.device.type not in ("cpu", "mps"),
            "tail": _tail(plan, args.dataloader_drop_last),
            **self._loader_options,
        }
        feed = api.loader(dataset, plan, backend="torch", **options).feed
        if options["tail"] == "exact" and feed.sampler.world.size > 1:
            raise InvalidValueError(
                'tail="exact" gives the ranks unequal steps, and training would hang. Leave it out.'
            )
        endless = _needs_to_be_endless(feed.sampler, plan, args)
        own = {name: value for name, value in options.items() if name in backend.options}
        mix = plan if isinstance(plan, (Mix, StreamMix)) else None
        return TrainingLoader(feed, mix, endless, **own)


class _AtTrainBegin(TrainerCallback):
    """Loads the loader's state once the trainer has its own, and has done with its peeks."""

    def __init__(self, trainer: PlanTrainer) -> None:
        self._trainer = trainer

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        loader, folder = kwargs["train_dataloader"], self._trainer._resumed_from
        if not isinstance(loader, TrainingLoader):
            raise InvalidTypeError(
                f"The trainer's loader is a {type(loader).__name__}, and not train_plan's. Leave "
                "get_train_dataloader to PlanTrainer, and name that first among the base classes."
            )
        loader.drawn[:] = 0
        if folder is not None and not args.ignore_data_skip:
            checkpoint.load(loader, args, folder, state.global_step)


def _by_name(kind: type, args: tuple[Any, ...]) -> dict[str, Any]:
    """Positional arguments, by the names that the trainer behind `PlanTrainer` has for them."""
    bases = kind.__mro__[kind.__mro__.index(PlanTrainer) + 1 :]
    signatures = (inspect.signature(base) for base in bases)
    return (
        next(s for s in signatures if "train_dataset" in s.parameters).bind_partial(*args).arguments
    )


def _tail(plan: Plan | StreamMix, drop_last: bool) -> str | None:
    """One that gives all ranks equal steps. Callable streams without a length have no last."""
    if drop_last or plan.drop_last:
        return "drop"
    is_open = isinstance(plan, StreamMix) and plan.setup.sharded and isinstance(plan.until, str)
    return None if is_open else "pad"


def _needs_to_be_endless(sampler: Any, plan: Plan | StreamMix, args: Any) -> bool:
    if isinstance(plan, StreamMix):
        if not sampler.has_length and args.max_steps <= 0:
            raise InvalidValueError(
                f"A StreamMix with until={plan.until!r} has no length. Set max_steps, or pass a "
                "number of samples as until."
            )
        return not sampler.has_length
    lengths, total = set(), 0
    for epoch in itertools.count():
        lengths.add(count := Steps(plan, sampler.world, sampler.tail, epoch).count)
        total += count
        enough = args.max_steps * args.gradient_accumulation_steps
        if not count or (total >= enough if enough > 0 else epoch + 1 >= args.num_train_epochs):
            break
    if len(lengths) > 1 and args.max_steps <= 0:
        raise InvalidValueError(
            f"The epochs of this {type(plan).__name__} differ in length, which the trainer can't "
            f"count by. Set max_steps={math.ceil(total / args.gradient_accumulation_steps)}."
        )
    return len(lengths) > 1


def _first(value: Any, count: int, size: int) -> Any:
    has_rows = isinstance(value, list) or (torch.is_tensor(value) and value.ndim)
    return value[:count] if has_rows and len(value) == size else value

"""A `transformers.Trainer` that trains on a plan."""

from __future__ import annotations

import copy
import functools
import inspect
import os
from collections.abc import Mapping
from typing import Any

import torch
from accelerate.utils import gather_object
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.integrations.transformers import arguments, checkpoint, trl
from unisample.integrations.transformers.attention import Attention, find_attention, wants_flat
from unisample.integrations.transformers.loader import TrainerEpochs, TrainingLoader
from unisample.integrations.transformers.rows import RowCollator, Rows, count_targets, has_rows
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.protocols import Collate
from unisample.streams.mix import StreamMix


class PlanTrainer(Trainer):
    """A `Trainer` whose training batches are a plan's, and whose checkpoints hold their state.

    It combines with a subclass of `Trainer`, as in `class Mixed(PlanTrainer, SFTTrainer)`. Its
    loss on packed rows is the loss on their samples, or it refuses the model at its first step.

    Args:
        *args: the trainer's.
        train_plan: a plan over `train_dataset`, or a `StreamMix`. A mix brings its own dataset. One
            without a seed takes the trainer's `data_seed`, else its `seed`. At a resume it takes
            the checkpoint's. A `StreamMix` without a number as `until`, and a plan whose epochs
            differ in length, need `max_steps`. The trainer then sees one long epoch, and any global
            batch resumes.
        loader_options: further arguments of `unisample.loader`, such as `max_errors`.
        **kwargs: the trainer's. The workers and the collator come from these.
            `ignore_data_skip=True` resumes from the start of the trainer's epoch. XLA and
            DeepSpeed's Ulysses are refused, since there the trainer wraps its loader.

    Packed rows:
        - The model gets the first form in which it keeps two samples apart: positions alone, a 4-D
          mask, or for flash attention one flat row. One whose `forward` takes `segment_ids` gets
          those, and is trusted to use them.
        - Hugging Face's collators that only pad, or take labels from the tokens, are not run. Any
          other runs on the rows, and must keep their shape. Its 2-D mask is dropped. If it gives a
          mask of more axes, its batch goes to the model as it is.
        - The loss of an evaluation is the mean over all its targets, whatever the batch size.

    A run that changes:
        - `skip` counts batches, not updates. A checkpoint includes the calls made up to its step's
          `on_step_end`. `on_train_begin` comes after the state is loaded, and runs again at each
          restart, as `on_epoch_begin` does.
        - After a skip or a changed restart, each of the trainer's epochs keeps its number of steps,
          and goes on where the last one stopped. With `max_steps` the run takes all those steps.
          With `num_train_epochs` it stops after that many of the plan's epochs, which may be before
          the learning rate's schedule ends.

    With a plain Trainer:
        It saves no loader's state, and finds its place from its count of steps. If
        `get_train_dataloader` returns `unisample.loader`, the batches are right, and a plan resumes
        with the same global batch.
    """

    args: TrainingArguments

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
        self._attention: Attention | None = None
        self._evaluates_rows = False
        # In an evaluation on packed rows, each batch's loss and targets.
        self._row_losses: list[tuple[float, int]] | None = None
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
        arguments.check(self.args, train_plan, self.train_dataset, self.data_collator)
        self._seed = self._seed_for(None)
        # First, or the loaded state would undo what another callback does as training begins.
        self.callback_handler.callbacks.insert(0, _KeepInStep(self))
        # So that a plan which does not fit, or a bad option, is refused now.
        self._make_loader(dataset if is_stream else range(self._size()), None)

    def get_train_dataloader(self) -> Any:
        """`unisample.loader` over the dataset and collator that the trainer's own would have."""
        own = super().get_train_dataloader()
        collate_fn = own.collate_fn
        if (given := self._loader_options.get("collate_fn")) is not None:
            collate_fn = RowCollator(given, given, list, self.model)
        if isinstance(collate_fn, RowCollator):
            collate_fn.is_flat = wants_flat(self.model)
            collate_fn.expects_rows = has_rows(self.train_dataset)
        return self.accelerator.prepare(self._make_loader(own.dataset, collate_fn))

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """The same loader, which its state has put there."""
        return dataloader

    def get_total_train_batch_size(self, args: TrainingArguments) -> int:
        """The samples in an update, by the plan's batch size."""
        batches: int = super().get_total_train_batch_size(args) // args.train_batch_size
        return batches * (self.train_plan.batch_size or 1)

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As the trainer's. A checkpoint resumes at the next batch, on any number of processes."""
        folder, self._attention = resume_from_checkpoint or None, None
        self._resumed_from = get_last_checkpoint(self.args.output_dir) if folder is True else folder
        self._seed = self._seed_for(None if self.args.ignore_data_skip else self._resumed_from)
        return super().train(self._resumed_from or resume_from_checkpoint, *args, **kwargs)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """As the trainer's. Into a checkpoint it also writes the loader's state."""
        super().save_model(output_dir, _internal_call)
        name = f"{PREFIX_CHECKPOINT_DIR}-{self.state.global_step}"
        # Not from `on_save`: by then the checkpoint has been pushed, and older ones deleted.
        if _internal_call and output_dir and os.path.basename(output_dir) == name:
            checkpoint.save(self._training_loader(), self.args, output_dir)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        """As the trainer's. Beside the loss it logs `loader/waiting`, and a mix's `share/NAME`.

        The first is the fraction of the time since the last such log that was spent waiting for
        batches, on the rank that waited most. The others are each source's share so far.
        """
        if {"loss", "learning_rate"} <= logs.keys():
            loader = self._training_loader()
            logs["loader/waiting"] = max(gather_object([loader.share_waited()]))
            if loader.mix is not None:
                names = [name or number for number, name in enumerate(loader.source_names)]
                drawn = [*checkpoint.drawn_by_all(loader), *loader.drawn_by_removed.values()]
                for name, count in zip([*names, *loader.drawn_by_removed], drawn, strict=True):
                    logs[f"share/{name}"] = count / (sum(drawn) or 1)
        super().log(logs, *args, **kwargs)

    def training_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """As the trainer's. Packed rows come as the model needs them, to keep samples apart."""
        if isinstance(inputs, Rows):
            inputs = self._attention_of(model, inputs).prepare(inputs)
        return super().training_step(model, inputs, *args, **kwargs)

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """As the trainer's, but the loss leaves out the samples that top up the last step."""
        step_of = functools.partial(super().prediction_step, model)
        attention = self._attention_of(model, inputs) if isinstance(inputs, Rows) else None

        def predict(batch: dict[str, Any], *, alone: bool) -> Any:
            """`alone` asks for this rank's own mean, and not its part of all ranks'."""
            own, self.args = self.args, copy.copy(self.args) if alone else self.args
            if alone:
                self.args.average_tokens_across_devices = False
            try:
                if attention is None:
                    return step_of(batch, *args, **kwargs)
                return attention.as_rows(step_of(attention.prepare(batch), *args, **kwargs), batch)
            finally:
                self.args = own

        kept, by_targets = dict(inputs), self._evaluates_rows or attention is not None
        loss, *rest = predict(dict(kept), alone=by_targets)
        step, size = self.accelerator.gradient_state, self.args.eval_batch_size
        is_last = self.args.world_size > 1 and step.in_dataloader and step.end_of_dataloader
        rows = {len(value) for value in inputs.values() if torch.is_tensor(value) and value.ndim}
        real = size
        if loss is not None and is_last and step.remainder > 0 and rows == {size}:
            # Every rank runs it again, since a sharded model needs them all. Each needs its own
            # mean, which the trainer then weighs by that rank's real samples.
            real = min(step.remainder - self.args.process_index * size, size)
            kept = {name: _first_rows(value, max(real, 1), size) for name, value in inputs.items()}
            loss = predict(dict(kept), alone=True)[0]
        if not by_targets or loss is None or (targets := count_targets(kept)) is None:
            self._row_losses = None
        elif self._row_losses is not None and real > 0:
            self._row_losses += [(float(loss), targets)] * bool(targets)
        return loss, *rest

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """As the trainer's. On packed rows the loss is the mean over targets, and not over rows."""
        self._row_losses, self._evaluates_rows = [], has_rows(getattr(dataloader, "dataset", None))
        if isinstance(collate_fn := getattr(dataloader, "collate_fn", None), RowCollator):
            collate_fn.expects_rows = self._evaluates_rows
        output = super().evaluation_loop(dataloader, *args, **kwargs)
        by_rank, name = gather_object([self._row_losses]), kwargs.get("metric_key_prefix", "eval")
        if None not in by_rank and (pairs := [pair for own in by_rank for pair in own]):
            total = sum(loss * targets for loss, targets in pairs)
            output.metrics[f"{name}_loss"] = total / sum(targets for _, targets in pairs)
        return output

    def _get_collator_with_removed_columns(
        self, data_collator: Any, description: str | None = None
    ) -> Any:
        """The one private hook: only here are a row's fields seen before any is removed."""
        filtered = functools.partial(
            super()._get_collator_with_removed_columns, description=description
        )
        return RowCollator(data_collator, filtered(data_collator), filtered(list), self.model)

    def _attention_of(self, model: Any, rows: Rows) -> Attention:
        if self._attention is None:
            # Only a sharded model needs its wrapper. Any other would have the ranks wait for this.
            is_sharded = self.is_fsdp_enabled or self.is_deepspeed_enabled
            runs = model if is_sharded else self.model
            is_rough = self.args.bf16 or self.args.fp16
            self._attention = find_attention(self.model, runs, self._prepare_inputs(rows), is_rough)
        return self._attention

    def _training_loader(self) -> TrainingLoader:
        loader: TrainingLoader = self.callback_handler.train_dataloader
        return loader

    def _size(self) -> int:
        dataset = self.train_dataset
        parts = dataset.values() if isinstance(dataset, Mapping) else [dataset]  # a DatasetDict
        return sum(map(checks.length, parts))

    def _make_loader(self, dataset: object, collate_fn: Collate | None) -> TrainingLoader:
        given = self._loader_options.get("collate_fn")
        own = {**self._loader_options, "collate_fn": collate_fn or given}
        plan = self.train_plan
        if self._seed != plan.seed:
            plan = plan._with_seed(self._seed)
        return arguments.make_loader(
            self.args, plan, plan if dataset is self.train_plan else dataset, own
        )

    def _seed_for(self, folder: str | None) -> int:
        """The plan's own seed, else that of the checkpoint, else the trainer's."""
        if self.train_plan._has_own_seed:
            return self.train_plan.seed
        if folder is not None and os.path.isdir(folder):
            return checkpoint.seed_in(folder)
        return arguments.seed_of(self.args)


class _KeepInStep(TrainerCallback):
    """Keeps the loader and the trainer in step.

    It loads the loader's state once the trainer has its own, and has done with its peeks.
    """

    def __init__(self, trainer: PlanTrainer) -> None:
        self._trainer = trainer

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        loader, folder = kwargs["train_dataloader"], self._trainer._resumed_from
        if not isinstance(loader, TrainingLoader):
            raise InvalidTypeError(
                f"The trainer's loader is a {type(loader).__name__}, and not train_plan's. Leave "
                "get_train_dataloader to PlanTrainer, and name that first among the base classes."
            )
        loader.drawn[:] = 0
        loader.share_waited()  # so that it counts from here
        if not loader.is_endless:
            wanted = None if args.max_steps > 0 else args.num_train_epochs
            loader.epochs = TrainerEpochs(len(loader), args.gradient_accumulation_steps, wanted)
            epoch, done = loader.epochs.place(state.global_step)
            if args.ignore_data_skip:
                loader.set_epoch(epoch)  # now, so that a callback's skip counts from there
            else:
                loader.done_before = done
        if folder is not None and not args.ignore_data_skip:
            checkpoint.load(loader, args, folder, state.global_step)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        if kwargs["train_dataloader"].is_finished:  # as the trainer does at its own last step
            control.should_training_stop = True
            control.should_save |= args.save_strategy == "steps"

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        loader = kwargs["train_dataloader"]
        loader.done_before = 0
        control.should_training_stop |= loader.is_finished


def _by_name(kind: type, args: tuple[object, ...]) -> dict[str, object]:
    """Positional arguments, by the names that the trainer behind `PlanTrainer` has for them."""
    bases = kind.__mro__[kind.__mro__.index(PlanTrainer) + 1 :]
    signatures = map(inspect.signature, bases)
    trainers = next(each for each in signatures if "train_dataset" in each.parameters)
    return trainers.bind_partial(*args).arguments


def _first_rows(value: object, count: int, size: int) -> object:
    """The start of a batch's field, if that has a row for each of its `size` samples."""
    if isinstance(value, list) or (isinstance(value, torch.Tensor) and value.ndim):
        return value[:count] if len(value) == size else value
    return value

"""What a trainer's arguments mean for a plan and its loader."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from typing import Any

from accelerate.utils import gather_object
from transformers import TrainingArguments

from unisample import api, checks
from unisample.backends.torch import backend
from unisample.errors import InvalidValueError, UnisampleWarning
from unisample.integrations.transformers.loader import TrainingLoader
from unisample.loading.feed import Feed
from unisample.plans.mix import Mix
from unisample.plans.plan import Plan
from unisample.sampling.sampler import Sampler
from unisample.sampling.steps import Steps, Tail
from unisample.streams.mix import StreamMix

# The arguments that would choose the batches, each with the value that chooses nothing.
_CHOOSING = {
    "auto_find_batch_size": False,
    "batch_sampler": "batch_sampler",
    "group_by_length": False,
    "train_sampling_strategy": "random",
}
_DEFAULT_BATCH_SIZE = 8
# The epochs that are compared for length. A run that stops early may ask for billions.
_MOST_EPOCHS = 10_000


def check(
    args: TrainingArguments, plan: Plan | StreamMix, dataset: object, collator: object
) -> None:
    """Refuse what the trainer was given, where the plan would overrule it."""
    for name, neutral in _CHOOSING.items():
        if getattr(args, name, neutral) != neutral:
            raise InvalidValueError(
                f"{name}={getattr(args, name)!r} would choose the batches, which train_plan "
                "does. Leave it out; the plan Buckets groups by length."
            )
    _check_devices(args)
    size = args.per_device_train_batch_size
    if size != _DEFAULT_BATCH_SIZE and plan.batch_size not in (None, args.train_batch_size):
        gpus = f", times the {args.n_gpu} GPUs of this process," if args.n_gpu > 1 else ""
        raise InvalidValueError(
            f"per_device_train_batch_size={size}{gpus} is not train_plan's batch_size, "
            f"{plan.batch_size}. Make them equal, or leave the argument out."
        )
    if isinstance(dataset, Mapping) and len(dataset) > 1:
        lengths = tuple(map(checks.length, dataset.values()))
        if not (isinstance(plan, Mix) and plan.by == "batch" and plan.sizes == lengths):
            raise InvalidValueError(
                "The trainer takes each batch to be from one dataset of its DatasetDict. Pass "
                'a Mix of those datasets, in their order, with by="batch".'
            )
    if seed := getattr(collator, "seed", None):
        raise InvalidValueError(
            f"The collator's seed={seed} gives it a generator that no checkpoint holds, so its "
            "masks would differ after a resume. Leave seed out: they follow the plan's."
        )
    if plan._has_own_seed and args.data_seed not in (None, plan.seed):
        raise InvalidValueError(
            f"data_seed={args.data_seed} is not train_plan's seed, {plan.seed}. Leave one out."
        )


def _check_devices(args: TrainingArguments) -> None:
    """Refuse what makes the trainer put a wrapper that reads ahead around its loader."""
    ulysses = getattr(getattr(args, "parallelism_config", None), "sp_size", None) or 1
    if args.device.type == "xla" or ulysses > 1:
        what = f"DeepSpeed's Ulysses, with sp_size={ulysses}" if ulysses > 1 else "XLA"
        raise InvalidValueError(
            f"PlanTrainer does not work on {what}: the trainer wraps its loader there, so no "
            "checkpoint could hold its place. Use a plain Trainer, or a loop of your own."
        )


def seed_of(args: TrainingArguments) -> int:
    """For a plan without one. Every process must call it, since scripts may add the rank."""
    own = args.seed if args.data_seed is None else args.data_seed
    return checks.seed(gather_object([own])[0], "the trainer's seed")


def make_loader(
    args: TrainingArguments, plan: Plan | StreamMix, dataset: Any, own: Mapping[str, object]
) -> TrainingLoader:
    """The loader that the trainer's arguments describe. The options in `own` come first."""
    options: dict[str, Any] = {
        "num_workers": args.dataloader_num_workers,
        "prefetch_factor": args.dataloader_prefetch_factor,
        "persistent_workers": args.dataloader_persistent_workers,
        "multiprocessing_context": getattr(args, "dataloader_multiprocessing_context", None),
        "in_order": getattr(args, "dataloader_in_order", True),
        "pin_memory": args.dataloader_pin_memory and args.device.type not in ("cpu", "mps"),
        "tail": _tail(plan, args.dataloader_drop_last),
        **own,
    }
    if own.get("sources") is not None:
        raise InvalidValueError(
            f"sources={checks.show(own['sources'])} makes each batch a list, which the trainer "
            "can't pass to a model. Leave it out of loader_options, and give the samples a field "
            "for their source."
        )
    with warnings.catch_warnings():
        # Streams without a length go on from epoch to epoch here, so all ranks take max_steps.
        warnings.filterwarnings("ignore", ".*take unequal steps", UnisampleWarning)
        feed = api.loader(dataset, plan, backend="torch", **options).feed
    if own.get("tail") == "exact" and feed.sampler.world.size > 1:
        raise InvalidValueError(
            'tail="exact" gives the ranks unequal steps, and training would hang. Leave it out.'
        )
    for_torch = {name: value for name, value in options.items() if name in backend.options}
    mix = plan if isinstance(plan, (Mix, StreamMix)) else None
    return TrainingLoader(feed, mix, _is_endless(feed, plan, args), **for_torch)


def _tail(plan: Plan | StreamMix, drop_last: bool) -> Tail:
    """One that gives all ranks equal steps. Callable streams without a length have no last."""
    if drop_last or plan.drop_last:
        return "drop"
    is_open = isinstance(plan, StreamMix) and plan.setup.sharded and isinstance(plan.until, str)
    return "exact" if is_open else "pad"


def _is_endless(feed: Feed, plan: Plan | StreamMix, args: TrainingArguments) -> bool:
    """Whether the epochs have no one length that the trainer could count by."""
    if not feed.sampler.has_length:
        if args.max_steps <= 0:
            raise InvalidValueError(
                f"A StreamMix with until={feed.dataset.until!r} has no length. Set max_steps, or "
                "pass a number of samples as until."
            )
        return True
    lengths = feed.as_batch_sampler(lambda sampler: _epoch_lengths(sampler, args)) or []
    do_differ = len(set(lengths)) > 1
    if do_differ and args.max_steps <= 0:
        steps = math.ceil(sum(lengths) / args.gradient_accumulation_steps)
        raise InvalidValueError(
            f"The epochs of this {type(plan).__name__} differ in length, which the trainer can't "
            f"count by. Set max_steps={steps}."
        )
    return do_differ


def _epoch_lengths(sampler: Sampler, args: TrainingArguments) -> list[int]:
    """The batches in each epoch that the run reaches."""
    lengths, total, wanted = [], 0, args.max_steps * args.gradient_accumulation_steps
    for epoch in range(_MOST_EPOCHS):
        lengths.append(Steps(sampler.plan, sampler.world, sampler.tail, epoch).count)
        total += lengths[-1]
        if (total >= wanted) if wanted > 0 else (len(lengths) >= args.num_train_epochs):
            break
    return lengths

"""TRL's trainers, which take only Hugging Face's datasets, and rewrite them before training."""

from __future__ import annotations

import itertools

from unisample import checks
from unisample.data.views import Concat, Subset, passes_samples_on
from unisample.errors import InvalidValueError
from unisample.streams.mix import StreamMix

# TRL decides how to read a dataset by which of these its first row has.
_KINDS = {"input_ids", "text", "messages", "conversations", "prompt", "completion"}


def is_trl(trainer: object) -> bool:
    """Whether a trainer is one of TRL's too."""
    return any(kind.__module__.startswith("trl.") for kind in type(trainer).__mro__)


def dataset_for(dataset: object, args: object) -> object:
    """What TRL can be given, with the same rows in the same places."""
    for name in ("packing", "shuffle_dataset"):
        if getattr(args, name, False):
            raise InvalidValueError(
                f"{name}=True would move the rows that train_plan points to. Leave it out; to "
                "pack, pass each tokenised source through trl.pack_dataset before the plan, and "
                "set padding_free=True and max_length=None."
            )
    if not isinstance(dataset, StreamMix):
        return _table(dataset, _KINDS | {getattr(args, "dataset_text_field", "text")})
    if not (getattr(args, "dataset_kwargs", None) or {}).get("skip_prepare_dataset"):
        raise InvalidValueError(
            "TRL can't tokenise a StreamMix. Make its sources give input_ids and labels, and set "
            'dataset_kwargs={"skip_prepare_dataset": True}.'
        )
    import datasets  # TRL has, and PlanTrainer alone does not need it

    (batch,) = itertools.islice(dataset, 1)  # a peek, for TRL to see the columns
    return datasets.Dataset.from_list(batch[:1])


def check_rows_kept(before: object, after: object) -> None:
    """Refuse a dataset of which TRL has dropped rows."""
    if (old := checks.length(before)) != (new := checks.length(after)):
        raise InvalidValueError(
            f"TRL has made {new} rows of the {old} that train_plan points to. It drops those with "
            "no token to learn within max_length: raise that, or filter them out before the plan."
        )


def _table(dataset: object, kinds: set[str]) -> object:
    if not (isinstance(dataset, (Concat, Subset)) and passes_samples_on(dataset)):
        return dataset
    import datasets

    sources = [_table(source, kinds) for source in dataset._sources()]
    parts: list[datasets.Dataset] = [each for each in sources if isinstance(each, datasets.Dataset)]
    if len(parts) < len(sources):
        return dataset  # for TRL to refuse
    if isinstance(dataset, Subset):
        return parts[0].select(dataset.indices)
    if len(found := {tuple(sorted(kinds & {*part.column_names})) for part in parts}) > 1:
        raise InvalidValueError(
            f"The sources have the columns {' and '.join(map(str, sorted(found)))}, and TRL would "
            "read all as it does the first. Map them to one format."
        )
    return datasets.concatenate_datasets(parts)

"""A dataset with other transforms and the same samples."""

from __future__ import annotations

from collections.abc import Mapping
from types import MethodType
from typing import Any, NamedTuple

from unisample import checks
from unisample.data.shallow import shallow_copy
from unisample.errors import InvalidTypeError, InvalidValueError, suggest

_NAMES = ("transform", "target_transform", "transforms")
# Where subsets and wrappers keep the dataset that they read from.
_INNER = ("dataset", "org_dataset")


def with_transforms(name: str, dataset: Any, config: Any) -> Any:
    """A shallow copy of `dataset` with the transforms of `config`. None leaves one as it is."""
    if config is None:
        return dataset
    if not isinstance(config, Mapping):
        raise InvalidTypeError(
            f"{name}={checks.show(config)} is not a dict. Pass one with any of {', '.join(_NAMES)}."
        )
    for key in config:
        if key not in _NAMES:
            raise InvalidValueError(f"{name}.{key} is unknown. {suggest(key, _NAMES)}")
    for key in _NAMES:
        transform = config.get(key)
        if transform is None:
            continue
        if not (callable(transform) or isinstance(transform, (list, tuple))):
            raise InvalidTypeError(
                f"{name}.{key}={checks.show(transform)} is not callable. Pass the transform itself."
            )
        dataset = _replace(f"{name}.{key}", dataset, key, transform)
    return dataset


def _replace(name: str, dataset: Any, key: str, transform: Any) -> Any:
    own, declared = getattr(dataset, "__dict__", {}), getattr(type(dataset), key, None)
    is_plain = key in own or (hasattr(type(dataset), key) and not isinstance(declared, property))
    if not is_plain:
        for inner in _INNER:
            if hasattr(own.get(inner), "__getitem__"):
                return _copy(name, dataset, inner, _replace(name, own[inner], key, transform))
        if isinstance(own.get("datasets"), (list, tuple)):
            inners = [_replace(name, inner, key, transform) for inner in own["datasets"]]
            return _copy(name, dataset, "datasets", type(own["datasets"])(inners))
        if declared is None:
            raise InvalidValueError(
                f"{name} has no place: a {type(dataset).__name__} has no attribute {key!r}. "
                "Give the dataset one that its __getitem__ applies, or leave the key out."
            )
    clone = _copy(name, dataset, key, transform)
    if key != "transforms" and _joins_transforms(dataset):
        clone.transforms = _Joined(clone.transform, clone.target_transform)
    return clone


def _copy(name: str, dataset: Any, key: str, value: Any) -> Any:
    problem = InvalidValueError(
        f"{name} can't be set for one part alone: {type(dataset).__name__}.{key} is read-only, or "
        "shared between copies. Make it a plain attribute."
    )
    clone, before = shallow_copy(dataset), getattr(dataset, key, None)
    if clone is dataset:
        raise problem
    for attribute, method in list(getattr(clone, "__dict__", {}).items()):
        if isinstance(method, MethodType) and method.__self__ is dataset:
            vars(clone)[attribute] = MethodType(method.__func__, clone)
    try:
        setattr(clone, key, value)
    except AttributeError as error:
        raise problem from error
    if before is not value and getattr(dataset, key, None) is value:
        setattr(clone, key, before)
        raise problem
    return clone


def _joins_transforms(dataset: Any) -> bool:
    """torchvision joins the two transforms when a dataset is made, and some read only the join."""
    if not any(base.__name__ == "VisionDataset" for base in type(dataset).__mro__):
        return False
    joined = getattr(dataset, "transforms", False)
    return joined is None or hasattr(joined, "target_transform")


class _Joined(NamedTuple):
    transform: Any
    target_transform: Any

    def __call__(self, sample: Any, target: Any) -> tuple[Any, Any]:
        return (
            sample if self.transform is None else self.transform(sample),
            target if self.target_transform is None else self.target_transform(target),
        )

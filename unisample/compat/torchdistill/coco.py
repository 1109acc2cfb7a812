"""The collate functions that torchdistill's detection and segmentation configs name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unisample import checks
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.protocols import Array, Collate
from unisample.tensors import tensor_as_array, tensor_types

_IGNORED_LABEL = 255

_Sample = Sequence[object]
# One field of each sample: arrays, any framework's tensors, or anything else.
_Field = tuple[Any, ...]


def coco_collate_fn(samples: Sequence[_Sample]) -> tuple[_Field, ...]:
    """A tuple for each field, with nothing stacked, as detection models take their images."""
    return tuple(zip(*samples, strict=True))


def coco_seg_collate_fn(
    samples: Sequence[_Sample], *, stack: Collate | None = None
) -> tuple[Any, Any, _Field]:
    """Images padded with 0, masks padded with 255, and a tuple of the samples' own dicts."""
    way_out = "Set requires_supp: true, or name coco_seg_eval_collate_fn."
    images, masks, supps = _fields(samples, ("image", "mask", "supp"), way_out)
    return _padded("image", images, 0, stack), _padded("mask", masks, _IGNORED_LABEL, stack), supps


def coco_seg_eval_collate_fn(
    samples: Sequence[_Sample], *, stack: Collate | None = None
) -> tuple[Any, Any]:
    """Images padded with 0, and masks padded with 255."""
    way_out = "Set requires_supp: false, or name coco_seg_collate_fn."
    images, masks = _fields(samples, ("image", "mask"), way_out)
    return _padded("image", images, 0, stack), _padded("mask", masks, _IGNORED_LABEL, stack)


def stacking_with(collate_fn: Callable[..., object] | None, stack: Collate) -> Collate | None:
    """`collate_fn`; or if it pads, one whose arrays become tensors by a backend's `stack`."""
    if collate_fn is coco_seg_collate_fn or collate_fn is coco_seg_eval_collate_fn:
        return functools.partial(collate_fn, stack=stack)
    return collate_fn


def _fields(samples: Sequence[_Sample], names: tuple[str, ...], way_out: str) -> tuple[_Field, ...]:
    for at, sample in enumerate(samples):
        if not isinstance(sample, (tuple, list)) or len(sample) != len(names):
            raise InvalidValueError(
                f"collate_fn takes ({', '.join(names)}) samples, and the one at position {at} of "
                f"the batch is {checks.show(sample)}. {way_out}"
            )
    return coco_collate_fn(samples)


def _padded(name: str, items: _Field, fill: int, stack: Collate | None) -> object:
    """One batch as high and as wide as its largest items, each in its top left corner."""
    if len(items) == 1 and not isinstance(items[0], (np.ndarray, *tensor_types())):
        return items  # such as a Pillow image, for a model that does its own preprocessing
    # torch's tensors stay its own, since its loaders make no tensor of an array.
    is_torch = all(str(getattr(item, "dtype", "")).startswith("torch.") for item in items)
    if is_torch and len({item.dtype for item in items}) == 1:
        return _filled(name, items, fill, items[0].new_empty(_batch_shape(name, items)))
    arrays = [_as_array(name, item) for item in items]
    dtype = np.result_type(*{array.dtype for array in arrays})
    batch = _filled(name, arrays, fill, np.empty(_batch_shape(name, arrays), dtype))
    return batch if stack is None else stack(list(batch))


def _as_array(name: str, item: object) -> Array:
    if isinstance(item, tensor_types()):
        return tensor_as_array(item)
    if not isinstance(item, np.ndarray):
        raise InvalidTypeError(
            f"A sample's {name} is {checks.show(item)}, which can't be padded. Return an array or "
            "a tensor with its height and width last, or set batch_size: 1."
        )
    return item


def _batch_shape(name: str, items: Sequence[Array]) -> tuple[int, ...]:
    shapes = [tuple(item.shape) for item in items]
    if len(set(map(len, shapes))) == 1 and len(shapes[0]) >= 2:
        largest = tuple(map(max, zip(*shapes, strict=True)))
        # A grey image's one channel is repeated.
        channels = [zip(shape[:-2], largest, strict=False) for shape in shapes]
        if all(size in (1, most) for pairs in channels for size, most in pairs):
            return len(items), *largest
    raise InvalidValueError(
        f"A batch's {name}s have the shapes {checks.show(shapes)}. Put their height and width "
        "last, and let them differ only in those."
    )


def _filled(name: str, items: Sequence[Array], fill: int, batch: Array) -> Array:
    is_ragged = any(item.shape[-2:] != batch.shape[-2:] for item in items)
    if is_ragged:
        if fill and str(batch.dtype).removeprefix("torch.") in ("bool", "int8"):
            raise InvalidTypeError(
                f"A batch's {name}s are {batch.dtype}, which can't hold the padding {fill}. "
                "Return them as uint8 or int64."
            )
        batch[...] = fill
    for at, item in enumerate(items):
        height, width = item.shape[-2:]
        batch[at, ..., :height, :width] = item
    return batch

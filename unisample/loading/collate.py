"""Turning a list of samples into one batch, with NumPy arrays at the leaves."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping, MutableMapping, MutableSequence, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from unisample.checks import show
from unisample.errors import InvalidTypeError, InvalidValueError

Array = np.ndarray[Any, Any]
_Path = tuple[object, ...]

# Given a number of bytes, a uint8 array of that size or None. A worker sets it, so that a large
# batch is stacked straight into the shared memory that carries it to the training process.
allocator: ContextVar[Callable[[int], Array | None] | None] = ContextVar("allocator", default=None)

# The bytes from which a batch, and one sample's array, count as large.
_LARGE, _LARGE_ROW = 1 << 18, 1 << 15
_NUMERIC = "biufc"
_NUMBERS = (int, float, complex, np.number, np.bool_)
_TEXT = (str, bytes)
_PYTHON_DTYPES: dict[type, type] = {bool: np.bool_, int: np.int64, float: np.float64}


def collate(samples: Sequence[Any]) -> Any:
    """Stack each field of the samples along a new first axis.

    The structure is that of torch's `default_collate`: tuples become lists, named tuples and
    mappings keep their type, and strings stay in a sequence. No dtype is narrowed, and no array
    of the batch shares memory with a sample.

    >>> collate([(np.zeros(2, "uint8"), {"id": 7}), (np.ones(2, "uint8"), {"id": 8})])
    [array([[0, 0],
           [1, 1]], dtype=uint8), {'id': array([7, 8])}]
    """
    if len(samples) == 0:
        raise InvalidValueError(
            "There are no samples to collate. Leave empty batches out of the batch sampler, "
            "or pass a collate_fn that takes them."
        )
    return _collate(samples, ())


class Rows:
    """Copies the large arrays of each sample into their batch as soon as the sample is read.

    Holding all samples until `collate` doubles the memory. It is also slow: the C allocator gives
    that much back to the system after each batch, and the next one faults it in again. Pass what
    `stow` returns for each of the `count` samples to `collate`, which then has nothing to copy.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._batches: dict[_Path, Array] = {}

    @staticmethod
    def would_help(sample: Any) -> bool:
        """Whether a sample has an array that `stow` would take."""
        kind = type(sample)
        if kind is np.ndarray:
            return bool(sample.nbytes >= _LARGE_ROW)
        if kind is tuple or kind is list or kind is dict:
            return any(map(Rows.would_help, sample.values() if kind is dict else sample))
        return False

    def stow(self, sample: Any, position: int, path: _Path = ()) -> Any:
        """The sample, with a stand-in for each large array."""
        kind = type(sample)
        if kind is tuple or kind is list:
            return kind([self.stow(item, position, (*path, at)) for at, item in enumerate(sample)])
        if kind is dict:
            return {key: self.stow(item, position, (*path, key)) for key, item in sample.items()}
        if kind is not np.ndarray or sample.nbytes < _LARGE_ROW:
            return sample
        if position == 0 and sample.dtype.kind in _NUMERIC:
            self._batches[path] = _empty_batch(sample, self._count)
        batch = self._batches.get(path)
        if batch is None or batch.shape[1:] != sample.shape or batch.dtype != sample.dtype:
            return sample
        batch[position] = sample
        return _Row(batch, position)


class _Row:
    """An array that is already in its batch. Among others that are not, it is just an array."""

    def __init__(self, batch: Array, position: int) -> None:
        self.batch, self._position = batch, position

    def numpy(self) -> Any:
        return self.batch[self._position]


def map_arrays(batch: Any, function: Callable[[Array], Any]) -> Any:
    """The batch rebuilt, with `function` applied to each array of numbers or bools.

    >>> map_arrays({"x": np.arange(2), "names": ("a", "b")}, np.ndarray.tolist)
    {'x': [0, 1], 'names': ('a', 'b')}
    """
    if isinstance(batch, np.ndarray):
        return function(batch) if batch.dtype.kind in _NUMERIC else batch
    if type(batch) is list:
        return [map_arrays(item, function) for item in batch]
    if isinstance(batch, Mapping):
        return _mapping_like(batch, {key: map_arrays(batch[key], function) for key in batch})
    if isinstance(batch, (tuple, list)):
        return _sequence_like(batch, [map_arrays(item, function) for item in batch])
    if _is_sequence(batch):
        # Such as a deque. One that holds no array, such as a range, is not worth the risk of
        # calling an unknown constructor.
        items = [map_arrays(item, function) for item in batch]
        if any(new is not old for new, old in zip(items, batch, strict=True)):
            return _sequence_like(batch, items)
    return batch


def convert(sample: Any) -> Any:
    """A lone sample in the structure of a batch, as torch's `default_convert` gives it.

    Tuples become lists, and NumPy scalars become arrays. Nothing is copied.
    """
    if isinstance(sample, (np.number, np.bool_)):
        return np.asarray(sample)
    if isinstance(sample, Mapping):
        return _mapping_like(sample, {key: convert(sample[key]) for key in sample})
    if _is_sequence(sample):
        return _batch_like(sample, [convert(item) for item in sample])
    return sample


def _collate(samples: Sequence[Any], path: _Path) -> Any:
    kinds = set(map(type, samples))
    first = samples[0]
    kind = type(first)
    form = _form(kind)
    if form is None or len(kinds) > 1:
        _check_forms(samples, path)
    if form == "an array or a number":
        if len(kinds) == 1 and kind in _PYTHON_DTYPES:
            return _python_numbers(samples, _PYTHON_DTYPES[kind], path)
        if len(kinds) == 1 and kind is _Row:
            return first.batch
        if len(kinds) > 1 or not issubclass(kind, (np.ndarray, np.generic)):
            samples = [_as_array(sample, path) for sample in samples]
        return _stack(samples, path)
    if form == "a sequence":
        try:
            fields = list(zip(*samples, strict=True))
        except ValueError:
            raise _unequal("lengths", map(len, samples), path) from None
        return _batch_like(first, [_collate(f, (*path, at)) for at, f in enumerate(fields)])
    if form == "a mapping":
        return _mapping_like(
            first, {key: _collate(_field(samples, key, path), (*path, key)) for key in first}
        )
    return samples


_FORMS: dict[type, str | None] = {}


def _form(kind: type) -> str | None:
    """How samples of a type are collated, in the words that errors use."""
    if kind in _FORMS:
        return _FORMS[kind]
    form = None
    if issubclass(kind, _TEXT):
        form = "a string"
    elif issubclass(kind, Mapping):
        form = "a mapping"
    elif issubclass(kind, _NUMBERS) or any(
        hasattr(kind, name) for name in ("__array__", "__array_interface__", "numpy")
    ):
        form = "an array or a number"
    elif issubclass(kind, Sequence):
        form = "a sequence"
    if len(_FORMS) < 256:  # a dataset may make a new named tuple class for every sample
        _FORMS[kind] = form
    return form


def _check_forms(samples: Sequence[Any], path: _Path) -> None:
    expected = _form(type(samples[0]))
    for at, sample in enumerate(samples):
        form = _form(type(sample))
        if form is None:
            raise InvalidTypeError(
                f"{_name(path)} is {show(sample)}, a {type(sample).__name__}, at position {at} of "
                "the batch, and can't be collated. Return arrays, numbers, strings, and tuples, "
                "lists or dicts of those, or pass a collate_fn."
            )
        if form != expected:
            raise InvalidTypeError(
                f"{_name(path)} is {expected} at position 0 of the batch and {form} at position "
                f"{at}. Give all samples one structure, or pass a collate_fn."
            )


def _field(samples: Sequence[Any], key: object, path: _Path) -> list[Any]:
    try:
        return [sample[key] for sample in samples]
    except KeyError:
        at = next(at for at, sample in enumerate(samples) if key not in sample)
        raise InvalidValueError(
            f"{_name(path)} has the key {key!r} at position 0 of the batch and lacks it at "
            f"position {at}. Give all samples the same keys, or pass a collate_fn."
        ) from None


def _python_numbers(numbers: Sequence[Any], dtype: type, path: _Path) -> Array:
    try:
        return np.fromiter(numbers, dtype, len(numbers))
    except OverflowError:
        raise InvalidValueError(
            f"{_name(path)} is {show(max(numbers, key=abs))}, which does not fit in an int64. "
            "Return it as a numpy.uint64, a float or a string."
        ) from None


def _as_array(sample: Any, path: _Path) -> Any:
    if isinstance(sample, (np.ndarray, np.generic)):
        return sample
    if isinstance(sample, int) and not isinstance(sample, bool):
        return _python_numbers([sample], np.int64, path)[0]
    if not hasattr(sample, "numpy"):
        return np.asarray(sample)
    if getattr(sample, "requires_grad", False) and hasattr(sample, "detach"):
        sample = sample.detach()
    return np.asarray(sample.numpy())


def _stack(arrays: Sequence[Any], path: _Path) -> Array:
    count, shape, dtype = len(arrays), arrays[0].shape, arrays[0].dtype
    if (
        shape
        and dtype.kind in _NUMERIC
        and [array.shape for array in arrays].count(shape) == count
        and [array.dtype for array in arrays].count(dtype) == count
    ):
        if arrays[0].nbytes * count >= _LARGE:
            batch = _empty_batch(arrays[0], count)
            for at, array in enumerate(arrays):
                batch[at] = array
            return batch
        try:  # several times as fast as np.stack on small samples
            return np.ndarray((count, *shape), dtype, bytearray().join(arrays))
        except TypeError:  # one is not contiguous
            pass
    try:
        batch = np.array(arrays, order="C")
    except ValueError:
        raise _unequal("shapes", (array.shape for array in arrays), path) from None
    if batch.dtype.kind == "f" and all(array.dtype.kind in "biu" for array in arrays):
        raise InvalidTypeError(
            f"{_name(path)} is uint64 in some samples and signed in others, and no integer type "
            "holds both. Give all samples one dtype."
        )
    return batch


def _empty_batch(row: Array, count: int) -> Array:
    allocate = allocator.get()
    memory = None if allocate is None else allocate(row.nbytes * count)
    if memory is None:
        return np.empty((count, *row.shape), row.dtype)
    return np.ndarray((count, *row.shape), row.dtype, memory)


def _unequal(what: str, sizes: Iterable[object], path: _Path) -> InvalidValueError:
    first_seen: dict[object, int] = {}
    for at, size in enumerate(sizes):
        first_seen.setdefault(size, at)
    listed = [f"{size} at position {at}" for size, at in first_seen.items()]
    more = f", and {len(listed) - 4} more" if len(listed) > 4 else ""
    return InvalidValueError(
        f"{_name(path)} has different {what} within one batch: {', '.join(listed[:4])}{more}. "
        "Pad or resize the samples in the dataset, or pass a collate_fn that does."
    )


def _name(path: _Path) -> str:
    return "sample" + "".join(f"[{key!r}]" for key in path)


def _is_sequence(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, (*_TEXT, bytearray, memoryview))


def _batch_like(model: Any, items: list[Any]) -> Any:
    if isinstance(model, tuple) and not hasattr(model, "_fields"):
        return items
    return _sequence_like(model, items)


def _copies_its_items(container: object) -> bool:
    # A copy keeps the attributes of a subclass. But that of a container which only wraps a list
    # or a dict shares it with the caller's sample, and filling the copy would overwrite that.
    return isinstance(container, (list, dict)) or hasattr(type(container), "__copy__")


def _sequence_like(model: Any, items: list[Any]) -> Any:
    kind = type(model)
    if kind is list:
        return items
    if isinstance(model, tuple) and hasattr(model, "_fields"):
        return kind(*items)
    try:
        if not (isinstance(model, MutableSequence) and _copies_its_items(model)):
            return kind(items)
        clone = copy.copy(model)
        for at, item in enumerate(items):
            clone[at] = item
    except TypeError:  # such as a range, which can't be made from its items
        return items
    return clone


def _mapping_like(model: Any, items: dict[Any, Any]) -> Any:
    kind = type(model)
    if kind is dict:
        return items
    try:
        if not (isinstance(model, MutableMapping) and _copies_its_items(model)):
            return kind(items)
        clone = copy.copy(model)
        for key, item in items.items():
            clone[key] = item
    except TypeError:
        return items
    return clone

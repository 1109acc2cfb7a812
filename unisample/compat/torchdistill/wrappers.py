"""Datasets whose samples carry a dict of extras, as knowledge distillation needs."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from unisample import checks
from unisample.compat.torchdistill.cache import load_cache
from unisample.data.views import View, read_many
from unisample.errors import InvalidTypeError, InvalidValueError
from unisample.protocols import Dataset, Key

# A sample, its target and its extras, into which a subclass may put anything.
Triple = tuple[Any, Any, dict[str, Any]]


class BaseDatasetWrapper(View):
    """Turns each `(sample, target)` into `(sample, target, {})`, for a subclass to fill in.

    >>> BaseDatasetWrapper([("image", 3)])[0]
    ('image', 3, {})
    """

    def __init__(self, org_dataset: Dataset[object]) -> None:
        self.org_dataset = checks.dataset("org_dataset", org_dataset)

    def __len__(self) -> int:
        return checks.length(self.org_dataset)

    def __getitem__(self, index: Key) -> Triple:
        return self._triple(index, self.org_dataset[index])

    def _sources(self) -> Sequence[Dataset[object]]:
        return [self.org_dataset]

    def _read_many(self, indices: Sequence[Key]) -> list[Triple]:
        pairs = read_many(self.org_dataset, list(indices))
        return [self._triple(index, pair) for index, pair in zip(indices, pairs, strict=True)]

    def _triple(self, index: Key, pair: object) -> Triple:
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            raise InvalidValueError(
                f"{type(self).__name__} needs (sample, target) pairs, and sample {index} is "
                f"{checks.show(pair)}. Return pairs, or leave requires_supp and cache_output out."
            )
        return pair[0], pair[1], {}


def default_idx2subpath(index: int) -> str:
    """A sample's file without its extension, in a folder named by the index's last four digits.

    >>> default_idx2subpath(123456).split(os.sep)
    ['3456', '123456']
    """
    return os.path.join(f"{index % 10_000:04d}", f"{index:04d}")


class CacheableDataset(BaseDatasetWrapper):
    """Adds each sample's `cache_file_path`, and the file's content as `cached_data` if it exists.

    `save_cache` writes the files. A batch has `cached_data` only if all of its samples do.

    Args:
        org_dataset: gives `(sample, target)` pairs.
        cache_dir_path: the cache's folder.
        idx2subpath_func: names an index's file inside it; by default the index itself.
        ext: the files' extension.
    """

    def __init__(
        self,
        org_dataset: Dataset[object],
        cache_dir_path: str | os.PathLike[str],
        idx2subpath_func: Callable[[int], str] | None = None,
        ext: str = ".pt",
    ) -> None:
        super().__init__(org_dataset)
        if not isinstance(cache_dir_path, (str, os.PathLike)):
            raise InvalidTypeError(
                f"cache_dir_path={checks.show(cache_dir_path)} is not a path. Pass a folder's."
            )
        self.cache_dir_path = os.path.expanduser(cache_dir_path)
        if os.path.isfile(self.cache_dir_path):
            raise InvalidValueError(
                f"cache_dir_path={self.cache_dir_path!r} is a file. Pass a folder's path."
            )
        checks.optional_function(
            "idx2subpath_func", idx2subpath_func, "a function from an index to a path"
        )
        if not isinstance(ext, str):
            raise InvalidTypeError(f'ext={checks.show(ext)} is not a string. Pass one like ".pt".')
        self.idx2subpath_func, self.ext = idx2subpath_func or str, ext

    def __getitem__(self, index: Key) -> Triple:
        place = checks.index(index, len(self))
        return self._with_cache(place, super().__getitem__(place))

    def __getitems__(self, indices: Sequence[Key]) -> list[Triple]:
        # Samples collate only if they have the same keys, and a teacher runs on whole batches.
        samples = super().__getitems__(indices)
        if not all("cached_data" in sample[2] for sample in samples):
            for sample in samples:
                sample[2].pop("cached_data", None)
        return samples

    def _read_many(self, indices: Sequence[Key]) -> list[Triple]:
        places = [checks.index(index, len(self)) for index in indices]
        triples = zip(places, super()._read_many(places), strict=True)
        return [self._with_cache(place, triple) for place, triple in triples]

    def _with_cache(self, index: int, triple: Triple) -> Triple:
        sample, target, supp = triple
        path = os.path.join(self.cache_dir_path, self.idx2subpath_func(index) + self.ext)
        if os.path.exists(path):
            supp["cached_data"] = load_cache(path)
        supp["cache_file_path"] = path
        return sample, target, supp

"""PaddleOCR's form of `MultiScaleSampler`: its batches, and the keys that its dataset reads."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Ints
from unisample.compat.section import Section
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.order.permutation import permute, shuffled
from unisample.order.spans import spans, starts_of
from unisample.plans.chunk import Chunk
from unisample.plans.multi_scale import MultiScale
from unisample.plans.plan import Plan

OCR_KEYS = ("fix_bs", "max_w", "ratio_wh")
_RATIO_WH, _MAX_W, _FACTORS = 0.8, 480.0, (8, 16)

Row = tuple[int, int, int]
Key = tuple[int, int, int, float | None]


class Shape(NamedTuple):
    """A batch's images, and how many it has."""

    width: int
    height: int
    samples: int


class TextKeys:
    """Turns a batch of `(width, height, index)` into `(width, height, index, aspect ratio)`.

    The ratio is None unless the dataset has `ds_width`. Then it is the batch's mean, and an index
    counts the samples from the narrowest.
    """

    def __init__(self, dataset: Any, max_width: float) -> None:
        self._max_width = max_width
        self._ratios = _sorted_ratios(dataset) if _is_sorted_by_width(dataset) else None

    def __call__(self, rows: Sequence[Row]) -> list[Key]:
        ratio = None
        if self._ratios is not None:
            mean = float(self._ratios[[index for *_, index in rows]].mean())
            ratio = min(mean, self._max_width / rows[0][1])
        return [(*row, ratio) for row in rows]


class KeyedDataset:
    """PaddleOCR's dataset, for a loader that reads it by a plan's rows."""

    def __init__(self, dataset: Any, keys: TextKeys) -> None:
        self._dataset, self._keys = dataset, keys

    def __len__(self) -> int:
        return checks.length(self._dataset)

    def __getitem__(self, row: Row) -> Any:
        return self.__getitems__([row])[0]

    def __getitems__(self, rows: Sequence[Row]) -> list[Any]:
        return [self._dataset[key] for key in self._keys(rows)]


class TextScales(Plan):
    """Full batches, equally many of each shape, until each rank has had its share of the samples.

    The ranks have one shape at a step, and take that step's samples in turn. What the last steps
    lack comes from the epoch's first samples.

    Attributes:
        first_size: the batch size that the config states, which `shapes` were worked out from.
        keys: what the dataset is to be indexed by, given a batch's rows.
    """

    _stored_name = "TextScales"

    def __init__(
        self,
        dataset: Any,
        shapes: Sequence[Shape],
        first_size: int,
        ranks: int,
        shuffle: bool,
        keys: TextKeys,
        seed: int,
    ) -> None:
        sizes = [shape.samples for shape in shapes]
        super().__init__(checks.length(dataset), sizes[0] if len(set(sizes)) == 1 else None, seed)
        self.first_size, self.shuffle, self.keys = first_size, shuffle, keys
        self._shapes, self._ranks = np.array(shapes, dtype=np.int64), ranks
        self._keeps_neighbours = _is_sorted_by_width(dataset)
        self._steps = max(1, -(-(self.size // ranks) // sum(sizes))) * len(shapes)

    def num_batches(self, epoch: int = 0) -> int:
        return self._steps * self._ranks

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        shapes, starts = self.cached("table", lambda: self._table(epoch), epoch)
        steps, ranks = np.divmod(numbers, self._ranks)
        counts = shapes[steps, 2]
        indices = (
            spans(starts[steps], counts) * self._ranks + np.repeat(ranks, counts)
        ) % self.size
        if self.shuffle and not self._keeps_neighbours:
            indices = permute(indices, self.size, self.key("shuffle", epoch))
        sides = np.repeat(shapes[steps, :2], counts, axis=0)
        return Chunk(np.column_stack([sides, indices]), counts)

    def substitutes(self, index: int, batch: Sequence[int], epoch: int) -> Iterable[int]:
        return map(int, self._picks(self.size, index))

    def settings(self) -> dict[str, Any]:
        return {
            "shapes": self._shapes.tolist(),
            "num_replicas": self._ranks,
            "shuffle": self.shuffle,
            "ds_width": self._keeps_neighbours,
        }

    def _table(self, epoch: int) -> tuple[Ints, Ints]:
        """Each step's shape, and where its samples start in a rank's share."""
        layout = order = np.arange(self._steps, dtype=np.int64)
        if self.shuffle:
            layout, order = (shuffled(self._steps, self.key(n, epoch)) for n in ("scales", "steps"))
        shapes = self._shapes[layout % len(self._shapes)]
        return shapes[order], starts_of(shapes[:, 2])[order]


def is_ocr_form(dataset: Any, config: Section) -> bool:
    """Whether a `MultiScaleSampler` has something that only PaddleOCR's has."""
    has_pair = isinstance(config.get("divided_factor"), (list, tuple))
    return has_pair or any(key in config for key in OCR_KEYS) or _is_sorted_by_width(dataset)


def text_scales(
    dataset: Any, config: Section, first_size: int, is_training: bool, ranks: int, seed: int
) -> TextScales:
    """The plan of a section in PaddleOCR's form."""
    if checks.weight(config.name("ratio_wh"), config.get("ratio_wh", _RATIO_WH)) != _RATIO_WH:
        warn(f"{config.name('ratio_wh')} does nothing, as in PaddleOCR. Leave it out.")
    max_width = float(checks.weight(config.name("max_w"), config.get("max_w", _MAX_W)))
    if max_width != _MAX_W and not _is_sorted_by_width(dataset):
        warn(f"{config.name('max_w')} does nothing without the dataset's ds_width. Leave it out.")
    is_fixed, (across, down) = config.flag("fix_bs", True), _factors(config)
    scales = MultiScale(dataset, config.need("scales"), first_size, multiple_of=1).scales
    pixels, shapes = scales[0][0] * scales[0][1] * first_size, []
    for at, (width, height) in enumerate(scales if is_training else ()):
        if width < across or height < down:
            raise InvalidValueError(
                f"{config.name('scales')}[{at}]={[width, height]} rounds down to 0 with "
                f"divided_factor={[across, down]}. Pass a larger size, or smaller factors."
            )
        sides = width - width % across, height - height % down
        samples = first_size if is_fixed else max(1, pixels // (sides[0] * sides[1]))
        shapes.append(Shape(*sides, samples))
    shapes = shapes or [Shape(*scales[0], first_size)]
    keys = TextKeys(dataset, max_width)
    return TextScales(dataset, shapes, first_size, ranks, is_training, keys, seed)


def without_sampler_keys(config: Section, plan: TextScales) -> Section:
    """PaddleOCR's `loader` key, less what it holds for sections without a sampler."""
    config.flag("drop_last")  # every batch is full either way
    decided = {"batch_size_per_card": plan.first_size, "shuffle": plan.shuffle}
    for key, value in decided.items():
        if config.get(key, value) != value:
            warn(
                f"{config.name(key)} is overruled by the sampler, which has {value}. Make it that."
            )
    rest = config.values.keys() - {*decided, "drop_last"}
    return Section(config.path, {key: config.values[key] for key in rest})


def _factors(config: Section) -> tuple[int, int]:
    name, given = config.name("divided_factor"), config.get("divided_factor", _FACTORS)
    factors = given if isinstance(given, (list, tuple)) else (given, given)
    if len(factors) != 2:
        raise InvalidValueError(
            f"{name}={checks.show(given)} is not a pair. Pass one factor, or [width's, height's]."
        )
    return checks.integer(name, factors[0], 1), checks.integer(name, factors[1], 1)


def _is_sorted_by_width(dataset: Any) -> bool:
    return bool(getattr(dataset, "ds_width", False))


def _sorted_ratios(dataset: Any) -> checks.Floats:
    size = checks.length(dataset)
    for name in ("wh_ratio", "wh_ratio_sort"):
        if len(getattr(dataset, name, ())) != size:
            raise InvalidTypeError(
                f"dataset.ds_width is set, and dataset.{name} does not have one value for each of "
                f"the {size} samples. Give it those, or set ds_width to False."
            )
    order = per_sample.integers("dataset.wh_ratio_sort", dataset.wh_ratio_sort, size - 1)
    return per_sample.numbers("dataset.wh_ratio", dataset.wh_ratio).astype(np.float64)[order]

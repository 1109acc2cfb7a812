"""`MultiScaleSampler`, in PaddleClas's form and in PaddleOCR's."""

from __future__ import annotations

import functools
from collections.abc import Generator, Iterable, Sequence, Sized
from typing import Any, NamedTuple

import numpy as np

from unisample import checks, per_sample
from unisample.checks import Floats, Ints
from unisample.compat.paddleclas.base import ClasSampler, Options, literal
from unisample.compat.ranks import Planner, RankPlan, ReplanningSampler
from unisample.errors import InvalidTypeError, InvalidValueError, warn
from unisample.order.indexing import spans, starts_of
from unisample.order.permutation import permute, shuffled
from unisample.plans.chunk import Chunk
from unisample.plans.multi_scale import MultiScale
from unisample.plans.plan import Plan, SamplePlan
from unisample.protocols import Dataset
from unisample.sampling.steps import Tail
from unisample.world import World

_FACTOR = 32
# PaddleOCR's defaults.
_OCR_FIRST_BS, _OCR_FACTORS, _OCR_RATIO_WH, _OCR_MAX_W = 128, (8, 16), 0.8, 480.0

Scales = Sequence[int | Sequence[int]]
# `(width, height, index)`, and for PaddleOCR the same with an aspect ratio.
Row = tuple[int, int, int]
TextKey = tuple[int, int, int, float | None]


class _KeySampler(ReplanningSampler):
    """Yields PaddleOCR's keys in the place of its plan's rows."""

    def __iter__(self) -> Generator[list[Any], None, None]:
        if isinstance(plan := self.plan, TextScales):
            return self.deliver(lambda steps: map(plan.keys, steps), is_bare=True)
        return super().__iter__()


class MultiScaleSampler(ClasSampler):
    """Batches of `(width, height, index)` that each have one of `scales`.

    `fix_bs`, `ratio_wh`, `max_w` or a pair as `divided_factor` make it PaddleOCR's, whose keys end
    in an aspect ratio. `divided_factor` is 32 by default, and there `(8, 16)`. Only there has
    `first_bs` a default, which is 128.

    The last batch is short, and the number of steps is near the original's. Batches are sized by
    the first scale after rounding, and a warning names the `first_bs` that gives the original's.

    In PaddleOCR's, which a true `dataset.ds_width` picks too, batches are always full, and in order
    outside training. With `fix_bs` each has `first_bs` samples, and otherwise about as many pixels
    as one of the first scale. The ratio is None unless `ds_width` is true. A batch then holds
    neighbours in `dataset.wh_ratio_sort`, and has the mean of their `wh_ratio`, at most `max_w /
    height`. Only `build_loader` reads the dataset by all four values. `ratio_wh` does nothing, as
    in the original.
    """

    _sampler_class = _KeySampler

    def __init__(
        self,
        data_source: Sized,
        scales: Scales,
        first_bs: int | None = None,
        divided_factor: int | Sequence[int] | None = None,
        is_training: bool = True,
        seed: int | None = None,
        *,
        drop_last: bool = False,
        fix_bs: bool | None = None,
        ratio_wh: float | None = None,
        max_w: float | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        backend: str | None = None,
    ) -> None:
        options = Options(0, rank, world_size, backend).completed()
        own_seed = options.seed if seed is None else checks.seed(seed)
        checks.size_of("data_source", data_source)
        scales = checks.items("scales", literal(scales))
        is_training = checks.flag("is_training", is_training)
        drop_last = checks.flag("drop_last", drop_last)
        is_ocr = (
            any(value is not None for value in (fix_bs, ratio_wh, max_w))
            or isinstance(divided_factor, (list, tuple))
            or _is_sorted_by_width(data_source)
        )
        if first_bs is None and not is_ocr:
            raise InvalidValueError("first_bs is missing. Give it the first scale's batch size.")
        first_bs = _OCR_FIRST_BS if first_bs is None else checks.integer("first_bs", first_bs, 1)
        if is_ocr:
            _warn_of_idle_arguments(data_source, ratio_wh, max_w)
            shapes = _text_shapes(scales, first_bs, divided_factor, fix_bs, is_training)
            keys = TextKeys(data_source, _OCR_MAX_W if max_w is None else float(max_w))
            planner: Planner = functools.partial(
                _text_plan, data_source, shapes, first_bs, is_training, keys, own_seed
            )
        else:
            planner = _image_planner(
                data_source, scales, first_bs, divided_factor, is_training, drop_last, own_seed
            )
        self._draw(
            planner,
            options,
            dataset=data_source,
            data_source=data_source,
            scales=scales,
            first_bs=first_bs,
            divided_factor=divided_factor,
            is_training=is_training,
            seed=seed,
            fix_bs=fix_bs,
            ratio_wh=ratio_wh,
            max_w=max_w,
        )


def _as_written(scales: Scales) -> Sequence[tuple[int, int]]:
    """Each scale as `(width, height)`, checked and not rounded."""
    return MultiScale(1, scales, 1, multiple_of=1).scales


def _image_planner(
    dataset: Sized,
    scales: Scales,
    first_bs: int,
    divided_factor: object,
    is_training: bool,
    drop_last: bool,
    seed: int,
) -> Planner:
    """PaddleClas's form."""
    factor = _FACTOR if divided_factor is None else divided_factor
    factor, written = checks.integer("divided_factor", factor, 1), _as_written(scales)[0]
    if not is_training:
        size = checks.integer("the size of data_source", checks.length(dataset), 1)
        return functools.partial(RankPlan, OneScale(size, written, first_bs, drop_last, seed))
    make = functools.partial(MultiScale, dataset, scales, first_bs, multiple_of=factor, seed=seed)
    # The original counts a batch's pixels by the first scale as it is written, not as rounded.
    width, height = make().scales[0]
    if (theirs := first_bs * written[0] * written[1] // (width * height)) != first_bs:
        warn(
            f"scales[0] is rounded down to {width} x {height}, where PaddleClas puts {theirs} "
            f"samples in a batch, and this sampler {first_bs}. Write the rounded size, with "
            f"first_bs={theirs} for PaddleClas's number of steps."
        )
    return functools.partial(_one_scale_a_step, make, "drop" if drop_last else "pad")


def _one_scale_a_step(make: functools.partial[MultiScale], tail: Tail, world: World) -> RankPlan:
    return RankPlan(make(run_length=world.size), world, tail)


class OneScale(SamplePlan):
    """PaddleClas's form outside training: `(width, height, index)` in order, at one size."""

    _stored_name = "OneScale"
    shuffle = False

    def __init__(
        self, size: int, scale: tuple[int, int], batch_size: int, drop_last: bool, seed: int
    ) -> None:
        super().__init__(size, batch_size, seed, stream_length=size, drop_last=drop_last)
        self.scale = scale

    def _may_evaluate(self) -> bool:
        return False  # it keeps its original's rule

    def samples(self, positions: Ints, epoch: int) -> Ints:
        sides = np.tile(np.array(self.scale, dtype=np.int64), (len(positions), 1))
        return np.column_stack([sides, positions])

    def settings(self) -> dict[str, object]:
        return {"scale": self.scale, "drop_last": self.drop_last}


class Shape(NamedTuple):
    """The size of a batch's images, and how many it has."""

    width: int
    height: int
    samples: int


def _warn_of_idle_arguments(dataset: Sized, ratio_wh: float | None, max_w: float | None) -> None:
    if ratio_wh is not None and checks.weight("ratio_wh", ratio_wh) != _OCR_RATIO_WH:
        warn("ratio_wh does nothing, as in PaddleOCR. Leave it out.")
    has_max_w = max_w is not None and checks.weight("max_w", max_w) != _OCR_MAX_W
    if has_max_w and not _is_sorted_by_width(dataset):
        warn("max_w does nothing without the dataset's ds_width. Leave it out.")


def _text_shapes(
    scales: Scales, first_bs: int, divided_factor: object, fix_bs: bool | None, is_training: bool
) -> list[Shape]:
    """The batches of PaddleOCR's form. Outside training it has the first scale, as written."""
    is_fixed = fix_bs is None or checks.flag("fix_bs", fix_bs)
    across, down = _OCR_FACTORS if divided_factor is None else _factor_pair(divided_factor)
    written = _as_written(scales)
    if not is_training:
        return [Shape(*written[0], first_bs)]
    pixels, shapes = written[0][0] * written[0][1] * first_bs, []
    for at, (width, height) in enumerate(written):
        if width < across or height < down:
            raise InvalidValueError(
                f"scales[{at}]={[width, height]} rounds down to 0 with "
                f"divided_factor={[across, down]}. Pass a larger size, or smaller factors."
            )
        width, height = width - width % across, height - height % down
        samples = first_bs if is_fixed else max(1, pixels // (width * height))
        shapes.append(Shape(width, height, samples))
    return shapes


def _factor_pair(given: object) -> tuple[int, int]:
    factors = given if isinstance(given, (list, tuple)) else (given, given)
    if len(factors) != 2:
        raise InvalidValueError(
            f"divided_factor={checks.show(given)} is not a pair. "
            "Pass one factor, or [width's, height's]."
        )
    across, down = (checks.integer("divided_factor", factor, 1) for factor in factors)
    return across, down


def _text_plan(
    dataset: Sized,
    shapes: Sequence[Shape],
    first_bs: int,
    shuffle: bool,
    keys: TextKeys,
    seed: int,
    world: World,
) -> RankPlan:
    return RankPlan(TextScales(dataset, shapes, first_bs, world.size, shuffle, keys, seed), world)


class TextScales(Plan):
    """Full batches, equally many of each shape, until each rank has had its share of the samples.

    The ranks have one shape at a step, and take that step's samples in turn. What the last steps
    lack comes from the epoch's first samples.

    Attributes:
        first_bs: the batch size that the config states, which the shapes were worked out from.
        keys: what the dataset is to be indexed by, given a batch's rows.
    """

    _stored_name = "TextScales"

    def __init__(
        self,
        dataset: Sized,
        shapes: Sequence[Shape],
        first_bs: int,
        ranks: int,
        shuffle: bool,
        keys: TextKeys,
        seed: int,
    ) -> None:
        size = checks.integer("the size of data_source", checks.length(dataset), 1)
        sizes = [shape.samples for shape in shapes]
        super().__init__(size, sizes[0] if len(set(sizes)) == 1 else None, seed)
        self.first_bs, self.shuffle, self.keys = first_bs, shuffle, keys
        self._shapes, self._ranks = np.array(shapes, dtype=np.int64), ranks
        self._keeps_neighbours = _is_sorted_by_width(dataset)
        self._steps = max(1, -(-(size // ranks) // sum(sizes))) * len(shapes)

    def num_batches(self, epoch: int = 0) -> int:
        return self._steps * self._ranks

    def chunk(self, numbers: Ints, epoch: int) -> Chunk:
        shapes, starts = self.cached("table", lambda: self._table(epoch), epoch)
        steps, ranks = np.divmod(numbers, self._ranks)
        counts = shapes[steps, 2]
        positions = spans(starts[steps], counts) * self._ranks + np.repeat(ranks, counts)
        indices = positions % self.size
        if self.shuffle and not self._keeps_neighbours:
            indices = permute(indices, self.size, self.key("shuffle", epoch))
        sides = np.repeat(shapes[steps, :2], counts, axis=0)
        return Chunk(np.column_stack([sides, indices]), counts)

    def substitutes(self, index: int, batch: Sequence[int], epoch: int) -> Iterable[int]:
        return map(int, self._picks(self.size, index))

    def settings(self) -> dict[str, object]:
        return {
            "shapes": self._shapes.tolist(),
            "num_replicas": self._ranks,
            "shuffle": self.shuffle,
            "ds_width": self._keeps_neighbours,
        }

    def _may_evaluate(self) -> bool:
        return False  # it keeps its original's rule

    def _table(self, epoch: int) -> tuple[Ints, Ints]:
        """Each step's shape, and where its samples start in a rank's share."""
        layout = order = np.arange(self._steps, dtype=np.int64)
        if self.shuffle:
            layout, order = (shuffled(self._steps, self.key(n, epoch)) for n in ("scales", "steps"))
        shapes = self._shapes[layout % len(self._shapes)]
        return shapes[order], starts_of(shapes[:, 2])[order]


class TextKeys:
    """Turns a batch of `(width, height, index)` into `(width, height, index, aspect ratio)`.

    The ratio is None unless the dataset has `ds_width`. Then it is the batch's mean, and an index
    counts the samples from the narrowest.
    """

    def __init__(self, dataset: Sized, max_width: float) -> None:
        self._max_width = max_width
        self._ratios = _sorted_ratios(dataset) if _is_sorted_by_width(dataset) else None

    def __call__(self, rows: Sequence[Row]) -> list[TextKey]:
        ratio = None
        if self._ratios is not None:
            mean = float(self._ratios[[index for *_, index in rows]].mean())
            ratio = min(mean, self._max_width / rows[0][1])
        return [(*row, ratio) for row in rows]


class KeyedDataset:
    """PaddleOCR's dataset, for a loader that reads it by a plan's rows."""

    def __init__(self, dataset: Dataset[object], keys: TextKeys) -> None:
        self._dataset, self._keys = dataset, keys

    def __len__(self) -> int:
        return checks.length(self._dataset)

    def __getitem__(self, row: Row) -> object:
        return self.__getitems__([row])[0]

    def __getitems__(self, rows: Sequence[Row]) -> list[object]:
        return [self._dataset[key] for key in self._keys(rows)]


def _is_sorted_by_width(dataset: Sized) -> bool:
    return bool(getattr(dataset, "ds_width", False))


def _sorted_ratios(dataset: Sized) -> Floats:
    size = checks.length(dataset)
    columns = {name: getattr(dataset, name, ()) for name in ("wh_ratio", "wh_ratio_sort")}
    for name, values in columns.items():
        if len(values) != size:
            raise InvalidTypeError(
                f"dataset.ds_width is set, and dataset.{name} does not have one value for each of "
                f"the {size} samples. Give it those, or set ds_width to False."
            )
    order = per_sample.integers("dataset.wh_ratio_sort", columns["wh_ratio_sort"], size - 1)
    return per_sample.numbers("dataset.wh_ratio", columns["wh_ratio"]).astype(np.float64)[order]

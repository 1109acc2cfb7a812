"""Reading Hugging Face's Arrow-backed datasets in bulk. Neither library is imported.

Most of a small read's time goes into formatting, at a fixed price for each call. So the rows of
sources that are alike are gathered first, and then formatted together.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from unisample.protocols import Key

if TYPE_CHECKING:
    import datasets

# The formats in which a row is the same beside any others, apart from nulls.
_FORMATS = (None, "numpy", "torch")


def read_together(
    sources: Sequence[datasets.Dataset], keys: Sequence[list[Key]]
) -> list[list[Any]] | None:
    """For each source, the samples at its keys; or None unless all are such datasets, and alike."""
    kind = getattr(sys.modules.get("datasets.arrow_dataset"), "Dataset", None)
    if not sources or any(type(s) is not kind or "__getitems__" in vars(s) for s in sources):
        return None
    form, features = sources[0].format, sources[0].info.features
    is_alike = all(each.format == form and each.info.features == features for each in sources[1:])
    if is_alike and form["type"] in _FORMATS:
        with contextlib.suppress(Exception):  # the other way will show it, or find the bad sample
            return _formatted(list(zip(sources, keys, strict=True)))
    return None


def _formatted(pairs: list[tuple[datasets.Dataset, list[Key]]]) -> list[list[object]]:
    """Each source's samples at its keys, formatted in one call."""
    form, features = pairs[0][0].format, pairs[0][0].info.features
    formatting = sys.modules["datasets.formatting"]
    # `_indices` is the one private name. It holds a shuffle or a selection, and has no public twin.
    parts = [formatting.query_table(source.data, keys, source._indices) for source, keys in pairs]
    table = sys.modules["pyarrow"].concat_tables(parts).combine_chunks()
    columns = (chunk for name in form["columns"] for chunk in table[name].chunks)
    if form["type"] and any(map(_has_nulls, columns)):  # one would make floats of its whole column
        return [[source[key] for key in keys] for source, keys in pairs]
    formatter = formatting.get_formatter(form["type"], features=features, **form["format_kwargs"])
    chosen = None if form["columns"] == table.column_names else form["columns"]
    batch = formatting.format_table(
        table, range(len(table)), formatter, chosen, form["output_all_columns"]
    )
    samples = (dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True))
    return [[next(samples) for _ in keys] for _, keys in pairs]


def _has_nulls(array: Any) -> bool:
    """Also in the items of its lists."""
    is_list = hasattr(array, "value_lengths")
    return bool(array.null_count) or (is_list and _has_nulls(array.flatten()))

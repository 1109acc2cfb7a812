"""Reading several of Hugging Face's Arrow-backed datasets at once. Neither library is imported.

Most of a small read's time goes into formatting, at a fixed price for each call. So the rows of
sources that are alike are gathered first, and then formatted together.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from typing import Any

# The formats in which a row does not depend on the others. A transform is "custom".
_FORMATS = (None, "numpy", "torch")


def read_together(sources: Sequence[Any], keys: Sequence[list[Any]]) -> list[list[Any]] | None:
    """For each source, the samples at its keys; or None to read the sources one by one."""
    kind = getattr(sys.modules.get("datasets.arrow_dataset"), "Dataset", None)
    if len(sources) < 2 or any(type(source) is not kind for source in sources):
        return None
    form, features = sources[0].format, sources[0].info.features
    is_alike = all(each.format == form and each.info.features == features for each in sources[1:])
    if is_alike and form["type"] in _FORMATS:
        with contextlib.suppress(Exception):  # the other way will show it, or find the bad sample
            return _formatted(sources, keys, form, features)
    return None


def _formatted(sources: Any, keys: Any, form: dict[str, Any], features: Any) -> list[Any]:
    formatting = sys.modules["datasets.formatting"]
    # `_indices` is the one private name. It holds a shuffle or a selection, and has no public twin.
    parts = [
        formatting.query_table(s.data, k, s._indices) for s, k in zip(sources, keys, strict=True)
    ]
    table = sys.modules["pyarrow"].concat_tables(parts)
    formatter = formatting.get_formatter(form["type"], features=features, **form["format_kwargs"])
    chosen = None if form["columns"] == table.column_names else form["columns"]
    columns = formatting.format_table(
        table, range(len(table)), formatter, chosen, form["output_all_columns"]
    )
    samples = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return [[next(samples) for _ in each] for each in keys]

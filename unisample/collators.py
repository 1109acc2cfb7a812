"""The two `collate_fn`s for language models, under which samples never attend to each other."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from unisample.backends.discovery import load_backend
from unisample.loading import token_batches
from unisample.loading.collator import Tensors, loaders_tensors
from unisample.loading.structure import map_arrays
from unisample.torch_api.binding import exported_by


def collate_masked(samples: Sequence[object], *, backend: str | None = None) -> dict[str, Any]:
    """A batch for any attention that takes a 4-D mask, such as Hugging Face's `sdpa` and `eager`.

    It has the samples' fields, `labels`, `position_ids`, and an `attention_mask` of the shape
    `(rows, 1, length, length)`. That is float32, and is added to the scores: 0 where a token may
    look, which is in its own sample up to itself. `attention_mask == 0` is the boolean form.

    The mask takes `4 * length**2` bytes a row. Cast it to the model's dtype unless you use
    autocast. It takes the place of a model's own sliding window.

    Args:
        samples: packed rows, or plain samples as `Packed` takes them, which are padded.
        backend: whose tensors to give outside unisample's loaders; as for `batch_sampler`.

    >>> collate_masked([[7, 8], [9]], backend="numpy")["labels"].tolist()
    [[-100, 8], [-100, -100]]
    """
    batch = token_batches.stacked(samples)
    del batch["segment_ids"]
    return _as_tensors(
        {**batch, "attention_mask": token_batches.mask(batch["position_ids"])}, backend
    )


def collate_flat(samples: Sequence[object], *, backend: str | None = None) -> dict[str, Any]:
    """A batch for variable-length kernels such as flash attention: one row, with no padding.

    It is what Hugging Face's `DataCollatorWithFlattening(return_flash_attn_kwargs=True)` gives for
    the samples. Any other field with a value for each token is kept too.

    Args:
        samples: as for `collate_masked`.
        backend: as for `collate_masked`.

    >>> collate_flat([[7, 8], [9]], backend="numpy")["cu_seq_lens_q"].tolist()
    [0, 2, 3]
    """
    return _as_tensors(token_batches.flat(samples), backend)


def _as_tensors(arrays: Mapping[str, object], backend: str | None) -> dict[str, Any]:
    """Inside a loader, as far as a worker takes them; the loader does the rest."""
    tensors, framework = loaders_tensors.get(), None
    if tensors is None:
        adapter = load_backend(backend)
        tensors, framework = getattr(adapter, "tensors", Tensors("numpy")), exported_by(adapter)
    batch = map_arrays(arrays, tensors.from_own_array)
    if framework is not None:
        batch = framework.finish(batch, is_ours=True)
    return dict(batch)

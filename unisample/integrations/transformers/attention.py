"""How a model is told where a row's samples begin, found by trying it on one short row.

Nothing about a model says whether it heeds positions or a mask, or carries a state from token to
token. So its outputs on two samples in one row are compared with those on each alone.
"""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import torch

from unisample.data.rows import NO_LABEL
from unisample.errors import InvalidValueError
from unisample.integrations.transformers.rows import takes_segments
from unisample.loading import token_batches
from unisample.loading.structure import map_arrays, map_leaves

_Batch = Mapping[str, Any]
_TOKENS = 12
# The most that packing may change, as a share of what samples that see each other would: in
# float32, and where the numbers have 16 bits or fewer.
_FINE, _ROUGH = 0.01, 0.15


class Attention(NamedTuple):
    """What a model gets beside the positions: nothing, a 4-D mask, or the samples' bounds."""

    form: Literal["positions", "mask", "flat"]
    dtype: torch.dtype

    def prepare(self, rows: _Batch) -> dict[str, Any]:
        """The model's inputs for a batch of `Rows`."""
        if self.form == "positions" or "cu_seq_lens_q" in rows:
            return dict(rows)
        positions = rows["position_ids"]
        if self.form == "mask":
            mask = torch.from_numpy(token_batches.mask(positions.cpu().numpy())).to(self.dtype)
            return {**rows, "attention_mask": mask.clamp_(min=torch.finfo(self.dtype).min)}
        bounds = token_batches.bounds(positions.cpu().numpy().ravel())
        flat = _reshaped(dict(rows), positions.shape, (1, positions.numel()))
        return {**flat, **map_arrays(bounds, torch.from_numpy)}

    def as_rows(self, outputs: object, rows: _Batch) -> Any:
        """What the model gave for `prepare(rows)`, with a row for each of those."""
        shape = rows["position_ids"].shape
        return _reshaped(outputs, (1, shape.numel()), shape) if self.form == "flat" else outputs


def wants_flat(model: Any) -> bool:
    """Whether a model's attention is a variable-length kernel."""
    name = getattr(getattr(model, "config", None), "_attn_implementation", None) or ""
    return "flash" in name and not takes_segments(model)


def find_attention(model: Any, runs: Any, rows: _Batch, is_rough: bool) -> Attention:
    """The first form under which `runs`, the model or its wrapper, keeps the samples apart."""
    dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)
    config, width = getattr(model, "config", None), rows["position_ids"].shape[1]
    forms = [Attention("flat" if wants_flat(model) else "positions", dtype)]
    # A mask of ours would take the place of the model's own window.
    if not wants_flat(model) and width <= (getattr(config, "sliding_window", None) or width):
        forms.append(Attention("mask", dtype))
    tolerance = _ROUGH if is_rough or dtype.itemsize < 4 else _FINE
    modes, failure = [(module, module.training) for module in runs.modules()], None
    runs.eval()
    try:
        trial = _Trial(model, runs, rows)
        for attention in forms:
            try:
                if trial.change_under(attention) <= tolerance:
                    return attention
            except (TypeError, ValueError, RuntimeError, IndexError) as error:
                failure = error
    finally:
        for module, is_training in modes:
            module.training = is_training
    raise InvalidValueError(
        f"This {type(model).__name__} does not keep the samples of a packed row apart: on two in "
        "one row it does not give what it gives on each alone. That takes a causal model that has "
        "only attention, and heeds position_ids or a 4-D mask. Train it on the samples themselves, "
        "with Buckets for little padding. A model of your own may take segment_ids instead."
    ) from failure


class _Trial:
    """Two short samples, with the other fields of a real batch."""

    def __init__(self, model: Any, runs: Any, rows: _Batch) -> None:
        self._runs, positions = runs, rows["position_ids"]
        taken = inspect.signature(model.forward).parameters.get("position_ids")
        self._needs_positions = taken is not None and taken.default is taken.empty
        self._length = length = min(_TOKENS, positions.shape[1])
        self._fields = {
            name: value[:1, :length] if _leads(value, positions.shape) else value
            for name, value in rows.items()
            if not name.startswith(("cu_seq_lens", "max_length", "position_ids"))
        }
        if (ids := rows.get("input_ids")) is not None:  # the real ones may all be padding
            known = (
                getattr(getattr(model, "config", None), "vocab_size", None) or int(ids.max()) + 1
            )
            self._fields["input_ids"] = (torch.arange(length)[None] * 7 + 3).to(ids) % known
        middle = length // 2
        self._positions = torch.tensor([[*range(middle), *range(length - middle)]]).to(positions)
        if "labels" in rows and ids is not None:
            self._fields["labels"] = self._fields["input_ids"].where(self._positions > 0, NO_LABEL)
        first, second = self._plain(0, middle), self._plain(middle, length)
        if first.ndim:
            self._alone = torch.cat([first, second])
        else:  # only a loss, which is a mean over all tokens but each sample's first
            self._alone = (first * (middle - 1) + second * (length - middle - 1)) / (length - 2)
        self._worst = self._distance(self._plain(0, length))

    def change_under(self, attention: Attention) -> float:
        """How far a packed row's outputs are from its samples', where 1 is no separation at all."""
        inputs = attention.prepare({**self._fields, "position_ids": self._positions})
        rounding = 1e-5 * float(self._alone.abs().mean())
        return max(0.0, self._distance(self._outputs(inputs)) - rounding) / (self._worst or 1e-30)

    def _plain(self, start: int, stop: int) -> torch.Tensor:
        shape, fields = (1, self._length), self._fields.items()
        inputs = {name: v[:, start:stop] if _leads(v, shape) else v for name, v in fields}
        if self._needs_positions:
            inputs["position_ids"] = torch.arange(stop - start)[None]
        return self._outputs(inputs)

    def _outputs(self, inputs: dict[str, Any]) -> torch.Tensor:
        """The logits of each token, or else the loss."""
        device = self._positions.device
        with torch.no_grad():
            outputs = self._runs(**map_leaves(inputs, torch.Tensor, lambda t: t.to(device)))
        values = list(outputs.values() if isinstance(outputs, Mapping) else outputs)
        shape = next(value.shape[:2] for value in inputs.values() if _leads(value, (1,)))
        logits = [value[0] for value in values if _leads(value, shape) and value.ndim == 3]
        found: torch.Tensor = logits[0] if logits else values[0].mean()
        return found.float()

    def _distance(self, outputs: torch.Tensor) -> float:
        """At the token where it is largest. NaN counts as no match."""
        return float((outputs - self._alone).abs().mean(-1).nan_to_num(torch.inf).max())


def _leads(value: object, shape: tuple[int, ...]) -> bool:
    """Whether it is a tensor of tokens whose shape begins so."""
    return torch.is_tensor(value) and value.ndim > 1 and value.shape[: len(shape)] == shape


def _reshaped(batch: object, old: tuple[int, ...], new: tuple[int, ...]) -> Any:
    def reshape(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.reshape(*new, *tensor.shape[2:]) if _leads(tensor, old) else tensor

    return map_leaves(batch, torch.Tensor, reshape)

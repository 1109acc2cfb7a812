"""How each source of a mix is drawn, and the sources that can't be."""

from __future__ import annotations

from fractions import Fraction
from typing import NamedTuple

from unisample.errors import InvalidValueError
from unisample.plans.blocks import BlockOrder, Blocks
from unisample.plans.distinct import Distinct
from unisample.plans.mixing.source import FOR_STREAMS
from unisample.plans.mixing.spec import MixSpec
from unisample.plans.plan import Plan, kept_samples


class ResolvedSource(NamedTuple):
    """How one source is drawn: sample by sample, or in its own plan's `whole` batches."""

    label: str
    size: int
    shuffle: bool
    plan: Plan | None
    whole: bool
    carries: bool
    blocks: BlockOrder | None = None

    @property
    def pass_length(self) -> int:
        """The samples, or whole batches, in one pass."""
        if self.plan is None:
            return self.size
        return self.plan.num_batches() if self.whole else kept_samples(self.plan)


def resolve_source(
    spec: MixSpec,
    number: int,
    size: int,
    *,
    batch_size: int,
    by: str,
    shuffle: bool,
    drop_last: bool,
) -> ResolvedSource:
    """How a source is drawn under the mix's arguments of these names."""
    source, each_once = spec.sources[number], spec.until == "each_once"
    for name, default in FOR_STREAMS.items():
        if (given := getattr(source, name)) != default:
            raise InvalidValueError(
                f"Mix {spec.label(number)} has {name}={given!r}, which is for a StreamMix. A Mix "
                "reads by index, in an order of its own. Leave it out."
            )
    plan = source.plan
    resolved = ResolvedSource(
        spec.label(number),
        size,
        shuffle=plan is None and (shuffle if source.shuffle is None else bool(source.shuffle)),
        plan=plan,
        whole=plan is not None and (by == "batch" or plan.has_whole_batches),
        carries=spec.carries[number],
        blocks=_block_order(spec, number, size, batch_size, by),
    )
    wanted = source.main or any(weights[number] for weights in spec.schedule.values())
    if wanted and not resolved.pass_length and not each_once:
        raise InvalidValueError(
            f"Mix {resolved.label} has nothing to draw, yet it is main or has a positive weight. "
            'Remove it, give it weight 0, or use until="each_once".'
        )
    if plan is not None:
        _check_plan(resolved, plan, each_once and by == "sample", drop_last)
    return resolved


def _block_order(
    spec: MixSpec, number: int, size: int, batch_size: int, by: str
) -> BlockOrder | None:
    blocks = spec.sources[number].shuffle
    if not isinstance(blocks, Blocks):
        return None
    # The share is the first that the source has, and stays: a run can't change inside a pass.
    parts = (Fraction(w[number], sum(w)) for w in spec.schedule.values() if w[number])
    share = batch_size * (next(parts, Fraction(1)) if by == "sample" else Fraction(1))
    ends_epoch = by == "sample" and number in spec.limiting
    return BlockOrder(blocks, size, share, f"Mix {spec.label(number)}", ends_epoch=ends_epoch)


def _check_plan(resolved: ResolvedSource, plan: Plan, must_be_cut: bool, drop_last: bool) -> None:
    label, kind = resolved.label, type(plan).__name__
    if not plan.fits(resolved.size):
        raise InvalidValueError(
            f"Mix {label} has {resolved.size} samples, but its {kind} plan is for {plan.size}. "
            "Build the plan from that source's own data."
        )
    if resolved.whole and must_be_cut:
        raise InvalidValueError(
            f'Mix {label} is a {kind} plan with whole batches, which until="each_once" would '
            'have to cut. Use by="batch", or another until.'
        )
    ends_short = kept_samples(plan) % (plan.batch_size or 1) or (
        isinstance(plan, Distinct) and plan.batch_size is None
    )
    if resolved.whole and drop_last and ends_short:
        raise InvalidValueError(
            f"Mix {label} gives its {kind} plan's own batches, and the last of those is short. "
            "Pass drop_last=True to that plan as well."
        )
    if resolved.pass_length and plan.batch(0).ndim != 1:
        raise InvalidValueError(
            f"Mix {label} is a {kind} plan, which gives tuples and not indices. "
            f"Use {kind} over a Concat instead."
        )

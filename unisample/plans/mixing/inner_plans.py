"""What the plans of a mix's sources mean for the ranks that share it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from unisample.plans.buckets import Buckets
from unisample.plans.mixing.spec import MixSpec

if TYPE_CHECKING:
    from unisample.plans.mix import Mix


def passes_per_batch(mix: Mix, spec: MixSpec) -> float:
    """The most passes over a source's plan that one batch meets, under the weights of `spec`."""
    rates = [0.0]
    for number, source in enumerate(mix._sources):
        if (plan := source.plan) is None or not source.pass_length:
            continue
        share = max(weights[number] / sum(weights) for weights in spec.schedule.values())
        draws: float = share
        if mix.by == "sample":
            draws = 1 if source.whole else share * mix._batch_size
        batches = draws if source.whole else draws / (plan.batch_size or 1)
        own = 0 if mix.each_once else draws / source.pass_length
        rates.append(own + batches * plan._passes_per_batch())
    return max(rates)


def advice_on_buckets(mix: Mix, world_size: int) -> str | None:
    """Why the runs of a source's `Buckets` would not line up with the steps."""
    for source in mix._sources:
        if not isinstance(plan := source.plan, Buckets) or plan.run_length == 1:
            continue
        if advice := plan.advice(world_size):
            return f"Mix {source.label}: {advice}"
        if source.pass_length % world_size and not mix.each_once:
            return (
                f"Mix {source.label} has too few samples to fill its last run "
                f"of run_length={plan.run_length}, so after one pass its runs straddle steps. "
                f"Raise its batch_size or max_tokens, or give it a multiple of {world_size} "
                "samples."
            )
        if source.carries and mix.run_length % world_size and mix.num_batches() % world_size:
            return (
                f"Mix {source.label} carries on after an epoch of {mix.num_batches()} "
                f"batches, so on {world_size} ranks its runs then straddle steps. "
                f'Pass by="batch" and run_length={world_size} to the Mix.'
            )
    return None

"""Mix three datasets 70/20/10 at batch size 8, stop in mid-epoch, and go on with 2 ranks."""

import itertools
import json

import numpy as np

import unisample as us

ASKED = {"photos": 0.7, "sketches": 0.2, "paintings": 0.1}
SIZES = {"photos": 7000, "sketches": 900, "paintings": 150}

plan = us.Mix(
    [us.Source(SIZES[name], ASKED[name], name=name, main=name == "photos") for name in ASKED],
    batch_size=8,
    seed=7,
)
print(plan, end="\n\n")

epoch = list(us.batch_sampler(plan))
drawn = np.bincount(plan.source_of(np.concatenate(epoch)))
print(f"{'source':<10}{'asked':>9}{'drawn':>9}{'samples':>9}")
for name, count in zip(ASKED, drawn, strict=True):
    print(f"{name:<10}{ASKED[name]:>9.2%}{count / drawn.sum():>9.2%}{count:>9,}")

interrupted = us.batch_sampler(plan)
before = list(itertools.islice(interrupted, 500))
checkpoint = json.dumps(interrupted.state_dict())

ranks = [us.batch_sampler(plan, rank=rank, world_size=2) for rank in (0, 1)]
for sampler in ranks:
    sampler.load_state_dict(json.loads(checkpoint))
after = [batch for step in zip(*ranks, strict=True) for batch in step]
print(f"\nStopped after {len(before)} batches, with a checkpoint of {len(checkpoint)} bytes.")
print(f"Resumed on 2 ranks for the other {len(after)}. Same batches: {before + after == epoch}")

"""Load three datasets at 70/20/10, stop in mid-epoch, and go on with 2 ranks."""

import itertools
import json

import numpy as np

import unisample as us

ASKED = {"photos": 0.7, "sketches": 0.2, "paintings": 0.1}
SIZES = {"photos": 7000, "sketches": 900, "paintings": 150}

# A dataset is anything with __len__ and __getitem__. Each sample here is an image and a label.
random, sources = np.random.default_rng(0), []
for label, name in enumerate(ASKED):
    dataset = [(image, label) for image in random.random((SIZES[name], 3, 8, 8), "float32")]
    sources.append(us.Source(dataset, ASKED[name], name=name, main=name == "photos"))

plan = us.Mix(sources, batch_size=8, seed=7)
print(plan)

# backend="torch", "paddle" or "jittor" gives the same batches as that framework's tensors.
epoch = list(us.loader(plan.dataset, plan, backend="numpy"))
images, labels = epoch[0]
print(f"The first batch has images of the shape {images.shape}, and the labels {labels}.\n")

drawn = np.bincount(np.concatenate([labels for _, labels in epoch]))
print(f"{'source':<10}{'asked':>9}{'drawn':>9}{'samples':>9}")
for name, count in zip(ASKED, drawn, strict=True):
    print(f"{name:<10}{ASKED[name]:>9.2%}{count / drawn.sum():>9.2%}{count:>9,}")

interrupted = us.loader(plan.dataset, plan, backend="numpy")
before = list(itertools.islice(interrupted, 500))
checkpoint = json.dumps(interrupted.state_dict())
print(f"\nStopped after {len(before)} batches, with a checkpoint of {len(checkpoint)} bytes.")

# Under a launcher, such as torchrun, each process finds its own rank.
ranks = [us.loader(plan.dataset, plan, backend="numpy", rank=r, world_size=2) for r in (0, 1)]
for loader in ranks:
    loader.load_state_dict(json.loads(checkpoint))
after = [batch for step in zip(*ranks, strict=True) for batch in step]
same = all(np.array_equal(a[0], b[0]) for a, b in zip(before + after, epoch, strict=True))
print(f"Resumed on 2 ranks for the other {len(after)}. Same batches: {same}")

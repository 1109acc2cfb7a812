"""One leg of the run in test_kill.py. Arguments: the framework and the step to stall at, or 0.

Each rank logs every batch, and rank 0 saves the loader's state after every third step.
"""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

import unisample as us
from tests.distributed import rank_checks

EPOCHS = 3


class Augmented:
    def __len__(self):
        return 131

    def __getitem__(self, index):
        return index, np.random.randint(2**30)


def make_loader(backend, **options):
    plan = us.Mix([us.Source(118, 3, main=True), us.Source(13, 1)], 4, seed=11)
    return us.loader(Augmented(), plan, backend=backend, num_workers=2, **options)


def main(backend, stall_at):
    framework = getattr(rank_checks, backend.title())()
    rank, loader, checkpoint = framework.start(), make_loader(backend), Path("checkpoint.json")
    first_epoch = step = 0
    if checkpoint.exists():
        state = json.loads(checkpoint.read_text())["loader"]
        loader.load_state_dict(state)
        first_epoch = state["epoch"]
    with open(f"{backend}{rank}.jsonl", "w", buffering=1) as log:
        for epoch in range(first_epoch, EPOCHS):
            loader.set_epoch(epoch)
            for batch in loader:
                step += 1
                print(json.dumps([epoch, *rank_checks.lists(batch)]), file=log)
                if stall_at:
                    framework.total([step])  # stands for the averaging of gradients
                if rank == 0 and step % 3 == 0:
                    checkpoint.write_text(json.dumps({"step": step, "loader": loader.state_dict()}))
                if step == stall_at:
                    Path(f"{backend}{rank}.tmp").write_text(str(os.getpid()))
                    os.rename(f"{backend}{rank}.tmp", f"{backend}{rank}.pid")
                    time.sleep(600)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))

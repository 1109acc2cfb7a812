"""One leg of a run whose mix changes, for test_kill.py. The arguments are as for killed_run.py.

The first leg sets new weights twice. The second has one more source and another batch size.
"""

import json
import os
import sys
import time
from pathlib import Path

import unisample as us
from tests.distributed import rank_checks

SOURCES = {"web": range(53), "code": range(100, 113), "math": range(200, 229)}
WEIGHTS_AFTER_STEP = {2: {"web": 1, "code": 3}, 7: {"web": 3}}


def make_plan(weights, batch_size, until):
    sources = [us.Source(SOURCES[name], weight, name=name) for name, weight in weights.items()]
    return us.Mix(sources, batch_size, until=until, seed=11)


def main(backend, stall_at):
    framework = getattr(rank_checks, backend.title())()
    rank, checkpoint, step = framework.start(), Path("checkpoint.json"), 0
    if is_resumed := checkpoint.exists():
        plan = make_plan({"math": 2, "web": 2, "code": 1}, 5, until=252)
    else:
        plan = make_plan({"web": 3, "code": 1}, 4, until=200)
    loader = us.loader(plan.dataset, plan, backend=backend, num_workers=2, allow_changes=True)
    if is_resumed:
        saved = json.loads(checkpoint.read_text())
        loader.load_state_dict(saved["loader"])
        step = saved["step"]
    with open(f"{backend}{rank}.jsonl", "w", buffering=1) as log:
        for batch in loader:
            step += 1
            print(json.dumps(batch.tolist()), file=log)
            framework.total([step])  # stands for the averaging of gradients
            if step in WEIGHTS_AFTER_STEP:
                loader.set_weights(WEIGHTS_AFTER_STEP[step])
            if rank == 0 and step % 3 == 0:
                checkpoint.write_text(json.dumps({"step": step, "loader": loader.state_dict()}))
            if step == stall_at:
                Path(f"{backend}{rank}.tmp").write_text(str(os.getpid()))
                os.rename(f"{backend}{rank}.tmp", f"{backend}{rank}.pid")
                time.sleep(600)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))

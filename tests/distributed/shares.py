"""Reports this rank's part of 16 samples on two backends. Argument: the framework."""

import sys

import unisample as us
from tests.distributed import rank_checks
from tests.distributed.launchers import report

if __name__ == "__main__":
    backends = (sys.argv[1], "numpy")
    samplers = [us.batch_sampler(us.Batches(16, 2), backend=name) for name in backends]
    before = list(map(list, samplers))
    framework = getattr(rank_checks, sys.argv[1].title())()
    rank = framework.start()
    report(rank, [*before, *map(list, samplers)])
    if sys.argv[1] == "torch":  # or gloo's threads may abort the exit
        framework.torch.distributed.barrier()
        framework.torch.distributed.destroy_process_group()
    else:
        framework.total([0])

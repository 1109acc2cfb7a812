"""What each of three ranks does for test_three_ranks.py. The argument names the framework."""

import sys

import numpy as np

import unisample as us
from tests.distributed.launchers import report
from tests.integrations.loaders import outcome

# With B=4 the last step has 1 sample, which the padding follows; and 4, which it stands among.
SIZES, TAILS = (13, 16), (None, "pad", "exact")
PLAN = us.Batches(12, 2, shuffle=True)


def each_way(evaluate, backend, data=range, tails=TAILS):
    def run(size, tail):
        return evaluate(us.loader(data(size), us.Batches(size, 4), backend=backend, tail=tail))

    return {
        f"{size} {tail}": outcome(lambda size=size, tail=tail: run(size, tail))
        for size in SIZES
        for tail in tails
    }


def seen(batches):
    return [number for batch in batches for number in batch.tolist()]


def with_torch():
    import torch
    from accelerate import Accelerator
    from lightning.pytorch.strategies import ModelParallelStrategy
    from torch.distributed.device_mesh import DeviceMesh

    from tests.integrations import lightning_runs

    accelerator = Accelerator(cpu=True)
    rank, found = accelerator.process_index, {"plain": each_way(seen, "torch")}

    def gathered(loader):
        return seen(map(accelerator.gather_for_metrics, accelerator.prepare(loader)))

    found["accelerate"] = each_way(gathered, "torch", tails=TAILS[:2])
    found["lightning"] = each_way(lambda loader: lightning_runs.mean(loader, devices=3), "torch")

    pair = torch.distributed.new_group([0, 2])
    mesh, grid = DeviceMesh("cpu", [0, 1, 2]), DeviceMesh("cpu", [[0], [1], [2]])
    for name, group in {"group": pair, "mesh": mesh, "grid": grid}.items():
        found[name] = outcome(
            lambda g=group: list(us.batch_sampler(PLAN, backend="torch", group=g))
        )

    class Parallel(lightning_runs.Recording):
        def configure_model(self):
            pass

    for copies in (1, 3):
        strategy = ModelParallelStrategy(copies, 3 // copies, process_group_backend="gloo")
        module, loader = Parallel(), us.loader(range(12), PLAN, backend="torch")
        lightning_runs.trainer(3, strategy=strategy, max_epochs=1).fit(module, loader)
        found[f"{copies} model(s)"] = module.seen
    report(rank, found)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


def with_paddle():
    import paddle
    from paddle.distributed import fleet

    from tests.integrations.paddle_fit import make_model

    paddle.distributed.init_parallel_env()
    rank, found = paddle.distributed.get_rank(), {"plain": each_way(seen, "paddle")}

    class Labels(paddle.metric.Metric):
        def __init__(self):
            self.labels = []

        def update(self, _outputs, labels):
            self.labels += labels.astype(int).ravel().tolist()

        accumulate = reset = lambda self: 0
        name = lambda self: "labels"  # noqa: E731

    def evaluated(loader):
        model, metric = make_model([]), Labels()
        model.prepare(metrics=metric)
        model.evaluate(loader, verbose=0)
        return metric.labels

    def pairs(size):
        return [(np.float32([number]),) * 2 for number in range(size)]

    found["model"] = each_way(evaluated, "paddle", pairs)
    # On a busy CPU, Paddle's further groups often fail to connect: "Connection refused". Nothing
    # is sent through these, so they are left unconnected.
    paddle.distributed.collective._new_process_group_impl = lambda *_, **__: None
    pair = paddle.distributed.new_group([0, 2])
    found["group"] = outcome(lambda: list(us.batch_sampler(PLAN, backend="paddle", group=pair)))
    strategy = fleet.DistributedStrategy()
    strategy.hybrid_configs = {"dp_degree": 1, sys.argv[2]: 3}
    fleet.init(is_collective=True, strategy=strategy)
    found["fleet"] = list(us.batch_sampler(PLAN, backend="paddle"))
    report(rank, found)


if __name__ == "__main__":
    {"torch": with_torch, "paddle": with_paddle}[sys.argv[1]]()

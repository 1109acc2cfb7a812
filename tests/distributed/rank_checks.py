"""What one rank does for test_launchers.py. The argument is the framework."""

import importlib
import random
import sys

import numpy as np

import unisample as us
from tests.distributed.launchers import report
from tests.streams import sources

MIX = us.Mix([us.Source(range(45), 3, main=True), us.Source(range(45, 52), 1)], 5, seed=3)
EVALUATION = us.Batches(17, 4)
TRAINING = us.Batches(45, 4, shuffle=True, drop_last=True, seed=2)
_generator = np.random.default_rng(0)
EXAMPLES = [(x, x[:1] - x[1:2]) for x in _generator.normal(size=(45, 3)).astype("float32")]


class Draws:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return index, np.random.randint(2**62)


class Torch:
    def __init__(self):
        self.torch = importlib.import_module("torch")

    def start(self):
        self.torch.distributed.init_process_group("gloo")
        return self.torch.distributed.get_rank()

    def total(self, counts):
        tensor = self.torch.tensor(counts)
        self.torch.distributed.all_reduce(tensor)
        return tensor.tolist()

    def train(self, steps, parallel):
        torch = self.torch
        linear = torch.nn.Linear(3, 1, bias=False)
        torch.nn.init.zeros_(linear.weight)
        model = torch.nn.parallel.DistributedDataParallel(linear) if parallel else linear
        for batches in steps:
            linear.weight.grad = None
            for x, y in batches:
                (((model(x) - y) ** 2).mean() / len(batches)).backward()
            linear.weight.data -= 0.05 * linear.weight.grad
        return linear.weight.flatten().tolist()


class Paddle:
    def __init__(self):
        self.paddle = importlib.import_module("paddle")

    def start(self):
        self.paddle.distributed.init_parallel_env()
        return self.paddle.distributed.get_rank()

    def total(self, counts):
        tensor = self.paddle.to_tensor(counts)
        self.paddle.distributed.all_reduce(tensor)
        return tensor.tolist()

    def train(self, steps, parallel):
        paddle = self.paddle
        linear = paddle.nn.Linear(3, 1, paddle.nn.initializer.Constant(0), bias_attr=False)
        model = paddle.DataParallel(linear) if parallel else linear
        optimizer = paddle.optimizer.SGD(0.05, parameters=model.parameters())
        for batches in steps:
            optimizer.clear_grad()
            for x, y in batches:
                (((model(x) - y) ** 2).mean() / len(batches)).backward()
            optimizer.step()
        return linear.weight.flatten().tolist()


class Jittor:
    def __init__(self):
        self.jt = importlib.import_module("jittor")

    def start(self):
        return self.jt.rank

    def total(self, counts):
        return self.jt.array(counts).mpi_all_reduce("add").numpy().tolist()

    def train(self, steps, parallel):
        jt = self.jt
        weight = jt.array(np.zeros((1, 3), "float32"))
        for batches in steps:
            losses = [(((x * weight).sum(1, keepdims=True) - y) ** 2).mean() for x, y in batches]
            gradient = sum(jt.grad(loss, weight).numpy() for loss in losses) / len(batches)
            if parallel:
                gradient = jt.array(gradient).mpi_all_reduce("mean").numpy()
            weight = jt.array(weight.numpy() - 0.05 * gradient)
        return weight.numpy().ravel().tolist()


def lists(batches):
    return [batch.numpy().tolist() for batch in batches]


def streams(backend, rank, wait):
    """Each source's items on this rank, or what it was refused with."""
    found = {}
    for name, data in {
        "on random": sources.OnRandom(range(100)),
        "seeded by the rank": sources.InOrder(random.Random(rank).sample(range(100), 100)),
        "listed by the rank": random.Random(rank).sample(range(100), 100),
        "sharded by the rank": sources.InOrder(range(rank, 100, 2)),
    }.items():
        loader = us.loader(sources.alone(data, 5), backend=backend, tail="exact")
        try:
            found[name] = [item for batch in lists(loader) for item in batch]
        except us.UnisampleError as error:
            found[name] = str(error)
        wait([0])
    return found


def main(backend):
    framework = {"torch": Torch, "paddle": Paddle, "jittor": Jittor}[backend]()
    early = us.batch_sampler(MIX, backend=backend)
    found = {"early_len": len(early)}
    rank = framework.start()
    # The order must owe nothing to the global generators.
    random.seed(rank)
    np.random.seed(rank)
    us.backends.load_backend(backend).seed(rank)

    found["early"] = [list(early), list(early)]
    loader = us.loader(MIX.dataset, MIX, backend=backend, num_workers=2)
    if rank == 0:
        next(iter(loader))  # a peek on one rank
    found["loader"] = [lists(loader), lists(loader)]
    found["state"] = loader.state_dict()
    alone = us.loader(MIX.dataset, MIX, backend=backend, rank=0, world_size=1, num_workers=2)
    found["alone"] = lists(alone)

    counts, found["evaluation_steps"] = [0] * EVALUATION.size, 0
    for batch in lists(us.loader(range(17), EVALUATION, backend=backend, tail="exact")):
        found["evaluation_steps"] += 1
        for index in batch:
            counts[index] += 1
    found["evaluated"] = framework.total(counts)

    found["streams"] = streams(backend, rank, framework.total)

    np.random.seed(0)
    draws = us.loader(Draws(), us.Batches(8, 2), backend=backend, num_workers=2)
    found["draws"] = [values.numpy().tolist() for _ in range(2) for _, values in draws]

    shared = us.loader(EXAMPLES, TRAINING, backend=backend)
    found["weights"] = framework.train(([b] for _ in range(2) for b in shared), parallel=True)
    whole = us.loader(EXAMPLES, TRAINING, backend=backend, rank=0, world_size=1)
    pairs = (pair for _ in range(2) for pair in zip(*[iter(whole)] * 2, strict=False))
    found["accumulated"] = framework.train(pairs, parallel=False)

    if backend == "paddle":
        from tests.integrations.paddle_fit import fit_both_ways

        found["fit"] = fit_both_ways()
    report(rank, found)


if __name__ == "__main__":
    main(sys.argv[1])

import itertools

from unisample.compat.paddleclas import (
    build_sampler,
)


def head(batches, count=40):
    return list(itertools.islice(batches, count))


def on_ranks(dataset, config, ranks=2):
    return [
        build_sampler(dataset, config, rank=rank, world_size=ranks, backend="numpy")
        for rank in range(ranks)
    ]


def one(dataset, config):
    return on_ranks(dataset, config, 1)[0]


IDENTITY = {"name": "DistributedRandomIdentitySampler", "batch_size": 8, "num_instances": 4}


def on(dataset, config, ranks, rank=0):
    return build_sampler(dataset, config, rank=rank, world_size=ranks, backend="numpy")

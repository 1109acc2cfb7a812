"""Right and wrong user code, for mypy alone: it is never run.

Each wrong line is silenced by the code of its error, and mypy reports a silencing that is unused.
"""

from fractions import Fraction
from typing import Any

import paddle
from torch.utils.data import BatchSampler, DataLoader
from typing_extensions import assert_type

import unisample as us

data = [1, 2, 3, 4]
sources = [us.Source(data, 3, main=True), us.Source(data, 1)]
plan = us.Mix(sources, 4, until="longest", by="batch")


def train(loader: us.Loader) -> dict[str, Any]:
    loader.set_epoch(len(loader))
    for _ in loader:
        loader.load_state_dict(loader.state_dict())
    loader.close()
    return loader.state_dict()


def right(backend: str) -> None:
    on_torch: DataLoader[Any] = us.loader(data, plan, backend="torch", pin_memory=True, timeout=5)
    batches: BatchSampler = us.batch_sampler(plan, backend="torch", tail="exact")
    on_paddle: paddle.io.DataLoader = us.loader(data, plan, backend="paddle")
    paddle.io.DataLoader(on_paddle.dataset, batch_sampler=us.batch_sampler(plan, backend="paddle"))
    DataLoader(on_torch.dataset, batch_sampler=batches)
    train(us.loader(data, plan, backend="torch", num_workers=2, multiprocessing_context="spawn"))
    train(us.loader(data, plan, backend="paddle", places="cpu", collate_fn=tuple))
    train(us.loader(data, plan, backend="jittor", endless=True, sources="ids"))
    train(us.loader(data, plan, backend="jittor", threads=True).set_attrs(endless=True))
    train(us.loader(us.StreamMix(sources, 4, until=100)))
    assert_type(us.loader(data, plan, backend=backend, prefetch_factor=4), us.Loader)
    assert_type(us.batch_sampler(plan, rank=0, world_size=2), us.BatchSampler)
    assert_type(us.load_plan("mix.yaml", datasets={"web": data}).dataset, us.Concat)
    list(us.Mix([us.Source(us.Subset(data, [0]), Fraction(1, 3))], 4).dataset)
    us.inspect(us.load_plan("plan.yaml"), tail="pad")
    of_a_plugin: dict[str, Any] = {"device": None}
    train(us.loader(data, plan, backend="jax", **of_a_plugin))


def wrong(state: dict[str, Any]) -> None:
    us.loader(data, plan, tail="exactt")  # type: ignore[call-overload]
    us.loader(data, plan, backend="torch", tail="exactt")  # type: ignore[call-overload]
    us.batch_sampler(plan, tail="exactt")  # type: ignore[call-overload]
    us.inspect(plan, tail="exactt")  # type: ignore[arg-type]
    us.Mix(sources, 4, until="longets")  # type: ignore[arg-type]
    us.StreamMix(sources, 4, until="longets")  # type: ignore[arg-type]
    us.Mix(sources, 4, by="batches")  # type: ignore[arg-type]
    us.loader(data, plan, sources="id")  # type: ignore[call-overload]
    us.loader(data, plan, backend="torch", pin_memroy=True)  # type: ignore[call-overload]
    us.loader(data, plan, prefetch_factor="2")  # type: ignore[call-overload]
    us.loader(data, plan, shuffle=True)  # type: ignore[call-overload]
    us.loader(data, plan).load_statedict(state)  # type: ignore[attr-defined]
    us.loader(data, plan, backend="torch").load_statedict(state)  # type: ignore[attr-defined]
    us.loader(data, plan, backend="paddle").load_statedict(state)  # type: ignore[attr-defined]
    us.loader(data, plan, backend="jittor").load_statedict(state)  # type: ignore[attr-defined]
    us.batch_sampler(plan).set_epoch("1")  # type: ignore[arg-type]
    us.batch_sampler(us.StreamMix(sources, 4))  # type: ignore[call-overload]
    print(us.load_plan("plan.yaml").dataset)  # type: ignore[attr-defined]


def ported() -> None:
    """Each backend's module shows torch's names to a type checker."""
    from torch.utils.data import DataLoader

    from unisample.backends import jittor, numpy, paddle, torch

    loader: DataLoader[int] = torch.DataLoader([1], sampler=torch.RandomSampler([1]))
    assert_type(len(loader), int)
    assert_type(list(paddle.DistributedSampler([1], seed=1)), list[int])
    jittor.DataLoader(jittor.Subset([1], [0]), generator=jittor.Generator()).set_attrs(endless=True)
    numpy.DataLoader(numpy.random_split([1], [1])[0], batch_size=None).state_dict()
    paddle.DataLoader([1], batchsize=2)  # type: ignore[call-arg]
    numpy.RandomSampeler([1])  # type: ignore[attr-defined]
    assert_type(us.compare("a.jsonl", "b.jsonl").step, int | None)

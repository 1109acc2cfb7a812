"""Every kind of state, through what each framework saves its checkpoints with."""

import itertools
import random
import warnings
from functools import partial

import pytest

import unisample as us
from unisample.errors import StateError

SOURCES = {"web": (range(40), 3), "code": (range(100, 111), 2), "math": (range(200, 217), 1)}


def named(*names):
    return [us.Source(*SOURCES[name], name=name) for name in names]


class Shuffling:
    """Someone else's batch sampler."""

    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        order = random.Random(self.epoch).sample(range(40), 40)
        return (order[start : start + 4] for start in range(0, 40, 4))

    def __len__(self):
        return 10


class Counting:
    """A stream that keeps its place in `wrap(count)`, as one with a generator's state does."""

    def __init__(self, wrap):
        self.wrap, self.count = wrap, 0

    def __iter__(self):
        while self.count < 30:
            self.count += 1
            yield self.count

    def state_dict(self):
        return {"count": self.wrap([self.count])}

    def load_state_dict(self, state):
        self.count = int(state["count"][0])


def indexed(plan):
    return us.loader(range(40), plan, backend="numpy")


def mixed(sources, batch_size=4, allow_changes=False, **options):
    plan = us.Mix(sources, batch_size, until=48, seed=5, **options)
    return us.loader(plan.dataset, plan, backend="numpy", allow_changes=allow_changes)


def changing(*names, **options):
    return mixed(named(*names), allow_changes=True, **options)


def streamed(first):
    sources = [us.Source(first, 3, main=True), us.Source(range(100, 107), 1)]
    return us.loader(us.StreamMix(sources, 4), backend="numpy")


# Shares that do not come out whole before a point, so that rounding builds up and is made good.
SCHEDULE = {n: [1, 1, 1] if n % 2 else [5, 4, 4] for n in range(1, 70)} | {70: [1, 1, 6]}
FORMAT_1 = {
    "plain": lambda: indexed(us.Batches(40, 4, shuffle=True)),
    "schedule": lambda: mixed(named("web", "code"), schedule={10: [1, 3], 90: [1, 1]}),
    "dense schedule": lambda: mixed(named(*SOURCES), schedule=SCHEDULE),
    "twins": lambda: mixed([us.Source(range(n, n + 9), 1, name=f"from {n}") for n in (0, 50)]),
    "repeated": lambda: indexed(us.Repeated(40, 4)),
    "foreign": lambda: indexed(Shuffling()),
    "streams": lambda: streamed(range(30)),
    "stateful stream": lambda: streamed(Counting(list)),
}


class DistributedCheckpoint:
    """It loads only the keys that the fresh loader's own state has."""

    def tensor(self, values):
        import torch

        return torch.tensor(values)

    def carry(self, saved, fresh, folder):
        import torch.distributed.checkpoint as dcp

        writer, reader = dcp.FileSystemWriter(folder), dcp.FileSystemReader(folder)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is")  # that there is one process
            if hasattr(dcp, "save"):
                dcp.save({"loader": saved}, storage_writer=writer)
                dcp.load({"loader": fresh}, storage_reader=reader)
                return
        # torch 2.1 has no Stateful, and its users take these steps themselves.
        dcp.save_state_dict({"loader": saved.state_dict()}, writer, no_dist=True)
        checkpoint = {"loader": fresh.state_dict()}
        dcp.load_state_dict(checkpoint, reader, no_dist=True)
        fresh.load_state_dict(checkpoint["loader"])


class TorchFile(DistributedCheckpoint):
    def carry(self, saved, fresh, folder):
        import torch

        torch.save({"loader": saved.state_dict()}, folder / "saved.pt")
        fresh.load_state_dict(torch.load(folder / "saved.pt", weights_only=True)["loader"])


class PaddleFile:
    def tensor(self, values):
        import paddle

        return paddle.to_tensor(values)

    def carry(self, saved, fresh, folder):
        import paddle

        path = str(folder / "saved.pdparams")
        paddle.save({"weight": self.tensor([1.0]), "loader": saved.state_dict()}, path)
        fresh.load_state_dict(paddle.load(path)["loader"])


class JittorFile:
    def tensor(self, values):
        import jittor as jt

        return jt.array(values)

    def carry(self, saved, fresh, folder):
        import jittor as jt

        path = str(folder / "saved.pkl")
        jt.save({"weight": self.tensor([1.0]), "loader": saved.state_dict()}, path)
        fresh.load_state_dict(jt.load(path)["loader"])


@pytest.fixture(
    params=[
        pytest.param(kind, marks=pytest.mark.needs(framework), id=kind.__name__)
        for kind, framework in [
            (DistributedCheckpoint, "torch"),
            (TorchFile, "torch"),
            (PaddleFile, "paddle"),
            (JittorFile, "jittor"),
        ]
    ]
)
def container(request):
    return request.param()


def lists(batches):
    return [batch.tolist() for batch in batches]


def stopped(loader, weights=None):
    """The batches of the first epoch and five of the second, and the loop that is under way."""
    batches, loop = lists(loader), iter(loader)
    batches += lists(itertools.islice(loop, 3))
    if weights:
        loader.set_weights(weights)
    return batches + lists(itertools.islice(loop, 2)), loop


def check_resumes(container, make, folder, version, weights=None):
    saved, fresh = make(), make()
    _, loop = stopped(saved, weights)
    container.carry(saved, fresh, folder)
    assert fresh.state_dict()["format"] == version
    rest, following = lists(loop), lists(saved)
    assert 0 < len(rest) < len(following)
    assert [lists(fresh), lists(fresh)] == [rest, following]


@pytest.mark.parametrize("kind", FORMAT_1)
def test_format_1_resumes(container, kind, tmp_path):
    check_resumes(container, FORMAT_1[kind], tmp_path, 1)


def test_a_stream_whose_own_state_holds_a_tensor_resumes(container, tmp_path):
    check_resumes(container, lambda: streamed(Counting(container.tensor)), tmp_path, 1)


@pytest.mark.parametrize("weights", [None, {"web": 0.1, "math": 1 / 3}], ids=["unchanged", "set"])
def test_format_2_resumes(container, weights, tmp_path):
    check_resumes(container, partial(changing, *SOURCES), tmp_path, 2, weights)


@pytest.mark.parametrize("names", [("math", "web", "code"), ("code",)], ids=["more", "fewer"])
def test_format_2_loads_into_a_mix_of_other_sources(container, names, tmp_path):
    saved = changing("web", "code")
    fresh, direct = (changing(*names, batch_size=3) for _ in range(2))
    before, _ = stopped(saved, {"code": 7})
    container.carry(saved, fresh, tmp_path)
    direct.load_state_dict(saved.state_dict())
    assert fresh.state_dict() == direct.state_dict()  # a source that has left is remembered
    after = lists(fresh) + lists(fresh)
    assert after == lists(direct) + lists(direct)

    unbroken = changing(*SOURCES)
    order = [sample for _ in range(12) for batch in lists(unbroken) for sample in batch]
    for samples in (SOURCES[name][0] for name in names):
        drawn = [sample for batch in before + after for sample in batch if sample in samples]
        assert drawn
        assert drawn == [sample for sample in order if sample in samples][: len(drawn)]


@pytest.mark.parametrize("kind", ["twins", "foreign"])
def test_what_tells_two_plans_apart_survives(container, kind, tmp_path):
    class Reversed(Shuffling):
        def __iter__(self):
            return reversed(list(super().__iter__()))

    Reversed.__name__ = "Shuffling"
    saved = FORMAT_1[kind]()
    stopped(saved)
    swapped = [us.Source(range(n, n + 9), 1, name=f"from {n}") for n in (50, 0)]
    other = mixed(swapped) if kind == "twins" else indexed(Reversed())
    with pytest.raises(StateError, match="order"):
        container.carry(saved, other, tmp_path)

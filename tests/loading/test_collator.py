"""Samples of any kind on any backend, and a dataset's own `collate_batch`."""

import dataclasses
import importlib
import itertools

import numpy as np
import pytest
from PIL import Image

import unisample as us
from tests.backends.native import Made
from tests.sampling.test_iterator import FORKED, each_way
from unisample.testing.subject import array, is_a, loop, plain

TENSORS = {
    "numpy": "numpy:ndarray",
    "torch": "torch:Tensor",
    "paddle": "paddle:Tensor",
    "jittor": "jittor:Var",
}
FRAMEWORKS = ("torch", "paddle", "jittor")
across = pytest.mark.parametrize(
    ("name", "other"),
    [
        pytest.param(*pair, marks=pytest.mark.needs(*pair))
        for pair in itertools.product(TENSORS, FRAMEWORKS)
    ],
)


def tensor(framework, values):
    module = importlib.import_module(framework)
    if framework == "jittor":
        with module.flag_scope(auto_convert_64_to_32=0):
            return module.array(values)
    return module.from_numpy(values) if framework == "torch" else module.to_tensor(values)


def only(dataset, backend, **options):
    (batch,) = us.loader(dataset, us.Batches(dataset, len(dataset)), backend=backend, **options)
    return batch


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    corners: object
    score: float = 0.5


@dataclasses.dataclass
class Example:
    image: object
    box: Box
    name: str
    mask: object = None

    def __post_init__(self):
        self.initial = self.name.upper()


@each_way
def test_dataclasses_and_images(backend, options):
    def example(index):
        return Example(Image.new("RGB", (4, 2), (index, 0, 9)), Box(np.full(2, index)), "ab"[index])

    batch = only(Made(example, 2), backend, **options)
    assert (type(batch), type(batch.box), batch.mask) == (Example, Box, None)
    assert (list(batch.name), list(batch.initial)) == (["a", "b"], ["A", "B"])
    assert all(is_a(x, TENSORS[backend]) for x in (batch.image, batch.box.corners, batch.box.score))
    pixels = array(batch.image)
    assert (pixels.shape, pixels.dtype, pixels[1, 0, 0].tolist()) == ((2, 2, 4, 3), "u1", [1, 0, 9])
    assert plain([batch.box.corners, batch.box.score]) == [[[0, 0], [1, 1]], [0.5, 0.5]]


@pytest.mark.parametrize("other", [Example(0, 0, "a"), {"corners": 1}])
def test_samples_of_different_classes_are_refused(backend, other):
    with pytest.raises(us.UnisampleError, match="position 1"):
        only([Box(1), other], backend)


@across
@pytest.mark.parametrize("options", [{}, FORKED], ids=["here", "forked"])
def test_any_frameworks_tensors_arrive_as_the_backends(name, other, options):
    values = np.array([[2**40, 1], [2, 3]])

    def stack(samples):
        return {"box": Box(tensor(other, np.stack(samples))), "names": ["a", "b"]}

    from_dataset = only(Made(lambda index: [tensor(other, values[index])], 2), name, **options)[0]
    from_collate_fn = only(values, name, collate_fn=stack, **options)["box"].corners
    assert is_a(from_dataset, TENSORS[name])
    assert is_a(from_collate_fn, TENSORS[other if name == "numpy" else name])
    assert plain(from_dataset) == plain(from_collate_fn) == values.tolist()


@across
def test_sources_of_different_frameworks_share_a_batch(name, other):
    row = np.ones(2, "float32")
    rows = [row, tensor(other, row), row if name == "numpy" else tensor(name, row)]
    for samples in itertools.permutations(rows):
        batch = only(samples, name)
        assert is_a(batch, TENSORS[name])
        assert plain(batch) == [[1, 1]] * len(rows)


@pytest.mark.needs("torch", "paddle")
def test_bfloat16_and_gradients_cross():
    import paddle
    import torch

    halves = [paddle.to_tensor([1.5]).astype("bfloat16")] * 2
    assert plain(only(halves, "torch")) == [[1.5]] * 2
    learnt = [torch.ones(1, requires_grad=True).bfloat16()] * 2
    assert plain(only(learnt, "paddle", collate_fn=torch.stack)) == [[1.0]] * 2


class Padded(list):
    def collate_batch(self, batch):
        width = max(map(len, batch))
        return np.array([[*row, *[0] * (width - len(row))] for row in batch])


class Joined(list):
    def collate_batch(self, batch):
        return np.concatenate(batch)


ROWS = [[1], [2, 3]]


@each_way
def test_a_datasets_own_collate_batch_is_the_default(backend, options):
    data = Padded(ROWS)
    for dataset in (data, us.Subset(data, [0, 1]), us.Concat([Padded(ROWS[:1]), Padded(ROWS[1:])])):
        batch = only(dataset, backend, **options)
        assert (plain(batch), is_a(batch, TENSORS[backend])) == ([[1, 0], [2, 3]], True)
    assert only(data, backend, collate_fn=len, **options) == 2


def test_sources_with_different_ones_are_refused_and_the_way_out_works():
    plan = us.Mix([Padded(ROWS), Joined(ROWS)], 4, shuffle=False)
    with pytest.raises(us.UnisampleError, match='sources="parts"'):
        us.loader(plan.dataset, plan, backend="numpy")
    loader = us.loader(plan.dataset, plan, backend="numpy", sources="parts")
    assert loop(loader) == [[[[1, 0], [2, 3]], [1, 2, 3]]]


@pytest.mark.needs("jittor")
@pytest.mark.parametrize("num_workers", [0, 1])
def test_a_dataset_of_jittors(num_workers):
    import jittor as jt

    from unisample.backends.jittor import DataLoader

    class Plain(jt.dataset.Dataset):
        def __init__(self):
            super().__init__()
            self.set_attrs(total_len=2)

        def __getitem__(self, index):
            return index + 2**40

    class Own(Plain):
        def collate_batch(self, batch):
            return super().collate_batch([value % 2 for value in batch]), "own"

    for dataset, batch in [(Plain(), [2**40, 2**40 + 1]), (Own(), [[0, 1], "own"])]:
        loader = us.loader(dataset, us.Batches(2, 2), backend="jittor", num_workers=num_workers)
        assert loop(loader) == loop(DataLoader(dataset, 2, num_workers=num_workers)) == [batch]


@pytest.mark.needs("torch")
def test_a_tensors_layout_crosses_from_a_worker():
    import torch

    def channels_last(samples):
        return torch.stack(samples).contiguous(memory_format=torch.channels_last)

    images = list(torch.arange(48.0).reshape(2, 3, 2, 4))
    batch = only(images, "torch", collate_fn=channels_last, **FORKED)
    assert batch.stride() == channels_last(images).stride()
    assert torch.equal(batch, torch.stack(images))


@pytest.mark.parametrize("collate_fn", [None, np.stack])
def test_a_mask_of_one_bit_counts_as_ones(backend, collate_fn):
    assert (
        only([Image.new("1", (4, 4), 255)] * 2, backend, collate_fn=collate_fn).sum().item() == 32
    )


def test_collate_batch_behind_a_view_that_changes_the_samples_is_refused():
    class Sums(us.Subset):
        def __getitem__(self, index):
            return sum(super().__getitem__(index))

    with pytest.raises(us.UnisampleError, match="Sums around it"):
        only(Sums(Padded(ROWS), [0, 1]), "numpy")


@pytest.mark.needs("torch")
def test_collate_batch_behind_torchs_subset():
    from torch.utils.data import Subset

    assert plain(only(Subset(Padded(ROWS), [0, 1]), "torch")) == [[1, 0], [2, 3]]


def test_a_key_that_only_a_later_sample_has_is_refused(backend):
    data = [{"x": {"a": 1}}, {"x": {"a": 2, "mask": 3}}]
    with pytest.raises(ValueError, match="key 'mask' at position 1"):
        list(us.loader(data, us.Batches(2, 2), backend=backend))


@pytest.mark.parametrize("name", ["batch_size", "shuffle", "rank"])
def test_what_the_plan_decides_can_not_be_set_on_the_loader(backend, name):
    loader = us.loader(range(8), us.Batches(8, 2), backend=backend)
    with pytest.raises(ValueError, match=name):
        setattr(loader, name, 8)

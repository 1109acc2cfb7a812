import functools
import textwrap

import numpy as np
import pytest

import unisample as us
from tests.compat.helpers import plain
from unisample.compat import torchdistill as td

pytestmark = pytest.mark.usefixtures("own_registries")

WIDE = np.array([[[1, 2]]], "float32"), np.array([[3, 4]], "int64")
TALL = np.array([[[5], [6]]], "float32"), np.array([[7], [8]], "int64")
IMAGES = [[[[1, 2], [0, 0]]], [[[5, 0], [6, 0]]]]
MASKS = [[[3, 4], [255, 255]], [[7, 255], [8, 255]]]
TRAIN = {"collate_fn": "coco_seg_collate_fn", "requires_supp": True, "batch_size": 2}
EVAL = {"collate_fn": "coco_seg_eval_collate_fn", "batch_size": 2}


def batches(samples, config, backend="numpy"):
    return list(td.build_data_loader(samples, config, False, backend=backend))


def own_tensors(sample, backend):
    """The sample as that backend's tensors."""
    return tuple(batches(list(rows), {"batch_size": len(rows)}, backend)[0] for rows in sample)


@pytest.mark.parametrize(("as_tensors", "workers"), [(False, 0), (True, 0), (False, 1)])
def test_segmentation_batches(backend, as_tensors, workers):
    [expected] = us.loader([WIDE], us.Batches(1), backend=backend)
    samples = [own_tensors(s, backend) if as_tensors else s for s in (WIDE, TALL, WIDE)]
    for config in (TRAIN, EVAL):
        full, last = batches(samples, {**config, "num_workers": workers}, backend)
        assert (plain(full[0]), plain(full[1])) == (IMAGES, MASKS)
        assert list(full[2:]) == ([({}, {})] if config is TRAIN else [])
        assert plain(last[1]) == [[[3, 4]]]
        for field, like in zip(full, expected, strict=False):
            assert (type(field), field.dtype) == (type(like), like.dtype)


@pytest.mark.needs("torch", "paddle")
@pytest.mark.parametrize(("source", "target"), [("torch", "paddle"), ("paddle", "torch")])
def test_another_frameworks_tensors(source, target):
    [(images, masks)] = batches([own_tensors(s, source) for s in (WIDE, TALL)], EVAL, target)
    assert (plain(images), plain(masks)) == (IMAGES, MASKS)
    assert type(images).__module__.startswith(target)


@pytest.mark.needs("torch")
def test_in_torchs_own_loader():
    import torch

    samples = [(torch.tensor(i).bfloat16(), torch.tensor(m).byte()) for i, m in (WIDE, TALL)]
    collate_fn = td.get_collate_func("coco_seg_eval_collate_fn")
    [(images, masks)] = torch.utils.data.DataLoader(samples, 2, collate_fn=collate_fn)
    assert (images.tolist(), masks.tolist()) == (IMAGES, MASKS)
    assert (images.dtype, masks.dtype) == (torch.bfloat16, torch.uint8)


def test_supplements_and_a_lone_object_are_left_as_they_are():
    supps = {"path": "a"}, {"other": 1}
    collate_fn = td.get_collate_func("coco_seg_collate_fn")
    assert collate_fn([(*WIDE, supps[0]), (*TALL, supps[1])])[2] == supps
    images, masks, _ = collate_fn([("an image", WIDE[1], {})])
    assert (images, masks.tolist()) == (("an image",), [[[3, 4]]])


def test_a_grey_image_and_a_wider_dtype():
    samples = [(np.ones((1, 1, 1), "uint8"), WIDE[1]), (np.full((3, 1, 1), 0.5), WIDE[1])]
    [(images, _)] = batches(samples, EVAL)
    assert images.reshape(2, 3).tolist() == [[1] * 3, [0.5] * 3]


@pytest.mark.parametrize(
    ("samples", "config", "message"),
    [
        ([WIDE], {**TRAIN, "requires_supp": False}, "Set requires_supp: true"),
        ([WIDE], {**EVAL, "requires_supp": True}, "Set requires_supp: false"),
        ([WIDE, ("text", WIDE[1])], EVAL, "image is 'text', which can't be padded"),
        ([WIDE, (WIDE[1], WIDE[1])], EVAL, r"images have the shapes \[\(1, 1, 2\), \(1, 2\)\]"),
        ([(np.ones((n, 4, 3)), WIDE[1]) for n in (2, 4)], EVAL, "height and width last"),
        ([(i, m.astype(bool)) for i, m in (WIDE, TALL)], EVAL, "bool, which can't hold"),
    ],
)
def test_samples_that_do_not_fit(samples, config, message):
    with pytest.raises(us.UnisampleError, match=message):
        batches(samples, config)


@pytest.mark.parametrize("config", [TRAIN, EVAL])
def test_a_programs_own_function_of_that_name_is_kept(config):
    td.register_collate_func(len, key=config["collate_fn"])
    assert batches([WIDE, TALL, WIDE], config) == [2, 1]


def test_a_partial_needs_a_key():
    with pytest.raises(us.UnisampleError, match="Pass a string as key"):
        td.register_collate_func(functools.partial(len))


@pytest.mark.needs("transformers")
@pytest.mark.parametrize("workers", [0, 1])
def test_the_errors_recipe_for_a_padding_collator(workers):
    from transformers import BatchEncoding, ByT5Tokenizer

    tokenizer = ByT5Tokenizer()
    samples = [{**tokenizer(text), "label": at} for at, text in enumerate(["a", "abc"])]
    config = {"collate_fn": "DataCollatorWithPadding", "batch_size": 2, "num_workers": workers}
    with pytest.raises(us.UnisampleError, match="collate_fn='DataCollatorWithPadding'") as error:
        batches(samples, config, "torch")
    exec(textwrap.dedent(str(error.value).partition("run:\n")[2]), {"tokenizer": tokenizer})
    [batch] = batches(samples, config, "torch")
    assert isinstance(batch, BatchEncoding)
    assert {key: value.tolist() for key, value in batch.to("cpu").items()} == {
        "input_ids": [[100, 1, 0, 0], [100, 101, 102, 1]],
        "attention_mask": [[1, 1, 0, 0], [1, 1, 1, 1]],
        "labels": [0, 1],
    }

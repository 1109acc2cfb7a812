import importlib
import itertools
import json
import pickle
import re
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.strategies import seeds

LENGTHS = [3, 1, 4, 1, 5, 2, 6, 5, 3, 5, 2, 2]


def samples(lengths=LENGTHS):
    """A token says which sample it is from, and its place there."""
    return [[100 * (n + 1) + at for at in range(length)] for n, length in enumerate(lengths)]


def packed(row_length=8, **options):
    return us.Packed(samples(), LENGTHS, row_length, **options)


def plain(row):
    return {name: values.tolist() for name, values in row.items()}


def one_row(sample, length=2, **options):
    return us.Packed([sample], [length], 3, **options)[0]


@given(st.lists(st.integers(1, 12), max_size=20), st.booleans(), st.integers(1, 9), seeds)
def test_rows_hold_each_token_once(lengths, split, block, seed):
    width, tokens = 5 if split else 12, samples(lengths)
    data = [{"input_ids": each, "labels": each} for each in tokens]
    rows = us.Packed(data, lengths, width, split=split, blocks=block, pad=7, seed=seed)
    found, blocks = [], np.repeat(np.arange(len(rows.blocks)), np.array(rows.blocks, dtype=int))
    for index, (row, number) in enumerate(zip(rows, blocks, strict=True)):
        real = [token for token in row["input_ids"].tolist() if token != 7]
        pieces = [list(piece) for _, piece in itertools.groupby(real, lambda token: token // 100)]
        rest = width - len(real)
        assert plain(row) == {
            "input_ids": real + [7] * rest,
            "labels": [label for p in pieces for label in [-100, *p[1:]]] + [-100] * rest,
            "position_ids": [at for p in pieces for at in range(len(p))] + [0] * rest,
            "segment_ids": [n for n, p in enumerate(pieces, 1) for _ in p] + [0] * rest,
        }
        assert rows.members(index).tolist() == [piece[0] // 100 - 1 for piece in pieces]
        assert set(rows.members(index) // block) == {number}
        assert split or all(piece in tokens for piece in pieces)
        found += real
    assert tokens == samples(lengths)
    assert sorted(found, key=lambda token: token // 100) == list(itertools.chain(*tokens))
    assert rows.fill == sum(lengths) / (len(rows) * width or 1)


def test_fields():
    labels = np.array([5, 6], dtype=np.uint16)
    sequences = {"ids": (5, 6), "labels": labels, "mask": [True, True], "xy": np.ones((2, 2), "f4")}
    others = {"text": "ab", "id": 3, "none": None, "words": ["a"], "chat": [{}], "meta": {"a": 1}}
    row = one_row({**sequences, **others, "attention_mask": [1, 1]}, pad={"ids": 9, "xy": 0.5})
    assert plain(row) == {
        "ids": [5, 6, 9],
        "labels": [-100, 6, -100],
        "mask": [True, True, False],
        "xy": [[1, 1], [1, 1], [0.5, 0.5]],
        "position_ids": [0, 1, 0],
        "segment_ids": [1, 1, 0],
    }
    assert [str(v.dtype) for v in row.values()][:4] == ["int64", "int64", "bool", "float32"]
    assert labels.tolist() == [5, 6]


def test_labels_come_from_the_tokens_where_a_sample_has_none():
    data = [{"input_ids": [5, 6]}, {"input_ids": [7, 8], "labels": [7, -100]}, [9, 9]]
    row = us.Packed(data, [2] * 3, 7, labels=True)[0]
    pairs = set(zip(row["input_ids"].tolist(), row["labels"].tolist(), strict=True))
    assert pairs == {(5, -100), (6, 6), (7, -100), (8, -100), (9, -100), (9, 9), (0, -100)}


def test_blocks_may_be_empty_or_absent():
    assert packed(blocks=np.array([0, 4, 0, 8]), split=True).blocks == (0, 2, 0, 4)
    assert packed().blocks is None


def test_nothing_is_read_early_and_a_batch_is_one_read():
    class Bulk(list):
        def __getitems__(self, keys):
            calls.append(keys)
            return [self[key] for key in keys]

    calls, other = [], packed()
    rows = us.Packed(Bulk(samples()), LENGTHS, 8)
    assert (rows.members(-1).tolist(), calls) == (other.members(len(other) - 1).tolist(), [])
    both = us.Concat([rows, pickle.loads(pickle.dumps(other))])
    batch = next(iter(us.loader(both, us.Batches(both, 3), backend="numpy", collate_fn=list)))
    assert list(map(plain, batch)) == [plain(other[n]) for n in range(3)]
    assert calls == [[index for n in range(3) for index in rows.members(n)]]


def test_the_samples_own_collate_is_not_used_for_rows():
    class Collating(list):
        def collate_batch(self, batch):
            raise NotImplementedError

    rows = us.Packed(Collating(samples()), LENGTHS, 8)
    with pytest.raises(us.UnisampleError, match="the Packed around it changes its samples"):
        next(iter(us.loader(rows, us.Batches(rows, 2), backend="numpy")))


def test_a_backends_tensors_go_in_and_come_out(backend):
    make = {"numpy": "array", "torch": "tensor", "paddle": "to_tensor", "jittor": "array"}
    tensor = getattr(importlib.import_module(backend), make[backend])
    data = [{"input_ids": tensor(each)} for each in samples()]
    rows = us.Packed(data, tensor(LENGTHS), 8)
    (batch,) = us.loader(rows, us.Batches(rows, len(rows)), backend=backend)
    for name in ("input_ids", "position_ids", "segment_ids"):
        assert type(batch[name]) is type(data[0]["input_ids"])
        assert batch[name].tolist() == [row[name].tolist() for row in packed()]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: packed(5), "lengths[6]=6 is more than row_length=5 (too long: 1 of 12 samples)"),
        (lambda: packed(5), "Pass split=True"),
        (lambda: packed(0), "row_length=0"),
        (lambda: packed(split="yes"), "split='yes'"),
        (lambda: packed(blocks=[5, 5]), "blocks=[5, 5] sum to 10, but the dataset has 12"),
        (lambda: packed(blocks=0), "blocks=0"),
        (lambda: packed(pad=None), "pad=None is not a number"),
        (lambda: packed(pad={"labels": 0}), "pad['labels']=0"),
        (lambda: packed()[99], "Index 99"),
        (lambda: us.Packed([[1]], [1, 1], 4), "lengths has 2 values, but the dataset has 1"),
        (lambda: us.Packed([[1], []], [1, 0], 4), "lengths[1]=0"),
        (lambda: us.Packed([{"a": [1]}, {"b": [1]}], [1, 1], 4)[0], "share a row"),
        (lambda: one_row([1, 2, 3]), "has 3 values in 'input_ids', but lengths[0]=2"),
        (lambda: one_row([1] * 9, 8, split=True), "has 9 values"),
        (lambda: one_row({"a": [1, 2], "labels": [1]}), "has 1 values in 'labels'"),
        (lambda: one_row("ab"), "Sample 0 is 'ab'"),
        (lambda: one_row(([1, 2], [3, 4])), "can't be packed"),
        (lambda: one_row([1, None]), "Give each token a number"),
        (lambda: one_row({"a": [[1], [2, 3]]}), "Give each token a number"),
        (lambda: one_row({"a": [1, 0], "attention_mask": [1, 0]}), "Tokenize without padding"),
        (lambda: one_row({"a": [1, 2], "position_ids": [4, 5]}), "position_ids of its own"),
        (lambda: one_row([1, 2], pad={"ids": 1}), "pad names 'ids'"),
        (lambda: one_row([1, 2], pad=0.5), "pad=0.5 does not fit 'input_ids'"),
        (lambda: one_row({"mask": [True, True]}, pad={"mask": 2}), "pad=2 does not fit 'mask'"),
        (lambda: one_row(([1, 2, 3], [1, 2, 3]), 3), 'as in {"input_ids": ids, "labels": labels}'),
        (lambda: one_row(np.ones((1, 3)), 3), "has the shape (1, 3) in 'input_ids'"),
        (lambda: one_row({"input_ids": [[1, 2, 3]]}, 3), "take [0] of each field"),
        (lambda: us.Packed([{"input_ids": [[1, 2]]}] * 2, [1, 1], 4)[0], "take [0] of each field"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(us.UnisampleError, match=re.escape(message)):
        call()


def mix(rows, **options):
    return us.Mix([us.Source(rows, 1, name="rows"), us.Source(9, 1, name="other")], 2, **options)


@pytest.mark.parametrize(
    ("plan", "allow_changes"),
    [
        (lambda rows: us.Batches(rows, 2), False),
        (lambda rows: us.Repeated(rows, 2), False),
        (lambda rows: us.Batches(us.Subset(us.Concat([[0], rows]), range(4)), 2), False),
        (lambda rows: mix(rows, until=20), False),
        (lambda rows: mix(rows, until=20, by="batch"), False),
        (lambda rows: mix(us.Subset(rows, range(4)), until=20), True),
    ],
)
def test_a_state_is_refused_by_another_packing(plan, allow_changes):
    def sampler(rows):
        return us.batch_sampler(plan(rows), backend="numpy", allow_changes=allow_changes)

    first, same = sampler(packed(split=True)), sampler(packed(split=True, pad=1))
    batches = iter(first)
    next(batches)
    state = json.loads(json.dumps(first.state_dict()))
    same.load_state_dict(state)
    assert list(same) == list(batches)
    backwards = us.Packed(samples()[::-1], LENGTHS[::-1], 8, split=True)
    for other in (packed(split=True, seed=1), packed(9, split=True), backwards, range(5)):
        assert len(other) == 5
        with pytest.raises(us.StateError, match="packing"):
            sampler(other).load_state_dict(state)


@pytest.mark.needs("torch")
def test_a_packing_is_seen_through_torchs_datasets():
    from torch.utils.data import ConcatDataset, Subset

    inside = ConcatDataset([Subset(packed(), [0, 1]), [0]])
    assert "packing" in us.Batches(inside, 2).fingerprint(0, 0)


def test_a_mix_of_packed_text_gives_its_shares_of_tokens():
    library = Path(sysconfig.get_path("stdlib"))
    code = b"".join(path.read_bytes() for path in sorted(library.glob("email/*.py")))
    prose = "".join(topics.values()).encode()
    texts = [code.split(b"\n\n"), prose.split(b"\n\n"), (library / "os.py").read_bytes().split()]
    sources = []
    for parts, weight in zip(texts, (5, 3, 2), strict=True):
        tokens = [np.frombuffer(part, np.uint8) for part in parts if 0 < len(part) <= 512]
        sources.append(us.Source(us.Packed(tokens, list(map(len, tokens)), 512), weight))
    plan, counts = us.Mix(sources, 10, until=300), np.zeros(3)
    for batch, ids in us.loader(plan.dataset, plan, backend="numpy", sources="ids"):
        np.add.at(counts, ids, (batch["segment_ids"] > 0).sum(axis=1))
    assert abs(counts / counts.sum() - [0.5, 0.3, 0.2]).max() < 0.005


def test_one_number_pads_no_mask_weight_or_label():
    zeros = ["completion_mask", "assistant_masks", "loss_weight", "weights", "token_type_ids"]
    sample = {name: [1, 1] for name in ["input_ids", "masked_ids", "shift_labels", *zeros]}
    row = one_row({**sample, "is_reply": [True, True]}, pad=2)
    filled = {name: values[-1] for name, values in row.items() if values[-1]}
    assert filled == {"input_ids": 2, "masked_ids": 2, "shift_labels": -100}
    row = one_row(sample, pad={"weights": 2, "shift_labels": -1})
    assert (row["weights"][-1], row["shift_labels"][-1]) == (2, -1)


def test_shifted_labels_are_refused_and_the_advice_works():
    for labels in ([2, 3, 4, 5], [-100, 3, 4, -100]):
        with pytest.raises(us.UnisampleError, match="name the field shift_labels"):
            us.Packed([{"input_ids": [1, 2, 3, 4], "labels": labels}], [4], 4)[0]
    row = one_row({"input_ids": [1, 2], "shift_labels": [2, 3]})
    assert row["shift_labels"].tolist() == [2, 3, -100]
    assert one_row({"input_ids": [7, 7, 7], "labels": [7, 7, 7]}, 3)["labels"][1] == 7


def test_a_mix_warns_where_fills_put_its_token_shares_off():
    def rows(count=1990, **options):
        return us.Packed(range(count), 1 + np.arange(count) * 77 % 199, 2048, split=True, **options)

    def mixed(other, weight=1, **options):
        return us.Mix([us.Source(rows(), 1), us.Source(other, weight)], 2, **options)

    sparse = rows(blocks=8)
    for other in (sparse, us.Concat([sparse, us.Subset(sparse, range(9))])):
        with pytest.warns(us.UnisampleWarning, match=r"source 1 are 39.0 % full.* gives 28\.\d %"):
            mixed(other)
    with pytest.warns(us.UnisampleWarning, match="weight says 50.0 %"):
        mixed(sparse, 0, until=99, schedule={50: [1, 1]})
    for other in (rows(), rows(blocks=1000), rows(25), rows(340), range(9)):
        mixed(other)
    us.Mix([sparse, rows()], 2)
    us.Mix([us.Source(sparse, 1), us.Source(sparse, 3)], 2)

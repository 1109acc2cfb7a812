import importlib
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import unisample as us
from tests.test_docs import blocks

COLLATORS = [us.collate_masked, us.collate_flat]
LENGTHS = [5, 9, 2, 7, 3, 12, 4, 1, 6, 5]
TOKENS = [np.random.default_rng(n).integers(1, 32, length) for n, length in enumerate(LENGTHS)]


def lists(batch):
    return {name: np.asarray(values).tolist() for name, values in batch.items()}


@given(
    lengths=st.lists(st.integers(1, 8), min_size=2, max_size=9),
    split=st.booleans(),
    exclude=st.sets(st.just(1)),
)
def test_a_token_sees_its_own_sample_up_to_itself_and_flat_has_no_padding(lengths, split, exclude):
    data = [np.arange(length) + 10 * (n + 1) for n, length in enumerate(lengths)]
    rows = [*us.Packed(data, lengths, 8, split=split, exclude=exclude), [991, 992], [999]]
    masked, flat = (collate(rows, backend="numpy") for collate in COLLATORS)
    owner = masked["input_ids"] // 10
    is_open = (
        (owner[:, :, None] == owner[:, None]) & (owner[:, :, None] > 0) & np.tri(8, dtype=bool)
    )
    least = np.finfo("float32").min
    assert (
        masked["attention_mask"][:, 0] == np.where(is_open | np.eye(8, dtype=bool), 0, least)
    ).all()
    is_target = masked["position_ids"] > 0
    assert (masked["labels"] == np.where(is_target, masked["input_ids"], -100)).all()
    for name in ("input_ids", "labels", "position_ids"):
        assert flat[name].tolist() == [masked[name][owner > 0].tolist()]
    parts = np.split(flat["position_ids"][0], flat["cu_seq_lens_q"][1:-1])
    assert all(part.tolist() == list(range(len(part))) for part in parts)
    assert flat["max_length_k"] == max(map(len, parts))


@pytest.mark.parametrize("collate", COLLATORS)
@pytest.mark.parametrize("workers", [0, 1])
def test_they_give_the_backends_tensors(backend, collate, workers):
    rows = us.Packed(TOKENS, LENGTHS, 16)
    plan, options = us.Batches(rows, len(rows)), {"num_workers": workers}
    (plain,) = us.loader(rows, plan, backend=backend)
    api = importlib.import_module(f"unisample.backends.{backend}")
    found = [
        *us.loader(rows, plan, backend=backend, collate_fn=collate, **options),
        *us.loader(rows, plan, backend=backend, collate_fn=lambda samples: collate(samples)),
        *api.DataLoader(rows, len(rows), collate_fn=collate),
        collate(list(rows), backend=backend),
    ]
    expected = collate(list(rows), backend="numpy")
    for batch in found:
        assert (type(batch), list(batch)) == (dict, list(expected))
        for name, value in expected.items():
            if isinstance(value, int):
                assert batch[name] == value
            else:
                assert type(batch[name]) is type(plain["input_ids"])
                assert str(batch[name].dtype).endswith(str(value.dtype))
                assert batch[name].tolist() == value.tolist()


@pytest.mark.parametrize("collate", COLLATORS)
def test_other_fields_of_tokens_stay_and_the_samples_are_not_changed(collate):
    sample = {
        "input_ids": [5, 6],
        "labels": np.array([5, 6]),
        "loss_weights": [0.5, 2.0],
        "id": "a",
    }
    batch = collate([sample | {"attention_mask": [1, 1]}], backend="numpy")
    assert (batch["loss_weights"].tolist(), "id" in batch) == ([[0.5, 2.0]], False)
    assert (batch["labels"].tolist(), sample["labels"].tolist()) == ([[-100, 6]], [5, 6])


def test_a_row_that_has_lost_its_segment_ids_is_masked_as_before():
    rows = list(us.Packed(TOKENS, LENGTHS, 16))
    bare = [{"input_ids": row["input_ids"], "position_ids": row["position_ids"]} for row in rows]
    assert lists(us.collate_masked(bare, backend="numpy")) == lists(
        us.collate_masked(rows, backend="numpy")
    )


@pytest.mark.parametrize("collate", COLLATORS)
@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([], "no tokens"),
        (["text"], "Sample 0 is 'text'"),
        ([{"input_ids": [1, 0], "attention_mask": [1, 0]}], "Tokenize without padding"),
        ([{"input_ids": [1, 2], "labels": [1]}], "1 values in 'labels'"),
        ([{"input_ids": [1, 2, 3], "labels": [2, 3, 4]}], "shifted by one"),
        ([{"input_ids": [1, 2], "position_ids": [2, 3]}], "do not count from 0"),
        ([{"input_ids": [1, 2]}, {"input_ids": [1], "extra": [1]}], "share a batch"),
        ([{"tokens": [1, 2]}], "Name its tokens input_ids"),
    ],
)
def test_refusals(collate, samples, message):
    with pytest.raises(us.UnisampleError, match=re.escape(message)):
        collate(samples, backend="numpy")


def with_a_flat_mask(samples):
    ids = np.stack([sample["input_ids"] for sample in samples])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def test_a_two_dimensional_mask_over_packed_rows_is_refused(backend):
    for rows in (us.Packed(TOKENS, LENGTHS, 16), us.Windows(np.arange(32), 16)):
        with pytest.raises(us.UnisampleError, match=r"2-D attention_mask.*us\.collate_masked"):
            list(us.loader(rows, us.Batches(rows, 2), backend=backend, collate_fn=with_a_flat_mask))


def test_a_pair_of_sentences_is_no_packed_row():
    pair = {"input_ids": [7] * 4, "position_ids": [0, 1, 2, 3], "segment_ids": [0, 0, 1, 1]}
    (batch,) = us.loader([pair], us.Batches(1), backend="numpy", collate_fn=with_a_flat_mask)
    assert batch["attention_mask"].tolist() == [[1] * 4]


@pytest.mark.needs("transformers")
@pytest.mark.parametrize("has_labels", [False, True])
def test_flat_is_hugging_faces_field_for_field(has_labels):
    import torch
    from transformers import DataCollatorWithFlattening

    data = [{"input_ids": ids.tolist(), "attention_mask": [1] * len(ids)} for ids in TOKENS]
    for sample in data if has_labels else ():
        sample["labels"] = [-100 if token % 3 else token for token in sample["input_ids"]]
    rows = us.Packed(data, LENGTHS, 16)
    samples = [data[at] for row in range(len(rows)) for at in rows.members(row)]
    theirs = DataCollatorWithFlattening(return_flash_attn_kwargs=True)(samples)
    for given_as in (list(rows), samples):
        ours = us.collate_flat(given_as, backend="torch")
        assert list(ours) == list(theirs)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        assert type(ours["max_length_q"]) is int


@pytest.mark.needs("paddle")
@pytest.mark.parametrize("as_paddlenlp", [False, True])
def test_a_paddle_model_has_the_loss_and_gradients_of_the_samples(as_paddlenlp):
    """PaddleNLP's Llama casts a mask to bool, and compares each logit with the label beside it."""
    import paddle
    from paddle import nn

    paddle.seed(0)
    model = nn.LayerList(
        [nn.Embedding(32, 8), nn.Embedding(16, 8), nn.Linear(8, 24), nn.Linear(8, 32)]
    )

    def loss(input_ids, position_ids, attention_mask, labels):
        if as_paddlenlp:
            attention_mask = (attention_mask.cast("bool").cast("float32") - 1) * 1e30
        else:
            labels = paddle.concat([labels[:, 1:], paddle.full_like(labels[:, :1], -100)], 1)
        hidden = model[0](input_ids) + model[1](position_ids)
        query, key, value = paddle.split(5 * model[2](hidden), 3, -1)
        scores = paddle.matmul(query, key, transpose_y=True) + attention_mask[:, 0]
        logits = model[3](paddle.matmul(nn.functional.softmax(scores), value))
        return nn.functional.cross_entropy(logits, labels[..., None], reduction="sum")

    def outcome(total):
        model.clear_gradients()
        total.backward()
        return np.concatenate(
            [[float(total)], *(p.grad.numpy().ravel() for p in model.parameters())]
        )

    def alone(ids):
        count, is_open = len(ids), np.tri(len(ids), dtype="float32")[None, None]
        mask = is_open if as_paddlenlp else (is_open - 1) * 1e30
        labels = np.append(ids[1:], -100) if as_paddlenlp else ids
        fields = ids[None], np.arange(count)[None], mask, labels[None]
        return loss(*map(paddle.to_tensor, fields))

    names = {"us": us, "np": np}
    page = Path(__file__).parents[1] / "docs" / "tokens.md"
    (recipe,) = [block.code for block in blocks(page) if "def for_paddlenlp" in block.code]
    exec(recipe[: recipe.index("\n\n\n", recipe.index("def for_paddlenlp"))], names)
    rows = us.Packed(TOKENS, LENGTHS, 16)
    collate = names["for_paddlenlp"] if as_paddlenlp else us.collate_masked
    (batch,) = us.loader(rows, us.Batches(rows, len(rows)), backend="paddle", collate_fn=collate)
    assert outcome(loss(**batch)) == pytest.approx(outcome(sum(map(alone, TOKENS))), abs=2e-3)

"""The loss and the gradients on packed rows are those on their samples."""

import importlib

import numpy as np
import pytest

import unisample as us

pytestmark = pytest.mark.needs("transformers")
LENGTHS = np.array([5, 9, 2, 7, 3, 12, 4, 6, 5])
TOKENS = [np.random.default_rng(n).integers(1, 32, size).tolist() for n, size in enumerate(LENGTHS)]
DATA = [{"input_ids": ids, "labels": ids, "attention_mask": [1] * len(ids)} for ids in TOKENS]
ROWS = us.Packed(DATA, LENGTHS, 16)
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 2, "num_key_value_heads": 2}
FAMILIES = {
    "llama": SIZES | HEADS,
    "gpt2": {
        "n_embd": 16,
        "n_layer": 2,
        "n_head": 2,
        "attn_pdrop": 0,
        "embd_pdrop": 0,
        "resid_pdrop": 0,
    },
    "qwen2": SIZES | HEADS,
    "mistral": SIZES | HEADS | {"sliding_window": 4},
    "mamba": {"hidden_size": 16, "num_hidden_layers": 1, "state_size": 4},
    "bloom": {"hidden_size": 16, "n_layer": 1, "n_head": 2},
}


@pytest.fixture(scope="module")
def torch():
    return importlib.import_module("torch")


@pytest.fixture(scope="module")
def hf():
    return importlib.import_module("transformers")


@pytest.fixture
def make(torch, hf):
    def make(family="llama", attention="sdpa"):
        torch.manual_seed(0)
        # With the usual small weights, the loss would hardly depend on what a token attends to.
        sizes = FAMILIES[family] | {"vocab_size": 32, "initializer_range": 0.5}
        config = hf.AutoConfig.for_model(family, **sizes, bos_token_id=0, eos_token_id=0)
        return hf.AutoModelForCausalLM.from_config(config, attn_implementation=attention)

    return make


def gradients(model):
    found = np.concatenate([p.grad.numpy().ravel() for p in model.parameters()])
    model.zero_grad()
    return found


def on_the_samples(torch, model, tokens=TOKENS):
    """The mean loss over all targets, and its gradients."""
    total = 0
    for ids in map(torch.tensor, tokens):
        logits = model(input_ids=ids[None]).logits[0]
        total += torch.nn.functional.cross_entropy(logits[:-1], ids[1:], reduction="sum")
    loss = total / sum(len(ids) - 1 for ids in tokens)
    loss.backward()
    return pytest.approx(loss.item(), rel=1e-4), pytest.approx(gradients(model), abs=1e-4)


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen2"])
def test_under_collate_masked(torch, make, family, attention):
    model = make(family, attention)
    expected = on_the_samples(torch, model)
    for data in (ROWS, DATA):
        plan = us.Batches(data, len(data))
        (batch,) = us.loader(data, plan, backend="torch", collate_fn=us.collate_masked)
        loss = model(**batch).loss
        loss.backward()
        assert (loss.item(), gradients(model)) == expected
    (batch,) = us.loader(ROWS, us.Batches(ROWS, len(ROWS)), backend="torch")
    assert model(**batch, attention_mask=batch.pop("segment_ids") > 0).loss.item() != expected[0]


@pytest.fixture
def trainer_of(tmp_path):
    runs = importlib.import_module("tests.integrations.transformers_runs")

    def trainer_of(model, rows=ROWS, arguments=None, **given):
        options = {"max_steps": 1, "optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0}
        options["per_device_eval_batch_size"] = 3
        args = runs.arguments(tmp_path, save_strategy="no", **options, **arguments or {})
        plan = us.Batches(rows, len(rows))
        trainer = runs.PlanTrainer(model, args, train_dataset=rows, train_plan=plan, **given)
        trainer.remove_callback(runs.PrinterCallback)
        return trainer

    return trainer_of


def check(torch, trainer, expected):
    """Evaluation's loss, then training's, and the gradients that its one step has followed."""

    def weights():
        return torch.cat([p.detach().ravel() for p in trainer.model.parameters()]).numpy().copy()

    before = weights()
    assert trainer.evaluate(trainer.train_dataset)["eval_loss"] == expected[0]
    assert (trainer.train().training_loss, before - weights()) == expected


@pytest.fixture(scope="module")
def tokenizer(hf):
    """Like GPT-2's and Llama's it has no padding token, unless a test sets one."""
    from tokenizers import Tokenizer, models

    words = models.WordLevel({str(number): number for number in range(32)}, "0")
    return lambda **special: hf.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(words), **special
    )


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen2", "mistral"])
def test_under_plan_trainer_with_a_tokenizer(torch, make, trainer_of, tokenizer, family, attention):
    model = make(family, attention)
    check(torch, trainer_of(model, processing_class=tokenizer()), on_the_samples(torch, model))


@pytest.mark.parametrize(
    "kind",
    ["none", "language model", "seq2seq", "flattening", "ours", "own", "loader's", "all columns"],
)
def test_whatever_collator_it_was_given(torch, hf, make, trainer_of, tokenizer, kind):
    language_model = hf.DataCollatorForLanguageModeling(tokenizer(pad_token="0"), mlm=False)
    given = {
        "none": {},
        "language model": {"data_collator": language_model, "rows": us.Packed(TOKENS, LENGTHS, 16)},
        "seq2seq": {"data_collator": hf.DataCollatorForSeq2Seq(tokenizer(), pad_to_multiple_of=32)},
        "flattening": {"data_collator": hf.DataCollatorWithFlattening()},
        "ours": {"data_collator": us.collate_flat},
        "own": {"data_collator": lambda rows: language_model(rows)},
        "loader's": {"loader_options": {"collate_fn": language_model}},
        "all columns": {"arguments": {"remove_unused_columns": False}},
    }[kind]
    model = make()
    check(torch, trainer_of(model, **given), on_the_samples(torch, model))


def test_windows_beside_plain_samples_and_excluded_ones(torch, make, trainer_of, tokenizer):
    documents = [[*ids[:3], 0] for ids in TOKENS[3:7]]
    windows = us.Windows(np.concatenate(documents).astype("uint16"), 8, eos=0)
    rows = us.Concat([us.Packed(DATA, LENGTHS, 16, exclude=[2]), windows, DATA[:2]])
    model = make()
    expected = on_the_samples(torch, model, TOKENS[:2] * 2 + TOKENS[3:] + documents)
    check(torch, trainer_of(model, rows, processing_class=tokenizer()), expected)


def test_a_step_of_only_plain_samples_needs_no_padding_token(torch, make, tokenizer, tmp_path):
    runs, model = importlib.import_module("tests.integrations.transformers_runs"), make()
    expected = on_the_samples(torch, model, TOKENS[:2])
    plan = us.Mix([us.Source(DATA[:2], 9), us.Source(ROWS, 1)], 2, by="batch", until=40)
    args = runs.arguments(tmp_path, max_steps=1, save_strategy="no")
    trainer = runs.PlanTrainer(model, args, train_plan=plan, processing_class=tokenizer())
    assert trainer.train().training_loss == expected[0]


def test_a_packed_stream(torch, make, tokenizer, tmp_path):
    runs, model = importlib.import_module("tests.integrations.transformers_runs"), make()
    rows, expected = us.PackedStream(DATA, 16), on_the_samples(torch, model)
    mix = us.StreamMix([us.Source(rows, 1)], count := len(list(rows)), until=count)
    args = runs.arguments(tmp_path, max_steps=1, save_strategy="no")
    trainer = runs.PlanTrainer(model, args, train_plan=mix, processing_class=tokenizer())
    assert trainer.train().training_loss == expected[0]


def test_a_variable_length_kernel_gets_one_row_and_its_bounds(torch, hf, make, trainer_of):
    """Not flash attention, which needs a GPU, but attention that goes by the same arguments."""

    def attend(module, query, key, value, attention_mask, cu_seq_lens_q=None, **_):
        assert attention_mask is None
        assert len(query) == 1
        cuts = [] if cu_seq_lens_q is None else cu_seq_lens_q[1:-1].tolist()
        parts = zip(*(each.tensor_split(cuts, 2) for each in (query, key, value)), strict=True)
        attention = torch.nn.functional.scaled_dot_product_attention
        return torch.cat([attention(*p, is_causal=True) for p in parts], 2).transpose(1, 2), None

    model = make()
    expected = on_the_samples(torch, model)
    hf.AttentionInterface.register("flash_on_the_cpu", attend)
    model.config._attn_implementation_internal = "flash_on_the_cpu"
    trainer = trainer_of(model)
    assert trainer.predict(ROWS).predictions.shape == (len(ROWS), 16, 32)
    assert next(iter(trainer.get_train_dataloader()))["input_ids"].shape == (1, LENGTHS.sum())
    check(torch, trainer, expected)


@pytest.mark.parametrize("way", ["mask", "segments"])
def test_a_model_of_ones_own(torch, make, trainer_of, tokenizer, way):
    class ByMask(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = make()

        def forward(self, input_ids, labels=None, position_ids=None, attention_mask=None):
            mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
            return self.inner(input_ids, mask, position_ids, labels=labels, use_cache=False)

    class BySegments(ByMask):
        def forward(self, input_ids, labels, position_ids, segment_ids):
            is_open = (segment_ids[:, None, :, None] == segment_ids[:, None, None]).tril()
            return super().forward(input_ids, labels, position_ids, is_open)

    model = {"mask": ByMask, "segments": BySegments}[way]()
    trainer = trainer_of(model, processing_class=tokenizer(pad_token="0"))
    check(torch, trainer, on_the_samples(torch, model.inner))


@pytest.mark.parametrize("family", ["mamba", "bloom"])
def test_a_model_that_can_not_keep_samples_apart_is_refused(torch, make, trainer_of, family):
    model = make(family, "eager")
    before = [parameter.clone() for parameter in model.parameters()]
    for call in (trainer_of(model).train, lambda: trainer_of(model).evaluate(ROWS)):
        with pytest.raises(
            us.UnisampleError, match="does not keep the samples of a packed row apart"
        ):
            call()
    assert all(map(torch.equal, before, model.parameters()))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_trial_tells_models_apart_under_the_usual_small_weights(torch, hf, trainer_of, dtype):
    def train(family):
        config = hf.AutoConfig.for_model(family, **FAMILIES[family], vocab_size=32)
        trainer_of(hf.AutoModelForCausalLM.from_config(config).to(getattr(torch, dtype))).train()

    train("llama")
    with pytest.raises(us.UnisampleError, match="MambaForCausalLM does not keep"):
        train("mamba")


def test_a_collator_that_cuts_the_rows_is_refused(hf, make, trainer_of):
    def cutting(rows):
        return {name: value[:, :8] for name, value in hf.default_data_collator(rows).items()}

    with pytest.raises(us.UnisampleError, match="Leave data_collator out"):
        trainer_of(make(), data_collator=cutting).train()

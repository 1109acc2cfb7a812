import numpy as np
import pytest

import unisample as us


@pytest.mark.needs("transformers")
def test_a_llama_has_the_same_loss_on_rows_as_on_their_samples():
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    # With the usual small weights, the loss would hardly depend on what a token attends to.
    config = LlamaConfig(**sizes, num_attention_heads=2, initializer_range=0.5, use_cache=False)
    model, lengths = LlamaForCausalLM(config).eval(), np.array([5, 9, 2, 7, 3, 12, 4, 6, 5])
    tokens = [torch.randint(32, (length,)) for length in lengths]
    data = [{"input_ids": t, "labels": t, "attention_mask": torch.ones_like(t)} for t in tokens]
    rows = us.Packed(data, lengths, 16)
    (batch,) = us.loader(rows, us.Batches(rows, len(rows)), backend="torch")
    real = batch.pop("segment_ids") > 0
    with torch.no_grad():
        alone = [model(input_ids=t[None], labels=t[None]).loss.item() for t in tokens]
        expected = pytest.approx(np.average(alone, weights=lengths - 1), rel=1e-5)
        assert model(**batch).loss.item() == expected
        assert model(**batch, attention_mask=real).loss.item() != expected

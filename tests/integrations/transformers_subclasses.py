"""Tiny runs of TRL and of sentence-transformers. As a script, what each of two ranks does."""

import torch
from datasets import Dataset, DatasetDict
from sentence_transformers import (
    SentenceTransformer,
    SentenceTransformerTrainer,
    SentenceTransformerTrainingArguments,
)
from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss
from sentence_transformers.sentence_transformer.modules import StaticEmbedding
from tokenizers import Tokenizer, models
from transformers import ByT5Tokenizer, LlamaConfig, LlamaForCausalLM
from trl import SFTConfig, SFTTrainer

import unisample as us
from tests.distributed.launchers import report
from tests.integrations.transformers_runs import arguments, finish
from unisample.integrations.transformers import PlanTrainer

PARTS = {"first": range(24), "second": range(24, 40)}


class MixedSFT(PlanTrainer, SFTTrainer): ...


class MixedEmbeddings(PlanTrainer, SentenceTransformerTrainer): ...


def sources(datasets):
    return [
        us.Source(data, w, name=name)
        for (name, data), w in zip(datasets.items(), (3, 1), strict=True)
    ]


def texts():
    """A row's first byte is its index."""
    rows = {name: {"text": [f"{chr(n)} and so on" for n in part]} for name, part in PARTS.items()}
    rows["second"]["url"] = ["none"] * 16
    return us.Mix(
        sources({name: Dataset.from_dict(each) for name, each in rows.items()}), 4, until=32, seed=0
    )


def sft(folder, plan, **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=384, num_attention_heads=2, **sizes))
    model.seen = []
    model.model.embed_tokens.register_forward_pre_hook(
        lambda _, inputs: model.seen.append((inputs[0][:, 0] - 3).tolist())
    )
    args = arguments(folder, SFTConfig, bf16=False, **options)
    options = {"train_dataset": plan.dataset, "processing_class": ByT5Tokenizer()}
    return MixedSFT(model=model, args=args, train_plan=plan, **options)


def pairs():
    columns = {name: [str(n) for n in part] for name, part in PARTS.items()}
    return DatasetDict(
        {name: Dataset.from_dict({"anchor": c, "positive": c}) for name, c in columns.items()}
    )


def one_source_batches(world_size):
    return us.Mix(
        sources(pairs()), 4, by="batch", run_length=world_size, until=32, drop_last=True, seed=0
    )


def embeddings(folder, plan=None):
    torch.manual_seed(0)
    words = Tokenizer(models.WordLevel({str(n): n for n in range(40)}, "0"))
    model = SentenceTransformer(modules=[StaticEmbedding(words, embedding_dim=4)], device="cpu")
    model.seen = []

    class Loss(MultipleNegativesRankingLoss):
        def forward(self, features, labels):
            model.seen.append(features[0]["input_ids"].tolist())
            return super().forward(features, labels)

    args = arguments(folder, SentenceTransformerTrainingArguments)
    plan = plan or one_source_batches(args.world_size)
    return MixedEmbeddings(model, args, train_dataset=pairs(), loss=Loss(model), train_plan=plan)


if __name__ == "__main__":
    makers = {"sft": lambda folder: sft(folder, texts()), "embeddings": embeddings}
    findings = {
        name: [finish(make(name)), finish(make("again"), f"{name}/checkpoint-5")]
        for name, make in makers.items()
    }
    report(torch.distributed.get_rank(), findings)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()

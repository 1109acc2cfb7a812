"""Trainer runs that record what they were given. As a script, what each of two ranks does."""

import os
import random

import torch
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
)

import unisample as us
from tests.distributed.launchers import report
from tests.integrations.loaders import InParts, outcome
from unisample.integrations.transformers import PlanTrainer


class Recording(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.seen = torch.nn.Linear(2, 1), []

    def forward(self, number, noise, labels):
        if self.training:
            self.seen.append([number.tolist(), noise.tolist()])
        outputs = self.layer(torch.stack([number / 100, noise], 1).float())[:, 0]
        return {"loss": (outputs - labels).square().mean(), "logits": number}


def row(number, noise=0.0):
    return {"number": number, "noise": noise, "labels": number % 3 / 3, "unused": object()}


class Rows:
    def __init__(self, first, size, is_noisy=False):
        self.first, self.size, self.is_noisy = first, size, is_noisy

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        noise = random.random() + us.batch_info().rng.random() if self.is_noisy else 0.0
        return row(self.first + index, noise)


def mix(batch_size=4, is_noisy=True):
    sources = [us.Source(Rows(0, 60, is_noisy), 3, name="web"), us.Source(Rows(60, 36), 1)]
    return us.Mix(sources, batch_size, until=96, seed=1)


def part(shard):
    return map(row, range(100 + shard.number, 111, shard.total))


def streams(kind):
    first = us.Source([row(n) for n in range(31)], 3, name="web")
    second = us.Source(part if "callable" in kind else [row(n) for n in range(100, 111)], 1)
    return us.StreamMix([first, second], 4, until=45 if "sized" in kind else "longest")


STREAMS = ["plain", "plain sized", "callable", "callable sized"]
IN_PARTS = {"save_steps": 35, "logging_steps": 36}


def arguments(folder, kind=TrainingArguments, **options):
    quiet = {"report_to": [], "disable_tqdm": True, "use_cpu": True, "dataloader_pin_memory": False}
    steps = {"num_train_epochs": 2, "save_steps": 5, "logging_steps": 1, "learning_rate": 0.05}
    return kind(str(folder), **{**quiet, **steps, **options})


def finish(trainer, resume=None):
    """What a run saw, its weights, and the shares that it logged last."""
    trainer.remove_callback(PrinterCallback)
    trainer.train(resume if isinstance(resume, bool) else resume and str(resume))
    trainer.accelerator.wait_for_everyone()  # until the checkpoints are written
    logged = [entry for entry in trainer.state.log_history if "loss" in entry][-1]
    shares = {name: value for name, value in logged.items() if name.startswith("share/")}
    weights = torch.cat([p.detach().ravel() for p in trainer.model.parameters()]).tolist()
    return {"seen": getattr(trainer.model, "seen", None), "weights": weights, "shares": shares}


def planned(folder, plan, resume=None, loader_options=None, **options):
    args = arguments(folder, **options)
    return finish(
        PlanTrainer(Recording(), args, train_plan=plan, loader_options=loader_options), resume
    )


class Changing(TrainerCallback):
    def on_epoch_end(self, args, state, control, **kwargs):
        kwargs["train_dataloader"].skip(1)
        kwargs["train_dataloader"].set_weights({"code": state.global_step})


def changing(folder, resume=None, **options):
    sources = [us.Source(Rows(0, 60), 3, name="web"), us.Source(Rows(60, 36), 1, name="code")]
    trainer = PlanTrainer(
        Recording(),
        arguments(folder, max_steps=9, save_strategy="epoch", **options),
        train_plan=us.Mix(sources, 4, until=24),
        loader_options={"allow_changes": True},
        callbacks=[Changing()],
    )
    return finish(trainer, resume)


DATA = [{key: value for key, value in row(n).items() if key != "unused"} for n in range(96)]
PLAN = us.Batches(96, 4, shuffle=True)


def prepared_loader(trainer):
    loader = us.loader(DATA, PLAN, backend="torch", collate_fn=trainer.data_collator)
    return trainer.accelerator.prepare(loader)


def bare_sampler(trainer):
    sampler = us.batch_sampler(PLAN, backend="torch", rank=0, world_size=1)
    loader = torch.utils.data.DataLoader(
        DATA, batch_sampler=sampler, collate_fn=trainer.data_collator
    )
    return trainer.accelerator.prepare(loader)


# The ways that people plug a plan into a plain trainer.
WAYS = {
    "loader": {"get_train_dataloader": prepared_loader},
    "unprepared": {"get_train_dataloader": lambda self: us.loader(DATA, PLAN, backend="torch")},
    "twice": {"get_train_dataloader": lambda self: self.accelerator.prepare(prepared_loader(self))},
    "bare": {"get_train_dataloader": bare_sampler},
    "bare twice": {
        "get_train_dataloader": lambda self: self.accelerator.prepare(bare_sampler(self))
    },
    "indices": {"_get_train_sampler": lambda *_: us.batch_sampler(PLAN, backend="torch").sampler},
    "batches": {"_get_train_sampler": lambda *_: us.batch_sampler(PLAN, backend="torch")},
}


def plain(folder, way, resume=None, **options):
    """The batches that a plain trainer saw, or our error."""
    args = arguments(folder, per_device_train_batch_size=4, **options)
    trainer = type("Plugged", (Trainer,), WAYS[way])(Recording(), args, train_dataset=DATA)
    return outcome(lambda: [numbers for numbers, _ in finish(trainer, resume)["seen"]])


def predicted(make_loader=None):
    args = arguments("predicted", per_device_eval_batch_size=4)
    if make_loader is None:
        trainer = PlanTrainer(Recording(), args, train_plan=mix())
    else:
        trainer = type("Plugged", (Trainer,), {"get_test_dataloader": make_loader})(
            Recording(), args
        )
    result = trainer.predict(DATA[:13])
    return [result.predictions.tolist(), result.metrics["test_loss"]]


def language_losses():
    """A model's loss on a few rows, where the trainer also weighs the ranks by their tokens."""
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=1))
    rows = [{"input_ids": [n, 19 - n, 3], "labels": [n, 19 - n, 3]} for n in range(13)]
    args = arguments("evaluated", per_device_eval_batch_size=4)
    trainer = PlanTrainer(model, args, train_plan=mix())
    return [trainer.evaluate(rows[:count])["eval_loss"] for count in (3, 4, 5, 13)]


def thirteen(_trainer, data, tail="pad"):
    return us.loader(data, us.Batches(data, 4), backend="torch", tail=tail)


def on_two_ranks():
    found = {"unbroken": planned("mix", mix()), "quiet": planned("quiet", mix(is_noisy=False))}
    planned("epochs", mix(), save_strategy="epoch")
    found["resumed 12"] = planned("again", mix(), "epochs/checkpoint-12")
    found["resumed 15"] = planned("again", mix(), "mix/checkpoint-15", dataloader_num_workers=1)
    found["changing"] = changing("changing")
    found["changing again"] = changing("again", "changing/checkpoint-6")
    for kind in STREAMS:
        found[kind] = [
            planned(folder, streams(kind), resume, max_steps=16, gradient_accumulation_steps=2)
            for folder, resume in [(kind, None), ("again", f"{kind}/checkpoint-5")]
        ]
    planned("in parts", InParts(row).mix(), max_steps=36, **IN_PARTS, gradient_accumulation_steps=2)
    found["exact"] = outcome(lambda: planned("again", mix(), loader_options={"tail": "exact"}))
    for way in WAYS:
        found[way] = [plain(way, way)]
        if not isinstance(found[way][0], str):
            found[way].append(plain("again", way, f"{way}/checkpoint-15"))
    args = arguments("again", max_steps=2, seed=7 + torch.distributed.get_rank())
    unseeded = PlanTrainer(Recording(), args, train_dataset=DATA, train_plan=PLAN)
    found["seed by rank"] = finish(unseeded)["seen"]
    found["language"] = language_losses()
    found["predicted"] = {
        "own": predicted(),
        "loader": predicted(lambda self, data: self.accelerator.prepare(thirteen(self, data))),
        "unprepared": predicted(thirteen),
        "exact": outcome(lambda: predicted(lambda *both: thirteen(*both, tail="exact"))),
    }
    return found


if __name__ == "__main__":
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"  # 4.57 can't load an optimizer to "cpu:0"
    findings = on_two_ranks()
    report(torch.distributed.get_rank(), findings)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()

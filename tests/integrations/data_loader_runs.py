"""torch's data API under trainers: torch's own and ours, for one process or under torchrun."""

import os
import sys
from pathlib import Path

import torch

from tests.distributed.launchers import report
from unisample.backends import torch as ours

SIZE = 22
KINDS = ("shuffled", "weighted", "distributed", "stream")


class Noisy:
    def __len__(self):
        return SIZE

    def __getitem__(self, index):
        return {"x": torch.tensor([index, torch.randint(1000, ())]).float()}


def loader(data, kind):
    class Stream(data.IterableDataset):
        def __iter__(self):
            info = data.get_worker_info()
            return map(Noisy().__getitem__, range(info.id, 24, info.num_workers))

    if kind == "stream":
        return data.DataLoader(Stream(), 2, num_workers=2)
    sampler = {
        "shuffled": None,
        "weighted": data.WeightedRandomSampler(range(SIZE), SIZE),
        "distributed": data.DistributedSampler(Noisy(), *world()[::-1]),
    }[kind]
    return data.DataLoader(Noisy(), 2, shuffle=sampler is None, sampler=sampler, num_workers=1)


def world():
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def on_both(run, *arguments):
    """What torch's own gives, and what ours gives."""
    found = []
    for data in (torch.utils.data, ours):
        torch.manual_seed(0)
        found.append(run(data, *arguments))
    return found


def accelerated(data, kind):
    from accelerate import Accelerator

    prepared = Accelerator(cpu=True).prepare(loader(data, kind))
    return [batch["x"].tolist() for _ in range(2) for batch in prepared]


def with_lightning(data, kind, folder, in_hook=False, resumes=None, saves=False):
    import lightning

    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 1)

        def training_step(self, batch):
            seen.append(batch["x"].tolist())
            return self.layer(batch["x"]).sum() * 0

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

        def train_dataloader(self):
            return loader(data, kind)

    saving = {"filename": "{step}", "every_n_train_steps": 1, "save_top_k": -1}
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=world()[1],
        strategy="ddp" if world()[1] > 1 else "auto",
        max_epochs=2,
        callbacks=[lightning.pytorch.callbacks.ModelCheckpoint(folder, **saving)] * saves,
        enable_checkpointing=saves,
        **dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False),
    )
    path = resumes and Path(folder, f"step={resumes}.ckpt")
    trainer.fit(Model(), None if in_hook else loader(data, kind), ckpt_path=path)
    return seen


def lightning_resumed(folder, steps):
    """For each step, the indices of an unbroken run from there, and those after a restart."""
    torch.manual_seed(0)
    whole = with_lightning(ours, "shuffled", folder, saves=True)
    runs = [(whole[n:], with_lightning(ours, "shuffled", folder, resumes=n)) for n in steps]
    return [[[[row[0] for row in batch] for batch in run] for run in pair] for pair in runs]


def with_transformers(data, folder, prepares):
    import transformers

    seen = []

    class Model(torch.nn.Linear):
        def forward(self, x):
            seen.append(x.tolist())
            return {"loss": super().forward(x).sum() * 0}

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            if prepares:
                return self.accelerator.prepare(loader(data, "shuffled"))
            return loader(data, "distributed")

    arguments = transformers.TrainingArguments(
        str(folder),
        num_train_epochs=2,
        use_cpu=True,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    Trainer(Model(2, 1), arguments, train_dataset=Noisy()).train()
    return seen


def main(folder, trainer):
    if trainer == "transformers":
        found = {f"prepared={p}": on_both(with_transformers, folder, p) for p in (True, False)}
    else:
        found = {
            f"accelerate, {k}": on_both(accelerated, k) for k in ("shuffled", "weighted", "stream")
        }
        for kind, in_hook in zip(KINDS[:3] * 2, [False] * 3 + [True], strict=False):
            found[f"Lightning, {kind}, {in_hook}"] = on_both(with_lightning, kind, folder, in_hook)
        for at, pair in enumerate(lightning_resumed(folder, [2, 6, 8])):
            found[f"Lightning resumed, {at}"] = pair
    report(world()[0], found)


if __name__ == "__main__":
    main(Path.cwd(), sys.argv[-1])

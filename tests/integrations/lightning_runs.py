"""Lightning runs that record what they were given, in one process or in each of several."""

import logging

import lightning
import torch
import torchmetrics
from lightning.pytorch.callbacks import BasePredictionWriter

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)


class Recording(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Linear(1, 1), []

    def training_step(self, batch):
        self.seen.append(batch.tolist())
        return self.layer(batch.float()[:, None]).mean()

    def predict_step(self, batch):
        return batch.tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-4)


class Validating(Recording):
    def validation_step(self, batch):
        pass


class Averaging(Recording):
    def __init__(self):
        super().__init__()
        self.mean = torchmetrics.MeanMetric()

    def validation_step(self, batch):
        self.mean.update(batch.float())
        self.log("mean", self.mean)


class Hooked(Recording):
    """Makes its loaders in the hooks, where Lightning watches their constructors."""

    def __init__(self, make):
        super().__init__()
        self.make = make

    def train_dataloader(self):
        return self.make()

    def predict_dataloader(self):
        return self.make()


class Writer(BasePredictionWriter):
    def write_on_epoch_end(self, trainer, module, predictions, indices):
        self.indices = indices[0]


def trainer(devices=1, callbacks=(), strategy=None, **options):
    return lightning.Trainer(
        accelerator="cpu",
        devices=devices,
        strategy=strategy or ("ddp" if devices > 1 else "auto"),
        logger=False,
        callbacks=list(callbacks),
        enable_checkpointing=bool(callbacks) and "max_epochs" in options,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )


def fit(loader, ckpt_path=None, *, hook=False, validation=None, **options):
    """The batches that `fit` trained on. `loader` makes the loader."""
    module = Hooked(loader) if hook else Validating() if validation else Recording()
    loaders = () if hook else (loader(), validation and validation())
    trainer(**options).fit(module, *loaders, ckpt_path=ckpt_path)
    return module.seen


def predict(loader, *, hook=False, **options):
    """The batches that `predict` saw, and the indices that it told a writer."""
    writer = Writer("epoch")
    arguments = (Hooked(loader),) if hook else (Recording(), loader())
    return [trainer(callbacks=[writer], **options).predict(*arguments), writer.indices]


def mean(loader, **options):
    """The mean of the values that `validate` saw."""
    return trainer(**options).validate(Averaging(), loader, verbose=False)[0]["mean"]


def checkpoints(folder, **when):
    """A callback that keeps a checkpoint named after the step, at each of those times."""
    return lightning.pytorch.callbacks.ModelCheckpoint(
        folder, "{step}", save_top_k=-1, auto_insert_metric_name=False, **when
    )

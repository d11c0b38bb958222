"""Lightning takes a loader as it is, and its checkpoints hold the loader's state."""

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from trainer_support import ROWS, Line, order, samples

SHUFFLED, SIZE, EPOCHS = samples().shuffle(0), 8, 3


class Module(lightning.LightningModule):
    def __init__(self, transform=None):
        super().__init__()
        self.line, self.transform, self.validated = Line(), transform, []

    def train_dataloader(self):
        return SHUFFLED.batch(SIZE).loader("torch", transform=self.transform)

    def training_step(self, batch):
        return self.line(batch["id"], batch["x"], batch["label"])["loss"]

    def validation_step(self, batch):
        self.validated.extend(batch["id"].tolist())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["seen"] = list(self.line.seen)

    def on_load_checkpoint(self, checkpoint):
        self.line.seen = list(checkpoint["seen"])


def fit(module, folder, checkpoint=None, *, saving, validation=None, **options):
    saver = ModelCheckpoint(folder, "{step}", save_top_k=-1, **saving)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    validating = {"limit_val_batches": 0} if validation is None else {}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=EPOCHS, callbacks=[saver], **quiet | validating | options)
    trainer.fit(module, val_dataloaders=validation, ckpt_path=checkpoint)
    return module


def unbroken():
    return [row for epoch in range(EPOCHS) for row in order(SHUFFLED, epoch)]


def test_fit_sees_each_epoch_and_validates_on_all_rows(tmp_path):
    module = fit(Module(), tmp_path, saving={}, validation=samples().batch(5).loader("torch"), num_sanity_val_steps=1)
    assert module.line.seen == unbroken()
    assert module.validated == [*range(5), *list(range(ROWS)) * EPOCHS]


@pytest.mark.parametrize("transform", [None, lambda batch, rng: batch], ids=["bare", "transformed"])
@pytest.mark.parametrize("saving", [{"every_n_train_steps": 1}, {"every_n_epochs": 1}], ids=["steps", "epochs"])
def test_resuming_from_every_checkpoint_gives_the_unbroken_run(saving, transform, tmp_path):
    fit(Module(transform), tmp_path / "whole", saving=saving)
    checkpoints = sorted((tmp_path / "whole").iterdir())
    assert len(checkpoints) == (9 if "every_n_train_steps" in saving else 3)
    for checkpoint in checkpoints[:-1]:
        resumed = fit(Module(transform), tmp_path / checkpoint.stem, checkpoint, saving=saving)
        assert resumed.line.seen == unbroken(), checkpoint.name


@pytest.mark.parametrize("interval", [1.0, 2], ids=["between-epochs", "mid-epoch"])
def test_resuming_from_a_checkpoint_made_after_validation(interval, tmp_path):
    validation = samples().batch(ROWS).loader("torch")
    options = {"saving": {"save_on_train_epoch_end": False}, "validation": validation, "val_check_interval": interval}
    fit(Module(), tmp_path / "whole", **options)
    first = min((tmp_path / "whole").iterdir())
    assert fit(Module(), tmp_path / "resumed", first, **options).line.seen == unbroken()


def test_a_loader_made_anew_for_each_epoch_gets_that_epoch(tmp_path):
    assert fit(Module(), tmp_path, saving={}, reload_dataloaders_every_n_epochs=1).line.seen == unbroken()


def test_resuming_twice_within_an_epoch_of_accumulated_steps(tmp_path):
    options = {"saving": {"every_n_train_steps": 1}, "accumulate_grad_batches": 2}
    fit(Module(), tmp_path / "a", **options)
    fit(Module(), tmp_path / "b", tmp_path / "a/step=1.ckpt", **options)
    for step in (2, 3):
        assert fit(Module(), tmp_path / "c", tmp_path / f"b/step={step}.ckpt", **options).line.seen == unbroken()

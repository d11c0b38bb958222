"""Lightning takes a loader as it is, and its checkpoints hold the loader's state."""

import json
import os
import subprocess
import sys

import arrowfeed as af
import lightning
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from support import HANG, linux_only
from torch.utils.data import DataLoader
from trainer_support import ROWS, Line, order, samples

SHUFFLED, SIZE, EPOCHS = samples().shuffle(0), 8, 3


class Module(lightning.LightningModule):
    def __init__(self, transform=None, *, loader=None, estimates_steps=False):
        super().__init__()
        self.line, self.validated = Line(), []
        self.make_loader = loader or (lambda: SHUFFLED.batch(SIZE).loader("torch", transform=transform))
        self.estimates_steps = estimates_steps

    def train_dataloader(self):
        return self.make_loader()

    def training_step(self, batch):
        return self.line(batch["id"], batch["x"], batch["label"])["loss"]

    def validation_step(self, batch):
        self.validated.extend(batch["id"].tolist())

    def configure_optimizers(self):
        if self.estimates_steps:
            # As for a schedule. It has Lightning make its loader before it reads the checkpoint.
            assert self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), lr=0.05)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["seen"] = list(self.line.seen)

    def on_load_checkpoint(self, checkpoint):
        self.line.seen = list(checkpoint["seen"])


def fit(module, folder, checkpoint=None, *, saving=None, validation=None, **options):
    savers = [] if saving is None else [ModelCheckpoint(folder, "{step}", save_top_k=-1, **saving)]
    options |= {"callbacks": savers, "enable_checkpointing": bool(savers)}
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    validating = {"limit_val_batches": 0} if validation is None else {}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=EPOCHS, **quiet | validating | options)
    trainer.fit(module, val_dataloaders=validation, ckpt_path=checkpoint)
    return module


def unbroken():
    return [row for epoch in range(EPOCHS) for row in order(SHUFFLED, epoch)]


def test_fit_sees_each_epoch_and_validates_on_all_rows(tmp_path):
    module = fit(Module(), tmp_path, validation=samples().batch(5).loader("torch"), num_sanity_val_steps=1)
    assert module.line.seen == unbroken()
    assert module.validated == [*range(5), *list(range(ROWS)) * EPOCHS]


@pytest.mark.parametrize("transform", [None, lambda batch, rng: batch], ids=["bare", "transformed"])
@pytest.mark.parametrize("saving", [{"every_n_train_steps": 1}, {"every_n_epochs": 1}], ids=["steps", "epochs"])
def test_resuming_from_every_checkpoint_gives_the_unbroken_run(saving, transform, tmp_path):
    fit(Module(transform), tmp_path / "whole", saving=saving)
    checkpoints = sorted((tmp_path / "whole").iterdir())
    assert len(checkpoints) == (9 if "every_n_train_steps" in saving else 3)
    for checkpoint in checkpoints[:-1]:
        resumed = fit(Module(transform), tmp_path, checkpoint)
        assert resumed.line.seen == unbroken(), checkpoint.name


@pytest.mark.parametrize("interval", [1.0, 2], ids=["between-epochs", "mid-epoch"])
def test_resuming_from_a_checkpoint_made_after_validation(interval, tmp_path):
    validation = samples().batch(ROWS).loader("torch")
    options = {"saving": {"save_on_train_epoch_end": False}, "validation": validation, "val_check_interval": interval}
    fit(Module(), tmp_path / "whole", **options)
    first = min((tmp_path / "whole").iterdir())
    assert fit(Module(), tmp_path / "resumed", first, **options).line.seen == unbroken()


def test_a_loader_made_anew_for_each_epoch_gets_that_epoch(tmp_path):
    assert fit(Module(), tmp_path, reload_dataloaders_every_n_epochs=1).line.seen == unbroken()


def test_resuming_twice_within_an_epoch_of_accumulated_steps(tmp_path):
    options = {"saving": {"every_n_train_steps": 1}, "accumulate_grad_batches": 2}
    fit(Module(), tmp_path / "a", **options)
    fit(Module(), tmp_path / "b", tmp_path / "a/step=1.ckpt", **options)
    for step in (2, 3):
        assert fit(Module(), tmp_path / "c", tmp_path / f"b/step={step}.ckpt", **options).line.seen == unbroken()


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    """Checkpoints of the first four batches, of an epoch's end and of a run's, with the number of rows before each."""
    folder = tmp_path_factory.mktemp("checkpoints")
    stopped = fit(Module(), folder / "steps", saving={"every_n_train_steps": 1}, max_steps=4)
    stopped.trainer.save_checkpoint(folder / "after-fit.ckpt")
    fit(Module(), folder / "epochs", saving={"every_n_epochs": 1}, max_steps=4)
    steps = {folder / f"steps/step={step}.ckpt": rows for step, rows in {1: 8, 2: 16, 3: 23, 4: 31}.items()}
    return steps | {folder / "epochs/step=3.ckpt": 23, folder / "epochs/step=4.ckpt": 31, folder / "after-fit.ckpt": 31}


@pytest.mark.parametrize(
    ("size", "options", "estimates_steps"),
    [
        (3, {}, False),
        (5, {"accumulate_grad_batches": 2}, False),
        (16, {"max_steps": 1000}, False),
        (ROWS, {}, False),
        (SIZE, {"max_steps": 1000}, False),
        (SIZE, {"max_steps": 1000}, True),
        (SIZE, {}, True),
        (5, {}, True),
    ],
)
def test_resuming_with_other_steps_loses_and_repeats_no_row(size, options, estimates_steps, checkpoints, tmp_path):
    for checkpoint in checkpoints:
        module = Module(loader=lambda: SHUFFLED.batch(size).loader("torch"), estimates_steps=estimates_steps)
        assert fit(module, tmp_path, checkpoint, **options).line.seen == unbroken(), checkpoint


def test_resuming_twice_with_other_steps(checkpoints, tmp_path):
    def module(size):
        return Module(loader=lambda: SHUFFLED.batch(size).loader("torch"))

    validation = samples().batch(ROWS).loader("torch")
    options = {"validation": validation, "num_sanity_val_steps": 0}
    second = fit(module(6), tmp_path, next(iter(checkpoints)), saving={"every_n_train_steps": 1}, **options)
    assert len(second.validated) == ROWS * EPOCHS
    for step in (2, 4):
        assert fit(module(10), tmp_path, tmp_path / f"step={step}.ckpt").line.seen == unbroken()


@pytest.mark.parametrize(("remainder", "drop_last"), [("drop", False), ("drop", True), ("pad", False)])
def test_resuming_as_one_of_more_ranks_gives_what_its_loader_does(remainder, drop_last, checkpoints, tmp_path):
    def loader():
        return SHUFFLED.batch(3, drop_last=drop_last).loader("torch", rank=1, world_size=4, remainder=remainder)

    for checkpoint, done in checkpoints.items():
        plain, expected = loader(), unbroken()[:done]
        plain.load_state_dict(loader().state_dict() | {"epoch": done // ROWS, "position": done % ROWS})
        for _ in range(done // ROWS, EPOCHS):
            expected += [row for batch in plain for row in batch["id"].tolist()]
        assert fit(Module(loader=loader), tmp_path, checkpoint).line.seen == expected, checkpoint


def test_several_loaders_resume_mid_epoch_only_with_the_same_steps(tmp_path):
    class Pairs(Module):
        def training_step(self, batch):
            return super().training_step(batch[0])

    def module(size):
        return Pairs(loader=lambda: [SHUFFLED.batch(size).loader("torch") for _ in range(2)])

    fit(module(SIZE), tmp_path, saving={"every_n_train_steps": 1}, max_steps=3)
    assert fit(module(SIZE), tmp_path, tmp_path / "step=1.ckpt").line.seen == unbroken()
    assert fit(module(3), tmp_path, tmp_path / "step=3.ckpt").line.seen == unbroken()
    with pytest.raises(af.InvalidError, match="keep the batch size"):
        fit(module(3), tmp_path, tmp_path / "step=1.ckpt")


@pytest.mark.filterwarnings("ignore:.*workers", "ignore:This DataLoader will create")
@pytest.mark.parametrize(("workers", "estimates_steps"), [(0, False), (1, False), (1, True)])
def test_to_torch_follows_the_epochs_of_training_alone(workers, estimates_steps, tmp_path):
    def loader():
        return DataLoader(SHUFFLED.to_torch(), SIZE, num_workers=workers, persistent_workers=workers > 0)

    def module():
        return Module(loader=loader, estimates_steps=estimates_steps)

    validation = DataLoader(SHUFFLED.to_torch(), SIZE)
    whole = fit(module(), tmp_path / "a", saving={"every_n_epochs": 1}, validation=validation, num_sanity_val_steps=1)
    assert whole.line.seen == unbroken()
    assert whole.validated == order(SHUFFLED, 0)[:SIZE] + order(SHUFFLED, 0) * EPOCHS
    fit(module(), tmp_path / "b", saving={"every_n_train_steps": 3}, max_steps=3)
    for checkpoint in ("a/step=6.ckpt", "b/step=3.ckpt"):
        assert fit(module(), tmp_path, tmp_path / checkpoint).line.seen == unbroken(), checkpoint


LAUNCHED = """
import functools, json, pathlib, sys
import arrowfeed as af, lightning, torch

folder = pathlib.Path(sys.argv[1])
# The processes meet through a file, since torch's TCP store would listen on every interface.
begin = torch.distributed.init_process_group
torch.distributed.init_process_group = functools.partial(begin, init_method=(folder / "group").as_uri())

class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        self.seen += batch["id"].tolist()
        return self.weight * 2

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

loader, module = af.from_dict({"id": range(24)}).shuffle(0).batch(3).loader("torch"), Module()
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, barebones=True)
trainer.fit(module, loader)
(folder / f"{trainer.global_rank}.json").write_text(json.dumps(module.seen))
trainer.strategy.barrier()
torch.distributed.destroy_process_group()
"""


@linux_only
def test_its_own_launcher_gives_each_rank_its_rows_from_a_loader_made_before_fit(tmp_path):
    (tmp_path / "job.py").write_text(LAUNCHED)
    # With a MASTER_PORT, Lightning does not look for a free one. Nothing listens on it.
    settings = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1"}
    job = [sys.executable, tmp_path / "job.py", tmp_path]
    done = subprocess.run(job, env=os.environ | settings, capture_output=True, text=True, timeout=2 * HANG)
    assert done.returncode == 0, done.stderr[-4000:]
    rows = [row for epoch in (0, 1) for row in order(samples(24).shuffle(0), epoch)]
    for rank in (0, 1):
        expected = [row for place, row in enumerate(rows) if place // 3 % 2 == rank]
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == expected

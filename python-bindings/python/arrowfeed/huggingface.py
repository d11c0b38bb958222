"""The Hugging Face `Trainer`, fed by arrowfeed's loader. Importing this module imports transformers.

from arrowfeed.huggingface import Trainer

trainer = Trainer(model=model, args=args, train_dataset=rows.shuffle(0).pack(2048).batch(8))
trainer.train(resume_from_checkpoint=True)
"""

from __future__ import annotations

import inspect
import json
import math
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from . import _arguments
from ._errors import InvalidError, NotFoundError
from .dataset._dataset import Dataset

try:
    import torch
    import transformers
    from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

    from .integrations.huggingface import _trainer_settings
    from .integrations.huggingface._trainer_loader import EvaluationLoader, TrainerLoader
except ImportError as error:
    raise ImportError(f"arrowfeed.huggingface needs: pip install 'arrowfeed[huggingface]' ({error})") from error

if not hasattr(transformers.Trainer, "get_resumed_dataloader"):
    # An older Trainer would skip batches on top of the restored position.
    raise ImportError(f"arrowfeed.huggingface needs transformers 5.27 or later, not {transformers.__version__}")

__all__ = ["Trainer"]

_STATE_FILE = "arrowfeed_state.json"
_STATE_VERSION = 1
_LOADER_OPTIONS = ("rank", "world_size", "seed", "threads", "prefetch", "pin_memory", "on_error", "transform")


class _ResumePoint(NamedTuple):
    """Where a resumed run goes on, in the batches of this run."""

    epoch: int
    skipped: int
    left: int


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """A `transformers.Trainer` whose datasets may be batched arrowfeed datasets. Others work as they always do.

    The dataset decides the order, the batch size and the padding; arguments or a `data_collator` that ask for others
    are refused. A checkpoint holds the loader's state, so a run resumes at the next sample without reading the earlier
    ones, also on another number of processes.

    Args:
        loader_options: For `Dataset.loader`: `seed`, `threads`, `prefetch`, `pin_memory`, `on_error`, `transform`, and
            `rank` and `world_size` if the Trainer's data-parallel ones are not right. Evaluation gets no `transform`.
    """

    def __init__(self, *args: Any, loader_options: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        self._loader_options = dict(loader_options or {})
        for name in self._loader_options:
            _arguments.choice("each key of loader_options", name, _LOADER_OPTIONS)
        self._batches: TrainerLoader | None = None
        self._checkpoint: Path | None = None
        self._resume_point: _ResumePoint | None = None
        self._before_step: tuple[int, dict[str, Any]] | None = None
        super().__init__(*args, **kwargs)

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As in transformers."""
        folder = get_last_checkpoint(self.args.output_dir) if resume_from_checkpoint is True else resume_from_checkpoint
        self._checkpoint = Path(folder) if folder and not self.args.ignore_data_skip else None
        self._batches = self._resume_point = self._before_step = None
        return super().train(folder or resume_from_checkpoint, *args, **kwargs)

    def get_train_dataloader(self) -> Any:
        """The loader of this rank. It does not go through accelerate, which would shard it again and read ahead."""
        if not isinstance(self.train_dataset, Dataset):
            return super().get_train_dataloader()
        batches = TrainerLoader(self.train_dataset, self._model_columns(), self._options())
        _trainer_settings.check_collator(self.data_collator)
        _trainer_settings.check_training(self.args, self.train_dataset._native, has_deepspeed=self.is_deepspeed_enabled)
        return batches

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """As in transformers. Every evaluation reads epoch 0."""
        dataset = self.eval_dataset if eval_dataset is None else eval_dataset
        dataset = self.eval_dataset[dataset] if isinstance(dataset, str) else dataset
        if not isinstance(dataset, Dataset):
            return super().get_eval_dataloader(eval_dataset)
        batches = EvaluationLoader(dataset, self._model_columns(), self._options() | {"transform": None})
        _trainer_settings.check_collator(self.data_collator)
        return batches

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """As in transformers."""
        if not isinstance(test_dataset, Dataset):
            return super().get_test_dataloader(test_dataset)
        return self.get_eval_dataloader(test_dataset)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """As in transformers. The metrics see each row once, on any number of processes."""
        if not isinstance(dataloader, EvaluationLoader):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        self.gather_function: Any = partial(dataloader.gather, self.accelerator, self.args.eval_batch_size)
        try:
            return super().evaluation_loop(dataloader, *args, **kwargs)
        finally:
            self.gather_function = self.accelerator.gather_for_metrics

    def num_examples(self, dataloader: Any) -> Any:
        """As in transformers, for its logs."""
        return dataloader.rows if isinstance(dataloader, TrainerLoader) else super().num_examples(dataloader)

    def get_total_train_batch_size(self, args: Any) -> Any:
        """As in transformers, for its logs."""
        if self._batches is None:
            return super().get_total_train_batch_size(args)
        return self._batches.rows_per_step() * args.gradient_accumulation_steps

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """Restores the loader, and counts the steps and epochs to come from its position."""
        self._batches = dataloader if isinstance(dataloader, TrainerLoader) else None
        if self._batches is not None and not len(self._batches):
            raise InvalidError("the train_dataset has too few rows to give each process a batch")
        values = super().set_initial_training_values(args, dataloader)
        if self._batches is None or self._checkpoint is None:
            return values
        epochs, updates_per_epoch, *middle, max_steps = values
        saved = _read_state(self._checkpoint)
        self._batches.loader.load_state_dict(saved["loader"])
        epoch = saved["loader"]["epoch"]
        left = self._batches.loader._steps_left()
        if not left:
            epoch, left = epoch + 1, len(self._batches)
        updates = updates_per_epoch - math.ceil(left / args.gradient_accumulation_steps)
        self._resume_point = _ResumePoint(epoch, updates * args.gradient_accumulation_steps, left)
        # The Trainer derives its place from the step, which is off by this much once a step takes other rows.
        drift = saved["global_step"] - (epoch * updates_per_epoch + updates)
        if args.max_steps > 0:
            epochs = math.ceil((max_steps - drift) / updates_per_epoch)
        else:
            max_steps += drift
        # Left to itself, a finished run would take one more step.
        return epochs if saved["global_step"] < max_steps else min(epochs, epoch), updates_per_epoch, *middle, max_steps

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """Our loader is in its place already, so there is nothing to skip."""
        if isinstance(dataloader, TrainerLoader):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], *args: Any, **kwargs: Any) -> Any:
        """Takes all the batches of an optimiser step. They do not count as seen until that step is made."""
        if self._batches is not None:
            self._before_step = self.state.global_step, self._batches.loader.state_dict()
        return super().get_batch_samples(epoch_iterator, *args, **kwargs)

    def _prepare_inputs(self, inputs: Any) -> Any:
        """Keeps packed documents apart, which transformers does only if it has neither a cache nor a mask."""
        if isinstance(inputs, Mapping) and _is_packed(inputs):
            inputs = dict(inputs)
            mask = inputs.get("attention_mask")
            # The default collator of a Trainer with a tokenizer adds a mask of ones.
            if mask is not None and mask.ndim == 2 and mask.all():
                del inputs["attention_mask"]
            if _takes_use_cache(self.model):
                inputs["use_cache"] = False
        return super()._prepare_inputs(inputs)

    def _init_training_state(self, *args: Any, **kwargs: Any) -> Any:
        derived = super()._init_training_state(*args, **kwargs)
        return derived if self._resume_point is None else (self._resume_point.epoch, self._resume_point.skipped)

    def _run_epoch(self, **kwargs: Any) -> Any:
        if self._resume_point is not None and kwargs["epoch"] == self._resume_point.epoch:
            kwargs["steps_in_epoch"] = self._resume_point.skipped + self._resume_point.left
        return super()._run_epoch(**kwargs)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self._batches is not None and self.args.should_save:
            step = self.state.global_step
            state = self._batches.loader.state_dict()
            if self._before_step is not None and self._before_step[0] == step:
                state = self._before_step[1]
            # The state is written first, so that no checkpoint is complete or uploaded without it.
            folder = Path(self._get_output_dir(trial=trial), f"{PREFIX_CHECKPOINT_DIR}-{step}")
            folder.mkdir(parents=True, exist_ok=True)
            saved = {"version": _STATE_VERSION, "global_step": step, "loader": state}
            (folder / _STATE_FILE).write_text(json.dumps(saved), encoding="utf-8")
        super()._save_checkpoint(model, trial)

    def _options(self) -> dict[str, Any]:
        if self.get_sp_size() > 1:
            raise InvalidError("sequence parallelism needs a torch DataLoader; pass the rows' to_torch() instead")
        if self._loader_options.keys() & {"rank", "world_size"}:
            return self._loader_options
        # Neighbouring processes that share out one model or one sequence need the same batch.
        sharing = self.get_tp_size() * self.get_cp_size()
        ranks = {"rank": self.args.process_index // sharing, "world_size": self.args.world_size // sharing}
        return ranks | self._loader_options

    def _model_columns(self) -> list[str] | None:
        if not self.args.remove_unused_columns:
            return None
        self._set_signature_columns_if_needed()
        return list(self._signature_columns)


def _is_packed(inputs: Mapping[str, Any]) -> bool:
    """Whether the positions restart within a row."""
    positions = inputs.get("position_ids")
    return isinstance(positions, torch.Tensor) and positions.ndim > 1 and bool((positions[..., 1:] == 0).any())


def _takes_use_cache(model: Any) -> bool:
    """Wrappers such as PEFT's and `torch.compile` pass it on through **kwargs, to a model that names it."""
    parameters = inspect.signature(model.forward).parameters
    if "use_cache" in parameters:
        return True
    has_kwargs = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return has_kwargs and any(isinstance(part, transformers.PreTrainedModel) for part in model.modules())


def _read_state(checkpoint: Path) -> dict[str, Any]:
    path = checkpoint / _STATE_FILE
    try:
        saved = dict(json.loads(path.read_text(encoding="utf-8")))
    except FileNotFoundError:
        remedy = "to resume from the start of an epoch without it, set ignore_data_skip=True"
        raise NotFoundError(f"{checkpoint} has no {_STATE_FILE}; {remedy}", file=str(path)) from None
    if saved.get("version", 1) > _STATE_VERSION:
        raise InvalidError(f"{path} is from a later arrowfeed; upgrade to resume from it", file=str(path))
    return saved

"""A loader in the shape of the dataloaders that the Hugging Face `Trainer` gets from accelerate."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import torch
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState
from accelerate.utils import recursively_apply

from ..._dataset_base import DatasetBase
from ..._errors import InvalidError
from ..._ragged import Ragged
from ...loader._loader import Loader
from ...loader._options import LoaderOptions

# Models take the columns of a flattened batch through **kwargs, so their signatures do not name them.
_FLATTENED_COLUMNS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k")
_RENAMED = {"label": "labels", "label_ids": "labels"}


class TrainerLoader:
    """The batches of one rank, as a model's arguments. It takes no batch before the trainer asks for it."""

    def __init__(self, dataset: DatasetBase, columns: Collection[str] | None, options: dict[str, Any]) -> None:
        """`columns` are those to keep, or None for all. The options are a loader's."""
        if dataset._native.batch_size() is None:
            raise InvalidError("the Trainer needs batches: end the dataset with batch() or batch_by_tokens()")
        self.loader = Loader(dataset, LoaderOptions("torch", **options))
        self._columns = None if columns is None else {*columns, *_FLATTENED_COLUMNS}
        self.rows: int = self.loader.state_dict()["rows"]

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self._arguments, self.loader)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def rows_per_step(self) -> int:
        """The rows of a step on all ranks together, and on average if batches differ in size."""
        end, size = self.loader._extent()
        return round(self.rows / end * size * self.loader.world_size)

    def _arguments(self, batch: dict[str, Any]) -> dict[str, Any]:
        arguments = {}
        for name, value in batch.items():
            if self._columns is None or name in self._columns:
                if isinstance(value, Ragged):
                    remedy = f'give batch() pad={{"{name}": 0}} or flatten=True, or pack first'
                    raise InvalidError(f'"{name}" holds lists of unequal length; {remedy}', column=name)
                arguments[name if "labels" in batch else _RENAMED.get(name, name)] = value
        return arguments


class EvaluationLoader(TrainerLoader, DataLoaderStateMixin):  # type: ignore[misc]
    """Gives all ranks the same number of steps by repeating rows, which `gather` leaves out again."""

    def __init__(self, dataset: DatasetBase, columns: Collection[str] | None, options: dict[str, Any]) -> None:
        super().__init__(dataset, columns, options | {"remainder": "pad"})
        self.gradient_state = GradientState()
        self._is_real = torch.ones(0, dtype=torch.bool)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.set_epoch(0)
        self.begin()
        try:
            for step, batch in enumerate(self.loader, start=1):
                self.end_of_dataloader = step == len(self)
                is_real = ~batch.pop("is_padding")
                self._is_real = is_real.any()[None] if _FLATTENED_COLUMNS[0] in batch else is_real
                yield self._arguments(batch)
        finally:
            self.end()

    def gather(self, accelerator: Any, loss_copies: int, outputs: Any) -> Any:
        """The outputs of all ranks for the last batch, whose number of rows may differ between them.

        Processes with the same rank, as under tensor or context parallelism, have the same rows. The first one counts.
        """

        def of_all_ranks(tensor: torch.Tensor) -> torch.Tensor:
            return accelerator.gather(accelerator.pad_across_processes(tensor.contiguous(), dim=0))

        ranks = accelerator.gather(torch.tensor([self.loader.rank], device=accelerator.device)).tolist()
        counted = [process for process, rank in enumerate(ranks) if ranks.index(rank) == process]
        rows = len(self._is_real)
        is_real = self._is_real & (accelerator.process_index in counted)
        is_real = of_all_ranks(is_real.to(accelerator.device, torch.int32)).bool()

        def real_rows(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.shape == (loss_copies,) and loss_copies != rows:
                # The Trainer weighs a loss by repeating it as often as it thinks that the batch has rows.
                tensor = tensor[:1].expand(rows)
            if tensor.shape[:1] == (rows,):
                return of_all_ranks(tensor)[is_real]
            parts = accelerator.gather(torch.atleast_1d(tensor)).tensor_split(len(ranks))
            return torch.cat([parts[process] for process in counted])

        return recursively_apply(real_rows, outputs)

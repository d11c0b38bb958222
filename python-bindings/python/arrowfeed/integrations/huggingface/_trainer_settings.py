"""Refuses the settings of a Hugging Face `Trainer` that a batched dataset would silently overrule."""

from __future__ import annotations

from typing import Any

import transformers

from ... import _native
from ..._errors import InvalidError


def check_collator(collator: Any) -> None:
    """Accepts the collators that only stack and pad, as the Trainer's own defaults do: `batch` did their work."""
    if collator is transformers.default_data_collator or type(collator) is transformers.DefaultDataCollator:
        return
    if (
        type(collator) is transformers.DataCollatorWithPadding
        and collator.padding in (True, "longest")
        and collator.pad_to_multiple_of is None
    ):
        return
    raise InvalidError(
        f"the data_collator ({getattr(collator, '__name__', type(collator).__name__)}) takes rows, but this dataset is "
        "in batches already; leave out batch() and pass the rows' to_torch(), or drop the collator and do its work "
        "with batch(pad=..., pad_to=..., pad_multiple=...), map() or af.text.mask_tokens()"
    )


def check_training(args: Any, dataset: _native.Dataset, *, has_deepspeed: bool) -> None:
    """Fails on the first of the `TrainingArguments` that asks for other batches than `dataset` gives."""
    if args.auto_find_batch_size:
        raise InvalidError("auto_find_batch_size cannot change the size that batch() was given; turn it off")
    _check_order(args)
    by_tokens, drops_last = dataset.batching_flags() or (False, False)
    if by_tokens:
        return
    if args.dataloader_drop_last and not drops_last:
        raise InvalidError("dataloader_drop_last does not apply to a batched dataset; give batch() drop_last=True")
    size = dataset.batch_size()
    asked = args.per_device_train_batch_size
    # The default cannot be told from the same number given on purpose, but DeepSpeed is configured with either.
    is_default = asked == transformers.TrainingArguments.per_device_train_batch_size
    if size != args.train_batch_size and (has_deepspeed or not is_default):
        raise InvalidError(
            f"per_device_train_batch_size={asked} asks for {args.train_batch_size} rows in each process, but the "
            f"train_dataset has batch({size}); make them agree"
        )


def _check_order(args: Any) -> None:
    strategy = args.train_sampling_strategy
    if strategy not in ("random", "sequential"):
        raise InvalidError(
            f'train_sampling_strategy="{strategy}" cannot regroup a batched dataset; leave it out, and use '
            "batch_by_tokens() for batches of like length"
        )
    if args.data_seed is not None:
        raise InvalidError("data_seed does not apply to a batched dataset; leave it out, and give shuffle() the seed")

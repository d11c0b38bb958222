"""The verbs that pack lists into rows of one length, and group rows into batches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np

from .. import _arguments, _native
from .._dataset_base import DatasetBase
from .._errors import InvalidError

if TYPE_CHECKING:
    from typing_extensions import Self


class BatchingVerbs(DatasetBase):
    """The part of `Dataset` that gives rows the shape that a model takes."""

    __slots__ = ()

    def pack(
        self,
        length: int,
        *,
        mode: Literal["split", "fit"] = "split",
        pad_id: int = 0,
        shift: bool = False,
        overflow: Literal["error", "truncate", "drop"] = "error",
        counts: str | None = None,
    ) -> Self:
        """Packs the list columns, in step, into rows of `length`.

        Adds `position_ids`, which restart at each document and row, and `labels`, which are -100 there and on
        padding. Adds no `attention_mask`: a model finds the documents from `position_ids`.

        Args:
            length: The number of tokens in each row.
            mode: "split" joins the documents, cuts them into rows, and drops the last part-row. "fit" keeps each
                document whole, in the row that it fits best, and pads.
            pad_id: The token that fills a short row. "split" never leaves one.
            shift: Whether `labels` are the next tokens, for a model that does not shift them itself.
            overflow: What "fit" does with a document that is longer than `length`.
            counts: A column with each row's number of tokens. Then only that is read in advance, and the lists are
                read or computed as they are needed. A wrong count fails at its row, but a row of 0 is never read.
        """
        length = _arguments.integer("length", length, least=1, most=_arguments.MAX_INT32)
        _arguments.choice("mode", mode, ("split", "fit"))
        pad_id = _arguments.integer("pad_id", pad_id, least=-(2**31), most=_arguments.MAX_INT32)
        shift = _arguments.flag("shift", shift)
        _arguments.choice("overflow", overflow, ("error", "truncate", "drop"))
        if mode == "split" and overflow != "error":
            raise InvalidError('overflow= is only for mode="fit": "split" goes on with a long document in the next row')
        counts = None if counts is None else _arguments.string("counts", counts)
        return self._wrap(self._native.pack(length, shift, mode, pad_id, overflow, counts))

    def batch(
        self,
        size: int,
        *,
        drop_last: bool = False,
        pad: Mapping[str, float] | None = None,
        pad_to: int | None = None,
        pad_multiple: int = 1,
        pad_side: Literal["right", "left"] = "right",
        masks: Mapping[str, str] | None = None,
        lengths: Mapping[str, str] | None = None,
        flatten: bool = False,
    ) -> Self:
        """Groups rows into batches. After this, `len` and indices count batches.

        Args:
            size: The rows in each batch, on each rank.
            drop_last: Whether to leave out a last batch that is short.
            pad: List columns to pad, each with its value, as in `{"input_ids": 0}`. The `labels` of tokens are
                padded with -100, as int64. Tensors are padded in time, or else along each axis that varies.
            pad_to: The length to pad to; by default, the longest in the batch.
            pad_multiple: Rounds that length up to a multiple of this.
            pad_side: Where the padding goes.
            masks: New columns, each with the padded column that it masks. The default is `attention_mask`
                for `input_ids`. A mask that the rows have already is kept, and padded with 0.
            lengths: New columns, each with the padded column whose lengths it holds. By default, padded audio and
                tensors get one, as `audio_lengths` for `audio`.
            flatten: Instead of padding, joins each list column into one array of shape `[1, total]`. Adds
                `position_ids`, `labels`, and FlashAttention's `cu_seq_lens_q/k` and `max_length_q/k`.
        """
        size = _arguments.integer("the batch size", size, least=1)
        drop_last, flatten = _arguments.flag("drop_last", drop_last), _arguments.flag("flatten", flatten)
        padding = checked_padding(pad, pad_to, pad_multiple, pad_side, masks, lengths)
        return self._wrap(self._native.batch(size, drop_last, padding, flatten))

    def batch_by_tokens(
        self,
        column: str,
        budget: int,
        *,
        max_size: int | None = None,
        pad: Mapping[str, float] | None = None,
        pad_multiple: int = 1,
        pad_side: Literal["right", "left"] = "right",
        masks: Mapping[str, str] | None = None,
        lengths: Mapping[str, str] | None = None,
        flatten: bool = False,
    ) -> Self:
        """Groups rows of like length into batches, which are the same for any number of ranks.

        They come in order of length. After a `shuffle`, each epoch has them in a new order, and deals out
        equally long rows anew.

        Args:
            column: The list column whose lengths count.
            budget: The most that a batch's rows times its padded length may be. A longer row is an error.
            max_size: The most rows in a batch.
            pad: As for `batch`. By default `column` is padded with 0, unless `flatten` is set.
            pad_multiple: As for `batch`.
            pad_side: As for `batch`.
            masks: As for `batch`.
            lengths: As for `batch`.
            flatten: As for `batch`.
        """
        column, flatten = _arguments.string("column", column), _arguments.flag("flatten", flatten)
        budget = _arguments.integer("budget", budget, least=1, most=_arguments.MAX_INT32)
        size = budget if max_size is None else _arguments.integer("max_size", max_size, least=1)
        padding = checked_padding(
            {column: 0} if pad is None and not flatten else pad, None, pad_multiple, pad_side, masks, lengths
        )
        return self._wrap(self._native.batch(size, False, padding, flatten, (column, budget)))

    def to_device(self, device: object, *, preload: bool = False, ahead: int = 2) -> Self:
        """Has a loader put each batch on a GPU, ahead of the trainer. Strings stay on the host.

        Later maps run on the GPU, or fail at once and name what cannot. A last `normalize` before this runs there
        too. Any other way to read than `loader` stays on the host.

        Args:
            device: "cuda", which is the current GPU when an epoch begins; "cuda:N"; a `torch.device`; or "cpu",
                which changes nothing.
            preload: Keeps the rows on the GPU, and gathers and augments each batch there, in the same order.
            ahead: How many batches are uploaded before they are asked for. Small ones sent together count as one.
        """
        name = f"cuda:{device}" if type(device) is int else str(device)
        preload, ahead = _arguments.flag("preload", preload), _arguments.integer("ahead", ahead, least=1)
        return self._then("to_device", {"device": name, "preload": preload, "ahead": ahead})


def checked_padding(
    pad: object, pad_to: object, pad_multiple: object, pad_side: object, masks: object, lengths: object
) -> _native._Padding:
    """The options of padding, as the native module takes them."""
    values = _arguments.by_name("pad", {} if pad is None else pad)
    return (
        [(name, _pad_value(name, value)) for name, value in values.items()],
        None if pad_to is None else _arguments.integer("pad_to", pad_to, least=1, most=_arguments.MAX_INT32),
        _arguments.integer("pad_multiple", pad_multiple, least=1, most=_arguments.MAX_INT32),
        _arguments.choice("pad_side", pad_side, ("right", "left")) == "left",
        _new_columns("masks", "a masked column", masks),
        _new_columns("lengths", "a measured column", lengths),
    )


def _new_columns(option: str, what: str, given: object) -> list[tuple[str, str]] | None:
    if given is None:
        return None
    return [(new, _arguments.string(what, of)) for new, of in _arguments.by_name(option, given).items()]


def _pad_value(name: str, value: object) -> float:
    if not isinstance(value, int | float | np.integer | np.floating):
        raise _arguments.wrong_type(f'the padding of "{name}"', "a number", value)
    if isinstance(value, int | np.integer) and float(value) != int(value):
        raise InvalidError(f'the padding of "{name}" must be within 2**53 of zero, not {value}')
    return float(value)

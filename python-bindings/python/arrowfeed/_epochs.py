"""Tells what differs between a dataset's epochs."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._dataset import Dataset


def varies_by_epoch(dataset: Dataset) -> tuple[bool, bool]:
    """Whether its rows or their order do, and whether it has random draws."""
    plan = dataset._native.explain(False)
    return re.search(r"^\s*(shuffle|sample|mix)\b", plan, re.MULTILINE) is not None, "random_key(" in plan

"""Finds out which of the data-parallel processes this is."""

import sys
from collections.abc import Callable

from . import _arguments, _native
from ._errors import InvalidError

Ranks = tuple[int, int]


def given(rank: object, world_size: object) -> Ranks | None:
    """The arguments `rank` and `world_size`, if there are any."""
    if rank is None and world_size is None:
        return None
    if rank is None or world_size is None:
        raise InvalidError("give both rank= and world_size=, or neither")
    size = _arguments.integer("world_size", world_size, least=1, most=2**31 - 1)
    return _arguments.integer(f"rank, with a world_size of {size},", rank, most=size - 1), size


def of_torch() -> Ranks | None:
    """Those of an initialised `torch.distributed`. A process that has not imported it cannot have any."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return None
    return distributed.get_rank(), distributed.get_world_size()


def implied(make: Callable[[Ranks | None], _native.Loader], of_group: Ranks | None) -> _native.Loader:
    """The loader for ranks that were not given: the process group's, else the environment's."""
    if of_group is None:
        return make(None)
    # After `shard` no ranks may be implied, and only a loader that is given none can tell.
    try:
        loader = make(None)
        if loader.ranks() == of_group:
            return loader
    except InvalidError as error:
        if "shard" in str(error):
            raise
    return make(of_group)

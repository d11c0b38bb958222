"""Finds out which of the data-parallel processes this is."""

import contextlib
import os
import sys

# A rank and a world size.
Ranks = tuple[int, int]


def of_group() -> Ranks | None:
    """The ranks of a framework's process group. Without one, the native loader reads a launcher's variables."""
    return _of_torch() or _of_jax() or _of_paddle() or _of_ray_train()


def is_awaiting_group() -> bool:
    """Whether Lightning started this process on a later node, where only its group will tell the rank."""
    return "RANK" not in os.environ and "LOCAL_RANK" in os.environ and os.environ.get("NODE_RANK", "0") != "0"


def _of_torch() -> Ranks | None:
    """The ranks of an initialised `torch.distributed`. A process that has not imported it cannot have any."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return None
    return distributed.get_rank(), distributed.get_world_size()


def _of_jax() -> Ranks | None:
    """The ranks that `jax.distributed.initialize` was given or found."""
    # `jax.process_index` would start a backend, after which `initialize` fails.
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    if state is None or state.client is None:
        return None
    return state.process_id, state.num_processes


def _of_paddle() -> Ranks | None:
    """The ranks of Paddle's global group, which `init_parallel_env` or `fleet.init` makes."""
    distributed = sys.modules.get("paddle.distributed")
    if distributed is None or not distributed.is_initialized():
        return None
    group = distributed.get_group()
    return group.rank, group.world_size


def _of_ray_train() -> Ranks | None:
    """The ranks of a Ray Train worker, which has imported one of these modules."""
    # Outside a worker, the public `ray.train.get_context` of Ray Train V1 would warn and make up a rank.
    if get_context := getattr(sys.modules.get("ray.train.v2.api.train_fn_utils"), "get_context", None):
        with contextlib.suppress(RuntimeError):
            context = get_context()
            return context.get_world_rank(), context.get_world_size()
    get_session = getattr(sys.modules.get("ray.train._internal.session"), "get_session", None)
    session = get_session() if get_session else None
    # A trial of Ray Tune has a session too, but no ranks.
    if session is None or session.world_rank is None or session.world_size is None:
        return None
    return session.world_rank, session.world_size

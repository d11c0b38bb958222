"""What the Python and device tests share: the plugins beside this file, and the settings of their processes."""

import atexit
import gc
import os

import pytest

pytest_plugins = ["skips", "tiers"]

# The tests' models and arrays are tiny, and the other cores are busy, so more threads would only spin and wait.
# Libraries read this when they load. arrowfeed's own threads do not depend on it.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# Under a launcher or a job scheduler, these variables would make every loader one rank of many.
LAUNCHER_NAMES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
LAUNCHER_PREFIXES = ("SLURM_", "OMPI_", "PMI_", "PMIX_", "PADDLE_")
for name in list(os.environ):
    if name in LAUNCHER_NAMES or name.startswith(LAUNCHER_PREFIXES):
        del os.environ[name]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector from scanning the objects of the imported frameworks again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        # Some extension modules report at exit what has not been freed.
        atexit.register(gc.unfreeze)
        # Many frameworks are imported later, by the tests themselves.
        gc.set_threshold(20_000)
        gc.enable()

"""Functions that tests send to Ray's workers, which import them from here."""

import os
import signal
import time
from pathlib import Path

import pyarrow as pa
import ray

SCHEMA = pa.schema({"double": pa.int64()})


def is_worker():
    return ray.is_initialized() and ray.get_runtime_context().worker.mode == ray.WORKER_MODE


def doubled(dataset, folder, trap=None, at=None, key=None):
    """`dataset` with a column `double`. Each row that a worker computes is logged in `folder`.

    While the file `armed` is there, the worker that meets the id `at` springs the trap.
    """
    folder = str(folder)

    def double(batch):
        ids = batch["id"].to_pylist()
        if is_worker():
            if at in ids and Path(folder, "armed").exists():
                trap(Path(folder))
            with open(Path(folder, f"{os.getpid()}.log"), "a") as log:
                log.write("".join(f"{ray.get_runtime_context().get_node_id()} {id}\n" for id in ids))
        return {"double": [2 * id for id in ids]}

    Path(folder).mkdir(exist_ok=True)
    if trap:
        Path(folder, "armed").touch()
    return dataset.map(double, batched=True, inputs=["id"], schema=SCHEMA, key=key)


def take_log(folder):
    """The node and the id of each row that was logged since the last call."""
    logs = list(Path(folder).glob("*.log"))
    lines = [line.split() for log in logs for line in log.read_text().splitlines()]
    for log in logs:
        log.unlink()
    return [(node, int(id)) for node, id in lines]


def die_once(folder):
    (folder / "armed").unlink()
    die(folder)


def die(folder):
    os.kill(os.getpid(), signal.SIGKILL)


def fail(folder):
    raise ZeroDivisionError("the trap")


def wait_to_be_killed(folder):
    """Names its node in the file `waiting`."""
    (folder / "armed").write_text(ray.get_runtime_context().get_node_id())
    (folder / "armed").rename(folder / "waiting")
    time.sleep(600)

"""What each framework is handed. Those that are slow to import, and dislike forks, run in a process of their own."""

import importlib.util
import os
import socket
import sys

import arrowfeed as af
import pytest
from support import HANG, numbers, run, started

COMMON = """
import sys, warnings
import arrowfeed as af, numpy as np, pyarrow as pa, pytest

table = pa.table({
    "small": pa.array([1, 2, 3], pa.int32()),
    "short": pa.array([1, 2, 65535], pa.uint16()),
    "score": pa.array([0.5, 1.5, 2.5], pa.float32()),
    "good": [True, False, True],
    "text": ["a", "b", "c"],
    "tokens": pa.array([[1, 2], [], [3]], pa.list_(pa.int32())),
    "nested": pa.array([{"x": 1}, {"x": 2}, {"x": 3}], pa.struct({"x": pa.int8()})),
    "day": pa.array([0, 1, 2], pa.date32()),
})

def only(columns, **options):
    [batch] = af.from_dict(columns).batch(9).loader(sys.argv[1], **options)
    return batch

def check(kind):
    loader = af.from_arrow(table).batch(3).loader(sys.argv[1], transform=lambda b, rng: b | {"kind": type(b["small"])})
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "arrowfeed")
        batches = [*loader, loader.batch_at(0)]
    for batch in batches:
        arrays = [batch[name] for name in ("small", "short", "score", "good")]
        arrays += [batch["tokens"].values, batch["tokens"].offsets, batch["nested"]["x"]]
        assert all(isinstance(array, kind) for array in arrays) and issubclass(batch["kind"], kind)
        expected = [[1, 2, 3], [1, 2, 65535], [0.5, 1.5, 2.5], [True, False, True], [1, 2, 3], [0, 2, 2, 3], [1, 2, 3]]
        assert [np.asarray(array).tolist() for array in arrays] == expected
        assert [np.asarray(row).tolist() for row in batch["tokens"]] == [[1, 2], [], [3]]
        assert np.asarray(batch["small"]).dtype == np.int32
        assert batch["text"] == ["a", "b", "c"] and batch["day"].dtype == "datetime64[D]"
"""

SCRIPTS = {
    "jax": """
import jax
check(jax.Array)
for values in ([1, 2**31], [-(2**31) - 1], np.array([2**32], np.uint64), [1e300], [[2**40]], [{"x": 2**40}]):
    with pytest.raises(af.DataError, match="jax_enable_x64") as raised:
        only({"big": values})
    assert raised.value.column == "big"

with pytest.warns(UserWarning, match='"id" in 32 bits') as caught:
    batches = list(af.from_dict({"id": [-(2**31), 2**31 - 1]}).batch(1).loader("jax"))
assert len(caught) == 1 and [batch["id"].tolist() for batch in batches] == [[-(2**31)], [2**31 - 1]]

jax.config.update("jax_enable_x64", True)
assert only({"big": [2**40]})["big"].tolist() == [2**40]
""",
    "tensorflow": """
import tensorflow as tf
check(tf.Tensor)
assert only({"big": [2**40]})["big"].numpy().tolist() == [2**40]
""",
    "paddle": """
import paddle
check(paddle.Tensor)
assert only({"big": np.array([2**40], np.uint64)})["big"].tolist() == [2**40]
with pytest.raises(af.DataError, match="big"):
    only({"big": np.array([2**63], np.uint64)})

# The group that init_parallel_env registers. Its store is left out, since it would listen on every interface.
from paddle.distributed.communication import group
early = af.from_dict({"id": range(6)}).batch(1).loader()
assert early.world_size == 1
group._add_new_group(group.Group(1, 0, [0, 1, 2]))
assert [batch["id"].item() for batch in early] == [1, 4]
""",
}


@pytest.mark.parametrize("framework", SCRIPTS)
def test_arrays(framework):
    if importlib.util.find_spec(framework) is None:
        pytest.skip(f"{framework} is not installed")
    assert run(COMMON + SCRIPTS[framework] + "print('checked')", framework).stdout.endswith("checked\n")


JAX_PROCESS = """
import sys
import arrowfeed as af, jax

rank, address = int(sys.argv[1]), sys.argv[2]
batches = af.from_dict({"id": range(4)}).batch(1)
early = batches.loader()
assert early.world_size == 1
# This fails if looking for the ranks has started a backend.
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate")
print([[batch["id"].item() for batch in loader] for loader in (early, batches.loader())])
"""


def test_ranks_come_from_jax_distributed():
    if importlib.util.find_spec("jax") is None:
        pytest.skip("jax is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    direct = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    with started(JAX_PROCESS, 0, address, env=direct) as first, started(JAX_PROCESS, 1, address, env=direct) as second:
        for process, rows in ((first, [0, 2]), (second, [1, 3])):
            printed, errors = process.communicate(timeout=HANG)
            assert printed.strip() == str([rows, rows]), errors[-4000:]


@pytest.mark.parametrize(("framework", "package"), [("torch", "torch"), ("jax", "jax"), ("paddle", "paddlepaddle")])
def test_a_missing_framework_names_its_package(framework, package, monkeypatch):
    monkeypatch.setitem(sys.modules, framework, None)
    with pytest.raises(af.InvalidError, match=f"pip install {package}"):
        numbers(1).batch(1).loader(framework)

"""JAX, Keras and Paddle train from a loader. Each runs in a process of its own, since they do not survive forks."""

from support import run

COMMON = """
import arrowfeed as af, numpy as np, pyarrow as pa, pytest

x = np.linspace(-1, 1, 23, dtype=np.float32)
rows = af.from_dict({"id": np.arange(23, dtype=np.int32), "x": x[:, None], "y": 2 * x[:, None] + 1}).shuffle(0)

def order(epoch):
    return rows.batch(23).loader().batch_at(0, epoch)["id"].tolist()
"""


def check(script):
    assert run(f"{COMMON}{script}\nprint('checked')", KERAS_BACKEND="tensorflow").stdout.endswith("checked\n")


def test_jax_fits_a_line():
    check("""
import jax

@jax.jit
def step(line, batch):
    slope = jax.grad(lambda line: ((line[0] * batch["x"] + line[1] - batch["y"]) ** 2).mean())(line)
    return line - 0.2 * slope

line, loader = jax.numpy.zeros(2), rows.batch(4, drop_last=True).loader("jax")
for epoch in range(10):
    for batch in loader:
        line = step(line, batch)
assert line.tolist() == pytest.approx([2, 1], abs=0.01)
assert batch["id"].tolist() == order(9)[16:20]
""")


def test_paddle_fits_a_line():
    check("""
import paddle

line, loader = paddle.nn.Linear(1, 1), rows.batch(4).loader("paddle")
optimiser = paddle.optimizer.SGD(0.2, parameters=line.parameters())
for epoch in range(10):
    for batch in loader:
        paddle.nn.functional.mse_loss(line(batch["x"]), batch["y"]).backward()
        optimiser.step()
        optimiser.clear_grad()
assert [line.weight.item(), line.bias.item()] == pytest.approx([2, 1], abs=0.01)
assert batch["id"].tolist() == order(9)[20:]
""")


KERAS = """
import keras

seen = []

class Line(keras.Sequential):
    def train_step(self, data):
        (x, ids), y = data
        tf.numpy_function(lambda ids: seen.extend(ids.tolist()), [ids], [])
        return super().train_step((x, y))

model = Line([keras.Input([1]), keras.layers.Dense(1)])
model.compile(keras.optimizers.SGD(0.2), "mse", jit_compile=False)
train = rows.batch(4).to_tensorflow().map(lambda batch: ((batch["x"], batch["id"]), batch["y"]))
valid = rows.batch(9).to_tensorflow().map(lambda batch: (batch["x"], batch["y"]))
history = model.fit(train.prefetch(2), validation_data=valid, epochs=8, verbose=0)
assert history.params["steps"] == 6 and history.history["val_loss"][-1] < 1e-3
assert seen == [row for epoch in range(8) for row in order(epoch)]
"""

EPOCHS_AND_RANKS = """
def ids(dataset):
    return [row for element in dataset for row in element["id"].numpy().reshape(-1).tolist()]

for source, count in ((rows.batch(4), 6), (rows, 23)):
    dataset = source.to_tensorflow(epoch=3)
    assert isinstance(dataset, tf.data.Dataset) and dataset.cardinality() == count
    assert [ids(dataset), ids(dataset.repeat(2))] == [order(3), order(4) + order(5)]
    for remainder, counts in {"drop": [11, 11], "uneven": [12, 11], "pad": [12, 12]}.items():
        parts = [source.to_tensorflow(rank=rank, world_size=2, remainder=remainder) for rank in (0, 1)]
        assert ("is_padding" in parts[0].element_spec) == (remainder == "pad")
        first, second = map(ids, parts)
        assert [len(first), len(second)] == counts
        assert set(first + second) == set(order(0)[: sum(counts)])
empty = rows.filter("id < 0").batch(4).to_tensorflow()
assert len(empty) == 0 and not list(empty) and empty.element_spec["x"].shape.as_list() == [None, 1]
"""

TYPES = """
columns = {
    "big": [2**40, 2, 3],
    "good": [True, False, True],
    "text": ["a", "é", ""],
    "raw": [b"\\0", b"a\\0", b""],
    "input_ids": pa.array([[1, 2], [3], [4, 5, 6]], pa.list_(pa.int32())),
    "words": [["a"], [], ["b", "c"]],
    "deep": [[[1], []], [], [[2, 3]]],
    "nested": [{"x": 1.5, "name": "p"}, {"x": 2.5, "name": "q"}, {"x": 3.5, "name": "r"}],
    "pixels": np.arange(18, dtype=np.uint8).reshape(3, 2, 3),
}
table = af.from_dict(columns)
dataset = table.batch(2).to_tensorflow()
assert dataset.element_spec == {
    "big": tf.TensorSpec([None], tf.int64),
    "good": tf.TensorSpec([None], tf.bool),
    "text": tf.TensorSpec([None], tf.string),
    "raw": tf.TensorSpec([None], tf.string),
    "input_ids": tf.RaggedTensorSpec([None, None], tf.int32),
    "words": tf.RaggedTensorSpec([None, None], tf.string),
    "deep": tf.RaggedTensorSpec([None, None, None], tf.int64),
    "nested": {"x": tf.TensorSpec([None], tf.float64), "name": tf.TensorSpec([None], tf.string)},
    "pixels": tf.TensorSpec([None, 2, 3], tf.uint8),
}

def values(element):
    return tf.nest.map_structure(lambda t: t.to_list() if hasattr(t, "to_list") else t.numpy().tolist(), element)

assert values(next(iter(dataset))) == {
    "big": [2**40, 2],
    "good": [True, False],
    "text": [b"a", "é".encode()],
    "raw": [b"\\0", b"a\\0"],
    "input_ids": [[1, 2], [3]],
    "words": [[b"a"], []],
    "deep": [[[1], []], []],
    "nested": {"x": [1.5, 2.5], "name": [b"p", b"q"]},
    "pixels": columns["pixels"][:2].tolist(),
}

tokens = table.select("input_ids", "big")
for source, shape, expected in [
    (tokens, [None], [[1, 2], [3], [4, 5, 6]]),
    (tokens.batch(2, pad={"input_ids": 0}), [None, None], [[[1, 2], [3, 0]], [[4, 5, 6]]]),
    (tokens.batch(2, flatten=True), [None, None], [[[1, 2, 3]], [[4, 5, 6]]]),
    (tokens.drop("big").pack(2).batch(2), [None, 2], [[[1, 2], [3, 4]], [[5, 6]]]),
    (tokens.drop("big").pack(2).batch(2, flatten=True), [None, None], [[[1, 2, 3, 4]], [[5, 6]]]),
]:
    dataset = source.to_tensorflow()
    assert dataset.element_spec["input_ids"] == tf.TensorSpec(shape, tf.int32), dataset.element_spec
    assert [element["input_ids"].numpy().tolist() for element in dataset] == expected

with pytest.raises(af.InvalidError, match='"day".*cast or drop'):
    af.from_dict({"day": pa.array([0], pa.date32())}).to_tensorflow()
with pytest.raises(tf.errors.OpError, match='"text" has a null'):
    list(af.from_dict({"text": ["a", None]}).to_tensorflow())

# The script must also end with this one alive.
unfinished = iter(rows.repeat(100).batch(2).to_tensorflow().prefetch(50))
next(unfinished)
"""


def test_to_tensorflow():
    check("import tensorflow as tf\n" + KERAS + EPOCHS_AND_RANKS + TYPES)

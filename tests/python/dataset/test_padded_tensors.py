"""`batch(pad=)` of sounds and tensors, with their lengths and masks."""

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from audio_support import computed, encoded, files, sound
from image_support import encoded as encoded_image
from image_support import picture

LENGTHS = [900, 2100, 1500, 401]
CHAINS = {
    "samples": lambda: af.audio.decode("audio"),
    "channels": lambda: af.audio.decode("audio", mono=False),
    "features": lambda: af.audio.decode("audio").mel(5),
    "features of channels": lambda: af.audio.decode("audio", mono=False).mel(5),
    "of one length": lambda: af.audio.decode("audio").pad_or_trim(700).mel(5),
}


def sounds(chain="samples"):
    return files(*(encoded(sound(length, 2, seed=length)) for length in LENGTHS)).map(x=CHAINS[chain]()).select("x")


def padded(array, shape, value, side="right"):
    margins = [
        (0, full - own) if side == "right" else (full - own, 0) for own, full in zip(array.shape, shape, strict=True)
    ]
    return np.pad(array, margins, constant_values=value)


def assert_equal(actual, expected):
    np.testing.assert_array_equal(actual, np.stack(expected), strict=True)


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("options", [{}, {"pad_side": "left"}, {"pad_multiple": 8}, {"pad_to": 2200}])
def test_sounds_are_padded_in_time(chain, options):
    rows, side, multiple = (
        computed(sounds(chain), af.col("x")),
        options.get("pad_side", "right"),
        options.get("pad_multiple", 1),
    )
    batches = sounds(chain).batch(3, pad={"x": -7}, masks={"mask": "x"}, **options)
    for batch, own in zip(batches, (rows[:3], rows[3:]), strict=True):
        lengths = [row.shape[-1] for row in own]
        width = -(-options.get("pad_to", max(lengths)) // multiple) * multiple
        assert list(batch) == ["x", "mask", "x_lengths"]
        assert_equal(batch["x"], [padded(row, (*row.shape[:-1], width), -7, side) for row in own])
        assert_equal(batch["mask"], [padded(np.ones(length, np.int64), [width], 0, side) for length in lengths])
        assert_equal(batch["x_lengths"], np.int64(lengths))


@pytest.mark.parametrize("side", ["left", "right"])
def test_other_tensors_are_padded_along_each_axis_that_varies(side):
    images = [picture(5, 9), picture(8, 4), picture(2, 2)]
    rows = af.from_dict({"x": [encoded_image(each) for each in images]}).map(x=af.image.decode("x"))
    [batch] = rows.batch(3, pad={"x": 255}, pad_side=side, pad_multiple=2)
    assert_equal(batch["x"], [padded(each, (8, 10, 3), 255, side) for each in images])
    assert batch["x_lengths"].tolist() == [[5, 9], [8, 4], [2, 2]]
    with pytest.raises(af.InvalidError, match="one padded axis"):
        rows.batch(3, pad={"x": 0}, masks={"mask": "x"})
    with pytest.raises(af.InvalidError, match="padding -1"):
        rows.batch(3, pad={"x": -1})


def test_lengths_may_be_named_left_out_or_taken_alone():
    assert sounds().batch(4, pad={"x": 0}, lengths={}).schema.names == ["x"]
    batches = sounds().batch(4, pad={"x": 0}, lengths={"n": "x"})
    assert batches.schema.names == ["x", "n"]
    assert [batch["n"].tolist() for batch in batches.select("n")] == [LENGTHS]


def test_plain_lists_get_lengths_only_when_asked():
    rows = af.from_dict({"ids": [[1, 2, 3], [], [4]]})
    assert rows.batch(3, pad={"ids": 0}).schema.names == ["ids"]
    [batch] = rows.batch(3, pad={"ids": 0}, lengths={"n": "ids"})
    assert batch["n"].tolist() == [3, 0, 1]


def test_lengths_follow_their_rows_through_a_cache_a_shuffle_and_ranks():
    batches = sounds("features").cache().shuffle(1).batch(2, pad={"x": -1})
    found = [batch for rank in (0, 1) for batch in batches.loader("torch", rank=rank, world_size=2)]
    assert all((batch["x"][:, 0] >= 0).sum(1).tolist() == batch["x_lengths"].tolist() for batch in found)
    assert sorted(int(n) for batch in found for n in batch["x_lengths"]) == sorted(n // 200 + 1 for n in LENGTHS)


def test_sounds_are_batched_by_a_budget_of_samples():
    batches = sounds().batch_by_tokens("x", 2200, pad={"x": 0})
    assert sorted(sorted(batch["x_lengths"].tolist()) for batch in batches) == [[401, 900], [1500], [2100]]


def test_in_arrow_a_padded_tensor_stays_one():
    [batch] = sounds("features").batch(4, pad={"x": 0}).loader("arrow")
    assert batch.schema.field("x_lengths").type == pa.int64()
    assert [row["shape"] for row in batch["x"].to_pylist()] == [[5, 11]] * 4


def test_wrong_options():
    with pytest.raises(af.InvalidError, match='add "x" to pad'):
        sounds().batch(2, lengths={"n": "x"})
    with pytest.raises(af.ColumnError, match="y"):
        sounds().batch(2, pad={"x": 0}, lengths={"n": "y"})
    with pytest.raises(af.InvalidError, match="x_lengths.*would replace"):
        sounds().map(x_lengths="1").batch(2, pad={"x": 0})


def test_rows_that_cannot_be_padded_are_named():
    with pytest.raises(af.DataError, match="row 1.*11 items are more than pad_to=9"):
        list(sounds("features").batch(4, pad={"x": 0}, pad_to=9))
    mixed = files(encoded(sound(300, 2)), encoded(sound(200, 1)), None).map(x=CHAINS["channels"]())
    with pytest.raises(af.DataError, match="row 1.*more than the time"):
        list(mixed.limit(2).batch(2, pad={"x": 0}))
    with pytest.raises(af.DataError, match="row 2.*null"):
        list(mixed.batch(3, pad={"x": 0}))


def test_tensors_of_booleans_are_refused():
    flags = pa.fixed_shape_tensor(pa.bool_(), [2, 3]).wrap_array(pa.array([[True] * 6], pa.list_(pa.bool_(), 6)))
    with pytest.raises(af.InvalidError, match="cast them"):
        af.from_dict({"x": flags}).batch(2, pad={"x": 0})

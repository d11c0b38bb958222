"""Padding changes only what it should, and chains that would train on something else than was meant are refused."""

import json
import lzma
from pathlib import Path

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from plan_support import write_tokenizer
from support import ids, numbers

IDS = [[5, 6, 7], [8]]


def first(batches):
    return batches.loader().batch_at(0)


def lists(values, item):
    return pa.array(values, pa.list_(item))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("item", [pa.int8(), pa.int64(), pa.bool_()], ids=str)
@pytest.mark.parametrize("verb", ["batch", "batch_by_tokens"])
def test_a_stored_mask_is_kept_and_padded(verb, item, side):
    masks = lists([[0, 1], [1, 0, 1]], pa.int8()).cast(pa.list_(item))
    rows = af.from_dict({"input_ids": [[0, 8], [5, 0, 7]], "attention_mask": masks})
    options = {"pad": {"input_ids": 9}, "pad_multiple": 4, "pad_side": side}
    batch = first(rows.batch(2, **options) if verb == "batch" else rows.batch_by_tokens("input_ids", 8, **options))
    expected = {"right": [[0, 1, 0, 0], [1, 0, 1, 0]], "left": [[0, 0, 0, 1], [0, 1, 0, 1]]}[side]
    assert sorted(batch["attention_mask"].tolist()) == expected


def test_a_stored_mask_of_another_name_is_kept():
    rows = af.from_dict({"x": IDS, "seen": [[1, 0, 1], [0]]})
    batches = rows.batch(2, pad={"x": 0}, masks={"seen": "x", "real": "x"})
    assert first(batches)["real"].tolist() == [[1, 1, 1], [1, 0, 0]]
    assert first(batches)["seen"].tolist() == first(batches.select("seen"))["seen"].tolist() == [[1, 0, 1], [0, 0, 0]]


@pytest.mark.parametrize("options", [{}, {"pad": {"input_ids": 0, "attention_mask": 0}}], ids=["implied", "named"])
def test_a_stored_mask_of_another_length_names_its_row(options):
    rows = af.from_dict({"input_ids": IDS, "attention_mask": [[1, 1, 1], [1, 1]]})
    with pytest.raises(af.DataError, match='2 items, but "input_ids" has 1') as raised:
        first(rows.batch(2, **{"pad": {"input_ids": 0}} | options))
    assert (raised.value.row, raised.value.column) == (1, "attention_mask")


@pytest.mark.parametrize("options", [{"lengths": {"n": "x"}}, {"lengths": {"x": "x"}}, {"masks": {"n": "x"}}], ids=str)
def test_no_stored_column_is_replaced(options):
    with pytest.raises(af.InvalidError):
        af.from_dict({"x": IDS, "n": [10, 20]}).batch(2, pad={"x": 0}, **options)


@pytest.mark.parametrize("item", [pa.int8(), pa.uint16(), pa.int32(), pa.uint32(), pa.int64()], ids=str)
@pytest.mark.parametrize("pad", [{"input_ids": 0}, {"input_ids": 0, "labels": -100}], ids=["implied", "named"])
def test_token_labels_are_padded_as_int64(item, pad):
    batch = first(af.from_dict({"input_ids": IDS, "labels": lists([[1], [2, 3]], item)}).batch(2, pad=pad))
    np.testing.assert_array_equal(batch["labels"], np.int64([[1, -100], [2, 3]]), strict=True)


def test_labels_keep_a_type_that_they_were_cast_to():
    rows = af.from_dict({"input_ids": IDS, "labels": IDS}).cast(labels="int32")
    assert first(rows.shuffle(0).batch(2, pad={"input_ids": 0}))["labels"].dtype == np.int32


def test_labels_as_wide_as_their_tokens_are_padded_with_them():
    tokens = np.int32([[5, 6], [7, 8]])
    batch = first(af.from_dict({"input_ids": tokens, "labels": tokens}).batch(2, pad={"input_ids": 0}, pad_to=3))
    assert batch["labels"].tolist() == [[5, 6, -100], [7, 8, -100]]


def test_the_transcript_of_a_sound_is_padded():
    rows = af.from_dict({"samples": [[0.5, 0.25], [0.5]], "labels": IDS})
    assert first(rows.batch(2, pad={"samples": 0}))["labels"].tolist() == [[5, 6, 7], [8, -100, -100]]


@pytest.mark.parametrize(
    "labels", [np.float32([[0, 1], [1, 1]]), np.int64([[0, 1], [1, 1]]), [[0.0, 1.0], [1.0, 1.0]], [0, 1]], ids=repr
)
def test_the_targets_of_a_whole_row_are_not_padded(labels):
    batch = first(af.from_dict({"input_ids": IDS, "labels": labels}).batch(2, pad={"input_ids": 0}, pad_to=4))
    assert [row.tolist() for row in batch["labels"]] == np.array(labels).tolist()


@pytest.mark.parametrize("name", ["boxes", "bbox"])
def test_the_labels_of_boxes_stay_in_step_with_them(name):
    images = [np.zeros((4, 5, 3), np.uint8), np.zeros((6, 3, 3), np.uint8)]
    rows = af.from_dict({"image": images, name: [[[0.0, 0, 1, 1]] * len(row) for row in IDS], "labels": IDS})
    rows = rows.map(image=af.image.from_array("image"))
    assert [row.tolist() for row in first(rows.batch(2, pad={"image": 0}))["labels"]] == IDS


def test_the_labels_of_tokens_with_boxes_are_padded():
    rows = af.from_dict({"input_ids": IDS, "bbox": [[[0, 0, 1, 1]] * len(row) for row in IDS], "labels": IDS})
    assert first(rows.batch(2, pad={"input_ids": 0}))["labels"].tolist() == [[5, 6, 7], [8, -100, -100]]


def sounds(count=200):
    return af.from_dict({"x": [np.zeros(100 + row % 3, np.float32) for row in range(count)]})


def test_a_budget_refuses_lengths_that_are_drawn():
    rows = sounds().map(x=af.audio.from_array("x", rate=8000).speed(af.random.choice([0.5, 1.0, 2.0])))
    with pytest.raises(af.InvalidError, match="cannot keep its budget"):
        rows.batch_by_tokens("x", 1000).loader()


@pytest.mark.parametrize("cut", ["bare", "limit"])
def test_a_rare_long_draw_never_exceeds_the_budget(cut):
    length = af.when(af.random.coin(0.001)).then(50).otherwise(10)
    rows = numbers(300).map(n=length).map(x="range(n)").select("x")
    loader = (rows if cut == "bare" else rows.shuffle(0).limit(290)).batch_by_tokens("x", 100).loader()
    sizes = []
    with pytest.raises(af.InvalidError, match="cannot keep its budget"):
        for _ in range(50):
            sizes.extend(batch["x"].size for batch in loader)
    assert max(sizes, default=0) <= 100


def test_a_budget_takes_random_values_of_fixed_lengths():
    rows = sounds().map(x=af.audio.from_array("x", rate=8000).gain(af.random.uniform(-6, 6)))
    loader = rows.shuffle(0).batch_by_tokens("x", 1000).loader()
    for _ in range(2):
        shapes = [batch["x"].shape for batch in loader]
        assert sum(count for count, _ in shapes) == 200
        assert max(count * width for count, width in shapes) <= 1000


JOINS = {
    "split": lambda rows: rows.pack(4),
    "fit": lambda rows: rows.pack(4, mode="fit"),
    "flatten": lambda rows: rows.batch(2, flatten=True),
    "flatten by tokens": lambda rows: rows.batch_by_tokens("input_ids", 8, flatten=True),
}


@pytest.mark.parametrize("join", JOINS)
def test_an_attention_mask_would_join_documents(join):
    rows = af.from_dict({"input_ids": IDS, "attention_mask": [[1, 1, 1], [1]]})
    with pytest.raises(af.InvalidError, match=r"attention_mask.*attends across"):
        JOINS[join](rows)
    assert JOINS[join](rows.drop("attention_mask"))["position_ids"].to_pylist()[0] in ([0, 1, 2, 0], [0, 0, 1, 2])


@pytest.mark.parametrize("join", JOINS)
@pytest.mark.parametrize("name", ["completion_mask", "assistant_masks", "loss_mask"])
def test_a_loss_mask_needs_labels(join, name):
    rows = af.from_dict({"input_ids": [[5, 6, 7, 8]], name: [[0, 0, 1, 1]]})
    with pytest.raises(af.InvalidError, match=f"{name}.*would label"):
        JOINS[join](rows)
    labelled = JOINS[join](rows.map(labels="[-100, -100, 7, 8]"))
    assert labelled.to_arrow()["labels"].to_pylist() == [[-100, -100, 7, 8]]


@pytest.mark.parametrize("mode", ["split", "fit"])
@pytest.mark.parametrize(
    "then",
    [lambda rows: rows, lambda rows: rows.shuffle(0), lambda rows: rows.limit(3), lambda rows: rows.cache()],
    ids=["bare", "shuffle", "limit", "cache"],
)
def test_pack_does_not_leave_out_a_part_that_lacks_its_column(mode, then):
    rows = af.concat([af.from_dict({"input_ids": IDS}), af.from_dict({"tokens": IDS})]).select("input_ids")
    with pytest.raises(af.InvalidError, match=r"input_ids.*lacks"):
        then(rows).pack(4, mode=mode)
    assert rows.filter("input_ids is not null").pack(4, mode=mode)["input_ids"].to_pylist() == [[5, 6, 7, 8]]


@pytest.mark.parametrize("operator", [af.text.tokenize, af.text.encode])
def test_pack_does_not_leave_out_a_part_that_lacks_its_text(tmp_path, operator):
    def tokens(text):
        ids = operator(text, write_tokenizer(tmp_path / "words"))
        return rows.map(input_ids=ids.struct["input_ids"] if operator is af.text.encode else ids)

    rows = af.concat([af.from_dict({"text": ["the ferry"]}), af.from_dict({"content": ["at noon"]})])
    with pytest.raises(af.InvalidError, match=r"input_ids.*lacks"):
        tokens("text").pack(2)
    assert len(tokens(af.coalesce("text", "content")).pack(2)) >= 2


@pytest.mark.parametrize("prompt", range(7))
def test_a_truncation_must_leave_a_label(prompt):
    labels = [-100] * prompt + [1] * (6 - prompt)
    rows = af.from_dict({"input_ids": [[1, 1], [1] * 6], "labels": [[1, 1], labels]})
    packed = rows.pack(4, mode="fit", overflow="truncate")
    # A document that had no label loses none.
    if prompt in (4, 5):
        with pytest.raises(af.DataError, match="no label") as raised:
            packed.to_arrow()
        assert raised.value.row == 1
    else:
        assert [-100, *labels[1:4]] in packed["labels"].to_pylist()


def mixed(weights):
    parts = [af.from_dict({"source": [nth] * 2000}) for nth in range(len(weights))]
    return af.mix(parts, weights)


@pytest.mark.parametrize("weights", [[0.5, 0.5], [0.75, 0.25], [0.9, 0.1], [0.5, 0.3, 0.2], [0.618, 0.382]], ids=str)
@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 7, 8])
def test_a_shard_of_a_mix_keeps_its_weights_or_is_refused(weights, count):
    rows = mixed(weights)
    sources = rows["source"].to_numpy()
    shares = [np.bincount(own, minlength=len(weights)) / len(own) for own in (sources[n::count] for n in range(count))]
    skew = np.abs(np.array(shares) / weights - 1).max()
    assert not 0.08 < skew < 0.15, "too near the threshold to tell"
    for chain in (rows, rows.map(n="source").limit(len(sources)), rows.repeat(1)):
        if skew > 0.1:
            with pytest.raises(af.InvalidError, match="shuffle the mix"):
                chain.shard(index=0, count=count)
        else:
            assert chain.shard(index=0, count=count)["source"].to_pylist() == sources[::count].tolist()


def test_a_shuffled_mix_may_be_sharded():
    shard = mixed([0.5, 0.5]).shuffle(0).shard(index=0, count=2)
    assert shard["source"].to_numpy().mean() == pytest.approx(0.5, abs=0.05)


OVERSAMPLED = {
    "gather": lambda rows: rows.gather([0, 1, 2, 1]),
    "twice": lambda rows: af.concat([rows, rows]),
    "a class again": lambda rows: af.concat([rows, rows.filter("id < 3")]),
    "a class first": lambda rows: af.concat([rows.filter("id < 3").map(id="id"), rows]),
    "verbs after": lambda rows: af.concat([rows, rows.limit(3)]).map(n="id").filter("id > 0").shuffle(0),
    "a class twice": lambda rows: af.concat([rows.filter("id > 2"), *[rows.filter("id < 3")] * 2]),
}


@pytest.mark.parametrize("stratify", [None, "id"])
@pytest.mark.parametrize("name", OVERSAMPLED)
def test_a_split_after_oversampling_is_refused(name, stratify):
    with pytest.raises(af.InvalidError, match="split first"):
        OVERSAMPLED[name](numbers(10)).split([0.5, 0.5], stratify=stratify)


def test_a_split_of_distinct_rows_is_not():
    rows = numbers(10)
    halves = [rows.filter("id < 4"), rows.filter("id >= 4")]
    for whole in (rows.gather(range(9, -1, -1)), af.concat(halves), af.concat([rows.limit(4), rows.skip(4)])):
        assert sorted(row for part in whole.split([0.5, 0.5]) for row in ids(part)) == list(range(10))


def test_the_plans_of_refused_chains_still_load(tmp_path):
    """The chains were saved by a release that took them, with the rows that it gave."""
    stored = json.loads(
        lzma.decompress((Path(__file__).parents[1] / "fixtures/stored/refused-v1.json.xz").read_bytes())
    )
    for name, (plan, rows) in stored.items():
        (tmp_path / "plan.json").write_text(plan)
        assert af.load_plan(tmp_path / "plan.json").to_arrow().to_pydict() == rows, name

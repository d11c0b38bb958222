"""A compiled function gives the tensors that the training loader gives, and refuses what it would have to guess at."""

import importlib.util
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import arrowfeed as af
import numpy as np
import plan_support as cases
import pyarrow as pa
import pytest
from plan_support import STEPS, TEXTS, rows, table
from support import columns_of, run


@pytest.fixture
def tokenizer(tmp_path):
    return cases.write_tokenizer(tmp_path / "tokenizer")


def assert_equal(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, pa.RecordBatch):
        assert actual.schema.equals(expected.schema, check_metadata=True)
        assert columns_of(actual) == columns_of(expected)
    elif isinstance(expected, af.Ragged):
        assert_equal([actual.values, actual.offsets], [expected.values, expected.offsets])
    elif isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_equal(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list):
        for own, wanted in zip(actual, expected, strict=True):
            assert_equal(own, wanted)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def trained(family, columns, framework="numpy", seed=None):
    return rows(family).map(**columns).select(*columns).batch(99).loader(framework, seed=seed).batch_at(0)


def assert_as_in_training(family, expressions, frameworks=("numpy", "arrow")):
    columns = {f"result{nth}": expression for nth, expression in enumerate(expressions)}
    compiled = af.compile(rows(family).schema, seed=5, **columns)
    for framework in frameworks:
        expected = trained(family, columns, framework, seed=5)
        assert_equal(compiled(table(family), framework), expected)
    assert_equal(pickle.loads(pickle.dumps(compiled))(table(family), framework), expected)


@pytest.mark.parametrize("family", STEPS)
def test_steps(family):
    steps = [step for step in STEPS[family] if step != "whisper_features"]
    assert_as_in_training(family, [cases.chain(family, step) for step in steps], ["numpy"])


@pytest.mark.parametrize("family", ["plain", *STEPS])
def test_operators(family, tokenizer):
    assert_as_in_training(family, [cases.called(*call) for call in cases.operators(tokenizer)[family]], ["arrow"])


def test_plain_expressions():
    assert_as_in_training("plain", [*cases.SQL, *map(af.lit, cases.LITERALS)], ["arrow"])
    assert_as_in_training("plain", [af.col("x").sqrt(), "upper(text)", "ids", "pair", "at", 1])


@pytest.mark.parametrize("framework", ["numpy", "arrow", "torch"])
@pytest.mark.parametrize(
    "options", [{}, {"pad_to": 40, "pad_side": "left"}, {"pad_multiple": 8, "lengths": {"count": "input_ids"}}]
)
@pytest.mark.parametrize("kind", ["encode", "chat"])
def test_padded_text_after_saving(kind, options, framework, tokenizer, tmp_path):
    is_chat = kind == "chat"
    struct = af.text.chat("messages", tokenizer) if is_chat else af.text.encode("text", tokenizer, pair="lang")
    pad = {"input_ids": 3} if is_chat else {"input_ids": 3, "token_type_ids": 0}
    batches = rows().map(both=struct).select("both").unnest("both").batch(99, pad=pad, **options)
    expected = batches.loader(framework).batch_at(0)
    compiled = af.compile(rows().schema, both=struct).unnest("both").pad(pad, **options)
    compiled.save(tmp_path / "saved.json")
    shutil.rmtree(tokenizer)
    loaded = af.load_compiled(tmp_path / "saved.json")
    assert loaded.schema == batches.schema
    assert loaded.input_schema.names == (["messages"] if is_chat else ["text", "lang"])
    for own in (compiled, loaded):
        assert_equal(own(cases.plain(), framework), expected)
    loaded.save(tmp_path / "again.json")
    assert (tmp_path / "again.json").read_bytes() == (tmp_path / "saved.json").read_bytes()


@pytest.mark.parametrize("framework", ["jax", "tensorflow", "paddle"])
def test_frameworks_that_dislike_forks(framework):
    script = """
        import sys, arrowfeed as af, numpy as np
        batch = {"ids": [[1, 2], [3]], "x": [0.5, 2.0]}
        rows, columns, pad = af.from_dict(batch), {"input_ids": "ids", "y": "x * 2"}, {"input_ids": 0}
        expected = rows.map(**columns).select(*columns).batch(2, pad=pad).loader(sys.argv[1]).batch_at(0)
        actual = af.compile(rows.schema, **columns).pad(pad)(batch, sys.argv[1])
        assert list(actual) == list(expected)
        for name, wanted in expected.items():
            assert type(actual[name]) is type(wanted)
            np.testing.assert_array_equal(np.asarray(actual[name]), np.asarray(wanted), strict=True)
    """
    if not importlib.util.find_spec(framework):
        pytest.skip(f"{framework} is not installed")
    run(script, framework)


def test_random_steps_need_a_seed_and_follow_it():
    crop = af.image.decode("file").random_crop(4)
    for random in (crop, af.random.uniform() + 1, af.image.decode("file").invert(p=0.5), "random_coin(0.5)"):
        with pytest.raises(af.InvalidError, match="seed") as raised:
            af.compile(rows("image").schema, fixed="label", result=random)
        assert raised.value.column == "result"
    one, other = (af.compile(rows("image").schema, seed=seed, result=crop) for seed in (0, 1))
    assert_equal(one(table("image")), trained("image", {"result": crop}))
    assert_equal(one(table("image").slice(0, 1))["result"], one(table("image"))["result"][:1])
    assert one(table("image"))["result"].tolist() != other(table("image"))["result"].tolist()


def test_many_threads_at_once(tokenizer):
    compiled = af.compile({"text": "string"}, input_ids=af.text.tokenize("text", tokenizer)).pad({"input_ids": 0})
    batches = [{"text": TEXTS[nth % 4 :] * (1 + nth % 3)} for nth in range(120)]
    with ThreadPoolExecutor(8) as pool:
        assert_equal(list(pool.map(compiled, batches)), [compiled(batch) for batch in batches])


def test_every_form_of_input_gives_the_same():
    compiled = af.compile({"id": "int64", "text": "string", "unused": "int8"}, y="id + length(text)")
    given = {"other": [None, None], "text": ["a", "bc"], "id": [1, 2]}
    narrow = {"id": pa.array([1, 2], pa.int8()), "text": pa.array(["a", "bc"], pa.large_string())}
    forms = [given, pa.record_batch(given), narrow, pa.table(narrow), {"id": (1, 2), "text": ("a", "bc")}]
    forms += [{"id": np.array([1, 0, 2], np.int32)[::2], "text": np.array(["a", "bc"])}]
    forms += [pa.concat_tables([pa.table(given).slice(nth, 1) for nth in range(2)])]
    forms += [pa.table(narrow | {"text": narrow["text"].dictionary_encode()})]
    for batch in forms:
        assert_equal(compiled(batch), {"y": np.array([2, 4])})


def test_arrays_of_pictures_and_files_as_lists():
    columns = {"file": af.image.decode("file").resize(4), "pixels": af.image.from_array("pixels").resize(4)}
    assert_equal(af.compile(rows("image").schema, **columns)(cases.pictures()), trained("image", columns))


def test_the_results_belong_to_the_caller():
    given = np.array([1, 2])
    af.compile({"id": "int64"}, same="id")({"id": given})["same"][:] = 0
    assert given.tolist() == [1, 2]


@pytest.mark.parametrize("form", [dict, pa.record_batch])
@pytest.mark.parametrize(
    ("kind", "values"), [("int32", [1, 5.7]), ("int32", [2**40]), ("int32", ["1"]), ("int32", [True]), ("string", [1])]
)
def test_a_value_of_another_type_is_refused(form, kind, values):
    with pytest.raises((af.InvalidError, af.DataError)) as raised:
        af.compile({"x": kind}, y="x")(form({"x": values}))
    assert raised.value.column == "x"


@pytest.mark.parametrize("shape", [(2, 12, 10, 3), (2, 10, 12, 1), (10, 12, 3)])
def test_a_tensor_of_another_shape_is_refused(shape):
    compiled = af.compile(rows("image").schema, result=af.image.from_array("pixels").invert())
    batch = {"pixels": cases.noise(*shape)}
    for form in (batch, af.from_dict(batch).to_arrow()):
        with pytest.raises(af.InvalidError, match="pixels"):
            compiled(form)


def test_a_batch_that_is_not_columns_of_one_length_is_refused():
    compiled = af.compile({"text": "string", "id": "int64"}, y="id + length(text)")
    with pytest.raises(af.ArgumentTypeError, match="even for one row"):
        compiled({"text": "ab", "id": [1, 2]})
    with pytest.raises(af.ArgumentTypeError, match="dict of columns"):
        compiled([{"text": "ab", "id": 1}])
    with pytest.raises(af.InvalidError, match="same length"):
        compiled({"text": ["ab"], "id": [1, 2]})
    for form in (dict, pa.table):
        with pytest.raises(af.ColumnError, match="text"):
            compiled(form({"id": [1]}))
    with pytest.raises(af.InvalidError, match="framework"):
        compiled({"text": ["ab"], "id": [1]}, "pytorch")
    with pytest.raises(af.ArgumentTypeError, match="framework"):
        compiled({"text": ["ab"], "id": [1]}, ["torch"])
    for values in (np.array(5), np.array("ab"), {"a", "b"}, bytearray(b"ab")):
        with pytest.raises(af.ArgumentTypeError, match="even for one row"):
            compiled({"text": ["ab", "c"], "id": values})


def test_a_function_that_reads_no_column_counts_the_rows():
    compiled = af.compile({"id": "int64"}, one=1)
    assert compiled({"id": [7, 8]})["one"].tolist() == [1, 1]
    assert compiled({"id": [7, 8], "other": [object(), 1]})["one"].tolist() == [1, 1]
    for batch in ({"id": [7, 8], "other": [1]}, {"id": "78"}, {}):
        with pytest.raises(af.InvalidError):
            compiled(batch)


def test_what_cannot_be_compiled():
    with pytest.raises(af.InvalidError, match="of your own"):
        af.compile({"id": "int64"}, y=lambda row: 1)
    with pytest.raises(af.ColumnError, match="absent"):
        af.compile({"id": "int64"}, y="absent + 1")
    for columns in ({}, {"y": "sum(id)"}):
        with pytest.raises(af.InvalidError):
            af.compile({"id": "int64"}, **columns)
    with pytest.raises(af.InvalidError, match="once"):
        af.compile(rows().schema, ids="ids").pad({"ids": 0}).pad({"ids": 0})


def test_nulls_are_as_in_a_loader():
    compiled = af.compile({"n": "int64"}, y="n + 1")
    assert compiled({"n": [1, None]}, "arrow")["y"].to_pylist() == [2, None]
    with pytest.raises(af.DataError, match="null") as raised:
        compiled({"n": [1, None]})
    assert raised.value.column == "y"


def test_zero_rows(tokenizer):
    compiled = af.compile({"text": "string"}, input_ids=af.text.tokenize("text", tokenizer))
    assert compiled({"text": []}, "arrow").schema == compiled.schema
    assert len(compiled({"text": []})["input_ids"]) == 0
    assert compiled.pad({"input_ids": 0})({"text": []})["attention_mask"].shape == (0, 0)
    assert len(compiled(pa.table({"text": pa.chunked_array([], pa.string())}))["input_ids"]) == 0


def test_zero_rows_keep_a_fixed_width():
    compiled = af.compile(rows().schema, input_ids="ids").pad({"input_ids": 0}, pad_to=5)
    assert compiled({"ids": []})["input_ids"].shape == (0, 5)


def test_a_bad_row_is_named_and_the_next_call_works():
    compiled, files = af.compile({"file": "binary"}, image=af.image.decode("file")), cases.pictures()["file"]
    with pytest.raises(af.DataError) as raised:
        compiled({"file": [*files, b"no picture"]})
    assert (raised.value.row, raised.value.column) == (2, "image")
    with pytest.raises(af.InvalidError) as raised:
        compiled({"file": [files[0], 5]})
    assert (raised.value.row, raised.value.column) == (1, "file")
    assert len(compiled({"file": files})["image"]) == 2

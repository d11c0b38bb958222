"""String views and dictionaries, gathered from chunks and files that each have their own buffers."""

import re

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
from shuffle_support import STRATEGIES, assert_taken, epoch_order, noise, set_limits
from shuffle_support import no_warnings as no_warnings
from support import numbers, write, write_ipc

ROWS = 300
# Values of up to 12 bytes lie in their views.
TEXTS = [None if row % 11 == 3 else f"{row}é漢"[: row % 7] + "x" * (row % 17) for row in range(ROWS)]


def check(rows, table):
    """Reads in order, shuffled, and by runs with repeats."""
    count = len(table)
    picks = [*range(count // 4, count // 2), count - 1, 0, 0]
    orders = [np.arange(count), epoch_order(numbers(count).shuffle(0)), picks]
    for dataset, order in zip([rows, rows.shuffle(0), rows.gather(picks)], orders, strict=True):
        assert_taken(list(dataset.batch(64).loader("arrow")), table, order)


def opened(layout, chunks, folder):
    """A dataset of the tables `chunks`, each of which keeps its own buffers."""
    table = pa.concat_tables(chunks)
    if layout == "memory":
        return af.from_arrow(table)
    if layout in ("stream", "lz4"):
        return af.open(write_ipc(folder / "a.arrows", table, stream=True, compression={"lz4": "lz4"}.get(layout)))
    return af.open([write(folder / f"{nth}.{layout}", chunk, 40) for nth, chunk in enumerate(chunks)])


LAYOUTS = ["memory", "stream", "lz4", "arrow", "parquet"]


def views(texts, kind):
    """With a data buffer for every few rows."""
    return pa.concat_arrays([pa.array(texts[start : start + 9], kind) for start in range(0, len(texts), 9)])


def with_views(texts):
    text, count = views(texts, pa.string_view()), len(texts)
    assert len(text.buffers()) > 8
    nulls = pa.array(np.arange(count) % 13 == 5)
    offsets = pa.array(np.arange(count + 1) // 3 * 3, pa.int32())
    lists = pa.ListArray.from_arrays(offsets, text, mask=pa.array(np.arange(count) % 6 == 1))
    binary = views(texts[::-1], pa.binary_view())
    pair = pa.StructArray.from_arrays([binary, lists], ["bytes", "words"], mask=nulls)
    return pa.table({"text": text, "binary": binary, "lists": lists, "pair": pair})


@pytest.mark.parametrize("layout", LAYOUTS[:-1])
def test_views_with_many_buffers(layout, tmp_path):
    chunks = [with_views(TEXTS[:130]), with_views(TEXTS[130:])]
    rows = opened(layout, chunks, tmp_path)
    assert rows.shuffle(0).to_arrow().schema.types == chunks[0].schema.types
    check(rows, pa.concat_tables(chunks))


def test_a_shuffled_batch_of_views_holds_only_its_own_bytes(tmp_path):
    text = pa.array([f"{row:0100}" for row in range(ROWS)], pa.string_view())
    rows = af.open(write(tmp_path / "a.arrow", {"text": text}))
    batch = next(iter(rows.shuffle(0).batch(10).loader("arrow")))
    assert sum(buffer.size for buffer in batch["text"].buffers()[2:]) == 1000


LONG, SHORT = "a value of émore than twelve bytes".encode(), b"inline"


def view_of_long(length=None, prefix=LONG[:4], buffer=0, offset=0):
    return np.int32(length or len(LONG)).tobytes() + prefix + np.array([buffer, offset], "<i4").tobytes()


DAMAGE = {
    "no such buffer": (view_of_long(), view_of_long(buffer=7)),
    "past the buffer": (view_of_long(), view_of_long(offset=1 << 20)),
    "negative offset": (view_of_long(), view_of_long(offset=-1)),
    "negative length": (view_of_long(), view_of_long(length=-5)),
    "wrong prefix": (view_of_long(), view_of_long(prefix=b"nope")),
    "starts within a character": (view_of_long(), view_of_long(length=15, prefix=LONG[12:16], offset=12)),
    "not UTF-8": (b"twelve", b"twe\xffve"),
    "inline, not UTF-8": (SHORT, b"inl\xffne"),
    "inline, not padded": (SHORT + b"\0", SHORT + b"x"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_view_is_an_error_that_names_its_file(damage, tmp_path):
    path = write(tmp_path / "a.arrow", {"text": pa.array([LONG, SHORT, *[b"fine"] * 30], pa.string_view())})
    content, (old, new) = path.read_bytes(), DAMAGE[damage]
    assert content.count(old) == 1
    path.write_bytes(content.replace(old, new))
    for verb in (lambda rows: rows, lambda rows: rows.shuffle(0)):
        with pytest.raises(af.DataError, match=r"a\.arrow"):
            list(verb(af.open(path)).batch(8).loader("arrow"))


def test_the_view_of_a_null_may_hold_anything(tmp_path):
    good = pa.array([None, LONG, *[SHORT] * 30], pa.string_view())
    validity, slots, data = good.buffers()
    slots = pa.py_buffer(view_of_long(buffer=7, offset=1 << 20) + slots.to_pybytes()[16:])
    path = write(tmp_path / "a.arrow", {"text": pa.Array.from_buffers(good.type, len(good), [validity, slots, data])})
    batches = list(af.open(path).shuffle(0).batch(8).loader("arrow"))
    assert_taken(batches, pa.table({"text": good}), epoch_order(numbers(len(good)).shuffle(0)))


def coded(words, count=100, key="int32", ordered=False):
    """A table whose column has `words` for a dictionary, and some null keys."""
    rows = np.arange(count)
    keys = pa.array(rows * 7 % len(words), key, mask=rows % 9 == 4)
    return pa.table({"label": pa.DictionaryArray.from_arrays(keys, words, ordered=ordered)})


def named(start, end):
    return [f"class {number}" for number in range(start, end)]


DICTIONARIES = {
    "the same": lambda: [coded(named(0, 20))] * 3,
    "overlapping": lambda: [coded(named(0, 20)), coded(named(10, 40)[::-1]), coded(named(0, 20))],
    "unsigned keys": lambda: [coded(named(start, start + 80), key="uint8") for start in (0, 80, 160)],
    "numbers": lambda: [coded(pa.array(range(start, start + 9), pa.int64()), key="int16") for start in (5, 0)],
    "only nulls in one": lambda: [
        coded(named(0, 5)),
        pa.table({"label": pa.nulls(50, pa.dictionary("int32", "utf8"))}),
    ],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("case", DICTIONARIES)
def test_dictionaries_of_chunks_and_files(case, layout, tmp_path):
    chunks = DICTIONARIES[case]()
    check(opened(layout, chunks, tmp_path), pa.concat_tables(chunks))


@pytest.mark.parametrize("layout", LAYOUTS[:-1])
def test_a_dictionary_may_hold_a_null(layout, tmp_path):
    chunks = [coded(["a", None, "b"]), coded([None, "c"])]
    check(opened(layout, chunks, tmp_path), pa.concat_tables(chunks))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_narrow_keys_serve_dictionaries_whose_union_is_too_large_for_them(layout, tmp_path):
    chunks = [coded(named(start, start + 100), key="int8") for start in (0, 100, 200)]
    check(opened(layout, chunks, tmp_path), pa.concat_tables(chunks))


def test_keys_that_are_widened_for_several_files_keep_their_values(tmp_path):
    # Nearly all keys are 0, so that keys read at the wrong width would still lie within the dictionary.
    keys = pa.array(np.arange(400) % 40 == 0).cast(pa.int8())
    table = pa.table({"label": pa.DictionaryArray.from_arrays(keys, ["a", "b"])})
    rows, picks = af.open([write(tmp_path / f"{nth}.arrow", table) for nth in range(2)]), [40, 10, 0, 20, 80, 3] * 6
    assert_taken(rows.gather(picks).to_arrow().to_batches(), table, picks)


@pytest.mark.parametrize("layout", LAYOUTS[:-1])
def test_an_ordered_dictionary_keeps_its_order(layout, tmp_path):
    chunks = [coded(["low", "middle", "high"], ordered=True)] * 2
    rows = opened(layout, chunks, tmp_path)
    for batch in rows.shuffle(0).batch(64).loader("arrow"):
        assert batch["label"].type.ordered
        assert batch["label"].dictionary.to_pylist() == ["low", "middle", "high"]
    check(rows, pa.concat_tables(chunks))


@pytest.mark.parametrize("key", [20, -1])
@pytest.mark.parametrize("other", [named(0, 20), named(5, 50)], ids=["same", "merged"])
def test_a_key_outside_its_dictionary_is_an_error(key, other, tmp_path):
    keys = pa.array([0, 1, key, 2], pa.int32())
    bad = pa.table({"label": pa.DictionaryArray.from_arrays(keys, named(0, 20), safe=False)})
    paths = [write(tmp_path / "good.arrow", coded(other)), write(tmp_path / "bad.arrow", bad)]
    with pytest.raises(af.DataError, match=r"bad\.arrow"):
        list(af.open(paths).shuffle(0).batch(16).loader("arrow"))


@pytest.mark.parametrize(("key", "step"), [("int32", 50), ("int8", 100)], ids=["merged", "too many to merge"])
def test_differing_dictionaries_pass_through_piles(key, step, tmp_path, monkeypatch):
    body = noise(np.random.default_rng(0), 500, 8500)
    chunks = [coded(named(nth * step, nth * step + 100), 500, key).append_column("body", body) for nth in range(4)]
    pattern, limits = STRATEGIES["piles"]
    set_limits(monkeypatch, limits)
    batched = opened("stream", chunks, tmp_path).shuffle(0).batch(50)
    assert re.search(pattern, batched.explain())
    assert_taken(list(batched.loader("arrow")), pa.concat_tables(chunks), epoch_order(numbers(2000).shuffle(0)))

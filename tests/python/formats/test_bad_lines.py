"""`on_error="skip"`: a file with bad lines gives the rows of the same file without them."""

import json
import random
import re
from datetime import date

import arrowfeed as af
import pyarrow as pa
import pytest
from support import assert_lists, entries, shuffle_order
from text_support import COMPRESSORS, csv_text, refusal, save

FAULTS = {
    "csv": {
        "short": b"7\n",
        "long": b"7,x,y\n",
        "text-after-a-quote": b'7,"x" y\n',
        "unclosed-quote": b'7,"x\n',
        "bytes": b"7,caf\xe9\n",
        "misfit": b"seven,x\n",
        "overflow": b"99999999999,x\n",
    },
    "jsonl": {
        "cut-in-a-string": b'{"id": 7, "text": "x\n',
        "cut-before-a-value": b'{"id": 7, "text":\n',
        "tail": b'x"}\n',
        "glued": b'{"id": 7, "te{"id": 8, "text": "x"}\n',
        "python": b"{'id': 7, 'text': None}\n",
        "log": b"[INFO] done\n",
        "number": b"42\n",
        "surrogate": b'{"id": 7, "text": "\\ud800"}\n',
        "deep": b'{"id": 7, "tree": ' + b"[" * 300 + b"]" * 300 + b"}\n",
        "bytes": b'{"id": 7, "text": "caf\xe9"}\n',
        "misfit": b'{"id": "seven", "text": "x"}\n',
    },
    "txt": {"bytes": b"caf\xe9\n", "cut-character": "中".encode()[:2] + b"\n"},
}
HEADERS = {"csv": b"id,text\n", "jsonl": b"", "txt": b""}
OPTIONS = {"csv": {"types": {"id": pa.int32()}}, "jsonl": {"types": {"id": pa.int32()}}, "txt": {}}


def line_of(kind, row):
    lines = {"csv": lambda: csv_text([row.values()]), "jsonl": lambda: json.dumps(row) + "\n"}
    return lines.get(kind, lambda: row["text"] + "\n")().encode()


def dirty(kind, texts, faults):
    """The content, with `faults[n]` before row n; its good rows; and the numbers of its bad lines."""
    rows = [{"text": text} if kind == "txt" else {"id": nth, "text": text} for nth, text in enumerate(texts)]
    parts, bad, line = [HEADERS[kind]], [], 1 + HEADERS[kind].count(b"\n")
    for nth, good in enumerate([*(line_of(kind, row) for row in rows), b""]):
        bad += [line] * (nth in faults)
        parts.append(faults.get(nth, b"") + good)
        line += parts[-1].count(b"\n")
    return b"".join(parts), rows, bad


def skipping(source, **options):
    """The dataset, the count in its one warning, and the lines that this names."""
    with pytest.warns(UserWarning, match="skipped") as caught:
        dataset = af.open(source, on_error="skip", **options)
        len(dataset)
    [message] = [str(warning.message) for warning in caught]
    count = int(re.search(r"skipped ([\d,]+) bad line", message)[1].replace(",", ""))
    return dataset, count, [int(line) for line in re.findall(r": line (\d+):", message)]


@pytest.mark.parametrize("place", [0, 1, 4], ids=["first", "second", "last"])
@pytest.mark.parametrize(("kind", "fault"), [(kind, fault) for kind in FAULTS for fault in FAULTS[kind]])
def test_one_bad_line(kind, fault, place, tmp_path):
    content, rows, bad = dirty(kind, ["plain", "a, b", "é", "end"], {place: FAULTS[kind][fault]})
    path = tmp_path / f"a.{kind}"
    refusal(path, content, **OPTIONS[kind])
    for own in (content, content[:-1]):
        dataset, count, lines = skipping(save(path, own), **OPTIONS[kind])
        assert (list(dataset), count, lines) == (rows, 1, bad)


def generated(kind, seed, count, filler=""):
    rng = random.Random(seed)
    pieces = ["word", ", ", "é", '"', " x\ny" if kind != "txt" else "\t"]
    # A cell that starts with a separator or a quote could close a stray quote of an earlier line.
    texts = ["w" + "".join(rng.choices(pieces, k=rng.randrange(4))) + filler for _ in range(count)]
    places = rng.sample(range(count + 1), rng.randint(6, 30))
    return dirty(kind, texts, {place: rng.choice(list(FAULTS[kind].values())) for place in places})


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", FAULTS)
def test_many_bad_lines(kind, seed, tmp_path):
    content, rows, bad = generated(kind, seed, 100)
    path = save(tmp_path / f"a.{kind}", COMPRESSORS["gz"](content) if seed % 2 else content)
    dataset, count, lines = skipping(path, **OPTIONS[kind])
    assert (count, lines) == (len(bad), bad[:5])
    assert_lists(list(dataset), rows)
    assert_lists(list(dataset.shuffle(seed)), [rows[row] for row in shuffle_order(len(rows), seed)])


@pytest.mark.parametrize("kind", FAULTS)
def test_a_large_file_warns_again_from_the_cache(kind, tmp_path, cache):
    content, rows, bad = generated(kind, 0, 2200, filler=" lorem ipsum" * 170)
    path = save(tmp_path / f"a.{kind}.zst", COMPRESSORS["zst"](content))
    for _ in range(2):
        dataset, count, lines = skipping(path, **OPTIONS[kind])
        assert entries(cache)
        assert (count, lines) == (len(bad), bad[:5])
        assert_lists(dataset.to_arrow().to_pylist(), rows)
    with pytest.raises(af.DataError):
        af.open(path, **OPTIONS[kind])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", FAULTS)
def test_a_clean_file_gives_no_warning(kind, tmp_path):
    content, rows, _ = dirty(kind, ["a", "b"], {})
    assert list(af.open(save(tmp_path / f"a.{kind}", content), on_error="skip")) == rows


@pytest.mark.parametrize("count", [3, 500], ids=["small", "large"])
@pytest.mark.parametrize(("kind", "fault"), [(kind, "bytes") for kind in FAULTS] + [("jsonl", "misfit")])
def test_skipping_every_line_is_an_error(kind, fault, count, tmp_path, cache):
    path = save(tmp_path / f"a.{kind}", HEADERS[kind] + FAULTS[kind][fault].replace(b"\n", b" " * 9000 + b"\n") * count)
    with pytest.raises(af.DataError, match=rf"{count} bad lines.*a\.{kind}: line [12]\b"):
        af.open(path, on_error="skip", **OPTIONS[kind])
    assert kind == "txt" or entries(cache) == []


@pytest.mark.parametrize("kind", FAULTS)
def test_rows_keep_their_files_when_one_is_all_bad(kind, tmp_path):
    bad = FAULTS[kind]["bytes"]
    content, rows, _ = dirty(kind, ["a", "b"], {1: bad})
    paths = [save(tmp_path / f"{nth}.{kind}", own) for nth, own in enumerate([content, HEADERS[kind] + bad, content])]
    dataset, count, _ = skipping(tmp_path, file_column="file")
    assert count == 3
    assert list(dataset) == [row | {"file": str(path)} for path in paths[::2] for row in rows]


CSV = {
    "lines-within-a-ragged-row": ('a,b\n0,k\n1,"x\n2,y\nz",extra\n4,k\n', {}, [0, 4]),
    "skipped-rows-give-no-types": ("a,b\n1,x\nword,y,z\n2,x\n", {}, [1, 2]),
    "repeated-header": ("a,b\n1,x\na,b\n2,y\n", {"types": {"a": pa.int64()}}, [1, 2]),
    "first-row-under-names": ("1\n2,x\n3,y\n", {"names": ["a", "b"]}, [2, 3]),
    "decimal-comma": ("a;b\n1,5;x\n1,234;x\noops;x\n1.234;x\n", {"types": {"a": pa.float64()}}, [1.5, 1.234, 1234]),
    "day-first": (
        "a,b\n13/02/2024,x\noops,x\n01/02/2024,x\n",
        {"types": {"a": pa.date32()}},
        [date(2024, 2, 13), date(2024, 2, 1)],
    ),
}


@pytest.mark.parametrize("case", CSV)
def test_a_bad_line_does_not_change_the_others(case, tmp_path):
    content, options, expected = CSV[case]
    assert skipping(save(tmp_path / "a.csv", content), **options)[0]["a"].to_pylist() == expected


def test_the_zeros_that_a_crash_leaves_in_a_log(tmp_path):
    dataset, _, lines = skipping(save(tmp_path / "a.jsonl", '{"a": 1}\n\0\0\0\0\n{"a": 2}\n'))
    assert (dataset["a"].to_pylist(), lines) == ([1, 2], [2])


def test_bytes_that_are_not_of_the_stated_encoding(tmp_path):
    path = save(tmp_path / "a.txt", "日本\n".encode("sjis") + b"\x81\n" + "語\n".encode("sjis"))
    dataset, _, lines = skipping(path, encoding="shift_jis")
    assert (dataset["text"].to_pylist(), lines) == (["日本", "語"], [2])


def test_an_array_loses_its_misfits_but_must_be_valid_json(tmp_path):
    path = save(tmp_path / "a.json", '[{"a": 1},\n{"a": "x"},\n{"a": 2}]')
    assert skipping(path, types={"a": pa.int64()})[0]["a"].to_pylist() == [1, 2]
    assert "on_error" not in refusal(path, '[{"a": 1},\n{"a": x},\n{"a": 2}]', on_error="skip", line=2)


def test_what_is_not_the_fault_of_one_line_stays_an_error(tmp_path):
    assert "types=" in refusal(tmp_path / "a.jsonl", '{"a": 1}\n{"a": "x"}\n', on_error="skip")
    assert "cut short" in refusal(tmp_path / "a.txt.gz", COMPRESSORS["gz"](b"a\nb\n")[:-4], on_error="skip")


def test_other_formats_have_no_lines_to_skip(tmp_path):
    af.from_dict({"a": [1]}).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(af.InvalidError, match="on_error"):
        af.open(tmp_path / "a.parquet", on_error="skip")

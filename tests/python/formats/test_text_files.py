"""Plain text: one row for each line."""

import codecs

import arrowfeed as af
import pytest
from support import assert_lists, shuffle_order
from text_support import COMPRESSORS, save

CASES = {
    "plain": (b"a\nb\n", ["a", "b"]),
    "no-last-newline": (b"a\nb", ["a", "b"]),
    "blank-lines": (b"\na\n\n \n", ["", "a", "", " "]),
    "empty": (b"", []),
    "crlf": (b"a\r\n\r\nb\r\n", ["a", "", "b"]),
    "bom": (codecs.BOM_UTF8 + b"a\nb\n", ["a", "b"]),
    "other-separators": ("a\u2028b\x85c\x0cd\re\n".encode(), ["a\u2028b\x85c\x0cd\re"]),
    "stays-text": (b"NA\nnull\n001\n12345678901234567890\n", ["NA", "null", "001", "12345678901234567890"]),
    "utf-16-le": (codecs.BOM_UTF16_LE + "é\u0a0a\r\n𝄞\n".encode("utf-16-le"), ["é\u0a0a", "𝄞"]),
    "utf-16-be": (codecs.BOM_UTF16_BE + "é\u0a0a\n𝄞".encode("utf-16-be"), ["é\u0a0a", "𝄞"]),
    "long-line": (b"a\n" + b"b" * 3_000_000 + b"\nc", ["a", "b" * 3_000_000, "c"]),
}


@pytest.mark.parametrize("case", CASES)
def test_lines(case, tmp_path, access):
    content, lines = CASES[case]
    (tmp_path / "a.txt").write_bytes(content)
    dataset = af.open(tmp_path / "a.txt")
    assert (dataset.schema.names, len(dataset)) == (["text"], len(lines))
    assert_lists(dataset["text"].to_pylist(), lines)
    assert_lists(dataset.shuffle(0)["text"].to_pylist(), [lines[row] for row in shuffle_order(len(lines), 0)])


def test_lines_do_not_join_across_files(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"a")
    (tmp_path / "b.txt").write_bytes(b"")
    (tmp_path / "c.txt").write_bytes(codecs.BOM_UTF8 + b"c\n")
    assert af.open(tmp_path)["text"].to_pylist() == ["a", "c"]


def test_invalid_utf8_names_the_line(tmp_path):
    (tmp_path / "a.txt").write_bytes("café\n".encode() * 41 + b"caf\xe9\ngood\n")
    with pytest.raises(af.DataError, match=r"a\.txt.*line 42\b") as raised:
        af.open(tmp_path / "a.txt").to_arrow()
    assert raised.value.row == 41


@pytest.mark.parametrize("codec", COMPRESSORS)
@pytest.mark.parametrize("case", CASES)
def test_compressed_lines(case, codec, tmp_path):
    content, lines = CASES[case]
    dataset = af.open(save(tmp_path / f"a.txt.{codec}", COMPRESSORS[codec](content)))
    assert_lists(dataset["text"].to_pylist(), lines)


def test_any_file_opens_as_text(tmp_path):
    assert list(af.open(save(tmp_path / "a.csv", 'a,b\n"x\n'), format="text")) == [{"text": "a,b"}, {"text": '"x'}]


def test_csv_options_do_not_apply(tmp_path):
    with pytest.raises(af.InvalidError, match="separator"):
        af.open(save(tmp_path / "a.txt", "a,b\n"), separator=",")


def test_a_changed_file_is_indexed_again(tmp_path):
    for lines in (["aaa", "b"] * 50_000, ["a", "bbb", "c"] * 50_000):
        (tmp_path / "a.txt").write_text("\n".join(lines))
        dataset = af.open(tmp_path / "a.txt")
        assert len(dataset) == len(lines)
        assert dataset[-3:]["text"].to_pylist() == lines[-3:]


def test_wikitext(data):
    paths = sorted((data / "text/wikitext-2").glob("*.txt"))
    lines = [line for path in paths for line in path.read_bytes().decode().removesuffix("\n").split("\n")]
    assert len(lines) == 4358 + 3760
    assert_lists(af.open(data / "text/wikitext-2/*.txt")["text"].to_pylist(), lines)

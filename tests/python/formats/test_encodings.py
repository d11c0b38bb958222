"""Encodings and compression, which CSV, JSON and plain text share."""

import codecs
import io
import json
import random
import zipfile

import arrowfeed as af
import pytest
from support import assert_lists
from text_support import COMPRESSORS, load, refusal, save

pytestmark = pytest.mark.filterwarnings("error")

WESTERN = ["plain", "café “au lait” – 5 €", "Größe"]
WORLD = [*WESTERN, "中文 \u0a0a\u0d0a 𝄞"]
RUSSIAN = ["plain", "Съешь же ещё этих мягких французских булок"]
JAPANESE = ["plain", "表示される日本語の文章です"]


@pytest.fixture(params=["csv", "jsonl", "txt"])
def path(request, tmp_path):
    return tmp_path / f"a.{request.param}"


def content_of(path, texts):
    """A file in the format of the path whose column `text` holds the texts."""
    if ".csv" in path.suffixes:
        return "key,text\r\n" + "".join(f"k,{text}\r\n" for text in texts)
    if ".jsonl" in path.suffixes:
        return "".join(json.dumps({"text": text}, ensure_ascii=False) + "\r\n" for text in texts)
    return "".join(f"{text}\r\n" for text in texts)


def texts_in(path, content, **options):
    return load(path, content, **options)["text"].to_pylist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("stated", [None, "cp1251"])
def test_a_byte_order_mark_names_the_encoding(encoding, stated, path):
    assert texts_in(path, ("\ufeff" + content_of(path, WORLD)).encode(encoding), encoding=stated) == WORLD


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("texts", [["plain"], WORLD], ids=["ascii", "world"])
def test_utf16_without_a_mark_is_not_taken_for_utf8(texts, encoding, path):
    content = content_of(path, texts).encode(encoding)
    assert "encoding=" in refusal(path, content)
    assert texts_in(path, content, encoding=encoding) == texts


def test_a_zero_byte_after_the_first_line_is_text(tmp_path):
    assert texts_in(tmp_path / "a.txt", "a\n\0\0b\nc\0\n") == ["a", "\0\0b", "c\0"]


@pytest.mark.parametrize("codec", ["", "gz"])
def test_a_late_byte_of_another_encoding_names_its_line(codec, path):
    texts = ["plain words"] * 30_000 + ["café"]
    content = COMPRESSORS.get(codec, bytes)(content_of(path, texts).encode("cp1252"))
    assert "encoding=" in refusal(path, content, line=len(texts) + (path.suffix == ".csv"))
    assert_lists(texts_in(path, content, encoding="cp1252"), texts)


NAMED = {
    "utf-8": WORLD,
    "UTF8": WORLD,
    "utf-8-sig": WORLD,
    "utf-16": WORLD,
    "utf-16-be": WORLD,
    "windows-1252": WESTERN,
    "cp1252": WESTERN,
    "latin-1": ["Größe"],
    "mac-roman": ["Größe"],
    "cp1250": ["Łódź", "Gdańsk"],
    "cp1251": RUSSIAN,
    "koi8-r": RUSSIAN,
    "shift_jis": JAPANESE,
    "cp932": JAPANESE,
    "gbk": ["中文的句子"],
}


@pytest.mark.parametrize("encoding", NAMED)
def test_an_encoding_by_its_python_name(encoding, path):
    assert texts_in(path, content_of(path, NAMED[encoding]).encode(encoding), encoding=encoding) == NAMED[encoding]


@pytest.mark.parametrize("encoding", ["cp1252", "cp1250", "cp1251", "shift_jis", "gbk"])
def test_no_code_page_is_guessed(encoding, path):
    assert "encoding=" in refusal(path, content_of(path, NAMED[encoding]).encode(encoding))


def test_utf8_with_a_stray_byte_names_its_line(path):
    content = content_of(path, WORLD * 10 + ["caf?", "end"]).encode().replace(b"?", b"\xe9")
    assert "encoding=" in refusal(path, content, line=41 + (path.suffix == ".csv"))


def test_a_named_encoding_is_never_replaced_by_a_guess(path):
    content = content_of(path, WESTERN).encode("cp1252")
    refusal(path, content, encoding="utf-8", line=2 + (path.suffix == ".csv"))


def test_cut_utf16(path):
    assert "UTF-16" in refusal(path, content_of(path, WORLD).encode("utf-16")[:-1])


def test_utf32_is_refused(path):
    assert "UTF-32" in refusal(path, content_of(path, WORLD).encode("utf-32"))


def test_binary_data_is_refused(path):
    refusal(path, random.Random(0).randbytes(5000))


def test_an_unknown_encoding(path):
    with pytest.raises(af.InvalidError, match="klingon"):
        load(path, content_of(path, WORLD), encoding="klingon")


def test_each_file_has_its_own_encoding_and_compression(path):
    content = content_of(path, WORLD)
    save(path, content.encode("utf-16"))
    save(path.with_stem("b"), codecs.BOM_UTF8 + content.encode())
    for extension, compress in COMPRESSORS.items():
        save(path.with_name(f"{extension}{path.suffix}.{extension}"), compress(content.encode()))
    assert af.open(path.parent)["text"].to_pylist() == WORLD * (2 + len(COMPRESSORS))


@pytest.mark.parametrize(
    ("codec", "extension"), [*((own, f".{own}") for own in COMPRESSORS), ("zst", ".zstd"), ("xz", "")]
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_compression_is_recognised_by_content(codec, extension, encoding, path):
    content = COMPRESSORS[codec](content_of(path, WORLD).encode(encoding))
    assert texts_in(path.with_name(path.name + extension), content) == WORLD


def test_a_file_that_a_browser_has_already_decompressed(path):
    assert texts_in(path.with_name(f"{path.name}.gz"), content_of(path, WORLD)) == WORLD


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_concatenated_members_are_read_whole(codec, path):
    content = content_of(path, WORLD).encode()
    # Members of 7 bytes end in the middle of lines and of characters.
    members = b"".join(COMPRESSORS[codec](content[start : start + 7]) for start in range(0, len(content), 7))
    assert texts_in(path.with_name(f"{path.name}.{codec}"), members) == WORLD


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_a_cut_stream_is_an_error(codec, path):
    content = COMPRESSORS[codec](content_of(path, [f"row {row}" for row in range(2000)]).encode())
    for end in (8, len(content) // 2, len(content) - 5, len(content) - 1):
        refusal(path.with_name(f"{path.name}.{codec}"), content[:end])


@pytest.mark.parametrize("codec", COMPRESSORS)
def test_an_empty_stream_has_no_rows_even_among_others(codec, path):
    path, compress = path.with_name(f"{path.name}.{codec}"), COMPRESSORS[codec]
    assert len(af.open(save(path, compress(b"")))) == 0
    assert texts_in(path, compress(b"") + compress(content_of(path, WORLD).encode()) + compress(b"")) == WORLD


@pytest.mark.parametrize(("codec", "place"), [("gz", -6), ("xz", -26), ("bz2", 11)])
def test_a_wrong_checksum_is_an_error(codec, place, path):
    content = bytearray(COMPRESSORS[codec](content_of(path, WORLD).encode()))
    content[place] ^= 1
    assert "damaged" in refusal(path.with_name(f"{path.name}.{codec}"), bytes(content))


def test_a_zip_archive_is_refused_as_one(path):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as members:
        members.writestr(path.name, content_of(path, WORLD))
    assert "zip" in refusal(path, archive.getvalue())

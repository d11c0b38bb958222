"""Which files a folder or a glob stands for, on a disk and in a store."""

import json

import arrowfeed as af
import pytest
from support import ids, write


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("**", [0, 1, 2, 3]), ("**/*", [0, 1, 2, 3]), ("*/**", [1, 2, 3]), ("**/train*", [1, 2, 3]), ("**/b.*", [1])],
)
def test_each_file_under_a_glob_comes_once(pattern, expected, tmp_path):
    for nth, name in enumerate(["a", "train/b", "train/train-0", "train/x/c"]):
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        write(tmp_path / "data" / f"{name}.parquet", {"id": [nth]})
    assert ids(af.open(tmp_path / "data" / pattern)) == expected


@pytest.mark.parametrize(("data", "note"), [("a.txt", "README.txt"), ("a.jsonl", "dataset_info.json")])
def test_a_note_in_the_format_of_the_data_gives_no_rows_unless_it_is_named(data, note, tmp_path):
    (tmp_path / "data").mkdir()
    for name in (data, note):
        (tmp_path / "data" / name).write_text('{"text": "a line"}\n')
    assert [len(af.open(tmp_path / "data" / name)) for name in ("", "*", note)] == [1, 2, 1]


def test_a_saved_dataset_in_a_store_must_be_whole(s3, tmp_path):
    names = [f"data-{nth}.arrow" for nth in range(2)]
    s3.put("saved/state.json", json.dumps({"_data_files": [{"filename": name} for name in names]}).encode())
    content = write(tmp_path / "a.arrows", {"id": [1]}).read_bytes()
    s3.put(f"saved/{names[0]}", content)
    with pytest.raises(af.NotFoundError, match=names[1]):
        s3.open(s3.url("saved"))
    s3.put(f"saved/{names[1]}", content)
    assert ids(s3.open(s3.url("saved"))) == [1, 1]

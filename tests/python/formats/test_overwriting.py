"""A writer replaces only its own folders, keeps who may read them, and writes no formula unasked."""

import os
import shutil
import stat

import arrowfeed as af
import pyarrow as pa
import pyarrow.dataset
import pytest
from support import ids, numbers, public_files
from text_support import csv_rows

WRITERS = ["parquet", "arrow", "jsonl", "csv", "tfrecord", "webdataset"]


def store(folder, writer="parquet", count=3, **options):
    getattr(numbers(count), f"write_{writer}")(folder, **{"max_file_size": "1MB"} | options)
    return folder


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_needs_overwrite(folder, writer):
    before = contents(folder.parent)
    with pytest.raises(af.InvalidError, match=f"{folder.name}.*overwrite=True"):
        store(folder, writer, 5)
    assert contents(folder.parent) == before
    store(folder, writer, 5, overwrite=True)
    assert len(af.open(folder)) == 5
    assert len(list(folder.rglob("[!.]*"))) == 1
    assert os.listdir(folder.parent) == [folder.name]


@pytest.mark.parametrize("later", WRITERS)
@pytest.mark.parametrize("earlier", WRITERS)
def test_a_folder_is_replaced_only_in_its_own_format(tmp_path, earlier, later):
    folder = store(tmp_path / "out", earlier)
    if earlier == later:
        assert len(af.open(store(folder, later, 5))) == 5
    else:
        assert_needs_overwrite(folder, later)


@pytest.mark.parametrize("name", ["part-{i}.parquet", "part-0000{i}.parquet"])
def test_another_tools_parts_are_kept(tmp_path, name):
    pyarrow.dataset.write_dataset(pa.table({"id": [1]}), tmp_path / "out", format="parquet", basename_template=name)
    assert_needs_overwrite(tmp_path / "out", "parquet")


CHANGES = {
    "added": lambda part: shutil.copy(part, part.with_name("part-00099.csv")),
    "hidden": lambda part: part.with_name(".notes").write_text("mine"),
    "folder": lambda part: part.with_name("more").mkdir(),
    "removed": lambda part: part.unlink(),
    "renamed": lambda part: part.rename(part.with_name("part-00099.csv")),
    "longer": lambda part: part.write_text(part.read_text() + "7\n"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_folder_that_was_changed_is_kept(tmp_path, change):
    folder = store(tmp_path / "out", "csv", 1000, max_file_size="1kB")
    CHANGES[change](folder / "part-00001.csv")
    assert_needs_overwrite(folder, "csv")


def test_an_empty_folder_and_a_moved_one_are_replaced(tmp_path):
    (tmp_path / "out").mkdir()
    moved = store(tmp_path / "out").rename(tmp_path / "moved")
    assert len(af.open(store(moved, count=5))) == 5


def test_a_file_that_arrives_during_the_write_is_kept(tmp_path):
    folder = store(tmp_path / "out")
    rows = numbers(1).map(lambda row: {"n": (folder / "notes").write_text("mine")}, schema={"n": pa.int64()})
    with pytest.raises(af.InvalidError, match="overwrite=True"):
        rows.write_parquet(folder, max_file_size="1MB")
    assert (folder / "notes").exists()


def test_a_failed_overwrite_leaves_the_folder(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes").write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(af.DataError):
        numbers(3).map(ratio="1 / id").write_csv(tmp_path / "out", max_file_size="1MB", overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("target", ["work", "work/inner", "home", "work/notes"])
def test_overwrite_spares_the_working_folder_the_home_folder_and_a_file(tmp_path, monkeypatch, target):
    for name in ("work", "work/inner", "home"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes").write_text("mine")
    monkeypatch.chdir(tmp_path / "work/inner")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    before = contents(tmp_path)
    with pytest.raises(af.InvalidError):
        store(tmp_path / target, overwrite=True)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("writer", ["parquet", "arrow", "csv", "jsonl"])
def test_other_tools_pass_over_the_seal(tmp_path, writer):
    import duckdb
    import polars

    folder = store(tmp_path / "out", writer, 3000, max_file_size="8kB")
    assert len(list(folder.glob(".*"))) == 1 < len(list(folder.glob("part-*")))
    found = [pyarrow.dataset.dataset(folder, format=writer.replace("jsonl", "json")).to_table()["id"].to_pylist()]
    scan = getattr(polars, "scan_" + {"arrow": "ipc", "jsonl": "ndjson"}.get(writer, writer))
    found += [scan(source).collect()["id"].to_list() for source in (folder, folder / "*")]
    if writer != "arrow":
        read = "read_" + writer.replace("jsonl", "json")
        for pattern in (f"*.{writer}", "*"):
            found.append([row for (row,) in duckdb.sql(f"select id from {read}('{folder}/{pattern}')").fetchall()])
    for rows in [*found, ids(af.open(folder)), ids(af.open(folder / "*"))]:
        assert sorted(rows) == list(range(3000))


def test_datasets_passes_over_the_seal(tmp_path):
    import datasets

    folder = store(tmp_path / "out", count=3000, max_file_size="8kB")
    assert list(datasets.load_dataset(str(folder), split="train", streaming=True)) == list(numbers(3000))


@pytest.fixture
def umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o666], ids=oct)
def test_a_replaced_file_keeps_its_mode(tmp_path, umask, mode):
    path = store(tmp_path / "a.parquet", max_file_size=None)
    assert mode_of(path) == 0o644
    path.chmod(mode)
    assert mode_of(store(path, max_file_size=None)) == mode


@pytest.mark.parametrize("mode", [0o700, 0o775, 0o2770], ids=oct)
def test_a_replaced_folder_keeps_its_mode(tmp_path, umask, mode):
    folder = store(tmp_path / "out")
    assert mode_of(folder) == 0o755
    folder.chmod(mode)
    assert mode_of(store(folder)) == mode


FORMULAS = [
    "=1+1",
    "=A1",
    "\t=1",
    "\r=1",
    " =SUM(A1:A2)",
    "@SUM(A1)",
    "-2+3",
    "+A1",
    '+HYPERLINK("https://example.invalid", "x")',
    '-1*LEN("x")',
    '+LEN("x")%',
    '+{1}&LEN("x")',
    "+'Sheet 1'!A1&LEN(B1)",
    "+app|'topic'!A0",
]
ORDINARY = [
    "-",
    "-5",
    "+5.5%",
    "-1e-5",
    "--help",
    "- a bullet (with a remark)",
    "- one\n- two",
    "-10 degrees",
    "+1 agreed",
    "@user hello!",
    "@ann @bob see f(x)",
    " = A heading = ",
    "a=b",
]


@pytest.mark.parametrize("text", FORMULAS)
@pytest.mark.parametrize("kind", [pa.string(), pa.string_view(), pa.dictionary(pa.int8(), pa.string())], ids=str)
def test_a_formula_is_refused_until_the_caller_chooses(tmp_path, text, kind):
    rows, path = af.from_dict({"note": pa.array(["plain", text], kind)}), tmp_path / "a.csv"
    with pytest.raises(af.InvalidError, match=r"note.*escape_formulas=True.*escape_formulas=False"):
        rows.write_csv(path)
    assert not path.exists()
    for escape, cell in [(True, f"'{text}"), (False, text)]:
        rows.write_csv(path, escape_formulas=escape)
        assert csv_rows(path.read_bytes().decode())[2] == [cell]


def test_a_column_name_may_be_a_formula_too(tmp_path):
    with pytest.raises(af.InvalidError, match="escape_formulas"):
        af.from_dict({"=1+1": [1]}).write_csv(tmp_path / "a.csv")


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_text_is_written_as_it_is(tmp_path, text):
    af.from_dict({"note": [text]}).write_csv(tmp_path / "a.csv")
    assert csv_rows((tmp_path / "a.csv").read_bytes().decode()) == [["note"], [text]]


@pytest.mark.parametrize("name", public_files("text/wikitext-2/*.txt", "text/banking77/*.csv", "text/*/*.jsonl"))
def test_public_texts_need_no_choice(data, tmp_path, name):
    af.open(data / name).write_csv(tmp_path / "a.csv")

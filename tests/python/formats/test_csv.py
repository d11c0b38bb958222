"""The layout of CSV files: separators, quotes, headers and blank rows."""

import csv
import pickle
import random

import arrowfeed as af
import pyarrow as pa
import pytest
from support import assert_lists, shuffle_order
from text_support import csv_rows, csv_text, load, refusal, save

PEOPLE = {"name": ["Ann", "Bob"], "age": [31, 4]}

LAYOUTS = {
    "plain": "name,age\nAnn,31\nBob,4\n",
    "no-last-newline": "name,age\nAnn,31\nBob,4",
    "crlf": "name,age\r\nAnn,31\r\nBob,4\r\n",
    "bare-cr": "name,age\rAnn,31\rBob,4\r",
    "mixed-line-ends": "name,age\r\nAnn,31\nBob,4\r\n",
    "semicolons": "name;age\nAnn;31\nBob;4\n",
    "tabs": "name\tage\nAnn\t31\nBob\t4\n",
    "bars": "name|age\nAnn|31\nBob|4\n",
    "excel-hint": "sep=;\r\nname;age\r\nAnn;31\r\nBob;4\r\n",
    "all-quoted": '"name","age"\n"Ann","31"\n"Bob","4"\n',
    "mark-and-quotes": '\ufeff"name","age"\n"Ann",31\n"Bob",4\n',
    "blank-rows": "\n\nname,age\n\nAnn,31\n\r\n\nBob,4\n\n\n",
    "rows-of-separators": ",\nname,age\nAnn,31\n,\nBob,4\n,\n,\n",
    "title": "People of 2024\nname,age\nAnn,31\nBob,4\n",
    "padded-titles": "People;\nAs of May;\n;\nname;age\nAnn;31\nBob;4\n",
    "quoted-title": '"People, by age"\n\nname,age\nAnn,31\nBob,4\n',
    "title-with-another-separator": "People, by age\nname;age\nAnn;31\nBob;4\n",
    "spaces-around-names": " name , age \nAnn,31\nBob,4\n",
    "spaces-around-numbers": "name,age\nAnn, 31\nBob,  4 \n",
    "trailing-columns": "name,age,,\nAnn,31,,\nBob,4,,\n",
    "surplus-empty-cells": "name,age\nAnn,31,,\nBob,4\n",
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.csv"


@pytest.mark.filterwarnings("ignore:.*title")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_file_as_people_save_it_gives_the_clean_rows(layout, path):
    assert load(path, LAYOUTS[layout]).to_pydict() == PEOPLE


def test_a_skipped_title_is_reported_since_it_may_be_the_header(path):
    content = "text,\nx,y\nz,w\n"
    with pytest.warns(UserWarning, match=r"line 2\b.*skip_rows="):
        assert load(path, content).column_names == ["x", "y"]
    assert load(path, content, skip_rows=0).to_pydict() == {"text": ["x", "z"], "column_2": ["y", "w"]}


CELLS = {
    "quoted-separator": ('a,b\n"x,y",z\n', {"a": ["x,y"], "b": ["z"]}),
    "doubled-quotes": ('a,b\n"say ""hi""",""""\n', {"a": ['say "hi"'], "b": ['"']}),
    "quoted-line-ends": ('a,b\r\n"x\ny","x\r\n\r\ny\r"\r\n', {"a": ["x\ny"], "b": ["x\r\n\r\ny\r"]}),
    "quoted-name": ('"a,\nb",c\nx,y\n', {"a,\nb": ["x"], "c": ["y"]}),
    "quote-inside-a-cell": ('a,b\n5" nail,x\ny,2" pin\n', {"a": ['5" nail', "y"], "b": ["x", '2" pin']}),
    "backslashes": ('a,b\n"C:\\",\\n\n', {"a": ["C:\\"], "b": ["\\n"]}),
    "unicode-line-ends": ("a,b\nx\u2028y,\x85\x0cz\n", {"a": ["x\u2028y"], "b": ["\x85\x0cz"]}),
    "spaces-in-text": ("a,b\n x ,y \n", {"a": [" x "], "b": ["y "]}),
    "space-after-separators": (
        'a, b, c\n1, "x, y", z\n2, "w", v\n',
        {"a": [1, 2], "b": ["x, y", "w"], "c": ["z", "v"]},
    ),
    "hash-is-no-comment": ("a,b\n#1,x\n", {"a": ["#1"], "b": ["x"]}),
    "quoted-empty-row": ('a,b\nx,y\n"",""\n', {"a": ["x", ""], "b": ["y", ""]}),
    "one-filled-cell-below": ("a,b\nx,\n,y\n", {"a": ["x", ""], "b": ["", "y"]}),
    "one-column": ("text\nfirst one\nsecond\n", {"text": ["first one", "second"]}),
    "one-quoted-column": ('text\n"a, b"\n"c; d"\n', {"text": ["a, b", "c; d"]}),
    "commas-among-semicolons": ("a;b\nx, y, z;w\nu, v;t\n", {"a": ["x, y, z", "u, v"], "b": ["w", "t"]}),
    "bars-among-commas": ("a,b\nx|y|z,w\nu|v|w,t\n", {"a": ["x|y|z", "u|v|w"], "b": ["w", "t"]}),
    "header-only": ("a,b\n", {"a": [], "b": []}),
    "unnamed": (",a,,b\n0,x,y,z\n", {"column_1": [0], "a": ["x"], "column_3": ["y"], "b": ["z"]}),
    "unnamed-last": ("a,b,\nx,y,\nx,y,z\n", {"a": ["x", "x"], "b": ["y", "y"], "column_3": ["", "z"]}),
    "repeated-names": ("a,a,A,a\nw,x,y,z\n", {"a": ["w"], "a_2": ["x"], "A": ["y"], "a_3": ["z"]}),
    "index-of-pandas": (",a\n0,x\n1,y\n", {"column_1": [0, 1], "a": ["x", "y"]}),
}


@pytest.mark.parametrize("case", CELLS)
def test_cells_and_names(case, path):
    content, columns = CELLS[case]
    assert load(path, content).to_pydict() == columns


def test_a_made_up_name_does_not_take_a_real_one(path):
    table = load(path, "a,a,a_2,,column_4\nv,w,x,y,z\n")
    assert len(set(table.column_names)) == 5
    assert [column[0].as_py() for column in table.columns] == list("vwxyz")


def test_a_tsv_prefers_tabs(tmp_path):
    assert load(tmp_path / "a.tsv", "a,b\tc\nx,y\tz\n").to_pydict() == {"a,b": ["x,y"], "c": ["z"]}


def test_a_tsv_whose_quotes_do_not_parse_has_no_quoting(tmp_path):
    table = load(tmp_path / "a.tsv", 'text\tlabel\n"Yes" he said\t1\n"open\t0\n')
    assert table.to_pydict() == {"text": ['"Yes" he said', '"open'], "label": [1, 0]}


def test_stray_quotes_do_not_join_the_rows_of_a_tsv(tmp_path):
    path, content = tmp_path / "a.tsv", 'a\tb\n"open\t1\nplain\t2\nclose"\t3\n'
    assert 'quote=""' in refusal(path, content, line=2)
    assert load(path, content, quote="")["b"].to_pylist() == [1, 2, 3]
    assert load(path, content, quote='"')["b"].to_pylist() == [3]


OPTIONS = {
    "separator": ("name:age\nAnn:31\nBob:4\n", {"separator": ":"}, PEOPLE),
    "separator-overrides": ("a,b;c\nx,y;z\n", {"separator": ";"}, {"a,b": ["x,y"], "c": ["z"]}),
    "quote": ("a,b\n'x,''y',\"z\n", {"quote": "'"}, {"a": ["x,'y"], "b": ['"z']}),
    "no-quoting": ('a,b\n"x,y"\n', {"quote": ""}, {"a": ['"x'], "b": ['y"']}),
    "no-header": ("Ann,31\nBob,4\n", {"header": False}, {"column_1": ["Ann", "Bob"], "column_2": [31, 4]}),
    "no-header-keeps-a-sparse-row": ("x,\ny,z\n", {"header": False}, {"column_1": ["x", "y"], "column_2": ["", "z"]}),
    "names": ("Ann,31\nBob,4\n", {"names": ["name", "age"]}, PEOPLE),
    "names-replace": ("a,b\nAnn,31\nBob,4\n", {"names": ["name", "age"], "header": True}, PEOPLE),
    "numbers-as-names": ("city,2024\nOslo,7\n", {"header": True}, {"city": ["Oslo"], "2024": [7]}),
    "skip-rows": ("by,me,today\nfor,you\nname,age\nAnn,31\nBob,4\n", {"skip_rows": 2}, PEOPLE),
}


@pytest.mark.parametrize("case", OPTIONS)
def test_options(case, path):
    content, options, columns = OPTIONS[case]
    assert load(path, content, **options).to_pydict() == columns


@pytest.mark.parametrize("case", OPTIONS)
def test_options_survive_pickling(case, path):
    content, options, columns = OPTIONS[case]
    dataset = af.open(save(path, content), **options)
    assert pickle.loads(pickle.dumps(dataset)).to_arrow().to_pydict() == columns


@pytest.mark.parametrize("name", ["a.csv", "a.CSV", "a.tsv", "a.tab", "a.psv"])
def test_extensions(name, tmp_path):
    assert load(tmp_path / name, LAYOUTS["bars" if name == "a.psv" else "tabs"]).to_pydict() == PEOPLE


@pytest.mark.parametrize("name", ["a.txt", "a.dat", "export"])
def test_format_overrides_the_extension(name, tmp_path):
    assert load(tmp_path / name, LAYOUTS["plain"], format="csv").to_pydict() == PEOPLE


BAD = {
    "short-row": ("a,b,c\nx,y,z\nx,y\nx,y,z\n", 3, ""),
    "long-row": ("a,b\nx,y\nx,y\nx,y,z\nx,y\n", 4, ""),
    "cut-last-row": ("a,b,c\nx,y,z\nx,y,z\nx", 4, ""),
    "after-quoted-newlines": ('a,b\n"x\n\ny",z\n\nx,y,z\nx,y\n', 6, ""),
    "after-a-title": ("Title\r\n\r\na,b\r\nx,y\r\nx,y\r\nx,y,z\r\n", 6, ""),
    "after-bare-cr": ("a,b\rx,y\rx,y\rx,y,z\r", 4, ""),
    "after-a-hint": ("sep=;\na;b\nx;y\nx;y;z\n", 4, ""),
    "unclosed-quote": ('a,b\nx,y\nx,"y\nx,y\n', 3, 'quote=""'),
    "text-after-a-quote": ('a,b\nx,y\n"x" y,z\n', 3, 'quote=""'),
}


@pytest.mark.parametrize("case", BAD)
@pytest.mark.filterwarnings("ignore:.*title")
def test_a_bad_row_names_its_line(case, path):
    content, line, remedy = BAD[case]
    assert remedy in refusal(path, content, line=line)


def test_skipped_rows_count_as_lines(path):
    refusal(path, "one\ntwo\na,b\nx,y\nx,y,z\n", skip_rows=2, line=5)


@pytest.mark.parametrize("content", ["Ann,31\nBob,4\n", "1.5,2\n3,4\n", "2024-01-31,x\n2024-02-01,y\n"])
def test_a_first_row_of_data_is_not_taken_for_names(content, path):
    assert "header=" in refusal(path, content)


@pytest.mark.parametrize("names", [["a"], ["a", "b", "c"], ["a", "a"]], ids=str)
def test_names_that_do_not_fit(names, path):
    with pytest.raises(af.Error, match="name"):
        load(path, "x,y\nx,y\n", names=names)


def test_the_limit_on_columns(path):
    def content(count):
        return csv_text([[f"c{index}" for index in range(count)], range(count)])

    assert af.open(save(path, content(10_000))).select("c9999")[0] == {"c9999": 9999}
    assert "10000" in refusal(path, content(10_001)).replace(",", "")


WRONG_OPTIONS = [
    {"separator": ""},
    {"separator": "::"},
    {"separator": "\n"},
    {"separator": '"'},
    {"quote": "''"},
    {"escape": "ab"},
    {"escape": "\n"},
    {"escape": ";", "separator": ";"},
    {"decimal": ";"},
    {"skip_rows": -1},
    {"field": "data"},
]


@pytest.mark.parametrize("options", WRONG_OPTIONS, ids=str)
def test_a_wrong_option_is_named(options, path):
    with pytest.raises(af.InvalidError) as raised:
        load(path, LAYOUTS["plain"], **options)
    assert next(iter(options)) in str(raised.value).replace(str(path), "")


def test_csv_options_do_not_apply_to_parquet(tmp_path):
    af.from_dict(PEOPLE).write_parquet(tmp_path / "a.parquet")
    with pytest.raises(af.InvalidError, match="separator"):
        af.open(tmp_path / "a.parquet", separator=";")


def test_files_match_by_name_and_share_their_types(tmp_path):
    save(tmp_path / "a.csv", "id,score,code,note\n1,5,7,\n")
    save(tmp_path / "b.csv", "id,score\n")
    save(tmp_path / "c.csv", "")
    save(tmp_path / "d.csv", "code;id;score;note;new\n007;2;5.7;9;x\n")
    table = af.open(tmp_path).to_arrow()
    assert table.to_pylist() == [
        {"id": 1, "score": 5, "code": "7", "note": None, "new": None},
        {"id": 2, "score": 5.7, "code": "007", "note": 9, "new": "x"},
    ]
    assert table.schema.types == [pa.int64(), pa.float64(), pa.string(), pa.int64(), pa.string()]


def test_the_bad_file_of_a_folder_is_named(tmp_path):
    save(tmp_path / "a.csv", "a,b\nx,y\n" + "x,y\n" * 9)
    save(tmp_path / "b.csv", "a,b\nx,y\nx,y,z\nx,y\n")
    with pytest.raises(af.DataError, match=r"b\.csv.*line 3\b"):
        af.open(tmp_path)


def test_format_chooses_among_the_files_of_a_folder(tmp_path):
    save(tmp_path / "people.csv", LAYOUTS["plain"])
    af.from_dict({"id": [1]}).write_parquet(tmp_path / "rows.parquet")
    with pytest.raises(af.InvalidError, match="format="):
        af.open(tmp_path)
    assert af.open(tmp_path, format="csv").to_arrow().to_pydict() == PEOPLE


PIECES = [*',;\t|"\n\r ', '""', "\r\n", "\\", "'", "word", "é", "中文", "𝄞", "\u2028", "NA", "1", "#"]


@pytest.mark.parametrize("seed", range(40))
def test_random_files_read_as_the_csv_module_reads_them(seed, path):
    rng = random.Random(seed)
    names = ["id", "value", *(f"text {index}" for index in range(rng.randint(1, 4)))]

    def text():
        return "".join(rng.choices(PIECES, k=rng.randrange(6)))

    rows = [
        [
            rng.randint(-(2**63), 2**63 - 1),
            rng.uniform(-1, 1) * 10 ** rng.randint(-30, 30),
            *(text() for _ in names[2:]),
        ]
        for _ in range(rng.randint(1, 200))
    ]
    rows.append([0, 0.5, *("word" for _ in names[2:])])
    delimiter = rng.choice(",;\t|")
    content = csv_text([names, *rows], delimiter=delimiter, quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    dataset = af.open(save(path, content.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))))

    cells = csv_rows(content, delimiter=delimiter)[1:]
    expected = [dict(zip(names, [int(row[0]), float(row[1]), *row[2:]], strict=True)) for row in cells]
    assert_lists(list(dataset), expected)
    assert_lists(list(dataset.shuffle(seed)), [expected[row] for row in shuffle_order(len(expected), seed)])


def test_addresses_and_sparse_columns_are_not_taken_for_something_else(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("ip;n\n192.168.100.200;1\n")
    assert list(af.open(path)) == [{"ip": "192.168.100.200", "n": 1}]
    path.write_text("name,\nann,\nbob,x\ncy,\n")
    assert af.open(path)["name"].to_pylist() == ["ann", "bob", "cy"]
    path.write_text("prompt\nHello, world\nYes, please\n")
    with pytest.raises(af.DataError, match="one column of text"):
        af.open(path)
    path.write_text("x\n1e60\n")
    with pytest.raises(af.DataError, match="1e60"):
        af.open(path, types={"x": pa.float32()})

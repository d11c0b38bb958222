"""The `arrowfeed` command, run as a user runs it."""

import gzip
import json
import os
import signal
import subprocess
import sys

import arrowfeed as af
import pyarrow.parquet as pq
import pytest
from support import HANG, entries, linux_only, read, wait_for_file, write
from text_support import csv_rows, save
from tokenizers import Tokenizer, models, pre_tokenizers, processors

PROGRAM = [sys.executable, "-m", "arrowfeed"]
COMMANDS = ["info", "head", "sql", "convert", "tokenize", "index", "bench", "cache"]
ROWS = [{"id": row, "lang": "en" if row % 3 else "de", "text": "a b " * (row % 4) + "c"} for row in range(100)]


@pytest.fixture(autouse=True)
def documents(tmp_path, monkeypatch):
    """Each test runs in a folder that holds the rows as docs.jsonl."""
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "docs.jsonl", "".join(json.dumps(row) + "\n" for row in ROWS))


def call(*arguments, code=0):
    done = subprocess.run([*PROGRAM, *map(str, arguments)], capture_output=True, timeout=HANG)
    output, errors = done.stdout.decode(), done.stderr.decode()
    assert done.returncode == code, errors
    assert "Traceback" not in errors
    return output, errors


def output_of(*arguments):
    """The output of a command that must succeed, and draw no progress bar into a pipe."""
    output, errors = call(*arguments)
    assert "\r" not in errors
    return output


def json_of(*arguments):
    return json.loads(output_of(*arguments, "--json"))


def rows_of(*arguments):
    return [json.loads(line) for line in output_of(*arguments, "--json").splitlines()]


def failure(*arguments, code=1):
    output, errors = call(*arguments, code=code)
    assert output == ""
    assert errors.startswith("error: ")
    return errors


def test_help_and_version():
    overview = output_of("--help")
    assert all(command in overview for command in COMMANDS)
    assert "__main__" not in overview
    assert output_of("--version").split() == ["arrowfeed", af.__version__]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_of_a_command(command):
    assert f"arrowfeed {command}" in output_of(command, "--help")


@pytest.mark.parametrize(
    "line",
    ["dance", "head", "head docs.jsonl --colour", "head docs.jsonl -n many", "convert docs.jsonl", "sql 1 --to csv"],
)
def test_wrong_usage_exits_with_2(line):
    assert "--help" in failure(*line.split(), code=2)


def test_no_command_shows_the_usage():
    assert "Usage" in call(code=2)[1]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["info", "absent.csv"], "absent.csv"),
        (["head", "docs.jsonl", "--columns", "id,txet"], "txet"),
        (["sql", "select txet from data", "docs.jsonl"], "txet"),
        (["convert", "docs.jsonl", "-o", "out.xlsx"], "--to"),
        (["tokenize", "docs.jsonl", "--tokenizer", "./absent.json", "-o", "out.arrow"], "absent.json"),
    ],
    ids=str,
)
def test_a_failure_exits_with_1(arguments, named):
    assert named in failure(*arguments)
    assert os.listdir() == ["docs.jsonl"]


@pytest.mark.parametrize(
    ("name", "content", "flag"),
    [
        ("a.csv", "a;b\nx;1,234\n", "--decimal"),
        ("a.csv", "a,b\nx,01/02/2024\n", "--day-first"),
        ("a.csv", "1,2\n3,4\n", "--no-header"),
        ("a.csv", 'a,b\nx,"y\n', "--quote"),
        ("a.csv", "a,b\né,".encode() + b"\xe9\n", "--encoding"),
        ("a.jsonl", '{"a":1}\n{"a":"x"}\n', "--type a=string"),
    ],
    ids=str,
)
def test_a_remedy_is_given_as_a_flag(name, content, flag, tmp_path):
    assert flag in failure("head", save(tmp_path / name, content))


def test_info():
    report = json_of("info", "docs.jsonl")
    assert (report["rows"], [column["name"] for column in report["columns"]]) == (100, ["id", "lang", "text"])
    assert report["columns"][0]["type"].lower() == "int64"
    assert report["bytes"] > 0
    assert "docs.jsonl" in str(report["source"])
    text = output_of("info", "docs.jsonl", "docs.jsonl")
    assert all(word in text for word in ("200", "id", "lang", "text"))


def test_head():
    assert rows_of("head", "docs.jsonl") == ROWS[:10]
    assert rows_of("head", "docs.jsonl", "-n", 1000) == ROWS
    cells = csv_rows(output_of("head", "docs.jsonl", "-n", 2, "--columns", "lang,id", "--csv"))
    assert cells == [["lang", "id"], ["de", "0"], ["en", "1"]]
    table = output_of("head", "docs.jsonl", "-n", 3)
    assert "a b a b c" in table
    assert "a b a b a b c" not in table


def test_a_table_does_not_pass_control_characters_to_the_terminal(tmp_path):
    save(tmp_path / "a.jsonl", json.dumps({"name\x1b[2J": "red\x1b[31m\x07"}))
    for command in ("head", "info"):
        output = output_of(command, "a.jsonl")
        assert "name" in output
        assert not {"\x1b", "\x07"} & set(output)


READING = {
    "format": ("a:b\n'x:y':1\n", "--format csv --separator : --quote '", {"a": "x:y", "b": 1}),
    "names": ("skip,me,now\nx,1\n", "--skip-rows 1 --no-header --names a,b", {"a": "x", "b": 1}),
    "header": ("a,2024\nx,1\n", "--header", {"a": "x", "2024": 1}),
    "european": ("a;b\n1,234;01/02/2024\n", "--decimal , --day-first", {"a": 1.234, "b": "2024-02-01"}),
    "american": ("a;b\n1,234;01/02/2024\n", "--decimal . --month-first", {"a": 1234, "b": "2024-01-02"}),
    "nulls": ("a,b,c\n?,-,NA\n", "--null-value ? --null-value -", {"a": None, "b": None, "c": "NA"}),
    "types": ("a,b\n1,007\n", "--type a=string --type b=int64", {"a": "1", "b": 7}),
    "encoding": ("a,b\nx,да\n".encode("cp1251"), "--encoding cp1251", {"a": "x", "b": "да"}),
    "field": ('{"data": [{"a": 1}]}', "--format json --field data", {"a": 1}),
    "tab": ("a,b\tc\nx,y\t1\n", r"--separator \t", {"a,b": "x,y", "c": 1}),
}


@pytest.mark.parametrize("case", READING)
def test_reading_flags(case, tmp_path):
    content, flags, row = READING[case]
    assert rows_of("head", save(tmp_path / "a.csv", content), *flags.split()) == [row]


def test_a_warning_goes_to_standard_error(tmp_path):
    output, errors = call("--json", "head", save(tmp_path / "a.csv", "a,b\nx,café\ny\n"), "--on-error", "skip")
    assert json.loads(output) == {"a": "x", "b": "café"}
    assert "1 bad line" in errors
    assert "_console.py" not in errors


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("a.jsonl", '{"a": 1, "b": 1}\n{"a": "x", "b": "x"}\n', "--type a=string --type b=string to"),
        ("a.jsonl", '{"a": 1}\n{"a"\n', "--on-error skip"),
        ("a.csv", 'a,b\n"\\"x\\" y",1\n', "--escape '\\'"),
    ],
)
def test_advice_for_dirty_files_is_in_flags(name, content, advice, tmp_path):
    assert advice in call("head", save(tmp_path / name, content), code=1)[1]


def test_a_split_with_escapes_and_its_file(tmp_path):
    save(tmp_path / "data/train.csv", 'a,b\n"say \\"hi\\"",1\n')
    save(tmp_path / "data/test.csv", "a,b\nx,2\n")
    flags = ["--split", "train", "--escape", "\\", "--columns", "a", "--file-column", "file"]
    assert json.loads(output_of("--json", "head", "data", *flags)) == {"a": 'say "hi"', "file": "data/train.csv"}


@pytest.mark.parametrize("command", [["head"], ["sql", "select * from data"]], ids=["head", "sql"])
def test_escape_formulas(command, tmp_path):
    save(tmp_path / "a.csv", "a,b\n=1+1,-2\n")
    assert "--escape-formulas" in call(*command, "a.csv", "--csv", code=1)[1]
    assert csv_rows(output_of(*command, "a.csv", "--csv", "--escape-formulas=false"))[1] == ["=1+1", "-2"]
    assert csv_rows(output_of(*command, "a.csv", "--csv", "--escape-formulas"))[1] == ["'=1+1", "-2"]


def test_sql_over_named_tables(tmp_path):
    write(tmp_path / "names.parquet", {"lang": ["de", "en"], "name": ["German", "English"]})
    query = "select name, count(*) as n from docs join names using (lang) group by name order by name"
    rows = rows_of("sql", query, "docs=docs.jsonl", "names=names.parquet")
    assert rows == [{"name": "English", "n": 66}, {"name": "German", "n": 34}]
    assert rows_of("sql", "select 1 + 1 as two") == [{"two": 2}]


def test_a_path_with_a_key_is_not_a_table_name(tmp_path):
    save(tmp_path / "tree/year=2024/a.csv", "a\nx\n")
    assert rows_of("sql", "select * from data", "tree/year=2024") == [{"a": "x"}]
    save(tmp_path / "lang=en/a.csv", "a\nx\n")
    assert rows_of("sql", "select a from data", "lang=en/*.csv") == [{"a": "x"}]


def test_only_the_table_view_of_a_query_is_cut_short():
    query = ["sql", "select id + 7000 as n from data", "docs.jsonl"]
    table = output_of(*query)
    assert "7039" in table
    assert "7040" not in table
    assert len(rows_of(*query)) == 100
    assert len(csv_rows(output_of(*query, "--csv"))) == 101
    assert rows_of(*query, "-n", 1) == [{"n": 7000}]


def test_sql_into_a_file():
    output_of("sql", "select * from data where id >= 50", "docs.jsonl", "-o", "out.parquet")
    assert pq.read_table("out.parquet").to_pylist() == ROWS[50:]


@pytest.mark.parametrize("name", ["out.parquet", "out.arrow"])
def test_convert(name, tmp_path):
    assert json_of("convert", "docs.jsonl", "-o", name) == {"output": name, "rows": 100}
    assert read(tmp_path / name).to_pylist() == ROWS


def test_convert_filters_on_a_column_that_it_drops(tmp_path):
    report = json_of("convert", "docs.jsonl", "-o", "out.tsv.gz", "--where", "id < 2", "--columns", "text,lang")
    assert report["rows"] == 2
    text = gzip.decompress((tmp_path / "out.tsv.gz").read_bytes()).decode()
    assert csv_rows(text, delimiter="\t") == [["text", "lang"], ["c", "de"], ["a b c", "en"]]


def test_convert_refuses_a_formula_until_it_is_told_what_to_do(tmp_path):
    save(tmp_path / "a.csv", "a\n=1+1\n")
    assert "--escape-formulas" in failure("convert", "a.csv", "-o", "b.csv")
    assert not (tmp_path / "b.csv").exists()
    for flag, cell in [("--escape-formulas", "'=1+1"), ("--escape-formulas=false", "=1+1")]:
        output_of("convert", flag, "a.csv", "-o", "b.csv")
        assert csv_rows((tmp_path / "b.csv").read_text()) == [["a"], [cell]]


def test_convert_replaces_a_foreign_folder_only_with_overwrite(tmp_path):
    theirs = save(tmp_path / "out/part-0.csv", "a\n1\n")
    command = ["convert", "docs.jsonl", "-o", "out", "--to", "csv", "--max-file-size", "1MB"]
    assert "--overwrite" in failure(*command)
    assert theirs.exists()
    output_of(*command, "--overwrite")
    assert af.open("out").to_arrow().to_pylist() == ROWS


def test_convert_into_parts(tmp_path):
    output_of("convert", "docs.jsonl", "-o", "out", "--to", "json", "--max-file-size", "1kB")
    parts = sorted(tmp_path.glob("out/[!.]*"))
    assert len(parts) > 2
    assert [json.loads(line) for part in parts for line in part.read_text().splitlines()] == ROWS


def test_convert_with_a_codec():
    output_of("convert", "docs.jsonl", "-o", "out.parquet", "--compression", "zstd")
    assert pq.read_metadata("out.parquet").row_group(0).column(0).compression == "ZSTD"


def test_tokenize(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 2, "c": 3, "<s>": 4, "<e>": 5}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 4)])
    tokenizer.save("tokenizer.json")
    command = ["tokenize", "docs.jsonl", "--tokenizer", "tokenizer.json", "-o", "out.arrow"]

    expected = [tokenizer.encode(row["text"]).ids for row in ROWS]
    assert json_of(*command) == {"output": "out.arrow", "rows": 100, "tokens": sum(map(len, expected))}
    assert read(tmp_path / "out.arrow").to_pydict() == {"input_ids": expected}

    output_of(*command, "--no-special-tokens", "--append", "<e>", "--keep", "id")
    kept = {"id": list(range(100)), "input_ids": [[*ids[1:], 5] for ids in expected]}
    assert read(tmp_path / "out.arrow").to_pydict() == kept

    output_of(*command, "--column", "lang", "--max-length", 1, "--no-special-tokens")
    assert read(tmp_path / "out.arrow").to_pydict() == {"input_ids": [[0]] * 100}


def test_bench():
    report = json_of("bench", "docs.jsonl", "--seconds", 0.1, "--batch-size", 8, "--threads", 1, "--columns", "id")
    for order in ("sequential", "shuffled"):
        assert report[order].keys() >= {"rows_per_second", "bytes_per_second", "first_batch_seconds"}
        assert report[order]["bytes_per_second"] >= 8 * report[order]["rows_per_second"] * 0.99 > 0


def test_index_fills_the_cache_and_clear_empties_it(tmp_path, cache):
    assert json_of("cache", "list")["entries"] == []
    write(tmp_path / "a.parquet", {"text": [f"{row:01000}" for row in range(20_000)]})
    assert json_of("index", "a.parquet")["rows"] == 20_000
    assert "already there" in af.open("a.parquet").shuffle(0).explain()

    listing = json_of("cache", "list")
    assert listing["folder"].startswith(str(cache))
    assert sorted(entry["name"] for entry in listing["entries"]) == entries(cache)
    assert listing["bytes"] == sum(entry["bytes"] for entry in listing["entries"]) > 20_000_000

    save(cache / "notes.txt", "mine")
    assert json_of("cache", "clear") == {"removed": len(listing["entries"]), "bytes": listing["bytes"], "in_use": 0}
    assert entries(cache) == []
    assert (cache / "notes.txt").read_text() == "mine"


def test_clear_leaves_what_is_in_use(cache):
    held = af.open("docs.jsonl").map(next="id + 1").cache()
    assert held[0]["next"] == 1
    assert json_of("cache", "clear")["in_use"] == len(entries(cache)) > 0
    assert held["next"].to_pylist() == list(range(1, 101))


@pytest.mark.parametrize("style", ["--csv", "--json"])
def test_a_closed_pipe_is_not_an_error(style, tmp_path):
    write(tmp_path / "a.arrow", {"id": range(300_000)})
    command = [*PROGRAM, "head", "a.arrow", "-n", "300000", style]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"id" in process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait(HANG)) == (b"", 0)


@linux_only
def test_output_that_cannot_be_written_is_an_error():
    with open("/dev/full", "wb") as full:
        done = subprocess.run([*PROGRAM, "head", "docs.jsonl"], stdout=full, stderr=subprocess.PIPE, timeout=HANG)
    assert (done.returncode, done.stderr[:7]) == (1, b"error: ")


@linux_only
def test_ctrl_c_exits_with_130(tmp_path, cache):
    command = [*PROGRAM, "bench", "a.csv", "--seconds", "600"]
    # The cache appears once the command is at work on the file, and so has its handler in place.
    save(tmp_path / "a.csv", "id,text\n" + f"1,{'x' * 1000}\n" * 5000)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            wait_for_file(cache / "entries", process)
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=HANG)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert b"Traceback" not in errors

"""Writing to S3: the bytes are those of a local write, and a failure leaves nothing that reads as data."""

import subprocess
import sys

import arrowfeed as af
import numpy as np
import pytest
from storage_support import Answer, refusal
from support import HANG, ids, numbers

WRITERS = {
    "parquet": "parquet",
    "arrow": "arrow",
    "jsonl": "jsonl.gz",
    "csv": "csv",
    "tfrecord": "tfrecord",
    "webdataset": "tar",
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_file_and_a_folder_are_as_on_a_disk(s3, tmp_path, writer):
    rows = af.from_dict({"id": np.arange(300), "text": [f"{n} " * 100 for n in range(300)]})
    write = getattr(rows, f"write_{writer}")
    for name, options in ((f"a b.{WRITERS[writer]}", {}), ("parts", {"max_file_size": 60_000})):
        write(tmp_path / name, **options)
        write(s3.url(name), storage_options=s3.options, **options)
        assert s3.open(s3.url(name)).to_arrow() == af.open(tmp_path / name).to_arrow()
    files = {path.relative_to(tmp_path).as_posix(): path.read_bytes() for path in tmp_path.rglob("[!.]*.*")}
    assert {key: s3.get(key) for key in s3.keys()} == files  # noqa: SIM118


def is_part(request):
    return "partNumber" in request.query


def test_a_large_file_goes_in_parts_which_are_retried(s3, tmp_path):
    rows = numbers(2_200_000)
    s3.fail(refusal(503, "SlowDown"), when=is_part)
    s3.fail(Answer(0, {}), when=is_part)
    rows.write_arrow(s3.url("large.arrow"), storage_options=s3.options)
    rows.write_arrow(tmp_path / "large.arrow")
    assert s3.get("large.arrow") == (tmp_path / "large.arrow").read_bytes()
    assert sorted(own.status for own in s3.requests if is_part(own)) == [0, 200, 200, 200, 503]


def test_a_failed_upload_leaves_the_old_file_and_no_parts(s3):
    s3.put("large.arrow", b"old")
    s3.fail(refusal(503), times=None, when=lambda own: own.query.get("partNumber") == "2")
    with pytest.raises(af.StorageError, match=r"large\.arrow.*503"):
        numbers(1_100_000).write_arrow(s3.url("large.arrow"), storage_options=s3.options | {"retries": 1})
    assert s3.get("large.arrow") == b"old"
    assert "Uploads" not in s3.client.list_multipart_uploads(Bucket=s3.bucket)


@pytest.mark.parametrize("size", [None, 100_000])
def test_a_bad_row_leaves_nothing(s3, size):
    rows = numbers(100_000).map(ratio="1 / (99999 - id)")
    with pytest.raises(af.Error, match="zero"):
        rows.write_arrow(s3.url("out"), max_file_size=size, storage_options=s3.options)
    assert s3.keys() == []


def test_a_failed_folder_stays_unfinished_if_a_stranger_came_into_it(s3):
    def bring_a_stranger(request):
        if "part-" in request.key:
            s3.put("out/notes.txt", b"a log")

    s3.fail(refusal(503), when=bring_a_stranger)
    with pytest.raises(af.Error, match="zero"):
        numbers(100_000).map(ratio="1 / (99999 - id)").write_arrow(
            s3.url("out"), max_file_size=100_000, storage_options=s3.options
        )
    assert "out/notes.txt" in s3.keys()  # noqa: SIM118
    with pytest.raises(af.DataError, match="has not finished"):
        s3.open(s3.url("out/*.arrow"))


def write_parts(s3, key, rows=30_000):
    numbers(rows).write_arrow(s3.url(key), max_file_size=100_000, storage_options=s3.options | {"retries": 0})


def test_a_folder_that_was_left_unfinished_is_refused_and_can_be_written_again(s3):
    write_parts(s3, "runs/good")
    s3.fail(refusal(503), times=None, when=lambda _: any("bad/part-00001" in own.key for own in s3.requests))
    with pytest.raises(af.StorageError, match="503"):
        write_parts(s3, "runs/bad")
    s3.faults.clear()
    for key in ("runs", "runs/bad", "runs/bad/*.arrow", "runs/*/part-*"):
        with pytest.raises(af.DataError, match=r"runs/bad.*has not finished"):
            s3.open(s3.url(key))
    assert len(s3.open(s3.url("**/good/*.arrow"))) == 30_000
    write_parts(s3, "runs/bad", rows=5)
    assert ids(s3.open(s3.url("runs/bad"))) == list(range(5))


def test_a_folder_replaces_nothing(s3):
    s3.put("out/", b"")
    write_parts(s3, "out")
    s3.put("file", b"old")
    before = s3.keys()
    for key in ("out", "file"):
        with pytest.raises(af.InvalidError, match="name a new folder"):
            write_parts(s3, key, rows=5)
    assert s3.keys() == before


def test_overwrite_replaces_a_folder_even_while_it_is_read(s3):
    s3.put("outer/kept", b"old")
    s3.put("out/nested/notes.md", b"old")
    options = {"max_file_size": "1MB", "overwrite": True, "storage_options": s3.options}
    numbers(10).write_csv(s3.url("out"), **options)
    for left in (9, 8, 7):
        s3.open(s3.url("out")).limit(left).write_parquet(s3.url("out"), **options)
        assert ids(s3.open(s3.url("out"))) == list(range(left))
        part, kept = s3.keys()
        assert part.endswith(".parquet") and kept == "outer/kept"


def test_a_failed_overwrite_leaves_the_earlier_folder(s3):
    write_parts(s3, "out")
    before, failing = s3.keys(), numbers(30_000).map(ratio="1 / (id - 29999)")
    with pytest.raises(af.DataError):
        failing.write_arrow(s3.url("out"), max_file_size="50kB", overwrite=True, storage_options=s3.options)
    assert s3.keys() == before
    assert len(s3.open(s3.url("out"))) == 30_000


def test_overwrite_never_empties_a_bucket(s3):
    s3.put("kept", b"old")
    with pytest.raises(af.InvalidError):
        numbers(3).write_csv(s3.url(), max_file_size="1MB", overwrite=True, storage_options=s3.options)
    assert s3.keys() == ["kept"]


def test_a_wrong_destination_shows_before_any_row_is_computed(s3):
    rows = numbers(10).map(ratio="1 / id")
    for url, message in [
        ("s3://absent/x.csv", "NoSuchBucket"),
        (s3.url(), "whole bucket"),
        (f"{s3.endpoint}/x.csv", "can be written to"),
    ]:
        with pytest.raises(af.Error, match=message):
            rows.write_csv(url, storage_options=s3.options)


def test_a_file_is_written_without_the_right_to_list(s3):
    s3.fail(refusal(403, "AccessDenied"), times=None, when=lambda own: own.method != "PUT")
    numbers(2).write_csv(s3.url("x.csv"), storage_options=s3.options)
    assert s3.get("x.csv") == b"id\n0\n1\n"


def test_the_command_line(s3):
    source = s3.put("x.csv", b"id\n0\n1\n")
    options = [f"--storage-option={name}={value}" for name, value in s3.options.items()]
    command = [sys.executable, "-m", "arrowfeed", "convert", source, "--output", s3.url("x.jsonl"), *options]
    subprocess.run(command, check=True, timeout=HANG)
    assert s3.get("x.jsonl") == b'{"id":0}\n{"id":1}\n'

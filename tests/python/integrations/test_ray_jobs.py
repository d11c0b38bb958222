"""Writers and caches on Ray give what they give here, whatever happens to the workers."""

import importlib
import json
import pickle
import shutil
import sys
import uuid

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray
from language_support import from_hub
from ray_functions import die, die_once, doubled, fail, take_log, wait_to_be_killed
from ray_support import killing_the_node_in
from storage_support import refusal
from support import assert_rows, run

pytestmark = pytest.mark.usefixtures("ray_cluster")

ROWS = 1000


@pytest.fixture
def corpus(tmp_path):
    rng = np.random.default_rng(0)
    table = pa.table(
        {
            "id": np.arange(ROWS),
            "text": [f"document {n} " * int(rng.integers(1, 9)) for n in range(ROWS)],
            "lang": pa.array(rng.choice(["en", "de", "fr"], ROWS)).dictionary_encode(),
            "input_ids": [list(range(n % 23)) for n in range(ROWS)],
        }
    )
    (tmp_path / "corpus").mkdir()
    for nth in range(4):
        pq.write_table(table.slice(nth * 250, 250), tmp_path / "corpus" / f"{nth}.parquet", row_group_size=60)
    return af.open(tmp_path / "corpus")


def assert_written(path, dataset):
    """pyarrow reads the parts in the order of the manifest, which lists all of the folder."""
    manifest = json.loads((path / "_manifest.json").read_text())
    names = [file["name"] for file in manifest["files"]]
    assert sorted(own.name for own in path.glob("[!.]*")) == ["_manifest.json", *names]
    parts = [pq.read_table(path / name) for name in names]
    sizes = [(len(part), (path / name).stat().st_size) for part, name in zip(parts, names, strict=True)]
    assert sizes == [(file["rows"], file["bytes"]) for file in manifest["files"]]
    expected = dataset.to_arrow()
    assert manifest["rows"] == len(expected)
    assert pa.concat_tables(parts).to_pylist() == expected.to_pylist()
    assert_rows(af.open(path).to_arrow(), expected)
    assert not list(path.parent.glob(".*"))


PIPELINES = {
    "plain": lambda rows: rows,
    "no rows": lambda rows: rows.filter("id < 0").shuffle(1),
    "one row": lambda rows: rows.limit(1).shuffle(1),
    "filtered": lambda rows: rows.filter("lang = 'en'").map(n="length(text)").filter("n > 30"),
    "shuffled": lambda rows: rows.filter("id % 3 > 0").map(upper="upper(text)").shuffle(5).drop("text"),
    "views": lambda rows: rows.cast(text=pa.string_view()).shuffle(5),
    "draws": lambda rows: rows.map(a=af.random.uniform(0, 1)).shuffle(2).map(b=af.random.normal()),
    "shuffled twice": lambda rows: rows.shuffle(1).repeat(2).map(a=af.random.uniform(0, 1)).shuffle(2),
    "window": lambda rows: rows.shuffle(3, window="4kB"),
    "limit": lambda rows: rows.filter("id > 99").shuffle(3).limit(333),
    "packed": lambda rows: rows.filter("id > 9").select("input_ids").shuffle(4).pack(16),
    "fitted": lambda rows: rows.select("input_ids").pack(32, mode="fit").shuffle(4),
    "mixed": lambda rows: af.mix([rows.filter("id < 99").shuffle(1), rows.skip(500).cache()], [1, 2], rows=700),
    "sampled": lambda rows: rows.split([0.7, 0.3], stratify="lang")[0].sample(200, weights="id"),
    "query": lambda rows: rows.explode("input_ids").filter("input_ids > 15").sort("input_ids").shuffle(1),
    "flat_map": lambda rows: rows.flat_map(lambda row: [{"n": row["id"]}] * (row["id"] % 3), inputs=["id"]),
}


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_the_output_is_the_local_one_row_for_row(corpus, tmp_path, pipeline):
    dataset = PIPELINES[pipeline](corpus)
    dataset.write_parquet(tmp_path / "out", engine="ray")
    assert_written(tmp_path / "out", dataset)


def test_a_corpus_is_tokenised_and_packed(corpus, tmp_path):
    gpt2 = from_hub("openai-community/gpt2")
    ids = af.text.tokenize("text", gpt2, append="<|endoftext|>")
    dataset = corpus.filter("lang != 'fr'").map(input_ids=ids).select("input_ids").shuffle(0).pack(64)
    dataset.write_parquet(tmp_path / "out", engine="ray")
    assert_written(tmp_path / "out", dataset)


@pytest.mark.parametrize("writer", ["arrow", "jsonl", "csv", "tfrecord", "webdataset"])
def test_every_writer_gives_the_rows_of_its_local_folder(corpus, tmp_path, writer):
    write = getattr(corpus.select("id", "text").shuffle(1), f"write_{writer}")
    write(tmp_path / "here", max_file_size="1GB")
    write(tmp_path / "there", engine="ray")
    assert af.open(tmp_path / "there").to_arrow() == af.open(tmp_path / "here").to_arrow()


def test_batches_are_padded_as_here(corpus, tmp_path):
    dataset = corpus.select("input_ids").shuffle(1).batch(7, pad={"input_ids": -1}, drop_last=True)
    dataset.write_parquet(tmp_path / "here.parquet")
    dataset.write_parquet(tmp_path / "there", engine="ray")
    assert pq.read_table(tmp_path / "there").to_pylist() == pq.read_table(tmp_path / "here.parquet").to_pylist()


def test_files_keep_to_their_size_and_an_earlier_output_is_replaced(corpus, tmp_path):
    corpus.write_parquet(tmp_path / "out", engine="ray")
    dataset = corpus.shuffle(1)
    with pytest.raises(af.InvalidError, match="overwrite=True"):
        dataset.write_jsonl(tmp_path / "out", engine="ray")
    dataset.write_jsonl(tmp_path / "out", max_file_size=4000, overwrite=True, engine="ray")
    parts = sorted((tmp_path / "out").glob("part-*"))
    assert len(parts) > 30 and all(part.suffix == ".jsonl" and part.stat().st_size <= 4000 for part in parts)
    assert af.open(tmp_path / "out")["id"] == dataset["id"]
    corpus.write_jsonl(tmp_path / "out", max_file_size="1GB")
    assert [part.name for part in tmp_path.glob("out/[!.]*")] == ["part-00000.jsonl"]
    corpus.limit(3).write_jsonl(tmp_path / "out", engine="ray")
    assert len(af.open(tmp_path / "out")) == 3


def test_a_folder_of_other_files_is_refused_before_any_work(corpus, tmp_path):
    with pytest.raises(af.InvalidError, match="overwrite=True"):
        doubled(corpus, tmp_path / "log").write_parquet(tmp_path / "corpus", engine="ray")
    assert not take_log(tmp_path / "log")


def test_a_shuffle_computes_each_row_once_and_reads_in_stored_order(corpus, tmp_path):
    doubled(corpus.shuffle(1), tmp_path / "log").write_parquet(tmp_path / "out", engine="ray")
    ids = [id for _, id in take_log(tmp_path / "log")]
    assert sorted(ids) == list(range(ROWS))
    assert np.count_nonzero(np.diff(ids) != 1) < 8


@pytest.mark.parametrize("order", [lambda rows: rows, lambda rows: rows.shuffle(1)], ids=["in order", "shuffled"])
def test_a_killed_worker_changes_nothing(corpus, tmp_path, order):
    dataset = order(doubled(corpus, tmp_path / "log", die_once, at=600))
    dataset.write_parquet(tmp_path / "out", engine="ray")
    assert not (tmp_path / "log" / "armed").exists()
    assert_written(tmp_path / "out", dataset)


def test_a_killed_node_changes_nothing(corpus, tmp_path, ray_cluster):
    dataset = doubled(corpus.filter("id % 7 > 0"), tmp_path / "log", wait_to_be_killed, at=600).shuffle(1)
    with killing_the_node_in(tmp_path / "log" / "waiting", ray_cluster):
        dataset.write_parquet(tmp_path / "out", engine="ray")
    assert_written(tmp_path / "out", dataset)


def test_a_row_that_always_kills_its_worker_is_an_error(corpus, tmp_path):
    with pytest.raises(af.StorageError, match="workers keep dying"):
        doubled(corpus, tmp_path / "log", die, at=0).write_parquet(tmp_path / "out", engine="ray")
    assert not (tmp_path / "out").exists()


def rerun_after_a_failure(corpus, log, run):
    """`run` fails near its end, and then succeeds with only what is missing."""
    with pytest.raises(af.FunctionError, match="ZeroDivisionError: the trap") as raised:
        run(doubled(corpus, log, fail, at=ROWS - 1, key="v1"))
    assert isinstance(raised.value.__cause__, ZeroDivisionError)
    assert "in fail" in str(raised.value.__cause__.__cause__)
    take_log(log)
    dataset = doubled(corpus, log, fail, at=ROWS - 1, key="v1")
    (log / "armed").unlink()
    yield dataset
    again = {id for _, id in take_log(log)}
    assert ROWS - 1 in again and len(again) <= ROWS // 2


def test_a_failed_write_shows_nothing_and_a_rerun_does_only_the_missing_parts(corpus, tmp_path):
    def write(dataset):
        dataset.shuffle(1).write_parquet(tmp_path / "out", engine="ray")

    for dataset in rerun_after_a_failure(corpus, tmp_path / "log", write):
        assert not (tmp_path / "out").exists()
        with pytest.warns(UserWarning, match="an earlier run left in .*out.unfinished"):
            write(dataset)
        assert_written(tmp_path / "out", dataset.shuffle(1))


def test_the_parts_of_another_job_are_not_taken_over(corpus, tmp_path):
    with pytest.raises(af.FunctionError):
        doubled(corpus, tmp_path / "log", fail, at=ROWS - 1).write_parquet(tmp_path / "out", engine="ray")
    other = corpus.map(double="id * 3")
    other.write_parquet(tmp_path / "out", engine="ray")
    assert_written(tmp_path / "out", other)


def test_bad_rows_are_named_or_skipped_as_here(corpus, tmp_path):
    dataset = corpus.filter("100 / (id - 5) != 1").map(share="100 / (id - 700)")
    errors = []
    for engine in ("local", "ray"):
        with pytest.raises(af.DataError) as raised:
            dataset.write_parquet(tmp_path / engine, max_file_size="1GB", engine=engine)
        errors.append((str(raised.value), raised.value.file, raised.value.row))
        with pytest.warns(UserWarning, match="skipped"):
            dataset.write_parquet(tmp_path / engine, max_file_size="1GB", on_error="skip", engine=engine)
    assert errors[0] == errors[1]
    assert af.open(tmp_path / "ray")["id"] == af.open(tmp_path / "local")["id"]


def test_a_write_to_a_store_is_hidden_until_it_is_whole(corpus, tmp_path, s3):
    corpus.write_parquet(s3.url("corpus"), max_file_size=5000, storage_options=s3.options)

    def write(dataset):
        dataset.filter("id != 3").shuffle(1).write_parquet(s3.url("out"), storage_options=s3.options, engine="ray")

    for dataset in rerun_after_a_failure(s3.open(s3.url("corpus")), tmp_path / "log", write):
        with pytest.raises(af.DataError, match="has not finished"):
            s3.open(s3.url("out"))
        # A failed look for the earlier run must not pass for its absence.
        s3.fail(refusal(403), times=None, when=lambda request: "/_work/" in request.key)
        with pytest.raises(af.StorageError, match="403"):
            write(dataset)
        s3.faults.clear()
        write(dataset)
        assert_rows(s3.open(s3.url("out")).to_arrow(), dataset.filter("id != 3").shuffle(1).to_arrow())
    listed = [f"out/{file['name']}" for file in json.loads(s3.get("out/_manifest.json"))["files"]]
    assert sorted(key for key in s3.keys() if key.startswith("out/")) == ["out/_manifest.json", *listed]  # noqa: SIM118
    with pytest.raises(af.InvalidError, match="name a new folder"):
        write(corpus)
    with pytest.raises(af.InvalidError, match='overwrite=True without engine="ray"'):
        corpus.write_parquet(s3.url("out"), overwrite=True, storage_options=s3.options, engine="ray")


def test_a_cache_is_computed_by_the_workers_and_found_without_ray(corpus, tmp_path):
    dataset = doubled(corpus.filter("id % 2 = 0").limit(400).filter("id != 8"), tmp_path / "log").shuffle(3)
    cached = dataset.cache(engine="ray")
    assert sorted(id for _, id in take_log(tmp_path / "log")) == [id for id in range(0, 800, 2) if id != 8]
    assert_rows(cached.to_arrow(), dataset.to_arrow())
    loaders = [own.batch(10).loader("arrow") for own in (cached, dataset)]
    assert loaders[0].batch_at(3, epoch=2) == loaders[1].batch_at(3, epoch=2)
    assert loaders[0].state_dict() == loaders[1].state_dict()

    later = dataset.cache().batch(10).loader()
    assert len(list(later)) == 40 and not any(stage.startswith("compute") for stage in later.stats()["stages"])
    dataset.cache(engine="ray")
    cached.write_parquet(tmp_path / "out", engine="ray")
    assert not take_log(tmp_path / "log")
    assert_written(tmp_path / "out", dataset)


def test_a_rerun_of_a_cache_does_only_the_missing_parts(corpus, tmp_path):
    for dataset in rerun_after_a_failure(corpus, tmp_path / "log", lambda own: own.cache(engine="ray")):
        assert_rows(dataset.cache(engine="ray").to_arrow(), dataset.to_arrow())


def test_a_cache_in_a_store_serves_every_process(corpus, tmp_path, s3):
    dataset = doubled(corpus.filter("id > 10"), tmp_path / "log").shuffle(1)
    with pytest.raises(af.InvalidError, match="the function double has no key"):
        dataset.cache(engine="ray", storage=tmp_path / "shared")
    where = {"key": "v1", "engine": "ray", "storage": s3.url("caches"), "storage_options": s3.options}
    cached = dataset.cache(**where)
    assert len(take_log(tmp_path / "log")) == ROWS - 11
    for same in (cached, dataset.cache(**where), pickle.loads(pickle.dumps(cached))):
        assert_rows(same.to_arrow(), dataset.to_arrow())
    assert not take_log(tmp_path / "log")
    assert any(key.endswith("/_manifest.json") for key in s3.keys())  # noqa: SIM118


def test_a_pickled_cache_whose_files_are_gone_is_computed_again(corpus, tmp_path):
    pickled = pickle.dumps(corpus.map(n="id + 1").cache(engine="ray", storage=tmp_path / "shared"))
    shutil.rmtree(tmp_path / "shared")
    assert pickle.loads(pickled)["n"].to_pylist() == list(range(1, ROWS + 1))


def test_a_node_that_cannot_see_the_folder_is_named_as_the_cause(corpus, tmp_path):
    # For every process, this leads to its own working folder.
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        with pytest.raises(af.StorageError, match="cannot see this folder; mount it"):
            corpus.cache(engine="ray", storage="/proc/self/cwd/private")


def test_a_cache_that_was_computed_here_is_not_computed_again(corpus, tmp_path):
    labelled = corpus.map(lambda row: {"label": uuid.uuid4().hex}, inputs=["id"]).cache().filter("id > 5").shuffle(1)
    assert len(labelled) == ROWS - 6
    labelled.write_parquet(tmp_path / "out", engine="ray")
    assert_written(tmp_path / "out", labelled)


@pytest.mark.parametrize("verb", ["write", "cache"])
def test_a_rerun_without_a_key_keeps_no_part(corpus, tmp_path, verb):
    def finished():
        if verb == "cache":
            return shifted.cache(engine="ray")
        shifted.write_parquet(tmp_path / "out", engine="ray")
        return af.open(tmp_path / "out")

    offset = ROWS - 1
    shifted = corpus.select("id").map(lambda row: {"n": 10_000 // (row["id"] - offset)})
    with pytest.raises(af.FunctionError):
        finished()
    offset = -1
    assert finished()["n"].to_pylist() == [10_000 // (id + 1) for id in range(ROWS)]


def test_results_without_a_key_serve_the_ray_job_and_no_other_run(corpus, tmp_path):
    labelled = corpus.select("id").map(lambda row: {"label": uuid.uuid4().hex})
    for cached in (labelled.cache(engine="ray"), labelled.limit(9).cache()):
        label = cached[0]["label"]
        assert ray.get(ray.remote(lambda rows: rows[0]["label"]).remote(cached)) == label
        (tmp_path / "pickle").write_bytes(pickle.dumps(cached))
        later = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))[0]['label'])"
        assert run(later, tmp_path / "pickle").stdout.strip() != label


def test_an_edited_module_reaches_the_workers(corpus, tmp_path, monkeypatch):
    folder = str(tmp_path)

    def call(row):
        if folder not in sys.path:
            sys.path.append(folder)
        import edited

        return {"n": edited.VALUE}

    monkeypatch.syspath_prepend(folder)
    for value in (2, 3000):
        (tmp_path / "edited.py").write_text(f"VALUE = {value}")
        sys.modules.pop("edited", None)
        importlib.invalidate_caches()
        corpus.select("id").map(call).write_parquet(tmp_path / "out", engine="ray")
        assert set(af.open(tmp_path / "out")["n"].to_pylist()) == {value}


def test_a_job_does_not_wait_for_the_stuck_tasks_of_one_that_failed(corpus, tmp_path):
    stuck = doubled(corpus, tmp_path / "log", wait_to_be_killed, at=0).map(share="1 / (id - 300)")
    with pytest.raises(af.DataError):
        stuck.write_parquet(tmp_path / "out", engine="ray")
    fine = stuck.drop("share")
    (tmp_path / "log" / "armed").unlink(missing_ok=True)
    fine.write_parquet(tmp_path / "out", engine="ray")
    assert_written(tmp_path / "out", fine)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda part: part.unlink(), "is missing"),
        (lambda part: pq.write_table(pq.read_table(part)[:5], part), "has another size"),
        (lambda part: shutil.copy(part, part.with_name("part-00003-00001.parquet")), "was not written with the others"),
    ],
    ids=["missing", "changed", "added"],
)
def test_a_folder_that_differs_from_its_manifest_is_refused(corpus, tmp_path, s3, damage, message):
    corpus.write_parquet(tmp_path / "out", engine="ray")
    damage(tmp_path / "out" / "part-00003-00000.parquet")
    for file in tmp_path.glob("out/[!.]*"):
        s3.put(f"out/{file.name}", file.read_bytes())
    for opening in (lambda: af.open(tmp_path / "out"), lambda: s3.open(s3.url("out"))):
        with pytest.raises(af.DataError, match=f"part-00003-0000..parquet: this part {message}"):
            opening()
    (tmp_path / "out" / "_manifest.json").unlink()
    assert len(af.open(tmp_path / "out")) != ROWS


def test_wrong_arguments(corpus, tmp_path):
    with pytest.raises(af.InvalidError, match="engine"):
        corpus.write_parquet(tmp_path / "out", engine="spark")
    with pytest.raises(af.InvalidError, match='storage= is for engine="ray"'):
        corpus.cache(storage=tmp_path)
    with pytest.raises(af.InvalidError, match="applies to a URL"):
        corpus.cache(engine="ray", storage_options={"region": "x"})

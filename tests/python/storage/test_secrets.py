"""No pickle holds a key, and workers get theirs all the same."""

import copy
import hashlib
import hmac
import io
import multiprocessing
import os
import pickle
import re
import subprocess
import sys
import urllib.parse
from pathlib import Path

import arrowfeed as af
import cloudpickle
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from storage_support import KEY, SECRET, Answer, Web, refusal
from support import HANG, ids

ROWS = list(range(12))


def is_signed(request):
    """Whether the request bears a version 4 signature by `SECRET`. moto itself checks none."""
    pattern = rf"AWS4-HMAC-SHA256 Credential={KEY}/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    if not (match := re.fullmatch(pattern, request.headers.get("Authorization", ""))):
        return False
    scope, names, signature = match.groups()
    query = urllib.parse.urlencode(sorted(request.query.items()), quote_via=urllib.parse.quote)
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    path, body_hash = request.target.split("?")[0], request.headers["x-amz-content-sha256"]
    digest = hashlib.sha256("\n".join([request.method, path, query, headers, names, body_hash]).encode()).hexdigest()
    key = f"AWS4{SECRET}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}"]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature


@pytest.fixture
def file(tmp_path):
    pq.write_table(pa.table({"id": ROWS}), tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


@pytest.fixture
def url(s3, file):
    """An object in a store that refuses every request without the key."""
    s3.fail(refusal(403), times=None, when=lambda request: not is_signed(request))
    return s3.upload(file)


@pytest.fixture
def rows(s3, url):
    return s3.open(url)


def assert_no_key(data):
    assert KEY.encode() not in data
    assert SECRET.encode() not in data


def later_run(pickled, first="", **environment):
    """What a new process prints: the ids of the pickled dataset, or its error."""
    code = f"""
import pickle, sys, arrowfeed as af
{first}
try:
    print(pickle.load(sys.stdin.buffer)["id"].to_pylist())
except af.Error as error:
    print(type(error).__name__, error)
"""
    command, variables = [sys.executable, "-c", code], os.environ | environment
    done = subprocess.run(command, input=pickled, env=variables, stdout=subprocess.PIPE, timeout=HANG, check=True)
    return done.stdout.decode().strip()


def capturing(rows):
    return af.from_dict({"n": ROWS}).map(lambda row: {"id": rows[row["n"]]["id"]}).select("id")


def test_the_store_demands_the_key(s3, url):
    with pytest.raises(af.StorageError, match="403"):
        s3.open(url, storage_options={"secret_access_key": "another"})


NESTINGS = {
    "alone": lambda rows: rows,
    "verbs": lambda rows: rows.filter("id >= 0").map(id="id + 0"),
    "concat": lambda rows: af.concat([rows.limit(5), rows.skip(5)]),
    "mix": lambda rows: af.mix([rows], [1.0]),
    "join": lambda rows: af.from_dict({"id": ROWS}).join(rows, on="id"),
    "sql": lambda rows: af.sql("select id from t", t=af.concat([rows])),
    "function": capturing,
}


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
@pytest.mark.parametrize("nesting", NESTINGS)
def test_a_pickle_holds_no_key_and_loads_in_its_process(s3, url, nesting, dumps):
    pickled = dumps(NESTINGS[nesting](s3.open(url)))
    assert_no_key(pickled)
    assert sorted(ids(pickle.loads(pickled))) == ROWS
    assert SECRET not in repr(dict(os.environ))


def test_a_loader_and_its_transform(rows):
    loader = rows.batch(12).loader(transform=lambda batch, rng: (batch["id"].tolist(), ids(rows)))
    assert_no_key(pickle.dumps(loader))
    assert list(pickle.loads(pickle.dumps(loader))) == list(copy.deepcopy(loader)) == [(ROWS, ROWS)]


def test_every_spelling_of_a_secret(s3, url, file):
    nested = {"endpoint_url": s3.endpoint, "aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    opened = [
        af.open(url, storage_options={"client_kwargs": nested}),
        af.open(url, storage_options={"Endpoint_URL": s3.endpoint, "KEY": KEY, "Secret": SECRET}),
        s3.open(url, storage_options={"user_agent": SECRET}),
    ]
    with Web(file.parent) as web:
        web.prefix = "/bucket"
        hidden = {"endpoint_url": web.endpoint.replace("//", f"//user:{SECRET}@"), "anonymous": True}
        plain = f"{web.endpoint}/bucket/a.parquet"
        opened += [
            af.open("s3://bucket/a.parquet", storage_options=hidden),
            af.open(plain, storage_options={"token": SECRET}),
            af.open(plain.replace("//", f"//{KEY}:{SECRET}@")),
            af.open(f"{plain}?any_name={SECRET}"),
        ]
        for dataset in opened:
            assert_no_key(pickle.dumps(dataset))
            assert ids(pickle.loads(pickle.dumps(dataset))) == ROWS


def test_a_loaded_plan(s3, rows, tmp_path):
    rows.save_plan(tmp_path / "plan.json")
    pickled = pickle.dumps(af.load_plan(tmp_path / "plan.json", storage_options=s3.options, hosts=[s3.url()]))
    assert_no_key(pickled)
    assert ids(pickle.loads(pickled)) == ROWS


def test_two_urls_that_differ_only_in_their_secrets_stay_apart(tmp_path):
    with Web(tmp_path) as web:
        for part in "ab":
            (tmp_path / f"{part}.txt").write_text(part)
        web.fail(Answer(302, {"Location": "/b.txt"}), times=None, when=lambda request: "b" in request.query)
        pickles = [pickle.dumps(af.open(f"{web.endpoint}/a.txt?{part}=1")) for part in "ab"]
        assert [pickle.loads(pickled)[0]["text"] for pickled in pickles] == ["a", "b"]


def test_a_later_run_needs_the_source_opened_again(s3, url, rows):
    pickled = pickle.dumps(af.concat([rows]))
    s3.requests.clear()
    # The user sent other keys than the environment's to this endpoint.
    refused = later_run(pickled, AWS_ACCESS_KEY_ID="OTHER", AWS_SECRET_ACCESS_KEY="other")
    assert re.match(rf"InvalidError {url}: .*secret_access_key.*open the same source", refused)
    assert not s3.requests
    assert later_run(pickled, f"kept = af.open({url!r}, storage_options={s3.options})") == str(ROWS)


def test_a_later_run_lends_no_keys_to_another_source(s3, url, rows, file):
    first = f"kept = af.open({s3.upload(file, 'b.parquet')!r}, storage_options={s3.options})"
    assert later_run(pickle.dumps(rows), first).startswith("InvalidError")


def test_a_later_run_may_use_the_environment_at_its_own_endpoint(s3, url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
    pickled = pickle.dumps(af.open(url, storage_options={"key": KEY, "secret": SECRET}))
    assert later_run(pickled, AWS_ACCESS_KEY_ID=KEY, AWS_SECRET_ACCESS_KEY=SECRET) == str(ROWS)
    assert re.match("StorageError .*no credentials.*open the same source", later_run(pickled))


def test_a_later_run_takes_a_url_that_is_signed_anew(file):
    with Web(file.parent) as web:
        plain = f"{web.endpoint}/a.parquet"
        pickled = pickle.dumps(af.open(f"{plain}?sig=old"))
        assert re.match(rf"InvalidError {plain}: .*password or query", later_run(pickled))
        web.fail(Answer(403, {}), times=None, when=lambda request: request.query != {"sig": "new"})
        assert later_run(pickled, f"kept = af.open('{plain}?sig=new')") == str(ROWS)


def test_harmless_options_stay_in_the_pickle(s3, url):
    keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in keys.items():
            patch.setenv(name, value)
        pickled = pickle.dumps(af.open(url, storage_options={"endpoint_url": s3.endpoint, "retries": 1}))
    assert later_run(pickled, **keys) == str(ROWS)


def read_and_pickle(loader):
    return list(loader), pickle.dumps(loader)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_a_pool_that_is_older_than_the_dataset(s3, url, method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        rows = s3.open(url)
        loader = af.from_dict({"id": [0]}).batch(1).loader(transform=lambda batch, rng: af.concat([rows])["id"])
        (column,), pickled = pool.apply_async(read_and_pickle, (loader,)).get(HANG)
    assert column.to_pylist() == ROWS
    assert_no_key(pickled)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_torch_saves_no_key_and_its_workers_read(rows, method):
    import torch

    dataset, saved = rows.to_torch(), io.BytesIO()
    torch.save({"dataset": dataset, "loader": rows.batch(4).loader("torch")}, saved)
    assert_no_key(saved.getvalue())
    batches = torch.utils.data.DataLoader(dataset, batch_size=12, num_workers=1, multiprocessing_context=method)
    assert [batch["id"].tolist() for batch in batches] == [ROWS]


@pytest.mark.usefixtures("ray_cluster")
class TestRay:
    """Last, as the cluster's threads must not be there when a test forks."""

    def test_our_workers_get_the_keys(self, s3, rows, tmp_path):
        nested = af.concat([rows])
        assert [batch["id"].tolist() for batch in nested.batch(12).loader(engine="ray", threads=1)] == [ROWS]
        assert [row["id"] for row in nested.to_ray().take_all()] == ROWS
        nested.write_parquet(s3.url("out"), storage_options=s3.options, engine="ray")
        assert ids(s3.open(s3.url("out"))) == ROWS
        cached = nested.map(n="id + 1").cache(engine="ray", storage=s3.url("caches"), storage_options=s3.options)
        assert_no_key(pickle.dumps(cached))
        assert ids(pickle.loads(pickle.dumps(cached))) == ROWS
        for key in s3.keys():  # noqa: SIM118
            assert_no_key(s3.get(key))
        for path in filter(Path.is_file, Path(os.environ["RAY_TMPDIR"]).rglob("*")):
            assert_no_key(path.read_bytes())

    def test_an_argument_of_a_task_brings_its_keys(self, rows):
        import ray

        @ray.remote
        def read(config):
            return config["rows"]["id"].to_pylist(), ray.cloudpickle.dumps(config)

        found, pickled = ray.get(read.remote({"rows": af.concat([rows])}))
        assert found == ROWS
        assert_no_key(pickled)
        assert_no_key(ray.cloudpickle.dumps(rows))

    def test_a_ray_train_worker(self, rows, tmp_path):
        from ray.train import RunConfig
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        def train(config):
            (tmp_path / "ids").write_text(str(config["rows"]["id"].to_pylist()))

        runs = RunConfig(storage_path=str(tmp_path / "runs"))
        DataParallelTrainer(train, train_loop_config={"rows": rows}, run_config=runs).fit()
        assert (tmp_path / "ids").read_text() == str(ROWS)
        for path in filter(Path.is_file, (tmp_path / "runs").rglob("*")):
            assert_no_key(path.read_bytes())

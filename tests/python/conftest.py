"""Fixtures: a private cache for every test, the access modes, the public data, and servers on loopback."""

import os
import runpy
import sys
import tempfile
from pathlib import Path

import pytest
import ray_support
import storage_support

pytest.register_assert_rewrite("support")


@pytest.fixture(scope="session")
def all_caches(tmp_path_factory):
    return tmp_path_factory.mktemp("caches")


@pytest.fixture(autouse=True)
def cache(all_caches, monkeypatch):
    """The empty cache folder of this test, which child processes inherit."""
    # pytest's own mktemp lists all earlier folders to number the next, which is slow once there are thousands.
    folder = Path(tempfile.mkdtemp(prefix="cache", dir=all_caches))
    monkeypatch.setenv("ARROWFEED_CACHE", str(folder))
    for name in ("ARROWFEED_CACHE_LIMIT", "ARROWFEED_THREADS", "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    return folder


@pytest.fixture(params=["default", "in-place"])
def access(request, cache, monkeypatch):
    """Runs a test twice: with the planner's own choice, and with no cache, which forces in-place reads."""
    if request.param == "in-place":
        monkeypatch.setenv("ARROWFEED_CACHE_LIMIT", "0")
    return request.param


@pytest.fixture(scope="session")
def data():
    """The folder of public test data."""
    folder = os.environ.get("ARROWFEED_TEST_DATA")
    if not folder:
        pytest.skip("ARROWFEED_TEST_DATA is not set")
    assert Path(folder).is_dir(), f"ARROWFEED_TEST_DATA is not a folder: {folder}"
    return Path(folder).resolve()


@pytest.fixture
def run_here(monkeypatch, capsys):
    """Runs an example as the main script of this process, which has imported its slow packages already."""

    def run_main(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    return run_main


@pytest.fixture
def no_credentials(tmp_path_factory, monkeypatch):
    """Hides the user's settings for stores, and gives the empty folder that stands in for their home."""
    home = tmp_path_factory.mktemp("home")
    starts = ("AWS_", "AZURE_", "IDENTITY_", "GOOGLE_", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "TRANSFORMERS_OFFLINE")
    for name in list(os.environ):
        if name.startswith(starts) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(home / "config"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(home / "credentials"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    return home


@pytest.fixture(scope="session")
def moto():
    """The port of an S3 server, and a client for it."""
    with storage_support.moto() as port:
        yield port, storage_support.direct_client(port)


@pytest.fixture
def s3(moto, no_credentials):
    """An empty bucket, behind a proxy that logs requests and can spoil them."""
    with storage_support.S3(*moto) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def ray_nodes(tmp_path_factory):
    """A Ray cluster for one module, so that the driver's threads and variables are gone before other tests fork."""
    with ray_support.cluster(cache=tmp_path_factory.mktemp("ray-cache")) as cluster:
        yield cluster


@pytest.fixture
def ray_cluster(ray_nodes, cache, monkeypatch):
    """The module's Ray cluster, with two nodes of one CPU whatever earlier tests killed or added.

    The test shares the nodes' cache, `ray_cluster.cache`, which keeps what the module's earlier tests left there.
    """
    monkeypatch.setenv("ARROWFEED_CACHE", str(ray_nodes.cache))
    ray_nodes.resize(2)
    return ray_nodes

"""Fixtures: a private cache for every test, the access modes, and the public data."""

import os
import runpy
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """The empty cache folder of this test, which child processes inherit."""
    folder = tmp_path_factory.mktemp("cache")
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

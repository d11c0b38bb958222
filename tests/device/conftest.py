"""These tests run on the stand-in driver or, with ARROWFEED_TEST_GPU=1, on a real GPU. scripts/gpu does that.

They need a process of their own, as a driver cannot be unloaded.
"""

import pytest

pytest.register_assert_rewrite("support", "consumer")

from driver import IS_REAL, Driver, StandIn  # noqa: E402


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return Driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture(autouse=True)
def controls(driver, tmp_path, monkeypatch):
    """On the stand-in, any fault or leak fails the test."""
    monkeypatch.setenv("ARROWFEED_CACHE", str(tmp_path / "cache"))
    for name in ("RANK", "WORLD_SIZE"):
        monkeypatch.delenv(name, raising=False)
    if IS_REAL:
        yield None
        return
    stand_in = StandIn(driver)
    # A failed test's traceback keeps its batches, which must not count against the next.
    is_clean = not stand_in.live()
    yield stand_in
    assert (stand_in.problems() if is_clean else stand_in.faults()) == []


@pytest.fixture
def stand_in(controls):
    return controls or pytest.skip("needs the stand-in's controls")


@pytest.fixture
def doubles(driver, stand_in, monkeypatch):
    from doubles import Doubles

    frameworks = Doubles(driver, monkeypatch)
    yield frameworks
    frameworks.finish()

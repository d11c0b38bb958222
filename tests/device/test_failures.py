"""Choosing a GPU, and errors where there could be panics."""

import os
import subprocess
import sys
import warnings

import arrowfeed as af
import pytest
from driver import IS_REAL
from support import assert_same, downloaded, image, numbered, pictures

BATCHES = numbered(40).batch(4)


def test_a_wrong_number_says_how_many_there_are():
    count = af.cuda.device_count()
    assert af.cuda.is_available()
    with pytest.raises(af.DeviceError, match=f"there is no cuda:{count}: this process sees {count} GPU"):
        BATCHES.to_device(f"cuda:{count}").loader()


def test_cuda_is_the_callers_gpu_and_its_context_stays(driver, stand_in):
    with driver.context(1):
        own = driver.made("cuCtxGetCurrent")
        current, first = BATCHES.to_device("cuda").loader(), BATCHES.to_device(0).loader()
        assert_same(downloaded(driver, first), list(BATCHES))
        assert driver.made("cuCtxGetCurrent") == own
    assert_same(downloaded(driver, current, device=1), list(BATCHES))
    assert driver.made("cuCtxGetCurrent") is None


def test_a_full_gpu_is_an_error_until_batches_are_let_go(stand_in):
    stand_in.set(memory=2_000_000)
    loader, kept = numbered(100, 25_000).batch(4).to_device("cuda").loader(), []
    with pytest.raises(af.DeviceError, match=r"out of memory: a batch needs .* but cuda:0 has .* free of 2.0 MB"):
        for batch in loader:
            kept.append(batch)
    assert loader.state_dict()["position"] == 4 * len(kept)
    stand_in.set(memory=4_000_000)
    kept.clear()
    assert sum(1 for _ in loader) == 25


def test_a_failed_gpu_is_an_error(stand_in):
    stand_in.set(failure=700)
    with pytest.raises(af.DeviceError, match=r"could not launch a kernel \(CUDA_ERROR_ILLEGAL_ADDRESS\)"):
        list(pictures().batch(4).to_device("cuda").map(image=image().random_flip()).loader())


def test_a_forked_child_gets_errors_and_the_parent_goes_on(driver):
    loader = BATCHES.to_device("cuda").loader()
    batches = iter(loader)
    first = next(batches)
    uses = [
        lambda: next(batches),
        lambda: next(iter(loader)),
        lambda: loader.batch_at(0),
        lambda: first["x"].__dlpack__(),
        lambda: first["x"].to_numpy(),
        BATCHES.to_device("cuda").loader,
        lambda: BATCHES.loader(pin_memory=True),
    ]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        child = os.fork()
    if child == 0:
        refused = 0
        try:
            for use in uses:
                with pytest.raises(af.DeviceError, match="before this process forked"):
                    use()
                refused += 1
            first.clear()
            refused += not af.cuda.is_available() and len(list(BATCHES)) == 10
        finally:
            os._exit(refused)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == len(uses) + 1
    assert_same(downloaded(driver, [first, *batches]), list(BATCHES))


def test_a_program_with_few_packages_ends_cleanly_in_the_middle_of_an_epoch(driver):
    program = """
import sys
sys.modules["cloudpickle"] = None
import arrowfeed as af
batches = iter(af.from_dict({"n": range(9999)}).shuffle().batch(2).to_device("cuda").loader())
kept = next(batches)["n"]
capsule = kept.__dlpack__()
print(kept)
"""
    environment = os.environ | ({} if IS_REAL else {"LD_LIBRARY_PATH": str(driver.folder)})
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "Array(int64[2], cuda:0)\n", "")

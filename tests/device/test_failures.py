"""Choosing a GPU, and errors where there could be panics."""

import os
import re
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


def test_cuda_is_the_callers_gpu_when_an_epoch_begins_and_its_context_stays(driver, stand_in):
    current, first = BATCHES.to_device("cuda").loader(), BATCHES.to_device(0).loader()
    assert stand_in.count("retains of GPU 0") == 0
    with driver.context(1):
        own = driver.made("cuCtxGetCurrent")
        epoch = iter(current)
        assert_same(downloaded(driver, first), list(BATCHES))
        assert driver.made("cuCtxGetCurrent") == own
    assert_same(downloaded(driver, epoch, device=1), list(BATCHES))
    assert_same(downloaded(driver, current), list(BATCHES))
    assert driver.made("cuCtxGetCurrent") is None


def test_a_full_gpu_is_an_error_until_batches_are_let_go(stand_in):
    stand_in.set(memory=2_000_000)
    loader, kept = numbered(100, 25_000).batch(4).to_device("cuda").loader(), []
    with pytest.raises(af.DeviceError, match=r"out of memory: a batch needs .* but cuda:0 has .* free of 2.0 MB"):
        for batch in loader:
            kept.append(batch)
    assert loader.state_dict()["position"] == 4 * len(kept)
    stand_in.set(memory=60_000_000)
    kept.clear()
    assert sum(1 for _ in loader) == 25


@pytest.mark.parametrize(("code", "name"), [(700, "CUDA_ERROR_ILLEGAL_ADDRESS"), (123456, "error 123456")])
def test_a_failed_gpu_is_an_error_whatever_its_code(stand_in, code, name):
    stand_in.set(failure=code)
    with pytest.raises(af.DeviceError, match=rf"could not launch a kernel \({name}\)"):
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


def run(program, *folders):
    """In a new process that looks for libraries only in `folders`, if there are any."""
    environment = os.environ | ({"LD_LIBRARY_PATH": os.pathsep.join(map(str, folders))} if folders else {})
    return subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, timeout=120)


def test_the_toolkits_stub_does_not_hide_the_driver(driver, stand_in, tmp_path):
    (tmp_path / "stub.c").write_text("int cuInit(unsigned flags) { return 34; }")
    subprocess.run(["cc", "-shared", "-o", tmp_path / "libcuda.so", tmp_path / "stub.c"], check=True)
    assert run("import arrowfeed as af; print(af.cuda.device_count())", tmp_path, driver.folder).stdout == "2\n"


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (
            'af.image.decode("file", device="cuda")',
            "decoding on the GPU needs nvJPEG.*; pip install nvidia-nvjpeg-cu12",
        ),
        ('af.audio.from_array("x").spectrogram()', "needs cuFFT.*; pip install nvidia-cufft-cu12"),
    ],
)
@pytest.mark.parametrize("has_the_wheel", [False, True])
def test_a_library_is_found_in_its_wheel_or_named(driver, stand_in, tmp_path, expression, message, has_the_wheel):
    (tmp_path / "libcuda.so.1").symlink_to(driver.folder / "libcuda.so.1")
    (package := tmp_path / "nvidia").mkdir()
    (package / "__init__.py").touch()
    for name in ("nvjpeg", "cufft") * has_the_wheel:
        (package / name).mkdir()
        (package / name / "lib").symlink_to(driver.folder)
    program = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
sys.modules["torchvision"] = None
import arrowfeed as af, numpy as np
af.from_dict({{"file": [b""], "x": np.ones((1, 9))}}).batch(1).to_device("cuda").map(y={expression}).loader()
"""
    done = run(program, tmp_path)
    assert done.returncode == 0 if has_the_wheel else re.search(f"DeviceError: .*{message}", done.stderr), done.stderr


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
    done = run(program, *[driver.folder] * (not IS_REAL))
    assert (done.returncode, done.stdout, done.stderr) == (0, "Array(int64[2], cuda:0)\n", "")

"""Nothing that a loader does spoils a CUDA graph that is being captured."""

import time
from ctypes import c_size_t, c_void_p

import arrowfeed as af
import pytest
from consumer import LEGACY, Consumer
from support import assert_same, downloaded, image, numbered, pictures

LARGE = numbered(240, 20_000).batch(4)


def test_the_stand_in_notices_what_spoils_a_capture(driver, stand_in):
    for call, arguments in [("cuCtxSynchronize", ()), ("cuMemAlloc_v2", (None, c_size_t(1)))]:
        with pytest.raises(AssertionError, match="cuStreamEndCapture gave 901"), driver.capture(), driver.context():
            assert getattr(driver.library, call)(*arguments) == 900
        assert stand_in.faults() == [f"a capture was spoilt by {call}"]


def test_arrays_for_any_stream(driver):
    with driver.capture():
        for batch in LARGE.to_device("cuda").loader():
            batch["x"].__dlpack__(stream=-1)
        del batch
        time.sleep(0.1)


def test_pinned_batches(driver):
    with driver.capture():
        assert sum(1 for _ in LARGE.loader(pin_memory=True)) == 60
        time.sleep(0.1)


def test_preloading_and_kernels(driver):
    batches = pictures(40).map(image=image().random_flip()).batch(4)
    with driver.capture():
        kept = list(batches.to_device("cuda", preload=True).loader())
        time.sleep(0.1)
    assert_same(downloaded(driver, kept), list(batches))


def test_pytorchs_pinned_allocator(driver, doubles):
    with driver.capture():
        assert sum(1 for _ in LARGE.loader("torch", pin_memory=True)) == 60


@pytest.mark.parametrize("stream", ["other", LEGACY])
def test_a_batch_is_let_go_while_its_stream_is_captured(driver, stream):
    with Consumer(driver, stream) as consumer, driver.context():
        # The legacy stream waits for this one.
        blocking = driver.made("cuStreamCreate", 0)
        loader = LARGE.to_device("cuda").loader()
        array = loader.batch_at(0)["x"]
        first = consumer.read_all(array._for_a_copy())
        with driver.capture(blocking if stream == LEGACY else None):
            del array
            second = loader.batch_at(1)
        driver.call("cuStreamDestroy_v2", c_void_p(blocking))
    assert_same([{"x": first}, *downloaded(driver, [second])], list(LARGE)[:2])


def test_a_batch_cannot_enter_a_graph(driver):
    array = LARGE.to_device("cuda").loader().batch_at(0)["x"]
    with driver.capture(), pytest.raises(af.DeviceError, match="take it before the capture"):
        array.__dlpack__(stream=driver.side_streams["other", 0])

"""Every wait that keeps batches right, and proof that the stand-in notices when one is missing."""

from ctypes import c_size_t, c_uint64, c_void_p

import numpy as np
import pytest
from consumer import LEGACY, PER_THREAD, Consumer, Tensor
from support import assert_same, downloaded, numbered

BATCHES = numbered(400).batch(4)


def loader(batches=BATCHES, **options):
    return batches.to_device("cuda", **options).loader()


def reads_after_the_upload(driver, stand_in):
    only = loader()
    assert_same(downloaded(driver, [only.batch_at(3)]), [BATCHES[3]])


def reads_after_a_wait_on_the_host(driver, stand_in):
    only = loader()
    array = only.batch_at(3)["x"]
    array.wait()
    with Consumer(driver) as consumer:
        values = consumer.read_all(array, stream=-1)
        consumer.finish()
    assert_same(values, BATCHES[3]["x"])


def reads_long_after_letting_go(driver, stand_in):
    only = loader()
    arrays = (only.batch_at(step)["x"]._for_a_copy() for step in range(9))
    assert_same(downloaded(driver, arrays), [batch["x"] for batch in BATCHES][:9])


def reads_on_a_stream_that_it_did_not_name(driver, stand_in):
    with Consumer(driver) as consumer:
        seen = []
        for batch in loader():
            batch["x"].wait()
            seen.append(consumer.read_all(batch, stream=driver.side_streams["other", 0]))
        del batch
        if stand_in:
            stand_in.wait_until(lambda live: not live["device"])
    assert_same(seen, list(BATCHES))


def reads_after_the_loader_is_gone(driver, stand_in):
    with Consumer(driver) as consumer:
        values = consumer.read_all(loader().batch_at(3))
        if stand_in:
            stand_in.wait_until(lambda live: not live["device"])
    assert_same(values, BATCHES[3])


def keeps_batches_unread(driver, stand_in):
    only = loader(ahead=8)
    assert_same(downloaded(driver, [only.batch_at(step) for step in range(4)]), list(BATCHES)[:4])


def drops_a_preloading_loader_first(driver, stand_in):
    kept = loader(preload=True).batch_at(3)
    if stand_in:
        stand_in.wait_until(lambda live: live["device"] == 1)
    assert_same(downloaded(driver, [kept]), [BATCHES[3]])


def never_waits(driver, stand_in):
    only = loader()
    for step in range(100):
        only.batch_at(step)
    assert stand_in is None or stand_in.count("cuMemHostRegister_v2") < 10


def downloads_what_it_wrote(driver, stand_in):
    array = loader().batch_at(0)["x"]
    with Consumer(driver) as consumer:
        tensor = consumer.take(array)
        consumer.fill(tensor, 0)
        tensor.release()
        assert not array.to_numpy().any()


def copies_from_pinned_memory_itself(driver, stand_in, device=0):
    """As `tensor.to("cuda", non_blocking=True)` does."""
    batches = BATCHES.loader(pin_memory=True)
    with Consumer(driver, LEGACY, device) as consumer, driver.context(device):
        target, seen = driver.made("cuMemAlloc_v2", c_size_t(64 * 100)), np.empty((400, 4), np.int32)
        for step, batch in enumerate(batches):
            source = c_void_p(batch["x"].ctypes.data)
            consumer.call("cuMemcpyHtoDAsync_v2", c_uint64(target + 64 * step), source, c_size_t(64))
        del batches, batch
        if stand_in:
            stand_in.wait_until(lambda live: not live["pinned"])
        consumer.call("cuMemcpyDtoHAsync_v2", c_void_p(seen.ctypes.data), c_uint64(target), c_size_t(seen.nbytes))
        consumer.finish()
        driver.call("cuMemFree_v2", c_uint64(target))
    assert_same(seen, np.arange(1600, dtype=np.int32).reshape(400, 4))


# Each use, and the kind of wait that it depends on.
USES = [
    (reads_after_the_upload, "consumer for loader"),
    (reads_long_after_letting_go, "loader for consumer"),
    (keeps_batches_unread, "check of event"),
    (reads_after_a_wait_on_the_host, "host for event"),
    (reads_after_the_loader_is_gone, "free for GPU"),
    (never_waits, "host for event"),
    (drops_a_preloading_loader_first, "host for loader"),
    (reads_on_a_stream_that_it_did_not_name, "free for GPU"),
    (copies_from_pinned_memory_itself, "free for GPU"),
    (downloads_what_it_wrote, "host for GPU"),
]
NAMES = [use.__name__ for use, _ in USES]


@pytest.mark.parametrize(("use", "wait"), USES, ids=NAMES)
def test_a_consumer_that(driver, controls, use, wait):
    use(driver, controls)


@pytest.mark.parametrize(("use", "wait"), USES, ids=NAMES)
def test_taking_its_wait_away_fails_a_consumer_that(driver, stand_in, use, wait):
    stand_in.set(ignored=wait)
    try:
        use(driver, stand_in)
        failed = False
    except AssertionError:
        failed = True
    problems = stand_in.problems()
    assert failed or problems


@pytest.mark.parametrize("stream", [None, LEGACY, PER_THREAD, "side"])
@pytest.mark.parametrize("on_another_thread", [False, True])
def test_each_kind_of_stream_with_a_deleter_on_any_thread(driver, stream, on_another_thread):
    with Consumer(driver, stream) as consumer:
        seen = []
        for batch in loader():
            tensor = consumer.take(batch.pop("x")._for_a_copy())
            seen.append({"x": consumer.read(tensor)})
            tensor.release(on_another_thread)
    assert_same(seen, list(BATCHES))


def test_pinned_batches_may_be_copied_to_another_gpu(driver, stand_in):
    copies_from_pinned_memory_itself(driver, stand_in, device=1)


def test_two_streams_on_one_batch(driver):
    with Consumer(driver) as first, Consumer(driver, "other") as second:
        seen = [[consumer.read_all(batch["x"]._for_a_copy()) for consumer in (first, second)] for batch in loader()]
    assert_same(seen, [[batch["x"]] * 2 for batch in BATCHES])


def test_a_stream_may_be_destroyed_first(driver):
    array = loader().batch_at(0)["x"]
    assert_same(downloaded(driver, [array], stream="own"), [BATCHES[0]["x"]])


def test_the_stand_in_notices_a_missing_context(driver, stand_in):
    assert driver.library.cuCtxSynchronize() == 201
    assert stand_in.faults() == ["no context is current in cuCtxSynchronize"]


def test_the_stand_in_notices_a_leak_and_a_use_after_free(driver, stand_in):
    with Consumer(driver, LEGACY) as consumer:
        tensor = Tensor(loader().batch_at(0)["x"].__dlpack__())
        assert "a leak of 1 x device" in stand_in.problems(patience=0.2)
        tensor.release()
        stand_in.wait_until(lambda live: not live["device"])
        with pytest.raises(AssertionError):
            consumer.fill(tensor, 0)
    assert stand_in.faults() == ["use after free: new work on freed memory"]

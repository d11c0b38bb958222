"""Padded sounds and features reach the GPU with their lengths."""

import arrowfeed as af
import pytest
from support import assert_as_on_the_cpu, sounds


def start():
    return af.audio.from_array("x", rate=8000)


@pytest.mark.parametrize("preload", [False, True])
@pytest.mark.parametrize("options", [{}, {"lengths": {"n": "x"}, "masks": {"mask": "x"}, "pad_side": "left"}])
def test_samples(driver, preload, options):
    batches = sounds().map(x=start().resample(4000)).shuffle().batch(4, pad={"x": 0}, **options)
    assert_as_on_the_cpu(driver, lambda moved: moved(batches), preload=preload)
    assert_as_on_the_cpu(driver, lambda moved: moved(batches.drop("x")), preload=preload)


def test_features(driver):
    batches = sounds().map(x=start().mel(8).decibels().spec_augment()).shuffle().batch(4, pad={"x": -100})
    assert_as_on_the_cpu(driver, lambda moved: moved(batches))


def test_only_features_of_one_length_are_preloaded(driver):
    even = sounds().map(x=start().pad_or_trim(800).mel(8)).shuffle().batch(4)
    assert_as_on_the_cpu(driver, lambda moved: moved(even), preload=True)
    with pytest.raises(af.InvalidError, match='"x"'):
        sounds().map(x=start().mel(8)).batch(4, pad={"x": 0}).to_device("cuda", preload=True).loader()

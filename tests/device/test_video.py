"""Clips and volumes are made on the CPU, and uploaded as they are."""

import io

import arrowfeed as af
import numpy as np
import pytest
from support import MEAN, STD, assert_as_on_the_cpu


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def test_clips_are_uploaded(driver):
    av, file = pytest.importorskip("av"), io.BytesIO()
    with av.open(file, "w", format="avi") as container:
        stream = container.add_stream("mpeg4", 25, width=32, height=16)
        for frame in [*map(av.VideoFrame.from_ndarray, noise(9, 16, 32, 3)), None]:
            container.mux(stream.encode(frame))
    clips = af.video.decode("video", frames=3, start="random").random_resized_crop(8).normalize(MEAN, STD)
    rows = af.from_dict({"video": [file.getvalue()] * 5}).map(video=clips)
    assert_as_on_the_cpu(driver, lambda moved: moved(rows.batch(2)))


def test_volumes_and_their_labels_are_uploaded(driver):
    patches = af.volume.from_array("ct", labels="mask").random_crop(3).normalize()
    rows = af.from_dict({"ct": noise(5, 4, 5, 6), "mask": noise(5, 4, 5, 6)}).map(patch=patches)
    assert_as_on_the_cpu(driver, lambda moved: moved(rows.select("patch").unnest("patch").batch(2)))


@pytest.mark.parametrize("family", ["video", "volume"])
def test_their_steps_are_refused_on_the_gpu(driver, family):
    batches = af.from_dict({"x": noise(4, 2, 5, 6, 3)}).batch(2).to_device("cuda")
    with pytest.raises(af.InvalidError, match=f"{family}_center_crop"):
        batches.map(x=getattr(af, family).from_array("x").center_crop(2))

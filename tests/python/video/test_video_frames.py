"""A clip has the frames of a straight decode by PyAV, wherever it starts."""

import arrowfeed as af
import numpy as np
import pytest
from image_support import assert_equal_rows, computed
from support import public_files
from video_support import (
    COUNT,
    GROUP,
    H264,
    HEVC,
    MPEG4,
    OPEN_H264,
    RATE,
    by_pyav,
    decode,
    filmed,
    info,
    packets_of,
    remuxed,
    videos,
)

SEEKABLE = {
    "H.264": lambda: filmed(**H264),
    "H.264 with open groups": lambda: filmed(**OPEN_H264),
    "H.264 in Matroska": lambda: filmed("matroska", **H264),
    "H.264 without B-frames": lambda: filmed(codec="libx264", bf="0"),
    "HEVC": lambda: filmed(**HEVC),
    "MPEG-4 with B-frames in AVI": lambda: filmed("avi", **MPEG4),
    "VP8": lambda: filmed("webm", codec="libvpx"),
    "VP9": lambda: filmed("webm", codec="libvpx-vp9", deadline="realtime"),
    "MJPEG": lambda: filmed("avi", codec="mjpeg", pixels="yuvj422p"),
}
OTHERS = {
    "H.264 in AVI": lambda: filmed("avi", **H264),
    "H.264 in MPEG-TS": lambda: filmed("mpegts", **OPEN_H264),
    "H.264 in FLV": lambda: filmed("flv", **H264),
    "raw H.264": lambda: filmed("h264", **H264),
    "raw HEVC": lambda: filmed("hevc", **HEVC),
    "MPEG-2": lambda: filmed("mpeg", codec="mpeg2video", bf="2"),
    "MPEG-4 in MP4": lambda: filmed(**MPEG4),
    "an edit list": lambda: remuxed(filmed(**H264), earlier=4),
    "H.264 cut at an open group": lambda: remuxed(filmed(**OPEN_H264), "matroska", first=1),
    "HEVC cut at an open group": lambda: remuxed(filmed(**HEVC), first=1),
    "raw HEVC cut at an open group": lambda: from_second_group(filmed("hevc", **HEVC)),
    "H.264 cut at a gradual refresh": lambda: remuxed(
        filmed(codec="libx264", count=60, **{"x264-params": "intra-refresh=1"}), "matroska", first=1
    ),
    "two recordings joined": lambda: remuxed(filmed(**H264), "mpegts", earlier=-20.5) + filmed("mpegts", **OPEN_H264),
}
PIXELS = {
    "10 bits": lambda: filmed(**HEVC, pixels="yuv444p10le", count=3),
    "grey of 16 bits": lambda: filmed("avi", codec="ffv1", pixels="gray16le", count=3),
    "4:4:4": lambda: filmed(**H264, pixels="yuv444p", count=3),
    "BT.709": lambda: filmed(**H264, colorspace="bt709", count=3),
    "full range": lambda: filmed(**H264, colorspace="bt709", color_range="pc", count=3),
    "odd sides": lambda: filmed("webm", codec="libvpx-vp9", height=17, width=33, count=3),
    "odd width": lambda: filmed("webm", codec="libvpx-vp9", height=18, width=33, count=3),
}


def from_second_group(raw):
    """Each group begins with its video parameter set."""
    return raw[raw.index(b"\0\0\0\1\x40\1", 1) :]


def assert_clips(content, expected, cases, frames):
    starts, strides = zip(*cases, strict=True)
    rows = videos(content, len(cases), start=list(starts), stride=list(strides))
    clips = computed(rows, decode(frames, start="start", stride="stride"))
    assert_equal_rows(clips, [expected[start::stride][:frames] for start, stride in cases])


@pytest.mark.parametrize("name", public_files(*(f"video/*/*.{end}" for end in ("mp4", "mov", "webm", "avi", "ts"))))
def test_public_clips(data, name):
    content = (data / name).read_bytes()
    expected = by_pyav(content)
    count, height, width, _ = expected.shape
    assert [info(content)[key] for key in ("frames", "height", "width")] == [count, height, width]
    [whole] = computed(af.open(data / name), decode(count))
    assert np.array_equal(whole, expected)
    assert_clips(content, expected, [(count // 2, 1), (count - 3, 2)], frames=2)


@pytest.mark.parametrize("kind", SEEKABLE | OTHERS)
def test_every_start_and_stride(kind):
    content = (SEEKABLE | OTHERS)[kind]()
    expected = by_pyav(content)
    assert info(content)["frames"] == len(expected) > 2 * GROUP
    for frames, strides in ((1, [1]), (3, [1, 3, GROUP + 1])):
        cases = [(start, stride) for stride in strides for start in range(len(expected) - (frames - 1) * stride)]
        assert_clips(content, expected, cases, frames)
    assert_equal_rows(computed(videos(content), decode(1, start="center"))[0], [expected[(len(expected) - 1) // 2]])


@pytest.mark.parametrize("kind", SEEKABLE)
def test_what_lies_before_the_key_frame_is_not_decoded(kind):
    content = SEEKABLE[kind]()
    second = packets_of(content)[1]
    # MPEG-4 keeps the header that tells the order of the frames.
    kept = 8 if "MPEG-4" in kind else 0
    damaged = content.replace(second, second[:kept] + b"\xff" * (len(second) - kept), 1)
    with pytest.raises(af.DataError, match="damaged"):
        computed(videos(damaged), decode(GROUP))
    assert_clips(damaged, by_pyav(content), [(start, 2) for start in range(GROUP + 3, COUNT - 4)], frames=3)


@pytest.mark.parametrize("kind", PIXELS)
def test_pixels_are_converted_as_their_tags_say(kind):
    content = PIXELS[kind]()
    assert_clips(content, by_pyav(content), [(0, 1)], frames=3)


def test_ten_bits_with_less_colour_differ_only_by_where_the_colour_is_placed():
    content = filmed(**HEVC, pixels="yuv420p10le", count=4)
    difference = computed(videos(content), decode())[0].astype(int) - by_pyav(content)
    assert np.abs(difference).mean() < 5 and abs(difference.mean()) < 0.5


def test_the_tags_of_colour_matter():
    contents = [filmed(**H264, count=3), PIXELS["BT.709"](), PIXELS["full range"]()]
    plain, other_matrix, other_range = computed(af.from_dict({"video": contents}), decode(1)).astype(int)
    assert np.abs(plain - other_matrix).max() > 10 and np.abs(other_matrix - other_range).max() > 10


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_video_stands_upright(turns):
    content = remuxed(filmed(**H264), rotation=90 * turns)
    expected = np.rot90(by_pyav(filmed(**H264)), turns, axes=(1, 2))
    assert_clips(content, expected, [(5, 2)], frames=3)
    assert (info(content)["height"], info(content)["width"]) == expected.shape[1:3]


def test_info():
    sizes = {"width": 48, "height": 32, "frames": COUNT}
    times = {"fps": pytest.approx(RATE), "duration": pytest.approx(COUNT / RATE)}
    for format in ("mp4", "matroska", "avi", "mpegts", "flv"):
        assert info(filmed(format, **H264)) == {"codec": "h264", **sizes, **times}
    assert info(filmed("h264", **H264)) == {"codec": "h264", **sizes, "fps": None, "duration": None}


@pytest.mark.parametrize(("short", "numbers"), [("repeat", [30, 34, 35, 35]), ("loop", [30, 34, 2, 6])])
@pytest.mark.parametrize("format", ["mp4", "h264"])
def test_a_video_that_ends_before_the_clip(format, short, numbers):
    content = filmed(format, **H264)
    assert_equal_rows(computed(videos(content), decode(start=30, stride=4, short=short)), [by_pyav(content)[numbers]])
    with pytest.raises(af.DataError, match=f"has {COUNT} frames.*30 to 42.*short="):
        computed(videos(content), decode(start=30, stride=4))

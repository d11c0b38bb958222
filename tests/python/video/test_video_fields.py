"""Interlaced H.264 with a packet for each field. No encoder in PyAV writes it, so the bits are spelt out here."""

import io
import re
from fractions import Fraction

import av
import numpy as np
import pytest
from image_support import assert_equal_rows, computed
from video_support import by_pyav, decode, info, videos

# For each frame as it is stored: its place when shown, its frame_num, and whether others may refer to it.
STORED = [(0, 0, True)] + [own for nth in range(1, 11) for own in ((2 * nth, nth, True), (2 * nth - 1, nth + 1, False))]


def golomb(*numbers):
    return "".join(f"{number + 1:b}".zfill(2 * (number + 1).bit_length() - 1) for number in numbers)


def unit(header, bits, rest=b""):
    body = int(bits + "0" * (-len(bits) % 8), 2).to_bytes((len(bits) + 7) // 8, "big") + rest
    return b"\0\0\0\1" + bytes([header]) + re.sub(b"\0\0(?=[\0-\3])", b"\0\0\3", body)


def parameter_sets():
    """Main profile, one macroblock in a field, and one frame of reordering."""
    usability = "0" * 8 + "11" + golomb(0, 0, 10, 10, 1, 3)
    sequence = f"{77:08b}{0:08b}{30:08b}" + golomb(0, 4, 0, 4, 2) + "0" + golomb(0, 0) + "00101" + usability + "1"
    return unit(0x67, sequence) + unit(0x68, golomb(0, 0) + "00" + golomb(0, 0, 0) + "0001110001")


def field(place, number, is_reference, bottom):
    """One uncompressed macroblock, whose brightness tells its frame."""
    is_first = place == 0 and not bottom
    slice_header = golomb(0, 7, 0) + f"{number:08b}1{bottom}" + golomb(0) * is_first + f"{2 * place + bottom:08b}"
    marking = "0" * (is_first + is_reference)
    samples = bytes([20 + 10 * place]) * 256 + b"\x80" * 129
    return unit(0x65 if is_first else 0x61 if is_reference else 1, slice_header + marking + golomb(0, 25), samples)


def interlaced(format):
    raw = parameter_sets() + b"".join(field(*frame, bottom) for frame in STORED for bottom in (0, 1))
    file = io.BytesIO()
    with av.open(io.BytesIO(raw), format="h264") as source, av.open(file, "w", format=format) as target:
        stream = target.add_stream_from_template(source.streams[0])
        for nth, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.time_base, packet.duration, packet.is_keyframe = Fraction(1, 50), 1, nth == 0
            packet.pts, packet.dts, packet.stream = 2 * STORED[nth // 2][0] + nth % 2 + 2, nth, stream
            target.mux(packet)
    return file.getvalue()


@pytest.mark.parametrize("format", ["mp4", "matroska", "mpegts"])
def test_two_fields_are_one_frame(format):
    content = interlaced(format)
    expected = by_pyav(content)
    assert info(content)["frames"] == len(expected) == len(STORED)
    starts = list(range(len(STORED) - 1))
    clips = computed(videos(content, len(starts), start=starts), decode(2, start="start"))
    assert_equal_rows(clips, [expected[start : start + 2] for start in starts])


def test_random_starts_are_even_though_packets_outnumber_frames():
    content = interlaced("mpegts")
    middle = by_pyav(content)[len(STORED) // 2].mean()
    brightness = np.mean(computed(videos(content, 600), decode(1, start="random")), axis=(1, 2, 3, 4))
    assert abs((brightness > middle).mean() - (brightness < middle).mean()) < 0.15

"""Small videos from PyAV's encoders, and their frames as PyAV decodes them."""

import functools
import io
from fractions import Fraction

import arrowfeed as af
import av
import numpy as np

COUNT, GROUP, RATE = 36, 10, 25
B_FRAMES = f"keyint={GROUP}:bframes=3:b-adapt=0:scenecut=0"
H264 = {"codec": "libx264", "x264-params": B_FRAMES}
OPEN_H264 = {"codec": "libx264", "x264-params": f"{B_FRAMES}:open-gop=1"}
HEVC = {"codec": "libx265", "x265-params": f"{B_FRAMES}:log-level=none:pools=none:frame-threads=1"}
HEVC |= {"height": 64, "width": 96}  # On narrower frames, x265 corrupts its heap.
MPEG4 = {"codec": "mpeg4", "bf": "2"}


def scene(nth, height, width):
    """Moving waves of colour. No two frames are alike."""
    y, x = np.mgrid[:height, :width]
    waves = [np.sin(x / 5 + nth / 3), np.sin(y / 4 - nth / 5), np.sin((x + y) / 7 + nth / 2)]
    return (128 + 100 * np.stack(waves, axis=-1)).astype(np.uint8)


@functools.cache
def filmed(format="mp4", *, codec, height=32, width=48, pixels="yuv420p", count=COUNT, **options):
    file = io.BytesIO()
    with av.open(file, "w", format=format) as container:
        stream = container.add_stream(codec, RATE, options={"g": str(GROUP), "threads": "1", **options})
        stream.height, stream.width, stream.pix_fmt = height, width, pixels
        for nth in range(count):
            frame = av.VideoFrame.from_ndarray(scene(nth, height, width)).reformat(format=pixels)
            planes = av.VideoFrame(width, height, pixels)  # It has no colour tags to overrule the stream's.
            for plane, source in zip(planes.planes, frame.planes, strict=True):
                rows = np.frombuffer(source, np.uint8).reshape(source.height, -1)
                target = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)
                shared = min(rows.shape[1], target.shape[1])
                target[:, :shared] = rows[:, :shared]
            planes.pts, planes.time_base = nth, Fraction(1, RATE)
            container.mux(stream.encode(planes))
        container.mux(stream.encode())
    return file.getvalue()


def packets_of(content):
    with av.open(io.BytesIO(content)) as container:
        return [bytes(packet) for packet in container.demux(video=0) if packet.size]


def remuxed(content, format="mp4", *, first=0, earlier=0, keep=lambda packet: True, rotation=None):
    """The packets from the key frame number `first` on, shown this many frames `earlier`."""
    file, keys = io.BytesIO(), 0
    with av.open(io.BytesIO(content)) as source, av.open(file, "w", format=format) as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        if rotation:
            stream.set_display_rotation(rotation)
        for packet in source.demux(video=0):
            keys += packet.is_keyframe
            if packet.size and keys > first and keep(packet):
                shift = int(earlier / (RATE * packet.time_base))
                packet.pts, packet.dts, packet.stream = packet.pts - shift, packet.dts - shift, stream
                target.mux(packet)
    return file.getvalue()


def by_pyav(content):
    """All frames from a straight decode, converted as the `ffmpeg` command does."""
    with av.open(io.BytesIO(content)) as container:
        return np.stack(
            [each.to_ndarray(format="rgb24", interpolation="BICUBIC") for each in container.decode(video=0)]
        )


def videos(content, count=1, **columns):
    return af.from_dict({"video": [content] * count, **columns})


def decode(frames=4, **options):
    return af.video.decode("video", frames=frames, **options)


def info(content):
    return videos(content).map(info=af.video.info("video"))[0]["info"]

"""The samples that the stand-in's nvJPEG gives, from FFmpeg's decoder."""

import ctypes
import functools
from ctypes import POINTER, c_int, c_size_t, c_void_p

import numpy as np

Callback = ctypes.CFUNCTYPE(c_int, c_void_p, c_size_t, POINTER(c_int), c_int, c_size_t, c_void_p, POINTER(c_int))


@functools.lru_cache(64)
def planes_of(file):
    """Like a GPU's decoder, it makes an image of most damaged files without a word."""
    import av

    [frame] = av.CodecContext.create("mjpeg", "r").decode(av.Packet(file))
    return [np.frombuffer(own, np.uint8).reshape(-1, own.line_size)[: own.height, : own.width] for own in frame.planes]


def decode(file, region, nth, pitch, out):
    """Writes a region of a plane if there is an `out`, and gives its number of rows."""
    planes = planes_of(file)
    if nth >= len(planes):
        return 0
    plane = planes[nth]
    left, top, width, height = region
    if width >= 0:
        down, across = (round(full / own) for full, own in zip(planes[0].shape, plane.shape, strict=True))
        plane = plane[top // down : -(-(top + height) // down), left // across : -(-(left + width) // across)]
    if out:
        rows = np.ctypeslib.as_array(ctypes.cast(out, POINTER(ctypes.c_uint8)), (len(plane), pitch))
        rows[:, : plane.shape[1]] = plane
    return len(plane)


class JpegDecoder:
    """A test may set `status`, which gives nvJPEG's for a file that is being decoded, or only looked at."""

    # The stand-in may call any that it was ever given.
    _all = []  # noqa: RUF012

    def __init__(self):
        self.status = lambda file, is_decoding: 0
        self.callback = Callback(self._call)
        self._all.append(self.callback)

    def _call(self, start, size, region, plane, pitch, out, rows):
        file = ctypes.string_at(start, size)
        if (status := self.status(file, bool(region))) or not region:
            return status
        rows[0] = 0
        rows[0] = decode(file, region[:4], plane, pitch, out)
        return 0

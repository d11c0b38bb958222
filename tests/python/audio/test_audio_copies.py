"""Streams that were copied into another file without being encoded again, as by `ffmpeg -c copy`."""

import io

import av
import numpy as np
import pytest
from audio_support import assert_close, by_ffmpeg, by_libsndfile, decoded, encoded, encoded_by_ffmpeg, info, sound

LOSSY = 1e-5


def copied(content, container, from_second=0, jitter=0):
    """`jitter` moves each packet's time by up to so many ticks, as a recorder's clock does."""
    file, rng = io.BytesIO(), np.random.default_rng(0)
    with av.open(io.BytesIO(content)) as source, av.open(file, "w", format=container) as output:
        original = source.streams.audio[0]
        stream = output.add_stream_from_template(original)
        stream.metadata.update(original.metadata)
        for packet in source.demux(original):
            if packet.dts is None or (from_second and packet.pts * packet.time_base < from_second):
                continue
            if jitter and packet.pts > 0:
                packet.pts = packet.dts = packet.pts + int(rng.integers(-jitter, jitter))
            packet.stream = stream
            output.mux(packet)
    return file.getvalue()


@pytest.mark.parametrize(("rate", "channels"), [(16_000, 1), (24_000, 2), (44_100, 1), (44_100, 2)])
def test_a_copied_mp3_is_still_trimmed(rate, channels):
    content = copied(encoded(sound(16_000, channels), "MP3", rate=rate), "mp3")
    assert b"LAME" in content[:1000]
    assert_close(decoded(content), by_libsndfile(content)[0], LOSSY)
    assert info(content)["samples"] == 16_000


def test_vorbis_need_not_start_at_zero():
    content = copied(encoded(sound(160_000), "OGG"), "ogg", from_second=5)
    assert_close(decoded(content), by_libsndfile(content)[0], LOSSY)


def assert_same_but_for_the_end(actual, expected):
    """Rounded times leave the end uncertain."""
    shared = min(actual.shape[1], expected.shape[1])
    assert max(actual.shape[1], expected.shape[1]) - shared < 1024
    assert_close(actual[:, :shared], expected[:, :shared], LOSSY)


def test_vorbis_from_webm_loses_nothing_midway():
    noise = np.random.default_rng(0).normal(0, 0.1, (2, 441_000)).astype(np.float32)
    content = copied(copied(encoded(noise, "OGG", rate=44_100), "webm"), "ogg")
    assert_same_but_for_the_end(decoded(content), by_ffmpeg(content)[0])


def test_opus_with_uneven_times_loses_nothing_midway():
    content = encoded_by_ffmpeg(sound(480_000, 1), "ogg", "libopus")
    assert_same_but_for_the_end(decoded(copied(copied(content, "webm", jitter=144), "ogg")), decoded(content))

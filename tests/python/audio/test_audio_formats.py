"""Each format against libsndfile or FFmpeg, whole and in parts, within the tolerances of docs/audio.md."""

import functools
import io
import struct

import arrowfeed as af
import av
import numpy as np
import pytest
import scipy.io.wavfile
import soundfile
from audio_support import (
    RATE,
    assert_close,
    by_ffmpeg,
    by_libsndfile,
    computed,
    decoded,
    encoded,
    encoded_by_ffmpeg,
    files,
    info,
    sound,
)
from support import public_files

LOSSY = 1e-5
PUBLIC = ["audio/**/*.flac", "audio/**/*.mp3", "audio/**/*.ogg", "audio/**/*.opus", "audio/[lw]*/**/*.wav"]
AMBIGUOUS = "pcmwaveformat-24bit-4byte-48kHz-stereo.wav"


def by_scipy(path):
    rate, samples = scipy.io.wavfile.read(path)
    return (samples.T / 2**63).astype(np.float32), rate


def reference(path):
    if path.name.endswith(("36bit.wav", "45bit.wav", "53bit.wav", "5S-64bit.wav")):
        return by_scipy(path)
    if path.suffix != ".wav" and path.name != "bear-id3.mp3":  # FFmpeg fails on one of its packets.
        return by_ffmpeg(path.read_bytes())
    samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    return samples.T, rate


@pytest.mark.parametrize("name", public_files(*PUBLIC))
def test_public_files(data, name):
    path = data / name
    content = path.read_bytes()
    if path.name == AMBIGUOUS:
        with pytest.raises(af.DataError, match="24 bits in 4 bytes"):
            decoded(content)
        return
    (expected, rate), header = reference(path), info(content)
    assert_close(decoded(content), expected, 0 if header["format"] in ("wav", "flac") else LOSSY)
    assert (header["channels"], header["samples"], header["rate"]) == (*expected.shape, rate)
    assert header["duration"] == expected.shape[1] / rate


def test_the_spoken_digits(data):
    paths = sorted((data / "audio/fsdd").glob("*.wav"))
    for ours, path in zip(computed(af.open(data / "audio/fsdd"), af.audio.decode("audio")), paths, strict=True):
        assert_close(ours, by_libsndfile(path.read_bytes())[0][0])


@pytest.mark.parametrize("channels", [1, 2, 3])
@pytest.mark.parametrize(
    ("format", "subtypes"),
    [
        *((format, "PCM_U8 PCM_16 PCM_24 PCM_32 FLOAT DOUBLE ULAW ALAW") for format in ("WAV", "WAVEX", "RF64")),
        ("AIFF", "PCM_S8 PCM_16 PCM_24 PCM_32 FLOAT DOUBLE ULAW ALAW"),
        ("FLAC", "PCM_S8 PCM_16 PCM_24"),
    ],
)
def test_lossless_files_are_exact(format, subtypes, channels):
    contents = [encoded(sound(5000, channels), format, subtype) for subtype in subtypes.split()]
    for ours, content in zip(computed(files(*contents), af.audio.decode("audio", mono=False)), contents, strict=True):
        assert_close(ours, by_libsndfile(content)[0])


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"])
@pytest.mark.parametrize(("endian", "channels"), [("BIG", 2), ("LITTLE", 40)])
def test_a_wav_may_be_big_endian_or_have_many_channels(endian, channels, subtype):
    file = io.BytesIO()
    soundfile.write(file, sound(4200, channels).T, RATE, subtype, endian, "WAV")
    assert_close(decoded(file.getvalue()), by_libsndfile(file.getvalue())[0])


def stereo():
    return sound(70_000, 2)


# Each with its name in `info`.
CODECS = {
    "wav": ("wav", lambda: encoded(stereo())),
    "ima adpcm": ("wav", lambda: encoded(stereo(), "WAV", "IMA_ADPCM")),
    "ms adpcm": ("wav", lambda: encoded(stereo(), "WAV", "MS_ADPCM")),
    "aiff": ("aiff", lambda: encoded(stereo(), "AIFF")),
    "flac": ("flac", lambda: encoded(stereo(), "FLAC")),
    "flac in ogg": ("flac", lambda: encoded_by_ffmpeg(stereo(), "ogg", "flac")),
    "vorbis": ("vorbis", lambda: encoded(stereo(), "OGG")),
    "vorbis 5.1": ("vorbis", lambda: encoded(sound(50_000, 6), "OGG")),
    "opus": ("opus", lambda: encoded_by_ffmpeg(stereo(), "ogg", "libopus")),
    "opus 5.1": ("opus", lambda: encoded_by_ffmpeg(sound(20_000, 6), "ogg", "libopus")),
    "opus speech": ("opus", lambda: encoded_by_ffmpeg(sound(40_000, 1), "ogg", "libopus", RATE, b="12000")),
    "mp3": ("mp3", lambda: encoded_by_ffmpeg(stereo(), "mp3", "libmp3lame")),
    "mp3 of a variable bitrate": ("mp3", lambda: encoded(stereo(), "MP3", rate=44_100)),
    "mp3 at 8 kHz": ("mp3", lambda: encoded(sound(70_000, 1), "MP3", rate=8000)),
    "mp3 in tiny frames": ("mp3", lambda: encoded_by_ffmpeg(stereo(), "mp3", "libmp3lame", 24_000, b="8000")),
    "mp3 without a count": (
        "mp3",
        lambda: encoded_by_ffmpeg(stereo(), "mp3", "libmp3lame", options={"write_xing": "0"}),
    ),
    "mp3 in wav": ("mp3", lambda: encoded_by_ffmpeg(stereo(), "wav", "libmp3lame")),
}


@functools.cache
def file_of(codec):
    return CODECS[codec][1]()


@pytest.mark.parametrize("codec", CODECS)
def test_each_codec_decodes_as_in_ffmpeg(codec):
    (expected, rate), header = by_ffmpeg(file_of(codec)), info(file_of(codec))
    assert_close(decoded(file_of(codec)), expected, 0 if header["format"] in ("wav", "aiff", "flac") else LOSSY)
    assert [header[key] for key in ("format", "rate", "channels", "samples")] == [
        CODECS[codec][0],
        rate,
        *expected.shape,
    ]


@pytest.mark.parametrize("codec", CODECS)
def test_a_time_range_is_a_slice_of_the_whole(codec):
    whole, rate = decoded(file_of(codec)), info(file_of(codec))["rate"]
    starts = [1, 1152, 4096, *np.linspace(0, whole.shape[1] - 1, 8, dtype=int)]
    rows = files(*[file_of(codec)] * len(starts), start=np.array(starts) / rate)
    parts = computed(rows, af.audio.decode("audio", mono=False, offset="start", duration=3000 / rate))
    for first, part in zip(starts, parts, strict=True):
        # The state of an Opus decoder never quite forgets where it began.
        assert_close(part, whole[:, first : first + 3000], 5e-3 if "opus" in codec else 0)


@pytest.mark.parametrize("length", [1, 100, 1152, 5000])
@pytest.mark.parametrize(("format", "subtype"), [("MP3", None), ("OGG", "VORBIS"), ("OGG", "OPUS"), ("FLAC", None)])
def test_delay_and_padding_are_trimmed(format, subtype, length):
    content = encoded(sound(length, 2), format, subtype, 48_000)
    assert decoded(content).shape == (2, length)
    assert_close(decoded(content), by_libsndfile(content)[0], LOSSY)


@pytest.mark.parametrize("channels", [1, 2, 5])
def test_mono_is_the_mean_of_the_channels(channels):
    samples = sound(500, channels)
    assert_close(decoded(encoded(samples, subtype="FLOAT"), mono=True), samples.mean(axis=0), 1e-7)


def id3(body):
    return b"ID3\4\0\0" + bytes(len(body) >> shift & 127 for shift in (21, 14, 7, 0)) + body


def cover():
    """Like a picture, it has bytes that pass for the header of a frame."""
    return np.random.default_rng(0).bytes(3000) + b"\xff\xfb\x90\x00" + bytes(600)


@pytest.mark.parametrize("codec", ["wav", "flac", "vorbis", "opus", "mp3", "mp3 without a count"])
def test_tags_around_a_file_change_nothing(codec):
    ape = cover() + b"APETAGEX" + struct.pack("<4I8x", 2000, len(cover()) + 32, 1, 0)
    old = b"TAG" + b"title".ljust(90, b"\0") + b"1999" + bytes(31)
    for before, after in [(id3(cover()), b""), (b"", old), (b"", ape), (id3(b"a") + id3(b"b"), ape + old)]:
        assert_close(decoded(before + file_of(codec) + after), decoded(file_of(codec)))


@pytest.mark.parametrize("between", [b"", id3(cover()), cover()], ids=["nothing", "a tag", "junk"])
def test_joined_mp3_files_are_read_to_the_end(between):
    first, second = (encoded(sound(length, 2, seed=length), "MP3", rate=44_100) for length in (9300, 20_100))
    both, head, tail = decoded(first + between + second), decoded(first), decoded(second)
    # Frames are whole, and the second file's delay of 1,105 samples stays.
    begins = -(-(head.shape[1] + 1105) // 1152) * 1152
    assert_close(both[:, : head.shape[1]], head)
    assert_close(both[:, begins : begins + tail.shape[1]], tail, 1e-4)
    assert info(first + between + second)["samples"] == both.shape[1]


def test_an_mp3_stream_may_start_and_end_within_a_frame():
    content = encoded_by_ffmpeg(stereo(), "mp3", "libmp3lame", options={"write_xing": "0"}, reservoir="0", b="128000")
    assert_close(decoded(content[1000:-100])[:, -20_000:], decoded(content)[:, -21_152:-1152])


@pytest.mark.parametrize("size", [0, 0x7FFFFFFF, 0xFFFFFFFF, 1001, 1036])
def test_a_wav_with_an_unknown_or_slightly_wrong_size_opens(size):
    content = encoded(sound(500))
    assert_close(decoded(content[:40] + struct.pack("<I", size) + content[44:]), decoded(content))


def test_a_flac_that_was_written_to_a_pipe_has_no_count():
    content = file_of("flac")[:22] + bytes(4) + file_of("flac")[26:]
    assert_close(decoded(content), decoded(file_of("flac")))
    assert info(content)["samples"] == 70_000


def deep_flac(samples, mode):
    file = io.BytesIO()
    with av.open(file, "w", format="flac") as output:
        options = {"strict": "-2", "bits_per_raw_sample": "32", "ch_mode": mode}
        stream = output.add_stream("flac", rate=48_000, layout="stereo", options=options)
        stream.format = "s32"
        frame = av.AudioFrame.from_ndarray((samples.T * 2**31).astype(np.int32).reshape(1, -1), "s32", "stereo")
        frame.rate, frame.pts = 48_000, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


def test_flac_of_32_bits_is_right_or_refused():
    samples = sound(8000, 2)
    assert_close(decoded(deep_flac(samples, "indep")), samples, 1e-7)
    with pytest.raises(af.DataError, match="32 bits and joint stereo"):
        decoded(deep_flac(samples, "mid_side"))

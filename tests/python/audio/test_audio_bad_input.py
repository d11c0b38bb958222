"""Damaged and unsupported files, limits, and wrong calls."""

import re

import arrowfeed as af
import numpy as np
import pytest
from audio_support import (
    applied,
    assert_close,
    computed,
    copies,
    decoded,
    encoded,
    encoded_by_ffmpeg,
    files,
    info,
    sound,
    start,
)

KINDS = {
    "WAV": ("WAV", "PCM_16"),
    "AIFF": ("AIFF", "PCM_16"),
    "FLAC": ("FLAC", "PCM_16"),
    "Ogg": ("OGG", "VORBIS"),
    "Opus": ("OGG", "OPUS"),
    "MP3": ("MP3", "MPEG_LAYER_III"),
    "IMA": ("WAV", "IMA_ADPCM"),
    "MS": ("WAV", "MS_ADPCM"),
}


def file_of(kind, length=60_000):
    return encoded(sound(length), *KINDS[kind])


def flipped(content, at):
    return content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :]


def outcome(content):
    try:
        return decoded(content)
    except af.DataError:
        return None


@pytest.mark.parametrize("kind", list(KINDS)[:6])
def test_a_cut_file_names_its_path_row_and_codec(tmp_path, kind):
    content = file_of(kind)
    (tmp_path / "a.wav").write_bytes(content)
    for size in (100, len(content) // 2, len(content) * 9 // 10):
        (tmp_path / "b.wav").write_bytes(content[:size])
        with pytest.raises(af.DataError, match=rf"b\.wav, row 1.* {kind} file is damaged or cut short"):
            af.open(tmp_path).map(x=af.audio.decode("audio")).to_arrow()


@pytest.mark.parametrize("kind", KINDS)
def test_no_start_of_a_file_passes_for_the_whole(kind):
    content = file_of(kind, 5000)
    assert [size for size in range(0, 300, 7) if outcome(content[:size]) is not None] == []


@pytest.mark.parametrize("kind", ["FLAC", "Ogg", "Opus"])
def test_a_format_with_checksums_never_gives_other_samples(kind):
    content = file_of(kind)
    whole = decoded(content)
    for at in range(50, len(content), len(content) // 30):
        found = outcome(flipped(content, at))
        assert found is None or np.array_equal(found, whole), at


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_header_gives_samples_or_an_error_about_the_row(kind):
    content = file_of(kind, 2000)
    found = [outcome(flipped(content, at)) for at in range(64)]
    assert all(each is None or np.isfinite(each).all() for each in found)
    assert kind == "MP3" or any(each is None for each in found)


@pytest.mark.parametrize("kind", ["Ogg", "Opus"])
def test_a_missing_page_is_noticed(kind):
    content = file_of(kind, 100_000)
    pages = [found.start() for found in re.finditer(b"OggS", content)]
    with pytest.raises(af.DataError, match="a page is missing"):
        decoded(content[: pages[-3]] + content[pages[-2] :])
    with pytest.raises(af.DataError, match="last page is missing"):
        info(content[: pages[-1]])


def test_a_lost_frame_is_noticed_in_a_flac_without_a_count():
    content = file_of("FLAC")
    with pytest.raises(af.DataError, match="a frame is missing"):
        decoded(flipped(content[:22] + bytes(4) + content[26:], len(content) // 2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"", "empty"),
        (lambda: b"<html>Not found</html>", 'starts with "<html>'),
        (lambda: encoded(sound(0)), "no samples"),
        (lambda: encoded_by_ffmpeg(sound(3000, 2), "adts", "aac"), "this is AAC"),
        (lambda: encoded_by_ffmpeg(sound(3000, 2), "mp4", "aac"), "M4A"),
        (lambda: encoded_by_ffmpeg(sound(3000, 2), "webm", "libopus"), "WebM"),
        (lambda: encoded_by_ffmpeg(sound(3000, 2), "mp2", "mp2"), "this is MP2"),
        (lambda: encoded(sound(), "WAV", "GSM610"), "GSM"),
        (lambda: encoded(sound(), "WAV", "G721_32"), "G.721"),
        (lambda: encoded(sound(), "NIST"), "SPHERE"),
        (lambda: encoded(sound(), "CAF"), "CAF"),
        (lambda: encoded(sound(), "AU"), "Sun AU"),
        (lambda: encoded(sound(), "W64"), "Wave64"),
        (lambda: file_of("Ogg", 2000) * 2, "chain"),
        (lambda: file_of("Opus", 2000) * 2, "chain"),
        (lambda: encoded(np.float32([0.5, np.nan]), subtype="FLOAT"), "NaN or infinite"),
    ],
)
def test_what_is_not_read_is_named(make, message):
    with pytest.raises(af.DataError, match=f"row 0.*{message}"):
        decoded(make())


def test_bad_files_are_replaced_or_skipped(tmp_path):
    good = [sound(400, seed=seed) for seed in range(4)]
    contents = [*(encoded(each, subtype="FLOAT") for each in good), b"", file_of("FLAC")[:5000]]
    for row, content in enumerate(contents):
        (tmp_path / f"{row}.wav").write_bytes(content)
    rows = af.open(tmp_path).map(x=af.audio.decode("audio")).select("x")
    loader = rows.batch(6, pad={"x": 0}).loader(on_error="replace")
    with pytest.warns(UserWarning):
        [batch] = loader
    assert_close(batch["x"][:4], good)
    assert all(any(np.array_equal(own, each) for each in good) for own in batch["x"][4:])
    assert batch["x_lengths"].tolist() == [400] * 6
    assert sorted(row["file"] for row in loader.errors()) == [str(tmp_path / name) for name in ("4.wav", "5.wav")]
    with pytest.warns(UserWarning):
        assert len(rows.cache(on_error="skip")) == 4


def test_the_limit_holds_for_all_channels_and_at_every_step():
    content = encoded(sound(1000, 2), "FLAC")
    assert decoded(content, max_samples=2000).size == 2000
    assert decoded(content, max_samples=320, duration=0.01).size == 320
    for options in ({"max_samples": 1999}, {"max_samples": 2000, "rate": 32_000}):
        with pytest.raises(af.DataError, match="more than the limit of .*max_samples"):
            decoded(content, **options)
    with pytest.raises(af.DataError, match="limit of 250000000"):
        decoded(content[:21] + bytes([content[21] | 15]) + content[22:])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: af.audio.decode("x"), "use from_array"),
        (lambda: af.audio.decode("name"), "open their folder"),
        (lambda: af.audio.from_array("audio"), "use decode"),
        (lambda: af.audio.from_array("x").mel(), "needs the sample rate"),
        (lambda: af.audio.decode("audio", rate=16), "rate of decode must be"),
        (lambda: start().decibels(), "takes features"),
        (lambda: start().spec_augment(), "takes features"),
        (lambda: start().mel().gain(3), "takes samples"),
        (lambda: start().mel().log().decibels(), "logarithms already"),
        (lambda: start().mel(hop=3), "no option hop.*hop_length"),
        (lambda: start().mel(f_min=9000), "below f_max"),
        (lambda: start().mel(20).mfcc(40), "at most the number of mel bins"),
        (lambda: start().spectrogram().mel(n_fft=512), "does nothing after spectrogram"),
        (lambda: start().spectrogram(win_length=500), "at most n_fft"),
        (lambda: start().spectrogram(window="kaiser"), '"hann"'),
        (lambda: start().spectrogram(2000, center=False), "fewer than a frame"),
        (lambda: start().random_crop(1.5), "whole number"),
        (lambda: start().gain("name"), "must be a number"),
        (lambda: start().normalize("standard", level=1), "level"),
        (lambda: start().add_noise(3, "audio"), "use decode"),
        (lambda: start().reverb(af.audio.decode("audio")), "give rate"),
    ],
)
def test_a_wrong_call_fails_before_any_row_is_read(make, message):
    with pytest.raises(af.InvalidError, match=message):
        copies(sound(1000), audio=[b""], name=["a"]).map(y=make())


def test_arguments_of_a_wrong_kind():
    with pytest.raises(TypeError, match="power"):
        start().spectrogram(power=None)
    with pytest.raises(TypeError, match="noise"):
        start().add_noise(3, [1, 2, 3])


def test_a_wrong_value_in_a_row_names_that_row():
    with pytest.raises(af.DataError, match="row 1.*factor of speed"):
        computed(copies(sound(100), 2, factor=[1.0, 0.0]), start().speed("factor"))
    with pytest.raises(af.DataError, match="row 1.*past the end"):
        computed(files(*[file_of("WAV", 8000)] * 2, at=[0.4, 0.6]), af.audio.decode("audio", offset="at"))
    with pytest.raises(af.DataError, match="put the time last"):
        applied(start(), sound(1000, 2).T)
    with pytest.raises(af.DataError, match="silent"):
        applied(start().reverb(np.zeros(9)), sound(100))
    with pytest.raises(af.DataError, match="NaN or infinite"):
        applied(start().whisper_features(), np.float32([0, np.inf]))

"""Waveforms and heat maps, on contact sheets and in a notebook."""

import arrowfeed as af
import numpy as np
import pytest
from audio_support import RATE, encoded, files
from image.test_image_preview import thumbnails
from image_support import by_pillow

INK, PAPER = (96, 192, 255), (16, 20, 32)


def late_tone(hertz=2000):
    """Silent in its first half."""
    time = np.arange(RATE) / RATE
    return encoded(0.5 * np.sin(2 * np.pi * hertz * time) * (time >= 0.5), "FLAC")


@pytest.mark.parametrize("column", [af.col("audio"), af.audio.decode("audio"), af.audio.decode("audio", mono=False)])
def test_files_and_samples_are_drawn_as_waveforms(tmp_path, column):
    rows = files(late_tone()).map(audio=column)
    for shown in (rows, rows.batch(1)):
        shown.preview(tmp_path / "sheet.png", size=64)
        heights = (by_pillow((tmp_path / "sheet.png").read_bytes()) == INK).all(axis=-1).sum(axis=0)
        assert heights[heights > 0].tolist() == [1] * 32 + [32] * 32


@pytest.mark.parametrize("finish", [lambda x: x, lambda x: x.decibels(80)], ids=["powers", "decibels"])
def test_features_are_drawn_with_low_frequencies_at_the_bottom(finish):
    rows = files(late_tone(2000), late_tone(6000)).map(audio=finish(af.audio.decode("audio").spectrogram()))
    for picture, place in zip(thumbnails(rows), (3 / 4, 1 / 4), strict=True):
        heat, (height, width) = picture.sum(axis=-1), picture.shape[:2]
        assert abs(heat[:, width * 3 // 4].argmax() / height - place) < 0.05
        assert heat[:, : width // 3].max() < 60


def test_a_notebook_shows_the_good_files_and_survives_the_others():
    [picture] = thumbnails(files(b"no sound", None, late_tone(), late_tone()[:200]))
    np.testing.assert_allclose(picture[2, 2], PAPER, atol=12)

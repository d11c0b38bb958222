"""The random steps: what they draw, and that they draw the same in every release.

To pin a new case, run `python -m audio.test_audio_draws` in tests/python: it adds what is missing and never changes
what is there.
"""

import json
from pathlib import Path

import arrowfeed as af
import numpy as np
import pytest
import torch
import torchaudio.transforms as T
from audio_support import assert_close, computed, copies, sound, start
from image_support import assert_alike, assert_share, one_thread  # noqa: F401

GOLDEN = Path(__file__).parents[1] / "golden" / "audio.json"
RAMP = np.arange(1, 13, dtype=np.float32)


def drawn(chain, samples, count, **options):
    return np.stack(computed(copies(samples, count), chain, **options))


def test_a_crop_starts_anywhere_and_keeps_the_channels_together():
    crops = drawn(start().random_crop(9), np.stack([RAMP, -RAMP]), 2000)
    firsts = crops[:, :1, :1]
    assert_close(crops, (firsts + np.arange(9)) * [[1], [-1]])
    for first in (1, 2, 3, 4):
        assert_share(firsts.ravel() == first, 1 / 4)
    assert_close(drawn(start().random_crop(14, fill=-1), RAMP, 1)[0], [*RAMP, -1, -1])


def test_white_noise_is_normal_and_as_loud_as_asked():
    x = sound(4000, 2) * np.float32([[1], [0.1]])
    noise = drawn(start().add_noise(12), x, 3) - x
    np.testing.assert_allclose(10 * np.log10((x**2).mean(-1) / (noise**2).mean(-1)), 12, atol=1e-3)
    assert_alike((noise[0, :1] / noise[0, 0].std()).T, np.random.default_rng(0).normal(size=(4000, 1)))
    assert abs(np.corrcoef([noise[0, 0, 1:], noise[0, 0, :-1], noise[1, 0, 1:]]) - np.eye(3)).max() < 0.07


def test_dither_has_its_deviation():
    noise = drawn(start().dither(0.01), np.zeros(4000, np.float32), 1)
    assert_alike(noise.T, np.random.default_rng(0).normal(0, 0.01, (4000, 1)))


def test_a_long_noise_starts_anywhere():
    noise = drawn(start().add_noise(0, RAMP), np.ones(10, np.float32), 900) - 1
    firsts = (9 * noise[:, 0] / (noise[:, -1] - noise[:, 0])).round()
    for first in (1, 2, 3):
        assert_share(firsts == first, 1 / 3)


def test_each_row_draws_one_of_several_sounds():
    rooms = [np.float32([1]), np.float32([-1, 0])]
    assert_share(drawn(start().reverb(rooms), RAMP, 900)[:, 0] > 0, 1 / 2)
    assert_share(drawn(start().add_noise(0, rooms), RAMP, 900)[:, 0] > 1, 1 / 2)


def test_p_is_the_chance_and_a_parameter_may_be_drawn():
    gains = 20 * np.log10(drawn(start().gain(af.random.uniform(1, 6), p=0.3), RAMP, 2000)[:, :1])
    assert_share(gains[:, 0] > 0, 0.3)
    assert_alike(gains[gains[:, 0] > 0], np.random.default_rng(0).uniform(1, 6, (2000, 1)))


@pytest.mark.usefixtures("one_thread")
@pytest.mark.parametrize("share", [1.0, 0.2])
def test_spec_augment_masks_as_torchaudio_does(share):
    def measures(features):
        times, bands = (features == 0).all(axis=0), (features == 0).all(axis=1)
        return times.sum(), times.argmax(), bands.sum(), bands.argmax()

    ones = np.ones((16, 30), np.float32)
    ours = drawn(start(features=True).spec_augment(2, 10, 1, 6, max_time_share=share, zero_masking=True), ones, 1000)
    torch.manual_seed(0)
    masking = torch.nn.Sequential(*[T.TimeMasking(10, p=share)] * 2, T.FrequencyMasking(6))
    assert_alike([measures(each) for each in ours], [measures(masking(torch.tensor(ones)).numpy()) for _ in ours])


def test_masks_hold_the_mean_by_default():
    features = sound(50, 20)
    masked = drawn(start(features=True).spec_augment(), features, 4)
    assert 0 < (masked != features).mean() < 1
    np.testing.assert_allclose(masked[masked != features], features.mean(), atol=1e-7)


def test_draws_differ_by_row_epoch_and_seed_but_not_by_threads_or_batches():
    chain, x = start().random_crop(50).add_noise(af.random.uniform(0, 20)), sound(500)
    ways = [drawn(chain, x, 8, **options) for options in ({}, {"epoch": 1}, {"seed": 1})]
    assert len(np.unique(np.concatenate(ways), axis=0)) == 24
    batches = copies(x, 8).map(x=chain).batch(3).loader(threads=3)
    assert_close(np.concatenate([batch["x"] for batch in batches]), ways[0])


PINNED = {
    "random_crop": lambda: start().random_crop(2),
    "white noise": lambda: start().pad_or_trim(3).add_noise(0),
    "given noises": lambda: start().pad_or_trim(3).add_noise(0, [RAMP, -RAMP[:7]]),
    "dither": lambda: start().pad_or_trim(3).dither(1),
    "reverb": lambda: start().pad_or_trim(2).reverb([RAMP[:2], -RAMP[:3], RAMP]),
    "a chance and a drawn parameter": lambda: start().pad_or_trim(1).gain(af.random.uniform(-6, 6), p=0.5),
    "spec_augment": lambda: start().spectrogram(4, hop_length=3).spec_augment(1, 4, 1, 3, zero_masking=True),
}


def two_epochs(case):
    return np.stack([drawn(PINNED[case](), RAMP, 4, epoch=epoch) for epoch in (0, 1)])


@pytest.mark.parametrize("case", PINNED)
def test_draws_are_those_of_earlier_releases(case):
    np.testing.assert_allclose(two_epochs(case), json.loads(GOLDEN.read_text())[case], rtol=1e-5, atol=1e-4)


if __name__ == "__main__":
    known = json.loads(GOLDEN.read_text()) if GOLDEN.exists() else {}
    known |= {case: two_epochs(case).astype(float).round(5).tolist() for case in PINNED if case not in known}
    GOLDEN.write_text(
        "{\n" + ",\n".join(f"  {json.dumps(case)}: {json.dumps(own)}" for case, own in known.items()) + "\n}\n"
    )

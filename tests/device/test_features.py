"""Spectrograms and what follows them give the CPU's values on the GPU, and torchaudio's."""

import arrowfeed as af
import numpy as np
import pyarrow as pa
import pytest
import torch
from support import assert_as_on_the_cpu, downloaded, sounds

# The tolerances that the manual states. That of powers is a share of the batch's largest.
POWERS, DECIBELS, WHISPER = 2e-6, 0.02, 1e-4

SPECTRA = {
    "spectrogram": lambda x: x.spectrogram(),
    "magnitudes": lambda x: x.spectrogram(n_fft=128, win_length=100, hop_length=37, power=1, window="hamming"),
    "odd size": lambda x: x.spectrogram(n_fft=101, power=1.5, normalized=True, pad_mode="constant"),
    "twice an odd size": lambda x: x.spectrogram(n_fft=6),
    "smallest": lambda x: x.spectrogram(n_fft=2),
    "not centred": lambda x: x.spectrogram(n_fft=64, center=False),
    "longer than the sound": lambda x: x.spectrogram(n_fft=2048),
    "mel": lambda x: x.mel(40, hop_length=80),
    "slaney": lambda x: x.mel(20, n_fft=256, f_min=100, f_max=3000, norm="slaney", mel_scale="slaney"),
    "mel of a spectrogram": lambda x: x.spectrogram(n_fft=256).mel(30),
}
LOGARITHMS = {
    "decibels": lambda x: x.mel(40).decibels(),
    "top_db": lambda x: x.spectrogram(n_fft=64, power=1).decibels(top_db=20),
    "log": lambda x: x.mel(40).log(),
    "mfcc": lambda x: x.mfcc(13, n_mels=30),
    "mfcc of logarithms": lambda x: x.mel(30).log().mfcc(13),
    "log_mels": lambda x: x.mel(30).mfcc(13, log_mels=True),
    "masks": lambda x: x.mel(40, hop_length=20).decibels().spec_augment(freq_mask_param=9, max_time_share=0.4, p=0.7),
    "zero masks": lambda x: x.mel(40, hop_length=20).log().spec_augment(zero_masking=True).spec_augment(n_time_masks=0),
}


def start(rate=8000):
    return af.audio.from_array("x", rate=rate)


def padded(chain, rows=None):
    return lambda moved: moved((rows or sounds()).shuffle().batch(4, pad={"x": 0})).map(x=chain)


def assert_same_powers(driver, pipeline, **options):
    largest = max(batch["x"].max() for batch in pipeline(lambda batches: batches))
    assert_as_on_the_cpu(driver, pipeline, POWERS * largest, **options)


@pytest.mark.parametrize("name", SPECTRA)
def test_spectra(driver, name):
    assert_same_powers(driver, padded(SPECTRA[name](start())))


@pytest.mark.parametrize("name", LOGARITHMS)
def test_logarithms(driver, name):
    assert_as_on_the_cpu(driver, padded(LOGARITHMS[name](start())), DECIBELS)


@pytest.mark.parametrize("preload", [False, True])
@pytest.mark.parametrize("pad", [None, {"x": 0}])
def test_whisper_features(driver, pad, preload):
    features = start(16000).whisper_features()
    batches = sounds().shuffle().batch(4, pad=pad)
    assert_as_on_the_cpu(driver, lambda moved: moved(batches).map(x=features), WHISPER, preload=preload)


def test_whisper_features_refuse_more_than_30_seconds(driver):
    batches = af.from_dict({"x": pa.array([np.zeros(length, "float32") for length in (100, 496_000)])}).batch(2)
    with pytest.raises(af.DataError, match=r"lasts 31.0 s"):
        downloaded(driver, batches.to_device("cuda").map(x=start(16000).whisper_features()).loader())


def test_whisper_features_of_30_seconds(driver):
    rng = np.random.default_rng(0)
    samples = [rng.normal(0, 0.1, length).astype("float32") for length in (479_900, 481_000, 1, 200_000)]
    batches = af.from_dict({"x": pa.array(samples)}).batch(4)
    [batch] = downloaded(driver, batches.to_device("cuda").map(x=start(16000).whisper_features(128)).loader())
    np.testing.assert_allclose(batch["x"], batches.map(x=start(16000).whisper_features(128))[0]["x"], 0, WHISPER)


@pytest.mark.parametrize(("n_fft", "chunk"), [(64, 524_288), (66, 262_144)])
def test_many_frames_take_several_chunks(driver, n_fft, chunk):
    batches = af.from_dict({"x": np.random.default_rng(0).normal(0, 0.1, (3, chunk // 3 + 1000))}).batch(3)
    assert_same_powers(driver, lambda moved: moved(batches).map(x=start().mel(4, n_fft=n_fft, hop_length=1)))


@pytest.mark.parametrize("dtype", ["int16", "float16", "float64"])
def test_channels_and_other_types_of_samples(driver, dtype):
    samples = np.random.default_rng(0).normal(0, 3000 if dtype == "int16" else 0.1, (6, 2, 700)).astype(dtype)
    batches = af.from_dict({"x": samples}).batch(4)
    chain = start().mel(20).decibels(top_db=15).spec_augment(freq_mask_param=5, time_mask_param=2)
    assert_as_on_the_cpu(driver, lambda moved: moved(batches).map(x=chain), DECIBELS)


def test_steps_in_separate_maps_and_on_features_from_the_host(driver):
    batches = sounds().map(x=start().spectrogram()).batch(4, pad={"x": 0})
    later = af.audio.from_array("x")
    assert_as_on_the_cpu(driver, lambda moved: moved(batches).map(x=later.mel(20)).map(x=later.decibels()), DECIBELS)


def test_random_masks_on_preloaded_features(driver):
    chain = start().pad_or_trim(900).mel(20, hop_length=30).decibels().spec_augment(freq_mask_param=5)
    batches = sounds().map(x=chain).shuffle().batch(4)
    assert "gather preloaded float32, then spec_augment" in batches.to_device("cuda", preload=True).explain()
    assert_as_on_the_cpu(driver, lambda moved: moved(batches), DECIBELS, preload=True)


def test_torchaudio_agrees(driver):
    transforms = pytest.importorskip("torchaudio").transforms
    batches = sounds().batch(11, pad={"x": 0})
    [batch] = downloaded(driver, batches.to_device("cuda").map(x=start().mel(30).decibels()).loader())
    mel = transforms.MelSpectrogram(8000, n_mels=30)(torch.from_numpy(batches[0]["x"]))
    np.testing.assert_allclose(batch["x"], transforms.AmplitudeToDB()(mel), 0, DECIBELS)


@pytest.mark.parametrize("preload", [False, True])
@pytest.mark.parametrize(
    ("samples", "message"),
    [([0.5, np.nan], "NaN or infinite"), ([np.inf], "NaN or infinite"), ([], "no samples are left")],
)
def test_a_bad_sound_is_named_or_replaced(driver, samples, message, preload):
    batches = af.from_dict({"x": pa.array([[0.5] * 500, samples, [0.1] * 300], pa.list_(pa.float32()))}).batch(3)
    features = start(16000).whisper_features()
    with pytest.raises(af.DataError, match=f'row 1, column "x": .*{message}'):
        list(batches.to_device("cuda", preload=preload).map(x=features).loader())
    if not preload:
        with pytest.warns(match="replaced"):
            assert_as_on_the_cpu(driver, lambda moved: moved(batches).map(x=features), WHISPER, on_error="replace")


def test_preloaded_channels(driver):
    batches = af.from_dict({"x": np.random.default_rng(0).normal(0, 0.1, (6, 2, 700))}).shuffle().batch(4)
    assert_as_on_the_cpu(driver, lambda moved: moved(batches).map(x=start().mel(20).log()), DECIBELS, preload=True)


@pytest.mark.parametrize(
    ("message", "pad", "chain"),
    [
        ("audio_gain cannot run on the GPU", {"x": 0}, start().gain(3).mel()),
        ("one channel at 16000 Hz", None, start().whisper_features()),
    ],
)
def test_what_the_gpu_lacks_is_refused_by_name(message, pad, chain):
    with pytest.raises(af.InvalidError, match=f"{message}.*move it before to_device"):
        sounds().batch(4, pad=pad).to_device("cuda").map(x=chain)


@pytest.mark.parametrize("preload", [False, True])
def test_unequal_lengths_need_padding(preload):
    with pytest.raises(af.InvalidError, match='"x": mel needs clips of one length on the GPU; give batch a pad'):
        list(sounds().batch(4).to_device("cuda", preload=preload).map(x=start().mel()).loader())


def test_a_step_on_the_host_may_follow_the_padding(driver):
    batches = sounds().batch(4, pad={"x": 0}).map(x=start().gain(3))
    assert_as_on_the_cpu(driver, lambda moved: moved(batches).map(x=start().mel(20).log()), DECIBELS)

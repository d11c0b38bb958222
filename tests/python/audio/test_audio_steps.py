"""Each step that draws nothing against torchaudio, librosa or transformers, within the tolerances of docs/audio.md."""

import arrowfeed as af
import librosa
import numpy as np
import pytest
import scipy.signal
import torch
import torchaudio.functional as F
import torchaudio.transforms as T
from audio_support import RATE, applied, assert_close, by_libsndfile, computed, copies, decoded, encoded, sound, start
from image_support import one_thread  # noqa: F401

pytestmark = [pytest.mark.usefixtures("one_thread"), pytest.mark.filterwarnings("ignore:At least one mel filterbank")]

WINDOWS = {"hamming": torch.hamming_window, "blackman": torch.blackman_window, "rectangular": torch.ones}


@pytest.fixture(params=[None, 2], ids=["mono", "stereo"])
def x(request):
    return sound(4001, request.param)


def exact(x):
    """In single precision, torchaudio's own rounding would be most of the difference."""
    return torch.from_numpy(x).double()


def assert_near_peak(actual, expected, share=1e-5):
    assert_close(actual, expected, share * float(abs(expected).max()))


def theirs(options):
    return {"window_fn" if key == "window" else key: WINDOWS.get(value, value) for key, value in options.items()}


@pytest.mark.parametrize(("old", "new"), [(44_100, RATE), (8000, RATE), (48_000, RATE), (RATE, 22_050), (RATE, RATE)])
@pytest.mark.parametrize("options", [{}, {"lowpass_filter_width": 32, "rolloff": 0.9}])
def test_resample(x, old, new, options):
    assert_close(applied(start(old).resample(new, **options), x), F.resample(exact(x), old, new, **options), 1e-5)


def test_resampling_between_rates_without_a_common_factor():
    x = sound(3000)
    expected = F.resample(exact(x), 1009, 997, lowpass_filter_width=40)
    assert_close(applied(start(1009).resample(997, lowpass_filter_width=40), x), expected, 1e-5)


def test_decode_resamples_likewise_and_carries_nothing_to_the_next_clip(x):
    assert_close(decoded(encoded(x, subtype="FLOAT"), rate=8000), np.atleast_2d(applied(start().resample(8000), x)))
    first, *others = computed(copies(x, 5), start().resample(11_025), threads=1)
    assert all(np.array_equal(first, other) for other in others)


@pytest.mark.parametrize("factor", [0.9, 1.0, 1.1])
def test_speed(x, factor):
    assert_close(applied(start().speed(factor), x), F.speed(exact(x), RATE, factor)[0], 1e-5)


@pytest.mark.parametrize("factor", [0.8, 1.0, 1.3])
def test_time_stretch(x, factor):
    window = torch.hann_window(512, dtype=torch.float64)
    spectrum = torch.stft(exact(x), 512, window=window, return_complex=True)
    stretched = F.phase_vocoder(spectrum, factor, torch.linspace(0, np.pi * 128, 257, dtype=torch.float64)[:, None])
    expected = torch.istft(stretched, 512, window=window, length=round(x.shape[-1] / factor))
    assert_close(applied(start().time_stretch(factor), x), expected, 1e-5)


@pytest.mark.parametrize("steps", [-12, -3, 4])
def test_pitch_shift(x, steps):
    # At a low rate, since torchaudio's filters grow with its square.
    expected = F.pitch_shift(exact(x), 1000, steps, window=torch.hann_window(512, dtype=torch.float64))
    assert_close(applied(start(1000).pitch_shift(steps), x), expected, 1e-5)


def test_gain_preemphasis_and_downmix(x):
    assert_close(applied(start().gain(-7.5), x), F.gain(exact(x), -7.5), 1e-6)
    assert_close(applied(start().preemphasis(), x), F.preemphasis(exact(x)), 1e-6)
    assert_close(applied(start().preemphasis(0.5), x), F.preemphasis(exact(x), 0.5), 1e-6)
    assert_close(applied(start().downmix(), x), np.atleast_2d(x).mean(axis=0), 1e-6)


@pytest.mark.parametrize("length", [4001, 700])
def test_a_given_noise_is_repeated_and_added(x, length):
    noise = sound(length, seed=1)
    repeated = np.broadcast_to(np.resize(noise, x.shape[-1]), x.shape).copy()
    expected = F.add_noise(exact(x), exact(repeated), torch.full(x.shape[:-1], 6.0))
    assert_close(applied(start().add_noise(6, noise), x), expected, 1e-6)
    assert_close(computed(copies(x, noise=noise[None]), start().add_noise(6, "noise"))[0], expected, 1e-6)


@pytest.mark.parametrize("length", [31, 300, 6000])
def test_reverb(x, length):
    response = sound(length, seed=2) * np.exp(-np.arange(length) / 800, dtype=np.float32)
    response[30] = -2
    whole = scipy.signal.fftconvolve(x.astype(float), np.array(response / np.linalg.norm(response), ndmin=x.ndim))
    assert_close(applied(start().reverb(response), x), whole[..., 30 : 30 + x.shape[-1]], 1e-5)


def test_a_noise_of_another_rate_is_resampled():
    rows = copies(sound(2000), audio=[encoded(sound(1000, seed=1), rate=8000)])
    at_rates = [start().add_noise(0, af.audio.decode("audio", rate=rate)) for rate in (8000, RATE)]
    assert_close(*(computed(rows, each)[0] for each in at_rates))


@pytest.mark.parametrize("options", [{}, {"top_db": 20}, {"top_db": 30, "frame_length": 401, "hop_length": 100}])
def test_trim_silence(x, options):
    quiet = np.concatenate([x * 1e-4, x * 0.02, x, x * 1e-4], axis=-1)
    expected = librosa.effects.trim(quiet, **options)[0]
    assert expected.shape[-1] < 3 * x.shape[-1]
    assert_close(applied(start().trim_silence(**options), quiet), expected)


def test_pad_or_trim(x):
    assert_close(applied(start().pad_or_trim(100), x), x[..., :100])
    expected = librosa.util.fix_length(x, size=5000, constant_values=-1)
    assert_close(applied(start().pad_or_trim(5000, fill=-1), x), expected)


def test_normalize(x):
    assert_close(applied(start().normalize(), x), x / abs(x).max(), 1e-6)
    assert_close(applied(start().normalize("rms", level=0.2), x), 0.2 * x / np.sqrt((x**2).mean()), 1e-6)
    assert_close(applied(start().normalize("standard"), x), (x - x.mean()) / np.sqrt(x.var() + 1e-7), 1e-6)
    mel = exact(applied(start().mel(20).log(), x))
    expected = (mel - mel.mean(-1, keepdim=True)) / (mel.var(-1, keepdim=True, correction=0) + 1e-7).sqrt()
    assert_close(applied(start().mel(20).log().normalize("per_feature"), x), expected, 1e-6)


@pytest.mark.parametrize("mode", ["peak", "rms", "standard"])
def test_silence_stays_silent(mode):
    silence = np.zeros(3000, np.float32)
    assert_close(applied(start().add_noise(10).trim_silence().pitch_shift(2).normalize(mode), silence), silence)


FRAMINGS = [
    {},
    {"n_fft": 512, "win_length": 401, "hop_length": 160, "window": "hamming"},
    {"n_fft": 255, "power": 1.0, "window": "blackman", "pad_mode": "constant"},
    {"n_fft": 256, "hop_length": 300, "power": 1.5, "window": "rectangular", "center": False, "normalized": True},
]
MELS = [
    {},
    {"n_mels": 40, "n_fft": 512, "hop_length": 160, "f_min": 20, "f_max": 7600},
    {"n_mels": 64, "norm": "slaney", "mel_scale": "slaney", "power": 1.0},
]


@pytest.mark.parametrize("options", FRAMINGS)
def test_spectrogram(x, options):
    assert_near_peak(applied(start().spectrogram(**options), x), T.Spectrogram(**theirs(options))(exact(x)))


@pytest.mark.parametrize("options", MELS + FRAMINGS[1:])
def test_mel(x, options):
    expected = T.MelSpectrogram(RATE, **theirs(options)).double()(exact(x))
    assert_near_peak(applied(start().mel(**options), x), expected, 1e-4)


def test_mel_as_librosa_has_it(x):
    ours = start().mel(n_fft=2048, hop_length=512, pad_mode="constant", norm="slaney", mel_scale="slaney")
    expected = librosa.feature.melspectrogram(y=x, sr=RATE)
    assert_near_peak(applied(ours, x), expected, 1e-4)
    assert_close(applied(ours.decibels(80), x), librosa.power_to_db(expected), 1e-3)


@pytest.mark.parametrize(("power", "kind"), [(2, "power"), (1, "magnitude")])
@pytest.mark.parametrize("top_db", [None, 30])
def test_decibels_and_log(x, power, kind, top_db):
    chain = start().spectrogram(power=power)
    powers = exact(applied(chain, x))
    assert_close(applied(chain.decibels(top_db), x), T.AmplitudeToDB(kind, top_db)(powers), 1e-4)
    assert_close(applied(chain.log(), x), (powers + 1e-6).log(), 1e-4)


@pytest.mark.parametrize("options", MELS[:2])
@pytest.mark.parametrize("log_mels", [False, True])
def test_mfcc(x, options, log_mels):
    expected = T.MFCC(RATE, 13, log_mels=log_mels, melkwargs=options).double()(exact(x))
    assert_close(applied(start().mfcc(13, log_mels=log_mels, **options), x), expected, 1e-3)


def test_features_may_be_made_in_stages(x):
    spectrogram, whole = start().spectrogram(512), applied(start().mfcc(13, n_mels=40, n_fft=512), x)
    for chain in (
        spectrogram.mfcc(13, n_mels=40),
        spectrogram.mel(40).mfcc(13),
        spectrogram.mel(40).decibels(80).mfcc(13),
    ):
        assert_close(applied(chain, x), whole, 1e-3)


def by_transformers(clips, n_mels):
    from transformers import WhisperFeatureExtractor

    return WhisperFeatureExtractor(n_mels)(clips, sampling_rate=RATE, return_tensors="np").input_features


@pytest.mark.parametrize("n_mels", [80, 128])
def test_whisper_features_of_speech(data, n_mels):
    paths = sorted(data.glob("audio/librispeech/flac/*.flac"))
    ours = computed(af.open(paths), af.audio.decode("audio").whisper_features(n_mels))
    assert_close(
        np.stack(ours), by_transformers([by_libsndfile(path.read_bytes())[0][0] for path in paths], n_mels), 1e-3
    )


@pytest.mark.parametrize(("length", "scale"), [(1, 1), (199, 1), (4000, 0), (4000, 1e-4), (479_900, 1), (481_000, 1)])
def test_whisper_features_at_the_edges(length, scale):
    x = sound(length) * np.float32(scale)
    assert_close(applied(start().whisper_features(), x), by_transformers([x], 80)[0], 1e-3)


@pytest.mark.parametrize("rate", [8000, RATE, 44_100])
def test_whisper_features_refuse_what_the_model_would_not_hear(rate):
    x = np.zeros(31 * rate, np.float32)
    with pytest.raises(af.DataError, match=r"lasts 31.0 s.*duration=30"):
        applied(start(rate).whisper_features(), x)
    file = af.from_dict({"audio": [encoded(x, rate=rate)]})
    assert computed(file, af.audio.decode("audio", duration=30).whisper_features())[0].shape == (80, 3000)


def test_whisper_features_mix_down_and_resample():
    x = sound(9000, 2)
    expected = by_transformers([F.resample(exact(x).mean(0), 44_100, RATE).numpy()], 80)[0]
    assert_close(applied(start(44_100).whisper_features(), x), expected, 1e-3)

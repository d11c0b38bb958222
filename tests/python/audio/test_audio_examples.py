"""The examples on audio, and Whisper fed by our features and by those of transformers."""

import re

import numpy as np
import pytest
from audio_support import RATE, by_libsndfile, encoded
from image_support import one_thread  # noqa: F401

pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture(scope="module")
def whisper():
    from transformers import WhisperForConditionalGeneration, WhisperProcessor

    try:
        return [
            kind.from_pretrained("openai/whisper-tiny") for kind in (WhisperForConditionalGeneration, WhisperProcessor)
        ]
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


def speech(data):
    return {
        str(path): by_libsndfile(path.read_bytes())[0][0] for path in sorted(data.glob("audio/librispeech/flac/*.flac"))
    }


def test_whisper_gives_the_same_transcripts_as_from_its_own_features(run_here, data, whisper):
    (model, processor), clips = whisper, speech(data)
    output = run_here("transcribe.py", data / "audio/librispeech/flac/*.flac", "--language", "en", "--batch-size", 10)
    features = processor(list(clips.values()), sampling_rate=RATE, return_tensors="pt").input_features
    texts = processor.batch_decode(model.generate(features, language="en"), skip_special_tokens=True)
    assert output.splitlines() == [f"{path}\t0\t{text.strip()}" for path, text in zip(clips, texts, strict=True)]
    said = re.findall("[A-Z']+", (data / "audio/librispeech/237-134500.trans.txt").read_text())
    assert np.isin(re.findall("[A-Z']+", " ".join(texts).upper()), said).mean() > 0.85


@pytest.mark.usefixtures("whisper")
def test_a_long_file_is_transcribed_in_parts(run_here, data, tmp_path):
    clip = list(speech(data).values())[3]
    (tmp_path / "long.flac").write_bytes(encoded(np.concatenate([clip, np.zeros(30 * RATE - len(clip)), clip]), "FLAC"))
    first, second = (line.split("\t") for line in run_here("transcribe.py", tmp_path, "--language", "en").splitlines())
    assert (first[1], second[1]) == ("0", "30")
    assert first[2] == second[2] != ""


def test_spoken_digits_are_learnt(run_here, data):
    output = run_here("spoken_digits.py", data / "audio/fsdd", "--epochs", 4)
    assert "480 recordings to learn from, 120 held out" in output
    assert float(re.findall(r"accuracy (\d+\.\d+)", output)[-1]) > 80, output

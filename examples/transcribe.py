"""Transcribes audio files with Whisper, from features that arrowfeed computes.

python examples/transcribe.py 'speech/*.flac'

Whisper hears 30 seconds at a time, so a longer file is cut into such parts. Each part gives a line.
"""

import argparse
import sys

import arrowfeed as af
from transformers import AutoTokenizer, WhisperForConditionalGeneration

SECONDS = 30


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="an audio file, a folder or a glob")
    parser.add_argument("--model", default="openai/whisper-tiny", help="default: %(default)s")
    parser.add_argument("--language", help="such as en (default: the model guesses)")
    parser.add_argument("--batch-size", type=int, default=8, help="default: %(default)s")
    return parser.parse_args()


def run(options: argparse.Namespace) -> None:
    starts = f"range(0, cast(ceil(audio_info(audio)['duration']) as bigint), {SECONDS})"
    parts = af.open(options.source).map(start=starts).explode("start")
    model = WhisperForConditionalGeneration.from_pretrained(options.model)
    tokenizer = AutoTokenizer.from_pretrained(options.model)

    features = af.audio.decode("audio", offset="start", duration=SECONDS).whisper_features(model.config.num_mel_bins)
    for batch in parts.map(features=features).drop("audio").batch(options.batch_size).loader("torch"):
        ids = model.generate(batch["features"].to(model.dtype), language=options.language)
        texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
        for path, start, text in zip(batch["path"], batch["start"].tolist(), texts, strict=True):
            print(f"{path}\t{start}\t{text.strip()}")


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except af.Error as error:
        sys.exit(f"error: {error}")

"""Each tool's way from FLAC clips to Whisper's features. The terms are those of contenders.py."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

from image_contenders import THREADS, Epoch

RATE, SECONDS, MELS, CLIPS_PER_BATCH = 16_000, 30, 80, 16


def arrowfeed_speech(folder: Path, *, source: str = "data.arrow", threads: int | None = None) -> Epoch:
    import arrowfeed as af
    import torch  # noqa: F401

    mel = af.audio.decode("audio", rate=RATE).whisper_features(MELS)

    def epoch(number: int) -> Generator[int, None, None]:
        batches = af.open(folder / source).map(mel=mel).select("mel").shuffle().batch(CLIPS_PER_BATCH)
        loader = batches.loader("torch", threads=threads)
        loader.set_epoch(number)
        yield from (len(batch["mel"]) for batch in loader)

    return epoch


def dataloader_speech(folder: Path) -> Epoch:
    import soundfile
    import torch
    from transformers import WhisperFeatureExtractor

    extractor, paths = WhisperFeatureExtractor(MELS), sorted((folder / "files").rglob("*.flac"))

    def features(chosen: list[Path]) -> Any:
        clips = [soundfile.read(path, dtype="float32")[0] for path in chosen]
        return extractor(clips, sampling_rate=RATE, return_tensors="pt").input_features

    def epoch(_: int) -> Generator[int, None, None]:
        options = {"shuffle": True, "num_workers": THREADS, "collate_fn": features}
        yield from map(len, torch.utils.data.DataLoader(paths, CLIPS_PER_BATCH, **options))

    return epoch


def dali_speech(folder: Path) -> Epoch:
    """Does a little less than the others: it leaves out Whisper's last shift and scale."""
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=CLIPS_PER_BATCH, num_threads=THREADS, device_id=None)
    def features() -> Any:
        files, _ = fn.readers.file(file_root=str(folder / "files"), shuffle_after_epoch=True, name="clips")
        samples, _ = fn.decoders.audio(files, downmix=True)
        powers = fn.spectrogram(fn.pad(samples, shape=[SECONDS * RATE]), nfft=400, window_length=400, window_step=160)
        return fn.to_decibels(fn.mel_filter_bank(powers, nfilter=MELS, sample_rate=RATE), cutoff_db=-80)

    def epoch(_: int) -> Generator[int, None, None]:
        pipeline = features()
        pipeline.build()
        yield from (len(pipeline.run()[0]) for _ in range(pipeline.epoch_size("clips") // CLIPS_PER_BATCH))

    return epoch

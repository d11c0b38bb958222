"""Operators on audio, with the meanings and defaults of torchaudio.

    features = af.audio.decode("audio", rate=16_000).mel(80, hop_length=160).decibels().spec_augment()
    batches = af.open("speech/").map(mel=features).select("mel", "label").shuffle().batch(32, pad={"mel": 0})

`decode` and `from_array` start a chain, and each method of `Audio` adds a step to it. The chain runs as one operator.
"""

from ._audio import Audio
from ._sources import decode, from_array, info

__all__ = ["Audio", "decode", "from_array", "info"]

"""Trains a small network on spoken digits, with random speed, noise and masks, and prints its held-out accuracy.

python examples/spoken_digits.py path/to/free-spoken-digit-dataset/recordings

The name of each file starts with its digit. A fifth of the recordings is held out.
"""

import argparse
import sys
from pathlib import Path

import arrowfeed as af
import torch
from torch import nn

RATE, MELS, WIDTH = 8000, 32, 64


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="a folder of recordings")
    parser.add_argument("--epochs", type=int, default=20, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="decides the split and all draws (default: %(default)s)")
    return parser.parse_args()


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.frames = nn.Sequential(
            *(nn.Conv1d(MELS, WIDTH, 5, padding="same"), nn.BatchNorm1d(WIDTH), nn.ReLU()),
            *(nn.Conv1d(WIDTH, WIDTH, 5, padding="same", dilation=2), nn.BatchNorm1d(WIDTH), nn.ReLU()),
        )
        self.digits = nn.Linear(WIDTH, 10)

    def forward(self, mel: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        is_padding = torch.arange(mel.shape[-1]) >= lengths[:, None, None]
        return self.digits(self.frames(mel).masked_fill(is_padding, 0).amax(-1))


def features(samples: af.audio.Audio) -> af.audio.Audio:
    return samples.mel(MELS, n_fft=256).decibels(top_db=50).normalize("standard")


def run(options: argparse.Namespace) -> None:
    recordings = af.open(options.source).map(label=r"cast(regexp_replace(path, '.*[/\\](\d)_.*', '\1') as bigint)")
    train, test = recordings.split([0.8, 0.2], seed=options.seed, stratify="label")
    print(f"{len(train):,} recordings to learn from, {len(test):,} held out")

    samples = af.audio.decode("audio", rate=RATE)
    varied = samples.speed(af.random.choice([0.9, 1.0, 1.1])).add_noise(af.random.uniform(15, 40), p=0.5)
    masked = features(varied).spec_augment(1, 5, 1, 5)
    training = (
        train.map(mel=masked).select("mel", "label").shuffle(options.seed).batch(16, pad={"mel": 0}).loader("torch")
    )
    testing = test.map(mel=features(samples)).select("mel", "label").batch(64, pad={"mel": 0}).loader("torch")

    torch.manual_seed(options.seed)
    model = Network()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=options.epochs * len(training))
    for epoch in range(options.epochs):
        model.train()
        for batch in training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["mel"], batch["mel_lengths"]), batch["label"]).backward()
            optimizer.step()
            schedule.step()
        model.eval()
        with torch.inference_mode():
            hits = [model(batch["mel"], batch["mel_lengths"]).argmax(1) == batch["label"] for batch in testing]
        print(f"epoch {epoch + 1}: accuracy {torch.cat(hits).float().mean():.1%}")


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except af.Error as error:
        sys.exit(f"error: {error}")

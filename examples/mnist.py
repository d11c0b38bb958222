"""Trains a small convolutional network on MNIST, with random shifts and turns, and prints its held-out accuracy.

python examples/mnist.py path/to/t10k-images-idx3-ubyte.gz

The file of labels lies beside that of the images. A tenth of the digits is held out.
"""

import argparse
import sys
from pathlib import Path

import arrowfeed as af
import torch
from torch import nn

MEAN, STD = 0.1307, 0.3081


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="an idx file of images, or a folder that has just one")
    parser.add_argument("--epochs", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="decides the split and all draws (default: %(default)s)")
    return parser.parse_args()


def network() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 5, stride=2, padding=2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 5, stride=2, padding=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)),
    )


def run(options: argparse.Namespace) -> None:
    train, test = af.open(options.source).split([0.9, 0.1], seed=options.seed)
    print(f"{len(train):,} digits to learn from, {len(test):,} held out")

    pixels = af.image.from_array("image")
    moved = pixels.random_affine(10, translate=(0.07, 0.07))
    training = train.map(image=moved.normalize(MEAN, STD)).shuffle(options.seed).batch(64).loader("torch")
    testing = test.map(image=pixels.normalize(MEAN, STD)).batch(500).loader("torch")

    torch.manual_seed(options.seed)
    model = network()
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=options.epochs * len(training))
    for epoch in range(options.epochs):
        for batch in training:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch["image"]), batch["label"]).backward()
            optimizer.step()
            schedule.step()
        with torch.inference_mode():
            right = sum(int((model(batch["image"]).argmax(1) == batch["label"]).sum()) for batch in testing)
        print(f"epoch {epoch + 1}: accuracy {right / len(test):.1%}")


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except af.Error as error:
        sys.exit(f"error: {error}")

"""Trains a ResNet-18 with ImageNet's training and validation recipes, on any folder with a subfolder for each class.

python examples/imagenet.py path/to/train --validation path/to/val --preview sheet.png

The basic recipe crops and flips. The strong one adds TrivialAugment, erasing, Mixup or CutMix, and label smoothing.
"""

import argparse
import sys
from pathlib import Path

import arrowfeed as af
import torch
import torchvision

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the training pictures")
    parser.add_argument("--validation", type=Path, help="the held-out pictures (default: a fifth of the others)")
    parser.add_argument("--recipe", choices=["basic", "strong"], default="basic", help="default: %(default)s")
    parser.add_argument("--size", type=int, default=224, help="the side of a crop (default: %(default)s)")
    parser.add_argument("--batch-size", type=int, default=64, help="default: %(default)s")
    parser.add_argument("--epochs", type=int, default=3, help="default: %(default)s")
    parser.add_argument("--learning-rate", type=float, default=0.001, help="the peak (default: %(default)s)")
    parser.add_argument("--preview", type=Path, help="a PNG or JPEG file to draw some training samples in")
    return parser.parse_args()


def training_batches(photos: af.Dataset, classes: int, options: argparse.Namespace) -> af.Dataset:
    crop = af.image.decode("image").random_resized_crop(options.size).random_flip()
    rows = photos.select("image", "label").shuffle(seed=0)
    if options.recipe == "basic":
        return rows.map(image=crop.normalize(MEAN, STD)).batch(options.batch_size)
    image = crop.trivial_augment(interpolation="bilinear").normalize(MEAN, STD).random_erasing(p=0.1)
    mixed = af.image.mixup_or_cutmix("image", "label", num_classes=classes, mixup_alpha=0.2, smoothing=0.1)
    return rows.map(image=image).batch(options.batch_size).map(mixed=mixed).select("mixed").unnest("mixed")


def validation_batches(photos: af.Dataset, options: argparse.Namespace) -> af.Dataset:
    image = af.image.decode("image").resize(options.size * 256 // 224).center_crop(options.size).normalize(MEAN, STD)
    return photos.select("image", "label").map(image=image).batch(options.batch_size)


def run(options: argparse.Namespace) -> None:
    train = af.open(options.folder)
    names = train.label_names("label")
    if options.validation:
        # With the names, a class that this folder lacks does not renumber the others.
        held_out = af.open(options.validation, names=names)
    else:
        train, held_out = train.split([0.8, 0.2], stratify="label")
    print(f"{len(train):,} pictures of {len(names)} classes to learn from, {len(held_out):,} held out")

    batches = training_batches(train, len(names), options)
    if options.preview:
        batches.preview(options.preview)
    # One damaged file should not end a long run, but a score must not count a stand-in.
    training = batches.loader("torch", on_error="replace")
    validation = validation_batches(held_out, options).loader("torch")

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torchvision.models.resnet18(num_classes=len(names)).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    steps = options.epochs * len(training)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, options.learning_rate, total_steps=steps)
    for epoch in range(options.epochs):
        model.train()
        total = 0.0
        for batch in training:
            loss = torch.nn.functional.cross_entropy(model(batch["image"].to(device)), batch["label"].to(device))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        model.eval()
        with torch.inference_mode():
            hits = [model(batch["image"].to(device)).argmax(1).cpu() == batch["label"] for batch in validation]
        print(f"epoch {epoch + 1}: loss {total / len(training):.3f}, accuracy {torch.cat(hits).float().mean():.1%}")


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except af.Error as error:
        sys.exit(f"error: {error}")

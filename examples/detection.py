"""Trains torchvision's SSDlite from scratch on a COCO file, with SSD's augmentation: zoom out, IoU crop and flip.

python examples/detection.py annotations/instances_val2017.json --preview sheet.png
"""

import argparse
import sys
from pathlib import Path

import arrowfeed as af
import torch
from torchvision.models.detection import ssdlite320_mobilenet_v3_large


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("annotations", type=Path, help="a JSON file in COCO's format")
    parser.add_argument("--images", type=Path, help="the folder of its pictures, if it is not in a usual place")
    parser.add_argument("--batch-size", type=int, default=6, help="at least 2 (default: %(default)s)")
    parser.add_argument("--epochs", type=int, default=10, help="default: %(default)s")
    parser.add_argument("--preview", type=Path, help="a PNG or JPEG file to draw some samples and their boxes in")
    return parser.parse_args()


def augmented(photos: af.Dataset) -> af.Dataset:
    sample = (
        af.image.decode("image", boxes="boxes", per_box=["labels"])
        .color_jitter(brightness=0.125, contrast=0.5, saturation=0.5, hue=0.05, p=0.5)
        .random_zoom_out(fill=(123, 117, 104))
        .random_iou_crop()
        .random_flip()
        .resize([320, 320])
        .normalize(0, 1)  # The model takes values from 0 to 1, and applies its own statistics.
    )
    return photos.map(sample=sample).select("sample").unnest("sample")


def run(options: argparse.Namespace) -> None:
    photos = af.open(options.annotations, images=options.images).filter(af.col("boxes").list.len() > 0)
    print(f"{len(photos):,} pictures with boxes")
    samples = augmented(photos).shuffle(seed=0)
    if options.preview:
        samples.preview(options.preview)
    # Batch normalisation cannot learn from a last batch of one.
    loader = samples.batch(options.batch_size, drop_last=True).loader("torch")
    if not len(loader):
        sys.exit(f"error: a batch of {options.batch_size} needs more pictures; give a smaller --batch-size")

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    # There is a name for each id from 0, which COCO leaves free and the model takes for the background.
    classes = len(photos.label_names("labels"))
    model = ssdlite320_mobilenet_v3_large(num_classes=classes, weights_backbone=None).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.001)
    for epoch in range(options.epochs):
        total = 0.0
        for batch in loader:
            pairs = zip(batch["boxes"], batch["labels"], strict=True)
            targets = [{"boxes": boxes.to(device), "labels": labels.to(device)} for boxes, labels in pairs]
            loss = sum(model(batch["image"].to(device), targets).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / len(loader):.3f}")


if __name__ == "__main__":
    try:
        run(parse_arguments())
    except af.Error as error:
        sys.exit(f"error: {error}")

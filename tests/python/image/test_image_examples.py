"""The examples on images at tiny sizes, and a pretrained model fed by our pipeline and by torchvision's."""

import json
import re

import arrowfeed as af
import numpy as np
import PIL.Image
import pytest
import torch
from image_support import (
    MEAN,
    STD,
    computed,
    encoded,
    one_thread,  # noqa: F401
    picture,
    save,
)
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

pytestmark = pytest.mark.usefixtures("one_thread")


def figures(word, output):
    return [float(number) for number in re.findall(rf"{word} (\d+\.\d+)", output)]


def test_resnet_predicts_the_same_as_from_torchvisions_pipeline(data):
    import timm  # It is slow to import, and most runs of a single test do not need it.

    try:
        model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    folder = data / "photos/pixabay-folders"
    steps = [v2.Resize(256), v2.CenterCrop(224), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    theirs = torch.stack([image for image, _ in ImageFolder(folder, v2.Compose([*steps, v2.Normalize(MEAN, STD)]))])
    chain = af.image.decode("image").resize(256).center_crop(224).normalize(MEAN, STD)
    ours = computed(af.open(folder), chain, framework="torch")
    assert (ours - theirs).abs().mean(dim=(1, 2, 3)).max() * max(STD) * 255 < 0.5
    with torch.inference_mode():
        from_ours, from_theirs = model(ours).softmax(1), model(theirs).softmax(1)
    assert from_ours.argmax(1).tolist() == from_theirs.argmax(1).tolist()
    assert (from_ours - from_theirs).abs().max() < 0.02


def test_mnist_is_learnt(run_here, data):
    output = run_here("mnist.py", data / "mnist", "--epochs", 2)
    assert "9,000 digits to learn from, 1,000 held out" in output
    assert figures("accuracy", output)[-1] > 95, output


@pytest.mark.parametrize("recipe", ["basic", "strong"])
def test_imagenet_tells_dark_from_light(run_here, tmp_path, recipe):
    for seed in range(10):
        save(tmp_path / f"photos/dark/{seed}.jpg", encoded(picture(seed=seed) // 4, "JPEG"))
        save(tmp_path / f"photos/light/{seed}.jpg", encoded(255 - picture(seed=seed) // 4, "JPEG"))
    options = ["--recipe", recipe, "--size", 32, "--batch-size", 8, "--epochs", 20, "--learning-rate", 0.0003]
    output = run_here("imagenet.py", tmp_path / "photos", *options, "--preview", tmp_path / "sheet.png")
    assert "16 pictures of 2 classes to learn from, 4 held out" in output
    assert figures("accuracy", output)[-1] == 100, output
    assert np.array(PIL.Image.open(tmp_path / "sheet.png")).std() > 30


def test_the_loss_of_a_detector_falls(run_here, tmp_path):
    images = [{"id": id_, "file_name": f"{id_}.png", "width": 50, "height": 37} for id_ in range(3)]
    boxes = [{"id": id_, "image_id": id_, "category_id": 7, "bbox": [10, 8, 25, 20]} for id_ in range(2)]
    content = {"images": images, "annotations": boxes, "categories": [{"id": 7, "name": "wave"}]}
    for image in images:
        save(tmp_path / "pictures" / image["file_name"], encoded(picture(seed=image["id"])))
    file = save(tmp_path / "instances.json", json.dumps(content).encode())
    options = ["--images", tmp_path / "pictures", "--batch-size", 2, "--epochs", 4]
    output = run_here("detection.py", file, *options, "--preview", tmp_path / "sheet.jpg")
    assert "2 pictures with boxes" in output and (tmp_path / "sheet.jpg").exists()
    losses = figures("loss", output)
    assert len(losses) == 4 and losses[-1] < losses[0], output

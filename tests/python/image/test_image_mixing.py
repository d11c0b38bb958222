"""Mixup, CutMix and soft labels."""

import pickle

import arrowfeed as af
import numpy as np
import pytest
import torch
from image_support import (
    assert_alike,
    assert_equal_rows,
    assert_share,
    computed,
    one_thread,  # noqa: F401
    picture,
    start,
)
from torchvision.transforms import v2

pytestmark = pytest.mark.usefixtures("one_thread")

IMAGES, LABELS = np.stack([picture(10, 14, seed=seed) for seed in range(5)]), np.array([3, 0, 4, 1, 2])


def mixed(rows, size, expression):
    return rows.batch(size).map(mixed=expression).select("mixed").unnest("mixed")


def pairs(count, height=10, width=14):
    """Batches of two: a black image of class 0, and a white one of class 1."""
    labels = np.arange(2 * count) % 2
    images = np.broadcast_to(255 * labels.astype(np.uint8)[:, None, None, None], (2 * count, height, width, 1))
    return af.from_dict({"image": images.copy(), "label": labels}).map(image=start().normalize(0, 1))


def firsts(batches):
    """The first image of each batch, and its share of class 1."""
    return [(batch["image"][0, 0], batch["label"][0, 1]) for batch in batches]


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_one_hot_gives_the_loss_of_pytorchs_smoothing(smoothing):
    rows, logits = af.from_dict({"label": LABELS.astype(np.uint8)}), torch.randn(5, 7)
    ours = computed(rows, af.image.one_hot("label", 7, smoothing=smoothing), framework="torch")
    loss = torch.nn.functional.cross_entropy
    theirs = loss(logits, torch.from_numpy(LABELS), label_smoothing=smoothing, reduction="none")
    torch.testing.assert_close(loss(logits, ours, reduction="none"), theirs)
    assert_equal_rows(computed(rows, f"one_hot(label, 7, smoothing => {smoothing})"), ours.numpy())


@pytest.mark.parametrize("wrong", [5, -1])
def test_a_label_out_of_range_names_its_row(wrong):
    rows = af.from_dict({"image": IMAGES, "label": [0, 1, 2, wrong, 4]})
    with pytest.raises(af.DataError, match=str(wrong)) as raised:
        computed(rows, af.image.one_hot("label", 5))
    assert raised.value.row == 3
    with pytest.raises(af.DataError, match=str(wrong)):
        list(mixed(rows, 5, af.image.mixup("image", "label", num_classes=5)))


FORMS = {
    "uint8": (lambda: start(), 1),
    "float32": (lambda: start().normalize(0.5, 0.25), 1e-5),
    "float32 HWC": (lambda: start().normalize(0.5, 0.25, layout="HWC"), 1e-5),
    "float16": (lambda: start().normalize(0.5, 0.25, dtype="float16"), 2e-3),
    "bfloat16": (lambda: start().normalize(0.5, 0.25, dtype="bfloat16"), 2e-2),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["mixup", "cutmix"])
def test_each_row_takes_the_share_that_its_label_says_of_the_row_before(name, form):
    chain, tolerance = FORMS[form]
    rows = af.from_dict({"image": IMAGES, "label": LABELS}).map(image=chain())
    [plain] = rows.batch(5).loader("torch")
    loader = mixed(rows, 5, getattr(af.image, name)("image", "label", num_classes=5, alpha=5)).loader("torch")
    shares = set()
    for [batch] in [loader] * 4:
        assert batch["image"].dtype == plain["image"].dtype
        own, hot = plain["image"].float(), torch.nn.functional.one_hot(plain["label"]).float()
        ours, other, share = batch["image"].float(), own.roll(1, 0), float(batch["label"][0, LABELS[0]])
        torch.testing.assert_close(batch["label"], share * hot + (1 - share) * hot.roll(1, 0))
        if name == "mixup":
            torch.testing.assert_close(ours, share * own + (1 - share) * other, atol=tolerance, rtol=0)
        else:
            channels = -1 if own.shape[-1] == 3 else 1
            is_pasted = (ours != own).any(0, keepdim=True).any(channels, keepdim=True)
            assert torch.equal(ours, torch.where(is_pasted, other, own))
            box = is_pasted.squeeze()
            assert box.sum() == box.any(0).sum() * box.any(1).sum() == round((1 - share) * 10 * 14)
        shares.add(share)
    assert len(shares) > 2


@pytest.mark.parametrize(
    ("make", "theirs"),
    [
        (lambda *x: af.image.mixup(*x, num_classes=2, alpha=0.2), v2.MixUp(num_classes=2, alpha=0.2)),
        (lambda *x: af.image.mixup(*x, num_classes=2, alpha=3), v2.MixUp(num_classes=2, alpha=3.0)),
        (lambda *x: af.image.cutmix(*x, num_classes=2), v2.CutMix(num_classes=2)),
        (
            lambda *x: af.image.mixup_or_cutmix(*x, num_classes=2, mixup_alpha=0.2, cutmix_alpha=4),
            v2.RandomChoice([v2.MixUp(num_classes=2, alpha=0.2), v2.CutMix(num_classes=2, alpha=4.0)]),
        ),
    ],
    ids=["mixup 0.2", "mixup 3", "cutmix", "either"],
)
def test_draws_have_the_distribution_of_torchvisions(make, theirs):
    def features(samples):
        return [[share, image.std(), image[:3].mean(), image[:, -4:].mean(), image[5, 7]] for image, share in samples]

    torch.manual_seed(0)
    [plain] = pairs(1).batch(2).loader("torch")
    drawn = (theirs(plain["image"], plain["label"]) for _ in range(800))
    expected = firsts({"image": image.numpy(), "label": label.numpy()} for image, label in drawn)
    assert_alike(features(firsts(mixed(pairs(800), 2, make("image", "label")))), features(expected), slack=1e-4)


def test_a_batch_that_is_not_mixed_has_smooth_labels():
    expression = af.image.mixup("image", "label", num_classes=2, alpha=9, smoothing=0.2, p=0.3)
    samples = firsts(mixed(pairs(300, 1, 1), 2, expression))
    assert_share([image.any() for image, _ in samples], 0.3)
    np.testing.assert_allclose([x for _, x in samples], [0.1 + 0.8 * x.item() for x, _ in samples], atol=1e-6)


def test_draws_are_the_same_in_sql_at_any_threads_and_after_resuming():
    rows = pairs(6).shuffle(2)
    batches = mixed(rows, 4, af.image.cutmix("image", "label", num_classes=2, alpha=2))
    loader = batches.loader(threads=1)
    epoch = iter(loader)
    first, resumed = next(epoch), pickle.loads(pickle.dumps(loader))
    expected = [batch["image"] for batch in (first, *epoch)]
    assert_equal_rows([batch["image"] for batch in resumed], expected[1:])
    for again in (batches.loader(threads=3), mixed(rows, 4, "cutmix(image, label, 2, alpha => 2)")):
        assert_equal_rows([batch["image"] for batch in again], expected)


def test_ranks_and_calls_draw_apart():
    arguments = af.col("image"), af.col("label")
    one, other = (af.image.mixup(*arguments, num_classes=2) for _ in range(2))
    batches = pairs(2).batch(2).map(one=one, other=other)
    step = [batches.loader(rank=rank, world_size=2).batch_at(0) for rank in range(2)]
    assert len({batch[name]["label"][0, 0] for batch in step for name in ("one", "other")}) == 4


def test_a_batch_of_one_is_its_own_partner():
    rows = af.from_dict({"image": IMAGES, "label": LABELS})
    *_, last = mixed(rows, 4, af.image.mixup("image", "label", num_classes=5))
    assert_equal_rows(last["image"], IMAGES[4:])
    np.testing.assert_allclose(last["label"], np.eye(5)[LABELS[4:]], atol=1e-6)


def test_what_cannot_be_mixed_is_refused():
    rows, expression = af.from_dict({"image": IMAGES, "label": LABELS}), af.image.mixup("image", "label", num_classes=5)
    with pytest.raises(af.InvalidError, match="mixup.*batch"):
        rows.map(mixed=expression)
    with pytest.raises(af.InvalidError, match="shape|size"):
        mixed(rows.map(image=start().resize(af.col("label") + 1)), 5, expression)
    with pytest.raises(af.InvalidError, match="integer"):
        mixed(rows.cast(label="float32"), 5, expression)
    for name, value in (("alpha", 0), ("smoothing", 1.5), ("p", -0.1), ("num_classes", 0)):
        with pytest.raises(af.InvalidError, match=rf"\b{name}\b"):
            af.image.cutmix("image", "label", **{"num_classes": 5, name: value})

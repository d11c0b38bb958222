"""Operators on images, with the meanings and defaults of torchvision's `transforms.v2`.

    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    crops = af.image.decode("image").random_resized_crop(224).random_flip().normalize(mean, std)
    batches = af.open("photos/").map(image=crops).select("image", "label").shuffle().batch(64)

`decode` and `from_array` start a chain, and each method of `Image` adds a step to it. The chain runs as one operator.
"""

from ._image import Image
from ._mixing import cutmix, mixup, mixup_or_cutmix, one_hot
from ._sources import decode, from_array, info

__all__ = ["Image", "cutmix", "decode", "from_array", "info", "mixup", "mixup_or_cutmix", "one_hot"]

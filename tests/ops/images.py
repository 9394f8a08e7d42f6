"""Resizing, warping and colors."""

from functools import partial

import numpy as np
import tensorflow as tf
from differential import random

from ops.table import Case, each, gradient, ints, raw

PHOTO = random(2, 7, 9, 3)
BYTES = random(1, 12, 10, 1, dtype="uint8") * np.uint8(25)
COLORS = np.concatenate(
    [np.abs(PHOTO) / 4, np.abs(random(1, 7, 9, 3, dtype="int32")) % 2], 0, dtype="float32"
)


def resize(size, method, antialias=False):
    return partial(tf.image.resize, size=size, method=method, antialias=antialias)


def warp(fill_mode, interpolation):
    return lambda images, transforms: raw.ImageProjectiveTransformV3(
        images=images,
        transforms=transforms,
        output_shape=[8, 6],
        fill_value=3.0,
        fill_mode=fill_mode,
        interpolation=interpolation,
    )


RESIZING = [
    *(
        Case(gradient(resize((11, 4), method)), PHOTO)
        for method in ("bilinear", "nearest", "bicubic")
    ),
    Case(each(resize((5, 23), "bilinear"), resize((12, 10), "bilinear")), BYTES, tolerance=1e-4),
    Case(each(resize((5, 23), "nearest"), resize((5, 23), "area")), BYTES, tolerance=1e-4),
    *(
        Case(
            lambda x, op=op, aligns=aligns: op(images=x, size=[4, 13], align_corners=aligns), PHOTO
        )
        for op in (raw.ResizeBilinear, raw.ResizeNearestNeighbor, raw.ResizeBicubic, raw.ResizeArea)
        for aligns in (False, True)
    ),
    Case(tf.image.resize, PHOTO, ints(3, 20), bad={1: [[0, 3], [3, -1]]}, fixed=True),
    Case(resize((3, 3), "bilinear"), random(0, 2, 2, 1)),
]

FILTERS = [
    *(Case(resize((3, 13), method, True), PHOTO) for method in ("bilinear", "bicubic", "gaussian")),
    *(Case(resize((3, 13), method), PHOTO) for method in ("lanczos5", "mitchellcubic")),
    Case(gradient(resize((9, 4), "lanczos3", True)), PHOTO),
]

TRANSFORMS = np.float32([[2.1, -1.3, -4, 3.2, 2.9, -12, 0, 0], [1, 0, 0.5, 0, -1, 1.5, -0.25, 0]])
BOXES = np.float32([[0.1, 0.2, 0.8, 0.9], [-0.3, 0.9, 1.2, 0.1], [0, 0, 1, 1]])

WARPING = [
    *(
        Case(each(warp(mode, "BILINEAR"), warp(mode, "NEAREST")), PHOTO, TRANSFORMS)
        for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST")
    ),
    Case(warp("REFLECT", "BILINEAR"), BYTES, TRANSFORMS[:1]),
    Case(
        lambda x, transforms: raw.ImageProjectiveTransformV2(
            images=x, transforms=transforms, output_shape=[3, 3], interpolation="NEAREST"
        ),
        PHOTO,
        TRANSFORMS[1:],
    ),
    Case(
        each(
            partial(tf.image.crop_and_resize, crop_size=[4, 5], extrapolation_value=2),
            partial(tf.image.crop_and_resize, crop_size=[1, 6], method="nearest"),
        ),
        PHOTO,
        BOXES,
        ints(1, 0, 1),
        bad={2: [[0, 2, 0]]},
    ),
]

COLORING = [
    Case(each(tf.image.rgb_to_hsv, tf.image.hsv_to_rgb, tf.image.rgb_to_grayscale), COLORS),
    Case(tf.image.rgb_to_hsv, PHOTO.astype("float64")),
    *(
        Case(each(tf.image.adjust_hue, tf.image.adjust_saturation), image, np.float32(amount))
        for image, amount in ((COLORS, 0.3), (PHOTO, -0.8), (COLORS, 1))
    ),
    Case(each(tf.image.adjust_contrast, tf.image.adjust_brightness), PHOTO, np.float32(1.7)),
    Case(each(tf.image.per_image_standardization, tf.image.flip_left_right, tf.image.rot90), PHOTO),
    Case(lambda x: tf.image.central_crop(tf.image.resize_with_crop_or_pad(x, 10, 6), 0.6), PHOTO),
]

LOCAL_RESPONSE = [
    Case(gradient(tf.nn.lrn), random(2, 3, 2, 4)),
    Case(gradient(lambda x: tf.nn.lrn(x, 2, 2.0, 0.1, 0.75)), random(2, 2, 3, 17)),
]

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.stages.deeplab.augmentation import random_window
from graphkit.stages.deeplab.options import SegmentationData
from graphkit.stages.deeplab.resnet import centred_bgr
from support.deeplab import compute


def numbered(height, width):
    labels = np.arange(height * width, dtype=np.int32).reshape(height, width)
    image = np.dstack([*np.indices((height, width)), labels % 256]).astype(np.uint8)
    return {"images": image, "labels": labels, "superpixels": labels}


@pytest.mark.parametrize("scale", [0.5, 0.83, 1.0, 1.47])
def test_a_large_crop_is_tensorflows_resize_padded_with_nothing(scale):
    arrays = numbered(21, 34)
    options = SegmentationData(
        crop_height=40, crop_width=56, scale_range=(scale, scale), mirror=False
    )
    crop = random_window(arrays["labels"], options, np.random.default_rng(0)).cut(arrays)
    size = int(21 * scale), int(34 * scale)
    image, labels, centred = compute(
        lambda: (
            tf.image.resize_bilinear(arrays["images"][None], size)[0],
            tf.image.resize_nearest_neighbor(arrays["labels"][None, ..., None], size)[0, ..., 0],
            centred_bgr(tf.constant(crop["images"][None]))[0],
        )
    )
    padding = np.ones((40, 56), bool)
    padding[: size[0], : size[1]] = False
    np.testing.assert_allclose(crop["images"][~padding], image.reshape(-1, 3), atol=1e-3)
    assert np.array_equal(crop["labels"][~padding], labels.ravel())
    assert not centred[padding].any()
    assert set(crop["labels"][padding]) == {-1}
    assert set(crop["superpixels"][padding]).isdisjoint(arrays["superpixels"].flat)


def test_image_labels_and_superpixels_stay_aligned_over_random_windows():
    options, arrays = SegmentationData(crop_height=16, crop_width=20), numbered(50, 70)
    mirrored, corners = 0, set()
    for seed in range(100):
        crop = random_window(arrays["labels"], options, np.random.default_rng(seed)).cut(arrays)
        place = np.dstack(np.divmod(crop["labels"], 70))
        assert np.abs(crop["images"][..., :2] - place - 0.5).max() <= 0.5
        assert np.array_equal(crop["superpixels"], crop["labels"])
        mirrored += place[0, 0, 1] > place[0, -1, 1]
        corners.add(crop["labels"][0, 0])
    assert 35 < mirrored < 65
    assert len(corners) > 90


@pytest.mark.parametrize(("balance", "fewest", "most"), [(0, 0, 15), (1, 80, 125)])
def test_crop_balance_puts_half_of_the_crops_on_the_rarer_of_two_classes(balance, fewest, most):
    labels = np.zeros((200, 200), np.int32)
    labels[150:153, 20:23], labels[:50] = 1, -1
    options = SegmentationData(
        crop_height=16, crop_width=16, scale_range=(1, 1), crop_balance=balance
    )
    windows = (random_window(labels, options, np.random.default_rng(n)) for n in range(200))
    assert fewest <= sum(1 in w.cut({"labels": labels})["labels"] for w in windows) <= most

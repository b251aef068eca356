import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.stages.deeplab import losses
from graphkit.stages.deeplab.encoders import ENCODERS, Encoder
from graphkit.stages.deeplab.network import Network, atrous_sum
from graphkit.stages.deeplab.options import ModelOptions
from graphkit.tower.context import Context
from support.deeplab import compute, error, gradients_by_name, make_stage


def pictures(*shape):
    return tf.constant(np.random.default_rng(0).uniform(0, 255, (*shape, 3)), tf.float32)


@pytest.mark.parametrize("size", [(1, 1), (4, 9), (13, 7)])
def test_atrous_sum_equals_dilated_convolutions_written_out(size):
    rng = np.random.default_rng(size)
    x, kernels, rates = rng.normal(size=(2, *size, 5)), rng.normal(size=(2, 3, 3, 5, 4)), [1, 6]
    expected = np.zeros((2, *size, 4))
    for branch, row, column, i, j in np.ndindex(2, *size, 3, 3):
        r, c = row + (i - 1) * rates[branch], column + (j - 1) * rates[branch]
        if 0 <= r < size[0] and 0 <= c < size[1]:
            expected[:, row, column] += x[:, r, c] @ kernels[branch, i, j]
    actual = compute(
        lambda: atrous_sum(Context(), tf.constant(x, "float32"), list(np.float32(kernels)), rates)
    )
    assert error(actual, expected) < 1e-5


@pytest.mark.parametrize(
    ("origin", "bottleneck"), [("timm", False), ("timm", True), ("caffe", True)]
)
def test_training_stride_16_gives_every_second_logit(origin, bottleneck, monkeypatch):
    monkeypatch.setitem(ENCODERS, "small", Encoder(origin, (1, 1, 2, 1), bottleneck, (8,) * 4))
    options = ModelOptions(encoder="small", aspp_rates=(2, 4), training_stride=16)
    dense, strided = compute(
        lambda: [Network(Context(mode), options, 3).logits(pictures(2, 70, 97)) for mode in (0, 1)]
    )
    assert dense.shape == (2, 9, 13, 3)
    assert error(strided, dense[:, ::2, ::2]) < 1e-5


@pytest.mark.parametrize("train_batch_norm", [False, True])
def test_recomputation_leaves_the_gradients_unchanged(train_batch_norm):
    stage = make_stage(
        "deeplab",
        *("model.extra_scales=[0.5]", "model.aspp_rates=[1]"),
        f"model.train_batch_norm={train_batch_norm}",
    )

    def gradients(save_memory):
        batch = {"images": pictures(2, 48, 48), "labels": tf.ones([2, 48, 48], tf.int32)}
        output = stage.tower(batch, Context(training=True, save_memory=save_memory))
        return gradients_by_name(tf.add_n(list(output.losses.values())))

    plain, recomputed = compute(lambda: [gradients(False), gradients(True)])
    assert any(name.endswith("gamma") for name in plain) == train_batch_norm
    assert max(error(recomputed[name], plain[name]) for name in plain) < 1e-4


def test_a_batch_with_no_labelled_pixel_has_no_loss_and_no_gradient():
    def build():
        logits = pictures(1, 2, 2)
        loss = losses.scale_loss(logits, -tf.ones([1, 16, 16], tf.int32))
        return loss, tf.gradients(loss, logits)[0]

    loss, gradient = compute(build)
    assert loss == 0
    assert not gradient.any()


def test_crf_loss_counts_every_image_and_gives_ignored_pixels_no_gradient():
    def build():
        logits = tf.zeros([2, 1, 2, 4])
        loss = losses.crf_loss(logits, tf.constant([[[-1, -1]], [[3, -1]]]))
        return loss, tf.gradients(loss, logits)[0][:, 0]

    loss, gradient = compute(build)
    assert loss == pytest.approx(2 * np.log(4) / 4)
    np.testing.assert_allclose(gradient[1, 0], np.array([0.25, 0.25, 0.25, -0.75]) / 2)
    assert np.count_nonzero(gradient) == 4


def test_res101_is_named_as_in_slim():
    assert ENCODERS["res101"].unit_scopes(2, 22, 3) == (
        "resnet_v1_101/block3/unit_23/bottleneck_v1/conv3",
        "resnet_v1_101/block3/unit_23/bottleneck_v1/conv3/BatchNorm",
    )


def test_a_fully_balanced_loss_is_the_mean_over_each_images_classes():
    labels = np.int32([[[0, 0, 0, 1, -1]], [[-1] * 5]])
    logits = np.tile(np.log(np.float32([0.5, 0.1, 0.4])), (2, 1, 5, 1))
    loss = compute(
        lambda: losses.scale_loss(
            tf.constant(logits), tf.constant(labels), losses.class_weights(labels, 3, 1.0)
        )
    )
    assert loss == pytest.approx(-(np.log(0.5) + np.log(0.1)) / 2)

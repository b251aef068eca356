"""The lattice and the CRF layers against recordings of the original C++ filter."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.stages.deeplab.crf import crf_layer, kernel_features
from graphkit.stages.deeplab.lattice import Lattice
from graphkit.stages.deeplab.options import CrfOptions
from graphkit.tower.context import Context
from support.deeplab import compute, error, gradients_by_name
from support.reference import seeded_weight

COMPATIBILITY = "crfrnn/compatibility_matrix"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def case(shared):
    return dict(np.load(shared / "reference/crf-rnn/case.npz"))


def run_layer(options, recorded, image, hint, boost, weights, superpixels=None):
    """The layer's output and gradients, under the recording's names."""
    shape = (*hint.shape, 21)
    unaries = seeded_weight("unaries", shape, 0, 2, recorded["seed"]) + boost * np.eye(21)[hint]
    upstream = seeded_weight("upstream", shape, 0, 1, recorded["seed"])

    def build():
        logits = tf.constant(unaries[None], tf.float32)
        ids = None if superpixels is None else tf.constant(superpixels[None], tf.int32)
        images = tf.constant(image[None], tf.float32)
        output = crf_layer(Context(training=True), options, logits, images, ids)[0]
        loss = tf.reduce_sum(output * upstream)
        named = {n.replace("crfrnn/", "grad_"): g for n, g in gradients_by_name(loss).items()}
        named["grad_compatibility_matrix"] = named.pop("grad_compatibility_matrix_weights")
        return {"output": output, "grad_unaries": tf.gradients(loss, logits)[0][0], **named}

    return compute(build, {**weights, f"{COMPATIBILITY}_weights": weights[COMPATIBILITY]})


def assert_matches(results, recorded, prefix, stride):
    keys = [key for key in recorded if key.startswith(prefix) and not key.endswith("exact")]
    assert len(keys) >= 4
    for key in keys:
        value = results[key.removeprefix(prefix)]
        over_pixels = value.ndim == 3 or key.endswith("ones")
        assert error(value[::stride, ::stride] if over_pixels else value, recorded[key]) < 1e-4, key


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("kernel", ["spatial", "b3", "b90"])
def test_filter_matches_the_original(case, size, kernel):
    image, hint = case[f"{size}/image"], case[f"{size}/hint"]
    noise = seeded_weight("values", image.shape, 0.5, 0.5, case["seed"])
    options = CrfOptions(theta_beta=3 if kernel == "b3" else 90)

    def build():
        features = kernel_features(tf.constant(image[None], tf.float32), options)
        lattice = Lattice(Context(training=True), features[kernel != "spatial"])
        values = tf.constant((noise + np.eye(3)[hint % 3]).reshape(-1, 3) / 2, tf.float32)
        raw = lattice.filter(values)
        return {
            "raw": tf.reshape(raw, image.shape),
            "ones": tf.reshape(lattice.filter(tf.ones([hint.size, 1])), hint.shape),
            "normalised": tf.reshape(lattice.average(values, tf.eye(3)), image.shape),
            "transposed": tf.reshape(tf.gradients(raw, values, values)[0], image.shape),
        }

    assert_matches(compute(build), case, f"{size}/filter_{kernel}/", case[f"{size}/stride"])


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("theta_beta", [3, 90])
def test_layer_and_its_gradients_match_the_original(case, size, theta_beta):
    options = CrfOptions(theta_beta=theta_beta)
    results = run_layer(options, case, case[f"{size}/image"], case[f"{size}/hint"], 2, case)
    assert_matches(results, case, f"{size}/layer_b{theta_beta}/", case[f"{size}/stride"])


@pytest.mark.parametrize("kind", ["crfSP", "crfSPIO", "crfSPAT", "crfALL"])
def test_superpixel_layers_match_their_recordings(shared, kind):
    recorded = dict(np.load(shared / "reference/crf-rnn/superpixel.npz"))
    options, weights = CrfOptions(kind=kind), dict(recorded)
    rows = len(options.superpixel_terms)
    for name, shape, center in [("low_weights", (rows, 21), 0.3), ("high_weight", (rows,), 1.5)]:
        name = f"crfrnn/complex_rel_{name}"
        weights[name] = seeded_weight(name, shape, center, 0.2, recorded["seed"])
    image, hint, superpixels = (recorded[key] for key in ("image", "hint", "superpixels"))
    results = run_layer(options, recorded, image, hint, 4, weights, superpixels)
    assert_matches(results, recorded, f"{kind}/", 1 if kind == "crfSP" else 2)

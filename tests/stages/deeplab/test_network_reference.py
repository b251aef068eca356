"""The ResNet-101 network, its losses and its updates against recordings of the original."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.stages.deeplab.encoders import ENCODERS
from graphkit.stages.deeplab.network import Network
from graphkit.stages.deeplab.resizing import resize, resize_indices
from graphkit.stages.deeplab.resnet import ResNet
from graphkit.tower.context import Context
from graphkit.weights.reader import open_weights
from support.cli import graphkit, logged
from support.deeplab import RecordedBatches, compute, error, gradients_by_name, make_stage
from support.reference import read_tsv, seeded_weights, shape_of

SCALES = {"100": "scale_100", "075": "scale_075", "050": "scale_050", "fused": "fused"}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(shared):
    return shared / "reference/deeplab"


@pytest.fixture(scope="module")
def case(folder):
    return dict(np.load(folder / "case.npz"))


@pytest.fixture(scope="module")
def weights(folder, case):
    return seeded_weights(folder / "variables.tsv", case["seed"])


@pytest.fixture(scope="module")
def first_examples(folder):
    data = RecordedBatches(folder / "case.npz")
    return lambda n: {
        "images": tf.constant(data.images[:n]),
        "labels": tf.constant(data.labels[:n]),
    }


def declared_variables():
    return {v.op.name: (tuple(v.shape), v.trainable) for v in tf.global_variables()}


def listed_variables(path):
    return {row["name"]: (shape_of(row), row["trainable"] == "1") for row in read_tsv(path)}


def corner(array):
    return array[:, :, :8, :8] if array.ndim == 4 else array


def assert_norms_match(gradients, recorded):
    assert sorted(gradients) == sorted(recorded["grad_names"])
    norms = [np.linalg.norm(gradients[name].astype(float)) for name in recorded["grad_names"]]
    np.testing.assert_allclose(norms, recorded["grad_norms"], rtol=5e-3)


def test_encoder_blocks_match_the_original(case, weights, first_examples):
    def build():
        resnet = ResNet(Context(), ENCODERS["deeplab"])
        return resnet(resnet.preprocess(first_examples(2)["images"]))

    names = ["pool1", "res2c", "res3b3", "res4b22", "res5c"]
    for name, output in zip(names, compute(build, weights), strict=True):
        assert error(output[..., :: output.shape[-1] // 16], case[name]) < 1e-4, name


def test_res50_has_slims_variables_and_the_originals_logits(folder, case, first_examples):
    table = folder / "variables-res50.tsv"
    options = make_stage("deeplab", "model.encoder=res50", preset="voc").config.model

    def build():
        logits = Network(Context(), options, 21).logits(first_examples(1)["images"])
        assert declared_variables() == listed_variables(table)
        return logits

    logits = compute(build, seeded_weights(table, case["seed"]))
    assert error(logits, np.load(folder / "res50.npz")["logits_100"]) < 1e-4


def test_logits_losses_and_gradients_match_the_original(folder, case, weights, first_examples):
    def build():
        batch = first_examples(2)
        output = make_stage("deeplab", preset="voc").tower(batch, Context(training=True))
        assert declared_variables() == listed_variables(folder / "variables.tsv")
        maps, total = output.outputs, tf.add_n(list(output.losses.values()))
        return {
            "logits": maps,
            "labels": {n: resize_indices(batch["labels"], x.shape[1:3]) for n, x in maps.items()},
            "losses": {**output.losses, "total": total},
            "prediction": tf.argmax(resize(maps["fused"], (60, 202)), 3),
            "gradients": gradients_by_name(total),
        }

    results = compute(build, weights)
    for key, name in SCALES.items():
        assert error(results["logits"][name], case[f"logits_{key}"]) < 1e-4, key
        if key != "fused":
            labels = case[f"labels_{key}"].astype(int)
            assert np.array_equal(results["labels"][name], np.where(labels < 21, labels, -1))
    for key, name in {**SCALES, "l2": "weight_decay", "total": "total"}.items():
        assert error(results["losses"][name], case[f"loss_{key}"]) < 1e-5, key
    assert np.mean(results["prediction"] == case["prediction"]) >= 0.999
    assert_norms_match(results["gradients"], case)
    for key in (key for key in case if key.startswith("grad/")):
        assert error(corner(results["gradients"][key[5:]]), case[key]) < 1e-2, key


def test_two_accumulated_updates_match_the_original(folder, case, weights, tmp_path):
    np.savez(tmp_path / "start.npz", **weights)
    graphkit(
        *("train", "--stage", "support.deeplab:RecordedDeepLab", "--preset", "voc"),
        *("--data", folder / "case.npz", "--size", "60x202", "--run-dir", tmp_path / "run"),
        *("--steps", 2, "--batch-size", 2, "--accumulate", 2, "--log-every", 1),
        *("--init-from", tmp_path / "start.npz", "--set", "init.exclude=[]"),
        *("--set", "optimizer.schedule.every=4"),
    )
    losses = np.array([line["loss"] for line in logged(tmp_path / "run")])
    assert error(losses, case["step_losses"]) < 1e-4
    trained = open_weights(tmp_path / "run").model()
    for name in (key[6:] for key in case if key.startswith("after/")):
        expected = case[f"after/{name}"]
        change = np.abs(expected - corner(weights[name])).max()
        allowed = (2e-3 if name.startswith("fc1") else 3e-2) * change + 2e-8
        assert np.abs(corner(trained[name]) - expected).max() <= allowed, name
    for name in ("bn4b7_branch2b/gamma", "bn_conv1/moving_mean"):
        assert np.array_equal(trained[name], weights[name])


def test_fine_tuning_loss_and_gradients_match_the_original(folder, weights, first_examples):
    recorded = np.load(folder / "finetune.npz")
    stage = make_stage("crf-finetune", "data.crop_height=60", "data.crop_width=202", preset="voc")

    def build():
        output = stage.tower(first_examples(1), Context(training=True))
        (loss,) = output.losses.values()
        return output.outputs["logits"][0, ::4, ::4], loss, gradients_by_name(loss)

    logits, loss, gradients = compute(build, weights)
    assert error(logits, recorded["output"]) < 1e-4
    assert error(loss, recorded["loss"]) < 1e-5
    assert_norms_match(gradients, recorded)
    for key in (key for key in recorded if key.startswith("grad/")):
        assert error(gradients[key[5:]], recorded[key]) < 1e-3, key

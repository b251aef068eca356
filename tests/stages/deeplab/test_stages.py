"""Both stages through the command line, at a tiny size."""

import h5py
import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from PIL import Image

from graphkit.errors import InputError
from graphkit.graph.groups import classify_variables
from graphkit.stages.deeplab.palette import PALETTE
from graphkit.tower.context import Context
from graphkit.tower.variables import model_scope
from graphkit.weights.reader import open_weights
from support.cli import contents, graphkit, graphkit_json, logged, train
from support.deeplab import TINY, TINY_FLAGS, compute, error, make_stage

HEAD = "decoder/aspp/conv1/weights"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Two steps of each stage. In the second, only the CRF has a rate worth mentioning."""
    folder = tmp_path_factory.mktemp("segmentation")
    with h5py.File(folder / "crf.h5", "w") as file:
        layer = file.create_group("crfrnn")
        layer.attrs["weight_names"] = ["spatial", "bilateral", "compatibility"]
        for name, diagonal in zip(layer.attrs["weight_names"], (2, 5, -1), strict=True):
            layer[name] = diagonal * np.eye(4)
    graphkit(
        *("train", "--stage", "crf-finetune", "--run-dir", folder / "run", *TINY_FLAGS),
        *("--steps", 2, "--set", "stages.deeplab.train.steps=2"),
        *("--log-every", 1, "--set", "crf.kind=crfSP"),
        *("--set", "stages.crf-finetune.optimizer.learning_rate=1e-9"),
        *("--set", "crf.rate_multiplier=1e7", "--set", f"crf.weights={folder / 'crf.h5'}"),
    )
    return folder / "run"


def test_fine_tuning_keeps_the_head_and_trains_the_crf_from_its_keras_weights(run):
    before, after = open_weights(run / "deeplab").model(), open_weights(run).model()
    assert error(after[HEAD], before[HEAD]) < 1e-5
    moved = np.abs(after["crfrnn/bilateral_ker_weights"] - 5 * np.eye(4)).max()
    assert 0.005 < moved < 0.03  # two steps of Adam, at 0.01 and less


def test_deeplab_logs_its_terms_and_writes_pictures(run):
    line = logged(run / "deeplab")[-1]
    terms = ("fused", "scale_100", "scale_050", "weight_decay")
    assert line["loss"] == pytest.approx(sum(line[term] for term in terms), rel=1e-5)
    tags = {
        value.tag.split("/")[0]
        for file in (run / "deeplab").rglob("events.*")
        for event in tf.train.summary_iterator(str(file))
        for value in event.summary.value
        if value.HasField("image")
    }
    assert tags == {"image", "labels", "prediction"}


def test_evaluate_scores_what_predict_writes_for_any_size_and_mode(run, tmp_path):
    rng = np.random.default_rng(0)
    kinds = {"rgba": (37, 50, 4), "grey": (21, 18), "dot": (1, 1, 3)}
    for name in ("images", "labels"):
        (tmp_path / name).mkdir()
    for name, shape in kinds.items():
        Image.fromarray(rng.integers(0, 256, shape, np.uint8)).save(tmp_path / f"images/{name}.png")
    graphkit("predict", run, tmp_path / "images", "--output", tmp_path / "out")
    for name, shape in kinds.items():
        mask = Image.open(tmp_path / f"out/{name}_mask.png")
        assert np.shape(mask) == shape[:2]
        visual = Image.open(tmp_path / f"out/{name}_mask_visual.png")
        assert np.array_equal(visual, PALETTE[np.asarray(mask)])
        mask.save(tmp_path / f"labels/{name}.png")
    scores = graphkit_json("evaluate", run, "--data", tmp_path)["metrics"]
    assert scores["miou"] == scores["pixel_accuracy"] == 1
    assert scores["miou_before_crf"] < 1


def test_predict_refuses_two_images_of_one_stem(run, tmp_path):
    for name in ("a.png", "a.jpg"):
        Image.new("RGB", (8, 8)).save(tmp_path / name)
    result = graphkit("predict", run, tmp_path, "--output", tmp_path / "out", status=2)
    assert "a_mask.png" in result.stderr


def test_predict_replaces_its_own_masks_but_neither_a_true_one_nor_an_input(run, tmp_path):
    for name in ("a.png", "b.png", "b_mask.png"):
        Image.new("RGB", (8, 8)).save(tmp_path / name)
    before = contents(tmp_path)
    refusal = graphkit("predict", run, tmp_path, "--output", tmp_path, status=2)
    assert "b_mask.png would be overwritten" in refusal.stderr and contents(tmp_path) == before

    for side in (8, 12):
        Image.new("RGB", (side, side)).save(tmp_path / "a.png")
        graphkit("predict", run, tmp_path / "a.png", "--output", tmp_path)
        assert Image.open(tmp_path / "a_mask.png").size == (side, side)
    both = [tmp_path / "a.png", tmp_path / "a_mask.png"]
    refusal = graphkit("predict", run, *both, "--output", tmp_path, status=2)
    assert "a_mask.png is an input" in refusal.stderr


def test_the_originals_protocol_runs_the_crf_at_the_crop_size_on_unblended_ids():
    stage = make_stage("crf-finetune", *TINY, "crf.refine=crop", "crf.kind=crfSP")
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (1, 45, 70, 3), np.uint8)
    ids = np.add.outer(np.arange(45) // 2 * 70, np.arange(70) // 2)[None]
    renamed = rng.permutation(ids.max() + 1)[ids]

    def build():
        batch = {"images": np.concatenate([images] * 2), "superpixels": np.int32([*ids, *renamed])}
        logits = stage.infer({n: tf.constant(x) for n, x in batch.items()}, Context())["logits"]
        assert logits.op.inputs[0].shape == (2, 32, 32, 4)
        return logits

    first, second = compute(build, {"crfrnn/superpixel_high_weight": [50]})
    assert first.shape == (45, 70, 4)
    assert error(first, second) < 1e-5


@pytest.mark.parametrize("kind", ["crf", "none"])
def test_head_kernels_and_biases_train_at_10_and_20_times_the_rate(kind):
    stage = make_stage("crf-finetune", *TINY, f"crf.kind={kind}", "crf.rate_multiplier=3")
    with tf.Graph().as_default(), model_scope(0):
        stage.infer({"images": tf.zeros([1, 32, 32, 3])}, Context())
        weights = {v.op.name: v for v in tf.trainable_variables()}
        groups = classify_variables(weights, [], stage.groups(), stage.config.optimizer).groups
    rates = {name: entry.group.rate_multiplier for entry in groups for name in entry.variables}
    assert (rates[HEAD], rates["decoder/aspp/conv1/biases"]) == (10, 20)
    assert rates["encoder/conv1/weights"] == 1
    assert rates.get("crfrnn/spatial_ker_weights") == (3 if kind == "crf" else None)


@pytest.mark.slow
def test_a_head_is_kept_only_if_its_classes_fit(tmp_path):
    def excluded(source, *arguments):
        flags = ["--stage", "deeplab", *TINY_FLAGS, "--init-from", source, *arguments]
        planned = graphkit_json("train", *flags, "--run-dir", tmp_path / "new", "--dry-run")
        return planned["warm_start"]["excluded"]

    source = tmp_path / "source"
    train("deeplab", source, *TINY_FLAGS, "--steps", 1)
    assert excluded(source) == []
    assert HEAD in excluded(source, "--set", "model.classes=3")
    assert HEAD in excluded(source, "--set", "model.class_names=[cat, dog, bird, fish]")
    assert HEAD in excluded(source, "--set", "init.exclude=[decoder/*]")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.training_stride=16", "even aspp_rates"),
        ("model.training_stride=4", "8 or 16"),
        ("model.extra_scales=[0.5, 0.5]", "must differ"),
        ("data.scale_range=[2, 1]", "smallest, largest"),
        ("crf.theta_beta=0", "theta_beta"),
        ("model.encoder=vgg", "timm-resnet18"),
    ],
)
def test_impossible_settings_are_refused(setting, message):
    with pytest.raises(InputError, match=message):
        make_stage("deeplab", setting)

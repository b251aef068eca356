"""The GPU computes what the original programs recorded, as nearly as TF32 allows.

Beside each key is the relative error that a CPU makes when the inputs of every float32 product and
convolution are rounded to 10 bits, as a rehearsal does. A GPU may be off by `MARGIN` times that,
since it rounds other intermediate values and so draws another sample of the same noise. Errors are
Euclidean norms, over that of the recording.
"""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.config.options import DeviceOptions
from graphkit.devices.placement import Placement
from graphkit.kernels.sessions import open_session
from graphkit.stages.odometry import losses as odometry_losses, network as odometry
from graphkit.stages.odometry.options import LossOptions, ModelOptions
from graphkit.stages.rpn.losses import proposal_losses
from graphkit.stages.rpn.network import point_net
from graphkit.tower.context import Context
from graphkit.tower.variables import assign, by_name, model_scope
from support import deeplab, imported
from support.cli import logged, sets
from support.deepv2d import RecordedCase
from support.gpu_work import is_rehearsal, on_gpus
from support.reference import read_tsv, seeded_weights
from support.rpn import rpn_config

MARGIN = 10
#: Stands for a loss's emulated error where that is smaller. In one number, errors cancel by chance.
LOSS = 1e-4

pytestmark = pytest.mark.usefixtures("tf32")


def compute(build, inputs, weights):
    """Return the values of `build(tensors)` on the GPU, in a session such as a run's."""
    placement, graph = Placement(DeviceOptions(gpus=1)), tf.Graph()
    with graph.as_default(), tf.device(placement.inference_device), model_scope(0):
        fed = {name: tf.placeholder(value.dtype, value.shape) for name, value in inputs.items()}
        fetches, variables = build(dict(fed)), by_name(tf.global_variables())
    with on_gpus(), open_session(graph, placement.session_config()) as session:
        assign(session, {n: v for n, v in variables.items() if n in weights}, weights)
        session.run([v.initializer for n, v in variables.items() if n not in weights])
        return session.run(fetches, {fed[name]: value for name, value in inputs.items()})


def gradient_norms(loss, names):
    """Return the norm of each named variable's gradient, or 0 if the graph lacks the variable."""
    variables = by_name(tf.global_variables())
    made = [name for name in names if name in variables]
    gradients = dict(zip(made, tf.gradients(loss, [variables[n] for n in made]), strict=True))
    return [tf.norm(gradients[name]) if name in made else tf.zeros([]) for name in names]


def assert_recorded(found, recorded, emulated):
    """`emulated` has the error that TF32 explains, for each key of `found`."""
    errors = {}
    for key, value in found.items():
        assert np.shape(value) == recorded[key].shape, key
        errors[key] = np.linalg.norm(value - recorded[key]) / np.linalg.norm(recorded[key])
    if is_rehearsal():  # or the tolerances would be wider than TF32 explains
        assert {k: e for k, e in errors.items() if LOSS != emulated[k] > 4 * e} == {}
    assert {key: e for key, e in errors.items() if not e < MARGIN * emulated[key]} == {}


def training(batch_size, **options):
    return Context(training=True, batch_size=batch_size, on_gpu=True, **options)


def test_deepv2d_stage2_gradients(shared):
    recording = RecordedCase(shared / "reference/deepv2d-nyu", "nyu")
    stage, size = recording.stage(), recording.batch_size

    def build(batch):
        state = {name: tf.zeros(f.batched(size)) for name, f in stage.state_fields().items()}
        step, found = tf.constant(12000, tf.int64), tf.zeros([size], tf.bool)
        output = stage.tower(batch, training(size, step=step, state=state, state_found=found))
        loss = tf.add_n(list(output.losses.values()))
        return {
            "stage2_12000/total_loss": loss,
            "stage2_12000/depth": output.outputs["depth"][:, ::3, ::3],
            "stage2_12000/grad_norms": gradient_norms(
                loss, recording.case["stage2_12000/grad_names"]
            ),
        }

    emulated = {
        "stage2_12000/total_loss": LOSS,
        "stage2_12000/depth": 2.4e-3,
        "stage2_12000/grad_norms": 3.1e-2,
    }
    assert_recorded(compute(build, recording.batch, recording.weights), recording.case, emulated)


@pytest.mark.parametrize("preset", ["nyu", "kitti"])
def test_deepv2d_inference(shared, preset):
    recording = RecordedCase(shared / f"reference/deepv2d-{preset}", preset)

    def build(batch):
        outputs = recording.stage().tower(batch, Context(on_gpu=True)).outputs
        uncalibrated = recording.stage("stage1", **{"model.motion.calibrated": False})
        solved = uncalibrated.tower(batch, Context(on_gpu=True)).outputs
        return {
            "infer/poses": outputs["poses"],
            "infer/depth": outputs["depth"][:, ::3, ::3],
            "infer/motion_features": outputs["motion_features"][:, :, ::5, ::5],
            "infer/depth_features": outputs["depth_features"][:, :, ::5, ::5],
            "uncalibrated/poses": solved["poses"],
            "uncalibrated/intrinsics": solved["intrinsics"],
        }

    emulated = {
        "infer/poses": 4.2e-5,
        "infer/depth": 4.1e-3,
        "infer/motion_features": 5.9e-4,
        "infer/depth_features": 7.7e-4,
        "uncalibrated/poses": 6.9e-5,
        "uncalibrated/intrinsics": 5.1e-4,
    }
    assert_recorded(compute(build, recording.batch, recording.weights), recording.case, emulated)


def deeplab_inputs(folder, count):
    """Return the recording's first `count` examples, and its weights."""
    data, seed = deeplab.RecordedBatches(folder / "case.npz"), np.load(folder / "case.npz")["seed"]
    batch = {"images": data.images[:count], "labels": data.labels[:count]}
    return batch, seeded_weights(folder / "variables.tsv", seed)


def test_deeplab(shared):
    folder = shared / "reference/deeplab"
    case = np.load(folder / "case.npz")

    def build(batch):
        output = deeplab.make_stage("deeplab", preset="voc").tower(batch, training(2))
        loss = tf.add_n(list(output.losses.values()))
        return {
            "logits_fused": output.outputs["fused"],
            "loss_total": loss,
            "grad_norms": gradient_norms(loss, case["grad_names"]),
        }

    emulated = {"logits_fused": 5.4e-4, "loss_total": LOSS, "grad_norms": 2.1e-3}
    assert_recorded(compute(build, *deeplab_inputs(folder, 2)), case, emulated)


def test_deeplab_with_the_crf(shared):
    folder = shared / "reference/deeplab"
    case, size = np.load(folder / "finetune.npz"), ("data.crop_height=60", "data.crop_width=202")

    def build(batch):
        output = deeplab.make_stage("crf-finetune", *size, preset="voc").tower(batch, training(1))
        (loss,) = output.losses.values()
        return {
            "output": output.outputs["logits"][0, ::4, ::4],
            "loss": loss,
            "grad_norms": gradient_norms(loss, case["grad_names"]),
        }

    emulated = {"output": 4.8e-4, "loss": LOSS, "grad_norms": 2e-3}
    assert_recorded(compute(build, *deeplab_inputs(folder, 1)), case, emulated)


def inputs_of(case, prefix):
    keys = [key for key in case if key.startswith(prefix)]
    return {key.removeprefix(prefix): case[key].astype(np.float32) for key in keys}


def test_odometry_with_its_filter(shared):
    case = np.load(shared / "reference/odometry/case.npz")
    table = shared / "reference/odometry/variables.tsv"
    options = ModelOptions(lstm_layers=2, lstm_units=32, filter=True)

    def build(given):
        given["frames"] = tf.transpose(given["frames"], [0, 1, 3, 4, 2])
        state = {
            "lstm_state": given["lstm_state"],
            "filter_state": given["ekf_state"],
            "filter_covariance": given["ekf_cov"],
        }
        restart = tf.constant([False, False])
        motion = odometry.estimate(Context(on_gpu=True), options, given, state, restart, 3).motion
        labels = {
            "motions": given["fc_labels"],
            "poses": given["se3_labels"],
            "start_pose": given["pose"],
        }
        parts = odometry_losses.window_losses(motion, labels, LossOptions())
        loss = 0.75 * parts["se3_loss"] + 0.25 * parts["fc_loss"]
        return {
            "fused_motion": motion.mean,
            "fused_motion_cov": motion.covariance,
            "fused_losses": [loss, parts["se3_loss"], parts["fc_loss"]],
            "fused_grad_norms": gradient_norms(loss, [row["name"] for row in read_tsv(table)]),
        }

    found = compute(build, inputs_of(case, "model_in_"), seeded_weights(table, 0))
    emulated = {
        "fused_motion": 3.7e-5,
        "fused_motion_cov": 5.3e-5,
        "fused_losses": LOSS,
        "fused_grad_norms": 2.7e-3,
    }
    assert_recorded(found, case, emulated)


@pytest.mark.brief
def test_rpn(shared):
    case, table = np.load(shared / "reference/rpn/case.npz"), shared / "reference/rpn/variables.tsv"
    config = rpn_config("model.dropout_keep=1")
    trained = [row["name"] for row in read_tsv(table) if row["trainable"] == "1"]

    def build(batch):
        raw = point_net(training(16), batch["points"], config.model, 0.7)
        loss = tf.add_n(list(proposal_losses(raw, batch, config.reaches).values()))
        context = Context(batch_size=16, on_gpu=True)
        return {
            "eval_raw": point_net(context, batch["points"], config.model, 0.7),
            "train_raw": raw,
            "train_grad_norms": gradient_norms(loss, trained),
        }

    emulated = {"eval_raw": 6.9e-4, "train_raw": 5e-3, "train_grad_norms": 4.3e-3}
    assert_recorded(
        compute(build, inputs_of(case, "in_"), seeded_weights(table, 0)), case, emulated
    )


@pytest.mark.parametrize(
    ("net", "emulated"),
    [
        ("slim_bn_cond", {"losses": 3e-3, "logits_after": 1.3e-2}),
        ("while_rnn", {"losses": LOSS, "logits_after": 4.7e-4}),
    ],
    ids=["slim_bn_cond", "while_rnn"],
)
def test_a_graph_that_tensorflow_1_saved_trains_and_predicts(net, emulated, tmp_path):
    case = np.load(imported.SAVED / net / "expected.npz")
    data = imported.arrays(tmp_path / "data.npz", x=case["x"], y=case["y"])
    afresh = sets(model__training__keep_prob=1, model__carry_over=False)
    with on_gpus():
        imported.fit(imported.SAVED / net / "model.meta", tmp_path, *afresh, data=data, steps=5)
    with on_gpus():
        logits = imported.predicted(tmp_path / "run", data, tmp_path)["logits"]
    found = {"losses": [line["loss"] for line in logged(tmp_path / "run")], "logits_after": logits}
    assert_recorded(found, case, emulated)

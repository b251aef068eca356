"""The network, losses and schedules against values recorded from RoarNet's published code."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.stages.rpn.losses import overlap_score, proposal_losses, shifted_overlap
from graphkit.stages.rpn.network import SCOPE, decode, norm_decay, point_net
from graphkit.stages.rpn.stage import Rpn
from graphkit.tower.context import Context
from graphkit.tower.variables import assign, model_scope
from support.reference import read_tsv, seeded_weights, shape_of
from support.rpn import rpn_config

OUTPUTS = ("raw", "objectness", "offsets", "losses", "grad_raw")
TOLERANCES = {
    **{f"eval_{name}": 1e-4 for name in OUTPUTS},
    **{f"train_{name}": 2e-4 for name in OUTPUTS},
    **{f"train_{n}_moving_{m}": 1e-4 for n in ("conv1", "fc4") for m in ("mean", "variance")},
    **{f"iou_{name}": 1e-4 for name in ("overlap", "target", "loss")},
}
SCHEDULES = ("schedule_bn_decay", "schedule_lr_exponential", "schedule_lr_polynomial")


@pytest.fixture(scope="module")
def case(shared):
    return dict(np.load(shared / "reference/rpn/case.npz"))


@pytest.fixture(scope="module")
def rows(shared):
    return read_tsv(shared / "reference/rpn/variables.tsv")


@pytest.fixture(scope="module")
def ours(shared, case, rows):
    config = rpn_config("model.dropout_keep=1")
    with tf.Graph().as_default(), model_scope(0), tf.Session() as session:
        names = ("points", "objectness", "offsets", "size", "yaw")
        batch = {name: tf.placeholder(tf.float32, case[f"in_{name}"].shape) for name in names}
        fetches = {}
        for mode in ("eval", "train"):
            context = Context(training=mode == "train", batch_size=16)
            raw = point_net(context, batch["points"], config.model, 0.7)
            terms = list(proposal_losses(raw, batch, config.reaches).values())
            total = tf.add_n(terms)
            objectness, offsets = decode(raw)
            values = (raw, objectness, offsets * config.reaches, [*terms, total])
            values += tuple(tf.gradients(total, raw))
            fetches |= {f"{mode}_{name}": v for name, v in zip(OUTPUTS, values, strict=True)}
        variables = {v.op.name: v for v in tf.global_variables()}
        trained = [variables[row["name"]] for row in rows if row["trainable"] == "1"]
        fetches["train_grad_norms"] = [tf.norm(g) for g in tf.gradients(total, trained)]
        for name, (_, value) in context.updates.items():
            fetches[name.replace(f"{SCOPE}/", "train_").replace("/bn/", "_")] = value
        shift = fetches["eval_offsets"] - batch["offsets"] * config.reaches
        overlap = fetches["iou_overlap"] = shifted_overlap(shift, batch["size"], batch["yaw"])
        fetches["iou_target"] = overlap_score(batch["objectness"], overlap, 0.73)
        overlap_losses = proposal_losses(fetches["eval_raw"], batch, config.reaches, 0.73)
        fetches["iou_loss"] = overlap_losses["objectness"]
        steps = tf.constant(case["in_steps"])
        fetches["schedule_bn_decay"] = norm_decay(steps, config.model.norm_decay_every)
        for kind in ("exponential", "polynomial"):
            schedule = f"optimizer.schedule={{kind: {kind}, epochs: 5, factor: 0.7}}"
            stage = Rpn(rpn_config(schedule, "train.batch_size=32"))
            fetches[f"schedule_lr_{kind}"] = stage.learning_rate(steps)
        assign(session, variables, seeded_weights(shared / "reference/rpn/variables.tsv", 0))
        results = session.run(fetches, {batch[name]: case[f"in_{name}"] for name in names})
    return results | {"variables": {n: (tuple(v.shape), v.trainable) for n, v in variables.items()}}


def test_every_recorded_key_is_compared(case):
    recorded = {key for key in case if not key.startswith("in_")}
    assert recorded == {*TOLERANCES, *SCHEDULES, "train_grad_norms"}


def test_variables_have_the_original_names_and_shapes(ours, rows):
    assert ours["variables"] == {r["name"]: (shape_of(r), r["trainable"] == "1") for r in rows}


@pytest.mark.parametrize("key", TOLERANCES)
def test_values_match(ours, case, key):
    limit = TOLERANCES[key] * np.abs(case[key]).max()
    np.testing.assert_allclose(ours[key], case[key], rtol=0, atol=limit)


def test_gradient_norms_match(ours, case):
    key = "train_grad_norms"
    np.testing.assert_allclose(ours[key], case[key], rtol=2e-3, atol=1e-4)


@pytest.mark.parametrize("key", SCHEDULES)
def test_schedules_match(ours, case, key):
    np.testing.assert_allclose(ours[key], case[key], rtol=1e-4)

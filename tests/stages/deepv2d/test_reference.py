"""The published presets compute what the original computed, on every recorded key."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.data.dataset import READ_KEY, WRITE_KEY
from graphkit.data.state import StateStore
from graphkit.formats.tfrecord import RecordFile
from graphkit.graph.build import build_graph
from graphkit.inference.model import SessionModel
from graphkit.stages.deepv2d.data.clips import zoom
from graphkit.stages.deepv2d.data.readers.records import read_record
from graphkit.stages.deepv2d.published.inference import Reconstruction
from graphkit.stages.deepv2d.published.motion import MotionNetwork, subsample
from graphkit.stages.deepv2d.published.stereo import StereoNetwork
from graphkit.stages.deepv2d.published.towers import estimate_motion
from graphkit.stages.deepv2d.published.views import Views
from graphkit.tower.context import Context
from graphkit.tower.variables import assign, model_scope
from support import deepv2d
from support.reference import read_tsv, shape_of

MOTION_TERMS, DEPTH_TERMS = ("pose", "residual", "confidence"), ("depth", "smoothness")
#: The prefixes of the keys that each test covers.
GROUPS = {
    "inference": ("infer/", "given/"),
    "variants": ("global/", "uncalibrated/", "rescaled/", "loss_x16/"),
    "iterated": ("iterated/",),
    "stage1": ("stage1/",),
    "stage2": ("stage2_",),
    "zoom": ("zoomed/",),
}

pytestmark = pytest.mark.slow


class Recording(deepv2d.RecordedCase):
    def run(self, build):
        """Build on the recorded batch, and run with the recorded weights."""
        with tf.Graph().as_default(), tf.Session(config=unoptimised()) as session:
            batch = {name: tf.placeholder("float32", v.shape) for name, v in self.batch.items()}
            with model_scope(0):
                fetches = build(batch)
            assign(session, {v.op.name: v for v in tf.global_variables()}, self.weights)
            return session.run(fetches, {batch[name]: v for name, v in self.batch.items()})

    def compare(self, group, found):
        rows = [row for row in self.tolerances if row["key"].startswith(GROUPS[group])]
        assert rows
        misses = {}
        for row in rows:
            ours, theirs = np.asarray(found[row["key"]]), self.case[row["key"]]
            assert ours.shape == theirs.shape, row["key"]
            error = {
                "max_abs": np.abs(ours - theirs).max(),
                "rel_l2": np.linalg.norm(ours - theirs) / np.linalg.norm(theirs),
                "norms": (np.abs(ours - theirs) / (np.abs(theirs) + 0.05)).max(),
            }[row["measure"]]
            if not error <= float(row["tolerance"]):
                misses[row["key"]] = (error, row["tolerance"])
        assert not misses

    def motion_keys(self, prefix, outputs):
        def maps(columns):
            shape = (*columns.shape[:-1], self.size[0] // 4, self.size[1] // 4)
            return np.moveaxis(columns.reshape(shape), 3, -1)[..., ::3, ::3, :]

        return {
            f"{prefix}/poses": outputs["poses"],
            f"{prefix}/flow": maps(outputs["flow"]),
            f"{prefix}/weight_logits": maps(outputs["weight_logits"]),
            f"{prefix}/motion_features": outputs["motion_features"][:, :, ::5, ::5],
        }


def unoptimised():
    """For graphs that run once, optimising takes longer than it saves."""
    config = tf.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def total(losses, terms):
    return sum(losses[term] for term in terms)


@pytest.fixture(scope="module", params=["nyu", "kitti"])
def recording(request, shared):
    return Recording(shared / "reference" / f"deepv2d-{request.param}", request.param)


def test_every_recorded_key_belongs_to_a_test(recording):
    prefixes = tuple(prefix for group in GROUPS.values() for prefix in group)
    assert [r["key"] for r in recording.tolerances if not r["key"].startswith(prefixes)] == []


def test_inference(recording):
    stage, views = recording.stage(), Views.keyframe(recording.frames)

    def build(batch):
        output = stage.tower(batch, Context())
        stereo, features = (
            StereoNetwork(Context(), stage.config.model),
            output.outputs["depth_features"],
        )
        relative = tf.constant(recording.case["poses_relative"][:, 1:])
        logits = stereo.logits(features, relative, batch["intrinsics"], views)
        own = stereo.sweep_in_place(features[:, :1])
        others = stereo.sweep(relative, batch["intrinsics"], features[:, 1:])
        return output.losses, output.outputs, logits, stereo.depth(logits[-1]), own, others

    losses, outputs, logits, depth, own, others = recording.run(build)
    height, width = own.shape[2:4]
    if recording.preset == "nyu":
        volume = np.concatenate([np.broadcast_to(own, others.shape), others], -1)
    else:
        volume = np.concatenate([own[:, 0], *others.swapaxes(0, 1)], -1)
    volume = volume.take([0, height // 2, -1], -4).take([0, width // 3, -2, -1], -3)
    found = {
        "infer/motion_loss": total(losses, MOTION_TERMS),
        "infer/depth_loss": total(losses, DEPTH_TERMS),
        "infer/depth": outputs["depth"][:, ::3, ::3],
        "infer/depth_features": outputs["depth_features"][:, :, ::5, ::5],
        "given/depth": depth[:, ::3, ::3],
        "given/logits": np.stack(logits)[:, :, ::9, ::9],
        "given/cost_volume": volume,
    }
    recording.compare("inference", found | recording.motion_keys("infer", outputs))


def test_global_uncalibrated_and_rescaled_variants(recording):
    model = recording.stage().config.model

    def build(batch):
        def motion(**settings):
            return recording.stage("stage1", **settings).tower(batch, Context())

        uncalibrated = motion(**{"model.motion.calibrated": False})
        found = {
            "uncalibrated/poses": uncalibrated.outputs["poses"],
            "uncalibrated/intrinsics": uncalibrated.outputs["intrinsics"],
            "uncalibrated/motion_loss": total(uncalibrated.losses, MOTION_TERMS),
            "rescaled/poses": motion(**{"model.motion.rescale_images": True}).outputs["poses"],
        }
        # stage2 trains with the motion statistics frozen, which is the recorded inference mode.
        heads = [
            v for v in tf.global_variables() if v.op.name.endswith(("flow/weights", "/w/weights"))
        ]
        context = Context(training=True, batch_size=recording.batch_size)
        loss = total(frozen_motion_losses(recording.stage().config, batch, context), MOTION_TERMS)
        for head, gradient in zip(heads, tf.gradients(16 * loss, heads), strict=True):
            found[f"loss_x16/grad/{head.op.name}"] = gradient

        network = MotionNetwork(Context(), model)
        guess, features = network.regress(batch["images"]), network.encode(batch["images"])
        depths = [subsample(batch["filled"]) * (1 + j / 16) for j in range(model.frames)]
        views = Views.all_pairs(model.frames)
        iterates = network.refine(
            features, tf.stack(depths, 1), guess, batch["intrinsics"], views, hold_keyframe=False
        )
        found["global/poses"] = tf.stack([guess, *(iterate.poses for iterate in iterates)])

        if "global/depth" in recording.case:
            poses = recording.case["poses_relative"][:1].copy()
            poses[..., :3, :3] = np.eye(3)
            stereo, rows = StereoNetwork(Context(), model), Views(((1, 0, 2), (2, 0, 1)))
            features, relative = (
                stereo.encode(batch["images"][:1]),
                rows.relative(tf.constant(poses)),
            )
            logits = stereo.logits(features, relative, batch["intrinsics"][:1], rows)
            found["global/depth"] = stereo.depth(logits[-1])[:, ::3, ::3]
        return found

    recording.compare("variants", recording.run(build))


def frozen_motion_losses(config, batch, context):
    network = MotionNetwork(context, config.model)
    return estimate_motion(config, batch, context, network, subsample(batch["filled"]))[0].losses


def test_iterated_inference(recording):
    stage = recording.stage()
    inputs = {
        "images": recording.case["images"][0, ..., ::-1],
        "intrinsics": recording.case["intrinsics"][0],
    }
    states = []

    class Watched(SessionModel):
        def run(self, signature, inputs):
            states.append(super().run(signature, inputs))
            return dict(states[-1])

    with Watched(stage, recording.weights) as model:
        result = Reconstruction(stage.config.model, recording.frames).run(model, inputs, 3)
    found = {
        "iterated/depth": result["depth"],
        "iterated/poses": result["poses"],
        "iterated/depth_steps": [state["depth"][0, 0, ::3, ::3] for state in states[:4]],
        "iterated/pose_steps": [state["poses"][0] for state in states[1:4]],
    }
    recording.compare("iterated", found)


class Updates:
    """The engine's own training graph, stepped once from the recorded weights."""

    def __init__(self, recording, stage):
        self.recording, self.graph = recording, build_graph(stage)
        self.graph.feed.callbacks.read_state = StateStore(stage.state_fields()).read

    def at(self, step, prefix, backwards=True):
        """The tower's losses and outputs, and the keys that describe the update."""
        graph, recording, tower = self.graph, self.recording, self.graph.towers[0]
        batch = recording.batch | dict.fromkeys([READ_KEY, WRITE_KEY], [-1] * recording.batch_size)
        arrays = [np.array(batch[name], field.dtype) for name, field in graph.feed.fields.items()]
        graph.feed.callbacks.next_batch = lambda: arrays
        gradients = graph.gradients if backwards else {}
        model = graph.with_role("weight", "statistic")
        with tf.Session(graph=graph.graph, config=unoptimised()) as session:
            session.run([v.initializer for v in graph.with_role("slot").values()])
            session.run(graph.feed.input.initializer)
            variables = {**model, **graph.with_role("step")}
            assign(session, variables, {**recording.weights, "global_step": step})
            update = [graph.update.train] if backwards else []
            losses, outputs, gradients, _ = session.run(
                [tower.output.losses, tower.output.outputs, gradients, update]
            )
            after = session.run(model)
        found = {f"{prefix}/total_loss": sum(losses.values())}
        if backwards:
            names = recording.case[f"{prefix}/grad_names"]
            assert set(names) == set(gradients)
            found[f"{prefix}/grad_norms"] = [np.linalg.norm(gradients[name]) for name in names]
            found |= {f"{prefix}/grad/{name}": value for name, value in gradients.items()}
            for name, value in after.items():
                found[f"{prefix}/after/{name}"] = value
                found[f"{prefix}/change/{name}"] = value - recording.weights[name]
        return losses, outputs, found


def test_stage1_update(recording):
    stage = recording.stage("stage1", **{"optimizer.clip_value": None})
    _, outputs, found = Updates(recording, stage).at(0, "stage1")
    recording.compare("stage1", found | recording.motion_keys("stage1", outputs))


def test_stage2_variables_and_updates(recording):
    updates, found = Updates(recording, recording.stage()), {}
    variables = updates.graph.with_role("weight", "statistic")
    listed = {row["name"]: shape_of(row) for row in read_tsv(recording.folder / "variables.tsv")}
    assert {name: tuple(variable.shape) for name, variable in variables.items()} == listed
    for step in (0, 2500, 12000):
        prefix = f"stage2_{step}"
        losses, outputs, keys = updates.at(step, prefix, backwards=step != 2500)
        found |= keys | {
            f"{prefix}/motion_loss": total(losses, MOTION_TERMS),
            f"{prefix}/depth_loss": total(losses, DEPTH_TERMS),
            f"{prefix}/depth": outputs["depth"][:, ::3, ::3],
            f"{prefix}/depth_features": outputs["depth_features"][:, :, ::10, ::10],
        }
    recording.compare("stage2", found)


def test_records_and_zoom(shared):
    recording = Recording(shared / "reference/deepv2d-nyu", "nyu")
    file = RecordFile(recording.folder / "tiny.tfrecords")
    clips = [read_record(file, index) for index in range(len(file))]
    for name in vars(clips[0]):
        found = np.stack([getattr(clip, name) for clip in clips])
        np.testing.assert_array_equal(found, recording.case[f"records/{name}"])
    zoomed = vars(zoom(clips[0], 1.2))
    recording.compare("zoom", {f"zoomed/{name}": value for name, value in zoomed.items()})

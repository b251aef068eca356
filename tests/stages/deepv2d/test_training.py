"""The stages inside the engine's training graph."""

from contextlib import contextmanager

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from graphkit.data.dataset import READ_KEY, WRITE_KEY, Dataset
from graphkit.data.state import StateStore
from graphkit.graph.build import build_graph
from graphkit.graph.runner import Runner
from graphkit.stage.settings import make_stage
from support import deepv2d


class OneClip(Dataset):
    """The same synthetic example at every step, with some of its arrays replaced."""

    def __init__(self, stage):
        self.arrays = dict(stage.training_data().train.example(0, np.random.default_rng(0)))

    def __len__(self):
        return 1

    def example(self, index, rng):
        return self.arrays


class Training:
    def __init__(self, *overrides, stage="stage2"):
        self.stage = make_stage(deepv2d.config(*deepv2d.TINY, *overrides, stage=stage))
        self.graph = build_graph(self.stage)

    @contextmanager
    def start(self, data=None, step=0):
        with StateStore(self.stage.state_fields()) as self.store:
            data = data or self.stage.training_data().train
            with Runner(self.graph, self.stage, data, self.store) as runner:
                runner.initialize({"global_step": step})
                yield runner

    def first_changes(self, step=0):
        with self.start(OneClip(self.stage), step) as runner:
            before = runner.model_weights()
            runner.advance()
            return {name: value - before[name] for name, value in runner.model_weights().items()}


SGD = (
    "optimizer.name=sgd",
    "optimizer.learning_rate=1",
    "optimizer.schedule={kind: fixed, warmup_steps: 0}",
)
DEEP = (*SGD, "model.stereo.max_depth=40", "train.steps=10", "recipe.stop_gradient_steps=5")


@pytest.fixture(scope="module")
def training():
    return Training(*DEEP)


def test_the_reported_loss_is_the_sum_of_depth_and_motion_terms(training):
    with training.start() as runner:
        scalars = runner.advance().scalars
    terms = ("depth", "smoothness", "pose", "residual", "confidence", "flow")
    assert scalars["loss"] == pytest.approx(sum(scalars[term] for term in terms))
    assert scalars["loss"] > scalars["depth"] + 0.1


def test_predictions_are_cached_unrounded_and_fed_to_motion_late_in_the_run(training):
    data, key = OneClip(training.stage), 3_000_000_000
    data.arrays |= {READ_KEY: key, WRITE_KEY: key}

    def pose_loss(step, cached):
        with training.start(data, step) as runner:
            if cached:
                training.store.write(
                    0, np.array([key]), {"cached_depth": np.full((1, 8, 12), 0.3, "f")}
                )
            return runner.advance().scalars["pose"], training.store.read(np.array([key, 0]))

    late, (found, stored) = pose_loss(100, cached=False)
    assert found.tolist() == [True, False]
    assert 13.2 < np.median(stored[0]) < 40  # beyond what 16 bits at 5000 a metre can hold
    assert pose_loss(100, cached=True)[0] != late
    assert pose_loss(0, cached=True)[0] == pose_loss(0, cached=False)[0]


@pytest.mark.parametrize("blank", [True, False], ids=["blank", "motionless"])
def test_clips_without_information_give_a_finite_update(training, blank):
    data = OneClip(training.stage)
    data.arrays |= {name: data.arrays[name][[0, 0, 0]] for name in ("images", "poses")}
    if blank:
        data.arrays |= {name: 0 * data.arrays[name] for name in ("images", "depth", "filled")}
    with training.start(data, step=7) as runner:
        assert runner.advance().skipped is None
        assert all(np.isfinite(value).all() for value in runner.model_weights().values())


def test_motion_statistics_are_frozen_in_stage2(training):
    changes = training.first_changes()
    moved = {name for name, change in changes.items() if change.any() and "BatchNorm" in name}
    assert moved == {name for name in changes if "BatchNorm" in name and name.startswith("stereo")}


def test_depth_reaches_motion_only_after_the_stop_gradient_phase(training):
    graph, tower = training.graph, training.graph.towers[0]
    with graph.graph.as_default(), tf.Session(config=graph.placement.session_config()) as session:
        head = graph.variables["motion/flow_net/flow/biases"]
        gradient = tf.gradients(1e-3 * tower.output.losses["depth"], head)[0]
        arrays = OneClip(training.stage).arrays
        feeds = {tensor: [arrays[name]] * 2 for name, tensor in graph.feed.input.batch.items()}
        graph.feed.callbacks.read_state = StateStore(training.stage.state_fields()).read
        session.run(tf.global_variables_initializer())
        reached = []
        for step in (4, 5):
            graph.variables["global_step"].load(step, session)
            reached.append(session.run(gradient, feeds).any())
    assert reached == [False, True]


def test_recomputing_gives_the_same_update(training):
    plain, again = (
        training.first_changes(7),
        Training(*DEEP, "devices.recompute=true").first_changes(7),
    )
    assert set(plain) == set(again)
    for name, change in plain.items():
        np.testing.assert_allclose(again[name], change, atol=1e-5, rtol=1e-3, err_msg=name)


def test_stage1_applies_the_clipped_gradients():
    assert deepv2d.config(stage="stage1", preset="nyu").optimizer.clip_value == 1
    changes = Training(*SGD, "optimizer.clip_value=0.001", stage="stage1").first_changes()
    steps = [np.abs(change).max() for name, change in changes.items() if "moving" not in name]
    assert max(steps) == pytest.approx(0.001, rel=1e-3)


@pytest.mark.slow
def test_two_towers_accumulating_run_on_their_own_devices_in_both_input_modes():
    losses, trace = [], tf.RunMetadata()
    for mode in ("tf.data", "queue"):
        split = Training("devices.towers=2", "train.accumulate=2", f"input.mode={mode}")
        assert not split.graph.placement.session_config().allow_soft_placement
        with split.start() as runner:
            results = [runner.advance(), runner.advance(), runner.advance(trace=trace)]
        losses.append([result.scalars["loss"] for result in results])
    assert losses[0] == losses[1] and len(set(losses[0])) == 3
    places = {
        (node.node_name.split("/")[0], device.device[-5:])
        for device in trace.step_stats.dev_stats
        for node in device.node_stats
        if "Conv" in node.timeline_label.partition(" = ")[2].partition("(")[0]
    }
    assert places == {("tower_0", "CPU:0"), ("tower_1", "CPU:1")}


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        ("model.motion.calibrated=false", "loss.estimated_intrinsics=true", "train.batch_size=3"),
        ("model.stereo.mode=concat", "model.motion.stack_frames=true", "devices.precision=mixed"),
    ],
)
def test_variants_fit_one_clip(settings):
    variant = Training(*settings)
    with variant.start(OneClip(variant.stage)) as runner:
        errors = [runner.advance().scalars["depth"] for _ in range(40)]
    assert errors[-1] < 0.6 * errors[0]

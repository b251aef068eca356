"""The odometry stage."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit import (
    Context,
    DataReport,
    Evaluation,
    Field,
    Group,
    Model,
    Signature,
    Splits,
    Stage,
    Tensors,
    TowerOutput,
    warn,
)
from graphkit.schedules import piecewise
from graphkit.stages.odometry import evaluation, network, prediction
from graphkit.stages.odometry.checks import check_drives
from graphkit.stages.odometry.ekf import NOISE_SCOPE
from graphkit.stages.odometry.frame_shape import frame_aspects
from graphkit.stages.odometry.inference import window_signature
from graphkit.stages.odometry.lanes import Lanes
from graphkit.stages.odometry.losses import measurement_loss, window_losses
from graphkit.stages.odometry.options import OdometryConfig
from graphkit.stages.odometry.splits import (
    Drives,
    evaluation_lane,
    open_drives,
    training_splits,
    without_trained,
)


class Odometry(Stage[OdometryConfig, Lanes]):
    """The odometry stage. An example is one window, whose state comes from the window before it."""

    config_class = OdometryConfig
    best_metric = "se3_loss"

    def fields(self) -> Mapping[str, Field]:
        window = self.config.data.window
        return {
            **network.input_fields(self.config.model, window),
            "motions": Field((window, 6), batch_axis=1),
            "poses": Field((window, 7), batch_axis=1),
            "start_pose": Field((7,)),
            "sequence": Field(()),
        }

    def state_fields(self) -> Mapping[str, Field]:
        return network.state_fields(self.config.model)

    def training_data(self) -> Splits[Lanes]:
        return training_splits(self.config, self._drives)

    def settings_from_data(self) -> Mapping[str, Any]:
        lanes, train = self.training_data().train, self.config.train
        settings = {
            "model.sensor": lanes.drives[0].options.sensor,
            "model.filter": self.config.model.filter and lanes.drives[0].has_imu,
            "model.frame_aspects": frame_aspects([*self._drives.train, *self._drives.val]),
            "train.steps_per_epoch": lanes.batches or None,
        }
        if train.epochs and lanes.batches:
            settings["train.steps"] = min(train.steps, train.epochs * lanes.batches)
        return settings

    def settle_resume(self, stored: OdometryConfig) -> Collection[str]:
        return ["model.frame_aspects"]  # it describes the data, and changes no update

    def check_data(self, quick: bool) -> DataReport:
        return check_drives(self._drives, quick)

    def tower(self, batch: Tensors, context: Context) -> TowerOutput:
        options = self.config.loss
        found = self._estimate(batch, context)
        epoch = self._epoch(context.step)
        mix = piecewise(epoch, options.mix)
        parts = window_losses(found.motion, batch, options)
        losses = {"pose": (1 - mix) * parts["se3_loss"], "motion": mix * parts["fc_loss"]}
        if options.measurement_weight:
            unfiltered = measurement_loss(found.measured, batch["motions"])
            losses["measurement"] = options.measurement_weight * unfiltered
        progress = {
            "alpha": mix,
            "epoch": tf.cast(epoch, tf.float32),
            "sequence_id": batch["sequence"][0],
        }
        return TowerOutput(
            losses,
            metrics=parts | progress,
            images=found.images,
            state=found.carried,
            outputs={"motions": found.motion.mean, "covariances": found.motion.covariance},
        )

    def groups(self) -> Sequence[Group]:
        model, learning = self.config.model, self.config.learning
        groups = [Group("network", frozen=learning.mode != "all")]
        if model.initializer:
            patterns = [f"{network.INITIALIZER_SCOPE}/*"]
            groups.append(Group("initializer", patterns, frozen=learning.mode == "noise"))
        if model.filter:
            multiplier = learning.noise_rate_multiplier
            frozen = learning.mode == "initializer" or not multiplier
            groups.append(Group("noise", [f"{NOISE_SCOPE}/*"], multiplier, frozen))
        return groups

    def learning_rate(self, step: tf.Tensor) -> tf.Tensor:
        if rates := self.config.learning.epoch_rates:
            return piecewise(self._epoch(step), {0: self.config.optimizer.learning_rate, **rates})
        return super().learning_rate(step)

    def evaluation_data(self) -> Lanes:
        return evaluation_lane(self.config)

    def without_trained(self, data: Lanes, trained: Lanes) -> tuple[Lanes | None, Sequence[str]]:
        return without_trained(data, trained, self.config)

    def evaluate(self, model: Model, data: Lanes, most: int | None) -> Evaluation:
        return evaluation.evaluate(model, self.config, data, most)

    def signature(self) -> Signature:
        return window_signature(self.config.model, self.config.data.window)

    def predict(
        self, model: Model, inputs: Sequence[Path], output: Path, iterations: int | None
    ) -> Sequence[Path]:
        if iterations is not None:
            warn("--iterations has no effect, because odometry makes one pass over a drive.")
        return prediction.predict(model, self.config, inputs, output)

    @cached_property
    def _drives(self) -> Drives:
        return open_drives(self.config)

    def _epoch(self, step: tf.Tensor) -> tf.Tensor:
        """Return the number of whole epochs completed at `step`."""
        return step // (self.config.train.steps_per_epoch or self.config.train.steps)

    def _estimate(self, batch: Tensors, context: Context) -> network.Estimate:
        """Build the model on a batch, applying the `learning` options that act only in training."""
        model, learning = self.config.model, self.config.learning
        restart = tf.logical_not(context.state_found)
        cold_velocity = true_motions = None
        if context.training and model.initializer:
            restart |= context.uniform([], "initializer") < learning.initializer_probability
        if context.training and model.filter:
            if learning.true_cold_velocity:
                cold_velocity = batch["motions"][0, :, :3] / batch["dt"][0, :, None]
            if learning.true_measurements:
                true_motions = batch["motions"]
        return network.estimate(
            context,
            model,
            batch,
            context.state,
            restart,
            self.config.data.advance,
            cold_velocity=cold_velocity,
            true_motions=true_motions,
        )

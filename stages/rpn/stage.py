"""The `rpn` stage: its parts, wired to the engine."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from graphkit import (
    Arrays,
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
)
from graphkit.data import among, divided
from graphkit.stages.rpn import evaluation, prediction
from graphkit.stages.rpn.checks import check_scans
from graphkit.stages.rpn.losses import proposal_losses
from graphkit.stages.rpn.network import decode, norm_decay, point_net
from graphkit.stages.rpn.options import RpnConfig
from graphkit.stages.rpn.proposals import Network
from graphkit.stages.rpn.readers import KittiScans, evaluation_files
from graphkit.stages.rpn.sampling import Regions
from graphkit.stages.rpn.splits import open_splits, split_files

RMSPROP_EPSILON = 1e-6


class Rpn(Stage[RpnConfig, Regions]):
    """The stage that predicts whether an object is near the centre of a region, and its offset."""

    config_class = RpnConfig
    best_metric = "objectness_ap"
    higher_is_better = True

    def fields(self) -> Mapping[str, Field]:
        return {
            "points": Field((self.config.model.points, 3)),
            "objectness": Field(()),
            "offsets": Field((3,)),  # divided by `config.reaches`
            "size": Field((3,)),
            "yaw": Field(()),
        }

    def training_data(self) -> Splits[Regions]:
        scans = open_splits(self.config)
        train = Regions(scans.train, self.config, training=True)
        val = None if scans.val is None else Regions(scans.val, self.config, training=False)
        return Splits(train, val)

    def settings_from_data(self) -> Mapping[str, Any]:
        block = split_files(self.config.data).block
        return {"data.split_block": block} if block else {}

    def tower(self, batch: Tensors, context: Context) -> TowerOutput:
        config = self.config
        decay = norm_decay(context.step, config.model.norm_decay_every)
        raw = point_net(context, batch["points"], config.model, decay)
        cutoff = config.object_class.overlap_cutoff if config.loss.overlap else None
        right = tf.equal(raw[:, 0] > 0, batch["objectness"] > 0)
        return TowerOutput(
            proposal_losses(raw, batch, config.reaches, cutoff),
            metrics={"accuracy": tf.reduce_mean(tf.cast(right, tf.float32)), "norm_decay": decay},
            outputs={"raw": raw},
        )

    def groups(self) -> Sequence[Group]:
        options = self.config.optimizer
        if options.name == "rmsprop" and options.epsilon is None:
            return [Group("all", optimizer=options.model_copy(update={"epsilon": RMSPROP_EPSILON}))]
        return super().groups()

    def check_data(self, quick: bool) -> DataReport:
        return check_scans(self.config, quick)

    def evaluation_data(self) -> Regions:
        options = self.config.data
        if not options.paths:
            return super().evaluation_data()
        scans = KittiScans(evaluation_files(options.val_paths or options.paths), options)
        return Regions(scans, self.config, training=False)

    def without_trained(
        self, data: Regions, trained: Regions
    ) -> tuple[Regions | None, Sequence[str]]:
        if not (isinstance(data.scans, KittiScans) and isinstance(trained.scans, KittiScans)):
            return data, ()
        files = data.scans.files
        seen = among([each.scan for each in files], (each.scan for each in trained.scans.files))
        if not seen.any():
            return data, ()
        rest, dropped = divided(files, seen)
        scans = KittiScans(rest, self.config.data)
        left = Regions(scans, self.config, training=False) if rest else None
        return left, [str(each.scan) for each in dropped]

    def evaluate(self, model: Model, data: Regions, most: int | None) -> Evaluation:
        return evaluation.evaluate(self._network(model), data, self.config, most)

    def signature(self) -> Signature:
        config = self.config

        def build(inputs: Tensors, context: Context) -> Tensors:
            objectness, offsets = decode(point_net(context, inputs["points"], config.model))
            return {"objectness": objectness, "offsets": offsets * config.reaches}

        def sample(rng: np.random.Generator) -> Arrays:
            half, (low, high) = config.object_class.radius / np.sqrt(2), config.model.slab
            shape = (4, config.model.points, 3)
            points = rng.uniform([-half, -half, low], [half, half, high], shape)
            return {"points": points.astype(np.float32)}

        return Signature("regions", {"points": ((None, None, 3), "float32")}, build, sample)

    def predict(
        self, model: Model, inputs: Sequence[Path], output: Path, iterations: int | None
    ) -> Sequence[Path]:
        return prediction.predict(self._network(model), self.config, inputs, output, iterations)

    def _network(self, model: Model) -> Network:
        """Wrap `model` as a NumPy function from regions to objectness and offsets in metres.

        It takes points [B, N, 3], and returns the objectness [B] and the offsets [B, 3].
        """
        signature = self.signature()

        def run(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            outputs = model.run(signature, {"points": points})
            return outputs["objectness"], outputs["offsets"]

        return run

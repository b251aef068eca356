"""The stage that stage2 becomes with `model.stereo.mode: similarity`, as in the preset `rooms`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import tensorflow.compat.v1 as tf

from graphkit import (
    Arrays,
    Context,
    Evaluation,
    Field,
    Model,
    Signature,
    Tensors,
    TowerOutput,
    warn,
)
from graphkit.config import with_settings
from graphkit.errors import name_some
from graphkit.stages.deepv2d.data.clips import Clip, Clips
from graphkit.stages.deepv2d.evaluation.clips import score_depth
from graphkit.stages.deepv2d.similarity.network import SimilarityNetwork
from graphkit.stages.deepv2d.similarity.options import SimilarityConfig
from graphkit.stages.deepv2d.similarity.prediction import predict_depth
from graphkit.stages.deepv2d.similarity.tower import similarity_tower
from graphkit.stages.deepv2d.similarity.tracked_clip import track_clip
from graphkit.stages.deepv2d.stage import NO_ITERATIONS, DepthStage
from graphkit.stages.deepv2d.video.inputs import has_movie
from graphkit.stages.deepv2d.video.tracking.distances import Distances
from graphkit.stages.deepv2d.video.tracking.features import tracking_size


class Similarity(DepthStage[SimilarityConfig]):
    """A depth network alone. It trains on true poses, and predicts from tracked ones."""

    config_class = SimilarityConfig

    def fields(self) -> Mapping[str, Field]:
        return self._clip_fields(near=Field(()))

    def tower(self, batch: Tensors, context: Context) -> TowerOutput:
        return similarity_tower(self.config, batch, context)

    def evaluate(self, model: Model, data: Clips, most: int | None) -> Evaluation:
        config, indices, guessed = self.config, data.indices_to_score(most), []
        height, width = tracking_size(data.stored_size, data.description)
        changes = {
            "model.height": height,
            "model.width": width,
            "model.frames": config.inference_frames,
        }
        resized = data.with_config(with_settings(config, changes))

        def estimate(clip: Clip, name: str) -> Arrays:
            tracked = track_clip(config, model, clip.rgb(), clip.intrinsics)
            if not tracked.has_parallax:
                guessed.append(name)
            return tracked.result

        method = "tracked poses of arbitrary scale"
        evaluation = score_depth(config, resized, indices, estimate, method)
        if guessed:
            warn(
                f"{len(guessed)} of {len(indices)} clips have too little parallax, or could not be "
                f"tracked, so their depth is a guess: {name_some(guessed, 2)}."
            )
        return evaluation

    def signature(self) -> Signature:
        model = self.config.model
        return self._with_sample(self.posed_signature(model.frames, model.size, for_export=True))

    def predict(
        self, model: Model, inputs: Sequence[Path], output: Path, iterations: int | None
    ) -> Sequence[Path]:
        if iterations:
            warn(NO_ITERATIONS)
        if has_movie(inputs):
            return self.predict_sequence(model, inputs, output, None, None)
        return predict_depth(self.config, model, inputs, output)

    def depth_from_poses(
        self,
        context: Context,
        images: tf.Tensor,
        relative: tf.Tensor,
        intrinsics: tf.Tensor,
        for_export: bool,
    ) -> tf.Tensor:
        network = SimilarityNetwork(context, self.config.model.stereo, bilinear=for_export)
        return network(images, relative, intrinsics).depth

    def unit_length(self, distances: Distances, is_metric: bool) -> float:
        return distances.near

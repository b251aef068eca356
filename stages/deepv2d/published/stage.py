"""stage1 trains the motion network alone; stage2 trains it together with the stereo network."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf

from graphkit import (
    Arrays,
    Config,
    Context,
    Evaluation,
    Field,
    Group,
    InputError,
    Model,
    Signature,
    Stage,
    Tensors,
    TowerOutput,
    warn,
)
from graphkit.config import with_settings
from graphkit.stages.deepv2d.data.clips import Clip, Clips
from graphkit.stages.deepv2d.evaluation.clips import clip_inputs, score_depth, score_motion
from graphkit.stages.deepv2d.options import STRIDE
from graphkit.stages.deepv2d.published import prediction, towers
from graphkit.stages.deepv2d.published.inference import (
    FAILED,
    Reconstruction,
    check_count,
    motion_signature,
    warn_of_failed_solves,
)
from graphkit.stages.deepv2d.published.options import PublishedConfig, Stage1Config, Stage2Config
from graphkit.stages.deepv2d.published.original import convert_renormalisation
from graphkit.stages.deepv2d.published.sizes import at_network_size
from graphkit.stages.deepv2d.published.stereo import StereoNetwork
from graphkit.stages.deepv2d.published.views import Views
from graphkit.stages.deepv2d.similarity.options import SimilarityConfig
from graphkit.stages.deepv2d.similarity.stage import Similarity
from graphkit.stages.deepv2d.stage import NO_ITERATIONS, ClipStage, DepthStage
from graphkit.stages.deepv2d.video.inputs import has_movie
from graphkit.stages.deepv2d.video.tracking.distances import ASSUMED_DEPTH, Distances


class _Published(ClipStage[PublishedConfig]):
    """The example fields and weight conversion that stage1 and stage2 share."""

    def fields(self) -> Mapping[str, Field]:
        return self._clip_fields(filled=Field(self.config.model.size))

    def settings_from_data(self) -> Mapping[str, Any]:
        settings = dict(super().settings_from_data())
        if self.config.data.paths and (train := self._catalogue.train):
            height, width = train.clips(self.config, training=False).stored_size
            settings["model.frame_aspect"] = round(width / height, 3)
        return settings

    def settle_resume(self, stored: PublishedConfig) -> Collection[str]:
        return ["model.frame_aspect"]  # it describes the data, and changes no update

    def convert_weights(self, weights: Arrays) -> Arrays:
        return convert_renormalisation(weights)


class Stage1(_Published):
    """The motion network, given the keyframe's true depth."""

    config_class = Stage1Config
    best_metric = "translation_m"

    def tower(self, batch: Tensors, context: Context) -> TowerOutput:
        return towers.motion_tower(self.config, batch, context)

    def evaluate(self, model: Model, data: Clips, most: int | None) -> Evaluation:
        options = self.config.model
        if data.rounds:
            raise InputError(f"{data.description}: its protocol scores depth, so it needs stage2.")
        data = at_network_size(self.config, data)
        signature = motion_signature(options, data.config.model.frames, size=data.config.model.size)

        def estimate(clip: Clip, name: str) -> Arrays:
            result = model.run(signature, clip_inputs(clip, options.unit))
            warn_of_failed_solves(int(result[FAILED]), name)
            return result

        return score_motion(self.config, data, data.indices_to_score(most), estimate)

    def signature(self) -> Signature:
        model = self.config.model
        return self._with_sample(motion_signature(model, model.frames, counted=False))

    def predict(
        self, model: Model, inputs: Sequence[Path], output: Path, iterations: int | None
    ) -> Sequence[Path]:
        config = self.config
        if has_movie(inputs):
            return self.predict_sequence(model, inputs, output, None, None)
        if iterations:
            config = with_settings(config, {"model.motion.iterations": iterations})
        return prediction.predict_motion(config, model, inputs, output)


class Stage2(_Published, DepthStage[PublishedConfig]):
    """The motion and stereo networks, each fed with the other's estimate."""

    config_class = Stage2Config

    @classmethod
    def class_for(cls, config: Config) -> type[Stage[Any, Any]]:
        return Similarity if isinstance(config, SimilarityConfig) else cls

    def state_fields(self) -> Mapping[str, Field]:
        return {towers.CACHED_DEPTH: Field(tuple(n // STRIDE for n in self.config.model.size))}

    def groups(self) -> Sequence[Group]:
        return [Group("stereo"), Group("motion", ["motion/*"], self.config.recipe.motion_rate)]

    def tower(self, batch: Tensors, context: Context) -> TowerOutput:
        return towers.joint_tower(self.config, batch, context)

    def evaluate(self, model: Model, data: Clips, most: int | None) -> Evaluation:
        options, inference = self.config.model, self.config.inference
        rounds, data = inference.iterations, at_network_size(self.config, data)
        if data.rounds:
            rounds = inference.test_set_iterations or data.rounds

        def estimate(clip: Clip, name: str) -> Arrays:
            check_count(name, len(clip.images), options, inference.mode)
            reconstruction = Reconstruction(
                options, len(clip.images), inference.mode, data.config.model.size
            )
            return reconstruction.run(model, clip_inputs(clip, options.unit), rounds, name)

        return score_depth(
            self.config, data, data.indices_to_score(most), estimate, f"{rounds} rounds"
        )

    def signature(self) -> Signature:
        model, inference = self.config.model, self.config.inference
        reconstruction = Reconstruction(model, model.frames, inference.mode)
        return self._with_sample(reconstruction.signature(inference.iterations))

    def predict(
        self, model: Model, inputs: Sequence[Path], output: Path, iterations: int | None
    ) -> Sequence[Path]:
        if has_movie(inputs):
            if iterations:
                warn(NO_ITERATIONS)
            return self.predict_sequence(model, inputs, output, None, None)
        rounds = iterations or self.config.inference.iterations
        return prediction.predict_depth(self.config, model, inputs, output, rounds)

    def depth_from_poses(
        self,
        context: Context,
        images: tf.Tensor,
        relative: tf.Tensor,
        intrinsics: tf.Tensor,
        for_export: bool,
    ) -> tf.Tensor:
        stereo, views = StereoNetwork(context, self.config.model), Views.keyframe(images.shape[1])
        heads = stereo.logits(stereo.encode(images), relative, intrinsics, views)
        return stereo.depth(heads[-1])

    def unit_length(self, distances: Distances, is_metric: bool) -> float:
        # The planes are fixed at the depths that the network was trained on.
        return self.config.model.unit if is_metric else distances.median / ASSUMED_DEPTH

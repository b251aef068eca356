"""stage1 trains the motion network alone; stage2 trains it together with the depth network."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from graphkit import (
    Arrays,
    Context,
    DataReport,
    Evaluation,
    Field,
    Group,
    InputError,
    Model,
    Signature,
    Splits,
    Stage,
    Tensors,
    TowerOutput,
    warn,
)
from graphkit.config import with_settings
from graphkit.stages.deepv2d import checks, evaluation, prediction, towers
from graphkit.stages.deepv2d.clips import Clips
from graphkit.stages.deepv2d.datasets import Catalogue
from graphkit.stages.deepv2d.inference import Reconstruction, motion_signature
from graphkit.stages.deepv2d.options import STRIDE, DeepV2DConfig, Stage1Config, Stage2Config
from graphkit.stages.deepv2d.original import convert_renormalisation
from graphkit.stages.deepv2d.posed_depth import posed_signature
from graphkit.stages.deepv2d.readers.records import RecordClips
from graphkit.stages.deepv2d.sequence.evaluation import evaluate_sequences
from graphkit.stages.deepv2d.sequence.inputs import footage_of, has_movie
from graphkit.stages.deepv2d.sequence.prediction import VideoJob
from graphkit.stages.deepv2d.similarity_tower import similarity_tower
from graphkit.stages.deepv2d.synthetic import SyntheticClips


class _DeepV2D(Stage[DeepV2DConfig, Clips]):
    """The data, which both stages share."""

    def fields(self) -> Mapping[str, Field]:
        model = self.config.model
        return {
            "images": Field((model.frames, *model.size, 3), sent_as="uint8"),
            "poses": Field((model.frames, 4, 4)),
            "depth": Field(model.size),
            **(
                {"near": Field(())} if self.config.is_given_poses else {"filled": Field(model.size)}
            ),
            "intrinsics": Field((4,)),
        }

    def training_data(self) -> Splits[Clips]:
        train, val = self._catalogue.splits(self.config)
        if not val:
            cause = (
                "TFRecords overlap too much"
                if isinstance(train, RecordClips)
                else "The data is too small"
            )
            warn(f"{cause} to hold any out for validation. Add --val-data.")
        return Splits(train, val)

    def evaluation_data(self) -> Clips:
        clips = self._catalogue.for_evaluation(self.config)
        checks.check_for_evaluation(clips)
        return clips

    def settings_from_data(self) -> Mapping[str, Any]:
        return self._catalogue.settings()

    def check_data(self, quick: bool) -> DataReport:
        return checks.check_data(self.config, quick)

    def convert_weights(self, weights: Arrays) -> Arrays:
        return convert_renormalisation(weights)

    @cached_property
    def _catalogue(self) -> Catalogue:
        return Catalogue(self.config)

    def _with_sample(self, signature: Signature) -> Signature:
        def sample(rng: np.random.Generator) -> Arrays:
            clips = SyntheticClips(self.config, training=False)
            clip = clips.clip(int(rng.integers(len(clips))))
            inputs = evaluation.clip_inputs(clip, self.config.model.unit)
            return {name: inputs[name] for name in signature.inputs}

        return replace(signature, sample=sample)


class Stage1(_DeepV2D):
    config_class = Stage1Config
    best_metric = "translation_m"

    def tower(self, batch: Tensors, context: Context) -> TowerOutput:
        return towers.motion_tower(self.config, batch, context)

    def evaluate(self, model: Model, data: Clips, most: int | None) -> Evaluation:
        return evaluation.evaluate_motion(self.config, model, data, most)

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


class Stage2(_DeepV2D):
    config_class = Stage2Config
    best_metric = "abs_rel_scaled"

    def state_fields(self) -> Mapping[str, Field]:
        if self.config.is_given_poses:
            return {}
        return {towers.CACHED_DEPTH: Field(tuple(n // STRIDE for n in self.config.model.size))}

    def groups(self) -> Sequence[Group]:
        if self.config.is_given_poses:
            return super().groups()
        return [
            Group("stereo"),
            Group("motion", ["motion/*"], self.config.recipe.motion_rate),
        ]

    def tower(self, batch: Tensors, context: Context) -> TowerOutput:
        if self.config.is_given_poses:
            return similarity_tower(self.config, batch, context)
        return towers.joint_tower(self.config, batch, context)

    def evaluate(self, model: Model, data: Clips, most: int | None) -> Evaluation:
        return evaluation.evaluate_depth(self.config, model, data, most)

    def signature(self) -> Signature:
        model, inference = self.config.model, self.config.inference
        if self.config.is_given_poses:
            return self._with_sample(
                posed_signature(model, model.frames, model.size, for_export=True)
            )
        reconstruction = Reconstruction(model, model.frames, inference.mode)
        return self._with_sample(reconstruction.signature(inference.iterations))

    def predict(
        self, model: Model, inputs: Sequence[Path], output: Path, iterations: int | None
    ) -> Sequence[Path]:
        if iterations and (has_movie(inputs) or self.config.is_given_poses):
            warn("--iterations has no effect, because the poses come from tracked features.")
        if has_movie(inputs):
            return self.predict_sequence(model, inputs, output, None, None)
        rounds = iterations or self.config.inference.iterations
        return prediction.predict_depth(self.config, model, inputs, output, rounds)

    def evaluate_sequence(self, model: Model, data: Clips, most: int | None) -> Evaluation:
        return evaluate_sequences(self.config, model, data, most)

    def predict_sequence(
        self,
        model: Model,
        inputs: Sequence[Path],
        output: Path,
        intrinsics: Path | None,
        poses: Path | None,
    ) -> Sequence[Path]:
        videos = footage_of(inputs, output)
        if poses and len(videos) > 1:
            raise InputError(f"{poses} can describe only one video. Predict them one at a time.")
        jobs = [VideoJob(footage, folder, intrinsics, poses) for footage, folder in videos]
        # The solver's matrices are small, and idle BLAS threads would spin on the other cores.
        with threadpool_limits(1, "blas"):
            return [path for job in jobs for path in job.run(self.config, model)]

"""Base classes for the DeepV2D stages, which supply their data and their work on whole videos."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from graphkit import (
    Arrays,
    DataReport,
    Evaluation,
    Field,
    InputError,
    Model,
    Signature,
    Splits,
    Stage,
    warn,
)
from graphkit.stages.deepv2d.data import checks
from graphkit.stages.deepv2d.data.clips import Clips
from graphkit.stages.deepv2d.data.datasets import Catalogue, without_trained
from graphkit.stages.deepv2d.data.readers.records import RecordClips
from graphkit.stages.deepv2d.evaluation.clips import clip_inputs
from graphkit.stages.deepv2d.evaluation.sequences import evaluate_sequences
from graphkit.stages.deepv2d.options import DeepV2DConfig
from graphkit.stages.deepv2d.posed_depth import PosedNetwork
from graphkit.stages.deepv2d.synthetic.boxes import SyntheticClips
from graphkit.stages.deepv2d.video.exports.exporter import check_formats
from graphkit.stages.deepv2d.video.inputs import footage_of
from graphkit.stages.deepv2d.video.prediction import VideoJob

C = TypeVar("C", bound=DeepV2DConfig)

NO_ITERATIONS = "--iterations has no effect, because the poses come from tracked features."


class ClipStage(Stage[C, Clips]):
    """A stage that trains on clips: a keyframe with its true depth, other frames, and poses."""

    def _clip_fields(self, **others: Field) -> Mapping[str, Field]:
        """Return the fields that every clip has, with the network's `others` among them.

        The keys are `images`, `poses`, `depth`, the names of `others`, and `intrinsics`, in that
        order.
        """
        model = self.config.model
        # A checkpoint's checksum of its first example depends on this order.
        return {
            "images": Field((model.frames, *model.size, 3), sent_as="uint8"),
            "poses": Field((model.frames, 4, 4)),
            "depth": Field(model.size),
            **others,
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

    def without_trained(self, data: Clips, trained: Clips) -> tuple[Clips | None, Sequence[str]]:
        return without_trained(data, trained)

    def settings_from_data(self) -> Mapping[str, Any]:
        return self._catalogue.settings()

    def check_data(self, quick: bool) -> DataReport:
        return checks.check_data(self.config, quick)

    @cached_property
    def _catalogue(self) -> Catalogue:
        return Catalogue(self.config)

    def _with_sample(self, signature: Signature) -> Signature:
        """Return `signature` with a function that makes sample inputs from a synthetic clip."""

        def sample(rng: np.random.Generator) -> Arrays:
            clips = SyntheticClips(self.config, training=False)
            clip = clips.clip(int(rng.integers(len(clips))))
            inputs = clip_inputs(clip, self.config.model.unit)
            return {name: inputs[name] for name in signature.inputs}

        return replace(signature, sample=sample)


class DepthStage(ClipStage[C], PosedNetwork):
    """A stage with a depth network, which can therefore work on whole videos."""

    best_metric = "abs_rel_scaled"

    def evaluate_sequence(self, model: Model, data: Clips, most: int | None) -> Evaluation:
        return evaluate_sequences(self.config, model, data, most)

    def predict_sequence(
        self,
        model: Model,
        inputs: Sequence[Path],
        output: Path,
        intrinsics: Path | None,
        poses: Path | None,
        *,
        mask: Path | None = None,
        export: Sequence[str] = (),
    ) -> Sequence[Path]:
        check_formats(export)
        videos = footage_of(inputs, output)
        if poses and len(videos) > 1:
            raise InputError(f"{poses} can describe only one video. Predict them one at a time.")
        jobs = [
            VideoJob(footage, folder, intrinsics, poses, mask, export) for footage, folder in videos
        ]
        # The solver's matrices are small, and idle BLAS threads would spin on the other cores.
        with threadpool_limits(1, "blas"):
            return [path for job in jobs for path in job.run(self.config, model)]

"""`graphkit predict` on clips, with the similarity network and tracked poses."""

from collections.abc import Sequence
from pathlib import Path

from graphkit import Model, warn
from graphkit.errors import name_some
from graphkit.stages.deepv2d.data.clips import require_frame_count
from graphkit.stages.deepv2d.data.readers.footage import ImageSequence
from graphkit.stages.deepv2d.prediction import (
    DEPTH_FILES,
    find_clips,
    load_frames,
    plan_outputs,
    write_cameras,
    write_depth,
)
from graphkit.stages.deepv2d.similarity.options import SimilarityConfig
from graphkit.stages.deepv2d.similarity.tracked_clip import track_clip
from graphkit.stages.deepv2d.video.tracking.distances import arbitrary_scale_warning
from graphkit.stages.deepv2d.video.tracking.features import tracking_size
from graphkit.stages.deepv2d.video.tracking.focal import default_intrinsics

_MAX_FRAMES = 32


def predict_depth(
    config: SimilarityConfig, model: Model, inputs: Sequence[Path], output: Path
) -> list[Path]:
    """Write each clip's depth and poses, at an arbitrary scale, and return the files."""
    clips = find_clips(inputs, output)
    outputs = plan_outputs(clips, DEPTH_FILES)
    for files, folder in clips:
        sequence = ImageSequence(files)
        source = sequence.source
        require_frame_count(source, len(files), _MAX_FRAMES, "similarity")
        size = tracking_size(sequence.size, source)
        frames = load_frames(sequence, files, size, default_intrinsics(sequence.size))
        uncalibrated = None if frames.is_calibrated else source
        clip = track_clip(config, model, frames.images, frames.intrinsics, uncalibrated)
        if clip.unplaced:
            names = name_some(files[frame].name for frame in clip.unplaced)
            warn(
                f"{source}: {names} could not be matched with {files[0].name}. Such a frame is "
                "left out, at the keyframe's pose."
            )
        if not clip.has_parallax:
            warn(
                f"{source} has too little parallax, so its depth is a guess. Step sideways as you "
                "film."
            )
        warn(arbitrary_scale_warning(source, config.model.unit))
        write_cameras(outputs, folder, frames, clip.result)
        write_depth(outputs, folder, frames, clip.result)
    return outputs.written

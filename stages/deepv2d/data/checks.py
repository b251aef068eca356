"""`check-data`: files that cannot be read, and depth, poses and intrinsics that disagree."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from graphkit import DataReport, InputError, warn
from graphkit.config import with_settings
from graphkit.data import spread
from graphkit.errors import name_some
from graphkit.formats.pictures import colourise
from graphkit.stages.deepv2d.data.alignment import check_alignment
from graphkit.stages.deepv2d.data.clips import Clip, Clips
from graphkit.stages.deepv2d.data.datasets import Catalogue
from graphkit.stages.deepv2d.data.readers.partial_recordings import WholeRecordings
from graphkit.stages.deepv2d.data.readers.recordings import Stretch, VideoClips
from graphkit.stages.deepv2d.data.readers.records import RecordClips, read_record, require_finite
from graphkit.stages.deepv2d.data.reprojection import difference_picture
from graphkit.stages.deepv2d.options import DeepV2DConfig

_SIZE = {"model.height": 96, "model.width": 128}
_QUICK_SEQUENCES = 4
_QUICK_CLIPS, _CLIPS_PER_SEQUENCE, _PREVIEWS = 4, 8, 4
_MAX_PROBLEMS = 20
_POSES_LOOKED_AT = 1000  # by a quick check


def check_data(config: DeepV2DConfig, quick: bool) -> DataReport:
    """Check the data that `config` names, and return its facts, warnings and problems.

    A `quick` check lists all files and inspects a few clips; a full one reads every file.
    """
    report = DataReport()
    try:
        catalogue = Catalogue(config)
        config = with_settings(config, {**_SIZE, **catalogue.settings()})
        train, val = catalogue.splits(config)
    except InputError as error:
        report.problems.append(str(error))
        return report
    report.facts["training"] = train.description
    report.facts["validation"] = val.description if val else None
    for video in dict.fromkeys([*catalogue.train.videos, *catalogue.val.videos]):
        report.problems += video.problems
        report.warnings += video.warnings
    if val and (shared := sorted(_shared(train, val, quick))):
        report.warnings.append(
            f"Training and validation overlap in {name_some(shared, 3)}, so validation figures "
            "will flatter the model. Give --val-data other recordings."
        )
    splits = [train, val] if val else [train]
    if not quick:
        for clips in splits:
            _attempt(report, _read_calls(clips))
    if not report.problems:
        _attempt(report, [partial(_check_geometry, report, splits, quick)])
    report.problems = list(dict.fromkeys(report.problems))
    report.warnings = list(dict.fromkeys(report.warnings))
    return report


def _attempt(report: DataReport, actions: Iterable[Callable[[], object]]) -> None:
    """Call each action and add its `InputError` to `report`, until that has too many problems."""
    for action in actions:
        if len(report.problems) >= _MAX_PROBLEMS:
            return
        try:
            action()
        except InputError as error:
            report.problems.append(str(error))


def _read_calls(clips: Clips) -> Iterable[Callable[[], object]]:
    """Yield a function for each file or record, which reads it and raises if it is unreadable."""
    if isinstance(clips, RecordClips):
        yield from (partial(require_finite, *record) for record in clips.records)
    elif isinstance(clips, VideoClips):
        for stretch in clips.stretches:
            video = stretch.video
            for frame in stretch.span:
                yield partial(video.image, frame, clips.config.model.size)
                yield partial(video.pose, frame)
            for frame in stretch.keyframes:
                yield partial(video.depth, frame, clips.config.data.depth_divisor)


def _shared(train: Clips, val: Clips, quick: bool) -> set[str]:
    """Return the names of the frames or records that are in both training and validation.

    Unless `quick`, records that have an identical image also count as shared.
    """
    shared = _contents(train) & _contents(val)
    if isinstance(train, RecordClips) and isinstance(val, RecordClips) and not quick:
        with suppress(InputError):  # the full check reports it when it reads every record
            frames = {
                hash(image.tobytes()): val.name(n)
                for n, record in enumerate(val.records)
                for image in read_record(*record).images
            }
            seen = (
                hash(image.tobytes())
                for record in train.records
                for image in read_record(*record).images
            )
            shared |= {frames[digest] for digest in seen if digest in frames}
    return shared


def _contents(clips: Clips) -> set[str]:
    """Return the names of the frames or records that `clips` are made from."""
    if isinstance(clips, RecordClips):
        files = {file: file.path.resolve() for file in {file for file, _ in clips.records}}
        return {f"{files[file]}, record {number}" for file, number in clips.records}
    if isinstance(clips, VideoClips):
        return {name for stretch in clips.stretches for name in _frame_names(stretch)}
    return set()


def _frame_names(stretch: Stretch) -> list[str]:
    folder = stretch.video.folder.resolve()
    return [f"{folder} ({stretch.video.images[frame].name})" for frame in stretch.span]


def check_for_evaluation(clips: Clips) -> None:
    """Raise `InputError` if a sample of the clips shows wrong poses, depth units or intrinsics.

    Scores on such data would mean nothing. Lesser findings become warnings.
    """
    if isinstance(clips, WholeRecordings):
        # The others lack what the comparison needs.
        whole = [s for s in clips.stretches if s.keyframes and not s.video.clip_refusal]
        if whole:
            check_for_evaluation(VideoClips(clips.config, False, whole))
        for video in (s.video for s in clips.stretches if s not in whole):
            for text in video.problems + video.warnings:
                warn(text)
    if isinstance(clips, VideoClips | RecordClips):
        report, small = DataReport(), clips.with_config(with_settings(clips.config, _SIZE))
        _report_videos(report, [small], quick=True)
        for name, size, some in _samples([small], quick=True):
            if any(clip.depth.any() for clip in some):
                check_alignment(report, name, some, size)
        if report.problems:
            raise InputError("\n".join(report.problems))
        for video in (s.video for s in clips.stretches) if isinstance(clips, VideoClips) else ():
            report.warnings += video.problems + video.warnings  # what the listing left out
        for text in report.warnings:
            warn(text)


def _report_videos(report: DataReport, splits: Sequence[Clips], quick: bool) -> None:
    """Add to `report` how the recordings' calibration is adjusted, and how many poses are lost.

    A `quick` check looks at a sample, because each pose may be in a file of its own.
    """
    stretches = [s for clips in splits if isinstance(clips, VideoClips) for s in clips.stretches]
    videos = list(dict.fromkeys(stretch.video for stretch in stretches))
    some = [videos[index] for index in spread(len(videos), 8 if quick else None)]
    if adjustments := dict.fromkeys(filter(None, (video.calibration_note() for video in some))):
        report.facts["read as"] = " ".join(adjustments)
    most = _POSES_LOOKED_AT // len(some) if quick and some else None
    lost = [video.pose(f) is None for video in some for f in spread(len(video.images), most)]
    if any(lost):
        is_sample = len(lost) < sum(len(video.images) for video in videos)
        looked = " that were looked at" if is_sample else ""
        report.warnings.append(
            f"Skipped {sum(lost)} of {len(lost)} frames{looked}, whose pose is marked as lost."
        )


def _samples(
    splits: Sequence[Clips], quick: bool
) -> Iterable[tuple[str, tuple[int, int], list[Clip]]]:
    """Yield each recording's name, its frames' stored (H, W), and a few of its clips.

    Recordings are sampled separately, since one can be wrong among many that are right. With
    `quick`, only a few recordings of the first split are taken.
    """
    groups: list[tuple[Clips, Stretch | None]] = []
    for clips in splits[:1] if quick else splits:
        if isinstance(clips, VideoClips):
            groups += [(clips, stretch) for stretch in clips.stretches if stretch.keyframes]
        else:
            groups.append((clips, None))
    for number in spread(len(groups), _QUICK_SEQUENCES if quick else None):
        clips, stretch = groups[number]
        name = str(stretch.video.folder) if stretch else clips.name(0).rpartition(",")[0]
        if stretch:  # made only now, or the frames cached for every recording would add up
            clips = VideoClips(clips.config, False, [stretch], cache_bytes=0)
        count = min(_QUICK_CLIPS if quick else _CLIPS_PER_SEQUENCE, len(clips))
        chosen = [(2 * i + 1) * len(clips) // (2 * count) for i in range(count)]
        yield name, clips.stored_size, [clips.clip(index) for index in chosen]


def _check_geometry(report: DataReport, splits: Sequence[Clips], quick: bool) -> None:
    """Check depth range, alignment and parallax on sample clips, adding results to `report`.

    `quick` checks a smaller sample, and draws no previews.
    """
    config = splits[0].config
    rows = []
    _report_videos(report, splits, quick)
    for name, size, clips in _samples(splits, quick):
        depths = np.concatenate([clip.depth[clip.depth > 0] for clip in clips])
        if not len(depths):
            report.problems.append(f"{name}: its depth maps are empty. Check their calibration.")
            continue
        if config.depth_range:
            _check_range(report, config, name, depths)
        aligned, unaligned = check_alignment(report, name, clips, size)
        known = len(depths) / (len(clips) * clips[0].depth.size)
        travel = np.mean([np.linalg.norm(c.relative_poses()[1:, :3, 3], axis=1) for c in clips])
        if travel < 0.005 * np.median(depths):
            report.warnings.append(f"{name}: the camera hardly moves, so depth has no parallax.")
        rows.append([*np.percentile(depths, [1, 50, 99]), travel, known, aligned, unaligned])
        if not quick:
            for clip in clips[:: len(clips) // 2 or 1][: _PREVIEWS - len(report.previews)]:
                report.previews[f"clip-{len(report.previews) + 1}"] = _preview(clip)
    if rows:
        means = np.mean(rows, axis=0) * ([config.model.unit] * 4 + [1] * 3)
        shown = [round(float(value), 3) if np.isfinite(value) else None for value in means]
        report.facts |= {
            "depth in metres (1%, median, 99%)": shown[:3],
            "share of pixels with depth": shown[4],
            "camera travel in a clip, metres": shown[3],
            "grey-level error, not aligned": shown[6],
            "grey-level error after reprojection": shown[5],
        }


def _check_range(report: DataReport, config: DeepV2DConfig, name: str, depths: np.ndarray) -> None:
    """Add a finding to `report` if `depths`, in model units, lie outside the depth planes."""
    stereo, unit = config.model.stereo, config.model.unit
    median = float(np.median(depths))
    planes = f"the model's planes span {stereo.min_depth * unit:g} to {stereo.max_depth * unit:g} m"
    if not stereo.min_depth / 2 < median < stereo.max_depth * 2:
        report.problems.append(
            f"{name}: the median depth is {median * unit:.3g} m, but {planes}. If the unit is "
            "wrong, set data.depth_divisor; if not, set model.metres_per_unit."
        )
    elif (outside := np.mean((depths < stereo.min_depth) | (depths > stereo.max_depth))) > 0.25:
        report.warnings.append(
            f"{name}: {outside:.0%} of depths are out of reach, as {planes}. "
            "Set model.stereo.min_depth and max_depth, or check data.depth_divisor."
        )


def _preview(clip: Clip) -> np.ndarray:
    """Return an RGB strip: keyframe, depth, second frame, and the two frames' warped difference."""
    images, depth = clip.rgb(), np.where(clip.depth > 0, clip.depth, np.nan)
    coloured = colourise(depth, *np.percentile(clip.filled, [1, 99]))
    row = np.hstack(
        [images[0], coloured, images[1], difference_picture(clip, clip.relative_poses())]
    )
    return row.repeat(2, 0).repeat(2, 1)

"""`check-data`: files that are missing or unreadable, and labels that do not fit their scan."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphkit import DataReport, InputError
from graphkit.data import spread
from graphkit.errors import did_you_mean, name_some
from graphkit.formats.left_out import warn_of_left_out, warn_of_other_frames
from graphkit.stages.rpn.options import RpnConfig
from graphkit.stages.rpn.readers import TYPES, KittiScans, Layout
from graphkit.stages.rpn.regions import MIN_POINTS
from graphkit.stages.rpn.sampling import has_targets, no_targets_error
from graphkit.stages.rpn.scans import Cloud, Labels, Scans, ground_height
from graphkit.stages.rpn.splits import open_splits
from graphkit.stages.rpn.top_view import draw_top_view

QUICK_SCANS = 6  # per split
PREVIEWS = 3  # per split
CHECKED_RANGE = 40.0  # metres within which a clearly visible object must have points on it
LABEL_SLACK, SURROUNDINGS = 0.1, 0.6  # margins around a box, in metres
GROUND_CLEARANCE = 0.25  # points less than this many metres above a box's floor count as ground
MIN_FIT = 0.5
MAX_FLOOR_HEIGHT = 0.6  # metres between a box's floor and the ground
MIN_BOXES_TO_BE_SURE = 4  # with fewer, a poor median fit may be a coincidence


@dataclass
class Survey:
    """Statistics of the scans read so far. `fits` and `floor_heights` come from `box_fit`."""

    types: Counter[str] = field(default_factory=Counter)
    targets: int = 0
    usable_points: list[int] = field(default_factory=list)
    box_points: list[int] = field(default_factory=list)
    fits: list[float] = field(default_factory=list)
    floor_heights: list[float] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    suspect: list[str] = field(default_factory=list)  # scans whose boxes miss their points
    misfit: list[str] = field(default_factory=list)  # scans where several boxes all miss


def check_scans(config: RpnConfig, quick: bool) -> DataReport:
    """Check the training and validation scans, and return the findings.

    With `quick`, read only a few scans of each split, make no previews, and report a wrong
    calibration as a problem only if it affects most boxes.
    """
    report = DataReport()
    try:
        splits = open_splits(config)
    except InputError as error:
        return DataReport(problems=[str(error)])
    survey = Survey()
    contents: dict[str, dict[bytes, str]] = {}
    for split, scans in (("training", splits.train), ("validation", splits.val)):
        if scans is None:
            continue
        report.facts[f"{split} data"] = scans.description
        if not _all_files_exist(scans, report):
            continue
        contents[split] = _survey(scans, split, config, quick, survey, report)
        if not survey.unreadable and (problem := _missing_targets_problem(scans, config)):
            report.problems.append(problem)
    _warn_of_unused([*config.data.paths, *config.data.val_paths], [splits.train, splits.val])
    if not quick:  # `train` may well use part of a download
        _check_orphans([*config.data.paths, *config.data.val_paths], report)
    train, val = contents.get("training", {}), contents.get("validation", {})
    repeated = _same_files(splits.train, splits.val) or [val[key] for key in val if key in train]
    if repeated:
        report.warnings.append(
            f"These validation scans are also in the training data: {name_some(repeated)}. "
            "The scores will be too high. Remove the scans from one of the two splits."
        )
    _report_survey(survey, config, quick, report)
    return report


def box_fit(points: np.ndarray, labels: Labels, index: int) -> tuple[int, float, float]:
    """Measure how well box `index` of `labels` fits a scan's points [N, 3].

    Returns the number of points inside the box; the fit, which is the fraction of the non-ground
    points near the box that lie in it (0 if there are too few); and the height of the box's floor
    above the ground, in metres.
    """
    half, yaw = labels.sizes[index] / 2, labels.yaws[index]
    centre, around = labels.centres[index], np.hypot(*half[:2]) + 2 * SURROUNDINGS
    near = points[np.abs(points[:, 0] - np.float32(centre[0])) < around] - centre
    x, y, z = near[np.abs(near[:, 1]) < around].T
    cos, sin = np.cos(yaw), np.sin(yaw)
    outside = np.max(np.abs([cos * x + sin * y, cos * y - sin * x, z]) - half[:, None], axis=0)
    standing = outside[(z > GROUND_CLEARANCE - half[2]) & (outside < SURROUNDINGS)]
    fit = float((standing < LABEL_SLACK).mean()) if len(standing) >= MIN_POINTS else 0.0
    floor_height = -half[2] - ground_height(z) if len(z) else 0.0
    return int((outside <= 0).sum()), fit, floor_height


def _survey(
    scans: Scans, split: str, config: RpnConfig, quick: bool, survey: Survey, report: DataReport
) -> dict[bytes, str]:
    """Add one split's statistics to `survey`, and its previews to `report`.

    Returns the scans' names keyed by a hash of their points, for finding duplicates. `quick` reads
    at most `QUICK_SCANS` scans, and draws no previews.
    """
    contents = {}
    previewed = [] if quick else spread(len(scans), PREVIEWS)
    for index in spread(len(scans), QUICK_SCANS if quick else None):
        try:
            labels, points = scans.labels(index), scans.points(index)
        except InputError as error:
            survey.unreadable.append(str(error))
            continue
        name = scans.name(index)
        files = scans.files[index] if isinstance(scans, KittiScans) else None
        contents[hashlib.sha256(points.tobytes()).digest()] = name
        cloud = Cloud(points, config.data, labels.camera)
        survey.types.update(labels.types.tolist())
        survey.targets += int(labels.targets(config.object_class, config.data.crop).sum())
        survey.usable_points.append(len(cloud))
        if len(cloud) < MIN_POINTS:
            survey.empty.append(str(files.scan if files else name))
        _survey_boxes(points, labels, str(files.calibration if files else name), survey)
        if index in previewed:
            picture = draw_top_view(name, cloud, config.object_class, labels)
            report.previews[f"{split}_{name}"] = picture
    return contents


def _survey_boxes(points: np.ndarray, labels: Labels, source: str, survey: Survey) -> None:
    """Add the fit of one scan's boxes to `survey`, listing `source` if they miss the points.

    `source` is the name that messages show, usually that of the calibration file.
    """
    boxes = [box_fit(points, labels, index) for index in range(len(labels.types))]
    counts, fits, floor_heights = np.reshape(boxes, (-1, 3)).T
    checked = labels.moderate & (np.linalg.norm(labels.centres, axis=1) < CHECKED_RANGE)
    survey.box_points += counts.astype(int).tolist()
    survey.fits += fits[checked].tolist()
    survey.floor_heights += floor_heights[checked].tolist()
    if checked.any() and _boxes_miss(fits[checked], floor_heights[checked]):
        sure = checked.sum() >= 2 and fits[checked].max() < MIN_FIT
        sources = survey.misfit if sure else survey.suspect
        sources.append(source)


def _boxes_miss(fits: np.ndarray, floor_heights: np.ndarray) -> bool:
    """Return whether the boxes' median fit or floor height, from `box_fit`, is implausible."""
    return bool(np.median(fits) < MIN_FIT or abs(np.median(floor_heights)) > MAX_FLOOR_HEIGHT)


def _report_survey(survey: Survey, config: RpnConfig, quick: bool, report: DataReport) -> None:
    """Turn the statistics in `survey` into facts, warnings and problems in `report`.

    With `quick`, boxes that miss their points are only a warning, unless most of them do.
    """
    report.problems += survey.unreadable[:10]
    if len(survey.unreadable) > 10:
        report.problems.append(f"{len(survey.unreadable) - 10} more scans cannot be read.")
    if not survey.usable_points:
        return
    report.facts |= {
        "scans read": len(survey.usable_points),
        "median usable points in a scan": int(np.median(survey.usable_points)),
        "labels": dict(survey.types.most_common()),
        f"{config.object_class.name} labels in the crop box": survey.targets,
    }
    if survey.box_points:
        report.facts["median points in a box"] = float(np.median(survey.box_points))
        filled = sum(count >= MIN_POINTS for count in survey.box_points)
        report.facts[f"boxes with {MIN_POINTS} points or more"] = filled
    if survey.fits:
        report.facts["median fit of a box"] = round(float(np.median(survey.fits)), 2)
    for name in sorted(survey.types.keys() - set(TYPES)):
        report.warnings.append(
            f"{survey.types[name]} labels have the type '{name[:40]}', which KITTI lacks, and "
            f"count as background.{did_you_mean(name, TYPES)}"
        )
    if survey.empty:
        everywhere = len(survey.empty) == len(survey.usable_points)
        findings = report.problems if everywhere else report.warnings
        findings.append(
            f"Fewer than {MIN_POINTS} points lie in the crop box and the camera's view: "
            f"{name_some(survey.empty, 3)}. Scans must be in metres, with x forward, y left and "
            "z up; check that, the calibration and data.crop."
        )
    if sources := survey.misfit + survey.suspect:
        most_miss = len(survey.fits) >= MIN_BOXES_TO_BE_SURE and _boxes_miss(
            np.array(survey.fits), np.array(survey.floor_heights)
        )
        sure = most_miss or (survey.misfit and not quick)
        findings = report.problems if sure else report.warnings
        findings.append(
            f"Labelled boxes miss the points with the calibration of {name_some(sources, 3)}. "
            "Tr_velo_to_cam must take the scan to the camera, and labels must be in the camera's "
            "frame. `graphkit check-data --output DIR` draws them."
        )


def _missing_targets_problem(scans: Scans, config: RpnConfig) -> str | None:
    """Return a message if the scans have no target object or an unreadable label, else None."""
    try:
        return None if has_targets(scans, config) else str(no_targets_error(scans, config))
    except InputError as error:
        return str(error)


def _all_files_exist(scans: Scans, report: DataReport) -> bool:
    """Return whether each scan has its calibration and label file. If not, report a problem."""
    files = scans.files if isinstance(scans, KittiScans) else ()
    missing = [str(p) for each in files for p in (each.calibration, each.labels) if not p.exists()]
    if missing:
        report.problems.append(
            f"Missing: {name_some(missing, 3)}. Each scan needs a calibration and a label file, "
            "which is empty if it has no objects."
        )
    return not missing


def _check_orphans(paths: list[Path], report: DataReport) -> None:
    """Report a problem for labels under `paths` that have a calibration but no scan."""
    for layout in map(Layout.find, paths):
        orphans = [
            str(path)
            for key, path in layout.labels.items()
            if key not in layout.scans and key in layout.calibrations
        ]
        if orphans:
            report.problems.append(
                f"{layout.folder} has no scan for {name_some(orphans, 3)}. "
                "Restore the scans, or remove their labels."
            )


def _warn_of_unused(paths: list[Path], splits: list[Scans | None]) -> None:
    """Count and name the scans of the data sets at `paths` that are in none of the `splits`.

    A list file among the `paths` is the user's own selection, so the rest is then not counted.
    """
    used = {f.scan for scans in splits if isinstance(scans, KittiScans) for f in scans.files}
    for layout in map(Layout.find, paths) if all(map(Path.is_dir, paths)) else ():
        warn_of_other_frames(layout.folder, layout.scans.values(), of_scans=True)
        unlisted = [scan for scan in layout.scans.values() if scan not in used]
        reason = "The lists in ImageSets that are in use do not name them."
        warn_of_left_out(layout.folder, unlisted, "scan", reason)


def _same_files(train: Scans, val: Scans | None) -> list[str]:
    """Return the names of the validation scans whose files are also in the training split."""
    if not (isinstance(train, KittiScans) and isinstance(val, KittiScans)):
        return []
    trained = {files.scan.absolute() for files in train.files}
    return [files.scan.stem for files in val.files if files.scan.absolute() in trained]

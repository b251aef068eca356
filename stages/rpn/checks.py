"""`check-data`: files that are missing or unreadable, and labels that do not fit their scan."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphkit import DataReport, InputError
from graphkit.data import spread
from graphkit.errors import did_you_mean, name_some
from graphkit.stages.rpn.options import RpnConfig
from graphkit.stages.rpn.readers import TYPES, KittiScans, Layout
from graphkit.stages.rpn.regions import MIN_POINTS
from graphkit.stages.rpn.sampling import has_targets, no_targets
from graphkit.stages.rpn.scans import Cloud, Labels, Scans, ground_height
from graphkit.stages.rpn.splits import open_splits
from graphkit.stages.rpn.top_view import draw_top_view

QUICK_SCANS = 6  # of each split
PREVIEWS = 3  # of each split
PLAIN_RANGE = 40.0  # metres within which an object in plain view must have points on it
LABEL_SLACK, SURROUNDINGS = 0.1, 0.6  # metres around a box
GROUND_CLEARANCE = 0.25
MIN_FIT = 0.5
MAX_LIFT = 0.6  # metres between a box's floor and the ground
SURE_BOXES = 4  # boxes that must agree before a misfit is certain


@dataclass
class Survey:
    """What the scans read so far hold."""

    types: Counter[str] = field(default_factory=Counter)
    targets: int = 0
    usable_points: list[int] = field(default_factory=list)
    box_points: list[int] = field(default_factory=list)
    fits: list[float] = field(default_factory=list)
    lifts: list[float] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    suspect: list[str] = field(default_factory=list)  # scans whose boxes miss their points
    misfit: list[str] = field(default_factory=list)  # the same, with enough boxes to be sure


def check_scans(config: RpnConfig, quick: bool) -> DataReport:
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
        if not survey.unreadable and (problem := _without_targets(scans, config)):
            report.problems.append(problem)
    if not quick:  # `train` may well use part of a download
        _check_orphans([*config.data.paths, *config.data.val_paths], report)
    train, val = contents.get("training", {}), contents.get("validation", {})
    repeated = _same_files(splits.train, splits.val) or [val[key] for key in val if key in train]
    if repeated:
        report.warnings.append(
            f"Validation scans that are also trained on flatter the scores: {name_some(repeated)}. "
            "Remove them from one of the two."
        )
    _conclude(survey, config, quick, report)
    return report


def box_fit(points: np.ndarray, labels: Labels, index: int) -> tuple[int, float, float]:
    """How well one box sits on the points [N, 3].

    Returns the number of points inside; the fit, which is the box's share of the points that
    stand in and around it; and the lift of its floor above the ground, in metres.
    """
    half, yaw = labels.sizes[index] / 2, labels.yaws[index]
    centre, around = labels.centres[index], np.hypot(*half[:2]) + 2 * SURROUNDINGS
    near = points[np.abs(points[:, 0] - np.float32(centre[0])) < around] - centre
    x, y, z = near[np.abs(near[:, 1]) < around].T
    cos, sin = np.cos(yaw), np.sin(yaw)
    outside = np.max(np.abs([cos * x + sin * y, cos * y - sin * x, z]) - half[:, None], axis=0)
    standing = outside[(z > GROUND_CLEARANCE - half[2]) & (outside < SURROUNDINGS)]
    fit = float((standing < LABEL_SLACK).mean()) if len(standing) >= MIN_POINTS else 0.0
    return int((outside <= 0).sum()), fit, -half[2] - ground_height(z) if len(z) else 0.0


def _survey(
    scans: Scans, split: str, config: RpnConfig, quick: bool, survey: Survey, report: DataReport
) -> dict[bytes, str]:
    """Read scans into `survey`. Returns their names by a digest of their points."""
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
    boxes = [box_fit(points, labels, index) for index in range(len(labels.types))]
    counts, fits, lifts = np.reshape(boxes, (-1, 3)).T
    plain = labels.moderate & (np.linalg.norm(labels.centres, axis=1) < PLAIN_RANGE)
    survey.box_points += counts.astype(int).tolist()
    survey.fits += fits[plain].tolist()
    survey.lifts += lifts[plain].tolist()
    if plain.any() and _misses(fits[plain], lifts[plain]):
        sure = plain.sum() >= 2 and fits[plain].max() < MIN_FIT
        (survey.misfit if sure else survey.suspect).append(source)


def _misses(fits: np.ndarray, lifts: np.ndarray) -> bool:
    return bool(np.median(fits) < MIN_FIT or abs(np.median(lifts)) > MAX_LIFT)


def _conclude(survey: Survey, config: RpnConfig, quick: bool, report: DataReport) -> None:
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
        (report.problems if everywhere else report.warnings).append(
            f"Hardly a point lies in the crop box and the camera's view: "
            f"{name_some(survey.empty, 3)}. Scans must be in metres, with x forward, y left and "
            "z up; check that, the calibration and data.crop."
        )
    if sources := survey.misfit + survey.suspect:
        most_miss = len(survey.fits) >= SURE_BOXES and _misses(
            np.array(survey.fits), np.array(survey.lifts)
        )
        sure = most_miss or (survey.misfit and not quick)
        (report.problems if sure else report.warnings).append(
            f"Labelled boxes miss the points with the calibration of {name_some(sources, 3)}. "
            "Tr_velo_to_cam must take the scan to the camera, and labels must be in the camera's "
            "frame. `graphkit check-data --output DIR` draws them."
        )


def _without_targets(scans: Scans, config: RpnConfig) -> str | None:
    try:
        return None if has_targets(scans, config) else str(no_targets(scans, config))
    except InputError as error:
        return str(error)


def _all_files_exist(scans: Scans, report: DataReport) -> bool:
    files = scans.files if isinstance(scans, KittiScans) else ()
    missing = [str(p) for each in files for p in (each.calibration, each.labels) if not p.exists()]
    if missing:
        report.problems.append(
            f"Missing: {name_some(missing, 3)}. Each scan needs a calibration and a label file, "
            "which is empty if it has no objects."
        )
    return not missing


def _check_orphans(paths: list[Path], report: DataReport) -> None:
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


def _same_files(train: Scans, val: Scans | None) -> list[str]:
    if not (isinstance(train, KittiScans) and isinstance(val, KittiScans)):
        return []
    trained = {files.scan.absolute() for files in train.files}
    return [files.scan.stem for files in val.files if files.scan.absolute() in trained]

"""Proposals for the user's scans, written as a table and as an image."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np

from graphkit import InputError, Outputs, warn
from graphkit.errors import name_some
from graphkit.formats.files import list_files
from graphkit.formats.left_out import ANY_SCAN, files_besides, warn_of_left_out
from graphkit.stages.rpn.options import RpnConfig
from graphkit.stages.rpn.proposals import Network, Proposer
from graphkit.stages.rpn.readers import (
    Layout,
    ScanFiles,
    read_camera,
    read_labels,
    read_points,
    scan_folder,
)
from graphkit.stages.rpn.regions import MIN_POINTS
from graphkit.stages.rpn.scans import Cloud
from graphkit.stages.rpn.top_view import draw_top_view

_RESULTS = ("proposals.txt", "top_view.png")


def predict(
    network: Network, config: RpnConfig, inputs: Sequence[Path], output: Path, passes: int | None
) -> list[Path]:
    """Write `<scan>_proposals.txt` and `<scan>_top_view.png` for each scan, and return the paths.

    An input is a .bin file, a folder of them, a KITTI data set, or a .txt list of scans. `network`
    maps regions [B, N, 3] to their objectness [B] and offsets [B, 3] in metres. `passes` overrides
    `proposals.passes` unless it is None. Each line of the text file is x, y, z and the score.
    """
    scans, outputs = find_scans(inputs), Outputs()
    results = [
        [
            outputs.plan(output / folder / f"{files.scan.stem}_{kind}", files.scan)
            for kind in _RESULTS
        ]
        for files, folder in scans.items()
    ]
    bare = [files.scan.name for files in scans if not files.calibration.is_file()]
    if bare and config.data.camera_view:
        warn(
            f"No calibration in ../calib for {name_some(bare, 3)}, so the whole crop box is "
            "searched, not only the camera's view. Set data.camera_view=false if that is intended."
        )
    proposer, empty = Proposer(network, config), []
    for files, (table, top_view) in zip(scans, results, strict=True):
        name, camera, labels = files.scan.stem, None, None
        if files.calibration.is_file():
            camera, to_camera = read_camera(files)
            if files.labels.is_file():
                labels = read_labels(files.labels, camera, to_camera)
        cloud = Cloud(read_points(files.scan), config.data, camera)
        if len(cloud) < MIN_POINTS:
            empty.append(files.scan.name)
        found = proposer.refine(name, cloud, proposer.seeds(name, cloud), passes)
        found = proposer.suppress(found, camera)
        rows = np.column_stack([found.centres, found.scores])
        outputs.write_table(table, rows, "%.3f %.3f %.3f %.6f")
        area = "the camera's view" if camera and config.data.camera_view else "the whole crop box"
        title = f"{name}: {len(found)} proposals in {area}"
        picture = draw_top_view(title, cloud, config.object_class, labels, found)
        outputs.write_png(top_view, picture)
    if empty:
        warn(
            f"{len(empty)} of {len(scans)} scans have too few points in the area searched to "
            f"propose anything: {name_some(empty, 3)}. Check their units, axes and data.crop."
        )
    return outputs.written


def find_scans(inputs: Sequence[Path]) -> dict[ScanFiles, Path]:
    """Return the scans in `inputs`, each once and with the subfolder for its results.

    An input is a .bin file, a folder with them at any depth, a KITTI data set, or a .txt list of
    scans. Raise InputError if an input has none.
    """
    layout = cache(Layout)
    found: dict[tuple[str, Path], tuple[ScanFiles, Path]] = {}
    for path in inputs:
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        is_plain = path.is_dir() and (bool(list_files(path, [".bin"])) or not scan_folder(path))
        if is_plain:
            folders = dict.fromkeys(f.parent for f in list_files(path, [".bin"], recursive=True))
            scans = [files for folder in folders for files in layout(folder).all_files()]
        elif path.is_dir():
            scans = layout(scan_folder(path)).all_files()
        elif path.suffix.lower() == ".txt":
            scans = Layout.find(path).listed(path)
        else:
            scans = [layout(path.parent).files(path)] if path.suffix.lower() == ".bin" else []
        if not scans:
            raise InputError(
                f"{path} is not a scan and contains no scans. Give .bin files with rows of floats "
                "(x, y, z, reflectance), a folder of them, or a KITTI folder."
            )
        for files in scans:
            subfolder = files.scan.parent.relative_to(path) if is_plain else Path()
            found.setdefault((files.scan.stem, files.scan.resolve()), (files, subfolder))
    for folder in filter(Path.is_dir, inputs):
        others = files_besides(folder, ANY_SCAN, (files.scan for files, _ in found.values()))
        reason = "Only .bin files are read, and in a KITTI folder only one folder of them."
        warn_of_left_out(folder, others, "scan", reason)
    return dict(found.values())

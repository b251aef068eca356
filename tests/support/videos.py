"""Small videos of synthetic scenes, and readers for what `predict` makes of them."""

import functools
import json
from fractions import Fraction

import av
import numpy as np
from PIL import Image
from scipy.spatial.transform import Rotation

from graphkit.geometry import rigid
from graphkit.stages.deepv2d.synthetic.walks import Walk

SIZE = (120, 160)
#: What `predict` writes for a video without any export, in sorted order.
FILES = [
    "confidence",
    "depth",
    "frames.json",
    "points.ply",
    "preview.mp4",
    "trajectory.tum",
    "viewer.html",
]
#: The depth network at the size that these videos are tracked at.
QUICK = ("--set", "inference.pixels=76800")
#: Otherwise x264's output depends on the number of cores, and with AVX-512 differs on every run.
_REPEATABLE = "cpu-independent=1:threads=1"


@functools.cache
def walk(number=8, frames=24, stride=4, size=SIZE):
    """Return a `Walk`, the images of every `stride`-th frame, and their camera-to-world poses."""
    made = Walk(number, size)
    cameras = np.array([made.pose(stride * frame) for frame in range(frames)])
    return made, [made.image(camera) for camera in cameras], cameras


def encode(path, images, times=None, turn=(0,), codec="libx264", **options):
    """Write RGB `images` as a video at `times` in seconds (default: 30 a second); return `path`.

    `turn` is the display tag: degrees anticlockwise, then whether to flip each way.
    """
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, 30, {"crf": "12", "x264-params": _REPEATABLE})
        stream.height, stream.width = images[0].shape[:2]
        stream.codec_context.time_base = Fraction(1, 3000 if times else 30)
        if any(turn):
            stream.set_display_rotation(*turn)
        for number, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "rgb24")
            frame.pts = round(3000 * times[number]) if times else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def save_frames(folder, images, names=None):
    folder.mkdir(parents=True)
    for name, image in zip(names or range(len(images)), images, strict=True):
        Image.fromarray(image).save(folder / f"{name}.png")
    return folder


def tum_rows(times, cameras):
    """Return camera-to-world poses as TUM rows [N, 8]: time, position and quaternion."""
    turns = Rotation.from_matrix(cameras[:, :3, :3]).as_quat()
    return np.column_stack([times, cameras[:, :3, 3], turns])


def report(folder):
    """Read the `frames.json` of a folder of results."""
    return json.loads((folder / "frames.json").read_text())


def column(folder, key):
    """Return each frame's value of `key` in the folder's `frames.json`."""
    return [frame[key] for frame in report(folder)["frames"]]


def depths(folder):
    """Read every frame's depth from a folder of results, as [F, H, W] metres."""
    files = (folder / f"depth/{name}.png" for name in column(folder, "name"))
    return np.array([Image.open(file) for file in files]) / 1000


def cloud(folder):
    """Read the folder's `points.ply` as a record array of `position` and `colour`."""
    body = (folder / "points.ply").read_bytes().partition(b"end_header\n")[2]
    return np.frombuffer(body, [("position", "<f4", 3), ("colour", "u1", 3)])


def evo_errors(folder, times, cameras):
    """Compare the folder's trajectory with the true camera-to-world `cameras`, using evo.

    Returns the scale of the similarity fit, and the RMS error in metres and in degrees.
    """
    from evo.core import metrics, trajectory
    from evo.tools.file_interface import read_tum_trajectory_file

    found = read_tum_trajectory_file(folder / "trajectory.tum")
    np.testing.assert_allclose(found.timestamps, times, atol=1e-3)
    truth = trajectory.PoseTrajectory3D(poses_se3=list(cameras), timestamps=found.timestamps)
    errors = [found.align(truth, correct_scale=True)[2]]
    for relation in ("translation_part", "rotation_angle_deg"):
        ape = metrics.APE(metrics.PoseRelation[relation])
        ape.process_data((truth, found))
        errors.append(ape.get_statistic(metrics.StatisticsType.rmse))
    return errors


def line_error(cameras):
    """Return the RMS position error of moving evenly along the best straight line, in metres."""
    squares = np.polyfit(np.arange(len(cameras)), cameras[:, :3, 3], 1, full=True)[1]
    return np.sqrt(squares.sum() / len(cameras))


def cameras_of(folder):
    """Read a folder of results' `trajectory.tum` as camera-to-world poses [F, 4, 4]."""
    rows = np.loadtxt(folder / "trajectory.tum")
    return rigid(Rotation.from_quat(rows[:, 4:]).as_matrix(), rows[:, 1:4])


def placed(folder):
    """Return whether each frame [F] of a folder of results is not lost."""
    return np.array(column(folder, "state")) != "lost"


def worst_turn(folder, cameras):
    """Return the greatest error in degrees of a placed frame's rotation from its shot's first."""
    offsets = Rotation.from_matrix(cameras[:, :3, :3] @ cameras_of(folder)[:, :3, :3].mT)
    shots, errors = np.where(placed(folder), column(folder, "shot"), -1), [0]
    for shot in set(shots) - {-1}:
        own = offsets[shots == shot]
        errors += list((own * own[0].inv()).magnitude())
    return np.degrees(max(errors))


def scaled_errors(found, truth):
    """Return the mean abs-rel of depth maps and of a constant, where both maps have a depth."""
    errors = []
    for ours, true in zip(found, truth, strict=True):
        ours, true = (each[(ours > 0) & (true > 0)] for each in (ours, true))
        guesses = ours * np.median(true) / np.median(ours), np.median(true)
        errors.append([np.abs(guess / true - 1).mean() for guess in guesses])
    return np.mean(errors, 0)

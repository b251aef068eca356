"""`graphkit predict rooms` on a synthetic video, from launch to exit.

The first table has its time and peak memory. The second compares it with COLMAP.
"""

import json
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import pycolmap

from benchmarks.common import peak_bytes, print_table, seconds_of, unit_seconds, usage_of
from graphkit.geometry import fit_similarity
from graphkit.stages.deepv2d.synthetic.walks import Walk

_FRAMES = (120, 1200)
_SCENE, _SIZE = 8, (480, 640)


def film(path: Path, frames: int) -> None:
    """Write an H.264 video of a synthetic scene, `frames` long, to `path`."""
    walk = Walk(_SCENE, _SIZE)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30)
        stream.height, stream.width = _SIZE
        for frame in range(frames):
            picture = av.VideoFrame.from_ndarray(walk.image(walk.pose(frame)), "rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode(None))


def colmap_positions(images: Path, work: Path) -> dict[int, np.ndarray]:
    """Reconstruct the frames in `images`, and return each placed camera's position by its number.

    The settings are COLMAP's defaults for a video from one camera, on a CPU.
    """
    pycolmap.logging.minloglevel = int(pycolmap.logging.ERROR)
    database = work / "database.db"
    pycolmap.extract_features(database, images, camera_mode=pycolmap.CameraMode.SINGLE)
    pycolmap.match_sequential(database)
    models = pycolmap.incremental_mapping(database, images, work).values()
    largest = max(models, key=lambda model: model.num_reg_images())
    placed = (image for image in largest.images.values() if image.has_pose)
    return {int(Path(image.name).stem): image.projection_center() for image in placed}


def path_error(positions: dict[int, np.ndarray]) -> float:
    """Return the ATE in metres of camera `positions`, by frame number, after a similarity fit."""
    walk, found = Walk(_SCENE, _SIZE), np.array(list(positions.values()))
    truth = np.array([walk.pose(frame)[:3, 3] for frame in positions])
    scale, motion = fit_similarity(found, truth)
    misses = scale * found @ motion[:3, :3].T + motion[:3, 3] - truth
    return float(np.sqrt(np.square(misses).sum(1).mean()))


def compare_with_colmap(video: Path, work: Path) -> None:
    """Print the time and the path's error of graphkit and of COLMAP, on the frames of `video`."""
    images, output = work / "frames", work / "ours"
    images.mkdir()
    with av.open(str(video)) as container:
        for number, frame in enumerate(container.decode(video=0)):
            frame.to_image().save(images / f"{number:04}.png")
    words = ["predict", "rooms", images, "--sequence", "--output", output]
    our_seconds = usage_of("-m", "graphkit", *words).seconds
    ours = dict(enumerate(np.loadtxt(output / "trajectory.tum")[:, 1:4]))
    theirs: dict[int, np.ndarray] = {}
    their_seconds = seconds_of(lambda: theirs.update(colmap_positions(images, work)))
    errors = path_error(ours), path_error(theirs)
    rows = [
        ("graphkit, with depth", f"{our_seconds:.0f}", f"{1000 * errors[0]:.2f}"),
        (f"pycolmap, {len(theirs)} placed", f"{their_seconds:.0f}", f"{1000 * errors[1]:.2f}"),
        ("Ratio", f"{our_seconds / their_seconds:.2f}", f"{errors[0] / errors[1]:.2f}"),
    ]
    print_table(f"The same {len(ours)} frames", ["", "Seconds", "ATE in mm"], rows)


def main() -> None:
    rows, peaks = [], []
    with tempfile.TemporaryDirectory() as name:
        for frames in _FRAMES:
            video, output = Path(name, f"{frames}.mp4"), Path(name, str(frames))
            film(video, frames)
            unit, start = unit_seconds(), time.perf_counter()
            peaks.append(
                peak_bytes("-m", "graphkit", "predict", "rooms", video, "--output", output)
            )
            seconds = (time.perf_counter() - start) / frames
            states = json.loads((output / "frames.json").read_text())["frames"]
            matched = sum(state["depth"] == "matched" for state in states)
            figures = f"{seconds / unit:.2f}", f"{1 / seconds:.1f}", f"{peaks[-1] / 1e6:.0f}"
            rows.append((frames, matched, *figures, f"{peaks[-1] / peaks[0]:.2f}"))
        heading = ["Frames", "Keyframes", "Units a frame", "Frames a second", "Peak MB"]
        title = f"A video of {_SIZE[1]}x{_SIZE[0]}, without intrinsics"
        print_table(title, [*heading, "Peak / first row's"], rows)
        compare_with_colmap(Path(name, f"{_FRAMES[0]}.mp4"), Path(name))


if __name__ == "__main__":
    main()

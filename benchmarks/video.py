"""Time and peak memory of `graphkit predict rooms` on a synthetic video, from launch to exit."""

import json
import tempfile
import time
from pathlib import Path

import av

from benchmarks.common import peak_bytes, print_table, unit_seconds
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
    heading = [
        "Frames",
        "Keyframes",
        "Units a frame",
        "Frames a second",
        "Peak MB",
        "Peak / first row's",
    ]
    print_table(f"A video of {_SIZE[1]}x{_SIZE[0]}, without intrinsics", heading, rows)


if __name__ == "__main__":
    main()

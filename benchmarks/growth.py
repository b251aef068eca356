"""What must not grow: memory over a long run, and start-up and memory with more examples."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np

import graphkit
from benchmarks.common import peak_bytes, print_table
from graphkit.formats.images import encode_png

_EXAMPLES = (2_000, 20_000)
_EARLY, _LATE = 500, 2_500
#: Narrow enough that 2,500 steps take a minute. Both stages carry state and cache frames.
_LONG_RUNS = {
    "stage2": [
        *("model.height=32", "model.width=48", "model.motion.iterations=1"),
        *("train.batch_per_tower=1", "validation.examples=2"),
    ],
    "odometry": ["model.channel_scale=0.02", "data.window=2", "data.synthetic_drives=2"],
}
_BRIEFLY = ["--steps", 1, "--init-from", "none", "--set", "validation.examples=1"]


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def long_run(stage: str, folder: Path) -> tuple[str, str, str]:
    """With validation, checkpoints and the report all along."""
    values = {"train.steps": _LATE, "init.source": "none", "validation.every": 200}
    settings = graphkit.Settings(overrides=_LONG_RUNS[stage], values=values)
    early, late = (
        f"{resident_bytes() / 1e6:.0f}"
        for event in graphkit.train(stage, settings, folder)
        if isinstance(event, graphkit.Stepped) and event.step in (_EARLY, _LATE)
    )
    return stage, early, late


def write_data_set(folder: Path, examples: int) -> None:
    """Both a plain folder of clips and a segmentation data set, made of links to three files."""
    rng = np.random.default_rng(0)
    pictures = {
        "images": rng.integers(0, 256, (96, 128, 3), np.uint8),
        "labels": rng.integers(0, 3, (96, 128), np.uint8),
        "depth": np.full((96, 128), 2000, np.uint16),
    }
    for kind, picture in pictures.items():
        (folder / kind).mkdir(parents=True)
        (folder / f"{kind}.png").write_bytes(encode_png(picture))
        for number in range(examples):
            (folder / kind / f"{number}.png").symlink_to(folder / f"{kind}.png")
    (folder / "intrinsics.txt").write_text("100 100 64 48")
    (folder / "poses.txt").write_text("1 0 0 0 0 1 0 0 0 0 1 0\n" * examples)


def one_step(stage: str, data: Path) -> tuple[float, int]:
    """Seconds and peak bytes of a whole run of one step."""
    start = time.perf_counter()
    run = ["--stage", stage, "--data", data, "--run-dir", data.with_suffix(f".{stage}")]
    peak = peak_bytes("-m", "graphkit", "train", *run, *_BRIEFLY)
    return time.perf_counter() - start, peak


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        for examples in _EXAMPLES:
            write_data_set(folder / str(examples), examples)
        for stage in ("stage2", "deeplab"):
            few, many = (one_step(stage, folder / str(examples)) for examples in _EXAMPLES)
            rows.append((stage, *(f"{b / a:.2f}" for a, b in zip(few, many, strict=True))))
        title = f"A run of one step, on {_EXAMPLES[1]:,} examples over {_EXAMPLES[0]:,}"
        print_table(title, ["Stage", "Time", "Peak memory"], rows)
        rows = [long_run(stage, folder / stage) for stage in _LONG_RUNS]
        print_table("A long run", ["Stage", f"MB at step {_EARLY}", f"At step {_LATE:,}"], rows)


if __name__ == "__main__":
    main()

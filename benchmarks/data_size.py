"""How the time and memory of `check-data` grow with ten times the data, in each layout.

Name kinds to measure only those, as in `python -m benchmarks.data_size coco csv`. `--scale 5`
starts from five times as many examples.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from benchmarks import layouts
from benchmarks.common import Usage, headline, print_table, usage_of

_OWN = "model.py:model"
_OWN_SOURCE = """\
import tensorflow as tf

def model(label):
    return {"loss": tf.reduce_mean(tf.square(tf.cast(label, tf.float32) - tf.Variable(0.0)))}
"""
#: The stage, the writer of the data, and the usual number of examples.
KINDS: dict[str, tuple[str, layouts.Writer, int]] = {
    "masks": ("deeplab", layouts.write_masks, 1_000),
    "voc": ("deeplab", layouts.write_voc, 1_000),
    "list": ("deeplab", layouts.write_list, 1_000),
    "cityscapes": ("deeplab", layouts.write_cityscapes, 1_000),
    "coco": ("deeplab", layouts.write_coco, 1_000),
    "labelme": ("deeplab", layouts.write_labelme, 500),
    "plain-video": ("stage2", layouts.write_plain_video, 200),
    "tum": ("stage2", layouts.write_tum, 200),
    "7-scenes": ("stage2", layouts.write_seven_scenes, 200),
    "scannet": ("stage2", layouts.write_scannet, 200),
    "kitti-depth": ("stage2", layouts.write_kitti_raw, 200),
    "clip-records": ("stage2", layouts.write_clip_records, 200),
    "kitti-objects": ("rpn", layouts.write_kitti_objects, 500),
    "kitti-odometry": ("odometry", layouts.write_kitti_odometry, 300),
    "kitti-raw": ("odometry", layouts.write_kitti_raw, 300),
    "npz": (_OWN, layouts.write_npz, 30_000),
    "h5": (_OWN, layouts.write_h5, 30_000),
    "class-folders": (_OWN, layouts.write_class_folders, 1_000),
    "own-masks": (_OWN, layouts.write_masks, 1_000),
    "tfrecords": (_OWN, layouts.write_records, 5_000),
    "csv": (_OWN, layouts.write_csv, 30_000),
    "jsonl": (_OWN, layouts.write_jsonl, 30_000),
}


def check(stage: str, write: layouts.Writer, count: int, folder: Path) -> Usage:
    """Write `count` examples below `folder`, and measure a whole `check-data` command on them."""
    data = write(folder / "data", count)
    name = folder / stage if stage == _OWN else stage
    usage = usage_of("-m", "graphkit", "check-data", "--stage", name, data)
    shutil.rmtree(folder / "data")
    return usage


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--scale", type=int, default=1)
    arguments = parser.parse_args()
    if unknown := [kind for kind in arguments.kinds if kind not in KINDS]:
        parser.error(f"{unknown[0]} is none of {', '.join(KINDS)}")
    rows, slowest, largest = [], 0.0, 0.0
    with tempfile.TemporaryDirectory() as name:
        Path(name, "model.py").write_text(_OWN_SOURCE)
        for kind in arguments.kinds or KINDS:
            stage, write, usual = KINDS[kind]
            count = usual * arguments.scale
            few, many = (check(stage, write, n, Path(name)) for n in (count, 10 * count))
            cpu, wall, peak = (after / before for before, after in zip(few, many, strict=True))
            slowest, largest = max(slowest, wall), max(largest, peak)
            label = f"{'your own model' if stage == _OWN else stage}: `{kind}`"
            base = f"{count:,}", f"{few.seconds:.1f}", f"{few.peak_bytes / 1e6:.0f}"
            rows.append((label, *base, f"{cpu:.1f}", f"{wall:.1f}", f"{peak:.2f}"))
    heading = ["Data", "Examples", "Seconds", "Peak MB", "x CPU time", "x time", "x peak memory"]
    print_table("`check-data`, and the factors with ten times the examples", heading, rows)
    figure = f"at most {slowest:.1f} x the time and {largest:.2f} x the memory"
    headline("`check-data` on ten times the data", figure, "12 x and 1.2 x")


if __name__ == "__main__":
    main()

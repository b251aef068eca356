"""How fast each reader delivers examples, and how long training waits for it.

It needs the samples of real data that the tests use; see docs/architecture.md.
"""

import os
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import graphkit
from benchmarks.common import headline, print_table
from graphkit.config import with_settings
from graphkit.runtime import core_count, load_tensorflow, tune_allocator

DATA = Path(os.environ.get("GRAPHKIT_SHARED", Path(__file__).parents[2] / "shared"), "data")
_SECONDS = 3.0
_WARM_UP_STEPS, _STEPS = 5, 40
#: A label, the stage, its preset, the data, and whether to train on it too.
READERS = [
    ("7-Scenes, 480x640", "stage2", "nyu", "7scenes/redkitchen", False),
    ("TUM, 480x640", "stage2", "nyu", "tum_rgbd/rgbd_dataset_freiburg1_rpy", False),
    ("KITTI raw, 192x1088", "stage2", "kitti", "kitti_raw", False),
    ("7-Scenes", "stage1", "small", "7scenes/redkitchen", True),
    ("7-Scenes", "stage2", "small", "7scenes/redkitchen", True),
    ("VOC, 321x321", "deeplab", "voc", "voc/VOC2012", False),
    ("CamVid", "deeplab", "small", "camvid", True),
    ("CamVid", "crf-finetune", "small", "camvid", True),
    ("KITTI object", "rpn", "small", "kitti_object_from_tracking", True),
    ("KITTI odometry", "odometry", "small", "kitti_odometry", True),
]


def examples_per_second(config: graphkit.Config, workers: int, processes: bool) -> float:
    """Measure how many training examples a second `workers` threads, or `processes`, load."""
    from graphkit.data.stream import ExampleStream
    from graphkit.stage.base import example_fields
    from graphkit.stage.settings import fit_to_data

    loading = {"input.workers": workers, "input.processes": processes}
    stage = fit_to_data(with_settings(config, loading))
    # These samples would fit in the frame caches, which a whole data set does not.
    with (
        patch("graphkit.stages.deepv2d.data.readers.recordings.CACHE_BYTES", 0),
        patch("graphkit.stages.odometry.lanes._CACHE_BYTES", 0),
    ):
        data = stage.training_data().train
    stream = ExampleStream(data, example_fields(stage), stage.config, 0)
    for _ in range(2 * workers):
        stream.next_batch()
    start, batches = time.perf_counter(), 0
    while time.perf_counter() - start < _SECONDS:
        stream.next_batch()
        batches += 1
    rate = batches * stage.config.batch_size / (time.perf_counter() - start)
    stream.close()
    return rate


def from_the_cache(config: graphkit.Config) -> float:
    """Measure the examples a second that one loader reads from a filled `input.cache`.

    The first pass fills the cache, whose files the operating system then holds in memory.
    """
    with tempfile.TemporaryDirectory() as folder:
        cached = with_settings(config, {"input.cache": folder})
        examples_per_second(cached, 1, False)
        return examples_per_second(cached, 1, False)


def input_wait(stage: str, settings: graphkit.Settings) -> float:
    """Train `stage` briefly, and return the share of step time (0 to 1) spent waiting for data."""
    steps: list[graphkit.Stepped] = []
    with tempfile.TemporaryDirectory() as folder:
        events = graphkit.train(stage, settings, folder)
        for event in events:
            if isinstance(event, graphkit.Stepped):
                steps.append(event)
            if len(steps) == _STEPS:
                events.close()
    timed = steps[_WARM_UP_STEPS:]
    return sum(step.input_wait for step in timed) / sum(step.seconds for step in timed)


def main() -> None:
    if not DATA.is_dir():
        print(f"\nReaders: not measured, since {DATA} does not exist.")
        return
    load_tensorflow()
    tune_allocator(low_memory=False)  # as `train` does
    cores, rows, full_size = core_count(), [], []
    for label, stage, preset, folder, trains in READERS:
        values = {"data.paths": [DATA / folder], "init.source": "none"}
        settings = graphkit.Settings(preset, values=values)
        config = settings.resolve(stage)
        one = examples_per_second(config, 1, False)
        gains = [examples_per_second(config, cores, forked) / one for forked in (False, True)]
        wait = f"{input_wait(stage, settings):.1%}" if trains else ""
        is_full_size = stage == "stage2" and not trains
        cached = f"{from_the_cache(config):.0f}" if is_full_size else ""
        if is_full_size:
            full_size.append(f"{label.partition(',')[0]} {one:.0f}")
        figures = f"{one:.0f}", *(f"{gain:.2f}" for gain in gains), cached, wait
        rows.append((f"{stage} `{preset}`: {label}", *figures))
    heading = [
        "Reader",
        "Examples/s, one loader",
        f"x with {cores} threads",
        f"x with {cores} processes",
    ]
    print_table("Readers", [*heading, "From `input.cache`", "Input wait in training"], rows)
    headline("Full-size DeepV2D clips a second and core, uncached", "; ".join(full_size), "25")


if __name__ == "__main__":
    main()

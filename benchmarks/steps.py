"""Step time, start-up and peak memory at the published presets, beside the original programs.

The originals' figures were measured on TensorFlow 1.15.5, in the same unit. Arguments choose cases.
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import graphkit
from benchmarks.common import median_seconds, print_table, unit_seconds

_TIMED_STEPS = 5
_ONE_EXAMPLE = {"train.batch_size": 1, "train.accumulate": 1, "init.source": "none"}
_CLIP = {"model.height": 192, "model.width": 256, **_ONE_EXAMPLE}
CASES = {
    "stage2": ("stage2", "nyu", _CLIP),
    "recompute": ("stage2", "nyu", {**_CLIP, "devices.recompute": True}),
    "stage1": ("stage1", "nyu", _CLIP),
    "deeplab": ("deeplab", "voc", _ONE_EXAMPLE),
}


def train_briefly(case: str) -> dict[str, float]:
    stage, preset, values = CASES[case]
    ends, seconds = [], []
    with tempfile.TemporaryDirectory() as folder:
        events = graphkit.train(stage, graphkit.Settings(preset, values=values), folder)
        for event in events:
            if isinstance(event, graphkit.Stepped):
                ends.append(time.time())
                seconds.append(event.seconds)
                if len(seconds) > _TIMED_STEPS:
                    events.close()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return {"first_end": ends[0], "step": statistics.median(seconds[1:]), "peak": peak}


def in_new_process(case: str) -> dict[str, float]:
    """Times in units, measured before and after; memory in GB."""
    before, launch = unit_seconds(), time.time()
    command = [sys.executable, "-m", "benchmarks.steps", "--child", case]
    measured = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    unit = (before + unit_seconds()) / 2
    start = measured["first_end"] - launch
    return {"step": measured["step"] / unit, "start": start / unit, "gb": measured["peak"] / 1e9}


def crf_units() -> float:
    """Forward and backward at 321 x 321 x 21, five iterations, on a photograph-like picture."""
    import tensorflow.compat.v1 as tf

    from graphkit.stages.deeplab.crf import crf_layer
    from graphkit.stages.deeplab.options import CrfOptions
    from graphkit.variables import model_scope

    rng = np.random.default_rng(0)
    patches = np.kron(rng.uniform(30, 225, (1, 9, 9, 3)), np.ones((1, 36, 36, 1)))[:, :321, :321]
    with tf.Graph().as_default(), tf.Session() as session, model_scope(0):
        image = tf.Variable(np.float32(patches + rng.normal(0, 10, patches.shape)), trainable=False)
        unaries = tf.Variable(rng.normal(size=(1, 321, 321, 21)).astype(np.float32))
        context = graphkit.Context(training=True)
        refined = crf_layer(context, CrfOptions(), unaries.read_value(), image.read_value())
        gradients = tf.gradients(tf.nn.l2_loss(refined), tf.trainable_variables())
        sums = [tf.reduce_sum(gradient) for gradient in gradients]
        session.run(tf.global_variables_initializer())
        return median_seconds(lambda: session.run(sums), 9) / unit_seconds()


def main(chosen: list[str]) -> None:
    unit = unit_seconds()
    got = {case: in_new_process(case) for case in CASES if case in chosen}
    rows = []
    if stage2 := got.get("stage2"):
        rows += [
            (
                "stage2 step, `nyu`, 192x256",
                28,
                "137; 108 without recomputing",
                57,
                f"{stage2['step']:.1f}",
            ),
            ("... launch to the end of the first step", "", 1200, 400, f"{stage2['start']:.0f}"),
            ("... peak memory, GB", "", "4.9 without recomputing", "", f"{stage2['gb']:.2f}"),
        ]
    if stage2 and (lean := got.get("recompute")):
        rows += [
            ("... peak memory with `--recompute`, GB", "", 4.2, 2.5, f"{lean['gb']:.2f}"),
            (
                "... its step over the plain one",
                "",
                1.27,
                1.35,
                f"{lean['step'] / stage2['step']:.2f}",
            ),
        ]
    if "stage1" in got:
        rows += [("stage1 step, the same size", 3.8, 14.2, 8.5, f"{got['stage1']['step']:.1f}")]
    if "deeplab" in got:
        rows += [("deeplab step, `voc`, 321x321", 47, 93, 68, f"{got['deeplab']['step']:.1f}")]
    if "crf" in chosen:
        rows += [("CRF layer, 321x321x21, both passes", "", 5.0, 3.0, f"{crf_units():.2f}")]
    heading = ["Batch 1, one tower, float32", "Floor", "Original", "Goal", "graphkit"]
    print_table(f"Steps, in units of {unit:.3f} s", heading, rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(train_briefly(sys.argv[2])))
    else:
        main(sys.argv[1:] or [*CASES, "crf"])

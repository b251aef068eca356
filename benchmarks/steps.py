"""Step time, start-up and peak memory at the published presets, beside the original programs.

The originals' figures were measured on TensorFlow 1.15.5, in the same unit. Arguments choose cases.
"""

import resource
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import graphkit
from benchmarks.common import headline, median_seconds, print_table, unit_seconds
from graphkit.trials.doctor import describe_processor

_TIMED_STEPS = 7
_ONE_EXAMPLE = {"train.batch_size": 1, "train.accumulate": 1, "init.source": "none"}
_CLIP = {"model.height": 192, "model.width": 256, **_ONE_EXAMPLE}
CASES = {
    "stage2": ("stage2", "nyu", _CLIP),
    "recompute": ("stage2", "nyu", {**_CLIP, "devices.recompute": True}),
    "mixed": ("stage2", "nyu", {**_CLIP, "devices.precision": "mixed"}),
    "stage1": ("stage1", "nyu", _CLIP),
    "deeplab": ("deeplab", "voc", _ONE_EXAMPLE),
}


def train_briefly(case: str) -> None:
    """After each step, print its seconds and the peak memory, and wait for a line of input."""
    sys.modules["jax"] = None  # only another benchmark needs it, but TensorFlow would import it
    stage, preset, values = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        events = graphkit.train(stage, graphkit.Settings(preset, values=values), folder)
        for event in events:
            if isinstance(event, graphkit.Stepped):
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
                print(event.seconds, peak, flush=True)
                if not sys.stdin.readline():
                    events.close()


def in_new_process(case: str) -> dict[str, float]:
    """Times in units; memory in GB. The unit is measured anew between the steps."""
    command = [sys.executable, "-m", "benchmarks.steps", "--child", case]
    units, steps, launch = [unit_seconds()], [], time.perf_counter()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        for number in range(_TIMED_STEPS + 1):
            if number:
                child.stdin.write(b"\n")
                child.stdin.flush()
            seconds, peak = map(float, child.stdout.readline().split())
            taken = seconds if number else time.perf_counter() - launch
            units.append(unit_seconds())
            steps.append(taken / statistics.mean(units[-2:]))
    return {"start": steps[0], "step": statistics.median(steps[1:]), "gb": peak / 1e9}


def crf_units() -> float:
    """Forward and backward at 321 x 321 x 21, five iterations, on a photograph-like picture."""
    import tensorflow.compat.v1 as tf

    from graphkit.stages.deeplab.crf import crf_layer
    from graphkit.stages.deeplab.options import CrfOptions
    from graphkit.tower.variables import model_scope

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
    unit, rows = unit_seconds(), []

    def row(work: str, figure: str, original: str = "", floor: str = "", target: str = "") -> None:
        rows.append((work, floor, original, figure))
        if target:
            headline(work, figure, target, floor, f"original: {original}")

    if not any(name.endswith("bf16") for name in describe_processor()["instructions"]):
        chosen = [case for case in chosen if case != "mixed"]
    got = {case: in_new_process(case) for case in CASES if case in chosen}
    if plain := got.get("stage2"):
        original = "137; 108 without recomputing"
        row("stage2 step, `nyu`, 192x256", f"{plain['step']:.1f}", original, "28", "40")
        row(
            "stage2, launch to the end of the first step",
            f"{plain['start']:.0f}",
            "1200",
            "",
            "250",
        )
        row("stage2 peak memory, GB", f"{plain['gb']:.2f}", "4.9 without recomputing")
        if lean := got.get("recompute"):
            row("stage2 peak memory with `--recompute`, GB", f"{lean['gb']:.2f}", "4.2", "", "2.0")
            row("Its step over the plain one", f"{lean['step'] / plain['step']:.2f}", "1.27")
        mixed = got.get("mixed")
        ratio = f"{mixed['step'] / plain['step']:.2f}" if mixed else "not measured"
        row("`--precision mixed` over the plain step, on a CPU with bfloat16", ratio)
    if "stage1" in got:
        row("stage1 step, `nyu`, 192x256", f"{got['stage1']['step']:.1f}", "14.2", "3.8", "5.5")
    if "deeplab" in got:
        row("deeplab step, `voc`, 321x321", f"{got['deeplab']['step']:.1f}", "93", "47", "58")
    if "crf" in chosen:
        row("CRF layer, 321x321x21, both passes", f"{crf_units():.2f}", "5.0")
    heading = ["Batch 1, one tower, float32", "Floor", "Original", "graphkit"]
    print_table(f"Steps, in units of about {unit:.2f} s", heading, rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        train_briefly(sys.argv[2])
    else:
        main(sys.argv[1:] or [*CASES, "crf"])

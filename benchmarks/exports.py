"""Exported models in ONNX Runtime and LiteRT, beside the TensorFlow session that `predict` uses.

The three take turns on the same example, each with every core. Arguments choose stages.
"""

import statistics
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np

import graphkit
from benchmarks.common import headline, print_table
from graphkit.runtime import core_count, load_tensorflow

_ROUNDS = 7
_SETTLING_SECONDS = 0.1  # idle threads spin for a while, on the cores that the next one needs
_ONE_STEP = {"train.steps": 1, "init.source": "none", "validation.examples": 1}
#: Each stage's `small` preset after one step, and the weights that ship.
MODELS = ("stage1", "stage2", "rooms", "deeplab", "crf-finetune", "rpn", "odometry")

Run = Callable[[], object]


def in_onnx_runtime(path: Path, inputs: dict[str, np.ndarray]) -> Run:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = core_count(), 4
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    return lambda: session.run(None, inputs)


def in_litert(path: Path, inputs: dict[str, np.ndarray]) -> Run:
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(str(path), num_threads=core_count()).get_signature_runner()
    return lambda: runner(**inputs)


def seconds_in_turn(runs: list[Run]) -> list[list[float]]:
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(_ROUNDS + 1):
        for run, own in zip(runs, times, strict=True):
            time.sleep(_SETTLING_SECONDS)
            run()  # wakes its threads, which would otherwise count against a quick model
            start = time.perf_counter()
            run()
            own.append(time.perf_counter() - start)
    return [own[1:] for own in times]


def measure(name: str, folder: Path) -> tuple[float, float, float]:
    """TensorFlow's seconds, and ONNX Runtime's and LiteRT's over them."""
    source = name if name == "rooms" else folder / "run"
    if name != "rooms":
        deque(graphkit.train(name, graphkit.Settings(values=_ONE_STEP), source), maxlen=0)
    with graphkit.load_model(source) as model:
        signature = model.stage.signature()
        sample = signature.sample(np.random.default_rng(0))
        inputs = {n: np.asarray(sample[n], dtype) for n, (_, dtype) in signature.inputs.items()}
        runs: list[Run] = [lambda: model.run(signature, inputs)]
        for load, file in ((in_onnx_runtime, "model.onnx"), (in_litert, "model.tflite")):
            graphkit.export_checkpoint(source, folder / file)
            runs.append(load(folder / file, inputs))
        own, *others = seconds_in_turn(runs)
    onnx, lite = (statistics.median(np.divide(times, own)) for times in others)
    return statistics.median(own), onnx, lite


def main(chosen: list[str]) -> None:
    load_tensorflow()
    got = {}
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            got[name] = measure(name, Path(folder))
    rows = [(n, f"{s * 1e3:.1f}", f"{a:.2f}", f"{b:.2f}") for n, (s, a, b) in got.items()]
    print_table("Exports", ["Model", "TensorFlow, ms", "ONNX Runtime over it", "LiteRT"], rows)
    _, onnx, lite = zip(*got.values(), strict=True)
    spans = (f"{min(ratios):.2f} to {max(ratios):.2f}" for ratios in (onnx, lite))
    figure = "ONNX Runtime {}; LiteRT {}".format(*spans)
    headline("An export, over TensorFlow's time in `predict`", figure, "at most 1.3")


if __name__ == "__main__":
    main(sys.argv[1:] or list(MODELS))

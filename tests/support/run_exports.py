"""A user's program: runs exported models without graphkit.

`python run_exports.py FOLDER...` reads `inputs.npz` in each folder, and for each export there
writes its outputs to `<format>.npz`.
"""

import sys
from pathlib import Path

import numpy as np
import onnxruntime
import tensorflow as tf


def saved_model(path, inputs):
    model = tf.saved_model.load(str(path), tags=["serve"])
    return model.signatures["serving_default"](**{n: tf.constant(v) for n, v in inputs.items()})


def frozen(path, inputs):
    graph_def = tf.compat.v1.GraphDef.FromString(path.read_bytes())
    ends = [n.name for n in graph_def.node if n.op == "Identity" and "/" not in n.name]
    with tf.compat.v1.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(graph_def, name="")
        return session.run({n: f"{n}:0" for n in ends}, {f"{n}:0": v for n, v in inputs.items()})


def onnx(path, inputs):
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def tflite(path, inputs):
    from ai_edge_litert.interpreter import Interpreter

    return Interpreter(str(path)).get_signature_runner("serving_default")(**inputs)


RUNNERS = {"saved-model": saved_model, "frozen": frozen, "onnx": onnx, "tflite": tflite}

if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        for name, run in RUNNERS.items():
            if (folder / name).exists():
                outputs = run(folder / name, dict(np.load(folder / "inputs.npz")))
                np.savez(folder / name, **{n.removesuffix("_out"): v for n, v in outputs.items()})
    assert "graphkit" not in sys.modules

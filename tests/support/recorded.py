"""Running a file of `tests/tf1_shim/cases/`, here or on TensorFlow 1.15.

Each function `case_NAME` in such a file runs in a new graph, and returns numbers, text and arrays
in any nesting of lists, tuples and dicts. To record them in the JSON file beside it, run this with
the Python 3.7 that `tests/fixtures/README.md` describes:

    python tests/support/recorded.py tests/tf1_shim/cases/FILE.py
"""

import json
import runpy
import sys
from pathlib import Path

import numpy as np


def plain(value):
    """`value` as JSON's types. Floats keep the seven digits of a float32."""
    if isinstance(value, (np.ndarray, np.generic)):
        return plain(value.tolist())
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [plain(each) for each in value]
    if isinstance(value, complex):
        return plain([value.real, value.imag])
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return float(f"{value:.7g}") if isinstance(value, float) else value


def record(file):
    import tensorflow as tf

    assert tf.__version__.startswith("1.15"), tf.__version__
    lines = []
    for name, case in runpy.run_path(str(file)).items():
        if name.startswith("case_"):
            with tf.Graph().as_default():
                value = json.dumps(plain(case()), separators=(",", ":"))
            lines.append(f'"{name[len("case_") :]}": {value}')
    file.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    sys.path.pop(0)  # this folder's other modules need Python 3.11
    for argument in sys.argv[1:]:
        record(Path(argument))
